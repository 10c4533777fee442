"""Selection of the held-out triples that a protocol evaluates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgdb.errors import InputError
from kgdb.evaluation.metrics import MetricReport
from kgdb.graph import Triples
from kgdb.graph.holdout import Holdout


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluationSet:
    """The triples of one held-out split, with the leaked ones separated.

    Attributes:
        triples: The triples that the main metrics are computed on, shape (n, 3).
        leaked_triples: The triples that `Holdout.is_leaked` flags, which are reported separately.
        all_leaked: Whether every triple is leaked. Then all of them are in `triples`.
        relation: The name of the only relation selected, or None for all.
        sampled_from: The population size if `triples` is a sample, otherwise None.
    """

    triples: Triples
    leaked_triples: Triples
    all_leaked: bool
    relation: str | None
    sampled_from: int | None

    @classmethod
    def from_holdout(
        cls,
        holdout: Holdout,
        split: str,
        relation: int | None = None,
        sample_size: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Select the triples to evaluate.

        Args:
            holdout: The splits.
            split: "valid" or "test".
            relation: The only relation to select. Defaults to that of `holdout`, or to all.
            sample_size: The maximum length of `triples` and of `leaked_triples`, or None for all.
            seed: Seeds the sample.

        Raises:
            InputError: If `split` has no triple of `relation`.
        """
        relation = holdout.relation if relation is None else relation
        relation_name = None if relation is None else holdout.graph.relations[relation]
        held_out_triples = holdout.get_held_out_triples(split, relation)
        if not len(held_out_triples):
            raise InputError(
                f"No {split} triple has the relation {relation_name!r}. "
                "Train with --relation to hold some out."
            )
        is_excluded = holdout.is_leaked(held_out_triples, split)
        all_leaked = bool(is_excluded.all())
        is_excluded &= not all_leaked
        population = held_out_triples[~is_excluded]
        return cls(
            triples=_sample_triples(population, sample_size, seed),
            leaked_triples=_sample_triples(held_out_triples[is_excluded], sample_size, seed),
            all_leaked=all_leaked,
            relation=relation_name,
            sampled_from=len(population) if sample_size and sample_size < len(population) else None,
        )

    @property
    def metadata(self) -> MetricReport:
        """The report entries that describe this set."""
        return {
            "facts": len(self.triples),
            "sampled_from": self.sampled_from,
            "all_given_away": self.all_leaked,
            "relation": self.relation,
        }


def _sample_triples(triples: Triples, sample_size: int | None, seed: int) -> Triples:
    """Sample without replacement, preserving the order."""
    return triples[np.sort(np.random.default_rng(seed).permutation(len(triples))[:sample_size])]
