"""Similarities between candidate entities and a few vectors, without copying the entities' rows."""

import numpy as np

from kgdb.graph.triple_index import Int32Array
from kgdb.kernels import nogil_kernel
from kgdb.kernels.cpu.distances import Float32Array

SIMILARITY_FEATURE_COUNT = 5


@nogil_kernel
def compute_candidate_similarities(
    table: Float32Array,
    vectors: Float32Array,
    candidate_ids: Int32Array,
    is_dot: bool,
    out: Float32Array,
) -> None:
    """Compare each query's candidates with that query's four reference vectors.

    Args:
        table: Entity embeddings, shape (entities, dim).
        vectors: Reference vectors, shape (queries, 4, dim).
        candidate_ids: Shape (queries, k). Padding (-1) is read as entity 0.
        is_dot: If true, compute four dot products and divide the last two by the candidate's norm
            (cosines, for unit vectors). Otherwise compute four negative L1 distances.
        out: Output, shape (queries, k, 5): the four similarities and the candidate's L2 norm.
    """
    for i in range(len(candidate_ids)):
        a, b, c, d = vectors[i, 0], vectors[i, 1], vectors[i, 2], vectors[i, 3]
        for column in range(candidate_ids.shape[1]):
            row = table[max(candidate_ids[i, column], 0)]
            score_a = score_b = score_c = score_d = squared_norm = np.float32(0)
            if is_dot:
                for j in range(len(row)):
                    score_a += row[j] * a[j]
                    score_b += row[j] * b[j]
                    score_c += row[j] * c[j]
                    score_d += row[j] * d[j]
                    squared_norm += row[j] * row[j]
            else:
                for j in range(len(row)):
                    score_a -= abs(row[j] - a[j])
                    score_b -= abs(row[j] - b[j])
                    score_c -= abs(row[j] - c[j])
                    score_d -= abs(row[j] - d[j])
                    squared_norm += row[j] * row[j]
            norm = np.sqrt(squared_norm)
            scale = 1 / (norm + 1e-9) if is_dot else 1.0
            out[i, column, 0], out[i, column, 1], out[i, column, 4] = score_a, score_b, norm
            out[i, column, 2], out[i, column, 3] = score_c * scale, score_d * scale
