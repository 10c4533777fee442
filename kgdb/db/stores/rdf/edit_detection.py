"""Detect which properties and labels of a stored RDF graph a user has edited.

Literals and labels do not record their writer. So the graph's record keeps a checksum of each
name's values in the last source. If the stored values match it, kgdb wrote them all.
"""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from kgdb.db.connection import Database, Row
from kgdb.db.stores.rdf import quad_queries as rdf_stored
from kgdb.db.stores.rdf.source_profile import TokenNames
from kgdb.formats.rdf.namespaces import BLANK_PREFIX
from kgdb.formats.rdf.quads import QUAD_SCHEMA

RECORD_KEY = "checksums"
# Blank nodes have separate checksums, so that an edit elsewhere retains no outdated blank node.
_SCOPE = (
    pl.when(pl.col("subject").str.starts_with(BLANK_PREFIX))
    .then(pl.lit(BLANK_PREFIX))
    .otherwise(pl.lit(""))
)
CHECKSUM_KEY = _SCOPE + pl.col("predicate")


def get_checksum_key(subject: str, name: str) -> str:
    """Return the checksum key of a subject's property or label, as `CHECKSUM_KEY` does."""
    return BLANK_PREFIX + name if subject.startswith(BLANK_PREFIX) else name


def compute_checksums(literals: pl.DataFrame, labels: pl.DataFrame) -> Counter[str]:
    """Sum row hashes by checksum key. The checksums of partitions add up to those of the graph.

    Another version of polars may hash differently, and then every key counts as edited.

    Args:
        literals: Distinct quads.
        labels: Distinct rows of `subject` and `label`.
    """
    rows = pl.concat([literals, labels.rename({"label": "predicate"})], how="diagonal")
    row_hash = (pl.struct(QUAD_SCHEMA.names()).hash() % 2**31).cast(pl.Int64) + 1
    return Counter(dict(rows.group_by(CHECKSUM_KEY.alias("kind")).agg(row_hash.sum()).iter_rows()))


def encode_checksums(totals: Mapping[str, int]) -> Row:
    """Return the catalog record's property for the checksums `totals`."""
    return {RECORD_KEY: [f"{name} {total}" for name, total in sorted(totals.items())]}


def find_edited_keys(db: Database, graph: str, record: Row, naming: TokenNames) -> set[str]:
    """Return the checksum keys whose stored values differ from those of the last import."""
    iris = {key: iri for iri, key in naming.keys.items()}
    classes, stored = list(naming.labels.values()), Counter[str]()
    for ids in rdf_stored.iter_id_pages(db, graph):
        resources, literals = rdf_stored.read_resources(db, graph, ids, iris.get)
        labels = resources.select("subject", label="labels").explode("label")
        stored += compute_checksums(
            literals.unique(), labels.filter(pl.col("label").is_in(classes))
        )
    changed = set(encode_checksums(stored)[RECORD_KEY]).difference(record.get(RECORD_KEY, []))
    return {entry.rpartition(" ")[0] for entry in changed}
