from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Model, Operand, Rows, Side
from kgdb.models.functional import resize_rows
from kgdb.models.layers.pairwise_relu import compute_relu_sum
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class MLP(Model):
    """ER-MLP (Dong et al., 2014): one hidden layer over h, r and t, shared by all relations.

    Score: w.act(M1 h + M2 r + M3 t). The parameter `ends` stacks M3 and M1, indexed by `Side`.

    Departures: the default activation is ReLU, not tanh. The shared weights are trained with Adam.
    The paper recipe has customary values, which were not checked against the paper.
    """

    paper = "Dong et al., 2014"
    formula = "w.act(M1 h + M2 r + M3 t)"

    class Options(Settings):
        hidden: int | None = Field(None, gt=0, description="Hidden units, if not twice dim")
        activation: Literal["tanh", "relu"] = Field("relu", description="relu, or the paper's tanh")

    def build(self) -> None:
        hidden_dim = self.options.hidden or 2 * self.dim
        self.pair_floats = max(hidden_dim, self.dim)
        self.holds_pairs = self.options.activation == "tanh"
        self.ends = nn.Parameter(torch.randn(2, hidden_dim, self.dim) / self.dim**0.5)
        self.of_relation = nn.Parameter(torch.randn(hidden_dim, self.dim) / self.dim**0.5)
        self.output = nn.Parameter(torch.randn(hidden_dim) / hidden_dim**0.5)

    def prepare(self, context: Context, warm: bool) -> None:
        """If `warm` and the activation is ReLU, initialize the network to TransE's L1 score."""
        if warm and self.options.activation == "relu":
            signs = resize_rows(
                torch.eye(self.dim).kron(torch.tensor([1.0, -1])), len(self.output)
            ).T
            self.ends.copy_(torch.stack([-signs, signs]))
            self.of_relation.copy_(signs)
            self.output.fill_(-1)

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        return self.candidates(anchor, rel, side.other) + rel.relation @ self.of_relation.T

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return entity.entity @ self.ends[side].T

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        if self.options.activation == "relu":
            return compute_relu_sum(query, candidates, self.output, using)
        preactivations: Tensor = query.unsqueeze(-2) + candidates.unsqueeze(-3)
        return preactivations.tanh_() @ self.output

    def defaults(self, profile: Profile) -> dict[str, Any]:
        if self.options.activation == "relu":
            return recipes.get_pairwise_settings("l1", profile) | {"network_lr": 1e-4}
        settings = recipes.get_neural_settings(profile)
        reduced_sizes = {"dim": 32, "negatives": min(settings["negatives"], 48)}
        return settings | reduced_sizes | {"lr": 0.3, "init": 0.5, "network_lr": 0.01}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=60,
            activation="tanh",
            loss="logistic",
            margin=0,
            optimiser="adagrad",
            lr=0.1,
        )
