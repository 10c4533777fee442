"""Stream RDF into a database. Only differences are written, so an import is idempotent."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from kgdb.db import batches, layout, limits, rdf_layout, schema
from kgdb.db.catalog import (
    GRAPHS,
    READY,
    begin_load,
    build_loaded_state,
    check_graph_layout,
    read_index_names,
)
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.stores import offline_import, readers
from kgdb.db.stores.entity_removal import remove_entities
from kgdb.db.stores.imported.loading import TRIPLE_BATCH_FACTOR, count_graph_elements
from kgdb.db.stores.rdf import edit_detection, neosemantics
from kgdb.db.stores.rdf import quad_queries as rdf_stored
from kgdb.db.stores.rdf.blank_node_scopes import encode_scopes, plan_blank_nodes
from kgdb.db.stores.rdf.diff import NODE_ID_SCHEMA, QuadDiffer, ResourceChanges, resolve_node_ids
from kgdb.db.stores.rdf.offline_import import OfflineRdfWriter
from kgdb.db.stores.rdf.source_profile import (
    SourceProfile,
    TokenNames,
    assign_token_names,
    build_placeholder_quads,
    profile_source,
)
from kgdb.db.stores.rdf.spill_buffer import SpillBuffer
from kgdb.errors import DatabaseError, InputError
from kgdb.formats.rdf.namespaces import split_iri
from kgdb.utils import progress

if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import QuadReader

# The `context` of a placeholder row for a stored node, which the source may lack.
STORED_CONTEXT = "stored"


@dataclass(frozen=True, kw_only=True)
class RdfImportReport:
    """The counts of an RDF import. The field names are the keys of `kgdb load --json`."""

    graph: str
    # The number of resources in the source.
    entities: int
    # Triples: read = written + already_there + rejected. A duplicate counts as already there.
    read: int
    written: int
    already_there: int
    rejected: int
    reasons: dict[str, int]
    # The messages of the first thousand rejections.
    skipped: list[str]
    removed: int
    # Triples and entities that `replace` kept because they have user data.
    kept: int


def load_quads(
    db: Database,
    reader: "QuadReader",
    *,
    graph: str,
    origin: str,
    replace: bool,
    keep_edits: bool = False,
) -> RdfImportReport:
    """Import quads into a stored graph. Nothing is written until the whole source has been read.

    Args:
        db: The database. An empty local one is filled offline if the source is large.
        reader: The source.
        graph: The name of the graph, which is created if it does not exist.
        origin: The source that the graph's record lists.
        replace: Whether to remove stored triples that the source lacks.
        keep_edits: Whether `replace` keeps the values of user-edited properties and labels.

    Raises:
        InputError: If the source is invalid or exceeds a limit of Neo4j, or the graph is not RDF.
        DatabaseError: If entities are deleted during the import.
    """
    limits.check_name(graph, "graph", "--graph")
    with tempfile.TemporaryDirectory(prefix="kgdb-") as temporary_directory:
        profile = profile_source(reader, graph, Path(temporary_directory))
        offline_graph = OfflineRdfWriter(db, profile, graph, origin, Path(temporary_directory))
        # Literals are fast over Bolt and slow as CSV, so the offline threshold is doubled.
        with offline_import.acquire_writer_lock_after_import(
            db, profile.quad_count // 2, offline_graph.write_files
        ) as is_filled:
            if is_filled:
                importer = _RdfImporter(db, profile, graph, origin, {}, offline_graph.token_names)
                counts = importer.finish_offline_import(offline_graph)
            else:
                record = GRAPHS.read_record(db, graph)
                token_names = assign_token_names(profile, record)
                importer = _RdfImporter(db, profile, graph, origin, record, token_names, replace)
                counts = importer.run(
                    SpillBuffer(Path(temporary_directory), NODE_ID_SCHEMA), keep_edits
                )
    rejections = reader.rejections
    return RdfImportReport(
        graph=graph,
        entities=counts["entities"],
        read=profile.quad_count + rejections.counts_by_reason.total(),
        written=counts["written"],
        already_there=profile.quad_count - counts["written"],
        rejected=rejections.counts_by_reason.total(),
        reasons=dict(rejections.counts_by_reason),
        skipped=rejections.messages,
        removed=counts["removed"],
        kept=counts["kept"],
    )


def check_quads(db: Database, reader: "QuadReader", graph: str) -> None:
    """Raise `InputError` if `load_quads` would exceed a limit of Neo4j. Writes nothing."""
    limits.check_name(graph, "graph", "--graph")
    with tempfile.TemporaryDirectory(prefix="kgdb-") as temporary_directory:
        profile = profile_source(reader, graph, Path(temporary_directory))
        assign_token_names(profile, GRAPHS.read_record(db, graph)).check_tokens(db, graph)


class _RdfImporter:
    """The state of one import. The constructor validates and plans, and writes nothing."""

    def __init__(
        self,
        db: Database,
        profile: SourceProfile,
        graph: str,
        origin: str,
        record: Row,
        token_names: TokenNames,
        replace: bool = False,
    ) -> None:
        self.db, self.buffer, self.graph, self.origin = db, profile.buffer, graph, origin
        self.record = record
        check_graph_layout(db, self.record, is_rdf=True)
        self.indexes = read_index_names(db)
        if not record and (constraint := neosemantics.find_uri_constraint(db)):
            raise InputError(
                f"The {db} has the constraint {constraint} on :Resource(uri), so its resources are "
                "those of neosemantics or rdflib-neo4j. Load into another database."
            )
        token_names.check_tokens(db, graph)
        # The remains of an interrupted unload are to be removed.
        self.replace = replace or self.record.get("state") == "unloading"
        self.token_names = token_names
        self.blank_node_plan = plan_blank_nodes(
            db, record, profile, token_names, replace=self.replace
        )
        self.quad_count = profile.quad_count
        self.counts, self.checksums = Counter[str](), Counter[str]()
        self.is_empty = not record
        self.is_started = False

    def finish_offline_import(self, offline_graph: OfflineRdfWriter) -> Counter[str]:
        """Write what the offline importer omits, and return the counts."""
        self.counts, self.checksums = offline_graph.counts, offline_graph.checksums
        schema.create_key_constraints(self.db, self.indexes)
        for updates in offline_graph.iter_deferred_updates():
            self._update_nodes(updates)
        self._write_relations(offline_graph.relation_labels)
        self._finish()
        return self.counts

    def run(self, node_ids: SpillBuffer, keep_edits: bool) -> Counter[str]:
        """Import over Bolt, and return the counts. `node_ids` collects the internal node ids.

        With `keep_edits`, a replacing import preserves the values that were edited in the database.
        """
        # Entities with user data survive an unload, and so do the key constraints.
        if self.is_empty and self.indexes & layout.KEY_CONSTRAINT_LABELS.keys():
            self.is_empty = not any(rdf_stored.iter_id_pages(self.db, self.graph))
        schema.create_key_constraints(self.db, self.indexes)
        if self.record.get("state") != READY:
            # This also waits for a batch that a terminating client commits.
            self._begin()
        edited = set[str]()
        if self.replace and not self.is_empty:
            if keep_edits and self.record.get("state") != "unloading":
                edited = edit_detection.find_edited_keys(
                    self.db, self.graph, self.record, self.token_names
                )
            for ids in rdf_stored.iter_id_pages(self.db, self.graph):
                self.buffer.add(
                    build_placeholder_quads(pl.Series(ids)).with_columns(
                        context=pl.lit(STORED_CONTEXT)
                    )
                )
        renames = self.blank_node_plan.renames
        renamed_ids = pl.Series(list(renames), dtype=pl.String)
        self._write_columns(
            "rename-blank-nodes",
            pl.DataFrame({"id": renamed_ids, "new_id": list(renames.values())}),
        )
        self.differ = QuadDiffer(
            self.db, self.graph, self.token_names, self.replace, self.is_empty, edited, renamed_ids
        )
        with progress.task(f"Loading {self.graph}", self.quad_count) as task:
            self._write_nodes(node_ids, task)
            self._write_links(node_ids, task)
        if not self.replace:
            # A quad that moved to the new id of its blank graph name was already there.
            self.counts["written"] = max(self.counts["written"] - self.counts.pop("removed", 0), 0)
        elif not self.is_empty:
            self._remove_nodes()
        self._finish()
        if kept_count := self.counts["kept_values"]:
            progress.note(
                f"Kept {kept_count:,} values that the source lacks, since their properties "
                "may have been edited in the database. `kgdb load --replace` drops them."
            )
        if retained_count := self.blank_node_plan.retained_count:
            progress.note(
                f"Kept {retained_count:,} blank nodes that only an earlier version of the source "
                "has. `kgdb load --replace` drops them."
            )
        return self.counts

    def _begin(self) -> None:
        """Mark the graph as loading, once, before the first write."""
        if not self.is_started:
            properties = self.token_names.to_record() | encode_scopes(
                self.blank_node_plan.pending_scopes
            )
            begin_load(self.db, self.graph, self.record, self.origin, **properties)
        self.is_started = True

    def _run_query(self, query: str, **parameters: Any) -> list[Row]:
        """Run the internal write query named `query` on this graph, and return its rows."""
        self._begin()
        return self.db.write(render_query(query), graph=self.graph, **parameters)

    def _write_columns(self, query: str, rows: pl.DataFrame, **parameters: Any) -> None:
        """Run the internal `query` on batches of `rows`, and add its counts to `counts`."""
        if len(rows):
            self._begin()
            cypher = render_query(query)
            self.counts += batches.write_columns(
                self.db, cypher, rows, graph=self.graph, **parameters
            )

    def _write_nodes(self, node_ids: SpillBuffer, task: progress.Task) -> None:
        """Create and update the resource and relation nodes. Add resources' ids to `node_ids`."""
        relation_labels: dict[str, str] = {}
        for changes in _prefetch(map(self.differ.diff_nodes, self.buffer.iter_partitions())):
            node_ids.add(pl.concat([changes.existing, *self._create_nodes(changes)]))
            self._update_nodes(changes.updates)
            self._write_columns("rename-entities", changes.renamed)
            relation_labels |= changes.relation_labels
            self.counts += changes.counts
            self.checksums += changes.checksums
            task.update(self.counts["written"])
        self._write_relations(relation_labels)

    def _update_nodes(self, updates: list[Row]) -> None:
        """Apply the property and label changes in `updates` to existing nodes."""
        self._write_rows("update-resources", "changes", updates)

    def _write_rows(self, query: str, parameter: str, rows: list[Row]) -> None:
        """Run the internal `query` on batches of `rows`, passed as `$<parameter>`."""
        if rows:
            self._begin()
            cypher = render_query(query)
            batches.write_rows(
                self.db, cypher, parameter, rows, batches.ROWS_PER_BATCH, graph=self.graph
            )

    def _create_nodes(self, changes: ResourceChanges) -> list[pl.DataFrame]:
        """Create the nodes `changes.missing`, and return their ids in `NODE_ID_SCHEMA` frames."""
        created = []

        def write_batch(rows: slice) -> int:
            """Create the nodes in `rows`, append their ids to `created`, and return their count."""
            batch = {key: column[rows] for key, column in changes.missing.items()}
            [row] = self._run_query("create-resources", **batch)
            ids = pl.Series(batch["id"], dtype=pl.String)[row["positions"]]
            created.append(pl.DataFrame({"subject": ids, "node": row["nodes"]}, NODE_ID_SCHEMA))
            return len(ids)

        batches.write_in_batches(write_batch, len(changes.missing["id"]), batches.ROWS_PER_BATCH)
        return created

    def _write_relations(self, relation_labels: dict[str, str]) -> None:
        """Write the new and renamed relation nodes. With `replace`, remove the unused ones."""
        stored_relations = {} if self.is_empty else readers.read_relations(self.db, self.graph)
        ids = {
            iri: self.token_names.prefixes.get_prefixed_name(iri)
            for iri in sorted(self.token_names.types)
        }
        changed = []
        for iri, id in ids.items():
            old = stored_relations.get(id, {})
            stored_name = None if self.replace else old.get("name")
            name = relation_labels.get(iri) or stored_name or split_iri(iri)[1] or iri
            if name != old.get("name"):
                changed.append({"id": id, "type": self.token_names.types[iri], "name": name})
        schema.create_relation_index(self.db, len(ids))
        self._write_rows("write-relations", "relations", changed)
        if self.replace and stored_relations.keys() - ids.values():
            self._run_query("remove-relations", keep=list(ids.values()))

    def _write_links(self, node_ids: SpillBuffer, task: progress.Task) -> None:
        """Create the missing relationships and remove the obsolete ones, per partition."""

        def diff_links(partition: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
            """Return the relationships to create, with internal node ids, and those to remove."""
            missing, surplus = self.differ.diff_links(partition)
            # Neo4j keeps a list per node and type, and this order visits each in few batches.
            return resolve_node_ids(missing, node_ids).sort("type", "head", "tail"), surplus

        for missing, surplus in _prefetch(map(diff_links, self.buffer.iter_partitions())):
            write_batch = partial(self._create_links, missing, task)
            batches.write_in_batches(
                write_batch, len(missing), batches.ROWS_PER_BATCH * TRIPLE_BATCH_FACTOR
            )
            surplus = surplus.with_columns(pl.col("context").fill_null(""))
            self._write_columns("remove-facts", surplus, keys=rdf_layout.QUAD_KEYS)

    def _create_links(self, links: pl.DataFrame, task: progress.Task, rows: slice) -> int:
        """Create the relationships `links[rows]` in one transaction, and return their count."""
        batch = links[rows]
        groups = batch.group_by("type", "context", maintain_order=True).agg("head", "tail")
        [row] = self._run_query("create-statements", groups=groups.to_dicts())
        if row["written"] != len(batch):
            raise DatabaseError(
                f"Entities of {self.graph!r} were deleted from the {self.db} while it was "
                "being loaded. Run the command again."
            )
        self.counts.update(written=len(batch), facts=len(batch))
        task.update(self.counts["written"])
        return len(batch)

    def _remove_nodes(self) -> None:
        """Remove the stored nodes that the source lacks, unless they have user data."""
        is_only_stored = pl.col("context").eq_missing(STORED_CONTEXT).all().over("subject")
        for partition in self.buffer.iter_partitions():
            obsolete = partition.filter(is_only_stored).select(id="subject")
            self.counts.update(entities=-len(obsolete))
            if len(obsolete):
                # Any literal or class label that they still have is the user's.
                removed = remove_entities(self.db, self.graph, obsolete, {"is_rdf": True})
                self.counts.update(kept=len(obsolete) - removed)
                if removed:
                    self._begin()

    def _finish(self) -> None:
        """Create the lookup index, and mark the graph as ready."""
        # Filling the index once is faster than keeping it up to date.
        if rdf_layout.RESOURCE_LOOKUP not in self.indexes:
            self.db.write(render_query("create-resource-lookup", name=rdf_layout.RESOURCE_LOOKUP))
        state = build_loaded_state(self.record, self.origin, replace=self.replace)
        state |= self.token_names.to_record() | edit_detection.encode_checksums(self.checksums)
        state |= encode_scopes(self.blank_node_plan.final_scopes)
        if self.is_empty:
            sizes = {key: self.counts[key] for key in ("entities", "facts")}
            GRAPHS.update_record(
                self.db, self.graph, **state, **sizes, relations=len(self.token_names.types)
            )
        elif self.is_started or any(self.record.get(key) != state[key] for key in state):
            GRAPHS.update_record(
                self.db, self.graph, **state, **count_graph_elements(self.db, self.graph)
            )


def _prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Compute each item in a background thread while the caller processes the previous one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
