"""Features of a query's candidates from the rules that reach them and from graph proximity."""

from typing import NamedTuple

import numpy as np

from kgdb.graph.triple_index import CsrAdjacency, Int32Array
from kgdb.kernels import allocation_free_helper, kernel_helper, nogil_kernel
from kgdb.kernels.cpu.binary_search import find_lower_bound
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.rules.kernels.mining import estimate_log_increment
from kgdb.rules.kernels.unary_predicates import CsrRows
from kgdb.rules.kernels.walks import (
    MAX_STEPS_PER_QUERY,
    WalkBuffer,
    allocate_walk_buffer,
    apply_path_rules,
    get_all_edge_range,
    get_edge_range,
)

# The first column of each feature group in a candidate's row.
# All rules: the three highest confidences.
TOP_CONFIDENCE = 0
# Path rules: the two highest precisions; the highest precision, and the sum of precisions, for each
# body length from 1 to 4; the rule count; the sum over paths of precision times random-walk
# probability; and the sum of learned weights.
(
    TOP_PRECISION,
    MAX_PRECISION_BY_LENGTH,
    PRECISION_SUM_BY_LENGTH,
    PATH_RULE_COUNT,
    WALK_WEIGHTED_PRECISION,
    RULE_WEIGHT_SUM,
) = 3, 5, 9, 13, 14, 15
# Rules with constants whose body is an edge of the anchor, a role or type of the anchor, or a
# predicate of the candidate. Each group: the highest confidence, the rule count, the sum of
# confidences and the sum of their squares.
ANCHOR_EDGE_RULES, ANCHOR_ROLE_RULES, CANDIDATE_PREDICATE_RULES = 16, 20, 24
# The number of edges from the anchor, and the probabilities that random walks of 2, 3 and 4 steps
# end at the candidate.
PROXIMITY = 28
TABLE_COLUMN_COUNT = 32
# A shortlisted candidate gets four more: its degree in the query's directed relation, in the
# inverse relation and in total, and 1 if it is the anchor.
RULE_FEATURE_COUNT = TABLE_COLUMN_COUNT + 4
# A random walk is not extended along an edge with a lower probability than this.
MIN_WALK_PROBABILITY = 1e-4
MAX_CONSTANT_RULE_STEPS, MAX_CANDIDATES = 16_000, 60_000


class PathRuleIndex(NamedTuple):
    """Path rules sorted by directed relation (see `offsets`), then by descending precision."""

    offsets: Int32Array
    bodies: Int32Array
    # Shape (rules, 4): precision, confidence and the two learned weights.
    values: Float32Array


class ConstantRuleIndex(NamedTuple):
    """Rules with constants. Edge predicates come first, by directed relation and constant."""

    offsets: Int32Array
    constants: Int32Array
    entities_by_predicate: CsrRows
    predicates_by_entity: CsrRows
    # Each head's bodies and each body's heads, with the aligned confidences.
    bodies_by_head: CsrRows
    confidences_by_head: Float32Array
    heads_by_body: CsrRows
    confidences_by_body: Float32Array


class CandidateFeatureTable(NamedTuple):
    """One feature row per candidate of the current query. Row 0 absorbs writes when it is full."""

    slots: Int32Array
    entities: Int32Array
    rows: Float32Array
    size: Int32Array


@kernel_helper
def _allocate_feature_table(entity_count: int) -> CandidateFeatureTable:
    """Return an empty table for up to `MAX_CANDIDATES` entities, with slot 0 reserved."""
    capacity = min(entity_count, MAX_CANDIDATES) + 1
    rows = np.empty((capacity, TABLE_COLUMN_COUNT), np.float32)
    return CandidateFeatureTable(
        np.zeros(entity_count, np.int32), np.zeros(capacity, np.int32), rows, np.ones(1, np.int32)
    )


@allocation_free_helper
def _get_or_add_slot(table: CandidateFeatureTable, entity: int) -> int:
    """Return the row index of `entity`, adding a zeroed row if needed, or 0 if `table` is full."""
    slot = table.slots[np.uint32(entity)]
    if slot == 0 and table.size[0] < len(table.entities):
        slot = table.slots[entity] = table.size[0]
        table.entities[slot] = entity
        table.size[0] += 1
        for column in range(TABLE_COLUMN_COUNT):
            table.rows[slot, column] = 0
    return np.uint32(slot)  # type: ignore[return-value]


