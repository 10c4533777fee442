"""`Graph`: the in-memory knowledge graph that every source loads into and models train on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph.attributes import ATTRIBUTE_SCHEMA, encode_literals
from kgdb.graph.edge_values import (
    KEY_SCHEMA,
    VALUE_PARSERS,
    aggregate_edge_values,
    get_value_columns,
    normalize_edge_values,
)
from kgdb.graph.export import build_networkx_graph, build_pyg_data
from kgdb.graph.hetero_export import build_hetero_data
from kgdb.graph.name_index import NameIndex
from kgdb.graph.statistics import Statistics, compute_relation_statistics
from kgdb.graph.vocabulary import CATEGORICAL_DTYPES, Vocabulary, build_id_triples

# Shape (triple_count, 3): head, relation and tail ids.
type Triples = NDArray[np.int32]

SPLITS = ("train", "valid", "test")
TRIPLE_COLUMNS = ("head", "relation", "tail")
PREVIEW_ROW_COUNT = 5
TYPE_SCHEMA = pl.Schema([("entity", pl.Int32()), ("type", pl.String())])
REVIEW_SCHEMA = pl.Schema(
    {**dict.fromkeys(TRIPLE_COLUMNS, pl.String()), "is_accepted": pl.Boolean()}
)


def create_empty_triples() -> Triples:
    return np.empty((0, 3), np.int32)


class Axiom(NamedTuple):
    """`relation` is the inverse or a subproperty of `other`. For other kinds they are equal."""

    kind: Literal["inverse", "subproperty", "symmetric", "transitive"]
    relation: str
    other: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Graph:
    """An immutable set of triples over named entities and relations. `kgdb.load` returns one.

    An integer id is an index into `entities` or `relations`.

    Attributes:
        name: The graph's name, which is also its default name in a database.
        entities: The entity names, indexed by id.
        relations: The relation names, indexed by id.
        triples: The distinct (head, relation, tail) ids: int32, shape (triple_count, 3).
        split: Each triple's split: 0 train, 1 valid, 2 test. None if the source has no splits.
        edge_values: Times and weights, as sorted rows of head, relation and tail (ids), and `time`
            and `weight` where the source has them. A row is one occurrence of a triple in the
            source, so a repeated triple has several. A time is an integer, a float, a date or a
            UTC datetime, and a weight is a float. One of the two may be null.
        negatives: The triples that the source declares false, by split, for classification.
        accepted: The links that a reviewer accepted. They are training triples, never held out.
        rejected: The links that a reviewer rejected. They are not in `triples`, and are never
            predicted again.
        entity_labels: Display labels by entity name.
        relation_labels: Display labels by relation name.
        attributes: Literal values, as distinct, sorted rows of entity (an id), name and value.
        types: Distinct, sorted rows of entity (an id) and type, which is a node label, an RDF
            type or a table's name.
        axioms: The properties that the source declares for its relations, by relation name.
        prefixes: The namespace of each prefix in a name. Non-empty only for RDF.
        recency: Each triple's sort key for a temporal split, which holds out the newest. NaN
            sorts as the oldest.
        locator: For a live Neo4j graph, JSON that says how its nodes are selected and matched.
        origin: Distinguishes sources of the same name: a loader's name, an absolute path, or "".
        table_options: The keywords `columns`, `header` and `undirected` that the source was read
            with, as JSON values. Those that were not given are absent.
        first_rows: The first rows that `from_frame` was given, in their order, as a preview of
            how the source was read. A saved model does not keep them.
        database_statistics: The statistics from the database, if the graph was read from one.
    """

    name: str
    entities: list[str]
    relations: list[str]
    triples: Triples
    split: NDArray[np.int8] | None = None
    edge_values: pl.DataFrame = field(default_factory=KEY_SCHEMA.to_frame)
    negatives: Mapping[str, Triples] = field(default_factory=dict)
    accepted: Triples = field(default_factory=create_empty_triples)
    rejected: Triples = field(default_factory=create_empty_triples)
    entity_labels: Mapping[str, str] = field(default_factory=dict)
    relation_labels: Mapping[str, str] = field(default_factory=dict)
    attributes: pl.DataFrame = field(default_factory=ATTRIBUTE_SCHEMA.to_frame)
    types: pl.DataFrame = field(default_factory=TYPE_SCHEMA.to_frame)
    axioms: Sequence[Axiom] = ()
    prefixes: Mapping[str, str] = field(default_factory=dict)
    recency: NDArray[np.float64] | None = None
    locator: str = ""
    origin: str = ""
    table_options: Mapping[str, Any] = field(default_factory=dict)
    first_rows: pl.DataFrame | None = None
    database_statistics: Statistics | None = None

    @classmethod
    def from_frame(
        cls,
        triple_frame: pl.DataFrame,
        *,
        name: str,
        origin: str = "",
        entities: Iterable[str] = (),
        relations: Iterable[str] = (),
        negatives: pl.DataFrame | None = None,
        entity_labels: Mapping[str, str] | None = None,
        relation_labels: Mapping[str, str] | None = None,
    ) -> Self:
        """Build a graph from a data frame of names.

        Names and triples are sorted, so the row order never changes a result. A triple that is in
        several splits is kept only in the last, so that no test triple is trained on.

        Args:
            triple_frame: String or categorical columns head, relation, tail and optionally split.
                Optional columns time and weight are read as by `with_edge_values`.
            name: The graph's name.
            origin: The source's identity; see the attribute.
            entities: Additional entity names, which need not occur in a triple.
            relations: Additional relation names, which need not occur in a triple.
            negatives: False triples, with the columns of `triple_frame`.
            entity_labels: Display labels by entity name. Unknown names are dropped.
            relation_labels: Display labels by relation name. Unknown names are dropped.

        Returns:
            The graph.

        Raises:
            InputError: A time or a weight is invalid.
        """
        frames = [
            cast_to_categorical(frame) for frame in (triple_frame, negatives) if frame is not None
        ]
        entity_vocabulary = Vocabulary(
            [frame[column] for frame in frames for column in ("head", "tail")], entities
        )
        relation_vocabulary = Vocabulary([frame["relation"] for frame in frames], relations)
        triples, split = build_id_triples(frames[0], entity_vocabulary, relation_vocabulary)
        edge_values = KEY_SCHEMA.to_frame()
        if get_value_columns(triple_frame):
            id_rows = frames[0].with_columns(
                head=entity_vocabulary.get_ids(frames[0]["head"]),
                relation=relation_vocabulary.get_ids(frames[0]["relation"]),
                tail=entity_vocabulary.get_ids(frames[0]["tail"]),
            )
            edge_values = normalize_edge_values(id_rows)
        negatives_by_split = (
            {} if negatives is None else frames[1].partition_by("split", as_dict=True)
        )
        return cls(
            name=name,
            origin=origin,
            entities=entity_vocabulary.names.to_list(),
            relations=relation_vocabulary.names.to_list(),
            triples=triples,
            split=split if split.any() else None,
            edge_values=edge_values,
            first_rows=_build_preview(triple_frame, edge_values.schema),
            negatives={
                key[0]: build_id_triples(rows, entity_vocabulary, relation_vocabulary)[0]
                for key, rows in negatives_by_split.items()
            },
            entity_labels=_select_labels(entity_vocabulary.names, entity_labels or {}),
            relation_labels=_select_labels(relation_vocabulary.names, relation_labels or {}),
        )

    def with_edge_values(self, value_frame: pl.DataFrame) -> Self:
        """Return a copy with other times and weights.

        Args:
            value_frame: String columns head, relation and tail, and time, weight or both, with a
                row for each occurrence of a triple. A weight is a number, and the times are all
                numbers or all dates and datetimes. Either may be text, with dates in ISO 8601. A
                datetime without a time zone is taken as UTC. Rows of unknown triples are dropped.

        Raises:
            InputError: A time or a weight is invalid.
        """
        if value_frame.is_empty():
            return replace(self, edge_values=KEY_SCHEMA.to_frame())
        rows = self.encode_triples(value_frame)
        is_known = isin_triples(rows.select(TRIPLE_COLUMNS).to_numpy(), self.triples)
        return replace(self, edge_values=normalize_edge_values(rows.filter(is_known)))

    def get_named_edge_values(self) -> pl.DataFrame:
        """Return `edge_values` with names instead of ids, as `with_edge_values` takes them."""
        return self._decode_ids(self.edge_values)

    def _decode_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Replace the ids in the columns head, relation and tail of `rows` by names."""
        return rows.with_columns(
            head=self.entity_names.id_series[rows["head"]],
            relation=self.relation_names.id_series[rows["relation"]],
            tail=self.entity_names.id_series[rows["tail"]],
        )

    def get_triple_values(self) -> pl.DataFrame:
        """Return a row for each row of `triples`: its ids, earliest `time` and total `weight`.

        A value is null for a triple without one, and a column is absent if no triple has one.
        """
        return pl.DataFrame(self.triples, KEY_SCHEMA, orient="row").join(
            aggregate_edge_values(self.edge_values), TRIPLE_COLUMNS, "left", maintain_order="left"
        )

    def get_edge_rows(self) -> pl.DataFrame:
        """Return the rows of `to_frame`, with ids for names and the codes of `split`."""
        rows = pl.DataFrame(self.triples, KEY_SCHEMA, orient="row")
        if self.split is not None:
            rows = rows.with_columns(split=self.split)
        if self.edge_values.is_empty():
            return rows
        return rows.join(self.edge_values, TRIPLE_COLUMNS, "left", maintain_order="left_right")

    def with_types(self, type_frame: pl.DataFrame) -> Self:
        """Return a copy with additional entity types.

        Args:
            type_frame: String columns entity and type. Rows of unknown entities are dropped.
        """
        rows = (
            type_frame.select(_encode_names(pl.col("entity"), self.entities), "type")
            .drop_nulls()
            .cast(TYPE_SCHEMA)
        )
        return replace(self, types=pl.concat([self.types, rows]).unique().sort(TYPE_SCHEMA.names()))

    def get_named_types(self) -> pl.DataFrame:
        """Return `types` with entity names instead of ids."""
        return self.types.with_columns(
            entity=pl.Series(self.entities, dtype=pl.String)[self.types["entity"]]
        )

    def with_attributes(self, literals: pl.DataFrame) -> Self:
        """Return a copy with additional attribute values.

        Args:
            literals: String columns entity, name and value. Rows of unknown entities are dropped.
        """
        if literals.is_empty():
            return self
        combined = pl.concat([self.literals(), literals])
        return replace(self, attributes=encode_literals(combined, self.entities))

    def literals(self) -> pl.DataFrame:
        """Return `attributes` with entity names instead of ids."""
        names = pl.Series(self.entities, dtype=pl.String)
        return self.attributes.with_columns(entity=names[self.attributes["entity"]])

    def with_reviews(self, reviews: pl.DataFrame) -> Self:
        """Return a copy with additional review verdicts, which override earlier ones.

        An accepted link becomes a training triple. A triple of the source cannot be rejected.

        Args:
            reviews: String columns head, relation and tail, and the boolean is_accepted. Rows
                with an unknown name are dropped.
        """
        if reviews.is_empty():
            return self
        verdicts = (
            self.encode_triples(
                pl.concat([self.get_reviews(), reviews.select(REVIEW_SCHEMA.names())])
            )
            .unique(TRIPLE_COLUMNS, keep="last")
            .sort(TRIPLE_COLUMNS)
        )
        accepted, rejected = (
            verdicts.filter(is_accepted=verdict)
            .select(TRIPLE_COLUMNS)
            .to_numpy(order="c", writable=True)
            for verdict in (True, False)
        )
        graph = self.without_triples(self.accepted[isin_triples(self.accepted, rejected)])
        added = accepted[~isin_triples(accepted, graph.triples)]
        triples = np.concatenate([graph.triples, added])
        split = None if graph.split is None else np.pad(graph.split, (0, len(added)))
        if split is not None:
            split[isin_triples(triples, accepted)] = 0
        recency = graph.recency
        order = argsort_triples(triples)
        return replace(
            graph,
            triples=triples[order],
            split=None if split is None else split[order],
            recency=None if recency is None else np.r_[recency, [np.nan] * len(added)][order],
            accepted=accepted,
            rejected=rejected[~isin_triples(rejected, triples)],
        )

    def get_reviews(self) -> pl.DataFrame:
        """Return the accepted and rejected links, in the format that `with_reviews` takes."""
        links = pl.DataFrame(
            np.concatenate([self.accepted, self.rejected]), TRIPLE_COLUMNS, orient="row"
        )
        is_accepted = pl.int_range(pl.len()) < len(self.accepted)
        return self.decode_triples(links).select(*TRIPLE_COLUMNS, is_accepted=is_accepted)

    def without_triples(self, removed_triples: Triples) -> Self:
        """Return a copy without some triples. Entity and relation ids do not change.

        Args:
            removed_triples: Ids with shape (n, 3). Rows that are not in the graph are ignored.
        """
        keep_mask = ~isin_triples(self.triples, removed_triples)
        is_removed = isin_triples(
            self.edge_values.select(TRIPLE_COLUMNS).to_numpy(), removed_triples
        )
        return replace(
            self,
            triples=self.triples[keep_mask],
            edge_values=(
                normalize_edge_values(self.edge_values.filter(~is_removed))
                if is_removed.any()
                else self.edge_values
            ),
            split=None if self.split is None else self.split[keep_mask],
            recency=None if self.recency is None else self.recency[keep_mask],
            accepted=self.accepted[~isin_triples(self.accepted, removed_triples)],
            database_statistics=None,
        )

    def get_triples(self, *splits: str) -> Triples:
        """Return the triples of some splits, as ids with shape (n, 3).

        Args:
            *splits: One or more of "train", "valid" and "test". If the graph has no splits, all
                its triples are in "train".
        """
        split = np.zeros(len(self.triples), np.int8) if self.split is None else self.split
        mask = np.logical_or.reduce([split == SPLITS.index(name) for name in splits])
        return self.triples if mask.all() else self.triples.compress(mask, 0)

    @cached_property
    def entity_names(self) -> NameIndex:
        """The index that resolves an entity's name or label to its id."""
        return NameIndex("entity", self.entities, self.entity_labels)

    @cached_property
    def relation_names(self) -> NameIndex:
        """The index that resolves a relation's name or label to its id."""
        return NameIndex("relation", self.relations, self.relation_labels)

    def decode_triples(self, id_frame: pl.DataFrame) -> pl.DataFrame:
        """Convert ids to names.

        Args:
            id_frame: Integer columns head, relation and tail, and any others.

        Returns:
            The three columns as names, each followed by a `*_label` column if the graph has such
            labels, and then the other columns.
        """
        columns = []
        for column in TRIPLE_COLUMNS:
            names = self.relation_names if column == "relation" else self.entity_names
            text = names.id_series[id_frame[column]].alias(column)
            columns.append(text)
            if names.labels:
                labels = [names.labels.get(name) for name in text]
                columns.append(pl.Series(f"{column}_label", labels, pl.String))
        # `drop` would plan a query, which dominates the cost for a few rows.
        return pl.DataFrame(
            [*columns, *(series for series in id_frame if series.name not in TRIPLE_COLUMNS)]
        )

    def encode_triples(self, name_frame: pl.DataFrame) -> pl.DataFrame:
        """Convert names to ids: the inverse of `decode_triples`.

        Args:
            name_frame: String columns head, relation and tail, and any others.

        Returns:
            The same columns with int32 ids, without the rows that have an unknown name.
        """
        return name_frame.with_columns(
            _encode_names(pl.col("head", "tail"), self.entities),
            _encode_names(pl.col("relation"), self.relations),
        ).drop_nulls(TRIPLE_COLUMNS)

    @cached_property
    def statistics(self) -> Statistics:
        """The counts, the split sizes, and per-relation statistics of the training split."""
        if self.database_statistics is not None:
            return self.database_statistics
        sizes = [] if self.split is None else np.bincount(self.split).tolist()
        return Statistics(
            entities=len(self.entities),
            relations=len(self.relations),
            triples=len(self.triples),
            atpe=len(self.triples) / max(len(self.entities), 1),
            splits={name: size for name, size in zip(SPLITS, sizes, strict=False) if size},
            by_relation=compute_relation_statistics(self.get_triples("train"), self.relations),
        )

    def to_frame(self) -> pl.DataFrame:
        """Convert the triples to a data frame of names, as `from_frame` takes it.

        Returns:
            The columns head, relation and tail, and split, time and weight if the graph has them.
            A triple has a row for each of its rows in `edge_values`, or else one.
        """
        rows = self._decode_ids(self.get_edge_rows())
        if self.split is None:
            return rows
        return rows.with_columns(split=pl.Series(SPLITS)[rows["split"]])

    def to_pyg(self, *, hetero: bool = False) -> Any:
        """Convert the graph for PyTorch Geometric.

        Args:
            hetero: Whether to group the nodes and edges by the entities' `types`.

        Returns:
            A `Data` with `edge_index` and `edge_type`, or with `hetero` a `HeteroData`. Either has
            names, labels, a mask for each split and an edge for each row of `to_frame`. It has
            `edge_weight` and `time` if the graph has them, with NaN for a missing value. Dates and
            datetimes count `time_unit`s since 1970.
        """
        return build_hetero_data(self) if hetero else build_pyg_data(self)

    def to_networkx(self) -> Any:
        """Convert the graph for NetworkX.

        Returns:
            A `MultiDiGraph` whose nodes are entity names. It has an edge for each row of
            `to_frame`, with its `relation`, and any `split`, `time` and `weight`.
        """
        return build_networkx_graph(self)

    def __repr__(self) -> str:
        return (
            f"Graph({self.name!r}, {len(self.entities):,} entities, "
            f"{len(self.relations):,} relations, {len(self.triples):,} triples)"
        )


