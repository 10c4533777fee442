"""Base classes of the translational distance models."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from kgdb.config import Hyperparameters, Settings
from kgdb.models.base import Comparators, Model, Operand, Rows, Side


class Translation(Model):
    """Scores -||P(h) + r - P(t)||, where subclasses define the projection P in `project`."""

    class Options(Settings):
        norm: int = Field(1, ge=1, le=2, description="1 for L1 distance, 2 for L2")
        squared: bool = Field(False, description="Square the distance")

    def build(self) -> None:
        self.comparator = "l1" if self.options.norm == 1 else "l2"

    def transe_options(self, hyperparameters: Hyperparameters) -> dict[str, Any]:
        return {"norm": self.options.norm, "squared": self.options.squared}

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        """Apply the projection P, which is the identity by default.

        Args:
            entity: The rows of each entity table, shape (groups or 1, members, *row_shape).
            rel: The rows of each relation table. Read them only if `projects` is set.
            side: Whether the entities are heads or tails.

        Returns:
            Shape (groups, members, relation_dim).
        """
        return entity.entity

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return P(h) + r for tail prediction, and P(t) - r for head prediction."""
        projected = self.project(anchor, rel, side.other)
        return projected.add(rel.relation, alpha=side.sign) if "relation" in rel else projected

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        return self.project(entity, rel, side)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        scores = using(self.comparator, query, candidates)
        return -scores.square() if self.options.squared else scores

    def compare_components(self, queries: Tensor, candidates: Tensor, using: Comparators) -> Tensor:
        """Score queries that consist of several translated vectors each.

        Args:
            queries: Shape (..., query_count, component_count, dim).
            candidates: Shape (..., candidate_count, dim).
            using: The similarity functions.

        Returns:
            Shape (..., query_count, component_count, candidate_count).
        """
        scores = Translation.compare(self, queries.flatten(-3, -2), candidates, using)
        return torch.unflatten(scores, -2, queries.shape[-3:-1])


class RelationSpaceTranslation(Translation):
    """Projects entities into a relation-specific space of dimension `relation_dim`."""

    projects = True

    class Options(Translation.Options):
        relation_dim: int | None = Field(None, gt=0, description="Floats in r, if not dim")

    @property
    def relation_dim(self) -> int:
        return int(self.options.relation_dim or self.dim)