@allocation_free_helper
def _update_top_confidences(rows: Float32Array, slot: int, confidence: float) -> None:
    """Insert `confidence` into the three highest confidences of `rows[slot]`."""
    if confidence > rows[slot, TOP_CONFIDENCE + 2]:
        first, second = rows[slot, TOP_CONFIDENCE], rows[slot, TOP_CONFIDENCE + 1]
        rows[slot, TOP_CONFIDENCE], rows[slot, TOP_CONFIDENCE + 2] = (
            max(first, confidence),
            min(second, confidence),
        )
        rows[slot, TOP_CONFIDENCE + 1] = max(second, min(first, confidence))


@allocation_free_helper
def _add_constant_rule(
    rows: Float32Array, slot: int, column: int, confidence: float, is_edge: bool
) -> None:
    """Update the maximum, count, sum and sum of squares at `column` with a rule's `confidence`.

    It also enters the top confidences, divided by 10 unless `is_edge`.
    """
    rows[slot, column] = max(rows[slot, column], confidence)
    rows[slot, column + 1] += np.float32(1)
    rows[slot, column + 2] += confidence
    rows[slot, column + 3] += confidence * confidence
    # A role (an edge to any entity) is weak evidence for a specific constant, so its rule counts
    # for a tenth.
    _update_top_confidences(rows, slot, confidence if is_edge else confidence / 10)


@allocation_free_helper
def _add_path_rule_features(
    path_rules: PathRuleIndex,
    buffer: WalkBuffer,
    path_count: int,
    table: CandidateFeatureTable,
    reached: Int32Array,
) -> None:
    """Accumulate the features of the first `path_count` paths in `buffer`."""
    rows, values, rule, length_index = table.rows, path_rules.values, -1, np.uint32(0)
    precision = confidence = weight = log_count_weight = np.float32(0)
    for path in range(np.uint32(path_count)):
        if buffer.rules[path] != rule:
            rule, length_index = buffer.rules[path], np.uint32(0)
            precision, confidence = values[rule, 0], values[rule, 1]
            weight, log_count_weight = values[rule, 2], values[rule, 3]
            for step in range(1, 4):
                length_index = np.uint32(length_index + (path_rules.bodies[rule, step] >= 0))
        slot = _get_or_add_slot(table, buffer.ends[path])
        rows[slot, WALK_WEIGHTED_PRECISION] += precision * buffer.probabilities[path]
        if rows[slot, PATH_RULE_COUNT] and reached[slot, 0] == rule:
            reached[slot, 1] += 1
            rows[slot, RULE_WEIGHT_SUM] += log_count_weight * estimate_log_increment(
                reached[slot, 1]
            )
            continue
        reached[slot, 0], reached[slot, 1] = rule, 1
        if slot and rows[slot, PATH_RULE_COUNT] < 2:
            rows[slot, TOP_PRECISION + int(rows[slot, PATH_RULE_COUNT])] = precision
        rows[slot, PATH_RULE_COUNT] += np.float32(1)
        rows[slot, RULE_WEIGHT_SUM] += weight
        rows[slot, PRECISION_SUM_BY_LENGTH + length_index] += precision
        rows[slot, MAX_PRECISION_BY_LENGTH + length_index] = max(
            rows[slot, MAX_PRECISION_BY_LENGTH + length_index], precision
        )
        _update_top_confidences(rows, slot, confidence)  # type: ignore[arg-type]


