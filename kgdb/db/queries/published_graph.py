"""Low-latency lookups in the current state of a published model's graph."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from kgdb.db import retry
from kgdb.db.catalog import require_active_model
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import get_named_query, render_query
from kgdb.db.publishing import indexes
from kgdb.db.queries import review
from kgdb.errors import DatabaseError

# The anchor's id, the relation's id, and the side to predict.
LookupQuery = tuple[str, str, Literal["head", "tail"]]


class ExclusionLookup(NamedTuple):
    """The results of `PublishedGraph.taken` and `PublishedGraph.names`."""

    answers: list[set[str]]
    names: dict[str, str | None]


class PublishedGraph:
    """A thread-safe view of a published model and its graph, which uses the model's ids.

    Each call rereads the model's record, so the view follows a model that is published again.

    Args:
        database: The database.
        model_name: The model's name. None means the only model.
    """

    def __init__(self, database: Database, model_name: str | None = None) -> None:
        self.database = database
        self.model: str = require_active_model(database, model_name)["name"]

    def has_ids(self) -> bool:
        """Return whether all nodes can be found by id, not only those with a link or a review."""
        return bool(self._read_single_row("has-ids")["has_ids"])

    def search(self, text: str, limit: int = 10) -> list[Row]:
        """Return the id and name of up to `limit` entities that match `text`, exact ones first."""
        return self._run_named_query("search", text=text, limit=limit)

    def names(self, ids: Iterable[str]) -> dict[str, str | None]:
        """Return the name, or None, of each of `ids` that has a node."""
        return self.get_exclusions_and_names([], ids).names

    def taken(self, queries: Sequence[LookupQuery]) -> list[set[str]]:
        """Return for each query the answers to exclude: known triples and rejected links."""
        return self.get_exclusions_and_names(queries, []).answers

    def get_exclusions_and_names(
        self, queries: Sequence[LookupQuery], ids: Iterable[str]
    ) -> ExclusionLookup:
        """Return `taken(queries)` and `names(ids)` in one round trip."""
        encoded = [[anchor, relation, side == "tail"] for anchor, relation, side in queries]
        row = self._read_single_row("taken-answers", asked={"queries": encoded, "ids": list(ids)})
        answers = [set(answer_ids) - {None} for answer_ids in row["answers"]]
        return ExclusionLookup(answers, dict(row["named"]))

    def contains(self, triples: Iterable[tuple[str, str, str]]) -> list[bool]:
        """Return for each of `triples` whether the graph has it."""
        row = self._read_single_row("contains-facts", triples=list(map(list, triples)))
        return list(row["found"])

    def neighbourhood(self, id: str, limit: int = 25) -> list[Row]:
        """Return up to `limit` stored links and up to `limit` triples of the entity `id`.

        The column kind is "predicted", "fact" or "accepted".
        """
        return self._run_named_query("neighbourhood", entity=id, limit=limit)

    def links(self, limit: int = 20, relation: str | None = None) -> list[Row]:
        """Return up to `limit` unreviewed stored links, best first, of `relation` or of all."""
        if relation is None:
            return self._run_named_query("predicted-links", limit=limit)
        return self._run_named_query("relation-links", relation=relation, limit=limit)

    def similar(self, id: str, k: int = 10) -> list[Row]:
        """Return the id, name and similarity of the `k` nearest neighbours of the entity `id`."""
        with retry.disable_failover_retry():
            indexes.activate_online_indexes(self.database)
        return self._run_named_query("similar", entity=id, limit=k)

    def accept(self, head: str, relation: str, tail: str, *, reviewer: str = "") -> Row:
        """Record that the link is true, and return it with its verdict."""
        return self.review_link("accept", (head, relation, tail), reviewer=reviewer)

    def reject(self, head: str, relation: str, tail: str, *, reviewer: str = "") -> Row:
        """Record that the link is false, and return it with its verdict."""
        return self.review_link("reject", (head, relation, tail), reviewer=reviewer)

    def withdraw(self, head: str, relation: str, tail: str) -> Row:
        """Undo a review. Its stored link is restored, unless the model was published since."""
        return self.review_link("withdraw", (head, relation, tail))

    def reviews(self, limit: int = 100) -> list[Row]:
        """Return the newest `limit` reviews. The column verdict is "accepted" or "rejected"."""
        return self._run_named_query("reviews", limit=limit)

    def review_link(
        self,
        action: str,
        link: tuple[str, str, str],
        *,
        reviewer: str = "",
        only: str | None = None,
        deadline: float = math.inf,
    ) -> Row:
        """Accept, reject or withdraw `link`. See `apply_review` for `only` and `deadline`."""
        head, relation, tail = link
        parameters = {"head": head, "relation": relation, "tail": tail, "reviewer": reviewer}
        parameters["model"] = self.model
        with retry.disable_failover_retry():
            return review.apply_review(
                self.database, action, parameters, only=only, deadline=deadline
            )

    def _run_named_query(self, name: str, **parameters: Any) -> list[Row]:
        """Run the named query `name` for this model, without retries, and return its rows."""
        return self.database.read_without_retry(
            get_named_query(name).text, model=self.model, **parameters
        )

    def _read_single_row(self, query_name: str, **parameters: Any) -> Row:
        """Return an internal query's row, or raise `DatabaseError` if the model is gone."""
        rows = self.database.read_without_retry(
            render_query(query_name), model=self.model, **parameters
        )
        if not rows:
            raise DatabaseError(
                f"The {self.database} no longer has the model {self.model!r}. Publish it again."
            )
        return rows[0]
