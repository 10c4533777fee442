"""Run kgdb commands in child processes and inject faults into them.

An effect is a socket send or a file system change. A fault that is triggered by an effect index
occurs at the same point regardless of system load.
"""

import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from itertools import count

from kgdb import cli

FILE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "tempfile.mkstemp"}
TIMEOUT_SECONDS = 300
_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload([f"{__package__}.preload", __name__])


@dataclass(frozen=True, kw_only=True)
class InjectedFault:
    """A fault injected `seconds` after effect `effect_index`, where 0 is the process start."""

    effect_index: int = 0
    seconds: float = 0
    # The target process. Defaults to the command.
    pid: int | None = None
    # If set, limit the size of the target's files instead of killing it.
    max_file_bytes: int | None = None

    def inject(self):
        pid = self.pid or os.getpid()
        if self.max_file_bytes is None:
            os.kill(pid, signal.SIGKILL)
        else:
            limit_file_size(pid, self.max_file_bytes)


def limit_file_size(pid, size=resource.RLIM_INFINITY):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@dataclass(frozen=True)
class CommandResult:
    """The exit code, combined output, number of effects and duration of a command."""

    # Negative for a signal.
    exit_code: int
    output: str
    effect_count: int
    seconds: float


class Command:
    """A child process that runs `kgdb ARGUMENTS`. The constructor starts it."""

    def __init__(self, arguments, fault=None):
        self._effect_count, self._seconds = _FORKSERVER.RawValue("i"), _FORKSERVER.RawValue("d")
        # A pipe, because the file size limit must not truncate the output.
        self._output, write_end = _FORKSERVER.Pipe(duplex=False)
        child_arguments = (list(map(str, arguments)), dict(os.environ), fault, write_end)
        self._process = _FORKSERVER.Process(
            target=_run_child, args=(*child_arguments, self._effect_count, self._seconds)
        )
        with write_end:
            self._process.start()

    def wait(self):
        watchdog = threading.Timer(TIMEOUT_SECONDS, self._process.kill)
        watchdog.start()
        with self._output, open(self._output.fileno(), errors="replace", closefd=False) as pipe:
            output = pipe.read()
        self._process.join()
        watchdog.cancel()
        return CommandResult(
            self._process.exitcode, output, self._effect_count.value, self._seconds.value
        )


def run_command(*arguments):
    """Run `kgdb ARGUMENTS` without a fault and assert that it succeeds."""
    result = Command(arguments).wait()
    assert result.exit_code == 0, result.output
    return result


def _run_child(arguments, environment, fault, output, effect_count, seconds):
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    # The inherited stream objects remember that their former files were seekable.
    sys.stdout, sys.stderr = (os.fdopen(stream, "w", buffering=1) for stream in (1, 2))
    counter, send = count(), socket.socket.sendall

    def on_effect():
        effect_count.value = index = next(counter)
        if fault and index == fault.effect_index:
            if fault.seconds:
                timer = threading.Timer(fault.seconds, fault.inject)
                timer.daemon = True
                timer.start()
            else:
                fault.inject()

    def send_and_count(*send_arguments):
        send(*send_arguments)
        on_effect()

    socket.socket.sendall = send_and_count
    sys.addaudithook(lambda event, _: event in FILE_EVENTS and on_effect())
    sys.argv, start = ["kgdb", *arguments], time.monotonic()
    on_effect()
    try:
        cli.main()
    finally:
        seconds.value = time.monotonic() - start
