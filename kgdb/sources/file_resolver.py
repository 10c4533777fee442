"""Resolves a loader's entries to local files: beside it, under KGDB_DATA, cached or downloaded."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kgdb.errors import InputError, strip_credentials
from kgdb.formats.decompression import open_bytes
from kgdb.formats.tabular.text_files import resolve_gzipped_path
from kgdb.sources.download import CHUNK_BYTES, download_file, extract_member
from kgdb.sources.loader_file import FileEntry
from kgdb.utils import paths


def resolve_files(entries: Sequence[FileEntry], loader_directory: Path) -> dict[FileEntry, Path]:
    """Return a verified local file for each entry. Each URL is downloaded at most once.

    Args:
        entries: Entries of one loader file.
        loader_directory: The base of the relative paths of entries without a URL.

    Raises:
        InputError: A download fails, or a file has the wrong checksum or line count.
    """
    local_paths = {}
    pending_by_url = defaultdict(list)
    for entry in entries:
        if entry.url:
            path = _find_in_data_directory(entry)
        else:
            path = resolve_gzipped_path(loader_directory / entry.path)
        if path is None:
            local_paths[entry] = cache_path = _get_cache_path(entry)
            if not cache_path.is_file() or _find_mismatch(entry, cache_path):
                pending_by_url[str(entry.url)].append(entry)
        elif mismatch := _find_mismatch(entry, path):
            raise InputError(
                f"{path} is not the file that the loader describes: {mismatch}. "
                "Restore it, or load it by its own path."
            )
        else:
            local_paths[entry] = path
    for url, pending_entries in pending_by_url.items():
        _download_to_cache(url, pending_entries)
    return local_paths


def list_local_paths(entries: Sequence[FileEntry], loader_directory: Path) -> list[Path]:
    """Return the paths that `resolve_files` would, without verifying or downloading any file."""
    return [
        _find_in_data_directory(entry) or _get_cache_path(entry)
        if entry.url
        else resolve_gzipped_path(loader_directory / entry.path)
        for entry in entries
    ]


def _find_in_data_directory(entry: FileEntry) -> Path | None:
    """Return the file of `entry` under $KGDB_DATA, gzipped or not, or None if there is none."""
    if not (setting := os.environ.get("KGDB_DATA")):
        return None
    data_directory = Path(setting).expanduser()
    if not data_directory.is_dir():
        raise InputError(f"KGDB_DATA is {setting}, which is not a directory. Correct or unset it.")
    path = resolve_gzipped_path(data_directory / entry.path)
    return path if path.is_file() else None


def _get_cache_path(entry: FileEntry) -> Path:
    """Return the path of `entry` in the download cache, keyed by its URL and archive member."""
    # Keyed by URL, so that datasets share their label files and no two loaders collide.
    key = hashlib.sha256(f"{entry.url}\n{entry.member}".encode()).hexdigest()[:16]
    return paths.get_cache_directory() / "data" / key / Path(entry.path).name


def _download_to_cache(url: str, entries: Sequence[FileEntry]) -> None:
    """Download and verify the entries of one URL. No file is cached until all are verified."""
    cache_directory = paths.get_cache_directory() / "data"
    source = strip_credentials(url)
    remedy = f"Or put the file at {entries[0].path} in a directory, and set KGDB_DATA to it."
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache_directory, prefix="partial-") as staging_directory:
            download_path = Path(staging_directory, "download")
            download_file(url, download_path, remedy=remedy)
            staged_paths = {}
            for index, entry in enumerate(entries):
                path = Path(staging_directory, str(index)) if entry.member else download_path
                if entry.member:
                    extract_member(download_path, entry.member, path, source=source)
                if mismatch := _find_mismatch(entry, path):
                    raise InputError(
                        f"{entry.member or 'The file'} from {source} is not what the loader "
                        f"describes: {mismatch}. Nothing was cached. Try again. {remedy}"
                    )
                staged_paths[_get_cache_path(entry)] = path
            for cache_path, path in staged_paths.items():
                cache_path.parent.mkdir(exist_ok=True)
                path.replace(cache_path)
    except OSError as error:
        raise InputError(
            f"Cannot write to {cache_directory}: {error.strerror}. Set KGDB_CACHE to a writable "
            "directory with free space."
        ) from error


def _find_mismatch(entry: FileEntry, path: Path) -> str | None:
    """Describe how the file differs from the entry's `sha256` or `lines`, or return None."""
    if entry.sha256 is not None:
        with open_bytes(path) as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if digest != entry.sha256.lower():
            return f"its SHA-256 checksum is {digest}, not {entry.sha256}"
    if entry.lines is not None:
        with open_bytes(path) as stream:
            line_count, last_byte = 0, b"\n"
            while chunk := stream.read(CHUNK_BYTES):
                line_count, last_byte = line_count + chunk.count(b"\n"), chunk[-1:]
            line_count += last_byte != b"\n"
        if line_count != entry.lines:
            return f"it has {line_count:,} lines, not {entry.lines:,}"
    return None
