"""A model directory: private, checksummed files that one manifest lists, replaced atomically."""

import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import BaseFileLock, FileLock, Timeout
from polars.exceptions import PolarsError
from safetensors import SafetensorError

from kgdb.errors import InputError, format_suggestions
from kgdb.utils import paths
from kgdb.utils.atomic_files import STAGING_PREFIX

FORMAT_VERSION = 3
MANIFEST_NAME, LOCK_NAME, CHECKPOINT_DIRECTORY_NAME = "manifest.json", ".lock", ".checkpoint"
# The subdirectory of the checkpoint for an interrupted run's model, if a finished model exists.
INTERRUPTED_MODEL_DIRECTORY_NAME = "model"
MODEL_FILE_PATTERN = re.compile(r"\w+-[0-9a-f]{16}\.(json|safetensors)|\.partial-\w+")
HASHING_THREAD_COUNT = 4
# The exceptions from decoding a malformed file, or from building a model out of its contents.
MALFORMED_DATA_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError),
    *(SafetensorError, PolarsError),
)

# A file's bytes, whole or in chunks, or a function that writes them to a path.
FileContent = bytes | Iterable[bytes] | Callable[[Path], None]


def get_named_model_directory(name: str) -> Path:
    """Return the directory under KGDB_HOME in which `complete` saves the model `name`."""
    # Escaping a leading dot keeps a name such as ".." inside the models directory.
    return paths.get_home_directory() / "models" / re.sub(r"^\.", "%2E", quote(name, safe=""))


def find_model_directory(directory_or_name: str | os.PathLike[str]) -> Path:
    """Return the directory of a saved model, given its path or its name from `complete`.

    Raises:
        InputError: There is no such model. The message suggests similar names.
    """
    given_path, name = Path(directory_or_name).expanduser(), os.fspath(directory_or_name)
    for directory in (given_path, get_named_model_directory(name)):
        if (directory / MANIFEST_NAME).is_file():
            return directory
    if given_path.exists():
        raise InputError(
            f"{given_path} is no saved model: it has no {MANIFEST_NAME}. `kgdb train` makes one."
        )
    names = [
        unquote(path.parent.name)
        for path in paths.get_home_directory().glob(f"models/*/{MANIFEST_NAME}")
    ]
    sibling_paths = [str(path.parent) for path in given_path.parent.glob(f"*/{MANIFEST_NAME}")]
    raise InputError(
        f"There is no model {name!r}.{format_suggestions(name, names + sibling_paths)} Give the "
        "directory from `kgdb train --out`, or the name from `kgdb complete`."
    )


def check_writable(directory: Path) -> None:
    """Raise `InputError` unless `directory` is writable, and is new, empty or holds a model."""
    if directory.exists() and not (directory.is_dir() and _is_model_directory(directory)):
        raise InputError(
            f"{directory} exists and is no saved model. Choose a new or empty directory."
        )
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    )
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        raise InputError(
            f"Cannot save to {directory}: {existing_ancestor} is not a writable directory. "
            "Choose another."
        )


def _is_model_directory(directory: Path) -> bool:
    """Return whether `directory` holds a saved model, or no file other than kgdb's own."""
    names = {path.name for path in directory.iterdir()}
    model_files = {name for name in names if MODEL_FILE_PATTERN.fullmatch(name)}
    # The user may keep other files beside a model, but another program's manifest is rejected.
    return (bool(model_files) and MANIFEST_NAME in names) or names <= model_files | {
        LOCK_NAME,
        CHECKPOINT_DIRECTORY_NAME,
    }


def get_write_lock(directory: Path) -> BaseFileLock:
    """Return the reentrant lock that serializes the writers of `directory`."""
    check_writable(directory)
    return FileLock(directory.resolve() / LOCK_NAME, mode=0o600, is_singleton=True)


def check_not_training(directory: Path) -> None:
    """Raise `InputError` if a training run is about to replace the model in `directory`."""
    path = directory / CHECKPOINT_DIRECTORY_NAME / LOCK_NAME
    try:
        if path.exists():
            with FileLock(path, mode=0o600, timeout=0):
                pass
    except Timeout:
        raise InputError(
            f"Another run is training into {directory}, and its model would replace this update. "
            "Wait until it has finished."
        ) from None


def write_model_files(
    directory: Path,
    metadata: Mapping[str, Any],
    files: Mapping[str, FileContent],
    unchanged: Mapping[str, str] | None = None,
) -> None:
    """Save a model atomically.

    New files are written beside the old ones, under names that contain their checksums. The old
    model therefore stays complete until the manifest is replaced.

    Args:
        directory: The model directory. It is created if necessary.
        metadata: JSON fields to store in the manifest.
        files: The content of each file, by logical name.
        unchanged: The checksums of existing files to keep, by logical name. `files` overrides it.

    Raises:
        InputError: `directory` holds something other than a model, or the write failed.
    """
    check_writable(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)
        with get_write_lock(directory):
            # Staging files of a killed writer may occupy the disk space that this write needs.
            _remove_paths(directory.glob(f"{STAGING_PREFIX}*"))
            with tempfile.TemporaryDirectory(
                dir=directory, prefix=STAGING_PREFIX
            ) as staging_directory:
                checksums = {
                    name: _stage_file(Path(staging_directory, name), files[name]) for name in files
                }
                checksums = {**(unchanged or {}), **checksums}
                manifest = {"format": FORMAT_VERSION, **metadata, "files": checksums}
                text = json.dumps(
                    manifest | {"checksum": _compute_manifest_checksum(manifest)}, indent=1
                )
                _stage_file(Path(staging_directory, MANIFEST_NAME), text.encode())
                stored_paths = {
                    name: directory / _get_stored_name(name, checksums[name]) for name in files
                }
                for name, path in (
                    stored_paths | {MANIFEST_NAME: directory / MANIFEST_NAME}
                ).items():
                    Path(staging_directory, name).replace(path)
            remove_stale_files(directory)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot save to {directory}: {cause}. Any model there is unchanged."
        ) from error


