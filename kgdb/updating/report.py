"""What an update changed, and how well the model predicted the new triples beforehand."""

from dataclasses import dataclass

import numpy as np

from kgdb.evaluation.metrics import MetricReport, compute_rank_metrics
from kgdb.graph import Graph, Triples
from kgdb.graph.changes import find_revalued_occurrences
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples
from kgdb.inference.trained_model import TrainedModel
from kgdb.scoring.ranking import compute_ranks

# The number of new triples that are ranked is this budget over the scorer's scan cost, clipped.
RANKING_COST_BUDGET = 3e8
MIN_RANKED_TRIPLES, MAX_RANKED_TRIPLES = 100, 1000
COMPARISON_CHUNK_ROWS = 2**16


@dataclass(frozen=True, kw_only=True)
class UpdateReport:
    """The result of an update. The field names are the keys of `kgdb update --json`.

    Attributes:
        changed: False if the source had nothing new, not even a label.
        new_facts: The number of added triples.
        held_out_facts: How many of those the source assigns to validation or testing.
        new_entities: The number of added entities.
        new_relations: The number of added relations.
        revalued_facts: The number of old triples whose times or weights changed.
        forgotten_facts: The number of removed triples.
        forgotten_entities: The number of removed entities.
        forgotten_relations: The number of removed relations.
        rejected_links: The number of links that reviewers have newly rejected.
        moved_entities: The number of old entities whose vectors changed.
        before_learning: The old model's ranking metrics on the new triples whose entities and
            relations it knew. None if there are none.
    """

    changed: bool = False
    new_facts: int = 0
    held_out_facts: int = 0
    new_entities: int = 0
    new_relations: int = 0
    revalued_facts: int = 0
    forgotten_facts: int = 0
    forgotten_entities: int = 0
    forgotten_relations: int = 0
    rejected_links: int = 0
    moved_entities: int = 0
    before_learning: MetricReport | None = None


def evaluate_before_update(
    model: TrainedModel, new_graph: Graph, id_mapping: IdMapping
) -> MetricReport | None:
    """Rank a sample of the triples that `new_graph` adds between ids that `model` knows.

    Accepted links are excluded, since the model itself proposed them.

    Returns:
        Filtered ranking metrics, or None if there are no such triples.
    """
    old_graph = model.holdout.source
    to_old_ids = id_mapping.invert(old_graph).map_triples
    triples = _subtract_triples(
        to_old_ids(new_graph.get_triples("train", "valid")),
        np.concatenate([old_graph.triples, to_old_ids(new_graph.accepted)]),
    )
    if not len(triples):
        return None
    affordable_count = RANKING_COST_BUDGET / model.serving_scorer.scan_cost
    sample_size = int(np.clip(affordable_count, MIN_RANKED_TRIPLES, MAX_RANKED_TRIPLES))
    sample = np.random.default_rng(0).permutation(triples)[:sample_size]
    added = _subtract_triples(to_old_ids(new_graph.triples), old_graph.triples)
    filter_index = TripleIndex(old_graph, np.concatenate([old_graph.triples, added]))
    _, ranks = compute_ranks(
        model.serving_scorer, add_inverse_triples(sample, len(old_graph.relations)), filter_index
    )
    return compute_rank_metrics(ranks.realistic) | {"facts": len(triples)}


def build_update_report(
    old_model: TrainedModel,
    new_model: TrainedModel,
    id_mapping: IdMapping,
    metrics_before: MetricReport | None,
) -> UpdateReport:
    """Count the differences between two models. `id_mapping` maps old ids to new ones."""
    old_graph, graph = old_model.holdout.source, new_model.holdout.source
    old_triples = id_mapping.map_triples(old_graph.triples)
    added_count = len(_subtract_triples(graph.triples, old_triples))
    is_entity_kept = id_mapping.entity_ids >= 0
    kept_relation_count = int((id_mapping.relation_ids >= 0).sum())
    old_vectors = old_model.serving_scorer.embedding.entity_vectors
    new_vectors = new_model.serving_scorer.embedding.entity_vectors
    moved_count = 0
    if old_vectors is not None and new_vectors is not None:
        chunk_count = len(is_entity_kept) // COMPARISON_CHUNK_ROWS + 1
        moved_count = sum(
            int((old_vectors[rows] != new_vectors[id_mapping.entity_ids[rows]]).any(1).sum())
            for rows in np.array_split(np.flatnonzero(is_entity_kept), chunk_count)
        )
    old_rejected = id_mapping.map_triples(old_graph.rejected)
    return UpdateReport(
        changed=True,
        new_facts=added_count,
        held_out_facts=len(_subtract_triples(graph.get_triples("valid", "test"), old_triples)),
        new_entities=len(graph.entities) - int(is_entity_kept.sum()),
        new_relations=len(graph.relations) - kept_relation_count,
        revalued_facts=find_revalued_occurrences(old_graph, graph).n_unique(TRIPLE_COLUMNS),
        forgotten_facts=len(old_graph.triples) + added_count - len(graph.triples),
        forgotten_entities=int((~is_entity_kept).sum()),
        forgotten_relations=len(old_graph.relations) - kept_relation_count,
        rejected_links=len(_subtract_triples(graph.rejected, old_rejected)),
        moved_entities=moved_count,
        before_learning=metrics_before,
    )


def _subtract_triples(triples: Triples, others: Triples) -> Triples:
    """Return the rows of `triples` that are not in `others`."""
    return triples[~isin_triples(triples, others)]
