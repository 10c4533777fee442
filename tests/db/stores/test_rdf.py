import gzip
import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pyoxigraph as ox
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import kgdb
from kgdb import db, sources
from kgdb.db import batches, limits, schema
from kgdb.db.stores.rdf import importer, source_profile, spill_buffer
from kgdb.db.stores.rdf.reading import is_rdf_graph, read_rdf_graph
from kgdb.errors import DatabaseError, InputError
from kgdb.graph.hierarchy import Hierarchy
from kgdb.graph.operations import get_named_triples
from kgdb.pipeline.rdf import import_rdf
from kgdb.sources.rdf import create_quad_reader
from tests.cli.test_commands import run  # noqa: F401
from tests.db.helpers import (
    dump_database,
    is_interrupted,
    make_graph_from_rows,
    make_publication,
    query_scalar,
)
from tests.formats.rdf import helpers
from tests.formats.rdf.helpers import (
    EX,
    PEOPLE,
    assert_same_rdf_graph,
    read_canonical_quads,
    write_turtle,
)

pytestmark = pytest.mark.shared_schema


@pytest.fixture
def export(tmp_path):
    def export(database, name="out.nq", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NEO4J_PASSWORD", database._address.password)
            kgdb.export(tmp_path / name, uri=database.uri, **options)
        return tmp_path / name

    return export


@pytest.mark.shared_schema(False)
def test_import_round_trips_and_is_idempotent_and_reversible(database, tmp_path, export):
    empty, path = dump_database(database), write_turtle(tmp_path)
    report = import_rdf(database, path, graph="people")
    size = len(read_canonical_quads(path))
    assert (report.read, report.written, report.already_there) == (size, size, 0)
    assert query_scalar(
        database,
        f"""MATCH (a:Resource:ex__Person {{graph: 'people', uri: '{EX}ann'}})-[:ex__knows]->(b)
        RETURN [a.name, a.ex__age + 1, a.ex__born.year, a.ex__nick, a.rdfs__label, b.ex__height,
                [(a)-[:other__knows]->(c) | c.uri], [(a)-[:ex__address]->(c) | left(c.uri, 8)]]""",
    ) == ["Ann", 41, 1984, ["A", "Annie"], ["Ann", "Anna"], [1.8, 2.0], [f"{EX}cy"], ["bnode://"]]
    for extension in ("ttl", "nt", "nq", "trig", "rdf", "jsonld"):
        assert read_canonical_quads(export(database, f"out.{extension}")) == read_canonical_quads(
            path
        )
    assert b"@prefix other:" in gzip.decompress(export(database, "out.ttl.gz").read_bytes())
    assert is_rdf_graph(database, None)
    for plumbing in (False, True):
        actual = read_rdf_graph(database, "people", plumbing=plumbing)
        assert_same_rdf_graph(actual, sources.load(path, plumbing=plumbing))

    before = dump_as_text(database)
    for should_replace in (False, True):
        repeated = import_rdf(database, path, graph="people", replace=should_replace)
        assert repeated == replace(report, written=0, already_there=size)
        assert dump_as_text(database) == before
    assert db.unload(database, "people").kept == 0
    assert dump_database(database) == empty


def dump_as_text(database):
    """`dump` cannot serialize dates."""
    return sorted(map(repr, db.query(database, "MATCH (n) RETURN n, [(n)-[r]->() | r] AS out")))


@settings(
    max_examples=4,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.lists(helpers.quads, min_size=20, max_size=40), min_size=2, max_size=2))
def test_import_replaces_and_merges_arbitrary_quads(local_database, tmp_path, export, documents):
    first, second = (tmp_path / "a.nq", tmp_path / "b.trig")
    for path, quads in zip((first, second), documents, strict=True):
        ox.serialize(quads, path)
    import_rdf(local_database, first, graph="g", replace=True)
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(first)
    report = import_rdf(local_database, second, graph="g")
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(first, second)
    assert report.written == len(read_canonical_quads(first, second)) - len(
        read_canonical_quads(first)
    )
    assert import_rdf(local_database, first, graph="g").written == 0


