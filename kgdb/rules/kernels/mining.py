"""Kernels for mining path rules: sampling bodies, counting support and fitting rule weights."""

from typing import NamedTuple, Self

import numpy as np

from kgdb.graph.triple_index import CsrAdjacency, Int32Array
from kgdb.kernels import allocation_free_helper, nogil_kernel
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.rules.kernels.walks import (
    MAX_BODY_LENGTH,
    MAX_STEPS_PER_QUERY,
    MAX_STEPS_PER_RULE,
    WalkBuffer,
    allocate_walk_buffer,
    apply_path_rules,
    get_edge_range,
    walk_rule_body,
)

# Random walks per triple, and the maximum number of bodies of one length that a triple yields.
WALKS_PER_TRIPLE, MAX_BODIES_PER_LENGTH = 64, 8
WEIGHT_LEARNING_RATE = 0.25
# In the softmax, all entities that no rule reaches count as this many entities with score 0.
UNREACHED_ENTITY_MASS = 100.0
MAX_CACHED_PATHS = 4_000_000


class WeightFittingWorkspace(NamedTuple):
    """Scratch arrays of `fit_rule_weights`, which are reused across calls."""

    anchor_by_relation: Int32Array
    scores: Float32Array
    answer_gradients: Float32Array
    last_rules: Int32Array
    path_counts: Int32Array

    @classmethod
    def allocate(cls, entity_count: int, relation_count: int) -> Self:
        scores, answer_gradients = np.zeros((2, entity_count), np.float32)
        last_rules = np.full(entity_count, -1, np.int32)
        path_counts = np.zeros(entity_count, np.int32)
        return cls(
            np.full(2 * relation_count, -1, np.int32),
            scores,
            answer_gradients,
            last_rules,
            path_counts,
        )


@allocation_free_helper
def _sample_edge(edges: CsrAdjacency, entity: int) -> tuple[int, int]:
    """Sample a directed relation uniformly, so that frequent ones hide no other, then an edge."""
    run = np.random.randint(edges.run_offsets[entity], edges.run_offsets[entity + 1])
    edge = np.random.randint(edges.neighbour_offsets[run], edges.neighbour_offsets[run + 1])
    return int(edges.directed_relation_ids[run]), int(edges.neighbours[edge])


@nogil_kernel
def sample_rule_bodies(
    edges: CsrAdjacency,
    queries: Int32Array,
    relation_count: int,
    max_length: int,
    seed: int,
    out: Int32Array,
) -> int:
    """Sample rule bodies that connect the anchor and the answer of each query.

    The paths to the answer from entities one and two steps away are marked first. Random walks from
    the anchor then end at the marked entities. A body is emitted at most once per query.

    Args:
        edges: The graph.
        queries: Rows of (anchor, directed relation id, answer), sorted by answer.
        relation_count: Number of relations, without inverses.
        max_length: Maximum body length.
        seed: Seed of numba's random generator.
        out: Output rows of (directed relation id, *body), shape (len(queries) * max_length *
            MAX_BODIES_PER_LENGTH, 1 + MAX_BODY_LENGTH).

    Returns:
        The number of rows written.
    """
    np.random.seed(seed)
    # Per entity and distance (1 or 2): the answer, the intermediate entity, and the two directed
    # relation ids that lead to the answer.
    paths_to_answer = np.full((len(edges.run_offsets), 2, 4), -1, np.int32)
    seen_codes = np.empty((MAX_BODY_LENGTH, MAX_BODIES_PER_LENGTH), np.int64)
    body_counts = np.empty(MAX_BODY_LENGTH, np.int64)
    body, visited = np.empty(MAX_BODY_LENGTH, np.int32), np.empty(MAX_BODY_LENGTH, np.int32)
    row_count = 0
    for i in range(len(queries)):
        anchor, directed_relation_id, answer = queries[i, 0], queries[i, 1], queries[i, 2]
        if i % 8 == 0 or queries[i - 1, 2] != answer:
            _mark_paths_to_answer(
                edges, answer, directed_relation_id, relation_count, max_length, paths_to_answer
            )
        body_counts[:] = 0
        for _ in range(WALKS_PER_TRIPLE):
            entity = anchor
            for depth in range(min(max_length, MAX_BODY_LENGTH - 1)):
                visited[depth] = entity
                for extra_hops in range(1 + (depth >= 2 and depth + 2 <= max_length)):
                    length = depth + extra_hops + 1
                    is_valid = paths_to_answer[entity, extra_hops, 0] == answer
                    for earlier_depth in range(depth + 1):
                        is_valid &= visited[earlier_depth] != paths_to_answer[entity, extra_hops, 1]
                    if not is_valid or body_counts[length - 1] == MAX_BODIES_PER_LENGTH:
                        continue
                    code = 0
                    for step in range(length):
                        if step >= depth:
                            body[step] = paths_to_answer[entity, extra_hops, 2 + step - depth]
                        code = code * 1_000_003 + body[step]
                    is_new = length > 1 or body[0] != directed_relation_id
                    for other in range(body_counts[length - 1]):
                        is_new &= seen_codes[length - 1, other] != code
                    if is_new:
                        seen_codes[length - 1, body_counts[length - 1]] = code
                        body_counts[length - 1] += 1
                        out[row_count, 0] = directed_relation_id
                        for step in range(MAX_BODY_LENGTH):
                            out[row_count, 1 + step] = body[step] if step < length else -1
                        row_count += 1
                body[depth], entity = _sample_edge(edges, entity)
                is_revisit = entity == answer
                for earlier_depth in range(depth + 1):
                    is_revisit |= visited[earlier_depth] == entity
                if is_revisit:
                    break
    return row_count


