import datetime
import io
import zipfile

import pandas as pd
import polars as pl
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from xlsxwriter import Workbook

from kgdb.errors import InputError
from kgdb.formats.tabular import cells, read_triples, workbook_limits
from kgdb.formats.tabular.mentions import read_mentions
from kgdb.formats.tabular.writers import write_table
from kgdb.sources import load
from kgdb.utils import progress

HEADER = ("head", "relation", "tail")
TRIPLES = [("007", "knows", "NA"), ("1e5", "knows", 'São,\t"P"\n;'), ("7", "likes", "007")]


def write_workbook(path, sheets, hidden=()):
    with Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def read_triple_rows(path):
    return read_triples(path).select(HEADER).rows()


def collect_notes(function, *arguments):
    events = []
    with progress.use_listener(events.append):
        function(*arguments)
    return "\n".join(event.text for event in events if isinstance(event, progress.Note))


SHEET_VARIANTS = {
    "header": [HEADER, *TRIPLES],
    "no header": TRIPLES,
    "a number": [*TRIPLES[:2], (7.0, "likes", "007")],
    "order and case": [
        ("Object", "Weight", "SUBJECT", "type"),
        *[(t, 0.5, h, r) for h, r, t in TRIPLES],
    ],
    "titles": [(), ("All facts",), ("Exported", "today"), (), HEADER, *TRIPLES],
    "title, no header": [("All facts",), (), *TRIPLES],
    "empty rows": [HEADER, TRIPLES[0], (), (" ", "", " "), *TRIPLES[1:]],
    "margin": [(None, None, *row) for row in [HEADER, *TRIPLES]],
}


@pytest.mark.parametrize("rows", SHEET_VARIANTS.values(), ids=SHEET_VARIANTS)
def test_read_triples_detects_worksheet_layouts(tmp_path, rows):
    assert (
        read_triple_rows(write_workbook(tmp_path / "a.XLSX", {"Empty": [], "Facts": rows}))
        == TRIPLES
    )


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        (
            {"S": [(), HEADER, TRIPLES[0], ("a", "r")]},
            "sheet 'S', row 4: the tail is empty.*'a | r'",
        ),
        ({"S": [HEADER, ("a", "r", "b", "c")]}, "row 2: a value is in a column with no name"),
        ({"S": [("a", "b"), ("c", "d")]}, "no column of relations"),
        ({"S": [HEADER]}, "no triples"),
        ({"S": []}, "is empty"),
        ({"S": [HEADER, *TRIPLES], "T": [("id", "name", "age")]}, "'T' has no header.*kgdb init"),
    ],
)
def test_read_triples_rejects_invalid_worksheets(tmp_path, sheets, message):
    with pytest.raises(InputError, match=message):
        read_triples(write_workbook(tmp_path / "a.xlsx", sheets))


def test_read_triples_concatenates_visible_worksheets(tmp_path):
    sheets = {
        "A": [HEADER, *TRIPLES[:2]],
        "Test": TRIPLES[2:],
        "About": [("Mine",)],
        "Old": TRIPLES,
    }
    path = write_workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    assert read_triple_rows(path) == TRIPLES
    assert read_triples(path)["split"].to_list() == ["train", "train", "test"]
    notes = collect_notes(read_triples, path)
    assert all(text in notes for text in ("hidden sheet 'Old'", "'About': skipped", "A, Test"))


def test_loader_file_selects_worksheets(tmp_path):
    write_workbook(tmp_path / "a.xlsx", {"Facts": TRIPLES, "Ages": [("id", "age"), (7, 40)]})
    text = '[[triples]]\npath="a.xlsx"\nsheet="Facts"\n[[attributes]]\npath="a.xlsx"\nsheet="Ages"'
    (loader := tmp_path / "a.toml").write_text(text)
    assert load(loader).literals().rows() == [("7", "age", "40")]
    loader.write_text(text.replace("Ages", "Age"))
    with pytest.raises(InputError, match="Did you mean 'Ages'"):
        load(loader)
    with pytest.raises(InputError, match="has the sheets 'Facts', 'Ages'"):
        load(TRIPLES, attributes=tmp_path / "a.xlsx")


