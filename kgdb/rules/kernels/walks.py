"""Depth-first grounding of a path rule's body in a graph. No path visits an entity twice."""

from typing import NamedTuple

import numpy as np

from kgdb.graph.triple_index import CsrAdjacency, Int32Array
from kgdb.kernels import allocation_free_helper, kernel_helper, nogil_kernel
from kgdb.kernels.cpu.distances import Float32Array

# A body is a row of this many directed relation ids, padded with -1.
MAX_BODY_LENGTH = 5
# Edges that one rule, and all rules of a query, may traverse. They bound the work at hubs.
MAX_STEPS_PER_RULE, MAX_STEPS_PER_QUERY = 3000, 16_000


class WalkBuffer(NamedTuple):
    """The stack of a depth-first walk, and the paths that it has found."""

    # Shape (4, MAX_BODY_LENGTH). Per depth: the current entity, its next edge, the end of its edge
    # range, and its edge count.
    stack: Int32Array
    # Per path: its rule, its last entity, and the probability that a random walk follows it.
    rules: Int32Array
    ends: Int32Array
    probabilities: Float32Array


@kernel_helper
def allocate_walk_buffer(capacity: int) -> WalkBuffer:
    """Allocate a buffer for up to `capacity` paths."""
    rules, ends = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    return WalkBuffer(
        np.empty((4, MAX_BODY_LENGTH), np.int32), rules, ends, np.empty(capacity, np.float32)
    )


@allocation_free_helper
def get_edge_range(edges: CsrAdjacency, entity: int, directed_relation_id: int) -> tuple[int, int]:
    """Return the range in `edges` of an entity's neighbors under one directed relation."""
    # Unsigned indices avoid numba's checks for negative indices.
    entity_index, one = np.uint64(entity), np.uint64(1)
    run = np.uint64(edges.run_offsets[entity_index])
    size = np.uint64(edges.run_offsets[entity_index + one]) - run
    while size > one:
        half = size >> one
        run += half * np.uint64(edges.directed_relation_ids[run + half] <= directed_relation_id)
        size -= half
    if not size or edges.directed_relation_ids[run] != directed_relation_id:
        return 0, 0
    return int(edges.neighbour_offsets[run]), int(edges.neighbour_offsets[run + one])


@allocation_free_helper
def get_all_edge_range(edges: CsrAdjacency, entity: int) -> tuple[int, int]:
    """Return the range in `edges` of all of an entity's neighbors."""
    runs = edges.run_offsets
    return int(edges.neighbour_offsets[runs[entity]]), int(
        edges.neighbour_offsets[runs[entity + 1]]
    )


@allocation_free_helper
def _differs_from_all(entity: int, a: int, b: int, c: int, d: int, e: int) -> bool:
    return (entity != a) & (entity != b) & (entity != c) & (entity != d) & (entity != e)


@allocation_free_helper
def walk_rule_body(
    edges: CsrAdjacency,
    anchor: int,
    bodies: Int32Array,
    rule: int,
    buffer: WalkBuffer,
    path_count: int,
    max_steps: int,
) -> tuple[int, int]:
    """Append to `buffer` the paths from `anchor` that satisfy `bodies[rule]`.

    Args:
        edges: The graph.
        anchor: The entity at which paths start.
        bodies: Rule bodies, shape (rules, MAX_BODY_LENGTH).
        rule: The row of `bodies` to ground.
        buffer: Must have capacity for `path_count + max_steps` paths.
        path_count: Number of paths already in `buffer`.
        max_steps: Maximum number of edges to traverse.

    Returns:
        The new number of paths in `buffer`, and the number of edges traversed.
    """
    stack, depth, steps, last_depth = buffer.stack, 0, 0, 0
    while last_depth + 1 < MAX_BODY_LENGTH and bodies[rule, last_depth + 1] >= 0:
        last_depth += 1
    for level in range(MAX_BODY_LENGTH):
        stack[0, level] = anchor
    start, stop = get_edge_range(edges, anchor, bodies[rule, 0])
    stack[1, 0], stack[2, 0] = start, stop
    stack[3, 0], branching_product = stop - start, np.float32(stop - start)
    while depth >= 0 and steps < max_steps:
        first, end = stack[1, depth], stack[2, depth]
        if first == end:
            branching_product /= np.float32(stack[3, depth])
            stack[0, depth] = anchor
            depth -= 1
            continue
        # Keep the visited entities in registers. Depths not yet reached repeat the anchor.
        b, c, d, e = stack[0, 1], stack[0, 2], stack[0, 3], stack[0, 4]
        next_edge, end = np.uint32(first), np.uint32(min(end, first + max_steps - steps))
        start = stop = 0
        if depth == last_depth:
            probability = 1 / branching_product
            for edge in range(next_edge, end):
                entity, path = edges.neighbours[edge], np.uint32(path_count)
                buffer.rules[path] = rule
                buffer.ends[path] = entity
                buffer.probabilities[path] = probability
                path_count += _differs_from_all(entity, anchor, b, c, d, e)
            next_edge = end
        while next_edge < end and start == stop:
            entity, next_edge = edges.neighbours[next_edge], np.uint32(next_edge + 1)
            if _differs_from_all(entity, anchor, b, c, d, e):
                start, stop = get_edge_range(edges, entity, bodies[rule, depth + 1])
        stack[1, depth], steps = next_edge, steps + int(next_edge) - first
        if start < stop:
            depth += 1
            stack[0, depth], stack[1, depth], stack[2, depth] = entity, start, stop
            stack[3, depth] = stop - start
            branching_product *= np.float32(stop - start)
    return path_count, steps


