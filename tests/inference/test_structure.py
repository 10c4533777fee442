import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.splitting import split_graph
from kgdb.inference.calibration.backtest import count_facts
from kgdb.inference.structure.baselines import BaselineSearch
from kgdb.inference.structure.constraints import LinkConstraints
from kgdb.inference.structure.graph_evidence import (
    EDGE_FEATURES,
    GraphEvidence,
    is_role_excluded,
    select_column,
)

SEEDS = st.integers(0, 1000)


def build_graph(triples, **options):
    frame = pl.DataFrame(list(triples), dict.fromkeys(TRIPLE_COLUMNS, pl.String), orient="row")
    return Graph.from_frame(frame, name="g", **options)


def build_evidence(triples):
    graph = build_graph(triples)
    return GraphEvidence(Holdout(graph, graph, None))


def encode_links(evidence, *links):
    frame = pl.DataFrame(list(links), dict.fromkeys(TRIPLE_COLUMNS, pl.String), orient="row")
    return evidence.holdout.source.encode_triples(frame).to_numpy()


def draw_triples(seed, entity_count=12, triple_count=40):
    ids = np.random.default_rng(seed).integers(
        (entity_count, 2, entity_count), size=(triple_count, 3)
    )
    return [
        (f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids if head != tail
    ]


@given(SEEDS)
def test_walk_features_match_matrix_products_and_baseline_scores(seed):
    evidence = build_evidence(draw_triples(seed))
    count, triples = (
        evidence.known_triples.entity_count,
        evidence.known_triples.get_directed_triples(),
    )
    edges, own = np.zeros((count, count)), np.zeros((count, count))
    np.add.at(edges, (triples[:, 0], triples[:, 2]), 1)
    own[*triples[triples[:, 1] == 0, ::2].T] = 1
    expected = {
        "common neighbours": edges @ (edges / edges.sum(1, keepdims=True)),
        "three-step walks": own
        @ (own.T / own.sum(0).clip(1)[:, None])
        @ (own / own.sum(1, keepdims=True).clip(1)),
    }
    features = {"common neighbours": "graph.resource_allocation"}
    for baseline, matrix in expected.items():
        links, scores = BaselineSearch(evidence).find_top_links(baseline, 0, 20)
        column = EDGE_FEATURES.index(features.get(baseline, "relation.three_step_walks"))
        assert not evidence.known_triples.contains(*links.T).any()
        assert scores == pytest.approx(matrix[links[:, 0], links[:, 2]], rel=1e-4)
        assert scores == pytest.approx(evidence.compute_edge_features(links)[:, column], rel=1e-4)


@given(SEEDS)
def test_strata_fill_is_that_of_the_other_entities(seed):
    evidence = build_evidence(draw_triples(seed, 30))
    known = evidence.known_triples
    has_role = np.zeros((known.entity_count, 2 * known.relation_count), bool)
    has_role[*known.distinct_queries[:, :2].T] = True
    anchors = np.arange(known.entity_count)
    actual = select_column(evidence.compute_local_query_features(anchors, 0 * anchors), "max_fill")
    for anchor in anchors:
        others = np.delete(has_role, anchor, 0)
        fills = [
            others[others[:, role], 0].sum() / (others[:, role].sum() + 1)
            for role in np.flatnonzero(has_role[anchor])
            if role
        ]
        assert actual[anchor] == pytest.approx(max(fills, default=0))


TREE = [(child, "broader", child // 3) for child in range(3, 400)]
TOP_CONCEPTS = [(f"top{index}", "top_of", "scheme") for index in range(150)]


def test_constraints_forbid_cycles_and_shortcuts_in_a_hierarchy():
    evidence = build_evidence(TREE)
    links = encode_links(
        evidence, (4, "broader", 108), (4, "broader", 12), (108, "broader", 4), (108, "broader", 5)
    )
    assert LinkConstraints(evidence).is_violated(links).tolist() == [True, True, True, False]


def test_constraints_allow_what_the_graph_contains():
    closed = build_evidence([*TREE, *((child, "broader", child // 9) for child in range(9, 300))])
    assert not LinkConstraints(closed).is_violated(encode_links(closed, (333, "broader", 37)))[0]
    ring = build_evidence((index, "next", (index + 1) % 50) for index in range(50))
    assert not LinkConstraints(ring).is_violated(encode_links(ring, (7, "next", 2)))[0]


def test_constraints_forbid_a_relation_that_never_shares_a_pair_with_another():
    likes = [(f"a{index}", "likes", f"b{index % 7}") for index in range(200)]
    hates = [(f"a{index}", "hates", f"b{(index + 1) % 7}") for index in range(200)]
    evidence = build_evidence(likes + hates)
    links = encode_links(evidence, ("a0", "hates", "b0"), ("a0", "hates", "b2"))
    assert LinkConstraints(evidence).is_violated(links).tolist() == [True, False]


def test_child_cannot_be_a_top_concept():
    concepts = [(head, "in_scheme", "scheme") for head, _, _ in TREE + TOP_CONCEPTS]
    evidence = build_evidence([*TREE, *TOP_CONCEPTS[1:], *concepts])
    anchors, roles, _ = encode_links(
        evidence, (200, "top_of", "scheme"), ("top0", "top_of", "scheme")
    ).T
    features = evidence.compute_local_query_features(anchors, roles)
    assert is_role_excluded(features).tolist() == [True, False]


@given(SEEDS, st.sampled_from(["knows", "known_by"]))
def test_split_holds_out_both_directions_of_a_fact_together(seed, reverse_name):
    pairs = {(head, tail) for head, _, tail in draw_triples(seed, 40, 200)}
    forward = [(head, "knows", tail) for head, tail in pairs]
    backward = [(tail, reverse_name, head) for head, tail in pairs]
    holdout = Holdout.from_graph(build_graph(forward + backward), seed, None)
    reverses = holdout.reverse_partners
    assert count_facts(GraphEvidence(holdout)).sum() == len(holdout.graph.triples) / 2
    for split in ("valid", "test"):
        triples = holdout.graph.get_triples(split)
        assert isin_triples(reverses.reverse_links(triples), triples).all()
        assert np.array_equal(
            *(
                reverses.canonicalize_links(rows)
                for rows in (triples, reverses.reverse_links(triples))
            )
        )


@pytest.mark.parametrize(("isolated_count", "strips_entities"), [(0, False), (20, True)])
def test_split_strips_entities_only_if_some_have_attributes_alone(isolated_count, strips_entities):
    isolated = [f"new{index}" for index in range(isolated_count)]
    graph = build_graph(draw_triples(0, 200, 600), entities=isolated)
    graph = graph.with_attributes(
        pl.DataFrame({"entity": graph.entities, "name": "zone", "value": "a"})
    )
    split = split_graph(graph, seed=0)
    stripped = np.setdiff1d(graph.triples[:, ::2], split.get_triples("train")[:, ::2])
    assert bool(len(stripped)) == strips_entities
    assert len(stripped) <= isolated_count
