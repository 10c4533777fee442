from typing import Any

import torch
from torch import Tensor, nn

from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Operand
from kgdb.models.layers.pairwise_relu import compute_relu_sum
from kgdb.models.layers.triple_convolution import TripleConvolution
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class ConvKB(TripleConvolution):
    """ConvKB (Nguyen et al., 2018): a linear layer over 1 x 3 convolutions of [h r t].

    Score: -sum_ij w_ij relu(a_j h_i + b_j r_i + c_j t_i + bias_j), for coordinate i and filter j.

    Departures: the output weights are not regularized. With `transe_start`, two filters are
    initialized to +-(1, 1, -1) and the rest randomly.
    """

    paper = "Nguyen et al., 2018"
    formula = "-sum_ij w_ij relu(a_j h_i + b_j r_i + c_j t_i + bias_j)"
    holds_pairs = False

    def build(self) -> None:
        super().build()
        self.pair_floats = self.options.filters * self.dim
        self.output = nn.Parameter(torch.randn(self.pair_floats) / self.pair_floats**0.5)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        return -compute_relu_sum(
            query[0], self.convolve_candidates(candidates, query[1]), self.output, using
        )

    def prepare(self, context: Context, warm: bool) -> None:
        """If `warm`, initialize two filters to compute TransE. The others learn a correction."""
        if warm:
            self.init_translation_filters()
            self.output[: 2 * self.dim] = 1

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_pairwise_settings("l1", profile) | {"negatives": 128, "network_lr": 1e-4}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        dim, filters, lr = (50, 500, 1e-4) if profile.is_sparse else (100, 50, 5e-6)
        return recipes.get_convkb_recipe(profile, lr, dim=dim, filters=filters, batch=256)
