"""The check that a distributed run loses nothing unconfirmed by replacing a saved model."""

from pathlib import Path

import polars as pl

from kgdb.distributed.process_group import ProcessGroup
from kgdb.errors import InputError
from kgdb.graph.holdout import Holdout
from kgdb.pipeline.confirmation import Confirm, is_large_removal, require_confirmation
from kgdb.pipeline.replacement import assess_unreadable_model
from kgdb.pipeline.training_run import holds_finished_model
from kgdb.serialization import model_directories, storage


def confirm_replacement(
    group: ProcessGroup, directory: Path, confirm: Confirm, holdout: Holdout
) -> None:
    """Raise the same `InputError` on all workers if the leader's `confirm` is needed and missing.

    Only the leader's machine has the saved model. Triples are compared by count, since no worker
    can hold them all.
    """
    triple_count, errors = group.all_reduce_count(len(holdout.source.triples)), []
    if group.is_leader and (directory / model_directories.MANIFEST_NAME).exists():
        try:
            warnings = _list_warnings(directory, triple_count)
            require_confirmation(warnings, confirm, "Or choose another --out.")
        except InputError as error:
            errors.append(str(error))
    messages = group.all_gather_frame(pl.Series("message", errors, pl.String).to_frame())
    if len(messages):
        raise InputError(messages.item())


def _list_warnings(directory: Path, triple_count: int) -> tuple[str, ...]:
    """Return the warnings about replacing the model in `directory`, or () if none is needed.

    There is a warning if the model is unreadable, has updates, or is finished and has substantially
    more triples than the `triple_count` of the new source.
    """
    summary = storage.read_saved_summary(directory)
    if summary is None:
        return assess_unreadable_model(directory).warnings
    if not (summary.has_changes or holds_finished_model(directory)):
        return ()
    losses = ["updates"] if summary.has_changes else []
    if is_large_removal(summary.triple_count - triple_count, triple_count):
        losses.append(f"{summary.triple_count:,} triples where the source has {triple_count:,}")
    warning = (
        f"This would replace the saved model in {directory}, which has {' and '.join(losses)}."
    )
    return (warning,) if losses else ()
