"""Conversion of networkx, PyG and OGB objects to a `Graph`, without importing their libraries."""

from kgdb.graph.convert.frames import DEFAULT_RELATION
from kgdb.graph.convert.networkx import from_networkx
from kgdb.graph.convert.pyg import from_pyg, is_ogb_graph

__all__ = ["DEFAULT_RELATION", "from_networkx", "from_pyg", "is_ogb_graph"]
