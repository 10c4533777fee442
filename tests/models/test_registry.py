"""Tests that run for every registered model, and tests of the registry."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import kgdb
from kgdb.errors import InputError
from kgdb.models import MODELS, Model, get_model_class, register
from kgdb.scoring import embedding as embeddings
from kgdb.training.plan import TrainingPlan
from kgdb.training.state import copy_parameters
from kgdb.training.trainer import Trainer
from tests.models import formulas
from tests.parallel import mark_thorough
from tests.toy_data import (
    CPU,
    create_untrained_model,
    get_required_settings,
    make_town_triples,
    score_all_entities,
    split_ignoring_inverses,
)

# These scores depend on more than the triple's table rows. test_model_properties.py tests them.
CONTEXTUAL_VARIANTS = [
    ("inverse", {}),
    ("rules", {}),
    ("se", {"kde": True}),
    ("sme", {"pool": "n"}),
    *(("ptranse", {"composition": kind}) for kind in ("add", "multiply", "rnn")),
]
FORMULA_VARIANTS = [
    *((name, {}) for name in MODELS if name not in ("inverse", "rules", "ptranse")),
    ("transe", {"norm": 2}),
    ("transh", {"norm": 2, "squared": True, "bounds": 0.1}),
    ("transr", {"relation_dim": 20}),
    ("transd", {"relation_dim": 10, "bounded": True}),
    ("transparse", {"separate": True, "structured": False}),
    *(("transf", {"projection": kind}) for kind in ("transh", "transr")),
    *(("manifolde", {"kernel": kind}) for kind in ("gaussian", "polynomial")),
    *(
        ("manifolde", {"surface": "hyperplane", "kernel": kind})
        for kind in ("linear", "gaussian", "polynomial")
    ),
    ("manifolde", {"surface": "hyperplane", "absolute": True, "squared": True}),
    ("kg2e", {"energy": "el"}),
    ("hole", {"dim": 13}),
    ("sme", {"bilinear": False}),
    ("mlp", {"activation": "tanh", "hidden": 20}),
    ("nam", {"modulated": True}),
    ("conve", {"height": 3, "filters": 4}),
    ("interacte", {"permutations": 2, "filters": 4}),
    ("capse", {"routing": 3}),
]
ALL_VARIANTS = FORMULA_VARIANTS + CONTEXTUAL_VARIANTS
# Each model is trained once by default. Other tests check the scores and gradients of its variants.
TRAINED_VARIANTS = [
    mark_thorough((name, options))
    if options and options != {"composition": "rnn"}
    else (name, options)
    for name, options in ALL_VARIANTS
]
# test_every_model_publishes calibrates all models.
CALIBRATED_MODELS = {"transe", "conve", "inverse", "rules"}


def format_variant(variant):
    name, options = variant
    return f"{name}{options or ''}"


def parametrize_variants(variants):
    return pytest.mark.parametrize(("name", "options"), variants, ids=map(format_variant, variants))


@cache
def create_holdout():
    return create_untrained_model("transe")[1]


def get_rows(embedding, kind, index):
    tables = {name: embedding.tables[name] for name in embedding.get_table_names(kind)}
    return SimpleNamespace(**{name: t[index].double().numpy() for name, t in tables.items()})


@parametrize_variants(FORMULA_VARIANTS)
@pytest.mark.parametrize("reciprocal", [True, False])
def test_head_and_tail_scores_match_reference_formula(name, options, reciprocal):
    if MODELS[name].needs_reciprocal and not reciprocal:
        with pytest.raises(InputError, match="reciprocal=true"):
            create_untrained_model(name, reciprocal=False)
        return
    _, holdout, embedding = create_untrained_model(name, reciprocal=reciprocal, **options)
    entity_count, relation_count = len(holdout.graph.entities), len(holdout.graph.relations)
    directed_relation_ids = np.arange(2 * relation_count + 3) % (2 * relation_count)
    anchors = np.arange(len(directed_relation_ids)) * 3 % entity_count

    def compute_reference_score(anchor, directed_relation_id, answer):
        if not reciprocal and directed_relation_id >= relation_count:
            anchor, directed_relation_id, answer = (
                answer,
                directed_relation_id - relation_count,
                anchor,
            )
        h, t = get_rows(embedding, "entity", anchor), get_rows(embedding, "entity", answer)
        return getattr(formulas, f"score_{name}")(
            h, get_rows(embedding, "relation", directed_relation_id), t, embedding.model
        )

    queries = list(zip(anchors, directed_relation_ids, strict=True))
    expected = np.array(
        [[compute_reference_score(*query, e) for e in range(entity_count)] for query in queries]
    )
    assert score_all_entities(embedding, anchors, directed_relation_ids) == pytest.approx(
        expected, abs=3e-3, rel=1e-4
    )
    answers = (anchors * 7 + 1) % entity_count
    expected_pairs = expected[np.arange(len(answers)), answers]
    assert embedding.score(anchors, directed_relation_ids, answers) == pytest.approx(
        expected_pairs, abs=1e-4, rel=1e-4
    )


@parametrize_variants(ALL_VARIANTS)
def test_scores_are_independent_of_block_size(name, options, monkeypatch):
    _, _, embedding = create_untrained_model(name, **options)
    anchors, directed_relation_ids = np.arange(30), np.arange(30) % 8
    expected = score_all_entities(embedding, anchors, directed_relation_ids)
    monkeypatch.setattr(embeddings, "BLOCK_QUERIES", (1, 3))
    monkeypatch.setattr(embeddings, "CHUNK_FLOATS", 100)
    assert score_all_entities(embedding, anchors, directed_relation_ids) == pytest.approx(
        expected, abs=3e-3, rel=1e-4
    )


def get_pretraining_settings(name, epochs, **settings):
    """Return settings that shorten the model's default pretraining, if any, to `epochs`."""
    defaults = TrainingPlan.from_user_settings(
        name, create_holdout(), get_required_settings(name) | settings
    ).settings
    return {key: epochs for key in ("transe_start", "product_start") if defaults[key]}


