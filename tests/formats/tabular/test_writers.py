import openpyxl
import polars as pl
import pytest

from kgdb.errors import InputError
from kgdb.formats.tabular.writers import write_table

NAMES = ["007", "1e5", "NA", "-3", 'a,"b"\tc', "Zoë", "https://example.org/x"]
FORMULAS = ["=1+1", "@SUM(A1)", "+A1", "-A1", "{=A1}"]
TABLE = pl.DataFrame({"head": NAMES + FORMULAS}).with_columns(score=-1.5, probability=None)


def test_parquet_preserves_values_and_types(tmp_path):
    write_table(TABLE, tmp_path / "links.parquet")
    assert pl.read_parquet(tmp_path / "links.parquet").equals(TABLE)


def test_excel_writes_names_as_string_cells(tmp_path):
    write_table(TABLE, tmp_path / "links.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "links.xlsx").active.iter_rows(min_row=2))
    assert [(row[0].value, row[0].data_type) for row in rows] == [(n, "s") for n in TABLE["head"]]
    assert [cell.value for cell in rows[0][1:]] == [-1.5, None]


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".TSV", "\t")])
def test_delimited_text_preserves_names_and_escapes_formulas(tmp_path, suffix, separator):
    write_table(TABLE, tmp_path / f"links{suffix}")
    reloaded = pl.read_csv(tmp_path / f"links{suffix}", separator=separator, infer_schema=False)
    assert reloaded["head"].to_list() == [*NAMES, "'=1+1", "'@SUM(A1)", "'+A1", "'-A1", "{=A1}"]


@pytest.mark.parametrize("name", ["links.doc", "absent/links.csv"])
def test_write_table_rejects_invalid_path(tmp_path, name):
    with pytest.raises(InputError, match=name):
        write_table(TABLE, tmp_path / name)


def test_excel_escapes_names_that_look_like_rich_text_xml(tmp_path):
    name = "<r><t>a</t></r></is></c><c><f>1+1</f></c><c><is><r><t>b</t></r>"
    write_table(pl.DataFrame({"=head": [name], "score": float("inf")}), tmp_path / "links.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "links.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [("=head", "s"), (name, "s")]


def test_csv_escapes_header_categoricals_and_indented_formulas(tmp_path):
    table = pl.DataFrame({"=a": [" =1", "\n@x"]}).with_columns(b=pl.first().cast(pl.Categorical))
    write_table(table, tmp_path / "links.csv")
    reloaded = pl.read_csv(tmp_path / "links.csv").to_dict(as_series=False)
    assert reloaded == {"'=a": ["' =1", "'\n@x"], "b": ["' =1", "'\n@x"]}
