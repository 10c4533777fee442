from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.core import REVIEW_SCHEMA, isin_triples
from kgdb.graph.inverse_relations import find_inverse_relations, find_leaked_triples
from kgdb.graph.splitting import split_graph
from tests.toy_data import make_town_triples


def make_graph(rows):
    frame = pl.DataFrame(np.asarray(rows), schema=["head", "relation", "tail"], orient="row")
    return Graph.from_frame(frame.cast(pl.String), name="toy")


def make_random_rows(count, entities, relations=4, seed=0):
    return np.random.default_rng(seed).integers(0, [entities, relations, entities], (count, 3))


@pytest.mark.parametrize(("count", "fraction"), [(200, 0.1), (20_000, 0.05), (500_000, 0.04)])
def test_split_holds_out_the_expected_fraction(count, fraction):
    sizes = np.bincount(split_graph(make_graph(make_random_rows(count, count // 5)), seed=0).split)
    assert sizes[1:] / sizes.sum() == pytest.approx(fraction, rel=0.05)


@given(seed=st.integers(0, 999), entities=st.integers(15, 120), relations=st.integers(1, 60))
def test_split_keeps_a_training_triple_for_every_entity_and_relation(seed, entities, relations):
    graph = make_graph(make_random_rows(250, entities, relations, seed))
    result = split_graph(graph, seed=seed)
    train = result.get_triples("train")
    assert np.array_equal(result.triples, graph.triples)
    assert set(result.split) == {0, 1, 2}
    assert len(np.unique(train[:, [0, 2]])) == len(graph.entities)
    assert len(np.unique(train[:, 1])) == len(graph.relations)


def test_split_is_determined_by_the_seed():
    graph = make_graph(make_random_rows(500, 50))
    assert np.array_equal(split_graph(graph, seed=1).split, split_graph(graph, seed=1).split)
    assert not np.array_equal(split_graph(graph, seed=1).split, split_graph(graph, seed=2).split)


@pytest.mark.parametrize("existing_code", [1, 2])
def test_split_keeps_an_existing_split_and_generates_the_other(existing_code):
    graph = make_graph(make_random_rows(500, 50))
    source_codes = np.where(np.arange(len(graph.triples)) % 9 == 0, existing_code, 0).astype(
        np.int8
    )
    graph = replace(graph, split=source_codes, database_statistics=graph.statistics)
    result = split_graph(graph, seed=0)
    assert np.array_equal(result.split == existing_code, source_codes == existing_code)
    assert set(result.split) == {0, 1, 2}
    assert set(source_codes) == {0, existing_code}
    assert result.database_statistics is None
    assert split_graph(result, seed=5) is result


def test_split_holds_out_only_the_requested_relation():
    graph = make_graph(make_random_rows(2000, 200))
    held_out_triples = split_graph(graph, seed=0, relation=2).get_triples("valid", "test")
    assert set(held_out_triples[:, 1]) == {2}
    assert len(held_out_triples) / (graph.triples[:, 1] == 2).sum() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("relation", [None, 1])
@pytest.mark.parametrize("shift", [0, 4], ids=["symmetric", "doubled"])
@pytest.mark.parametrize(("reversed_count", "leak_range"), [(1000, (0, 0)), (450, (0.1, 0.45))])
def test_split_leaks_inverse_triples_only_of_partly_reversed_relations(
    shift, relation, reversed_count, leak_range
):
    rows = make_random_rows(1000, 200)
    reverses = rows[:reversed_count, ::-1] + [0, shift, 0]
    graph = split_graph(make_graph([*rows, *reverses]), seed=0, relation=relation)
    pairs = find_inverse_relations(graph.triples, len(graph.relations), 0.3)
    held_out = graph.get_triples("valid", "test")
    assert len(held_out) > 50
    leaked_fraction = find_leaked_triples(held_out, graph.get_triples("train"), pairs).mean()
    assert leak_range[0] <= leaked_fraction <= leak_range[1]


@pytest.mark.parametrize(
    ("rows", "relation", "message"),
    [
        (make_random_rows(99, 30), None, "Give at least 100"),
        ([(0, 0, leaf) for leaf in range(1, 300)], None, "too sparse"),
        ([(n, 0, n + 1) for n in range(0, 600, 2)], None, "too sparse"),
        ([*make_random_rows(500, 50), (1, 9, 2), (2, 9, 3)], 4, "The relation '9'"),
    ],
    ids=["tiny", "star", "pairs", "rare relation"],
)
def test_split_rejects_small_or_sparse_graphs(rows, relation, message):
    with pytest.raises(InputError, match=message):
        split_graph(make_graph(rows), seed=0, relation=relation)


@given(seed=st.integers(0, 999), days=st.integers(1, 500), undated_fraction=st.floats(0, 0.6))
def test_temporal_split_holds_out_the_newest_triples(seed, days, undated_fraction):
    graph, rng = make_graph(make_random_rows(600, 40, seed=seed)), np.random.default_rng(seed)
    recency = rng.integers(days, size=len(graph.triples)).astype(float)
    recency[rng.random(len(recency)) < undated_fraction] = np.nan
    result = split_graph(replace(graph, recency=recency), seed=seed)
    train, valid, test = (recency[result.split == code] for code in range(3))
    assert valid.max() <= test.min()
    assert len(np.unique(result.get_triples("train")[:, [0, 2]])) == len(graph.entities)
    # Only the one triple that each entity and relation keeps may be newer.
    assert (train > valid.min()).sum() <= len(graph.entities) + len(graph.relations)
    assert np.nanmedian(train) <= valid.min()


def test_temporal_split_rejects_too_few_dated_triples():
    graph = make_graph(make_random_rows(500, 50))
    recency = np.where(np.arange(len(graph.triples)) < 8, 1.0, np.nan)
    with pytest.raises(InputError, match="of its 8 dated triples"):
        split_graph(replace(graph, recency=recency), seed=0)


def test_split_keeps_accepted_links_in_training():
    triples = make_town_triples(36)
    review_rows = [(*triple, True) for triple in triples[::2]]
    review_rows += [("000", "knows", "town1", True), ("000", "knows", "town2", False)]
    review_rows += [(*triples[1], False), ("000", "knows", "nobody", True)]
    graph = kgdb.load(triples)
    for source in (graph, split_graph(graph, seed=0)):
        reviewed = source.with_reviews(pl.DataFrame(review_rows, REVIEW_SCHEMA, orient="row"))
        assert sorted(reviewed.get_reviews().rows()) == sorted(review_rows[:-2])
        assert len(reviewed.triples) == len(triples) + 1
        for seed in range(5):
            assert isin_triples(
                reviewed.accepted, split_graph(reviewed, seed=seed).get_triples("train")
            ).all()
    reverted = reviewed.with_reviews(
        pl.DataFrame([("000", "knows", "town1", False)], REVIEW_SCHEMA, orient="row")
    )
    assert (reverted.triples.tolist(), len(reverted.rejected)) == (graph.triples.tolist(), 2)
