"""Resolves the settings of a run against a model's defaults, and rejects invalid ones early."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from kgdb import models
from kgdb.config import EncoderSettings, Hyperparameters, RunSettings, Settings, TrainingConfig
from kgdb.errors import InputError, format_suggestions
from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout
from kgdb.models import Entities, Model, Profile, Rows, recipes
from kgdb.models.rules import get_default_max_rule_length
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.budget import ENSEMBLE_SIZING_FRACTION, PAPER_BUDGET_FACTOR, get_default_seconds
from kgdb.training.memory import MemoryEstimate
from kgdb.training.trainer import use_torch_seed

if TYPE_CHECKING:
    from kgdb.encoders.encoder import GraphEncoder

DEFAULT_MODEL, SECOND_MODEL = "complex", "transe"
# If no model is named, any other value of these settings selects the embedding alone.
ENSEMBLE_SETTINGS = {"recipe": "tuned", "goal": "links", "encoder": "none"}
ENSEMBLE_SETTINGS |= {"transe_start": "0", "product_start": "0"}
# In the default pipeline, wider embeddings would only slow down inference.
MAX_FIRST_DIM, MAX_SECOND_DIM = 384, 128
# Up to this many (triple, entity) pairs per second of budget, every entity serves as a negative.
FULL_SOFTMAX_PAIRS_PER_SECOND = 4e5
# The dimension of a model that is instantiated only to query its defaults. It has many divisors.
PLACEHOLDER_DIM = 50_400
PRETRAINING_SETTINGS = {"transe_start", "product_start"}


def create_meta_model(model_class: type[Model], settings: Mapping[str, Any]) -> Model:
    """Instantiate a model on the meta device, to inspect it before its dimension is chosen."""
    dim = (
        Hyperparameters.from_values({"dim": settings["dim"]}).dim
        if "dim" in settings
        else PLACEHOLDER_DIM
    )
    with torch.device("meta"):
        return model_class(
            dim, model_class.Options.from_values(model_class.Options.select_fields(settings))
        )


def check_local_resources(plan: "TrainingPlan", graph: Graph) -> None:
    """Raise `InputError` if training `plan` in one process would exceed the machine's memory."""
    estimate = MemoryEstimate.from_counts(
        len(graph.entities),
        len(graph.triples),
        plan.count_floats(graph),
        mines_rules=plan.is_ensemble or plan.model.mines_rules,
    )
    estimate.check_fits(plan.display_name, plan.hyperparameters.dim)


