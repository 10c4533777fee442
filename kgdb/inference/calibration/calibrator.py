"""The fitted parameters of link probabilities, as a saved model stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kgdb.inference.calibration.answer_shares import AnswerShares
from kgdb.inference.calibration.backtest import RelationMethod
from kgdb.inference.calibration.link_classifier import LinkClassifier
from kgdb.inference.calibration.link_rates import LinkRates
from kgdb.inference.calibration.missing_triples import PRIOR_MISSING_FRACTION
from kgdb.inference.calibration.review_record import ReviewRecord
from kgdb.inference.calibration.trees import BoostedTrees


@dataclass(frozen=True)
class Calibrator:
    """It is saved by field name. With the defaults, links are ordered by their expected counts.

    Relations are keyed by name, so that an update of the graph changes nothing here. Of two
    relations that are each other's reverse, both have an entry.

    Attributes:
        note: Tells the user what the probabilities assume, or why there are none.
        has_probabilities: Whether held-out facts were enough to fit the rates.
        query_rates: The trees of `predict_log_query_rates`.
        shares: Converts scores to shares of a query's missing answers.
        link_rates: Converts a link's evidence to its rate.
        missing_fraction: The assumed number of missing facts per known fact.
        missing_fractions: Its upper limit for the relations where the data give one.
        slot_discounts: The result of `fit_slot_discounts`.
        reverse_rate: Set if the held-out facts were a source's own validation split. That is a
            sample of what really goes missing, so it replaces the priors: this is the rate of a
            known fact's reverse, and an empty slot of a node with edges is like any other link.
        methods: The relations that a baseline predicts better, or that nothing predicts.
        backtest: The report of `run_backtest`, or empty.
        reliability: The result of `compute_reliability_bins`, from out-of-fold predictions.
        reviews: The samples drawn for review, their verdicts, and the adjustment fitted on those.
        classifier: Gives the probabilities of a model that was saved in format 1 or 2.
    """

    note: str
    has_probabilities: bool = False
    query_rates: BoostedTrees = field(default_factory=BoostedTrees)
    shares: AnswerShares = field(default_factory=AnswerShares)
    link_rates: LinkRates = field(default_factory=LinkRates)
    missing_fraction: float = PRIOR_MISSING_FRACTION
    missing_fractions: Mapping[str, float] = field(default_factory=dict)
    slot_discounts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    reverse_rate: float | None = None
    methods: Mapping[str, RelationMethod] = field(default_factory=dict)
    backtest: Mapping[str, Any] = field(default_factory=dict)
    reliability: Sequence[dict[str, float]] = ()
    reviews: ReviewRecord = field(default_factory=ReviewRecord)
    classifier: LinkClassifier | None = None

    @property
    def chance_relations(self) -> list[str]:
        """The relations whose best links did no better than chance in the backtest."""
        return [name for name, entry in self.methods.items() if entry.method == "chance"]
