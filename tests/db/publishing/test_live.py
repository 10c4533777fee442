import json
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import kgdb
from kgdb import cli, db
from kgdb.db.connection import ContentionError
from kgdb.db.publishing import vectors
from kgdb.db.server import launch
from kgdb.db.server.local_server import DEFAULT_VERSION
from kgdb.db.stores.live import nodes, target
from kgdb.errors import DatabaseError, InputError
from kgdb.graph.operations import get_named_triples
from kgdb.serialization.model_directories import get_named_model_directory
from tests.db.helpers import dump_database, is_interrupted, make_publication, query_scalar
from tests.db.live_graphs import create_mixed_graph, create_town_graph, read_live_graph
from tests.toy_data import make_town_triples

FAST_TRAINING_FLAGS = ["--model=distmult", "--epochs=1", "--dim=8", "--calibrate=no", "-n", "20"]


@pytest.fixture
def graph(database):
    create_mixed_graph(database)
    return read_live_graph(database)


def make_live_publication(graph, name="m", **overrides):
    """Return a publication in which every entity is the head of one link."""
    links = {"head": graph.entities, "relation": "NEW", "tail": "Person:1", "probability": 0.5}
    ranks = {"score": pl.int_range(pl.len()) + overrides.get("seed", 0) / 100, "rank": 1}
    frame = pl.DataFrame(links).with_columns(**ranks)
    return make_publication(graph, name, links=frame, locator=graph.locator, **overrides)


def read_published(database, model="m"):
    options = {"model": model, "limit": 1000}
    return (
        {row["head"]: row["score"] for row in db.query(database, "predicted-links", options)},
        {row["id"]: row["vector"] for row in db.query(database, "vectors", options)},
    )


def get_expected_contents(model):
    vectors = dict(zip(model.entities, model.vectors.tolist(), strict=True))
    return dict(model.links.select("head", "score").rows()), vectors


def invoke_cli(*arguments):
    return CliRunner().invoke(cli.app, list(arguments), catch_exceptions=False)


def test_publish_keeps_models_separate_and_unpublish_restores_database(database, graph):
    database.write("CREATE (:Other {embedding_m: 'mine'}), (:Kgdb_embedding_m_2)")
    before, first, second = (
        dump_database(database),
        make_live_publication(graph),
        make_live_publication(graph, "n", seed=1),
    )
    preview = db.preview_publish(database, first)
    assert (preview.written, dump_database(database)) == (False, before)
    assert db.publish(database, first) == replace(preview, written=True)
    assert (preview.vector_property, preview.skipped_vectors) == ("embedding_m_3", 0)
    vector = query_scalar(database, "MATCH (p:Person {id: 2}) RETURN p.embedding_m_3")
    assert vector == get_expected_contents(first)[1]["Person:2"]

    db.publish(database, second)
    assert (read_published(database), read_published(database, "n")) == (
        get_expected_contents(first),
        get_expected_contents(second),
    )
    reread_graph = db.read(database, properties=["name"])
    assert get_named_triples(reread_graph).equals(get_named_triples(graph))
    assert (reread_graph.locator, reread_graph.types.rows()) == (graph.locator, graph.types.rows())
    for name in "mn":
        assert db.unpublish(database, name).links == len(graph.entities)
    assert dump_database(database) == before


