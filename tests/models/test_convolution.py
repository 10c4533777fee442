"""Convolutional models, and the initialization of models from a pretrained ComplEx or TransE."""

import numpy as np
import pytest
import torch

import kgdb
from kgdb.errors import InputError
from kgdb.models import Rows, Side
from kgdb.models.layers import convolution
from kgdb.training.plan import TrainingPlan
from kgdb.training.trainer import Trainer
from tests.toy_data import CPU, create_untrained_model, make_town_triples, score_all_entities

CONVOLUTIONAL_MODELS = ["conve", "interacte", "convtranse"]
ANCHORS, DIRECTED_RELATION_IDS = np.arange(40), np.arange(40) % 8


def create_initial_embedding(name, **settings):
    plan, holdout, _ = create_untrained_model(name, **settings)
    embedding = plan.create_embedding(holdout.graph, CPU)
    embedding.set_known_triples(holdout.train_index)
    return embedding


@pytest.mark.parametrize("name", CONVOLUTIONAL_MODELS)
def test_scores_are_independent_of_chunk_size(name, monkeypatch):
    _, _, embedding = create_untrained_model(name, recipe="paper", filters=3, kernel=3)
    single_chunk_scores = score_all_entities(embedding, ANCHORS, DIRECTED_RELATION_IDS)
    monkeypatch.setattr(convolution, "MAX_FEATURE_FLOATS", 1)
    assert score_all_entities(embedding, ANCHORS, DIRECTED_RELATION_IDS) == pytest.approx(
        single_chunk_scores, abs=1e-5
    )


@pytest.mark.parametrize("name", CONVOLUTIONAL_MODELS)
def test_batch_norm_trains_with_batch_size_one(name):
    plan, holdout, embedding = create_untrained_model(
        name, recipe="paper", filters=2, kernel=3, batch=1
    )
    before = embedding.model.linear.weight.clone()
    Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.known_triples[:5], holdout.known_index, epochs=1
    )
    assert not embedding.model.linear.weight.equal(before)


def test_interacte_image_is_a_wrapped_checkerboard_of_all_coordinates():
    model = create_untrained_model("interacte", dim=24, permutations=3)[2].model
    coordinates = torch.arange(1.0, 25)[None]
    images = model.build_images(coordinates, -coordinates)[:, 0]
    assert len({tuple(image.flatten().tolist()) for image in images}) == 3
    for padded in images:
        image = padded[1:-1, 1:-1]
        assert sorted(image.flatten().tolist()) == [*range(-24, 0), *range(1, 25)]
        assert (image[1:] * image[:-1] < 0).all()
        assert (image[:, 1:] * image[:, :-1] < 0).all()
        assert np.array_equal(padded, np.pad(image, 1, "wrap"))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("conve", {"dim": 13}, "dim=13 cannot be reshaped"),
        ("conve", {"dim": 13, "recipe": "paper"}, "dim=13 cannot be reshaped"),
        ("interacte", {"kernel": 4}, "kernel must be odd"),
        ("convtranse", {"kernel": 2}, "kernel must be odd"),
        ("conve", {"transe_start": 2, "product_start": 2}, "one start"),
        ("inverse", {"product_start": 2}, "no entity table for product_start"),
    ],
)
def test_train_rejects_invalid_settings(name, settings, message):
    with pytest.raises(InputError, match=message):
        kgdb.train(make_town_triples(), name, **settings)


@pytest.mark.parametrize(
    ("name", "min_correlation"),
    [
        *((name, 0.95) for name in CONVOLUTIONAL_MODELS),
        ("hole", 0.98),
        ("rescal", 0.9999),
        ("ntn", 0.99),
    ],
)
def test_adopt_approximates_complex_scores(name, min_correlation):
    source, target = (
        create_untrained_model("complex", dim=128)[2],
        create_initial_embedding(name, dim=128),
    )
    torch.manual_seed(0)
    with torch.no_grad():
        target.model.adopt(Rows(source.tables), target.context)
    scores = [
        score_all_entities(model, ANCHORS, DIRECTED_RELATION_IDS) for model in (source, target)
    ]
    centred = [(rows - rows.mean(1, keepdims=True)).ravel() for rows in scores]
    assert np.corrcoef(centred)[0, 1] > min_correlation
    assert centred[1].std() == pytest.approx(centred[0].std(), rel=0.1)


