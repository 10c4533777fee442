"""Graphs and scorers that are small enough for hand-computed expectations."""

import numpy as np
import polars as pl
import torch

from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout


def parse_triples(**splits):
    """Build a triple frame from one string per split, such as train="a r b, b r c"."""
    rows = [(*triple.split(), name) for name, text in splits.items() for triple in text.split(",")]
    return pl.DataFrame(rows, ["head", "relation", "tail", "split"], orient="row")


def make_holdout(negatives=None, **splits):
    """Build a holdout from `splits` and `negatives` in the format of `parse_triples`."""
    negatives = negatives and parse_triples(**negatives)
    graph = Graph.from_frame(parse_triples(**splits), name="toy", negatives=negatives)
    return Holdout(graph, graph, None)


class ArrayScorer:
    """A scorer that looks its scores up in an array (anchors, directed relations, answers)."""

    def __init__(self, scores, reciprocal=True):
        self.scores, self.reciprocal = np.array(scores, np.float32), reciprocal
        self.relation_count = self.scores.shape[1] // 2

    @classmethod
    def from_entity_scores(cls, graph, scores):
        """Give the entities the same `scores` in every query."""
        shape = (len(graph.entities), 2 * len(graph.relations), len(graph.entities))
        return cls(np.broadcast_to(scores, shape), reciprocal=False)

    @classmethod
    def from_seed(cls, graph, seed):
        """Sample from few distinct scores, so that there are many ties."""
        shape = (len(graph.entities), 2 * len(graph.relations), len(graph.entities))
        return cls(np.random.default_rng(seed).integers(8, size=shape))

    def scan_entities(self, anchors, directed_relation_ids):
        yield np.arange(len(anchors)), torch.from_numpy(self.scores[anchors, directed_relation_ids])

    def score(self, anchors, directed_relation_ids, answers):
        return self.scores[anchors, directed_relation_ids, answers]


def make_random_holdout(seed, entity_count=9, relation_count=3, triple_count=70):
    """Build a random holdout with 12 validation and 12 test triples."""
    rng = np.random.default_rng(seed)
    bounds = [entity_count, relation_count, entity_count]
    rows = np.unique(rng.integers(bounds, size=(triple_count, 3)), axis=0)
    texts = [f"e{h} r{r} e{t}" for h, r, t in rng.permutation(rows)]
    splits = {"valid": texts[:12], "test": texts[12:24], "train": texts[24:]}
    return make_holdout(**{name: ",".join(triples) for name, triples in splits.items()})


def make_noisy_mentions(model):
    """Simulate a weak extractor that scores every relation for each held-out entity pair."""
    graph = model.trained_model.holdout.graph
    positives = set(map(tuple, graph.get_triples("valid", "test").tolist()))
    rows = sorted({(h, r, t) for h, _, t in positives for r in range(len(graph.relations))})
    scores = np.random.default_rng(0).random(len(rows)) + [0.2 * (row in positives) for row in rows]
    triples = pl.DataFrame(rows, ["head", "relation", "tail"], orient="row")
    return graph.decode_triples(triples.with_columns(score=scores))
