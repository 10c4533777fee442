"""Loads a `Graph` into a database: compares it with the stored graph, and writes the difference."""

import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from kgdb.db import batches, layout, limits, schema
from kgdb.db.catalog import (
    GRAPHS,
    begin_load,
    build_loaded_state,
    build_loading_state,
    check_graph_layout,
)
from kgdb.db.connection import Database, Row, restart_after_failover
from kgdb.db.cypher import render_query
from kgdb.db.stores import attributes, offline_import, readers
from kgdb.db.stores.entity_removal import remove_entities
from kgdb.db.stores.import_files import ARRAY_DELIMITER, ImportFiles, is_importable_text
from kgdb.db.stores.imported import edge_values
from kgdb.db.stores.readers import TRIPLE_KEY
from kgdb.errors import DatabaseError
from kgdb.graph import SPLITS, Graph
from kgdb.graph.triple_index import IdArray
from kgdb.utils import progress

# Triples are small, and a larger batch looks up and locks each node fewer times.
TRIPLE_BATCH_FACTOR = 3
TRIPLES_PER_FILE = 2_000_000


@dataclass(frozen=True, kw_only=True)
class LoadReport:
    """What `load` did.

    Attributes:
        graph: The graph's name.
        entities: The number of entities in the source.
        read: The number of triples in the source, which is `written + already_there`.
        written: The number of triples that were added.
        already_there: The number of triples that the stored graph already had.
        updated: How many of those had their times or weights changed.
        removed: The number of triples that `replace` removed.
        kept: The number of triples and entities that `replace` left because they hold user data.
    """

    graph: str
    entities: int
    read: int
    written: int
    already_there: int
    updated: int = 0
    removed: int = 0
    kept: int = 0


@restart_after_failover
def load(db: Database, graph: Graph, *, replace: bool = False) -> LoadReport:
    """Add `graph` to the stored graph of the same name. Repeating the call changes nothing.

    Args:
        db: The database.
        graph: The triples, times, weights, labels, types and attributes to write.
        replace: Also remove what kgdb wrote earlier and `graph` lacks.

    Raises:
        InputError: If `graph` exceeds a limit of Neo4j, the stored graph is RDF, or without
            `replace` only one of the two has dates as times.
    """
    limits.check_graph(db, graph)
    graph = attributes.pack_types(graph)
    fingerprint = _compute_fingerprint(graph)
    write_files = partial(_write_import_files, graph)
    with offline_import.acquire_writer_lock_after_import(
        db, len(graph.triples), write_files
    ) as was_imported_offline:
        record = GRAPHS.read_record(db, graph.name)
        check_graph_layout(db, record, is_rdf=False)
        if was_imported_offline:
            counts = _finish_offline_import(db, graph, fingerprint)
        elif _is_up_to_date(db, graph, record, fingerprint, replace):
            counts = Counter()
        else:
            counts = _write_difference(db, graph, record, fingerprint, replace)
    return LoadReport(
        graph=graph.name,
        entities=len(graph.entities),
        read=len(graph.triples),
        already_there=len(graph.triples) - counts["written"],
        written=counts["written"],
        updated=counts["updated"],
        removed=counts["removed"],
        kept=counts["kept"],
    )


def is_loaded(db: Database, graph: Graph) -> bool:
    """Return whether the fingerprint and the counts show that `load` would change nothing."""
    record = GRAPHS.read_record(db, graph.name)
    fingerprint = _compute_fingerprint(attributes.pack_types(graph))
    return _is_up_to_date(db, graph, record, fingerprint, replace=False)


def _compute_fingerprint(graph: Graph) -> str:
    """Return the SHA-256 of the graph's origin and of everything that `load` writes."""
    labels = [dict(graph.entity_labels), dict(graph.relation_labels)]
    negatives = {split: triples.tolist() for split, triples in graph.negatives.items()}
    header = [graph.origin, graph.entities, graph.relations, labels, negatives, len(graph.triples)]
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    digest.update(graph.triples.tobytes())
    digest.update(b"" if graph.split is None else graph.split.tobytes())
    digest.update(graph.attributes.write_ndjson().encode())
    if len(graph.edge_values):
        digest.update(repr(graph.edge_values.columns).encode())
        for rows in graph.edge_values.iter_slices(TRIPLES_PER_FILE):
            digest.update(rows.write_csv(include_header=False).encode())
    return digest.hexdigest()


def count_graph_elements(db: Database, name: str) -> Row:
    """Count the "entities", "relations" and "facts" that kgdb wrote for the graph `name`."""
    return db.read(render_query("count-loaded"), graph=name)[0]


