"""Opening of plain and compressed files, with limits on the size and the compression ratio."""

import bz2
import gzip
import io
import lzma
import math
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kgdb.errors import InputError

MAX_DECOMPRESSED_BYTES = 16 << 30
# Triples compress by a factor of 5 to 50. The ratio limit applies beyond a base allowance of
# decompressed bytes, and a file that exceeds it is probably a decompression bomb.
MAX_COMPRESSION_RATIO, BASE_DECOMPRESSED_BYTES = 300, 32 << 20


class Compression(NamedTuple):
    """A compression format: its name, a regular expression for its magic bytes, and its opener."""

    name: str
    magic_pattern: bytes
    open: Callable[..., Any]


COMPRESSIONS = {
    ".gz": Compression("gzip", rb"\x1f\x8b", gzip.open),
    ".bz2": Compression("bzip2", rb"BZh\d(1AY&SY|\x17rE8P)", bz2.open),
    ".xz": Compression("xz", rb"\xfd7zXZ", lzma.open),
}
DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


def format_size(size: float) -> str:
    """Format `size` bytes in GiB or MiB."""
    return f"{size / 2**30:.3g} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def check_size(
    location: object, size: int, *, compressed_size: float = math.inf, max_size: float
) -> None:
    """Raise `InputError` if decompressed data exceeds a limit.

    Args:
        location: The data's description in messages.
        size: The number of decompressed bytes.
        compressed_size: The number of bytes that they were decompressed from. The default disables
            the check of `MAX_COMPRESSION_RATIO`.
        max_size: The limit on `size`.
    """
    if size > max_size:
        raise InputError(
            f"{location} holds more than the limit of {format_size(max_size)}. Split it."
        )
    if size > BASE_DECOMPRESSED_BYTES + MAX_COMPRESSION_RATIO * compressed_size:
        raise InputError(
            f"{location} expands more than {MAX_COMPRESSION_RATIO} times, which is the limit. "
            "Unpack it first."
        )


class _CountingReader(io.RawIOBase):
    """A stream wrapper that passes the cumulative number of bytes read to `on_read`."""

    def __init__(self, stream: io.BufferedIOBase, on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read, self.byte_count = stream, on_read, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Read into `buffer`, pass the total byte count to `on_read`, and return the size read."""
        size = self._stream.readinto(buffer)
        self.byte_count += size
        self._on_read(self.byte_count)
        return size


@contextmanager
def open_bytes(
    path: Path,
    location: object = None,
    *,
    max_size: float | None = None,
    on_progress: Callable[[int], None] = lambda _: None,
) -> Iterator[io.BufferedReader]:
    """Open a file for reading, and decompress it if its magic bytes match one of `COMPRESSIONS`.

    Args:
        path: The file.
        location: The file's description in messages. Defaults to `path`.
        max_size: The limit on decompressed bytes. Defaults to `MAX_DECOMPRESSED_BYTES`.
        on_progress: Receives the cumulative number of bytes read from the file itself.

    Yields:
        The decompressed stream.

    Raises:
        InputError: The file is unreadable or corrupt, or exceeds a limit.
    """
    location, max_size, compression_name = location or path, max_size or MAX_DECOMPRESSED_BYTES, ""
    try:
        with path.open("rb") as file:
            check_size(location, path.stat().st_size, max_size=max_size)
            stream = raw_stream = _CountingReader(file, lambda _: None)
            for name, magic_pattern, opener in COMPRESSIONS.values():
                if re.match(magic_pattern, file.peek(10)):
                    compression_name, stream = name, opener(raw_stream)

            def check_limits(size: int) -> None:
                """Check the decompressed `size`, and report the compressed bytes read."""
                # Using the bytes consumed so far, not the file size, rejects a large bomb early.
                check_size(location, size, compressed_size=raw_stream.byte_count, max_size=max_size)
                on_progress(raw_stream.byte_count)

            yield io.BufferedReader(_CountingReader(stream, check_limits))  # type: ignore[arg-type]
    except DECOMPRESSION_ERRORS as error:
        if (reason := getattr(error, "strerror", None)) or not compression_name:
            # The chained exception would show the path, which may be a URL with a password.
            raise InputError(
                f"Cannot read {location}: {reason or error}. Check the path and its permissions."
            ) from None
        raise InputError(
            f"{location} is a damaged {compression_name} file ({error}). Get a new copy."
        ) from error
