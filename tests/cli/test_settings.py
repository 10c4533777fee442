import json
import signal
import sys

import pytest

from kgdb import cli
from kgdb.inference.learners import EmbeddingLearner
from kgdb.training.step import TrainingStep
from tests.toy_data import make_town_triples

FAST_SETTINGS = "--epochs 2 --dim 8 --calibrate no"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command. Return its exit status or error message, and its JSON output."""
    monkeypatch.chdir(tmp_path)
    for name in ("towns.tsv", "on/train.tsv", "on/valid.tsv"):
        triples = make_town_triples(48)[:: 9 if "valid" in name else 1]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join("\t".join(triple) + "\n" for triple in triples))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["kgdb", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, json.loads(capsys.readouterr().out or "null")

    return run


def test_setting_without_value_does_not_consume_source(run):
    options = f"--model transe --out m --json {FAST_SETTINGS}"
    assert run(f"train --squared on {options}")[1]["settings"]["squared"] is True
    assert run(f"train --squared off on {options}")[1]["settings"]["squared"] is False
    assert "Did you mean 'filtered'" in run(f"train --filterd towns.tsv {options}")[0]
    assert "Setting lr cannot be 'true'" in run(f"train --lr towns.tsv {options}")[0]
    assert run(f"train --loss margin {options}") == (2, None)


def test_train_reads_recipe_from_tune(run):
    status, tuned = run(f"tune towns.tsv --model transe --trials 3 --json {FAST_SETTINGS}")
    assert (status, tuned["file"], len(tuned["trials"])) == (0, "recipe.toml", 3)
    _, trained = run("train towns.tsv --recipe recipe.toml --dim 12 --out m --json")
    assert (trained["settings"] | trained).items() >= (tuned["recipe"] | {"dim": 12}).items()


def test_interrupted_train_reports_saved_model_and_exits_130(run, monkeypatch):
    line, step = (
        f"train towns.tsv --model complex --out m --json --resume {FAST_SETTINGS}",
        TrainingStep.step,
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            TrainingStep,
            "step",
            lambda *arguments: signal.raise_signal(signal.SIGINT) or step(*arguments),
        )
        status, document = run(line)
    assert (status, document["folder"], document["stopped_by"]) == (130, "m", "interrupt")
    status, document = run(line)
    assert (status, document["epochs"], document["stopped_by"]) == (0, 2, "epochs")


def test_complete_reads_recipe_and_resumes(run, local_database, monkeypatch, tmp_path):
    (tmp_path / "recipe.toml").write_text('model = "complex"\nepochs = 2\ndim = 8')
    line = "complete towns.tsv --recipe recipe.toml --out m --dry-run --resume -n 5 --json"
    with monkeypatch.context() as patch:
        patch.setattr(
            EmbeddingLearner, "learn_held_out", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        status, document = run(line)
    assert (status, document["model"], document["settings"]["dim"]) == (130, "complex", 8)
    monkeypatch.setattr(TrainingStep, "step", lambda *_: pytest.fail("It trained again."))
    monkeypatch.setattr(EmbeddingLearner, "learn_held_out", lambda *_: None)
    status, document = run(line)
    assert (status, len(document["links"])) == (0, 5)
    assert not (tmp_path / "m/.checkpoint").exists()
