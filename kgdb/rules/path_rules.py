"""Path rules, r(X, Y) <- b1(X, A), b2(A, Y), in which distinct variables are distinct entities."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from time import monotonic
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.triple_index import (
    CsrAdjacency,
    IdArray,
    Int32Array,
    TripleIndex,
    as_int32_array,
    invert_relation_ids,
)
from kgdb.kernels import map_in_threads
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.rules.kernels.mining import (
    MAX_BODIES_PER_LENGTH,
    WeightFittingWorkspace,
    count_rule_hits,
    count_rule_pairs,
    fit_rule_weights,
    sample_rule_bodies,
)
from kgdb.rules.kernels.rule_features import PathRuleIndex
from kgdb.rules.kernels.unary_predicates import CONFIDENCE_SMOOTHING
from kgdb.rules.kernels.walks import MAX_BODY_LENGTH

# Work per second of budget on a modest two-core laptop: triples to sample bodies for, candidate
# rules, steps for each kind of count, and queries to fit weights on.
TRIPLES_PER_SECOND = 15_000
CANDIDATES_PER_SECOND = 15_000
STEPS_PER_SECOND = 1.5e7
QUERIES_PER_SECOND = 8000
RULE_STEP_RANGE = (400, 400_000)
MAX_BODIES_PER_RELATION = 400
MIN_SUPPORT, MIN_PRECISION = 2, 1e-3
WEIGHT_EPOCHS = 3
# Each chunk of work allocates arrays over all entities, so the number of chunks is kept small.
TARGET_CHUNK_COUNT = 64
# The keys of the fields in saved models and checkpoints, in field order. They must not change.
STORED_KEYS = ("relations", "bodies", "counts", "merits")


@dataclass(frozen=True, eq=False)
class PathRuleTable:
    """Mined path rules as parallel arrays, with one row per rule."""

    relations: Int32Array
    # Shape (rules, MAX_BODY_LENGTH): directed relation ids from head to tail, padded with -1.
    bodies: Int32Array
    # Shape (rules, 3): support, the number of pairs that satisfy the body, and 1 if these are
    # counted on a sample.
    counts: Int32Array
    # Shape (rules, 2, 3), for tail queries and head queries: the precision, then two learned
    # weights. Precision is the fraction of answers among the entities that the rule reaches from
    # anchors that have answers. It is 0 where the rule is not used.
    scoring_parameters: Float32Array

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Build the rules from the result of `to_arrays`."""
        if set(arrays) != set(STORED_KEYS):
            raise ValueError(f"expected the rule arrays {list(STORED_KEYS)}, got {sorted(arrays)}")
        return cls(*(arrays[key] for key in STORED_KEYS))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return copies of the fields under their stored keys."""
        arrays = (getattr(self, field.name).copy() for field in fields(self))
        return dict(zip(STORED_KEYS, arrays, strict=True))

    @property
    def confidences(self) -> NDArray[np.float64]:
        """Each rule's support divided by its smoothed pair count."""
        return self.counts[:, 0] / (self.counts[:, 1] + CONFIDENCE_SMOOTHING)

    def validate(self, relation_count: int) -> None:
        """Check loaded rules, since the kernels do not check their indices.

        Raises:
            ValueError: If an array has the wrong shape, or a relation id is out of range.
        """
        shapes = [getattr(self, field.name).shape for field in fields(self)]
        expected = [(len(self), *rest) for rest in [(), (MAX_BODY_LENGTH,), (3,), (2, 3)]]
        if shapes != expected:
            raise ValueError(f"the rule arrays must have shapes {expected}, got {shapes}")
        steps = np.column_stack([2 * self.relations.astype(np.int64), self.bodies])
        if (steps[:, :2] < 0).any() or (steps >= 2 * relation_count).any():
            raise ValueError(
                f"a rule names an unknown relation: the graph has {relation_count} relations"
            )

    def __len__(self) -> int:
        return len(self.relations)

    def __getitem__(self, index: IdArray | NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        parts = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*map(np.concatenate, parts))

    def get_directed_rules(self, relation_count: int) -> tuple[IdArray, Int32Array]:
        """Return the heads and bodies of all rules for tail queries, then for head queries."""
        directed_relation_ids = np.concatenate([self.relations, self.relations + relation_count])
        return directed_relation_ids, np.concatenate(
            [self.bodies, invert_bodies(self.bodies, relation_count)]
        )

    def build_index(self, relation_count: int) -> tuple[PathRuleIndex, IdArray]:
        """Return the kernels' index, and the row of `get_directed_rules` for each of its rules."""
        directed_relation_ids, bodies = self.get_directed_rules(relation_count)
        precision, *weights = self.scoring_parameters.swapaxes(0, 1).reshape(-1, 3).T
        order = np.lexsort((-precision, directed_relation_ids))
        order = order[precision[order] > 0]
        values = np.column_stack([precision, np.tile(self.confidences, 2), *weights])
        offsets = np.searchsorted(directed_relation_ids[order], np.arange(2 * relation_count + 1))
        return PathRuleIndex(
            as_int32_array(offsets), bodies[order], values[order].astype(np.float32)
        ), order


