"""Asynchronous access to the published graph, with timeouts and availability monitoring."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from neo4j.exceptions import DriverError

from kgdb import db
from kgdb.db.connection import Row
from kgdb.errors import DatabaseError, KgdbError
from kgdb.service.metrics import ServiceMetrics
from kgdb.utils import progress

T = TypeVar("T")

PROBE_INTERVAL_SECONDS = 0.5
# A hung or unreachable server neither responds nor closes the connection.
DATABASE_TIMEOUT_SECONDS = 20


def require_node_ids(graph: db.PublishedGraph) -> None:
    """Raise `DatabaseError` unless the published nodes have the model's entity ids."""
    if not graph.has_ids():
        raise DatabaseError(
            f"The model {graph.model!r} was published onto a live graph without vectors, so its "
            "nodes store no entity ids. Publish it again without --no-vectors."
        )


class AsyncGraphClient:
    """Runs `PublishedGraph` calls in worker threads, and fails fast during an outage."""

    def __init__(self, graph: db.PublishedGraph, metrics: ServiceMetrics) -> None:
        self._graph = graph
        self.name = graph.model
        self._outage_message: str | None = None
        metrics.database_ready.set_function(lambda: self._outage_message is None)

    def require_available(self) -> None:
        """Raise `DatabaseError` if the last probe found the database unavailable."""
        if self._outage_message:
            raise DatabaseError(self._outage_message)

    async def run_query(self, query: Callable[[db.PublishedGraph], T]) -> T:
        """Return `query(graph)`, run in a worker thread.

        Raises:
            DatabaseError: If the database is unavailable or the query times out.
        """
        self.require_available()
        return await self._run_with_timeout(query)

    async def record_review(self, action: str, link: tuple[str, str, str], **options: Any) -> Row:
        """Accept, reject or withdraw `link`, according to `action`.

        A timed-out call keeps running in its thread, so a deadline prevents it from committing.
        """
        deadline = time.monotonic() + DATABASE_TIMEOUT_SECONDS
        return await self.run_query(
            lambda graph: graph.review_link(action, link, deadline=deadline, **options)
        )

    async def probe_database(self) -> None:
        """Check the database, and raise `DatabaseError` if it is unavailable.

        Only this method records an outage, so that one failed request cannot block the others.
        """
        try:
            await self._run_with_timeout(require_node_ids)
        except DatabaseError as error:
            if not self._outage_message:
                progress.note(f"Responding with 503 until the database is available. {error}")
            self._outage_message = str(error)
            raise
        if self._outage_message:
            progress.note("The database is available again.")
        self._outage_message = None

    async def warm_up_query_plans(self, triple: tuple[str, str, str]) -> None:
        """Run the common queries once, since Neo4j can take seconds to plan each."""
        node, relation, _ = triple
        queries: list[Callable[[db.PublishedGraph], object]] = [
            lambda graph: graph.get_exclusions_and_names([(node, relation, "tail")], [node]),
            lambda graph: graph.neighbourhood(node),
            lambda graph: graph.links(),
            lambda graph: graph.contains([triple]),
            lambda graph: graph.similar(node),
        ]
        for query in queries:
            with suppress(KgdbError):
                await self.run_query(query)

    async def watch(self) -> None:
        """Probe the database periodically until cancelled."""
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            with suppress(Exception):
                await self.probe_database()

    async def _run_with_timeout(self, query: Callable[[db.PublishedGraph], T]) -> T:
        """Return `query(graph)` from a worker thread, or raise `DatabaseError` on a timeout."""
        database = self._graph.database
        try:
            with anyio.fail_after(DATABASE_TIMEOUT_SECONDS):
                return await anyio.to_thread.run_sync(query, self._graph, abandon_on_cancel=True)
        except TimeoutError as error:
            raise DatabaseError(
                f"The {database} did not respond within {DATABASE_TIMEOUT_SECONDS} s."
            ) from error
        except DatabaseError as error:
            if database.is_local and isinstance(error.__cause__, DriverError):
                raise DatabaseError(
                    "The local Neo4j server does not respond. Start it with `kgdb db start`."
                ) from error
            raise