@allocation_free_helper
def _mark_paths_to_answer(
    edges: CsrAdjacency,
    answer: int,
    directed_relation_id: int,
    relation_count: int,
    max_length: int,
    paths_to_answer: Int32Array,
) -> None:
    """Mark one random path to `answer` per nearby entity, never the query's own triple."""
    start_run, stop_run = edges.run_offsets[answer], edges.run_offsets[answer + 1]
    offset = np.random.randint(0, stop_run - start_run)
    for run_index in range(stop_run - start_run):
        run = start_run + (run_index + offset) % (stop_run - start_run)
        inverse_relation_id = (edges.directed_relation_ids[run] + relation_count) % (
            2 * relation_count
        )
        size = edges.neighbour_offsets[run + 1] - edges.neighbour_offsets[run]
        for edge in range(
            edges.neighbour_offsets[run],
            edges.neighbour_offsets[run] + min(size, MAX_STEPS_PER_RULE),
        ):
            entity = edges.neighbours[edge]
            if (
                paths_to_answer[entity, 0, 0] != answer
                or inverse_relation_id != directed_relation_id
            ):
                paths_to_answer[entity, 0, 0] = answer
                paths_to_answer[entity, 0, 2] = inverse_relation_id
    for _ in range(2 * WALKS_PER_TRIPLE if max_length > 3 else 0):
        second_relation, intermediate = _sample_edge(edges, answer)
        first_relation, entity = _sample_edge(edges, intermediate)
        if intermediate != answer:
            paths_to_answer[entity, 1, 0], paths_to_answer[entity, 1, 1] = answer, intermediate
            paths_to_answer[entity, 1, 2] = (first_relation + relation_count) % (2 * relation_count)
            paths_to_answer[entity, 1, 3] = (second_relation + relation_count) % (
                2 * relation_count
            )