def _get_sizes(graph: Graph) -> Row:
    """Return the counts of `graph` in memory, with the keys of `count_graph_elements`."""
    return {
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "facts": len(graph.triples),
    }


def _is_up_to_date(
    db: Database, graph: Graph, record: Row, fingerprint: str, replace: bool
) -> bool:
    """Return whether loading `graph` again would change nothing.

    `record` must have `fingerprint`, and the stored element counts must equal those in `record`.
    With `replace`, `record` must also be marked `is_exact`: the stored graph has no other source
    data to remove.
    """
    if record.get("fingerprint") != fingerprint or (replace and not record["is_exact"]):
        return False
    return count_graph_elements(db, graph.name).items() <= record.items()


def _write_difference(
    db: Database, graph: Graph, record: Row, fingerprint: str, replace: bool
) -> Counter[str]:
    """Write over Bolt what the stored graph lacks of `graph`, and return the triple counts.

    With `replace`, also remove what `graph` lacks.
    """
    # Another writer may have allocated tokens while this one waited for the lock.
    limits.check_tokens(db, graph.name, types=_get_relationship_types(graph))
    # Whatever an interrupted unload left behind must still be removed.
    replace = replace or record.get("state") == "unloading"
    if not replace:
        edge_values.check_time_type(record, graph)
    schema.create_schema(db)
    begin_load(db, graph.name, record, graph.origin)
    nodes = readers.read_entities(db, graph.name)
    existing = readers.select_triples(
        readers.read_relationships(db, graph.name, nodes, with_marks=True), nodes
    )
    triples, managed = build_typed_triples(graph), existing.filter("is_ours")
    missing = triples.join(existing, on=TRIPLE_KEY, how="anti", maintain_order="left")
    shared = triples.join(managed.unique(TRIPLE_KEY), on=TRIPLE_KEY, suffix="_stored")
    obsolete = managed.join(triples, TRIPLE_KEY, "anti") if replace else managed.clear()
    values = edge_values.EdgeValueUpdate.from_source(
        db, graph, record, nodes["id"], replace=replace
    )

    write_relations(db, graph, replace)
    write_entities(db, graph, nodes, replace)
    has_attributes = sync_attributes(db, graph, record, replace)
    updated_count = write_triples(db, graph, missing, values, obsolete)
    _update_splits(db, graph.name, shared, replace)
    counts = Counter[str]()
    if replace:
        counts = _remove_obsolete(db, graph, nodes, obsolete)
    values.finish(db)
    counts.update(written=len(missing), updated=updated_count)

    # A new graph holds exactly what was written, so it need not be counted.
    sizes = count_graph_elements(db, graph.name) if record or len(nodes) else _get_sizes(graph)
    GRAPHS.update_record(
        db,
        graph.name,
        **sizes,
        **build_loaded_state(record, graph.origin, replace=replace),
        has_attributes=has_attributes or None,
        is_exact=(replace or not record) and sizes == _get_sizes(graph),
        # The counts cover only kgdb's triples, and would miss the loss of one that the user made.
        fingerprint=fingerprint if len(missing) + len(shared) == len(triples) else None,
    )
    return counts


def _write_import_files(graph: Graph, files: ImportFiles) -> None:
    """Add the entities, catalog record and triples of `graph` to the offline importer's `files`."""
    entities, types = _build_entity_frame(graph), _get_relationship_types(graph)
    offline_import.check_importable(pl.concat([entities["id"], types]))
    name = pl.when(is_importable_text(pl.col("name"))).then("name")
    files.add_nodes(
        pl.repeat(ARRAY_DELIMITER.join(layout.ENTITY_LABELS), len(entities), eager=True),
        entities.with_columns(graph=pl.lit(graph.name), name=name, kgdb_name=name),
    )
    record = build_loading_state({}, graph.origin)
    has_values = len(graph.edge_values) > 0
    if has_values:
        record |= {
            "has_edge_values": True,
            "time_type": edge_values.get_time_type(graph.edge_values),
        }
        value_columns = edge_values.build_import_columns(graph)
    offline_import.add_graph_record(files, graph.name, record)
    # The relationship type index is built several times faster from rows sorted by type.
    order = np.argsort(graph.triples[:, 1], kind="stable")
    # The entities were added first, so their node ids equal their indices.
    for start in range(0, len(graph.triples), TRIPLES_PER_FILE):
        rows = order[start : start + TRIPLES_PER_FILE]
        heads, relations, tails = graph.triples[rows].T
        triples = pl.DataFrame({"head": heads, "type": types[relations], "tail": tails})
        if graph.split is not None:
            triples = triples.with_columns(split=pl.Series(SPLITS)[graph.split[rows]])
        files.add_relationships(triples.hstack(value_columns[rows]) if has_values else triples)


