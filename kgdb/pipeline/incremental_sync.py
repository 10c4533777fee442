"""Incremental sync: applies a model's updates to a stored graph, once each."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from kgdb import db
from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Row, restart_after_failover
from kgdb.db.rdf_layout import get_namespaces
from kgdb.db.stores import readers, update_marks
from kgdb.db.stores.imported.edge_values import check_time_type
from kgdb.db.stores.imported.loading import is_loaded
from kgdb.db.stores.imported.reading import MAX_QUERIED_TRIPLES
from kgdb.db.stores.rdf.named_triples import rename_relations
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.changes import (
    NAMED_TRIPLE_SCHEMA,
    Change,
    PublishedIds,
    get_net_changes,
    list_added_triples,
    list_revalued_occurrences,
)
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.hierarchy import LABEL_RELATION
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.operations import (
    DEFAULT_GRAPH_NAME,
    ensure_origin,
    select_contained_triples,
)
from kgdb.graph.triple_digests import TripleDigests
from kgdb.pipeline.loading import MIN_SHARED_FRACTION
from kgdb.utils import progress

RELOAD_HINT = "`kgdb load SOURCE --graph NAME --replace` makes it equal to a source."


class GraphWrite(NamedTuple):
    """A deferred write to a stored graph, with its line in the plan."""

    description: str
    run: Callable[[], object]


def plan_full_load(graph_name: str, run: Callable[[], object]) -> GraphWrite:
    """Describe `run` as loading a whole source."""
    return GraphWrite(f"the source, as the graph {graph_name!r}", run)


def plan_graph_sync(
    database: db.Database, graph: Graph, changes: Sequence[Change]
) -> GraphWrite | None:
    """Plan the write that must precede publishing a model of `graph`. Nothing is written yet.

    A stored graph may be newer or larger than the model's, so a mere difference between them
    changes nothing. Only an update does, and only once.

    Args:
        database: The destination.
        graph: The model's graph, under the name of the stored graph.
        changes: The model's updates.

    Returns:
        A load of the whole graph, a write of the pending updates, or None if neither is needed.

    Raises:
        InputError: The stored graph is unrelated to `graph`, an RDF graph has not been imported,
            or a limit of Neo4j would be exceeded.
    """
    store = db.open_store_for_graph(database, graph)
    if not isinstance(store, db.ManagedGraphStore):
        return None
    if changes and not graph.origin and graph.name == DEFAULT_GRAPH_NAME:
        graph = replace(graph, origin=changes[0].origin_before)
    graph = ensure_origin(graph)
    record = store.get_record()
    pending = update_marks.select_pending_updates(record, changes)
    if not pending and is_loaded(database, graph):
        return None
    store.check_update_limits(graph)
    added, removed = get_net_changes(graph, pending)
    removed_count = len(removed)
    if _is_same_large_graph(record, graph, len(added) - removed_count):
        added_count = f"up to {len(added):,}"
    elif (stored_graph := _read_matching_graph(database, graph, added)) is None:
        return plan_full_load(graph.name, partial(_load_full_graph, database, graph, changes))
    else:
        added_count = f"{len(added) - len(select_contained_triples(stored_graph, added)):,}"
        removed_count = count_forgotten_triples(stored_graph, removed, graph)
    if not pending:
        return None
    description = f"{added_count} new facts of the graph {graph.name!r}, with their nodes"
    check_time_type(record, graph)
    revalued_count = list_revalued_occurrences(pending).n_unique(TRIPLE_COLUMNS)
    if revalued_count and not record.get("is_rdf"):
        description += f", new times or weights on {revalued_count:,} facts"
    if (
        removed_count
        and store.supports_triple_removal
        and _are_origins_known(record, graph, changes)
    ):
        description += f", and the removal of up to {removed_count:,} that the model forgot"
    elif removed_count:
        progress.note(
            f"The stored graph {graph.name!r} keeps {removed_count:,} facts that the model forgot, "
            f"since it is RDF or has other sources. {RELOAD_HINT}"
        )
    return GraphWrite(description, partial(_apply_changes, database, graph, changes))


def count_forgotten_triples(graph: Graph, forgotten: TripleDigests, model_graph: Graph) -> int:
    """Count the triples of `graph` that are in `forgotten`, which uses `model_graph`'s prefixes."""
    triples = forgotten.select_candidates(graph)
    triples = rename_relations(triples, graph.prefixes, model_graph.prefixes)
    return int(forgotten.contains(triples).sum())


