from typing import Any

from torch import Tensor

from kgdb.models import recipes
from kgdb.models.base import Entities, Model, Relations, Rows, Side, Table
from kgdb.models.functional import as_complex, as_real, get_complex_dim
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class ComplEx(Model):
    """ComplEx (Trouillon et al., 2016): DistMult over complex numbers.

    Score: Re sum(h * r * conj(t)). The conjugate makes the score asymmetric in h and t.

    Departure: the L2 penalty applies to the rows of each triple, not to whole tables.
    """

    paper = "Trouillon et al., 2016"
    formula = "Re sum(h * r * conj(t))"
    query_operator = "complex"

    def tables(self) -> dict[str, Table]:
        width = 2 * get_complex_dim(self.dim)
        return {
            "entity": Entities(width, complex=True),
            "relation": Relations(width, complex=True),
        }

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        r = as_complex(rel.relation)
        return as_real(as_complex(anchor.entity) * (r if side is Side.TAIL else r.conj()))

    def relation_query(self, head: Rows, tail: Rows) -> Tensor:
        return as_real(as_complex(head.entity).conj() * as_complex(tail.entity))

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile,
            dim=300 if profile.is_sparse else 400,
            loss="logistic",
            margin=0,
            optimiser="adagrad",
            lr=0.5,
            negatives=1 if profile.is_sparse else 10,
            l2=1e-3,
        )