def needs_leaked_triples(name, options):
    # UM and linear SME cannot distinguish a town from a country, and the Inverse Model can answer
    # only the test triples that an inverse triple leaks.
    return name in ("um", "inverse") or options.get("bilinear") is False


@pytest.fixture(scope="module", params=TRAINED_VARIANTS, ids=format_variant)
def trained_variant(request):
    """The name, options and trained predictor of each variant, shared by the tests below."""
    name, options = request.param
    settings = (
        {"epochs": 8, "dim": 36 if "height" in options else 32}
        | {"calibrate": name in CALIBRATED_MODELS}
        | get_required_settings(name)
        | options
    )
    settings |= get_pretraining_settings(name, 8, **options)
    triples = make_town_triples()
    source = split_ignoring_inverses(triples) if needs_leaked_triples(name, options) else triples
    return name, options, kgdb.train(source, name, **settings)


def test_trained_model_beats_popularity(trained_variant):
    name, options, model = trained_variant
    if needs_leaked_triples(name, options):
        assert model.evaluate(relation="knows")["mrr"] > 0.2
    else:
        assert model.evaluate()["beats_popularity"]


def test_save_and_open_preserve_metrics_and_predictions(trained_variant, tmp_path):
    _, _, model = trained_variant
    model.save(tmp_path / "model")
    reloaded = kgdb.open(tmp_path / "model")
    assert reloaded.evaluate() == model.evaluate()
    assert reloaded.discover(20).equals(model.discover(20))


@pytest.mark.parametrize("name", MODELS)
def test_paper_recipe_updates_tables_and_satisfies_constraints(name):
    settings = get_pretraining_settings(name, 1, recipe="paper") | get_required_settings(name)
    model = kgdb.train(
        make_town_triples(), name, recipe="paper", epochs=1, dim=16, calibrate=False, **settings
    )
    embedding = model.trained_model.serving_scorer.embedding
    initial_tables = model.trained_model.plan.create_embedding(model.graph, CPU).tables
    assert model.settings["recipe"] == "paper"
    for key, spec in embedding.table_specs.items():
        table = embedding.tables[key]
        assert table.isfinite().all(), key
        if key in ("entity", "relation"):
            assert not table.equal(initial_tables[key]), key
        assert not spec.constrain or np.allclose(spec.constrain(table), table, atol=1e-5), key
    assert np.isfinite(score_all_entities(embedding, range(8), range(8))).all()


@parametrize_variants(FORMULA_VARIANTS + CONTEXTUAL_VARIANTS[2:])
def test_per_query_negatives_update_every_parameter(name, options):
    plan, holdout, embedding = create_untrained_model(
        name, **options, loss="logistic", typed=0.5, n3=0, l2=0
    )
    before = copy_parameters(embedding)
    Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"), holdout.train_index, epochs=1
    )
    for key, tensor in embedding.state_dict().items():
        if key != "network.orders" and (
            key not in embedding.table_specs or embedding.table_specs[key].rate
        ):
            assert not tensor.equal(before[key]), key


@pytest.mark.thorough
def test_every_model_publishes(local_database):
    for name in MODELS:
        model = kgdb.train(
            make_town_triples(60),
            name,
            epochs=1,
            dim=8,
            **get_required_settings(name),
        )
        report = model.publish(n=5)
        assert (report.links, report.vectors) == (
            5,
            0 if name in ("inverse", "rules") else len(model.entities),
        )


@pytest.mark.parametrize("settings", [{"loss": "1-n"}, {"negatives": 0}, {"shared": True}])
def test_defaults_allow_shared_negatives_for_every_model(settings):
    for name in MODELS.keys() - {"inverse", "rules"}:
        recipe = TrainingPlan.from_user_settings(name, create_holdout(), settings).hyperparameters
        assert recipe.shared, name
        assert recipe.negatives == 0 or recipe.negatives >= 16, name


def test_model_lookup_suggests_similar_names():
    with pytest.raises(InputError, match="Did you mean 'complex'"):
        get_model_class("complx")


def test_register_rejects_duplicate_name():
    with pytest.raises(InputError, match="exists already"):
        register(type("TransE", (Model,), {}))
