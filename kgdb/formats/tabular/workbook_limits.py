"""Size checks for zipped workbooks. They precede fastexcel, which aborts when out of memory."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from kgdb.errors import InputError
from kgdb.formats.decompression import check_size, format_size

MAX_UNCOMPRESSED_BYTES = 2 << 30
# fastexcel allocates every cell in a worksheet's range, including empty cells.
MAX_CELLS = 100_000_000
CHUNK_BYTES = 8 << 20

_TAG = rb"<(?:[\w.-]++:)?+"
_ROW, _CELL, _SHARED_STRING = (
    re.compile(_TAG + name + rb"[\s>/]") for name in (b"row", b"c", b"si")
)
_CELL_REFERENCE, _ROW_REFERENCE = (
    re.compile(_TAG + name + rb"""\s(?:[^<]*?\s)??r\s*=\s*["']([A-Za-z]*+)0*(\d{1,18})""")
    for name in (b"c", b"row")
)
_SHARED_STRING_INDEX = re.compile(rb"""\st\s*=\s*["']s["'][^<]*+""" + _TAG + rb"v>0*(\d{1,18})")


def check_workbook_size(path: Path) -> None:
    """Check a zipped workbook without loading it. Other files are not checked.

    Raises:
        InputError: The workbook exceeds `MAX_UNCOMPRESSED_BYTES`, `MAX_COMPRESSION_RATIO` or
            `MAX_CELLS`.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        # These sizes are only declared, but zipfile enforces each when the member is read below.
        uncompressed_size = sum(member.file_size for member in members)
        if uncompressed_size > MAX_UNCOMPRESSED_BYTES:
            raise _create_size_limit_error(path)
        check_size(
            path,
            uncompressed_size,
            compressed_size=path.stat().st_size,
            max_size=MAX_UNCOMPRESSED_BYTES,
        )
        string_lengths = [
            len(text)
            for member in members
            if member.filename.lower().endswith("sharedstrings.xml")
            for text in _SHARED_STRING.split(archive.read(member))[1:]
        ]
        # Each cell gets a copy of the shared string that it references.
        may_exceed_limit = (
            max(string_lengths, default=0) * uncompressed_size // len(b'<c t="s"><v>0')
            > MAX_UNCOMPRESSED_BYTES
        )
        for member in members:
            extent = _SheetExtent(path)
            for chunk in _read_xml_chunks(archive, member):
                extent.update(chunk)
                string_indices = (
                    map(int, _SHARED_STRING_INDEX.findall(chunk)) if may_exceed_limit else ()
                )
                uncompressed_size += sum(
                    string_lengths[index] for index in string_indices if index < len(string_lengths)
                )
                if uncompressed_size > MAX_UNCOMPRESSED_BYTES:
                    raise _create_size_limit_error(path)


def _create_size_limit_error(path: Path) -> InputError:
    return InputError(
        f"{path} unpacks to more than {format_size(MAX_UNCOMPRESSED_BYTES)}. "
        "Save it as CSV or Parquet."
    )


def _read_xml_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield the bytes of `member` in chunks that end at a row boundary, except for the last."""
    remainder = b""
    with archive.open(member) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            complete_rows, end_tag, tail = chunk.rpartition(b"row>")
            if end_tag:
                yield remainder + complete_rows + end_tag
            remainder = tail if end_tag else remainder + chunk
    yield remainder


class _SheetExtent:
    """The actual height and width of a worksheet, regardless of its declared dimension."""

    def __init__(self, path: Path) -> None:
        self._path, self._height, self._width = path, 0, 0

    def update(self, xml: bytes) -> None:
        """Include the cells of the chunk `xml`. Raises `InputError` beyond `MAX_CELLS`."""
        references = _CELL_REFERENCE.findall(xml)
        width = max(map(_parse_column_letters, {letters for letters, _ in references}), default=0)
        self._height = max([self._height, *map(int, {row for _, row in references})])
        if len(references) < len(_CELL.findall(xml)):
            # A cell or row without a reference follows the previous one.
            rows = _ROW.split(xml)
            row_numbers = [int(row) for _, row in _ROW_REFERENCE.findall(xml)]
            self._height = max([self._height, *row_numbers]) + len(rows) - 1 - len(row_numbers)
            width += max(len(_CELL.findall(row)) for row in rows)
        self._width = max(self._width, width)
        if self._width * self._height > MAX_CELLS:
            raise create_cell_limit_error(
                self._path, f"reaches to {_format_column_letters(self._width)}{self._height}"
            )


def create_cell_limit_error(path: Path, problem: str) -> InputError:
    """Create the error for a worksheet over `MAX_CELLS`. `problem` completes "a sheet that ..."."""
    return InputError(
        f"{path} has a sheet that {problem}, and the limit is {MAX_CELLS:,} cells. Delete the rows "
        "and columns beyond its table."
    )


def _parse_column_letters(letters: bytes) -> int:
    """Convert spreadsheet column letters to a 1-based column number: 27 for b"AA"."""
    reversed_letters = reversed(letters[:8].upper())
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed_letters))


def _format_column_letters(column: int) -> str:
    """Convert a 1-based `column` number to spreadsheet column letters: "AA" for 27."""
    return (
        _format_column_letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26)
        if column
        else ""
    )
