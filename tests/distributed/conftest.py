"""Worker processes that are reused across tests, and rendezvous per job as under torchrun."""

import multiprocessing
import os
import signal
import socket
import traceback
from pathlib import Path
from unittest.mock import patch

import pytest
import torch.distributed as dist

from kgdb import KgdbError

from ..parallel import THREAD_VARIABLES

TIMEOUT_SECONDS = 240
KILLED, EXITED_SILENTLY = "killed", "exited silently"


def serve_jobs(pipe):
    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while job := pipe.recv():
        environment, function, arguments = job
        os.environ.update(environment)
        try:
            pipe.send(function(*arguments))
        except SystemExit:
            pipe.send(EXITED_SILENTLY)
        except (KgdbError, KeyboardInterrupt) as error:
            pipe.send(error)
        except Exception:
            pipe.send(AssertionError(traceback.format_exc()))


class WorkerPool:
    def __init__(self):
        # By default, a store listens on every interface.
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            "127.0.0.1",
            self._port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        self._context, self._workers = multiprocessing.get_context("forkserver"), {}
        self._context.set_forkserver_preload(["kgdb.distributed.training", "kgdb.cli", "lightgbm"])
        # The first start creates the fork server, whose environment all workers inherit.
        with patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, "1")):
            self._get_worker(0)

    def run_job(self, function, *arguments, world_size=2, restarts=0):
        """Call `function` on `world_size` workers, and return what each returned or raised."""
        for rank in range(world_size):
            environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self._port, "GROUP_RANK": 0}
            environment |= {"RANK": rank, "LOCAL_RANK": rank, "TORCHELASTIC_RUN_ID": "test"}
            environment |= {"WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
            environment |= {"TORCHELASTIC_USE_AGENT_STORE": True}
            environment |= {"TORCHELASTIC_RESTART_COUNT": restarts}
            variables = {name: str(value) for name, value in environment.items()}
            self._get_worker(rank)[1].send((variables, function, arguments))
        results = [self._receive_result(rank) for rank in range(world_size)]
        for result in results:
            if isinstance(result, AssertionError):
                raise result
        return results

    def close(self):
        for process, _ in self._workers.values():
            process.kill()
            process.join()
        self._workers = {}

    def _get_worker(self, rank):
        if rank not in self._workers:
            parent_pipe, child_pipe = self._context.Pipe()
            process = self._context.Process(target=serve_jobs, args=(child_pipe,), daemon=True)
            process.start()
            child_pipe.close()
            self._workers[rank] = process, parent_pipe
        return self._workers[rank]

    def _receive_result(self, rank):
        process, pipe = self._workers[rank]
        if not pipe.poll(TIMEOUT_SECONDS):
            self.close()
            pytest.fail(f"Worker {rank} hangs.")
        try:
            return pipe.recv()
        except EOFError:
            process.join()
            del self._workers[rank]
            return KILLED


@pytest.fixture(scope="session")
def worker_pool():
    with pytest.MonkeyPatch.context() as monkeypatch:
        # Workers unpickle job functions by the test module's name.
        monkeypatch.syspath_prepend(Path(__file__).parents[2])
        pool = WorkerPool()
        yield pool
    pool.close()
