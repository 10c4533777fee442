"""Reader for the OpenKE layout: name-to-id files, and triples as `head tail relation` ids.

Each file may start with its row count.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.schema import TRIPLE_SCHEMA
from kgdb.formats.tabular.text_files import (
    raise_for_invalid_lines,
    read_lines,
    resolve_gzipped_path,
)
from kgdb.graph.core import SPLITS

MAX_DIGITS = 18
NAME_ROW_PATTERN = r"^(?<name>.+)[\t ](?<number>[0-9]{1,18})\s*$"


class OpenKeIdMapping(NamedTuple):
    """The aligned `ids` and `names` of the file at `path`, such as entity2id.txt."""

    path: Path
    ids: pl.Series
    names: pl.Series


def is_openke(directory: Path) -> bool:
    """Return whether `directory` contains train2id.txt, gzipped or not."""
    return resolve_gzipped_path(directory / "train2id.txt").is_file()


def find_openke_files(directory: Path) -> dict[str, Path]:
    """Return the `files` argument of `read_openke`. Only the valid and test files are optional."""
    keys = ("entity", "relation", *SPLITS)
    paths = {key: resolve_gzipped_path(directory / f"{key}2id.txt") for key in keys}
    return {key: path for key, path in paths.items() if key not in SPLITS[1:] or path.is_file()}


def read_openke(files: dict[str, Path]) -> tuple[pl.DataFrame, list[str]]:
    """Read a dataset in the OpenKE layout.

    Args:
        files: The path for "entity", for "relation" and for each split that exists.

    Returns:
        A frame with `TRIPLE_SCHEMA`, and all entity names, including those in no triple.

    Raises:
        InputError: A file is malformed, or an id is undefined or repeated.
    """
    entities, relations = read_id_mapping(files["entity"]), read_id_mapping(files["relation"])
    frames = [
        read_id_rows(files[split], {"head": entities, "tail": entities, "relation": relations})
        .with_columns(split=pl.lit(split), true=True)
        .select(TRIPLE_SCHEMA.names())
        for split in SPLITS
        if split in files
    ]
    return pl.concat(frames), entities.names.to_list()


def read_id_rows(path: Path, columns: Mapping[str, OpenKeIdMapping]) -> pl.DataFrame:
    """Read rows of two or three ids, and replace the ids by names.

    Args:
        path: The file.
        columns: The id mapping of each role, in column order.

    Returns:
        A line batch with an added string column for each role.

    Raises:
        InputError: A row is malformed, or an id is not in its mapping.
    """
    pattern = r"\s+".join(rf"(?<{role}>[0-9]{{1,18}})" for role in columns)
    *leading_roles, last_role = columns
    column_count = "two" if len(columns) == 2 else "three"
    expected = f"{column_count} numbers: {', '.join(leading_roles)} and {last_role}"
    rows = _read_counted_rows(path, rf"^\s*{pattern}\s*$", expected)
    for role, (mapping_path, ids, names) in columns.items():
        id_column = pl.col(role).cast(pl.Int64)
        rows = rows.with_columns(
            id_column.replace_strict(ids, names, default=None, return_dtype=pl.String)
        )
        raise_for_invalid_lines(
            path,
            rows.filter(pl.col(role).is_null()),
            f"the {role}'s number is not in {mapping_path.name}. Add it there.",
        )
    return rows


def read_id_mapping(path: Path) -> OpenKeIdMapping:
    """Read a file of `name id` rows. Raises `InputError` if a name or an id is repeated."""
    rows = _read_counted_rows(path, NAME_ROW_PATTERN, "a name, a tab and a number")
    rows = rows.with_columns(pl.col("number").cast(pl.Int64))
    for column in ("name", "number"):
        duplicates = rows.filter(~pl.col(column).is_first_distinct())
        raise_for_invalid_lines(
            path, duplicates, f"this {column} was already listed. List each once."
        )
    return OpenKeIdMapping(path, rows["number"], rows["name"])


def _read_counted_rows(path: Path, pattern: str, expected: str) -> pl.DataFrame:
    """Validate the optional leading row count, and add a column for each group of `pattern`."""
    batches = list(read_lines(path))
    if not batches:
        raise InputError(f"{path} is empty. It needs a count, then lines of {expected}.")
    rows = pl.concat(batches)
    count = rows["text"][0].strip()
    if count.isdecimal() and len(count) <= MAX_DIGITS:
        if int(count) != len(rows) - 1:
            problem = (
                f"{len(rows) - 1:,} rows follow this count. Correct it, or download the file again."
            )
            raise_for_invalid_lines(path, rows, problem)
        rows = rows.slice(1)
    raise_for_invalid_lines(
        path, rows.filter(~pl.col("text").str.contains(pattern)), f"expected {expected}."
    )
    return rows.with_columns(pl.col("text").str.extract_groups(pattern).struct.unnest())
