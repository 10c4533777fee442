"""Counts what replacing a stored RDF graph by a source would remove."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from kgdb.db.catalog import GRAPHS
from kgdb.db.connection import Database
from kgdb.db.stores.imported.loading import count_graph_elements
from kgdb.db.stores.managed import RemovalCounts
from kgdb.db.stores.rdf import edit_detection, quad_queries
from kgdb.db.stores.rdf.diff import QuadDiffer
from kgdb.db.stores.rdf.importer import STORED_CONTEXT
from kgdb.db.stores.rdf.source_profile import (
    assign_token_names,
    build_placeholder_quads,
    profile_source,
)
from kgdb.formats.rdf.quads import IS_LINK, is_blank

if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import QuadReader


def count_rdf_removal(
    db: Database, reader: "QuadReader", name: str, *, keep_edits: bool
) -> RemovalCounts:
    """Compare a source with the graph `name` in bounded memory, as the import does.

    Any edit of a file changes the ids of its blank nodes, so only their net decrease counts.

    Args:
        db: The database.
        reader: The source's quads.
        name: The graph's name.
        keep_edits: As `QuadSource.keep_edits`.
    """
    if not (record := GRAPHS.read_record(db, name)):
        return RemovalCounts()
    counts = Counter(stored_triple_count=count_graph_elements(db, name)["facts"])
    blank_removed, blank_added = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory(prefix="kgdb-") as directory:
        profile = profile_source(reader, name, Path(directory))
        names = assign_token_names(profile, record)
        property_iris = {key: iri for iri, key in names.keys.items()}
        edited = (
            list(edit_detection.find_edited_keys(db, name, record, names)) if keep_edits else []
        )
        differ = QuadDiffer(db, name, names, replace=True, is_empty=False)
        for ids in quad_queries.iter_id_pages(db, name):
            profile.buffer.add(
                build_placeholder_quads(pl.Series(ids)).with_columns(context=pl.lit(STORED_CONTEXT))
            )
        is_only_stored = pl.col("context").eq_missing(STORED_CONTEXT).all().over("subject")
        for partition in profile.buffer.iter_partitions():
            subjects = partition["subject"].unique().to_list()
            nodes, values = quad_queries.read_resources(db, name, subjects, property_iris.get)
            literals, key = partition.filter(~IS_LINK).unique(), ["subject", "predicate"]
            absent = values.join(literals, key, "anti").remove(
                edit_detection.CHECKSUM_KEY.is_in(edited)
            )
            added_links, removed_links = differ.diff_links(partition)
            has_blank_node = is_blank("head") | is_blank("tail")
            blank_ids = partition.filter(is_blank("subject"), ~is_only_stored)["subject"].unique()
            removed_nodes = partition.filter(is_only_stored)
            counts.update(
                triple_count=len(removed_links),
                value_count=len(absent),
                stored_value_count=len(values),
                entity_count=len(removed_nodes),
            )
            blank_removed.update(
                triple_count=len(removed_links.filter(has_blank_node)),
                value_count=len(absent.filter(is_blank("subject"))),
                entity_count=len(removed_nodes.filter(is_blank("subject"))),
            )
            blank_added.update(
                triple_count=len(added_links.filter(has_blank_node)),
                value_count=len(literals.filter(is_blank("subject")).join(values, key, "anti")),
                entity_count=len(set(blank_ids).difference(nodes["subject"])),
            )
    return RemovalCounts(**counts - (blank_removed & blank_added))
