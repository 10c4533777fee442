"""One training step: gather the batch's rows once, differentiate only those, and update them."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph.triple_index import IdArray
from kgdb.models.base import Model, Rows, Side
from kgdb.scoring.comparators import PairwiseComparator
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.training import losses
from kgdb.training.batch_sampling import TrainingBatch
from kgdb.training.gathered_rows import GatheredRows, RowRequest
from kgdb.training.optimizers import RowOptimizer, SparseOptimizer
from kgdb.utils import device

# With more relation rows than this, the relation loss uses a sample of them.
MAX_NEGATIVE_RELATIONS = 512

# Tensors to backpropagate from, each with the loss's gradient with respect to it.
type OutputGradients = list[tuple[Tensor, Tensor]]


class TrainingStep:
    """Runs the forward pass, the loss, the backward pass and the update for one batch at a time."""

    def __init__(
        self,
        embedding: EmbeddingModel,
        hyperparameters: Hyperparameters,
        optimizer: RowOptimizer | None = None,
    ) -> None:
        """Train `embedding` in place with `optimizer`, by default a new `SparseOptimizer`."""
        self._embedding, self._hyperparameters = embedding, hyperparameters
        self._model = embedding.model
        self._comparator = PairwiseComparator(hyperparameters.bfloat16)
        self._optimizer = optimizer or SparseOptimizer(embedding, hyperparameters)

    def step(self, batch: TrainingBatch) -> Tensor:
        """Train on `batch`. Returns a scalar that is finite if the loss is, but is not the loss."""
        embedding, query_weights = self._embedding, batch.weights
        negatives = batch.negatives.reshape(
            1 if self._hyperparameters.shared else len(query_weights), -1
        )
        entity_requests: list[RowRequest] = [
            (batch.anchors, query_weights),
            (batch.answers, query_weights),
            (negatives, None),
        ]
        rows = self._get_relation_rows(batch.directed_relation_ids)
        relation_request = (
            (rows[:, :1], query_weights.sum(1))
            if embedding.groups_by_relation
            else (rows, query_weights)
        )
        negative_relation_ids = self._sample_negative_relations()
        entities = GatheredRows(embedding, "entity", entity_requests)
        relations = GatheredRows(
            embedding,
            "relation",
            [relation_request, *((ids, None) for ids in negative_relation_ids)],
        )
        (anchor, answer, negative), (relation, *negative_relations) = entities, relations

        weights = query_weights.flatten()
        outputs = self._compute_entity_loss(batch, anchor, relation, answer, negative, weights)
        if negative_relations:
            pair = (anchor, answer) if batch.side is Side.TAIL else (answer, anchor)
            outputs += self._compute_relation_loss(
                pair, relation, rows, negative_relations[0], negative_relation_ids[0], weights
            )
        if (penalty := self._model.penalty(anchor, relation, answer, batch.side)) is not None:
            outputs.append((penalty.expand(query_weights.shape).flatten(), weights))
        tensors, gradients = zip(*outputs, strict=True)
        torch.autograd.backward(tensors, gradients)
        entities.apply_gradients(self._optimizer)
        relations.apply_gradients(self._optimizer)
        self._apply_relation_penalty(batch)
        self._optimizer.finish_step()
        positive_scores, positive_gradients = outputs[0]
        return positive_scores.detach() @ positive_gradients

    def unlearn_triples(self, side: Side, queries: IdArray, negatives: IdArray) -> None:
        """Lower the score of each query's answer, in proportion to its softmax probability.

        Args:
            side: The side of all the queries.
            queries: Rows of (anchor, directed relation id, answer), shape (groups, members, 3).
            negatives: The other entities in the softmax, shape (groups, members, n).
        """
        embedding, model = self._embedding, self._model
        anchors, directed_relation_ids, answers = embedding.to_tensor(queries).long().unbind(-1)
        candidate_ids = torch.cat([answers[..., None], embedding.to_tensor(negatives)], -1).flatten(
            1
        )
        entities = GatheredRows(embedding, "entity", [(anchors, None), (candidate_ids, None)])
        relations = GatheredRows(
            embedding, "relation", [(self._get_relation_rows(directed_relation_ids), None)]
        )
        (anchor, candidate_rows), (relation,) = entities, relations
        query = model.query(anchor, relation, side)
        candidates = model.candidates(candidate_rows, relation, side)
        scores = (
            embedding.compare_per_query(query, candidates, anchors.shape[1], PairwiseComparator())
            * self._hyperparameters.scale
        )
        scores[..., 0].backward(scores.detach().softmax(-1)[..., 0])
        entities.apply_gradients(self._optimizer)
        relations.apply_gradients(self._optimizer)
        self._optimizer.finish_step()

    def _get_relation_rows(self, directed_relation_ids: Tensor) -> Tensor:
        """Map directed relation ids to table rows. Inverses share a row unless `reciprocal`."""
        embedding = self._embedding
        if embedding.reciprocal:
            return directed_relation_ids
        return directed_relation_ids % embedding.relation_row_count

    def _compute_entity_loss(
        self,
        batch: TrainingBatch,
        anchor: Rows,
        relation: Rows,
        answer: Rows,
        negative: Rows,
        weights: Tensor,
    ) -> OutputGradients:
        """Score the answers and the negatives, and return (scores, loss gradients) for each."""
        model, hyperparameters, side = self._model, self._hyperparameters, batch.side
        with self._get_autocast_context():
            query = model.query(self._apply_dropout(anchor), relation, side)

        def score_per_query(entity: Rows) -> Tensor:
            candidates = model.candidates(entity, relation, side)
            return self._embedding.compare_per_query(
                query, candidates, batch.anchors.shape[1], self._comparator
            )

        positive_scores = score_per_query(answer).flatten()
        if hyperparameters.shared:
            scores = model.compare(
                query, model.candidates(negative, relation, side), self._comparator
            )
        else:
            scores = score_per_query(negative)
        scores = scores.flatten(0, 1)
        if hyperparameters.scale != 1:
            positive_scores = positive_scores * hyperparameters.scale
            scores = scores * hyperparameters.scale
        if (margins := model.relation_margins(relation, hyperparameters.margin)) is not None:
            # The losses use the global margin, so add each relation's difference to the scores.
            margin_offsets = margins.expand(batch.anchors.shape).flatten() - hyperparameters.margin
            if hyperparameters.loss == "margin":
                positive_scores = positive_scores - margin_offsets
            else:
                positive_scores = positive_scores + margin_offsets
                scores = scores + margin_offsets[:, None]
        positive_gradients, negative_gradients = self._compute_score_gradients(
            batch, positive_scores.detach(), scores.detach(), weights
        )
        return [(positive_scores, positive_gradients), (scores, negative_gradients)]

    def _get_autocast_context(self) -> AbstractContextManager[object]:
        """Return bfloat16 autocast if model, settings and device allow it, else a no-op."""
        target_device = self._embedding.device
        if (
            self._model.mixed_precision
            and self._hyperparameters.bfloat16
            and device.has_fast_bfloat16(target_device)
        ):
            return torch.autocast(target_device.type, torch.bfloat16)
        return nullcontext()

    def _compute_score_gradients(
        self, batch: TrainingBatch, positive_scores: Tensor, scores: Tensor, weights: Tensor
    ) -> losses.ScoreGradients:
        """Return the loss gradients of `positive_scores` and of the negatives' `scores`.

        True answers among the negatives are masked, or labelled as positive for the 1-n loss.
        """
        hyperparameters = self._hyperparameters
        if hyperparameters.loss == "1-n":
            labels = torch.zeros_like(scores)
            self._mark_true_answers(labels, batch, 1.0, all_known=True)
            entity_count = self._embedding.entity_count
            return losses.compute_one_to_all_gradients(
                scores.clone(), labels, weights, entity_count, hyperparameters
            )
        if hyperparameters.loss == "softmax":
            logits = scores - batch.expected_counts.log().view(-1, scores.shape[1])
        else:
            logits = scores.clone()
        self._mark_true_answers(logits, batch, -np.inf, all_known=hyperparameters.filtered)
        return losses.LOSSES[hyperparameters.loss](
            positive_scores, logits, weights, hyperparameters
        )

    def _mark_true_answers(
        self, out: Tensor, batch: TrainingBatch, value: float, all_known: bool
    ) -> None:
        """Write `value` where a negative is the query's answer or, with `all_known`, any known."""
        if not self._hyperparameters.shared:
            is_answer = batch.negatives == batch.answers[..., None]
            out.masked_fill_(is_answer.view(out.shape), value)
        elif all_known:
            assert batch.answer_ranges
            batch.answer_lookup.mark_known_answers(out, batch.answer_ranges, batch.negatives, value)
        else:
            batch.answer_lookup.mark_targets(out, batch.answers.flatten(), batch.negatives, value)

    def _apply_dropout(self, rows: Rows) -> Rows:
        """Return `rows` with dropout applied to the `entity` table only."""
        if not self._hyperparameters.dropout or "entity" not in rows:
            return rows
        return Rows(rows, entity=torch.dropout(rows.entity, self._hyperparameters.dropout, True))

    def _sample_negative_relations(self) -> list[Tensor]:
        """Return [sorted rows], all or evenly spaced, or [] if the relation loss is off."""
        if not self._hyperparameters.relation_loss:
            return []
        row_count = self._embedding.relation_row_count
        count = min(row_count, MAX_NEGATIVE_RELATIONS)
        offset = int(torch.randint(row_count, ()))
        points = torch.arange(
            offset, offset + count * row_count, row_count, device=self._embedding.device
        )
        return [points // count]

    def _compute_relation_loss(
        self,
        pair: tuple[Rows, Rows],
        relation: Rows,
        rows: Tensor,
        negative_relations: Rows,
        negative_relation_ids: Tensor,
        weights: Tensor,
    ) -> OutputGradients:
        """Compute the auxiliary loss of predicting each pair's relation (Chen et al., 2021)."""
        query, kind = self._model.relation_query(*pair), self._model.comparator
        assert query is not None
        true_relations = relation.relation.unsqueeze(2)
        positive_scores = self._comparator(kind, query.unsqueeze(2), true_relations).flatten()
        scores = self._comparator(kind, query, negative_relations.relation[None]).flatten(0, 1)
        loss = losses.LOSSES.get(self._hyperparameters.loss, losses.compute_softmax_gradients)
        inclusion_probability = len(negative_relation_ids) / self._embedding.relation_row_count
        is_softmax = loss is losses.compute_softmax_gradients
        logits = scores.detach() - (np.log(inclusion_probability) if is_softmax else 0.0)
        rows = rows.reshape(-1, 1)
        columns = torch.searchsorted(negative_relation_ids[:-1], rows)
        masked_logits = logits.gather(1, columns).masked_fill_(
            negative_relation_ids[columns] == rows, -torch.inf
        )
        logits.scatter_(1, columns, masked_logits)
        weights = weights * self._hyperparameters.relation_loss
        positive_gradients, negative_gradients = loss(
            positive_scores.detach(), logits, weights, self._hyperparameters
        )
        return [(positive_scores, positive_gradients), (scores, negative_gradients)]

    def _apply_relation_penalty(self, batch: TrainingBatch) -> None:
        """Take an optimizer step on the model's `relation_penalty`, if it defines one."""
        if type(self._model).relation_penalty is Model.relation_penalty:
            return
        embedding = self._embedding
        queries = torch.stack([batch.anchors, batch.directed_relation_ids, batch.answers], -1)
        unpadded_queries = queries[batch.weights > 0].cpu().numpy()
        if penalty := self._model.relation_penalty(unpadded_queries, embedding.context):
            ids = embedding.to_tensor(penalty[0]).long()
            relations = GatheredRows(embedding, "relation", [(ids, None)])
            penalty[1](*relations).backward()
            relations.apply_gradients(self._optimizer)