@nogil_kernel
def count_rule_pairs(
    edges: CsrAdjacency,
    heads: Int32Array,
    bodies: Int32Array,
    anchors: Int32Array,
    anchor_offsets: Int32Array,
    max_steps: int,
    out: Int32Array,
) -> None:
    """Count each rule's support and the entity pairs that satisfy its body.

    Args:
        edges: The graph.
        heads: Each rule's head relation, shape (rules,).
        bodies: Shape (rules, MAX_BODY_LENGTH).
        anchors: For each directed relation, the entities that have it, in random order.
        anchor_offsets: Start of each directed relation in `anchors`, shape (2 * relations + 1,).
        max_steps: Maximum number of edges to traverse per rule.
        out: Output, shape (rules, 3): support, pair count, and 1 if `max_steps` made them a sample.
    """
    buffer, stamp = allocate_walk_buffer(max_steps), 0
    reached_stamps = np.zeros(len(edges.run_offsets), np.int64)
    for rule in range(len(heads)):
        support, pair_count, remaining_steps = 0, 0, max_steps
        for index in range(anchor_offsets[bodies[rule, 0]], anchor_offsets[bodies[rule, 0] + 1]):
            # A quarter of the limit per entity keeps one hub from being the whole sample.
            path_count, steps = walk_rule_body(
                edges, anchors[index], bodies, rule, buffer, 0, max_steps // 4
            )
            remaining_steps, stamp = remaining_steps - steps, stamp + 1
            for path in range(path_count):
                pair_count += reached_stamps[buffer.ends[path]] != stamp
                reached_stamps[buffer.ends[path]] = stamp
            start, stop = (
                get_edge_range(edges, anchors[index], heads[rule]) if path_count else (0, 0)
            )
            for edge in range(start, stop):
                support += reached_stamps[edges.neighbours[edge]] == stamp
            if steps == max_steps // 4 or remaining_steps <= 0:
                out[rule, 2] = 1
            if remaining_steps <= 0:
                break
        out[rule, 0], out[rule, 1] = support, pair_count


