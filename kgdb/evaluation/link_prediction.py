"""Link prediction: ranks the head and the tail of each test triple among all entities."""

from collections.abc import Sequence

import numpy as np

from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.metrics import (
    FloatArray,
    MetricReport,
    compute_confidence_interval,
    compute_rank_metrics,
)
from kgdb.evaluation.scorers import PopularityBaseline, TypeConstrainedScorer
from kgdb.graph import Graph, Triples
from kgdb.graph.grouping import group_indices
from kgdb.graph.holdout import Holdout
from kgdb.graph.statistics import compute_relation_statistics
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.scoring.ranking import Scorer, compute_ranks
from kgdb.utils import progress

RELATION_CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
# In the order of `add_inverse_triples`.
SIDES = ("tail", "head")
# All test triples are ranked if their number times the entity count is at most this.
MAX_FULL_RANKING_SCORES = 5e9
# Otherwise a sample is, whose size times the scores per query is about this.
SAMPLE_SCORE_BUDGET = 2e9
MIN_SAMPLE_SIZE = 500


def get_default_sample_size(
    holdout: Holdout, relation: int | None, scores_per_query: int
) -> int | None:
    """Return how many test triples of `relation` to rank by default, or None to rank all."""
    if (
        len(holdout.get_held_out_triples("test", relation)) * len(holdout.graph.entities)
        <= MAX_FULL_RANKING_SCORES
    ):
        return None
    return max(round(SAMPLE_SCORE_BUDGET / scores_per_query), MIN_SAMPLE_SIZE)


def evaluate_link_prediction(
    scorer: Scorer,
    holdout: Holdout,
    evaluation_set: EvaluationSet | None = None,
    hits: Sequence[int] = (),
    type_constrained: bool = False,
) -> MetricReport:
    """Rank both sides of each test triple, filtered by all splits, with realistic ranks for ties.

    Args:
        scorer: The trained model.
        holdout: The splits that `scorer` was trained with.
        evaluation_set: The triples to rank. Defaults to the whole test split.
        hits: Hits@k cutoffs in addition to `DEFAULT_HITS_AT`.
        type_constrained: Whether to also rank among the entities of compatible type only.

    Returns:
        The filtered metrics at the top level. Nested reports hold the `raw` metrics, the
        `popularity` baseline, `head`, `tail`, `ties`, the leaked triples (`given_away`),
        `type_constrained`, `by_category` and `by_relation`.
    """
    evaluation_set = evaluation_set or EvaluationSet.from_holdout(holdout, "test")
    graph, triples = holdout.graph, evaluation_set.triples
    queries = add_inverse_triples(triples, len(graph.relations))
    leaked_queries = add_inverse_triples(evaluation_set.leaked_triples, len(graph.relations))
    is_leaked = np.arange(len(queries) + len(leaked_queries)) >= len(queries)
    with progress.task("Ranking the test facts"):
        raw, filtered = compute_ranks(
            scorer, np.concatenate([queries, leaked_queries]), holdout.full_index
        )
        _, baseline = compute_ranks(
            PopularityBaseline(holdout.train_index), queries, holdout.full_index
        )
        constrained = (
            _evaluate_type_constrained(scorer, holdout, queries, hits) if type_constrained else None
        )
    counts = filtered[~is_leaked]
    ranks = counts.realistic
    ranks_by_side = ranks.reshape(2, -1)
    # The two queries of a triple are not independent, so their mean is one observation.
    reciprocal_ranks = (1 / ranks_by_side).mean(0)
    baseline_reciprocal_ranks = (1 / baseline.realistic).reshape(2, -1).mean(0)
    return {
        **compute_rank_metrics(ranks, hits),
        **evaluation_set.metadata,
        "mrr_interval": np.clip(compute_confidence_interval(reciprocal_ranks), 0, 1).tolist(),
        "popularity": compute_rank_metrics(baseline.realistic, hits),
        "beats_popularity": compute_confidence_interval(
            reciprocal_ranks - baseline_reciprocal_ranks
        )[0]
        > 0,
        "raw": compute_rank_metrics(raw[~is_leaked].realistic, hits),
        **{
            side: compute_rank_metrics(row, hits)
            for side, row in zip(SIDES, ranks_by_side, strict=True)
        },
        "ties": {
            "share": float((counts.tied_counts > 0).mean()),
            "optimistic_mrr": float((1 / (1 + counts.higher_counts)).mean()),
            "pessimistic_mrr": float((1 / (1 + counts.higher_counts + counts.tied_counts)).mean()),
        },
        "facts_with_unseen_entities": int(
            (holdout.train_index.degrees[triples[:, [0, 2]]] == 0).any(1).sum()
        ),
        "given_away": compute_rank_metrics(filtered[is_leaked].realistic, hits)
        if is_leaked.any()
        else None,
        "type_constrained": constrained,
        **_compute_breakdowns(graph, triples, ranks_by_side, hits),
    }


def _compute_breakdowns(
    graph: Graph, triples: Triples, ranks_by_side: FloatArray, hits: Sequence[int]
) -> MetricReport:
    """Group `ranks_by_side`, shape (2, n), by relation category and by relation."""
    categories = compute_relation_statistics(graph.get_triples("train"), graph.relations)[
        "category"
    ].to_numpy()
    masks = {category: (categories == category)[triples[:, 1]] for category in RELATION_CATEGORIES}
    return {
        "by_category": [
            {"category": category, "side": side, **compute_rank_metrics(ranks[mask], hits)}
            for category, mask in masks.items()
            if mask.any()
            for side, ranks in zip(SIDES, ranks_by_side, strict=True)
        ],
        "by_relation": [
            {
                "relation": graph.relations[relation],
                "category": categories[relation],
                **compute_rank_metrics(ranks_by_side[:, rows].ravel(), hits),
            }
            for relation, rows in group_indices(triples[:, 1])
        ],
    }


def _evaluate_type_constrained(
    scorer: Scorer, holdout: Holdout, queries: Triples, hits: Sequence[int]
) -> MetricReport:
    """Rank among the allowed entities. An answer that is not allowed counts as a miss."""
    constrained = TypeConstrainedScorer(scorer, holdout.train_index)
    is_allowed = constrained.is_allowed(queries[:, 1], queries[:, 2])
    ranks = np.full(len(queries), np.inf)
    if is_allowed.any():
        ranks[is_allowed] = compute_ranks(constrained, queries[is_allowed], holdout.full_index)[
            1
        ].realistic
    return compute_rank_metrics(ranks, hits) | {
        # A miss takes the worst possible rank, to keep the mean finite.
        "mr": float(np.minimum(ranks, len(holdout.graph.entities)).mean()),
        "outside": int((~is_allowed).sum()),
    }
