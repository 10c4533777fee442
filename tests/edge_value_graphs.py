"""Small graphs with times and weights."""

from datetime import UTC

import polars as pl
from hypothesis import strategies as st

from kgdb.graph import Graph

FLOATS = st.floats(-1e300, 1e300)
TIME_STRATEGIES = {
    "long": st.integers(0, 2) | st.integers(-(2**63), 2**63 - 1),
    "double": FLOATS,
    "date": st.dates(),
    "datetime": st.datetimes(timezones=st.just(UTC)),
}


def make_valued_graph(*rows, relation="r", name="g", origin=""):
    """Build a graph of one relation from rows of head, tail, time and weight."""
    columns = dict(zip(["head", "tail", "time", "weight"], zip(*rows, strict=True), strict=True))
    frame = pl.DataFrame(columns).with_columns(relation=pl.lit(relation))
    return Graph.from_frame(frame, name=name, origin=origin)


def list_occurrences(graph):
    """Return the rows of head, tail, time and weight of `graph`."""
    rows = graph.to_frame().to_dicts()
    return [(row["head"], row["tail"], row.get("time"), row.get("weight")) for row in rows]


@st.composite
def valued_graphs(draw, time_types=tuple(TIME_STRATEGIES)):
    """Draw a graph with repeated triples and missing values, whose relation has a reserved name."""
    times = TIME_STRATEGIES[draw(st.sampled_from(time_types))]
    names = st.sampled_from("ab")
    rows = st.tuples(names, names, st.none() | times, st.none() | FLOATS)
    return make_valued_graph(*draw(st.lists(rows, min_size=1, max_size=8)), relation="PREDICTED")
