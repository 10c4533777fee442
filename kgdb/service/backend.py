"""Combines the model's predictions with the current contents of the database."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from kgdb.api.predictor import Predictor
from kgdb.db.connection import Row
from kgdb.db.queries.published_graph import LookupQuery
from kgdb.errors import InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.name_index import NameIndex
from kgdb.inference.link_scorer import CHANCE_CAVEAT
from kgdb.service import limits
from kgdb.service.batching import RequestBatcher
from kgdb.service.graph_client import AsyncGraphClient
from kgdb.service.metrics import ServiceMetrics
from kgdb.service.model_host import ModelHost, ModelSnapshot
from kgdb.updating.inductive_inference import extend_model_with_edges

ENTITY_COLUMNS = ("head", "tail")
# The top-k of each neighbourhood query, and the probability threshold of its links.
LINKS_PER_QUERY, MIN_PROBABILITY = 3, 0.01
# The database may lack most of the model's nodes, so the retries to replace them are limited.
MAX_RETRIES = 5


class UnknownNameError(InputError):
    """A name matches no entity or relation, or is ambiguous."""


@dataclass
class PendingQuery:
    """A top-k prediction query, with its links so far and the ids to exclude on a retry."""

    # The ids of two of head, relation and tail.
    bound_ids: Mapping[str, str]
    k: int
    excluded_ids: set[str] = field(default_factory=set)
    links: list[Row] = field(default_factory=list)
    retry_count: int = 0

    @property
    def target_column(self) -> str:
        """The column to predict: head, relation or tail."""
        return next(column for column in TRIPLE_COLUMNS if column not in self.bound_ids)

    def get_database_query(self, link: Row) -> tuple[LookupQuery, str]:
        """Return the database query that covers `link`, and the entity that `link` predicts."""
        if self.target_column == "head":
            return (link["tail"], link["relation"], "head"), link["head"]
        return (link["head"], link["relation"], "tail"), link["tail"]

    def drop_missing_nodes(self, existing_ids: Container[str]) -> bool:
        """Remove predicted nodes that are not in `existing_ids`. Return whether to retry."""
        if (target_column := self.target_column) == "relation":
            return False
        missing_ids = {
            link[target_column] for link in self.links if link[target_column] not in existing_ids
        }
        if not missing_ids:
            return False
        self.excluded_ids |= missing_ids
        self.links = _assign_ranks(
            [link for link in self.links if link[target_column] not in missing_ids]
        )
        self.retry_count += 1
        return self.retry_count <= MAX_RETRIES


class PredictionBackend:
    """Implements the routes. Methods take ids, which the `resolve_*` methods return."""

    def __init__(
        self, model_host: ModelHost, graph_client: AsyncGraphClient, metrics: ServiceMetrics
    ) -> None:
        self.model_host, self.graph_client, self._metrics = model_host, graph_client, metrics
        self._batcher = RequestBatcher(self._predict_batch, limits.BATCH)

    async def resolve_ids(
        self, names: Mapping[str, Any], new_node: str | None = None, *, for_write: bool = False
    ) -> dict[str, str]:
        """Resolve the head, relation and tail that are present in `names` to ids.

        Args:
            names: Maps a column to an id, a label or None.
            new_node: The name of an unseen node, which is returned unchanged.
            for_write: Whether the ids will be used in a write; see `resolve_node`.
        """
        ids = {}
        for column in TRIPLE_COLUMNS:
            if (name := names.get(column)) is None:
                continue
            if column == "relation":
                ids[column] = await self.resolve_relation(name)
            else:
                ids[column] = (
                    name if name == new_node else await self.resolve_node(name, for_write=for_write)
                )
        return ids

    async def resolve_node(self, name: str, *, for_write: bool = False) -> str:
        """Resolve an id or a label to a node id. The database's labels take precedence.

        The model's labels avoid a database scan, but miss duplicates added since training.

        Args:
            name: An id or a label.
            for_write: Always search the database, so that such a duplicate is detected.

        Raises:
            UnknownNameError: If `name` matches no node, or several.
        """
        snapshot = self.model_host.current
        if name in snapshot.entities:
            return name
        model_names = snapshot.graph.entity_names
        indices = await anyio.to_thread.run_sync(model_names.find_matches, name)
        ids = [model_names.ids[index] for index in indices[: limits.ROWS]]
        nodes = await self.graph_client.run_query(lambda graph: graph.names(ids)) if ids else {}
        if for_write or len(_build_name_index(nodes, snapshot).find_matches(name)) != 1:
            rows = await self.graph_client.run_query(lambda graph: graph.search(name, limits.ROWS))
            nodes |= {row["id"]: row["name"] for row in rows}
        current_names = _build_name_index(nodes, snapshot)
        if current_names.find_matches(name):
            return await _resolve_name(current_names, name)
        if ids:
            raise UnknownNameError(
                f"No database node has the name {name!r} any longer. "
                f"In the model, it is the label of {ids[0]!r}."
            )
        return await _resolve_name(model_names, name)

    async def resolve_relation(self, name: str) -> str:
        """Resolve an id or a label to a relation id, or raise `UnknownNameError`."""
        snapshot = self.model_host.current
        if name in snapshot.relations:
            return name
        return await _resolve_name(snapshot.graph.relation_names, name)

    async def predict_links(self, queries: Sequence[Mapping[str, str]], k: int) -> list[list[Row]]:
        """Return the top `k` links of each query, without current facts and rejected links."""
        return await self._batcher.submit([PendingQuery(query, k) for query in queries])

    async def predict_one_query(self, query: Mapping[str, str], k: int) -> list[Row]:
        """Return the top `k` links, or raise `InputError` if the anchor has the wrong type."""
        [links] = await self.predict_links([query], k)
        if not links:
            await self.model_host.run(lambda: self.model_host.current.model.check_anchor(query))
        return links

    async def list_published_links(self, count: int, relation: str | None) -> list[Row]:
        """Return up to `count` unreviewed published links, with the served model's caveats."""
        rows = await self.graph_client.run_query(lambda graph: graph.links(count, relation))
        links = [row_to_link(row) for row in rows]
        if names := set(self.model_host.current.model.trained_model.calibrator.chance_relations):
            for link in links:
                link["caveat"] = CHANCE_CAVEAT if link["relation"] in names else None
        return links

    async def predict_for_new_node(
        self, query: Mapping[str, str], edges: list[tuple[str, str, str]], k: int
    ) -> list[Row]:
        """Return the top `k` links of an unseen node, which is embedded from its `edges`."""
        snapshot, pending_query = self.model_host.current, PendingQuery(query, k)
        endpoints = [query.get(column) for column in ENTITY_COLUMNS]
        extended_model = await self.model_host.run(
            lambda: Predictor(
                extend_model_with_edges(snapshot.model.trained_model, endpoints, edges)
            )
        )
        [links] = await self._predict_until_current(snapshot, extended_model, [pending_query])
        if not links:
            await self.model_host.run(partial(extended_model.check_anchor, query))
        return links

    async def score_triples(self, triples: list[tuple[str, str, str]]) -> list[Row]:
        """Return each triple's score, probability, labels and presence in the database."""
        model = self.model_host.current.model
        rows = await self.model_host.run(lambda: model.check(triples).to_dicts())
        await self._mark_known(rows)
        await self.add_labels(rows)
        return rows

    async def explain_link(self, head: str, relation: str, tail: str) -> Row:
        """Return the rules, paths and similar facts that support a triple."""
        model = self.model_host.current.model
        explanation: Row = await self.model_host.run(
            lambda: model.explain(head, relation, tail).to_dict()
        )
        steps = [step for reason in explanation["reasons"] for step in reason["path"]]
        await self._mark_known([explanation])
        await self.add_labels([explanation, *steps, *explanation["similar"]])
        return explanation

    async def get_neighbourhood(self, node: str, limit: int, k: int) -> Row:
        """Return up to `limit` facts of `node` and its `k` most probable predicted links."""
        rows, names = await self.graph_client.run_query(
            lambda graph: (graph.neighbourhood(node, limit + 1), graph.names([node]))
        )
        facts = [row_to_link(row, TRIPLE_COLUMNS) for row in rows if row["kind"] != "predicted"]
        snapshot = self.model_host.current
        batch = []
        if k and node in snapshot.entities:
            batch = await self.model_host.run(partial(snapshot.build_node_queries, node))
        links_by_query = await self.predict_links(batch, LINKS_PER_QUERY)
        links = {link_to_triple(link): link for links in links_by_query for link in links}.values()
        probable_links = [link for link in links if (link["probability"] or 1) >= MIN_PROBABILITY]
        probable_links.sort(key=lambda link: (-(link["probability"] or 0), link["rank"]))
        return {
            "node": {
                "id": node,
                "label": names.get(node) or snapshot.graph.entity_labels.get(node),
            },
            "facts": facts[:limit],
            "more_facts": len(facts) > limit,
            "predicted": _assign_ranks(probable_links[:k]),
        }

    async def add_labels(self, links: list[Row]) -> None:
        """Add the head, relation and tail labels to `links` in place."""
        names = await self.graph_client.run_query(
            lambda graph: graph.names(_collect_entity_ids(links))
        )
        _set_labels(links, names, self.model_host.current)

    async def _mark_known(self, links: list[Row]) -> None:
        """Set each link's "known" key, in place, to whether the database has that triple."""
        stored_flags = await self.graph_client.run_query(
            lambda graph: graph.contains(map(link_to_triple, links))
        )
        for link, is_stored in zip(links, stored_flags, strict=True):
            link["known"] = is_stored

    async def _predict_batch(self, batch: list[PendingQuery]) -> list[list[Row]]:
        """Return the top links of each query in `batch`, from the current model snapshot."""
        self.graph_client.require_available()
        self._metrics.batch_queries.observe(len(batch))
        snapshot = self.model_host.current
        return await self._predict_until_current(snapshot, snapshot.model, batch)

    async def _predict_until_current(
        self, snapshot: ModelSnapshot, model: Predictor, batch: list[PendingQuery]
    ) -> list[list[Row]]:
        """Return each query's links, predicting again while the database shows stale ones.

        The model filters its known triples, so most queries need one pass.
        """
        unresolved = batch
        while unresolved:
            await self.model_host.run(partial(_run_model, model, unresolved))
            unresolved = await self._find_stale_queries(snapshot, unresolved)
        return [pending_query.links for pending_query in batch]

    async def _find_stale_queries(
        self, snapshot: ModelSnapshot, batch: list[PendingQuery]
    ) -> list[PendingQuery]:
        """Return the queries with a known, rejected or deleted result; extend their exclusions."""
        lookups = [
            [pending_query.get_database_query(link) for link in pending_query.links]
            for pending_query in batch
        ]
        queries = list({query for pairs in lookups for query, _ in pairs})
        links = [link for pending_query in batch for link in pending_query.links]
        result = await self.graph_client.run_query(
            lambda graph: graph.get_exclusions_and_names(queries, _collect_entity_ids(links))
        )
        _set_labels(links, result.names, snapshot)
        excluded_answers, stale_queries = dict(zip(queries, result.answers, strict=True)), []
        for pending_query, pairs in zip(batch, lookups, strict=True):
            stale = {query for query, answer in pairs if answer in excluded_answers[query]}
            for query in stale:
                pending_query.excluded_ids |= (
                    {query[1]}
                    if pending_query.target_column == "relation"
                    else excluded_answers[query]
                )
            if pending_query.drop_missing_nodes(result.names) or stale:
                stale_queries.append(pending_query)
        return stale_queries


