"""Removes what publishing wrote: a whole model, or its inactive generations."""

from collections import Counter
from dataclasses import dataclass

from kgdb.db import batches, layout
from kgdb.db.catalog import MODELS
from kgdb.db.connection import Database, Row, restart_after_failover
from kgdb.db.cypher import render_query
from kgdb.db.publishing import vectors
from kgdb.utils import progress


@dataclass(frozen=True, kw_only=True)
class UnpublishReport:
    """What `unpublish` removed.

    Attributes:
        name: The model's name.
        vectors: The number of removed vectors.
        links: The number of removed links.
        kept: The number of links that remain because the user has added properties to them.
    """

    name: str
    vectors: int
    links: int
    kept: int


@restart_after_failover
def unpublish(db: Database, name: str) -> UnpublishReport:
    """Remove the vectors, links, indexes and record of the model `name`.

    Raises:
        InputError: If `db` has no such model.
    """
    with db.acquire_writer_lock():
        return remove_model(db, MODELS.select_record(db, name))


def remove_model(db: Database, record: Row) -> UnpublishReport:
    """Deactivate the model of `record`, and then remove it. The caller holds the write lock."""
    pointers = dict.fromkeys(["generation", *vectors.SLOT_PROPERTIES])
    counts = dict.fromkeys(["links", "vectors", "concepts"], 0)
    record = MODELS.update_record(db, record["name"], state="unpublishing", **counts, **pointers)
    with progress.task(f"Unpublishing {record['name']}"):
        report = remove_inactive_data(db, record)
    MODELS.remove_record(db, record["name"])
    return report


def remove_inactive_data(db: Database, record: Row) -> UnpublishReport:
    """Remove the generations and vector slots of a model that its `record` does not point to."""
    name, active_slot = record["name"], layout.get_vector_slot(record)
    parameters = {"model": name, "keep": record.get("generation", 0)}
    link_counts = _remove_links(db, parameters)
    batches.delete_in_batches(db, render_query("remove-model-parts"), **parameters)
    slots = map(layout.VectorSlot, record.get("slots", []))
    vector_count = sum(vectors.remove_vectors(db, slot) for slot in slots if slot != active_slot)
    MODELS.update_record(db, name, slots=[active_slot.key] if active_slot else [])
    return UnpublishReport(
        name=name, vectors=vector_count, links=link_counts["removed"], kept=link_counts["kept"]
    )


def _remove_links(db: Database, parameters: Row) -> Counter[str]:
    """Delete a model's links of inactive generations in batches, and return the summed counts."""
    # The ids are read once, because a search for each batch would rescan all links that remain.
    link_ids = db.read(render_query("unseen-links"), **parameters)[0]["numbers"]
    cypher, totals = render_query("remove-links"), Counter[str]()

    def remove_batch(batch: slice) -> int:
        """Delete the links `link_ids[batch]`, update `totals`, and return the number removed."""
        [counts] = db.write(
            cypher, numbers=link_ids[batch], keys=layout.LINK_PROPERTIES, **parameters
        )
        totals.update(counts)
        return int(counts["removed"])

    batches.write_in_batches(remove_batch, len(link_ids), batches.ROWS_PER_BATCH)
    return totals
