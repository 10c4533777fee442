"""Reader for the display labels of entity and relation ids."""

from functools import partial
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.nesting import read_json
from kgdb.formats.tabular.dialect import TableDialect
from kgdb.formats.tabular.text_files import is_json, raise_for_invalid_lines, read_lines


def read_labels(path: Path, *, truncate_at: str | None = None) -> dict[str, str]:
    """Read the nonempty labels of a file, keyed by id.

    Args:
        path: A file of `id TAB label` lines, or a JSON object of `id: {"label": ...}`.
        truncate_at: Each label is truncated before the first occurrence of this string.

    Raises:
        InputError: The file has neither form.
    """
    labels = _read_json_labels(path) if is_json(path) else _read_tsv_labels(path)
    if truncate_at:
        labels = {name: label.partition(truncate_at)[0] for name, label in labels.items()}
    return {name: label for name, label in labels.items() if label}


def _read_tsv_labels(path: Path) -> dict[str, str]:
    """Read `id<TAB>label` lines as a mapping from id to label."""
    labels: dict[str, str] = {}
    dialect = None
    for lines in read_lines(path):
        lines_without_tab = lines.filter(~pl.col("text").str.contains("\t", literal=True))
        raise_for_invalid_lines(path, lines_without_tab, "expected an id, a tab and a label.")
        # Labels contain literal quotes, so only quoted ids indicate CSV-style quoting.
        dialect = dialect or TableDialect("\t", _has_quoted_ids(lines), is_padded=False)
        fields = dialect.split_lines(lines, partial(raise_for_invalid_lines, path))["fields"]
        ids, texts = (fields.list.get(i, null_on_oob=True).to_list() for i in (0, 1))
        labels.update(zip(ids, (text or "" for text in texts), strict=True))
    return labels


def _has_quoted_ids(lines: pl.DataFrame) -> bool:
    """Return whether the id and the label are in double quotes on all `lines`."""
    return lines["text"].str.contains(r'^"([^"]|"")*"\t".*"$').all()


def _read_json_labels(path: Path) -> dict[str, str]:
    """Read `{"id": {"label": "..."}}` as a mapping from id to label."""
    try:
        return {name: str(entry["label"]) for name, entry in read_json(path).items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} holds no labels ({type(error).__name__}: {error}). Write it as "
            '{"id": {"label": "..."}}, in UTF-8.'
        ) from error