def _is_same_large_graph(record: Row, graph: Graph, added_count: int) -> bool:
    """Identify by origin and size a stored graph that would take minutes to read."""
    stored_count = record.get("facts", 0)
    is_same_size = abs(stored_count + added_count - len(graph.triples)) <= len(graph.accepted)
    return bool(
        stored_count > MAX_QUERIED_TRIPLES and is_same_size and graph.origin in record["origins"]
    )


def _read_matching_graph(
    database: db.Database, graph: Graph, pending_triples: pl.DataFrame
) -> Graph | None:
    """Read the stored version of `graph`, which may lack `pending_triples`. None if it has none."""
    if graph.name not in {info.name for info in db.list_graphs(database)}:
        if graph.prefixes:
            raise InputError(
                f"The {database} has no graph {graph.name!r}, and the model holds only a part of "
                f"its RDF. Import that first: kgdb load SOURCE --graph {shlex.quote(graph.name)}"
            )
        return None
    stored_graph = db.read(database, graph.name, with_statistics=False)
    # A hierarchical model holds node labels as triples, which the database does not.
    is_label = np.array([name == LABEL_RELATION for name in graph.relations])
    expected = graph.triples[~is_label[graph.triples[:, 1]]]
    expected = expected[~isin_triples(expected, graph.encode_triples(pending_triples).to_numpy())]
    stored_triples = IdMapping.from_graphs(stored_graph, graph).map_triples(stored_graph.triples)
    missing = expected[~isin_triples(expected, stored_triples)]
    shared_count = len(expected) - len(missing)
    # A stored subset always matches, since an update may have more than doubled the model's graph.
    if shared_count < min(MIN_SHARED_FRACTION * len(expected), len(stored_graph.triples)):
        raise InputError(
            f"The graph {graph.name!r} in the {database} has only {shared_count:,} of the model's "
            f"{len(expected):,} facts. If it is the same graph, load the model's source "
            "first. If not, publish under another name with --graph."
        )
    if count := np.count_nonzero(~isin_triples(missing, graph.accepted)):
        progress.note(
            f"The stored graph {graph.name!r} lacks {count:,} of the model's facts, and "
            "`publish` adds only those of pending updates. `kgdb load` adds those of a source."
        )
    return stored_graph


def _are_origins_known(record: Row, graph: Graph, changes: Sequence[Change]) -> bool:
    """Return whether each origin in `record` is that of `graph` or of one of `changes`.

    Removal needs this: a model cannot tell whether an unknown source has a triple too.
    """
    known_origins = {graph.origin, *(change.origin for change in changes)}
    return known_origins.issuperset(record["origins"])


@restart_after_failover
def _load_full_graph(
    database: db.Database, graph: Graph, changes: Sequence[Change]
) -> db.LoadReport:
    """Load all of `graph`, record its pending `changes` as applied, and return the load report."""
    report = db.load(database, graph)
    if changes:
        with database.acquire_writer_lock():
            store = db.open_managed_store(database, graph.name)
            delta = _compute_delta(database, graph, changes, store.get_record())
            store.record_updates(graph, delta.marks, delta.updates)
    return report


@restart_after_failover
def record_retained_changes(database: db.Database, graph: Graph, changes: Sequence[Change]) -> None:
    """After `complete` has loaded `graph`, mark only the triples of `changes` as updates."""
    if changes or GRAPHS.read_record(database, graph.name).get("has_update_triples"):
        with database.acquire_writer_lock():
            db.open_managed_store(database, graph.name).record_updates(
                graph, list_added_triples(changes), changes, clear_other_marks=True
            )