def row_to_link(row: Row, columns: Iterable[str] | None = None) -> Row:
    """Convert a database row, or its `columns`, to a link: `*_name` keys become `*_label`."""
    link = {key: row[key] for key in columns or row if not key.endswith("_name")}
    return link | {f"{column}_label": row[f"{column}_name"] for column in TRIPLE_COLUMNS}


async def _resolve_name(names: NameIndex, name: str) -> str:
    """Resolve an id or a label to an id in a worker thread, or raise `UnknownNameError`."""
    try:
        # The search for similar names is slow on a large graph.
        return names.ids[await anyio.to_thread.run_sync(names.resolve_name, name)]
    except InputError as error:
        raise UnknownNameError(str(error)) from error


def _build_name_index(nodes: Mapping[str, str | None], snapshot: ModelSnapshot) -> NameIndex:
    """Index `nodes` by id and by their database name, or else by the model's label."""
    labels = {id: name or snapshot.graph.entity_labels.get(id) for id, name in nodes.items()}
    return NameIndex("entity", list(nodes), {id: label for id, label in labels.items() if label})


def _assign_ranks(links: list[Row]) -> list[Row]:
    """Return copies of `links` with their 1-based position under "rank"."""
    return [link | {"rank": rank} for rank, link in enumerate(links, 1)]