@allocation_free_helper
def apply_path_rules(
    edges: CsrAdjacency,
    anchor: int,
    bodies: Int32Array,
    start_rule: int,
    stop_rule: int,
    anchor_by_relation: Int32Array,
    buffer: WalkBuffer,
) -> int:
    """Ground `bodies[start_rule:stop_rule]` in order, for up to MAX_STEPS_PER_QUERY steps.

    `anchor_by_relation`, shape (2 * relations,), is scratch space that is initialized to -1 and
    reused between calls. It marks the directed relations that the anchor has.

    Returns:
        The number of paths written to `buffer`.
    """
    for run in range(edges.run_offsets[anchor], edges.run_offsets[anchor + 1]):
        anchor_by_relation[edges.directed_relation_ids[run]] = anchor
    path_count, remaining_steps = 0, MAX_STEPS_PER_QUERY
    for rule in range(start_rule, stop_rule):
        if anchor_by_relation[bodies[rule, 0]] == anchor:
            path_count, steps = walk_rule_body(
                edges,
                anchor,
                bodies,
                rule,
                buffer,
                path_count,
                min(remaining_steps, MAX_STEPS_PER_RULE),
            )
            remaining_steps -= steps
            if remaining_steps <= 0:
                break
    return path_count


@nogil_kernel
def find_rule_paths(
    edges: CsrAdjacency,
    anchor: int,
    answer: int,
    bodies: Int32Array,
    max_steps: int,
    max_rules: int,
    paths: Int32Array,
) -> None:
    """Find one path from `anchor` to `answer` for each of the first rules that connect them.

    Args:
        edges: The graph.
        anchor: The entity at which paths start.
        answer: The entity at which paths end.
        bodies: Rule bodies, shape (rules, MAX_BODY_LENGTH).
        max_steps: Maximum number of edges to traverse per rule.
        max_rules: Stop once this many rules have a path.
        paths: Output, shape (rules, MAX_BODY_LENGTH + 1): the entities on each rule's path. Other
            entries are left unchanged.
    """
    buffer = allocate_walk_buffer(max_steps)
    for rule in range(len(bodies)):
        path_count, steps = walk_rule_body(edges, anchor, bodies, rule, buffer, 0, max_steps)
        path_index = 0
        while path_index < path_count and buffer.ends[path_index] != answer:
            path_index += 1
        if path_index == path_count:
            continue
        # Bisect for the step that finds the path: a walk stopped there leaves the path on the
        # stack.
        low = 1
        while low < steps:
            middle = (low + steps) // 2
            if walk_rule_body(edges, anchor, bodies, rule, buffer, 0, middle)[0] > path_index:
                steps = middle
            else:
                low = middle + 1
        walk_rule_body(edges, anchor, bodies, rule, buffer, 0, steps)
        length = 0
        while length < MAX_BODY_LENGTH and bodies[rule, length] >= 0:
            paths[rule, length] = buffer.stack[0, length]
            length += 1
        paths[rule, length] = answer
        max_rules -= 1
        if not max_rules:
            break
