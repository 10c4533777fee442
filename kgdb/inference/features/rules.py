"""Candidates, features and explanations from mined rules and graph proximity."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from kgdb.graph import Graph
from kgdb.graph.triple_index import as_int32_array, invert_relation_ids
from kgdb.inference.features.base import (
    CandidateBatch,
    FeatureBlock,
    FeaturePlugin,
    FileContent,
    FitContext,
    LazyTripleIndex,
    LinkReason,
    UpdateContext,
)
from kgdb.inference.features.rule_reasons import RuleReasonFinder
from kgdb.inference.learners import mine_rule_set
from kgdb.rules.path_rules import PathRuleMiner, PathRuleTable
from kgdb.rules.rule_set import RuleSet
from kgdb.training.delta import RETRAINING_FRACTION

RULES_FILE = "rules.safetensors"
# The nominal mining time of an update in which every relation is new, and its lower bound.
UPDATE_MINING_SECONDS, MIN_UPDATE_MINING_SECONDS = 10, 0.3

# The columns of `rules.kernels.rule_features`, in order. Each is transformed to
# log(1 + value * scale), so the scale sets where small values start to matter.
_KERNEL_FEATURE_SCALES = {
    **{f"top_confidence_{rank}": 50 for rank in (1, 2, 3)},
    **{f"path.top_precision_{rank}": 50 for rank in (1, 2)},
    **{f"path.max_precision_length_{length}": 50 for length in (1, 2, 3, 4)},
    **{f"path.precision_sum_length_{length}": 50 for length in (1, 2, 3, 4)},
    "path.rule_count": 1,
    "path.walk_weighted_precision": 2000,
    # Already a logit, so it is not transformed.
    "path.weight_sum": 1,
    **{
        f"constant.{body}.{statistic}": 1 if statistic == "rule_count" else 50
        for body in ("anchor_edge", "anchor_role", "candidate_predicate")
        for statistic in ("max_confidence", "rule_count", "confidence_sum", "confidence_square_sum")
    },
    "proximity.edge_count": 1,
    **{f"proximity.walk_probability_{steps}": 5000 for steps in (2, 3, 4)},
    "candidate.relation_degree": 1,
    "candidate.inverse_relation_degree": 1,
    "candidate.degree": 1,
    "candidate.is_anchor": 1,
}
KERNEL_FEATURES = tuple(f"rules.{name}" for name in _KERNEL_FEATURE_SCALES)
# The best rule's confidence, which unlike a reranked score is comparable across queries.
CONFIDENCE_FEATURE = "rules.top_confidence_1"
_SCALES = torch.tensor([*_KERNEL_FEATURE_SCALES.values()], dtype=torch.float32)
_WEIGHT_SUM_COLUMN = KERNEL_FEATURES.index("rules.path.weight_sum")
_QUERY_FEATURES = (
    "rules.query.answer_count",
    "rules.query.anchor_degree",
    "rules.query.mean_answer_count",
    "rules.query.inverse_mean_answer_count",
)
_LOG_SOFTMAX_FEATURES = ("rules.path.weight_sum_log_softmax",)


class RuleFeatures(FeaturePlugin):
    """Fills each shortlist with the candidates that rules reach, and describes all candidates.

    One kernel does both, so this provider proposes last.
    """

    name = "rules"
    feature_names = (*KERNEL_FEATURES, *_QUERY_FEATURES, *_LOG_SOFTMAX_FEATURES)
    candidate_count = 32

    def __init__(self, rule_set: RuleSet) -> None:
        self.rule_set = rule_set

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls(
            mine_rule_set(
                context.holdout,
                context.known_triples,
                context.plan,
                context.seconds,
                context.deadline,
                context.run_context,
                context.stage,
            )
        )

    @classmethod
    def load(
        cls, files: Mapping[str, Path], graph: Graph, known_triples: LazyTripleIndex
    ) -> Self | None:
        if RULES_FILE not in files:
            return None
        path_rules = PathRuleTable.from_arrays(safetensors.numpy.load_file(files[RULES_FILE]))
        _validate_path_rules(path_rules, len(graph.relations))
        return cls(RuleSet(path_rules, graph, known_triples))

    def export_files(self) -> Mapping[str, FileContent]:
        return {RULES_FILE: safetensors.numpy.save(self.rule_set.path_rules.to_arrays())}

    def bind_triples(self, graph: Graph, known_triples: LazyTripleIndex) -> Self:
        return type(self)(RuleSet(self.rule_set.path_rules, graph, known_triples))

    def extend_graph(self, context: UpdateContext) -> Self:
        return type(self)(
            self.rule_set.with_triples(context.holdout.source, context.delta.known_index)
        )

    def update(self, context: UpdateContext) -> Self:
        """Renumber the rules, and mine again for the relations whose triples are mostly new."""
        old, id_mapping, delta = self.rule_set.path_rules, context.id_mapping, context.delta
        bodies = np.where(old.bodies < 0, -1, id_mapping.directed_relation_ids[old.bodies])
        relations = as_int32_array(id_mapping.relation_ids[old.relations])
        rules = replace(old, relations=relations, bodies=as_int32_array(bodies))
        stale_relations = np.flatnonzero(delta.new_fraction_by_relation >= RETRAINING_FRACTION)
        is_intact = (rules.relations >= 0) & ((bodies < 0) == (old.bodies < 0)).all(1)
        rules = rules[is_intact & ~np.isin(rules.relations, stale_relations)]
        if len(stale_relations):
            fraction, plan = np.isin(delta.triples[:, 1], stale_relations).mean(), context.plans[0]
            seconds = max(UPDATE_MINING_SECONDS * fraction, MIN_UPDATE_MINING_SECONDS)
            miner = PathRuleMiner(delta.known_index, seconds, plan.budget.seed)
            rules = rules + miner.mine(plan.get_max_path_length(context.holdout), stale_relations)
        return type(self)(RuleSet(rules, context.holdout.graph, delta.known_index))

    def propose_candidates(self, batch: CandidateBatch) -> None:
        batch.intermediates[self.name] = self.rule_set.compute_features(
            batch.anchors, batch.directed_relation_ids, batch.candidates
        )

    def compute_features(self, batch: CandidateBatch) -> list[FeatureBlock]:
        features = torch.from_numpy(batch.intermediates.pop(self.name))
        weight_sums = features[..., _WEIGHT_SUM_COLUMN].clone()
        features.mul_(_SCALES).clamp_(min=0).log1p_()[..., _WEIGHT_SUM_COLUMN] = weight_sums
        return [
            FeatureBlock(KERNEL_FEATURES, features),
            FeatureBlock(_QUERY_FEATURES, _compute_query_features(batch)),
            FeatureBlock(_LOG_SOFTMAX_FEATURES, batch.compute_log_softmax([weight_sums])),
        ]

    @cached_property
    def reason_finder(self) -> RuleReasonFinder:
        return RuleReasonFinder(self.rule_set)

    def explain_link(self, head: int, relation: int, tail: int, max_count: int) -> list[LinkReason]:
        return self.reason_finder.find_reasons(head, relation, tail, max_count)

    def find_best_reason(self, head: int, relation: int, tail: int) -> LinkReason | None:
        return self.reason_finder.find_best_reason(head, relation, tail)


def _compute_query_features(batch: CandidateBatch) -> Tensor:
    """Return four log1p counts per query, broadcast to shape (queries, candidates, 4).

    They are the known answers, the anchor's degree, and the mean answers per query of the relation
    and of its inverse.
    """
    known_triples, relation_ids = batch.known_triples, batch.directed_relation_ids
    inverse_ids = invert_relation_ids(relation_ids, known_triples.relation_count)
    counts = [
        known_triples.count_answers(batch.anchors, relation_ids),
        known_triples.degrees[batch.anchors],
        *known_triples.answers_per_query[[relation_ids, inverse_ids]],
    ]
    features = torch.from_numpy(np.log1p(np.column_stack(counts), dtype=np.float32))
    return features[:, None].expand(-1, batch.candidates.shape[1], -1)


def _validate_path_rules(rules: PathRuleTable, relation_count: int) -> None:
    """Raise `ValueError` for stored rules that the kernels, which check no index, would misread."""
    rules.validate(relation_count)
    arrays = rules.relations, rules.bodies, rules.counts, rules.scoring_parameters
    if (dtypes := [array.dtype for array in arrays]) != [np.int32, np.int32, np.int32, np.float32]:
        raise ValueError(f"rule arrays must be int32, int32, int32 and float32, got {dtypes}")
    has_gap = (rules.bodies[:, :-1] < 0) & (rules.bodies[:, 1:] >= 0)
    if rules.bodies.min(initial=0) < -1 or has_gap.any():
        raise ValueError("a rule body must be relation ids followed by -1 padding")
    if rules.counts.min(initial=0) < 0:
        raise ValueError("a rule has a negative count")
    if not np.isfinite(rules.scoring_parameters).all():
        raise ValueError("a rule has a non-finite weight")