def isin_triples(triples: Triples, others: Triples) -> NDArray[np.bool_]:
    """Return a mask of the rows of `triples` that are also in `others`."""
    if not (len(triples) and len(others)):
        return np.zeros(len(triples), np.bool_)
    keys, other_keys = _compute_triple_keys(triples, others)
    other_keys.sort()
    return isin_sorted(keys, other_keys)


def isin_sorted(keys: NDArray[np.int64], sorted_keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Like `np.isin`, for `sorted_keys` that are already sorted."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, np.bool_)
    return np.asarray(sorted_keys.take(sorted_keys.searchsorted(keys), mode="clip") == keys)


def argsort_triples(triples: Triples) -> NDArray[np.int64]:
    """Return the indices that sort by head, relation and tail. Fast on nearly sorted input."""
    return np.argsort(_compute_triple_keys(triples)[0], kind="stable")


def _compute_triple_keys(*arrays: Triples) -> list[NDArray[np.int64]]:
    """Encode each triple as one integer, in an ordering that all `arrays` share."""
    shape = [1 + max(int(array[:, i].max(initial=0)) for array in arrays) for i in range(3)]
    return [np.ravel_multi_index(tuple(array.T), shape) for array in arrays]


def cast_to_categorical(frame: pl.DataFrame) -> pl.DataFrame:
    """Compact rows for `Graph.from_frame` to 13 bytes each, whatever the length of their names."""
    split = pl.col("split").fill_null("train") if "split" in frame.columns else pl.lit("train")
    codes = (pl.col(column).cast(dtype) for column, dtype in CATEGORICAL_DTYPES.items())
    return frame.with_columns(*codes, split=split.cast(pl.Enum(SPLITS)))


def _build_preview(triple_frame: pl.DataFrame, value_schema: pl.Schema) -> pl.DataFrame:
    """Copy the first rows of `triple_frame`, with their values in the types of `value_schema`."""
    rows = triple_frame.head(PREVIEW_ROW_COUNT)
    # A slice would keep the buffers of the whole frame alive.
    columns = [pl.Series(name, rows[name].to_list(), pl.String) for name in TRIPLE_COLUMNS]
    for name, dtype in value_schema.items():
        if name in VALUE_PARSERS:
            columns.append(
                pl.Series(name, VALUE_PARSERS[name](rows[name]).cast(dtype).to_list(), dtype)
            )
    return pl.DataFrame(columns)


def _encode_names(names: pl.Expr, vocabulary: Iterable[str]) -> pl.Expr:
    """Map each name to its index in `vocabulary`, or to null."""
    return names.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32)


def _select_labels(names: Iterable[str], labels: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `labels` whose keys are in `names`."""
    return {name: labels[name] for name in names if name in labels} if labels else {}
