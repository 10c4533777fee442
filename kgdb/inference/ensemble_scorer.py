"""The scorer of a trained model: an embedding alone, rules alone, or providers under a reranker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.graph import Graph
from kgdb.graph.size_thresholds import LARGE_GRAPH_ENTITIES
from kgdb.graph.triple_index import IdArray, Int32Array, TripleIndex, expand_ranges
from kgdb.graph.type_constraints import TypeConstraints
from kgdb.inference.features.base import FeaturePlugin, LazyTripleIndex, UpdateContext
from kgdb.inference.features.embeddings import EmbeddingFeatures
from kgdb.inference.features.rules import CONFIDENCE_FEATURE, RuleFeatures
from kgdb.inference.reranker import Reranker
from kgdb.inference.shortlists import SHORTLIST_BATCH_SIZE, ShortlistBatch, ShortlistBuilder
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.rules.rule_set import RuleSet
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.nearest_neighbors import NearestNeighborIndex, build_neighbor_index
from kgdb.scoring.ranking import TripleScorer, predict_top_k, score_answers_by_scan

# Reranked shortlists are cached, since a link's score and its probability need the same ones.
MAX_CACHED_SHORTLISTS = 60_000


@dataclass(frozen=True, eq=False)
class EnsembleScorer:
    """Scores triples with all components of a model.

    With a reranker, a score is the answer's log-softmax over its query's shortlist, or 0 for a
    known triple. Unlisted entities follow the shortlist, in the first embedding's order.

    Attributes:
        embeddings: The first retrieves candidates, and its vectors are the model's.
        plugins: Empty, or `RuleFeatures` followed by any others. Without a reranker, the rules
            score alone.
        reranker: Combines the features of the embeddings and the plug-ins.
        neighbor_index: Makes `predict_top_k` and the shortlists approximate, and much faster.
    """

    embeddings: tuple[EmbeddingModel, ...]
    plugins: tuple[FeaturePlugin, ...] = ()
    reranker: Reranker | None = None
    neighbor_index: NearestNeighborIndex | None = None

    def with_neighbor_index(self, known_triples: TripleIndex) -> "EnsembleScorer":
        """Return a scorer for bulk queries, with a nearest-neighbour index if that is faster."""
        index = self.neighbor_index or build_neighbor_index(self.embedding, known_triples)
        return self if index is self.neighbor_index else replace(self, neighbor_index=index)

    def bind_plugins(
        self, graph: Graph, known_triples: LazyTripleIndex
    ) -> tuple[FeaturePlugin, ...]:
        """Return the plug-ins, with the same parameters, applied to `known_triples`."""
        return tuple(plugin.bind_triples(graph, known_triples) for plugin in self.plugins)

    def update_embeddings(self, context: UpdateContext) -> tuple[EmbeddingModel, ...]:
        """Return copies of the embeddings that have learned the change in `context`."""
        return tuple(
            EmbeddingFeatures(embedding, position).update(context).embedding
            for position, embedding in enumerate(self.embeddings)
        )

    @property
    def embedding(self) -> EmbeddingModel:
        """The first embedding."""
        return self.embeddings[0]

    @property
    def rule_features(self) -> RuleFeatures | None:
        """The rule plug-in, or None if the model has none."""
        return next((plugin for plugin in self.plugins if isinstance(plugin, RuleFeatures)), None)

    @property
    def rule_set(self) -> RuleSet | None:
        """The mined rules, if the model has any."""
        return self.rule_features.rule_set if self.rule_features else None

    @property
    def relation_scorer(self) -> TripleScorer:
        """The scorer for comparing relations, since reranked scores are normalized per query."""
        return self if self.rule_set and not self.reranker else self.embedding

    @property
    def component_names(self) -> list[str]:
        """The names of the components."""
        names = [embedding.model.name() for embedding in self.embeddings]
        if self.reranker:
            names += [*(plugin.name for plugin in self.plugins), "reranker"]
        return names

    @property
    def relation_count(self) -> int:
        return self.embedding.relation_count

    @property
    def reciprocal(self) -> bool:
        """Whether a triple has a separate score for each of its two queries."""
        return self.embedding.reciprocal or self.rule_set is not None

    @property
    def scan_cost(self) -> int:
        """The cost of answering one query, in units of one embedding score."""
        cost = LARGE_GRAPH_ENTITIES // 4 if self.neighbor_index else self.embedding.scan_cost
        return cost + (50_000 if self.rule_set else 0)

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Yield the indices of a batch of the queries, and scores of shape (batch, entities)."""
        if self.reranker:
            return self._scan_reranked(anchors, directed_relation_ids)
        return (self.rule_set or self.embedding).scan_entities(anchors, directed_relation_ids)

    def score(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> Float32Array:
        """Score one answer per query. The arguments and the result have shape (n,)."""
        rule_set, triples = self.rule_set, (anchors, directed_relation_ids, answers)
        if not rule_set:
            return self.embedding.score(*triples)
        if not self.reranker:
            return score_answers_by_scan(rule_set, rule_set.known_triples, *triples)
        scores = np.empty(len(anchors), np.float32)
        for indices, shortlists, rows, columns in self._locate_answers(*triples):
            scores[indices] = shortlists["scores"][rows, columns]
            if len(unlisted := indices[columns < 0]):
                rows = rows[columns < 0]
                base = self.embedding.score(*(ids[unlisted] for ids in triples))
                scores[unlisted] = np.minimum(
                    base + shortlists["shift"][rows], shortlists["ceiling"][rows]
                )
        scores[rule_set.known_triples.contains(*triples)] = 0
        return scores

    def get_rule_confidences(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> Float32Array:
        """Return each answer's `CONFIDENCE_FEATURE`, or 0 if it is on no shortlist."""
        confidences = np.zeros(len(anchors), np.float32)
        if self.reranker:
            located = self._locate_answers(anchors, directed_relation_ids, answers)
            for indices, shortlists, rows, columns in located:
                confidences[indices] = shortlists["confidences"][rows, columns] * (columns >= 0)
        return confidences

    def predict_top_k(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        known_triples: TripleIndex,
        k: int,
        type_constraints: TypeConstraints | None,
    ) -> tuple[Int32Array, Float32Array]:
        """Like `ranking.predict_top_k`, but without a scan where a shortlist has `k` answers.

        Returns:
            Entity ids and descending scores, both of shape (queries, k). Padding scores -inf.
        """
        options = known_triples, k, type_constraints
        if self.neighbor_index and not self.reranker:
            return self.neighbor_index.predict_top_k(anchors, directed_relation_ids, *options)
        if not self.reranker or k > min(self.shortlist_builder.length, known_triples.entity_count):
            return predict_top_k(self, anchors, directed_relation_ids, *options)
        ids, scores = np.empty((len(anchors), k), np.int32), np.empty((len(anchors), k), np.float32)
        for start in range(0, len(anchors), SHORTLIST_BATCH_SIZE):
            batch = slice(start, start + SHORTLIST_BATCH_SIZE)
            queries = anchors[batch], directed_relation_ids[batch]
            shortlists = self._get_shortlists(*queries)
            candidates = shortlists["candidates"]
            is_excluded = known_triples.get_exclusion_mask(*queries, candidates, type_constraints)
            is_excluded |= candidates < 0
            candidate_scores = np.where(is_excluded, -np.inf, shortlists["scores"])
            order = np.argsort(-candidate_scores, 1, kind="stable")[:, :k]
            ids[batch] = np.take_along_axis(candidates, order, 1)
            scores[batch] = np.take_along_axis(candidate_scores, order, 1)
        if not self.neighbor_index and len(short := np.flatnonzero(np.isinf(scores[:, -1]))):
            ids[short], scores[short] = predict_top_k(
                self, anchors[short], directed_relation_ids[short], *options
            )
        return ids, scores

    @cached_property
    def shortlist_builder(self) -> ShortlistBuilder:
        """The builder of candidate shortlists and their features. Requires the rule plug-in."""
        return ShortlistBuilder(self.embeddings, self.plugins, self.neighbor_index)

    @cached_property
    def _shortlist_dtype(self) -> np.dtype[np.void]:
        """The record type of a reranked shortlist.

        `shift` is added to the embedding scores of the entities outside it, and `ceiling` caps them
        below the shortlist's scores.
        """
        length = self.shortlist_builder.length
        return np.dtype(
            [
                ("candidates", np.int32, length),
                ("scores", np.float32, length),
                ("confidences", np.float16, length),
                # An unlisted entity scores min(embedding score + shift, ceiling).
                ("shift", np.float32),
                ("ceiling", np.float32),
            ]
        )

    @cached_property
    def _shortlist_cache(self) -> dict[int, bytes]:
        """Reranked shortlists by query key, the least recently used first."""
        return {}

    def _scan_reranked(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Yield (query indices, scores of all entities), with the reranked shortlist on top.

        Shortlisted candidates get their log-softmax, known answers 0, and all other entities their
        embedding scores, shifted below the shortlist.
        """
        known_triples = self.shortlist_builder.rule_set.known_triples
        to_tensor = self.embedding.to_tensor
        for batch, scores in self.embedding.scan_entities(anchors, directed_relation_ids):
            queries = anchors[batch], directed_relation_ids[batch]
            shortlists = self._get_shortlists(*queries, scores)
            scores.add_(to_tensor(shortlists["shift"].copy())[:, None])
            torch.minimum(scores, to_tensor(shortlists["ceiling"].copy())[:, None], out=scores)
            rows, columns = np.nonzero(shortlists["candidates"] >= 0)
            candidates = shortlists["candidates"][rows, columns]
            scores[rows, candidates] = to_tensor(shortlists["scores"][rows, columns])
            rows, positions = expand_ranges(*known_triples.get_answer_ranges(*queries))
            scores[rows, known_triples.answers[positions]] = 0
            yield batch, scores

    def _locate_answers(
        self, anchors: IdArray, directed_relation_ids: IdArray, answers: IdArray
    ) -> Iterator[tuple[IdArray, NDArray[np.void], IdArray, IdArray]]:
        """Yield triple indices, their shortlists, and each answer's row and column (or -1)."""
        known_triples, size = self.shortlist_builder.rule_set.known_triples, SHORTLIST_BATCH_SIZE
        keys, query_indices = np.unique(
            known_triples.encode_queries(anchors, directed_relation_ids), return_inverse=True
        )
        order = np.argsort(query_indices, kind="stable")
        bounds = np.searchsorted(query_indices[order], np.arange(0, len(keys) + size, size))
        for batch_index, start in enumerate(range(0, len(keys), size)):
            queries = known_triples.decode_queries(keys[start : start + size])
            shortlists = self._get_shortlists(*queries)
            indices = order[bounds[batch_index] : bounds[batch_index + 1]]
            rows = query_indices[indices] - start
            matches = shortlists["candidates"][rows] == answers[indices, None]
            yield indices, shortlists, rows, np.where(matches.any(1), matches.argmax(1), -1)

    def _get_shortlists(
        self, anchors: IdArray, directed_relation_ids: IdArray, scores: Tensor | None = None
    ) -> NDArray[np.void]:
        """Return reranked shortlists. The embedding's `scores`, left unchanged, save a scan."""
        cache, builder = self._shortlist_cache, self.shortlist_builder
        known_triples = builder.rule_set.known_triples
        keys = known_triples.encode_queries(anchors, directed_relation_ids).tolist()
        records = [cache.pop(key, b"") for key in keys]
        misses = np.flatnonzero([not record for record in records])
        queries = anchors[misses], directed_relation_ids[misses]
        batches: Iterable[tuple[IdArray | slice, ShortlistBatch]] = ()
        if len(misses) and scores is None:
            batches = builder.iter_shortlists(*queries)
        elif len(misses) and scores is not None:
            batches = [(slice(None), builder.build_batch(*queries, scores[misses]))]
        for rows, batch in batches:
            reranked = self._rerank_batch(batch, directed_relation_ids[misses[rows]])
            for index, shortlist in zip(misses[rows].tolist(), reranked, strict=True):
                records[index] = shortlist.tobytes()
        cache.update(zip(keys, records, strict=True))
        if len(cache) > MAX_CACHED_SHORTLISTS:
            for key in list(cache)[: len(cache) - 3 * MAX_CACHED_SHORTLISTS // 4]:
                del cache[key]
        return np.frombuffer(b"".join(records), self._shortlist_dtype)

    @torch.no_grad()
    def _rerank_batch(
        self, batch: ShortlistBatch, directed_relation_ids: IdArray
    ) -> NDArray[np.void]:
        """Run the reranker on `batch`, and return one `_shortlist_dtype` record per query."""
        assert self.reranker
        is_padding = torch.from_numpy(batch.candidates < 0)
        features = self.reranker.standardize_features(batch.features)
        logits = self.reranker(features, is_padding, torch.from_numpy(directed_relation_ids).long())
        scores = logits.log_softmax(1).masked_fill_(is_padding, 0).numpy()
        shortlists = np.empty(len(directed_relation_ids), self._shortlist_dtype)
        shortlists["candidates"], shortlists["scores"] = batch.candidates, scores
        confidences = batch.features.select_features((CONFIDENCE_FEATURE,))
        shortlists["confidences"] = confidences[..., 0].numpy()
        shortlists["ceiling"] = scores.min(1) - 0.01
        shortlists["shift"] = shortlists["ceiling"] - 0.01 - batch.thresholds
        return shortlists
