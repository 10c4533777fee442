"""The stored backtest of a model, in the form that reports and summaries use."""

from copy import deepcopy
from typing import Any

from kgdb.inference.trained_model import TrainedModel


def build_backtest_report(model: TrainedModel, relation: int | None = None) -> dict[str, Any]:
    """Return the result of `Predictor.backtest`. The entries by relation are `relation`'s alone."""
    calibrator, names = model.calibrator, model.holdout.source.relations
    if not calibrator.backtest:
        return {}
    selected = set(names)
    if relation is not None:
        # Of two relations that are each other's reverse, only one has a row.
        partner = model.holdout.reverse_partners.partners[relation]
        selected = {names[index] for index in (relation, partner) if index >= 0}
    methods = {name: entry.method for name, entry in calibrator.methods.items() if name in selected}
    report = {"predates_update": False, **deepcopy(dict(calibrator.backtest))}
    return report | {
        "by_relation": [
            {"relation": name, **row}
            for name, row in report["by_relation"].items()
            if name in selected
        ],
        "baseline_relations": {name: value for name, value in methods.items() if value != "chance"},
        "chance_relations": [name for name, value in methods.items() if value == "chance"],
    }
