"""Writes vectors and links onto a user's nodes, verifying each node in the same transaction."""

from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from kgdb.db import batches
from kgdb.db.connection import Database, QueryRunner, Row
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot
from kgdb.db.stores.live import nodes
from kgdb.db.stores.targets import PublishTarget
from kgdb.errors import InputError
from kgdb.utils import progress

# Small, because other writers wait for the nodes that a transaction has locked.
LINKS_PER_BATCH = 2000
# A different database that has a smaller fraction of the model's nodes is rejected.
MIN_MATCHING_NODE_FRACTION = 0.5


class LiveNodeTarget(PublishTarget):
    """The user's nodes, which may be deleted or replaced while a model is published.

    Args:
        db: The database to publish to.
        locator: How the model's entity ids were derived from nodes.
        model_name: The model's name, for error messages.
        entity_ids: The model's entities.

    Raises:
        InputError: If the model was trained on another database, and `db` lacks most of its nodes.
    """

    def __init__(
        self, db: Database, locator: nodes.Locator, model_name: str, entity_ids: Sequence[str]
    ) -> None:
        self._db, self._locator = db, locator
        with progress.task("Finding nodes"):
            self._node_ids = nodes.resolve_internal_ids(db, locator)
        found_count, entity_count = len(self._node_ids.keys() & entity_ids), len(entity_ids)
        database_id = db.read(render_query("live-vocabulary"))[0]["database_id"]
        if (
            database_id != locator.database_id
            and found_count < MIN_MATCHING_NODE_FRACTION * entity_count
        ):
            raise InputError(
                f"The model {model_name!r} was trained on the {locator.source}, and the {db} has "
                f"{found_count:,} of its {entity_count:,} nodes. Give its database with --uri."
            )

    def get_model_properties(self) -> Row:
        return {"is_live": True, "name_properties": self._locator.name_properties}

    def get_entity_ids(self) -> Collection[str]:
        return self._node_ids.keys()

    def is_same_node(self, entity_id: str, node_id: int) -> bool:
        return self._node_ids.get(entity_id) == node_id

    def get_id_property(self, slot: VectorSlot) -> str | None:
        return slot.id_property

    def has_user_data(self, slot: VectorSlot, *, is_claimed: bool) -> bool:
        cypher = render_query("live-is-slot-taken", **slot.identifiers)
        return bool(self._db.read(cypher, is_claimed=is_claimed)[0]["taken"])

    def write_vectors(
        self,
        slot: VectorSlot,
        ids: Sequence[str],
        vectors: Sequence[Any],
        language: str,
        run: QueryRunner | None,
    ) -> int:
        cypher = render_query("live-write-vectors", language=language, **slot.identifiers)

        def write_batch(run: QueryRunner) -> int:
            """Write the vectors of the entities whose node is unchanged, and return their count."""
            node_ids = self._verify_nodes(run, ids)
            rows = [
                {"number": node_ids[id], "id": id, "vector": vector}
                for id, vector in zip(ids, vectors, strict=True)
                if id in node_ids
            ]
            [row] = run(cypher, property=slot.key, rows=sorted(rows, key=lambda r: r["number"]))
            return int(row["written"])

        return write_batch(run) if run else self._db.run_transaction(write_batch, writes=True)

    def write_links(self, links: pl.DataFrame, model_name: str, generation: int) -> int:
        return batches.write_in_batches(
            lambda batch: self._write_link_batch(links[batch], model_name, generation),
            len(links),
            LINKS_PER_BATCH,
        )

    def _write_link_batch(self, links: pl.DataFrame, model_name: str, generation: int) -> int:
        """Write the `links` whose nodes are unchanged in one transaction; return their count."""

        def write_batch(run: QueryRunner) -> int:
            """Verify the nodes, create the links between them, and return the link count."""
            node_ids = self._verify_nodes(run, {*links["head"], *links["tail"]})
            rows = [
                link | {"start": node_ids[link["head"]], "end": node_ids[link["tail"]]}
                for link in links.to_dicts()
                if link["head"] in node_ids and link["tail"] in node_ids
            ]
            [row] = run(
                render_query("live-create-links"),
                model=model_name,
                generation=generation,
                links=rows,
            )
            return int(row["written"])

        return self._db.run_transaction(write_batch, writes=True)

    def _verify_nodes(self, run: QueryRunner, entity_ids: Collection[str]) -> dict[str, int]:
        """Return the node ids of those entities whose node has not been deleted or replaced."""
        node_ids = {id: self._node_ids[id] for id in entity_ids if id in self._node_ids}
        return nodes.filter_unchanged_nodes(run, self._locator, node_ids)
