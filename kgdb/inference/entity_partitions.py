"""Iterates over strided partitions of a graph's entities until a time limit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from kgdb.utils import progress

DEFAULT_SEARCH_SECONDS = 120
# The number of scores up to which a search is not partitioned, and the number per partition.
MAX_UNPARTITIONED_SCORES, SCORES_PER_PARTITION = 3e10, 1.5e9


def choose_partition_count(query_count: int, scan_cost: int, entity_count: int) -> int:
    """Return the number of partitions for `query_count` queries of `scan_cost` scores each."""
    cost = query_count * scan_cost
    if cost <= MAX_UNPARTITIONED_SCORES:
        return 1
    return min(math.ceil(cost / SCORES_PER_PARTITION), entity_count)


@dataclass(frozen=True)
class Coverage:
    """How much of a graph a search has covered.

    Attributes:
        searched: The number of entities that were used as anchors.
        entities: The number of entities in the graph.
        recall: The recall at 10 of the nearest-neighbour index, if one was used.
    """

    searched: int
    entities: int
    recall: float | None

    @property
    def share(self) -> float:
        """The fraction of the entities that were searched."""
        return self.searched / self.entities

    def __str__(self) -> str:
        text = f"Searched from all {self.entities:,} entities."
        if self.share < 1:
            text = (
                f"Searched from an even sample of {self.searched:,} of the {self.entities:,} "
                f"entities ({self.share:.1%}). `discover --time SECONDS` searches further."
            )
        if self.recall is not None:
            text += f" The index of vectors finds {self.recall:.0%} of a query's ten best answers."
        return text


class PartitionSchedule:
    """Always yields the first partition, and no other that is expected to exceed the time limit."""

    def __init__(self, entity_count: int, partition_count: int, seconds: float | None) -> None:
        self._entity_count, self.partition_count = entity_count, partition_count
        self.seconds, self.searched_count = seconds or DEFAULT_SEARCH_SECONDS, 0

    def iter_partitions(self, title: str) -> Iterator[slice]:
        """Yield slices of entity ids under the progress label `title`."""
        start_time, seconds, count = monotonic(), self.seconds, self.partition_count
        with progress.task(title, 1 if count > 1 else None) as task:
            for index in range(count):
                partition_start_time = monotonic()
                yield slice(index, None, count)
                self.searched_count += len(range(index, self._entity_count, count))
                elapsed = monotonic() - start_time
                if elapsed + (monotonic() - partition_start_time) * (index > 0) > seconds:
                    return
                task.update(max(elapsed / seconds, (index + 1) / count))
