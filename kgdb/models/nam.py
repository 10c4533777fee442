from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Comparators, Model, Operand, Rows, Side
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class NAM(Model):
    """NAM, the neural association model (Liu et al., 2016): a feed-forward query network.

    Score: t.z_L, where z_0 = [h; r] and z_l = relu(W_l z_(l-1) + b_l). `modulated` gives the
    paper's relation-modulated network, which adds a linear function of r to each layer and the
    score.

    Departures: the shared weights are trained with Adam. The paper recipe has customary values,
    which were not checked against the paper.
    """

    paper = "Liu et al., 2016"
    formula = "t.z_L, z_0 = [h; r], z_l = relu(W_l z_(l-1) + b_l)"
    needs_reciprocal = True

    class Options(Settings):
        layers: int = Field(1, gt=0, le=32, description="Layers of the network")
        modulated: bool = Field(False, description="Feed the relation to every layer and the score")
        layer_dropout: float = Field(0.1, ge=0, lt=1, description="Dropout between the layers")

        def get_inactive_settings(self) -> dict[str, str]:
            return {} if self.layers > 1 else {"layer_dropout": "layers above 1"}

    def build(self) -> None:
        dim, layer_count = self.dim, self.options.layers
        widths = [2 * dim] * layer_count + [dim]
        self.layers = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(layer_count))
        if self.options.modulated:
            self.of_relation = nn.ModuleList(
                nn.Linear(dim, width, bias=False) for width in [*widths[1:], 1]
            )

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        z = torch.cat([anchor.entity, rel.relation], -1)
        for index, layer in enumerate(self.layers):
            z = layer(torch.dropout(z, self.options.layer_dropout, self.training and index > 0))
            z = (z + self.of_relation[index](rel.relation) if self.options.modulated else z).relu()
        return (z, self.of_relation[-1](rel.relation)) if self.options.modulated else z

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        if not self.options.modulated:
            return using("dot", query, candidates)
        return using("dot", query[0], candidates).add(query[1])

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_neural_settings(profile)
        return settings | {
            "dim": min(settings["dim"], 128),
            "network_lr": 0.001,
            "l2": 0,
            "lr": 0.2,
        }

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=100,
            loss="logistic",
            margin=0,
            reciprocal=True,
            sampling="both",
            lr=0.1,
            layers=2,
            layer_dropout=0.2,
            batch=256,
        )
