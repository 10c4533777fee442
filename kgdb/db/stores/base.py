"""The interface that imported, live and RDF graphs share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import polars as pl

from kgdb.db.connection import Database, Row
from kgdb.db.stores.hierarchies import add_label_triples
from kgdb.db.stores.targets import PublishTarget
from kgdb.errors import InputError
from kgdb.graph import Graph, Statistics
from kgdb.graph.hierarchy import Hierarchy


class GraphStore(ABC):
    """One graph in a database, which kgdb can read and publish a model onto.

    `open_store` chooses the implementation. The graph need not exist yet.

    Attributes:
        db: The database that holds the graph.
        name: The graph's name.
    """

    def __init__(self, db: Database, name: str) -> None:
        self.db = db
        self.name = name

    @abstractmethod
    def read_graph(
        self,
        *,
        with_statistics: bool = True,
        properties: Sequence[str] = (),
        plumbing: bool = False,
    ) -> Graph:
        """Read the graph with its reviews, and without predicted links.

        Args:
            with_statistics: Let the database compute `Graph.statistics` where it can. Otherwise
                they are computed in memory on first use.
            properties: Node properties to add to the graph's attributes. Not for RDF.
            plumbing: Also read the structural triples of RDF. Only for RDF.

        Raises:
            InputError: If the graph does not exist, or an option does not apply to it.
            DatabaseError: If the graph is incomplete, or keeps changing while it is read.
        """

    @abstractmethod
    def read_reviews(self) -> pl.DataFrame:
        """Read the verdicts on the graph's links, in the schema `REVIEW_SCHEMA`."""

    @abstractmethod
    def get_record(self) -> Row:
        """Read the graph's catalog record, which is empty unless kgdb has loaded the graph."""

    @abstractmethod
    def check_ready(self) -> None:
        """Raise if kgdb must load the graph, or finish loading it, before a model is published."""

    @abstractmethod
    def check_entity_ids(self, ids: Iterable[str]) -> None:
        """Raise `InputError` if publishing could not index one of `ids`."""

    @abstractmethod
    def open_target(self, model_name: str, entity_ids: Sequence[str]) -> PublishTarget:
        """Return the nodes onto which the model `model_name`, of `entity_ids`, is published.

        Raises:
            InputError: If the database holds a different graph than the model's.
        """

    def attach_reviews(self, graph: Graph) -> Graph:
        """Return `graph` with the verdicts of `read_reviews`."""
        return graph.with_reviews(self.read_reviews())

    def compute_statistics(self) -> Statistics:
        """Compute `Graph.statistics` of the stored graph."""
        return self.read_graph().statistics

    def read_hierarchy(
        self,
        *,
        instance_of: str | Sequence[str] = (),
        subclass_of: str | Sequence[str] = (),
        split: str | None = None,
    ) -> Hierarchy:
        """Read the graph's concept hierarchy. The arguments are those of `kgdb.hierarchy`."""
        graph = add_label_triples(self.read_graph())
        return Hierarchy.from_graph(
            graph, instance_of=instance_of, subclass_of=subclass_of, split=split
        )

    @staticmethod
    def _reject_plumbing(plumbing: bool) -> None:
        """Raise `InputError` if the RDF-only option `plumbing` is set."""
        if plumbing:
            raise InputError("--plumbing is for RDF, and the graph is not RDF. Leave it out.")
