"""The store of an RDF graph."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import polars as pl

from kgdb.db import rdf_layout
from kgdb.db.catalog import GRAPHS, check_graph_layout, require_ready_graph
from kgdb.db.connection import Database, Row, restart_after_failover
from kgdb.db.stores.live.reader import create_resource_locator
from kgdb.db.stores.live.store import LiveGraphStore
from kgdb.db.stores.managed import (
    GraphDelta,
    IriMapper,
    ManagedGraphStore,
    QuadSource,
    RemovalCounts,
)
from kgdb.db.stores.rdf import named_triples, quad_queries
from kgdb.db.stores.rdf.edit_detection import RECORD_KEY
from kgdb.db.stores.rdf.importer import RdfImportReport, check_quads, load_quads
from kgdb.db.stores.rdf.reading import read_rdf_graph
from kgdb.db.stores.rdf.removal_count import count_rdf_removal
from kgdb.errors import InputError
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.graph import Graph
from kgdb.sources.rdf import create_quad_reader
from kgdb.utils import progress


class RdfGraphStore(ManagedGraphStore[QuadSource, RdfImportReport]):
    """Compares a source with the stored graph in bounded memory.

    It also reads the RDF that neosemantics or rdflib-neo4j wrote. Those nodes are the user's, so
    the resulting `Graph` has a locator, and its models are published as onto a live graph.
    """

    supports_triple_removal = False
    triple_property_keys = rdf_layout.QUAD_KEYS

    def read_graph(
        self,
        *,
        with_statistics: bool = True,
        properties: Sequence[str] = (),
        plumbing: bool = False,
    ) -> Graph:
        if properties:
            raise InputError("The literals of RDF are attributes already. Leave --properties out.")
        graph = read_rdf_graph(self.db, self.name, plumbing=plumbing)
        if graph.name in GRAPHS.read_records(self.db):
            return self.attach_reviews(graph)
        graph = replace(graph, locator=create_resource_locator(self.db).to_json())
        return LiveGraphStore(self.db, graph.name, locator=graph.locator).attach_reviews(graph)

    def check_layout(self) -> None:
        check_graph_layout(self.db, self.get_record(), is_rdf=True)

    def check_limits(self, source: QuadSource) -> None:
        with progress.use_listener(lambda _: None), source.open_quads() as quads:
            check_quads(self.db, quads, self.name)

    def check_update_limits(self, graph: Graph) -> None:
        """Accept every graph: `apply_updates` imports RDF, which checks the limits itself."""

    def count_removal(self, source: QuadSource) -> RemovalCounts:
        # Notes are suppressed, because the import repeats them.
        with (
            progress.task(f"Comparing the source with {self.name}"),
            progress.use_listener(lambda _: None),
            source.open_quads() as quads,
        ):
            return count_rdf_removal(self.db, quads, self.name, keep_edits=source.keep_edits)

    def load_source(self, source: QuadSource, *, replace: bool = False) -> RdfImportReport:
        @restart_after_failover
        def import_quads(db: Database) -> RdfImportReport:
            with source.open_quads() as quads:
                return load_quads(
                    db,
                    quads,
                    graph=self.name,
                    origin=source.origin,
                    replace=replace,
                    keep_edits=source.keep_edits,
                )

        return import_quads(self.db)

    def apply_updates(self, graph: Graph, compute_delta: Callable[[Row], GraphDelta]) -> None:
        """Import the additions that are valid RDF, and record the updates. Removes no triple."""
        record = require_ready_graph(self.db, self.name)
        delta = compute_delta(record)
        # Blank nodes have no IRI. Publishing then skips their vectors, and counts them.
        added = named_triples.select_valid_triples(delta.added)
        if len(added):
            # An update is not a further source, so it reuses an origin of the graph.
            origin = min(record["origins"], default="")
            with named_triples.spool_triples(added, graph.prefixes, origin) as spool:
                source = QuadSource(
                    open_quads=lambda: nullcontext(
                        create_quad_reader(spool, format=None, base=None, skip_bad=False)
                    ),
                    origin=origin,
                )
                self.load_source(source)
        with self.db.acquire_writer_lock():
            # The checksums must describe the source's literals, or all would count as user edits.
            GRAPHS.update_record(self.db, self.name, **{RECORD_KEY: record.get(RECORD_KEY)})
            self.record_updates(graph, delta.marks, delta.updates)

    def read_quads(self) -> Iterable[pl.DataFrame]:
        return quad_queries.read_quads(self.db, require_ready_graph(self.db, self.name))

    def create_iri_mapper(self) -> IriMapper:
        """Return a function that keeps entity ids and expands the prefixes of other names."""
        prefixes = PrefixMap(rdf_layout.get_namespaces(self.get_record()))
        return lambda kind, id: id if kind == "entity" else prefixes.expand_name(id, ":")

    def _convert_relations(self, graph: Graph, triples: pl.DataFrame) -> pl.DataFrame:
        namespaces = rdf_layout.get_namespaces(self.get_record())
        typed = named_triples.rename_relations(triples, graph.prefixes, namespaces, as_types=True)
        return typed.rename({"relation": "type"})
