"""A source that `complete` reads for training and then loads into a database."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from kgdb import db
from kgdb.config import SourceOptions
from kgdb.db.catalog import GRAPHS
from kgdb.db.stores.imported.edge_values import check_time_type
from kgdb.db.stores.managed import RemovalCounts
from kgdb.graph import Graph
from kgdb.graph.operations import DEFAULT_GRAPH_NAME, ensure_origin
from kgdb.pipeline import rdf
from kgdb.pipeline.incremental_sync import RELOAD_HINT, record_retained_changes
from kgdb.pipeline.loading import find_other_origins, get_database_uri, join_graphs, load_graph
from kgdb.pipeline.retention import Retention
from kgdb.sources.rdf import SpooledSource, is_rdf, spool_source
from kgdb.utils import progress


@dataclass(frozen=True, kw_only=True)
class LoadedSource:
    """A source that has been read into memory.

    Attributes:
        source: The source, in a form that can be read again.
        graph: Its graph, with the triples of `retention`.
        options: How it was read.
        is_rdf_document: Whether it is RDF, which is imported from `source` and not from `graph`.
        needs_import: False if the source is in a database already.
        has_other_sources: Whether the stored graph has other sources too.
        retention: The updates whose triples `graph` includes.
    """

    source: object
    graph: Graph
    options: SourceOptions
    is_rdf_document: bool
    needs_import: bool
    has_other_sources: bool = False
    retention: Retention | None = None

    def bind_database(self, database: db.Database, update_origins: Collection[str] = ()) -> Self:
        """Check that `database` can store the source, and adapt the source to the stored graph.

        Args:
            database: The destination.
            update_origins: Origins of the stored graph that are updates, and so no other sources.

        Raises:
            InputError: A limit of Neo4j would be exceeded, or the stored graph of this name has
                another source or kind.
        """
        graph = self.graph
        if not self.needs_import:
            db.open_store_for_graph(database, graph).check_entity_ids(graph.entities)
            return self
        store, store_source = self._open_store(database)
        store.check_limits(store_source)
        origins = find_other_origins(database, graph, is_named=self.options.graph is not None)
        origins = [origin for origin in origins if origin not in update_origins]
        store.check_layout()
        if origins:
            check_time_type(store.get_record(), graph)
            progress.note(
                f"The stored graph {graph.name!r} also has facts from {', '.join(origins)}, so all "
                f"that it has are learned, and none is dropped. {RELOAD_HINT}"
            )
        if self.is_rdf_document:
            graph = rdf.apply_stored_prefixes(database, graph, self.source, self.options)
        return replace(self, graph=graph, has_other_sources=bool(origins))

    def add_retention(self, retention: Retention) -> Self:
        """Return a copy whose graph includes the retained triples."""
        graph = self.graph
        if retention.graph is not None:
            union = join_graphs(graph, retention.graph)
            # The source's labels take precedence.
            labels = {**union.relation_labels, **graph.relation_labels}
            graph = replace(union, origin=graph.origin, relation_labels=labels)
        return replace(self, graph=graph, retention=retention)

    def count_removal(self, database: db.Database) -> RemovalCounts:
        """Count what `import_graph` would remove from the stored graph."""
        if self.has_other_sources or not self.needs_import:
            return RemovalCounts()
        store, store_source = self._open_store(database)
        return store.count_removal(store_source)

    def get_version(self, database: db.Database) -> object:
        """Return a value that changes whenever the result of `count_removal` may."""
        paths: list[Path] = []
        if self.is_rdf_document:
            with rdf.open_quads(self.source, format=self.options.format) as quads:
                paths = [document.path for document in quads.documents]
        files = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        return GRAPHS.read_record(database, self.graph.name).get("revision"), files

    def build_training_graph(self, database: db.Database) -> Graph:
        """Return the stored graph as it will be, with any other sources and the user's reviews."""
        graph = self.graph
        if self.has_other_sources:
            stored_graph = db.read(
                database, graph.name, with_statistics=False, plumbing=self.options.plumbing
            )
            graph = join_graphs(stored_graph, graph)
        if not self.needs_import:
            return graph
        return db.open_store_for_graph(database, graph).attach_reviews(graph)

    def import_graph(self, database: db.Database) -> object:
        """Write the source to `database`, and return the loader's report.

        A stored graph without other sources becomes equal to it, except for the user's edits.
        """
        store, store_source = self._open_store(database)
        report = store.load_source(store_source, replace=not self.has_other_sources)
        if self.retention:
            record_retained_changes(database, self.graph, self.retention.changes)
        return report

    def _open_store(self, database: db.Database) -> tuple["db.ManagedGraphStore[Any, Any]", object]:
        """Return the destination store, and the source in the form that it loads."""
        source: Graph | db.QuadSource = self.graph
        if self.is_rdf_document:
            extra = self.retention.graph if self.retention else None
            source = rdf.create_quad_source(
                self.source, keep_edits=True, extra=extra, **self.options.parser_keywords
            )
        return db.open_store_for_source(database, self.graph.name, source), source


@contextmanager
def open_source(
    source: object, options: SourceOptions, *, fallback_name: str | None
) -> Iterator[LoadedSource]:
    """Read `source`. An RDF stream is spooled to a file, which lasts until the block ends.

    Args:
        source: Anything that `kgdb.load` accepts.
        options: How to read it.
        fallback_name: The graph's name if the source suggests none.
    """
    with ExitStack() as stack:
        uri = get_database_uri(source)
        is_rdf_document = not uri and is_rdf(source, options.format)
        if is_rdf_document:
            source = stack.enter_context(spool_source(source, options.format))
        graph = load_graph(source, options)
        needs_import = not (uri or graph.locator)
        if needs_import:
            has_no_path = isinstance(source, SpooledSource) or not graph.origin
            if fallback_name and has_no_path and graph.name == DEFAULT_GRAPH_NAME:
                graph = replace(graph, name=fallback_name)
            graph = ensure_origin(graph)
        yield LoadedSource(
            source=source,
            graph=graph,
            options=options,
            is_rdf_document=is_rdf_document,
            needs_import=needs_import,
        )
