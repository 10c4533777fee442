"""Merges the source of an update into a model's graph and splits."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.db.stores.live.nodes import Locator
from kgdb.errors import InputError
from kgdb.graph import SPLITS, Graph, Triples
from kgdb.graph.core import argsort_triples, create_empty_triples, isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.operations import merge_graph_values
from kgdb.updating.reading import UpdateSource
from kgdb.utils import progress

TEST_SPLIT_CODE = SPLITS.index("test")


def merge_source(
    old_holdout: Holdout, update_source: UpdateSource, *, sync: bool
) -> tuple[Holdout, IdMapping]:
    """Add the source's triples. An old triple keeps its split, and a new one gets the source's.

    Args:
        old_holdout: The model's graph and splits.
        update_source: The source.
        sync: Whether to also remove what the source lacks.

    Returns:
        The new graph and splits, and the mapping from old ids to new ones.

    Raises:
        InputError: No training triple or no test triple would remain.
    """
    old_graph, source = old_holdout.source, update_source.graph
    id_mapping = _merge_vocabularies(old_graph, source, update_source.reassigned_ids, sync)
    source_mapping = IdMapping.from_graphs(source, id_mapping.target_graph)
    source_triples, is_kept = (
        source_mapping.map_triples(source.triples),
        id_mapping.is_mapped(old_graph.triples),
    )
    accepted, rejected = (
        id_mapping.map_triples(old_graph.accepted),
        id_mapping.map_triples(old_graph.rejected),
    )
    if sync and update_source.has_all_reviews:
        accepted = rejected = create_empty_triples()
    if sync:
        is_kept[is_kept] = isin_triples(
            id_mapping.map_triples(old_graph.triples), np.concatenate([source_triples, accepted])
        )
    kept_triples = id_mapping.map_triples(old_graph.triples[is_kept])
    is_new = ~isin_triples(source_triples, kept_triples)
    _note_used_test_triples(
        source_triples[_get_split_codes(source) == TEST_SPLIT_CODE],
        kept_triples[_get_split_codes(old_graph)[is_kept] != TEST_SPLIT_CODE],
    )

    triples = np.concatenate([kept_triples, source_triples[is_new]])
    order = argsort_triples(triples)
    split = np.concatenate(
        [_get_split_codes(old_graph)[is_kept], _get_split_codes(source)[is_new]]
    )[order]
    graph = replace(
        id_mapping.target_graph,
        triples=triples.take(order, 0),
        split=split if split.any() else None,
        accepted=accepted,
        rejected=rejected[~isin_triples(rejected, triples)],
    ).with_reviews(source.get_reviews())
    graph = _merge_metadata(
        replace(graph, locator=_prune_locator(update_source.locator, graph)),
        old_graph,
        source,
        sync,
    )
    graph = replace(
        graph, negatives=_merge_negatives(graph, (old_graph, id_mapping), (source, source_mapping))
    )

    split = _get_split_codes(graph).copy()
    for code, name in enumerate(SPLITS[1:], 1):
        split[
            isin_triples(graph.triples, id_mapping.map_triples(old_holdout.graph.get_triples(name)))
        ] = code
    split[isin_triples(graph.triples, graph.accepted)] = 0
    relation = (
        None if old_holdout.relation is None else int(id_mapping.relation_ids[old_holdout.relation])
    )
    holdout = replace(
        old_holdout, source=graph, graph=replace(graph, split=split), relation=relation
    )
    _check_splits_not_empty(holdout)
    return holdout, replace(id_mapping, target_graph=graph)


def _merge_vocabularies(
    old_graph: Graph, source: Graph, reassigned_ids: Collection[str], sync: bool
) -> IdMapping:
    """Map old ids to those of the merged vocabulary. The target graph has no triples yet.

    With `sync`, old names that `source` lacks are dropped.
    """

    def merge_names(old: list[str], new: list[str], excluded: Collection[str]) -> list[str]:
        kept_names = set(new if sync else old).difference(excluded)
        return list(dict.fromkeys([*(name for name in old if name in kept_names), *new]))

    graph = Graph(
        name=old_graph.name,
        origin=old_graph.origin,
        table_options=old_graph.table_options,
        entities=merge_names(old_graph.entities, source.entities, reassigned_ids),
        relations=merge_names(old_graph.relations, source.relations, ()),
        triples=create_empty_triples(),
    )
    id_mapping = IdMapping.from_graphs(old_graph, graph)
    id_mapping.entity_ids[old_graph.entity_names.get_indices(reassigned_ids)] = -1
    return id_mapping


def _prune_locator(locator_json: str, graph: Graph) -> str:
    """Drop the fingerprints of the nodes that `graph` lacks."""
    if not locator_json:
        return locator_json
    locator, entities = Locator.from_json(locator_json), set(graph.entities)
    marks = {id: mark for id, mark in locator.marks.items() if id in entities}
    return (
        locator_json
        if len(marks) == len(locator.marks)
        else replace(locator, marks=marks).to_json()
    )


def _get_split_codes(graph: Graph) -> NDArray[np.int8]:
    """Return the split code of each triple: 0 (train) for all if `graph` has no split."""
    return np.zeros(len(graph.triples), np.int8) if graph.split is None else graph.split


def _note_used_test_triples(test_triples: Triples, used_triples: Triples) -> None:
    """Show a note if some `test_triples` of the source are among the model's `used_triples`."""
    if count := isin_triples(test_triples, used_triples).sum():
        progress.note(
            f"The model has already used {count:,} of the source's test facts, so they do not "
            "count as test facts."
        )


