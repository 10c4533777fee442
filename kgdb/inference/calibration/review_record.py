"""What a saved model stores of its reviews: the samples, the verdicts and the fitted adjustment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ReviewAdjustment:
    """An increasing function of a link's log expected count. The defaults are the identity.

    Attributes:
        log_factor: Multiplies the missing fraction, to which expected counts are proportional.
        slope: Applies above `pivot`. No review tells how lower counts differ from each other.
        pivot: The log count of the least probable link that could have been sampled.
        slot_log_factor: Replaces the others for a link that fills a mandatory slot.
    """

    log_factor: float = 0.0
    slope: float = 1.0
    pivot: float = 0.0
    slot_log_factor: float = 0.0

    def adjust_log_counts(
        self, log_counts: NDArray[np.float64], fills_slot: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Return the adjusted `log_counts`."""
        shifts = self.log_factor + (self.slope - 1) * np.maximum(log_counts - self.pivot, 0)
        return np.asarray(log_counts + np.where(fills_slot, self.slot_log_factor, shifts))


@dataclass(frozen=True)
class SampledList:
    """A model's best links, in their order before any review, and which of them were sampled.

    Links are identified by digests, so that the record keeps no name that an update forgets.

    Attributes:
        digest: Of all the links in their order.
        probabilities: Of each link, without an adjustment.
        caps: The highest probability that each link can have and remain coherent.
        fills_slot: Whether each link fills a mandatory slot.
        sampled_indices: The index of each sampled link, by its digest.
    """

    digest: str
    probabilities: Sequence[float]
    caps: Sequence[float]
    fills_slot: Sequence[bool]
    sampled_indices: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ReviewRecord:
    """The reviews of a model.

    Attributes:
        lists: The lists that were sampled, the most recent last.
        verdicts: Whether each reviewed link of those samples is true, by its digest.
        adjustment: Fitted on all `verdicts`.
    """

    lists: Sequence[SampledList] = ()
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    adjustment: ReviewAdjustment = field(default_factory=ReviewAdjustment)
