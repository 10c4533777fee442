"""An Optuna study in a journal file, shared by workers of which any may be killed."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from filelock import FileLock
from optuna.pruners import MedianPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.storages.journal._file import BaseJournalFileLock

from kgdb.errors import InputError
from kgdb.serialization.run_identity import describe_differences

STUDY_NAME, JOURNAL_PREFIX = "kgdb", b'{"op_code":'
# Pruning waits for this many finished trials, and for this many validations of a trial.
PRUNER_STARTUP_TRIALS, PRUNER_WARMUP_STEPS = 3, 5


class SharedStudy(NamedTuple):
    study: optuna.Study
    # Excludes the other workers.
    lock: AbstractContextManager[object]
    # The first worker's time limit per trial, so that all trials are comparable.
    trial_seconds: float | None


class _JournalLock(BaseJournalFileLock):
    """A lock that the OS releases when its holder is killed, unlike Optuna's locks."""

    def __init__(self, journal_path: Path) -> None:
        self._journal_path, self.file_lock = (
            journal_path,
            FileLock(f"{journal_path}.lock", mode=0o600),
        )

    def acquire(self) -> bool:
        """Lock the journal, and truncate an incomplete last line that a killed process left."""
        self.file_lock.acquire()
        # Truncate a partial line, left by a kill or a full disk, which would corrupt the next.
        with self._journal_path.open("rb+") as journal:
            size = journal.seek(0, 2)
            journal.seek(max(size - 1, 0))
            if journal.read(1) not in (b"", b"\n"):
                journal.seek(0)
                journal.truncate(journal.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self.file_lock.release()


@contextmanager
def open_study(
    path: Path | None, identity: Mapping[str, Any], trial_seconds: float | None
) -> Iterator[SharedStudy]:
    """Open or create the study at `path`, or an in-memory one if `path` is None.

    Args:
        path: The journal file.
        identity: The graph and settings of the search, which an existing study must match.
        trial_seconds: The time limit per trial, unless the study already has one.

    Raises:
        InputError: The file is unwritable, is not a study, or belongs to a different search.
    """
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield _load_or_create_study(path, identity, trial_seconds)
    except OSError as error:
        raise InputError(
            f"Cannot write the study {path}: {error.strerror}. Its finished trials are safe."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)


def _load_or_create_study(
    path: Path | None, identity: Mapping[str, Any], trial_seconds: float | None
) -> SharedStudy:
    """Open the study at `path`, or one in memory for None. Raises if its `identity` differs."""
    storage, lock = _open_journal(path) if path else (None, nullcontext())
    with lock:
        study = optuna.create_study(
            storage=storage,
            study_name=STUDY_NAME,
            direction="maximize",
            pruner=MedianPruner(PRUNER_STARTUP_TRIALS, PRUNER_WARMUP_STEPS),
            load_if_exists=True,
        )
        if STUDY_NAME not in study.user_attrs:
            study.set_user_attr(
                STUDY_NAME, {"identity": dict(identity), "trial_seconds": trial_seconds}
            )
    metadata = study.user_attrs[STUDY_NAME]
    if differences := describe_differences(metadata["identity"], identity):
        raise InputError(
            f"{path} holds a search with {differences}. Continue with the same triples and "
            "settings, choose another --out, or delete that file to start over."
        )
    return SharedStudy(study, lock, metadata["trial_seconds"])


def _open_journal(path: Path) -> tuple[JournalStorage, AbstractContextManager[object]]:
    """Open or create the Optuna journal at `path`, and return its storage and file lock."""
    invalid_file_error = InputError(
        f"{path} is damaged, or is not a study. Delete it, or choose another."
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    with path.open("rb") as file:
        if not JOURNAL_PREFIX.startswith(file.read(len(JOURNAL_PREFIX))):
            raise invalid_file_error
    lock = _JournalLock(path)
    try:
        return JournalStorage(JournalFileBackend(str(path), lock)), lock.file_lock
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
        raise invalid_file_error from error