def test_explicit_transe_start_disables_default_product_start():
    settings = create_untrained_model("conve", transe_start=3)[0].settings
    assert (settings["transe_start"], settings["product_start"]) == (3, 0)


@pytest.mark.parametrize(("name", "min_correlation"), [("convkb", 0.99), ("capse", 0.95)])
def test_prepare_approximates_transe_scores(name, min_correlation):
    source, target = (
        create_untrained_model("transe", dim=64)[2],
        create_initial_embedding(name, dim=64),
    )
    for key, table in source.tables.items():
        target.tables[key].copy_(table)
    with torch.no_grad():
        target.model.prepare(target.context, warm=True)
    scores = [
        score_all_entities(model, ANCHORS, DIRECTED_RELATION_IDS).ravel()
        for model in (source, target)
    ]
    assert np.corrcoef(scores)[0, 1] > min_correlation


def test_convkb_with_inactive_filters_ties_all_candidates():
    model = kgdb.train(
        make_town_triples(), "convkb", epochs=1, dim=8, transe_start=0, calibrate=False
    )
    with torch.no_grad():
        model.trained_model.evaluation_scorer.embedding.model.offsets.fill_(-50)
    report = model.evaluate()
    assert (report["ties"]["share"], report["ties"]["optimistic_mrr"]) == (1, 1)
    assert report["mr"] > 0.4 * len(model.entities)


def test_capse_routing_iterations_change_scores():
    _, _, embedding = create_untrained_model("capse")
    single_iteration_scores = score_all_entities(embedding, ANCHORS, DIRECTED_RELATION_IDS)
    embedding.model.options = embedding.model.options.model_copy(update={"routing": 3})
    routed_scores = score_all_entities(embedding, ANCHORS, DIRECTED_RELATION_IDS)
    assert not np.allclose(single_iteration_scores, routed_scores, atol=1e-3)
    assert (
        0
        <= min(single_iteration_scores.min(), routed_scores.min())
        <= max(single_iteration_scores.max(), routed_scores.max())
        < 1
    )


def test_convtranse_receptive_field_equals_kernel_size():
    model = create_untrained_model("convtranse", kernel=5)[2].model
    h, r = torch.zeros(1, 12), torch.zeros(1, 12)
    baseline = model.convolution(model.build_images(h, r))
    h[0, 6] = 1
    changed = (model.convolution(model.build_images(h, r)) != baseline).any(1).flatten()
    assert changed.nonzero().flatten().tolist() == [4, 5, 6, 7, 8]
    assert model.query(Rows(entity=h[None]), Rows(relation=r[None]), Side.TAIL).min() >= 0


@pytest.mark.parametrize("name", ["convtranse", "sacn", "rgcn", "hole", "ntn", "rescal"])
def test_model_beats_popularity_without_product_start(name):
    model = kgdb.train(
        make_town_triples(), name, product_start=0, epochs=8, dim=32, calibrate=False
    )
    assert model.evaluate()["beats_popularity"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("conve", {"kernel": 5}), ("conve", {"height": 10}), ("interacte", {"height": 5})],
)
def test_default_dim_fits_requested_grid_shape(name, settings):
    plan = TrainingPlan.from_user_settings(name, create_untrained_model(name)[1], settings)
    assert plan.hyperparameters.dim % (2 * plan.options.height) == 0


@pytest.mark.parametrize(
    "settings", [{"batch_norm": True}, {"encoder_batch_norm": True, "encode_every": 1}]
)
def test_batch_norm_disables_product_start_and_restores_learning_rates(settings):
    recipe = TrainingPlan.from_user_settings(
        "sacn", create_untrained_model("transe")[1], settings
    ).hyperparameters
    assert (recipe.product_start, recipe.lr, recipe.network_lr) == (0, 0.1, 0.003)