def test_named_queries_accept_and_return_keys_and_names(database, graph):
    model = make_live_publication(graph, comparator="l2")
    vectors_by_id = get_expected_contents(model)[1]
    concepts = ["Film:1", ":Person", "Person:404"]
    balls = pl.DataFrame({"concept": concepts, "centre": [vectors_by_id["Person:1"]] * 3})
    db.publish(database, replace(model, concepts=balls.with_columns(radius=pl.Series([3, 2, 1]))))
    [link] = [row for row in db.query(database, "predicted-links") if row["head"] == "Film:1"]
    assert (link["head_name"], link["tail"], link["tail_name"]) == ("Heat", "Person:1", "Ann")

    distances = ((model.vectors - vectors_by_id["Person:2"]) ** 2).sum(axis=1)
    nearest = [graph.entities[i] for i in distances.argsort()[1:]]
    for entity in ("Person:2", "2", "Bob", "bob"):
        rows = db.query(database, "similar", {"entity": entity, "limit": 99})
        assert [row["id"] for row in rows] == nearest
    assert {row["id"]: row["name"] for row in rows}["Film:1"] == "Heat"
    rows = db.query(database, "containing-concepts", {"entity": "Ann"})
    assert [(row["concept"], row["name"]) for row in rows] == [
        ("Film:1", "Heat"),
        (":Person", None),
    ]
    for entity, message in [("1", "fits 2 ids: 'Film:1'"), ("Anne", "Did you mean 'Ann'")]:
        with pytest.raises(InputError, match=message):
            db.query(database, "similar", {"entity": entity})

    database.write("MATCH (h:Film {id: 1}), (t:Person {id: 1}) CREATE (h)-[:NEW]->(t)")
    assert "Film:1" not in read_published(database)[0]
    db.publish(database, replace(model, vectors=None))
    assert (read_published(database)[1], db.query(database, "similar", {"entity": "Bob"})) == (
        {},
        [],
    )


def test_publish_skips_deleted_and_replaced_nodes(database, graph, monkeypatch):
    """Overwriting a node's properties simulates Neo4j's reuse of its internal id."""
    database.write("MATCH (s:Seat {row: 'A'}) DETACH DELETE s")
    database.write("MATCH (n:`my ``odd`` label`) SET n = {at: 1, is_new: true}")
    database.write("MATCH (n:Twin)-[r]->(f) WITH n, r, f LIMIT 1 DELETE r CREATE (n)-[:NEWER]->(f)")
    database.write("MATCH (n {name: 'No id'}) SET n.visits = 1")
    database.write("MATCH (s:Seat {row: 'B,'}) DELETE s CREATE (:Seat {row: 'B,', number: 12})")
    find = nodes.resolve_internal_ids

    def find_then_replace_node(*arguments):
        internal_ids = find(*arguments)
        database.write("MATCH (p:Person {id: 2}) SET p = {id: 99, is_new: true}")
        return internal_ids

    monkeypatch.setattr(nodes, "resolve_internal_ids", find_then_replace_node)
    report = db.publish(database, make_live_publication(graph))
    assert (report.skipped_vectors, report.skipped_links) == (4, 4)
    touched_query = (
        "MATCH (n) WHERE n.is_new OR (n:Twin AND EXISTS { (n)-[:NEWER]->() }) "
        "RETURN collect(n.embedding_m IS NOT NULL OR EXISTS { (n)-[:PREDICTED {kgdb: true}]-() })"
    )
    assert query_scalar(database, touched_query) == [False] * 3
    assert 'Seat:"B,",12' in read_published(database)[1]


def test_publish_is_atomic_under_interrupts(local_database, monkeypatch):
    monkeypatch.setattr(vectors, "FLOATS_PER_BATCH", 50)
    monkeypatch.setattr(target, "LINKS_PER_BATCH", 7)
    database, transact = local_database, local_database.run_transaction

    def count_transaction(callback, *, writes):
        database.write("RETURN 1")
        return transact(callback, writes=writes)

    monkeypatch.setattr(database, "run_transaction", count_transaction)
    create_mixed_graph(database)
    before, graph = dump_database(database), read_live_graph(database)
    db.publish(database, current := make_live_publication(graph))
    for write_count in count(3, 4):
        new_publication = make_live_publication(graph, seed=write_count)
        if not is_interrupted(
            database, write_count, partial(db.publish, database, new_publication)
        ):
            break
        visible = read_published(database)
        if visible != get_expected_contents(current):
            assert visible == get_expected_contents(new_publication)
            current = new_publication
    assert (write_count > 15, read_published(database)) == (
        True,
        get_expected_contents(new_publication),
    )
    assert is_interrupted(database, 7, lambda: db.publish(database, current))
    db.unpublish(database, "m")
    assert dump_database(database) == before


