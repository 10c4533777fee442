"""Salted digests, which recognize removed triples in a graph without storing their names."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from kgdb.graph.core import TRIPLE_COLUMNS, Graph
from kgdb.graph.operations import get_named_triples

DIGEST_BYTES = 16


@dataclass(frozen=True)
class TripleDigests:
    """A set of named triples that supports membership tests, but cannot be listed.

    The field names are keys of saved models.

    Attributes:
        salts: Every digest uses one of these. A lookup takes one hash for each.
        names: The digests of the triples' entities and relations, which narrow a search.
        triples: The digests of whole triples.
    """

    salts: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    triples: frozenset[str] = frozenset()

    @classmethod
    def from_triples(cls, triples: pl.DataFrame, salt: str) -> Self:
        """Hash the columns head, relation and tail of `triples`."""
        names = {name for column in TRIPLE_COLUMNS for name in triples[column]}
        return cls(
            frozenset([salt] if names else []),
            frozenset(_compute_digest(salt, name) for name in names),
            frozenset(_compute_digest(salt, text) for text in _serialize_triples(triples)),
        )

    @classmethod
    def from_union(cls, parts: Iterable[Self]) -> Self:
        """Return the set of the triples that any of `parts` contains."""
        columns = zip(*((part.salts, part.names, part.triples) for part in parts), strict=True)
        return cls(*(frozenset[str]().union(*column) for column in columns))

    def __len__(self) -> int:
        return len(self.triples)

    def select_names(self, names: Iterable[str]) -> set[str]:
        """Return those entity or relation `names` that occur in a triple."""
        return {
            name
            for name in names
            for salt in self.salts
            if _compute_digest(salt, name) in self.names
        }

    def select_candidates(self, graph: Graph) -> pl.DataFrame:
        """Return the named triples of `graph` whose head and tail both occur in a triple."""
        if not self:
            return get_named_triples(graph, graph.triples[:0])
        names = self.select_names(graph.entities)
        is_listed = np.array([name in names for name in graph.entities], np.bool_)
        heads, _, tails = graph.triples.T
        return get_named_triples(graph, graph.triples[is_listed[heads] & is_listed[tails]])

    def contains(self, triples: pl.DataFrame) -> pl.Series:
        """Return a mask of the named `triples` that are in the set."""
        mask = [
            any(_compute_digest(salt, text) in self.triples for salt in self.salts)
            for text in _serialize_triples(triples)
        ]
        return pl.Series(mask, dtype=pl.Boolean)

    def subtract(self, graph: Graph) -> Self:
        """Return the set without the triples that `graph` contains."""
        texts = _serialize_triples(self.select_candidates(graph))
        digests = {_compute_digest(salt, text) for text in texts for salt in self.salts}
        return replace(self, triples=self.triples - digests)


def _serialize_triples(triples: pl.DataFrame) -> Iterable[str]:
    """Return an iterator over `triples`, each as the JSON array `[head, relation, tail]`."""
    return map(json.dumps, triples.select(TRIPLE_COLUMNS).iter_rows())


def _compute_digest(salt: str, text: str) -> str:
    """Return the hexadecimal BLAKE2b digest of `salt + text`, of `DIGEST_BYTES` bytes."""
    return hashlib.blake2b((salt + text).encode(), digest_size=DIGEST_BYTES).hexdigest()
