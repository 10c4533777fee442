"""Writes and removes the entity vectors of a model."""

from collections.abc import Sequence

import numpy as np
from neo4j.vector import Vector
from numpy.typing import NDArray

from kgdb.db import batches
from kgdb.db.catalog import MODELS, read_index_names
from kgdb.db.connection import Database, QueryRunner, Row
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot, iterate_vector_slots
from kgdb.db.publishing.indexes import is_indexable
from kgdb.db.stores.targets import PublishTarget
from kgdb.utils import progress

FLOATS_PER_BATCH = 1_000_000
PACKED_VECTORS_SINCE = (2026, 8)
# The properties of a model node that refer to its vector slot.
SLOT_PROPERTIES = (
    *("vector_property", "vector_label", "vector_index", "filling_index"),
    *("id_property", "id_index"),
)


def get_similarity_function(comparator: str) -> str:
    """Return the vector index's similarity function that best approximates `comparator`."""
    return "cosine" if comparator == "dot" else "euclidean"


def get_vector_properties(dimensions: int, comparator: str) -> Row:
    """Return the `dimensions` and `similarity` properties of a model node and its vector index."""
    return {
        "dimensions": dimensions,
        "similarity": get_similarity_function(comparator) if dimensions else None,
    }


def find_free_slot(
    db: Database, model: str, target: PublishTarget, *, excluded_key: str | None = None
) -> VectorSlot:
    """Return the first vector slot that neither the user nor another model uses.

    Args:
        db: The database.
        model: The name of the model.
        target: The nodes that will store the vectors.
        excluded_key: The key of a slot to skip.
    """
    slot_owners = {
        key: name
        for name, record in MODELS.read_records(db).items()
        for key in record.get("slots", [])
    }
    indexes = read_index_names(db)

    def is_free(slot: VectorSlot) -> bool:
        """Return whether `slot` is not excluded, and used by neither the user nor another model."""
        if slot.key == excluded_key or slot_owners.get(slot.key, model) != model:
            return False
        if slot.key not in slot_owners and indexes & {slot.index, slot.id_index}:
            return False
        return not target.has_user_data(slot, is_claimed=slot.key in slot_owners)

    return next(filter(is_free, iterate_vector_slots(model)))


def get_vector_batch_size(dimensions: int) -> int:
    """Return how many vectors of `dimensions` floats one transaction writes."""
    return max(1, min(FLOATS_PER_BATCH // max(dimensions, 1), batches.ROWS_PER_BATCH))


def write_vectors(
    db: Database,
    slot: VectorSlot,
    target: PublishTarget,
    ids: Sequence[str],
    vectors: NDArray[np.float32],
    run: QueryRunner | None = None,
) -> int:
    """Write entity vectors to `slot`, skipping entities that are not in the database.

    Args:
        db: The database.
        slot: The destination property and label.
        target: Resolves entity ids to nodes.
        ids: The n entity ids.
        vectors: Shape (n, dimensions).
        run: Runs queries in an enclosing transaction. Without it, each batch is a transaction.

    Returns:
        The number of vectors written.
    """
    batch_size = get_vector_batch_size(vectors.shape[1])
    # Packed vectors halve the time. Community Edition still stores them as lists. Other editions
    # can store a VECTOR, which the queries do not expect, so only the local server gets them.
    can_pack = db.is_local and db.version >= PACKED_VECTORS_SINCE
    is_packed = can_pack and is_indexable(vectors.shape[1])
    float32_vectors = vectors.astype(np.float32, copy=False)
    with progress.task("Writing vectors", len(ids)) as task:

        def write_batch(batch: slice) -> int:
            """Write the vectors of `ids[batch]`, and return the number of nodes written."""
            values = [
                Vector.from_numpy(vector) if is_packed else vector.tolist() or None
                for vector in float32_vectors[batch]
            ]
            written_count = target.write_vectors(
                slot, ids[batch], values, "25" if is_packed else "5", run
            )
            task.advance(len(values))
            return written_count

        if run:
            return sum(
                write_batch(slice(start, start + batch_size))
                for start in range(0, len(ids), batch_size)
            )
        return batches.write_in_batches(write_batch, len(ids), batch_size)


def remove_vectors(db: Database, slot: VectorSlot) -> int:
    """Drop the indexes of `slot`, remove its vectors and return their count."""
    for index in (slot.index, slot.id_index):
        db.write(render_query("drop-index", name=index))
    cypher = render_query("remove-vectors", **slot.identifiers)
    return batches.delete_in_batches(db, cypher)["removed"]
