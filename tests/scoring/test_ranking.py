from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import TrainingError
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples
from kgdb.scoring.ranking import Scorer, compute_ranks, predict_top_k
from kgdb.utils import device


class TableScorer(Scorer):
    """Looks up scores by anchor and directed relation id."""

    def __init__(self, scores):
        self.scores = torch.tensor(np.asarray(scores), dtype=torch.float32)

    def scan_entities(self, anchors, directed_relation_ids):
        for block in np.array_split(np.arange(len(anchors)), -(-len(anchors) // 3)):
            yield block, self.scores[anchors[block], directed_relation_ids[block]]


def build_triple_index(triples, entity_count, relation_count=1):
    graph = SimpleNamespace(entities=range(entity_count), relations=range(relation_count), types=())
    return TripleIndex(graph, np.array(triples, np.int32))


def test_compute_ranks_matches_hand_computed_values():
    scorer = TableScorer(np.broadcast_to([9, 5, 7, 5, 5, 1], (6, 2, 6)))
    known_triples = build_triple_index([(0, 0, 1), (0, 0, 2), (0, 0, 3)], 6)
    raw, filtered = compute_ranks(scorer, np.array([[0, 0, 1], [1, 1, 0]]), known_triples)
    assert raw.realistic.tolist() == [4, 1]
    assert filtered.realistic.tolist() == [2.5, 1]


def test_compute_ranks_gives_middle_rank_for_constant_scores():
    raw, _ = compute_ranks(
        TableScorer(np.zeros((9, 2, 9))), np.array([[0, 0, 1]]), build_triple_index([(0, 0, 1)], 9)
    )
    assert raw.realistic.tolist() == [5]


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("nan_entity", [1, 2])
def test_compute_ranks_raises_on_nan(nan_entity, use_kernels, monkeypatch):
    monkeypatch.setattr(device, "supports_cpu_kernels", lambda tensor: use_kernels)
    scores = np.zeros((4, 2, 4))
    scores[..., nan_entity] = np.nan
    with pytest.raises(TrainingError, match="not finite"):
        compute_ranks(
            TableScorer(scores), np.array([[0, 0, 1]]), build_triple_index([(0, 0, 1)], 4)
        )


@pytest.mark.parametrize("use_kernels", [True, False])
@given(seed=st.integers(0, 999), entity_count=st.integers(2, 150), k=st.integers(1, 80))
def test_ranks_and_top_k_match_naive_loops(use_kernels, seed, entity_count, k):
    rng = np.random.default_rng(seed)
    triples = np.unique(rng.integers([min(entity_count, 5), 2, entity_count], size=(30, 3)), axis=0)
    scores = rng.integers(9, size=(entity_count, 4, entity_count))
    queries = add_inverse_triples(triples.astype(np.int32), 2)
    known_triples = build_triple_index(triples, entity_count, 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "supports_cpu_kernels", lambda tensor: use_kernels)
        _, ranks = compute_ranks(TableScorer(scores), queries, known_triples)
        ids, top_scores = predict_top_k(
            TableScorer(scores), queries[:, 0], queries[:, 1], known_triples, k
        )
    true_triples = set(map(tuple, queries.tolist()))
    loop_relations = {r for h, r, t in triples if h == t}
    for i, (anchor, directed_relation_id, answer) in enumerate(queries.tolist()):
        row = scores[anchor, directed_relation_id]
        unknown = [
            e for e in range(entity_count) if (anchor, directed_relation_id, e) not in true_triples
        ]
        assert ranks.higher_counts[i] == sum(row[e] > row[answer] for e in unknown)
        assert ranks.tied_counts[i] == sum(row[e] == row[answer] for e in unknown)
        candidates = [
            e for e in unknown if e != anchor or directed_relation_id % 2 in loop_relations
        ]
        top_ids = ids[i][np.isfinite(top_scores[i])]
        assert row[top_ids].tolist() == sorted(row[candidates], reverse=True)[:k]
        assert len(set(top_ids) & set(candidates)) == len(top_ids)