def _run_model(model: Predictor, batch: list[PendingQuery]) -> None:
    """Set `links` of each query in `batch` to its top predictions, with one model call per `k`."""
    # Reranking depth depends on k, so a smaller top-k is not a prefix of a larger one.
    for k in {pending_query.k for pending_query in batch}:
        group = [pending_query for pending_query in batch if pending_query.k == k]
        queries = [
            {**pending_query.bound_ids, "without": pending_query.excluded_ids}
            for pending_query in group
        ]
        for pending_query in group:
            pending_query.links = []
        for link in model.predict_many(queries, k).to_dicts():
            group[link.pop("query")].links.append(link)


def _set_labels(links: list[Row], names: Mapping[str, str | None], snapshot: ModelSnapshot) -> None:
    """Set labels in place, preferring the database's `names` to the model's labels."""
    entities, relations = snapshot.graph.entity_labels, snapshot.graph.relation_labels
    for link in links:
        for column in ENTITY_COLUMNS:
            if label := names.get(link[column]) or entities.get(link[column]):
                link[f"{column}_label"] = label
        if label := relations.get(link["relation"]):
            link["relation_label"] = label


def _collect_entity_ids(links: list[Row]) -> set[str]:
    """Return the distinct head and tail ids of `links`."""
    return {link[column] for link in links for column in ENTITY_COLUMNS}


def link_to_triple(link: Row) -> tuple[str, str, str]:
    """Return the head, relation and tail ids of `link`."""
    return link["head"], link["relation"], link["tail"]
