"""A model with its parameter tables: the object that is trained, saved and queried."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.errors import InputError
from kgdb.graph.grouping import group_indices
from kgdb.graph.triple_index import IdArray, TripleIndex
from kgdb.models import functional
from kgdb.models.base import Entities, Model, Operand, Rows, Side
from kgdb.scoring.comparators import PairwiseComparator
from kgdb.scoring.model_context import ModelContext
from kgdb.scoring.ranking import Scorer, score_answers_by_scan
from kgdb.utils.device import allocate_zeros

if TYPE_CHECKING:
    from kgdb.encoders.encoder import GraphEncoder

type TableKind = Literal["entity", "relation"]

# Scores per block: few enough to stay in cache, and for the allocator to reuse their memory.
TARGET_BLOCK_SCORES = 7_000_000
# The range of queries per block. With many entities, a block still needs enough queries to amortize
# a pass over the entity table, unless that exceeds MAX_BLOCK_SCORES.
BLOCK_QUERIES, MAX_BLOCK_SCORES = (64, 1024), 2**26
# Such a block is scored in tiles of this many entities, since a product copies both operands.
TILE_ENTITIES = 2**13
PAIRS_PER_CHUNK = 4096
# Models that materialize many floats per pair are scored in chunks that stay in cache.
CHUNK_FLOATS, CHUNK_QUERIES = 2**19, 16
NORM_CONSTRAINTS = {"unit": functional.normalize_rows, "ball": functional.clip_to_unit_ball}


def get_block_size(entity_count: int) -> int:
    """Return the number of queries to score against all entities at once."""
    min_queries, max_queries = BLOCK_QUERIES
    min_queries = int(np.clip(MAX_BLOCK_SCORES // entity_count, 1, min_queries))
    return int(np.clip(TARGET_BLOCK_SCORES // entity_count, min_queries, max_queries))


def map_operand(operand: Operand, function: Callable[[Tensor], Tensor]) -> Operand:
    """Apply `function` to a tensor, or to each tensor of a tuple."""
    return function(operand) if isinstance(operand, Tensor) else tuple(map(function, operand))


def _slice_members(operand: Operand, members: slice) -> Operand:
    """Slice the member dimension. A tensor with one member is broadcast, and is left whole."""
    return map_operand(operand, lambda part: part[:, members] if part.shape[1] > 1 else part)


class EmbeddingModel(Scorer):
    """A model's scoring function together with its entity and relation tables.

    A query is a pair (anchor, directed relation id): (h, r) asks for the tails of (h, r, ?), and
    (t, r + relation_count) for the heads of (?, r, t).

    Attributes:
        model: The scoring function, with any dense parameters.
        tables: Parameter tables by name, with one row per entity or per relation row.
        table_specs: The shape, initialization and constraint of each table.
        reciprocal: Whether each inverse relation has parameters of its own.
        context: What the model's hooks receive. It exists after `set_known_triples`.
    """

    context: ModelContext
    # If there is an encoder, the entity table holds its output.
    encoder: "GraphEncoder | None" = None

    def __init__(
        self,
        model: Model,
        hyperparameters: Hyperparameters,
        entity_count: int,
        relation_count: int,
        device: torch.device,
        *,
        zero_init: bool = False,
    ) -> None:
        """Allocate the tables and initialize them from torch's global generator.

        Args:
            model: The scoring function. It is moved to `device` and put in evaluation mode.
            hyperparameters: Supplies `reciprocal`, `init`, `entity_norm` and `relation_norm`.
            entity_count: Number of entities.
            relation_count: Number of relations, without inverses.
            device: The device of the parameters.
            zero_init: Leave the tables at zero, for a following `load_state_dict`.

        Raises:
            InputError: If a norm constraint is set for vectors that the model does not have.
        """
        self.model = model.to(device).eval()
        self.device = device
        self.reciprocal = hyperparameters.reciprocal
        self.entity_count = entity_count
        self.relation_count = relation_count
        self.table_specs = dict(model.tables())
        for name, norm in (
            ("entity", hyperparameters.entity_norm),
            ("relation", hyperparameters.relation_norm),
        ):
            if norm != "free":
                if name not in self.table_specs or not self.table_specs[name].penalised:
                    raise InputError(
                        f"{name}_norm={norm!r} does not apply to {model.name()}, which has no "
                        f"{name} vectors to constrain. Use {name}_norm='free'."
                    )
                self.table_specs[name] = replace(
                    self.table_specs[name], constrain=NORM_CONSTRAINTS[norm]
                )
        self.tables: dict[str, Tensor] = {}
        for name, spec in self.table_specs.items():
            row_count = entity_count if isinstance(spec, Entities) else self.relation_row_count
            table = allocate_zeros((row_count, *spec.sizes), torch.device("cpu"))
            if not zero_init:
                table.normal_(std=hyperparameters.init)
                for transform in filter(None, (spec.start, spec.constrain)):
                    table = transform(table)
            self.tables[name] = table.contiguous().to(device)

    @property
    def relation_row_count(self) -> int:
        """The number of rows in each relation table, including those of inverse relations."""
        return self.relation_count * (2 if self.reciprocal else 1)

    @property
    def groups_by_relation(self) -> bool:
        """Whether the queries that are scored together must share one directed relation."""
        return self.model.by_relation or self.model.projects

    @property
    def entity_vectors(self) -> NDArray[np.float32] | None:
        """A copy of the entity vectors, shape (entities, dim), or None if the model has none."""
        with torch.no_grad():
            vectors = self.model.vectors(Rows(self.tables))
        return None if vectors is None else vectors.cpu().numpy().copy()

    @property
    def parameter_count(self) -> int:
        return self.model.floats(self.entity_count, self.relation_row_count)

    @property
    def scan_cost(self) -> int:
        """The cost of scoring one query against all entities, in dot-product scores."""
        return self.entity_count * (
            max(self.model.pair_floats, 30) if self.model.pairwise else self.model.pair_floats
        )

    def set_known_triples(self, known_triples: TripleIndex) -> None:
        """Give the model's hooks access to the triples that these parameters are trained on."""
        self.context = ModelContext(self, known_triples)

    def apply_entity_constraint(self, entities: Tensor) -> Tensor:
        """Apply the entity table's constraint, if it has one, to rows of entity vectors."""
        constrain = self.table_specs["entity"].constrain
        return constrain(entities) if constrain else entities

    def refresh_entity_table(self) -> None:
        """Recompute the entity table with the encoder, if there is one."""
        if self.encoder:
            self.tables["entity"].copy_(
                self.apply_entity_constraint(self.encoder.eval().compute_entity_table())
            )

    def get_table_names(self, kind: TableKind) -> list[str]:
        """Return the names of the entity tables or of the relation tables."""
        is_entity = kind == "entity"
        return [
            name
            for name, spec in self.table_specs.items()
            if isinstance(spec, Entities) == is_entity
        ]

    def state_dict(self) -> dict[str, Tensor]:
        """Return every parameter by name, without copying."""
        encoder = self.encoder.state_dict(prefix="encoder.") if self.encoder else {}
        return self.tables | self.model.state_dict(prefix="network.") | encoder

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy the parameters from a result of `state_dict`, in place."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

    def to_tensor(self, array: NDArray[np.generic]) -> Tensor:
        """Return `array` as a tensor on this model's device."""
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def gather_rows(self, kind: TableKind, ids: IdArray | Tensor) -> Rows:
        """Copy rows from every table of one kind.

        Args:
            kind: Whether to read the entity tables or the relation tables.
            ids: Row indices of any shape.

        Returns:
            For each table, a tensor of shape (*ids.shape, *row_shape).
        """
        index = ids.ravel() if isinstance(ids, Tensor) else self.to_tensor(ids.ravel())
        tables = {name: self.tables[name] for name in self.get_table_names(kind)}
        return Rows(
            (name, table.index_select(0, index).unflatten(0, ids.shape))
            for name, table in tables.items()
        )

    def get_sides_and_rows(self, directed_relation_ids: IdArray) -> tuple[IdArray, IdArray]:
        """Return the `Side` that the model scores and the relation row, per directed relation."""
        sides, rows = np.divmod(directed_relation_ids, self.relation_row_count)
        return sides, rows

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Score each query against every entity, including the model's rescoring.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).

        Yields:
            The indices of a block of queries, in no fixed order, and their scores, shape (block,
            entities).
        """
        max_block_size = get_block_size(self.entity_count)
        # The hooks of a rescoring model use much more memory per query than its scores do.
        max_block_size = (
            min(max_block_size, 4 * CHUNK_QUERIES) if self.model.rescores else max_block_size
        )
        all_entities = Rows(
            (name, self.tables[name][None]) for name in self.get_table_names("entity")
        )
        for side, group in self._group_queries(directed_relation_ids):
            with torch.no_grad():
                relation = self._gather_relations(directed_relation_ids[group[:1]])
                candidates = self.model.candidates(all_entities, relation, side)
            for block in np.array_split(group, -(-len(group) // max_block_size)):
                with torch.no_grad():
                    query = self._compute_query(anchors[block], directed_relation_ids[block], side)
                    scores = self._compare_all_entities(query, candidates, len(block))
                    if self.model.rescores:
                        self.model.rescore(
                            scores, anchors[block], directed_relation_ids[block], self.context
                        )
                yield block, scores

    def score(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> NDArray[np.float32]:
        """Score one answer per query, without the rounding error of L2 by matrix product.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            answers: Entity ids, shape (queries,).

        Returns:
            Scores, shape (queries,).
        """
        if self.model.rescores:
            return score_answers_by_scan(
                self, self.context.known, anchors, directed_relation_ids, answers
            )
        return self.score_candidates(anchors, directed_relation_ids, answers[:, None])[:, 0]

    @torch.no_grad()
    def score_candidates(
        self, anchors: IdArray, directed_relation_ids: IdArray, candidate_ids: IdArray
    ) -> NDArray[np.float32]:
        """Score a list of candidates per query, without the model's rescoring.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            candidate_ids: Entity ids, shape (queries, k).

        Returns:
            Scores, shape (queries, k).
        """
        scores = np.empty(candidate_ids.shape, np.float32)
        for side, group in self._group_queries(directed_relation_ids):
            for block in np.array_split(
                group, -(-len(group) // max(1, PAIRS_PER_CHUNK // candidate_ids.shape[1]))
            ):
                query = self._compute_query(anchors[block], directed_relation_ids[block], side)
                relation = self._gather_relations(directed_relation_ids[block])
                candidate_rows = self.gather_rows("entity", candidate_ids[block].reshape(1, -1))
                candidates = self.model.candidates(candidate_rows, relation, side)
                block_scores = self.compare_per_query(
                    query, candidates, len(block), PairwiseComparator()
                )
                scores[block] = block_scores[0].cpu().numpy()
        return scores

    @torch.no_grad()
    def compute_query_vectors(
        self, anchors: IdArray, directed_relation_ids: IdArray, *, mirrored: bool = False
    ) -> Tensor:
        """Compute query vectors, for a model that compares one vector with the entity table.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            mirrored: Compute the vectors for the opposite side. They give each entity the score
                that the anchor has as that entity's answer.

        Returns:
            Shape (queries, dim).
        """
        vectors = self.tables["entity"].new_empty(len(anchors), self.tables["entity"].shape[1])
        for side, group in self._group_queries(directed_relation_ids):
            query_side = side.other if mirrored else side
            query = self._compute_query(anchors[group], directed_relation_ids[group], query_side)
            vectors[group] = query[0]
        return vectors

    def compare_per_query(
        self, query: Operand, candidates: Operand, member_count: int, comparator: PairwiseComparator
    ) -> Tensor:
        """Score queries that each have their own k candidates.

        Args:
            query: Shape (groups, members, ...).
            candidates: Shape (groups, members * k, ...), with each query's candidates adjacent.
            member_count: The number of queries per group.
            comparator: Passed to the model's `compare`.

        Returns:
            Scores, shape (groups, members, k).
        """
        query = map_operand(query, lambda part: part.unsqueeze(2))
        candidates = map_operand(candidates, lambda part: part.unflatten(1, (member_count, -1)))
        return self.model.compare(query, candidates, comparator).squeeze(2)

    def _compare_all_entities(
        self, query: Operand, candidates: Operand, query_count: int
    ) -> Tensor:
        """Return scores (queries, entities), computed in tiles where memory requires it."""
        shape, is_plain = (query_count, self.entity_count), self.model.pair_floats == 1
        if is_plain and (self.device.type != "cpu" or self.entity_count <= 8 * TILE_ENTITIES):
            return self.model.compare(query, candidates, PairwiseComparator())[0]
        scores = self._allocate_scores(shape)
        chunk_floats = CHUNK_FLOATS if scores.is_cpu else 256 * CHUNK_FLOATS
        height = min(query_count, CHUNK_QUERIES if self.model.pairwise else query_count)
        width = max(1, chunk_floats // (height * self.model.pair_floats))
        if is_plain:
            height, width = query_count, TILE_ENTITIES
        elif not self.model.holds_pairs:
            height, width = query_count, max(1, 2 * chunk_floats // self.model.pair_floats)
        for left in range(0, self.entity_count, width):
            tile_candidates = _slice_members(candidates, slice(left, left + width))
            for top in range(0, query_count, height):
                tile_scores = self.model.compare(
                    _slice_members(query, slice(top, top + height)),
                    tile_candidates,
                    PairwiseComparator(),
                )
                scores[top : top + height, left : left + width] = tile_scores[0]
        return scores

    def _allocate_scores(self, shape: tuple[int, int]) -> Tensor:
        """Return an uninitialized float32 tensor of `shape` on the embedding's device."""
        if self.device.type == "cpu":
            # NumPy requests huge pages, which makes the first write much cheaper.
            return torch.from_numpy(np.empty(shape, np.float32))
        return torch.empty(shape, device=self.device)

    def _group_queries(self, directed_relation_ids: IdArray) -> Iterator[tuple[Side, IdArray]]:
        """Yield the side and the indices of each group of queries that can be scored together."""
        sides, _ = self.get_sides_and_rows(directed_relation_ids)
        for _, group in group_indices(directed_relation_ids if self.groups_by_relation else sides):
            yield Side(sides[group[0]]), group

    def _gather_relations(self, directed_relation_ids: IdArray) -> Rows:
        """Return the queries' relation rows as one group, with one row if `groups_by_relation`."""
        _, rows = self.get_sides_and_rows(
            directed_relation_ids[:1] if self.groups_by_relation else directed_relation_ids
        )
        return self.gather_rows("relation", rows[None])

    def _compute_query(
        self, anchors: IdArray, directed_relation_ids: IdArray, side: Side
    ) -> Operand:
        """Return the model's query operand for the queries, which form one group of `side`."""
        anchor = self.gather_rows("entity", anchors[None])
        return self.model.query(anchor, self._gather_relations(directed_relation_ids), side)
