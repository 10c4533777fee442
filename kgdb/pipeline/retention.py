"""Finds the triples of updates that `complete` retains beside those of its source.

The stored graph marks the triples of published updates, and the saved model lists the others.
An update from the source itself is not retained, since the source is newer.
"""

import uuid
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from kgdb import db
from kgdb.db.connection import Row
from kgdb.db.rdf_layout import get_namespaces
from kgdb.db.stores import readers, update_marks
from kgdb.db.stores.imported.edge_values import read_edge_values
from kgdb.db.stores.rdf.named_triples import rename_relations, select_valid_triples
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.graph import SPLITS, Graph
from kgdb.graph.changes import (
    Change,
    get_net_changes,
    list_added_triples,
    list_revalued_occurrences,
)
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.edge_values import format_times, have_compatible_times, join_occurrences
from kgdb.graph.operations import get_named_triples, select_contained_triples
from kgdb.graph.triple_digests import TripleDigests
from kgdb.pipeline import rdf
from kgdb.pipeline.incremental_sync import find_legacy_changes
from kgdb.pipeline.loading import join_graphs

if TYPE_CHECKING:
    from kgdb.serialization.storage import SavedGraph


@dataclass(frozen=True, kw_only=True)
class Retention:
    """The triples of earlier updates that a `complete` run keeps.

    Attributes:
        graph: The retained triples and occurrences that the source lacks, if there are any.
        changes: The same triples by origin, as the changes of the new model.
        unpublished_added: The net additions of the saved model's unpublished updates from other
            sources, named as in that model.
        unpublished_forgotten: The net removals of those updates.
    """

    graph: Graph | None = None
    changes: tuple[Change, ...] = ()
    unpublished_added: pl.DataFrame
    unpublished_forgotten: TripleDigests

    def describe(self) -> tuple[str, ...]:
        """Return the plan's line for each origin."""
        return tuple(
            f"keep {len(change.added) or len(change.revalued):,} "
            f"{'triples' if len(change.added) else 'repeated occurrences of triples'} "
            f"that an update added from {change.origin}"
            for change in self.changes
        )


def find_legacy_origins(
    database: db.Database, source: Graph, saved: "SavedGraph | None"
) -> set[str]:
    """Return the origins of the stored graph that are only updates of the `saved` model."""
    if saved is None or saved.published_ids is not None:
        return set()
    record = db.open_store_for_graph(database, source).get_record()
    return {change.origin for change in _select_legacy_changes(record, source, saved)}


def _select_legacy_changes(record: Row, source: Graph, saved: "SavedGraph") -> list[Change]:
    """Return `find_legacy_changes` for `saved`, or [] if it is a model of another graph."""
    if not _is_same_graph(saved.graph, source, record):
        return []
    return find_legacy_changes(record, saved.graph, saved.changes, saved.published_ids)


def find_retention(
    database: db.Database, source: Graph, saved: "SavedGraph | None", *, needs_import: bool
) -> Retention:
    """Find the triples of published and unpublished updates that `source` lacks.

    Args:
        database: The destination.
        source: The graph of the source.
        saved: The model that the run will replace, if any.
        needs_import: False if the source is a database, to which `complete` adds no triples.
    """
    record = db.open_store_for_graph(database, source).get_record()
    pending = update_marks.select_pending_updates(record, saved.changes) if saved else []
    foreign_changes = [change for change in pending if change.origin != source.origin]
    added, forgotten = get_net_changes(saved.graph if saved else source, foreign_changes)
    retention = Retention(unpublished_added=added, unpublished_forgotten=forgotten)
    if not needs_import:
        return retention

    triples = _read_marked_triples(database, record)
    if saved and not _is_same_graph(saved.graph, source, record):
        saved = None
    namespaces = get_namespaces(record)
    if source.prefixes:
        prefixes = PrefixMap(namespaces, source.prefixes, saved.graph.prefixes if saved else {})
        namespaces = prefixes.namespaces
    if saved:
        unmarked_changes = [*_select_legacy_changes(record, source, saved), *foreign_changes]
        unmarked = list_added_triples(unmarked_changes)
        unmarked = rename_relations(unmarked, saved.graph.prefixes, namespaces)
        _, removed = get_net_changes(saved.graph, pending)
        is_removed = removed.contains(rename_relations(triples, namespaces, saved.graph.prefixes))
        triples = pl.concat([triples.filter(~is_removed), unmarked])
    triples = triples.remove(origin=source.origin).unique(
        TRIPLE_COLUMNS, keep="last", maintain_order=True
    )
    triples = triples.join(
        select_contained_triples(source, triples.select(TRIPLE_COLUMNS)), TRIPLE_COLUMNS, "anti"
    )
    if source.prefixes:
        triples = select_valid_triples(triples)
    revalued: list[Change] = []
    if saved and not source.prefixes:
        revalued = _select_revalued_changes(database, record, source, saved, pending)
    if triples.is_empty() and not revalued:
        return retention

    if source.prefixes:
        graph = rdf.build_graph(triples, source.name, namespaces)
    else:
        graph = _build_retained_graph(database, triples, source, saved.graph if saved else None)
    if saved and revalued:
        graph = _add_retained_occurrences(graph, source, saved.graph, revalued)
    changes = tuple(
        Change(
            id=uuid.uuid4().hex,
            origin=origin,
            origin_before=source.origin,
            added=rows.select(TRIPLE_COLUMNS),
            forgotten=TripleDigests(),
        )
        for (origin,), rows in triples.sort("origin").group_by("origin", maintain_order=True)
    )
    return replace(retention, graph=graph, changes=(*changes, *revalued))


