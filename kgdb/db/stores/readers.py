"""Reads the entities, relationships and relations of a loaded graph in bounded transactions.

An entity id is the name from the source. A node id is Neo4j's integer, which it reuses.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import polars as pl

from kgdb.db import batches, layout
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.graph import SPLITS
from kgdb.utils import progress

ENTITIES_PER_PAGE = 100_000
RELATIONSHIPS_PER_PAGE = 100_000
# With several threads, decoding one page overlaps with the server's work on others.
READER_THREAD_COUNT = 3

# The columns that identify a stored triple.
TRIPLE_KEY = ["head", "type", "tail"]
NEGATIVE_SCHEMA = pl.Schema(dict.fromkeys(["head", "relation", "tail", "split"], pl.String()))
_TRIPLE_GROUP_SCHEMA = pl.Schema(
    {
        "type": pl.String(),
        "context": pl.String(),
        "is_ours": pl.Boolean(),
        "head": pl.List(pl.String),
        "tail": pl.List(pl.String),
    }
)


def read_entities(db: Database, graph_name: str) -> pl.DataFrame:
    """Read all entity nodes, in index order.

    Returns:
        The columns node (the node id), id, name, loaded_name (the name that kgdb last wrote) and
        degree (the number of outgoing relationships).
    """
    pages, first_id = [], ""
    while True:
        cypher = render_query("read-entities")
        [row] = db.read(cypher, graph=graph_name, first=first_id, limit=ENTITIES_PER_PAGE)
        columns = [
            pl.Series("node", row["nodes"], pl.Int64),
            pl.Series("id", row["ids"], pl.String),
            _decode_optional_strings("name", row["names"]),
            _decode_optional_strings("loaded_name", row["loaded_names"]),
            pl.Series("degree", row["degrees"], pl.Int64),
        ]
        pages.append(pl.DataFrame(columns))
        if len(row["ids"]) < ENTITIES_PER_PAGE:
            return pl.concat(pages)
        first_id = row["ids"][-1] + "\0"


def iter_entity_ids(db: Database, graph_name: str) -> Iterator[str]:
    """Yield all entity ids, reading only the index."""
    cypher, first_id = render_query("read-numbers"), ""
    while True:
        [row] = db.read(cypher, graph=graph_name, first=first_id, limit=ENTITIES_PER_PAGE)
        yield from row["ids"]
        if len(row["ids"]) < ENTITIES_PER_PAGE:
            return
        first_id = row["ids"][-1] + "\0"


def verify_node_ids(db: Database, graph_name: str, nodes: pl.DataFrame) -> bool:
    """Return whether each node id in `nodes`, from `read_entities`, still has the same entity."""
    return all(
        db.read(render_query("read-numbers"), graph=graph_name, **_get_page_bounds(page))
        == [{"nodes": page["node"].to_list(), "ids": page["id"].to_list()}]
        for page in nodes.iter_slices(ENTITIES_PER_PAGE)
    )


def partition_by_degree(nodes: pl.DataFrame, page_size: int) -> list[pl.DataFrame]:
    """Split `nodes` into consecutive pages whose column degree sums to about `page_size`."""
    page_index = (pl.col("degree") + 1).cum_sum() // page_size
    return nodes.with_columns(page=page_index).partition_by("page", include_key=False)


def read_relationships(
    db: Database, graph_name: str, nodes: pl.DataFrame, *, with_marks: bool
) -> pl.DataFrame:
    """Read the outgoing relationships of `nodes`, except for predicted links.

    Args:
        db: The database.
        graph_name: The graph's name.
        nodes: The result of `read_entities`.
        with_marks: Also read whether kgdb wrote each relationship, for the column is_ours.

    Returns:
        The columns type, split, is_ours, and head and tail as node ids.
    """

    def read_page(page: pl.DataFrame) -> pl.DataFrame:
        """Read the outgoing relationships of the nodes in `page`, one row for each."""
        cypher, bounds = render_query("read-relationships"), _get_page_bounds(page)
        return _flatten_groups(db.read(cypher, graph=graph_name, with_marks=with_marks, **bounds))

    pages = [_flatten_groups([])]
    pool = ThreadPoolExecutor(READER_THREAD_COUNT)
    try:
        with progress.task(f"Reading {graph_name}", int(nodes["degree"].sum())) as task:
            for page in pool.map(read_page, partition_by_degree(nodes, RELATIONSHIPS_PER_PAGE)):
                pages.append(page)
                task.advance(len(page))
    finally:
        pool.shutdown(cancel_futures=True)
    return pl.concat(pages)


def select_triples(rows: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Keep the `rows` of `read_relationships` that are triples, with entity ids for node ids."""
    reserved_types = [name for name in rows["type"].unique() if layout.is_reserved_type(name)]
    ids = pl.col("head", "tail").replace_strict(
        nodes["node"], nodes["id"], default=None, return_dtype=pl.String
    )
    return rows.filter(~pl.col("type").is_in(reserved_types)).with_columns(ids).drop_nulls("tail")


