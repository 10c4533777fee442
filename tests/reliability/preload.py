"""Preload imports in the fork server. Must start no thread, because the process then forks."""

import gc
import importlib
import pkgutil

import numba.core.registry
import torch._dynamo  # noqa: F401  An optimiser imports it.

import kgdb

for package in ("api", "cli", "db", "inference", "pipeline", "serialization", "updating"):
    for module in pkgutil.walk_packages([f"{kgdb.__path__[0]}/{package}"], f"kgdb.{package}."):
        importlib.import_module(module.name)
numba.core.registry.cpu_target.target_context.refresh()
# Otherwise each fork would copy all these objects in its first collection.
gc.freeze()
