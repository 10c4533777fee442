"""A checkpoint on disk: one safetensors file per stage, and a JSON index that lists them.

Each worker of a distributed run has its own directory. Writes are committed in two phases, so the
workers' checkpoints always describe the same step. A single process is a group of one.
"""

import json
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import safetensors.torch
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from kgdb.errors import InputError, TrainingError
from kgdb.graph.collectives import SINGLE_PROCESS, Collectives
from kgdb.serialization import model_directories
from kgdb.serialization.run_identity import describe_differences
from kgdb.training.run_context import Checkpointer, StageSnapshot
from kgdb.utils import progress

INDEX_FILE = "checkpoint.json"
# The index of a write that has not yet been confirmed by every worker.
PROPOSED_INDEX_FILE = "proposed.json"
# Format 1 keyed stages by their progress-bar titles.
CHECKPOINT_FORMAT = 2
# Writes are at least this many seconds apart, and take at most this fraction of the run time.
MIN_WRITE_INTERVAL_SECONDS, MAX_WRITE_TIME_FRACTION = 20.0, 0.03
# The throughput of a modest disk, checksums included. Later writes use the measured duration.
WRITE_BYTES_PER_SECOND = 400e6
# Without `resume`, a checkpoint is discarded only if it holds less work than this.
AUTO_RESUME_SECONDS = 300


class _StageEntry(BaseModel):
    file: str = Field(pattern=r"^stage-[0-9a-f]{16}\.safetensors$")
    checksum: int
    seconds: float = Field(ge=0, allow_inf_nan=False)
    metadata: dict[str, Any] = {}


class _CheckpointIndex(BaseModel):
    format: int = 1
    # Everything that determines the run's result.
    identity: dict[str, Any]
    stages: dict[str, _StageEntry]
    # Increases with each commit, and is equal across the workers' parts of one checkpoint.
    commit_count: int = 0

    @property
    def seconds(self) -> float:
        """The total training time of the checkpoint's stages."""
        return sum(entry.seconds for entry in self.stages.values())


