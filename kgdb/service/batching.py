"""Dynamic batching of concurrent requests: a batch costs little more than one query."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic

from kgdb.errors import DatabaseError

MAX_BATCH_DELAY_SECONDS = 0.008


class RequestBatcher[Item, Result]:
    """Processes an item at once when idle. Items that arrive meanwhile form the next batch."""

    def __init__(
        self, process_batch: Callable[[list[Item]], Awaitable[list[Result]]], max_batch_size: int
    ) -> None:
        self._process_batch, self._max_batch_size = process_batch, max_batch_size
        self._queue: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._expected_batch_size, self._batch_deadline = 0, 0.0

    async def submit(self, items: list[Item]) -> list[Result]:
        """Enqueue `items` and return their results in order, or raise the first item error."""
        loop = asyncio.get_running_loop()
        futures: list[asyncio.Future[Result]] = [loop.create_future() for _ in items]
        self._queue.extend(zip(items, futures, strict=True))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain_queue())
        return await asyncio.gather(*futures)

    async def _drain_queue(self) -> None:
        """Process batches until the queue is empty, waiting briefly for each to fill."""
        while self._queue:
            # Clients often send their next request at once, so wait briefly to fill the batch.
            while (
                len(self._queue) < self._expected_batch_size and monotonic() < self._batch_deadline
            ):
                await asyncio.sleep(0.001)
            size, started = min(len(self._queue), self._max_batch_size), monotonic()
            await self._resolve_batch([self._queue.popleft() for _ in range(size)])
            self._expected_batch_size = min(size + len(self._queue), self._max_batch_size)
            self._batch_deadline = monotonic() + min(
                (monotonic() - started) / 4, MAX_BATCH_DELAY_SECONDS
            )

    async def _resolve_batch(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        """Process `batch`, and set each item's future to its result or exception.

        After an error other than `DatabaseError`, bisect `batch` to isolate the failing items.
        """
        try:
            results = await self._process_batch([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, DatabaseError):
                # Bisect, so that an invalid item does not fail the other items.
                await self._resolve_batch(batch[: len(batch) // 2])
                await self._resolve_batch(batch[len(batch) // 2 :])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
