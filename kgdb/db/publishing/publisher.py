"""Publishes a model atomically: readers see either all of the old version or all of the new one.

A new generation is written beside the active one, one transaction activates it, and the old one is
removed. If little has changed, that transaction instead applies a patch to the active generation.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.db import batches, limits
from kgdb.db.catalog import MODELS, READY
from kgdb.db.connection import ContentionError, Database, QueryRunner, Row, restart_after_failover
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot, get_vector_slot
from kgdb.db.publishing import concept_balls, indexes, vectors
from kgdb.db.publishing.patches import LinkPatch, VectorPatch, compute_patches
from kgdb.db.publishing.publication import Publication
from kgdb.db.publishing.unpublishing import remove_inactive_data
from kgdb.db.stores.base import GraphStore
from kgdb.db.stores.factory import open_store_for_model
from kgdb.db.stores.targets import PublishTarget
from kgdb.errors import InputError
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress

STORED_LINK_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(TRIPLE_COLUMNS, pl.String()),
        **dict.fromkeys(["score", "probability"], pl.Float64()),
        "rank": pl.Int64(),
        "evidence": pl.String(),
        "evidence_path": pl.List(pl.String),
    }
)
RELATION_COLUMNS = ["relation", "tph", "hpt", "category", "vector", "inverse_vector"]
OPTIONAL_RELATION_COLUMNS = pl.selectors.by_name("reverse", "method", require_all=False)
RELATIONS_PER_BATCH = 500
# The vector properties in the record of a model that has no vectors.
NO_VECTOR_PROPERTIES: Row = {
    "vectors": 0,
    **dict.fromkeys([*vectors.SLOT_PROPERTIES, "dimensions", "similarity"]),
}


@dataclass(frozen=True, kw_only=True)
class PublishReport:
    """What `publish` wrote, or would write.

    Attributes:
        name: The model's name.
        graph: The graph's name.
        written: False for a preview.
        replaces: Whether a model of that name was published before.
        generation: The active generation afterwards.
        vectors: The number of vectors in the database afterwards.
        vectors_written: The number of those that were written.
        vectors_unchanged: The number of those that were already stored.
        links: The number of links in the database afterwards.
        links_written: The number of those that were written.
        links_unchanged: The number of those that were already stored.
        relations: The number of relations.
        concepts: The number of concept balls.
        skipped_vectors: The number of vectors whose entity has no node.
        skipped_links: The number of links whose head or tail has no node.
        vector_property: The node property that holds the vector.
        vector_label: The label of the nodes that have a vector.
        id_property: On the user's own nodes, the property that holds the entity id.
        vector_index: The name of the vector index, which may still be populating. None also if
            the vectors have too many dimensions for an index.
        id_index: The name of the index of `id_property`.
    """

    name: str
    graph: str
    written: bool
    replaces: bool
    generation: int
    vectors: int
    vectors_written: int
    vectors_unchanged: int
    links: int
    links_written: int
    links_unchanged: int
    relations: int
    concepts: int
    skipped_vectors: int
    skipped_links: int
    vector_property: str | None
    vector_label: str | None
    id_property: str | None
    vector_index: str | None
    id_index: str | None


def preview_publish(
    db: Database, publication: Publication, *, will_load: bool = False
) -> PublishReport:
    """Report what `publish` would write, without writing.

    Args:
        db: The database.
        publication: The model.
        will_load: Assume that the graph is loaded first, so that every entity has a node.
    """
    store = open_store_for_model(db, publication.graph, publication.locator)
    _validate_publication(store, publication)
    if not will_load:
        store.check_ready()
    target = store.open_target(publication.name, publication.entities)
    publication = _prepare_links(store, publication)
    entities, table = set(publication.entities), publication.node_vectors
    existing_ids = list(entities if will_load else entities.intersection(target.get_entity_ids()))
    properties, link_count = NO_VECTOR_PROPERTIES, 0
    if table is not None:
        slot = vectors.find_free_slot(db, publication.name, target)
        index = slot.index if indexes.is_indexable(table.shape[1]) else None
        properties = _get_vector_properties(target, publication, slot, len(existing_ids), index)
    if publication.links is not None:
        has_node = pl.col("head", "tail").is_in(pl.Series(existing_ids, dtype=pl.String).implode())
        link_count = len(publication.links.filter(pl.all_horizontal(has_node)))
    old_record = MODELS.read_record(db, publication.name)
    vector_patch, link_patch = compute_patches(db, target, old_record, publication)
    generation = old_record["generation"] if link_patch else _get_next_generation(old_record)
    record = properties | {"links": link_count, "generation": generation}
    return _build_report(publication, old_record, record, vector_patch, link_patch, written=False)


@restart_after_failover
def publish(db: Database, publication: Publication) -> PublishReport:
    """Write a model onto the nodes of its graph, and replace any model of the same name.

    Links that have been reviewed, and whatever belongs to an entity without a node, are skipped.

    Raises:
        InputError: If the graph is missing, or `publication` is invalid or exceeds a limit.
        DatabaseError: If the graph is incomplete.
    """
    store = open_store_for_model(db, publication.graph, publication.locator)
    _validate_publication(store, publication)
    target = store.open_target(publication.name, publication.entities)
    with db.acquire_writer_lock():
        store.check_ready()
        publication = _prepare_links(store, publication)
        found_patches = compute_patches(
            db, target, MODELS.read_record(db, publication.name), publication
        )
        if any(found_patches):
            # The patch is one transaction, which locks or a memory limit may keep from committing.
            # A full write needs only small transactions, and its activation is atomic too.
            with suppress(ContentionError):
                return _write_generation(db, target, publication, *found_patches)
        return _write_generation(db, target, publication, None, None)


def _write_generation(
    db: Database,
    target: PublishTarget,
    publication: Publication,
    vector_patch: VectorPatch | None,
    link_patch: LinkPatch | None,
) -> PublishReport:
    """Stage the parts that have no patch, activate them with the patches, and clean up."""
    name, old_record = publication.name, MODELS.read_record(db, publication.name)
    generation = _get_next_generation(old_record)
    graph = old_record["graph"] if "generation" in old_record else publication.graph
    record = MODELS.update_record(
        db, name, state="publishing", last_generation=generation, graph=graph
    )
    if old_record.get("state", READY) != READY:
        remove_inactive_data(db, record)

    _write_relations(db, publication, generation)
    properties = _get_model_properties(publication) | target.get_model_properties()
    properties |= {
        "generation": generation,
        "concepts": concept_balls.write_concept_balls(db, publication, generation),
    }
    links = link_patch.added if link_patch else publication.links
    with progress.task("Writing links"):
        properties["links"] = 0 if links is None else target.write_links(links, name, generation)
    if link_patch:
        properties["links"] += link_patch.unchanged_count + len(link_patch.changed)
        properties["generation"] = old_record["generation"]
    final_slot = None
    if not vector_patch:
        vector_properties, final_slot = _stage_vectors(
            db, target, publication, get_vector_slot(old_record)
        )
        properties |= vector_properties

    def activate_generation(run: QueryRunner) -> Row:
        """Apply the patches and update the model's record in `run`. Return the new record."""
        if link_patch:
            run(
                render_query("merge-generation"),
                model=name,
                seen=old_record["generation"],
                staged=generation,
                stale=link_patch.stale_relationship_ids,
                changed=link_patch.changed,
            )
        counts = _patch_vectors(db, run, target, publication, vector_patch) if vector_patch else {}
        return MODELS.update_record(db, name, run, **properties, **counts)

    record = db.run_transaction(activate_generation, writes=True)
    if old_record:
        remove_inactive_data(db, record)
    if final_slot is not None:
        vector_properties = _write_vectors(db, target, publication, final_slot, with_index=True)
        remove_inactive_data(db, MODELS.update_record(db, name, **vector_properties))
    record = MODELS.update_record(db, name, state=READY)
    return _build_report(publication, old_record, record, vector_patch, link_patch, written=True)


