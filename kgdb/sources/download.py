"""Downloads a file with progress reporting, and extracts one member of an archive."""

import errno
import shutil
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

from kgdb.errors import InputError, strip_credentials
from kgdb.formats.decompression import (
    DECOMPRESSION_ERRORS,
    MAX_DECOMPRESSED_BYTES,
    check_size,
    open_bytes,
)
from kgdb.utils import progress

CHUNK_BYTES = 1 << 16
TIMEOUT_SECONDS = 30


class _PoochProgressAdapter:
    """Adapts a `progress.Task` to pooch's progress bar interface."""

    def __init__(self, task: progress.Task) -> None:
        self.task = task
        self.total = 0

    def update(self, byte_count: int) -> None:
        self.task.total = self.total or None
        # pooch counts the last chunk as a full one.
        self.task.update(min(self.task.done + byte_count, self.total or float("inf")))

    def reset(self) -> None:
        """Do nothing. pooch resets and refills its bar at the end, which a task does not need."""

    close = reset


class _SizeLimitedWriter:
    """Enforces the size limit while writing, since a server may exceed its Content-Length."""

    def __init__(self, file: IO[bytes], progress_bar: _PoochProgressAdapter, source: str) -> None:
        self._file, self._progress_bar, self._source = file, progress_bar, source
        self.flush = file.flush

    def write(self, chunk: bytes) -> None:
        """Write `chunk`, or raise `InputError` if the actual or declared size exceeds the limit."""
        size = max(self._file.tell() + len(chunk), self._progress_bar.total)
        check_size(self._source, size, max_size=MAX_DECOMPRESSED_BYTES)
        self._file.write(chunk)


def download_file(url: str, target: Path, *, remedy: str) -> None:
    """Download `url` to the file `target`.

    Args:
        url: An HTTP or HTTPS address. Its credentials appear in no message.
        target: The file to write.
        remedy: A sentence to append to the error message.

    Raises:
        InputError: The request fails, or the response exceeds the size limit.
    """
    import pooch

    source = strip_credentials(url)
    with progress.task(f"Downloading {PurePosixPath(source).name}") as task:
        # pooch.retrieve would log to stderr, and can verify only an archive, not its members.
        progress_bar = _PoochProgressAdapter(task)
        downloader = pooch.HTTPDownloader(progress_bar, CHUNK_BYTES, timeout=TIMEOUT_SECONDS)
        try:
            with target.open("wb") as file:
                downloader(url, _SizeLimitedWriter(file, progress_bar, source), None)
            return
        except (OSError, ValueError) as error:  # The base classes of the errors of `requests`.
            response = getattr(error, "response", None)
            cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
            cause = getattr(error, "strerror", None) or cause
    # Not chained, because the library's errors contain the URL with its password.
    raise InputError(
        f"Cannot download {source} ({cause}). Check the connection and try again. {remedy}"
    )


def extract_member(archive: Path, member: str, target: Path, *, source: str) -> None:
    """Copy one member of an archive to `target`. Paths stored in the archive are never written.

    Args:
        archive: A zip or tar file.
        member: The trailing path components of exactly one member.
        target: The file to write.
        source: The archive's name in error messages.

    Raises:
        InputError: The archive is corrupt, or the member is missing, ambiguous or too large.
    """
    copy_member = _copy_zip_member if zipfile.is_zipfile(archive) else _copy_tar_member
    try:
        with target.open("wb") as file:
            copy_member(archive, member, file, source)
    # zipfile raises the last two for encrypted members, unknown methods and badly encoded names.
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        *DECOMPRESSION_ERRORS,
        RuntimeError,
        ValueError,
    ) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise InputError(
            f"{source} is not a valid tar or zip archive. Try again, or correct the URL."
        ) from error


def _copy_zip_member(archive: Path, member: str, file: IO[bytes], source: str) -> None:
    """Copy the one entry of a ZIP `archive` that matches `member` to `file`."""
    with zipfile.ZipFile(archive) as zip_file:
        entry = zip_file.getinfo(_find_unique_member(zip_file.namelist(), member, source))
        _check_member_size(entry.file_size, archive, f"{member} in {source}")
        shutil.copyfileobj(zip_file.open(entry), file)


def _copy_tar_member(archive: Path, member: str, file: IO[bytes], source: str) -> None:
    """Copy the one entry of a tar `archive` that matches `member` to `file`, in a single pass."""
    names = []
    with open_bytes(archive, source) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in filter(tarfile.TarInfo.isfile, tar):
            names.append(entry.name)
            if _matches_member(entry.name, member) and (content := tar.extractfile(entry)):
                _check_member_size(entry.size, archive, f"{member} in {source}")
                shutil.copyfileobj(content, file)
    _find_unique_member(names, member, source)


def _check_member_size(size: int, archive: Path, location: str) -> None:
    """Raise `InputError` if `size` bytes exceed the limit, absolute or relative to `archive`."""
    check_size(
        location, size, compressed_size=archive.stat().st_size, max_size=MAX_DECOMPRESSED_BYTES
    )


def _matches_member(name: str, member: str) -> bool:
    """Return whether the archive path `name` ends with the path components of `member`."""
    return f"/{name}".endswith(f"/{member}")


def _find_unique_member(names: list[str], member: str, source: str) -> str:
    """Return the only one of `names` that matches `member`, or raise `InputError`."""
    matches = [name for name in names if _matches_member(name, member)]
    if len(matches) != 1:
        raise InputError(
            f"{source} contains {len(matches)} files called {member}. In the loader file, set "
            f"member to one of: {', '.join(names[:20])}."
        )
    return matches[0]