def remove_stale_files(directory: Path) -> None:
    """Remove the files of older models and killed writers. Requires the lock and a manifest."""
    checksums = json.loads(_read_manifest(directory))["files"]
    model_files = {
        path.name for path in directory.iterdir() if MODEL_FILE_PATTERN.fullmatch(path.name)
    }
    _remove_paths(
        directory / name
        for name in model_files - {_get_stored_name(name, checksums[name]) for name in checksums}
    )


def _stage_file(path: Path, content: FileContent) -> str:
    """Write `content` to `path`, flush it to disk, and return its SHA-256 checksum."""
    if callable(content):
        content(path)
    else:
        with path.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
    secure_file(path)
    return paths.compute_sha256(path)


def secure_file(path: Path) -> None:
    """Restrict a file to its owner, and flush it to disk."""
    path.chmod(0o600)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _remove_paths(stale_paths: Iterable[Path]) -> None:
    """Delete files and directory trees, ignoring `OSError`."""
    for path in list(stale_paths):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def read_model_files[T](
    directory: Path, build: Callable[[dict[str, Any], dict[str, Path]], T]
) -> T:
    """Verify a saved model's checksums, and build an object from its files.

    Takes no lock: if a writer replaces the model meanwhile, the read is retried.

    Args:
        directory: The model directory.
        build: Receives the manifest and each file's path by logical name. Any of
            `MALFORMED_DATA_ERRORS` that it raises is reported as a damaged model.

    Returns:
        The result of `build`.

    Raises:
        InputError: The model is unreadable or damaged, or has a newer format.
    """
    while True:
        text = _read_manifest(directory)
        try:
            return _verify_and_build(directory, text, build)
        except InputError:
            # A writer may have replaced the model meanwhile, and removed these files.
            if _read_manifest(directory) == text:
                raise


def _read_manifest(directory: Path) -> bytes:
    with _translate_read_errors(directory, f"{MANIFEST_NAME} cannot be parsed"):
        return _require_regular_file(directory / MANIFEST_NAME).read_bytes()


def _verify_and_build[T](
    directory: Path, text: bytes, build: Callable[[dict[str, Any], dict[str, Path]], T]
) -> T:
    """Check the manifest `text` and all checksums, and return `build(manifest, paths by name)`."""
    with _translate_read_errors(directory, f"{MANIFEST_NAME} cannot be parsed"):
        manifest = json.loads(text)
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(
                f"The model in {directory} has format {manifest['format']}, and this kgdb reads "
                f"formats up to {FORMAT_VERSION}. Upgrade kgdb."
            )
        if manifest.pop("checksum") != _compute_manifest_checksum(manifest):
            raise _create_damaged_error(directory, f"{MANIFEST_NAME} has changed")
        checksums = manifest["files"]
        files = {
            name: _require_regular_file(directory / _get_stored_name(name, checksums[name]))
            for name in checksums
        }
        with ThreadPoolExecutor(HASHING_THREAD_COUNT) as pool:
            for name, digest in zip(
                files, pool.map(paths.compute_sha256, files.values()), strict=True
            ):
                if digest != checksums[name]:
                    raise _create_damaged_error(directory, f"{files[name].name} has changed")
    with _translate_read_errors(directory, "its parts do not fit together"):
        return build(manifest, files)


@contextmanager
def _translate_read_errors(directory: Path, reason: str) -> Iterator[None]:
    """Convert read errors to `InputError`. `reason` describes malformed data."""
    try:
        yield
    except FileNotFoundError as error:
        raise _create_damaged_error(
            directory, f"{Path(error.filename or 'a file').name} is missing"
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read the model in {directory}: {error.strerror}.") from error
    except MALFORMED_DATA_ERRORS as error:
        raise _create_damaged_error(directory, reason) from error


def _require_regular_file(path: Path) -> Path:
    """Return `path` if it is a regular file. Reading a pipe or a device could block forever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise _create_damaged_error(path.parent, f"{path.name} is no ordinary file")
    return path


def _create_damaged_error(directory: Path, reason: str) -> InputError:
    return InputError(
        f"The model in {directory} is damaged: {reason}. Copy it again, or train again."
    )


def _get_stored_name(name: str, checksum: str) -> str:
    """Return the file name `name` with 16 digits of `checksum` appended to its stem."""
    return Path(name).with_stem(f"{Path(name).stem}-{checksum[:16]}").name


def _compute_manifest_checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
