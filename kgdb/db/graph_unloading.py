"""Removes a loaded graph and its models, except for whatever holds user data."""

from dataclasses import dataclass

from kgdb.db import schema
from kgdb.db.catalog import GRAPHS, MODELS, read_index_names
from kgdb.db.connection import Database, restart_after_failover
from kgdb.db.publishing.unpublishing import remove_model
from kgdb.db.stores.factory import open_managed_store


@dataclass(frozen=True, kw_only=True)
class UnloadReport:
    """What `unload` removed.

    Attributes:
        graph: The graph's name.
        entities: The number of removed entities.
        facts: The number of removed triples.
        models: The names of the graph's models, which were unpublished with it.
        kept: The number of entities, triples and links that remain because they hold user data.
    """

    graph: str
    entities: int
    facts: int
    models: list[str]
    kept: int


@restart_after_failover
def unload(db: Database, name: str) -> UnloadReport:
    """Remove the graph `name` and unpublish its models. A rerun completes an interrupted run.

    Raises:
        InputError: If kgdb has loaded no graph of that name.
    """
    with db.acquire_writer_lock():
        record = GRAPHS.select_record(db, name)
        models = [
            MODELS.read_record(db, model_name)
            for model_name, model in MODELS.read_records(db).items()
            if model.get("graph") == name
        ]
        GRAPHS.update_record(db, name, state="unloading", fingerprint=None, unfinished=[])
        # An interrupted offline import may not have created the key constraints.
        schema.create_key_constraints(db, read_index_names(db))
        kept_link_count = sum(remove_model(db, model).kept for model in models)
        counts = open_managed_store(db, name).remove_contents(record)
        GRAPHS.remove_record(db, name)
        schema.drop_unused_schema(db)
    return UnloadReport(
        graph=name,
        entities=counts["entities"],
        facts=counts["triples"],
        models=[model["name"] for model in models],
        kept=counts["kept"] + kept_link_count,
    )
