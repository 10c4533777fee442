from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kgdb.models import recipes
from kgdb.models.layers.convolution import ConvolutionalModel
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class ConvTransE(ConvolutionalModel):
    """Conv-TransE (Shang et al., 2019): a 1D convolution with h and r as its two channels.

    Score: t.relu(W relu(conv1d(h) + conv1d(r))). The coordinates of h and r stay aligned.

    Departures: the paper recipe uses a dropout of 0.2 throughout. By default the network is
    initialized to approximate a pretrained ComplEx.
    """

    paper = "Shang et al., 2019"
    formula = "t.relu(W relu(conv1d(h) + conv1d(r)))"
    has_entity_bias = False

    def build(self) -> None:
        self.padding = self.get_padding()
        self.build_layers(2, (1, self.options.kernel), self.dim)

    def build_images(self, anchor: Tensor, relation: Tensor) -> Tensor:
        return pad(torch.stack([anchor, relation], 1), (self.padding,) * 2).unsqueeze(2)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return super().defaults(profile) | {"filters": 48}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        filters = 300 if profile.is_sparse else 100
        return recipes.get_conve_recipe(
            profile, lr=0.003, filters=filters, kernel=5, hidden_dropout=0.2
        )
