import math
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Entities, Operand, Relations, Rows, Side, Table
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

MIN_VARIANCE = 0.05
# The weight of a new component, relative to the total of the existing ones.
NEW_COMPONENT_WEIGHT = 0.05
# The number of triples per epoch that may propose a new component.
MAX_SAMPLED_TRIPLES = 20_000
UNUSED_COMPONENT_LOGIT = -1e4


@register
class TransG(Translation):
    """TransG (Xiao et al., 2016): a relation is a mixture of translations.

    Score: log sum_m pi_m exp(-||h + u_m - t|| / (var_h + var_t)). Components are added by a Chinese
    restaurant process.

    Departures: the distance is L1, as in the authors' code, and a relation gains at most one
    component per epoch.
    """

    paper = "Xiao et al., 2016"
    formula = "log sum_m pi_m exp(-||h + u_m - t|| / (var_h + var_t))"

    class Options(Translation.Options):
        components: int = Field(3, gt=0, le=64, description="The most components of a relation")
        beta: float = Field(0.05, ge=0, description="Readiness to add a component")
        settle: int = Field(1, ge=0, description="Epochs before the first is added")

    def build(self) -> None:
        super().build()
        self.pair_floats = self.options.components

    def tables(self) -> dict[str, Table]:
        component_count = self.options.components
        variance = Entities(
            1,
            start=lambda rows: torch.full_like(rows, 0.5),
            constrain=lambda rows: rows.clamp(min=MIN_VARIANCE),
            penalised=False,
            rate=0.1,
        )
        return {
            **super().tables(),
            "variance": variance,
            # Each component u_m is stored as an offset from `relation`.
            "steps": Relations((component_count, self.dim), start=torch.zeros_like),
            "logits": Relations(component_count, start=torch.zeros_like, penalised=False),
            "used": Relations(
                component_count,
                start=lambda rows: torch.eye(1, component_count).repeat(len(rows), 1),
                rate=0,
            ),
        }

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return the anchor translated by each component, its variance, and log pi."""
        translated = super().query(anchor, rel, side).unsqueeze(-2).add(rel.steps, alpha=side.sign)
        log_weights = (rel.logits + UNUSED_COMPONENT_LOGIT * (1 - rel.used)).log_softmax(-1)
        return translated, anchor.variance, log_weights.unsqueeze(-1)

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        return entity.entity, entity.variance

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        (translated, variance, log_weights), (vectors, variances) = query, candidates
        total_variance = (variance + variances.mT).unsqueeze(-2)
        return torch.addcdiv(
            log_weights, self.compare_components(translated, vectors, using), total_variance
        ).logsumexp(-2)

    def after_epoch(self, context: Context, epoch: int, random: np.random.Generator) -> None:
        """Add the component t - h for triples sampled by the Chinese restaurant process."""
        if epoch < self.options.settle or not self.options.beta:
            return
        tables = context.tables
        heads, rows, tails = random.permutation(context.facts)[:MAX_SAMPLED_TRIPLES].T
        h, t = tables.entity[heads], tables.entity[tails]
        untranslated_scores = super().compare(h[:, None], t[:, None], context.compare).flatten()
        total_variance = (tables.variance[heads] + tables.variance[tails] + 2).flatten()
        new_component_scores = math.log(self.options.beta) + untranslated_scores / total_variance
        probabilities = (
            (new_component_scores - h.new_tensor(context.score(heads, rows, tails)))
            .sigmoid()
            .cpu()
            .numpy()
        )
        proposals = np.flatnonzero(random.random(len(probabilities)) < probabilities)
        for index in proposals[np.unique(rows[proposals], return_index=True)[1]]:
            row = rows[index]
            if (component := int(tables.used[row].sum())) < self.options.components:
                tables.steps[row, component] = t[index] - h[index] - tables.relation[row]
                tables.logits[row, component] = tables.logits[row, :component].logsumexp(
                    0
                ) + math.log(NEW_COMPONENT_WEIGHT)
                tables.used[row, component] = 1

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_transe_start_settings(self.comparator, profile)
        return settings | {
            "dim": min(settings["dim"], 256 if profile.is_classification else 160),
            "transe_start": 35,
        }

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        dim, lr, margin, beta = (
            (100, 0.001, 2.5, 0.05) if profile.is_sparse else (400, 0.0015, 3, 0.1)
        )
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=dim,
            lr=lr,
            margin=margin,
            beta=beta,
            components=20,
            settle=10,
            sampling="bern",
            entity_norm="ball",
            relation_norm="ball",
        )
