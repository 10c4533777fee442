"""Compute the difference between a partition of an RDF source and the stored graph."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import polars as pl

from kgdb.db.connection import Database, Row
from kgdb.db.rdf_layout import EXACT_LITERALS
from kgdb.db.stores.rdf import edit_detection, quad_queries
from kgdb.db.stores.rdf import literals as rdf_literals
from kgdb.db.stores.rdf.source_profile import TokenNames
from kgdb.db.stores.rdf.spill_buffer import SpillBuffer
from kgdb.db.stores.readers import read_triples_by_head
from kgdb.formats.rdf.quads import IS_LINK, IS_TYPE_ASSERTION, QUAD_SCHEMA
from kgdb.sources.rdf_graph import select_labels

LINK_COLUMNS = ["head", "type", "tail", "context"]
NODE_ID_SCHEMA = pl.Schema({"subject": pl.String, "node": pl.Int64})


@dataclass(frozen=True)
class ResourceChanges:
    """The node writes that one partition requires."""

    # The columns `subject` and `node` (the internal id) of the resources that are already stored.
    existing: pl.DataFrame
    # The parameters of create-resources, update-resources and rename-entities.
    missing: dict[str, list[Any]]
    updates: list[Row]
    renamed: pl.DataFrame
    # The labels that the source gives its relations.
    relation_labels: dict[str, str]
    counts: Counter[str]
    # The checksums of the source's literals and labels, by checksum key.
    checksums: Counter[str]


def resolve_node_ids(links: pl.DataFrame, node_ids: SpillBuffer) -> pl.DataFrame:
    """Replace `head` and `tail` with the internal Neo4j ids in `node_ids`."""
    if links.is_empty():
        return links
    endpoints = node_ids.select_subjects(pl.concat([links["head"], links["tail"]]).unique())
    return links.with_columns(
        pl.col("head", "tail").replace_strict(endpoints["subject"], endpoints["node"])
    )


@dataclass(frozen=True)
class QuadDiffer:
    """Compare partitions of a source with a stored graph. Never writes.

    With `replace`, stored quads that the source lacks are to be removed.
    """

    db: Database
    graph: str
    token_names: TokenNames
    replace: bool
    # The graph has no stored nodes, so lookups are skipped.
    is_empty: bool
    # The checksum keys of user-edited properties and labels, whose values `replace` keeps.
    edited_keys: Collection[str] = ()
    # Previous ids of renamed blank nodes. The source has their graphs' quads under the new ids.
    renamed_ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))

    def diff_nodes(self, partition: pl.DataFrame) -> ResourceChanges:
        """Return the changes to the nodes, literals and labels of the subjects in `partition`."""
        ids = partition["subject"].unique().sort()
        iris = {key: iri for iri, key in self.token_names.keys.items()}
        existing, old = quad_queries.read_resources(
            self.db, self.graph, self._select_ids_to_query(ids), iris.get
        )
        new = partition.filter(~IS_LINK).unique()
        added = new.join(old, QUAD_SCHEMA.names(), "anti", nulls_equal=True)
        absent = old.unique().join(new, QUAD_SCHEMA.names(), "anti", nulls_equal=True)
        is_edited = edit_detection.CHECKSUM_KEY.is_in(list(self.edited_keys))
        is_kept = (is_edited | (not self.replace)) & ~self._is_in_renamed_graph()
        kept, dropped = absent.filter(is_kept), absent.remove(is_kept)
        expected = pl.concat([new, kept])

        changed = pl.concat([added, dropped]).select("subject", "predicate").unique()
        properties = self._encode_properties(expected.join(changed, "subject", "semi"))
        classes, names = self._select_class_labels(partition), select_labels(expected)
        labels = defaultdict(list)
        for subject, label in classes.iter_rows():
            labels[subject].append(label)
        missing = ids.to_frame().join(existing, "subject", "anti", maintain_order="left")
        missing = missing.join(names, "subject", "left", maintain_order="left")
        missing_ids = missing["subject"].to_list()
        renamed = existing.join(names, "subject", "left", suffix="_new").filter(
            pl.col("name").ne_missing(pl.col("name_new"))
        )
        return ResourceChanges(
            existing=existing.select("subject", "node"),
            missing={
                "id": missing_ids,
                "name": missing["name"].to_list(),
                "labels": [labels.get(id, []) for id in missing_ids],
                "properties": [properties.get(id, {}) for id in missing_ids],
            },
            updates=self._build_updates(existing, changed, properties, labels),
            renamed=renamed.select(id="subject", name="name_new"),
            relation_labels=dict(
                names.filter(pl.col("subject").is_in(list(self.token_names.types))).iter_rows()
            ),
            counts=Counter(
                entities=len(existing) + len(missing),
                written=len(added),
                removed=len(dropped),
                kept_values=len(kept) if self.replace else 0,
            ),
            checksums=edit_detection.compute_checksums(new, classes),
        )

    def diff_links(self, partition: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the relationships to create and those to remove, with `LINK_COLUMNS`."""
        types = pl.col("predicate").replace_strict(self.token_names.types, return_dtype=pl.String)
        asserted = partition.filter(IS_LINK, pl.col("predicate").is_not_null())
        new = asserted.select(head="subject", type=types, tail="object", context="context").unique()
        heads = (partition["subject"] if self.replace else new["head"]).unique()
        old = read_triples_by_head(self.db, self.graph, self._select_ids_to_query(heads))
        is_replaced = self._is_in_renamed_graph() | self.replace
        # The column `is_ours` is true for a relationship that kgdb wrote, false for a user's.
        managed = old.filter("is_ours", is_replaced).select(LINK_COLUMNS).unique()
        return (
            new.join(old, LINK_COLUMNS, "anti", nulls_equal=True),
            managed.join(new, LINK_COLUMNS, "anti", nulls_equal=True),
        )

    def _is_in_renamed_graph(self) -> pl.Expr:
        """Return an expression for whether a row's named graph is in `renamed_ids`."""
        return pl.col("context").is_in(self.renamed_ids.implode()).fill_null(False)

    def _select_ids_to_query(self, ids: pl.Series) -> list[str]:
        """Return `ids` as a list, or [] if the stored graph is empty and so has none of them."""
        return [] if self.is_empty else ids.to_list()

    def _encode_properties(self, literals: pl.DataFrame) -> dict[str, Row]:
        """Convert literal quads to Neo4j node properties, keyed by subject."""
        by_node: dict[str, Row] = defaultdict(dict)
        rows = literals.sort(QUAD_SCHEMA.names()).iter_rows()
        for (subject, predicate), group in groupby(rows, itemgetter(0, 1)):
            key, properties = self.token_names.keys[predicate], by_node[subject]
            properties[key], exact = rdf_literals.encode_literals(key, [row[2:] for row in group])
            if exact:
                properties.setdefault(EXACT_LITERALS, []).extend(exact)
        return by_node

    def _select_class_labels(self, partition: pl.DataFrame) -> pl.DataFrame:
        """Return the distinct `subject` and Neo4j `label` of the type assertions that have one."""
        label = pl.col("object").replace_strict(
            self.token_names.labels, default=None, return_dtype=pl.String
        )
        return (
            partition.filter(IS_TYPE_ASSERTION).select("subject", label=label).drop_nulls().unique()
        )

    def _build_updates(
        self,
        existing: pl.DataFrame,
        changed: pl.DataFrame,
        properties: dict[str, Row],
        labels: dict[str, list[str]],
    ) -> list[Row]:
        """Return a row for each `existing` node that must change.

        A row has the node's `id`, the `properties` to set (None removes one), and the labels to
        `add` and to `remove`. `changed` holds the (subject, predicate) pairs to rewrite.
        """
        keys: dict[str, list[str]] = defaultdict(list)
        for subject, predicate in changed.join(existing, "subject", "semi").iter_rows():
            keys[subject] += [self.token_names.keys[predicate], EXACT_LITERALS]
        removable = set(self.token_names.labels.values()) if self.replace else set()
        updates = []
        for id, stored_labels in existing.select("subject", "labels").iter_rows():
            expected = set(labels.get(id, ()))
            add = sorted(expected.difference(stored_labels))
            surplus = sorted(removable & set(stored_labels) - expected)
            remove = [
                label
                for label in surplus
                if edit_detection.get_checksum_key(id, label) not in self.edited_keys
            ]
            if add or remove or id in keys:
                values = {key: properties.get(id, {}).get(key) for key in keys.get(id, ())}
                updates.append({"id": id, "properties": values, "add": add, "remove": remove})
        return updates