def _get_next_generation(record: Row) -> int:
    """Return a generation number above every one that the model of `record` has used.

    Skip the generations of interrupted attempts, parts of which may still be stored.
    """
    return int(record.get("last_generation", 0)) + 1


def _prepare_links(store: GraphStore, publication: Publication) -> Publication:
    """Cast the links to `STORED_LINK_SCHEMA`, and drop those that have been reviewed."""
    if publication.links is None:
        return publication
    links = pl.concat([STORED_LINK_SCHEMA.to_frame(), publication.links], how="diagonal_relaxed")
    links = links.select(STORED_LINK_SCHEMA.names()).cast(STORED_LINK_SCHEMA)
    links = links.join(store.read_reviews(), TRIPLE_COLUMNS, "anti", maintain_order="left")
    # NaN would sort above every probability.
    return replace(publication, links=links.with_columns(pl.col("probability").fill_nan(None)))


def _build_report(
    publication: Publication,
    old_record: Row,
    record: Row,
    vector_patch: VectorPatch | None,
    link_patch: LinkPatch | None,
    *,
    written: bool,
) -> PublishReport:
    """Build the counts of written, unchanged and skipped items from `record` and the patches."""
    vector_count = 0 if publication.vectors is None else len(publication.vectors)
    unchanged_vector_count = vector_patch.unchanged_count if vector_patch and vector_count else 0
    unchanged_link_count = link_patch.unchanged_count if link_patch else 0
    return PublishReport(
        name=publication.name,
        graph=publication.graph,
        written=written,
        replaces="generation" in old_record,
        generation=record["generation"],
        vectors=record["vectors"],
        vectors_written=record["vectors"] - unchanged_vector_count,
        vectors_unchanged=unchanged_vector_count,
        links=record["links"],
        links_written=record["links"] - unchanged_link_count,
        links_unchanged=unchanged_link_count,
        relations=len(publication.relations),
        concepts=0 if publication.concepts is None else len(publication.concepts),
        skipped_vectors=vector_count - record["vectors"],
        skipped_links=0 if publication.links is None else len(publication.links) - record["links"],
        vector_property=record.get("vector_property"),
        vector_label=record.get("vector_label"),
        id_property=record.get("id_property"),
        vector_index=indexes.get_vector_index_name(record),
        id_index=record.get("id_index"),
    )


