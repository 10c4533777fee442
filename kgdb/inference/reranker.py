"""A small network that orders each shortlist, and its training on held-out triples."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim.adamw import adamw

from kgdb.graph import Triples
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_index import IdArray, TripleIndex
from kgdb.inference.features.base import FeatureBlock, validate_state_dict
from kgdb.inference.features.embeddings import BASE_FEATURE
from kgdb.inference.shortlists import ShortlistBuilder
from kgdb.training.trainer import use_torch_seed
from kgdb.utils import device

HIDDEN_DIM, BATCH_SIZE, EPOCHS, LEARNING_RATE, WEIGHT_DECAY = 64, 64, 8, 5e-3, 0.05
# The probability of training a query without its relation's parameters, so that the network also
# serves rare and new relations.
RELATION_DROPOUT = 0.2
MIN_SHORTLISTS_PER_RELATION = 10
# The loss is (1 - p ** q) / q, which weights unrankable answers less than -log(p) does.
LOSS_EXPONENT = 0.3
MASKED_LOGIT = -1e4
CPU = torch.device("cpu")
# The name under which each attribute of `Reranker` is saved.
_STORED_NAMES = {
    "feature_means": "centre",
    "feature_scales": "scale",
    "input_layer": "first",
    "hidden_layer": "second",
    "context_layer": "rivals",
    "output_layer": "last",
    "relation_parameters": "by_direction",
    "fold_bias": "cross_fitted",
}


class Reranker(nn.Module):
    """Adds a learned correction to the first embedding's log-softmax over a shortlist.

    Args:
        feature_names: Its input features, which must include `BASE_FEATURE`.
        directed_relation_count: Twice the number of relations.
    """

    feature_means: Tensor
    feature_scales: Tensor

    def __init__(self, feature_names: tuple[str, ...], directed_relation_count: int) -> None:
        super().__init__()
        self.feature_names, self._base_column = feature_names, feature_names.index(BASE_FEATURE)
        width = len(feature_names)
        self.register_buffer("feature_means", torch.zeros(width))
        self.register_buffer("feature_scales", torch.ones(width))
        self.input_layer = nn.Linear(width, HIDDEN_DIM)
        self.hidden_layer = nn.Linear(HIDDEN_DIM, HIDDEN_DIM // 2)
        self.context_layer = nn.Linear(HIDDEN_DIM, HIDDEN_DIM // 2)
        self.output_layer = nn.Linear(HIDDEN_DIM // 2, 1)
        # Per directed relation: gains and biases of the input layer, and linear feature weights.
        self.relation_parameters = nn.Parameter(
            torch.zeros(directed_relation_count, 2 * HIDDEN_DIM + width)
        )
        # Triples held out of the training split may be distributed unlike the validation split.
        self.fold_bias = nn.Parameter(torch.zeros(HIDDEN_DIM))
        nn.init.zeros_(self.output_layer.weight)

    @classmethod
    def from_stored_weights(
        cls,
        weights: Mapping[str, Tensor],
        feature_names: tuple[str, ...],
        directed_relation_count: int,
    ) -> Self:
        """Restore the result of `export_weights`. Raises `ValueError` if it does not fit."""
        with torch.device("meta"):
            reranker = cls(feature_names, directed_relation_count).eval()
        expected = reranker.export_weights()
        validate_state_dict(expected, weights)
        if unexpected := weights.keys() - expected.keys():
            raise ValueError(f"the reranker has unexpected weights {sorted(unexpected)}")
        state = {key: weights[_get_stored_key(key)] for key in reranker.state_dict()}
        reranker.load_state_dict(state, assign=True)
        return reranker

    def export_weights(self) -> dict[str, Tensor]:
        """Return the state dict under its stored keys."""
        return {_get_stored_key(key): tensor for key, tensor in self.state_dict().items()}

    def remap_relations(self, id_mapping: IdMapping) -> Self:
        """Return a copy for a changed graph. New relations get zeros, which is the generic row."""
        old_rows, new_ids = self.relation_parameters.detach(), id_mapping.directed_relation_ids
        rows = old_rows.new_zeros(2 * len(id_mapping.target_graph.relations), old_rows.shape[1])
        retained = np.flatnonzero(new_ids >= 0)
        rows[new_ids[retained]] = old_rows[retained]
        reranker = copy.deepcopy(self)
        reranker.relation_parameters = nn.Parameter(rows, requires_grad=False)
        return reranker

    def standardize_features(self, features: FeatureBlock) -> Tensor:
        """Select this network's features by name, and scale them to zero mean and unit variance."""
        selected = features.select_features(self.feature_names)
        return (selected - self.feature_means).mul_(self.feature_scales)

    def forward(
        self,
        features: Tensor,
        is_padding: Tensor,
        directed_relation_ids: Tensor,
        fold_flags: Tensor | None = None,
    ) -> Tensor:
        """Score the candidates.

        Args:
            features: From `standardize_features`, shape (queries, candidates, features).
            is_padding: Shape (queries, candidates).
            directed_relation_ids: Shape (queries,).
            fold_flags: 1 for the queries of a cross-fitting fold, else 0, shape (queries,).

        Returns:
            Logits, shape (queries, candidates).
        """
        rows = self.relation_parameters[directed_relation_ids]
        if self.training:
            rows = rows * (torch.rand(len(rows), 1) > RELATION_DROPOUT)
        gain, bias, weights = rows[:, None].split([HIDDEN_DIM, HIDDEN_DIM, features.shape[2]], 2)
        if fold_flags is not None:
            bias = bias + fold_flags[:, None, None] * self.fold_bias
        hidden = self.input_layer(features)
        hidden = torch.addcmul(bias.to(hidden), hidden, (1 + gain).to(hidden)).relu_()
        base = features[..., self._base_column].float() / self.feature_scales[self._base_column]
        base = base.masked_fill(is_padding, MASKED_LOGIT)
        context = self.context_layer((base / 2).softmax(1)[:, None] @ hidden)
        deep: Tensor = self.output_layer((self.hidden_layer(hidden) + context).relu_())
        return torch.add(deep.float(), (features @ weights.mT).float(), alpha=0.3)[..., 0] + base


