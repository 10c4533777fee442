"""The state that the stages of one training run share: checkpointer, clock and interrupts."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor


class StageSnapshot(NamedTuple):
    """The state of one stage of a run, such as training an embedding or mining rules.

    Attributes:
        seconds: Budget time that the stage has consumed.
        metadata: JSON-serializable state.
        tensors: Tensor state by name. The tensors are referenced, not copied.
    """

    seconds: float
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


class Checkpointer:
    """Stores stage snapshots under stage names that are unique within a run.

    This base class stores nothing, and serves runs without an output directory.
    """

    # Budget time consumed by the stages that an earlier process left in the checkpoint.
    restored_seconds: float = 0.0

    def load_stage(self, stage: str) -> StageSnapshot | None:
        """Return the stored snapshot of `stage`, or None if there is none."""
        return None

    def is_write_due(self, byte_count: int) -> bool:
        """Return whether the unsaved work justifies writing about `byte_count` bytes."""
        return False

    def write_stage(self, stage: str, snapshot: StageSnapshot) -> None:
        """Write a running stage now, together with all pending finished stages."""

    def finish_stage(self, stage: str, snapshot: StageSnapshot) -> None:
        """Queue a finished stage. Its tensors must not change before `detach_stage`."""

    def detach_stage(self, stage: str) -> None:
        """Write or copy a pending stage's tensors, because the caller will modify them."""

    def close(self) -> None:
        """Write pending stages and ignore later ones, which an interrupt truncates."""


@dataclass
class BudgetClock:
    """The monotonic clock against which the deadlines of a time budget are set.

    A resumed run loads its finished stages instantly. Its clock starts `lag_seconds` behind and
    advances as each stage is loaded, so decisions based on the remaining time are reproduced.
    """

    lag_seconds: float = 0.0

    def get_time(self) -> float:
        """Return `time.monotonic()` minus the duration of the stages not yet restored."""
        return time.monotonic() - self.lag_seconds

    def advance(self, seconds: float) -> None:
        """Account for a restored stage that originally took `seconds`."""
        self.lag_seconds -= seconds

    def to_monotonic(self, timestamp: float) -> float:
        """Convert a timestamp of this clock to one of `time.monotonic`."""
        return timestamp + self.lag_seconds


@dataclass
class InterruptState:
    """Counts SIGINT signals. The first can be deferred to a safe point, the second cannot."""

    signal_count: int = 0
    is_deferred: bool = False

    @property
    def is_requested(self) -> bool:
        """Whether a SIGINT has been received."""
        return self.signal_count > 0

    @contextmanager
    def handle_sigint(self) -> Iterator[None]:
        """Install a SIGINT handler, unless the program handles or ignores the signal itself."""

        def record_signal(*_: object) -> None:
            self.signal_count += 1
            if self.signal_count > 1 or not self.is_deferred:
                raise KeyboardInterrupt

        can_install = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if can_install:
            signal.signal(signal.SIGINT, record_signal)
        try:
            yield
        finally:
            if can_install:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Delay `KeyboardInterrupt` until the outermost such block exits.

        The enclosed code polls `is_requested` and returns early.
        """
        was_deferred, self.is_deferred = self.is_deferred, True
        try:
            yield
        finally:
            self.is_deferred = was_deferred
        if self.is_requested and not was_deferred:
            raise KeyboardInterrupt


@dataclass(frozen=True)
class RunContext:
    """The collaborators that every stage of a run receives.

    The default instance is inert: it stores no checkpoint, follows `time.monotonic`, and never
    sees an interrupt.
    """

    checkpointer: Checkpointer = field(default_factory=Checkpointer)
    clock: BudgetClock = field(default_factory=BudgetClock)
    interrupts: InterruptState = field(default_factory=InterruptState)
