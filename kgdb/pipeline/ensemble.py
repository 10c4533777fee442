"""Builds the default pipeline around a trained embedding, keeping the components that help."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kgdb.graph import Triples
from kgdb.graph.core import create_empty_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.features.base import FeaturePlugin, FeatureProvider, FitContext
from kgdb.inference.features.registry import PLUGIN_CLASSES
from kgdb.inference.learners import EmbeddingLearner, find_convergence_point
from kgdb.inference.reranker import Reranker, RerankerExamples, evaluate_reranker, fit_reranker
from kgdb.inference.shortlists import ShortlistBuilder, get_feature_names
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.scoring.nearest_neighbors import NearestNeighborIndex, build_neighbor_index
from kgdb.training.budget import FOLD_TRAINING_FRACTION, MIN_FOLDS, BudgetAllocation
from kgdb.training.run_context import RunContext
from kgdb.utils import progress

# Each fold holds out this fraction of the triples, until the reranker has this many shortlists.
FOLD_FRACTION, TARGET_SHORTLIST_COUNT = 0.1, 45_000
# This fraction of the validation split never trains the reranker. It selects the components, and
# is used for calibration.
SELECTION_FRACTION = 0.2
MIN_SHORTLIST_COUNT = 20
# If the folds yield this many times the shortlists of the remaining validation triples, those
# triples are used for selection too.
FOLD_SURPLUS_FACTOR = 4
# A component must reduce the loss by this fraction to justify its inference time.
MIN_RELATIVE_IMPROVEMENT = 0.002
# The rules and the first embedding.
REQUIRED_PROVIDER_COUNT = 2


@dataclass
class EnsembleBuilder:
    """Adds a second embedding, the feature plug-ins and a reranker to a trained embedding.

    Attributes:
        first_learner: Holds the trained first embedding.
        holdout: The graph and its splits.
        allocation: The time and work limits of each component.
        deadline: When to finish, as a timestamp of the context's clock. Infinite with `epochs`.
        context: Checkpointer, clock and interrupt state.
        learners: Output: the learners of the selected embeddings.
        reranker_triples: Output: the validation triples that the reranker was trained on.
        neighbor_index: Output: the first embedding's nearest-neighbour index, if it needs one.
    """

    first_learner: EmbeddingLearner
    holdout: Holdout
    allocation: BudgetAllocation
    deadline: float
    context: RunContext
    learners: list[EmbeddingLearner] = field(default_factory=list)
    reranker_triples: Triples = field(default_factory=create_empty_triples)
    neighbor_index: NearestNeighborIndex | None = None

    def build_ensemble(self) -> EnsembleScorer:
        """Train the other components, and return the combination that validates best."""
        holdout, allocation, get_time = self.holdout, self.allocation, self.context.clock.get_time
        plan, device = self.first_learner.plan, self.first_learner.embedding.device
        self._rng = np.random.default_rng(plan.budget.seed)
        self.learners = [self.first_learner]
        if 2 * len(holdout.get_held_out_triples("valid")) < MIN_SHORTLIST_COUNT:
            return EnsembleScorer((self.first_learner.embedding,))
        if allocation.trains_additional_models:
            second_plan = plan.create_second_plan(holdout)
            self.learners.append(
                EmbeddingLearner(second_plan, holdout, device, "embedding-1", self.context)
            )
            deadline = self._get_stage_deadline(allocation.second_embedding_seconds)
            self.learners[1].learn_training_split(deadline, "Training a second embedding")
        embeddings, start_time = tuple(learner.embedding for learner in self.learners), get_time()
        builder = self._fit_providers(embeddings, PLUGIN_CLASSES, holdout.train_index, "")
        self.neighbor_index = builder.neighbor_index
        triples = self._rng.permutation(holdout.get_held_out_triples("valid"))
        triples = triples[: allocation.max_shortlist_triples]
        selection_count = math.ceil(SELECTION_FRACTION * len(triples))
        selection_triples, remaining_triples = np.split(triples, [selection_count])
        with progress.task("Making shortlists"):
            selection_examples = RerankerExamples.from_triples(
                builder, selection_triples, is_fold=False
            )
            remaining = RerankerExamples.from_triples(builder, remaining_triples, is_fold=False)
        folds = self._generate_fold_examples(builder, len(remaining), get_time() - start_time)
        drifting = tuple(
            name for provider in builder.providers for name in provider.drifting_feature_names
        )
        parts = [
            fold.align_features(remaining, drifting)
            for fold in folds
            if min(len(fold), len(remaining)) > 1
        ]
        if sum(map(len, parts)) >= FOLD_SURPLUS_FACTOR * len(remaining):
            selection_examples = RerankerExamples.concatenate([selection_examples, remaining])
            # Without validation shortlists to contrast with, the fold indicator carries no signal.
            parts = [replace(part, fold_flags=0 * part.fold_flags) for part in parts]
        else:
            parts, self.reranker_triples = [*parts, remaining], remaining_triples
        training_examples = RerankerExamples.concatenate(parts or [remaining])
        del parts, remaining
        with progress.task("Fitting the reranker"):
            providers, reranker = self.select_components(
                builder.providers, training_examples, selection_examples
            )
        if reranker is None:
            self.learners, self.reranker_triples = self.learners[:1], create_empty_triples()
            return EnsembleScorer(embeddings[:1])
        plugins = tuple(plugin for plugin in builder.plugins if plugin in providers)
        self.learners = self.learners[: len(providers) - len(plugins)]
        return EnsembleScorer(embeddings[: len(self.learners)], plugins, reranker)

    def select_components(
        self,
        providers: Sequence[FeatureProvider],
        training_examples: RerankerExamples,
        selection_examples: RerankerExamples,
    ) -> tuple[list[FeatureProvider], Reranker | None]:
        """Select providers greedily: keep each one whose features reduce the reranker's loss.

        Args:
            providers: The rules and the first embedding, which every reranker uses, then the rest.
            training_examples: Shortlists to fit each reranker on.
            selection_examples: Shortlists to compare them on.

        Returns:
            The selected providers, and their reranker, or None if no reranker helps.
        """
        selected = list(providers[:REQUIRED_PROVIDER_COUNT])
        if min(len(training_examples), len(selection_examples)) < MIN_SHORTLIST_COUNT:
            return selected, None
        seed, relation_count = (
            self.first_learner.plan.budget.seed,
            len(self.holdout.graph.relations),
        )
        # The loss has a far lower variance than MRR.
        best_reranker, best_loss = None, evaluate_reranker(None, selection_examples)[1]
        additions = [[], *([provider] for provider in providers[REQUIRED_PROVIDER_COUNT:])]
        for index, addition in enumerate(additions):
            seconds = (self.deadline - self.context.clock.get_time()) / (len(additions) - index)
            seconds = max(seconds, self.allocation.min_reranker_seconds)
            trial = [*selected, *addition]
            reranker = fit_reranker(
                training_examples, get_feature_names(trial), 2 * relation_count, seed, seconds
            )
            penalty = (1 + MIN_RELATIVE_IMPROVEMENT) ** (len(trial) - 1)
            if (loss := penalty * evaluate_reranker(reranker, selection_examples)[1]) < best_loss:
                selected, best_reranker, best_loss = trial, reranker, loss
        return selected, best_reranker

    @property
    def _has_deadline(self) -> bool:
        return math.isfinite(self.deadline)

    def _get_stage_deadline(self, seconds: float) -> float:
        """Return the time `seconds` from now, capped at `deadline`, or infinity without one."""
        if not self._has_deadline:
            return math.inf
        return min(self.context.clock.get_time() + seconds, self.deadline)

    def _fit_providers(
        self,
        embeddings: Sequence[EmbeddingModel],
        plugin_classes: Sequence[type[FeaturePlugin]],
        known_triples: TripleIndex,
        stage_prefix: str,
    ) -> ShortlistBuilder:
        """Fit each plug-in on `known_triples`, which `embeddings` were trained on."""
        plugins = []
        for plugin_class in plugin_classes:
            context = FitContext(
                self.holdout,
                known_triples,
                self.first_learner.plan,
                self.allocation.mining_seconds,
                self._get_stage_deadline(self.allocation.mining_timeout_seconds),
                self.context,
                stage_prefix + plugin_class.name,
            )
            if plugin := plugin_class.fit(context):
                plugins.append(plugin)
        neighbor_index = build_neighbor_index(embeddings[0], known_triples)
        return ShortlistBuilder(embeddings, plugins, neighbor_index)

    def _generate_fold_examples(
        self, full_builder: ShortlistBuilder, shortlist_count: int, shortlist_seconds: float
    ) -> Iterator[RerankerExamples]:
        """Cross-fit: yield shortlists of training triples, from components retrained without them.

        Args:
            full_builder: The providers fitted on the full split. Each fold fits the same classes.
            shortlist_count: The number of shortlists that the reranker already has.
            shortlist_seconds: The time that mining and shortlisting took on the full split.
        """
        holdout, allocation, get_time = self.holdout, self.allocation, self.context.clock.get_time
        if not allocation.trains_additional_models:
            return
        device = self.first_learner.embedding.device
        triples = self._rng.permutation(holdout.graph.get_triples("train"))
        eligible = np.flatnonzero((triples[:, 1] == holdout.relation) | (holdout.relation is None))
        fold_size = min(math.ceil(FOLD_FRACTION * len(eligible)), allocation.max_shortlist_triples)
        convergence = [find_convergence_point(learner.history) for learner in self.learners]
        fold_seconds = shortlist_seconds + sum(seconds for _, seconds in convergence)
        for fold in range(allocation.max_fold_count if self._has_deadline else MIN_FOLDS):
            start_time, fold_indices = get_time(), eligible[fold * fold_size :][:fold_size]
            available_seconds = self.deadline - allocation.reranker_seconds - start_time
            has_enough = shortlist_count >= TARGET_SHORTLIST_COUNT
            if has_enough or fold_seconds > available_seconds or not len(fold_indices):
                return
            training_triples: Triples = np.delete(triples, fold_indices, 0)
            known_triples = TripleIndex(holdout.graph, training_triples)
            fold_learners = [
                EmbeddingLearner(
                    learner.plan, holdout, device, f"fold-{fold}/embedding-{i}", self.context
                )
                for i, learner in enumerate(self.learners)
            ]
            max_seconds = FOLD_TRAINING_FRACTION * available_seconds
            for learner, (epochs, _) in zip(fold_learners, convergence, strict=True):
                learner.learn_subset(training_triples, known_triples, epochs, max_seconds)
            embeddings = [learner.embedding for learner in fold_learners]
            classes = [type(plugin) for plugin in full_builder.plugins]
            builder = self._fit_providers(embeddings, classes, known_triples, f"fold-{fold}/")
            if builder.feature_names != full_builder.feature_names:
                # A plug-in found too little input in this subset.
                return
            examples = RerankerExamples.from_triples(builder, triples[fold_indices], is_fold=True)
            shortlist_count, fold_seconds = shortlist_count + len(examples), get_time() - start_time
            yield examples
