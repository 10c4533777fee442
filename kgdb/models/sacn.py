from typing import Any

from kgdb.models.convtranse import ConvTransE
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class SACN(ConvTransE):
    """SACN, the structure-aware convolutional network (Shang et al., 2019).

    Score: Conv-TransE on the output of a weighted GCN, whose layers compute H' = tanh((A + I) H W),
    where A_ij is the sum of the relation weights alpha_r over the edges between i and j.

    Departures: all encoder layers have the same width, and each is followed by dropout. The paper
    recipe uses a dropout of 0.2 throughout.
    """

    paper = "Shang et al., 2019"
    formula = "Conv-TransE on H' = tanh((A + I) H W), A_ij = sum of alpha_r over edges"
    needs_encoder = "wgcn"

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return super().paper_settings(profile) | {
            "encoder_layers": 2,
            "encoder_batch_norm": True,
            "encoder_dropout": 0.2,
            "degree_norm": False,
            "hide_targets": False,
            "encode_every": 1,
            "encoder_lr": 0.003,
        }
