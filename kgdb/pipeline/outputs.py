"""The guard that every command passes an output file through, before it does any work.

Two rules apply. An output is never one of the command's inputs, by file identity. And an existing
file is replaced only if it is of the kind that the command writes, which also protects the inputs
whose paths are unknown: a saved model's attributes file, or a source that has since been moved.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kgdb.errors import InputError
from kgdb.formats.rdf.syntaxes import detect_from_extension
from kgdb.formats.tabular.directory import TABLE_SUFFIXES
from kgdb.formats.tabular.records import sample_rows
from kgdb.formats.tabular.schema import is_link_header
from kgdb.formats.tabular.text_files import is_json, strip_gz_suffix
from kgdb.formats.tabular.writers import check_table_destination
from kgdb.graph import Graph
from kgdb.serialization import model_directories
from kgdb.sources.dispatch import LOADER_PREFIX
from kgdb.sources.file_resolver import list_local_paths
from kgdb.sources.loader_file import (
    DIRECTORY_LOADER_NAME,
    get_shipped_loader_path,
    list_loader_names,
    read_loader,
)
from kgdb.utils import paths, progress

if TYPE_CHECKING:
    from kgdb.inference.trained_model import TrainedModel


def check_output(
    path: Path,
    inputs: Iterable[object],
    *,
    is_previous_output: Callable[[Path], bool] = lambda path: True,
    dry_run: bool = False,
) -> None:
    """Check that writing `path` loses no data.

    Args:
        path: The file that the command will write.
        inputs: The command's paths, loader names, origins and `Graph`s. Other values are ignored.
        is_previous_output: Whether an existing, non-empty file is an output of this command.
        dry_run: Whether to reject every existing file.

    Raises:
        InputError: `path` is an input, would be read as one, or must not be replaced.
    """
    for source in _list_input_paths(inputs):
        if _is_same_file(path, source):
            raise InputError(
                f"The output {path} would replace the input {source}. Choose another output path."
            )
        if _is_data_file(path) and _is_same_file(path.parent, source):
            raise InputError(
                f"The output {path} is in the source directory {source}, whose files are read as "
                "triples. Write it to another directory."
            )
    if dry_run and os.path.lexists(path):
        raise InputError(
            f"{path} exists, and a dry run replaces no file. Delete it or choose another path."
        )
    if os.path.isfile(path) and path.stat().st_size and not is_previous_output(path):  # noqa: PTH113
        raise InputError(
            f"{path} exists and is not a previous output of this command, so it may be an input "
            "or hold your edits. Delete it or choose another output path."
        )


def check_table_output(
    path: Path,
    inputs: Iterable[object],
    *,
    is_output_header: Callable[[Sequence[str]], bool] = is_link_header,
    dry_run: bool = False,
) -> None:
    """Run `check_output` for `write_table`. A previous output is recognised by its header.

    With `dry_run`, every existing file is rejected.
    """
    check_table_destination(path)
    is_table = partial(has_header, is_output_header=is_output_header)
    check_output(path, inputs, is_previous_output=is_table, dry_run=dry_run)


def list_model_inputs(
    trained_model: "TrainedModel", directory_or_name: str | os.PathLike[str]
) -> list[object]:
    """Return a saved model's source, the sources of its updates, and its own files."""
    directory = model_directories.find_model_directory(directory_or_name)
    files = [
        path
        for path in directory.iterdir()
        if model_directories.MODEL_FILE_PATTERN.fullmatch(path.name)
    ]
    origins = [change.origin for change in trained_model.changes]
    return [
        trained_model.holdout.source,
        *origins,
        directory / model_directories.MANIFEST_NAME,
        *files,
    ]


def has_marker(path: Path, marker: bytes) -> bool:
    """Whether `marker` occurs in the first kilobyte of an existing file."""
    with suppress(OSError), path.open("rb") as file:
        return marker in file.read(1024)
    return False


def has_header(path: Path, is_output_header: Callable[[Sequence[str]], bool]) -> bool:
    """Whether an existing file is a table whose header satisfies `is_output_header`."""
    with suppress(InputError), progress.use_listener(lambda event: None):
        return is_output_header([name for name in sample_rows(path)[0] if name])
    return False


def record_output(path: Path) -> None:
    """Record the checksum of a new output whose format has no marker, for `is_recorded_output`."""
    record_path = _get_record_path(path)
    # Without the record, the next run refuses to replace the file, which loses nothing.
    with suppress(OSError):
        record_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record_path.write_bytes(paths.compute_sha256(path).encode())


def is_recorded_output(path: Path) -> bool:
    """Whether an existing file is unchanged since `record_output(path)`."""
    with suppress(OSError):
        return _get_record_path(path).read_bytes() == paths.compute_sha256(path).encode()
    return False


def _get_record_path(path: Path) -> Path:
    """Return the file in kgdb's home directory that holds the checksum of the output `path`."""
    return (
        paths.get_home_directory()
        / "outputs"
        / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    )


def _list_input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Yield the paths of the files that `inputs` refer to, using a graph's origin."""
    for value in inputs:
        source = value.origin if isinstance(value, Graph) else value
        if isinstance(source, str | os.PathLike) and source != "":
            yield from _expand_source(os.fspath(source))


def _expand_source(source: str) -> list[Path]:
    """Yield the path itself, a directory's data files, and every file that a loader names."""
    name = source.removeprefix(LOADER_PREFIX).lower()
    path = (
        get_shipped_loader_path(name)
        if name in list_loader_names()
        else Path(os.path.expanduser(source))  # noqa: PTH111
    )
    input_paths = [path]
    # The reader reports an unreadable source. A saved model's source may no longer exist.
    with suppress(InputError, OSError, ValueError):
        if path.is_dir():
            input_paths += filter(_is_data_file, path.iterdir())
            path /= DIRECTORY_LOADER_NAME
        if path.suffix.lower() == ".toml" and path.is_file():
            input_paths += list_local_paths(read_loader(path).files, path.parent)
    return input_paths


def _is_data_file(path: Path) -> bool:
    """Whether a source directory's reader may take a file of this name as input."""
    is_table = strip_gz_suffix(path).suffix.lower() in TABLE_SUFFIXES
    return (
        is_table
        or is_json(path)
        or bool(detect_from_extension(path))
        or path.name == DIRECTORY_LOADER_NAME
    )


def _is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths refer to the same file.

    By inode where both exist, which covers hard links and case-insensitive file systems.
    """
    with suppress(OSError, ValueError):
        return first.samefile(second)
    with suppress(OSError, ValueError):
        return os.path.realpath(first) == os.path.realpath(second)
    return False
