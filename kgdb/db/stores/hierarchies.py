"""Reads the concept hierarchy of a stored graph, in which node labels count as concepts."""

from collections.abc import Sequence

import polars as pl

from kgdb.db.catalog import GRAPHS, require_ready_graph
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import get_named_query
from kgdb.db.stores import readers
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.hierarchy import (
    EDGE_SCHEMA,
    LABEL_RELATION,
    Hierarchy,
    check_split,
    find_hierarchy_relations,
    resolve_relation_names,
)
from kgdb.graph.name_index import NameIndex


def query_hierarchy(
    db: Database,
    name: str,
    *,
    instance_of: str | Sequence[str],
    subclass_of: str | Sequence[str],
    split: str | None,
) -> Hierarchy:
    """Read only the hierarchy edges of the imported graph `name`, with the queries in `cypher/`.

    The keyword arguments are those of `kgdb.hierarchy`.
    """
    check_split(split)
    require_ready_graph(db, name)
    types = resolve_hierarchy_types(db, name, instance_of, subclass_of)
    cypher = get_named_query("hierarchy-edges").text
    rows = db.read(cypher, graph=name, split=split or "all", **types) if any(types.values()) else []
    labels = {
        row[side]: label
        for row in rows
        for side in ("head", "tail")
        if (label := row[f"{side}_name"]) is not None
    }
    return Hierarchy.from_edges(pl.DataFrame(rows, schema=EDGE_SCHEMA), name=name, labels=labels)


def add_label_triples(graph: Graph) -> Graph:
    """Add a `LABEL_RELATION` triple for each label of each node of a live graph.

    Any other graph, and one that already has such triples, is returned as it is.
    """
    if not graph.locator or LABEL_RELATION in graph.relations:
        return graph
    # The label of an RDF class stands for the node of that class, if it has one.
    is_entity = pl.col("type").is_in(pl.Series(graph.entities).implode())
    label_triples = graph.get_named_types().select(
        head="entity",
        relation=pl.lit(LABEL_RELATION),
        tail=pl.when(is_entity).then("type").otherwise(":" + pl.col("type")),
    )
    triples = graph.decode_triples(pl.DataFrame(graph.triples, TRIPLE_COLUMNS, orient="row"))
    return Graph.from_frame(
        pl.concat([triples.select(TRIPLE_COLUMNS), label_triples]),
        name=graph.name,
        entity_labels=graph.entity_labels,
        relation_labels=graph.relation_labels,
    )


def resolve_hierarchy_types(
    db: Database,
    graph_name: str,
    instance_of: str | Sequence[str] = (),
    subclass_of: str | Sequence[str] = (),
) -> Row:
    """Resolve relation ids or labels to the query parameters `$instance_of` and `$subclass_of`.

    Returns:
        The relationship types for each of the two. If no relation is named, the well-known ones.

    Raises:
        InputError: If the graph lacks a named relation.
    """
    if not (instance_of or subclass_of):
        defaults = db.read(get_named_query("hierarchy-relations").text)[0]
        # The labels of an RDF graph only duplicate its rdf:type triples.
        if GRAPHS.read_record(db, graph_name).get("is_rdf"):
            defaults["instance_of"] = [t for t in defaults["instance_of"] if t != LABEL_RELATION]
        return defaults
    relations = readers.read_relations(db, graph_name)
    labels = {id: row["name"] for id, row in relations.items() if row["name"] is not None}
    types = {LABEL_RELATION: LABEL_RELATION} | {id: row["type"] for id, row in relations.items()}

    def resolve_types() -> Row:
        """Return the relationship types of the "instance_of" and "subclass_of" relations."""
        ids = sorted(types)
        names = NameIndex("relation", ids, labels)
        resolved = (resolve_relation_names(names, value) for value in (instance_of, subclass_of))
        kinds = zip(
            ["instance_of", "subclass_of"], find_hierarchy_relations(ids, *resolved), strict=True
        )
        return {kind: [types[ids[index]] for index in indices] for kind, indices in kinds}

    try:
        return resolve_types()
    except InputError:
        # Only a scan of the graph finds the relations that the user added in Neo4j.
        for row in db.read(get_named_query("relation-statistics").text, graph=graph_name):
            types.setdefault(row["relation"], row["relation"])
    return resolve_types()
