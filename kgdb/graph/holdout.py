"""A graph with its training, validation and test splits, and the triple indexes over them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.collectives import SINGLE_PROCESS, Collectives
from kgdb.graph.core import Graph, Triples, isin_triples
from kgdb.graph.inverse_relations import (
    find_inverse_relations,
    find_leaked_triples,
    find_redundant_relations,
    find_reverse_partners,
    match_redundant_triples,
)
from kgdb.graph.reverse_partners import ReversePartners
from kgdb.graph.splitting import split_graph
from kgdb.graph.triple_index import TripleIndex


@dataclass(frozen=True, eq=False)
class Holdout:
    """The dataset of a training run, comparable to PyKEEN's `Dataset`.

    Attributes:
        source: The graph as loaded, with only the splits that its source defines.
        graph: The same triples with all three splits; missing ones are generated.
        relation: The only relation to hold out, validate, calibrate and report on, or None for all.
    """

    source: Graph
    graph: Graph
    relation: int | None

    @classmethod
    def from_graph(cls, source: Graph, seed: int, relation: int | None) -> Self:
        """Generate the splits that `source` lacks. See `split_graph` for arguments and errors."""
        return cls(source, split_graph(source, seed=seed, relation=relation), relation)

    @property
    def collectives(self) -> Collectives:
        """The collective operations over the workers that hold shards of this graph."""
        return SINGLE_PROCESS

    def build_index(self, triples: Triples) -> TripleIndex:
        """Index `triples`, shape (n, 3), which use the ids of `graph`."""
        return TripleIndex(self.graph, triples)

    @property
    def has_generated_split(self) -> bool:
        """Whether kgdb held out any triples, which the model must learn before it is served."""
        is_same = np.array_equal(self.source.split, self.graph.split)  # type: ignore[arg-type]
        return self.collectives.all_reduce_count(not is_same) > 0

    @cached_property
    def known_triples(self) -> Triples:
        """The triples that predictions may use: all except the source's test split."""
        return self.source.get_triples("train", "valid")

    @cached_property
    def training_triple_count(self) -> int:
        """The number of training triples on all workers."""
        assert self.graph.split is not None
        return self.collectives.all_reduce_count(
            len(self.graph.split) - np.count_nonzero(self.graph.split)
        )

    @cached_property
    def train_index(self) -> TripleIndex:
        """The index of the training split."""
        return self.build_index(self.graph.get_triples("train"))

    @cached_property
    def known_index(self) -> TripleIndex:
        """The index of `known_triples`."""
        return self.build_index(self.known_triples)

    @cached_property
    def full_index(self) -> TripleIndex:
        """The index of all three splits, which filters the test ranks."""
        source_test_count = self.collectives.all_reduce_count(
            len(self.graph.triples) - len(self.known_triples)
        )
        return self.build_index(self.graph.triples) if source_test_count else self.known_index

    @cached_property
    def excluded_index(self) -> TripleIndex:
        """The index of what is never predicted as new: all splits, negatives and rejected links."""
        negatives = list(filter(len, [*self.source.negatives.values(), self.source.rejected]))
        return (
            TripleIndex(self.graph, np.concatenate([self.graph.triples, *negatives]))
            if negatives
            else self.full_index
        )

    @cached_property
    def reverse_partners(self) -> ReversePartners:
        """The relations whose facts `known_triples` has in both directions."""
        return ReversePartners(
            *find_reverse_partners(self.known_triples, len(self.graph.relations), self.collectives)
        )

    @cached_property
    def inverse_triple_fraction(self) -> float:
        """The fraction of training triples whose inverse triple is in the training split too."""
        triples = self.graph.get_triples("train")
        inverses = find_inverse_relations(
            triples, len(self.graph.relations), collectives=self.collectives
        )
        has_inverse = find_leaked_triples(triples, triples, inverses)
        return self.collectives.all_reduce_count(has_inverse.sum()) / self.training_triple_count

    @property
    def calibration_triples(self) -> Triples:
        """The held-out triples, as examples of missing links. Excludes the source's test split."""
        triples = self.filter_by_relation(self.graph.get_triples("valid", "test"))
        return triples[~isin_triples(triples, self.source.get_triples("test"))]

    def get_held_out_triples(self, split_name: str, relation: int | None = None) -> Triples:
        """Return the triples of the split "valid" or "test", filtered by `filter_by_relation`."""
        return self.filter_by_relation(self.graph.get_triples(split_name), relation)

    def filter_by_relation(self, triples: Triples, relation: int | None = None) -> Triples:
        """Keep the triples of `relation` (default `self.relation`), or all if both are None."""
        relation = self.relation if relation is None else relation
        return triples if relation is None else triples[triples[:, 1] == relation]

    def is_leaked(self, triples: Triples, split_name: str) -> NDArray[np.bool_]:
        """Flag the held-out triples that an inverse or duplicate training triple reveals.

        Args:
            triples: Triples of one held-out split, shape (n, 3).
            split_name: That split. Triples that the source itself put there are never flagged.

        Returns:
            A mask of shape (n,).
        """
        is_generated = ~isin_triples(triples, self.source.get_triples(split_name))
        if not is_generated.any():
            return is_generated
        leaked_rows, _ = match_redundant_triples(
            triples,
            self.graph.get_triples("train"),
            self._redundant_relations,
            len(self.graph.relations),
        )
        leaked = np.zeros(len(triples), np.bool_)
        leaked[leaked_rows] = True
        return leaked & is_generated

    @cached_property
    def _redundant_relations(self) -> pl.DataFrame:
        """The result of `find_redundant_relations` for the source's training split."""
        # Uses the source's training split, since holding triples out lowers the overlap.
        return find_redundant_relations(
            self.source.get_triples("train"), len(self.graph.relations), self.collectives
        )