@allocation_free_helper
def _add_constant_rule_features(
    index: ConstantRuleIndex,
    anchor: int,
    directed_relation_id: int,
    inverse_relation_id: int,
    table: CandidateFeatureTable,
) -> None:
    """Apply the rules whose constant is the candidate, then those whose constant is the anchor."""
    rows = table.rows
    heads = index.heads_by_body
    remaining_steps = MAX_CONSTANT_RULE_STEPS
    stop_head = index.offsets[inverse_relation_id + 1]
    # Iterate in reverse, so that roles and types are applied before the steps run out.
    for position in range(
        index.predicates_by_entity.starts[anchor + 1] - 1,
        index.predicates_by_entity.starts[anchor] - 1,
        -1,
    ):
        body = index.predicates_by_entity.indices[position]
        column, stop = (
            ANCHOR_EDGE_RULES if body < len(index.constants) else ANCHOR_ROLE_RULES,
            heads.starts[body + 1],
        )
        rule = find_lower_bound(
            heads.indices, int(heads.starts[body]), int(stop), index.offsets[inverse_relation_id]
        )
        for rule_index in range(np.uint32(rule), np.uint32(min(stop, rule + remaining_steps))):
            if heads.indices[rule_index] >= stop_head:
                break
            slot = _get_or_add_slot(table, index.constants[np.uint32(heads.indices[rule_index])])
            _add_constant_rule(
                rows,
                slot,
                column,
                index.confidences_by_body[rule_index],
                column == ANCHOR_EDGE_RULES,
            )
            remaining_steps -= 1
        if not remaining_steps:
            break
    stop, remaining_steps = index.offsets[directed_relation_id + 1], MAX_CONSTANT_RULE_STEPS
    head = find_lower_bound(
        index.constants, int(index.offsets[directed_relation_id]), int(stop), anchor
    )
    if head < stop and index.constants[head] == anchor:
        start_rule = index.bodies_by_head.starts[head]
        stop_rule = index.bodies_by_head.starts[head + 1]
        for rule in range(start_rule, stop_rule):
            body = index.bodies_by_head.indices[rule]
            start = index.entities_by_predicate.starts[body]
            stop = index.entities_by_predicate.starts[body + 1]
            # A predicate of many entities may use the step budget of a few rules, and no more.
            if stop - start <= 4 * remaining_steps // (stop_rule - rule + 3):
                remaining_steps -= stop - start
                confidence, is_edge = index.confidences_by_head[rule], body < len(index.constants)
                for entity_index in range(np.uint32(start), np.uint32(stop)):
                    slot = _get_or_add_slot(
                        table, index.entities_by_predicate.indices[entity_index]
                    )
                    _add_constant_rule(rows, slot, CANDIDATE_PREDICATE_RULES, confidence, is_edge)


