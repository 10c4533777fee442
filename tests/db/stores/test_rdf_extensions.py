"""OWL restrictions and RDF-star annotations in Neo4j."""

from kgdb import db, sources
from kgdb.db.stores.rdf.reading import read_rdf_graph
from kgdb.pipeline.rdf import import_rdf
from tests.db.helpers import make_publication, query_scalar
from tests.db.stores.test_rdf import export  # noqa: F401
from tests.formats.rdf.helpers import EX, assert_same_rdf_graph, read_canonical_quads, write_turtle


def test_restrictions_round_trip_and_their_links_publish(local_database, tmp_path, export):  # noqa: F811
    # Neither namespace has a prefix, and that of the class sorts first.
    restrictions = ", ".join(
        f"[ owl:onProperty <urn:z:part_of> ; owl:someValuesFrom ex:whole{n} ]" for n in range(5)
    )
    path = write_turtle(tmp_path, f"ex:a rdfs:subClassOf {restrictions} . ex:b a <urn:a:Kind> .")
    graph = sources.load(path)
    import_rdf(local_database, path, graph="people")
    db.publish(local_database, make_publication(graph))
    assert_same_rdf_graph(read_rdf_graph(local_database, None), graph)
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(path)
    predicted = read_canonical_quads(export(local_database, "links.nq", predictions="m"))
    assert f"<{EX}a> <urn:z:part_of> <{EX}b> <urn:kgdb:predictions:m>" in predicted


def test_annotations_are_stored_as_reification(local_database, tmp_path):
    path = write_turtle(tmp_path, "ex:a ex:knows ex:b {| ex:since 2001 |} .")
    assert import_rdf(local_database, path, graph="people").rejected == 0
    assert import_rdf(local_database, path, graph="people").written == 0
    assert query_scalar(
        local_database,
        """MATCH (annotations)-[:rdf__reifies]->(:rdf__Statement)-[:rdf__object]->(tail)
        RETURN [annotations.ex__since, tail.uri]""",
    ) == [2001, f"{EX}b"]
    assert_same_rdf_graph(read_rdf_graph(local_database, None), sources.load(path))
