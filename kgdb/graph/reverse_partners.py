"""Relations that store each fact in both directions: symmetric relations and inverse pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph.core import Triples
from kgdb.graph.triple_index import IdArray, TripleIndex


@dataclass(frozen=True)
class ReversePartners:
    """The result of `find_reverse_partners`. (h, r, t) and (t, partner of r, h) are one fact.

    Attributes:
        partners: Each relation's partner, or -1.
        overlaps: The fraction of the partner's triples whose reverse the relation has.
    """

    partners: NDArray[np.int32]
    overlaps: NDArray[np.float64]

    @cached_property
    def equivalents(self) -> IdArray:
        """For each directed relation, the other one that has the same answers, or itself."""
        count = len(self.partners)
        others = np.r_[self.partners + count, self.partners]
        return np.where(np.tile(self.partners >= 0, 2), others, np.arange(2 * count))

    @cached_property
    def roles(self) -> IdArray:
        """For each directed relation, the lower id of it and its equivalent."""
        return np.asarray(np.minimum(self.equivalents, np.arange(len(self.equivalents))))

    def reverse_links(self, links: Triples) -> Triples:
        """Return each of `links`, shape (n, 3), in its other direction, or as it is without one."""
        partners = self.partners[links[:, 1]]
        reverses = np.column_stack([links[:, 2], partners, links[:, 0]])
        return np.where((partners >= 0)[:, None], reverses, links).astype(np.int32)

    def canonicalize_links(self, links: Triples, relation: int | None = None) -> Triples:
        """Write both directions of a fact alike: with `relation` if possible, else the lower id."""
        reverses = self.reverse_links(links)
        if relation is not None and self.partners[relation] != relation:
            return np.where(reverses[:, 1:2] == relation, reverses, links)
        order = np.where(
            reverses[:, 1] == links[:, 1],
            reverses[:, 0] - links[:, 0],
            reverses[:, 1] - links[:, 1],
        )
        return np.where((order < 0)[:, None], reverses, links)

    def close_index(self, index: TripleIndex, *, is_subset: bool = False) -> TripleIndex:
        """Return `index` with the missing reverse of each triple added.

        `is_subset` says that it has only some of the triples that `overlaps` was measured on.
        """
        overlaps = self.overlaps[self.partners >= 0]
        if not len(overlaps) or (overlaps.min() == 1 and not is_subset):
            return index
        triples = index.get_directed_triples()
        triples = triples[self.equivalents[triples[:, 1]] != triples[:, 1]]
        triples[:, 1] = self.equivalents[triples[:, 1]]
        return index.add_directed_triples(triples)
