import pytest

import kgdb
from kgdb.errors import InputError
from tests.toy_data import make_town_triples

CANDIDATES = ["town3", "town1", "country0", "town2"]


@pytest.fixture(scope="module", params=["complex", "capse", "inverse"])
def model(request):
    return kgdb.train(make_town_triples(), request.param, epochs=2, dim=8, calibrate=False)


def test_rerank_sorts_candidates_by_score(model):
    for column, anchor, scores in (
        ("tail", {"head": "001"}, model.score_tails(["001"], ["lives_in"])),
        ("head", {"tail": "001"}, model.score_heads(["001"], ["lives_in"])),
    ):
        rows = model.rerank(CANDIDATES, relation="lives_in", **anchor)
        by_name = dict(zip(model.entities, scores[0], strict=True))
        assert rows[column].to_list() == sorted(CANDIDATES, key=lambda name: -by_name[name])
        assert rows["score"].to_list() == pytest.approx(
            [by_name[n] for n in rows[column]], abs=1e-4
        )
        assert rows.filter("known")[column].to_list() == (["town1"] if column == "tail" else [])
        assert rows["rank"][0] == 1


def test_rerank_returns_no_rows_without_candidates(model):
    assert model.rerank([], head="001", relation="knows").is_empty()


def test_rerank_rejects_invalid_input(model):
    with pytest.raises(InputError, match="one of head and tail"):
        model.rerank(CANDIDATES, head="001", relation="knows", tail="002")
    with pytest.raises(InputError, match="twn3"):
        model.rerank(["twn3"], head="001", relation="knows")