def _finish_offline_import(db: Database, graph: Graph, fingerprint: str) -> Counter[str]:
    """Write what the import files omit: the schema, relations, attributes and some names."""
    schema.create_schema(db)
    write_relations(db, graph, replace=True)
    unnamed = _build_entity_frame(graph).filter(~is_importable_text(pl.col("name")))
    batches.write_columns(db, render_query("rename-entities"), unnamed, graph=graph.name)
    GRAPHS.update_record(
        db,
        graph.name,
        **_get_sizes(graph),
        **build_loaded_state({}, graph.origin, replace=True),
        has_attributes=sync_attributes(db, graph, {}, replace=True) or None,
        is_exact=True,
        fingerprint=fingerprint,
    )
    return Counter(written=len(graph.triples))


def _build_entity_frame(graph: Graph) -> pl.DataFrame:
    """Return the columns `id` and `name` (the label, or null) of `graph.entities`."""
    return pl.DataFrame(
        {"id": graph.entities, "name": [graph.entity_labels.get(id) for id in graph.entities]},
        schema={"id": pl.String, "name": pl.String},
    )


def _get_relationship_types(graph: Graph) -> pl.Series:
    """Return the Neo4j relationship type of each of `graph.relations`, in order."""
    return pl.Series([layout.to_relationship_type(id) for id in graph.relations], dtype=pl.String)


def build_typed_triples(graph: Graph, rows: IdArray | slice = slice(None)) -> pl.DataFrame:
    """Return `graph.triples[rows]` with the string columns head, type, tail and split."""
    entities, types = graph.entity_names.id_series, _get_relationship_types(graph)
    heads, relations, tails = graph.triples[rows].T
    columns = {"head": entities[heads], "type": types[relations], "tail": entities[tails]}
    split = pl.lit(None, pl.String) if graph.split is None else pl.Series(SPLITS)[graph.split[rows]]
    return pl.DataFrame(columns).with_columns(split=split)


def write_relations(db: Database, graph: Graph, replace: bool) -> None:
    """Write the relation nodes that differ. Without `replace`, stored names and negatives stay."""
    schema.create_relation_index(db, len(graph.relations))
    existing = readers.read_relations(db, graph.name)
    negatives: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
    for split, triples in graph.negatives.items():
        for head, relation, tail in triples.tolist():
            negative = (graph.entities[head], graph.entities[tail], split)
            negatives[graph.relations[relation]].add(negative)

    def build_row(relation: str) -> Row:
        """Return the properties of `relation`, merged with the stored ones unless `replace`."""
        old = {} if replace else existing.get(relation, {})
        rows = sorted(negatives[relation].union(readers.iter_negatives(old)))
        heads, tails, splits = map(list, zip(*rows, strict=True)) if rows else (None, None, None)
        return {
            "id": relation,
            "type": layout.to_relationship_type(relation),
            "name": graph.relation_labels.get(relation, old.get("name")),
            "false_heads": heads,
            "false_tails": tails,
            "false_splits": splits,
        }

    changed = [row for row in map(build_row, graph.relations) if row != existing.get(row["id"])]
    if changed:
        cypher = render_query("write-relations")
        batches.write_rows(
            db, cypher, "relations", changed, batches.ROWS_PER_BATCH, graph=graph.name
        )


def write_entities(db: Database, graph: Graph, nodes: pl.DataFrame, replace: bool) -> None:
    """Create the entities that the stored `nodes` lack, and update the names that changed.

    A missing label clears the stored name only with `replace`.
    """
    entities = _build_entity_frame(graph)
    missing = entities.join(nodes, on="id", how="anti", maintain_order="left")
    with progress.task(f"Loading the entities of {graph.name}"):
        batches.write_columns(db, render_query("create-entities"), missing, graph=graph.name)
    renamed = entities.join(nodes.select("id", "loaded_name"), on="id").filter(
        pl.col("name").ne_missing(pl.col("loaded_name")), pl.col("name").is_not_null() | replace
    )
    batches.write_columns(
        db, render_query("rename-entities"), renamed.select("id", "name"), graph=graph.name
    )