def _get_stored_key(key: str) -> str:
    """Translate a state dict key to its name in saved models."""
    attribute, separator, suffix = key.partition(".")
    return _STORED_NAMES[attribute] + separator + suffix


@dataclass(frozen=True)
class RerankerExamples:
    """Shortlists that contain a held-out answer.

    Attributes:
        feature_names: The last axis of `features`.
        features: float16, shape (queries, candidates, features).
        is_padding: Shape (queries, candidates).
        directed_relation_ids: Shape (queries,).
        fold_flags: 1 where the triples were held out of the training split, shape (queries,).
        is_answer: Shape (queries, candidates).
    """

    feature_names: tuple[str, ...]
    features: Tensor
    is_padding: Tensor
    directed_relation_ids: Tensor
    fold_flags: Tensor
    is_answer: Tensor

    @classmethod
    def from_triples(cls, builder: ShortlistBuilder, triples: Triples, *, is_fold: bool) -> Self:
        """Build the shortlists of both queries of `triples`, which `builder` must not know.

        Shortlists without an answer are dropped. `is_fold` is stored with each example: whether
        `triples` are a fold of the training triples.
        """
        held_out = TripleIndex(builder.rule_set.graph, triples)
        anchors, relation_ids, _ = held_out.distinct_queries.T
        batches = []
        for rows, shortlists in builder.iter_shortlists(anchors, relation_ids):
            candidates = shortlists.candidates
            is_answer = held_out.contains(anchors[rows, None], relation_ids[rows, None], candidates)
            is_answer = is_answer & (candidates >= 0)
            batch = cls(
                shortlists.features.names,
                shortlists.features.values.half(),
                torch.from_numpy(candidates < 0),
                torch.from_numpy(relation_ids[rows].astype(np.int64)),
                torch.full((len(rows),), float(is_fold)),
                torch.from_numpy(is_answer),
            )
            batches.append(batch[np.flatnonzero(is_answer.any(1))])
        return cls.concatenate(batches)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join examples that have the same feature names."""
        columns = zip(*(part._tensors for part in parts), strict=True)
        return cls(parts[0].feature_names, *map(torch.cat, columns))

    @property
    def _tensors(self) -> tuple[Tensor, ...]:
        """The features, padding mask, relation ids, fold flags and answer mask, in this order."""
        masks = self.is_padding, self.directed_relation_ids, self.fold_flags, self.is_answer
        return self.features, *masks

    @property
    def named_features(self) -> FeatureBlock:
        return FeatureBlock(self.feature_names, self.features)

    def __len__(self) -> int:
        return len(self.directed_relation_ids)

    def __getitem__(self, rows: IdArray | Tensor) -> Self:
        return type(self)(self.feature_names, *(tensor[rows] for tensor in self._tensors))

    def align_features(self, reference: Self, names: tuple[str, ...]) -> Self:
        """Return a copy whose named features have the mean and deviation of `reference`'s."""
        (deviation, mean), (reference_deviation, reference_mean) = (
            torch.std_mean(part.named_features.select_features(names)[~part.is_padding].float(), 0)
            for part in (self, reference)
        )
        scale = (reference_deviation + 1e-3) / (deviation + 1e-3)
        aligned = (self.named_features.select_features(names) - mean) * scale + reference_mean
        columns = torch.tensor([*map(self.feature_names.index, names)])
        return replace(self, features=self.features.index_copy(2, columns, aligned.half()))

    def compute_logits(self, reranker: Reranker | None) -> Tensor:
        """Return logits of shape (queries, candidates): the first embedding's, with None."""
        if reranker is None:
            base = self.features[..., self.feature_names.index(BASE_FEATURE)]
            return base.float().masked_fill(self.is_padding, MASKED_LOGIT)
        features = reranker.standardize_features(self.named_features)
        return reranker.forward(
            features, self.is_padding, self.directed_relation_ids, self.fold_flags
        )

    def compute_losses(self, logits: Tensor) -> Tensor:
        """Return each answer's loss against its query's wrong candidates, shape (answers,)."""
        negatives = logits.masked_fill(self.is_answer, MASKED_LOGIT).logsumexp(1, keepdim=True)
        margins = (negatives - logits)[self.is_answer]
        return -torch.expm1(-LOSS_EXPONENT * softplus(margins)) / LOSS_EXPONENT

    def compute_ranks(self, logits: Tensor) -> Tensor:
        """Return each answer's filtered, pessimistic rank in its shortlist, shape (answers,)."""
        rows, columns = self.is_answer.nonzero().T
        negatives = logits.masked_fill(self.is_answer, -torch.inf)[rows]
        return 1 + (negatives >= logits[rows, columns, None]).sum(1)


