"""Atomic file replacement: readers see the old content or the new, never a partial write."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING_PREFIX = ".partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    The temporary file has the same name as `path`, in a private sibling directory. A writer can
    therefore select its format by the suffix, and the file gets the usual permissions.

    Raises:
        OSError: The parent directory is missing or read-only, or `path` cannot be replaced.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=STAGING_PREFIX) as staging_directory:
        temporary_path = Path(staging_directory, path.name)
        yield temporary_path
        temporary_path.replace(path)
