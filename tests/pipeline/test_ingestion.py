"""`complete`, `publish` and `load` with RDF, tables and live graphs."""

import polars as pl
import pytest

import kgdb
from kgdb import db
from kgdb.cli.commands.prediction import open_model_for_output
from kgdb.errors import InputError, KgdbError
from tests.toy_data import make_town_triples

pytestmark = pytest.mark.shared_schema

FAST_SETTINGS = {"model": "complex", "epochs": 2, "dim": 8, "calibrate": False}


def write_town_rdf(namespace, path):
    lines = [f"<urn:x:{h}> <{namespace}{r}> <urn:x:{t}> ." for h, r, t in make_town_triples(60)]
    path.write_text("\n".join([*lines, f'<urn:x:001> <{namespace}age> "3" .', ""]))
    return path


def test_complete_preserves_user_edits_to_rdf(local_database, tmp_path):
    path = write_town_rdf("http://example.org/a#", tmp_path / "a.nt")
    kgdb.complete(path, n=5, **FAST_SETTINGS)
    db.query(local_database, "MATCH (n {uri: 'urn:x:002'}) SET n.ns0__age = 7")
    kgdb.complete(path, n=5, **FAST_SETTINGS)
    ages = db.query(local_database, "MATCH (n {uri: 'urn:x:002'}) RETURN n.ns0__age AS age")
    assert ages == [{"age": 7}]


def test_complete_distinguishes_namespaces_in_one_graph(local_database, tmp_path):
    for name in "abb":
        path = write_town_rdf(f"http://example.org/{name}#", tmp_path / f"{name}.nt")
        model = kgdb.complete(path, graph="both", n=5, **FAST_SETTINGS).model
    stored = db.read(local_database, "both")
    assert model.relations == stored.relations
    assert len(model.graph.triples) == len(stored.triples) == 2 * len(make_town_triples(60))


def test_publish_requires_rdf_graph_to_be_imported(local_database, tmp_path):
    path = write_town_rdf("http://example.org/a#", tmp_path / "a.nt")
    kgdb.train(path, **FAST_SETTINGS).save(tmp_path / "model")
    with pytest.raises(InputError, match="kgdb load SOURCE --graph a"):
        kgdb.open(tmp_path / "model").publish(n=5)
    assert db.list_graphs(local_database) == []


def test_load_of_missing_graph_does_not_read_live_graph(local_database):
    db.query(local_database, "CREATE (:Person)-[:KNOWS]->(:Person)")
    with pytest.raises(KgdbError, match="graph"):
        kgdb.load(local_database.uri, graph="world")
    assert kgdb.load(local_database.uri, graph="world", live=True).name == "world"


def test_types_round_trip_through_database(local_database):
    types = pl.DataFrame({"entity": ["001", "001", "town1"], "type": ["Cook", "Pilot", "Town"]})
    graph = kgdb.load(make_town_triples(24), attributes=[("001", "age", "3")]).with_types(types)
    db.load(local_database, graph)
    stored = db.read(local_database)
    assert stored.get_named_types().equals(types)
    assert stored.attributes.equals(graph.attributes)


@pytest.mark.parametrize(
    "entry", ['path = "../facts.csv"', f'path = "a"\nurl = "file:///a"\nsha256 = "{"0" * 64}"']
)
def test_directory_loader_rejects_outside_paths(entry, tmp_path):
    (tmp_path / "facts.csv").write_text("a,r,b\n")
    (tmp_path / "sent").mkdir()
    (tmp_path / "sent/kgdb.toml").write_text(f"[[triples]]\n{entry}\n")
    with pytest.raises(InputError, match="outside its folder"):
        kgdb.load(tmp_path / "sent")


def test_links_file_never_overwrites_source(tmp_path):
    file = tmp_path / "facts.tsv"
    file.write_text(text := "".join("\t".join(fact) + "\n" for fact in make_town_triples()))
    with pytest.raises(kgdb.KgdbError, match="would replace the input"):
        kgdb.complete(file, links_file=tmp_path / ".." / tmp_path.name / "facts.tsv")
    with pytest.raises(kgdb.KgdbError, match="in the source directory"):
        kgdb.complete(tmp_path, links_file=tmp_path / "links.csv")
    kgdb.train(file, "complex", epochs=1, dim=8, calibrate=False, out=tmp_path / "model")
    with pytest.raises(kgdb.KgdbError, match="would replace the input"):
        open_model_for_output(file, str(tmp_path / "model"), None)
    assert file.read_text() == text
