import numpy as np
import pytest

import kgdb
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.models import MODELS
from kgdb.scoring.ranking import compute_ranks
from tests.toy_data import get_required_settings, make_town_triples


@pytest.mark.parametrize("name", ["complex", "transe", "rotate"])
def test_gpu_model_opens_on_cpu_with_same_ranks(model_device, name, tmp_path):
    model = kgdb.train(make_town_triples(), name, epochs=8, batch=256, dim=32, calibrate=False)
    assert model.trained_model.serving_scorer.embedding.tables["entity"].device == model_device
    model.save(tmp_path / "model")
    opened, holdout = kgdb.open(tmp_path / "model", device="cpu"), model.trained_model.holdout
    queries = add_inverse_triples(holdout.graph.get_triples("test"), len(holdout.graph.relations))
    ranks = [
        compute_ranks(
            predictor.trained_model.serving_scorer.embedding, queries, holdout.full_index
        )[1].realistic
        for predictor in (model, opened)
    ]
    np.testing.assert_array_equal(*ranks)
    assert opened.evaluate()["beats_popularity"]


@pytest.mark.parametrize("name", [None, *MODELS])
def test_public_api_on_gpu_matches_cpu(model_device, name, tmp_path):
    settings = get_required_settings(name) | ({"negatives": 8} if name else {})
    if name:
        model_class = MODELS[name]
        settings |= {"filters": 16} if "filters" in model_class.Options.model_fields else {}
        settings |= {"calibrate": False}
    model = kgdb.train(make_town_triples(36), name, epochs=2, dim=12, batch=999, **settings)
    model.save(tmp_path / "trained")
    cpu_mrr = kgdb.open(tmp_path / "trained", device="cpu").evaluate()["mrr"]
    # Rounding can swap candidates whose scores are nearly tied.
    assert model.evaluate()["mrr"] == pytest.approx(cpu_mrr, abs=0.02)
    assert model.evaluate_classification()
    assert model.evaluate_relations()
    assert len(model.predict(head="001", relation="knows", k=3)) == 3
    assert len(model.check([("001", "knows", "002")])) == 1
    model.discover(5)
    model.update(
        [*make_town_triples(36)[1:], ("new", "lives_in", "town1"), ("new", "likes", "002")],
        sync=True,
    )
    model.save(tmp_path / "model")
    queries = ["new", "005"], ["citizen_of", "knows"]
    for device_name in ("cpu", None):
        opened = kgdb.open(tmp_path / "model", device=device_name).score_tails(*queries)
        np.testing.assert_allclose(opened, model.score_tails(*queries), rtol=1e-3, atol=1e-3)