def _validate_publication(store: GraphStore, publication: Publication) -> None:
    """Raise `InputError` if the name, entity ids, vectors or concept balls cannot be stored."""
    limits.check_model(store.db, publication.name)
    if publication.node_vectors is not None:
        store.check_entity_ids(publication.entities)
    if publication.vectors is not None:
        _validate_vectors(publication, publication.vectors)
    concept_balls.validate_concept_balls(publication)


def _validate_vectors(publication: Publication, table: NDArray[np.float32]) -> None:
    """Raise `InputError` unless `table` is finite and has shape (entities, dim), dim > 0."""
    if table.ndim != 2 or len(table) != len(publication.entities) or not table.shape[1]:
        raise InputError(
            f"The model {publication.name!r} has {len(publication.entities):,} entities and "
            f"vectors of shape {table.shape}. Train it again."
        )
    if not np.isfinite(table).all():
        raise InputError(
            f"The model {publication.name!r} has vectors that are not finite. Train it again."
        )


def _get_model_properties(publication: Publication) -> Row:
    """Return the record properties that describe the model: graph, scoring, settings, metrics."""
    return {
        "graph": publication.graph,
        "model": publication.model,
        "comparator": publication.comparator,
        "operator": "none" if publication.vectors is None else publication.operator,
        "squared": publication.squared,
        "settings": _encode_json(publication.settings),
        "metrics": _encode_json(publication.metrics),
        "probability_note": publication.probability_note,
    }


