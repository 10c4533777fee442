"""Graph and per-relation statistics. The queries in `cypher/` compute the same in Neo4j."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Bordes et al. (2013): a side of a relation is "N" from this mean number of answers per query.
MANY_THRESHOLD = 1.5

RELATION_STATISTICS_SCHEMA = pl.Schema(
    {
        "relation": pl.String,
        "triples": pl.Int64,
        "heads": pl.Int64,
        "tails": pl.Int64,
        "tph": pl.Float64,
        "hpt": pl.Float64,
        "category": pl.String,
    }
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Statistics:
    """The size and relation cardinalities of a graph. The field names are JSON keys.

    Attributes:
        entities: The number of entities.
        relations: The number of relations.
        triples: The number of triples in all splits.
        atpe: Average triples per entity.
        splits: The number of triples in each non-empty split; empty if the graph has no splits.
        by_relation: The result of `compute_relation_statistics` on the training triples.
    """

    entities: int
    relations: int
    triples: int
    atpe: float
    splits: dict[str, int]
    by_relation: pl.DataFrame


def compute_relation_statistics(
    triples: NDArray[np.int32], relations: Sequence[str]
) -> pl.DataFrame:
    """Compute the counts and the cardinality category of each relation.

    Args:
        triples: Shape (n, 3).
        relations: The relation names, in id order.

    Returns:
        One row per relation, in id order: the numbers of `triples`, distinct `heads` and distinct
        `tails`, `tph` (tails per head), `hpt` (heads per tail) and `category` ("1-1", "1-N", "N-1"
        or "N-N"). The last three are null for a relation without triples.
    """
    counts = (
        pl.DataFrame(triples, schema=["head", "id", "tail"], orient="row")
        .group_by("id")
        .agg(triples=pl.len(), heads=pl.col("head").n_unique(), tails=pl.col("tail").n_unique())
        .with_columns(
            tph=pl.col("triples") / pl.col("heads"), hpt=pl.col("triples") / pl.col("tails")
        )
        .with_columns(
            category=pl.format("{}-{}", _classify_cardinality("hpt"), _classify_cardinality("tph"))
        )
    )
    return (
        pl.DataFrame({"id": np.arange(len(relations), dtype=np.int32), "relation": relations})
        .join(counts, on="id", how="left", maintain_order="left")
        .with_columns(pl.col("triples", "heads", "tails").fill_null(0))
        .select(RELATION_STATISTICS_SCHEMA.names())
        .cast(RELATION_STATISTICS_SCHEMA)
    )


def _classify_cardinality(column: str) -> pl.Expr:
    """Return an expression that is "N" where `column` reaches `MANY_THRESHOLD`, else "1"."""
    return pl.when(pl.col(column) >= MANY_THRESHOLD).then(pl.lit("N")).otherwise(pl.lit("1"))
