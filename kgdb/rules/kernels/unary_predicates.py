"""Co-occurrence counts of unary predicates, from which rules with constants are mined."""

from typing import NamedTuple

import numpy as np

from kgdb.graph.triple_index import Int32Array
from kgdb.kernels import nogil_kernel
from kgdb.kernels.cpu.distances import Float32Array

# Added to a rule's body count, so that rare coincidences get a low confidence.
CONFIDENCE_SMOOTHING = 5


class CsrRows(NamedTuple):
    """The structure of a CSR matrix: row i has the columns `indices[starts[i]:starts[i + 1]]`."""

    starts: Int32Array
    indices: Int32Array


@nogil_kernel
def count_cooccurrences(
    entities_by_predicate: CsrRows,
    predicates_by_entity: CsrRows,
    heads: Int32Array,
    excluded_bodies: Int32Array,
    max_steps: int,
    output_offsets: Int32Array,
    bodies: Int32Array,
    confidences: Float32Array,
) -> None:
    """Find the body predicates that imply each head predicate with the highest confidence.

    Args:
        entities_by_predicate: The entities that satisfy each predicate.
        predicates_by_entity: Its transpose.
        heads: The head predicates to process.
        excluded_bodies: For each head, one predicate that must not be its body.
        max_steps: Work limit per head. Beyond it, support is estimated from the evenly spread
            sample of entities visited so far. An entity with more predicates than this is skipped.
        output_offsets: Head h writes to `output_offsets[h]:output_offsets[h + 1]` of the outputs.
        bodies: Output, the body predicates.
        confidences: Output, their confidences. Unused slots are left unchanged.
    """
    cooccurrences = np.zeros(len(entities_by_predicate.starts), np.int32)
    candidate_bodies = np.empty(len(cooccurrences), np.int32)
    candidate_confidences = np.empty(len(cooccurrences), np.float32)
    for head in heads:
        start = entities_by_predicate.starts[head]
        size = entities_by_predicate.starts[head + 1] - entities_by_predicate.starts[head]
        candidate_count = steps = visited_count = sample_size = 0
        while visited_count < size and steps < max_steps:
            # The stride is a prime larger than any `size`, so it permutes the entities.
            entity = entities_by_predicate.indices[start + visited_count * 2_147_483_647 % size]
            visited_count = visited_count + 1
            predicate_count = (
                predicates_by_entity.starts[entity + 1] - predicates_by_entity.starts[entity]
            )
            if predicate_count > max_steps:
                continue
            sample_size, steps = sample_size + 1, steps + predicate_count
            for index in range(
                predicates_by_entity.starts[entity], predicates_by_entity.starts[entity + 1]
            ):
                predicate = np.uint32(predicates_by_entity.indices[index])
                candidate_bodies[candidate_count] = predicate
                candidate_count += cooccurrences[predicate] == 0
                cooccurrences[predicate] += 1
        kept_count = 0
        for index in range(candidate_count):
            predicate = candidate_bodies[index]
            if (
                cooccurrences[predicate] >= 2
                and predicate != head
                and predicate != excluded_bodies[head]
            ):
                body_count = (
                    entities_by_predicate.starts[predicate + 1]
                    - entities_by_predicate.starts[predicate]
                )
                support = min(cooccurrences[predicate] * size / sample_size, body_count)
                candidate_bodies[kept_count] = predicate
                candidate_confidences[kept_count] = support / (body_count + CONFIDENCE_SMOOTHING)
                kept_count += 1
            cooccurrences[predicate] = 0
        output_index = output_offsets[head]
        (low, high) = _find_top_k_threshold(
            candidate_confidences[:kept_count], output_offsets[head + 1] - output_offsets[head]
        )
        # Bodies above the threshold come first. Those that tie with it fill the remaining slots.
        for lower, upper in ((high, 1.0), (low, high)):
            for index in range(kept_count):
                if (
                    lower < candidate_confidences[index] <= upper
                    and output_index < output_offsets[head + 1]
                ):
                    bodies[output_index] = candidate_bodies[index]
                    confidences[output_index] = candidate_confidences[index]
                    output_index += 1


@nogil_kernel
def _find_top_k_threshold(values: Float32Array, k: int) -> tuple[float, float]:
    """Return tight bounds on the k-th largest of `values`, which lie in [0, 1], by bisection."""
    low, high = 0.0, 1.0
    if len(values) <= k:
        return low, low
    for _ in range(14):
        middle, higher_count = np.float32((low + high) / 2), 0
        for value in values:
            higher_count += value > middle
        low, high = (low, float(middle)) if higher_count <= k else (float(middle), high)
    return low, high
