from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS, isin_triples
from kgdb.graph.reverse_partners import ReversePartners
from kgdb.inference.calibration.answer_shares import ScoredAnswers, fit_answer_shares
from kgdb.inference.calibration.link_classifier import train_link_classifier
from kgdb.inference.calibration.missing_triples import (
    PRIOR_MISSING_FRACTION,
    compute_pair_factors,
    estimate_missing_fractions,
)
from kgdb.inference.calibration.sampling import LinkSample
from kgdb.inference.discovery.selection import diversify_links

NO_PARTNERS = ReversePartners(np.full(2, -1), np.zeros(2))
PERSON_COUNT, CLUB_COUNT = 300, 20


def make_club_triples():
    """Friends share a club, and a club has one city. Friendship is stored in both directions."""
    rng = np.random.default_rng(0)
    pairs = [
        (f"p{first}", f"p{second}")
        for first in range(PERSON_COUNT)
        for second in range(first + CLUB_COUNT, PERSON_COUNT, CLUB_COUNT)
        if rng.random() < 0.6
    ]
    homes = [(f"p{i}", "lives_in", f"city{i % CLUB_COUNT}") for i in range(PERSON_COUNT)]
    return [(a, "friend", b) for a, b in pairs] + [(b, "friend", a) for a, b in pairs] + homes


TRIPLES = make_club_triples()
ONE_WAY = set(TRIPLES[:400:40])
EMPTY_SLOTS = set(TRIPLES[-PERSON_COUNT::19])


@pytest.fixture(scope="module")
def model():
    return kgdb.train(sorted(set(TRIPLES) - ONE_WAY - EMPTY_SLOTS), epochs=12, dim=32)


def get_triples(links):
    return links.select(TRIPLE_COLUMNS).rows()


def test_symmetric_link_appears_once_and_reverses_are_listed_apart(model):
    friends = get_triples(model.discover(500).filter(relation="friend"))
    assert len({frozenset(link) for link in friends}) == len(friends) > 400
    assert not {(tail, "friend", head) for head, _, tail in friends} & set(TRIPLES)
    assert not set(friends) & ONE_WAY
    assert set(get_triples(model.discover(implied=True))) == ONE_WAY


def test_both_directions_of_a_symmetric_link_have_one_probability(model):
    links = get_triples(model.discover(50, relation="friend"))
    reverses = [link[::-1] for link in links]
    assert model.check(links)["probability"].equals(model.check(reverses)["probability"])


def test_empty_mandatory_slots_are_filled_with_high_probability(model):
    best = model.discover(len(EMPTY_SLOTS))
    assert set(get_triples(best)) == EMPTY_SLOTS
    assert best["probability"].mean() > 0.8


@given(st.integers(0, PERSON_COUNT - 1) | st.sampled_from(range(0, PERSON_COUNT, 19)))
def test_answers_are_sorted_by_probability_and_exclusive_ones_sum_to_at_most_one(model, person):
    homes = model.predict(head=f"p{person}", relation="lives_in", k=1000)
    assert homes["probability"].sum() <= 1
    for answers in (homes, model.predict(tail=f"p{person}", relation="friend")):
        assert answers["probability"].is_sorted(descending=True)


def test_backtest_beats_popularity_and_survives_saving(model, tmp_path):
    backtest = model.trained_model.calibrator.backtest
    assert backtest["precision@100"]["kgdb"] > 3 * backtest["precision@100"]["popularity"]
    model.save(tmp_path)
    opened = kgdb.open(tmp_path)
    assert opened.trained_model.calibrator.backtest == backtest
    assert opened.discover(50)["probability"].to_list() == pytest.approx(
        model.discover(50)["probability"], abs=1e-3
    )


def test_source_validation_split_replaces_the_slot_and_reverse_priors(model, monkeypatch):
    monkeypatch.setattr("kgdb.inference.calibration.fitting.MIN_SOURCE_VALIDATION_TRIPLES", 100)
    # The graph lacks whole friendships only, and its empty slots and one-way facts are deliberate.
    holdout = model.trained_model.holdout
    is_friend = holdout.graph.triples[:, 1] == model.relations.index("friend")
    split = holdout.graph.split * is_friend
    split[
        isin_triples(
            holdout.graph.triples,
            holdout.reverse_partners.reverse_links(holdout.graph.triples[split == 0]),
        )
    ] = 0
    trained = kgdb.train(replace(holdout.source, split=split), "complex", epochs=12, dim=32)
    links = sorted(ONE_WAY | EMPTY_SLOTS)
    assert trained.check(links)["probability"].mean() < 0.25
    assert model.check(links)["probability"].min() >= 0.5


def test_baseline_replaces_an_untrained_model():
    friends = [triple for triple in TRIPLES if triple[1] == "friend"]
    untrained = kgdb.train(friends, "transe", epochs=1, dim=2)
    assert untrained.trained_model.calibrator.methods["friend"].method != "chance"
    lists = (
        untrained.discover(100),
        untrained.discover(per_node=1),
        untrained.predict(head="p0", relation="friend", k=2),
    )
    for links in lists:
        clubs = links.select(pl.col("head", "tail").str.strip_prefix("p").cast(int) % CLUB_COUNT)
        assert (clubs["head"] == clubs["tail"]).mean() > 0.9


