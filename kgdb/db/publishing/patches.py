"""Computes the difference between a model and its published version, if one transaction fits it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot, get_vector_slot
from kgdb.db.publishing import indexes, vectors
from kgdb.db.publishing.publication import Publication
from kgdb.db.stores.live.nodes import read_internal_ids
from kgdb.db.stores.targets import PublishTarget
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.utils import progress

# Limits on the size of the patch, which the server holds in memory as one transaction.
MAX_PATCH_FLOATS = 16_000_000
MAX_PATCH_LINKS = 200_000


@dataclass(frozen=True)
class VectorPatch:
    """The changes to the vectors in `slot`.

    Attributes:
        slot: The slot of the published vectors.
        entity_indices: The indices of the entities whose vectors must be written.
        stale_node_ids: The nodes whose vectors must be removed.
        unchanged_count: The number of vectors that stay as they are.
    """

    slot: VectorSlot
    entity_indices: list[int]
    stale_node_ids: list[int]
    unchanged_count: int


@dataclass(frozen=True)
class LinkPatch:
    """The changes to the published links.

    Attributes:
        added: The links to create.
        changed: The relationship id, as "number", and the new "properties" of each changed link.
        stale_relationship_ids: The links to remove.
        unchanged_count: The number of links that stay as they are.
    """

    added: pl.DataFrame
    changed: list[Row]
    stale_relationship_ids: list[int]
    unchanged_count: int


def compute_patches(
    db: Database, target: PublishTarget, record: Row, publication: Publication
) -> tuple[VectorPatch | None, LinkPatch | None]:
    """Compare `publication` with the published model of `record`, which may be empty.

    Returns:
        The patches of the vectors and of the links. None means that the part must be written in
        full, beside the old one.
    """
    is_same_kind = record.get("is_live") == target.get_model_properties()["is_live"]
    if record.get("graph") != publication.graph or not is_same_kind or "generation" not in record:
        return None, None
    table, links = publication.node_vectors, publication.links
    vector_patch = None if table is None else _diff_vectors(db, target, record, publication, table)
    link_patch = None if links is None else _diff_links(db, target, record, links)
    if link_patch and not (vector_patch or link_patch.unchanged_count):
        link_patch = None
    return vector_patch, link_patch


def _diff_vectors(
    db: Database,
    target: PublishTarget,
    record: Row,
    publication: Publication,
    table: NDArray[np.float32],
) -> VectorPatch | None:
    """Return the patch that turns the stored vectors into `table`, shape (entities, dim).

    Return None if they must be rewritten in full, as when the slot or its indexes do not match.
    """
    slot, dim = get_vector_slot(record), table.shape[1]
    index_settings = vectors.get_vector_properties(dim, publication.comparator)
    if slot is None or any(record.get(key) != value for key, value in index_settings.items()):
        return None
    required_indexes = {slot.index} if indexes.is_indexable(dim) else set()
    required_indexes |= {slot.id_index} if target.get_id_property(slot) else set()
    usable_indexes = {
        name for name, state in indexes.read_index_states(db).items() if state != "FAILED"
    }
    if required_indexes - (
        usable_indexes & {indexes.get_vector_index_name(record), record.get("id_index")}
    ):
        return None
    if slot != vectors.find_free_slot(db, publication.name, target):
        return None

    index_by_id = {id: index for index, id in enumerate(publication.entities)}
    node_ids, batch_size = read_internal_ids(db, [slot.label]), vectors.get_vector_batch_size(dim)
    is_unchanged, stale_node_ids = np.zeros(len(table), np.bool_), list[int]()
    cypher = render_query("read-vectors", **slot.identifiers)
    with progress.task("Comparing vectors", len(node_ids)) as task:
        for start in range(0, len(node_ids), batch_size):
            page = db.read(cypher, numbers=node_ids[start : start + batch_size])
            for node in page:
                index = index_by_id.get(node["id"])
                if index is None or not target.is_same_node(node["id"], node["number"]):
                    stale_node_ids.append(node["number"])
                else:
                    is_unchanged[index] = (node["vector"] or []) == table[index].tolist()
            # A retrained model shares no vector, which the first page shows.
            if not is_unchanged.any():
                return None
            task.advance(len(page))
    entity_indices = np.flatnonzero(~is_unchanged).tolist()
    if (len(entity_indices) + len(stale_node_ids)) * max(dim, 1) > MAX_PATCH_FLOATS:
        return None
    return VectorPatch(slot, entity_indices, stale_node_ids, int(is_unchanged.sum()))


def _diff_links(
    db: Database, target: PublishTarget, record: Row, links: pl.DataFrame
) -> LinkPatch | None:
    """Return the patch that turns the stored links into `links`.

    Return None if either side has more than `MAX_PATCH_LINKS` links.
    """
    if max(record["links"], len(links)) > MAX_PATCH_LINKS:
        return None
    unmatched = {tuple(link[key] for key in TRIPLE_COLUMNS): link for link in links.to_dicts()}
    changed, stale_ids, unchanged_count = list[Row](), list[int](), 0
    cypher = render_query("read-links")
    for row in db.read(cypher, model=record["name"], generation=record["generation"]):
        head, _, tail = triple = tuple(row["link"][key] for key in TRIPLE_COLUMNS)
        has_same_head = target.is_same_node(head, row["start"])
        has_same_tail = target.is_same_node(tail, row["end"])
        link = unmatched.pop(triple, None) if has_same_head and has_same_tail else None
        if link is None:
            stale_ids.append(row["number"])
        elif link == row["link"]:
            unchanged_count += 1
        else:
            properties = {key: value for key, value in link.items() if key not in TRIPLE_COLUMNS}
            changed.append({"number": row["number"], "properties": properties})
    added = pl.DataFrame(list(unmatched.values()), links.schema)
    return LinkPatch(added, changed, stale_ids, unchanged_count)
