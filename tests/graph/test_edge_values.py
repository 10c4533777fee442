"""Times and weights on a `Graph`: parsing, merging, conversion and saving."""

import json
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal

from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.changes import Change, list_revalued_occurrences, prune_changes
from kgdb.graph.edge_values import decode_times, format_times, parse_times
from kgdb.pipeline.loading import join_graphs
from kgdb.serialization import edge_value_files
from tests.edge_value_graphs import list_occurrences, make_valued_graph, valued_graphs

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["7", " 9007199254740993 ", ""], [7, 9007199254740993]),
        (["7", "1.5e3"], [7.0, 1500.0]),
        (["2024-01-31", None], [date(2024, 1, 31)]),
        (["2024-01-31", "2024-01-31 12:00:00.000"], [NOON.replace(hour=0), NOON]),
        (["2024-01-31T14:00+02:00", "2024-01-31T12:00:00Z"], [NOON, NOON]),
        ([NOON.replace(tzinfo=None)], [NOON]),
        ([NOON.astimezone(timezone(timedelta(hours=-5)))], [NOON]),
    ],
)
def test_from_frame_parses_times(times, expected):
    actual = make_valued_graph(*(("a", "b", time, None) for time in times)).edge_values["time"]
    assert [(time, type(time)) for time in actual] == [(time, type(time)) for time in expected]


@pytest.mark.parametrize(
    ("column", "values", "invalid"),
    [
        ("time", ["2024-01-31", "2024-02-30"], "2024-02-30"),
        ("time", ["2024-01-31", "2024-02-01", "17"], "17"),
        ("time", ["01-02-03"], "01-02-03"),
        ("time", pl.Series([10**18]).cast(pl.Datetime("us")), "33658"),
        ("weight", ["1,5"], "1,5"),
        ("weight", [float("inf")], "inf"),
        ("weight", [True], "True"),
    ],
)
def test_from_frame_rejects_invalid_value(column, values, invalid):
    frame = pl.DataFrame({"head": "a", "relation": "r", "tail": "b", column: values})
    with pytest.raises(InputError, match=f"The {column} .*{invalid}.* is not valid"):
        Graph.from_frame(frame, name="g")


def test_repeated_triple_keeps_every_occurrence():
    rows = [("a", "b", 3, 1.0), ("a", "b", 3, 1.0), ("a", "b", 5, None), ("a", "b", None, 0.5)]
    graph = make_valued_graph(("c", "d", None, None), *reversed(rows), ("b", "c", 9, None))
    assert list_occurrences(graph) == [*rows, ("b", "c", 9, None), ("c", "d", None, None)]
    totals = graph.get_triple_values().select("time", "weight").rows()
    assert totals == [(3, 2.5), (9, None), (None, None)]
    assert graph.without_triples(graph.triples[:1]).edge_values.rows() == [(1, 0, 2, 9)]


@given(valued_graphs())
def test_values_survive_frame_text_and_saved_file(tmp_path_factory, graph):
    frame, rows = graph.to_frame(), graph.edge_values
    assert_frame_equal(rows, rows.sort(rows.columns, nulls_last=True))
    assert_frame_equal(Graph.from_frame(frame.reverse(), name="g").edge_values, graph.edge_values)
    if "time" in frame.columns:
        assert parse_times(format_times(frame["time"])).equals(frame["time"], check_dtypes=True)
    paths = {}
    for name, content in edge_value_files.export_files(graph).items():
        paths[name] = tmp_path_factory.getbasetemp() / name
        paths[name].write_bytes(content)
    opened = edge_value_files.attach_edge_values(graph.with_edge_values(frame.clear()), paths)
    assert_frame_equal(opened.edge_values, graph.edge_values)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([(None, 1.0), (None, 2.0)], [(None, 5.0)], [(None, 5.0)]),
        ([(1, 1.0), (2, 1.0)], [(2, 7.0), (3, 1.0)], [(1, 1.0), (2, 7.0), (3, 1.0)]),
        ([(1, 4.0)], [(None, None)], [(1, 4.0)]),
        ([(1, 4.0)], [(1, None), (2, None)], [(1, 4.0), (2, None)]),
        ([(None, 4.0)], [(1, 4.0)], [(1, 4.0)]),
        ([(None, 4.0)], [(1, None)], [(1, None), (None, 4.0)]),
        ([(NOON.date(), None)], [(NOON, None)], [(NOON.replace(hour=0), None), (NOON, None)]),
    ],
)
def test_join_graphs_adds_times_and_replaces_weights(old, new, expected):
    graphs = (make_valued_graph(*(("a", "b", *row) for row in rows)) for rows in (old, new))
    assert [row[2:] for row in list_occurrences(join_graphs(*graphs))] == expected


@given(valued_graphs(["long"]), valued_graphs(["long", "double"]))
def test_join_graphs_is_idempotent(first, second):
    union = join_graphs(first, second)
    assert_frame_equal(join_graphs(union, second).edge_values, union.edge_values)
    assert_frame_equal(join_graphs(first, first).edge_values, first.edge_values)


def test_join_graphs_rejects_numbers_with_dates():
    graphs = (make_valued_graph(("a", "b", time, None)) for time in (17, NOON.date()))
    with pytest.raises(InputError, match="both numbers and dates, such as 17 and 2024-01-31"):
        join_graphs(*graphs)


def test_change_lists_revalued_occurrences_without_forgotten_names():
    later = NOON + timedelta(days=1)
    old = make_valued_graph(("a", "b", NOON, 1.0), ("a", "c", NOON, 1.0), ("gone", "a", NOON, 1.0))
    new = make_valued_graph(
        ("a", "b", NOON, 1.0), ("a", "b", later, 1.0), ("a", "c", NOON, 2.0), ("c", "b", NOON, 1.0)
    )
    text = json.dumps(Change.from_graphs(old, new, "").to_dict())
    change = Change.from_dict(json.loads(text), "")
    assert "gone" not in text
    expected = [("a", "r", "b", later), ("a", "r", "c", NOON)]
    assert list_revalued_occurrences([change]).rows() == expected
    pruned = prune_changes(new.without_triples(new.triples[:1]), [change])
    assert list_revalued_occurrences(pruned).rows() == expected[1:]


def test_pyg_and_networkx_have_one_edge_per_occurrence():
    day = NOON.date()
    graph = make_valued_graph(("a", "b", day, 0.5), ("a", "b", day, 2.0), ("b", "a", day, None))
    data = graph.to_pyg()
    assert data.edge_index.tolist() == [[0, 0, 1], [1, 1, 0]]
    np.testing.assert_array_equal(data.edge_weight, [0.5, 2.0, np.nan])
    assert (data.time.tolist(), data.time_unit) == ([19753] * 3, "day")
    assert decode_times(data.time.numpy(), data.time_unit).to_list() == [day] * 3
    assert list(graph.to_networkx().edges(keys=True, data=True)) == [
        ("a", "b", "r", {"relation": "r", "time": day, "weight": 0.5}),
        ("a", "b", ("r", 1), {"relation": "r", "time": day, "weight": 2.0}),
        ("b", "a", "r", {"relation": "r", "time": day}),
    ]
