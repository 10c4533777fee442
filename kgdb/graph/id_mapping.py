"""Translation of entity and relation ids between two versions of a graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kgdb.graph.core import Graph, Triples
from kgdb.graph.triple_index import IdArray


@dataclass(frozen=True)
class IdMapping:
    """Maps the ids of a source graph to the ids of the same names in `target_graph`.

    An update keeps the order of the remaining names and appends the new ones.

    Attributes:
        entity_ids: The target id of each source entity, or -1 if the target lacks it.
        relation_ids: The same for each source relation.
        target_graph: The graph that the mapped ids refer to.
    """

    entity_ids: IdArray
    relation_ids: IdArray
    target_graph: Graph

    @classmethod
    def from_graphs(cls, source: Graph, target: Graph) -> Self:
        """Match the entities and relations of `source` with those of `target` by name."""
        entity_ids = _match_names(source.entities, target.entities)
        return cls(entity_ids, _match_names(source.relations, target.relations), target)

    @property
    def directed_relation_ids(self) -> IdArray:
        """The target id of each directed relation of the source, or -1."""
        inverses = np.where(
            self.relation_ids < 0, -1, self.relation_ids + len(self.target_graph.relations)
        )
        return np.concatenate([self.relation_ids, inverses])

    def invert(self, source: Graph) -> Self:
        """Return the mapping from `target_graph` back to `source`."""
        entity_ids = _invert_ids(self.entity_ids, len(self.target_graph.entities))
        relation_ids = _invert_ids(self.relation_ids, len(self.target_graph.relations))
        return type(self)(entity_ids, relation_ids, source)

    def is_mapped(self, triples: Triples) -> NDArray[np.bool_]:
        """Return a mask of the source `triples` whose head, relation and tail are all mapped."""
        if self._is_identity:
            return np.ones(len(triples), np.bool_)
        return np.asarray(self._translate_ids(triples).min(1) >= 0)

    def map_triples(self, triples: Triples) -> Triples:
        """Translate source `triples` to target ids, dropping those that are not mapped."""
        if self._is_identity:
            return triples
        return self._translate_ids(triples.compress(self.is_mapped(triples), 0))

    @property
    def _is_identity(self) -> bool:
        """Whether every entity and relation keeps its id."""
        return all(
            np.array_equal(ids, np.arange(len(ids))) for ids in (self.entity_ids, self.relation_ids)
        )

    def _translate_ids(self, triples: Triples) -> Triples:
        """Translate source `triples` to target ids, with -1 for an id that is not mapped."""
        heads, relations, tails = triples.T
        columns = self.entity_ids[heads], self.relation_ids[relations], self.entity_ids[tails]
        return np.column_stack(columns).astype(np.int32)


def _match_names(source_names: list[str], target_names: list[str]) -> IdArray:
    """Return the index of each source name in `target_names`, or -1 if it is absent."""
    if target_names[: len(source_names)] == source_names:
        return np.arange(len(source_names))
    index_by_name = {name: index for index, name in enumerate(target_names)}
    return np.array([index_by_name.get(name, -1) for name in source_names], np.int64)


def _invert_ids(target_ids: IdArray, target_count: int) -> IdArray:
    """Return the source id of each of `target_count` target ids, or -1 if it has none."""
    source_ids = np.full(target_count, -1)
    source_ids[target_ids[target_ids >= 0]] = np.flatnonzero(target_ids >= 0)
    return source_ids
