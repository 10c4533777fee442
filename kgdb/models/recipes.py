"""Default hyperparameters that model families share, and the papers' training recipes.

The defaults were selected on validation splits. Each public function returns values by setting
name, and takes a `Profile` of the graph.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from kgdb.config import EncoderSettings, Hyperparameters
from kgdb.graph.size_thresholds import HUGE_GRAPH_TRIPLES, MEDIUM_GRAPH_TRIPLES

# A graph with fewer triples per entity is sparse: it has few popular answers and overfits sooner.
SPARSE_DENSITY_THRESHOLD = 6
# Above this degree concentration, classification trains with type-constrained negatives.
CONCENTRATION_THRESHOLD = 0.2
# The default dim is the largest at which this many epochs fit the time budget on a modest two-core
# laptop, where a query with 512 negatives takes a fixed time plus a time per dimension.
TARGET_EPOCHS, SECONDS_PER_QUERY = 14, 2e-6
SECONDS_PER_FLOAT = {"dot": 1.6e-8, "l2": 2.5e-8, "l1": 3.5e-8, "modulus": 5e-8}
# The maximum number of floats in the entity table, of which training keeps five copies.
MAX_TABLE_FLOATS = 2**27
MAX_MATRIX_FLOATS = 2**25
# Below this dim, additional epochs do not compensate for the lost capacity.
MIN_BUDGET_DIM = 128
# The dim of a convolutional model is chosen so that triple_count * dim^2 / seconds is this value.
NETWORK_THROUGHPUT = 1.5e8
# The target number of encoder passes per epoch, and the maximum number of steps between two.
ENCODER_PASSES_PER_EPOCH, MAX_STEPS_PER_ENCODER_PASS = 24, 64
# Above this many triples, an encoder trains on a sample of each node's edges.
MAX_FULL_GRAPH_TRIPLES, SAMPLED_NEIGHBOURS = 1_000_000, 10


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The graph statistics, time budget and user settings that default settings depend on.

    Attributes:
        entities: The number of entities.
        relations: The number of relations, without inverses.
        triples: The number of training triples.
        concentration: The fraction of the total degree in the top 1% of entities by degree.
        mirrored: Whether most triples are restated by an inverse relation, which
            favours weak regularization.
        seconds: The time budget, or the default budget if the user set `epochs`.
        given: The user's explicit settings, with which the defaults must be compatible.
    """

    entities: int
    relations: int
    triples: int
    concentration: float
    mirrored: bool
    seconds: float
    given: Mapping[str, Any]

    @property
    def is_sparse(self) -> bool:
        """Whether `density` is below `SPARSE_DENSITY_THRESHOLD`."""
        return self.density < SPARSE_DENSITY_THRESHOLD

    @property
    def is_classification(self) -> bool:
        return self.given.get("goal") == "classification"

    @property
    def allows_product_start(self) -> bool:
        """Whether `product_start` is enabled and no user setting would destroy its result."""
        start_setting = {"product_start": self.given.get("product_start", 1)}
        has_batch_norm = EncoderSettings.from_values(
            EncoderSettings.select_fields(self.given)
        ).encoder_batch_norm
        is_enabled = (
            "transe_start" not in self.given
            and Hyperparameters.from_values(start_setting).product_start > 0
        )
        return is_enabled and not has_batch_norm

    def with_assumed_settings(self, **settings: Any) -> "Profile":
        """Return a copy in which `settings` count as user settings, unless the user set them."""
        return replace(self, given=settings | dict(self.given))

    @property
    def density(self) -> float:
        """The number of training triples per entity."""
        return self.triples / self.entities


def get_tuned_settings(comparator: str, profile: Profile) -> dict[str, Any]:
    """Return the general-purpose defaults, consistent with the user's loss and optimizer.

    Args:
        comparator: The model's similarity function: "dot", "l1", "l2" or "modulus".
        profile: The graph's statistics, the time budget and the user's settings.
    """
    settings = (
        _get_dot_product_settings(profile)
        if comparator == "dot"
        else _get_distance_settings(comparator, profile)
    )
    settings["batch"] = min(
        settings["batch"], max(32, _round_to_power_of_two(profile.triples / 12))
    )
    if profile.is_classification:
        settings |= _get_classification_overrides(comparator, profile, settings)
    typed = Hyperparameters.from_values(
        {"shared": False, "typed": profile.given.get("typed", 0)}
    ).typed
    default_shared = settings.get("shared", True)
    shared = Hyperparameters.from_values(
        {"shared": profile.given.get("shared", default_shared and not typed)}
    ).shared
    if shared != default_shared:
        settings |= {"shared": shared, "typed": 0, "negatives": 256 if shared else 16}
    hyperparameters = Hyperparameters.from_values(
        settings | Hyperparameters.select_fields(profile.given)
    )
    return (
        settings
        | _get_loss_overrides(hyperparameters, comparator, profile)
        | _get_optimizer_overrides(hyperparameters)
    )