class DirectoryCheckpointer(Checkpointer):
    """Stores stage snapshots in a directory. All workers call its methods in the same order.

    Args:
        directory: This process's checkpoint directory.
        get_identity: Returns everything that determines the run's result. It is called lazily,
            because hashing a large graph is slow.
        group: The processes whose checkpoints must stay consistent.
    """

    def __init__(
        self,
        directory: Path,
        get_identity: Callable[[], dict[str, Any]],
        group: Collectives = SINGLE_PROCESS,
    ) -> None:
        self.directory, self._get_identity, self._group = directory, cache(get_identity), group
        self._committed: dict[str, _StageEntry] = {}
        self._pending: dict[str, StageSnapshot] = {}
        self._commit_count = 0
        self._last_write_time, self._last_write_seconds = monotonic(), 0.0
        self._is_closed = self._has_reported_failure = False

    def resume_checkpoint(self, resume: bool) -> None:
        """Adopt the existing checkpoint, or discard it if it is short and `resume` is false.

        Raises:
            InputError: The checkpoint is damaged, incomplete, or belongs to a different run.
        """
        index = self._read_index(INDEX_FILE)
        is_long = index is not None and index.seconds >= AUTO_RESUME_SECONDS
        resume = self._group.all_reduce_count(resume or is_long) > 0
        commit_count = index.commit_count if index else 0
        latest_commit = int(self._group.all_reduce_max(np.array([commit_count]))[0])
        # If any worker committed a write, every worker had already proposed its part of it.
        proposed = self._read_index(PROPOSED_INDEX_FILE) if commit_count < latest_commit else None
        if proposed and proposed.commit_count == latest_commit:
            self._commit_index()
            index, commit_count = proposed, latest_commit
        if index and resume:
            self._adopt_index(index)
        elif index:
            progress.note(
                f"Starting over. --resume would have continued after {_format_duration(index)} "
                "of training."
            )
            self.delete_files()
        # Checked last, so that a worker whose part belongs to another run reports the difference.
        is_behind = self._group.all_gather(np.array([commit_count < latest_commit], np.int64))
        if resume and is_behind.any():
            rank = is_behind.argmax()
            raise InputError(
                f"The checkpoint in {self.directory.parent} lacks the part of worker {rank}. Copy "
                f"the directory worker-{rank} to that worker's machine, or delete the checkpoint "
                "on every machine to start over."
            )

    def load_stage(self, stage: str) -> StageSnapshot | None:
        if not (entry := self._committed.get(stage)):
            return None
        tensors = safetensors.torch.load_file(self.directory / entry.file)
        return StageSnapshot(entry.seconds, entry.metadata, tensors)

    def is_write_due(self, byte_count: int) -> bool:
        write_seconds = max(self._last_write_seconds, byte_count / WRITE_BYTES_PER_SECOND)
        interval = max(MIN_WRITE_INTERVAL_SECONDS, write_seconds / MAX_WRITE_TIME_FRACTION)
        return monotonic() - self._last_write_time >= interval

    def write_stage(self, stage: str, snapshot: StageSnapshot) -> None:
        self._pending[stage] = snapshot
        self._write_pending()

    def finish_stage(self, stage: str, snapshot: StageSnapshot) -> None:
        if not self._is_closed:
            self._pending[stage] = snapshot
            self._write_if_due()

    def detach_stage(self, stage: str) -> None:
        self._write_if_due()
        if snapshot := self._pending.get(stage):
            copies = {name: value.to("cpu", copy=True) for name, value in snapshot.tensors.items()}
            self._pending[stage] = snapshot._replace(tensors=copies)

    def close(self) -> None:
        self._write_pending()
        self._is_closed = True

    def delete_files(self) -> None:
        """Delete the index and all stage files."""
        (self.directory / INDEX_FILE).unlink(missing_ok=True)
        self._committed, self._pending = {}, {}
        self._delete_unreferenced_files()

    def _adopt_index(self, index: _CheckpointIndex) -> None:
        """Resume from `index`. Raises `InputError` if its format, run or checksums do not match."""
        duration = _format_duration(index)
        if index.format != CHECKPOINT_FORMAT:
            raise InputError(
                f"{self.directory} holds {duration} of unfinished training in checkpoint format "
                f"{index.format}, and this version of kgdb reads format {CHECKPOINT_FORMAT}. "
                "Finish it with the version that started it, choose another --out, or delete "
                "that directory to start over."
            )
        if differences := describe_differences(index.identity, self._get_identity()):
            raise InputError(
                f"{self.directory} holds {duration} of unfinished training with {differences}. "
                "Finish it with the same triples and settings, choose another --out, or delete it "
                "to start over."
            )
        for entry in index.stages.values():
            path = self.directory / entry.file
            if not path.is_file() or _compute_file_checksum(path) != entry.checksum:
                raise self._create_damage_error(entry.file)
        progress.note(f"Resuming after {duration} of training.")
        self._committed, self._commit_count = index.stages, index.commit_count
        self.restored_seconds = index.seconds

    def _write_if_due(self) -> None:
        """Write the pending stages if a checkpoint is due on any worker. A collective call."""
        if self._group.all_reduce_count(self.is_write_due(_count_bytes(self._pending))):
            self._write_pending()

    def _write_pending(self) -> None:
        """Commit the pending stages. A failure leaves the previous checkpoint valid."""
        snapshots, self._pending = self._pending, {}
        if self._is_closed or not snapshots:
            return
        start_time, entries, failure = monotonic(), self._committed, ""
        try:
            # Leave disk space for the final model.
            if shutil.disk_usage(self.directory).free < 2 * _count_bytes(snapshots):
                raise OSError("there is too little free disk space")
            entries = entries | {
                stage: self._write_snapshot(snapshot) for stage, snapshot in snapshots.items()
            }
            self._propose_index(entries)
        except (OSError, SafetensorError) as error:
            failure = str(error) or type(error).__name__
        try:
            if self._group.all_reduce_count(bool(failure)):
                raise OSError(failure or "another worker cannot write its part")
            self._commit_index()
            self._committed, self._commit_count = entries, self._commit_count + 1
        except OSError as error:
            if not self._has_reported_failure:
                progress.note(f"Training continues, but cannot write {self.directory}: {error}.")
            self._has_reported_failure = True
        self._delete_unreferenced_files()
        self._last_write_time = monotonic()
        self._last_write_seconds = self._last_write_time - start_time

    def _write_snapshot(self, snapshot: StageSnapshot) -> _StageEntry:
        """Write the tensors of `snapshot` to a new stage file, and return its index entry."""
        path = self.directory / f"stage-{secrets.token_hex(8)}.safetensors"
        tensors = {name: tensor.contiguous() for name, tensor in snapshot.tensors.items()}
        safetensors.torch.save_file(tensors, path)
        model_directories.secure_file(path)
        return _StageEntry(
            file=path.name,
            checksum=_compute_file_checksum(path),
            seconds=snapshot.seconds,
            metadata=snapshot.metadata,
        )

    def _propose_index(self, entries: dict[str, _StageEntry]) -> None:
        """Atomically write the next index to `PROPOSED_INDEX_FILE`, for `_commit_index`."""
        document = _CheckpointIndex(
            format=CHECKPOINT_FORMAT,
            identity=self._get_identity(),
            stages=entries,
            commit_count=self._commit_count + 1,
        ).model_dump()
        path = self.directory / f"{INDEX_FILE}.partial"
        text = json.dumps(document | {"checksum": _compute_json_checksum(document)})
        path.write_text(text, encoding="utf-8")
        model_directories.secure_file(path)
        path.replace(self.directory / PROPOSED_INDEX_FILE)

    def _commit_index(self) -> None:
        """Atomically replace the index with the proposed one."""
        (self.directory / PROPOSED_INDEX_FILE).replace(self.directory / INDEX_FILE)

    def _read_index(self, file_name: str) -> _CheckpointIndex | None:
        """Return the index in `file_name`, or None if absent. Raises `InputError` if damaged."""
        if not (path := self.directory / file_name).exists():
            return None
        try:
            document = json.loads(path.read_bytes())
            if document.pop("checksum") != _compute_json_checksum(document):
                raise self._create_damage_error(file_name)
            return _CheckpointIndex.model_validate(document)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as e:
            raise self._create_damage_error(file_name) from e

    def _create_damage_error(self, file_name: str) -> InputError:
        return InputError(
            f"The checkpoint in {self.directory} is damaged: {file_name} is missing or has "
            "changed. Delete that directory to start over."
        )

    def _delete_unreferenced_files(self) -> None:
        referenced = {
            INDEX_FILE,
            model_directories.LOCK_NAME,
            *(entry.file for entry in self._committed.values()),
        }
        for path in self.directory.glob("*"):
            if path.name not in referenced and path.is_file():
                with suppress(OSError):
                    path.unlink()


