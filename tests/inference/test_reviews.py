import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import kgdb
from kgdb.cli import app
from kgdb.db.queries.review import apply_review
from kgdb.errors import InputError
from kgdb.formats.tabular.verdicts import read_verdicts
from kgdb.formats.tabular.writers import write_table
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.inference.calibration.probabilities import adjust_probabilities, convert_counts
from kgdb.inference.calibration.review_record import ReviewAdjustment
from kgdb.inference.reviews.adjustment_fitting import fit_adjustment
from kgdb.inference.reviews.stratification import draw_indices, estimate_precision
from kgdb.serialization.validation import parse_calibrator
from tests.toy_data import make_town_triples

COUNTS = 6 / np.arange(10, 1010) ** 0.7
CAPS, NO_SLOTS = np.full(1000, 0.99), np.zeros(1000, np.bool_)
HEADER = "head,relation,tail,verdict\n"


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    triples = make_town_triples(240)
    model = kgdb.train(sorted(set(triples) - set(triples[::17])), "complex", epochs=15, dim=16)
    model.save(directory := tmp_path_factory.mktemp("reviews") / "towns")
    return directory


@pytest.fixture
def model(saved_model):
    return kgdb.open(saved_model)


def get_links(frame):
    return frame.select(TRIPLE_COLUMNS).rows()


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 300), min_size=1, max_size=200), st.integers(1, 250))
def test_draw_indices_returns_distinct_candidates(candidates, size):
    drawn = draw_indices(np.array(sorted(candidates)), size, np.random.default_rng(0))
    assert len(drawn) == len(set(drawn) & candidates) == min(size, len(candidates))


@pytest.mark.parametrize("factor", [0.3, 1, 4, 20])
def test_interval_covers_true_precision_at_nominal_rate(factor):
    rng, rows = np.random.default_rng(0), []
    for _ in range(500):
        labels = rng.random(1000) < convert_counts(factor * COUNTS)
        drawn = draw_indices(np.arange(1000), 50, rng)
        rows.append(
            [(labels[:n].mean(), *estimate_precision(drawn, labels[drawn], n)) for n in (100, 1000)]
        )
    truths, estimates, lows, highs = np.array(rows).T
    coverages = ((lows <= truths) & (truths <= highs)).mean(1)
    assert (coverages > 0.92).all(), coverages
    assert (abs((estimates - truths).mean(1)) < 0.015).all()
    assert ((highs - lows).mean(1) < [0.38, 0.31]).all()


def test_estimate_precision_is_exact_for_a_census_and_none_for_an_empty_stratum():
    indices, labels = np.arange(100), np.arange(100) < 30
    assert estimate_precision(indices, labels, 100) == pytest.approx((0.3, 0.3, 0.3))
    assert estimate_precision(indices, labels, 1000) is None


@pytest.mark.parametrize(
    ("counts", "max_error"), [(5 * COUNTS, 0.09), (COUNTS / 5, 0.04), (COUNTS, 0.05)]
)
def test_fit_adjustment_approaches_true_probabilities(counts, max_error):
    rng, stated, truths, errors = (
        np.random.default_rng(0),
        *map(convert_counts, (COUNTS, counts)),
        [],
    )
    for _ in range(30):
        drawn = draw_indices(np.arange(1000), 50, rng)
        arrays, labels = (stated, CAPS, NO_SLOTS), rng.random(50) < truths[drawn]
        adjustment = fit_adjustment(*(array[drawn] for array in arrays), labels, stated.min())
        errors.append(abs(adjust_probabilities(*arrays, adjustment) - truths).mean())
    assert np.mean(errors) < max_error
    assert counts is COUNTS or np.mean(errors) < abs(stated - truths).mean() / 3


def test_fit_adjustment_treats_mandatory_slots_separately():
    fills_slot = np.arange(60) < 30
    arrays = np.where(fills_slot, 0.9, 0.1), CAPS[:60], fills_slot
    adjustment = fit_adjustment(*arrays, np.arange(60) % 2 == 0, 0.1)
    assert adjust_probabilities(*arrays, adjustment) == pytest.approx(0.5, abs=0.05)