def read_triples_by_head(db: Database, graph_name: str, head_ids: list[str]) -> pl.DataFrame:
    """Read the triples of `head_ids`, with the columns type, context, is_ours, head and tail."""
    groups = [
        group
        for page in batches.split_into_pages(head_ids)
        for group in db.read(render_query("read-facts-of"), graph=graph_name, ids=page)
        if not layout.is_reserved_type(group["type"])
    ]
    return pl.DataFrame(groups, _TRIPLE_GROUP_SCHEMA).explode("head", "tail")


def find_connected_entities(db: Database, graph_name: str, ids: list[str]) -> set[str]:
    """Return those of `ids` that are the head or the tail of a stored triple."""
    cypher = render_query("entities-with-facts")
    rows = (
        db.read(cypher, graph=graph_name, ids=page)[0] for page in batches.split_into_pages(ids)
    )
    return {id for row in rows for id in row["ids"]}


def read_relations(db: Database, graph_name: str) -> dict[str, Row]:
    """Read the properties of the graph's relation nodes, by relation id."""
    rows = db.read(render_query("read-relations"), graph=graph_name)
    return {row["relation"]["id"]: row["relation"] for row in rows}


def iter_negatives(relation: Row) -> Iterator[tuple[str, str, str]]:
    """Yield the head, tail and split of each triple of `relation` that is declared false."""
    columns = (relation.get(f"false_{column}") or [] for column in ("heads", "tails", "splits"))
    return zip(*columns, strict=True)


def build_negative_frame(relation_rows: Iterable[Row]) -> pl.DataFrame:
    """Collect the negative triples of the rows of `read_relations`, in `NEGATIVE_SCHEMA`."""
    rows = [
        (head, relation["id"], tail, split)
        for relation in relation_rows
        for head, tail, split in iter_negatives(relation)
    ]
    return pl.DataFrame(rows, schema=NEGATIVE_SCHEMA, orient="row")


def _get_page_bounds(page: pl.DataFrame) -> Row:
    """Return the query parameters `first` (entity id) and `limit` that select `page`."""
    # A limit, not the last id: Neo4j's range from U+FFFF to an emoji is empty, although its index
    # sorts them in that order.
    return {"first": page["id"][0], "limit": len(page)}


def _decode_optional_strings(name: str, values: list[str | bool]) -> pl.Series:
    """Decode a list in which the query has replaced null by false."""
    return pl.Series(name, [None if value is False else value for value in values], pl.String)


def _flatten_groups(groups: list[Row]) -> pl.DataFrame:
    """Expand groups of equal type, split and mark to one row for each relationship."""
    # A user's relationship may have an unrelated property named split.
    splits = [group["split"] if group["split"] in SPLITS else None for group in groups]
    group_keys = pl.DataFrame(
        [
            pl.Series("type", [group["type"] for group in groups], pl.String),
            pl.Series("split", splits, pl.String),
            pl.Series("is_ours", [group["mark"] is True for group in groups], pl.Boolean),
        ]
    )
    sizes = np.array([len(group["heads"]) for group in groups], np.int64)

    def concatenate_column(column: str) -> pl.Series:
        """Concatenate the lists under `column` of all groups into one Int64 series."""
        return pl.Series(list(chain.from_iterable(g[column] for g in groups)), dtype=pl.Int64)

    rows = group_keys[np.repeat(np.arange(len(groups)), sizes)]
    return rows.with_columns(head=concatenate_column("heads"), tail=concatenate_column("tails"))
