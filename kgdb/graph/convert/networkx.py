"""Conversion of a networkx graph to a `Graph`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from kgdb.errors import InputError
from kgdb.graph.attributes import check_properties
from kgdb.graph.convert.frames import (
    DEFAULT_RELATION,
    NAMED_TRIPLE_SCHEMA,
    build_negative_frame,
    flatten_attributes,
    flatten_types,
    to_distinct_names,
    zip_labels,
)
from kgdb.graph.core import SPLITS, Graph
from kgdb.graph.edge_values import REMEDIES, find_invalid_values, parse_times, parse_weights
from kgdb.graph.export import NODE_ATTRIBUTES_KEY, NODE_TYPES_KEY
from kgdb.utils import progress

# Data keys, in order of preference. Case, spaces and punctuation are ignored.
RELATION_KEYS = (
    *("relation", "labelE", "predicate", "type", "edge_type", "label", "edge_label"),
    *("relation_type", "relationship", "relationship_type", "rel", "rel_type", "interaction"),
)
NODE_LABEL_KEYS = ("label", "name", "title")
NODE_TYPE_KEYS = ("labels", "labelV", "entity_type", "node_type", "type")
VALUE_KEYS = {"time": ("time", "timestamp"), "weight": ("weight",)}
# Marks an undirected edge in a directed graph, as does Gephi's `Type`.
DIRECTION_KEY = "kgdb_direction"
# From this number of edges on, labels that nearly all differ are captions and not relations.
MIN_CAPTION_COUNT, MIN_CAPTION_FRACTION = 20, 0.9

_DIRECTIONS = {"directed", "undirected", "mutual"}
_DECIMAL = re.compile(r"-?\d*\.\d+")


class _Edge(NamedTuple):
    head: object
    tail: object
    # The key in a multigraph, or None.
    key: object
    data: Mapping[Any, Any]


def from_networkx(source: Any, *, name: str, properties: Sequence[str] = ()) -> Graph:
    """Build a graph from any networkx graph.

    Args:
        source: An undirected edge becomes one triple in each direction. The relation name comes
            from the first of `RELATION_KEYS` in use, else from a string edge key.
        name: The graph name, unless `source.name` is set.
        properties: The node data keys to load as attributes.

    Raises:
        InputError: If two nodes have the same string form, an edge lacks its relation or has an
            unknown split, or no node has one of `properties`.
    """
    entities = to_distinct_names(source, "nodes")
    names = dict(zip(source, entities, strict=True))
    # networkx reads the defaults of GraphML's keys, but does not apply them.
    is_graphml = "edge_default" in source.graph
    node_default, edge_default = (source.graph.get(f"{kind}_default") for kind in ("node", "edge"))
    nodes = [node_default | node if node_default else node for node in source.nodes.values()]
    edges = [
        _Edge(head, tail, key, edge_default | data if edge_default else data)
        for head, tail, key, data in (
            source.edges(keys=True, data=True)
            if source.is_multigraph()
            else ((head, tail, None, data) for head, tail, data in source.edges(data=True))
        )
    ]
    keys = _KeyIndex(edge.data for edge in edges)
    columns = [
        [names[edge.head] for edge in edges],
        _read_relations(edges, keys, is_graphml=is_graphml),
        [names[edge.tail] for edge in edges],
        [_read_split(edge) for edge in edges],
    ]
    rows = pl.DataFrame(columns, NAMED_TRIPLE_SCHEMA, orient="col").with_columns(
        *_read_values(edges, keys), is_negated=_find_negated(edges, keys)
    )
    undirected = rows.filter(_find_undirected(edges, keys)) if source.is_directed() else rows
    reversed_rows = undirected.filter(pl.col("head") != pl.col("tail"))
    rows = pl.concat([rows, reversed_rows.with_columns(head="tail", tail="head")])
    negated = rows.filter("is_negated").select(NAMED_TRIPLE_SCHEMA.names()).rows()
    if negated:
        progress.note(f"{len(negated):,} triples are negated, so they are read as false triples.")
    node_keys = _KeyIndex(nodes)
    label_keys, type_keys = node_keys.find(NODE_LABEL_KEYS), node_keys.find(NODE_TYPE_KEYS)
    graph = Graph.from_frame(
        rows.filter(is_negated=False).drop("is_negated"),
        name=str(source.name or name),
        entities=entities,
        relations=source.graph.get("relations", ()),
        negatives=build_negative_frame([*source.graph.get("negatives", ()), *negated]),
        entity_labels=zip_labels(entities, (_get_first(node, label_keys) for node in nodes)),
        relation_labels=source.graph.get("relation_labels"),
    )
    types = flatten_types(entities, (_read_types(node, type_keys) for node in nodes))
    return graph.with_types(types).with_attributes(_read_literals(entities, nodes, properties))


class _KeyIndex:
    """The string keys that occur in some data dictionaries."""

    def __init__(self, dictionaries: Iterable[Mapping[Any, Any]]) -> None:
        keys = set(chain.from_iterable(dictionaries))
        # Lower case sorts first.
        self.names = sorted((key for key in keys if isinstance(key, str)), reverse=True)

    def find(self, candidates: Iterable[str]) -> list[str]:
        """Return the keys that match `candidates`, in their order."""
        return [
            key
            for candidate in candidates
            for key in self.names
            if _normalize_key(key) == _normalize_key(candidate)
        ]


def _normalize_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def _is_missing(value: object) -> bool:
    """Return whether `value` is None, blank text, or the NaN that pandas uses for no value."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and value != value)


