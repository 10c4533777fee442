"""The store of a graph that kgdb imported from a source other than RDF."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from urllib.parse import quote

import polars as pl

from kgdb.db import layout, limits
from kgdb.db.catalog import check_graph_layout, require_ready_graph
from kgdb.db.connection import Row
from kgdb.db.stores import attributes, hierarchies, readers
from kgdb.db.stores.imported import edge_values, loading, reading
from kgdb.db.stores.imported.delta import apply_delta, to_typed_triples
from kgdb.db.stores.imported.loading import LoadReport
from kgdb.db.stores.imported.unused_names import remove_unused_names
from kgdb.db.stores.imported.value_quads import build_value_quads
from kgdb.db.stores.managed import GraphDelta, IriMapper, ManagedGraphStore, RemovalCounts
from kgdb.formats.rdf.namespaces import KGDB, RDFS
from kgdb.formats.rdf.quads import QUAD_SCHEMA
from kgdb.graph import Graph, Statistics
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.hierarchy import Hierarchy


class ImportedGraphStore(ManagedGraphStore[Graph, LoadReport]):
    """Compares a source with the stored graph in memory, and runs the queries in `cypher/`.

    A `Graph` that is passed to a method must have the store's name.
    """

    supports_triple_removal = True
    triple_property_keys = layout.TRIPLE_PROPERTIES

    def read_graph(
        self,
        *,
        with_statistics: bool = True,
        properties: Sequence[str] = (),
        plumbing: bool = False,
    ) -> Graph:
        self._reject_plumbing(plumbing)
        return self.attach_reviews(
            reading.read_graph(
                self.db, self.name, with_statistics=with_statistics, properties=properties
            )
        )

    def compute_statistics(self) -> Statistics:
        return reading.query_statistics(self.db, self.name)

    def read_hierarchy(
        self,
        *,
        instance_of: str | Sequence[str] = (),
        subclass_of: str | Sequence[str] = (),
        split: str | None = None,
    ) -> Hierarchy:
        return hierarchies.query_hierarchy(
            self.db, self.name, instance_of=instance_of, subclass_of=subclass_of, split=split
        )

    def check_layout(self) -> None:
        check_graph_layout(self.db, self.get_record(), is_rdf=False)

    def check_limits(self, source: Graph) -> None:
        limits.check_graph(self.db, source)

    def check_update_limits(self, graph: Graph) -> None:
        self.check_limits(graph)

    def count_removal(self, source: Graph) -> RemovalCounts:
        db, name, record = self.db, self.name, self.get_record()
        if not record or (record.get("is_exact") and loading.is_loaded(db, source)):
            return RemovalCounts()
        nodes = readers.read_entities(db, name)
        relationships = readers.read_relationships(db, name, nodes, with_marks=True)
        triples = readers.select_triples(relationships, nodes).filter("is_ours")
        obsolete = triples.join(loading.build_typed_triples(source), readers.TRIPLE_KEY, "anti")
        literals = attributes.pack_types(source).literals()
        values = (
            attributes.read_attributes(db, name)
            if record.get("has_attributes")
            else literals.clear()
        )
        has_values = record.get("has_edge_values")
        stored_values = edge_values.read_edge_values(db, name, nodes["id"] if has_values else ())
        removed_value_count, stored_value_count = edge_values.count_removed_values(
            stored_values.join(
                obsolete, how="anti", left_on=TRIPLE_COLUMNS, right_on=readers.TRIPLE_KEY
            ),
            edge_values.get_typed_values(source),
        )
        return RemovalCounts(
            triple_count=len(obsolete),
            stored_triple_count=len(triples),
            value_count=len(values.join(literals, ["entity", "name"], "anti")),
            stored_value_count=len(values),
            edge_value_count=removed_value_count,
            stored_edge_value_count=stored_value_count,
            entity_count=len(nodes.remove(pl.col("id").is_in(source.entities))),
        )

    def load_source(self, source: Graph, *, replace: bool = False) -> LoadReport:
        return loading.load(self.db, source, replace=replace)

    def apply_updates(self, graph: Graph, compute_delta: Callable[[Row], GraphDelta]) -> None:
        with self.db.acquire_writer_lock():
            delta = compute_delta(require_ready_graph(self.db, self.name))
            names = delta.forgotten_entities, delta.forgotten_relations
            # An interrupted run may have removed their triples, which `delta` then lacks.
            remove_unused_names(self.db, self.name, *names)
            if len(delta.added) or len(delta.removed) or len(delta.revalued) or any(names):
                apply_delta(self.db, graph, delta)
            self.record_updates(graph, delta.marks, delta.updates)

    def read_quads(self) -> Iterable[pl.DataFrame]:
        """Return the triples, labels, attributes, times and weights as batches in `QUAD_SCHEMA`."""
        graph, to_iri = self.read_graph(with_statistics=False), self.create_iri_mapper()
        entities = [to_iri("entity", id) for id in graph.entities]
        relations = [to_iri("relation", id) for id in graph.relations]
        rows: list[tuple[str | None, ...]] = [
            (entities[head], relations[relation], entities[tail], None, None)
            for head, relation, tail in graph.triples.tolist()
        ]
        labels_by_kind = {"entity": graph.entity_labels, "relation": graph.relation_labels}
        rows += [
            (to_iri(kind, id), f"{RDFS}label", label, "", None)
            for kind, labels in labels_by_kind.items()
            for id, label in labels.items()
        ]
        rows += [
            (to_iri("entity", id), to_iri("attribute", name), value, "", None)
            for id, name, value in graph.literals().iter_rows()
        ]
        value_quads = build_value_quads(graph, entities, relations, to_iri("occurrence", ""))
        return chain([pl.DataFrame(rows, QUAD_SCHEMA, orient="row")], value_quads)

    def create_iri_mapper(self) -> IriMapper:
        """Return a function that maps a kind and an id to an IRI in this graph's kgdb namespace."""
        base = f"{KGDB}graph:{quote(self.name, safe='')}"
        return lambda kind, id: f"{base}/{kind}/{quote(id, safe='')}"

    def _convert_relations(self, graph: Graph, triples: pl.DataFrame) -> pl.DataFrame:
        return to_typed_triples(triples)
