from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from kgdb.config import Hyperparameters
from kgdb.graph.hierarchy import find_hierarchy_relations
from kgdb.graph.triple_index import IdArray
from kgdb.models import recipes
from kgdb.models.base import Comparators, Context, Entities, Operand, Relations, Rows, Side, Table
from kgdb.models.layers.sibling_sampling import SiblingNegativeSampler
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import register

RelationNames = Annotated[
    tuple[str, ...], BeforeValidator(lambda x: (x,) if isinstance(x, str) else x)
]

REGULAR_RELATION, INSTANCE_OF, SUBCLASS_OF = range(3)
MIN_RADIUS = 1e-3
# Added to the energy for an instance where a concept is expected, or the reverse.
KIND_MISMATCH_ENERGY = 10


@register
class TransC(Translation):
    """TransC (Lv et al., 2018): a concept is a ball that contains its instances and subconcepts.

    Score, for a concept with centre p and radius m:
        Regular relations: -||h + r - t||.
        instanceOf: m - ||i - p||.
        subClassOf: m_j - m_i - ||p_i - p_j||, or m_j - m_i if ||p_i - p_j|| < m_i - m_j.

    Departures: siblings are a constant fraction of the negatives, whereas the authors raise it from
    0 to 70%. The energies are the paper's, not the squared ones of the authors' code.
    """

    paper = "Lv et al., 2018"
    formula = "-||h + r - t||; instanceOf: m - ||i - p||; subClassOf: m_j - m_i - ||p_i - p_j||"
    hierarchical = True

    class Options(Translation.Options):
        instance_of: RelationNames = Field(
            (), description="The instanceOf relations, if not well known"
        )
        subclass_of: RelationNames = Field(
            (), description="The subClassOf relations, if not well known"
        )
        instance_margin: float = Field(0.4, description="The margin of instanceOf")
        subclass_margin: float = Field(0.3, description="The margin of subClassOf")
        sharpness: float = Field(1, gt=0, description="Multiplies the energies of those two")
        siblings: float = Field(
            0.35, ge=0, le=1, description="Share of negatives that are siblings"
        )
        radius_rate: float = Field(1, gt=0, description="How much longer the radii's steps are")
        largest_radius: float = Field(1, gt=MIN_RADIUS, description="Bound of the radii")

    def build(self) -> None:
        super().build()
        self.pair_floats = 2
        self._sampler: SiblingNegativeSampler | None = None

    def tables(self) -> dict[str, Table]:
        max_radius = self.options.largest_radius
        return {
            **super().tables(),
            "radius": Entities(
                1,
                start=lambda rows: torch.full_like(rows, max_radius / 4),
                constrain=lambda rows: rows.clamp(MIN_RADIUS, max_radius),
                penalised=False,
                rate=self.options.radius_rate,
            ),
            "is_concept": Entities(1, start=torch.zeros_like, rate=0),
            # Columns: the relation kind, whether the row is an inverse relation, and whether the
            # relation has concepts as heads.
            "role": Relations(3, start=torch.zeros_like, rate=0),
        }

    def _find_hierarchy_relations(self) -> tuple[list[int], list[int]]:
        """Return the ids of the instanceOf relations and of the subClassOf relations."""
        options = self.options
        return find_hierarchy_relations(
            self.relation_names, options.instance_of, options.subclass_of
        )

    def _get_sampler(self, context: Context) -> SiblingNegativeSampler:
        """Return the sampler. If the triples have changed, rebuild it and the derived tables."""
        if self._sampler is None or self._sampler.known_triples is not context.known:
            instance_of, subclass_of = self._find_hierarchy_relations()
            self._sampler = sampler = SiblingNegativeSampler(
                context.known, instance_of, subclass_of
            )
            context.tables.is_concept[:, 0] = torch.from_numpy(sampler.is_concept)
            roles = context.tables.role.view(-1, len(self.relation_names), 3)
            roles[:, instance_of, 0], roles[:, subclass_of, 0] = INSTANCE_OF, SUBCLASS_OF
            roles[1:, :, 1] = 1
            roles[:, sampler.concept_head_relations, 2] = 1
        return self._sampler

    def prepare(self, context: Context, warm: bool) -> None:
        self._get_sampler(context)

    def admit(self, context: Context) -> None:
        self._sampler = None
        context.tables.role.zero_()
        self._get_sampler(context)

    def after_epoch(self, context: Context, epoch: int, random: np.random.Generator) -> None:
        self._get_sampler(context)

    def draw_rivals(
        self, answers: IdArray, context: Context, random: np.random.Generator
    ) -> IdArray:
        return self._get_sampler(context).sample(answers, self.options.siblings, random)

    def relation_margins(self, rel: Rows, ordinary: float) -> Tensor:
        kind, options = rel.role[..., 0], self.options
        margins = torch.where(kind == SUBCLASS_OF, options.subclass_margin, options.instance_margin)
        return margins.masked_fill(kind == REGULAR_RELATION, ordinary)

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        """Return the centres, the radii (0 for an instance) and the concept indicators."""
        return entity.entity, entity.radius * entity.is_concept, entity.is_concept

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return the anchor's `candidates` operand, translated if regular, and relation flags."""
        kind, is_inverse, allows_concept_head = rel.role.unsqueeze(-2).unbind(-1)
        centre, radius, is_concept = self.candidates(anchor, rel, side)
        translated = centre.add(rel.relation * (kind == REGULAR_RELATION), alpha=side.sign)
        return translated, radius, is_concept, kind, is_inverse == side, allows_concept_head

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        point, *anchor, kind, anchor_is_child, allows_concept_head = query
        centres, *candidate = candidates
        attribute_pairs = [
            (anchor_value, candidate_value.mT)
            for anchor_value, candidate_value in zip(anchor, candidate, strict=True)
        ]
        head_radius, head_is_concept = (
            torch.where(anchor_is_child, *pair) for pair in attribute_pairs
        )
        tail_radius, tail_is_concept = (
            torch.where(~anchor_is_child, *pair) for pair in attribute_pairs
        )
        is_subclass, distance = kind == SUBCLASS_OF, -using("l2", point, centres)
        radius_difference = head_radius * is_subclass - tail_radius
        # If the subconcept's ball contains its parent's, the energy depends only on the radii.
        energy = torch.where(
            distance < radius_difference, radius_difference, distance + radius_difference
        )
        head_mismatch = torch.where(
            is_subclass, 1 - head_is_concept, head_is_concept * (1 - allows_concept_head)
        )
        energy = energy + KIND_MISMATCH_ENERGY * (head_mismatch + 1 - tail_is_concept)
        translation_scores = super().compare(point, centres, using)
        return torch.where(
            kind == REGULAR_RELATION, translation_scores, -float(self.options.sharpness) * energy
        )

    def concept_radii(self, entity: Rows) -> Tensor:
        return (entity.radius * entity.is_concept)[:, 0]

    def defaults(self, profile: Profile) -> dict[str, Any]:
        # Kind-preserving and sibling sampling need per-triple negatives, so negatives are shared
        # only if the user's settings require it.
        requested = Hyperparameters.from_values(
            Hyperparameters.select_fields(profile.given) | {"typed": 0}
        )
        is_shared = requested.shared and (
            "shared" in profile.given or requested.loss == "1-n" or not requested.negatives
        )
        loss_settings: dict[str, Any] = {
            "loss": "logistic",
            "shared": is_shared,
            "negatives": 256 if is_shared else 2,
        }
        settings = loss_settings | recipes.get_tuned_settings(
            self.comparator, profile.with_assumed_settings(**loss_settings)
        )
        settings |= {"loss": "logistic", "shared": is_shared} | (
            {} if is_shared else {"negatives": 2}
        )
        baseline = recipes.get_tuned_settings(self.comparator, replace(profile, given={}))
        return settings | {
            "dim": min(baseline["dim"], 128),
            "reciprocal": False,
            "sampling": "both",
            "entity_norm": "free",
            "scale": 1,
            "lr": 0.1 if requested.optimiser == "adagrad" else settings["lr"],
            "init": 0.01,
            "typed": 0,
            "popular": 0,
            "siblings": 0.05,
            "sharpness": 10,
            "largest_radius": 4,
            "radius_rate": 0.3,
            "instance_margin": 0,
            # This margin lets a subconcept extend beyond its parent. Enforcing containment gives
            # far worse predictions.
            "subclass_margin": 11,
        }

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        norms = {"entity_norm": "ball", "relation_norm": "ball"}
        return recipes.get_margin_sgd_recipe(profile, dim=100, lr=0.001, sampling="bern", **norms)
