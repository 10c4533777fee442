from typing import Any

from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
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
from kgdb.models.functional import apply_matrix, fill_complex_blocks, init_identity
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


@register
class NTN(Model):
    """NTN, the neural tensor network (Socher et al., 2013): a bilinear layer per relation.

    Score: u.tanh(h' W t + V1 h + V2 t + b). The table `ends` stacks V2 and V1, indexed by `Side`.

    Departures: Adagrad replaces L-BFGS, entities are not averages of word vectors, and the L2
    penalty applies to the rows of each triple, not to whole tables.
    """

    paper = "Socher et al., 2013"
    formula = "u.tanh(h' W t + V1 h + V2 t + b)"
    by_relation = True

    class Options(Settings):
        slices: int = Field(2, gt=0, le=64, description="Units of the layer")
        gain: float = Field(8, gt=0, description="What u starts at, which bounds the scores")

    def build(self) -> None:
        self.pair_floats = self.options.slices

    def tables(self) -> dict[str, Table]:
        slice_count, dim = self.options.slices, self.dim
        return {
            "entity": Entities(dim),
            "tensor": Relations((slice_count, dim, dim), rate=0.2),
            "ends": Relations((2, slice_count, dim), rate=0.2),
            "bias": Relations(slice_count, penalised=False),
            "output": Relations(
                slice_count, start=lambda rows: rows + self.options.gain, penalised=False
            ),
        }

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return, per slice, the coefficients of the candidate, the bias and the output weight."""
        tensor = rel.tensor.mT if side is Side.TAIL else rel.tensor
        vectors = apply_matrix(anchor.entity, tensor.flatten(2, 3)).unflatten(-1, (-1, self.dim))
        biases = apply_matrix(anchor.entity, rel.ends[:, :, side.other]) + rel.bias
        return vectors + rel.ends[:, :, side], biases.unsqueeze(-1), rel.output.unsqueeze(-1)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        vectors, biases, output_weights = query
        products = using("dot", vectors.flatten(-3, -2), candidates).unflatten(
            -2, vectors.shape[-3:-1]
        )
        scores: Tensor = ((products + biases).tanh() * output_weights).sum(-2)
        return scores

    def adopt(self, trained: Rows, context: Context) -> None:
        """Initialize the first slice to ComplEx, scaled into the near-linear range of tanh."""
        super().adopt(trained, context)
        fill_complex_blocks(context.tables.tensor[:, 0], trained.relation / self.options.gain)
        self._isolate_first_slice(context.tables)

    def prepare(self, context: Context, warm: bool) -> None:
        """Initialize the first slice to the identity if `warm` (after pretraining TransE).

        On unit vectors, h.t is equivalent to the distance without the translation, which V learns.
        """
        if warm:
            context.tables.tensor[:, 0] = init_identity(context.tables.tensor[:, 0])
            self._isolate_first_slice(context.tables)

    def _isolate_first_slice(self, tables: Rows) -> None:
        """Zero the first slice's `ends` weights and the other slices' `output` weights."""
        tables.ends[:, :, 0] = 0
        tables.output[:, 1:] = 0

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_product_start_settings(profile, max_dim=64)
        if settings.get("entity_norm") == "unit":
            settings = recipes.get_transe_start_settings("dot", profile) | {"gain": 4}
        lr = 0.01 if profile.allows_product_start else 0.1
        settings |= {"n3": 0.0, "l2": 0.002, "lr": lr, "init": 0.03}
        return recipes.limit_matrix_dim(settings, profile, self.options.slices, max_dim=64)

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        # Adagrad replaces the paper's L-BFGS.
        return recipes.get_margin_sgd_recipe(
            profile, dim=100, slices=4, gain=1, negatives=10, optimiser="adagrad", lr=0.05, l2=1e-4
        )
