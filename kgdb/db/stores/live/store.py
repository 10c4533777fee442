"""The store of a user's own graph, whose nodes and relationships kgdb did not create."""

from collections.abc import Iterable, Sequence

import polars as pl

from kgdb.db import limits
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.stores.base import GraphStore
from kgdb.db.stores.live import nodes, reader
from kgdb.db.stores.live.selection import LiveGraphSelection
from kgdb.db.stores.live.target import LiveNodeTarget
from kgdb.db.stores.targets import PublishTarget
from kgdb.graph import Graph
from kgdb.graph.core import REVIEW_SCHEMA


class LiveGraphStore(GraphStore):
    """A graph that others may write to at any time. It has no catalog record.

    Args:
        db: The database.
        name: The name that the graph goes by in models.
        selection: The part of the database that `read_graph` reads. All of it by default.
        locator: `Graph.locator` of an earlier read. Reviews and publishing need it to find nodes.
    """

    def __init__(
        self,
        db: Database,
        name: str,
        *,
        selection: LiveGraphSelection | None = None,
        locator: str = "",
    ) -> None:
        super().__init__(db, name)
        self._selection = selection or LiveGraphSelection()
        self._locator = locator

    def read_graph(
        self,
        *,
        with_statistics: bool = True,
        properties: Sequence[str] = (),
        plumbing: bool = False,
    ) -> Graph:
        self._reject_plumbing(plumbing)
        graph = reader.read_live_graph(self.db, self.name, self._selection, properties)
        return LiveGraphStore(self.db, self.name, locator=graph.locator).attach_reviews(graph)

    def read_reviews(self) -> pl.DataFrame:
        rows = self.db.read(render_query("read-reviews"), graph=None)
        if rows:
            node_ids = sorted({row[side] for row in rows for side in ("head", "tail")})
            entity_ids = nodes.resolve_entity_ids(self.db.read, self._get_locator(), node_ids)
            rows = [
                row | {side: entity_ids.get(row[side]) for side in ("head", "tail")} for row in rows
            ]
        return pl.DataFrame(rows, REVIEW_SCHEMA).drop_nulls()

    def get_record(self) -> Row:
        return {}

    def check_ready(self) -> None:
        """Never raise: there is nothing to load."""

    def check_entity_ids(self, ids: Iterable[str]) -> None:
        limits.check_live_ids(self.name, ids)

    def open_target(self, model_name: str, entity_ids: Sequence[str]) -> PublishTarget:
        return LiveNodeTarget(self.db, self._get_locator(), model_name, entity_ids)

    def _get_locator(self) -> nodes.Locator:
        """Parse the locator, after reading the graph if the store was opened without one."""
        self._locator = self._locator or self.read_graph().locator
        return nodes.Locator.from_json(self._locator)
