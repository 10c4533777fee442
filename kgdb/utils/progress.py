"""Progress events. A listener, such as the CLI, draws them. Without one, notes go to `logging`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kgdb.utils.control_characters import escape_text

# These modules and packages read, merge or store a source. Their notes are logged as warnings,
# which Python prints by default. Other notes report progress, and are logged at the level INFO.
WARNING_MODULE_PREFIXES = (
    "kgdb.db.stores",
    "kgdb.distributed.reading",
    "kgdb.formats",
    "kgdb.graph",
    "kgdb.pipeline.incremental_sync",
    "kgdb.pipeline.ingestion",
    "kgdb.pipeline.loading",
    "kgdb.pipeline.rdf",
    "kgdb.sources",
    "kgdb.updating",
)


@dataclass(frozen=True)
class Note:
    """One line that the user should see."""

    text: str


@dataclass(eq=False)
class Task:
    """A running operation. It is emitted when it starts, advances and finishes."""

    title: str
    total: float | None = None
    done: float = 0
    detail: str = ""
    finished: bool = False

    def advance(self, amount: float = 1) -> None:
        self.update(self.done + amount)

    def update(self, done: float, detail: str | None = None) -> None:
        self.done = done
        if detail is not None:
            self.detail = detail
        _emit_event(self)


Listener = Callable[[Note | Task], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def _emit_event(event: Note | Task) -> None:
    """Pass `event` to the current progress listener, if there is one."""
    if listener := _listener.get():
        listener(event)


def note(text: str) -> None:
    """Send a one-line message to the listener, or else to the logger of the calling module."""
    if listener := _listener.get():
        listener(Note(text))
        return
    module_name = sys._getframemodulename(1) or "kgdb"
    level = logging.WARNING if module_name.startswith(WARNING_MODULE_PREFIXES) else logging.INFO
    logging.getLogger(module_name).log(level, escape_text(text), stacklevel=2)


@contextmanager
def task(title: str, total: float | None = None) -> Iterator[Task]:
    """Emit a `Task` of `total` units for the duration of the block."""
    current = Task(title, total)
    _emit_event(current)
    try:
        yield current
    finally:
        current.finished = True
        _emit_event(current)


@contextmanager
def use_listener(listener: Listener) -> Iterator[None]:
    """Send the events of the enclosed calls to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
