"""The nodes that a model is published onto."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from kgdb.db import batches
from kgdb.db.connection import Database, QueryRunner, Row
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot
from kgdb.db.stores import readers


class PublishTarget(ABC):
    """Writes a model's vectors and links onto the nodes of one graph."""

    @abstractmethod
    def get_model_properties(self) -> Row:
        """Return the properties of the model's record that tell queries how to find entities."""

    @abstractmethod
    def get_entity_ids(self) -> Collection[str]:
        """Return the ids of the entities that have a node."""

    @abstractmethod
    def is_same_node(self, entity_id: str, node_id: int) -> bool:
        """Return whether the node `node_id`, which kgdb marked with `entity_id`, is that entity."""

    @abstractmethod
    def get_id_property(self, slot: VectorSlot) -> str | None:
        """Return the property that holds the entity id beside the vector, if nodes need one."""

    @abstractmethod
    def has_user_data(self, slot: VectorSlot, *, is_claimed: bool) -> bool:
        """Return whether a node holds user data in `slot`.

        `is_claimed` is whether a published model has already claimed `slot`.
        """

    @abstractmethod
    def write_vectors(
        self,
        slot: VectorSlot,
        ids: Sequence[str],
        vectors: Sequence[Any],
        language: str,
        run: QueryRunner | None,
    ) -> int:
        """Write one batch of vectors in one transaction.

        Args:
            slot: The property and label to write.
            ids: Entity ids.
            vectors: A list or a `neo4j.vector.Vector` for each id, or None to write the id only.
            language: The Cypher version, "5" or "25".
            run: The transaction to write in. None starts one.

        Returns:
            The number of entities whose node exists.
        """

    @abstractmethod
    def write_links(self, links: pl.DataFrame, model_name: str, generation: int) -> int:
        """Write `links` in batches, and return the number whose head and tail nodes exist."""


class LoadedEntityTarget(PublishTarget):
    """The entity nodes of a graph that kgdb loaded, which its key constraint finds by id."""

    def __init__(self, db: Database, graph_name: str) -> None:
        self._db, self._graph_name = db, graph_name

    def get_model_properties(self) -> Row:
        return {"is_live": None, "name_properties": None}

    def get_entity_ids(self) -> Collection[str]:
        return set(readers.iter_entity_ids(self._db, self._graph_name))

    def is_same_node(self, entity_id: str, node_id: int) -> bool:
        return True

    def get_id_property(self, slot: VectorSlot) -> str | None:
        return None

    def has_user_data(self, slot: VectorSlot, *, is_claimed: bool) -> bool:
        cypher = render_query("is-property-taken", label=slot.label)
        return bool(self._db.read(cypher, graph=self._graph_name, property=slot.key)[0]["taken"])

    def write_vectors(
        self,
        slot: VectorSlot,
        ids: Sequence[str],
        vectors: Sequence[Any],
        language: str,
        run: QueryRunner | None,
    ) -> int:
        cypher = render_query("write-vectors", language=language, label=slot.label)
        [row] = (run or self._db.write)(
            cypher, graph=self._graph_name, property=slot.key, ids=list(ids), vectors=vectors
        )
        return int(row["written"])

    def write_links(self, links: pl.DataFrame, model_name: str, generation: int) -> int:
        return batches.write_columns(
            self._db,
            render_query("create-links"),
            links.select(links=pl.struct(pl.all())),
            graph=self._graph_name,
            model=model_name,
            generation=generation,
        )["written"]