def _merge_metadata(graph: Graph, old_graph: Graph, source: Graph, sync: bool) -> Graph:
    """Merge labels, types, attributes, axioms, times and weights.

    With `sync`, a kind that `source` has is replaced.
    """
    replaces_values = sync and not source.edge_values.is_empty()
    graph = merge_graph_values(graph, source if replaces_values else old_graph, source)
    types, literals, axioms = old_graph.get_named_types(), old_graph.literals(), old_graph.axioms
    if sync:
        types = types.clear() if source.prefixes or len(source.types) else types
        literals = literals.join(source.attributes, "name", "anti")
        axioms = () if source.prefixes or source.axioms else axioms
    entity_labels = {**old_graph.entity_labels, **source.entity_labels}
    relation_labels, relations = (
        {**old_graph.relation_labels, **source.relation_labels},
        graph.relations,
    )
    graph = replace(
        graph,
        entity_labels={
            name: entity_labels[name] for name in graph.entities if name in entity_labels
        },
        relation_labels={
            name: relation_labels[name] for name in relations if name in relation_labels
        },
        axioms=sorted(
            axiom for axiom in {*axioms, *source.axioms} if set(axiom[1:]).issubset(relations)
        ),
        prefixes={**old_graph.prefixes, **source.prefixes} if old_graph.prefixes else {},
    )
    graph = graph.with_types(pl.concat([types, source.get_named_types()]))
    return graph.with_attributes(pl.concat([literals, source.literals()]))


def _merge_negatives(graph: Graph, *parts: tuple[Graph, IdMapping]) -> dict[str, Triples]:
    """Return each split's distinct negatives in merged ids, without the triples of `graph`."""
    negatives = {}
    for name in SPLITS:
        mapped = [
            id_mapping.map_triples(part.negatives[name])
            for part, id_mapping in parts
            if name in part.negatives
        ]
        if mapped:
            triples = np.unique(np.concatenate(mapped), axis=0)
            negatives[name] = triples[~isin_triples(triples, graph.triples)]
    return negatives


def _check_splits_not_empty(holdout: Holdout) -> None:
    """Raise `InputError` if `holdout` has no train triples or no test triples."""
    for name in ("train", "test"):
        if not len(holdout.get_held_out_triples(name)):
            raise InputError(
                f"The source has none of the model's {name} facts, and --sync would forget them "
                "all. Give the whole graph, omit --sync, or train a new model."
            )