def _encode_json(values: Mapping[str, Any]) -> str:
    """Encode a map as text, because a Neo4j property cannot hold one."""

    def convert_value(value: object) -> object:
        """Convert a NumPy value to Python numbers, and any other non-JSON value to a string."""
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    return json.dumps(dict(values), default=convert_value)


def _write_relations(db: Database, publication: Publication, generation: int) -> None:
    """Create a node for each of `publication.relations` under `generation`."""
    batches.write_rows(
        db,
        render_query("create-model-relations"),
        "relations",
        publication.relations.select(*RELATION_COLUMNS, OPTIONAL_RELATION_COLUMNS).to_dicts(),
        RELATIONS_PER_BATCH,
        model=publication.name,
        generation=generation,
    )


def _patch_vectors(
    db: Database,
    run: QueryRunner,
    target: PublishTarget,
    publication: Publication,
    patch: VectorPatch,
) -> Row:
    """Apply `patch` in the transaction `run`, and return the record's new vector count."""
    table = publication.node_vectors
    assert table is not None
    run(render_query("remove-some-vectors", **patch.slot.identifiers), numbers=patch.stale_node_ids)
    ids = [publication.entities[index] for index in patch.entity_indices]
    written_count = vectors.write_vectors(
        db, patch.slot, target, ids, table[patch.entity_indices], run
    )
    return {} if publication.vectors is None else {"vectors": patch.unchanged_count + written_count}


def _stage_vectors(
    db: Database, target: PublishTarget, publication: Publication, active_slot: VectorSlot | None
) -> tuple[Row, VectorSlot | None]:
    """Write the vectors to a slot that no query reads.

    Users' own queries name the property and the index, so those must not vary by generation. If
    the old vectors occupy the preferred slot, the new ones go to a temporary slot with no index.

    Returns:
        The record's vector properties, and the slot to move to after activation, if any.
    """
    if publication.node_vectors is None:
        return NO_VECTOR_PROPERTIES, None
    preferred_slot = vectors.find_free_slot(db, publication.name, target)
    if preferred_slot != active_slot:
        return _write_vectors(db, target, publication, preferred_slot, with_index=True), None
    temporary_slot = vectors.find_free_slot(
        db, publication.name, target, excluded_key=preferred_slot.key
    )
    return _write_vectors(db, target, publication, temporary_slot, with_index=False), preferred_slot


def _write_vectors(
    db: Database,
    target: PublishTarget,
    publication: Publication,
    slot: VectorSlot,
    *,
    with_index: bool,
) -> Row:
    """Fill `slot`, and return the properties with which the model's record points to it.

    With `with_index`, also create a vector index, unless the vectors have dimension 0.
    """
    name, table = publication.name, publication.node_vectors
    assert table is not None
    dim, index = table.shape[1], None
    index_settings = vectors.get_vector_properties(dim, publication.comparator)
    # The slot is claimed first, so that whatever an interruption leaves in it can be found.
    MODELS.update_record(db, name, slots=[*MODELS.read_record(db, name).get("slots", []), slot.key])
    node_count = vectors.write_vectors(db, slot, target, publication.entities, table)
    if with_index and dim:
        similarity = index_settings["similarity"]
        index = indexes.create_vector_index(db, slot, node_count, dim, similarity)
    if target.get_id_property(slot):
        indexes.create_id_index(db, slot)
    return _get_vector_properties(target, publication, slot, node_count, index) | index_settings


def _get_vector_properties(
    target: PublishTarget,
    publication: Publication,
    slot: VectorSlot,
    node_count: int,
    index: str | None,
) -> Row:
    """Return the record properties that name `slot`, its indexes and its vector count."""
    has_vectors, id_property = publication.vectors is not None, target.get_id_property(slot)
    return {
        "vectors": node_count if has_vectors else 0,
        "vector_property": slot.key if has_vectors else None,
        "vector_label": slot.label,
        **indexes.get_index_properties(index, node_count),
        "id_property": id_property,
        "id_index": id_property and slot.id_index,
    }
