"""Chooses the `GraphStore` of a graph. No other module tells the kinds of stored graph apart."""

from collections.abc import Sequence
from typing import Any

from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database
from kgdb.db.stores.base import GraphStore
from kgdb.db.stores.imported.store import ImportedGraphStore
from kgdb.db.stores.live.selection import LiveGraphSelection
from kgdb.db.stores.live.store import LiveGraphStore
from kgdb.db.stores.managed import ManagedGraphStore, QuadSource
from kgdb.db.stores.rdf.reading import is_rdf_graph
from kgdb.db.stores.rdf.store import RdfGraphStore
from kgdb.graph import Graph, Statistics
from kgdb.graph.hierarchy import Hierarchy


def open_store(
    db: Database, name: str | None = None, *, selection: LiveGraphSelection | None = None
) -> GraphStore:
    """Open the graph that a user's options refer to.

    Args:
        db: The database.
        name: The graph's name. None means the only graph that kgdb loaded or, if there is none,
            the user's own graph.
        selection: A part of the user's own graph, which then goes by `name`.

    Raises:
        InputError: If `name` is None and kgdb has loaded several graphs.
    """
    if not selection:
        records = GRAPHS.read_records(db)
        if name is None and records:
            name = GRAPHS.select_record(db, None)["name"]
        if is_rdf_graph(db, name):
            return RdfGraphStore(db, name or db.database)
        # A name alone refers to a loaded graph, so a missing one must not mean the user's nodes.
        if name or records:
            return ImportedGraphStore(db, name or "")
    return LiveGraphStore(db, name or db.database, selection=selection)


def open_managed_store(db: Database, name: str) -> ManagedGraphStore[Any, Any]:
    """Open the graph that kgdb loaded under `name`, in the layout that its record states."""
    is_rdf = GRAPHS.read_records(db).get(name, {}).get("is_rdf")
    return RdfGraphStore(db, name) if is_rdf else ImportedGraphStore(db, name)


def open_store_for_model(db: Database, graph_name: str, locator: str) -> GraphStore:
    """Open the graph that a model is published onto. `locator` is that of the model's `Graph`."""
    if locator:
        return LiveGraphStore(db, graph_name, locator=locator)
    return open_managed_store(db, graph_name)


def open_store_for_graph(db: Database, graph: Graph) -> GraphStore:
    """Open the store that a graph in memory was read from or belongs in. Runs no query."""
    if graph.locator:
        return LiveGraphStore(db, graph.name, locator=graph.locator)
    return (RdfGraphStore if graph.prefixes else ImportedGraphStore)(db, graph.name)


def open_store_for_source(
    db: Database, name: str, source: Graph | QuadSource
) -> ManagedGraphStore[Any, Any]:
    """Open the store that can load `source` as the graph `name`. Runs no query."""
    return (RdfGraphStore if isinstance(source, QuadSource) else ImportedGraphStore)(db, name)


def read(
    db: Database,
    name: str | None = None,
    *,
    with_statistics: bool = True,
    properties: Sequence[str] = (),
    selection: LiveGraphSelection | None = None,
    plumbing: bool = False,
) -> Graph:
    """Read a graph with its reviews, and without predicted links.

    `name` and `selection` are arguments of `open_store`, the others of `GraphStore.read_graph`.
    """
    return open_store(db, name, selection=selection).read_graph(
        with_statistics=with_statistics, properties=properties, plumbing=plumbing
    )


def compute_statistics(db: Database, name: str | None = None) -> Statistics:
    """Compute `Graph.statistics` of the graph that `open_store` chooses for `name`."""
    return open_store(db, name).compute_statistics()


def read_hierarchy(
    db: Database,
    graph: str | None = None,
    *,
    instance_of: str | Sequence[str] = (),
    subclass_of: str | Sequence[str] = (),
    split: str | None = None,
) -> Hierarchy:
    """Read the hierarchy of a stored graph. The arguments are those of `kgdb.hierarchy`."""
    return open_store(db, graph).read_hierarchy(
        instance_of=instance_of, subclass_of=subclass_of, split=split
    )
