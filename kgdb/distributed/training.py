"""The public function that every worker of a distributed run calls."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kgdb.distributed import is_worker, launch
from kgdb.distributed.embedding import require_sharded
from kgdb.distributed.evaluation import evaluate_test_split
from kgdb.distributed.replacement import confirm_replacement
from kgdb.distributed.strategy import ShardedStrategy
from kgdb.errors import InputError
from kgdb.evaluation.metrics import MetricReport
from kgdb.inference.backtest_report import build_backtest_report
from kgdb.pipeline.confirmation import Confirm
from kgdb.pipeline.training_inputs import parse_training_config
from kgdb.pipeline.training_run import RunInterrupted, run_training
from kgdb.training.state import TrainingHistory
from kgdb.utils import progress


@dataclass(frozen=True, kw_only=True)
class DistributedResult:
    """The summary of a distributed run. The field names are the keys of `kgdb train --json`.

    Attributes:
        folder: The model directory on worker 0's machine. No worker holds the whole model.
        model: The model's name.
        settings: All resolved settings.
        history: The training history.
        workers: The number of workers.
        metrics: On the test split or a sample of it, with the keys of `kgdb evaluate`.
    """

    folder: Path
    model: str
    settings: dict[str, Any]
    history: TrainingHistory
    workers: int
    metrics: MetricReport


def train(
    source: object,
    model: str | None = None,
    *,
    out: str | os.PathLike[str],
    relation: str | None = None,
    device: str | None = None,
    resume: bool = False,
    confirm: Confirm = False,
    **settings: Any,
) -> DistributedResult | None:
    """Train one model across all workers of torchrun. Every worker must make the same call.

    The arguments are those of `kgdb.train`, except that `out` is required. `confirm` is needed to
    replace a model that is unreadable, has updates, or has over 10% more triples than `source`.
    Only that of worker 0 counts.

    With `resume`, each worker continues from its checkpoint in `out`.

    Returns:
        The summary on worker 0, and None on the others.

    Raises:
        KgdbError: On one worker of each machine. The other workers exit.
    """
    if not is_worker():
        raise InputError("This process is not one of several under torchrun. Call kgdb.train.")
    output_directory = Path(out).expanduser()
    with (
        launch.join_process_group() as group,
        nullcontext() if group.is_leader else progress.use_listener(lambda event: None),
    ):
        config = parse_training_config(model, settings | {"relation": relation, "device": device})
        check = partial(confirm_replacement, group, output_directory, confirm)
        run = run_training(
            source, config, ShardedStrategy(group), output_directory, resume, check_holdout=check
        )
        try:
            with run as trained_model:
                embedding = require_sharded(trained_model.evaluation_scorer.embedding)
        except RunInterrupted as error:
            progress.note(str(error))
            raise KeyboardInterrupt from None
        result = DistributedResult(
            folder=output_directory,
            model=trained_model.plan.model.name(),
            settings=trained_model.plan.settings,
            history=trained_model.history,
            workers=group.world_size,
            metrics=evaluate_test_split(embedding, trained_model.holdout)
            | {"backtest": build_backtest_report(trained_model)},
        )
        return result if group.is_leader else None
