from typing import Any

from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.models import recipes
from kgdb.models.base import Context, Entities, Model, Relations, Rows, Side, Table
from kgdb.models.functional import apply_matrix, fill_complex_blocks
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class RESCAL(Model):
    """RESCAL (Nickel et al., 2011): a bilinear model with a full matrix per relation.

    Score: h' M t.

    Departure: it is trained by gradient descent, not by alternating least squares.
    """

    paper = "Nickel et al., 2011"
    formula = "h' M t"
    by_relation = True

    class Options(Settings):
        duality: float = Field(
            0, ge=0, description="Weight of |query|^2 + |answer|^2 (DURA, Zhang et al., 2020)"
        )

    def tables(self) -> dict[str, Table]:
        return {"entity": Entities(self.dim), "matrix": Relations((self.dim,) * 2, rate=0.5)}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        return apply_matrix(anchor.entity, rel.matrix.mT if side is Side.TAIL else rel.matrix)

    def penalty(self, anchor: Rows, rel: Rows, answer: Rows, side: Side) -> Tensor | None:
        """Return the DURA regularizer, `duality` * (||query||^2 + ||answer||^2)."""
        if not self.options.duality:
            return None
        squares = self.query(anchor, rel, side).square() + answer.entity.square()
        return squares.sum(-1) * float(self.options.duality)

    def adopt(self, trained: Rows, context: Context) -> None:
        """Initialize the matrices with the 2 x 2 diagonal blocks that are equivalent to ComplEx."""
        super().adopt(trained, context)
        fill_complex_blocks(context.tables.matrix, trained.relation)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = super().defaults(profile)
        settings |= {"negatives": min(settings["negatives"], 512), "n3": 0.0, "init": 0.01}
        if profile.is_sparse:
            return recipes.limit_matrix_dim(
                settings | {"duality": 0.04, "lr": 0.2}, profile, max_dim=160
            )
        # Dense graphs have many relations with too few triples to learn a matrix from scratch.
        settings = recipes.get_product_start_settings(profile, max_dim=160) | {
            "n3": 0.0,
            "init": 0.01,
        }
        settings |= {"duality": 0.005 if profile.mirrored else 0.04}
        return recipes.limit_matrix_dim(settings, profile, matrix_count=0.5, max_dim=160)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        # The paper fits every tensor entry by least squares. 1-N is the closest available loss.
        return recipes.get_tuned_settings("dot", profile.with_assumed_settings(loss="1-n")) | {
            "loss": "1-n",
            "dim": 64,
            "smoothing": 0,
            "reciprocal": False,
            "n3": 0,
            "l2": 1e-3,
            "lr": 0.1,
            "init": 0.1,
            "average": 0,
        }
