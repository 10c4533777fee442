import math
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.errors import InputError
from kgdb.models import recipes
from kgdb.models.base import (
    Comparators,
    Context,
    Entities,
    Model,
    Operand,
    Relations,
    Rows,
    Side,
    Table,
)
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class KG2E(Model):
    """KG2E (He et al., 2015): entities and relations are Gaussians with diagonal covariance.

    Score with `energy="kl"`: -KL(N(h - t, v_h + v_t) || N(r, v_r)). With `energy="el"`, the log
    expected likelihood: log N(0; h - t - r, v_h + v_t + v_r). The table `spread` contains v_r.
    """

    paper = "He et al., 2015"
    formula = "-KL(N(h - t, v_h + v_t) || N(r, v_r)), or log N(0; h - t - r, v_h + v_t + v_r)"
    comparator = "l2"

    class Options(Settings):
        energy: Literal["kl", "el"] = Field("kl", description="kl, or el for expected likelihood")
        least_variance: float = Field(0.03, gt=0, description="Lower bound of the variances")
        most_variance: float = Field(3, gt=0, description="Upper bound of the variances")

    def build(self) -> None:
        self.pair_floats, self.holds_pairs = self.dim, self.options.energy == "el"
        if self.options.least_variance > self.options.most_variance:
            raise InputError(
                f"least_variance ({self.options.least_variance}) must not exceed "
                f"most_variance ({self.options.most_variance})."
            )

    def tables(self) -> dict[str, Table]:
        def create_variance_table(table_class: type[Table], initial_value: float) -> Table:
            return table_class(
                self.dim,
                start=lambda rows: torch.full_like(rows, initial_value),
                constrain=lambda rows: rows.clamp(
                    self.options.least_variance, self.options.most_variance
                ),
                penalised=False,
                rate=0.3,
            )

        # v_r = v_h + v_t initially, which minimizes the divergence.
        variance_tables = {
            "variance": create_variance_table(Entities, 0.25),
            "spread": create_variance_table(Relations, 0.5),
        }
        return {**super().tables(), **variance_tables}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return (mean, variance) for "el", and (coefficients, variance, constant) for "kl".

        The quadratic term of the KL divergence is the inner product of the coefficients with the
        candidate's [mean, mean^2 + variance].
        """
        mean = anchor.entity.sub(rel.relation, alpha=side.sign)
        if self.options.energy == "el":
            return mean, anchor.variance + rel.spread
        precision = rel.spread.reciprocal()
        constant_terms = (
            torch.addcmul(anchor.variance, mean, mean) * precision + rel.spread.log() - 1
        )
        return (
            torch.cat([-2 * mean * precision, precision], -1),
            anchor.variance,
            constant_terms.sum(-1, True),
        )

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        mean, variance = entity.entity, entity.variance
        if self.options.energy == "el":
            return mean, variance
        return torch.cat([mean, torch.addcmul(variance, mean, mean)], -1), variance

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        log_variance_sum = using("log", query[1], candidates[1])
        if self.options.energy == "kl":
            return (log_variance_sum - using("dot", query[0], candidates[0])).sub(query[2]) / 2
        variance: Tensor = query[1].unsqueeze(-2) + candidates[1].unsqueeze(-3)
        difference: Tensor = query[0].unsqueeze(-2) - candidates[0].unsqueeze(-3)
        return (
            -(
                (difference.square() / variance).sum(-1)
                + log_variance_sum
                + self.dim * math.log(2 * math.pi)
            )
            / 2
        )

    def prepare(self, context: Context, warm: bool) -> None:
        """If `warm`, negate the relation vectors of the pretrained TransE."""
        # TransE learns r = t - h, whereas KG2E models r = h - t.
        if warm:
            context.tables.relation.neg_()

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_pairwise_settings("l2", profile) | {"bfloat16": False}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        common = {"sampling": "bern", "entity_norm": "ball", "relation_norm": "ball"}
        if profile.is_sparse:
            return recipes.get_margin_sgd_recipe(profile, margin=4, **common)
        return recipes.get_margin_sgd_recipe(
            profile, lr=0.001, least_variance=0.05, most_variance=5, **common
        )
