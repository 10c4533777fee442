"""The stages of fitting a model: scorers, calibration, and training on the held-out triples."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from kgdb.graph.core import isin_triples
from kgdb.graph.holdout import Holdout
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.calibration.fitting import fit_calibrator
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.features.rules import RuleFeatures
from kgdb.inference.learners import EmbeddingLearner, mine_rule_set
from kgdb.inference.trained_model import TrainedModel
from kgdb.inference.warmup import compile_kernels_in_background
from kgdb.kernels.warmup import warm_up_kernels
from kgdb.pipeline.ensemble import EnsembleBuilder
from kgdb.pipeline.strategy import TrainingStrategy
from kgdb.training.budget import HELD_OUT_FRACTIONS, allocate_budget, get_default_seconds
from kgdb.training.cpu_contention import limit_spin_waiting
from kgdb.training.plan import TrainingPlan
from kgdb.training.run_context import RunContext
from kgdb.training.state import TrainingHistory
from kgdb.utils import progress


@limit_spin_waiting()
def fit_model(
    plan: TrainingPlan,
    holdout: Holdout,
    device: torch.device,
    context: RunContext,
    strategy: TrainingStrategy,
    on_usable_model: Callable[[TrainedModel], object],
) -> TrainedModel:
    """Run all stages of `plan` within its budget.

    Args:
        plan: The model and its resolved settings.
        holdout: The graph and its splits.
        device: Where the parameters are stored.
        context: Checkpointer, clock and interrupt state.
        strategy: Single-process or sharded training.
        on_usable_model: Receives each intermediate model, to be kept if the run is interrupted.

    Returns:
        The finished model.
    """
    budget, get_time = plan.budget, context.clock.get_time
    first_learner = EmbeddingLearner(plan, holdout, device, "embedding-0", context, strategy)
    progress.note(_describe_plan(plan, holdout.graph.name, str(first_learner.embedding.device)))
    mines_rules = plan.is_ensemble or plan.model.mines_rules
    with compile_kernels_in_background(rules=mines_rules, evidence=budget.calibrate):
        warm_up_kernels(first_learner.embedding.device)

    # With `epochs`, the stages that have no epochs do the work of the default budget.
    allocation = allocate_budget(
        budget.time or get_default_seconds(holdout),
        training_triple_count=holdout.training_triple_count,
        is_ensemble=plan.is_ensemble,
        calibrates=budget.calibrate,
        trains_on_held_out=holdout.has_generated_split,
    )
    start_time = get_time()
    run_deadline = start_time + (budget.time or math.inf)
    calibration_deadline = run_deadline - allocation.held_out_seconds
    scorer_deadline = calibration_deadline - allocation.calibration_seconds

    learners, scorer = [first_learner], EnsembleScorer((first_learner.embedding,))
    calibration_triples, neighbor_index = holdout.calibration_triples, None

    def build_uncalibrated_model() -> TrainedModel:
        return TrainedModel(
            plans=tuple(learner.plan for learner in learners),
            histories=tuple(learner.history for learner in learners),
            holdout=holdout,
            evaluation_scorer=scorer,
            serving_scorer=scorer,
            calibrator=Calibrator("There are no probabilities: training was interrupted."),
        )

    with context.interrupts.defer_interrupt():
        first_learner.learn_training_split(scorer_deadline - allocation.ensemble_seconds)
        if not plan.model.mines_rules:
            progress.note(_describe_history(first_learner.history))
            on_usable_model(build_uncalibrated_model())
    if plan.model.mines_rules:
        seconds = allocation.rule_model_mining_seconds
        rules = mine_rule_set(holdout, holdout.train_index, plan, seconds, scorer_deadline, context)
        scorer = replace(scorer, plugins=(RuleFeatures(rules),))
        first_learner.history.add_setup_time(get_time() - start_time)
    if plan.is_ensemble:
        builder = EnsembleBuilder(first_learner, holdout, allocation, scorer_deadline, context)
        scorer = builder.build_ensemble()
        learners, neighbor_index = builder.learners, builder.neighbor_index
        is_used = isin_triples(calibration_triples, builder.reranker_triples)
        calibration_triples = calibration_triples[~is_used]
        progress.note(f"Keeping what helps on validation: {', '.join(scorer.component_names)}.")
    on_usable_model(build_uncalibrated_model())

    seconds = max(calibration_deadline - get_time(), allocation.calibration_seconds)
    calibrator = fit_calibrator(
        strategy.wrap_scorer(replace(scorer, neighbor_index=neighbor_index)),
        holdout,
        calibration_triples,
        budget,
        seconds,
    )
    model = replace(build_uncalibrated_model(), calibrator=calibrator)
    if holdout.has_generated_split:
        frozen_scorer = replace(scorer, embeddings=copy.deepcopy(scorer.embeddings))
        on_usable_model(
            replace(model, evaluation_scorer=frozen_scorer, serving_scorer=frozen_scorer)
        )
        seconds = max(run_deadline - get_time(), allocation.min_held_out_seconds)
        fractions = HELD_OUT_FRACTIONS if len(learners) > 1 else (1.0,)
        for learner, fraction in zip(learners, fractions, strict=True):
            learner.learn_held_out(get_time() + fraction * seconds)
        serving_plugins = scorer.bind_plugins(holdout.graph, holdout.known_index)
        model = replace(
            model,
            evaluation_scorer=frozen_scorer,
            serving_scorer=replace(scorer, plugins=serving_plugins),
        )
    return model


def _describe_plan(plan: TrainingPlan, graph_name: str, device_name: str) -> str:
    """Return the progress message that announces the model, graph, budget and device."""
    budget = plan.budget
    limit = f"{budget.epochs} epochs" if budget.epochs else f"at most {budget.time:g} s"
    if epochs := plan.hyperparameters.pretraining_epochs:
        limit += f", starting from up to {epochs} epochs of {plan.pretraining_model_name}"
    return f"Training {plan.display_name} on {graph_name} for {limit} ({device_name})."


def _describe_history(history: TrainingHistory) -> str:
    """Return the progress message that states why training stopped and which epoch is kept."""
    reason = {
        "epochs": "",
        "time": ", when its part of the time budget ran out",
        "validation": ", when validation stopped improving",
        "interrupt": ", at Ctrl-C",
    }[history.stopped_by]
    return (
        f"Stopped after {round(history.epochs, 1):g} epochs and {history.seconds:.1f} s{reason}. "
        f"Keeping epoch {round(history.best_epoch, 1):g}."
    )
