"""The search space of a plan: a range around each default that affects training."""

from collections.abc import Collection, Iterator
from typing import Any

from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from kgdb.config import Settings
from kgdb.errors import InputError
from kgdb.models import Model
from kgdb.training.plan import TrainingPlan

type SearchSpace = dict[str, BaseDistribution]


def build_search_space(plan: TrainingPlan, fixed_names: Collection[str]) -> SearchSpace:
    """Return the distributions of the settings to search, excluding the names in `fixed_names`.

    Settings that select a variant of the model, such as its norm or loss, are never searched.

    Raises:
        InputError: Nothing is left to search.
    """
    model = plan.create_meta_model()
    if not model.floats(1, 1):
        raise InputError(f"{model.name()} learns no vectors, and has nothing to tune.")
    excluded = {*plan.get_all_inactive_settings(), *fixed_names}
    ranges = [
        *_generate_training_ranges(plan, model),
        *_generate_option_ranges(plan.options),
        *_generate_encoder_ranges(plan),
    ]
    space = {name: distribution for name, distribution in ranges if name not in excluded}
    if not space:
        raise InputError("Every setting that tuning would search is given. Omit some.")
    return space


def suggest_parameters(space: SearchSpace, trial: Trial) -> dict[str, Any]:
    """Have `trial` suggest a value for every setting in `space`."""
    for name, distribution in space.items():
        if isinstance(distribution, FloatDistribution):
            trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
        elif isinstance(distribution, IntDistribution):
            trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
        elif isinstance(distribution, CategoricalDistribution):
            trial.suggest_categorical(name, distribution.choices)
    return trial.params


def _generate_training_ranges(
    plan: TrainingPlan, model: Model
) -> Iterator[tuple[str, BaseDistribution]]:
    """Yield (setting, distribution) for the hyperparameters to tune, around their defaults."""
    defaults = plan.hyperparameters
    yield "lr", _create_log_range(defaults.lr, 4)
    yield "batch", IntDistribution(max(defaults.batch // 4, 1), 2 * defaults.batch, log=True)
    yield "dropout", _create_linear_range(defaults.dropout, 0.4)
    # For a pairwise model, `dim` would also change the size of the validation sample.
    if not model.pairwise and defaults.dim % 16 == 0:
        yield "dim", CategoricalDistribution([defaults.dim // 2, defaults.dim, 2 * defaults.dim])
    for penalty in ("n3", "l2"):
        if weight := getattr(defaults, penalty):
            yield penalty, _create_log_range(weight, 4)
    if not (defaults.n3 or defaults.l2 or defaults.entity_norm == "unit"):
        yield "l2", CategoricalDistribution([0.0, 1e-4, 1e-3, 1e-2])
    if defaults.negatives:
        min_negatives = max(defaults.negatives // 2, 1)
        yield "negatives", IntDistribution(min_negatives, 4 * defaults.negatives, log=True)
        yield "popular", _create_linear_range(defaults.popular, 0.8)
    if defaults.loss != "1-n":
        yield "balance", _create_linear_range(defaults.balance, 0.8)
    if not defaults.pretraining_epochs:
        yield "init", _create_log_range(defaults.init, 4)
    if defaults.scale != 1 or defaults.entity_norm == "unit":
        yield "scale", _create_log_range(defaults.scale, 2)
    if plan.model.relation_query is not Model.relation_query:
        yield "relation_loss", _create_linear_range(defaults.relation_loss, 1)
    if list(model.parameters()):
        yield "network_lr", _create_log_range(defaults.network_lr, 10)
    if defaults.margin > 0:
        yield "margin", _create_log_range(defaults.margin, 3)
    else:
        yield "margin", FloatDistribution(defaults.margin - 3, defaults.margin + 3)
    yield "temperature", _create_linear_range(defaults.temperature, 2)
    yield "smoothing", _create_linear_range(defaults.smoothing, 0.3)


def _generate_option_ranges(options: Settings) -> Iterator[tuple[str, BaseDistribution]]:
    """Yield ranges for a model's float options, within their bounds. A value of 0 means off."""
    for name, field in type(options).model_json_schema()["properties"].items():
        if field.get("type") == "number" and (value := getattr(options, name)) > 0:
            minimum = field.get("minimum", 1.01 * field.get("exclusiveMinimum", 0))
            maximum = field.get("maximum", 0.99 * field.get("exclusiveMaximum", 4 * value))
            low, high = min(max(value / 3, minimum), value), max(min(3 * value, maximum), value)
            yield name, FloatDistribution(low, high, log=True)


def _generate_encoder_ranges(plan: TrainingPlan) -> Iterator[tuple[str, BaseDistribution]]:
    """Yield (setting, distribution) for the encoder's learning rate and dropout rates."""
    yield "encoder_lr", _create_log_range(plan.encoder_settings.encoder_lr, 10)
    yield "encoder_dropout", _create_linear_range(plan.encoder_settings.encoder_dropout, 0.3)
    yield "edge_dropout", _create_linear_range(plan.encoder_settings.edge_dropout, 0.4)


def _create_log_range(default: float, factor: float) -> FloatDistribution:
    """Return a log-uniform distribution from `default / factor` to `default * factor`."""
    return FloatDistribution(default / factor, default * factor, log=True)


def _create_linear_range(default: float, maximum: float) -> FloatDistribution:
    """Return a uniform distribution from 0 to the larger of `maximum` and `default`."""
    return FloatDistribution(0, max(maximum, default))
