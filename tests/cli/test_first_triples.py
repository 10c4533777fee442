"""`kgdb stats` shows the first triples in the order of the source."""

import json
from datetime import UTC, datetime

from typer.testing import CliRunner

from kgdb import cli
from tests.edge_value_graphs import make_valued_graph


def test_stats_shows_first_rows_in_file_order(tmp_path):
    rows = [f"e{number},next,e{number - 1}" for number in range(9, 0, -1)]
    path = tmp_path / "chain.csv"
    path.write_text("\n".join(["head,relation,tail", *rows]))
    text, document = (
        CliRunner().invoke(cli.app, ["stats", str(path), *flags]).stdout
        for flags in ([], ["--json"])
    )
    first_triples = json.loads(document)["first_triples"]
    assert [",".join(row.values()) for row in first_triples] == rows[:5]
    assert "head relation tail e9 next e8 e8 next e7" in " ".join(text.split())


def test_first_rows_have_value_types_of_whole_graph():
    rows = [("b", "a", "2024-01-31", None)] * 5 + [("a", "b", "2024-01-31T12:00", "2")]
    expected = ("b", "r", "a", datetime(2024, 1, 31, tzinfo=UTC), None)
    assert make_valued_graph(*rows).first_rows.rows() == [expected] * 5
