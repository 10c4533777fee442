from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kgdb.graph.triple_index import add_inverse_triples
from kgdb.models import MODELS
from kgdb.scoring.ranking import compute_ranks
from kgdb.training.answer_lookup import create_answer_lookup
from kgdb.training.batch_sampling import BatchSampler
from kgdb.training.negative_sampling import MAX_ATTEMPTS
from kgdb.training.state import copy_parameters
from kgdb.training.step import TrainingStep
from kgdb.training.trainer import Trainer, use_torch_seed
from tests.toy_data import CPU, create_untrained_model
from tests.training.test_trainer import TRAINING_VARIANTS

aten = torch.ops.aten
# PTransE's path loss searches the graph on the host for each batch.
HOST_SYNC_MODELS = {"ptranse"}


class HostSyncRecorder(TorchDispatchMode):
    """Record the operators that copy between host and device or block the host."""

    def __enter__(self):
        self.operators = []
        super().__enter__()
        return self.operators

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        inputs = [value for value in tree_leaves(arguments) if torch.is_tensor(value)]
        outputs = [value for value in tree_leaves(result) if torch.is_tensor(value)]
        packet, synchronizes = (
            operator.overloadpacket,
            torch.Tag.data_dependent_output in operator.tags,
        )
        if packet in (aten.index, aten.index_put, aten.index_put_):
            synchronizes = any(
                index.dtype == torch.bool for index in arguments[1] if index is not None
            )
        elif packet is not aten.one_hot:
            synchronizes |= (
                torch.Tag.dynamic_output_shape in operator.tags or packet is aten.lift_fresh
            )
        transfers = any(value.is_cpu for value in outputs + [x for x in inputs if x.ndim])
        if (synchronizes or transfers) and not all(value.is_cpu for value in inputs + outputs):
            self.operators.append(str(operator))
        return result


def copy_to_device(model_device, plan, holdout, embedding):
    copy = plan.create_embedding(holdout.graph, model_device)
    copy.set_known_triples(holdout.train_index)
    copy.load_state_dict(embedding.state_dict())
    return copy


def move_batch(batch, known_index, model_device):
    fields = tree_map(lambda x: x.to(model_device) if torch.is_tensor(x) else x, vars(batch))
    return replace(
        batch, **fields | {"answer_lookup": create_answer_lookup(known_index, model_device)}
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in MODELS), *(("complex", variant) for variant in TRAINING_VARIANTS)],
    ids=str,
)
def test_step_and_ranks_match_cpu_without_host_sync(model_device, name, settings):
    plan, holdout, cpu_embedding = create_untrained_model(name, **settings)
    gpu_embedding, known_index = (
        copy_to_device(model_device, plan, holdout, cpu_embedding),
        holdout.train_index,
    )
    for embedding in (cpu_embedding, gpu_embedding):
        if embedding.encoder:
            embedding.encoder.set_known_triples(known_index)
    queries = add_inverse_triples(holdout.graph.get_triples("test")[:4], known_index.relation_count)
    ranks = [
        compute_ranks(embedding, queries, holdout.full_index)[1]
        for embedding in (cpu_embedding, gpu_embedding)
    ]
    np.testing.assert_array_equal(ranks[0].realistic, ranks[1].realistic)
    if not cpu_embedding.parameter_count:
        return

    # Adagrad's first step is a gradient's sign, which would magnify rounding near zero.
    hyperparameters = plan.hyperparameters.model_copy(
        update={"optimiser": "sgd", "lr": 0.01, "dropout": 0}
    )
    batch = next(
        BatchSampler(
            cpu_embedding, holdout.graph.get_triples("train"), known_index, hyperparameters, 0
        ).iter_batches(0)
    )
    initial_parameters = copy_parameters(cpu_embedding)
    for embedding in (cpu_embedding, gpu_embedding):
        with use_torch_seed(0, CPU):
            TrainingStep(embedding, hyperparameters).step(
                move_batch(batch, known_index, embedding.device)
            )
    for table, rows in cpu_embedding.tables.items():
        # The CPU distance kernels skip the pairs with the smallest weights.
        tolerance = 0.02 * float((rows - initial_parameters[table]).abs().max()) + 1e-6
        torch.testing.assert_close(gpu_embedding.tables[table].cpu(), rows, atol=tolerance, rtol=0)

    training_step, batch = (
        TrainingStep(gpu_embedding, plan.hyperparameters),
        move_batch(batch, known_index, model_device),
    )
    gpu_embedding.model.train()
    training_step.step(batch)
    with HostSyncRecorder() as host_syncs:
        training_step.step(batch)
    assert bool(host_syncs) == (name in HOST_SYNC_MODELS), host_syncs


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("complex", {"thin": True}),
        ("complex", {"loss": "1-n"}),
        ("transh", {"reciprocal": False, "sampling": "bern"}),
        ("transe", {"typed": 0.5, "negatives": 2}),
    ],
    ids=str,
)
def test_host_sync_count_does_not_grow_with_step_count(model_device, name, settings):
    plan, holdout, cpu_embedding = create_untrained_model(name, **settings)
    embedding, counts = copy_to_device(model_device, plan, holdout, cpu_embedding), []
    for batch in (999, 12):
        trainer = Trainer(embedding, plan.hyperparameters.model_copy(update={"batch": batch}), 0)
        with HostSyncRecorder() as host_syncs:
            trainer.train_epochs(holdout.graph.get_triples("train"), holdout.train_index, epochs=1)
        counts.append(len(host_syncs))
    # Typed negatives are drawn again a random number of times, once for all of the 20 steps.
    assert counts[1] <= counts[0] + (MAX_ATTEMPTS if "typed" in settings else 0)
