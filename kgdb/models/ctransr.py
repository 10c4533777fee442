import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from kgdb.graph.grouping import group_indices
from kgdb.models.base import Comparators, Context, Entities, Operand, Relations, Rows, Side, Table
from kgdb.models.registry import register
from kgdb.models.transr import TransR

MAX_CLUSTERED_OFFSETS, MIN_CLUSTER_SIZE = 1000, 10
# The coordinates of an unused centroid, large enough that it is never the nearest.
UNUSED_CENTROID_VALUE = 1e4


@register
class CTransR(TransR):
    """CTransR (Lin et al., 2015): TransR with one translation per cluster of TransE offsets t - h.

    Score: -||M h + r_c - M t|| - alpha ||r_c - r||^2, where c is the cluster whose centroid is
    nearest to the candidate's offset under the frozen TransE vectors.

    Departures: clusters come from k-means with k chosen by the Bayesian information criterion, not
    from affinity propagation. The norms of projected vectors are bounded by a penalty.
    """

    paper = "Lin et al., 2015"
    formula = "-||M h + r_c - M t|| - alpha ||r_c - r||^2"
    needs_transe = True

    class Options(TransR.Options):
        clusters: int = Field(3, gt=0, le=64, description="The most clusters of a relation")
        alpha: float = Field(0.01, ge=0, description="How closely r_c is held to r")

    def build(self) -> None:
        super().build()
        self.pair_floats = self.options.clusters

    def tables(self) -> dict[str, Table]:
        cluster_count = self.options.clusters
        return super().tables() | {
            "translations": Relations((cluster_count, self.relation_dim)),
            "centres": Relations((cluster_count, self.dim), rate=0),
            "frozen": Entities(self.dim, rate=0),
        }

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return, per cluster, M h + r_c, the frozen h plus the centroid, and ||r_c - r||^2."""
        translated = (
            self.project(anchor, rel, side.other).unsqueeze(-2) + side.sign * rel.translations
        )
        deviation = (rel.translations - rel.relation.unsqueeze(-2)).square().sum(-1, keepdim=True)
        return translated, anchor.frozen.unsqueeze(-2) + side.sign * rel.centres, deviation

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        return self.project(entity, rel, side), entity.frozen

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        (translated, cluster_targets, deviation), (projected, frozen) = query, candidates
        cluster_scores = using("l2", cluster_targets.flatten(-3, -2), frozen).unflatten(
            -2, translated.shape[-3:-1]
        )
        scores: Tensor = (
            self.compare_components(translated, projected, using) - self.options.alpha * deviation
        )
        return scores.gather(-2, cluster_scores.max(-2, keepdim=True).indices).squeeze(-2)

    def prepare(self, context: Context, warm: bool) -> None:
        """Freeze a copy of the TransE vectors, and cluster the offsets of each relation."""
        tables, triples = context.tables, np.random.default_rng(0).permutation(context.facts)
        tables.frozen.copy_(tables.entity)
        tables.translations.copy_(tables.relation[:, None].expand_as(tables.translations))
        tables.centres[:, 1:] = UNUSED_CENTROID_VALUE
        for row, triple_indices in group_indices(triples[:, 1]):
            heads, _, tails = triples[triple_indices[:MAX_CLUSTERED_OFFSETS]].T
            offsets = (tables.entity[tails] - tables.entity[heads]).cpu().numpy()
            centroids = cluster_offsets(offsets, self.options.clusters)
            tables.centres[row, : len(centroids)] = tables.entity.new_tensor(centroids)


def cluster_offsets(offsets: NDArray[np.float32], max_clusters: int) -> NDArray[np.float32]:
    """Run k-means for each k up to `max_clusters`, and select by Bayesian information criterion.

    Args:
        offsets: Shape (n, dim).
        max_clusters: The largest k, further limited to n / `MIN_CLUSTER_SIZE`.

    Returns:
        Centroids of shape (k, dim).
    """
    from scipy.cluster.vq import kmeans

    offset_count, dim = offsets.shape

    def compute_bic(centroids: NDArray[np.float32], mean_distance: float) -> float:
        """Return the Bayesian information criterion of a clustering. Lower is better."""
        cluster_count = len(centroids)
        fit_term = offset_count * dim * math.log(mean_distance + 1e-9)
        return float(
            fit_term
            + offset_count * math.log(cluster_count)
            + cluster_count * dim / 2 * math.log(offset_count)
        )

    cluster_counts = range(1, max(1, min(max_clusters, offset_count // MIN_CLUSTER_SIZE)) + 1)
    clusterings = [kmeans(offsets, k, iter=1, thresh=1e-3, rng=0) for k in cluster_counts]
    return np.asarray(min(clusterings, key=lambda clustering: compute_bic(*clustering))[0])
