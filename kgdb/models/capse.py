from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Operand
from kgdb.models.layers.triple_convolution import TripleConvolution
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

# For initialization from TransE: the value of the constant feature, and the length of the output
# capsule before squashing at a TransE distance of 0.
CONSTANT_FEATURE, MAX_OUTPUT_LENGTH = 3.0, 1.2


def squash_vectors(vectors: Tensor, axis: int) -> Tensor:
    """Apply the capsule nonlinearity x ||x|| / (1 + ||x||^2) along `axis`."""
    squared_norms = vectors.square().sum(axis, keepdim=True)
    return vectors * ((squared_norms + 1e-12).sqrt() / (1 + squared_norms))


@register
class CapsE(TripleConvolution):
    """CapsE (Nguyen et al., 2019): a capsule network on top of ConvKB's convolution.

    Score: ||squash(sum_i c_i W_i squash(u_i))||, where capsule u_i contains the rectified filter
    outputs for coordinate i, and the coupling coefficients c_i come from dynamic routing.

    Departures: a longer output capsule means more plausible, and the loss is not squared.
    `transe_start` initializes the network to reproduce TransE's ranking, not only its vectors.
    """

    paper = "Nguyen et al., 2019"
    formula = (
        "||squash(sum_i c_i W_i squash(u_i))||, u_ij = relu(a_j h_i + b_j r_i + c_j t_i + bias_j)"
    )

    class Options(TripleConvolution.Options):
        capsule: int = Field(10, gt=0, le=256, description="Floats in the output capsule")
        routing: int = Field(1, gt=0, le=16, description="Rounds of routing by agreement")

    def build(self) -> None:
        super().build()
        filter_count, capsule_dim = self.options.filters, self.options.capsule
        self.pair_floats = self.dim * (filter_count + capsule_dim * (self.options.routing > 1))
        self.votes = nn.Parameter(torch.randn(filter_count, self.dim, capsule_dim) / self.dim**0.5)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        features = query[0].unsqueeze(-2) + self.convolve_candidates(
            candidates, query[1]
        ).unsqueeze(-3)
        capsules = squash_vectors(features.relu_().unflatten(-1, (-1, self.dim)), -2)
        # The coupling coefficients sum to dim, as in the authors' code, so the first routing
        # iteration is the plain sum of the votes.
        output = squash_vectors(capsules.flatten(-2) @ self.votes.flatten(0, 1), -1)
        if self.options.routing > 1:
            votes = torch.einsum("...fi,fic->...ic", capsules, self.votes)
            agreement = torch.zeros_like(votes[..., :1])
            for _ in range(1, self.options.routing):
                agreement = agreement + votes @ output.unsqueeze(-1)
                output = squash_vectors((self.dim * agreement.softmax(-2) * votes).sum(-2), -1)
        length: Tensor = torch.linalg.vector_norm(output, dim=-1)
        return length

    def prepare(self, context: Context, warm: bool) -> None:
        """Reproduce TransE's ranking: its distance is subtracted from a constant filter's vote.

        Does nothing unless `warm`, which means that the tables contain a pretrained TransE.
        """
        if not warm:
            return
        self.init_translation_filters()
        self.filters[2], self.offsets[2] = 0, CONSTANT_FEATURE
        entity, relation = context.tables.entity, context.tables.relation
        max_distance = 2 * entity.abs().sum(1).max() + relation.abs().sum(1).max()
        # The approximate factor by which squashing scales a capsule that the constant dominates.
        squash_scale = CONSTANT_FEATURE / (1 + CONSTANT_FEATURE**2)
        self.votes.mul_(0.001)
        self.votes[:2, :, 0] = -MAX_OUTPUT_LENGTH / (squash_scale * max_distance)
        self.votes[2, :, 0] = MAX_OUTPUT_LENGTH / (squash_scale * CONSTANT_FEATURE * self.dim)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_pairwise_settings("l1", profile)
        return settings | {"dim": min(settings["dim"], 64), "scale": 100, "network_lr": 1e-5}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        filters, lr = (400, 1e-5) if profile.is_sparse else (50, 1e-4)
        return recipes.get_convkb_recipe(profile, lr, dim=100, filters=filters, batch=128)