def _get_first(data: Mapping[Any, Any], keys: Iterable[str]) -> Any:
    """Return the first value of `keys` that is not missing, or None."""
    return next((data[key] for key in keys if not _is_missing(data.get(key))), None)


def _read_relations(edges: Sequence[_Edge], keys: _KeyIndex, *, is_graphml: bool) -> list[str]:
    """Return the relation name of each edge.

    With `is_graphml`, an edge may lack the relation that others have, as in any drawing.
    """
    columns = {
        key: [_get_first(edge.data, [key]) for edge in edges] for key in keys.find(RELATION_KEYS)
    }
    # A key that only some edges have may be an ordinary property.
    for key in sorted(columns, key=lambda key: key != "relation" and None in columns[key]):
        values = columns[key]
        names = [str(value) for value in values if value is not None]
        if _are_directions(names):
            continue
        if "label" in key.lower() and _are_captions(names):
            progress.note(
                f"The edges' {key!r} holds captions, such as {names[0]!r:.80}, and not relations. "
                "To read them as relations, rename it to 'relation'."
            )
            continue
        if missing_count := len(values) - len(names):
            if not is_graphml:
                head, tail, *_ = edges[values.index(None)]
                raise InputError(
                    f"The edge from {head!r} to {tail!r} needs a {key!r} attribute, like the other "
                    "edges. Set it."
                )
            progress.note(
                f"{missing_count:,} of {len(edges):,} edges have no {key!r}, and get the relation "
                f"{DEFAULT_RELATION}."
            )
        return [DEFAULT_RELATION if value is None else str(value) for value in values]
    text_keys = [edge.key for edge in edges if isinstance(edge.key, str)]
    if text_keys and not (is_graphml and _are_edge_ids(text_keys)):
        return [edge.key if isinstance(edge.key, str) else DEFAULT_RELATION for edge in edges]
    known_keys = keys.find(
        [
            "id",
            "edge_id",
            "split",
            "negated",
            DIRECTION_KEY,
            *RELATION_KEYS,
            *chain(*VALUE_KEYS.values()),
        ]
    )
    if unread_keys := sorted(set(keys.names).difference(known_keys)):
        progress.note(
            f"Every edge gets the relation {DEFAULT_RELATION}. If one of the edges' attributes "
            f"({', '.join(unread_keys):.200}) holds the relation, rename it to 'relation'."
        )
    return [DEFAULT_RELATION] * len(edges)


