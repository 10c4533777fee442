"""The base class of models without embeddings."""

from typing import Any

import torch
from torch import Tensor

from kgdb.models.base import Entities, Model, Rows, Side, Table
from kgdb.models.recipes import Profile


class SymbolicModel(Model):
    """Scores every triple 0, so that `rescore` or mined rules determine the ranking."""

    rescores = True

    @property
    def pairwise(self) -> bool:
        return False

    def tables(self) -> dict[str, Table]:
        return {"zero": Entities(1, start=torch.zeros_like, rate=0)}

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        return anchor.zero

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Tensor:
        return entity.zero

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return {}

    def paper_settings(self, profile: Profile) -> dict[str, Any]:
        return self.defaults(profile)