def _select_revalued_changes(
    database: db.Database, record: Row, source: Graph, saved: "SavedGraph", pending: list[Change]
) -> list[Change]:
    """Return the updates from other sources that repeated a triple of `source` at another time.

    Each is reduced to those occurrences. A published one that the stored graph has lost is dropped.
    """
    candidates = [c for c in saved.changes if c.origin != source.origin and len(c.revalued)]
    if not candidates or not have_compatible_times(source.edge_values, saved.graph.edge_values):
        return []
    source_values, saved_values = (
        source.get_named_edge_values(),
        saved.graph.get_named_edge_values(),
    )
    changes = []
    for change in candidates:
        rows = list_revalued_occurrences([change]).drop_nulls("time")
        rows = rows.join(
            select_contained_triples(source, rows.select(TRIPLE_COLUMNS)), TRIPLE_COLUMNS, "semi"
        )
        rows = join_occurrences(rows, saved_values, "semi")
        if change not in pending:
            stored = read_edge_values(database, source.name, rows["head"].unique())
            rows = join_occurrences(rows, _restore_relation_names(database, record, stored), "semi")
        if len(rows := join_occurrences(rows, source_values, "anti")):
            revalued = rows.select(*TRIPLE_COLUMNS, format_times(rows["time"]))
            changes.append(
                replace(
                    change,
                    id=uuid.uuid4().hex,
                    added=change.added.clear(),
                    forgotten=TripleDigests(),
                    revalued=revalued,
                )
            )
    return changes


def _add_retained_occurrences(
    graph: Graph, source: Graph, saved: Graph, changes: list[Change]
) -> Graph:
    """Add to the retained `graph` the occurrences in `saved` that `changes` list."""
    rows = join_occurrences(
        saved.get_named_edge_values(), list_revalued_occurrences(changes), "semi"
    )
    return join_graphs(graph, Graph.from_frame(rows, name=source.name))


def _is_same_graph(saved: Graph, source: Graph, record: Row) -> bool:
    """Return whether `saved` has the name and kind of `source`, and a matching origin.

    A model of several sources, or of an object in memory, has no origin.

    An origin matches if it is that of `source`, is in `record`, or is empty while `record` exists.
    """
    origins = {source.origin, *(["", *record["origins"]] if record else [])}
    is_same_kind = bool(saved.prefixes) == bool(source.prefixes) and not saved.locator
    return is_same_kind and saved.name == source.name and saved.origin in origins


def _read_marked_triples(database: db.Database, record: Row) -> pl.DataFrame:
    """Return the triples of published updates, as columns head, relation, tail and origin."""
    triples = update_marks.read_update_triples(database, record).rename({"type": "relation"})
    return _restore_relation_names(database, record, triples)


def _restore_relation_names(database: db.Database, record: Row, rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the relationship types in the column relation of stored `rows` by relation names."""
    relations = readers.read_relations(database, record["name"]) if len(rows) else {}
    names = {row["type"]: name for name, row in relations.items()}
    return rows.with_columns(pl.col("relation").replace(names))


def _build_retained_graph(
    database: db.Database, triples: pl.DataFrame, source: Graph, saved: Graph | None
) -> Graph:
    """Build a graph of `triples`, with splits and metadata from `saved` or the stored graph."""
    triples = triples.select(TRIPLE_COLUMNS)
    graph = saved
    if graph is None or len(select_contained_triples(graph, triples)) < len(triples):
        stored_graph = db.read(database, source.name, with_statistics=False)
        graph = join_graphs(stored_graph, saved) if saved else stored_graph
    ids = graph.encode_triples(triples).to_numpy()
    frame = pl.concat(
        get_named_triples(graph, ids[isin_triples(ids, graph.get_triples(split))]).with_columns(
            split=pl.lit(split)
        )
        for split in SPLITS
    )
    # The source alone describes its own entities and relations.
    entities = {*frame["head"], *frame["tail"]}.difference(source.entities)
    relations = set(frame["relation"]).difference(source.relations)
    is_new = pl.col("entity").is_in(list(entities))
    subgraph = Graph.from_frame(
        frame,
        name=source.name,
        entity_labels={id: label for id, label in graph.entity_labels.items() if id in entities},
        relation_labels={id: name for id, name in graph.relation_labels.items() if id in relations},
    )
    subgraph = subgraph.with_edge_values(graph.get_named_edge_values())
    subgraph = subgraph.with_types(graph.get_named_types().filter(is_new))
    return subgraph.with_attributes(graph.literals().filter(is_new))
