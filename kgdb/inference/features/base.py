"""The interface between the ensemble and its sources of evidence.

To add a source, subclass `FeaturePlugin` in a new module and list it in `registry.PLUGIN_CLASSES`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kgdb.graph import Graph
from kgdb.graph.atoms import Atom
from kgdb.graph.holdout import Holdout
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.triple_index import IdArray, Int32Array, TripleIndex
from kgdb.rules.clauses import Clause
from kgdb.training.delta import TrainingDelta
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import RunContext

MIN_LOG_SOFTMAX = -20.0

# An index, or a function that builds it, so that opening a model indexes no triples.
LazyTripleIndex = TripleIndex | Callable[[], TripleIndex]
# A file's bytes, or a function that writes them to a path.
FileContent = bytes | Callable[[Path], None]


class FeatureBlock(NamedTuple):
    """Features of every candidate: `values` has shape (queries, candidates, len(names))."""

    names: tuple[str, ...]
    values: Tensor

    def select_features(self, names: tuple[str, ...]) -> Tensor:
        """Return the named columns, in the order of `names`."""
        if names == self.names[: len(names)]:
            return self.values[..., : len(names)]
        return self.values.index_select(-1, torch.tensor([*map(self.names.index, names)]))


@dataclass(frozen=True)
class CandidateBatch:
    """A batch of queries and the candidates proposed for them so far.

    Attributes:
        anchors: Entity ids, shape (queries,).
        directed_relation_ids: Shape (queries,).
        known_triples: The only triples that a provider may use as evidence.
        candidates: Entity ids, shape (queries, shortlist length), padded at the end with -1.
        embedding_scores: The first embedding's scores of all entities, shape (queries, entities),
            or None if its nearest-neighbour index is used instead.
        intermediates: By provider name, results that `propose_candidates` keeps for
            `compute_features`.
    """

    anchors: IdArray
    directed_relation_ids: IdArray
    known_triples: TripleIndex
    candidates: Int32Array
    embedding_scores: Tensor | None = None
    intermediates: dict[str, Any] = field(default_factory=dict)

    def add_candidates(self, entity_ids: IdArray) -> None:
        """Append `entity_ids`, shape (queries, k), except -1, duplicates and known answers."""
        is_new = (entity_ids >= 0) & ~self.known_triples.get_exclusion_mask(
            self.anchors, self.directed_relation_ids, entity_ids, None
        )
        is_new &= ~(entity_ids[:, :, None] == self.candidates[:, None]).any(2)
        is_new &= ~np.tril(entity_ids[:, :, None] == entity_ids[:, None], -1).any(2)
        columns = (self.candidates >= 0).sum(1)[:, None] + is_new.cumsum(1) - 1
        is_new &= columns < self.candidates.shape[1]
        self.candidates[is_new.nonzero()[0], columns[is_new]] = entity_ids[is_new]

    def compute_log_softmax(self, scores: Sequence[Tensor]) -> Tensor:
        """Normalize each (queries, candidates) tensor per query, and stack them on a last axis."""
        is_padding = torch.from_numpy(self.candidates < 0)[:, None]
        stacked = torch.stack(list(scores), 1).masked_fill_(is_padding, -1e9)
        return stacked.log_softmax(2).clamp_(min=MIN_LOG_SOFTMAX).mT


@dataclass(frozen=True)
class LinkReason:
    """One piece of evidence for a link.

    Attributes:
        text: A sentence for the user.
        path: The known triples that it rests on, from head to tail if they form a path.
        connects_endpoints: Whether `path` connects the link's head and tail.
        clause: The rule that `path` satisfies, if the evidence is a rule.
    """

    text: str
    path: tuple[Atom, ...] = ()
    connects_endpoints: bool = False
    clause: Clause | None = None


@dataclass(frozen=True)
class FitContext:
    """The inputs of `FeaturePlugin.fit`.

    Attributes:
        holdout: The graph and its splits. Only its names and node properties may be read.
        known_triples: The triples to fit on: the training split, or a cross-fitting subset of it.
        plan: The first embedding's settings, with the seed.
        seconds: The nominal duration, which should determine the amount of work.
        deadline: When to stop regardless, as a timestamp of the run's clock.
        run_context: Checkpointer, clock and interrupt state.
        stage: The checkpoint key, unique within the run.
    """

    holdout: Holdout
    known_triples: TripleIndex
    plan: TrainingPlan
    seconds: float
    deadline: float
    run_context: RunContext
    stage: str


@dataclass(frozen=True)
class UpdateContext:
    """A change to the graph, as one scorer sees it.

    Attributes:
        holdout: The changed graph and its splits.
        plans: The settings of each embedding.
        id_mapping: From the old ids of entities and relations to the new.
        delta: The triples that the scorer knows afterwards, and those added and removed.
    """

    holdout: Holdout
    plans: Sequence[TrainingPlan]
    id_mapping: IdMapping
    delta: TrainingDelta


class FeatureProvider(ABC):
    """Proposes candidates for queries, and describes all candidates by named features.

    Attributes:
        name: Unique among providers. By convention it prefixes feature names and file names.
        feature_names: The features that `compute_features` returns.
        drifting_feature_names: The features whose scale depends on the training duration. In
            cross-fitting folds they are rescaled to match the full model's.
        candidate_count: The number of shortlist positions that the provider adds.
    """

    name: str
    feature_names: tuple[str, ...]
    drifting_feature_names: tuple[str, ...] = ()
    candidate_count: int = 0

    def propose_candidates(self, batch: CandidateBatch) -> None:  # noqa: B027
        """Add up to `candidate_count` candidates per query with `batch.add_candidates`."""

    @abstractmethod
    def compute_features(self, batch: CandidateBatch) -> list[FeatureBlock]:
        """Return finite float32 features of `batch.candidates`, including its padding."""

    @abstractmethod
    def export_files(self) -> Mapping[str, FileContent]:
        """Return the learned state, by file name: word characters, then .json or .safetensors."""

    @abstractmethod
    def update(self, context: UpdateContext) -> Self:
        """Return a provider for the changed graph. This one must stay unchanged."""


class FeaturePlugin(FeatureProvider):
    """A provider that the ensemble fits, selects, saves, loads, updates and explains generically.

    Its parameters are learned from the training split only. The serving scorer shares them,
    through `bind_triples`, so they are saved and updated once.
    """

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext) -> Self | None:
        """Learn from `context.known_triples`, or return None if the graph offers no input.

        It is called again for each cross-fitting fold, and must yield the same feature names.
        """

    @classmethod
    @abstractmethod
    def load(
        cls, files: Mapping[str, Path], graph: Graph, known_triples: LazyTripleIndex
    ) -> Self | None:
        """Restore what `export_files` returned, or return None if `files` does not contain it.

        Raises:
            ValueError: The files are malformed or do not match `graph`.
        """

    @abstractmethod
    def bind_triples(self, graph: Graph, known_triples: LazyTripleIndex) -> Self:
        """Return the same parameters applied to other triples over the same ids."""

    def extend_graph(self, context: UpdateContext) -> Self:
        """Like `update`, for one prediction: a few entities are appended, and no id changes."""
        return self.update(context)

    def explain_link(self, head: int, relation: int, tail: int, max_count: int) -> list[LinkReason]:
        """Return at most `max_count` reasons for a link given by ids, the strongest first."""
        return []

    def find_best_reason(self, head: int, relation: int, tail: int) -> LinkReason | None:
        """Return the one reason that is published with a link, if there is any."""
        return next(iter(self.explain_link(head, relation, tail, 1)), None)


def validate_state_dict(expected: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
    """Raise `ValueError` unless `stored` can replace `expected`, a new module's state.

    Loading alone would broadcast or convert a mismatched tensor.
    """
    for name, reference in expected.items():
        tensor = stored[name]
        if (tensor.shape, tensor.dtype) != (reference.shape, reference.dtype):
            raise ValueError(
                f"{name} must be {reference.dtype} with shape {tuple(reference.shape)}, "
                f"got {tensor.dtype} with shape {tuple(tensor.shape)}"
            )
        if reference.is_floating_point():
            # Summing avoids allocating a mask of the table's size.
            if not tensor.sum().isfinite():
                raise ValueError(f"{name} contains non-finite values")
        elif reference.ndim and reference.numel():
            minimum, maximum = reference.min().cpu(), reference.max().cpu()
            if tensor.min() < minimum or tensor.max() > maximum:
                raise ValueError(f"{name} contains indices outside [{minimum}, {maximum}]")