def test_replace_and_unload_keep_user_data(database, tmp_path, export):
    path = write_turtle(tmp_path)
    import_rdf(database, path, graph="g")
    database.write(f"MATCH (c:Resource {{uri: '{EX}dee'}}) SET c.note = 'mine'")
    path = write_turtle(tmp_path, "ex:ann a ex:Robot ; ex:age 1 ; ex:name 'R2' ; ex:knows ex:bob .")
    report = import_rdf(database, path, graph="g", replace=True)
    assert (report.entities, report.written, report.already_there, report.kept) == (3, 3, 1, 1)
    assert read_canonical_quads(export(database)) == read_canonical_quads(path)
    assert query_scalar(database, "MATCH (a:ex__Robot&!ex__Person) RETURN a.name") == "R2"
    assert query_scalar(database, "MATCH (r:KgdbRelation) RETURN count(r)") == 2
    assert db.unload(database, "g").kept == 1
    assert query_scalar(database, "MATCH (n) RETURN collect(n.note)") == ["mine"]
    import_rdf(database, write_turtle(tmp_path), graph="g")
    assert read_canonical_quads(export(database)) == read_canonical_quads(write_turtle(tmp_path))


def test_replace_with_keep_edits_keeps_edited_values(local_database, tmp_path, export):
    def import_changes(text):
        path = write_turtle(tmp_path, text)
        import_rdf(local_database, path, graph="g", replace=True, keep_edits=True)

    def is_stored(text):
        return read_canonical_quads(export(local_database)) == read_canonical_quads(
            write_turtle(tmp_path, text, "expected.ttl")
        )

    import_changes("ex:a a ex:A ; ex:n 1 ; ex:m 1 ; ex:p ex:b, [ ex:m 5 ] . ex:c ex:m 3 .")
    import_changes(
        edited := "ex:a a ex:B ; ex:n 2 ; ex:m 1 ; ex:p ex:d, [ ex:m 5 ] . ex:c ex:m 3 ."
    )
    assert is_stored(edited)
    assert query_scalar(local_database, "MATCH (r:Resource&!ex__A) RETURN count(r)") == 5
    local_database.write(f"""MATCH (a {{uri: '{EX}a'}}), (c {{uri: '{EX}c'}})
        SET c.ex__m = 4, a:ex__A CREATE (a)-[:ex__p]->(a)""")
    for n in (3, 4):
        import_changes(edited := f"ex:a a ex:B ; ex:n {n} ; ex:m 1 ; ex:p [ ex:m 6 ] .")
        assert is_stored(f"{edited} ex:c ex:m 4 . ex:a ex:p ex:a .")
    assert query_scalar(local_database, "MATCH (a:ex__A) RETURN count(a)") == 1


def test_export_includes_cypher_edits(local_database, tmp_path, export):
    import_rdf(local_database, write_turtle(tmp_path, "ex:a ex:n 007 ; ex:p ex:b ."), graph="g")
    local_database.write("MATCH (a)-[:ex__p]->(b) SET a.ex__n = 8 CREATE (b)-[:`MY LINK`]->(a)")
    text = "ex:a ex:n 8 ; ex:p ex:b . ex:b <neo4j://graph.schema#MY%20LINK> ex:a ."
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(
        write_turtle(tmp_path, text)
    )
    assert read_rdf_graph(local_database, "g").relations == ["MY LINK", "ex:p"]


@pytest.mark.shared_schema(False)
def test_partitioned_import_resumes_after_any_interruption(
    local_database, tmp_path, export, monkeypatch
):
    monkeypatch.setattr(spill_buffer, "PARTITION_ROWS", 30)
    monkeypatch.setattr(batches, "ROWS_PER_BATCH", 8)
    path, other = write_turtle(tmp_path), write_turtle(tmp_path, "ex:ann ex:age 3 .", "other.ttl")
    # Dropping the schema would empty the query cache in each iteration.
    monkeypatch.setattr(schema, "drop_unused_schema", lambda _: None)
    for write_count in count(3, 3):
        if not is_interrupted(
            local_database, write_count, lambda: import_rdf(local_database, path, graph="g")
        ):
            break
        with pytest.raises(DatabaseError, match="incomplete"):
            export(local_database)
        import_rdf(local_database, path, graph="g")
        assert read_canonical_quads(export(local_database)) == read_canonical_quads(path)
        triple_count = query_scalar(local_database, "MATCH ()-[r]->() RETURN count(r)")
        assert triple_count == len(sources.load(path, plumbing=True).triples)
        db.unload(local_database, "g")
    assert write_count > 10
    import_rdf(local_database, other, graph="g", replace=True)
    assert query_scalar(local_database, "MATCH (r:Resource) RETURN count(r)") == 1


