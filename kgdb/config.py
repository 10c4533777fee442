"""Typed options of sources, training and publishing, parsed once at the public functions.

Field names are the public keywords, command-line options and saved-model keys.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from kgdb.errors import InputError, format_suggestions
from kgdb.utils.arguments import check_counts

NormConstraint = Literal["free", "unit", "ball"]


class Settings(BaseModel):
    """An immutable group of validated settings. Unknown names are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, which may be command-line strings.

        Raises:
            InputError: Names the first invalid setting and its value.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            detail = error.errors()[0]
            reason = detail["msg"].removeprefix("Value error, ")
            if detail["loc"]:
                reason = f"Setting {detail['loc'][0]} cannot be {detail['input']!r}. {reason}"
            raise InputError(f"{reason}.") from error

    def get_inactive_settings(self) -> dict[str, str]:
        """Map each setting that currently has no effect to the condition that enables it."""
        return {}

    @classmethod
    def select_fields(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `values` that are fields of this class."""
        return {name: value for name, value in values.items() if name in cls.model_fields}


class RunSettings(Settings):
    """The settings of a run as a whole: its time or epoch limit, seed and calibration."""

    time: float | None = Field(None, gt=0, description="Time budget for all stages, in seconds")
    epochs: int | None = Field(None, gt=0, description="Number of epochs, instead of a time budget")
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seed of the split, initialization and sampling"
    )
    calibrate: bool = Field(True, description="Fit probabilities; if false, links have none")
    missing: float | None = Field(
        None, gt=0, description="Missing triples per known triple; a cautious prior by default"
    )

    @model_validator(mode="after")
    def _check_single_limit(self) -> Self:
        """Reject `time` combined with `epochs`."""
        if self.time is not None and self.epochs is not None:
            raise ValueError("Give either time or epochs, not both")
        return self


class Hyperparameters(Settings):
    """Training hyperparameters. Each model replaces the defaults to suit itself and the graph."""

    recipe: Literal["tuned", "paper"] = Field(
        "tuned", description="Start from the tuned settings, the paper's, or a FILE from kgdb tune"
    )
    goal: Literal["links", "classification"] = Field(
        "links", description="What to tune and stop for: links, or classification of triples"
    )
    dim: int = Field(200, gt=0, le=16384, description="Embedding dimension, in floats")
    reciprocal: bool = Field(True, description="Give each relation's inverse its own parameters")
    loss: Literal["softmax", "1-n", "margin", "logistic", "adversarial"] = Field(
        "softmax", description="softmax, 1-n, margin, logistic or adversarial"
    )
    margin: float = Field(1.0, description="The margin; logistic losses add it to scores")
    scale: float = Field(
        1.0, gt=0, description="Multiplies scores in the loss, for bounded vectors"
    )
    temperature: float = Field(1.0, ge=0, description="Sharpness of the adversarial weights")
    smoothing: float = Field(0.1, ge=0, lt=1, description="Label smoothing of the 1-n loss")
    negatives: int = Field(512, ge=0, description="Negatives per query; 0 uses every entity")
    shared: bool = Field(True, description="One set of negatives serves the whole batch")
    popular: float = Field(0.0, ge=0, lt=1, description="Fraction of negatives drawn by frequency")
    typed: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Fraction of negatives drawn from the relation's answers or their types",
    )
    filtered: bool = Field(False, description="Never use a training triple as a negative")
    sampling: Literal["both", "unif", "bern"] = Field(
        "both", description="Corrupt both head and tail, or one chosen by unif or bern"
    )
    balance: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Weight a triple by its query's answer count to minus this power",
    )
    thin: bool = Field(
        False, description="Subsample triples with their balance weight as probability"
    )
    batch: int = Field(1024, gt=0, description="Queries per step")
    optimiser: Literal["adagrad", "sgd", "adam"] = Field(
        "adagrad", description="adagrad, sgd or adam"
    )
    lr: float = Field(0.1, gt=0, description="Learning rate")
    relation_rate: float = Field(1.0, gt=0, description="Multiplies lr for the relation tables")
    network_lr: float = Field(
        0.003, gt=0, description="Adam's learning rate for weights outside the tables"
    )
    init: float = Field(1e-3, gt=0, description="Standard deviation of the initial vectors")
    least_epochs: int = Field(0, ge=0, description="Minimum epochs before early stopping")
    transe_start: int = Field(0, ge=0, description="Epochs of TransE pretraining")
    product_start: int = Field(
        0, ge=0, description="Epochs of ComplEx (for some models, DistMult) pretraining"
    )
    start_share: float = Field(
        0.55, gt=0, lt=1, description="Maximum fraction of the time for pretraining"
    )
    entity_norm: NormConstraint = Field(
        "free", description="Keep entity vectors free, unit, or in the ball"
    )
    relation_norm: NormConstraint = Field("free", description="The same for relation vectors")
    n3: float = Field(0.0, ge=0, description="Weight of the cubed moduli of a triple's vectors")
    l2: float = Field(0.0, ge=0, description="Weight of the squared norms of a triple's vectors")
    dropout: float = Field(0.0, ge=0, lt=1, description="Fraction of a query's inputs set to zero")
    relation_loss: float = Field(0.0, ge=0, description="Weight of predicting a pair's relation")
    average: float = Field(
        0.0, ge=0, le=1, description="Final fraction of training over which weights are averaged"
    )
    bfloat16: bool = Field(True, description="Train with bfloat16 products where they are faster")

    @property
    def pretraining_epochs(self) -> int:
        """The number of pretraining epochs: `transe_start`, or else `product_start`."""
        return self.transe_start or self.product_start

    def get_inactive_settings(self) -> dict[str, str]:
        conditions = {
            "margin": (self.loss != "softmax", "a loss other than softmax"),
            "temperature": (self.loss == "adversarial", "loss=adversarial"),
            "smoothing": (self.loss == "1-n", "loss=1-n"),
            "sampling": (self.loss != "1-n", "a loss other than 1-n"),
            "start_share": (self.pretraining_epochs > 0, "transe_start or product_start"),
        }
        return {name: condition for name, (is_met, condition) in conditions.items() if not is_met}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Reject conflicting negative sampling settings, and two pretraining models."""
        if not self.shared and (self.negatives == 0 or self.loss == "1-n"):
            raise ValueError("The 1-n loss and negatives=0 need shared negatives: set shared=true")
        if self.transe_start and self.product_start:
            raise ValueError(
                "A model has one start (pretraining model): set transe_start or product_start to 0"
            )
        if self.typed and self.shared:
            raise ValueError("Typed negatives differ from query to query: set shared=false")
        return self


class EncoderSettings(Settings):
    """The settings of a graph neural network that computes the entity table."""

    encoder: Literal["none", "wgcn", "rgcn"] = Field("none", description="none, wgcn or rgcn")
    encoder_layers: int = Field(
        1, gt=0, le=8, description="Number of layers, and so of message-passing hops"
    )
    decomposition: Literal["basis", "block"] = Field(
        "basis", description="rgcn's weight decomposition: basis or block (block-diagonal)"
    )
    bases: int = Field(2, gt=0, le=256, description="Matrices in rgcn's basis")
    block_size: int = Field(4, gt=0, description="Side length of rgcn's diagonal blocks")
    attribute_nodes: bool = Field(True, description="Make nodes of the graph's attributes")
    degree_norm: bool = Field(True, description="Average a node's messages; false sums them")
    encoder_batch_norm: bool = Field(False, description="Normalise each layer's output")
    encoder_dropout: float = Field(0.0, ge=0, lt=1, description="Dropout after each layer")
    edge_dropout: float = Field(
        0.0, ge=0, lt=1, description="Fraction of edges dropped in training"
    )
    hide_targets: bool = Field(
        True, description="Pass no message between the entity pairs of the batch"
    )
    neighbours: int = Field(0, ge=0, description="Edges sampled per node in training; 0 uses all")
    encode_every: int = Field(8, gt=0, description="Steps between encoder passes; 1 is exact")
    encoder_lr: float = Field(
        1e-4, gt=0, description="Adam's learning rate for the encoder's layers"
    )

    @property
    def is_exact(self) -> bool:
        """Whether the encoder runs at every step, so that its gradients are exact."""
        return self.encode_every == 1

    def get_inactive_settings(self) -> dict[str, str]:
        if self.encoder == "none":
            return dict.fromkeys(EncoderSettings.model_fields.keys() - {"encoder"}, "an encoder")
        if self.encoder == "wgcn":
            return dict.fromkeys(("decomposition", "bases", "block_size"), "encoder=rgcn")
        if self.decomposition == "basis":
            return {"block_size": "decomposition=block"}
        return {"bases": "decomposition=basis"}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Reject `encoder_batch_norm` unless the encoder runs at every step."""
        if self.encoder_batch_norm and not self.is_exact:
            raise ValueError("encoder_batch_norm needs exact gradients: set encode_every=1")
        return self


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source: the keywords of `kgdb.load`, which documents them.

    The fields from `live` on select a part of a user's own Neo4j graph. They are None unless
    given, so that an update can default to the selection that its model was trained on.
    """

    graph: str | None = None
    attributes: object = None
    properties: tuple[str, ...] = ()

    columns: object = None
    header: bool | None = None
    undirected: bool = False

    format: str | None = None
    base: str | None = None
    context: object = None
    skip_bad: bool = False
    plumbing: bool = False

    live: bool | None = None
    labels: str | Iterable[str] | None = None
    relationships: str | Iterable[str] | None = None
    query: str | None = None
    keys: str | Iterable[str] | Mapping[str, str | Iterable[str]] | None = None
    display_name: str | Iterable[str] | None = None
    split_by: str | None = None

    @classmethod
    def get_field_names(cls) -> list[str]:
        """Return the keywords that `from_keywords` accepts."""
        return [option.name for option in fields(cls)]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Parse the keywords of `kgdb.load`.

        Raises:
            InputError: A keyword is unknown.
        """
        names = cls.get_field_names()
        for name in keywords:
            if name not in names:
                suggestion = format_suggestions(name, names)
                raise InputError(
                    f"A source has no option {name!r}.{suggestion} help(kgdb.load) lists them."
                )
        properties = keywords.get("properties") or ()
        properties = (properties,) if isinstance(properties, str) else tuple(properties)
        return cls(**{**keywords, "properties": properties})

    @property
    def table_keywords(self) -> dict[str, Any]:
        """The options that apply only to tables."""
        return {"columns": self.columns, "header": self.header, "undirected": self.undirected}

    @property
    def parser_keywords(self) -> dict[str, Any]:
        """The options of the RDF parser."""
        return {
            "format": self.format,
            "base": self.base,
            "context": self.context,
            "skip_bad": self.skip_bad,
        }

    @property
    def selection_keywords(self) -> dict[str, Any]:
        """The given options that select a part of a user's own Neo4j graph."""
        names = ("live", "labels", "relationships", "query", "keys", "display_name", "split_by")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    """What `kgdb.complete` and `Predictor.publish` write to a database.

    Attributes:
        name: The model's name in the database.
        graph: The name of the stored graph.
        n: The number of links to discover.
        per_node: The number of links to discover from each node.
        search_time: The time limit of discovery, in seconds.
        links: Whether to write PREDICTED relationships.
        vectors: Whether to write the vectors and their index.
        dry_run: Whether to only report what would be written.

    Raises:
        InputError: `n`, `per_node` or `search_time` is not positive.
    """

    name: str
    graph: str
    n: int | None = None
    per_node: int | None = None
    search_time: float | None = None
    links: bool = True
    vectors: bool = True
    dry_run: bool = False

    def __post_init__(self) -> None:
        check_counts(n=self.n, per_node=self.per_node)
        RunSettings.from_values({"time": self.search_time})


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """What the user requested of a training run, parsed once from the public keywords.

    Attributes:
        model: The model's name, or None for the default pipeline.
        relation: The only relation to evaluate and predict, or None for all.
        device: The name of a torch device, or None to select one.
        budget: Time or epochs, seed and calibration settings.
        overrides: The hyperparameters, encoder settings and model options that were given. They
            are validated by `TrainingPlan`, together with defaults that depend on the graph.
        source_options: How to read the source.
    """

    model: str | None = None
    relation: str | None = None
    device: str | None = None
    budget: RunSettings = field(default_factory=lambda: RunSettings.from_values({}))
    overrides: Mapping[str, Any] = field(default_factory=dict)
    source_options: SourceOptions = field(default_factory=SourceOptions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "overrides", MappingProxyType(dict(self.overrides)))

    @classmethod
    def from_settings(cls, model: str | None, settings: Mapping[str, Any]) -> Self:
        """Split flat `settings` into a validated budget and overrides."""
        budget_values = RunSettings.select_fields(settings)
        overrides = {name: value for name, value in settings.items() if name not in budget_values}
        return cls(model=model, budget=RunSettings.from_values(budget_values), overrides=overrides)

    @property
    def explicit_settings(self) -> dict[str, Any]:
        """The budget settings that were given, and the overrides, as one flat dictionary."""
        return self.budget.model_dump(exclude_unset=True) | dict(self.overrides)

    @property
    def requests_attributes(self) -> bool:
        """Whether the source options ask for `attributes` or `properties`."""
        options = self.source_options
        return options.attributes is not None or bool(options.properties)