def sync_attributes(db: Database, graph: Graph, record: Row, replace: bool) -> bool:
    """Write the attributes of `graph`, and return whether the stored graph then has any.

    No query runs if neither `graph` nor `record` has attributes.

    With `replace`, stored attributes that `graph` lacks are removed.
    """
    has_stored, has_new = bool(record.get("has_attributes")), len(graph.attributes) > 0
    if has_new or (has_stored and replace):
        # Attributes that the record does not know of are on entities that an unload kept.
        attributes.write_attributes(db, graph, replace=replace or not has_stored)
    return has_new or (has_stored and not replace)


def write_triples(
    db: Database,
    graph: Graph,
    missing: pl.DataFrame,
    values: edge_values.EdgeValueUpdate,
    obsolete: pl.DataFrame,
) -> int:
    """Create the `missing` triples with their `values`, and update those of the stored triples.

    The `obsolete` triples are left as they are, for the caller to remove.

    Returns:
        The number of stored triples whose values changed.
    """
    values.begin(db)
    _create_triples(db, graph, values.add_properties(missing), values.time_type)
    return values.write_changes(
        db, pl.concat(rows.select(TRIPLE_KEY) for rows in (missing, obsolete))
    )


def _create_triples(
    db: Database, graph: Graph, triples: pl.DataFrame, time_type: str | None
) -> None:
    """Create a relationship for each row of `triples`, which is from `build_typed_triples`.

    It may also have `edge_values.PROPERTY_COLUMNS`, whose times are of `time_type`.

    Raises:
        DatabaseError: If the node of a head or a tail has been deleted.
    """
    has_values = any(column in triples.columns for column in edge_values.PROPERTY_COLUMNS)
    cypher = render_query("create-valued-facts" if has_values else "create-facts")
    with progress.task(f"Loading the facts of {graph.name}", len(triples)) as task:
        # Neo4j keeps a list per node and type, and this order visits each in few batches.
        ordered = triples.sort("type", maintain_order=True)

        def write_batch(rows: slice) -> int:
            """Create the relationships of `ordered[rows]`, and return their count."""
            batch = ordered[rows]
            ids = pl.concat([batch["head"], batch["tail"]]).unique().sort()
            groups = (
                batch.with_columns(pl.col("head", "tail").cast(pl.Enum(ids)).to_physical())
                .group_by("type", "split", maintain_order=True)
                .agg(pl.all())
            )
            [row] = db.write(
                cypher,
                graph=graph.name,
                ids=ids.to_list(),
                groups=groups.to_dicts(),
                time_type=time_type,
            )
            if row["written"] != len(batch):
                raise DatabaseError(
                    f"Entities of {graph.name!r} were deleted from the {db} while it was being "
                    "loaded. Run the command again."
                )
            task.advance(len(batch))
            return len(batch)

        batches.write_in_batches(
            write_batch, len(triples), batches.ROWS_PER_BATCH * TRIPLE_BATCH_FACTOR
        )


def _update_splits(db: Database, name: str, shared: pl.DataFrame, replace: bool) -> None:
    """Change the stored split of the `shared` triples from `split_stored` to `split`.

    Without `replace`, a triple moves only to a later one of `SPLITS`.
    """
    new, old = pl.col("split"), pl.col("split_stored")
    # As within one source, a triple gets the last of its splits, so no test triple is trained on.
    is_later = new.cast(pl.Enum(SPLITS)) > old.fill_null("train").cast(pl.Enum(SPLITS))
    moved = shared.filter(new.ne_missing(old) if replace else is_later)
    batches.write_columns(
        db, render_query("move-facts"), moved.select(*TRIPLE_KEY, "split"), graph=name
    )


def remove_triples(db: Database, name: str, triples: pl.DataFrame) -> Counter[str]:
    """Remove `triples`, and count those "removed" and those "kept" for their user data."""
    cypher, rows = render_query("remove-facts"), triples.select(TRIPLE_KEY).unique()
    return batches.write_columns(
        db, cypher, rows, graph=name, context=None, keys=layout.TRIPLE_PROPERTIES
    )


def _remove_obsolete(
    db: Database, graph: Graph, nodes: pl.DataFrame, triples: pl.DataFrame
) -> Counter[str]:
    """Remove `triples`, and the entities and relations that `graph` lacks."""
    counts = remove_triples(db, graph.name, triples)
    entities = nodes.filter(~pl.col("id").is_in(graph.entities))
    counts["kept"] += len(entities) - remove_entities(db, graph.name, entities, {})
    db.write(render_query("remove-relations"), graph=graph.name, keep=graph.relations)
    return counts