def _get_dot_product_settings(profile: Profile) -> dict[str, Any]:
    """Return the default hyperparameters of a dot-product model for the graph's `profile`."""
    settings: dict[str, Any] = {"filtered": True, "average": 0.25, "batch": 1024, "balance": 0.45}
    if profile.is_sparse:
        settings |= {"negatives": 1024, "n3": 0.07, "lr": 0.3}
    elif profile.mirrored and profile.triples > MEDIUM_GRAPH_TRIPLES:
        settings |= {"negatives": 512, "popular": 0.5, "n3": 0.01, "lr": 0.3}
        settings |= {"balance": 0.2, "batch": 2048}
    else:
        n3 = 0.02 if profile.mirrored else 0.05 if profile.triples > MEDIUM_GRAPH_TRIPLES else 0.03
        settings |= {"negatives": 512, "popular": 0.5, "n3": n3, "lr": 0.15}
    if profile.triples > HUGE_GRAPH_TRIPLES:
        # Few epochs fit the budget, and these values learn as much per epoch in 2/3 of the time.
        settings |= {"negatives": settings["negatives"] // 2, "batch": 2048}
    return settings | {
        "dim": _choose_dim(profile, SECONDS_PER_FLOAT["dot"] * settings["negatives"] / 512)
    }


def _get_distance_settings(comparator: str, profile: Profile) -> dict[str, Any]:
    """Return the default hyperparameters of a distance model for the graph's `profile`."""
    dim = _choose_dim(profile, SECONDS_PER_FLOAT[comparator] / 2)
    settings: dict[str, Any] = {"filtered": True, "average": 0.25, "batch": 1024, "balance": 0.1}
    settings |= {"dim": dim, "negatives": 256, "init": 0.01}
    if profile.is_sparse:
        settings |= {"dim": min(dim, 160), "lr": 0.1}
    elif profile.mirrored:
        settings |= {"negatives": 128, "popular": 0.2, "balance": 0, "average": 0.1, "lr": 0.06}
        settings |= {"dim": min(dim, 384)}
    else:
        settings |= {"batch": 512, "popular": 0.5, "lr": 0.015}
    return settings | ({"lr": min(0.2, 7 * settings["lr"])} if comparator == "l2" else {})


def _get_classification_overrides(
    comparator: str, profile: Profile, base: dict[str, Any]
) -> dict[str, Any]:
    """Return overrides that make scores comparable across anchors, as a threshold requires."""
    if profile.concentration > CONCENTRATION_THRESHOLD:
        # The false triples to classify are type-correct, so training negatives must be too.
        sampling = {
            "shared": False,
            "negatives": 2,
            "typed": 0.5,
            "sampling": "bern",
            "popular": 0.0,
        }
        overrides = {"dim": min(base["dim"], 64), "lr": 0.1, "batch": 4 * base["batch"]}
        return {"loss": "logistic", "reciprocal": False, **sampling, **overrides}
    max_dim = min(_choose_dim(profile, SECONDS_PER_FLOAT["l1"]), 256)
    dim = Hyperparameters.from_values({"dim": profile.given.get("dim", max_dim)}).dim
    # The L1 distance between unit vectors grows with the square root of dim.
    scale = round(8 / math.sqrt(dim), 2) if comparator in ("l1", "modulus") else 6
    overrides = {"dim": max_dim, "lr": 0.2, "scale": scale, "n3": 0}
    return {"entity_norm": "unit", "negatives": 64, "balance": 0, **overrides}


def get_transe_start_settings(comparator: str, profile: Profile) -> dict[str, Any]:
    """Return defaults that pretrain TransE, then fine-tune a costlier extension of it."""
    settings = get_tuned_settings(comparator, profile)
    has_unit_norm = settings.get("entity_norm") == "unit"
    epochs, lr_scale = (
        (35, 0.025 if has_unit_norm else 0.1) if profile.is_classification else (20, 0.25)
    )
    return settings | {
        "transe_start": epochs,
        "dim": min(settings["dim"], 256),
        "lr": settings["lr"] * lr_scale,
    }


def apply_unit_norm_start(
    settings: dict[str, Any], comparator: str, profile: Profile
) -> dict[str, Any]:
    """Return `settings`, or the TransE pretraining defaults if entities have unit norm.

    On the unit sphere, the L1 distance learns better vectors than the inner product.
    """
    return (
        get_transe_start_settings(comparator, profile)
        if settings.get("entity_norm") == "unit"
        else settings
    )


def get_pairwise_settings(comparator: str, profile: Profile) -> dict[str, Any]:
    """Return defaults for a model whose score does not factor, with TransE pretraining.

    Such a model can afford few negatives, so a low learning rate preserves what TransE learned from
    many.
    """
    settings = get_transe_start_settings(comparator, profile)
    # Classification scores single triples, so a larger dim costs little.
    max_dim = 256 if profile.is_classification else 128
    reduced_sizes = {
        "dim": min(settings["dim"], max_dim),
        "negatives": min(settings["negatives"], 16),
    }
    return settings | reduced_sizes | {"transe_start": 35, "lr": settings["lr"] / 4}


def limit_matrix_dim(
    settings: dict[str, Any], profile: Profile, matrix_count: float = 1, max_dim: int = 128
) -> dict[str, Any]:
    """Return `settings` with `dim` reduced so that the relation matrices fit `MAX_MATRIX_FLOATS`.

    Args:
        settings: The settings to adjust, which must include `dim`.
        profile: Provides the number of relations.
        matrix_count: The number of dim x dim matrices per relation row.
        max_dim: An additional upper bound on `dim`.
    """
    affordable_dim = math.sqrt(MAX_MATRIX_FLOATS / (2 * profile.relations * matrix_count))
    return settings | {
        "dim": min(settings["dim"], max_dim, 16 * max(1, round(affordable_dim / 16)))
    }


def get_neural_settings(profile: Profile) -> dict[str, Any]:
    """Return defaults for a neural model that is trained from random weights."""
    settings = get_tuned_settings("dot", profile)
    settings["negatives"] = min(settings["negatives"], 512)
    return settings | {"n3": 0.0, "l2": 0.002, "init": 0.1, "lr": 0.1}


def get_product_start_settings(profile: Profile, max_dim: int) -> dict[str, Any]:
    """Return defaults that pretrain the `product_model`, if allowed, with `dim` <= `max_dim`."""
    settings = get_tuned_settings("dot", profile)
    if not profile.allows_product_start:
        return settings | {"dim": min(settings["dim"], max_dim)}
    pretraining = {
        "product_start": 30 if profile.mirrored or profile.is_classification else 20,
        "start_share": 0.7,
    }
    return (
        settings | pretraining | {"dim": min(settings["dim"], max_dim), "lr": settings["lr"] / 60}
    )


def get_convolutional_settings(profile: Profile, approximates_complex: bool) -> dict[str, Any]:
    """Return defaults for ConvE, InteractE and Conv-TransE.

    Initialization from ComplEx disables batch norm and dropout. They would destroy the
    approximation, and the pretrained vectors are already regularized.

    Args:
        profile: The graph's statistics, the time budget and the user's settings.
        approximates_complex: Whether the network's options allow it to approximate ComplEx.
    """
    if not (approximates_complex and profile.allows_product_start):
        settings = get_neural_settings(profile) | {"thin": True, "l2": 0.0, "network_lr": 0.003}
        return settings | {"dim": min(settings["dim"], 192), "batch": min(settings["batch"], 256)}
    # The network's cost is quadratic in dim.
    max_dim = 32 * round(math.sqrt(NETWORK_THROUGHPUT * profile.seconds / profile.triples) / 32)
    return get_product_start_settings(profile, min(max(max_dim, 64), 512)) | {
        "thin": True,
        "n3": 0.0,
        **({"lr": 0.001, "network_lr": 1e-7} if profile.is_sparse else {"network_lr": 1e-6}),
        "batch_norm": False,
        **dict.fromkeys(("input_dropout", "feature_dropout", "hidden_dropout"), 0.0),
    }


def add_encoder_settings(profile: Profile, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with defaults for `encode_every` and `neighbours` added.

    The target edges of all steps between two encoder passes are hidden from message passing, so
    those steps must cover only a small part of an epoch.
    """
    batch = Hyperparameters.from_values(
        Hyperparameters.select_fields(settings | dict(profile.given))
    ).batch
    steps = min(
        max(2 * profile.triples // (ENCODER_PASSES_PER_EPOCH * batch), 2),
        MAX_STEPS_PER_ENCODER_PASS,
    )
    neighbours = SAMPLED_NEIGHBOURS if profile.triples > MAX_FULL_GRAPH_TRIPLES else 0
    return {"encode_every": steps, "neighbours": neighbours} | settings


def get_conve_recipe(profile: Profile, lr: float = 0.001, **overrides: Any) -> dict[str, Any]:
    """Return ConvE's 1-N training recipe, which its successors reuse, with `overrides` applied."""
    settings = {"dim": 200, "loss": "1-n", "margin": 0, "negatives": 0, "shared": True}
    settings |= {"sampling": "both", "optimiser": "adam", "batch": 128, "bfloat16": True}
    return get_margin_sgd_recipe(
        profile, **settings | {"lr": lr, "network_lr": lr, "init": 0.02} | overrides
    )


def get_convkb_recipe(profile: Profile, lr: float, **overrides: Any) -> dict[str, Any]:
    """Return ConvKB's training recipe, which CapsE reuses, with `overrides` applied."""
    settings = {"loss": "logistic", "margin": 0, "sampling": "bern", "optimiser": "adam"}
    settings |= {"transe_start": 500, "least_epochs": 30, "lr": lr, "network_lr": lr}
    return get_margin_sgd_recipe(profile, **settings | overrides)


def get_margin_sgd_recipe(profile: Profile, **overrides: Any) -> dict[str, Any]:
    """Return the recipe that most papers share, with `overrides` applied.

    It minimizes a summed margin ranking loss with plain SGD and one negative per triple.
    """
    settings: dict[str, Any] = {
        "dim": 50,
        "reciprocal": False,
        "loss": "margin",
        "negatives": 1,
        "shared": False,
        "filtered": True,
        "sampling": "unif",
        "optimiser": "sgd",
        "lr": 0.01,
        "bfloat16": False,
        "least_epochs": 500,
        "batch": 4096,
        # A relation accumulates hundreds of gradients per batch, and would overshoot at the
        # entities' learning rate.
        "relation_rate": 0.05,
        **overrides,
    }
    # The papers' batch sizes assume at least 100,000 triples.
    batch = min(settings["batch"], max(16, profile.triples // 20))
    dim = Hyperparameters.from_values({"dim": profile.given.get("dim", settings["dim"])}).dim
    if settings["optimiser"] != "sgd":
        del settings["relation_rate"]
    return {"init": dim**-0.5} | settings | {"batch": batch}


def get_transe_recipe(profile: Profile) -> dict[str, Any]:
    """Return the TransE paper's recipe: WN18's for a sparse graph, and FB15k's otherwise."""
    dim, margin = (20, 2) if profile.is_sparse else (50, 1)
    return get_margin_sgd_recipe(profile, dim=dim, margin=margin, entity_norm="unit")


def _choose_dim(profile: Profile, seconds_per_float: float) -> int:
    """Return the multiple of 32 that suits the graph size and the time budget."""
    epochs = TARGET_EPOCHS / (2 if profile.mirrored and not profile.is_sparse else 1)
    seconds_per_query = profile.seconds / (2 * profile.triples * epochs) - SECONDS_PER_QUERY
    max_useful_dim = min(
        max(3 * math.sqrt(profile.triples), 64), 1024, MAX_TABLE_FLOATS / profile.entities
    )
    affordable_dim = max(seconds_per_query / seconds_per_float, MIN_BUDGET_DIM)
    return 32 * max(2, round(min(affordable_dim, max_useful_dim) / 32))


def _round_to_power_of_two(value: float) -> int:
    return int(2 ** max(0, round(math.log2(value))))


def _get_loss_overrides(
    hyperparameters: Hyperparameters, comparator: str, profile: Profile
) -> dict[str, Any]:
    """Return overrides for the losses that, unlike softmax, depend on the initial score range."""
    if hyperparameters.loss == "softmax":
        return {}
    settings: dict[str, Any] = {}
    # 1-N must start at the log-odds of a random answer, or its first steps lower every score.
    log_prior_odds = math.log(profile.entities) if hyperparameters.loss == "1-n" else 0.0
    if hyperparameters.loss == "1-n":
        settings |= {"negatives": 0, "balance": 0.0, "batch": max(16, hyperparameters.batch // 4)}
    if comparator == "dot":
        margin = 3.0 if hyperparameters.loss == "margin" else -log_prior_odds
        return settings | {"margin": margin, "n3": hyperparameters.n3 / 3}
    margin = 6.0
    distance_scale = math.sqrt(hyperparameters.dim) if comparator == "l2" else hyperparameters.dim
    return settings | {"margin": margin, "init": (margin + log_prior_odds) / distance_scale / 1.4}


def _get_optimizer_overrides(hyperparameters: Hyperparameters) -> dict[str, Any]:
    """Return the defaults that change with the chosen optimizer. Adagrad changes none."""
    overrides: dict[str, dict[str, Any]] = {
        "adagrad": {},
        "adam": {"lr": 0.003},
        "sgd": {"lr": 0.01, "init": 0.1},
    }
    return overrides[hyperparameters.optimiser]