@torch.no_grad()
def evaluate_reranker(reranker: Reranker | None, examples: RerankerExamples) -> tuple[float, float]:
    """Return the answers' MRR within their shortlists, and their mean loss.

    With None for `reranker`, the first embedding is evaluated alone.
    """
    metrics = []
    for rows in np.array_split(np.arange(len(examples)), len(examples) // 512 + 1):
        batch = examples[rows]
        logits = batch.compute_logits(reranker)
        metrics.append(torch.stack([1 / batch.compute_ranks(logits), batch.compute_losses(logits)]))
    mrr, loss = torch.cat(metrics, 1).mean(1).tolist()
    return mrr, loss


def _create_adamw_step(parameters: list[Tensor]) -> Callable[[Tensor, float], None]:
    """Return step(loss, learning_rate). Torch's class would spend a second importing Dynamo."""
    means, squares = ([torch.zeros_like(tensor) for tensor in parameters] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in parameters]
    options: dict[str, Any] = {
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-8,
        "amsgrad": False,
        "maximize": False,
        "weight_decay": WEIGHT_DECAY,
    }

    @torch.no_grad()
    def apply_step(loss: Tensor, learning_rate: float) -> None:
        """Backpropagate `loss`, and apply one fused AdamW update."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, parameters)]
        state = parameters, gradients, means, squares
        adamw(*state, [], step_counts, fused=True, lr=learning_rate, **options)

    return apply_step


def fit_reranker(
    examples: RerankerExamples,
    feature_names: tuple[str, ...],
    directed_relation_count: int,
    seed: int,
    seconds: float = math.inf,
) -> Reranker:
    """Train a reranker. The learning rate decays to 0 as the steps or the seconds run out.

    Args:
        examples: The training shortlists.
        feature_names: The features of `examples` to use.
        directed_relation_count: Twice the number of relations.
        seed: Seeds initialization, shuffling and dropout.
        seconds: The time limit.

    Returns:
        The frozen network, in evaluation mode.
    """
    with use_torch_seed(seed, CPU), torch.enable_grad():
        # Only frequent relations get their own parameters. The others share row 0, which is zero.
        is_frequent = examples.directed_relation_ids.bincount() >= MIN_SHORTLISTS_PER_RELATION
        frequent_ids = is_frequent.nonzero()[:, 0]
        rows = torch.zeros(directed_relation_count, dtype=torch.int64)
        rows[frequent_ids] = torch.arange(1, len(frequent_ids) + 1)
        examples = replace(examples, directed_relation_ids=rows[examples.directed_relation_ids])
        reranker, start_time = Reranker(feature_names, len(frequent_ids) + 1), monotonic()
        sample = examples[np.arange(0, len(examples), len(examples) // 2000 + 1)]
        features = sample.named_features.select_features(feature_names)[~sample.is_padding].float()
        reranker.feature_means = features.mean(0)
        # The floor bounds the effect of a feature that was constant during training.
        reranker.feature_scales = 1 / features.std(0, correction=0).clamp(min=0.05)
        apply_step = _create_adamw_step(list(reranker.parameters()))
        order = np.concatenate([torch.randperm(len(examples)).numpy() for _ in range(EPOCHS)])
        batches = np.array_split(order, len(order) // BATCH_SIZE + 1)
        for step, indices in enumerate(batches):
            fraction = max((step + 0.5) / len(batches), (monotonic() - start_time) / seconds)
            if fraction >= 1:
                break
            batch = examples[indices]
            with torch.autocast("cpu", enabled=device.has_fast_bfloat16(CPU)):
                logits = batch.compute_logits(reranker)
            learning_rate = LEARNING_RATE * min(10 * fraction, (1 - fraction) / 0.9)
            apply_step(batch.compute_losses(logits).sum() / BATCH_SIZE, learning_rate)
            reranker.relation_parameters.data[0] = 0
    reranker.relation_parameters = nn.Parameter(reranker.relation_parameters.data[rows])
    return reranker.eval().requires_grad_(False)
