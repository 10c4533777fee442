from itertools import count

import pytest
import torch

import kgdb
from kgdb.errors import TrainingError
from kgdb.training import state as course
from kgdb.training import trainer as training
from kgdb.training.optimizers import SparseOptimizer
from kgdb.training.run_context import BudgetClock, InterruptState, RunContext
from kgdb.training.state import copy_parameters
from kgdb.training.trainer import Trainer
from kgdb.utils import device
from tests.parallel import mark_thorough
from tests.toy_data import create_untrained_model, make_town_triples

TRAINING_VARIANTS = [
    {"negatives": 16},
    {"negatives": 0, "filtered": True},
    {"loss": "1-n", "negatives": 0},
    {"loss": "margin", "shared": False, "negatives": 1, "sampling": "bern", "filtered": True},
    {"loss": "margin", "reciprocal": False, "sampling": "unif"},
    {"loss": "logistic", "shared": False, "negatives": 8, "reciprocal": False},
    {"loss": "adversarial", "negatives": 16},
    {"relation_loss": 0.5, "reciprocal": False},
    {"optimiser": "adam", "lr": 0.02, "dropout": 0.1, "balance": 0.5},
]


def train_briefly(name, epochs=2, **settings):
    plan, holdout, embedding = create_untrained_model(name, **settings)
    Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"), holdout.train_index, epochs=epochs
    )
    return embedding.state_dict()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (name, settings) if index % 2 == parity else mark_thorough(name, settings)
        for parity, name in enumerate(["complex", "transe"])
        for index, settings in enumerate(TRAINING_VARIANTS)
    ],
    ids=str,
)
def test_every_loss_and_sampling_beats_popularity(name, settings):
    model = kgdb.train(make_town_triples(), name, epochs=12, dim=32, calibrate=False, **settings)
    assert model.evaluate()["beats_popularity"]


@pytest.mark.parametrize("settings", TRAINING_VARIANTS, ids=str)
def test_torch_fallback_matches_kernels(settings, monkeypatch):
    compiled = train_briefly("complex", **settings)
    monkeypatch.setattr(device, "supports_cpu_kernels", lambda tensor: False)
    torch.testing.assert_close(train_briefly("complex", **settings), compiled, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["sgd", "adagrad", "adam"])
def test_sparse_updates_match_torch_optimizers_and_skip_other_rows(name):
    plan, _, embedding = create_untrained_model(
        "complex", dim=20, optimiser=name, lr=0.05, n3=0.1, l2=0.02
    )
    optimizer, table = SparseOptimizer(embedding, plan.hyperparameters), embedding.tables["entity"]
    initial, dense = table.clone(), table.clone().requires_grad_()
    reference_class = {
        "sgd": torch.optim.SGD,
        "adagrad": torch.optim.Adagrad,
        "adam": torch.optim.Adam,
    }[name]
    reference = reference_class([dense], lr=0.05)
    ids, penalty_weights = torch.tensor([3, 1, 3, 7]), torch.tensor([1, 2, 0.5, 0])
    for step in range(3):
        gradient = torch.randn(4, 20, generator=torch.Generator().manual_seed(step))
        rows = dense[ids]
        cubes = rows.view(4, 10, 2).norm(dim=2).pow(3).sum(1)
        penalty = (0.1 * cubes + 0.02 * rows.square().sum(1)) @ penalty_weights
        reference.zero_grad()
        ((rows * gradient).sum() + penalty).backward()
        reference.step()
        optimizer.apply_gradients("entity", ids, penalty_weights, {"entity": gradient})
        optimizer.finish_step()
    torch.testing.assert_close(table, dense.detach())
    assert (table != initial).any(1).nonzero().flatten().tolist() == [1, 3, 7]


def test_trainer_stops_on_plateau_and_keeps_best_parameters():
    plan, holdout, embedding = create_untrained_model("complex", batch=8)
    states = []

    def validate():
        states.append(copy_parameters(embedding))
        return 0.9 if len(states) == 3 else 0.1

    history = Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"), holdout.train_index, validate=validate
    )
    assert (history.stopped_by, history.best_epoch) == ("validation", 3)
    torch.testing.assert_close(embedding.state_dict(), states[2], atol=0, rtol=0)


def test_expired_deadline_stops_within_first_epoch():
    plan, holdout, embedding = create_untrained_model("complex", batch=8)
    history = Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"), holdout.train_index, deadline=0
    )
    assert history.stopped_by == "time"
    assert 0 < history.epochs < 0.1


def test_trainer_reads_only_the_context_that_it_was_given():
    def get_stop_reason(context):
        plan, holdout, embedding = create_untrained_model("complex", batch=64)
        trainer = Trainer(embedding, plan.hyperparameters, 0, context)
        deadline = BudgetClock().get_time() + 1e6
        return trainer.train_epochs(
            holdout.known_triples, holdout.known_index, epochs=1, deadline=deadline
        ).stopped_by

    assert get_stop_reason(RunContext(interrupts=InterruptState(signal_count=1))) == "interrupt"
    assert get_stop_reason(RunContext(clock=BudgetClock(lag_seconds=-2e6))) == "time"
    assert get_stop_reason(None) == "epochs"


def test_non_finite_loss_raises_training_error():
    with pytest.raises(TrainingError, match=r"finite.* lr"):
        kgdb.train(make_town_triples(), "complex", epochs=20, optimiser="sgd", lr=1e6)


@pytest.mark.parametrize(
    ("epochs", "sub_epoch_queries", "copy_count"),
    [(1, 10**6, 0), (1, 50, 0), (2, 10**6, 2), (4, 50, 2)],
)
def test_parameters_are_copied_only_when_needed(epochs, sub_epoch_queries, copy_count, monkeypatch):
    plan, holdout, embedding = create_untrained_model("complex", batch=16)
    copies, clone = [], course.copy_parameters
    monkeypatch.setattr(training, "SUB_EPOCH_QUERIES", sub_epoch_queries)
    monkeypatch.setattr(course, clone.__name__, lambda source: copies.append(None) or clone(source))
    Trainer(embedding, plan.hyperparameters, 0).train_epochs(
        holdout.graph.get_triples("train"),
        holdout.train_index,
        epochs=epochs,
        validate=count().__next__,
    )
    assert len(copies) == copy_count


def test_validation_sees_weight_average_without_changing_training(monkeypatch):
    monkeypatch.setattr(course, "SWAP_BUFFER_FLOATS", 50)

    def get_validated_states(average):
        plan, holdout, embedding = create_untrained_model("nam", average=average)
        validated = []
        Trainer(embedding, plan.hyperparameters, 0).train_epochs(
            holdout.graph.get_triples("train"),
            holdout.train_index,
            epochs=3,
            validate=lambda: validated.append(copy_parameters(embedding)) or len(validated),
        )
        return validated

    live, averaged = get_validated_states(0), get_validated_states(1)
    mean = {name: sum(state[name] for state in live) / 3 for name in live[0]}
    torch.testing.assert_close(averaged[-1], mean)
