"""Loads a `Graph` from a loader, a file, a directory or an in-memory object."""

from kgdb.sources.dispatch import extra_triples, load
from kgdb.sources.loader_file import list_loader_names

__all__ = ["extra_triples", "list_loader_names", "load"]
