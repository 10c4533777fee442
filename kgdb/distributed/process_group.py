"""The workers of one run, and the collective operations between them.

All workers must call each collective method, in the same order. Nothing is pickled.
"""

import io
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from kgdb.errors import KgdbError
from kgdb.graph.collectives import Collectives
from kgdb.graph.triple_index import IdArray


class WorkerLostError(KgdbError):
    """Another worker has exited or timed out."""


@dataclass(eq=False)
class ProcessGroup(Collectives):
    """Row `i` of a table belongs to rank `i % world_size`, where it is row `i // world_size`.

    Attributes:
        rank: This worker's index. Rank 0 is the leader.
        world_size: The number of workers.
        local_world_size: The number of workers on this machine.
        sent_bytes: The payload that this worker has sent, without transport headers.
    """

    rank: int
    world_size: int
    local_world_size: int
    sent_bytes: int = 0

    @property
    def is_leader(self) -> bool:
        """Whether this worker has rank 0."""
        return self.rank == 0

    def is_local(self, ids: IdArray) -> NDArray[np.bool_]:
        """Return which of `ids` this worker owns."""
        return np.asarray(ids % self.world_size == self.rank)

    def all_reduce_sum[A: NDArray[Any]](self, values: A) -> A:
        return self._all_reduce(values, dist.ReduceOp.SUM)

    def all_reduce_max[A: NDArray[Any]](self, values: A) -> A:
        return self._all_reduce(values, dist.ReduceOp.MAX)

    def all_gather[A: NDArray[Any]](self, rows: A) -> A:
        return np.concatenate(self.all_to_all([rows] * self.world_size))  # type: ignore[return-value]

    def is_equal_on_all(self, document: object) -> bool:
        """Return whether all workers passed the same JSON-serializable `document`."""
        checksum = zlib.crc32(json.dumps(document, sort_keys=True).encode())
        return not self.all_reduce_count(checksum != self.broadcast(checksum))

    def broadcast(self, value: float) -> float:
        """Return the leader's `value` on every worker."""
        return float(self.all_reduce_sum(np.array([value if self.is_leader else 0], np.float64))[0])

    def all_reduce_tensor(self, tensor: Tensor) -> None:
        """Sum `tensor` over all workers, in place and on its device."""
        self._run_collective(dist.all_reduce, tensor)
        self.sent_bytes += 2 * tensor.nbytes * (self.world_size - 1) // self.world_size

    def exchange_counts(self, send_counts: Sequence[int]) -> list[int]:
        """Given the rows that this worker will send to each rank, return those it will receive."""
        ones = [1] * self.world_size
        return self.exchange_rows(torch.tensor(send_counts, dtype=torch.int64), ones, ones).tolist()

    def exchange_rows(
        self, rows: Tensor, send_counts: Sequence[int], receive_counts: Sequence[int]
    ) -> Tensor:
        """Send the first `send_counts[0]` rows to rank 0, and so on. Returns the received rows."""
        received = rows.new_empty(sum(receive_counts), *rows.shape[1:])
        splits = list(receive_counts), list(send_counts)
        self._run_collective(dist.all_to_all_single, received, rows.contiguous(), *splits)
        self.sent_bytes += rows.nbytes * (len(rows) - send_counts[self.rank]) // max(len(rows), 1)
        return received

    def all_to_all[A: NDArray[Any]](self, parts: Sequence[A]) -> list[A]:
        """Send `parts[r]` to rank r, and return one array from each rank."""
        send_counts = [len(part) for part in parts]
        receive_counts = self.exchange_counts(send_counts)
        rows = torch.from_numpy(np.concatenate(parts))
        received = self.exchange_rows(rows, send_counts, receive_counts)
        return [part.numpy() for part in received.split(receive_counts)]

    def route_rows[A: NDArray[Any]](self, rows: A, target_ranks: IdArray) -> A:
        """Send `rows[i]` to rank `target_ranks[i]`, and return the received rows."""
        order = np.argsort(target_ranks.astype(np.uint16), kind="stable")
        ends = np.bincount(target_ranks, minlength=self.world_size).cumsum()
        return np.concatenate(self.all_to_all(np.split(rows[order], ends[:-1])))  # type: ignore[return-value]

    def gather_rows[A: NDArray[Any]](self, rows: A) -> list[A]:
        """Return every worker's `rows` on the leader, and empty arrays on the others."""
        return self.all_to_all([rows, *[rows[:0]] * (self.world_size - 1)])  # type: ignore[list-item]

    def all_to_all_frames(self, parts: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
        """Like `all_to_all`, for data frames."""
        # The oldest IPC layout serializes only the strings that the rows reference.
        compat_level = pl.CompatLevel.oldest()
        buffers = [part.write_ipc_stream(None, compat_level=compat_level) for part in parts]
        received = self.all_to_all([np.frombuffer(data.getbuffer(), np.uint8) for data in buffers])
        return [pl.read_ipc_stream(io.BytesIO(part.tobytes())) for part in received]

    def all_gather_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the concatenation of all workers' frames on every worker."""
        return pl.concat(self.all_to_all_frames([frame] * self.world_size))

    def gather_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the concatenation of all workers' frames on the leader, and no rows elsewhere."""
        return pl.concat(self.all_to_all_frames([frame, *[frame.clear()] * (self.world_size - 1)]))

    def _all_reduce[A: NDArray[Any]](self, values: A, operation: Any) -> A:
        """Return `values` reduced elementwise over all workers by `operation`.

        A collective call.
        """
        result = values.copy()
        self._run_collective(dist.all_reduce, torch.from_numpy(result), operation)
        self.sent_bytes += 2 * result.nbytes * (self.world_size - 1) // self.world_size
        return result

    def _run_collective(self, collective: Callable[..., object], *arguments: object) -> None:
        """Call `collective`, and raise `WorkerLostError` if it fails."""
        try:
            collective(*arguments)
        except RuntimeError as error:
            raise WorkerLostError(
                "A worker has exited or does not respond, so all workers stop. Run the same "
                "command with --resume to continue from the last checkpoint."
            ) from error
