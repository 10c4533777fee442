from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.layers.convolution import ConvolutionalModel, choose_grid_shape, round_up_grid_dim
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class ConvE(ConvolutionalModel):
    """ConvE (Dettmers et al., 2018): a 2D convolution over h and r, reshaped and stacked.

    Score: t.relu(W relu(conv2d([h; r]))) + b_t.

    Departure: by default the network is initialized to approximate a pretrained ComplEx, and has no
    batch norm or dropout. `product_start=0` trains it from random weights.
    """

    paper = "Dettmers et al., 2018"
    formula = "t.relu(W relu(conv2d([h; r]))) + b_t"

    class Options(ConvolutionalModel.Options):
        height: int | None = Field(None, gt=0, description="Rows of each vector's grid")

    def build(self) -> None:
        kernel = self.options.kernel
        self.min_height = -(-kernel // 2)
        rows, self.width = choose_grid_shape(
            self.dim, self.options.height, (self.min_height, kernel)
        )
        position_count = (2 * rows - kernel + 1) * (self.width - kernel + 1)
        self.build_layers(1, (kernel, kernel), position_count)

    def build_images(self, anchor: Tensor, relation: Tensor) -> Tensor:
        return torch.cat([anchor, relation], 1).view(len(anchor), 1, -1, self.width)

    def can_approximate_complex(self, profile: Profile) -> bool:
        # A filter can multiply h and r only at positions where it overlaps both grids, and a taller
        # grid has few such positions.
        has_min_height = self.options.height in (None, self.min_height)
        return has_min_height and super().can_approximate_complex(profile)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings, height = super().defaults(profile), self.options.height or self.min_height
        dim = round_up_grid_dim(settings["dim"], height, self.options.kernel)
        return settings | {"dim": dim, "height": height, "filters": 48}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_conve_recipe(profile)
