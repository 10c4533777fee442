"""Loads a graph, or its class hierarchy, from any source, a database included."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from kgdb import db, sources
from kgdb.config import SourceOptions
from kgdb.db.stores.live.selection import LiveGraphSelection
from kgdb.errors import InputError
from kgdb.evaluation.leakage import LeakageReport, measure_leakage
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.graph import SPLITS, Graph, Statistics, Triples
from kgdb.graph.hierarchy import Hierarchy
from kgdb.graph.operations import IN_MEMORY_ORIGIN, get_named_triples, merge_graph_values
from kgdb.sources.dispatch import reject_rdf_options, reject_table_options
from kgdb.sources.graph_builder import add_attributes

# Two graphs of one name that share less than this fraction are taken to be unrelated.
MIN_SHARED_FRACTION = 0.5


def get_database_uri(source: object) -> str | None:
    """Return `source` if it is a Neo4j URI, and otherwise None."""
    return source if isinstance(source, str) and db.is_address(source) else None


def load(
    source: object,
    *,
    graph: str | None = None,
    attributes: object = None,
    properties: Iterable[str] | None = None,
    **options: Any,
) -> Graph:
    """Read a source into memory.

    Args:
        source: A loader's name or file, a data file or directory, RDF, GraphML, OBO, a Neo4j URI, a
            data frame or a dict of them, a networkx or rdflib graph, PyG `Data` or `HeteroData`, a
            PyKEEN triples factory or dataset, a list of triples or a `Graph`.
        graph: The name of the result. For a database, the stored graph to read.
        attributes: Attributes to add: a file, a data frame or a list of (entity, name, value).
        properties: The node properties of a Neo4j, networkx or GraphML graph to read as attributes.
        **options: For tables: `columns` (their roles, such as "head,tail,relation" or
            {"head": "user", "tail": "item"}), `header` (whether the first row is one),
            `undirected` (read each row both ways) and `skip_bad` (skip malformed rows).
            For RDF: `format` (the syntax), `base` (the base of relative IRIs), `context`
            (a local copy of a remote JSON-LD context, or a dict of them by URL), `skip_bad`
            (continue after errors where the syntax allows) and `plumbing` (also read blank nodes,
            lists, axioms and reification). For your own graph in Neo4j: `labels`,
            `relationships` or `query` (what to read), `keys` (the properties that identify a
            node), `display_name` (those that label it), `split_by` (hold out the newest
            relationships by this property) and `live` (read it although the database has
            imported graphs too).

    Returns:
        The graph, with the source's own splits if it has any.

    Raises:
        InputError: The source is missing or malformed, or an option does not apply to it.
        DatabaseError: The database cannot be reached or read.
    """
    options |= {"graph": graph, "attributes": attributes, "properties": properties}
    return load_graph(source, SourceOptions.from_keywords(options))


def load_graph(
    source: object, options: SourceOptions, input_shard: InputShard | None = None
) -> Graph:
    """Like `kgdb.load`, with parsed options. A distributed worker reads only its `input_shard`."""
    selected = {name: value for name, value in options.selection_keywords.items() if value}
    selection, properties = LiveGraphSelection(**selected), list(options.properties)
    if uri := get_database_uri(source):
        reject_table_options(**options.table_keywords, skip_bad=options.skip_bad)
        reject_rdf_options(**options.parser_keywords)
        with db.connect(uri) as database:
            graph = db.read(
                database,
                options.graph,
                properties=properties,
                selection=selection,
                plumbing=options.plumbing,
            )
        return graph if options.attributes is None else add_attributes(graph, options.attributes)
    if selected:
        flag = next(iter(selected)).replace("keys", "key").replace("_", "-")
        raise InputError(f"--{flag} is for a Neo4j address, and the source is not one. Omit it.")
    return sources.load(
        source,
        name=options.graph,
        attributes=options.attributes,
        properties=properties,
        plumbing=options.plumbing,
        input_shard=input_shard,
        **options.table_keywords,
        **options.parser_keywords,
    )


def compute_source_statistics(
    source: object, *, graph: str | None = None, with_leakage: bool = True
) -> tuple[Statistics, LeakageReport | None, pl.DataFrame | None]:
    """Return the statistics of `source`, its test leakage if `with_leakage`, and its first rows.

    A database computes the statistics itself. It sends its triples only for the leakage, and
    otherwise gives no first rows.

    Raises:
        InputError: `graph` is given, and `source` is not a database.
    """
    uri = get_database_uri(source)
    if graph is not None and not uri:
        raise InputError(
            "--graph chooses among the graphs of a database, and the source is not one. "
            "Omit it, or give a Neo4j address."
        )
    if uri and not with_leakage:
        with db.connect(uri) as database:
            return db.compute_statistics(database, graph), None, None
    loaded = load(source, graph=graph)
    return loaded.statistics, measure_leakage(loaded) if with_leakage else None, loaded.first_rows


def join_graphs(first: Graph, second: Graph) -> Graph:
    """Return the graph that a database holds after both are loaded under the name of `second`."""
    graphs = (first, second)
    positives = [(graph, split, graph.get_triples(split)) for graph in graphs for split in SPLITS]
    negatives = [
        (graph, split, triples) for graph in graphs for split, triples in graph.negatives.items()
    ]

    def to_frame(parts: list[tuple[Graph, str, Triples]]) -> pl.DataFrame:
        return pl.concat(
            get_named_triples(graph, triples).with_columns(split=pl.lit(split))
            for graph, split, triples in parts
        )

    union = Graph.from_frame(
        to_frame(positives),
        name=second.name,
        entities=first.entities + second.entities,
        relations=first.relations + second.relations,
        negatives=to_frame(negatives) if negatives else None,
        entity_labels={**first.entity_labels, **second.entity_labels},
        relation_labels={**first.relation_labels, **second.relation_labels},
    ).with_attributes(pl.concat(graph.literals() for graph in graphs))
    union = union.with_types(pl.concat(graph.get_named_types() for graph in graphs))
    union = merge_graph_values(union, first, second)
    if first.recency is not None:
        from kgdb.graph.splitting import attach_recency

        union = attach_recency(union, get_named_triples(first).with_columns(recency=first.recency))
    return replace(
        union.with_reviews(pl.concat(graph.get_reviews() for graph in graphs)),
        axioms=sorted({*first.axioms, *second.axioms}),
        prefixes={**first.prefixes, **second.prefixes},
        locator=first.locator,
        table_options=second.table_options or first.table_options,
    )


def find_other_origins(database: "db.Database", graph: Graph, *, is_named: bool) -> list[str]:
    """Return the origins of the stored graph `graph.name`, other than that of `graph`.

    Args:
        database: The database that `graph` is to be loaded into.
        graph: The graph of a source.
        is_named: Whether the user named the stored graph, which allows a new source to join it.

    Raises:
        InputError: The stored graph has only other origins, and the user did not name it.
    """
    matches = [info.origins for info in db.list_graphs(database) if info.name == graph.name]
    origins = (matches[0] or [IN_MEMORY_ORIGIN]) if matches else []
    if origins and graph.origin not in origins and not is_named:
        raise InputError(
            f"The {database} already has a graph {graph.name!r}, from {', '.join(origins)}. "
            f"Keep the two apart with --graph ANOTHER_NAME, or join them with --graph {graph.name}."
        )
    return [origin for origin in origins if origin != graph.origin]


def hierarchy(
    source: object,
    *,
    graph: str | None = None,
    instance_of: str | Sequence[str] = (),
    subclass_of: str | Sequence[str] = (),
    split: str | None = None,
) -> Hierarchy:
    """Read the concepts and instances of a source.

    For a graph that kgdb imported, the database runs the queries in `cypher/` and sends no other
    triples.

    Args:
        source: Anything that `kgdb.load` accepts.
        graph: As in `kgdb.load`.
        instance_of: The relations, by id or label, from an instance to its concept. Well-known
            relations are recognised unless some are named.
        subclass_of: The relations from a concept to its superconcept, likewise.
        split: Keep only the edges of "train", "valid" or "test". An edge without a split is a
            training edge.

    Returns:
        The hierarchy. Its `edges` are empty if the source has none.

    Raises:
        InputError: The source is unusable, or a named relation or split does not exist.
    """
    if uri := get_database_uri(source):
        with db.connect(uri) as database:
            return db.read_hierarchy(
                database, graph, instance_of=instance_of, subclass_of=subclass_of, split=split
            )
    loaded = load(source, graph=graph)
    if loaded.locator:
        from kgdb.db.stores.hierarchies import add_label_triples

        loaded = add_label_triples(loaded)
    return Hierarchy.from_graph(
        loaded, instance_of=instance_of, subclass_of=subclass_of, split=split
    )
