"""Dump a database as JSON, and restore it on any version of Neo4j."""

import json

from kgdb.db.cypher import quote_identifier

SCHEMA_QUERIES = {
    "CONSTRAINT": "SHOW CONSTRAINTS YIELD name, createStatement",
    "INDEX": "SHOW INDEXES YIELD name, createStatement, type, owningConstraint "
    "WHERE type <> 'LOOKUP' AND owningConstraint IS NULL",
}
EMPTY = {"schema": [], "nodes": [], "relationships": []}
# These properties count attempts, so they differ after an interruption.
VOLATILE_PROPERTIES = {"generation", "last_generation", "revision", "is_exact"}


def _read_schema(database):
    """Map the create statement of each index and constraint to its kind and name."""
    return {
        row["createStatement"]: f"{kind} {quote_identifier(row['name'])}"
        for kind, cypher in SCHEMA_QUERIES.items()
        for row in database.read(f"CYPHER 5 {cypher}")
    }


def create_dump(database):
    """Return the schema, nodes and relationships. Relationships refer to nodes by index."""
    nodes = database.read("MATCH (n) RETURN elementId(n) AS id, labels(n) AS labels, n {.*} AS own")
    indices = {node["id"]: index for index, node in enumerate(nodes)}
    edges = database.read(
        "MATCH (a)-[r]->(b) RETURN elementId(a) AS a, type(r) AS type, elementId(b) AS b, "
        "r {.*} AS own"
    )
    return {
        "schema": sorted(_read_schema(database)),
        "nodes": [[sorted(node["labels"]), node["own"]] for node in nodes],
        "relationships": [
            [indices[edge["a"]], edge["type"], indices[edge["b"]], edge["own"]] for edge in edges
        ],
    }


def restore(database, dump):
    """Replace the contents of `database` with `dump`."""
    database.write("MATCH (n) DETACH DELETE n")
    existing = _read_schema(database)
    for statement in existing.keys() - dump["schema"]:
        database.write(f"DROP {existing[statement]}")
    database.write(
        """CYPHER 5
        UNWIND $nodes AS node
        CREATE (n:$(node[0])) SET n = node[1]
        WITH collect(n) AS nodes
        UNWIND $relationships AS edge
        WITH nodes[edge[0]] AS a, nodes[edge[2]] AS b, edge
        CREATE (a)-[r:$(edge[1])]->(b) SET r = edge[3]
        SET r.kgdb_reviewed = datetime(r.kgdb_reviewed)""",
        nodes=dump["nodes"],
        relationships=dump["relationships"],
    )
    for statement in set(dump["schema"]) - existing.keys():
        database.write(f"CYPHER 5 {statement}")
    database.read("CALL db.awaitIndexes()")


def normalize_dump(dump):
    """Return a sorted form of `dump` for comparison, without `VOLATILE_PROPERTIES`."""

    def serialize(kind, properties):
        stable = {key: properties[key] for key in properties.keys() - VOLATILE_PROPERTIES}
        return json.dumps([kind, stable], sort_keys=True, default=str)

    nodes = [serialize(*node) for node in dump["nodes"]]
    names = [properties.get("id", properties.get("name")) for _, properties in dump["nodes"]]
    edges = [
        serialize([names[a], type, names[b]], properties)
        for a, type, b, properties in dump["relationships"]
    ]
    return sorted(dump["schema"] + nodes + edges)
