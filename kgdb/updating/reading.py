"""Reads the source of an update, so that its names match those of the model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kgdb import db
from kgdb.config import SourceOptions
from kgdb.db.stores.live import nodes
from kgdb.db.stores.live.nodes import Locator
from kgdb.errors import InputError
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.formats.tabular.saved_options import (
    encode_table_options,
    note_saved_options,
    select_saved_options,
)
from kgdb.graph import Graph
from kgdb.graph.core import Axiom, isin_triples
from kgdb.graph.hierarchy import LABEL_RELATION
from kgdb.graph.id_mapping import IdMapping
from kgdb.inference.trained_model import TrainedModel
from kgdb.pipeline.loading import MIN_SHARED_FRACTION, get_database_uri, load_graph
from kgdb.pipeline.training_inputs import add_hierarchy
from kgdb.sources.dispatch import is_table_source

# Several types may share a key, so this is lower than the fraction of renamed entities.
MIN_RENAMED_FRACTION = 0.25


@dataclass(frozen=True)
class UpdateSource:
    """The source of an update, read into memory.

    Attributes:
        graph: Its graph, named as the model's is.
        has_all_reviews: True for a database, which holds every review, and so also shows which
            were withdrawn.
        locator: The locator of the updated graph.
        reassigned_ids: Entity ids that may now identify another node.
    """

    graph: Graph
    has_all_reviews: bool
    locator: str
    reassigned_ids: Collection[str] = ()


def read_update_source(model: TrainedModel, source: object, options: SourceOptions) -> UpdateSource:
    """Read `source`. A database or a table is read as in training, unless `options` differ.

    Raises:
        InputError: The source is unusable, or is a database whose graph is unrelated to `model`.
    """
    old_graph, uri = model.holdout.source, get_database_uri(source)
    saved = {} if uri else _select_missing_options(old_graph, source, options)
    note_saved_options(saved)
    options = replace(options, **saved)
    graph = load_graph(source, _add_training_selection(old_graph, options) if uri else options)
    if "columns" in saved and set(graph.relations).isdisjoint(old_graph.relations):
        raise InputError(
            "With the columns of training, the source has none of the model's relations, and has "
            f"{graph.relations[0]!r}. Give its own --columns."
        )
    if uri and LABEL_RELATION in old_graph.relations:
        graph, _ = add_hierarchy(graph, source, model.plan.model.name(), {})
    if old_graph.prefixes and graph.prefixes:
        graph = _align_prefixes(graph, old_graph)
    if not (old_graph.locator and graph.locator):
        if uri and not (options.graph or any(options.selection_keywords.values())):
            _check_same_graph(old_graph, graph)
        return UpdateSource(graph, bool(uri), old_graph.locator)
    old, new = map(Locator.from_json, (old_graph.locator, graph.locator))
    keys = [*new.keys, *(key for key in old.keys if key not in new.keys)]
    marks = {**old.marks, **new.marks}
    reassigned_ids = _find_reassigned_ids(old, new, uri)
    if old.marks and old.database_id != new.database_id:
        _check_database_is_copy(old_graph, set(graph.entities) - reassigned_ids, old, new)
    return UpdateSource(graph, True, replace(new, keys=keys, marks=marks).to_json(), reassigned_ids)


def _select_missing_options(
    old_graph: Graph, source: object, options: SourceOptions
) -> dict[str, Any]:
    """Return the table options of `old_graph` that apply to `source`, and that `options` lack."""
    if not old_graph.table_options or options.format or not is_table_source(source):
        return {}
    given = encode_table_options(**options.table_keywords)
    saved = select_saved_options(old_graph, source)
    return {name: value for name, value in saved.items() if name not in given}


def find_reading_changes(old_graph: Graph, graph: Graph) -> list[str]:
    """Return a warning for each sign that `graph` holds the data of `old_graph`, read otherwise."""
    warnings = []
    old_names, names = set(old_graph.entities), set(graph.entities)
    if old_names.isdisjoint(names):
        old_keys, keys = ({name.partition(":")[2] for name in ids} for ids in (old_names, names))
        shared_count = max(len(names & old_keys), len(old_names & keys))
        if shared_count > MIN_RENAMED_FRACTION * min(len(names), len(old_names)):
            warnings.append(
                f"The source's ids, such as {graph.entities[0]!r}, differ by a prefix from the "
                f"model's, such as {old_graph.entities[0]!r}, and would be new entities."
            )
    elif graph.origin == old_graph.origin and Path(graph.origin).is_absolute():
        triples = IdMapping.from_graphs(graph, old_graph).map_triples(graph.triples)
        is_known = isin_triples(triples, old_graph.triples)
        is_reversed = isin_triples(triples[:, ::-1], old_graph.triples) & ~is_known
        known_counts, reversed_counts = (
            np.bincount(triples[mask, 1], minlength=len(old_graph.relations))
            for mask in (is_known, is_reversed)
        )
        warnings += [
            f"The source now gives {reversed_counts[index]:,} triples of "
            f"{old_graph.relations[index]!r} in the other direction."
            for index in np.flatnonzero(reversed_counts > known_counts)
        ]
    return warnings


def _find_reassigned_ids(old: Locator, new: Locator, uri: str | None) -> set[str]:
    """Return the ids of nodes without a key whose fingerprint no longer matches."""
    changed = {id: mark for id, mark in old.marks.items() if new.marks.get(id, mark) != mark}
    if not (changed and uri):
        return set(changed)
    # A fingerprint also changes when a node with the same name is created or deleted. The old
    # fingerprint then still matches.
    with db.connect(uri) as database:
        return (
            changed.keys()
            - nodes.resolve_internal_ids(database, replace(old, keys=[], marks=changed)).keys()
        )


def _check_database_is_copy(
    old_graph: Graph, matched_ids: set[str], old: Locator, new: Locator
) -> None:
    """Raise `InputError` if `matched_ids` covers under `MIN_SHARED_FRACTION` of `old_graph`.

    Nodes without a key use internal ids, which mean nothing in an unrelated database.
    """
    matched_count = len(matched_ids.intersection(old_graph.entities))
    expected_count = len(old_graph.entities)
    if matched_count < MIN_SHARED_FRACTION * expected_count:
        raise InputError(
            f"The model was trained on the {old.source}, and the {new.source} is another "
            f"database, with {matched_count:,} of its {expected_count:,} nodes. Give the model's "
            "own database."
        )


def _check_same_graph(old_graph: Graph, graph: Graph) -> None:
    """Raise `InputError` if the graphs share under `MIN_SHARED_FRACTION` of the smaller's nodes."""
    shared_count = len(set(old_graph.entities).intersection(graph.entities))
    if shared_count < MIN_SHARED_FRACTION * min(len(old_graph.entities), len(graph.entities)):
        raise InputError(
            f"The database's graph {graph.name!r} has only {shared_count:,} of the model's "
            f"{len(old_graph.entities):,} nodes. If it is the one to learn, name it with --graph."
        )


