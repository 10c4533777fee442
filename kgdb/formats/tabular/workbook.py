"""Reading of Excel and OpenDocument worksheets, with every cell as a string."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fastexcel
import polars as pl

from kgdb.errors import InputError, format_suggestions
from kgdb.formats.decompression import DECOMPRESSION_ERRORS, open_bytes
from kgdb.formats.tabular.location import TableLocation, Worksheet, is_workbook
from kgdb.formats.tabular.workbook_limits import check_workbook_size, create_cell_limit_error
from kgdb.utils import progress

# zipfile raises the last two for encrypted members, unknown methods and misspelled names.
WORKBOOK_ERRORS = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    *DECOMPRESSION_ERRORS,
    RuntimeError,
    ValueError,
)


def list_tables(path: Path) -> list[TableLocation]:
    """Return the visible, nonempty worksheets of a workbook, or `[path]` for any other file.

    Raises:
        InputError: The workbook is unreadable, too large, or has no such worksheet.
    """
    if not is_workbook(path):
        return [path]
    sheets: list[TableLocation] = []
    with _open_workbook(path) as workbook:
        for name in workbook.sheet_names:
            cells, is_visible = _load_sheet(workbook, name)
            if not is_visible:
                progress.note(f"{path}: skipped the hidden sheet {name!r}.")
            elif not cells.is_empty():
                sheets.append(Worksheet(path, name, cells))
    if not sheets:
        raise InputError(f"{path} is empty. Give a workbook with a table on a visible sheet.")
    return sheets


def select_table(path: Path, sheet: str | None) -> TableLocation:
    """Return the worksheet named `sheet`, even if it is hidden, or `path` if `sheet` is None.

    Raises:
        InputError: `path` is not a readable workbook, or has no such worksheet.
    """
    if sheet is None:
        return path
    if not is_workbook(path):
        raise InputError(f"{path} is no workbook, so it has no sheet {sheet!r}. Remove that key.")
    with _open_workbook(path) as workbook:
        if sheet not in workbook.sheet_names:
            raise InputError(
                f"{path} has no sheet {sheet!r}.{format_suggestions(sheet, workbook.sheet_names)} "
                f"Name one of: {', '.join(workbook.sheet_names)}."
            )
        return Worksheet(path, sheet, _load_sheet(workbook, sheet)[0])


def read_data_sheets(path: Path) -> list[Worksheet]:
    """Return the visible worksheets, without single-column ones (remarks) unless all are such."""
    sheets = [sheet for sheet in list_tables(path) if isinstance(sheet, Worksheet)]
    data_sheets = [sheet for sheet in sheets if not is_single_column(sheet)] or sheets
    for sheet in sheets:
        if sheet not in data_sheets:
            progress.note(f"{sheet}: skipped, as it has only one column.")
    return data_sheets


def is_single_column(location: TableLocation) -> bool:
    """Return whether `location` is a worksheet with fewer than two columns."""
    return isinstance(location, Worksheet) and location.cells.width < 2


def read_single_sheet(path: Path) -> Worksheet:
    """Return the only data worksheet of `path`. Raises `InputError` if there are several."""
    first, *others = sheets = read_data_sheets(path)
    if others:
        raise InputError(
            f"{path} has the sheets {', '.join(repr(sheet.name) for sheet in sheets)}. Save the "
            f'one that you mean by itself, or choose it in a loader file with sheet = "NAME".'
        )
    return first


def _load_sheet(workbook: fastexcel.ExcelReader, name: str) -> tuple[pl.DataFrame, bool]:
    """Return the cells of the worksheet `name`, and whether it is visible."""
    # skip_rows=0 keeps leading empty rows, so that row numbers match the spreadsheet's.
    sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    return sheet.to_polars(), sheet.visible == "visible"


@contextmanager
def _open_workbook(path: Path) -> Iterator[fastexcel.ExcelReader]:
    """Yield a workbook's reader after checking its size. Reader errors become `InputError`."""
    with open_bytes(path):
        try:
            check_workbook_size(path)
            yield fastexcel.read_excel(path)
        except BaseException as error:
            # The exception class of a Rust panic in fastexcel cannot be imported.
            if not (isinstance(error, WORKBOOK_ERRORS) or type(error).__name__ == "PanicException"):
                raise
            cause = str(error).partition("\n")[0]
            if "Cell limit exceeded" in cause:
                # The OpenDocument parser enforces `MAX_CELLS` itself.
                raise create_cell_limit_error(path, "is too large") from error
            raise InputError(
                f"{path} is damaged, has a password or is no workbook ({cause}). "
                "Save it again as .xlsx or CSV."
            ) from error
