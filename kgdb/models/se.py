from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from kgdb.graph.triple_index import IdArray, expand_ranges, invert_relation_ids
from kgdb.models import recipes
from kgdb.models.base import Context, Entities, Relations, Rows, Side, Table
from kgdb.models.functional import apply_matrix, init_identity
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

# The number of (candidate, neighbouring triple) pairs per chunk of the density estimate.
NEIGHBOUR_CHUNK_SIZE = 2**15


@register
class SE(Translation):
    """SE, structured embeddings (Bordes et al., 2011): head and tail matrices per relation.

    Score: -||A h - B t||. The table `ends` stacks B and A, indexed by `Side`. With `kde`,
    candidates are scored by a kernel density estimate over the training triples that share their
    head or tail.

    Departure: the density reranks only a shortlist. Densities are positive, so the remaining
    candidates follow in order of distance.
    """

    paper = "Bordes et al., 2011"
    formula = "-||A h - B t||"
    projects = True

    class Options(Translation.Options):
        kde: bool = Field(False, description="Rerank the best answers by kernel density")
        bandwidth: float = Field(0.5, gt=0, description="The variance of the kernel")
        shortlist: int = Field(50, gt=0, description="How many answers to rerank")

        def get_inactive_settings(self) -> dict[str, str]:
            return {} if self.kde else dict.fromkeys(["bandwidth", "shortlist"], "kde=true")

    def build(self) -> None:
        super().build()
        self.rescores = self.options.kde

    def tables(self) -> dict[str, Table]:
        matrices = Relations(
            (2, self.dim, self.dim), start=init_identity, penalised=False, rate=0.5
        )
        return {"entity": Entities(self.dim), "ends": matrices}

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return apply_matrix(entity.entity, rel.ends[:, :, side])

    def rescore(
        self, scores: Tensor, anchors: IdArray, directions: IdArray, context: Context
    ) -> None:
        query_indices, answers = context.shortlist(
            scores, anchors, directions, self.options.shortlist
        )
        density = self.estimate_density(
            anchors[query_indices], int(directions[0]), answers, context
        )
        scores[query_indices, answers] = torch.where(
            density > 0, density, scores[query_indices, answers]
        )

    def estimate_density(
        self, anchors: IdArray, directed_relation_id: int, answers: IdArray, context: Context
    ) -> Tensor:
        """Average a Gaussian kernel over the training triples that share a triple's head or tail.

        Args:
            anchors: Entity ids, shape (n,).
            directed_relation_id: The relation of all n triples.
            answers: Entity ids, shape (n,).
            context: The tables and training triples.

        Returns:
            Densities of shape (n,), with 0 for a triple without neighbours.
        """
        known_triples, entities = context.known, context.tables.entity
        side, relation_row = divmod(directed_relation_id, len(context.tables.ends))
        forward_ids = np.full(len(anchors), directed_relation_id)
        # A training triple is its own neighbour through both entities, so subtract one occurrence.
        neighbour_counts = -known_triples.contains(anchors, forward_ids, answers).astype(np.int64)
        kernel_sums = entities.new_tensor(neighbour_counts)
        for shared_entities, other_entities, relation_ids, other_side in (
            (anchors, answers, forward_ids, side),
            (
                answers,
                anchors,
                invert_relation_ids(forward_ids, known_triples.relation_count),
                1 - side,
            ),
        ):
            triple_indices, positions = expand_ranges(
                *known_triples.get_answer_ranges(shared_entities, relation_ids)
            )
            neighbour_counts += np.bincount(triple_indices, minlength=len(neighbour_counts))
            for start in range(0, len(triple_indices), NEIGHBOUR_CHUNK_SIZE):
                chunk = slice(start, start + NEIGHBOUR_CHUNK_SIZE)
                differences = (
                    entities[other_entities[triple_indices[chunk]]]
                    - entities[known_triples.answers[positions[chunk]]]
                )
                squared_distances = (
                    (differences @ context.tables.ends[relation_row, other_side].T).square().sum(1)
                )
                index = torch.from_numpy(triple_indices[chunk]).to(kernel_sums.device)
                kernel_sums.index_put_(
                    (index,), (-squared_distances / (2 * self.options.bandwidth)).exp(), True
                )
        return kernel_sums / entities.new_tensor(neighbour_counts).clamp(min=1)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.limit_matrix_dim(super().defaults(profile), profile, 2)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(profile, entity_norm="unit", kde=True)