@pytest.mark.shared_schema(False)
def test_concurrent_imports_store_all_triples(local_database, tmp_path, export):
    paths = [
        write_turtle(tmp_path, f"{PEOPLE} ex:ann ex:nick '{n}' .", f"{n}.ttl") for n in range(2)
    ]

    def load(path):
        with db.connect() as database:
            return import_rdf(database, path, graph="g").written

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(load, paths)) == len(read_canonical_quads(*paths))
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(*paths)


@pytest.mark.shared_schema(False)
def test_rejected_import_writes_nothing(local_database, tmp_path, monkeypatch):
    db.load(local_database, make_graph_from_rows("a r b", name="table"))
    import_rdf(local_database, write_turtle(tmp_path, "ex:a ex:p ex:b ."), graph="g")
    assert [is_rdf_graph(local_database, n) for n in ("g", "table", None)] == [True, False, False]
    before = dump_database(local_database)
    monkeypatch.setattr(source_profile, "MAX_PROPERTIES", 2)
    for text, graph, message in [
        ("ex:a ex:p ex:c .\nex:a ex:p .", "g", "line 8"),
        (f"ex:a ex:p ex:{'x' * 8000} .", "g", "cannot index"),
        (PEOPLE, "g", "over 2 properties"),
        ("ex:a ex:p ex:c .", "table", "is not RDF"),
    ]:
        with pytest.raises(InputError, match=message):
            import_rdf(local_database, write_turtle(tmp_path, text), graph=graph)
    limit = limits.TOKEN_LIMITS["properties"]._replace(max_count=0)
    monkeypatch.setitem(limits.TOKEN_LIMITS, "properties", limit)
    path = write_turtle(tmp_path, "ex:a ex:keyBeyondTheLimit 1 .")
    with pytest.raises(InputError, match="property keys"):
        import_rdf(local_database, path, graph="g")
    quads = create_quad_reader(path, format=None, base=None, skip_bad=False)
    with pytest.raises(InputError, match="property keys"):
        importer.check_quads(local_database, quads, "g")
    with pytest.raises(InputError, match="is RDF"):
        db.load(local_database, make_graph_from_rows("a r b"))
    assert dump_database(local_database) == before


def test_export_rejects_lossy_syntax(local_database, tmp_path, export):
    import_rdf(local_database, write_turtle(tmp_path, "ex:a ex:p ex:b .", "a.trig"), graph="g")
    existing_path = export(local_database, "out.rdf")
    expected = existing_path.read_bytes()
    for text, message in [
        ("ex:g { ex:a ex:p ex:b }", "lose the named graph"),
        ("ex:a ex:1 ex:b .", "cannot represent"),
        ("ex:a ex:p '\\r' .", "cannot represent"),
    ]:
        import_rdf(local_database, write_turtle(tmp_path, text, "a.trig"), graph="g", replace=True)
        with pytest.raises(InputError, match=message):
            export(local_database, existing_path.name)
    assert existing_path.read_bytes() == expected


def test_exported_predictions_are_not_imported_as_triples(local_database, tmp_path, export):
    path = write_turtle(tmp_path)
    graph = sources.load(path)
    import_rdf(local_database, path, graph="people")
    assert db.publish(local_database, make_publication(graph)).links == 5
    assert_same_rdf_graph(read_rdf_graph(local_database, None), graph)
    assert read_canonical_quads(export(local_database)) == read_canonical_quads(path)
    with pytest.raises(InputError, match="--no-facts"):
        export(local_database, "out.ttl", predictions="m")

    combined_path = export(local_database, "both.trig", predictions="m")
    predictions_path = export(local_database, "alone.ttl", predictions="m", facts=False)
    predicted_quad = f"<{EX}Agent> <{EX}childOf> <{EX}ann> <urn:kgdb:predictions:m>"
    assert predicted_quad in read_canonical_quads(combined_path)
    assert import_rdf(local_database, combined_path, graph="again").reasons == {"predictions": 35}
    assert import_rdf(local_database, predictions_path, graph="again").reasons == {
        "predictions": 30
    }
    assert read_canonical_quads(export(local_database, graph="again")) == read_canonical_quads(path)
    assert get_named_triples(sources.load(combined_path)).equals(get_named_triples(graph))
    assert db.unload(local_database, "people").kept == 0


