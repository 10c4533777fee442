"""Read a whole RDF source before anything is written, and assign Neo4j names to its IRIs."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from kgdb.db import layout, limits
from kgdb.db.connection import Database, Row
from kgdb.db.rdf_layout import get_namespaces
from kgdb.db.stores.rdf.spill_buffer import SpillBuffer
from kgdb.errors import InputError
from kgdb.formats.rdf.namespaces import OWL, PrefixMap
from kgdb.formats.rdf.quads import IS_LINK, IS_TYPE_ASSERTION, QUAD_SCHEMA, is_blank
from kgdb.utils import progress

if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import QuadReader, RdfDocument

# Neo4j Community has 65,536 relationship types for all graphs, and each label slows it a little.
MAX_PROPERTIES = 30_000
MAX_CLASS_LABELS = 2000


@dataclass
class SourceProfile:
    """The buffered quads of a source, and the predicates and classes that they use."""

    # The quads, and for each object of a link a row that has only a subject.
    buffer: SpillBuffer
    # The source's namespaces, by prefix.
    declared_prefixes: dict[str, str]
    # By id prefix, the documents that have blank nodes.
    blank_scopes: dict[str, "RdfDocument"]
    quad_count: int = 0
    # The predicates of links, and those of literals.
    relations: set[str] = field(default_factory=set)
    properties: set[str] = field(default_factory=set)
    # The properties of OWL restrictions, which are relations of the source's `Graph`.
    restricted_properties: set[str] = field(default_factory=set)
    # By class IRI.
    instance_counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class TokenNames:
    """The Neo4j names of a graph's IRIs, including those that earlier imports stored."""

    prefixes: PrefixMap
    # Relationship types, property keys and labels, by IRI.
    types: dict[str, str]
    keys: dict[str, str]
    labels: dict[str, str]

    def check_tokens(self, db: Database, graph: str) -> None:
        """Raise `InputError` if the database has no capacity for these names."""
        types, labels, keys = self.types.values(), self.labels.values(), self.keys.values()
        limits.check_tokens(db, graph, types=types, labels=labels, properties=keys)

    def to_record(self) -> Row:
        """Return the properties with which the graph's catalog record stores these names."""
        return {
            "is_rdf": True,
            "prefixes": sorted(self.prefixes.namespaces),
            "namespaces": [namespace for _, namespace in sorted(self.prefixes.namespaces.items())],
            "literal_keys": sorted(self.keys.values()),
            "class_labels": sorted(self.labels.values()),
        }


def build_placeholder_quads(subjects: pl.Series) -> pl.DataFrame:
    """Return placeholder quads that have only a subject, so that partitions include `subjects`."""
    return pl.concat([QUAD_SCHEMA.to_frame(), subjects.to_frame("subject")], how="diagonal")


def profile_source(reader: "QuadReader", graph: str, directory: Path) -> SourceProfile:
    """Read all quads into a `SpillBuffer`, and collect their predicates and classes.

    Args:
        reader: The source. IRIs that Neo4j cannot index are added to its rejections.
        graph: The graph's name, which counts towards the size of an index key.
        directory: An existing directory for the spill files.

    Raises:
        InputError: If the source is invalid, or has over `MAX_PROPERTIES` predicates.
    """
    profile = SourceProfile(
        SpillBuffer(directory, QUAD_SCHEMA), reader.prefixes, reader.blank_scopes
    )
    max_iri_bytes = layout.MAX_KEY_BYTES - len(graph.encode()) - len("bnode://")
    iris = [pl.col("subject"), pl.col("predicate"), pl.when(IS_LINK).then("object")]
    is_too_long = pl.any_horizontal(
        iri.str.len_bytes().fill_null(0) > max_iri_bytes for iri in iris
    )
    for quads in reader:
        if len(too_long := quads.filter(is_too_long)):
            message = (
                f"a triple about {too_long['subject'][0][:100]} has an IRI of over "
                f"{max(max_iri_bytes, 0):,} bytes, which Neo4j cannot index."
            )
            reader.rejections.reject("IRIs too long", reader.location, message, len(too_long))
            quads = quads.filter(~is_too_long)
        links = quads.filter(IS_LINK)
        profile.quad_count += len(quads)
        profile.relations.update(links["predicate"].unique())
        profile.properties.update(quads.filter(~IS_LINK)["predicate"].unique())
        restrictions = links.filter(~is_blank("object"), predicate=f"{OWL}onProperty")
        profile.restricted_properties.update(restrictions["object"].unique())
        classes = links.filter(IS_TYPE_ASSERTION, ~is_blank("object"))["object"].value_counts()
        profile.instance_counts.update(dict(classes.iter_rows()))
        if len(profile.relations) + len(profile.properties) > MAX_PROPERTIES:
            raise InputError(
                f"{reader.location} has over {MAX_PROPERTIES:,} properties, and Neo4j limits the "
                "number of their names. Nothing was written. Load a part of it."
            )
        profile.buffer.add(pl.concat([quads, build_placeholder_quads(links["object"].unique())]))
    return profile


def assign_token_names(profile: SourceProfile, record: Row) -> TokenNames:
    """Name the source's predicates and most frequent classes, keeping the names in `record`."""
    prefixes = PrefixMap(get_namespaces(record), profile.declared_prefixes)
    # Before the classes, so that properties get the prefixes that they have in a `Graph`.
    prefixes.bind_namespaces(profile.relations | profile.properties)
    prefixes.bind_namespaces(profile.restricted_properties)
    keys, labels = (
        {prefixes.expand_name(name): name for name in record.get(record_key, [])}
        for record_key in ("literal_keys", "class_labels")
    )
    new_classes = sorted(
        profile.instance_counts.keys() - labels,
        key=lambda iri: (-profile.instance_counts[iri], iri),
    )
    classes = new_classes[: MAX_CLASS_LABELS - len(labels)]
    if len(classes) < len(new_classes):
        progress.note(
            f"The {len(new_classes) - len(classes):,} rarest classes get no label. Their "
            "instances have rdf__type relationships, as all do."
        )
    prefixes.bind_namespaces(classes)
    return TokenNames(
        prefixes,
        types={iri: prefixes.get_stored_name(iri) for iri in profile.relations},
        keys=keys | {iri: prefixes.get_stored_name(iri) for iri in profile.properties},
        labels=labels | {iri: prefixes.get_stored_name(iri) for iri in classes},
    )