def _are_edge_ids(keys: Sequence[str]) -> bool:
    """Return whether `keys` from GraphML are ids, such as e0, and not a multigraph's own keys."""
    distinct = set(keys)
    is_numbered = all(re.search(r"\d", key) for key in distinct)
    # Numbering may restart in each graph of a file.
    return len(distinct) == len(keys) or (is_numbered and 2 * len(distinct) >= len(keys))


def _are_directions(values: Iterable[str]) -> bool:
    """Return whether each of `values`, if any, is a value of Gephi's `Type`."""
    return all(value.lower() in _DIRECTIONS for value in values)


def _are_captions(labels: Sequence[str]) -> bool:
    """Return whether edge `labels` are decimal numbers, or nearly all distinct."""
    distinct = set(labels)
    return all(map(_DECIMAL.fullmatch, distinct)) or (
        len(labels) >= MIN_CAPTION_COUNT and len(distinct) > MIN_CAPTION_FRACTION * len(labels)
    )


def _find_undirected(edges: Sequence[_Edge], keys: _KeyIndex) -> pl.Series:
    """Return a mask of the edges of a directed graph whose data declares them undirected."""
    mask = pl.Series([False] * len(edges), dtype=pl.Boolean)
    for key in keys.find([DIRECTION_KEY, "type"]):
        values = [str(edge.data.get(key) or "directed").lower() for edge in edges]
        if _are_directions(values):
            mask |= pl.Series(values) != "directed"
    return mask


def _find_negated(edges: Sequence[_Edge], keys: _KeyIndex) -> pl.Series:
    """Return a mask of the edges whose `negated` is true, as in Biolink's model."""
    negated_keys = keys.find(["negated"])
    values = (str(_get_first(edge.data, negated_keys)).lower() for edge in edges)
    return pl.Series([value in ("true", "1", "1.0", "yes") for value in values], dtype=pl.Boolean)


def _read_split(edge: _Edge) -> str | None:
    """Return the edge's split, if it has one. Raise `InputError` if that is unknown."""
    split: str | None = _get_first(edge.data, ["split"])
    if split not in (None, *SPLITS):
        raise InputError(
            f"The edge from {edge.head!r} to {edge.tail!r} needs a split among {SPLITS}. Set it."
        )
    return split


def _read_values(edges: Sequence[_Edge], keys: _KeyIndex) -> list[pl.Series]:
    """Return the columns time and weight, where the edges have them and all values are valid."""
    columns = []
    for column, parse in (("time", parse_times), ("weight", parse_weights)):
        if not (column_keys := keys.find(VALUE_KEYS[column])):
            continue
        values = (_get_first(edge.data, column_keys) for edge in edges)
        text = pl.Series(column, [None if v is None else str(v) for v in values], pl.String)
        parsed = parse(text)
        if len(invalid := text.filter(find_invalid_values(text, parsed))):
            progress.note(
                f"The edges' {column_keys[0]!r} is not read, because {invalid[0]!r:.80} is not a "
                f"valid {column}. {REMEDIES[column]}"
            )
        else:
            columns.append(parsed)
    return columns


def _read_types(node: Mapping[Any, Any], type_keys: Sequence[str]) -> list[str]:
    """Return a node's types. Text such as `:Person:Actor` lists Neo4j's labels."""
    value = _get_first(node, [NODE_TYPES_KEY, *type_keys])
    if isinstance(value, str) and value.startswith(":"):
        return list(filter(None, value.split(":")))
    if isinstance(value, list | tuple | set | frozenset):
        return [str(item) for item in value]
    return [] if value is None else [str(value)]


def _read_literals(
    names: Sequence[str], nodes: Collection[Mapping[Any, Any]], properties: Sequence[str]
) -> pl.DataFrame:
    """Collect the requested `properties` and the attributes that an export stored on the nodes."""
    available = {str(key) for node in nodes for key in node} - {NODE_ATTRIBUTES_KEY, NODE_TYPES_KEY}
    check_properties(properties, available)
    requested = ({str(k): v for k, v in node.items() if str(k) in properties} for node in nodes)
    exported = (node.get(NODE_ATTRIBUTES_KEY, {}) for node in nodes)
    return pl.concat([flatten_attributes(names, requested), flatten_attributes(names, exported)])
