"""Samples a model's best links for review, and records which were sampled."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import polars as pl

from kgdb.errors import InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.inference.calibration.review_record import ReviewAdjustment, ReviewRecord, SampledList
from kgdb.inference.link_scorer import LinkScorer
from kgdb.inference.reviews.stratification import draw_indices
from kgdb.inference.trained_model import TrainedModel

# Raises every link to its cap.
SATURATING_ADJUSTMENT = ReviewAdjustment(log_factor=100, slot_log_factor=100)


def compute_digest(value: object) -> str:
    """Return the digest of a link's three names, or of a list of links."""
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=12).hexdigest()


def replace_reviews(model: TrainedModel, record: ReviewRecord | None) -> TrainedModel:
    """Return a copy of `model` with the reviews `record`, or with none."""
    return replace(model, calibrator=replace(model.calibrator, reviews=record or ReviewRecord()))


def describe_list(link_scorer: LinkScorer, links: pl.DataFrame) -> SampledList:
    """Describe the named `links`, best first, that a `link_scorer` without reviews discovered.

    Raises:
        InputError: There are no links.
    """
    if links.is_empty():
        raise InputError(
            "The model has no new link to review, outside any relations that did no better than "
            "chance in the backtest. `kgdb evaluate` shows the backtest."
        )
    names, model = links.select(TRIPLE_COLUMNS), link_scorer.model
    ids = model.holdout.source.encode_triples(names).to_numpy()
    link_scorer = replace(link_scorer, scorer=link_scorer.shared.bulk_scorer)
    saturated_model = replace_reviews(model, ReviewRecord(adjustment=SATURATING_ADJUSTMENT))
    scored = link_scorer.score_links(ids)
    caps = replace(link_scorer, model=saturated_model).score_links(ids)["priority"]
    return SampledList(
        compute_digest(names.rows()),
        scored["priority"].to_list(),
        caps.to_list(),
        scored["fills_slot"].to_list(),
    )


def draw_sample(
    record: ReviewRecord, sampled_list: SampledList, links: pl.DataFrame, size: int, seed: int
) -> tuple[ReviewRecord, pl.DataFrame]:
    """Draw up to `size` of `links`, except those that an earlier sample of them has a verdict for.

    Args:
        record: The model's reviews.
        sampled_list: The description of `links`.
        links: Named links, best first.
        size: The number of links to draw.
        seed: The seed of the sample and of its order.

    Returns:
        `record` with the sample, and the sampled rows of `links` in random order.

    Raises:
        InputError: Every link has a verdict.
    """
    lists = {entry.digest: entry for entry in record.lists}
    indices = dict(lists.pop(sampled_list.digest, sampled_list).sampled_indices)
    reviewed = [index for digest, index in indices.items() if digest in record.verdicts]
    candidates = np.setdiff1d(np.arange(len(links)), reviewed)
    if not len(candidates):
        raise InputError(f"All of the best {len(links):,} links have verdicts. Raise n (-n).")
    drawn = draw_indices(candidates, size, np.random.default_rng(seed))
    digests = map(compute_digest, links[drawn].select(TRIPLE_COLUMNS).iter_rows())
    indices |= zip(digests, drawn.tolist(), strict=True)
    sampled_list = replace(sampled_list, sampled_indices=indices)
    return replace(record, lists=(*lists.values(), sampled_list)), links[drawn]
