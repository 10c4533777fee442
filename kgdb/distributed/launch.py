"""Joins the workers that torchrun started, and reports a failure of any of them once."""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import rendezvous

from kgdb.distributed.process_group import ProcessGroup
from kgdb.errors import InputError, KgdbError, TrainingError
from kgdb.utils import device as devices

POLL_INTERVAL_SECONDS = 0.02
LOOPBACK_INTERFACE_INDEX = 1


def select_worker_device(name: str | None) -> torch.device:
    """Return this worker's device. On CUDA, each worker of a machine takes a different GPU."""
    device = devices.resolve_device(name)
    if device.type != "cuda":
        return device
    worker_count, gpu_count = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if worker_count > 1 and (device.index is not None or worker_count > gpu_count):
        raise InputError(
            f"Each worker needs its own GPU, and this machine has {worker_count} workers "
            f"and {gpu_count} GPUs. Give --device cuda with at most one worker per GPU, or "
            "--device cpu."
        )
    device = torch.device("cuda", device.index or int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Initialize torch.distributed from torchrun's environment, and yield the group.

    After a `KgdbError`, one worker on each machine raises it, and the others exit silently.
    """
    is_single_machine = os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]
    if is_single_machine:
        # Gloo has no authentication, and by default listens on the host's public address.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(LOOPBACK_INTERFACE_INDEX))
    try:
        store, rank, world_size = next(rendezvous("env://"))
        store = PrefixStore(_negotiate_store_prefix(store, rank, world_size), store)
        # Counts, ids and timings stay in host memory, which only Gloo can transfer.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    except RuntimeError as error:
        raise TrainingError(
            f"The workers cannot reach each other: {str(error).splitlines()[0]}. Name the network "
            "interface that joins the machines in GLOO_SOCKET_IFNAME."
        ) from error
    try:
        yield ProcessGroup(rank, world_size, int(os.environ["LOCAL_WORLD_SIZE"]))
    except KgdbError as error:
        message = _claim_error_message(
            store, str(error) if is_single_machine else f"Worker {rank}: {error}"
        )
        if message is None:
            raise SystemExit(1) from None
        raise type(error)(message) from error
    finally:
        # The other workers stop when these connections close.
        dist.destroy_process_group()


def _negotiate_store_prefix(store: Store, rank: int, world_size: int) -> str:
    """Return a store prefix that is unique to this start of the workers.

    After a restart, the store still has the addresses of the previous workers, and restart
    counts differ between machines. The leader therefore replies to a fresh token from each worker.
    """
    token = secrets.token_hex(8)
    if rank:
        store.set(f"kgdb/request/{rank}", token)
        prefix = store.get(f"kgdb/reply/{token}").decode()
        store.add(f"{prefix}/present", 1)
        return prefix
    prefix, deadline = f"kgdb/{token}", time.monotonic() + default_pg_timeout.total_seconds()
    while store.add(f"{prefix}/present", 0) < world_size - 1:
        if time.monotonic() > deadline:
            raise dist.DistStoreError("some workers did not join before the timeout")
        for request in store.multi_get([f"kgdb/request/{peer}" for peer in range(1, world_size)]):
            store.set(f"kgdb/reply/{request.decode()}", prefix)
        time.sleep(POLL_INTERVAL_SECONDS)
    return prefix


def _claim_error_message(store: Store, local_message: str) -> str | None:
    """Return the run's first error message, or None if another local worker reports it."""
    try:
        first = store.compare_set("failure", "", local_message).decode()
        return first if store.add(f"reported/{os.environ['GROUP_RANK']}", 1) == 1 else None
    except dist.DistError:
        # The store was on the machine that failed.
        return local_message if os.environ["LOCAL_RANK"] == "0" else None
