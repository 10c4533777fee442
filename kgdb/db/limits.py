"""Validates names and token counts against Neo4j's limits, before any training or write.

A token is the name of a relationship type, label or property key. Neo4j never frees one.
"""

from collections.abc import Iterable
from typing import NamedTuple

from kgdb.db import layout
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.retry import get_error_code
from kgdb.errors import DatabaseError, InputError
from kgdb.graph import Graph


class TokenLimit(NamedTuple):
    description: str
    # The capacity of the record store formats, which Community uses (StandardFormatSettings).
    store_capacity: int
    # The total up to which kgdb allocates tokens for names from a source.
    max_count: int


# By the column names of the query read-tokens.
TOKEN_LIMITS = {
    "types": TokenLimit("relationship types", 2**16, 2**15),
    "labels": TokenLimit("labels", 2**31, 1_000_000),
    "properties": TokenLimit("property keys", 2**24, 1_000_000),
}
# Upper bound on the tokens of one kind that kgdb's layout and one model need besides a source's.
LAYOUT_TOKEN_COUNT = 200
# The types that publishing and reviewing create.
LAYOUT_TYPES = ("PREDICTED", "KGDB_REJECTED")
# Lucene's maximum term length. The ids of a user's nodes are terms of a full-text index.
MAX_TERM_BYTES = 32_766


def check_graph(db: Database, graph: Graph) -> None:
    """Raise `InputError` if `graph` cannot be loaded into `db`."""
    check_ids(graph)
    check_tokens(db, graph.name, types=map(layout.to_relationship_type, graph.relations))


def check_ids(graph: Graph) -> None:
    """Raise `InputError` if a name or id of `graph` is not valid UTF-8 or too long to index."""
    check_name(graph.name, "graph", "--graph")
    _check_encoding(graph.origin, "source path", "Rename the source.")
    max_bytes = layout.MAX_KEY_BYTES - len(graph.name.encode())
    for ids in (graph.entities, graph.relations):
        _check_id_sizes(graph.name, ids, max_bytes, "Shorten it in the source.")


def check_model(db: Database, name: str) -> None:
    """Raise `InputError` if `name` is invalid, or `db` cannot allocate a model's tokens."""
    check_name(name, "model", "--name")
    tokens = read_tokens(db)
    required_counts = dict.fromkeys(TOKEN_LIMITS, LAYOUT_TOKEN_COUNT)
    required_counts["types"] = len(set(LAYOUT_TYPES).difference(tokens["types"]))
    for kind, limit in TOKEN_LIMITS.items():
        # A count above the capacity implies the block format, whose limits are far higher.
        if 0 <= limit.store_capacity - len(tokens[kind]) < required_counts[kind]:
            raise InputError(
                f"The {db} has {len(tokens[kind]):,} of Neo4j's {limit.store_capacity:,} "
                f"{limit.description}, and the model {name!r} needs more. Neo4j never frees one: "
                "publish to another database."
            )


def check_name(name: str, kind: str, option: str) -> None:
    """Raise `InputError` if the name of a graph or model, set by `option`, cannot be stored."""
    if not name:
        raise InputError(f"A {kind} needs a name in Neo4j. Give one with {option}.")
    _check_encoding(name, f"{kind} name", f"Give another with {option}.")


def check_live_ids(graph_name: str, ids: Iterable[str]) -> None:
    """Raise `InputError` if one of the `ids` of a user's nodes is too long to index."""
    _check_id_sizes(graph_name, ids, MAX_TERM_BYTES, "Choose a shorter property with --key.")


def check_tokens(
    db: Database,
    graph_name: str,
    *,
    types: Iterable[str] = (),
    labels: Iterable[str] = (),
    properties: Iterable[str] = (),
) -> None:
    """Raise `InputError` if the new tokens among these names would exceed a `max_count`."""
    tokens = read_tokens(db)
    for kind, names in {"types": types, "labels": labels, "properties": properties}.items():
        limit, existing_count = TOKEN_LIMITS[kind], len(tokens[kind])
        new_count = len(set(names).difference(tokens[kind]))
        if new_count and existing_count + new_count > limit.max_count:
            remedy = "Check that the source's columns are head, relation and tail, or load a subset"
            if new_count <= limit.max_count:
                remedy = "Use another database"
            raise InputError(
                f"The graph {graph_name!r} needs {new_count:,} new {limit.description}, and the "
                f"{db} has {existing_count:,}. kgdb stops at {limit.max_count:,} in total, "
                f"because Neo4j allows {limit.store_capacity:,} and never frees one. {remedy}."
            )


def read_tokens(db: Database) -> Row:
    """Read the token names by kind. Only an administrator sees unused labels and types."""
    try:
        return db.read(render_query("read-tokens"))[0]
    except DatabaseError as error:
        if not get_error_code(error.__cause__).endswith(("Forbidden", "ProcedureNotFound")):
            raise
    return db.read(render_query("live-vocabulary"))[0]


def _check_encoding(text: str, description: str, remedy: str) -> None:
    """Raise `InputError` if `text` cannot be encoded as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"The {description} {text!r} is not valid UTF-8, which Neo4j requires. {remedy}"
        ) from None


def _check_id_sizes(graph_name: str, ids: Iterable[str], max_bytes: int, remedy: str) -> None:
    """Raise `InputError` if one of `ids` is longer than `max_bytes` in UTF-8."""
    for id in ids:
        if (byte_count := len(id.encode())) > max_bytes:
            raise InputError(
                f"The id {id[:40]!r}... in the graph {graph_name[:40]!r} has {byte_count:,} bytes, "
                f"and Neo4j can index {max(max_bytes, 0):,}. {remedy}"
            )