@pytest.mark.parametrize("names", [HEADER, ("who", "does", "what"), ("0", "1", "2")])
def test_parquet_column_names_are_not_read_as_a_triple(tmp_path, names, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_ROW_COUNT", 2)
    rows = [TRIPLES[0], (None, None, None), *TRIPLES[1:]]
    pl.DataFrame(rows, names, orient="row").write_parquet(tmp_path / "a[1].parquet")
    assert read_triple_rows(tmp_path / "a[1].parquet") == TRIPLES


def test_parquet_values_are_cast_to_strings(tmp_path):
    pl.DataFrame(
        {
            "vector": [[0.5], [1.5], [2.5]],
            "tail": [7.0, 0.25, 1e300],
            "type": pl.Series(["r", "s", "r"], dtype=pl.Categorical),
            "head": [b"\xff", b"\x00", b"a"],
            "wait": [datetime.timedelta(1)] * 3,
            "day": [datetime.date(2024, 3, 1)] * 3,
        }
    ).write_parquet(path := tmp_path / "a.parquet")
    assert read_triple_rows(path) == [("ff", "r", "7"), ("00", "s", "0.25"), ("61", "r", "1e+300")]
    assert "skipped the columns vector" in collect_notes(read_triples, path)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"head": ["a", None], "relation": ["r", "r"], "tail": [1, 2]}, "row 2: the head is empty"),
        ({"head": ["a\0b"], "relation": ["r"], "tail": ["c"]}, "row 1: a cell holds a NUL"),
        ({"source": ["a"], "target": ["b"], "weight": [1]}, "no column of relations"),
        ({"head": [], "relation": [], "tail": []}, "no triples"),
        ({"vector": [[1]]}, "no column of text"),
    ],
)
def test_read_triples_rejects_invalid_parquet(tmp_path, columns, message):
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        read_triples(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_read_triples_rejects_corrupt_and_missing_files(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read"):
        read_triples(path := tmp_path / name)
    write_table(pl.DataFrame(TRIPLES, HEADER, orient="row"), path)
    for content in (path.read_bytes()[:-40], b"a,r,b\n", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            read_triples(path)


def test_read_triples_rejects_oversized_files_before_loading(tmp_path, monkeypatch):
    with Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(InputError, match="reaches to XFD1048576"):
        read_triples(path)
    monkeypatch.setattr(workbook_limits, "MAX_UNCOMPRESSED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to more"):
        read_triples(path)
    monkeypatch.setattr(cells, "MAX_PARQUET_CELLS", 8)
    pl.DataFrame(TRIPLES, HEADER, orient="row").write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="more than 8 cells"):
        read_triples(tmp_path / "a.parquet")


def test_read_triples_rejects_zip_archive_named_xlsx(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "a,r,b")
    (tmp_path / "a.xlsx").write_bytes(content.getvalue())
    with pytest.raises(InputError, match="is no workbook"):
        read_triples(tmp_path / "a.xlsx")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_directory_attribute_and_mention_readers_accept_cell_formats(tmp_path, suffix):
    table = pl.DataFrame(TRIPLES, HEADER, orient="row")
    write_table(table[:2], tmp_path / f"train.{suffix}")
    write_table(table[2:].with_columns(score=0.5), test := tmp_path / f"test.{suffix}")
    ages = pl.DataFrame({"id": ["007", "7"], "age": [40.0, None], "land": [None, "NA"]})
    write_table(ages, tmp_path / f"attributes.{suffix}")
    graph = load(tmp_path)
    assert graph.split.tolist() == [0, 0, 2]
    assert graph.literals().rows() == [("007", "age", "40"), ("7", "land", "NA")]
    assert read_mentions(test).rows() == [(*TRIPLES[2], 0.5)]


NAMES = st.text("ab07e ,;|\"'#=\t\né", min_size=1, max_size=6).filter(str.strip)


@given(st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1), st.sampled_from(["xlsx", "parquet"]))
def test_cell_formats_round_trip(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"exported.{suffix}"
    write_table(pl.DataFrame(rows, HEADER, orient="row"), path)
    assert read_triple_rows(path) == rows


def write_xls(path, rows):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("facts")
    for row_index, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(row_index, column, value)
    workbook.save(path)


def write_with_pandas(path, rows):
    engine = "odf" if path.suffix == ".ods" else "openpyxl"
    pd.DataFrame(rows).to_excel(path, header=False, index=False, engine=engine)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [(".xls", write_xls), (".xlsm", write_with_pandas), (".ods", write_with_pandas)],
)
def test_read_triples_supports_xls_xlsm_and_ods(tmp_path, suffix, write):
    path, triples = tmp_path / f"facts{suffix}", [TRIPLES[0], ("1e5", "knows", 'São, "P";')]
    write(path, [("A title", "", ""), ("", "", ""), HEADER, *triples, (7.0, "likes", 12)])
    assert read_triple_rows(path) == [*triples, ("7", "likes", "12")]
    write(path, [("A title", "", ""), ("", "", ""), HEADER, *triples, ("a", "likes", "")])
    with pytest.raises(InputError, match="row 6"):
        load(path)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match="damaged"):
        load(path)
