"""Neo4j access: the local server, graph stores, publishing and queries.

Names are imported on first use, so that `kgdb db status` loads neither the driver nor polars.
"""

from typing import TYPE_CHECKING

from kgdb.utils.lazy_imports import create_lazy_exports

if TYPE_CHECKING:
    from kgdb.db.address import DatabaseAddress as DatabaseAddress
    from kgdb.db.address import is_address as is_address
    from kgdb.db.catalog import GraphInfo as GraphInfo
    from kgdb.db.catalog import ModelInfo as ModelInfo
    from kgdb.db.catalog import list_graphs as list_graphs
    from kgdb.db.catalog import list_published_models as list_published_models
    from kgdb.db.connection import Database as Database
    from kgdb.db.connection import ReadOnlyError as ReadOnlyError
    from kgdb.db.connection import connect as connect
    from kgdb.db.cypher import NamedQuery as NamedQuery
    from kgdb.db.cypher import list_named_queries as list_named_queries
    from kgdb.db.graph_unloading import UnloadReport as UnloadReport
    from kgdb.db.graph_unloading import unload as unload
    from kgdb.db.publishing.publication import Publication as Publication
    from kgdb.db.publishing.publisher import PublishReport as PublishReport
    from kgdb.db.publishing.publisher import preview_publish as preview_publish
    from kgdb.db.publishing.publisher import publish as publish
    from kgdb.db.publishing.unpublishing import UnpublishReport as UnpublishReport
    from kgdb.db.publishing.unpublishing import unpublish as unpublish
    from kgdb.db.queries.execution import is_write_query as is_write_query
    from kgdb.db.queries.execution import query as query
    from kgdb.db.queries.published_graph import PublishedGraph as PublishedGraph
    from kgdb.db.server.local_server import LocalServer as LocalServer
    from kgdb.db.stores.base import GraphStore as GraphStore
    from kgdb.db.stores.factory import compute_statistics as compute_statistics
    from kgdb.db.stores.factory import open_managed_store as open_managed_store
    from kgdb.db.stores.factory import open_store as open_store
    from kgdb.db.stores.factory import open_store_for_graph as open_store_for_graph
    from kgdb.db.stores.factory import open_store_for_model as open_store_for_model
    from kgdb.db.stores.factory import open_store_for_source as open_store_for_source
    from kgdb.db.stores.factory import read as read
    from kgdb.db.stores.factory import read_hierarchy as read_hierarchy
    from kgdb.db.stores.imported.loading import LoadReport as LoadReport
    from kgdb.db.stores.imported.loading import load as load
    from kgdb.db.stores.live.selection import LiveGraphSelection as LiveGraphSelection
    from kgdb.db.stores.managed import GraphDelta as GraphDelta
    from kgdb.db.stores.managed import ManagedGraphStore as ManagedGraphStore
    from kgdb.db.stores.managed import QuadSource as QuadSource

_MODULES = {
    "Database": "connection",
    "DatabaseAddress": "address",
    "GraphDelta": "stores.managed",
    "GraphInfo": "catalog",
    "GraphStore": "stores.base",
    "LiveGraphSelection": "stores.live.selection",
    "LoadReport": "stores.imported.loading",
    "LocalServer": "server.local_server",
    "ManagedGraphStore": "stores.managed",
    "ModelInfo": "catalog",
    "NamedQuery": "cypher",
    "Publication": "publishing.publication",
    "PublishReport": "publishing.publisher",
    "PublishedGraph": "queries.published_graph",
    "QuadSource": "stores.managed",
    "ReadOnlyError": "connection",
    "UnloadReport": "graph_unloading",
    "UnpublishReport": "publishing.unpublishing",
    "compute_statistics": "stores.factory",
    "connect": "connection",
    "is_address": "address",
    "is_write_query": "queries.execution",
    "list_graphs": "catalog",
    "list_named_queries": "cypher",
    "list_published_models": "catalog",
    "load": "stores.imported.loading",
    "open_managed_store": "stores.factory",
    "open_store": "stores.factory",
    "open_store_for_graph": "stores.factory",
    "open_store_for_model": "stores.factory",
    "open_store_for_source": "stores.factory",
    "preview_publish": "publishing.publisher",
    "publish": "publishing.publisher",
    "query": "queries.execution",
    "read": "stores.factory",
    "read_hierarchy": "stores.factory",
    "unload": "graph_unloading",
    "unpublish": "publishing.unpublishing",
}
if not TYPE_CHECKING:
    __getattr__, __dir__ = create_lazy_exports(__name__, _MODULES)
