"""The log of a model's updates, which `publish` replays on each stored graph."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import polars as pl

from kgdb.graph.core import TRIPLE_COLUMNS, Graph, isin_triples
from kgdb.graph.edge_values import find_changed_occurrences, format_times, parse_times
from kgdb.graph.id_mapping import IdMapping
from kgdb.graph.operations import ensure_origin, get_named_triples, select_contained_triples
from kgdb.graph.triple_digests import TripleDigests

NAMED_TRIPLE_SCHEMA = pl.Schema(dict.fromkeys(TRIPLE_COLUMNS, pl.String()))
OCCURRENCE_KEY_SCHEMA = pl.Schema({**NAMED_TRIPLE_SCHEMA, "time": pl.String()})
IN_MEMORY_UPDATE_ORIGIN = "an update from memory"
# The sorted ids of the changes that a model has been published with. None for a model that was
# saved before this was recorded.
type PublishedIds = list[str] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Change:
    """The triples that one update added and removed. The field names are keys of saved models.

    Links that reviewers accepted are in neither set.

    Attributes:
        id: A unique id. A stored graph lists the applied ids, so that none is applied twice.
        origin: The origin of the update's source.
        origin_before: The origin of the model's graph before the update. That of an unnamed
            in-memory graph depends on its triples.
        added: Columns head, relation and tail, as names. `prune_changes` drops the rows that a
            later update removed.
        forgotten: The removed triples, as digests, so that the model keeps none of their names.
        revalued: For the triples that the update neither added nor removed, each time at which
            their occurrences or weights changed. Columns head, relation, tail and time, as text.
    """

    id: str
    origin: str
    origin_before: str
    added: pl.DataFrame
    forgotten: TripleDigests
    revalued: pl.DataFrame = field(default_factory=OCCURRENCE_KEY_SCHEMA.to_frame)

    @classmethod
    def from_graphs(cls, old: Graph, new: Graph, origin: str, salt: str = "") -> Self:
        """Return the change from `old` to `new`, made by an update from `origin`.

        `salt` defaults to the change's id. A model's changes share that of the first, so that a
        search for their triples hashes each name once.
        """

        def subtract(graph: Graph, other: Graph) -> pl.DataFrame:
            other_triples = IdMapping.from_graphs(other, graph).map_triples(other.triples)
            difference = graph.triples[~isin_triples(graph.triples, other_triples)]
            return get_named_triples(graph, difference[~isin_triples(difference, graph.accepted)])

        id, revalued = uuid.uuid4().hex, find_revalued_occurrences(old, new)
        return cls(
            id=id,
            origin=origin or IN_MEMORY_UPDATE_ORIGIN,
            origin_before=ensure_origin(old).origin,
            added=subtract(new, old),
            forgotten=TripleDigests.from_triples(subtract(old, new), salt or id),
            revalued=revalued.with_columns(format_times(revalued["time"])),
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any], salt: str) -> Self:
        """Invert `to_dict`. Removed triples that `fields` lists by name are hashed with `salt`."""
        stored = fields["forgotten"]
        if "salts" in stored:
            forgotten = TripleDigests(**{key: frozenset(values) for key, values in stored.items()})
        else:
            forgotten = TripleDigests.from_triples(pl.DataFrame(stored, NAMED_TRIPLE_SCHEMA), salt)
        added = pl.DataFrame(fields["added"], NAMED_TRIPLE_SCHEMA)
        revalued = pl.DataFrame(fields.get("revalued"), OCCURRENCE_KEY_SCHEMA)
        return cls(**{**fields, "added": added, "forgotten": forgotten, "revalued": revalued})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields in a JSON-serializable form."""
        digests = {key: sorted(values) for key, values in vars(self.forgotten).items()}
        # A reader that expects names rejects digests, but still opens a model without removals.
        forgotten = digests if self.forgotten else {column: [] for column in TRIPLE_COLUMNS}
        fields = vars(self) | {"added": self.added.to_dict(as_series=False), "forgotten": forgotten}
        fields["revalued"] = self.revalued.to_dict(as_series=False)
        if self.revalued.is_empty():
            del fields["revalued"]
        return fields


def get_net_changes(graph: Graph, changes: Sequence[Change]) -> tuple[pl.DataFrame, TripleDigests]:
    """Return the added and the removed triples that no later update of `graph` reverted."""
    added = list_added_triples(changes).select(TRIPLE_COLUMNS).unique(maintain_order=True)
    removed = TripleDigests.from_union(change.forgotten for change in changes)
    return select_contained_triples(graph, added), removed.subtract(graph)


def list_added_triples(changes: Sequence[Change]) -> pl.DataFrame:
    """Return the additions of pruned `changes`, as columns head, relation, tail and origin."""
    tables = [(NAMED_TRIPLE_SCHEMA.to_frame(), "")]
    tables += [(change.added, change.origin) for change in changes]
    return pl.concat(triples.with_columns(origin=pl.lit(origin)) for triples, origin in tables)


def find_revalued_occurrences(old: Graph, new: Graph) -> pl.DataFrame:
    """Return the triples of both graphs whose values differ, with each time at which they do."""
    changed = find_changed_occurrences(old.get_named_edge_values(), new.get_named_edge_values())
    return _select_contained_rows(new, _select_contained_rows(old, changed))


def list_revalued_occurrences(changes: Sequence[Change]) -> pl.DataFrame:
    """Return the distinct `revalued` rows of `changes`, with parsed times."""
    rows = pl.concat([OCCURRENCE_KEY_SCHEMA.to_frame(), *(change.revalued for change in changes)])
    return rows.with_columns(parse_times(rows["time"])).unique(maintain_order=True)


def prune_changes(graph: Graph, changes: Sequence[Change]) -> tuple[Change, ...]:
    """Drop the listed triples that `graph` lacks, since their names may have been forgotten."""
    return tuple(
        replace(
            change,
            added=select_contained_triples(graph, change.added),
            revalued=_select_contained_rows(graph, change.revalued),
        )
        for change in changes
    )


def _select_contained_rows(graph: Graph, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` whose named triple is in `graph`, with all their columns."""
    if rows.is_empty():
        return rows
    contained = select_contained_triples(graph, rows.select(TRIPLE_COLUMNS))
    return rows.join(contained, TRIPLE_COLUMNS, "semi", maintain_order="left")


def add_published_ids(
    changes: Sequence[Change], published_ids: PublishedIds, applied_ids: Sequence[str]
) -> PublishedIds:
    """Return a model's `published_ids` after a stored graph has applied `applied_ids`.

    A model without this record gets one only if its files may list removed triples by name, so
    that they are rewritten.
    """
    if published_ids is None and not any(change.forgotten for change in changes):
        return None
    known_ids = {change.id for change in changes}
    return sorted(known_ids.intersection([*(published_ids or ()), *applied_ids]))
