"""An on-disk cache of compiled kernels, keyed by a hash of everything that affects them.

Numba's own cache misses an edit to a helper in another file, can give two signatures the same file
when two processes write concurrently, fails if no directory is writable, and initializes the whole
compiler to load a kernel.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
from filelock import FileLock
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature

from kgdb.utils import paths, progress

CACHE_DIRECTORY = Path(numba.config.CACHE_DIR or paths.get_cache_directory()) / "kernels"
# Increment this with any change to the contents of the cache files.
CACHE_FORMAT_VERSION = 1
# Maximum wait for another process's compilation, in case that process is suspended.
LOCK_TIMEOUT_SECONDS = 120
_IMPORT_PATTERN = re.compile(r"^from (kgdb[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# The directory that contains the package `kgdb`.
_IMPORT_ROOT = Path(__file__).parents[__name__.count(".")]


def enable_disk_cache(dispatcher: Any) -> Any:
    """Make a numba dispatcher load from the cache, and compile in one process at a time.

    Returns:
        `dispatcher`, modified in place.
    """
    dispatcher._cache = kernel_cache = _KernelCache(dispatcher.py_func)
    load_or_compile = dispatcher.compile

    def compile_with_lock(signature: Any) -> Any:
        # Take numba's lock first: that is also the order when compiling one kernel compiles
        # another.
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):
                CACHE_DIRECTORY.mkdir(0o700, parents=True, exist_ok=True)
                stack.enter_context(
                    FileLock(CACHE_DIRECTORY / f"{kernel_cache.name}.lock", LOCK_TIMEOUT_SECONDS)
                )
            return load_or_compile(signature)

    dispatcher.compile = compile_with_lock
    return dispatcher


def is_cached(dispatcher: Any) -> bool:
    """Return whether any process has compiled and cached a signature of `dispatcher`."""
    return any(CACHE_DIRECTORY.glob(f"{dispatcher._cache.name}-*.kernel"))


def find_source_files(path: Path) -> set[Path]:
    """Find the source files that can affect the kernels defined in `path`.

    Returns:
        `path` and the files that it imports from `kgdb`. Imports are followed transitively through
        the modules of any package named `kernels`.
    """
    source_files, pending = {path}, [path]
    while pending:
        imported = set(_find_imported_files(pending.pop())) - source_files
        source_files |= imported
        pending += [imported_file for imported_file in imported if _is_kernel_module(imported_file)]
    return source_files


def _is_kernel_module(path: Path) -> bool:
    """Return whether `path` is a module under a `kernels` package, other than `__init__.py`."""
    return "kernels" in path.relative_to(_IMPORT_ROOT).parts and path.name != "__init__.py"


@cache
def _find_imported_files(path: Path) -> list[Path]:
    """Return the files under `_IMPORT_ROOT` that the module at `path` imports directly."""
    candidates = []
    for module, names in _IMPORT_PATTERN.findall(path.read_text("utf-8")):
        module_path = _IMPORT_ROOT.joinpath(*module.split("."))
        candidates += [module_path.with_suffix(".py"), module_path / "__init__.py"]
        candidates += [module_path / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [candidate for candidate in candidates if candidate.is_file()]


@cache
def _compute_fingerprint(path: Path) -> str:
    """Hash the source files of the kernel module `path`, numba's options and tool versions."""
    texts = sorted(source.read_bytes() for source in find_source_files(path))
    numba_options = [
        getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT", "DEBUGINFO_DEFAULT")
    ]
    return _compute_digest(
        CACHE_FORMAT_VERSION,
        texts,
        numba_options,
        sys.version,
        numba.__version__,
        llvmlite.__version__,
    )


def _compute_digest(*parts: object) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of `repr(parts)`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@cache
def _warn_unwritable(reason: str | None) -> None:
    """Report, once per `reason`, that the kernel cache directory cannot be written."""
    progress.note(
        f"Cannot cache compiled kernels in {CACHE_DIRECTORY}: {reason}. Each run compiles them "
        f"again until {'NUMBA_CACHE_DIR' if numba.config.CACHE_DIR else 'KGDB_CACHE'} names a "
        "writable directory."
    )


class _KernelCache(NullCache):  # type: ignore[misc]
    """Implements numba's cache interface with one file per signature and processor."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Hash the sources at import, since an upgrade may replace them while the process runs.
        fingerprint = _compute_fingerprint(Path(function.__code__.co_filename))
        digest = _compute_digest(fingerprint, function.__module__, function.__qualname__)
        self.name = f"{function.__name__}-{digest}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compilation for `signature`, or None if it is absent or unreadable."""
        try:
            parts = pickle.loads(self._get_cache_path(signature, context).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Compiled code needs only numba's allocator, not the rest of the compiler's setup.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write `compiled` to the cache atomically. A write failure only causes a warning."""
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"{self.name} cannot be cached: it embeds addresses of this process.")
        path = self._get_cache_path(signature, compiled.target_context)
        temporary_path = path.with_suffix(f".{uuid4().hex}")
        try:
            temporary_path.write_bytes(dumps(compiled._reduce()))
            temporary_path.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary_path.unlink()
            _warn_unwritable(error.strerror)

    def _get_cache_path(self, signature: Any, context: Any) -> Path:
        """Return the cache file of this kernel for `signature` and the target processor."""
        arguments, _ = normalize_signature(signature)
        processor = context.codegen().magic_tuple()
        digest = _compute_digest([*map(str, arguments)], processor)
        return CACHE_DIRECTORY / f"{self.name}-{digest}.kernel"
