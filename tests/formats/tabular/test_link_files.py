"""Every links file reads back as the links that were written."""

import csv

import openpyxl
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.formats.tabular import link_files, read_triples
from kgdb.formats.tabular.records import read_records
from kgdb.formats.tabular.writers import write_table
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress

FRAGMENTS = [*"'=+-@\t\r\n ,;|\"#\\7aā", "\r\n", "007", "1.50", "_x000D_", "http://e.org/", "head"]
NAMES = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=4).map("".join).filter(str.strip)
TRIPLES = st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=4)
FORMULA_LIKE_TRIPLES = [("@u12", "-likes", "'@u12"), ("'tis", "=", "''+1x"), ("-3", "'-3", "@u12")]
# Of `predict` and `discover`, of `check FILE`, and of `check`.
SCORE_COLUMNS = [
    {"score": -1.5, "probability": 0.5, "rank": 1},
    {"score": -1.5, "probability": None, "known": False},
    {"suspicion": 0.5},
]


def build_links(triples, label=None, score_columns=SCORE_COLUMNS[0]):
    links = pl.DataFrame(triples, TRIPLE_COLUMNS, orient="row")
    if label:
        links.insert_column(1, pl.lit(label).alias("head_label"))
    return links.with_columns(**score_columns)


def read_links(path):
    return read_triples(path).select(TRIPLE_COLUMNS).rows()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@given(triples=TRIPLES, label=st.none() | NAMES, score_columns=st.sampled_from(SCORE_COLUMNS))
@example(
    triples=FORMULA_LIKE_TRIPLES, label="1 Main St\r\n \nThāne", score_columns=SCORE_COLUMNS[0]
)
def test_links_file_round_trips(tmp_path_factory, suffix, triples, label, score_columns):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{suffix}"
    write_table(build_links(triples, label, score_columns), path)
    assert read_links(path) == triples


@given(triples=TRIPLES)
def test_csv_cells_never_start_a_formula(tmp_path_factory, triples):
    path = tmp_path_factory.getbasetemp() / "formulas.csv"
    write_table(build_links(triples), path)
    for cell in pl.read_csv(path, infer_schema=False).select(TRIPLE_COLUMNS).unpivot()["value"]:
        if cell.lstrip().startswith(tuple("=+-@")):
            float(cell)


@pytest.mark.parametrize("target", [",", ";", "\t", "xlsx"])
def test_links_file_survives_editing_in_a_spreadsheet(tmp_path, target):
    write_table(build_links(FORMULA_LIKE_TRIPLES), tmp_path / "links.csv")
    with (tmp_path / "links.csv").open(encoding="utf-8", newline="") as file:
        rows = [[*row, "comment"] for row in csv.reader(file)]
    path = tmp_path / ("edited.xlsx" if target == "xlsx" else "edited.csv")
    if target == "xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=target).writerows(rows)
    assert read_links(path) == FORMULA_LIKE_TRIPLES


@pytest.mark.parametrize("separator", [",", ", "])
def test_links_file_is_recognised_in_any_case_and_padding(tmp_path, separator):
    rows = [["Head", "Relation", "Tail", "Suspicion"], ["'@u1", "likes", "'@u2", "0.5"]]
    (tmp_path / "a.csv").write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    assert read_links(tmp_path / "a.csv") == [("@u1", "likes", "@u2")]


def test_loader_table_reads_a_links_file(tmp_path):
    write_table(build_links(FORMULA_LIKE_TRIPLES), tmp_path / "links.csv")
    tails = read_records(tmp_path / "links.csv", ["tail"]).columns["tail"]
    assert tails.to_list() == [tail for *_, tail in FORMULA_LIKE_TRIPLES]


@pytest.mark.parametrize("columns", [{}, {"score": 0.5}, {"probability": 0.5}])
def test_other_tables_keep_their_apostrophes(tmp_path, columns):
    build_links(FORMULA_LIKE_TRIPLES, score_columns=columns).write_csv(
        tmp_path / "a.csv", quote_style="non_numeric"
    )
    assert read_links(tmp_path / "a.csv") == FORMULA_LIKE_TRIPLES
    with progress.use_listener((events := []).append):
        kgdb.load(tmp_path / "a.csv")
    assert any("leading apostrophe" in getattr(event, "text", "") for event in events)


def test_data_frame_of_links_is_not_unescaped():
    assert "'@u12" in kgdb.load(build_links(FORMULA_LIKE_TRIPLES)).entities


@pytest.mark.parametrize("label", ["x" * 200_000, "x\n" * 100_000], ids=["one line", "multiline"])
def test_links_file_round_trips_long_fields(tmp_path, label):
    triples = [("a", "r", "b"), ("a", "r", label)]
    write_table(build_links(triples, label), tmp_path / "links.csv")
    assert read_links(tmp_path / "links.csv") == triples


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (b"x" * 300, "the row is longer than 200 characters"),
        (b"x\n" * 150, "the row is longer than 200 characters"),
        (b"a\0b", "text cannot hold a NUL byte"),
        (b"\xe9", "this is not UTF-8"),
    ],
    ids=["long line", "long multiline field", "nul", "latin-1"],
)
def test_invalid_row_in_links_file_names_its_line(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(link_files, "MAX_LINK_ROW_LENGTH", 200)
    content = b"head,relation,tail,suspicion\n" + b"a,r,b,1\n" * 30 + b'"%s",r,c,1\n' % name
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"line 32: {message}"):
        read_triples(tmp_path / "a.csv")


def test_unclosed_quote_in_links_file_names_its_line(tmp_path):
    (tmp_path / "a.csv").write_text('head,relation,tail,suspicion\na,r,b,1\n"a,r,c,1\n', "utf-8")
    with pytest.raises(InputError, match="line 3: invalid CSV"):
        read_triples(tmp_path / "a.csv")
