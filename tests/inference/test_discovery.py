import numpy as np
import polars as pl
import pytest

import kgdb
from kgdb.errors import InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.utils.paths import get_bundled_directory
from tests.toy_data import make_town_triples

TRIPLES = make_town_triples(360)
HIDDEN_TRIPLES = {triple for triple in TRIPLES[::17] if triple[1] != "part_of"}


@pytest.fixture(scope="module")
def model():
    return kgdb.train(
        [triple for triple in TRIPLES if triple not in HIDDEN_TRIPLES], epochs=15, dim=48
    )


def get_triples(links):
    return list(links.select(TRIPLE_COLUMNS).iter_rows())


def test_discover_ranks_hidden_triples_first_and_excludes_known_ones(model):
    links = model.discover(300)
    assert len(set(get_triples(links))) == 300
    assert set(get_triples(links)) & set(TRIPLES) <= HIDDEN_TRIPLES
    assert np.mean([link in HIDDEN_TRIPLES for link in get_triples(links.head(50))]) > 0.8
    assert links["probability"].is_sorted(descending=True)
    assert links["probability"].is_between(0, 1).all()
    assert (links["head"] != links["tail"]).all()


@pytest.mark.parametrize("options", [{"n": 5000}, {"per_node": 5}])
def test_discover_offers_one_answer_per_functional_query(model, options):
    offered = model.discover(**options).select(TRIPLE_COLUMNS)
    residences = pl.concat([offered, get_named_triples(model.graph)]).filter(relation="lives_in")
    assert len(offered.filter(relation="lives_in"))
    assert residences["head"].is_unique().all()


def test_discover_per_node_covers_exactly_the_eligible_heads(model):
    links = model.discover(per_node=2, relation="knows")
    assert dict(links["head"].value_counts().iter_rows()) == {f"{p:03}": 2 for p in range(360)}
    heads_without_town = {head for head, relation, _ in HIDDEN_TRIPLES if relation == "lives_in"}
    assert set(model.discover(per_node=1, relation="lives_in")["head"]) == heads_without_town


def test_discover_excludes_implausible_endpoints(model):
    for links in (model.discover(10**20), model.discover(per_node=20)):
        assert links.filter(relation="knows")["tail"].str.contains(r"^\d+$").all()


def test_probability_is_independent_of_query_side(model):
    for link in model.discover(8).iter_rows(named=True):
        for missing in TRIPLE_COLUMNS:
            rows = model.predict(**{c: link[c] for c in TRIPLE_COLUMNS if c != missing}, k=400)
            [probability] = rows.filter(pl.col(missing) == link[missing])["probability"]
            assert probability == pytest.approx(link["probability"], abs=0.02)


def test_predict_sorts_by_probability_and_excludes_known_triples(model):
    rows = model.predict(head="007", relation="knows", k=10_000)
    scores = dict(zip(model.entities, model.score_tails(["007"], ["knows"])[0], strict=True))
    known = set(get_named_triples(model.graph).filter(head="007", relation="knows")["tail"])
    assert set(rows["tail"]) == set(model.entities) - known - {"007"}
    assert rows["score"].to_list() == pytest.approx([scores[t] for t in rows["tail"]], abs=1e-4)
    assert rows["probability"].is_sorted(descending=True)
    assert rows["probability"].tail(100).max() < 0.01


def test_tiny_graph_has_no_probabilities_and_reports_why():
    model = kgdb.train(make_town_triples(36)[:100])
    links = model.discover(10)
    assert links["probability"].null_count() == len(links) == 10
    assert "no probabilities" in model.probability_note


def test_discover_recovers_triples_left_out_of_world():
    left_out = get_triples(
        get_named_triples(kgdb.load(get_bundled_directory("loaders") / "world" / "left_out.tsv"))
    )
    best = get_triples(kgdb.train("world", epochs=8, dim=96).discover(100))
    assert len(set(best) & set(left_out)) >= 75


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "twon3", "relation": "part_of"}, "Did you mean 'town3'"),
        ({"head": "007", "relation": "livesin"}, "Did you mean 'lives_in'"),
        ({"head": "007"}, "exactly two"),
        ({"head": "007", "relation": "knows", "k": 0}, "k must be"),
        ({"head": "007", "relation": "knows", "k": None}, "k must be"),
    ],
)
def test_predict_rejects_invalid_queries(model, query, message):
    with pytest.raises(InputError, match=message):
        model.predict(**query)
