"""The directories that kgdb uses, and file checksums."""

import hashlib
import os
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path, user_data_path


def get_bundled_directory(name: Literal["loaders", "cypher"]) -> Path:
    """Return the bundled data directory `name`, in a wheel or in a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_shipped" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def get_home_directory() -> Path:
    """Return `KGDB_HOME`, which holds the local database and named models."""
    return Path(os.environ.get("KGDB_HOME") or user_data_path("kgdb")).expanduser().absolute()


def get_cache_directory() -> Path:
    """Return `KGDB_CACHE`, which holds downloads and compiled kernels."""
    return Path(os.environ.get("KGDB_CACHE") or user_cache_path("kgdb")).expanduser().absolute()


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
