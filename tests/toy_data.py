"""Small graphs and untrained models for tests."""

import numpy as np
import polars as pl
import torch

import kgdb
from kgdb.graph import SPLITS
from kgdb.graph.holdout import Holdout
from kgdb.serialization import model_directories
from kgdb.training.plan import TrainingPlan

CPU = torch.device("cpu")
# Each has the same kinds of state as a model that is not listed, and differs in its score function.
SIMILAR_MODELS = {
    *("capse", "convtranse", "hole", "interacte", "manifolde", "nam", "ntn"),
    *("rescal", "se", "transd", "transf", "transh", "transr", "um"),
}


def make_town_triples(person_count=120, seed=0):
    """Return sorted name triples about people in 12 towns and 4 countries.

    Each person `lives_in` a town, is `citizen_of` the country that the town is `part_of`, and
    symmetrically `knows` others in that town.
    """
    rng = np.random.default_rng(seed)
    triples = [(f"town{t}", "part_of", f"country{t % 4}") for t in range(12)]
    for person in range(person_count):
        town, name = person % 12, f"{person:03}"
        triples += [(name, "lives_in", f"town{town}"), (name, "citizen_of", f"country{town % 4}")]
        residents = range(town, person_count, 12)
        for other in rng.choice(residents, min(2, person_count // 12), replace=False):
            if other != person:
                triples += [(name, "knows", f"{other:03}"), (f"{other:03}", "knows", name)]
    return sorted(set(triples))


def split_ignoring_inverses(triples):
    """Return a frame with random splits, in which inverse triples leak the held-out ones."""
    splits = np.random.default_rng(0).choice(SPLITS, len(triples), p=[0.9, 0.05, 0.05])
    frame = pl.DataFrame(triples, ["head", "relation", "tail"], orient="row")
    return frame.with_columns(split=splits)


def get_required_settings(model):
    """Return the settings that `model` requires to train on `make_town_triples`."""
    return {"instance_of": "lives_in", "subclass_of": "part_of"} if model == "transc" else {}


def create_untrained_model(model, triples=None, **settings):
    """Return a plan, its holdout and an embedding with seeded noise in all its parameters."""
    holdout = Holdout.from_graph(kgdb.load(triples or make_town_triples(36)), 0, None)
    plan = TrainingPlan.from_user_settings(
        model, holdout, {"dim": 12, "bfloat16": False} | get_required_settings(model) | settings
    )
    embedding = plan.create_embedding(holdout.graph, CPU)
    generator = torch.Generator().manual_seed(1)
    for name, table in embedding.tables.items():
        spec = embedding.table_specs[name]
        if spec.rate:
            table.add_(0.4 * torch.randn(table.shape, generator=generator))
            table.copy_(spec.constrain(table) if spec.constrain else table)
    unconstrained_tables = [
        embedding.tables[name]
        for name, spec in embedding.table_specs.items()
        if spec.rate and not spec.constrain
    ]
    embedding.set_known_triples(holdout.train_index)
    with torch.no_grad():
        embedding.model.prepare(embedding.context, warm=True)
        embedding.model.after_epoch(embedding.context, 99, np.random.default_rng(0))
        for tensor in [*embedding.model.parameters(), *unconstrained_tables]:
            tensor.add_(0.05 * torch.randn(tensor.shape, generator=generator))
    return plan, holdout, embedding


def score_all_entities(scorer, anchors, directed_relation_ids):
    """Return the scores of all entities for each query, shape (num_queries, num_entities)."""
    rows = {}
    for batch, scores in scorer.scan_entities(
        np.asarray(anchors), np.asarray(directed_relation_ids)
    ):
        rows.update(zip(batch.tolist(), scores.numpy().copy(), strict=True))
    return np.stack([rows[i] for i in range(len(anchors))])


def read_saved_files(directory):
    """Return the manifest of a saved model and the bytes of its files, by name."""
    return model_directories.read_model_files(
        directory,
        lambda manifest, files: (manifest, {name: files[name].read_bytes() for name in files}),
    )