def test_named_queries_use_the_rdf_hierarchy(local_database, tmp_path):
    import_rdf(
        local_database,
        write_turtle(tmp_path, "ex:a a ex:B . ex:B rdfs:subClassOf ex:C ."),
        graph="g",
    )
    for relations in ({}, {"instance_of": "rdf:type", "subclass_of": "rdfs:subClassOf"}):
        roots = db.query(local_database, "concept-roots", relations)
        assert roots == [{"id": f"{EX}C", "name": None}]
    assert db.query(local_database, "statistics")[0]["triples"] == 2


def test_export_generates_iris_for_a_tabular_graph(local_database, export):
    db.load(local_database, make_graph_from_rows("a/1 r b", entity_labels={"b": "Bee"}))
    graph = sources.load(export(local_database, "out.ttl"))
    assert graph.entities == ["urn:kgdb:graph:g/entity/a%2F1", "urn:kgdb:graph:g/entity/b"]
    assert list(graph.entity_labels.values()) == ["Bee"]


@pytest.mark.parametrize(
    ("marker", "names"),
    [
        (f"(:_GraphConfig), (:_NsPrefDef {{ex: '{EX}'}})", ("ex__", "rdfs__", "owl__")),
        ("", ("my__", "rdfs__", "owl__")),
        ("", (EX, "http://www.w3.org/2000/01/rdf-schema#", "http://www.w3.org/2002/07/owl#")),
        ("", ("", "", "")),
    ],
    ids=["neosemantics", "shortened", "kept", "ignored"],
)
@pytest.mark.shared_schema(False)
def test_read_supports_neosemantics_and_rdflib_neo4j_layouts(
    local_database, tmp_path, marker, names
):
    ex, rdfs, owl = names
    local_database.write(f"""
        CREATE (a:Resource:`{ex}Person` {{uri: '{EX}a', `{rdfs}label`: ['Anna@de', 'Zoe@en']}}),
               (b:Resource {{uri: '{EX}b', `{ex}age`: 3}}), (c:Resource {{uri: 'bnode://c'}}),
               (a)-[:`{ex}knows`]->(b), (a)-[:`{ex}knows`]->(c), (b)-[:PREDICTED]->(a),
               (b)-[:`{owl}inverseOf`]->(:Resource {{uri: '{EX}d'}})""")
    assert not is_rdf_graph(local_database, None)
    local_database.write("CREATE INDEX n10s_unique_uri FOR (r:Resource) ON (r.name)")
    assert not is_rdf_graph(local_database, None)
    key = "CONSTRAINT any_name FOR (r:Resource) REQUIRE r.uri IS UNIQUE"
    local_database.write(f"CREATE {marker or key}")
    assert is_rdf_graph(local_database, None)
    graph = read_rdf_graph(local_database, None)
    assert get_named_triples(graph).rows() == [(f"{EX}a", f"{ex}knows", f"{EX}b")]
    assert graph.entity_labels == {f"{EX}a": "Zoe"}
    assert graph.types["type"].str.ends_with("Person").to_list() == [True]
    assert (f"{EX}b", f"{ex}age", "3") in graph.literals().rows()
    assert "bnode://c" in read_rdf_graph(local_database, None, plumbing=True).entities
    if not marker:
        with pytest.raises(InputError, match="another database"):
            import_rdf(local_database, write_turtle(tmp_path), graph="g")


