import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import InputError
from kgdb.formats.tabular import text_files
from kgdb.formats.tabular.records import read_records

CSV = "id,name,city\n007,NA,1e5\n7,,Oslo\n8,Tea,\n"
COLUMNS = {"id": ["007", "7", "8"], "name": ["NA", None, "Tea"], "city": ["1e5", "Oslo", None]}


def read_columns(path, content, column_names=()):
    path.write_bytes(content.encode())
    return {
        name: column.to_list() for name, column in read_records(path, column_names).columns.items()
    }


TABLE_VARIANTS = {
    "commas": CSV,
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "padded": CSV.replace(",", " | "),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "empty rows": "\n" + CSV.replace("\n", "\n,,\n\n"),
    "title": "All rows\n" + CSV,
    "title with a comma": "Rows, as exported\n\n" + CSV,
    "title cells": "All rows,,\n,,\n" + CSV,
    "comment": "# one, two\n" + CSV,
    "excel hint": "sep=;\n" + CSV.replace(",", ";"),
    "last separator": CSV.replace("\n", ",\n"),
    "row index": ",id,name,city\n0,007,NA,1e5\n1,7,,Oslo\n2,8,Tea,\n",
    "quoted": '"id","name","city"\n"007","NA","1e5"\n"7","","Oslo"\n"8","Tea",""\n',
    "joined files": CSV.replace("\n8", "\nid,name,city\n8"),
}


@pytest.mark.parametrize("column_names", [(), tuple(COLUMNS)])
@pytest.mark.parametrize("content", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_read_records_detects_dialect_and_header(tmp_path, content, column_names):
    assert read_columns(tmp_path / "a.csv", content, column_names) == COLUMNS


def test_read_records_matches_column_names_ignoring_case(tmp_path):
    assert read_columns(tmp_path / "a.csv", CSV, ["CITY"]) == {"CITY": COLUMNS["city"]}


def test_read_records_reads_single_column(tmp_path):
    assert read_columns(tmp_path / "a.csv", 'tag\nNew York\n"a,b"\nc;d\n') == {
        "tag": ["New York", "a,b", "c;d"]
    }


@pytest.mark.parametrize("separator", ",\t")
def test_read_records_joins_multiline_fields_across_batches(tmp_path, monkeypatch, separator):
    monkeypatch.setattr(text_files, "BATCH_CHARACTER_COUNT", 50)
    content = "id,note\n" + '1,"a\n\n""b""\nc"\n2,12" disc\n' * 20
    path = tmp_path / "a.csv"
    notes = read_columns(path, content.replace(",", separator))["note"]
    assert notes == ['a\n\n"b"\nc', '12" disc'] * 20
    assert read_records(path).lines[:3].to_list() == [2, 6, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "9,Tea\n", "line 5: expected 3 fields .* found 2"),
        (CSV + "9,Tea, green,\n", "line 5: expected 3 fields .* found 4"),
        ("id,name,\n1,a,\n2,b, c\n", "line 3: a value is in a column with no name"),
        (CSV + '9,"Tea,x\n10,a,b\n', "line 5: a quoted field must end"),
        ("id,name,ID\n1,a,2\n", "two columns are called 'id'"),
        (CSV.replace("id", "ids"), "no column 'id'. Did you mean 'ids'"),
        (",,\n", "is empty"),
    ],
)
def test_read_records_rejects_malformed_tables(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path / "a.csv", content, ["id"])


def test_read_records_rejects_long_unclosed_quote(tmp_path):
    content = 'id,note\n1,"' + ("x" * 90_000 + "\n") * 2
    with pytest.raises(InputError, match="line 2: a quoted field must end"):
        read_columns(tmp_path / "a.csv", content)


CELLS = st.text('ab0 ,;|"\n#', min_size=1, max_size=8).filter(
    lambda cell: cell == cell.strip() and cell.strip(',;|" \n') and " \n" not in cell
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from(",;|"))
def test_read_records_round_trips_csv_writer_output(tmp_path_factory, rows, separator):
    csv.writer(content := io.StringIO(), delimiter=separator).writerows([("id", "note"), *rows])
    columns = read_columns(tmp_path_factory.getbasetemp() / "records.csv", content.getvalue())
    assert list(zip(columns["id"], columns["note"], strict=True)) == rows


@given(st.lists(st.sampled_from(["a", "#", '"', " ", ",", ";", "\t", "\n", CSV])).map("".join))
def test_read_records_returns_equal_length_columns_or_raises_input_error(tmp_path_factory, content):
    with contextlib.suppress(InputError):
        columns = read_columns(tmp_path_factory.getbasetemp() / "any.csv", content)
        assert len({len(column) for column in columns.values()}) == 1
