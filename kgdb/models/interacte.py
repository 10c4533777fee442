from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.layers.convolution import ConvolutionalModel, choose_grid_shape, round_up_grid_dim
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class InteractE(ConvolutionalModel):
    """InteractE (Vashishth et al., 2020): ConvE with more interactions between h and r.

    Score: t.relu(W relu(circular conv2d(chequer(P h, P r)))) + b_t, where P is a fixed random
    permutation and chequer interleaves both vectors in a checkerboard pattern.

    Departure: by default the network is initialized to approximate a pretrained ComplEx.
    """

    paper = "Vashishth et al., 2020"
    formula = "t.relu(W relu(circular conv2d(chequer(P h, P r)))) + b_t"
    orders: Tensor

    class Options(ConvolutionalModel.Options):
        height: int | None = Field(None, gt=0, description="Half the rows of the chequerboard")
        permutations: int = Field(1, gt=0, le=16, description="Shuffles, each with its own board")

    def build(self) -> None:
        rows, width = choose_grid_shape(self.dim, self.options.height, (1, 2))
        permutation_count, padding = self.options.permutations, self.get_padding()
        self.register_buffer("orders", torch.rand(2, permutation_count, self.dim).argsort(-1))
        row_indices = torch.arange(-padding, 2 * rows + padding)[:, None] % (2 * rows)
        column_indices = torch.arange(-padding, width + padding) % width
        cells = (
            (row_indices + column_indices) % 2 * self.dim
            + row_indices // 2 * width
            + column_indices
        )
        self.cells: Tensor
        self.register_buffer("cells", cells, persistent=False)
        self.build_layers(1, (self.options.kernel,) * 2, permutation_count * 2 * self.dim)

    def build_images(self, anchor: Tensor, relation: Tensor) -> Tensor:
        source_indices = torch.cat([self.orders[0], self.orders[1] + self.dim], 1)[:, self.cells]
        concatenated = torch.cat([anchor, relation], 1)
        return concatenated.gather(
            1, source_indices.view(1, -1).expand(len(concatenated), -1)
        ).view(-1, 1, *self.cells.shape)

    def get_permutations(self) -> tuple[Tensor, Tensor]:
        return self.orders[0, 0], self.orders[1, 0]

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = super().defaults(profile)
        return settings | {"dim": round_up_grid_dim(settings["dim"], self.options.height or 1, 2)}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        if profile.is_sparse:
            return recipes.get_conve_recipe(
                profile, filters=96, permutations=4, kernel=11, batch=256
            )
        dropouts = {"feature_dropout": 0.5, "hidden_dropout": 0.5}
        return recipes.get_conve_recipe(
            profile, lr=1e-4, filters=96, kernel=9, negatives=1000, **dropouts
        )
