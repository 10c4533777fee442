import pytest

from kgdb import models
from kgdb.comparison import runs


@pytest.fixture
def trained_models(monkeypatch):
    """Record the name of each model that is trained, in order."""
    names, train = [], runs.train

    def record_and_train(graph, model, **settings):
        names.append(model)
        return train(graph, model, **settings)

    monkeypatch.setattr(runs, "train", record_and_train)
    return names


@pytest.fixture
def faulty_model(monkeypatch):
    """Register the model `faulty`: DistMult, which raises its `fault` in training if one is set."""

    class Faulty(models.get_model_class("distmult")):
        fault = RuntimeError("out of <b>luck</b>")

        def query(self, anchor, rel, side):
            if self.fault:
                raise self.fault
            return super().query(anchor, rel, side)

    monkeypatch.setitem(models.MODELS, "faulty", Faulty)
    return Faulty
