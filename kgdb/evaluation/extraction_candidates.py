"""Aggregation of a text extractor's mentions into candidate triples that are free of leakage."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.evaluation.metrics import BoolArray
from kgdb.graph import Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.entity_pairs import is_pair_linked
from kgdb.graph.holdout import Holdout
from kgdb.graph.name_index import NameIndex
from kgdb.graph.triple_index import TripleIndex

# The names that extractors give the negative class, in lower case and without punctuation.
NO_RELATION_NAMES = ("na", "none", "nil", "norelation", "other")
UNKNOWN_ID = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtractionCandidates:
    """The n distinct triples that a text extractor proposes.

    Attributes:
        rows: Columns `head`, `relation`, `tail`, `text` (the summed score), `true` and `is_test`.
        triples: Their ids, shape (n, 3), with `UNKNOWN_ID` for a name that the graph lacks.
        is_scorable: Whether the head, relation and tail all occur in training, shape (n,).
        label_source: "labels" if the input had a label column, otherwise "graph".
        excluded_counts: The number of dropped mentions or candidates, by reason.
    """

    rows: pl.DataFrame
    triples: Triples
    is_scorable: BoolArray
    label_source: str
    excluded_counts: dict[str, int]


def build_candidates(mentions: pl.DataFrame, holdout: Holdout, seed: int) -> ExtractionCandidates:
    """Sum the mentions of each triple, label it and assign it to validation or test.

    Drops mentions of the negative class, candidates whose entity pair occurs in training, and
    candidates that are triples of the other held-out split.

    Args:
        mentions: The result of `read_mentions`.
        holdout: Supplies the ids, and the labels and splits that `mentions` lacks.
        seed: Seeds the split of the candidates that no held-out triple assigns.

    Raises:
        InputError: If a candidate has mentions both in and outside the test split.
    """
    graph = holdout.graph
    names = {"head": graph.entity_names, "relation": graph.relation_names}
    names["tail"] = names["head"]
    mentions = mentions.with_columns(_resolve_labels(mentions[c], names[c]) for c in TRIPLE_COLUMNS)
    normalized = pl.col("relation").str.to_lowercase().str.replace_all(r"[\W_]", "")
    positive_mentions = mentions.filter(
        ~normalized.is_in(NO_RELATION_NAMES) | pl.col("relation").is_in(graph.relations)
    )
    rows = _aggregate_mentions(positive_mentions)
    triples = np.column_stack([_encode_column(rows[c], names[c]) for c in TRIPLE_COLUMNS])
    has_ids = (triples != UNKNOWN_ID).all(1)
    in_valid_split, in_test_split = (
        has_ids & TripleIndex(graph, graph.get_triples(split)).contains(*triples.T)
        for split in ("valid", "test")
    )
    if "split" in rows.columns:
        is_test = (rows["split"] == "test").to_numpy()
    else:
        is_test = _assign_test_split(rows, triples, holdout, seed)
    # Any training triple between the two entities, in either direction, leaks the candidate.
    is_training_pair = is_pair_linked(triples, graph.get_triples("train"))
    in_other_split = np.where(is_test, in_valid_split, in_test_split) & ~is_training_pair
    is_kept = ~is_training_pair & ~in_other_split
    labels = rows.get_column("true", default=pl.Series(in_valid_split | in_test_split))
    is_trained = holdout.train_index.degrees[triples[:, [0, 2]]].all(1)
    is_trained &= np.isin(triples[:, 1], graph.get_triples("train")[:, 1])
    return ExtractionCandidates(
        rows=rows.select(*TRIPLE_COLUMNS, "text", true=labels, is_test=pl.Series(is_test)).filter(
            is_kept
        ),
        triples=triples[is_kept],
        is_scorable=(has_ids & is_trained)[is_kept],
        label_source="labels" if "true" in rows.columns else "graph",
        excluded_counts={
            "no_relation": len(mentions) - len(positive_mentions),
            "trained_pair": int(is_training_pair.sum()),
            "other_split": int(in_other_split.sum()),
        },
    )


def _resolve_labels(column: pl.Series, names: NameIndex) -> pl.Series:
    """Replace each display label with its id, unless the label is ambiguous or is itself an id."""
    counts = Counter([*names.labels.values(), *names.ids])
    id_by_label = {label: id for id, label in names.labels.items() if counts[label] == 1}
    return column.replace(id_by_label) if id_by_label else column


def _encode_column(column: pl.Series, names: NameIndex) -> NDArray[np.int32]:
    """Map each name in `column` to its index in `names`, or to `UNKNOWN_ID`."""
    indices = column.cast(pl.Enum(names.ids), strict=False).to_physical().cast(pl.Int32)
    return indices.fill_null(UNKNOWN_ID).to_numpy()


def _aggregate_mentions(mentions: pl.DataFrame) -> pl.DataFrame:
    """Return one row per candidate, which is true if any of its mentions is."""
    aggregations = [pl.col("score").sum().alias("text")]
    if "true" in mentions.columns:
        aggregations.append(pl.col("true").any())
    keys = list(TRIPLE_COLUMNS)
    if "split" in mentions.columns:
        keys.append("split")
        mentions = mentions.with_columns(pl.col("split").replace("train", "valid"))
    # Sorting makes the floating-point sums independent of the input order.
    rows = (
        mentions.sort(*TRIPLE_COLUMNS, "score")
        .group_by(keys, maintain_order=True)
        .agg(aggregations)
    )
    if len(
        duplicates := rows.select(TRIPLE_COLUMNS).filter(pl.struct(TRIPLE_COLUMNS).is_duplicated())
    ):
        raise InputError(
            f"The candidate {duplicates.row(0)} has mentions both in the test split and outside "
            "it. Give them all one split, or remove the split column."
        )
    return rows


def _assign_test_split(
    rows: pl.DataFrame, triples: Triples, holdout: Holdout, seed: int
) -> BoolArray:
    """Put each entity pair in the split of its held-out triple, else sample by split size."""
    valid, test = (holdout.graph.get_triples(split) for split in ("valid", "test"))
    pair = pl.struct(a=pl.min_horizontal("head", "tail"), b=pl.max_horizontal("head", "tail"))
    pair_ids = rows.select(pair.rank("dense")).to_series().to_numpy()
    draws = np.random.default_rng(seed).random(len(rows) + 1)[pair_ids]
    is_sampled = draws < len(test) / (len(valid) + len(test))
    return np.asarray(
        is_pair_linked(triples, test) | (is_sampled & ~is_pair_linked(triples, valid))
    )