def test_publish_shrinks_batches_under_contention(local_database, monkeypatch):
    database, write, filter_unchanged = (
        local_database,
        local_database.write,
        nodes.filter_unchanged_nodes,
    )
    create_mixed_graph(database)
    before, model, max_batch_size = (
        dump_database(database),
        make_live_publication(read_live_graph(database)),
        4,
    )

    def write_with_contention(cypher, **parameters):
        if parameters.get("limit", 0) > max_batch_size:
            raise ContentionError("A node was deleted.")
        return write(cypher, **parameters)

    def filter_with_contention(invoke_cli, locator, internal_ids):
        if invoke_cli != database.read and len(internal_ids) > max_batch_size:
            raise ContentionError("A node was deleted.")
        return filter_unchanged(invoke_cli, locator, internal_ids)

    monkeypatch.setattr(database, "write", write_with_contention)
    monkeypatch.setattr(nodes, "filter_unchanged_nodes", filter_with_contention)
    assert db.publish(database, model).links == len(model.links)
    assert read_published(database) == get_expected_contents(model)
    db.unpublish(database, "m")
    assert dump_database(database) == before
    max_batch_size = 0
    with pytest.raises(ContentionError):
        db.publish(database, model)


def test_publish_rejects_database_without_the_models_nodes(local_database):
    create_mixed_graph(local_database)
    model = make_live_publication(read_live_graph(local_database))
    foreign_locator = json.dumps(json.loads(model.locator) | {"database_id": "another"})
    assert (
        db.preview_publish(local_database, replace(model, locator=foreign_locator)).skipped_vectors
        == 0
    )
    local_database.write("MATCH (n) DETACH DELETE n")
    assert db.preview_publish(local_database, model).vectors == 0
    with pytest.raises(InputError, match=r"has 0 of its 12 nodes. Give its database with --uri"):
        db.publish(local_database, replace(model, locator=foreign_locator))


