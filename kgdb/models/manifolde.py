from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.errors import InputError
from kgdb.models import recipes
from kgdb.models.base import Comparators, Model, Operand, Relations, Rows, Side, Table
from kgdb.models.functional import dot_rows
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class ManifoldE(Model):
    """ManifoldE (Xiao et al., 2016): the answers of a query lie on a manifold, not at a point.

    Score: -|M - D^2| for a relation-specific radius D and a kernel K.
        Sphere: M = ||h + r - t||^2 in the kernel's feature space.
        Hyperplane: M = K(h + r, t + r').

    Departure: the absolute difference is used, as in the authors' code. `squared` gives the paper's
    formula, which has the same ranks.
    """

    paper = "Xiao et al., 2016"
    formula = "-|M - D^2|; sphere: M = ||h + r - t||_K^2; hyperplane: M = K(h + r, t + r')"
    comparator = "l2"

    class Options(Settings):
        surface: Literal["sphere", "hyperplane"] = Field(
            "sphere", description="sphere or hyperplane"
        )
        kernel: Literal["linear", "gaussian", "polynomial"] = Field(
            "linear", description="linear, gaussian or polynomial"
        )
        sigma: float = Field(1, gt=0, description="Width of the Gaussian kernel")
        degree: int = Field(2, gt=0, description="Degree of the polynomial kernel")
        offset: float = Field(2, ge=0, description="Constant of the polynomial kernel")
        absolute: bool = Field(False, description="The hyperplane takes |.| of both vectors")
        squared: bool = Field(False, description="Square the score, as the paper's formula does")

        def get_inactive_settings(self) -> dict[str, str]:
            kernels = {"sigma": "gaussian", "degree": "polynomial", "offset": "polynomial"}
            return {
                name: f"kernel={kernel}"
                for name, kernel in kernels.items()
                if kernel != self.kernel
            }

    def build(self) -> None:
        self.projects = self.options.surface == "hyperplane"
        if self.options.absolute and not self.projects:
            raise InputError("absolute=true requires surface=hyperplane, got surface=sphere.")

    def tables(self) -> dict[str, Table]:
        initial_radius = (
            3.0 if self.projects and self.options.kernel != "gaussian" else float(self.projects)
        )
        radius = Relations(1, start=lambda rows: rows + initial_radius + 0.1, penalised=False)
        tail_table = {"tail_shift": Relations(self.dim)} if self.projects else {}
        return {**super().tables(), "radius": radius, **tail_table}

    def _evaluate_kernel(
        self, product: Tensor, left_square: Tensor, right_square: Tensor
    ) -> Tensor:
        """Compute K(a, b) from a.b, ||a||^2 and ||b||^2."""
        if self.options.kernel == "gaussian":
            return (
                (2 * product - left_square - right_square) / float(self.options.sigma) ** 2
            ).exp()
        if self.options.kernel == "polynomial":
            return (product + float(self.options.offset)).pow(self.options.degree)
        return product

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        """Return the vectors, translated for the hyperplane, and their squared norms."""
        vector = entity.entity
        if self.projects:
            vector = vector + (rel.tail_shift if side is Side.TAIL else rel.relation)
            vector = vector.abs() if self.options.absolute else vector
        return vector, dot_rows(vector, vector)

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return the anchor's vector, its squared norm, and D^2 minus the query-only terms of M.

        For the sphere, r, ||r||^2 and the sign of the side follow.
        """
        (vector, vector_square), target = (
            self.candidates(anchor, rel, side.other),
            rel.radius.square(),
        )
        if self.projects:
            return vector, vector_square, target
        r, r_square = rel.relation, dot_rows(rel.relation, rel.relation)
        self_terms = self._evaluate_kernel(
            vector_square, vector_square, vector_square
        ) + self._evaluate_kernel(r_square, r_square, r_square)
        target = (
            target
            - self_terms
            - 2 * side.sign * self._evaluate_kernel(dot_rows(vector, r), vector_square, r_square)
        )
        return vector, vector_square, target, r, r_square, torch.full_like(r_square, side.sign)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        (vector, vector_square, target, *sphere_terms), (candidate, candidate_square) = (
            query,
            candidates,
        )
        manifold_value = self._evaluate_kernel(
            using("dot", vector, candidate), vector_square, candidate_square.mT
        )
        if sphere_terms:
            r, r_square, sign = sphere_terms
            manifold_value = manifold_value.addcmul(
                sign,
                self._evaluate_kernel(using("dot", r, candidate), r_square, candidate_square.mT),
            )
            manifold_value = self._evaluate_kernel(
                candidate_square, candidate_square, candidate_square
            ).mT.add(manifold_value, alpha=-2)
        residual: Tensor = manifold_value - target
        return -(residual.square() if self.options.squared else residual.abs())

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = super().defaults(profile)
        if not self.projects and profile.is_classification:
            settings = recipes.get_transe_start_settings(self.comparator, profile)
        settings |= {"bfloat16": False}
        if profile.is_sparse and not profile.is_classification:
            settings |= {"l2": 0.02}
        if self.options.kernel == "gaussian":
            return settings | {"sigma": 3, "scale": 10}
        return settings | (
            {"scale": 0.25, "lr": 0.05} if self.options.kernel == "polynomial" else {}
        )

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        common = {"sampling": "bern", "entity_norm": "ball", "relation_norm": "ball"}
        if self.projects:
            return recipes.get_margin_sgd_recipe(
                profile, dim=800 if profile.is_sparse else 1000, margin=0.2, **common
            )
        if profile.is_sparse:
            return recipes.get_margin_sgd_recipe(profile, dim=100, lr=0.001, margin=3, **common)
        return recipes.get_margin_sgd_recipe(
            profile, dim=800, lr=0.0005, kernel="polynomial", **common
        )
