from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.graph import Graph
from kgdb.graph.atoms import Atom, UnaryAtom, Variable
from kgdb.graph.operations import get_named_triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.features.rule_reasons import RuleReasonFinder
from kgdb.rules.clauses import Clause, select_top_clauses
from kgdb.rules.path_rules import PathRuleMiner, PathRuleTable
from kgdb.rules.rule_set import RuleSet
from tests.toy_data import score_all_entities

TRIPLE_LISTS = st.lists(
    st.tuples(*(st.sampled_from(names) for names in ("abcdefg", "rs", "abcdefg"))),
    min_size=8,
    max_size=30,
)


def mine_rule_set(source, max_length=3, **options) -> RuleSet:
    graph = kgdb.load(source, **options)
    known_triples = TripleIndex(graph, graph.triples)
    return RuleSet(PathRuleMiner(known_triples, 1, 0).mine(max_length), graph, known_triples)


def get_clauses_by_text(rule_set: RuleSet, count=500) -> dict[str, Clause]:
    return {
        clause.format_rule(rule_set.graph): clause
        for clause in select_top_clauses(rule_set, count, None, True)
    }


def generate_planted_triples(count):
    steps = [("x", "born_in", "c"), ("c", "in", "y"), ("x", "citizen", "y")]
    return [(f"{h}{i}", relation, f"{t}{i}") for i in range(count) for h, relation, t in steps]


def score_triple(rule_set: RuleSet, head, relation, tail):
    graph = rule_set.graph
    query = [graph.entities.index(head)], [graph.relations.index(relation)]
    return score_all_entities(rule_set, *query)[0, graph.entities.index(tail)]


def count_groundings_naively(clause: Clause, graph: Graph):
    triples = set(get_named_triples(graph).iter_rows())
    terms = {term for atom in (clause.head, *clause.body) for term in atom[::2]}
    variables = [term for term in terms if isinstance(term, Variable)]
    groundings = {}
    for values in product(graph.entities, repeat=len(variables)):
        if len(variables) == len(terms) and len(set(values)) < len(values):
            continue
        binding = dict(zip(variables, values, strict=True))
        head, *body = (
            (binding.get(h, h), r, binding.get(t, t)) for h, r, t in (clause.head, *clause.body)
        )
        if triples.issuperset(body):
            groundings[head] = head in triples
    return sum(groundings.values()), len(groundings)


@pytest.mark.parametrize("count", [2, 7, 40])
def test_planted_rule_has_smoothed_confidence(count):
    rule_set = mine_rule_set(
        [*generate_planted_triples(count), ("new", "born_in", "town"), ("town", "in", "land")]
    )
    rule = get_clauses_by_text(rule_set)["citizen(X, Y) <- born_in(X, A), in(A, Y)"]
    assert (rule.support, rule.body_count, rule.is_sampled) == (count, count + 1, False)
    assert score_triple(rule_set, "new", "citizen", "land") == pytest.approx(count / (count + 6))
    assert score_triple(rule_set, "new", "citizen", "town") == 0


def test_second_rule_only_breaks_score_ties():
    triples = [*generate_planted_triples(9), ("new", "born_in", "town"), ("town", "in", "land")]
    duplicate_triples = [
        (head, "raised_in", tail) for head, relation, tail in triples if relation == "born_in"
    ]
    one_rule_score, two_rule_score = (
        score_triple(mine_rule_set(variant), "new", "citizen", "land")
        for variant in (triples, triples + duplicate_triples)
    )
    assert one_rule_score < two_rule_score < one_rule_score + 0.002


@given(TRIPLE_LISTS)
def test_clause_counts_match_exhaustive_grounding(rows):
    rule_set = mine_rule_set(rows)
    for clause in select_top_clauses(rule_set, 12, None, True):
        assert (clause.support, clause.body_count) == count_groundings_naively(
            clause, rule_set.graph
        )


