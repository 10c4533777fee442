import numpy as np
import pytest

from kgdb.errors import InputError

EDGES = [("Ada", "knows", "005"), ("017", "knows", "Ada"), ("Ada", "citizen_of", "country1")]


def test_predict_embeds_unseen_node_without_modifying_model(model):
    vectors, before = model.vectors, model.predict(head="005", relation="knows")
    predictions = model.predict(head="Ada", relation="lives_in", edges=EDGES, k=3)
    assert predictions.row(0)[:3] == ("Ada", "lives_in", "town5")
    assert predictions.columns == before.columns
    assert predictions.equals(model.predict(head="Ada", relation="lives_in", edges=EDGES, k=3))
    assert "Ada" not in model.entities
    assert np.array_equal(model.vectors, vectors)
    assert model.predict(head="005", relation="knows").equals(before)


def test_predict_accepts_unseen_tail_and_filters_its_edges(model):
    heads = model.predict(tail="Ada", relation="knows", edges=EDGES, k=300)["head"].to_list()
    assert "005" in heads[:3]
    assert "017" not in heads
    assert model.predict(head="Ada", tail="town5", edges=EDGES)["relation"][0] == "lives_in"


def test_predict_ignores_known_edges(model):
    query = {"head": "005", "relation": "knows"}
    for edges in ([], [("005", "lives_in", "town5")]):
        assert model.predict(**query, edges=edges).equals(model.predict(**query))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("Ada", "lives_in", "twn5")], "no entity 'twn5'.*town5"),
        ([("Ada", "likes", "town5")], "no relation 'likes'"),
        ([*EDGES, ("001", "knows", "002")], "does not touch"),
        ([], "no entity 'Ada'"),
    ],
)
def test_predict_rejects_invalid_edges(model, edges, message):
    with pytest.raises(InputError, match=message):
        model.predict(head="Ada", relation="knows", edges=edges)