@contextmanager
def open_checkpoint_directory(
    directory: Path,
    get_identity: Callable[[], dict[str, Any]],
    resume: bool,
    group: Collectives = SINGLE_PROCESS,
) -> Iterator[Checkpointer]:
    """Lock `directory` and yield its checkpointer. The directory is deleted if the block succeeds.

    Args:
        directory: This process's checkpoint directory, which is created if needed.
        get_identity: Returns everything that determines the run's result.
        resume: Whether to continue from an existing checkpoint even if it is short.
        group: The processes whose checkpoints must stay consistent.

    Raises:
        InputError: Another run holds the lock, or the existing checkpoint cannot be resumed.
    """
    checkpointer = DirectoryCheckpointer(directory, get_identity, group)
    with _lock_directory(directory):
        checkpointer.resume_checkpoint(resume)
        try:
            yield checkpointer
        except TrainingError:
            # Resuming would fail again, and the checkpoint would block a run with other settings.
            checkpointer.delete_files()
            raise
        checkpointer.delete_files()
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold a lock that the OS releases on a kill. Removes created directories that stay empty."""
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = FileLock(directory / model_directories.LOCK_NAME, mode=0o600, timeout=0)
    try:
        directory.parent.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(0o700, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is training into {directory.parent}. Wait for it, or choose another "
            "--out."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot save to {directory.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            if [path.name for path in directory.glob("*")] == [model_directories.LOCK_NAME]:
                shutil.rmtree(directory)
                for path in created[1:]:
                    path.rmdir()
        lock.release()


def _format_duration(index: _CheckpointIndex) -> str:
    """Format the checkpoint's training time in seconds, or in minutes above 120 seconds."""
    return f"{index.seconds / 60:,.0f} min" if index.seconds > 120 else f"{index.seconds:.0f} s"


def _count_bytes(snapshots: Mapping[str, StageSnapshot]) -> int:
    return sum(
        tensor.nbytes for snapshot in snapshots.values() for tensor in snapshot.tensors.values()
    )


def _compute_file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _compute_json_checksum(document: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(document).encode())