def find_legacy_changes(
    record: Row, graph: Graph, changes: Sequence[Change], published_ids: PublishedIds
) -> list[Change]:
    """Return the published `changes` whose origins the stored graph lists as further sources.

    The version of kgdb that recorded no `published_ids` did that, and marked no triples.

    Args:
        record: The catalog record of the stored graph.
        graph: The model's graph. If it had several sources, an update's origin may be one of
            them, and so no change is returned.
        changes: The model's updates.
        published_ids: The ids of the model's published changes.
    """
    origins = set(record.get("origins", ()))
    if published_ids is not None or graph.origin not in origins:
        return []
    origins.remove(graph.origin)
    applied_ids = set(record.get("updates", ()))
    return [change for change in changes if change.id in applied_ids and change.origin in origins]


@restart_after_failover
def migrate_legacy_changes(
    database: db.Database, graph: Graph, changes: Sequence[Change], published_ids: PublishedIds
) -> None:
    """Mark the triples of `find_legacy_changes`, and remove their origins from the stored graph."""
    if not find_legacy_changes(
        GRAPHS.read_record(database, graph.name), graph, changes, published_ids
    ):
        return
    with database.acquire_writer_lock():
        record = GRAPHS.read_record(database, graph.name)
        legacy_changes = find_legacy_changes(record, graph, changes, published_ids)
        store = db.open_managed_store(database, graph.name)
        store.record_updates(graph, list_added_triples(legacy_changes), legacy_changes)
        origins = set(record["origins"]) - {change.origin for change in legacy_changes}
        GRAPHS.update_record(database, graph.name, origins=sorted(origins))


def _compute_delta(
    database: db.Database, graph: Graph, changes: Sequence[Change], record: Row
) -> "db.GraphDelta":
    """Return the additions, removals and marks of the `changes` that `record` does not list.

    Marks go on the triples from other sources than the graph's, which `complete` retains.

    Nothing is removed if the stored graph has an origin that the model does not know.
    """
    pending = update_marks.select_pending_updates(record, changes)
    added, forgotten = get_net_changes(graph, pending)
    removed, entities, relations = _resolve_digests(database, graph, forgotten, record)
    marked = list_added_triples(pending).join(added, TRIPLE_COLUMNS, "semi")
    marked = marked.remove(pl.col("origin").is_in(record["origins"]))
    marks = pl.concat([marked, removed], how="diagonal")
    delta = db.GraphDelta(
        added=added,
        removed=removed.clear(),
        revalued=list_revalued_occurrences(pending),
        marks=marks,
        updates=pending,
    )
    if not _are_origins_known(record, graph, changes):
        return delta
    return replace(
        delta,
        removed=removed,
        removes_values=True,
        forgotten_entities=entities.difference(graph.entities),
        forgotten_relations=relations.difference(graph.relations),
    )


def _resolve_digests(
    database: db.Database, graph: Graph, forgotten: TripleDigests, record: Row
) -> tuple[pl.DataFrame, set[str], set[str]]:
    """Return the stored triples, entities and relations in `forgotten`.

    Only the relationships of those entities are read. The index of entity ids is scanned only if
    neither the model's `graph` nor a stored relation accounts for some name.
    """
    if not forgotten:
        return NAMED_TRIPLE_SCHEMA.to_frame(), set(), set()
    rows = readers.read_relations(database, graph.name)
    relations = forgotten.select_names([*rows, *graph.relations])
    entities = forgotten.select_names(graph.entities)
    if len(entities | relations) < len(forgotten.names):
        entities = forgotten.select_names(readers.iter_entity_ids(database, graph.name))
    names = {row["type"]: name for name, row in rows.items()}
    # An entity may have the name of a relation.
    triples = (
        readers.read_triples_by_head(database, graph.name, sorted(entities | relations))
        .filter("is_ours", pl.col("type").is_in(list(names)))
        .select("head", pl.col("type").replace(names).alias("relation"), "tail")
        .unique(maintain_order=True)
    )
    triples = rename_relations(triples, get_namespaces(record), graph.prefixes)
    return triples.filter(forgotten.contains(triples)), entities, relations


@restart_after_failover
def _apply_changes(database: db.Database, graph: Graph, changes: Sequence[Change]) -> None:
    """Write to the stored graph those `changes` that it has not applied yet."""
    store = db.open_store_for_graph(database, graph)
    assert isinstance(store, db.ManagedGraphStore)
    store.apply_updates(graph, partial(_compute_delta, database, graph, changes))
