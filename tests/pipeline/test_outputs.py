"""No output replaces an input, or any file other than a previous output."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import kgdb
from kgdb import cli
from kgdb.errors import InputError
from kgdb.pipeline.outputs import (
    check_output,
    check_table_output,
    is_recorded_output,
    record_output,
)

SETTINGS = {"epochs": 1, "dim": 8}
TRIPLES = [
    (f"@u{user}", "bought", f"p{(user + step) % 20}") for user in range(90) for step in (0, 5)
]
LINKS = "head,relation,tail,score,probability,rank\n@u0,bought,p9,1.0,0.5,1\n"
LOADER = '[[triples]]\npath = "facts.csv"\n[[labels]]\npath = "names/labels.tsv"\nof = "entity"\n'


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    """A loader with its tables, and a model that was trained on it and updated from links."""
    directory = tmp_path_factory.mktemp("project")
    (directory / "names").mkdir()
    (directory / "tables").mkdir()
    files = {
        "shop.toml": LOADER,
        "recipe.toml": "# A recipe from kgdb tune.\ndim = 8\n",
        "handwritten.toml": "dim = 8\n",
        "facts.csv": "".join(",".join(triple) + "\n" for triple in TRIPLES),
        "names/labels.tsv": "p1\tPen\n",
        "attributes.csv": "entity,name,value\np1,colour,red\n",
        "accepted.csv": LINKS,
        "tables/a.csv": LINKS,
    }
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
    kgdb.train(directory / "shop.toml", "distmult", out=directory / "model", **SETTINGS)
    kgdb.update(directory / "model", directory / "accepted.csv")
    return directory


@pytest.fixture
def project(trained_project, monkeypatch):
    """Fails the test if any existing file of the project changes."""
    monkeypatch.chdir(trained_project)
    before = {path: path.read_bytes() for path in trained_project.rglob("*") if path.is_file()}
    yield trained_project
    assert [path for path, content in before.items() if path.read_bytes() != content] == []


def run_command(line):
    result = CliRunner().invoke(cli.app, line.split())
    if result.exception:
        raise result.exception
    return result.stdout


@pytest.mark.parametrize("output", ["shop.toml", "facts.csv", "names/../names/labels.tsv"])
def test_loader_and_its_files_are_inputs(project, output):
    for source in ("shop.toml", project / "shop.toml", kgdb.load("shop.toml")):
        with pytest.raises(InputError, match="would replace the input"):
            check_output(Path(output), [source])


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize("source", ["shop.toml", "facts.csv", "."])
def test_links_to_an_input_are_inputs(project, tmp_path, create_link, source):
    create_link(project / "facts.csv", tmp_path / "alias.csv")
    with pytest.raises(InputError, match="would replace the input"):
        check_output(tmp_path / "alias.csv", [source])


def test_check_output_rejects_data_file_in_source_directory(project, tmp_path):
    (tmp_path / "alias").symlink_to(project)
    for name in ("new.csv", "new.ttl.gz", "kgdb.toml"):
        with pytest.raises(InputError, match="source directory"):
            check_output(tmp_path / "alias" / name, [project])
    for name in ("plot.svg", "tuned.toml", "names/new.csv"):
        check_output(project / name, [project])


def test_check_output_ignores_non_path_inputs(tmp_path):
    others = [
        None,
        "",
        TRIPLES,
        pl.DataFrame(),
        kgdb.load(TRIPLES),
        "a\0b",
        "x" * 5000,
        "gone.toml",
    ]
    check_output(tmp_path / "links.csv", others)


@pytest.mark.parametrize(
    ("text", "is_replaceable"),
    [
        ("", True),
        (LINKS, True),
        ("head,relation,tail,score,probability,rank\n", True),
        ("head,relation,tail,score,probability,approved\na,r,b,1,1,yes\n", False),
        ("head,relation,tail,score\na,r,b,1\n", False),
        ("\0", False),
    ],
)
def test_only_a_previous_links_file_is_replaced(tmp_path, text, is_replaceable):
    (path := tmp_path / "links.csv").write_text(text, encoding="utf-8")
    if is_replaceable:
        check_table_output(path, [])
    else:
        with pytest.raises(InputError, match="not a previous output"):
            check_table_output(path, [])
    with pytest.raises(InputError, match="dry run replaces no file"):
        check_table_output(path, [], dry_run=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("complete shop.toml --links-file facts.csv --dry-run", "replace the input"),
        ("complete facts.csv --attributes attributes.csv --links-file attributes.csv", "the input"),
        ("complete shop.toml --links-file accepted.csv --dry-run", "dry run replaces no file"),
        ("discover model --out facts.csv", "replace the input"),
        ("discover model --out accepted.csv", "replace the input"),
        ("discover model --out attributes.csv", "not a previous output"),
        ("predict model --head @u0 --relation bought --out names/labels.tsv", "replace the input"),
        ("check model attributes.csv --out attributes.csv", "replace the input"),
        ("evaluate model --candidates accepted.csv --out facts.csv", "replace the input"),
        ("evaluate model --plot model/manifest.json", "replace the input"),
        ("tune shop.toml --time 1 --study names/labels.tsv", "replace the input"),
        ("tune shop.toml --time 1 --recipe recipe.toml", "replace the input"),
        ("tune shop.toml --time 1 --out handwritten.toml", "no recipe"),
        (
            "tune shop.toml --time 1 --out names/new.toml --study handwritten.toml",
            "not a study",
        ),
        ("tune names --out names/kgdb.toml", "source directory"),
        ("compare tables --out tables", "source directory"),
        ("train shop.toml --out names", "no saved model"),
        ("init . --out shop.toml", "already exists"),
    ],
)
def test_commands_refuse_to_replace_inputs(project, line, cause):
    with pytest.raises(InputError, match=cause):
        run_command(line)


def test_moved_source_is_not_replaced(project, tmp_path):
    moved = shutil.copy(project / "facts.csv", tmp_path)
    with pytest.raises(InputError, match="not a previous output"):
        run_command(f"discover model --out {moved}")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_links_files_are_replaceable_and_add_no_node(project, tmp_path, suffix):
    path = tmp_path / f"links.{suffix}"
    for command in ("predict model --head @u0 --relation bought", "check model facts.csv") * 2:
        run_command(f"{command} --out {path}")
    for _ in range(2):
        run_command(f"discover model -n 5 --out {path}")
    model = kgdb.open("model")
    columns = ["head", "relation", "tail"]
    assert model.check(path).select(columns).equals(model.discover(5).select(columns))
    report = model.update(path)
    assert (report.new_facts, report.new_entities) == (5, 0)


def test_recorded_output_is_recognised_until_edited(tmp_path):
    (path := tmp_path / "export.nt").write_bytes(b"<e:a> <e:r> <e:b> .\n")
    assert not is_recorded_output(path)
    record_output(path)
    assert is_recorded_output(path)
    assert not is_recorded_output(Path(shutil.copy(path, tmp_path / "copy.nt")))
    path.write_bytes(b"<e:a> <e:r> <e:c> .\n")
    assert not is_recorded_output(path)


def test_dry_run_replaces_no_saved_model(project, local_database):
    result = kgdb.complete("shop.toml", "distmult", out="model", dry_run=True, n=1, **SETTINGS)
    assert result.folder is None


def test_export_replaces_only_previous_export(project, local_database, tmp_path):
    (source := tmp_path / "shop.nt").write_text(text := "<e:a> <e:r> <e:b> .\n", encoding="utf-8")
    run_command(f"load {source}")
    with pytest.raises(InputError, match="would replace the input"):
        kgdb.export(source)
    with pytest.raises(InputError, match="not a previous output"):
        kgdb.export("attributes.csv", format="nt")
    ontology = Path(shutil.copy(source, tmp_path / "ontology.nt"))
    with pytest.raises(InputError, match="not a previous output"):
        kgdb.export(ontology)
    assert source.read_text(encoding="utf-8") == ontology.read_text(encoding="utf-8") == text
    for name, format in [("copy.ttl", None), ("copy.txt", "nt")] * 2:
        assert kgdb.export(tmp_path / name, format=format).triples == 1
