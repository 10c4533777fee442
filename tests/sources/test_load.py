import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from kgdb.errors import InputError
from kgdb.sources import load
from kgdb.utils import progress

ROWS = [("007", "knows", "7"), ("7", "likes", "NA")]
COLUMNS = {
    "Object": ["7", "NA"],
    "w": [0.5, 1.0],
    "Subject": ["007", "7"],
    "type": ["knows", "likes"],
}


def decode_triples(graph):
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples]


@pytest.mark.parametrize(
    "source",
    [
        ROWS,
        {("007", "knows", 7), (np.int64(7), "likes", "NA")},
        np.array(ROWS),
        pl.DataFrame(ROWS, orient="row"),
        pl.DataFrame(COLUMNS).cast({"type": pl.Categorical}),
        pl.LazyFrame(COLUMNS),
    ],
)
def test_load_reads_in_memory_objects(source):
    graph = load(source, name="mine")
    assert (decode_triples(graph), graph.name, graph.origin) == (ROWS, "mine", "")
    assert load(graph) is graph


def test_load_reads_pandas_frames():
    pandas = pytest.importorskip("pandas")
    assert decode_triples(load(pandas.DataFrame(COLUMNS))) == ROWS
    with pytest.raises(InputError, match=r"Row 2 .* tail is empty"):
        load(pandas.DataFrame([*ROWS, ("a", "r", None)]))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no facts"),
        ([*ROWS, ("a", "r")], "Row 2"),
        (["abc"], "Row 0"),
        ([("a", None, "b")], "relation is empty"),
        ([("a", "r", 1.0)], "'tail' holds values"),
        (pl.DataFrame({"a": ["a"], "b": ["b"], "c": ["c"], "d": ["d"]}), "cannot tell"),
        (3, "type int"),
        ("", "source is empty"),
        ("fb15k237", "Did you mean 'fb15k-237'"),
        ("https://example.org/a.tsv", "Download it"),
        ("a\tr\tb\n" * 999, "Cannot open"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_load_rejects_invalid_sources(source, message):
    with pytest.raises(InputError, match=message):
        load(source)


def test_file_path_sets_graph_name_and_origin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("people.tsv").write_text("a\tr\tb\n")
    graph = load("people.tsv")
    assert (graph.name, graph.origin) == ("people", str(tmp_path / "people.tsv"))
    with pytest.raises(InputError, match=r"Did you mean 'people\.tsv'"):
        load("people.csv")


def test_load_rejects_name_of_both_loader_and_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("world").mkdir()
    assert load("world").origin == "world"
    Path("world/train.txt").write_text("a r b\n")
    with pytest.raises(InputError, match=r"\./world for the path or loader:world"):
        load("world")
    assert load("loader:world").origin == "world"
    assert (
        decode_triples(load("./world")) == decode_triples(load(Path("world"))) == [("a", "r", "b")]
    )


def test_confusable_names_stay_distinct_and_are_noted():
    events = []
    with progress.use_listener(events.append):
        graph = load([("Paris", "r", "Paris ")])
    assert graph.entities == ["Paris", "Paris "]
    assert "'Paris' and 'Paris '" in events[0].text


def test_load_imports_no_heavy_library():
    code = (
        "import sys; from kgdb.sources import load; load('world');"
        "print(*{'torch', 'networkx', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