@pytest.mark.parametrize(
    ("config", "prefix", "names"),
    [
        ("", "", "subClassOf subPropertyOf domain range disjointWith ObjectProperty"),
        (
            "_applyNeo4jNaming: true",
            "",
            "SUBCLASSOF SUBPROPERTYOF DOMAIN RANGE DISJOINTWITH ObjectProperty",
        ),
        ("", "", "SCO SPO DOMAIN RANGE EQC Relationship"),
        ("", "n4sch__", "SCO SPO DOMAIN RANGE SCO_RESTRICTION Relationship"),
        ("", "neo4j://graph.schema#", "SCO SPO DOMAIN RANGE EQC_RESTRICTION Property"),
        (
            "_subPropertyOfRel: 'UP', _domainRel: 'FROM'",
            "n4sch__",
            "SCO UP FROM RANGE EQC Property",
        ),
    ],
)
def test_read_excludes_neosemantics_schema_triples(local_database, config, prefix, names):
    subclass, subproperty, domain, range_, axiom, label = (prefix + n for n in names.split())
    triples = [
        ("ann", "knows", "bob"),
        ("Person", subclass, "Agent"),
        # Data that has the local names of the RDF vocabulary.
        ("ann", "domain", "biology"),
        ("ann", "subject", "biology"),
        ("ann", "first", "bob"),
    ]
    schema_triples = [
        ("knows", domain, "Person"),
        ("declared", range_, "Person"),
        ("likes", subproperty, "knows"),
        ("likes", range_, "Agent"),
        ("Person", axiom, "Robot"),
        *(("claim", name, "ann") for name in ("subject", "predicate", "object")),
    ]
    local_database.write(f"""CREATE (:_GraphConfig {{{config}}}),
        (:Resource:`{label}` {{uri: '{EX}declared'}})""")
    local_database.write(
        """UNWIND $triples AS t MERGE (h:Resource {uri: $ex + t[0]})
        MERGE (o:Resource {uri: $ex + t[2]}) CREATE (h)-[:$(t[1])]->(o)""",
        triples=triples + schema_triples,
        ex=EX,
    )
    graph = read_rdf_graph(local_database, None)
    assert set(get_named_triples(graph).rows()) == {(EX + h, r, EX + t) for h, r, t in triples}
    assert Hierarchy.from_graph(graph).edges.rows() == [
        (f"{EX}Person", subclass, f"{EX}Agent", "subClassOf")
    ]
    full_graph = read_rdf_graph(local_database, None, plumbing=True)
    assert len(full_graph.triples) == len(triples + schema_triples)


def test_read_restores_neosemantics_axioms_and_type_relationships(local_database):
    local_database.write(f"""
        CREATE (:_GraphConfig {{_handleRDFTypes: 1}}), (:_NsPrefDef {{ex: '{EX}'}}),
               (p:Resource {{uri: '{EX}p', n4sch__propCharacteristics: ['Symmetric']}}),
               (a:Resource {{uri: '{EX}a'}}), (b:Resource {{uri: '{EX}b'}}),
               (a)-[:ex__p]->(b), (a)-[:ex__q]->(b), (a)-[:type]->(b),
               (p)-[:n4sch__SPO]->(:Resource {{uri: '{EX}q'}})""")
    graph = read_rdf_graph(local_database, None)
    assert graph.relations == ["ex__p", "ex__q", "type"]
    assert graph.axioms == [("subproperty", "ex__p", "ex__q"), ("symmetric", "ex__p", "ex__p")]
    assert graph.get_named_types().rows() == [(f"{EX}a", f"{EX}b")]


def test_cli_loads_and_exports(run, local_database, tmp_path, monkeypatch):  # noqa: F811
    text = f"<{EX}a> <{EX}p> <{EX}b> .\n" * 2 + "junk\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    out = run("load", "-", "--format", "nt", "--skip-bad", "--graph", "piped")
    assert "Skipped standard input, line 3" in out
    assert "read 3 triples about 2 entities; 1 written, 1 already there" in out
    assert "1 rejected (bad syntax: 1)" in out
    assert "is for RDF" in run("load", "towns.csv", "--base", "http://e.org/", fails=True)
    [report] = run("load", str(write_turtle(tmp_path)), "--json")
    assert "Name one of" in run("export", "out.nt", fails=True)
    assert "Cannot tell the format" in run("export", "out.csv", fails=True)
    assert run("export", "out.nt", "--graph", "people", "--json")["triples"] == report["written"]
    assert "already has a graph" in run(
        "load", str(write_turtle(tmp_path, name="people.n3")), fails=True
    )


def test_documented_walk_through_runs(run, local_database, pytestconfig):  # noqa: F811
    documentation = (pytestconfig.rootpath / "docs/rdf.md").read_text()
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", documentation, re.S)))
    Path("library.ttl").write_text(blocks["turtle"])
    printed = [run(*line.split()[1:]) for line in blocks["sh"].splitlines()]
    assert printed[0].strip() in documentation
    assert read_canonical_quads("copy.ttl") == read_canonical_quads("library.ttl")
    assert db.query(local_database, blocks["cypher"]) == [{"book": "Emma", "author": "Jane Austen"}]
    exec(blocks["python"], namespace := {})
    assert namespace["graph"].relations == ["lib:author", "lib:wrote", "rdf:type"]
