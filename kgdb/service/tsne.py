"""Projects embeddings to two dimensions with scikit-learn's t-SNE.

scikit-learn has its own OpenMP runtime, so this module must not import torch.
"""

import numpy as np
from numpy.typing import NDArray

from kgdb.utils.isolation import call_isolated

PERPLEXITY = 30
ITERATION_COUNT = 500


def project_to_unit_square(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return seeded t-SNE coordinates in [0, 1], shape (n, 2), for `vectors` of shape (n, dim)."""
    if len(vectors) < 2:
        return np.zeros((len(vectors), 2), np.float32)
    points = call_isolated(_fit_tsne, vectors)
    return np.asarray((points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9))


def _fit_tsne(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return seeded t-SNE coordinates, shape (n, 2), for `vectors` of shape (n, dim)."""
    from sklearn.manifold import TSNE

    tsne = TSNE(
        perplexity=min(PERPLEXITY, max((len(vectors) - 1) / 3, 1)),
        max_iter=ITERATION_COUNT,
        # The default, PCA, divides by zero if all vectors are equal.
        init="random",
        random_state=0,
    )
    return np.asarray(tsne.fit_transform(vectors), np.float32)