def invert_bodies(bodies: Int32Array, relation_count: int) -> Int32Array:
    """Return the bodies that follow the same paths from tail to head."""
    source_columns = (bodies >= 0).sum(1, keepdims=True) - 1 - np.arange(MAX_BODY_LENGTH)
    inverted = invert_relation_ids(np.take_along_axis(bodies, source_columns, 1), relation_count)
    return as_int32_array(np.where(source_columns >= 0, inverted, -1))


class PathRuleMiner:
    """Mines path rules from one set of triples."""

    def __init__(
        self, known_triples: TripleIndex, seconds: float, seed: int, deadline: float = math.inf
    ) -> None:
        """Index the triples for mining.

        Args:
            known_triples: The triples to mine.
            seconds: Determines the amount of work, without measuring time. The result is therefore
                reproducible unless the deadline is reached.
            seed: Seeds all sampling.
            deadline: A `time.monotonic` value after which the remaining work is reduced.
        """
        self._known_triples = known_triples
        self._edges = CsrAdjacency.from_index(known_triples)
        self._relation_count = known_triples.relation_count
        self._seconds, self._deadline = seconds, deadline
        self._rng = np.random.default_rng(seed)
        # Sort the anchors by directed relation, then by a random order of the entities.
        entities, directed_relation_ids, _ = known_triples.distinct_queries.T
        shuffled = as_int32_array(self._rng.permutation(known_triples.entity_count))
        keys = (directed_relation_ids.astype(np.int64) << 32) + as_int32_array(
            np.argsort(shuffled)
        )[entities]
        keys.sort()
        self._shuffled_anchors: Int32Array = shuffled[keys.astype(np.int32)]
        self._anchor_offsets = as_int32_array(np.r_[0, np.cumsum(known_triples.anchor_counts)])

    def mine(self, max_length: int, relations: IdArray | None = None) -> PathRuleTable:
        """Sample candidate rules, keep the precise ones, count their support and fit weights.

        Args:
            max_length: The maximum number of atoms in a body.
            relations: The ids of the head relations, or None for all.

        Returns:
            The rules that reach the minimum support and precision for tail or head queries.
        """
        heads, bodies = self._sample_candidates(max_length, relations)
        shape = len(heads), 2, 3
        rules = PathRuleTable(
            heads, bodies, np.zeros(shape[::2], np.int32), np.zeros(shape, np.float32)
        )
        self._estimate_precisions(rules)
        rules = rules[np.flatnonzero(rules.scoring_parameters[:, :, 0].any(1))]
        self._count_pairs(rules)
        self._fit_weights(rules)
        return rules

    def count_support(self, rules: PathRuleTable) -> Int32Array:
        """Recount `rules.counts` in this miner's triples, with the maximum steps per rule."""
        counts, rule_arrays = np.zeros_like(rules.counts), (rules.relations, rules.bodies)
        count_rule_pairs(
            self._edges,
            *rule_arrays,
            self._shuffled_anchors,
            self._anchor_offsets,
            RULE_STEP_RANGE[1],
            counts,
        )
        return counts

    def _sample_candidates(
        self, max_length: int, relations: IdArray | None
    ) -> tuple[Int32Array, Int32Array]:
        """Return the heads and bodies of the most frequently sampled rules."""
        known_triples, relation_count = self._known_triples, self._relation_count
        is_requested = relations is None or np.isin(np.arange(relation_count), relations)
        sizes = known_triples.triple_counts[:relation_count] * is_requested
        probabilities = (
            _find_size_cap(sizes, TRIPLES_PER_SECOND * self._seconds)
            * is_requested
            / sizes.clip(min=1)
        )
        probabilities = np.tile(probabilities.astype(np.float32), 2)[
            known_triples.distinct_queries[:, 1]
        ]
        uniforms = self._rng.random(len(known_triples.answers), np.float32)
        rows = known_triples.take_directed_triples(
            np.flatnonzero(uniforms < probabilities.repeat(known_triples.distinct_queries[:, 2]))
        )
        # Walk each triple from its end with the lower degree.
        degree_keys = known_triples.degrees * known_triples.entity_count + np.arange(
            known_triples.entity_count
        )
        rows = rows[degree_keys[rows[:, 0]] < degree_keys[rows[:, 2]]]
        queries = as_int32_array(rows[np.argsort(rows[:, 2], kind="stable")])
        seed = self._rng.integers(2**30)
        step_columns = [f"step{index}" for index in range(MAX_BODY_LENGTH)]

        def sample_chunk(chunk: slice) -> Int32Array:
            """Return sampled rows of (forward relation, body) for `queries[chunk]`."""
            out = np.empty(
                (len(queries[chunk]) * max_length * MAX_BODIES_PER_LENGTH, 1 + MAX_BODY_LENGTH),
                np.int32,
            )
            options = relation_count, max_length, int(seed + chunk.start)
            out = out[: sample_rule_bodies(self._edges, queries[chunk], *options, out)].copy()
            is_inverse = out[:, 0] >= relation_count
            out[is_inverse, 1:] = invert_bodies(out[is_inverse, 1:], relation_count)
            out[:, 0] %= relation_count
            return out

        sampled_bodies = [
            np.zeros((0, 1 + MAX_BODY_LENGTH), np.int32),
            *map_in_threads(sample_chunk, len(queries), 4096),
        ]
        candidates = (
            pl.DataFrame(np.concatenate(sampled_bodies), ["relation", *step_columns], orient="row")
            .group_by("relation", *step_columns)
            .len()
            .filter(pl.col("len") >= MIN_SUPPORT)
            .with_columns(length=pl.sum_horizontal(pl.col(step_columns) >= 0))
            .sort("len", "relation", *step_columns, descending=True)
            .with_columns(rank=pl.int_range(pl.len()).over("relation", "length"))
            .filter(pl.col("rank") < MAX_BODIES_PER_RELATION)
            .sort("rank", maintain_order=True)
            .head(round(CANDIDATES_PER_SECOND * self._seconds))
        )
        return as_int32_array(candidates["relation"].to_numpy()), as_int32_array(
            candidates.select(step_columns).to_numpy()
        )

    def _get_step_limit(self, rule_count: int) -> int:
        """Return the search steps per rule that the time budget allows, the minimum once late."""
        is_late = monotonic() > self._deadline
        steps = 0 if is_late else STEPS_PER_SECOND * self._seconds / rule_count
        return int(np.clip(steps, *RULE_STEP_RANGE))

    def _get_anchors(self, directed_relation_id: int) -> Int32Array:
        """Return the anchors that have an answer for `directed_relation_id`, in shuffled order."""
        start, stop = self._anchor_offsets[directed_relation_id : directed_relation_id + 2]
        return self._shuffled_anchors[start:stop]

    def _estimate_precisions(self, rules: PathRuleTable) -> None:
        """Write each rule's tail and head query precision to `rules.scoring_parameters`.

        It is 0 for a rule below `MIN_SUPPORT` or `MIN_PRECISION`.
        """
        directed_relation_ids, bodies = rules.get_directed_rules(self._relation_count)
        order = np.argsort(directed_relation_ids, kind="stable")
        bodies, counts = bodies[order], np.zeros((len(order), 2), np.int32)
        offsets = np.searchsorted(
            directed_relation_ids[order], np.arange(2 * self._relation_count + 1)
        )

        def count_chunk(chunk: slice) -> None:
            stamps = np.zeros((self._known_triples.entity_count + 1, 3), np.int32)
            for directed_relation_id in range(chunk.start, chunk.stop):
                rule_range = slice(*offsets[directed_relation_id : directed_relation_id + 2])
                if rule_range.start < rule_range.stop:
                    count_rule_hits(
                        self._edges,
                        directed_relation_id,
                        self._get_anchors(directed_relation_id),
                        bodies[rule_range],
                        self._get_step_limit(len(order)),
                        stamps,
                        counts[rule_range],
                    )

        map_in_threads(
            count_chunk, 2 * self._relation_count, 1 + self._relation_count // TARGET_CHUNK_COUNT
        )
        hits, reached = counts[np.argsort(order)].T
        precision = hits / (reached + CONFIDENCE_SMOOTHING)
        precision[(hits < MIN_SUPPORT) | (precision < MIN_PRECISION)] = 0
        rules.scoring_parameters[:, :, 0] = precision.reshape(2, -1).T

    def _count_pairs(self, rules: PathRuleTable) -> None:
        """Write each rule's support, body pair count and sampled flag to `rules.counts`."""

        def count_chunk(chunk: slice) -> None:
            arguments = (
                rules.relations[chunk],
                rules.bodies[chunk],
                self._shuffled_anchors,
                self._anchor_offsets,
            )
            count_rule_pairs(
                self._edges, *arguments, self._get_step_limit(len(rules)), rules.counts[chunk]
            )

        map_in_threads(count_chunk, len(rules), max(512, len(rules) // TARGET_CHUNK_COUNT))

    def _fit_weights(self, rules: PathRuleTable) -> None:
        """Learn each rule's two weights per side, and write them to `rules.scoring_parameters`."""
        index, rows = rules.build_index(self._relation_count)
        weights = np.zeros((len(rows), 2), np.float32)
        sizes = WEIGHT_EPOCHS * np.diff(self._anchor_offsets) * (np.diff(index.offsets) > 0)
        max_iterations = math.ceil(_find_size_cap(sizes, QUERIES_PER_SECOND * self._seconds))

        def fit_chunk(chunk: slice) -> None:
            workspace = WeightFittingWorkspace.allocate(
                self._known_triples.entity_count, self._relation_count
            )
            for directed_relation_id in np.flatnonzero(sizes[chunk]) + chunk.start:
                rule_range = slice(*index.offsets[directed_relation_id : directed_relation_id + 2])
                iteration_count = min(
                    sizes[directed_relation_id],
                    max_iterations // (1 + 7 * (monotonic() > self._deadline)),
                )
                arguments = (
                    directed_relation_id,
                    self._get_anchors(directed_relation_id),
                    iteration_count,
                    index.bodies[rule_range],
                )
                fit_rule_weights(self._edges, *arguments, workspace, weights[rule_range])

        map_in_threads(
            fit_chunk, 2 * self._relation_count, 1 + self._relation_count // TARGET_CHUNK_COUNT
        )
        sides, rule_indices = np.divmod(rows, max(len(rules), 1))
        rules.scoring_parameters[rule_indices, sides, 1:] = weights


def _find_size_cap(sizes: IdArray, total: float) -> float:
    """Return the cap at which the capped `sizes` sum to about `total`."""
    ordered = np.sort(sizes)
    caps = (total - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
    return float(caps.max(initial=1))
