"""The collaborators of `EmbeddingLearner` that differ between one process and several workers."""

from typing import Protocol

import torch

from kgdb.graph import Graph, Triples
from kgdb.graph.triple_index import TripleIndex
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.ranking import Ranks, compute_ranks
from kgdb.training.plan import TrainingPlan, check_local_resources
from kgdb.training.step_strategy import LocalStepStrategy, StepStrategy


class EmbeddingStrategy(StepStrategy, Protocol):
    """Decides where the parameters of an embedding are stored, and how it ranks entities."""

    def check_resources(self, plan: TrainingPlan, graph: Graph) -> None:
        """Raise `InputError` if this strategy cannot train `plan` on `graph`."""

    def create_embedding(
        self, plan: TrainingPlan, graph: Graph, device: torch.device
    ) -> EmbeddingModel:
        """Return a randomly initialized embedding."""

    def compute_ranks(
        self, embedding: EmbeddingModel, queries: Triples, known_triples: TripleIndex
    ) -> tuple[Ranks, Ranks]:
        """Return the raw and filtered ranks of rows of (anchor, directed relation, answer)."""


class LocalEmbeddingStrategy(LocalStepStrategy, EmbeddingStrategy):
    """One process holds the complete tables."""

    def check_resources(self, plan: TrainingPlan, graph: Graph) -> None:
        check_local_resources(plan, graph)

    def create_embedding(
        self, plan: TrainingPlan, graph: Graph, device: torch.device
    ) -> EmbeddingModel:
        return plan.create_embedding(graph, device)

    def compute_ranks(
        self, embedding: EmbeddingModel, queries: Triples, known_triples: TripleIndex
    ) -> tuple[Ranks, Ranks]:
        return compute_ranks(embedding, queries, known_triples)
