import numpy as np
import pytest

import kgdb
from kgdb.models import MODELS
from tests.parallel import mark_thorough
from tests.toy_data import SIMILAR_MODELS, get_required_settings, make_town_triples

FAST_SETTINGS = {"epochs": 1, "dim": 12, "negatives": 8, "calibrate": False}
VARIANTS = [
    *(mark_thorough(name, {}) if name in SIMILAR_MODELS else (name, {}) for name in MODELS),
    ("sme", {"pool": "n"}),
    ("transe", {"recipe": "paper"}),
    ("distmult", {"loss": "1-n", "reciprocal": False}),
]
# The first entity and the first relation are removed, so that every id changes.
REMOVED_TRIPLES = [("!", "a", f"{person:03}") for person in range(12)]
ADDED_TRIPLES = [("new", "lives_in", "town1"), ("new", "knows", "001"), ("new", "likes", "002")]


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=lambda part: str(part or ""))
def test_update_adds_and_removes_ids_and_preserves_other_rows(name, options, tmp_path):
    model_settings = {"transe_start": 1} if MODELS[name].needs_transe else {}
    model_settings |= {"filters": 4} if "filters" in MODELS[name].Options.model_fields else {}
    settings = FAST_SETTINGS | get_required_settings(name) | model_settings | options
    model = kgdb.train(make_town_triples(36) + REMOVED_TRIPLES, name, **settings)
    old, names = model.trained_model.serving_scorer.embedding, model.entities
    report = model.update(
        [*make_town_triples(36), *ADDED_TRIPLES, ("003", "knows", "004")], sync=True
    )

    assert model.entities == [*names[1:], "new"]
    assert model.relations == ["citizen_of", "knows", "lives_in", "part_of", "likes"]
    assert (report.new_facts, report.forgotten_facts) == (4, len(REMOVED_TRIPLES))
    if old.entity_vectors is not None:
        moved = (model.vectors[:-1] != old.entity_vectors[1:]).any(1)
        assert {names[1:][row] for row in np.flatnonzero(moved)} <= {"003", "004"}
    for key, weights in model.trained_model.serving_scorer.embedding.model.state_dict().items():
        assert "bags" in key or weights.equal(old.model.state_dict()[key])

    queries = ["new", "new", "005"], ["citizen_of", "likes", "knows"]
    scores = model.score_tails(*queries)
    assert np.isfinite(scores).all()
    model.save(tmp_path)
    assert np.array_equal(kgdb.open(tmp_path).score_tails(*queries), scores)
