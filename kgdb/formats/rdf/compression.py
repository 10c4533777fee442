"""Read a plain or compressed file as blocks of bytes."""

import codecs
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kgdb.errors import InputError
from kgdb.formats.decompression import COMPRESSIONS, open_bytes
from kgdb.formats.xml_validation import is_utf16

BLOCK_BYTES = 8 << 20
HEADER_BYTES = 16 << 10
_UNSUPPORTED_MAGIC_BYTES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd")

# Returns the bytes of a document, once per pass.
type BlockSource = Callable[[], Iterable[bytes]]


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without its compression suffix, if it has one."""
    return path.with_suffix("") if path.suffix.lower() in (*COMPRESSIONS, ".zst") else path


def read_blocks(
    path: Path,
    location: str,
    block_bytes: int = BLOCK_BYTES,
    on_progress: Callable[[int], None] = lambda _: None,
) -> Iterator[bytes]:
    """Yield the decompressed contents of a file, without a UTF-8 byte order mark.

    Args:
        path: The file.
        location: Its name in error messages.
        block_bytes: The maximum size of a block.
        on_progress: Receives the number of bytes read from disk, before decompression.

    Raises:
        InputError: If the file is unreadable, damaged, or a zip or Zstandard file.
    """
    # An import streams, so a dump may have any size.
    with open_bytes(path, location, max_size=math.inf, on_progress=on_progress) as stream:
        block = stream.read(block_bytes)
        if block.startswith(_UNSUPPORTED_MAGIC_BYTES):
            raise InputError(f"{location} is a zip or Zstandard file. Unpack it first.")
        block = block.removeprefix(codecs.BOM_UTF8)
        while block:
            yield block
            block = stream.read(block_bytes)


def read_header(path: Path, location: str) -> str:
    """Return the first `HEADER_BYTES` of the decompressed file as text."""
    header = next(read_blocks(path, location, HEADER_BYTES), b"")
    return header.decode("utf-16" if is_utf16(header) else "utf-8", "replace")
