from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Context, Relations, Rows, Side, Table
from kgdb.models.functional import apply_matrix
from kgdb.models.recipes import Profile
from kgdb.models.registry import register
from kgdb.models.transr import TransR, create_projection_table


@register
class TranSparse(TransR):
    """TranSparse (Ji et al., 2016): TransR with sparser matrices for relations with fewer triples.

    Score: -||(Z * M_h) h + r - (Z * M_t) t||, where Z is a fixed binary mask.

    Departure: the norms of projected vectors are bounded by a penalty, not by a hard constraint.
    """

    paper = "Ji et al., 2016"
    formula = "-||(Z * M_h) h + r - (Z * M_t) t||, Z a fixed mask"

    class Options(TransR.Options):
        separate: bool = Field(False, description="A matrix for each end, instead of a shared one")
        structured: bool = Field(True, description="Free cells form a band; otherwise, random ones")
        sparsity: float = Field(0.3, ge=0, le=1, description="Share of zeros in the densest matrix")

    def tables(self) -> dict[str, Table]:
        shape = (1 + self.options.separate, self.relation_dim, self.dim)
        mask = Relations(shape, start=torch.ones_like, rate=0)
        return super().tables() | {"matrix": create_projection_table(*shape), "mask": mask}

    def project(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        matrix_index = side if self.options.separate else 0
        return apply_matrix(
            entity.entity, rel.matrix[:, :, matrix_index] * rel.mask[:, :, matrix_index]
        )

    def prepare(self, context: Context, warm: bool) -> None:
        """Create the masks, with densities proportional to each matrix's usage in training."""
        masks, triples = context.tables.mask, context.facts
        if self.options.separate:
            relation_ids = [
                np.unique(triples[:, columns], axis=0)[:, 1] for columns in ([2, 1], [0, 1])
            ]
        else:
            relation_ids = [triples[:, 1]]
        usage_counts = np.column_stack(
            [np.bincount(rows, minlength=len(masks)) for rows in relation_ids]
        )
        height, width = masks.shape[-2:]
        densities = (1 - self.options.sparsity) * usage_counts / usage_counts.max()
        nonzero_counts = np.maximum(min(height, width), np.floor(densities * height * width))
        diagonal_distances = (torch.arange(height)[:, None] - torch.arange(width)).abs().flatten()
        order = diagonal_distances.argsort(stable=True)
        for mask, nonzero_count in zip(
            masks.view(-1, height * width), nonzero_counts.flat, strict=True
        ):
            if not self.options.structured:
                order = (diagonal_distances.sign() + torch.rand(height * width)).argsort()
            mask.zero_()[order[: int(nonzero_count)]] = 1

    def defaults(self, profile: Profile) -> dict[str, Any]:
        matrix_count = 2 + 2 * self.options.separate
        return recipes.limit_matrix_dim(super().defaults(profile), profile, matrix_count)