def test_cli_trains_and_publishes_on_live_graph(local_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_town_graph(local_database)
    address, before = local_database.uri, dump_database(local_database)
    assert json.loads(invoke_cli("stats", address, "--json").stdout)["triples"] == len(
        make_town_triples()
    )

    dry_run = invoke_cli(
        "complete", address, *FAST_TRAINING_FLAGS, "--name=tried", "--dry-run", "--links-file=l.tsv"
    )
    assert "20 PREDICTED relationships\n  on 136 nodes" in dry_run.stderr
    assert len(pl.read_csv("l.tsv", separator="\t")) == 20
    with pytest.raises(InputError, match="no model 'tried'"):
        kgdb.open("tried")
    selection_flags = ["--labels", "Person,Town", "--key", "Town.name", "--split-by", "since"]
    invoke_cli("train", address, *selection_flags, *FAST_TRAINING_FLAGS[:-2], "--out", "saved")
    assert "unchanged" in invoke_cli("publish", "saved", "-n", "20", "--dry-run").stdout
    assert dump_database(local_database) == before

    assert json.loads(invoke_cli("publish", "saved", "-n", "20", "--json").stdout)["vectors"] == 132
    prediction = invoke_cli("predict", "saved", "--head", "007", "--relation", "lives_in", "--json")
    assert {row["tail"][:9] for row in json.loads(prediction.stdout)} == {"Town:town"}
    result = invoke_cli(
        "complete", address, *FAST_TRAINING_FLAGS, "--model", "transc", "--split-by=since", "--json"
    )
    published = json.loads(result.stdout)["published"]
    assert (published["vectors"], published["concepts"]) == (136, 3)
    assert db.list_graphs(local_database) == []
    for name in ("saved", "neo4j"):
        invoke_cli("unpublish", name)
    assert dump_database(local_database) == before


@pytest.mark.thorough
def test_complete_accepts_rdf_file_and_foreign_rdf(local_database, tmp_path):
    path, fast_settings = (
        tmp_path / "towns.txt",
        {"model": "distmult", "epochs": 1, "dim": 8, "calibrate": False, "n": 5},
    )
    lines = [f"<{head}> <{relation}> <{tail}> .\n" for head, relation, tail in make_town_triples()]
    path.write_text("".join(lines))
    result = kgdb.complete(path, format="turtle", base="http://example.org/", **fast_settings)
    assert (result.published.vectors, result.published.links) == (136, 5)
    assert kgdb.load(local_database.uri).entities == result.model.entities
    assert result.model.publish(name="again", n=5).vectors == 136
    db.unload(local_database, "towns")

    create_town_graph(local_database)
    local_database.write("MATCH (n) SET n:Resource, n.uri = 'http://example.org/' + n.name")
    local_database.write("CREATE (:_GraphConfig)")
    before = dump_database(local_database)
    assert kgdb.complete(local_database.uri, **fast_settings).published.vectors == 136
    [row] = db.query(local_database, "similar", {"entity": "town1", "limit": 1})
    assert row["id"] == f"http://example.org/{row['name']}"
    db.unpublish(local_database, "neo4j")
    assert dump_database(local_database) == before


def test_live_documentation_example_runs(local_database, capsys, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "live.md").read_text()
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert (namespace["done"].published.vectors, namespace["done"].published.links) == (100, 50)
    assert "Product:" in capsys.readouterr().out


@pytest.fixture
def read_only_tls_uri(local_database, local_servers, tmp_path, monkeypatch):
    """The URI of the town graph on a read-only server that requires TLS."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    create_town_graph(local_database)
    server = local_servers[DEFAULT_VERSION]
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout private.key -out public.crt "
        "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    security_settings = {
        "server.databases.default_to_read_only": "true",
        "server.bolt.tls_level": "REQUIRED",
        "dbms.ssl.policy.bolt.enabled": "true",
        "dbms.ssl.policy.bolt.base_directory": tmp_path,
    }
    monkeypatch.setattr(launch, "PRIVACY_SETTINGS", launch.PRIVACY_SETTINGS | security_settings)
    server.stop()
    address = server.start()
    # With another KGDB_HOME, kgdb treats the server as remote.
    monkeypatch.setenv("KGDB_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NEO4J_PASSWORD", address.password)
    yield f"neo4j+s://127.0.0.1:{address.port}"
    server.stop()


@pytest.mark.thorough
@pytest.mark.restarts_server
def test_complete_writes_links_file_for_read_only_tls_database(
    read_only_tls_uri, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DatabaseError, match="certificate verify failed"):
        kgdb.load(read_only_tls_uri)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "public.crt"))
    other = replace(kgdb.load(read_only_tls_uri), origin="neo4j://elsewhere (neo4j)")
    kgdb.train(
        other, "complex", epochs=1, dim=8, calibrate=False, out=get_named_model_directory("neo4j")
    )
    with pytest.raises(InputError, match=r"one of neo4j://elsewhere.*--name"):
        kgdb.complete(read_only_tls_uri)
    shutil.rmtree(get_named_model_directory("neo4j"))

    Path("neo4j-links.csv").write_text("mine")
    result = invoke_cli("complete", read_only_tls_uri, *FAST_TRAINING_FLAGS)
    assert "read-only" in result.stderr
    assert (len(pl.read_csv("neo4j-links-2.csv")), Path("neo4j-links.csv").read_text()) == (
        20,
        "mine",
    )
    with pytest.raises(db.ReadOnlyError, match="read-only"):
        kgdb.open("neo4j").publish(read_only_tls_uri)

    # A missing write privilege is detected only by the write itself.
    monkeypatch.setattr(db.Database, "is_read_only", lambda _: False)
    completion = kgdb.complete(read_only_tls_uri, name="tried", epochs=1, dim=8, calibrate=False)
    assert (completion.published.written, completion.links_file) == (False, Path("tried-links.csv"))
