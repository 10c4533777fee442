"""The indexes of a model's vectors and entity ids.

Neo4j takes far longer to index vectors than to store them, so a large index is populated in the
background. Until it is online, the model node names it in `filling_index` instead of
`vector_index`, and queries scan.
"""

from contextlib import suppress
from typing import Any

from kgdb.db.catalog import MODELS
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.layout import VectorSlot
from kgdb.errors import DatabaseError
from kgdb.utils import progress

MAX_DIMENSIONS = 4096
MAX_AWAITED_VECTORS = 50_000
QUANTIZATION_TYPES_SINCE = (2026, 6)
# The text that identifies a query that uses the vector index.
VECTOR_INDEX_EXPRESSION = "m.vector_index"


def is_indexable(dimensions: int) -> bool:
    """Return whether Neo4j can index vectors with `dimensions` components."""
    return 0 < dimensions <= MAX_DIMENSIONS


def get_index_properties(index: str | None, vector_count: int) -> Row:
    """Return a model node's `vector_index` and `filling_index` properties for a new `index`."""
    is_awaited = vector_count <= MAX_AWAITED_VECTORS
    return {
        "vector_index": index if is_awaited else None,
        "filling_index": None if is_awaited else index,
    }


def get_vector_index_name(model: Row) -> str | None:
    """Return the name of a model's vector index, whether online or still populating."""
    return model.get("vector_index") or model.get("filling_index")


def read_index_states(db: Database) -> dict[str, str]:
    """Return each index's state by name: ONLINE, POPULATING or FAILED."""
    return {row["name"]: row["state"] for row in db.read(render_query("indexes"))}


def create_vector_index(
    db: Database, slot: VectorSlot, vector_count: int, dimensions: int, similarity_function: str
) -> str | None:
    """Create the vector index of `slot`.

    Args:
        db: The database.
        slot: The property and label to index.
        vector_count: Up to `MAX_AWAITED_VECTORS`, the call waits until the index is online.
        dimensions: The length of each vector.
        similarity_function: "cosine" or "euclidean".

    Returns:
        The index name, or None if `dimensions` exceeds `MAX_DIMENSIONS`.
    """
    if dimensions > MAX_DIMENSIONS:
        progress.note(
            f"Neo4j indexes vectors of up to {MAX_DIMENSIONS:,} dimensions, and these have "
            f"{dimensions:,}. They have no index, so `similar` scans them."
        )
        return None
    settings: dict[str, Any] = {
        "vector.dimensions": dimensions,
        "vector.similarity_function": similarity_function,
    }
    # The default differs by version, and from 2026.08 keeps one bit per component.
    if db.version >= QUANTIZATION_TYPES_SINCE:
        settings["vector.quantization.type"] = "none"
    else:
        settings["vector.quantization.enabled"] = False
    with progress.task("Indexing vectors"):
        cypher = render_query("create-vector-index", name=slot.index, **slot.identifiers)
        db.write(cypher, settings=settings)
        if vector_count <= MAX_AWAITED_VECTORS:
            db.write(render_query("await-index"), name=slot.index)
        else:
            progress.note(
                f"Neo4j fills the index {slot.index} in the background. Until then `similar` and "
                "`live-completion` scan the vectors. `kgdb query models` shows when it is in use."
            )
    return slot.index


def create_id_index(db: Database, slot: VectorSlot) -> None:
    """Create the full-text index of the entity ids in `slot`, and wait until it is online."""
    db.write(render_query("create-id-index", name=slot.id_index, **slot.identifiers))
    db.write(render_query("await-index"), name=slot.id_index)


def activate_online_indexes(db: Database) -> None:
    """Set `vector_index` on each model whose `filling_index` has come online."""
    for model in MODELS.read_records(db).values():
        if (index := model.get("filling_index")) and read_index_states(db).get(index) == "ONLINE":
            # For a user without write access, queries keep scanning.
            with suppress(DatabaseError):
                cypher = render_query("use-filled-index")
                db.write(cypher, model=model["name"], attempt=model["last_generation"])
