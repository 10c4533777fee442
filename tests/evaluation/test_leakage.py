import pytest

import kgdb
from kgdb.evaluation.leakage import measure_leakage
from tests.evaluation.helpers import make_holdout

TRAIN = "a above b, b below a, c above d, d below c, a likes c"


def test_leakage_matches_hand_computed_fractions():
    graph = make_holdout(
        train=TRAIN, valid="e above f", test="f below e, c likes a, a above c, b likes b"
    ).graph
    report = measure_leakage(graph)
    assert report.pairs.rows() == [("above", "below", 1), ("below", "above", 1)]
    assert (report.measured_on, report.facts, report.answered, report.linked) == (
        "test",
        4,
        0.25,
        0.5,
    )


def test_leakage_without_a_test_split_uses_all_triples_and_ignores_self_loops():
    report = measure_leakage(make_holdout(train=f"{TRAIN}, b likes b, c likes c, d likes d").graph)
    assert (report.measured_on, report.facts, report.answered, report.linked) == (
        "all",
        8,
        0.5,
        0.5,
    )


def test_leakage_is_zero_without_inverse_relations():
    report = measure_leakage(kgdb.load([("a", "r", "b")]))
    assert (report.pairs.rows(), report.answered, report.linked) == ([], 0, 0)


@pytest.mark.parametrize(
    ("name", "published", "answered"), [("wn18", 0.94, 0.964), ("fb15k", 0.81, 0.747)]
)
def test_benchmark_leakage_matches_published_values(data, name, published, answered):
    report = measure_leakage(kgdb.load(name))
    assert (report.linked, report.answered) == pytest.approx((published, answered), abs=0.002)
