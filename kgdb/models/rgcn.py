from typing import Any

from kgdb.models import recipes
from kgdb.models.distmult import DistMult
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class RGCN(DistMult):
    """R-GCN (Schlichtkrull et al., 2018): a relational graph convolutional encoder with DistMult.

    Score: sum(h' * r * t'), where each layer computes h_i' = relu(W_0 h_i + sum_r sum_j W_r h_j /
    c_i), without the ReLU in the last layer.

    Departures: the paper recipe uses batches of 30,000 triples, not the whole graph, and edge
    dropout never removes self-loops.
    """

    paper = "Schlichtkrull et al., 2018"
    formula = "DistMult on h_i' = relu(W_0 h_i + sum_r sum_j W_r h_j / c_i)"
    needs_encoder = "rgcn"
    product_model = "distmult"

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_product_start_settings(profile, max_dim=256)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        architecture: dict[str, Any] = {"dim": 200}
        if not (profile.is_sparse or profile.mirrored):
            architecture = {
                "dim": 500,
                "encoder_layers": 2,
                "decomposition": "block",
                "block_size": 5,
            }
        return recipes.get_margin_sgd_recipe(
            profile,
            loss="logistic",
            margin=0,
            optimiser="adam",
            l2=0.01,
            batch=30_000,
            edge_dropout=0.4,
            hide_targets=False,
            encode_every=1,
            encoder_lr=0.01,
            **architecture,
        )