@settings(derandomize=True, deadline=None)
@given(st.floats(-8, 8), st.floats(0.1, 3), st.floats(-8, 2), st.floats(0.01, 0.99))
def test_adjustment_is_increasing_and_capped(log_factor, slope, pivot, cap):
    stated, adjustment = np.geomspace(1e-9, 0.99, 1000), ReviewAdjustment(log_factor, slope, pivot)
    adjusted = adjust_probabilities(stated.clip(max=cap), np.full(1000, cap), NO_SLOTS, adjustment)
    assert (np.diff(adjusted) > -1e-12).all()
    assert 0 < adjusted[0] < 1e-5
    assert adjusted[-1] <= cap


def test_read_verdicts_accepts_every_spelling(tmp_path):
    words = ["Yes", "NO", "y", " n ", "TRUE", "False", "1", "0", "Accept", "rejected", "", " "]
    rows = "".join(f"{word};00{i};r;t\r\n" for i, word in enumerate(words))
    (path := tmp_path / "v.csv").write_text(f"\ufeffVerdict;Head;Relation;Tail\r\n{rows}")
    assert read_verdicts(path).rows() == [(f"00{i}", "r", "t", i % 2 == 0) for i in range(10)]


@pytest.mark.parametrize("verdicts", [[True, None, False], [1.0, np.nan, 0.0], ["y", "", "n"]])
@pytest.mark.parametrize("kind", ["polars", "pandas", "csv", "tsv", "xlsx", "parquet"])
def test_read_verdicts_keeps_names(kind, verdicts, tmp_path):
    columns = {"head": ["=1+1", "b", "'@a"], "relation": ["r"] * 3, "tail": ["007", "c", "x,\ny"]}
    table = (pd.DataFrame if kind == "pandas" else pl.DataFrame)(columns | {"verdict": verdicts})
    if kind not in ("polars", "pandas"):
        write_table(table.fill_nan(None), table := tmp_path / f"v.{kind}")
    assert read_verdicts(table).rows() == [("=1+1", "r", "007", True), ("'@a", "r", "x,\ny", False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}a,r,b,yes\nc,r,d,maybe\n", "line 3: 'maybe' is not a verdict"),
        (f"{HEADER}a,r,b,yes\na,r,b,no\n", "line 3: .* opposite verdict"),
        (f"{HEADER}a,r,b,yes\na,r,,no\n", "line 3: the tail is empty"),
        (f"{HEADER}a,r,b,\n", "has no verdicts"),
        ("head,relation,tail\na,r,b\n", "no column 'verdict'"),
    ],
)
def test_read_verdicts_rejects_invalid_tables(text, message, tmp_path):
    (path := tmp_path / "v.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_verdicts(path)


@pytest.mark.parametrize("options", [{}, {"columns": "head,relation,tail,..."}])
def test_source_with_verdicts_has_only_accepted_links_as_facts(options, tmp_path):
    (path := tmp_path / "v.csv").write_text(f"{HEADER}a,r,b,Y\nb,r,c,no\nc,r,a,\nc,r,b,accept\n")
    assert get_links(get_named_triples(kgdb.load(path, **options)).sort("head")) == [
        ("a", "r", "b"),
        ("c", "r", "b"),
    ]
    path.write_text(f"{HEADER}a,r,b,wrong\n")
    with pytest.raises(InputError, match="line 2: the verdict column"):
        kgdb.load(path, **options)


def test_sample_is_seeded_stratified_and_shuffled(model):
    sample, best = model.sample_links(), get_links(model.discover(chance=False))
    ranks = [best.index(link) for link in get_links(sample)]
    assert sample.columns == [*TRIPLE_COLUMNS, "verdict", "reason"]
    assert (len(set(ranks)), sum(rank < 100 for rank in ranks)) == (50, 20)
    assert ranks != sorted(ranks)
    assert sample.equals(model.sample_links())
    assert not sample.equals(model.sample_links(seed=1))


def test_recalibrate_is_idempotent_and_accumulates(model, saved_model):
    sample = model.sample_links().with_columns(verdict=pl.int_range(50) % 5 > 0)
    before = model.check(sample)["probability"]
    whole = model.recalibrate(sample)
    assert model.check(sample)["probability"].mean() > before.mean()
    assert "50 reviews" in model.probability_note
    assert model.recalibrate(sample.reverse()) == replace(whole, new_verdicts=0)

    other = kgdb.open(saved_model)
    other.sample_links()
    assert other.recalibrate(sample.tail(20)).unanswered_links == 30
    assert other.recalibrate(sample.head(30)) == replace(whole, new_verdicts=30)

    second = model.sample_links().with_columns(verdict=False)
    assert set(get_links(second)).isdisjoint(get_links(sample))
    assert [row.verdicts for row in model.recalibrate(second).estimates] == [40, 100]


def test_recalibrated_probabilities_match_report_and_stay_coherent(model):
    best = model.discover(chance=False)
    report = model.recalibrate(model.sample_links().with_columns(verdict=True))
    assert report.estimates[1].stated == pytest.approx(best["probability"].mean())
    assert report.estimates[1].recalibrated == pytest.approx(
        model.check(best)["probability"].mean()
    )
    for head in [*best.filter(relation="lives_in")["head"].head(3), "000"]:
        assert model.predict(head=head, relation="lives_in", k=50)["probability"].sum() <= 1


def test_recalibrate_ignores_links_that_were_not_sampled(model):
    best = model.discover(100).with_columns(verdict=True)
    with pytest.raises(InputError, match="None of the 100 verdicts"):
        model.recalibrate(best)
    model.sample_links(10, n=100)
    report = model.recalibrate(best)
    assert (report.total_verdicts, report.ignored_verdicts) == (10, 90)


def test_recalibrate_counts_both_directions_of_a_symmetric_link_once(model):
    sampled = model.sample_links().filter(relation="knows").with_columns(verdict=True)
    reverses = sampled.with_columns(head="tail", tail="head")
    assert model.recalibrate(reverses).total_verdicts == len(sampled) > 0
    report = model.recalibrate(pl.concat([sampled, reverses]))
    assert (report.new_verdicts, report.ignored_verdicts) == (0, 0)


def test_update_learns_only_accepted_links_and_keeps_reviews(model):
    sample = model.sample_links(6).with_columns(verdict=pl.Series(["yes", "no", None] * 2))
    model.recalibrate(sample)
    model.update(sample)
    assert model.check(sample)["known"].to_list() == [True, False, False] * 2
    assert set(get_links(model.discover())).isdisjoint(get_links(sample.filter(verdict="no")))
    assert model.recalibrate(sample).new_verdicts == 0
    strings = json.dumps(asdict(model.trained_model.calibrator.reviews)).split('"')
    assert set(model.entities).isdisjoint(strings)


def test_commands_save_model_and_never_replace_verdicts(saved_model, tmp_path):
    directory, path = shutil.copytree(saved_model, tmp_path / "m"), tmp_path / "sample.csv"
    run_cli("review", directory, "--size", 5, "--out", path)
    rows = run_cli("review", directory, "--size", 10, "--out", path, "--json")
    write_table(pl.DataFrame(rows).with_columns(verdict=pl.lit("no")), path)
    for command in ("review", "discover"):
        with pytest.raises(InputError, match="not a previous output"):
            run_cli(command, directory, "--out", path)
    assert "kgdb publish" in run_cli("recalibrate", directory, path)
    report = run_cli("recalibrate", directory, path, "--json")
    assert (report["new_verdicts"], report["estimates"][0]["precision"]) == (0, 0)
    assert kgdb.open(directory).probability_note == report["probability_note"]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_older_formats_recalibrate(name, tmp_path):
    model = kgdb.open(Path(__file__).parents[1] / "stored" / name)
    sample = model.sample_links(20, n=100)
    before = model.check(sample)["probability"].mean()
    model.recalibrate(sample.with_columns(verdict=False))
    model.save(tmp_path / "m")
    assert kgdb.open(tmp_path / "m").check(sample)["probability"].mean() < before


def test_parse_calibrator_rejects_sampled_index_out_of_range(model):
    model.sample_links(5, n=10)
    fields = asdict(model.trained_model.calibrator)
    fields["reviews"]["lists"][0]["sampled_indices"]["digest"] = 10
    with pytest.raises(ValueError, match="sampled list"):
        parse_calibrator(fields)


def test_recalibrate_reads_reviews_of_sampled_links_from_neo4j(
    model, local_database, local_servers
):
    sampled = get_links(model.sample_links(2, n=20))
    chosen = next(link for link in get_links(model.discover(20)) if link not in sampled)
    model.publish(links=False, vectors=False)
    for action, link in zip(("accept", "reject", "accept"), [*sampled, chosen], strict=True):
        parameters = dict(zip(TRIPLE_COLUMNS, link, strict=True), model=model.name, reviewer=None)
        apply_review(local_database, action, parameters)
    report = model.recalibrate(local_database.uri)
    assert (report.total_verdicts, report.ignored_verdicts) == (2, 1)
    assert report.estimates[0].precision == 0.5
