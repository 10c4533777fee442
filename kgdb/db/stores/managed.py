"""The interface of the graphs that kgdb loaded itself, and may therefore change and remove."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import polars as pl

from kgdb.db import batches
from kgdb.db.catalog import GRAPHS, require_ready_graph
from kgdb.db.connection import Row
from kgdb.db.cypher import render_query
from kgdb.db.stores import readers, update_marks
from kgdb.db.stores.base import GraphStore
from kgdb.db.stores.entity_removal import remove_entities
from kgdb.db.stores.targets import LoadedEntityTarget, PublishTarget
from kgdb.graph import Graph
from kgdb.graph.core import REVIEW_SCHEMA
from kgdb.utils import progress


@dataclass(frozen=True, kw_only=True)
class RemovalCounts:
    """What loading a source with `replace=True` would remove from a stored graph.

    Attributes:
        triple_count: The number of triples to remove.
        stored_triple_count: The number of stored triples that kgdb wrote.
        value_count: The number of attribute values and RDF literals to remove. A value that the
            source only changes does not count.
        stored_value_count: The number of stored attribute values and RDF literals.
        edge_value_count: The number of times and weights to remove from triples that stay. One
            that the source only changes does not count.
        stored_edge_value_count: The number of times and weights on those triples.
        entity_count: The number of entities that the source lacks.
    """

    triple_count: int = 0
    stored_triple_count: int = 0
    value_count: int = 0
    stored_value_count: int = 0
    edge_value_count: int = 0
    stored_edge_value_count: int = 0
    entity_count: int = 0


if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import QuadReader

# Maps a kind ("entity", "relation" or "attribute") and an id to an IRI.
type IriMapper = Callable[[str, str], str]


@dataclass(frozen=True, kw_only=True)
class QuadSource:
    """An RDF source, which is streamed into the database instead of being held in memory.

    Attributes:
        open_quads: Starts a pass over the source. It may be called several times.
        origin: The origin that the graph's record lists for the source.
        keep_edits: Keep property values and labels that were edited in the database when the
            source replaces the graph.
    """

    open_quads: Callable[[], AbstractContextManager["QuadReader"]]
    origin: str
    keep_edits: bool = False


@dataclass(frozen=True, kw_only=True)
class GraphDelta:
    """The net effect of a model's pending updates on a stored graph.

    Attributes:
        added: Triples to add, with the string columns head, relation and tail.
        removed: Triples to remove, with the same columns.
        revalued: Triples whose weights or occurrences changed, with the time of each change.
        removes_values: Whether to remove those of the occurrences that the model no longer has.
        forgotten_entities: Stored entities that the updates removed from the model.
        forgotten_relations: Stored relations that the updates removed from the model.
        marks: Triples whose update mark changes, with the further column origin. A null origin
            clears the mark.
        updates: The updates to record as applied.
    """

    added: pl.DataFrame
    removed: pl.DataFrame
    revalued: pl.DataFrame
    removes_values: bool = False
    forgotten_entities: Collection[str] = ()
    forgotten_relations: Collection[str] = ()
    marks: pl.DataFrame
    updates: Sequence[update_marks.IdentifiedUpdate]


class ManagedGraphStore[Source, Report](GraphStore):
    """A graph that has a catalog record. It is loaded from a `Source`, which gives a `Report`."""

    # Whether `apply_updates` removes triples. A model holds only a part of an RDF graph.
    supports_triple_removal: ClassVar[bool]
    # The properties that kgdb writes on a triple's relationship.
    triple_property_keys: ClassVar[list[str]]

    @abstractmethod
    def check_layout(self) -> None:
        """Raise `InputError` if the database has a graph of this name in the other layout."""

    @abstractmethod
    def check_limits(self, source: Source) -> None:
        """Raise `InputError` if loading `source` would exceed a limit of Neo4j. Writes nothing."""

    @abstractmethod
    def check_update_limits(self, graph: Graph) -> None:
        """Raise `InputError` if the updated `graph` is known to exceed a limit of Neo4j."""

    @abstractmethod
    def count_removal(self, source: Source) -> RemovalCounts:
        """Count what `load_source` with `replace=True` would remove. Writes nothing."""

    @abstractmethod
    def load_source(self, source: Source, *, replace: bool = False) -> Report:
        """Add the triples of `source`. With `replace`, also remove those that it lacks."""

    @abstractmethod
    def apply_updates(self, graph: Graph, compute_delta: Callable[[Row], GraphDelta]) -> None:
        """Write a model's pending updates, and record them as applied. Acquires the write lock.

        Args:
            graph: The model's graph, which describes the entities and relations to add.
            compute_delta: Computes the delta from the graph's current record, since another
                command may have written after the caller planned the update.
        """

    @abstractmethod
    def read_quads(self) -> Iterable[pl.DataFrame]:
        """Read the graph as batches in the schema `QUAD_SCHEMA`, without predicted links."""

    @abstractmethod
    def create_iri_mapper(self) -> IriMapper:
        """Return the function that gives ids the IRIs that `read_quads` uses."""

    @abstractmethod
    def _convert_relations(self, graph: Graph, triples: pl.DataFrame) -> pl.DataFrame:
        """Replace the column relation, in the names of `graph`, by the relationship type."""

    def get_record(self) -> Row:
        """Read the graph's catalog record, which is empty if the graph does not exist."""
        return GRAPHS.read_record(self.db, self.name)

    def check_ready(self) -> None:
        require_ready_graph(self.db, self.name)

    def check_entity_ids(self, ids: Iterable[str]) -> None:
        """Accept all ids: loading has indexed them, and publishing adds no index of ids."""

    def read_reviews(self) -> pl.DataFrame:
        rows = self.db.read(render_query("read-reviews"), graph=self.name)
        return pl.DataFrame(rows, REVIEW_SCHEMA).drop_nulls()

    def open_target(self, model_name: str, entity_ids: Sequence[str]) -> PublishTarget:
        return LoadedEntityTarget(self.db, self.name)

    def record_updates(
        self,
        graph: Graph,
        marks: pl.DataFrame,
        updates: Sequence[update_marks.IdentifiedUpdate],
        *,
        clear_other_marks: bool = False,
    ) -> None:
        """Record `updates` as applied, and mark their triples. The caller holds the write lock.

        Args:
            graph: The graph in whose relation names `marks` is given.
            marks: As `GraphDelta.marks`.
            updates: The updates to record.
            clear_other_marks: Attribute all triples outside `marks` to the graph's source.
        """
        typed_marks = self._convert_relations(graph, marks)
        if clear_other_marks:
            update_marks.clear_update_marks(self.db, self.name, typed_marks)
        update_marks.mark_update_triples(self.db, self.name, typed_marks)
        update_marks.record_applied_updates(self.db, self.name, updates)

    def remove_contents(self, record: Row) -> Counter[str]:
        """Remove the triples, entities and relations. The caller holds the write lock.

        Args:
            record: The graph's catalog record, which stays in the database.

        Returns:
            The counts of removed "triples" and "entities", and of both that were "kept" because
            they hold user data.
        """
        nodes = readers.read_entities(self.db, self.name)
        cypher, triple_counts = render_query("remove-all-facts"), Counter[str]()
        with progress.task(f"Unloading {self.name}", len(nodes)) as task:
            for heads in readers.partition_by_degree(nodes, batches.ROWS_PER_BATCH):
                ids, keys = heads["id"].to_list(), self.triple_property_keys
                triple_counts += batches.delete_in_batches(
                    self.db, cypher, graph=self.name, id=ids, keys=keys
                )
                task.advance(len(heads))
            entity_count = remove_entities(self.db, self.name, nodes, record)
        self.db.write(render_query("remove-relations"), graph=self.name, keep=[])
        return Counter(
            triples=triple_counts["removed"],
            entities=entity_count,
            kept=len(nodes) - entity_count + triple_counts["kept"],
        )