@given(TRIPLE_LISTS)
def test_explanation_paths_are_simple_and_exclude_the_explained_triple(rows):
    rule_set = mine_rule_set(rows, max_length=5)
    reasoner, graph = RuleReasonFinder(rule_set), rule_set.graph
    for head, tail in product(range(len(graph.entities)), repeat=2):
        link = Atom(graph.entities[head], graph.relations[0], graph.entities[tail])
        for reason in reasoner.find_reasons(head, 0, tail, 3):
            assert set(reason.path) <= set(rows) - {link}
            visited = [link.head]
            for triple in reason.path if reason.connects_endpoints else ():
                [next_entity] = set(triple[::2]) - {visited[-1]}
                visited.append(next_entity)
            assert len(set(visited)) == len(visited)
            assert not reason.connects_endpoints or visited[-1] == link.tail


def test_constant_rules_use_attributes_as_predicates():
    triples = [(f"p{i}", "speaks", "no" if i < 9 else "sv") for i in range(18)] + [
        ("new", "r", "r")
    ]
    towns = [(name, "town", "Oslo") for name in ["new", *(f"p{i}" for i in range(9))]]
    rule_set = mine_rule_set(triples, attributes=towns)
    assert get_clauses_by_text(rule_set)["speaks(X, 'no') <- town(X, 'Oslo')"].body == (
        UnaryAtom("X", "town", "Oslo"),
    )
    assert score_triple(rule_set, "new", "speaks", "no") > score_triple(
        rule_set, "new", "speaks", "sv"
    )


def test_constant_rules_fill_capacity_when_confidences_tie():
    rule_set = mine_rule_set(
        [(entity, "likes", f"thing{i}") for entity in "ab" for i in range(200)]
    )
    assert np.median(np.diff(rule_set.constant_rules.confidences.indptr)) == 48


def test_mining_handles_hubs_and_many_relations():
    count = 30_000
    spokes = np.arange(2, count + 2)
    star = [np.column_stack(np.broadcast_arrays(spokes, hub, hub)) for hub in (0, 1)]
    ring = np.column_stack([spokes, spokes, np.roll(spokes, 1)])
    triples = np.concatenate([*star, ring]).astype(np.int32)[1:]
    names = [f"{number:05}" for number in range(count + 2)]
    rule_set = mine_rule_set(
        Graph(name="star", entities=names, relations=names, triples=triples), max_length=5
    )
    scores = score_all_entities(rule_set, [2, 0], [0, len(names)])
    assert scores[0].argmax() == 0
    assert scores[0, 0] > 0.99
    assert np.isfinite(scores).all()


@given(TRIPLE_LISTS, st.integers(0, 3))
def test_single_relation_rules_give_same_features_as_all_rules(rows, directed_relation_id):
    lazy_rules = mine_rule_set(rows)
    full_rules = RuleSet(lazy_rules.path_rules, lazy_rules.graph, lazy_rules.known_triples)
    assert full_rules.constant_rules.index
    anchors = np.arange(lazy_rules.known_triples.entity_count)
    for queried_relation_id in (directed_relation_id, directed_relation_id + 1):
        directed_relation_ids = np.full(
            len(anchors), queried_relation_id % (2 * lazy_rules.known_triples.relation_count)
        )
        shortlists = np.tile(anchors.astype(np.int32), (len(anchors), 1))
        actual, expected = (
            rule_set.compute_features(anchors, directed_relation_ids, shortlists.copy())
            for rule_set in (lazy_rules, full_rules)
        )
        assert np.array_equal(actual, expected)
        assert (
            queried_relation_id > directed_relation_id
            or lazy_rules.constant_rules._all_confidences is None
        )


def test_path_rules_round_trip_under_their_stored_keys():
    arrays = mine_rule_set(generate_planted_triples(3)).path_rules.to_arrays()
    assert list(arrays) == ["relations", "bodies", "counts", "merits"]
    assert len(arrays["relations"])
    np.testing.assert_equal(PathRuleTable.from_arrays(arrays).to_arrays(), arrays)
    del arrays["merits"]
    with pytest.raises(ValueError, match="expected the rule arrays"):
        PathRuleTable.from_arrays(arrays)
