from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Model, Operand, Rows, Side
from kgdb.models.functional import as_complex
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class HolE(Model):
    """HolE, holographic embeddings (Nickel et al., 2016).

    Score: r.corr(h, t), where corr is circular correlation, computed by FFT.

    Departure: the paper's sigmoid (option `sigmoid`) applies in training only.
    """

    paper = "Nickel et al., 2016"
    formula = "r.corr(h, t)"

    class Options(Settings):
        sigmoid: bool = Field(False, description="Train on the sigmoid of the score")

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        r = torch.fft.rfft(rel.relation)
        spectrum = torch.fft.rfft(anchor.entity) * (r if side is Side.TAIL else r.conj())
        vector: Tensor = torch.fft.irfft(spectrum, self.dim)
        return vector

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        scores = using("dot", query, candidates)
        # Ranking uses the logits, because a saturated sigmoid produces ties.
        return scores.sigmoid() if self.training and self.options.sigmoid else scores

    def adopt(self, trained: Rows, context: Context) -> None:
        """Use ComplEx's vectors as the Fourier spectra of HolE's (Hayashi and Shimbo, 2017)."""
        for name, table in context.tables.items():
            spectrum = pad(as_complex(trained[name]), (1, 0)) * (self.dim / 2) ** (1 / 3)
            table.copy_(torch.fft.irfft(spectrum, self.dim))

    def defaults(self, profile: Profile) -> dict[str, Any]:
        # ComplEx's regularizer acts on the spectrum and is unavailable here, so fine-tuning uses a
        # low learning rate.
        overrides = {"lr": 0.002} if profile.allows_product_start else {"lr": 0.1, "l2": 0.003}
        return (
            recipes.get_product_start_settings(profile, max_dim=1024)
            | {"n3": 0.0, "init": 0.03}
            | overrides
        )

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=150,
            margin=0.2,
            optimiser="adagrad",
            lr=0.1,
            entity_norm="ball",
            sigmoid=True,
        )
