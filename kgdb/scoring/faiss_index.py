"""All calls of Faiss. `kgdb.utils.isolation` may run them in a worker, so torch is not imported."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

KMEANS_ITERATIONS = 6


class InvertedFileIndex:
    """An IVF index with a byte for each float. Product codes lose a tenth of the best answers.

    Args:
        vectors: The vectors to index, of shape (n, dim).
        training_rows: The rows of `vectors` to which the centroids are fitted.
        cell_count: The number of centroids.
        uses_inner_product: Whether to search by inner product, not by L2 distance.
        thread_count: The size of Faiss's thread pool.
    """

    def __init__(
        self,
        vectors: NDArray[np.float32],
        training_rows: NDArray[np.int64],
        cell_count: int,
        uses_inner_product: bool,
        thread_count: int,
    ) -> None:
        import faiss

        faiss.omp_set_num_threads(thread_count)
        metric = faiss.METRIC_INNER_PRODUCT if uses_inner_product else faiss.METRIC_L2
        index = cast(Any, faiss.index_factory(vectors.shape[1], f"IVF{cell_count},SQ8", metric))
        index.cp.niter, index.cp.min_points_per_centroid = KMEANS_ITERATIONS, 1
        index.train(vectors[training_rows])
        index.add(vectors)
        self._index = index

    def search(self, queries: NDArray[np.float32], k: int, probe_count: int) -> NDArray[np.int64]:
        """Return each query's `k` nearest rows in `probe_count` cells, padded with -1."""
        self._index.nprobe = probe_count
        return np.asarray(self._index.search(queries, k)[1])
