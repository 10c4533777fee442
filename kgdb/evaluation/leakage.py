"""Test leakage through inverse relations (Dettmers et al., 2018). Does not import torch."""

from dataclasses import dataclass

import polars as pl

from kgdb.graph import Graph
from kgdb.graph.entity_pairs import has_duplicate_pair, is_pair_linked
from kgdb.graph.inverse_relations import find_inverse_relations, find_leaked_triples


@dataclass(frozen=True, kw_only=True, eq=False)
class LeakageReport:
    """How much of a graph can be predicted by inverting triples. The field names are JSON keys.

    Attributes:
        pairs: The result of `find_inverse_relations` on the training split, with relation names.
        measured_on: "test", or "all" if the graph has no test split.
        facts: The number of triples measured.
        answered: The fraction of them that a known triple of an inverse relation implies.
        linked: The fraction whose entities another triple links, by any relation and in either
            direction. As in published results, test triples are looked up in training only.
    """

    pairs: pl.DataFrame
    measured_on: str
    facts: int
    answered: float
    linked: float


def measure_leakage(graph: Graph) -> LeakageReport:
    """Measure the leakage of the test split of `graph`, or of all its triples if it has none."""
    train, test, known = (
        graph.get_triples("train"),
        graph.get_triples("test"),
        graph.get_triples("train", "valid"),
    )
    pairs = find_inverse_relations(train, len(graph.relations))
    if len(test):
        triples, linked_count = test, int(is_pair_linked(test, train).sum())
    else:
        triples, linked_count = known, int(has_duplicate_pair(known).sum())
    names = pl.Series(graph.relations, dtype=pl.String)
    return LeakageReport(
        pairs=pairs.with_columns(
            relation=names[pairs["relation"]], inverse=names[pairs["inverse"]]
        ),
        measured_on="test" if len(test) else "all",
        facts=len(triples),
        answered=int(find_leaked_triples(triples, known, pairs).sum()) / max(len(triples), 1),
        linked=linked_count / max(len(triples), 1),
    )
