"""Adds verdicts to a calibrator, refits its adjustment, and reports the measured precision."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kgdb.errors import InputError
from kgdb.graph.core import REVIEW_SCHEMA
from kgdb.graph.holdout import Holdout
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.calibration.probabilities import adjust_probabilities
from kgdb.inference.calibration.review_record import ReviewAdjustment, ReviewRecord, SampledList
from kgdb.inference.reviews.adjustment_fitting import fit_adjustment
from kgdb.inference.reviews.sampling import compute_digest
from kgdb.inference.reviews.stratification import CONFIDENCE, estimate_precision, list_stratum_ends
from kgdb.utils import progress


@dataclass(frozen=True, kw_only=True)
class PrecisionEstimate:
    """The measured and the stated precision of a model's best links.

    Attributes:
        best: The number of links.
        verdicts: How many of them were sampled and have a verdict.
        precision: The estimated fraction that is true. None if a stratum has no verdict.
        low: The lower limit of its 95% interval.
        high: The upper limit.
        stated: Their mean probability before any review. None if the model has no probabilities.
        recalibrated: Their mean probability now.
    """

    best: int
    verdicts: int
    precision: float | None
    low: float | None
    high: float | None
    stated: float | None
    recalibrated: float | None


@dataclass(frozen=True, kw_only=True)
class ReviewReport:
    """The result of a recalibration.

    Attributes:
        estimates: For the best 100 links, and for all that the sample was drawn from.
        new_verdicts: The number of verdicts that the model lacked or that were reversed.
        total_verdicts: The number of verdicts that the model now has.
        ignored_verdicts: The number of given verdicts on links that were not sampled.
        unanswered_links: The number of sampled links that have no verdict.
        probability_note: The model's new note.
    """

    estimates: list[PrecisionEstimate]
    new_verdicts: int
    total_verdicts: int
    ignored_verdicts: int
    unanswered_links: int
    probability_note: str


def apply_verdicts(
    calibrator: Calibrator, reviews: pl.DataFrame, holdout: Holdout
) -> tuple[Calibrator, ReviewReport]:
    """Return `calibrator` refitted on its own verdicts and `reviews`, which override them.

    Args:
        calibrator: The model's calibrator.
        reviews: Distinct links in `REVIEW_SCHEMA`. Those that were not sampled are ignored, since
            the links that people choose to review are biased.
        holdout: The model's graph.

    Raises:
        InputError: No link of `reviews` was sampled.
    """
    record = calibrator.reviews
    given, ignored_count = _select_sampled_verdicts(record, reviews, holdout)
    new_count = len(given.items() - record.verdicts.items())
    record = replace(record, verdicts={**record.verdicts, **given})
    # Of several lists, the report is on the one that most of these verdicts were sampled from.
    sampled_list = max(
        reversed(record.lists), key=lambda entry: len(entry.sampled_indices.keys() & given)
    )
    if new_count and calibrator.has_probabilities:
        record = replace(record, adjustment=_fit_on_record(record))
    estimates = _estimate_precisions(record, sampled_list, calibrator.has_probabilities)
    calibrator = replace(calibrator, reviews=record)
    if new_count and calibrator.has_probabilities:
        calibrator = replace(calibrator, note=_format_note(len(record.verdicts), estimates[-1]))
    return calibrator, ReviewReport(
        estimates=estimates,
        new_verdicts=new_count,
        total_verdicts=len(record.verdicts),
        ignored_verdicts=ignored_count,
        unanswered_links=len(sampled_list.sampled_indices.keys() - record.verdicts.keys()),
        probability_note=calibrator.note,
    )


def _select_sampled_verdicts(
    record: ReviewRecord, reviews: pl.DataFrame, holdout: Holdout
) -> tuple[dict[str, bool], int]:
    """Return the verdicts on sampled links by digest, and the number of other links in `reviews`.

    Both directions of a symmetric or inverse pair are one link. The sampled one has precedence.
    """
    sampled = {digest for entry in record.lists for digest in entry.sampled_indices}
    names, indices = holdout.source.relations, holdout.reverse_partners.partners.tolist()
    partners = {name: names[i] for name, i in zip(names, indices, strict=True) if i >= 0}
    verdicts, ignored = {}, set()
    for head, relation, tail, is_accepted in reviews.select(REVIEW_SCHEMA.names()).iter_rows():
        link = head, relation, tail
        reverse = (tail, partners[relation], head) if relation in partners else link
        if (digest := compute_digest(link)) in sampled:
            verdicts[digest] = is_accepted
        elif (digest := compute_digest(reverse)) in sampled:
            verdicts.setdefault(digest, is_accepted)
        elif reverse not in ignored:
            ignored.add(link)
    if not verdicts:
        raise InputError(
            f"None of the {len(reviews):,} verdicts is on a link that was sampled from this model, "
            "and links that people choose would bias the precision. Draw a sample with "
            "`kgdb review` or `sample_links`. If a sample was drawn but the model was not saved, "
            "draw it again with the same seed."
        )
    if ignored:
        progress.note(
            f"Ignored {len(ignored):,} verdicts on links that were not sampled, such as "
            f"{min(ignored)!r}."
        )
    return verdicts, len(ignored)


def _fit_on_record(record: ReviewRecord) -> ReviewAdjustment:
    """Fit on each link that has a verdict, as the most recent list that sampled it has it."""
    rows = {
        digest: (entry.probabilities[index], entry.caps[index], entry.fills_slot[index], verdict)
        for entry in record.lists
        for digest, index in entry.sampled_indices.items()
        if (verdict := record.verdicts.get(digest)) is not None
    }
    min_probability = min(
        min(entry.probabilities) for entry in record.lists if entry.sampled_indices.keys() & rows
    )
    probabilities, caps, fills_slot, labels = map(
        np.array, zip(*sorted(rows.values()), strict=True)
    )
    return fit_adjustment(probabilities, caps, fills_slot, labels, min_probability)


def _estimate_precisions(
    record: ReviewRecord, sampled_list: SampledList, has_probabilities: bool
) -> list[PrecisionEstimate]:
    """Return an estimate for the links up to the end of each stratum of `sampled_list`."""
    digests = [digest for digest in sampled_list.sampled_indices if digest in record.verdicts]
    indices = np.array([sampled_list.sampled_indices[digest] for digest in digests])
    labels = np.array([record.verdicts[digest] for digest in digests])
    stated, caps, fills_slot = map(
        np.array, (sampled_list.probabilities, sampled_list.caps, sampled_list.fills_slot)
    )
    adjusted, estimates = adjust_probabilities(stated, caps, fills_slot, record.adjustment), []
    for count in list_stratum_ends(len(stated)):
        precision, low, high = estimate_precision(indices, labels, count) or (None, None, None)
        estimates.append(
            PrecisionEstimate(
                best=count,
                verdicts=int((indices < count).sum()),
                precision=precision,
                low=low,
                high=high,
                stated=float(stated[:count].mean()) if has_probabilities else None,
                recalibrated=float(adjusted[:count].mean()) if has_probabilities else None,
            )
        )
    return estimates


def _format_note(verdict_count: int, estimate: PrecisionEstimate) -> str:
    """Return the `probability_note` of a recalibrated model."""
    note = f"Probabilities are recalibrated on {verdict_count:,} reviews of sampled links."
    if estimate.precision is None:
        return note
    return (
        f"{note} By those, {estimate.precision:.0%} of the best {estimate.best:,} links are true "
        f"({CONFIDENCE:.0%} interval: {estimate.low:.0%} to {estimate.high:.0%})."
    )
