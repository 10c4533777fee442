"""The convolution that ConvKB and CapsE share."""

import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.config import Settings
from kgdb.models.base import Model, Rows, Side

# After ReLU, the outputs of these two filters sum to |h + r - t|.
TRANSLATION_FILTERS = ((1.0, 1.0, -1.0), (-1.0, -1.0, 1.0))
TAIL_COLUMN, HEAD_COLUMN, RELATION_COLUMN = 2, 0, 1


class TripleConvolution(Model):
    """Applies 1 x 3 filters to each row of the dim x 3 matrix [h r t].

    The convolution is linear, so its terms for the query and the candidate are computed separately.
    """

    comparator = "l1"

    class Options(Settings):
        filters: int = Field(4, ge=3, le=1024, description="Filters of the convolution")

    def build(self) -> None:
        self.filters = nn.Parameter(0.1 * torch.randn(self.options.filters, 3))
        self.offsets = nn.Parameter(torch.zeros(self.options.filters))

    def convolve_column(self, vectors: Tensor, column: int) -> Tensor:
        """Return the term (..., filters, dim) that `vectors` (..., dim) add as column `column`."""
        return vectors.unsqueeze(-2) * self.filters[:, column, None]

    def query(self, anchor: Rows, rel: Rows, side: Side) -> tuple[Tensor, Tensor]:
        """Return the flattened features without the candidate's term, and that term's weights.

        The shapes are (groups, members, filters * dim) and (1, 1, filters).
        """
        anchor_column, candidate_column = (HEAD_COLUMN, TAIL_COLUMN)[:: side.sign]
        anchor_term = self.convolve_column(anchor.entity, anchor_column)
        relation_term = self.convolve_column(rel.relation, RELATION_COLUMN)
        features = (anchor_term + relation_term + self.offsets[:, None]).flatten(-2)
        return features, self.filters[None, None, :, candidate_column]

    def convolve_candidates(self, candidates: Tensor, weights: Tensor) -> Tensor:
        """Return the candidates' term (..., filters * dim), given the weights from `query`."""
        return (candidates.unsqueeze(-2) * weights.view(-1, 1)).flatten(-2)

    def init_translation_filters(self) -> None:
        """Set the first two filters to compute TransE's L1 distance."""
        self.filters[:2] = self.filters.new_tensor(TRANSLATION_FILTERS)
