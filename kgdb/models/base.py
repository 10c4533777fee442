"""The model interface: parameter tables, the scoring function and the training hooks.

A model defines only its parameters and its scoring function. Batching, devices, negative sampling
and losses are implemented outside it. The score of a triple is

    compare(query(anchor, relation), candidates(entity, relation))

Terms:
    anchor: The given entity of a query: h in (h, r, ?), and t in (?, r, t).
    answer: The entity that completes a query.
    directed relation id: `r` for the query (h, r, ?), and `r + relation_count` for (?, r, t).
        The hooks call these ids `directions`.
    relation row: An index into the relation tables. With reciprocal relations, each directed
        relation id has a row and every query is a tail query. Otherwise each relation has one row.

Every tensor passed to a scoring hook has two leading axes, (groups, members). If `by_relation` or
`projects` is set, each group has one relation. The relation rows then have a single member, so a
relation's matrix is applied to the whole group in one product.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from kgdb.config import Hyperparameters, Settings
from kgdb.graph import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex
from kgdb.models import recipes
from kgdb.models.functional import copy_matching_tables
from kgdb.models.recipes import Profile

type Comparator = Literal["dot", "l1", "l2", "modulus", "excess", "log"]
# The result of `query` or `candidates`: a tensor, or a tuple of tensors if `compare` needs more
# than one vector. Each tensor has the leading axes (groups, members).
type Operand = Any


class Side(IntEnum):
    """The head or tail position of a triple, usually the position that a query predicts."""

    TAIL = 0
    HEAD = 1

    @property
    def sign(self) -> int:
        """The sign of r in a translation towards this side: 1 for the tail, -1 for the head."""
        return 1 if self is Side.TAIL else -1

    @property
    def other(self) -> "Side":
        """The opposite side, which is the side of the anchor."""
        return Side(1 - self)


class Comparators(Protocol):
    """The optimized similarity functions from which `Model.compare` is built."""

    def __call__(self, kind: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score every query vector q against every candidate vector c.

        Args:
            kind: "dot" is the inner product, and "log" is sum(log(q + c)) of positive vectors. The
                rest are distances: "l1", "l2", "modulus" (the sum of the complex moduli of q - c)
                and "excess" (the one-sided distance sum(relu(q - c))).
            queries: Shape (..., query_count, dim).
            candidates: Shape (..., candidate_count, dim).

        Returns:
            Scores of shape (..., query_count, candidate_count). Distances are negated, so a higher
            score is always better.
        """


class Rows(dict[str, Tensor]):
    """Tensors by table name, with attribute access: `rows.entity` is `rows["entity"]`."""

    def __getattr__(self, name: str) -> Tensor:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class Table:
    """The specification of an embedding table. Declare one with `Entities` or `Relations`.

    Attributes:
        shape: The shape of one row.
        start: Maps the table, filled with normal random values, to its initial values.
        constrain: Projects rows onto their feasible set. It is applied after initialization, and
            to the rows that each optimizer step has updated.
        complex: Whether adjacent floats are the real and imaginary parts of one number.
        penalised: Whether the N3 and L2 regularizers apply to the table.
        rate: A multiplier of the learning rate. With 0, only the model's hooks write the table.
    """

    shape: int | tuple[int, ...]
    _: KW_ONLY
    start: Callable[[Tensor], Tensor] | None = None
    constrain: Callable[[Tensor], Tensor] | None = None
    complex: bool = False
    penalised: bool = True
    rate: float = 1.0

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of one row, as a tuple."""
        return (self.shape,) if isinstance(self.shape, int) else self.shape


class Entities(Table):
    """A table with one row per entity."""


class Relations(Table):
    """A table with one row per relation, or two with reciprocal relations."""


class Paths(NamedTuple):
    """Relation paths of length 1 or 2 between entity pairs. Each field has shape (path_count,).

    Attributes:
        pair: The index of the entity pair that each path connects, in ascending order.
        first: The directed relation id of the first step.
        second: The directed relation id of the second step, or -1 for length 1.
        reliability: The path's fraction of the resource that flows between the pair (PTransE's
            path-constraint resource allocation).
        walks: The number of walks between the pair that follow the path.
    """

    pair: IdArray
    first: IdArray
    second: IdArray
    reliability: NDArray[np.float32]
    walks: IdArray


class Context(Protocol):
    """The state that is passed to a model's hooks.

    Attributes:
        tables: The model's complete tables, each of shape (row_count, *row_shape). Hooks modify
            them in place.
        known: The index of the triples that the model is trained on.
        compare: The similarity functions.
    """

    tables: Rows
    known: TripleIndex
    compare: Comparators

    @property
    def facts(self) -> Triples:
        """(head, relation row, tail) of each training triple, and of its inverse if reciprocal."""

    def score(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> NDArray[np.float32]:
        """Return the model's score of each triple. The arguments and result have shape (n,)."""

    def paths(self, sources: IdArray, targets: IdArray) -> Paths:
        """Return the most reliable paths from each entity `sources[i]` to `targets[i]`."""

    def shortlist(
        self, scores: Tensor, anchors: IdArray, directed_relation_ids: IdArray, size: int
    ) -> tuple[IdArray, IdArray]:
        """Select each query's top `size` entities, and its top `size` that are not known answers.

        Args:
            scores: Shape (query_count, entity_count).
            anchors: Entity ids, shape (query_count,).
            directed_relation_ids: Shape (query_count,).
            size: The length of each of the two top lists.

        Returns:
            The row indices and column indices in `scores` of the union of both lists.
        """


