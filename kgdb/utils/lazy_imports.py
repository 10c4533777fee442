"""Package exports that are imported on first use."""

import atexit
import gc
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from kgdb.utils import threads

_owns_process = False


def claim_process() -> None:
    """Declare that kgdb owns this process, which allows `gc.freeze` and hiding modules."""
    global _owns_process
    _owns_process = True
    atexit.register(_configure_final_collection)


def _configure_final_collection() -> None:
    """Skip the garbage collection at exit, unless Triton is loaded: it would report leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


def import_without_optional(name: str, optional_name: str) -> ModuleType:
    """Import the module `name`, hiding its optional dependency `optional_name` from it.

    Nothing is hidden in a host program, which may use the features that need the dependency.
    """
    if not _owns_process or optional_name in sys.modules:
        return import_module(name)
    sys.modules[optional_name] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        del sys.modules[optional_name]


def import_without_gc(name: str) -> ModuleType:
    """Import the module `name` with the garbage collector off, which saves a tenth of the time."""
    if name in sys.modules:
        return import_module(name)
    had_torch = "torch" in sys.modules
    if was_gc_enabled := gc.isenabled():
        gc.disable()
    try:
        with threads.set_openmp_environment():
            return import_module(name)
    finally:
        if _owns_process and not had_torch and "torch" in sys.modules:
            gc.freeze()
        if was_gc_enabled:
            gc.enable()


def create_lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for `package`. `modules` maps names to submodules."""

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_without_gc(f"{package}.{modules[name]}"), name)

    return get_attribute, lambda: sorted(modules)
