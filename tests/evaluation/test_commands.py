import json
from contextlib import nullcontext

import polars as pl
import pytest
from typer.testing import CliRunner

import kgdb
from kgdb import cli, db
from kgdb.errors import InputError
from tests.evaluation.helpers import make_noisy_mentions
from tests.toy_data import make_town_triples


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluation")
    model = kgdb.train(make_town_triples(240), "complex", epochs=4, dim=16, calibrate=False)
    model.save(directory / "m")
    make_noisy_mentions(model).write_csv(directory / "text.csv")
    (directory / "towns.tsv").write_text("\n".join(map("\t".join, make_town_triples())))
    return directory


@pytest.fixture
def run_command(directory, monkeypatch):
    monkeypatch.chdir(directory)

    def run_command(command_line):
        result = CliRunner().invoke(cli.app, command_line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return (
            json.loads(result.stdout)
            if "--json" in command_line
            else " ".join(result.stdout.split())
        )

    return run_command


@pytest.mark.parametrize(
    ("options", "method", "keywords", "expected_phrases"),
    [
        (
            "--hits 5 --hits 50 --types --sample 30 --seed 2",
            "evaluate",
            {"hits": [5, 50], "types": True, "sample": 30, "seed": 2},
            ["hits@50", "type-constrained", "N-1 head", "lives_in N-1", "a sample of 30"],
        ),
        (
            "--protocol relations --relation knows",
            "evaluate_relations",
            {"relation": "knows"},
            ["'knows' facts", "the right relation came first"],
        ),
        (
            "--protocol classification --seed 1",
            "evaluate_classification",
            {"seed": 1},
            ["accuracy precision recall f1", "made from them"],
        ),
    ],
)
def test_evaluate_command_matches_the_python_api(
    run_command, options, method, keywords, expected_phrases
):
    assert run_command(f"evaluate m {options} --json") == getattr(kgdb.open("m"), method)(
        **keywords
    )
    text = run_command(f"evaluate m {options}")
    assert [phrase for phrase in expected_phrases if phrase not in text] == []


def test_evaluate_command_writes_extraction_curves(run_command):
    expected = kgdb.open("m").evaluate_extraction("text.csv", top=1)
    report = run_command("evaluate m --candidates text.csv --top 1 --json")
    assert (report["areas"], report["curves"]) == (expected["areas"], expected["curves"].to_dicts())
    assert "weighted" in run_command(
        "evaluate m --candidates text.csv --top 1 --out curves.parquet"
    )
    assert pl.read_parquet("curves.parquet").equals(expected["curves"])


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("evaluate m --protocol relations --types", "--types does not apply.*--protocol links"),
        ("evaluate m --out curves.csv", "--out does not apply"),
        ("evaluate m --candidates text.csv --relation knows", "--relation does not apply"),
        ("evaluate m --candidates text.csv --out text.csv", "would replace the"),
        ("evaluate m --protocol extraction", "Give --candidates"),
        ("evaluate m --seed 0", "Add --sample"),
        ("evaluate m --protocol relations --seed 1", "Add --sample"),
        ("stats towns.tsv --graph towns", "graphs of a database"),
    ],
)
def test_commands_reject_inapplicable_options(run_command, command_line, message):
    with pytest.raises(InputError, match=message):
        run_command(command_line)


def test_stats_reports_the_same_leakage_for_a_file_and_a_database(run_command, monkeypatch):
    report = run_command("stats towns.tsv --json")
    assert report["leakage"]["pairs"] == [{"relation": "knows", "inverse": "knows", "share": 1}]
    fraction = sum(relation == "knows" for _, relation, _ in make_town_triples()) / len(
        make_town_triples()
    )
    assert f"{fraction:.1%} are answered by inverting" in run_command("stats towns.tsv")

    graph = kgdb.load("towns.tsv")
    monkeypatch.setattr(db, "connect", nullcontext)
    monkeypatch.setattr(db, "read", lambda *_, **__: graph)
    monkeypatch.setattr(db, "read_hierarchy", lambda *_, **__: kgdb.hierarchy(graph))
    assert run_command("stats neo4j://localhost --json") == report
    monkeypatch.setattr(db, "read", None)
    monkeypatch.setattr(db, "compute_statistics", lambda *_: graph.statistics)
    assert run_command("stats neo4j://localhost --no-leakage --json") == report | {
        "leakage": None,
        "first_triples": None,
    }
