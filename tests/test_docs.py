"""Check that the manual's examples run, and its links resolve.

Blocks marked `sh` or `python` run. Those marked `shell` or `py` need the reader's own files, a
download or a long wait, and are only parsed.
"""

import ast
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import kgdb
from kgdb.cli import app
from kgdb.cli.options import parse_key_values
from kgdb.config import EncoderSettings, Hyperparameters, RunSettings
from kgdb.db.server.local_server import DEFAULT_VERSION
from kgdb.models import MODELS
from tests.neo4j_fixtures import open_empty_database

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *MANUAL]
# These need an empty database, and run in tests/db.
TUTORIALS = {"live.md", "rdf.md"}
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# The examples of these pages train often, and use no probabilities.
UNCALIBRATED_PAGES = {"models.md", "scale.md", "training.md"}
QUICKSTART_ARGUMENTS = ["complete", "world"]


def find_code_blocks(page, *languages):
    return [
        match for match in CODE_BLOCK_PATTERN.findall(page.read_text()) if match[0] in languages
    ]


def parse_commands(block):
    lines = re.findall(r"\bkgdb ([^&;\n]+)", block.replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run_cli(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def limit_training(function, default_model=None, **overrides):
    """Wrap `function` to train for one epoch, ignoring its `time` argument."""

    def call(source, model=None, *, time=None, **options):
        return function(
            source,
            model or default_model,
            **{"dim": 16, "batch": 1024} | options | {"epochs": 1} | overrides,
        )

    return call


@pytest.fixture(scope="module")
def quickstart_state(local_servers):
    """Run `kgdb complete world` with short training. Later examples train ComplEx by default."""
    open_empty_database(local_servers[DEFAULT_VERSION]).close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kgdb, "complete", limit_training(kgdb.complete))
        patch.setattr(kgdb, "train", limit_training(kgdb.train, "complex"))
        patch.setattr(kgdb, "compare", limit_training(kgdb.compare))
        patch.setattr(kgdb, "tune", limit_training(kgdb.tune, trials=2))
        # Rule mining and reranking use this time budget even when `epochs` is set.
        patch.setattr("kgdb.pipeline.stages.get_default_seconds", lambda holdout: 2)
        run_cli(QUICKSTART_ARGUMENTS)
        yield


@parametrize_pages(
    [p for p in PAGES if find_code_blocks(p, "sh", "python") and p.name not in TUTORIALS]
)
def test_examples_run(page, quickstart_state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name in UNCALIBRATED_PAGES:
        monkeypatch.setattr(kgdb, "train", limit_training(kgdb.train, calibrate=False))
    namespace, builtin_models = {"__name__": "example"}, set(MODELS)
    try:
        for language, block in find_code_blocks(page, "sh", "python"):
            if language == "python":
                exec(block, namespace)
                continue
            assert len(parse_commands(block)) == len(block.splitlines())
            for arguments in parse_commands(block):
                if arguments != QUICKSTART_ARGUMENTS:
                    run_cli(arguments)
    finally:
        for name in set(MODELS) - builtin_models:
            del MODELS[name]


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "shell", "py")])
def test_other_examples_parse(page):
    settings_classes = [
        RunSettings,
        Hyperparameters,
        EncoderSettings,
        *(model.Options for model in MODELS.values()),
    ]
    settings = {name for settings_class in settings_classes for name in settings_class.model_fields}
    for _, block in find_code_blocks(page, "py"):
        ast.parse(block)
    for arguments in (
        arguments
        for _, block in find_code_blocks(page, "shell")
        for arguments in parse_commands(block)
    ):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        options = command.make_context("kgdb", arguments).params.get("settings")
        assert parse_key_values(options, "--setting").keys() <= settings


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def find_anchors(page):
    titles = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@parametrize_pages(PAGES)
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[^)#]+\.md)\)", (ROOT / "README.md").read_text())
    assert {ROOT / path for path in listed} == set(MANUAL)


def test_models_page_lists_every_model():
    text = (ROOT / "docs/models.md").read_text()
    assert [name for name in MODELS if f"`{name}`" not in text] == []