@dataclass(frozen=True)
class TrainingPlan:
    """The fully resolved and validated settings of one embedding.

    Attributes:
        model: The model class.
        hyperparameters: Dimension, loss, sampling and optimizer settings.
        options: The model's own settings.
        budget: Time or epochs, seed and calibration settings.
        encoder_settings: The graph encoder, if any.
        is_ensemble: Whether this embedding is the first component of the default pipeline.
    """

    model: type[Model]
    hyperparameters: Hyperparameters
    options: Settings
    budget: RunSettings
    encoder_settings: EncoderSettings
    is_ensemble: bool = False

    @classmethod
    def from_resolved_settings(cls, model_name: str, settings: Mapping[str, Any]) -> Self:
        """Validate complete `settings`, such as those of a saved model. No graph is consulted.

        Raises:
            InputError: A setting is unknown, invalid, or incompatible with the model.
        """
        model = models.get_model_class(model_name)
        groups: tuple[type[Settings], ...] = (
            Hyperparameters,
            model.Options,
            RunSettings,
            EncoderSettings,
        )
        known_names = [field for group in groups for field in group.model_fields]
        for name in settings:
            if name not in known_names:
                raise InputError(
                    f"The model {model.name()} has no setting {name!r}."
                    f"{format_suggestions(name, known_names)} `kgdb train --help` lists the "
                    "settings."
                )
        hyperparameters = Hyperparameters.from_values(Hyperparameters.select_fields(settings))
        if model.needs_reciprocal and not hyperparameters.reciprocal:
            raise InputError(
                f"{model.name()} predicts heads through inverse relations: set reciprocal=true."
            )
        if model.needs_transe and not hyperparameters.transe_start:
            raise InputError(
                f"{model.name()} is built on a trained TransE: set transe_start above 0."
            )
        if hyperparameters.relation_loss and model.relation_query is Model.relation_query:
            raise InputError(
                f"{model.name()} cannot score all relations at once, which relation_loss needs. "
                "Set it to 0."
            )
        options = model.Options.from_values(model.Options.select_fields(settings))
        encoding = EncoderSettings.from_values(
            {"encoder": model.needs_encoder} | EncoderSettings.select_fields(settings)
        )
        if model.needs_encoder not in ("none", encoding.encoder):
            raise InputError(
                f"{model.name()} is defined by the encoder {model.needs_encoder}. For another, "
                "name the decoder as the model, as in `--model distmult --encoder wgcn`."
            )
        budget = RunSettings.from_values(RunSettings.select_fields(settings))
        return cls(model, hyperparameters, options, budget, encoding)

    @classmethod
    def from_user_settings(
        cls, model_name: str | None, holdout: Holdout, settings: Mapping[str, Any]
    ) -> Self:
        """Like `from_config`, for unparsed `settings` and a single process."""
        return cls.from_config(TrainingConfig.from_settings(model_name, settings), holdout)

    @classmethod
    def from_config(
        cls,
        config: TrainingConfig,
        holdout: Holdout,
        check_resources: Callable[["TrainingPlan", Graph], None] = check_local_resources,
    ) -> Self:
        """Apply the user's settings over the model's defaults for this graph and budget.

        Args:
            config: The model and the settings that the user gave.
            holdout: The graph and its splits, whose statistics select the defaults.
            check_resources: Raises if the resulting plan cannot be trained.

        Raises:
            InputError: A setting is invalid or has no effect, or the model would not fit in memory.
        """
        graph, budget, overrides = holdout.graph, config.budget, config.overrides
        seconds = budget.time or get_default_seconds(holdout)
        is_ensemble = config.model is None and all(
            str(overrides.get(name, value)) == value for name, value in ENSEMBLE_SETTINGS.items()
        )
        uses_paper = overrides.get("recipe") == "paper"
        seconds *= PAPER_BUDGET_FACTOR if uses_paper and not budget.time else 1
        profile = Profile(
            entities=len(graph.entities),
            relations=len(graph.relations),
            triples=holdout.training_triple_count,
            concentration=_compute_degree_concentration(holdout),
            mirrored=holdout.inverse_triple_fraction > 0.5,
            seconds=seconds * (ENSEMBLE_SIZING_FRACTION if is_ensemble else 1),
            given=config.explicit_settings,
        )
        model_class = models.get_model_class(config.model or DEFAULT_MODEL)
        model = create_meta_model(model_class, overrides)
        defaults = model.paper_settings(profile) if uses_paper else model.defaults(profile)
        if defaults is None:
            raise InputError(f"{model_class.name()} has no paper recipe. Omit `recipe`.")
        defaults |= {"reciprocal": True} if model_class.needs_reciprocal else {}
        if model_class.has_encoder(overrides):
            defaults = recipes.add_encoder_settings(profile, defaults)
        if is_ensemble:
            defaults["dim"] = min(defaults["dim"], MAX_FIRST_DIM)
            pair_count = holdout.training_triple_count * len(graph.entities)
            is_small = pair_count < FULL_SOFTMAX_PAIRS_PER_SECOND * seconds
            if is_small and defaults.get("shared", True):
                defaults["negatives"] = 0
        if given_pretraining := PRETRAINING_SETTINGS & overrides.keys():
            defaults |= dict.fromkeys(PRETRAINING_SETTINGS - given_pretraining, 0)
        time = None if budget.epochs else seconds
        plan = cls.from_resolved_settings(
            model_class.name(), defaults | config.explicit_settings | {"time": time}
        )
        plan = replace(plan, is_ensemble=is_ensemble)
        plan._check_overrides_have_effect(overrides)
        check_resources(plan, graph)
        plan._check_tables(graph)
        return plan

    @property
    def display_name(self) -> str:
        return "the default pipeline" if self.is_ensemble else self.model.name()

    @property
    def pretraining_model_name(self) -> str:
        return "transe" if self.hyperparameters.transe_start else self.model.product_model

    @property
    def settings(self) -> dict[str, Any]:
        """All settings as one flat dictionary, in the form that saved models store."""
        encoder = (
            {} if self.encoder_settings.encoder == "none" else self.encoder_settings.model_dump()
        )
        options = self.options.model_dump()
        return self.hyperparameters.model_dump() | options | encoder | self.budget.model_dump()

    def create_second_plan(self, holdout: Holdout) -> "TrainingPlan":
        """Return the plan of the default pipeline's second embedding, which complements this."""
        dim = min(max(self.hyperparameters.dim // 3, 16), MAX_SECOND_DIM)
        config = TrainingConfig(model=SECOND_MODEL, budget=self.budget, overrides={"dim": dim})
        return self.from_config(config, holdout)

    def create_pretraining_plan(
        self, holdout: Holdout, check_resources: Callable[["TrainingPlan", Graph], None]
    ) -> "TrainingPlan":
        """Return the plan of the faster model whose tables initialize this one."""
        inherited = {"recipe", "goal", "dim", "reciprocal", "sampling"}
        inherited |= {"entity_norm"} if self.hyperparameters.recipe == "tuned" else set()
        overrides = self.hyperparameters.model_dump(include=inherited)
        if self.hyperparameters.transe_start:
            overrides |= self.create_meta_model().transe_options(self.hyperparameters)
        else:
            overrides["dim"] += overrides["dim"] % 2
        model_name = self.pretraining_model_name
        config = TrainingConfig(model=model_name, budget=self.budget, overrides=overrides)
        return self.from_config(config, holdout, check_resources)

    def get_max_path_length(self, holdout: Holdout) -> int:
        """Return the maximum length of the path rules to mine."""
        density = holdout.training_triple_count / len(holdout.graph.entities)
        return int(
            getattr(
                self.options,
                "longest",
                get_default_max_rule_length(density < recipes.SPARSE_DENSITY_THRESHOLD),
            )
        )

    def count_floats(self, graph: Graph) -> int:
        """Count the floats in the model's tables and weights, without allocating them."""
        row_count = len(graph.relations) * (1 + self.hyperparameters.reciprocal)
        return self.create_meta_model().floats(len(graph.entities), row_count, learned_only=False)

    def get_all_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect in this plan to the condition that enables it."""
        return (
            self.hyperparameters.get_inactive_settings()
            | self.options.get_inactive_settings()
            | self.encoder_settings.get_inactive_settings()
        )

    def create_meta_model(self) -> Model:
        """Instantiate the model on the meta device, where weights take no memory."""
        with torch.device("meta"):
            return self.model(self.hyperparameters.dim, self.options)

    def create_embedding(self, graph: Graph, device: torch.device) -> EmbeddingModel:
        """Create a complete, randomly initialized embedding in this process."""
        return self.allocate_embedding(graph, device, skip_initialization=False)

    def allocate_embedding(
        self, graph: Graph, device: torch.device, *, skip_initialization: bool
    ) -> EmbeddingModel:
        """Create a complete embedding. With `skip_initialization`, its tables hold zeros."""
        with use_torch_seed(self.budget.seed, device):
            model = self.model(
                self.hyperparameters.dim, self.options, graph.entities, graph.relations
            )
            counts = len(graph.entities), len(graph.relations)
            embedding = EmbeddingModel(
                model, self.hyperparameters, *counts, device, zero_init=skip_initialization
            )
            if self.encoder_settings.encoder != "none":
                embedding.encoder = self._create_encoder(embedding, graph).to(device)
        return embedding

    def _check_overrides_have_effect(self, overrides: Mapping[str, Any]) -> None:
        """Raise `InputError` if `overrides` names a setting that is inactive in this plan."""
        inactive = self.get_all_inactive_settings()
        if not list(self.create_meta_model().parameters()):
            inactive["network_lr"] = "a model with weights outside its tables"
        if name := min(inactive.keys() & overrides.keys(), default=None):
            raise InputError(
                f"Setting {name} would change nothing here: it needs {inactive[name]}."
            )

    def _check_tables(self, graph: Graph) -> None:
        """Build the model for one entity, which reveals settings that its tables reject."""
        minimal_graph = Graph(
            name=graph.name,
            entities=graph.entities[:1],
            relations=graph.relations[:1],
            triples=graph.triples[:0],
        )
        specs = self.create_embedding(minimal_graph, torch.device("cpu")).table_specs
        if self.hyperparameters.pretraining_epochs and not (
            "entity" in specs and specs["entity"].rate
        ):
            name = "transe_start" if self.hyperparameters.transe_start else "product_start"
            raise InputError(f"{self.model.name()} has no entity table for {name} to fill.")

    def _create_encoder(self, embedding: EmbeddingModel, graph: Graph) -> "GraphEncoder":
        """Create a graph encoder whose inputs start from the embedding's entity table.

        Raises `InputError` unless that table holds the model's only entity vectors.
        """
        from kgdb.encoders.encoder import GraphEncoder
        from kgdb.encoders.subgraphs import AttributeEdges

        vector_tables = [
            name
            for name, spec in embedding.table_specs.items()
            if isinstance(spec, Entities) and spec.sizes != (1,)
        ]
        if (
            vector_tables != ["entity"]
            or embedding.model.vectors(Rows(embedding.tables)) is not embedding.tables["entity"]
        ):
            raise InputError(
                f"An encoder computes one vector an entity, which is not what {self.model.name()} "
                "uses. Choose a model that does, such as distmult, transe or convtranse."
            )
        attributes = (
            graph.attributes if self.encoder_settings.attribute_nodes else graph.attributes.clear()
        )
        entity_count, dim = embedding.tables["entity"].shape
        encoder = GraphEncoder(
            self.encoder_settings,
            dim,
            entity_count,
            len(graph.relations),
            AttributeEdges.from_attributes(attributes),
        )
        encoder.init_inputs(embedding.tables["entity"])
        return encoder


def _compute_degree_concentration(holdout: Holdout) -> float:
    """Return the fraction of the total degree that the top 1% of entities have."""
    degrees = np.sort(holdout.train_index.degrees)
    return float(degrees[-max(1, len(degrees) // 100) :].sum() / degrees.sum())
