"""Reads triples from a user-supplied Cypher query."""

import re
from collections.abc import Iterable

import polars as pl

from kgdb.db.connection import Database, QueryRunner
from kgdb.db.cypher import render_fragment, render_query
from kgdb.db.stores.live.edges import EDGE_SCHEMA, RecencyParser
from kgdb.db.stores.live.nodes import LiveNode, Locator, identify_nodes
from kgdb.db.stores.live.query_rewriting import exclude_predictions, find_unsupported_syntax
from kgdb.errors import InputError
from kgdb.utils import progress

EXAMPLE_QUERY = (
    "MATCH (c:Customer)-[:PLACED]->()-[:CONTAINS]->(p) "
    "RETURN c AS head, 'BOUGHT' AS relation, p AS tail"
)
# Splits off what a subquery cannot contain: a leading Cypher version and a trailing semicolon.
QUERY_PARTS_PATTERN = re.compile(r"\s*(CYPHER\s+\d+\b)?(.*?)[\s;]*", re.IGNORECASE | re.DOTALL)


def read_query_edges(
    db: Database, query: str, types: Iterable[str], locator: Locator, recency_parser: RecencyParser
) -> tuple[dict[int, LiveNode], pl.DataFrame]:
    """Run a source query, excluding predicted links from its patterns.

    Args:
        db: The database.
        query: Read-only Cypher that returns `head`, `relation` and `tail`.
        types: All relationship types in the database.
        locator: Defines the entity ids.
        recency_parser: Parses the `split_by` column.

    Returns:
        The nodes by internal id, and the edges in `EDGE_SCHEMA`.

    Raises:
        InputError: The query writes, returns the wrong columns or could match predicted links.
    """
    language, body = QUERY_PARTS_PATTERN.fullmatch(query).groups("")  # type: ignore[union-attr]
    _validate_query(db, f"{language} {body}", recency_parser.split_by)
    projection = render_fragment("live-query-rows", time=recency_parser.split_by or "relation")
    cypher = f"{language}\nCALL () {{\n{exclude_predictions(body, types)}\n}}\n{projection}"

    # An internal id is stable only within one transaction.
    def fetch_edges(run: QueryRunner) -> tuple[dict[int, LiveNode], pl.DataFrame]:
        """Run the query, and return its nodes by internal id and its edges in `EDGE_SCHEMA`."""
        heads, relations, tails, parse_recency = [], [], [], []
        for row in run(cypher, is_dated=bool(recency_parser.split_by)):
            if row["fault"]:
                raise InputError(
                    f"The query gives a row whose head, relation and tail are {row['fault']}. "
                    f"Give a node, text or a relationship, and a node, as in: {EXAMPLE_QUERY}"
                )
            heads.append(row["head"])
            relations.append(row["relation"])
            tails.append(row["tail"])
            parse_recency.append(recency_parser.parse_recency(row["time"]))
        edges = pl.DataFrame([heads, relations, tails, parse_recency], EDGE_SCHEMA, orient="col")
        return identify_nodes(run, locator, sorted({*heads, *tails})), edges

    with progress.task("Running the query"):
        return db.run_transaction(fetch_edges, writes=False)


def _validate_query(db: Database, query: str, split_by: str | None) -> None:
    """Raise `InputError` if `query` may write, lacks a column, or could match predicted links."""
    plan = db.explain(query, {})
    if plan.query_type != "r":
        raise InputError("The query may change the database. A source must only read.")
    returned_columns = plan.metadata.get("fields") or []
    for column in filter(None, ["head", "relation", "tail", split_by]):
        if column not in returned_columns:
            raise InputError(
                f"The query returns {', '.join(returned_columns) or 'nothing'}, "
                f"and no column {column!r}. Name its columns as in: {EXAMPLE_QUERY}"
            )
    if (unsupported_syntax := find_unsupported_syntax(query)) and any(
        db.read(render_query("live-has-predictions"))[0].values()
    ):
        raise InputError(
            f"The query uses {unsupported_syntax!r}, with which it could take the predictions "
            f"in the {db} for facts. Write it with plain patterns, or remove them first with "
            "`kgdb unpublish`."
        )
