"""Classification and reading of the files in a dataset directory."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kgdb.errors import InputError
from kgdb.formats.tabular import naming
from kgdb.formats.tabular.graph_tables import GraphTables
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.location import PARQUET_SUFFIX, WORKBOOK_SUFFIXES
from kgdb.formats.tabular.schema import SPLIT_NAMES, TRIPLE_HEADER_HINT, find_triple_columns
from kgdb.formats.tabular.table_options import TableOptions
from kgdb.formats.tabular.text_files import is_json, strip_gz_suffix
from kgdb.formats.tabular.triples import read_edge_table
from kgdb.formats.tabular.unsupported_formats import detect_format_by_suffix
from kgdb.utils import progress

MAX_LISTED_PATHS, MAX_SCANNED_PATHS = 10, 10_000
TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".psv", ".tab", ".triples")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, PARQUET_SUFFIX, *WORKBOOK_SUFFIXES)
STANDALONE_SUFFIXES = (".graphml", ".obo", ".jsonl", ".ndjson", ".sif", ".dat", ".edges", ".mtx")
LABEL_STEM_PATTERN = re.compile(r"(entity|relation)2(text|name)")
DOCUMENTATION_STEM_PATTERN = re.compile(r"readme|licen[cs]e|notice|changelog")
SPLIT_STEM_PATTERN = re.compile(
    rf"(?P<prefix>.*[-_. ])?(?P<split>{'|'.join(SPLIT_NAMES)})"
    r"([-_]?(triples|set|data))?(?P<false>[-_]neg(atives)?)?"
)


def list_data_files(directory: Path) -> list[Path]:
    """List the files that may contain triples, including RDF and Arrow files."""
    return [
        path for path in list_visible_paths(directory) if path.is_file() and _has_data_name(path)
    ]


def _has_data_name(path: Path) -> bool:
    """Return whether the name of `path` is that of a file of triples."""
    return (
        not LABEL_STEM_PATTERN.fullmatch(_get_stem(path))
        and not _is_attribute_file(path)
        and not DOCUMENTATION_STEM_PATTERN.match(_get_stem(path))
        and (
            strip_gz_suffix(path).suffix.lower() in TABLE_SUFFIXES
            or _get_stem(path) in SPLIT_NAMES
            or detect_format_by_suffix(path) in ("RDF", "Arrow")
        )
    )


def note_unread_subdirectories(directory: Path) -> None:
    """Emit a note that names the data files below `directory`, which no reader of it opens.

    They are not read, as they are as often backups and earlier results as more of the data.
    """

    def walk_files() -> Iterator[Path]:
        """Yield the paths of the visible files in all subdirectories, relative to `directory`."""
        for parent, subdirectories, names in os.walk(directory):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            if (relative_parent := Path(parent).relative_to(directory)).parts:
                yield from (relative_parent / name for name in sorted(names) if name[0] not in ".~")

    scanned_paths = islice(walk_files(), MAX_SCANNED_PATHS)
    if paths := [
        path for path in scanned_paths if _has_data_name(path) or _has_standalone_name(path)
    ]:
        progress.note(
            f"{directory}: did not read {_format_paths(paths)}, as subdirectories are not read. To "
            "include a file, move it up or list it in a loader file."
        )


def note_unread_graph_files(directory: Path) -> None:
    """Emit a note that names the files of `directory` that are read only by themselves."""
    paths = [
        Path(path.name)
        for path in list_visible_paths(directory)
        if _has_standalone_name(path) and path.is_file()
    ]
    if paths:
        progress.note(f"{directory}: did not read {_format_paths(paths)}. Give each as a source.")


def _has_standalone_name(path: Path) -> bool:
    """Return whether `path` has one of `STANDALONE_SUFFIXES` and no reserved stem."""
    is_side_file = _is_attribute_file(path) or LABEL_STEM_PATTERN.fullmatch(_get_stem(path))
    return strip_gz_suffix(path).suffix.lower() in STANDALONE_SUFFIXES and not (
        is_side_file or _has_data_name(path)
    )


def _format_paths(paths: list[Path]) -> str:
    """List the first `MAX_LISTED_PATHS` of `paths`, and count the others."""
    names = ", ".join(path.as_posix() for path in paths[:MAX_LISTED_PATHS])
    remainder = len(paths) - MAX_LISTED_PATHS
    return f"{names} and {remainder:,} more" if remainder > 0 else names


def list_table_files(directory: Path) -> list[Path]:
    """List the tables of a relational export, including attributes.csv and licences.csv."""
    return [
        path
        for path in list_visible_paths(directory)
        if path.is_file()
        and (suffix := strip_gz_suffix(path).suffix.lower()) in TABLE_SUFFIXES
        and not (suffix == ".txt" and DOCUMENTATION_STEM_PATTERN.match(_get_stem(path)))
    ]


def list_triple_files(directory: Path) -> list[Path]:
    """List the files from which `read_directory` reads triples."""
    paths = list_data_files(directory)
    split_files = match_unique_split_files(paths)
    return list(split_files) if ("train", True) in split_files.values() else paths


def find_label_files(directory: Path) -> dict[str, Path]:
    """Return the label files in `directory`, keyed by "entity" or "relation"."""
    return {
        match[1]: path
        for path in list_visible_paths(directory)
        if (match := LABEL_STEM_PATTERN.fullmatch(_get_stem(path)))
    }


def list_attribute_files(directory: Path) -> list[Path]:
    """List the tables and JSON files in `directory` whose stem is "attributes"."""
    return list(filter(_is_attribute_file, list_visible_paths(directory)))


def _is_attribute_file(path: Path) -> bool:
    """Return whether `path` is a table or a JSON file whose stem is "attributes"."""
    is_readable = strip_gz_suffix(path).suffix.lower() in TABLE_SUFFIXES or is_json(path)
    return _get_stem(path) == "attributes" and is_readable


def read_directory(
    directory: Path, options: TableOptions, input_shard: InputShard | None = None
) -> GraphTables:
    """Read the triple files of a directory.

    Files named after a split are read into that split. Without a train file, all remaining data
    files are read as training triples, and those of pairs each get their name as the relation.

    Args:
        directory: The dataset directory.
        options: How to read each file.
        input_shard: Selects the lines that this worker reads. None reads all lines.

    Raises:
        InputError: There is no training file, two files name one split, or a file is invalid.
    """
    paths = list_data_files(directory)
    split_files = match_unique_split_files(paths)
    other_paths = [path for path in paths if path not in split_files]
    train_paths = [path for path in split_files if split_files[path] == ("train", True)]
    if train_paths and other_paths:
        names = ", ".join(path.name for path in other_paths)
        progress.note(f"{directory}: read the files named after splits, and not {names}.")
    if not (train_paths := train_paths or other_paths):
        entries = [
            Path(path.name)
            for path in list_visible_paths(directory)
            if path not in paths and not DOCUMENTATION_STEM_PATTERN.match(_get_stem(path))
        ]
        raise InputError(
            f"{directory} has no file of training triples ({', '.join(TABLE_SUFFIXES)}). "
            + (
                f"Give one of its directories or files: {_format_paths(entries)}."
                if entries
                else "Add one."
            )
        )
    relations = {
        path: naming.strip_numeric_suffix(strip_gz_suffix(path).stem) for path in train_paths
    }
    has_several_relations = len(set(relations.values())) > 1 and not split_files
    parts = {
        path: read_edge_table(
            path,
            replace(options, default_relation=relation if has_several_relations else None),
            input_shard,
        )
        for path, relation in relations.items()
    }
    # A held-out file is too small a sample to check.
    options = replace(options, sibling_header=parts[train_paths[0]].header)
    for path, split_and_truth in split_files.items():
        if path not in parts:
            parts[path] = read_edge_table(path, options, input_shard).with_split(*split_and_truth)
    _check_pair_files(parts)
    note_unread_graph_files(directory)
    return GraphTables.concat(parts.values())


def _check_pair_files(parts: dict[Path, GraphTables]) -> None:
    """Reject two unnamed columns beside files of triples, where they are usually ids and labels."""
    if any(part.has_relations for part in parts.values()):
        for path, part in parts.items():
            if not (part.has_relations or len(find_triple_columns(part.header)) > 1):
                raise InputError(
                    f"{path} has no column of relations, unlike other files in its directory. If "
                    "it holds no edges, move it. If it holds pairs, name its columns head and "
                    f"tail. Otherwise: {TRIPLE_HEADER_HINT}"
                )


def match_split_files(paths: Iterable[Path]) -> dict[Path, tuple[str, bool]]:
    """Map each of `paths` that is named after a split to (split, whether its triples are true)."""
    matches = {
        path: match for path in paths if (match := SPLIT_STEM_PATTERN.fullmatch(_get_stem(path)))
    }
    # blood_test.csv is a split only if blood_train.csv exists too.
    prefixes = {
        match["prefix"] for match in matches.values() if SPLIT_NAMES[match["split"]] == "train"
    }
    prefixes = {None} if None in prefixes else {None, *prefixes}
    return {
        path: (SPLIT_NAMES[match["split"]], not match["false"])
        for path, match in matches.items()
        if match["prefix"] in prefixes
    }


def match_unique_split_files(paths: list[Path]) -> dict[Path, tuple[str, bool]]:
    """Return `match_split_files(paths)`, with at most one file per split and truth value."""
    files: dict[tuple[str, bool], Path] = {}
    for path, split_and_truth in match_split_files(paths).items():
        if files.setdefault(split_and_truth, path) != path:
            raise InputError(
                f"{path.parent} has two {split_and_truth[0]} files, {files[split_and_truth].name} "
                f"and {path.name}. Remove one, or list the files in a loader file."
            )
    return {path: split_and_truth for split_and_truth, path in files.items()}


def list_visible_paths(directory: Path) -> list[Path]:
    """List the sorted entries of `directory`, except dotfiles and Office lock files."""
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(
            f"Cannot list {directory}: {error.strerror}. Check its permissions."
        ) from error


def _get_stem(path: Path) -> str:
    """Return the lower-case filename of `path` without ".gz" and without its extension."""
    return strip_gz_suffix(path).stem.lower()
