from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from kgdb.config import Settings
from kgdb.graph.triple_index import IdArray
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
from kgdb.models.functional import dot_rows, init_row_ids
from kgdb.models.recipes import Profile
from kgdb.models.registry import register


class SymbolBagEmbedding(nn.Module):
    """Embeds each name as the mean of the vectors of its symbols.

    Args:
        names: The entity or relation names, in id order.
        separator: The string at which a name is split into symbols.
        dim: The embedding dimension.
        copies: The number of independent vocabularies: 2 to include inverse relations.
    """

    members: Tensor

    def __init__(self, names: Sequence[str], separator: str, dim: int, copies: int = 1) -> None:
        super().__init__()
        symbol_ids: dict[tuple[int, str], int] = {}
        bags = [
            torch.tensor(
                [
                    symbol_ids.setdefault((copy, symbol), len(symbol_ids) + 1)
                    for symbol in name.split(separator)
                ]
            )
            for copy in range(copies)
            for name in names or [""]
        ]
        self.symbol_ids = symbol_ids
        self.register_buffer("members", nn.utils.rnn.pad_sequence(bags, True), persistent=False)
        self.symbols = nn.EmbeddingBag(len(symbol_ids) + 1, dim, padding_idx=0)
        nn.init.normal_(self.symbols.weight, std=dim**-0.5)

    def transfer_symbols(self, previous: Self) -> tuple[Tensor, IdArray]:
        """Copy the vectors of shared symbols from `previous`, and set new symbols to their mean.

        Returns:
            The symbol vectors (symbol_count + 1, dim), and the row indices of the new symbols.
        """
        rows = np.array([0, *(previous.symbol_ids.get(symbol, -1) for symbol in self.symbol_ids)])
        vectors, previous_vectors = self.symbols.weight, previous.symbols.weight
        vectors.copy_(previous_vectors[rows])
        vectors[torch.from_numpy(rows < 0)] = previous_vectors.mean(0)
        return vectors, np.flatnonzero(rows < 0)

    def forward(self, ids: Tensor) -> Tensor:
        """Map name ids (..., 1), stored as floats, to mean symbol vectors (..., dim)."""
        pooled: Tensor = self.symbols(self.members[ids.long().flatten()])
        return pooled.view(*ids.shape[:-1], -1)


@register
class SME(Model):
    """SME, semantic matching energy (Bordes et al., 2014).

    Score: u.v, where u = W1 h + W2 r + b in the linear form and u = U(r) h + b in the bilinear
    form, and v is computed likewise from t with separate weights. With `pool`, the tables contain
    only row ids, and each vector is the mean of the vectors of its name's symbols.

    Departure: the shared weights are trained with Adam.
    """

    paper = "Bordes et al., 2014"
    formula = "u.v; linear: u = W1 h + W2 r + b; bilinear: u = U(r) h + b; v likewise of t"

    class Options(Settings):
        bilinear: bool = Field(True, description="The bilinear form; false for the linear one")
        pool: str = Field("", description="Split names at this text into symbols, and pool them")

    def build(self) -> None:
        dim, self.by_relation = self.dim, self.options.bilinear
        self.bias = nn.Parameter(torch.zeros(2, dim))
        if self.options.bilinear:
            self.tensor = nn.Parameter(torch.randn(2, dim, dim * dim) / dim**0.5)
        else:
            self.of_entity = nn.Parameter(torch.eye(dim).repeat(2, 1, 1))
            self.of_relation = nn.Parameter(torch.randn(2, dim, dim) / dim**0.5)
        if separator := self.options.pool:
            self.entity_bags = SymbolBagEmbedding(self.entity_names, separator, dim)
            self.relation_bags = SymbolBagEmbedding(self.relation_names, separator, dim, copies=2)

    def tables(self) -> dict[str, Table]:
        if not self.options.pool:
            return dict(super().tables())
        return {
            "entity_id": Entities(1, start=init_row_ids, rate=0),
            "relation_id": Relations(1, start=init_row_ids, rate=0),
        }

    def inherit(self, previous: Self) -> Sequence[tuple[Tensor, IdArray]]:
        if not self.options.pool:
            return super().inherit(previous)
        self.load_state_dict(dict(previous.named_parameters(recurse=False)), strict=False)
        return (
            self.entity_bags.transfer_symbols(previous.entity_bags),
            self.relation_bags.transfer_symbols(previous.relation_bags),
        )

    def admit(self, context: Context) -> None:
        for table in context.tables.values() if self.options.pool else ():
            table.copy_(init_row_ids(table))

    def vectors(self, entity: Rows) -> Tensor:
        vector: Tensor = self.entity_bags(entity.entity_id) if self.options.pool else entity.entity
        return vector

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return self.vectors(entity)

    def _get_affine_map(self, r: Tensor, side: Side) -> tuple[Tensor, Tensor]:
        """Return the matrix and bias that relation vectors `r` apply to the entity at `side`."""
        if self.options.bilinear:
            return (r @ self.tensor[side]).view(-1, self.dim, self.dim), self.bias[side]
        return self.of_entity[side], r @ self.of_relation[side].T + self.bias[side]

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Operand:
        """Return the coefficients of the candidate in u.v, and the constant term."""
        r = self.relation_bags(rel.relation_id) if self.options.pool else rel.relation
        (anchor_matrix, anchor_bias), (candidate_matrix, candidate_bias) = (
            self._get_affine_map(r, side.other),
            self._get_affine_map(r, side),
        )
        combined = self.vectors(anchor) @ anchor_matrix.mT + anchor_bias
        return combined @ candidate_matrix, dot_rows(combined, candidate_bias)

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        vector, bias = query
        return using("dot", vector, candidates).add(bias)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        settings = recipes.get_neural_settings(profile)
        return settings | {"dim": min(settings["dim"], 64 if self.options.bilinear else 256)}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_margin_sgd_recipe(
            profile, entity_norm="free" if self.options.pool else "unit"
        )
