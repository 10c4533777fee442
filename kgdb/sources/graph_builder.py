"""Builds a `Graph` from the frames of triples and attributes that the readers return."""

import os
from collections.abc import Iterable, Mapping

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.tabular.attribute_layout import ATTRIBUTE_HEADER_HINT
from kgdb.formats.tabular.attributes import read_attributes
from kgdb.formats.tabular.graph_tables import GraphTables, add_reverse_rows
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.link_files import is_escaped
from kgdb.formats.tabular.location import Worksheet
from kgdb.formats.tabular.schema import is_blank
from kgdb.graph import Graph
from kgdb.utils import progress


def build_graph_from_tables(
    tables: GraphTables,
    *,
    name: str,
    origin: str = "",
    labels: Mapping[str, Mapping[str, str]] | None = None,
) -> Graph:
    """Build the graph of `tables`. The arguments are those of `assemble_graph`.

    `labels` take precedence over those in `tables`, where a node's first label counts.
    """
    tables = tables.strip_optional_prefixes()
    triples, literals, labels = (
        add_reverse_rows(tables.triples),
        tables.literals,
        dict(labels or {}),
    )
    if len(tables.edge_ids):
        edge_ids = tables.edge_ids.implode()
        is_annotation = triples["head"].cast(pl.String).is_in(edge_ids)
        if annotation_count := pl.concat([is_annotation, literals["entity"].is_in(edge_ids)]).sum():
            progress.note(
                f"{name}: left out {annotation_count:,} qualifiers, whose head is an edge's id."
            )
        triples = triples.filter(~is_annotation)
    nodes = tables.nodes.with_columns(
        pl.when(~is_blank(column)).then(column) for column in ("label", "type")
    )
    table_labels = dict(nodes.select("entity", "label").drop_nulls().reverse().iter_rows())
    for kind, known in (("entity", table_labels), ("relation", tables.relation_labels)):
        labels[kind] = {**known, **labels.get(kind, {})}
    graph = assemble_graph(
        triples, name=name, origin=origin, entities=nodes["entity"], labels=labels
    )
    if nodes["type"].count():
        graph = graph.with_types(nodes)
    return graph.with_attributes(literals)


def assemble_graph(
    triples: pl.DataFrame,
    *,
    name: str,
    origin: str = "",
    entities: Iterable[str] = (),
    labels: Mapping[str, Mapping[str, str]] | None = None,
) -> Graph:
    """Build a graph, and emit a note for unmatched labels and for suspicious names.

    Args:
        triples: A reader's output. Rows whose `true` column is false become negatives.
        name: The graph's name.
        origin: The loader name or path that the graph came from.
        entities: Entities to include even if they occur in no triple.
        labels: Display labels by name, under the keys "entity" and "relation".
    """
    labels = labels or {}
    negatives = triples.filter(~pl.col("true"))
    graph = Graph.from_frame(
        triples.filter("true") if len(negatives) else triples,
        name=name,
        origin=origin,
        entities=entities,
        negatives=negatives if len(negatives) else None,
        entity_labels=labels.get("entity"),
        relation_labels=labels.get("relation"),
    )
    for kind, matched in (("entity", graph.entity_labels), ("relation", graph.relation_labels)):
        if (supplied := labels.get(kind)) and not matched:
            progress.note(
                f"No {kind} has a label: the ids of the labels, such as {next(iter(supplied))!r}, "
                "are not in the graph. Write each line as an id, a tab and a label."
            )
    _note_confusable_names(graph.entities, "entities", pl.col("name"))
    _note_confusable_names(graph.relations, "relations", pl.col("name").str.to_lowercase())
    _note_escaped_names([*graph.entities, *graph.relations])
    return graph


def _note_escaped_names(names: list[str]) -> None:
    """Report formula escapes: a links file without its score columns is not unescaped."""
    escaped = pl.DataFrame({"name": names}, {"name": pl.String}).filter(is_escaped(pl.col("name")))
    if len(escaped):
        progress.note(
            f"{len(escaped):,} names, such as {escaped['name'][0]!r}, keep their leading "
            "apostrophe. If it is the formula escape of a links file from kgdb, restore that "
            "file's score and probability columns, by which kgdb recognises it."
        )


def _note_confusable_names(names: list[str], kind: str, comparison_key: pl.Expr) -> None:
    """Report names that are equal after trimming and Unicode normalization. None is merged."""
    normalized = comparison_key.str.strip_chars().str.normalize("NFKC")
    similar = pl.DataFrame({"name": names}, {"name": pl.String}).filter(normalized.is_duplicated())
    if len(similar):
        first, second = similar.sort(normalized, "name")["name"][:2]
        progress.note(
            f"{len(similar):,} {kind} have names that look alike, such as {first!a} and "
            f"{second!a}. They are kept apart: if they are the same, spell them the same."
        )


def add_attributes(
    graph: Graph,
    table: object,
    *,
    name: str | None = None,
    is_published: bool = False,
    input_shard: InputShard | None = None,
) -> Graph:
    """Return `graph` with the attributes in `table`. Rows of unknown entities are dropped.

    Args:
        graph: The graph to extend.
        table: A path, a worksheet, a data frame, a dict or (entity, name, value) rows.
        name: The attribute name for the values of a flat JSON object.
        is_published: Whether the table belongs to a public dataset. If so, dropping rows is
            expected and emits no note.
        input_shard: The shard that `graph` was read with, if any.

    Raises:
        InputError: The table is malformed or empty, or matches no entity.
    """
    literals = read_attributes(table, set(graph.entities), name=name)
    location = (
        table if isinstance(table, str | os.PathLike | Worksheet) else "The table of attributes"
    )
    entities = literals["entity"].unique(maintain_order=True)
    if entities.is_empty():
        raise InputError(f"{location} holds no values. Add some, or omit the table.")
    if input_shard is not None and input_shard.is_used:
        # An entity that this shard lacks may be in another worker's shard.
        return graph.with_attributes(literals)
    unknown = entities.filter(~entities.is_in(pl.Series(graph.entities).implode()))
    if len(unknown) == len(entities):
        raise InputError(
            f"{location} describes no entity of {graph.name!r}: it has ids such as {unknown[0]!r}, "
            f"and the graph such as {graph.entities[0]!r}. Use the graph's ids. "
            f"{ATTRIBUTE_HEADER_HINT}"
        )
    if len(unknown) and not is_published:
        progress.note(
            f"{location}: {len(unknown):,} of its {len(entities):,} entities, such as "
            f"{unknown[0]!r}, are not in the graph. Their attributes are left out."
        )
    return graph.with_attributes(literals)