@pytest.mark.parametrize(("entity_count", "triple_count"), [(50, 1500), (600, 2000)])
def test_random_graph_has_no_confident_link(entity_count, triple_count):
    ids = np.random.default_rng(0).integers((entity_count, 2, entity_count), size=(triple_count, 3))
    noise = kgdb.train(ids.astype(str).tolist(), "complex", epochs=10, dim=16)
    links = noise.discover()
    assert links["probability"].max() < 0.05
    assert links["caveat"].null_count() == 0
    assert noise.discover(chance=False).is_empty()


def test_node_with_an_attribute_and_no_edge_gets_its_mandatory_link():
    people = [f"p{index}" for index in range(PERSON_COUNT)]
    stripped = set(people[::11])
    triples = [triple for triple in TRIPLES if not stripped & set(triple)]
    graph = Graph.from_frame(
        pl.DataFrame(triples, TRIPLE_COLUMNS, orient="row"), name="g", entities=people
    )
    codes = [f"zip{index % CLUB_COUNT}" for index in range(PERSON_COUNT)]
    graph = graph.with_attributes(pl.DataFrame({"entity": people, "name": "zip", "value": codes}))
    model = kgdb.train(graph, epochs=8, dim=32)
    expected = {triple for triple in TRIPLES[-PERSON_COUNT:] if triple[0] in stripped}
    for links in (model.discover(100), model.discover(per_node=1, relation="lives_in")):
        assert set(get_triples(links.filter(relation="lives_in"))) == expected


def test_one_popular_answer_does_not_fill_the_list(model):
    hub, others = [(head, 0, 299) for head in range(100)], [(i, 0, i + 100) for i in range(100)]
    links = pl.DataFrame(hub + others, TRIPLE_COLUMNS, orient="row").with_columns(fills_slot=False)
    kept, skipped_count = diversify_links(links, model.link_scorer.shared.evidence, 50)
    assert (len(kept), len(kept.filter(tail=299)), skipped_count) == (50, 4, 96)
    assert len(diversify_links(links.head(100), model.link_scorer.shared.evidence, 50)[0]) == 50


def sample_relation(relation, missing_fraction, rng):
    """Half of 40,000 facts stand out, 5% are held out, and false links resemble the other half."""
    counts = 2000, round(40_000 * missing_fraction), 20_000
    log_rates = np.r_[rng.choice([0, 10], counts[0] + counts[1]), np.zeros(counts[2])]
    labels = np.arange(len(log_rates)) < counts[0]
    return np.full((len(labels), 3), relation), labels, log_rates + rng.normal(size=len(labels))


@pytest.mark.parametrize(
    ("true_fraction", "expected"), [(0.025, 0.02), (0.2, PRIOR_MISSING_FRACTION)]
)
def test_data_lower_the_missing_fraction_but_never_raise_it(true_fraction, expected):
    rng = np.random.default_rng(0)
    parts = sample_relation(0, 0, rng), sample_relation(1, true_fraction, rng)
    links, labels, log_rates = map(np.concatenate, zip(*parts, strict=True))
    weights = np.ones(len(links))
    sample = LinkSample(links, links, labels, weights, 0 * weights, 0.05)
    fraction, limits = estimate_missing_fractions(sample, log_rates, NO_PARTNERS, None)
    assert fraction == pytest.approx(expected)
    assert limits[0] < 0.001
    assert limits[1] == pytest.approx(true_fraction, rel=0.25)
    assert estimate_missing_fractions(sample, log_rates, NO_PARTNERS, 0.3)[0] == 0.3


def test_pairs_are_rarely_missing_where_directions_go_missing_alone():
    reverses = replace(NO_PARTNERS, partners=np.arange(2), overlaps=np.array([0.95, 0.99]))
    assert compute_pair_factors(reverses, 0.05) == pytest.approx([0.05 / 1.05, 1])


@pytest.mark.parametrize("scale", [0.2, 5])
def test_answer_shares_recover_the_temperature(scale):
    rng, count = np.random.default_rng(0), 1500
    logits = -np.sort(rng.normal(0, 3, (count, 32)))
    chosen = logits[np.arange(count), (logits + rng.gumbel(size=logits.shape)).argmax(1)]
    classes = np.zeros(count, int)
    shares = fit_answer_shares(
        ScoredAnswers(chosen * scale, logits * scale, classes == 0, classes, classes)
    )
    assert np.exp(shares.parameters[0][0]) == pytest.approx(1 / scale, rel=0.1)


def test_link_classifier_is_not_overconfident_with_few_negatives():
    rng, is_positive = np.random.default_rng(0), np.arange(2400) < 900

    def sample_noise(count):
        return rng.integers(10**6, size=(count, 3)), rng.normal(size=(count, 28)).astype("f")

    weights = np.where(is_positive, 2.0, 120.0)
    classifier = train_link_classifier(*sample_noise(2400), is_positive, weights, 0)
    # The features are uninformative, so the true odds are 1 in 100 everywhere.
    assert np.exp(np.quantile(classifier.predict_log_odds(*sample_noise(20_000)), 0.99)) < 0.1