@nogil_kernel
def count_rule_hits(
    edges: CsrAdjacency,
    directed_relation_id: int,
    anchors: Int32Array,
    bodies: Int32Array,
    max_steps: int,
    stamps: Int32Array,
    out: Int32Array,
) -> None:
    """Count the entities that each body reaches, and how many of them are correct answers.

    A body longer than one step is not counted for a pair that an edge of another relation already
    connects, since that edge is the stronger evidence.

    Args:
        edges: The graph.
        directed_relation_id: The head of all the rules.
        anchors: The entities that have this directed relation.
        bodies: Shape (rules, MAX_BODY_LENGTH).
        max_steps: Maximum number of edges to traverse per rule.
        stamps: Scratch array, shape (entities + 1, 3), initialized to zero and reused across calls.
        out: Output, shape (rules, 2), initialized to zero: correct answers and reached entities.
    """
    reached_stamps, answer_stamps, neighbor_stamps = stamps[:, 0], stamps[:, 1], stamps[:, 2]
    buffer, stamp = allocate_walk_buffer(MAX_STEPS_PER_RULE), reached_stamps[-1]
    remaining_steps, active_rule_count = np.full(len(bodies), max_steps, np.int64), len(bodies)
    for anchor in anchors:
        anchor_stamp = stamp = stamp + 1
        for run in range(edges.run_offsets[anchor], edges.run_offsets[anchor + 1]):
            run_stamps = (
                answer_stamps
                if edges.directed_relation_ids[run] == directed_relation_id
                else neighbor_stamps
            )
            for edge in range(edges.neighbour_offsets[run], edges.neighbour_offsets[run + 1]):
                run_stamps[edges.neighbours[edge]] = anchor_stamp
        for rule in range(len(bodies)):
            if remaining_steps[rule] <= 0:
                continue
            path_count, steps = walk_rule_body(
                edges, anchor, bodies, rule, buffer, 0, min(max_steps, MAX_STEPS_PER_RULE)
            )
            remaining_steps[rule] = remaining_steps[rule] - 1 - min(steps, max_steps // 4)
            stamp = stamp + 1
            active_rule_count -= remaining_steps[rule] <= 0
            for path in range(path_count):
                end = buffer.ends[path]
                if reached_stamps[end] != stamp and (
                    bodies[rule, 1] < 0 or neighbor_stamps[end] != anchor_stamp
                ):
                    reached_stamps[end] = stamp
                    out[rule, 0] += answer_stamps[end] == anchor_stamp
                    out[rule, 1] += 1
        if not active_rule_count:
            break
    reached_stamps[-1] = stamp


@nogil_kernel
def fit_rule_weights(
    edges: CsrAdjacency,
    directed_relation_id: int,
    anchors: Int32Array,
    iteration_count: int,
    bodies: Int32Array,
    workspace: WeightFittingWorkspace,
    weights: Float32Array,
) -> None:
    """Fit a softmax regression of a relation's answers on the rules that reach them, by Adagrad.

    Redundant rules then share their weight, which confidences cannot express.

    Args:
        edges: The graph.
        directed_relation_id: The head of all the rules.
        anchors: The entities that have this directed relation. Each iteration takes the next,
            cyclically.
        iteration_count: Total number of Adagrad steps.
        bodies: Shape (rules, MAX_BODY_LENGTH).
        workspace: Scratch arrays.
        weights: Shape (rules, 2), updated in place: the weight for reaching an entity at all, and
            the weight of the logarithm of the number of paths that reach it.
    """
    anchor_by_relation, scores, answer_gradients, last_rules, path_counts = workspace
    # The paths of the first anchors are cached for later epochs.
    cache_capacity = MAX_CACHED_PATHS if iteration_count > len(anchors) else 0
    cache = allocate_walk_buffer(cache_capacity + MAX_STEPS_PER_QUERY)
    cache_offsets = np.zeros(len(anchors) + 1, np.int32)
    cached_count = 0
    squares, gradient = np.full(weights.shape, 0.1, np.float32), np.zeros(weights.shape, np.float32)
    log_increments = np.empty(MAX_STEPS_PER_QUERY, np.float32)
    reached_entities = np.empty(MAX_STEPS_PER_QUERY, np.int32)
    for iteration in range(iteration_count):
        anchor_index, reached_count = iteration % len(anchors), 0
        anchor, offset = anchors[anchor_index], cache_offsets[min(anchor_index, cached_count)]
        buffer = WalkBuffer(
            cache.stack, cache.rules[offset:], cache.ends[offset:], cache.probabilities
        )
        if anchor_index < cached_count:
            path_count = cache_offsets[anchor_index + 1] - offset
        else:
            path_count = apply_path_rules(
                edges, anchor, bodies, 0, len(bodies), anchor_by_relation, buffer
            )
            if anchor_index == cached_count and offset + path_count <= cache_capacity:
                cached_count = cached_count + 1
                cache_offsets[anchor_index + 1] = offset + path_count
        for path in range(path_count):
            rule, end = np.uint32(buffer.rules[path]), np.uint32(buffer.ends[path])
            if last_rules[end] < 0:
                reached_entities[reached_count] = end
                reached_count += 1
            path_counts[end] = path_counts[end] + 1 if last_rules[end] == rule else 1
            last_rules[end], log_increments[path] = rule, estimate_log_increment(path_counts[end])
            scores[end] += (
                weights[rule, 1] * log_increments[path]
                if log_increments[path]
                else weights[rule, 0]
            )
        start, stop = get_edge_range(edges, anchor, directed_relation_id)
        for edge in range(start, stop):
            path_counts[edges.neighbours[edge]] = -1
        negative_mass = 0.0
        for index in range(reached_count):
            end = reached_entities[index]
            scores[end] = np.exp(min(scores[end], 30.0))
            negative_mass += scores[end] if path_counts[end] > 0 else 0.0
        negative_scale, answer_weight = 0.0, (stop - start) ** -0.5
        for edge in range(start, stop):
            end = edges.neighbours[edge]
            score = scores[end] if last_rules[end] >= 0 else 0.0
            negative_scale += answer_weight / (score + negative_mass + UNREACHED_ENTITY_MASS)
            answer_gradients[end] = (
                answer_weight
                * (negative_mass + UNREACHED_ENTITY_MASS)
                / (score + negative_mass + UNREACHED_ENTITY_MASS)
            )
        for path in range(path_count):
            end = buffer.ends[path]
            score_gradient = (
                answer_gradients[end] if path_counts[end] < 0 else -negative_scale * scores[end]
            )
            gradient[buffer.rules[path], int(log_increments[path] > 0)] += score_gradient * (
                log_increments[path] or 1.0
            )
        for path in range(path_count):
            rule = buffer.rules[path]
            if path == 0 or buffer.rules[path - 1] != rule:
                for column in range(2):
                    squares[rule, column] += gradient[rule, column] ** 2
                    step = gradient[rule, column] / np.sqrt(squares[rule, column])
                    weights[rule, column] += WEIGHT_LEARNING_RATE * step
                    gradient[rule, column] = 0
        for index in range(reached_count):
            scores[reached_entities[index]], last_rules[reached_entities[index]] = 0, -1


@allocation_free_helper
def estimate_log_increment(path_count: int) -> float:
    """Approximate log(path_count) - log(path_count - 1). Returns 0 for the first path."""
    return 0.0 if path_count == 1 else 1 / (path_count - 0.5)
