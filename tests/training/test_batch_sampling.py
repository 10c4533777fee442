from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.training import batch_sampling
from kgdb.training.batch_sampling import BatchSampler, TrainingBatch
from kgdb.training.negative_sampling import compute_inclusion_probabilities
from tests.toy_data import create_untrained_model


def build_sampler(grouped=False, **settings) -> tuple[Holdout, BatchSampler]:
    plan, holdout, embedding = create_untrained_model("transe", **settings)
    embedding.model.by_relation = grouped
    triples = holdout.graph.get_triples("train")
    return holdout, BatchSampler(embedding, triples, holdout.train_index, plan.hyperparameters, 0)


def to_numpy_batch(batch: TrainingBatch) -> TrainingBatch:
    arrays = {
        name: value.cpu().numpy() for name, value in vars(batch).items() if torch.is_tensor(value)
    }
    return replace(batch, answer_lookup=None, answer_ranges=None, **arrays)


def sample_batches(epochs=1, **settings) -> tuple[Holdout, list[TrainingBatch]]:
    holdout, sampler = build_sampler(**settings)
    return holdout, [
        to_numpy_batch(batch) for epoch in range(epochs) for batch in sampler.iter_batches(epoch)
    ]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("grouped", [False, True])
def test_sampler_resumes_epoch_at_any_step(shared, grouped, monkeypatch):
    monkeypatch.setattr(batch_sampling, "CPU_CHUNK_IDS", 300 if grouped else 200)
    settings = {"shared": shared, "negatives": 2, "batch": 32, "reciprocal": False}
    _, sampler = build_sampler(grouped, **settings)
    all_batches = [vars(to_numpy_batch(batch)) for batch in sampler.iter_batches(3)]
    for start_step in range(len(all_batches) + 1):
        resumed_batches = [
            vars(to_numpy_batch(batch)) for batch in sampler.iter_batches(3, start_step)
        ]
        np.testing.assert_equal(resumed_batches, all_batches[start_step:])


def test_thinning_samples_triples_in_proportion_to_balance_weights():
    holdout, batches = sample_batches(epochs=100, thin=True, balance=1)
    assert {weight for batch in batches for weight in batch.weights.flat} == {1}
    query_counts = Counter(
        q for b in batches for q in zip(b.anchors.flat, b.directed_relation_ids.flat, strict=True)
    )
    assert len(query_counts) == len(holdout.train_index.distinct_queries)
    assert 65 < min(query_counts.values()) <= max(query_counts.values()) < 135


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=30), st.integers(1, 30))
def test_inclusion_probabilities_sum_to_sample_size(weights, count):
    count = min(count, len(weights))
    probabilities = compute_inclusion_probabilities(np.array(weights), count)
    assert probabilities.sum() == pytest.approx(count)
    assert probabilities.max() <= 1


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("reciprocal", [False, True])
def test_sampler_yields_every_query_once_per_epoch(grouped, reciprocal):
    holdout, batches = sample_batches(grouped=grouped, reciprocal=reciprocal, batch=32)
    queries = [
        np.stack([batch.anchors, batch.directed_relation_ids, batch.answers], -1)[batch.weights > 0]
        for batch in batches
    ]
    expected = add_inverse_triples(holdout.graph.get_triples("train"), 4)
    assert sorted(np.concatenate(queries).tolist()) == sorted(expected.tolist())
    assert [batch.size for batch in batches] == [len(batch_queries) for batch_queries in queries]
    assert (
        all(
            (batch.directed_relation_ids == batch.directed_relation_ids[:, :1]).all()
            for batch in batches
        )
        == grouped
    )
    assert reciprocal or all(
        (batch.directed_relation_ids // 4 == batch.side).all() for batch in batches
    )


def test_shared_negatives_are_distinct_and_match_expected_counts():
    _, batches = sample_batches(epochs=60, negatives=10, popular=0.8, batch=16)
    assert all(len(set(batch.negatives)) == 10 for batch in batches)
    negative_counts = Counter(negative for batch in batches for negative in batch.negatives)
    for batch in batches[:5]:
        frequencies = [negative_counts[negative] / len(batches) for negative in batch.negatives]
        assert frequencies == pytest.approx(batch.expected_counts, abs=0.06)


@pytest.mark.parametrize("filtered", [False, True])
def test_filtered_negatives_exclude_training_triples(filtered):
    holdout, [batch] = sample_batches(shared=False, negatives=20, filtered=filtered, batch=9999)
    queries = batch.anchors[..., None], batch.directed_relation_ids[..., None]
    is_known = holdout.train_index.contains(*queries, batch.negatives)
    assert (is_known & (batch.negatives != batch.answers[..., None])).any() != filtered


def test_typed_negatives_are_known_answers_of_the_relation():
    holdout, [batch] = sample_batches(typed=1, batch=9999, filtered=False)
    graph = holdout.graph
    negatives = batch.negatives[batch.directed_relation_ids == graph.relations.index("lives_in")]
    assert {graph.entities[entity][:4] for entity in negatives.flat} == {"town"}


@pytest.mark.parametrize("sampling_mode", ["unif", "bern"])
def test_head_corruption_rate_follows_sampling_mode(sampling_mode):
    holdout, batches = sample_batches(epochs=80, sampling=sampling_mode)
    relation = holdout.graph.relations.index("citizen_of")
    tph, hpt = holdout.graph.statistics.by_relation.select("tph", "hpt").row(relation)
    query_counts = Counter(
        directed_relation_id
        for batch in batches
        for directed_relation_id in batch.directed_relation_ids.flat
    )
    head_fraction = query_counts[relation + 4] / (
        query_counts[relation] + query_counts[relation + 4]
    )
    assert head_fraction == pytest.approx(
        tph / (tph + hpt) if sampling_mode == "bern" else 0.5, abs=0.03
    )
