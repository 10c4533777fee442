import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import kgdb
from kgdb import cli, db
from kgdb.utils import paths
from tests.toy_data import make_town_triples

pytestmark = pytest.mark.shared_schema

FAST_PIPELINE = ["--epochs", "4", "--dim", "16"]
FAST_MODEL = ["--model", "complex", *FAST_PIPELINE]
MINIMAL_MODEL = ["--model=distmult", "--epochs=1", "--dim=8", "--calibrate=no"]
MINIMAL_COMPLETION = [*MINIMAL_MODEL, "-n", "5", "--no-vectors"]
MINIMAL_SETTINGS = {"model": "distmult", "epochs": 1, "dim": 8, "calibrate": False}
MINIMAL_COMPLETION_SETTINGS = MINIMAL_SETTINGS | {"n": 5, "vectors": False}


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in a temporary directory. Return stdout, or with `fails` the error."""
    monkeypatch.chdir(tmp_path)
    # `complete` would ask before it replaces another test's model of the same name.
    shutil.rmtree(paths.get_home_directory() / "models", ignore_errors=True)
    write(tmp_path / "towns.csv", make_town_triples(240))

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["kgdb", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        stdout = capsys.readouterr().out
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        if fails:
            assert not stdout
            return str(exit_info.value.code)
        return json.loads(stdout) if "--json" in arguments else stdout

    return run


def write(path, triples):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{','.join(triple)}\n" for triple in triples))


def test_train_with_attributes_requires_encoder_and_reranks(run, tmp_path):
    rows = [
        ("entity", "name", "value"),
        *((f"{person:03}", "accent", f"a{person % 4}") for person in range(99)),
    ]
    write(tmp_path / "people.csv", rows)
    arguments = ["towns.csv", *FAST_MODEL, "--attributes", "people.csv", "--out", "m"]
    assert "Only an encoder" in run("train", *arguments, fails=True)
    run("train", *arguments, "--encoder", "wgcn")
    assert len(kgdb.open("m").graph.attributes) == 99
    rerank_arguments = [
        "rerank",
        "m",
        "--head",
        "001",
        "--relation",
        "lives_in",
        "country2",
        "town1",
    ]
    assert [row["tail"] for row in run(*rerank_arguments, "--json")] == ["town1", "country2"]
    assert run(*rerank_arguments).splitlines()[1].split()[-2:] == ["town1", "yes"]


@pytest.mark.parametrize(
    ("arguments", "setting", "value"),
    [
        ("--filtered towns.csv", "filtered", True),
        ("--squared towns.csv", "squared", True),
        ("--reciprocal false towns.csv", "reciprocal", False),
    ],
)
def test_boolean_setting_does_not_consume_source(run, arguments, setting, value):
    options = ["--model", "transe", "--epochs", "1", "--calibrate", "no", "--out", "m", "--json"]
    assert run("train", *arguments.split(), *options)["settings"][setting] is value


def test_link_table_abbreviates_iris_to_resolvable_names(capsys):
    ids = ["http://a.org/x#Ann", "http://a.org/Rome", "http://b.org/Rome"]
    link = {"probability": 0.5, "score": 1.0, "head": ids[0], "relation": "a:in"}
    cli.display.print_link_table([link | {"tail": id, "relation_label": "in"} for id in ids[1:]])
    rows = [line.split()[2:] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["...#Ann", "a:in", id] for id in ids[1:]]
    graph = kgdb.load([(ids[0], "a:in", id) for id in ids[1:]])
    assert graph.entities[graph.entity_names.resolve_name("...#Ann")] == ids[0]


def test_file_commands_match_api_without_database(run, monkeypatch):
    monkeypatch.setenv("NEO4J_URI", "unusable://")
    assert run("stats", "towns.csv", "--json")["triples"] == len(make_town_triples(240))
    assert "N-1" in run("stats", "towns.csv")
    trained = run(
        "train",
        "--norm=2",
        *FAST_PIPELINE,
        "towns.csv",
        "--model",
        "transe",
        "--out",
        "m",
        "--json",
    )
    assert (trained["settings"]["norm"], trained["settings"]["dim"]) == (2, 16)
    model = kgdb.open("m")
    assert run("evaluate", "m", "--json") == model.evaluate()
    assert "95% interval" in " ".join(run("evaluate", "m").split())
    rows = run("predict", "m", "--head", "007", "--relation", "knows", "-k", "3", "--json")
    assert rows == model.predict(head="007", relation="knows", k=3).to_dicts()
    assert run("discover", "m", "-n", "7", "--out", "links.parquet") == ""
    assert pl.read_parquet("links.parquet").equals(model.discover(7))
    assert "rotate" in [row["name"] for row in run("models", "--json")]


@pytest.mark.shared_schema(False)
def test_complete_publishes_links_and_vectors_that_cypher_returns(run, local_database):
    text = run("complete", "towns.csv", *FAST_MODEL, "-n", "25")
    for suggestion in text.partition("Try next:\n")[2].splitlines():
        assert "probability" in run(*shlex.split(suggestion)[1:])
    assert run("query", "predicted-links").split()[:3] == ["head", "relation", "tail"]
    assert "  {mrr: 0." in run("query", "models")
    model = kgdb.open("towns")
    stored = run("query", "predicted-links", "--param", "limit=99", "--json")
    expected = model.discover(25).select("head", "relation", "tail").rows()
    assert {(row["head"], row["relation"], row["tail"]) for row in stored} == set(expected)
    cypher = "MATCH (e:Entity {id: $id}) RETURN e.embedding_towns AS vector"
    [row] = run("query", cypher, "--param", "id=007", "--json")
    assert np.allclose(row["vector"], model.vectors[model.entities.index("007")])
    assert run("unpublish", "towns", "--json")["links"] == 25
    assert run("query", "MATCH ()-[p:PREDICTED]->() RETURN p", "--json") == []
    assert run("unload", "towns", "--json")["facts"] == len(make_town_triples(240))


def test_load_replace_reports_small_removal(run, local_database, tmp_path):
    run("load", "towns.csv")
    triples = make_town_triples(240)
    write(tmp_path / "towns.csv", triples[1:])
    result = CliRunner().invoke(cli.app, ["load", "towns.csv", "--replace"], catch_exceptions=False)
    assert f"what the source lacks: 1 of {len(triples):,} triples" in result.stderr
    assert "1 removed" in result.stdout


def test_train_confirms_replacing_model_with_truncated_source(run, tmp_path):
    command = ["train", "towns.csv", "--model=distmult", "--epochs=1", "--calibrate=no", "--out=m"]
    run(*command)
    write(tmp_path / "towns.csv", make_town_triples(120))
    assert "--yes" in run(*command, fails=True)
    assert len(kgdb.open("m").graph.triples) == len(make_town_triples(240))
    run(*command, "--yes")
    assert len(kgdb.open("m").graph.triples) == len(make_town_triples(120))


def test_complete_syncs_changed_source_and_rejects_other_origin(run, local_database, tmp_path):
    run("complete", "towns.csv", *MINIMAL_COMPLETION)
    write(tmp_path / "towns.csv", make_town_triples(120))
    assert "--yes" in run("complete", "towns.csv", *MINIMAL_COMPLETION, fails=True)
    assert "This would remove" in run("load", "towns.csv", "--replace", fails=True)
    assert db.compute_statistics(local_database, "towns").triples == len(make_town_triples(240))
    run("complete", "towns.csv", *MINIMAL_COMPLETION, "--yes")
    assert db.compute_statistics(local_database, "towns").triples == len(make_town_triples(120))
    write(tmp_path / "other" / "towns.csv", make_town_triples(60))
    for command in ("complete", "load"):
        assert "--graph" in run(command, "other/towns.csv", fails=True)
    assert db.compute_statistics(local_database, "towns").triples == len(make_town_triples(120))


def test_failed_complete_keeps_database_and_model(run, local_database, tmp_path):
    run("complete", "towns.csv", *MINIMAL_MODEL, "-n", "5")
    vectors, published = kgdb.open("towns").vectors, db.list_published_models(local_database)
    write(tmp_path / "towns.csv", make_town_triples(120))
    assert "finite" in run("complete", "towns.csv", "--optimiser=sgd", "--lr=1e9", "-y", fails=True)
    write(tmp_path / "towns.csv", make_town_triples()[:20])
    assert "too small" in run("complete", "towns.csv", "-y", fails=True)
    assert db.compute_statistics(local_database, "towns").triples == len(make_town_triples(240))
    assert db.list_published_models(local_database) == published
    assert np.array_equal(kgdb.open("towns").vectors, vectors)


def test_complete_merges_source_only_after_training_succeeds(run, local_database, tmp_path):
    other_triples = [
        (f"x{head}", relation, f"x{tail}") for head, relation, tail in make_town_triples()
    ]
    kgdb.complete(other_triples, graph="both", **MINIMAL_COMPLETION_SETTINGS)
    assert "dimm" in run("complete", "towns.csv", "--graph", "both", "--dimm", "3", fails=True)
    assert "--n" in run("complete", "towns.csv", "--n", "3", fails=True)
    assert db.compute_statistics(local_database, "both").triples == len(other_triples)
    run("complete", "towns.csv", "--graph", "both", "--per_node=1", *MINIMAL_MODEL, "--no-vectors")
    stored = db.read(local_database, "both")
    assert len(stored.triples) == len(other_triples) + len(make_town_triples(240))
    assert np.array_equal(kgdb.open("both").graph.triples, stored.triples)


def test_complete_never_replaces_in_memory_graph(local_database):
    kgdb.complete(make_town_triples(), **MINIMAL_COMPLETION_SETTINGS)
    kgdb.complete(make_town_triples(60), name="small", **MINIMAL_COMPLETION_SETTINGS)
    with pytest.raises(kgdb.KgdbError, match="already has a graph"):
        kgdb.complete(make_town_triples(48), **MINIMAL_COMPLETION_SETTINGS)
    sizes = [db.compute_statistics(local_database, name).triples for name in ("graph", "small")]
    assert sizes == [len(make_town_triples()), len(make_town_triples(60))]


def test_external_database_is_readable_and_writes_need_confirmation(run, database, each_server):
    address = each_server.start()
    with pytest.MonkeyPatch.context() as patch:
        # Under another KGDB_HOME, the local server counts as an external database.
        patch.setenv("KGDB_HOME", "home")
        patch.setenv("NEO4J_PASSWORD", address.password)
        assert "--yes" in run("load", "towns.csv", "--uri", address.uri, fails=True)
        assert "--yes" in run("query", "CREATE (n)", "--uri", address.uri, fails=True)
        assert db.list_graphs(database) == []
        run("load", "towns.csv", "--uri", address.uri, "--yes")
        stored, expected = (run("stats", source, "--json") for source in (address.uri, "towns.csv"))
        # A database does not keep the order of the source's rows.
        assert len(stored.pop("first_triples")) == len(expected.pop("first_triples"))
        assert stored == expected
        assert "(a)-->(b)" in run("complete", address.uri, fails=True)
        result = run("complete", address.uri, *MINIMAL_MODEL, "--yes", "--no-vectors", "--json")
    assert (result["published"]["vectors"], result["published"]["links"]) == (0, 1000)


def test_publish_loads_graph_and_rejects_unrelated_graph_of_same_name(run, local_database):
    run("train", "towns.csv", *MINIMAL_MODEL, "--out", "first")
    assert run("publish", "first", "--per-node", "1", "--json")["name"] == "first"
    unrelated_triples = [
        (f"x{head}", relation, f"x{tail}") for head, relation, tail in make_town_triples()
    ]
    with pytest.raises(kgdb.KgdbError, match="--graph"):
        kgdb.train(kgdb.load(unrelated_triples, graph="towns"), **MINIMAL_SETTINGS).publish()


def test_stats_escapes_control_characters(run, tmp_path):
    write(
        tmp_path / "odd.csv",
        [(head, f"[red]{relation}\x1b[2J", tail) for head, relation, tail in make_town_triples()],
    )
    assert "[red]knows\\x1b[2J" in run("stats", "odd.csv")


def test_main_prints_error_as_one_line():
    result = subprocess.run([sys.executable, "-m", "kgdb", "stats", "wrold"], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (1, b"", 1)
    assert b"'world'" in result.stderr


def test_predict_infers_unseen_entity_from_edges(run):
    run("train", "towns.csv", *FAST_MODEL, "--out", "m")
    edges = ["--edge", "A, b", "lives_in", "town1", "--edge", "013", "knows", "A, b"]
    rows = run("predict", "m", "--head", "A, b", "--relation", "citizen_of", *edges, "--json")
    assert (rows[0]["head"], rows[0]["tail"]) == ("A, b", "country1")


def test_rules_explain_check_and_plot_use_default_pipeline(run, tmp_path):
    assert (
        run("train", "towns.csv", *FAST_PIPELINE, "--out", "m", "--json")["parts"][-1] == "reranker"
    )
    assert "knows(X, Y) <- knows(Y, X)" in run("rules", "m", "--paths")
    assert run("rules", "m", "-n", "2", "--cypher").count("RETURN DISTINCT") == 2
    link = ["m", "007", "citizen_of", "country3"]
    assert "007 -[lives_in]-> town7" in run("explain", *link)
    assert run("explain", *link, "--cypher").strip() == run("explain", *link, "--json")["cypher"]
    assert "Did you mean" in run("explain", "m", "007", "citizen", "country3", fails=True)

    write(tmp_path / "asked.csv", [link[1:], ("007", "citizen_of", "country2")])
    assert [row["known"] for row in run("check", "m", "asked.csv", "--json")] == [True, False]
    assert "would replace" in run("check", "m", "asked.csv", "--out", "asked.csv", fails=True)
    assert run("check", "m", "-n", "3", "--relation", "lives_in").startswith("suspicion")
    assert run("evaluate", "m", "--plot", "plot.svg", "--json")["ranges"]
    assert "stated probability" in (tmp_path / "plot.svg").read_text()


def test_version_matches_package_metadata(run):
    assert run("--version") == f"kgdb {version('kgdb')}\n"


def test_help_does_not_truncate_summaries(run):
    assert [line for line in run("--help").splitlines()[1:] if line.endswith("...")] == []
