"""Test metrics of a sharded model, which may be too large for any one worker to load."""

import numpy as np

from kgdb.distributed import ranking
from kgdb.distributed.embedding import ShardedEmbedding
from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.metrics import MetricReport, compute_confidence_interval, compute_rank_metrics
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.utils import progress

# The number of dot-product scores per worker, and the minimum number of triples ranked.
MAX_SCORES_PER_WORKER, MIN_RANKED_TRIPLES = 2e9, 500


def evaluate_test_split(embedding: ShardedEmbedding, holdout: Holdout) -> MetricReport:
    """Return the main metrics of `kgdb evaluate`, on a sample if the test split is large."""
    max_triples = int(
        MAX_SCORES_PER_WORKER * embedding.group.world_size / (2 * embedding.scan_cost)
    )
    selection = EvaluationSet.from_holdout(
        holdout, "test", sample_size=max(max_triples, MIN_RANKED_TRIPLES)
    )
    queries = add_inverse_triples(selection.triples, embedding.relation_count)
    with progress.task("Ranking the test triples"):
        raw, filtered = ranking.compute_sharded_ranks(embedding, queries, holdout.full_index)
    reciprocal_ranks = (1 / filtered.realistic).reshape(2, -1).mean(0)
    return {
        **compute_rank_metrics(filtered.realistic),
        **selection.metadata,
        "mrr_interval": np.clip(compute_confidence_interval(reciprocal_ranks), 0, 1).tolist(),
        "raw": compute_rank_metrics(raw.realistic),
    }