class Model(nn.Module):
    """Base class of the knowledge graph embedding models.

    A subclass implements `query`, and overrides the other hooks and attributes as needed.
    Per-entity and per-relation parameters are declared in `tables`. Shared weights are ordinary
    torch parameters, created in `build`. Table and parameter names are the keys of a saved model.

    Args:
        dim: The embedding dimension, in floats.
        options: An instance of the class's `Options`.
        entities: The entity names, in id order. Empty if the model is only being inspected.
        relations: The relation names, in id order. Empty likewise.

    Attributes:
        paper: The citation that `kgdb models` shows.
        formula: The scoring function that `kgdb models` shows.
        needs_reciprocal: The model can only score tails, so head queries use inverse relations.
        needs_transe: The model must be initialized from a trained TransE.
        needs_encoder: The graph encoder that is part of the model's definition, or "none".
        hierarchical: The model needs a concept hierarchy, whose relations are named by its options
            `instance_of` and `subclass_of`.
        mines_rules: The scores come from mined rules.
        product_model: The name of the model that the setting `product_start` pretrains.
        mixed_precision: In training, `query` runs in bfloat16 on devices where that is faster.
        query_operator: The operation that `query` applies to the entity and relation vectors, if a
            Cypher query can reproduce it from the published vectors.
        comparator: The similarity function of the default `compare`.
        by_relation: Batches must have one relation per group.
        projects: `candidates` depends on the relation. This implies batches by relation.
        pair_floats: The number of intermediate floats that `compare` allocates per (query,
            candidate) pair. It determines the chunk size in ranking.
        holds_pairs: False if `compare` allocates `pair_floats` floats per query and per candidate,
            and not per pair.
        rescores: `rescore` must be called.
    """

    paper: ClassVar[str] = ""
    formula: ClassVar[str] = ""
    needs_reciprocal: ClassVar[bool] = False
    needs_transe: ClassVar[bool] = False
    needs_encoder: ClassVar[str] = "none"
    hierarchical: ClassVar[bool] = False
    mines_rules: ClassVar[bool] = False
    product_model: ClassVar[str] = "complex"
    mixed_precision: ClassVar[bool] = False
    query_operator: ClassVar[Literal["none", "add", "multiply", "complex", "rotate"]] = "none"
    comparator: Comparator = "dot"
    by_relation: bool = False
    projects: bool = False
    pair_floats: int = 1
    holds_pairs: bool = True
    rescores: bool = False

    class Options(Settings):
        """Settings that only this model has."""

    def __init__(
        self, dim: int, options: Any, entities: Sequence[str] = (), relations: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.dim, self.options = dim, options
        self.entity_names, self.relation_names = entities, relations
        self.build()

    @classmethod
    def name(cls) -> str:
        """Return the model's registry name, which is the class name in lower case."""
        return cls.__name__.lower()

    @classmethod
    def has_encoder(cls, settings: Mapping[str, Any]) -> bool:
        """Return whether a graph encoder computes the entity table under the user's `settings`."""
        return bool(settings.get("encoder", cls.needs_encoder) != "none")

    @property
    def pairwise(self) -> bool:
        """Whether ranking is slow because the score does not factor into query and candidate."""
        return self.pair_floats >= self.dim or self.rescores

    def defaults(self, profile: Profile) -> dict[str, Any]:
        """Return the default hyperparameters for a graph. `self.options` is already the user's.

        Args:
            profile: The graph's statistics, the time budget and the user's settings.

        Returns:
            Values by setting name. The user's settings override them.
        """
        return recipes.get_tuned_settings(self.comparator, profile)

    def paper_settings(self, profile: Profile) -> dict[str, Any] | None:
        """Return the hyperparameters of `recipe="paper"`.

        Args:
            profile: The graph's statistics, the time budget and the user's settings.

        Returns:
            Values by setting name, or None if the model has no paper recipe.
        """
        return None

    def floats(self, entity_count: int, relation_row_count: int, learned_only: bool = True) -> int:
        """Count the floats in the tables and shared weights, without allocating the tables.

        Args:
            entity_count: The number of rows of each entity table.
            relation_row_count: The number of rows of each relation table.
            learned_only: Exclude the tables that the optimizer does not update.
        """
        return sum(parameter.numel() for parameter in self.parameters()) + sum(
            math.prod(table.sizes)
            * (entity_count if isinstance(table, Entities) else relation_row_count)
            for table in self.tables().values()
            if table.rate or not learned_only
        )

    def transe_options(self, hyperparameters: Hyperparameters) -> dict[str, Any]:
        """Return the options of the TransE that the setting `transe_start` pretrains.

        Args:
            hyperparameters: The training hyperparameters of this model.

        Returns:
            Values by name of `TransE.Options`.
        """
        is_unnormalized_l2 = self.comparator == "l2" and hyperparameters.entity_norm != "unit"
        return {"norm": 2, "squared": True} if is_unnormalized_l2 else {}

    def build(self) -> None:
        """Create the torch layers, and set the attributes that depend on `dim` and `options`.

        The constructor calls this, possibly on the meta device.

        Raises:
            InputError: If the options are inconsistent.
        """

    def tables(self) -> Mapping[str, Table]:
        """Declare the embedding tables.

        Returns:
            The specifications by table name. The tables named `entity` and `relation` are special:
            they are published, constrained by `entity_norm` and `relation_norm`, and initialized
            by `transe_start`.
        """
        return {"entity": Entities(self.dim), "relation": Relations(self.dim)}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Compute the part of the score that does not depend on the candidate.

        Args:
            anchor: The anchors' rows of each entity table, shape (groups, members, *row_shape).
            rel: The rows of each relation table, shape (groups, members or 1, *row_shape).
            side: The side to predict. It is always `Side.TAIL` with reciprocal relations.

        Returns:
            A tensor of shape (groups, members, dim), or a tuple of tensors with the leading axes
            (groups, members or 1), which then needs an override of `compare`.
        """
        raise NotImplementedError

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        """Compute the part of the score that does not depend on the anchor.

        Args:
            entity: The candidates' rows of each entity table, shape (groups or 1, candidate_count,
                *row_shape).
            rel: The rows of each relation table, shape (groups, 1, *row_shape). Read them only if
                `projects` is set.
            side: The side of the candidates.

        Returns:
            A tensor of shape (groups or 1, candidate_count, dim), or a tuple of tensors with these
            two leading axes.
        """
        return entity.entity

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        """Score every query against every candidate of its group.

        Index the axes from the end: the leading axes `...` are (groups,) for shared candidates,
        and (groups, members) with a `query_count` of 1 if each query has separate candidates.

        Args:
            query: The result of `query`, shape (..., query_count, dim).
            candidates: The result of `candidates`, shape (..., candidate_count, dim).
            using: The similarity functions.

        Returns:
            Scores of shape (..., query_count, candidate_count). Higher is more plausible.
        """
        return using(self.comparator, query, candidates)

    def vectors(self, entity: Rows) -> Tensor | None:
        """Return the entity vectors to export and publish.

        Args:
            entity: The entity tables, shape (entity_count, *row_shape).

        Returns:
            Shape (entity_count, dim), or None if the model has no entity vectors.
        """
        return entity.get("entity")

    def concept_radii(self, entity: Rows) -> Tensor | None:
        """Return the radii to publish, if concepts are balls around their vectors.

        Args:
            entity: The entity tables, shape (entity_count, *row_shape).

        Returns:
            Shape (entity_count,), with 0 for an instance, or None if the model has no concepts.
        """
        return None

    def draw_rivals(
        self, answers: IdArray, context: Context, random: np.random.Generator
    ) -> IdArray | None:
        """Override negative sampling: choose the negative entities when they are not shared.

        Args:
            answers: The true answers to corrupt, as entity ids of shape (n,).
            context: The tables and training triples.
            random: The seeded generator to sample with.

        Returns:
            One entity id per answer, shape (n,), or None to sample uniformly.
        """
        return None

    def relation_margins(self, rel: Rows, ordinary: float) -> Tensor | None:
        """Return a loss margin per relation.

        Args:
            rel: The batch's rows of each relation table, shape (groups, members or 1, *row_shape).
            ordinary: The value of the setting `margin`.

        Returns:
            Margins of shape (groups, members or 1), or None to use `ordinary` for all relations.
        """
        return None

    def relation_query(self, head: Rows, tail: Rows) -> Tensor | None:
        """Compute the query vector of (h, ?, t), for relation prediction and `relation_loss`.

        Args:
            head: The heads' rows of each entity table, shape (groups, members, *row_shape).
            tail: The tails' rows, with the same shapes.

        Returns:
            Vectors of shape (groups, members, dim) whose comparison with the `relation` table
            under `comparator` scores all relations, or None if the score does not factor that way.
        """
        return None

    def penalty(self, anchor: Rows, rel: Rows, answer: Rows, side: Side) -> Tensor | None:
        """Compute a model-specific regularization term for each triple of a training batch.

        Args:
            anchor: The anchors' rows of each entity table, shape (groups, members, *row_shape).
            rel: The rows of each relation table, shape (groups, members or 1, *row_shape).
            answer: The true answers' rows, with the same shapes as `anchor`.
            side: The side of the answers.

        Returns:
            Terms of shape (groups, members) to add to the loss, or None.
        """
        return None

    def relation_penalty(
        self, queries: IdArray, context: Context
    ) -> tuple[IdArray, Callable[[Rows], Tensor]] | None:
        """Define an auxiliary loss on relation rows, which need not occur in the training batch.

        Args:
            queries: The batch as rows of (anchor, directed relation id, answer), shape (n, 3).
            context: The tables and training triples.

        Returns:
            An array of relation rows to gather, and a function that maps the gathered rows, of
            shape (*array.shape, *row_shape), to a scalar loss. None skips the auxiliary step.
        """
        return None

    def adopt(self, trained: Rows, context: Context) -> None:
        """Initialize the parameters from the model that the setting `product_start` pretrained.

        The default copies the tables that have the same name. `prepare` is called afterwards.

        Args:
            trained: The complete tables of the pretrained `product_model`.
            context: Its `tables` are written in place.
        """
        copy_matching_tables(trained, context.tables)

    def prepare(self, context: Context, warm: bool) -> None:
        """Initialize data-dependent parameters in place, before the first epoch.

        Args:
            context: The tables and training triples.
            warm: Whether the `entity` and `relation` tables contain a pretrained TransE.
        """

    def inherit(self, previous: Self) -> Sequence[tuple[Tensor, IdArray]]:
        """Copy the shared weights from the model that an incremental update replaces.

        Args:
            previous: The trained model, whose entity and relation names may differ.

        Returns:
            Each parameter that has rows without a trained value, with the indices of those rows.
        """
        self.load_state_dict(previous.state_dict())
        return ()

    def admit(self, context: Context) -> None:
        """Recompute the tables that are derived from the graph, during an incremental update.

        Args:
            context: The resized tables, which are written in place, and the updated triples.
        """

    def after_epoch(self, context: Context, epoch: int, random: np.random.Generator) -> None:
        """Update parameters in place after a training epoch.

        Args:
            context: The tables and training triples.
            epoch: The number of completed epochs, starting at 1.
            random: The seeded generator to sample with.
        """

    def rescore(
        self, scores: Tensor, anchors: IdArray, directions: IdArray, context: Context
    ) -> None:
        """Adjust scores in place using the training triples. Called at inference if `rescores`.

        Args:
            scores: The result of `compare`, shape (query_count, entity_count).
            anchors: Entity ids, shape (query_count,).
            directions: Directed relation ids, shape (query_count,).
            context: The tables and training triples.
        """
