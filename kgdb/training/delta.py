"""The triples that one scorer must learn in an update, and the learning rates of its rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.core import create_empty_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import IdArray, TripleIndex

# The learning rate scale of an old row whose triples have all changed. That of a new row is 1.
MAX_OLD_ROW_LR_SCALE = 0.5
# An old entity or relation is retrained once at least this fraction of its triples is new.
RETRAINING_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class TrainingDelta:
    """The difference between a scorer's training triples before and after an update, in new ids.

    Attributes:
        triples: All training triples after the update, (n, 3).
        known_index: The index of `triples`.
        added: The new ones among them.
        removed: The triples that were forgotten or newly rejected.
    """

    triples: Triples
    known_index: TripleIndex
    added: Triples
    removed: Triples = field(default_factory=create_empty_triples)

    @cached_property
    def new_fraction_by_entity(self) -> NDArray[np.float64]:
        """The fraction of each entity's triples that were added: 1 if it was never trained."""
        return np.asarray(self._count_degrees(self.added) / self.known_index.degrees.clip(min=1))

    @cached_property
    def new_fraction_by_relation(self) -> NDArray[np.float64]:
        """The fraction of each relation's triples that were added."""
        added_counts, total_counts = (
            np.bincount(triples[:, 1], minlength=self.known_index.relation_count)
            for triples in (self.added, self.triples)
        )
        return np.asarray(added_counts / total_counts.clip(min=1))

    @property
    def entity_lr_scales(self) -> NDArray[np.float32]:
        """The learning rate scale of each entity. An edge to a new entity moves only that one."""
        new_fractions = self.new_fraction_by_entity
        added_between_old = self.added[(new_fractions[self.added[:, ::2]] < 1).all(1)]
        removed_counts = self._count_degrees(self.removed)
        changed_counts = self._count_degrees(added_between_old) + removed_counts
        changed_fractions = changed_counts / (self.known_index.degrees + removed_counts).clip(min=1)
        return _compute_lr_scales(new_fractions, changed_fractions)

    @property
    def relation_lr_scales(self) -> NDArray[np.float32]:
        """The learning rate scale of each relation."""
        return _compute_lr_scales(
            self.new_fraction_by_relation, np.zeros(self.known_index.relation_count)
        )

    def _count_degrees(self, triples: Triples) -> IdArray:
        """Return the number of occurrences of each entity as a head or tail of `triples`."""
        return np.bincount(triples[:, ::2].ravel(), minlength=self.known_index.entity_count)


def _compute_lr_scales(
    new_fractions: NDArray[np.float64], changed_fractions: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return a learning rate scale per row: 1 for a new row, else by its changed fraction.

    An old row gets `MAX_OLD_ROW_LR_SCALE` times the square root of that fraction.
    """
    changed_fractions = np.maximum(
        changed_fractions, new_fractions * (new_fractions >= RETRAINING_FRACTION)
    )
    old_row_scales = MAX_OLD_ROW_LR_SCALE * np.sqrt(changed_fractions)
    return np.where(new_fractions == 1, 1, old_row_scales).astype(np.float32)


def get_training_triples(
    holdout: Holdout, *, includes_held_out: bool
) -> tuple[Triples, TripleIndex]:
    """Return a scorer's training triples and their index.

    They are the training split, or with `includes_held_out` all triples that a serving scorer
    is refitted on.
    """
    if includes_held_out:
        return holdout.known_triples, holdout.known_index
    return holdout.graph.get_triples("train"), holdout.train_index
