"""Keeps the OpenMP runtimes of LightGBM and Faiss out of the process that has torch's.

On macOS and Windows each of these wheels loads a runtime of its own, and two in one process crash
(pytorch issue 191933, LightGBM issue 6595). There, their objects live in worker processes that
never import torch. On Linux the runtimes coexist, and the objects live in the calling process.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, cast

from kgdb.utils import lazy_imports

USES_WORKER_PROCESSES = sys.platform != "linux"


def create_isolated[T](factory: Callable[..., T], *arguments: object) -> T:
    """Return `factory(*arguments)`, or a proxy whose methods run on it in a worker process.

    Args:
        factory: A deterministic class or function of a module that does not import torch. It is
            called again after an interrupted method call, so methods must not change the object.
        arguments: Picklable values, as the methods' arguments and results must be.
    """
    if not USES_WORKER_PROCESSES:
        return factory(*arguments)
    return cast(T, _WorkerProxy(partial(factory, *arguments)))


def call_isolated[T](function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`, computed where `create_isolated` would put an object."""
    return cast(T, create_isolated(partial, function, *arguments).__call__())


class _WorkerProxy:
    """Forwards method calls to one object in a worker process, which the first call starts."""

    def __init__(self, factory: Callable[[], object]) -> None:
        self._factory, self._lock = factory, threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call_method, method)

    def _call_method(self, method: str, *arguments: object) -> Any:
        """Call `method` in the worker process, and return its result or raise its exception.

        Raises `ChildProcessError` if the worker exits. The next call starts a new one.
        """
        with self._lock:
            try:
                error, result = self._send_request((method, arguments))
            except BaseException as failure:
                # The next call must not receive the reply to this one.
                if self._worker:
                    self._stop_worker()
                    self._worker = None
                if isinstance(failure, EOFError | OSError | pickle.UnpicklingError):
                    raise ChildProcessError(f"A worker process exited in {method}().") from failure
                raise
        if error:
            raise error
        return result

    def _send_request(self, request: object) -> Any:
        """Send `request` to the worker, starting it if needed, and return its (error, result)."""
        requests = [request]
        if not self._worker:
            self._worker = _start_worker()
            self._stop_worker = weakref.finalize(self, _stop_worker, self._worker)
            requests.insert(0, self._factory)
        for message in requests:
            _send_message(message, cast(IO[bytes], self._worker.stdin))
        return pickle.load(cast(IO[bytes], self._worker.stdout))


def _start_worker() -> "subprocess.Popen[bytes]":
    """Start a Python subprocess that runs `_serve_requests` over its stdin and stdout."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    if (torch := find_spec("torch")) and torch.origin:
        # LightGBM's macOS wheel has no libomp. Where Homebrew's is absent, dyld takes torch's.
        environment["DYLD_FALLBACK_LIBRARY_PATH"] = str(Path(torch.origin).with_name("lib"))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )


def _stop_worker(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), worker:
        worker.kill()


def _send_message(message: object, stream: IO[bytes]) -> None:
    """Pickle `message` to `stream`, and flush it."""
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _serve_requests() -> None:
    """Read a factory from stdin, then answer pickled method calls on its object until EOF."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lazy_imports.claim_process()
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    # What a library prints must not reach the replies.
    os.dup2(2, 1)
    factory, target = pickle.load(requests), None
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(requests)
            try:
                target = factory() if target is None else target
                reply = None, getattr(target, method)(*arguments)
            except Exception as error:
                reply = error, None  # type: ignore[assignment]
            _send_message(reply, replies)


if __name__ == "__main__":
    _serve_requests()
