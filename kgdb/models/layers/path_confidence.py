"""PTransE's estimate of Pr(r | p), the confidence that a relation path p implies relation r."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kgdb.graph.triple_index import IdArray, invert_relation_ids
from kgdb.models.base import Context, Paths

TRIPLE_CHUNK_SIZE = 200_000
MIN_CONFIDENCE = 0.01


class PathConfidenceTable:
    """Pr(r | p) for each path p of length 1 or 2 that accompanies a training triple of relation r.

    The confidence is the fraction of the walks along p whose endpoints are connected by r. Values
    below `MIN_CONFIDENCE` are treated as 0.

    Args:
        context: Provides the training triples and the path search.
    """

    def __init__(self, context: Context) -> None:
        self.context, known_triples = context, context.known
        self._directed_relation_count = 2 * known_triples.relation_count
        rows = known_triples.get_directed_triples()
        keys, walk_counts = [], []
        for chunk in np.array_split(rows, len(rows) // TRIPLE_CHUNK_SIZE + 1):
            paths = self.find_paths(*chunk.T)
            keys.append(self._encode_keys(paths, chunk[paths.pair, 1]))
            walk_counts.append(paths.walks)
        rule_keys, rule_indices = np.unique(np.concatenate(keys), return_inverse=True)
        support = np.bincount(rule_indices, np.concatenate(walk_counts), len(rule_keys))

        entities, directed_relation_ids, counts = known_triples.distinct_queries.T
        out_degrees = csr_array(
            (counts.astype(np.float64), (entities, directed_relation_ids)),
            (known_triples.entity_count, self._directed_relation_count),
        )
        first, second = np.divmod(
            rule_keys // self._directed_relation_count, self._directed_relation_count + 1
        )
        total_walks, two_step_indices = out_degrees.sum(0)[first], np.flatnonzero(second)
        if len(two_step_indices):
            two_step_walks = (out_degrees.T @ out_degrees).tocsr()
            two_step_walks.sort_indices()
            total_walks[two_step_indices] = two_step_walks[
                invert_relation_ids(first[two_step_indices], known_triples.relation_count),
                second[two_step_indices] - 1,
            ]
        keep = support >= MIN_CONFIDENCE * total_walks
        # A sentinel key keeps every `searchsorted` result in bounds.
        self._rule_keys = np.append(rule_keys[keep], np.iinfo(np.int64).max)
        self._confidences = np.append(support[keep] / total_walks[keep], 0).astype(np.float32)

    def find_paths(
        self, sources: IdArray, directed_relation_ids: IdArray, targets: IdArray
    ) -> Paths:
        """Return the paths between the endpoints of each triple, excluding the triple's edge.

        Args:
            sources: Entity ids, shape (n,).
            directed_relation_ids: Shape (n,).
            targets: Entity ids, shape (n,).
        """
        paths = self.context.paths(sources, targets)
        is_other_path = (paths.second >= 0) | (paths.first != directed_relation_ids[paths.pair])
        return Paths(*(column[is_other_path] for column in paths))

    def get_confidences(self, paths: Paths, directed_relation_ids: IdArray) -> NDArray[np.float32]:
        """Return Pr(r | p), shape (path_count,), given one directed relation id r per path p."""
        keys = self._encode_keys(paths, directed_relation_ids)
        indices = np.searchsorted(self._rule_keys, keys)
        return np.asarray(self._confidences[indices] * (self._rule_keys[indices] == keys))

    def _encode_keys(self, paths: Paths, directed_relation_ids: IdArray) -> IdArray:
        """Encode each (first step, second step, implied relation) as one integer."""
        path_keys = paths.first * (self._directed_relation_count + 1) + paths.second + 1
        return np.asarray(path_keys * self._directed_relation_count + directed_relation_ids)
