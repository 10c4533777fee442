"""Trains a graph encoder through rounds of steps on the entity table that it produces.

A round encodes the entities that its batches use, and the steps then update those rows as for any
model. The rows' displacement is backpropagated through the encoder as a gradient. With one step per
round, the displacement is the unscaled gradient, so this is exact backpropagation.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.optim import SGD, Adagrad, Adam, SparseAdam

from kgdb.config import Hyperparameters
from kgdb.encoders.subgraphs import EdgeSampler
from kgdb.graph.triple_index import IdArray
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training.batch_sampling import TrainingBatch

SPARSE_OPTIMIZERS = {"sgd": SGD, "adagrad": Adagrad, "adam": SparseAdam}
# A relation's weight is one scalar that starts at zero, whereas a matrix sums many updates.
RELATION_WEIGHT_LR_SCALE = 30


class EncoderTrainer:
    """Optimizes the encoder of an `EmbeddingModel`.

    Attributes:
        optimizers: One for the encoder's layers, and a sparse one for its input embeddings.
    """

    def __init__(self, embedding: EmbeddingModel, hyperparameters: Hyperparameters) -> None:
        assert embedding.encoder
        self._embedding, self._encoder = embedding, embedding.encoder
        self._encoding = encoding = self._encoder.encoding
        inputs = self._encoder.inputs.parameters()
        lr_scale = 1 if encoding.is_exact else RELATION_WEIGHT_LR_SCALE
        groups = [
            {
                "params": weights,
                "lr": encoding.encoder_lr * (lr_scale if name.endswith(".alpha") else 1),
            }
            for name, weights in self._encoder.named_parameters()
            if not name.startswith("inputs")
        ]
        self.optimizers = [
            Adam(groups, fused=True),
            SPARSE_OPTIMIZERS[hyperparameters.optimiser](inputs, hyperparameters.lr)
            if encoding.is_exact
            else SGD(inputs, 1.0),
        ]

    def wrap_batches(
        self, batches: Iterable[TrainingBatch], rng: np.random.Generator
    ) -> Iterator[TrainingBatch]:
        """Encode before each round of `encode_every` batches, and update the encoder after it.

        Args:
            batches: The batches to train on.
            rng: Samples neighbors and edge dropout.

        Yields:
            Each batch, while the entity table holds the encoded rows of its entities. The caller
            must run a training step on it before taking the next.
        """
        batches, table = iter(batches), self._embedding.tables["entity"]
        while round_batches := list(islice(batches, self._encoding.encode_every)):
            ids, rows = self._encode_entities(round_batches, rng)
            index = self._embedding.to_tensor(ids)
            table[index] = rows.detach()
            yield from round_batches
            torch.autograd.backward(rows, rows.detach() - table[index])
            for optimizer in self.optimizers:
                with torch.sparse.check_sparse_tensor_invariants(False):
                    optimizer.step()
                optimizer.zero_grad()

    def _encode_entities(
        self, batches: list[TrainingBatch], rng: np.random.Generator
    ) -> tuple[IdArray, Tensor]:
        """Return the distinct entities of `batches` and their differentiable encodings."""
        encoding, graph = self._encoding, self._encoder.subgraph_extractor
        anchors, answers, negatives = (
            torch.cat([getattr(batch, field).ravel() for batch in batches]).cpu().numpy()
            for field in ("anchors", "answers", "negatives")
        )
        ids = np.unique(np.concatenate([anchors, answers, negatives]))
        hidden_edges = graph.find_edges_between(anchors, answers) if encoding.hide_targets else None
        subgraph = graph.extract_subgraph(
            ids,
            encoding.encoder_layers,
            EdgeSampler(rng, encoding.neighbours, encoding.edge_dropout, hidden_edges),
        )
        rows = self._encoder.train()(subgraph.to(self._embedding.device))[: len(ids)]
        return ids, self._embedding.apply_entity_constraint(rows)