def _add_training_selection(old_graph: Graph, options: SourceOptions) -> SourceOptions:
    """Default `options` to the graph name, keys and selection that `old_graph` was read with."""
    options = replace(options, graph=options.graph or old_graph.name)
    if not old_graph.locator or old_graph.prefixes:
        return options
    locator = Locator.from_json(old_graph.locator)
    keys = [
        (f"{key.label}." if key.label else "") + ",".join(key.properties)
        for key in locator.keys
        if key.is_stated
    ]
    selection = {} if options.query else dict(locator.chosen)
    if selection.pop("query", False) and options.labels is None and options.relationships is None:
        raise InputError("A query chose the facts of this model. Give it again with --query.")
    defaults: dict[str, Any] = {"live": True, "keys": keys, **selection}
    return replace(options, **(defaults | options.selection_keywords))


def _align_prefixes(graph: Graph, old_graph: Graph) -> Graph:
    """Rename with the prefixes of `old_graph`: two RDF files may abbreviate an IRI differently."""
    prefixes, iris = PrefixMap(old_graph.prefixes, graph.prefixes), {}
    for name in {*graph.relations, *graph.attributes["name"].unique()}:
        prefix, colon, local_name = name.partition(":")
        if colon and prefix in graph.prefixes:
            iris[name] = graph.prefixes[prefix] + local_name
    prefixes.bind_namespaces(iris.values())
    new_names = {name: prefixes.get_prefixed_name(iri) for name, iri in iris.items()}

    def rename(name: str) -> str:
        return new_names.get(name, name)

    return replace(
        graph,
        relations=list(map(rename, graph.relations)),
        relation_labels={rename(name): label for name, label in graph.relation_labels.items()},
        attributes=graph.attributes.with_columns(pl.col("name").replace(new_names)),
        axioms=[Axiom(kind, rename(first), rename(second)) for kind, first, second in graph.axioms],
        prefixes=prefixes.namespaces,
    )