@allocation_free_helper
def _add_proximity_features(edges: CsrAdjacency, anchor: int, table: CandidateFeatureTable) -> None:
    """Propagate a random walk. Must run first, while only entities near the anchor have rows."""
    start, stop = get_all_edge_range(edges, anchor)
    rows, first_probability = table.rows, np.float32(1 / max(stop - start, 1))
    for edge in range(start, min(stop, start + MAX_CANDIDATES // 2)):
        rows[_get_or_add_slot(table, edges.neighbours[edge]), PROXIMITY] += np.float32(1)
    for column in range(PROXIMITY, PROXIMITY + 3):
        for slot in range(1, table.size[0]):
            if rows[slot, column] == 0 or table.entities[slot] == anchor:
                continue
            start, stop = get_all_edge_range(edges, table.entities[slot])
            probability = rows[slot, column] / np.float32(stop - start)
            probability *= first_probability if column == PROXIMITY else np.float32(1)
            for edge in range(start, stop if probability >= MIN_WALK_PROBABILITY else start):
                rows[_get_or_add_slot(table, edges.neighbours[edge]), column + 1] += probability


@allocation_free_helper
def _compute_priority(rows: Float32Array, slot: int) -> float:
    """Return the heuristic score that orders the candidates for the shortlist's empty slots."""
    path_score = (
        rows[slot, TOP_PRECISION]
        + rows[slot, TOP_PRECISION + 1]
        + rows[slot, WALK_WEIGHTED_PRECISION]
    )
    constant_score = (
        rows[slot, ANCHOR_EDGE_RULES]
        + rows[slot, CANDIDATE_PREDICATE_RULES]
        + 0.1 * rows[slot, ANCHOR_ROLE_RULES]
    )
    proximity = rows[slot, PROXIMITY + 1] + rows[slot, PROXIMITY + 2] + rows[slot, PROXIMITY + 3]
    return float(path_score + 0.3 * constant_score + 0.1 * proximity)


@allocation_free_helper
def _write_degree_features(
    edges: CsrAdjacency,
    entity: int,
    anchor: int,
    directed_relation_id: int,
    inverse_relation_id: int,
    features: Float32Array,
    i: int,
    rank: int,
) -> None:
    """Write four features of `entity` to `features[i, rank]`, after the table's columns.

    They are its edge counts for the relation, for its inverse and in total, and whether it is the
    anchor.
    """
    for column in range(2):
        start, stop = get_edge_range(
            edges, entity, inverse_relation_id if column else directed_relation_id
        )
        features[i, rank, TABLE_COLUMN_COUNT + column] = stop - start
    start, stop = get_all_edge_range(edges, entity)
    features[i, rank, TABLE_COLUMN_COUNT + 2] = stop - start
    features[i, rank, TABLE_COLUMN_COUNT + 3] = entity == anchor


@nogil_kernel
def compute_rule_features(
    edges: CsrAdjacency,
    path_rules: PathRuleIndex,
    constant_rules: ConstantRuleIndex,
    anchors: Int32Array,
    directed_relation_ids: Int32Array,
    shortlists: Int32Array,
    features: Float32Array,
    scores: Float32Array,
) -> None:
    """Complete each query's shortlist with rule candidates, and compute the features of all.

    Args:
        edges: The graph.
        path_rules: The path rules.
        constant_rules: The rules with constants.
        anchors: Shape (queries,).
        directed_relation_ids: Shape (queries,).
        shortlists: Entity ids, shape (queries, k). Trailing -1 entries are replaced in place by the
            best candidates that are not the anchor, a known answer or already listed.
        features: Output, shape (queries, k, RULE_FEATURE_COUNT).
        scores: Either empty, or an output of shape (queries, entities), initialized to zero: each
            entity's highest rule confidence, with ties broken by the next two.
    """
    relation_count, shortlist_size = (len(path_rules.offsets) - 1) // 2, shortlists.shape[1]
    table = _allocate_feature_table(len(edges.run_offsets))
    buffer = allocate_walk_buffer(MAX_STEPS_PER_QUERY)
    rows, anchor_by_relation = table.rows, np.full(2 * relation_count, -1, np.int32)
    # Per slot: the last rule that reached it (later -1 if it must not be added to the shortlist),
    # and that rule's number of paths to it.
    reached = np.empty((len(rows), 2), np.int32)
    priorities = np.empty(shortlist_size + 1, np.float64)
    for i in range(len(anchors)):
        anchor, directed_relation_id, filled_count = anchors[i], directed_relation_ids[i], 0
        _add_proximity_features(edges, anchor, table)
        start_rule = path_rules.offsets[directed_relation_id]
        stop_rule = path_rules.offsets[directed_relation_id + 1]
        path_count = apply_path_rules(
            edges, anchor, path_rules.bodies, start_rule, stop_rule, anchor_by_relation, buffer
        )
        _add_path_rule_features(path_rules, buffer, path_count, table, reached)
        inverse_relation_id = (directed_relation_id + relation_count) % (2 * relation_count)
        _add_constant_rule_features(
            constant_rules, anchor, directed_relation_id, inverse_relation_id, table
        )

        row_count = table.size[0]
        for slot in range(row_count):
            reached[slot, 0] = 0
        start, stop = get_edge_range(edges, anchor, directed_relation_id)
        for edge in range(start, stop):
            reached[table.slots[edges.neighbours[edge]], 0] = -1
        reached[table.slots[anchor], 0] = -1
        for rank in range(shortlist_size):
            priorities[rank] = 0
            if shortlists[i, rank] >= 0:
                reached[table.slots[shortlists[i, rank]], 0], filled_count = -1, rank + 1
        for slot in range(1, row_count if filled_count < shortlist_size else 1):
            priority, rank = _compute_priority(rows, slot), shortlist_size - 1
            if priority > priorities[rank] and reached[slot, 0] >= 0:
                while rank > filled_count and priorities[rank - 1] < priority:
                    priorities[rank] = priorities[rank - 1]
                    shortlists[i, rank] = shortlists[i, rank - 1]
                    rank -= 1
                priorities[rank], shortlists[i, rank] = priority, table.entities[slot]
        for rank in range(shortlist_size):
            slot = table.slots[shortlists[i, rank]] if shortlists[i, rank] >= 0 else 0
            for column in range(TABLE_COLUMN_COUNT):
                features[i, rank, column] = rows[slot, column] if slot else 0
            _write_degree_features(
                edges,
                max(shortlists[i, rank], 0),
                anchor,
                directed_relation_id,
                inverse_relation_id,
                features,
                i,
                rank,
            )
        for slot in range(1, row_count):
            table.slots[table.entities[slot]] = 0
            if len(scores):
                tie_breaker = (
                    1e-3 * rows[slot, TOP_CONFIDENCE + 1] + 1e-5 * rows[slot, TOP_CONFIDENCE + 2]
                )
                scores[i, table.entities[slot]] = rows[slot, TOP_CONFIDENCE] + tie_breaker
        table.size[0] = 1
