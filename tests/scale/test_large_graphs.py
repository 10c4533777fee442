"""The code paths for large graphs, run on a small graph with lowered thresholds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import kgdb
from benchmarks import synthetic
from kgdb.errors import InputError
from kgdb.evaluation import link_prediction
from kgdb.evaluation.summaries import describe_link_prediction
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.entity_pairs import has_duplicate_pair, is_pair_linked
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples
from kgdb.inference import audit, entity_partitions, link_scorer
from kgdb.inference.calibration import fitting
from kgdb.inference.structure.cooccurrence import gather_sparse_entries
from kgdb.rules import constant_rules
from kgdb.scoring import nearest_neighbors
from kgdb.scoring.ranking import compute_ranks, predict_top_k
from kgdb.training import budget, memory, replay_sampling
from kgdb.utils import progress

TRIPLE_LISTS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 2), st.integers(0, 5)), unique=True
)


def to_triples(rows):
    return np.array(rows, np.int32).reshape(-1, 3)


@pytest.fixture(scope="module")
def graph():
    return synthetic.graph(0.002)


@pytest.fixture(scope="module")
def model(graph):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest_neighbors, "LARGE_GRAPH_ENTITIES", 1000)
        patch.setattr(nearest_neighbors, "MAX_PROBED_FRACTION", 0.5)
        patch.setattr(nearest_neighbors, "MAX_SEARCH_DEPTH", 128)
        patch.setattr(budget, "LARGE_GRAPH_TRIPLES", 1000)
        patch.setattr(constant_rules, "MAX_EDGE_PREDICATES", 500)
        patch.setattr(entity_partitions, "MAX_UNPARTITIONED_SCORES", 1)
        patch.setattr(entity_partitions, "SCORES_PER_PARTITION", 2e7)
        patch.setattr(fitting, "MAX_QUERIES", 600)
        patch.setattr(budget, "MAX_SHORTLIST_TRIPLES", 500)
        patch.setattr(budget, "MAX_MINING_SECONDS", 0.5)
        yield kgdb.train(graph, epochs=5, dim=32, lr=0.4, negatives=128)


def test_synthetic_graph_is_deterministic_and_skewed(graph):
    assert (len(graph.entities), len(graph.relations), len(graph.triples)) == (2000, 50, 34_000)
    assert np.array_equal(graph.triples, synthetic.graph(0.002).triples)
    degrees = TripleIndex(graph, graph.triples).degrees
    assert degrees.min() > 0
    assert degrees.max() > 10 * np.median(degrees)


@given(TRIPLE_LISTS, st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.just(0))))
def test_gather_sparse_entries_matches_dense_indexing(stored, selected):
    dense = np.zeros((6, 6), np.float32)
    for row, value, column in stored:
        dense[row, column] = value
    rows, columns, _ = to_triples(selected).T
    assert np.array_equal(
        gather_sparse_entries(csr_array(dense), rows, columns), dense[rows, columns]
    )


def test_large_graph_ensemble_has_one_embedding_and_bounded_constants(model):
    assert model.parts == ["complex", "rules", "reranker"]
    assert 0 < len(model.trained_model.serving_scorer.rule_set.constant_rules.constants) <= 500
    assert model.evaluate(sample=300)["beats_popularity"]


def test_neighbor_index_returns_exact_scores_and_measures_recall(model):
    embedding, known = (
        model.trained_model.serving_scorer.embedding,
        model.trained_model.holdout.known_index,
    )
    index = nearest_neighbors.NearestNeighborIndex(embedding, known)
    hubs = known.distinct_queries[np.argsort(-known.distinct_queries[:, 2])[:5]]
    anchors, relation_ids, _ = np.concatenate([known.distinct_queries[::50], hubs]).T
    ids, scores = index.predict_top_k(anchors, relation_ids, known, 30)
    rows, columns = np.nonzero(np.isfinite(scores))
    selected = anchors[rows], relation_ids[rows], ids[rows, columns]
    assert np.allclose(scores[rows, columns], embedding.score(*selected), atol=1e-4)
    assert not known.contains(*selected).any()
    exact = predict_top_k(embedding, anchors, relation_ids, known, 10)[0]
    recall = (exact[:, :, None] == ids[:, None]).any(2).mean()
    assert recall > 0.85
    assert index.recall == pytest.approx(recall, abs=0.05)
    assert np.array_equal(exact[-5:], ids[-5:, :10])


def test_discover_respects_time_limit_and_reports_coverage(model, graph):
    notes = []
    with progress.use_listener(notes.append):
        links = model.discover(20, time=1e-3)
    assert len(links) == 20
    assert 0 < model.coverage.share < 0.5
    assert progress.Note(str(model.coverage)) in notes
    assert f"{model.coverage.searched:,} of the 2,000 entities" in str(model.coverage)
    assert not model.check(links.select(TRIPLE_COLUMNS))["known"].any()

    partial = model.discover(per_node=1, time=1e-3, relation=graph.relations[0])
    assert 0 < len(partial) <= model.coverage.searched < 2000
    complete = model.discover(per_node=1, time=1e6, relation=graph.relations[0])
    assert model.coverage.share == 1
    assert set(partial["head"]) < set(complete["head"])


def test_predict_relations_preselects_by_score(model, graph, monkeypatch):
    ends = {"head": graph.entities[0], "tail": graph.entities[1]}
    complete = model.predict(**ends, k=50)
    monkeypatch.setattr(link_scorer, "MAX_RELATION_SCORES", 1)
    links = np.column_stack([np.zeros(50, int), np.arange(50), np.ones(50, int)])
    best = np.argsort(-model.trained_model.serving_scorer.embedding.score(*links.T))[:8]
    expected = complete.filter(
        complete["relation"].is_in([graph.relations[index] for index in best])
    )
    assert model.predict(**ends, k=2)["relation"].to_list() == expected["relation"].to_list()[:2]


def test_audit_rejects_excessive_size_and_states_limit(model, monkeypatch):
    monkeypatch.setattr(
        audit, "MAX_AUDIT_SCORES", 100 * model.trained_model.serving_scorer.scan_cost
    )
    with pytest.raises(InputError, match="--relation of up to 100 triples"):
        model.check()


@given(st.integers(0, 1999))
def test_mean_affinities_match_single_queries(model, anchor):
    roles, relation_ids = model.link_scorer.shared.roles, np.arange(100)
    individual = roles.compute_affinities(np.full(100, anchor), relation_ids)[:, 0]
    assert np.allclose(roles.compute_mean_affinities(anchor), np.nan_to_num(individual), atol=1e-5)


def test_expensive_evaluation_is_sampled_and_labelled(model, monkeypatch):
    monkeypatch.setattr(link_prediction, "MAX_FULL_RANKING_SCORES", 1)
    monkeypatch.setattr(link_prediction, "SAMPLE_SCORE_BUDGET", 1)
    report = model.evaluate()
    assert report["facts"] == link_prediction.MIN_SAMPLE_SIZE < report["sampled_from"]
    assert report["mrr_interval"][0] < report["mrr"] < report["mrr_interval"][1]
    assert "a sample of 500" in describe_link_prediction(report)


def test_update_with_sampled_replay_matches_full_replay(model, graph, monkeypatch):
    rows = graph.triples[np.isin(graph.triples[:, 0], np.arange(30))].tolist()
    clones = [(f"clone{h}", graph.relations[r], graph.entities[t]) for h, r, t in rows]
    shown, hidden = clones[::2], clones[1::2]

    def compute_updated_mrr():
        updated = kgdb.Predictor(model.trained_model)
        assert updated.update(shown).new_facts == len(shown)
        names = updated.graph.entity_names.resolve_names, updated.graph.relation_names.resolve_names
        selected = [row for row in hidden if row[0] in updated.entities]
        queries = [names[i % 2](column) for i, column in enumerate(zip(*selected, strict=True))]
        embedding, known = (
            updated.trained_model.serving_scorer.embedding,
            updated.trained_model.holdout.known_index,
        )
        return (1 / compute_ranks(embedding, np.column_stack(queries), known)[1].realistic).mean()

    expected = compute_updated_mrr()
    monkeypatch.setattr(replay_sampling, "MAX_UNRELATED_TRIPLES", 3000)
    assert compute_updated_mrr() == pytest.approx(expected, rel=0.15)


def test_train_rejects_oversized_model_and_suggests_dim(graph, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 0.9e9)
    with pytest.raises(InputError, match=r"needs about .* GB.*--dim (\d+)") as error:
        kgdb.train(graph, "complex", dim=16384)
    dim = int(str(error.value).split("--dim ")[1].split()[0])
    assert 1000 < dim < 16384
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 0.1e9)
    with pytest.raises(InputError, match="torchrun"):
        kgdb.train(graph, "complex")


def test_triple_index_rejects_key_overflow():
    triples = to_triples([(0, 0, 1)])
    huge = Graph(name="g", entities=range(10**8), relations=range(500), triples=triples)
    with pytest.raises(InputError, match="can index 461 relations"):
        TripleIndex(huge, triples)


@given(TRIPLE_LISTS.filter(len), TRIPLE_LISTS)
def test_triple_lookups_match_definitions(rows, others):
    triples, pairs = to_triples(rows), [frozenset(row[::2]) for row in rows]
    assert has_duplicate_pair(triples).tolist() == [pairs.count(pair) > 1 for pair in pairs]
    assert is_pair_linked(to_triples(others), triples).tolist() == [
        set(row[::2]) in pairs for row in others
    ]
    assert isin_triples(to_triples(others), triples).tolist() == [row in rows for row in others]
    known = TripleIndex(
        Graph(name="", entities=[""] * 6, relations=[""] * 3, triples=triples), triples
    )
    queries = sorted(add_inverse_triples(triples, 3).tolist())
    assert (
        known.get_directed_triples().tolist()
        == known.take_directed_triples(np.arange(len(queries))).tolist()
        == queries
    )
    assert known.degrees.tolist() == np.bincount(triples[:, ::2].ravel(), minlength=6).tolist()
    anchors, relation_ids = np.divmod(np.arange(36), 6)
    mask = known.get_exclusion_mask(anchors, relation_ids, np.tile(np.arange(6), (36, 1)), None)
    loops = {relation for head, relation, tail in rows if head == tail}
    assert mask.tolist() == [
        [[a, d, e] in queries or (e == a and d % 3 not in loops) for e in range(6)]
        for a, d in zip(anchors, relation_ids, strict=True)
    ]
