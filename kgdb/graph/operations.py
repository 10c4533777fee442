"""Operations that relate graphs by the names of their entities and relations."""

import hashlib
import json
from dataclasses import replace

import polars as pl

from kgdb.graph.core import TRIPLE_COLUMNS, Graph, Triples, isin_triples
from kgdb.graph.edge_values import merge_edge_values

# The name of a graph whose source suggests none.
DEFAULT_GRAPH_NAME = "graph"
IN_MEMORY_ORIGIN = "an object in memory"


def get_named_triples(graph: Graph, triples: Triples | None = None) -> pl.DataFrame:
    """Return id `triples` (n, 3), by default all of `graph`, as columns head, relation and tail."""
    ids = graph.triples if triples is None else triples
    name_indexes = graph.entity_names, graph.relation_names, graph.entity_names
    columns = [index.id_series[column] for index, column in zip(name_indexes, ids.T, strict=True)]
    return pl.DataFrame(dict(zip(TRIPLE_COLUMNS, columns, strict=True)))


def select_contained_triples(graph: Graph, triples: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the named `triples` that `graph` contains."""
    ids = graph.encode_triples(triples).to_numpy()
    return get_named_triples(graph, ids[isin_triples(ids, graph.triples)])


def merge_graph_values(graph: Graph, old: Graph, new: Graph) -> Graph:
    """Return `graph` with the times and weights of `old`, updated by those of `new`.

    Raises:
        InputError: One graph has numbers as times, and the other has dates.
    """
    if old.edge_values.is_empty() and new.edge_values.is_empty():
        return graph
    return graph.with_edge_values(
        merge_edge_values(old.get_named_edge_values(), new.get_named_edge_values())
    )


def ensure_origin(graph: Graph) -> Graph:
    """Give an in-memory graph an origin. An unnamed one is identified by a hash of its triples."""
    if graph.origin:
        return graph
    content = json.dumps([graph.entities, graph.relations]).encode() + graph.triples.tobytes()
    is_unnamed = graph.name == DEFAULT_GRAPH_NAME
    suffix = f" ({hashlib.sha256(content).hexdigest()[:12]})" if is_unnamed else ""
    return replace(graph, origin=IN_MEMORY_ORIGIN + suffix)
