import numpy as np
from pydantic import Field
from torch import Tensor

from kgdb.config import Settings
from kgdb.graph.inverse_relations import find_inverse_relations
from kgdb.graph.triple_index import IdArray, TripleIndex, expand_ranges
from kgdb.models.base import Context
from kgdb.models.layers.symbolic import SymbolicModel
from kgdb.models.registry import register


@register
class Inverse(SymbolicModel):
    """The Inverse Model (Dettmers et al., 2018): a baseline that measures test leakage.

    Score: 1 if (t, r', h) is a training triple for a detected inverse r' of r, else 0.
    """

    paper = "Dettmers et al., 2018"
    formula = "1 if (t, r', h) is known for an inverse r' of r, else 0"

    class Options(Settings):
        threshold: float = Field(
            0.8, gt=0, le=1, description="Share of facts that must be mirrored"
        )

    def build(self) -> None:
        self._inverse_cache: tuple[TripleIndex, IdArray] | None = None

    def rescore(
        self, scores: Tensor, anchors: IdArray, directions: IdArray, context: Context
    ) -> None:
        known_triples, relation_count = context.known, context.known.relation_count
        if self._inverse_cache is None or self._inverse_cache[0] is not known_triples:
            triples = known_triples.get_directed_triples()
            pair_table = find_inverse_relations(
                triples[triples[:, 1] < relation_count], relation_count, self.options.threshold
            )
            self._inverse_cache = known_triples, pair_table.select("relation", "inverse").to_numpy()
        relations, inverses = self._inverse_cache[1].T
        sides, query_relations = np.divmod(directions, relation_count)
        query_indices, pair_indices = expand_ranges(
            *(
                np.searchsorted(relations, query_relations, search_side)
                for search_side in ("left", "right")
            )
        )
        inverse_relation_ids = inverses[pair_indices] + relation_count * (1 - sides[query_indices])
        range_indices, positions = expand_ranges(
            *known_triples.get_answer_ranges(anchors[query_indices], inverse_relation_ids)
        )
        scores[query_indices[range_indices], known_triples.answers[positions]] = 1
