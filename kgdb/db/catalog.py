"""The catalog: one record node for each graph and each model that kgdb wrote to a database."""

import json
from dataclasses import dataclass
from typing import Any

from kgdb.db import layout
from kgdb.db.connection import Database, QueryRunner, Row
from kgdb.db.cypher import render_query
from kgdb.errors import DatabaseError, InputError, format_suggestions

READY = "ready"


@dataclass(frozen=True)
class Catalog:
    """The records of one kind, by name.

    Attributes:
        kind: "graph" or "model", as in error messages and query parameters.
        label: The label of the record nodes.
        create_command: The command that adds a record.
        format_version: The storage format that is written, and the newest that can be read.
    """

    kind: str
    label: str
    create_command: str
    format_version: int

    def read_records(self, db: Database) -> dict[str, Row]:
        """Read all records by name, whatever their format."""
        rows = db.read(render_query("records", label=self.label))
        return {row["record"]["name"]: row["record"] for row in rows}

    def read_record(self, db: Database, name: str) -> Row:
        """Read the record `name`, or an empty one if it does not exist.

        Raises:
            DatabaseError: If the record has a newer format.
        """
        return self._check_format(db, self.read_records(db).get(name, {}))

    def select_record(self, db: Database, name: str | None) -> Row:
        """Read the record `name`, or the only record if `name` is None.

        Raises:
            InputError: If there is no such record, or `name` is None and there are several.
            DatabaseError: If the record has a newer format.
        """
        records = self.read_records(db)
        if not records:
            raise InputError(f"The {db} has no {self.kind}. Add one with `{self.create_command}`.")
        if name is None and len(records) == 1:
            [name] = records
        known_names = ", ".join(map(repr, records))
        if name is None:
            raise InputError(f"The {db} has several {self.kind}s. Name one of: {known_names}.")
        if name not in records:
            raise InputError(
                f"The {db} has no {self.kind} {name!r}.{format_suggestions(name, records)} "
                f"It has: {known_names}."
            )
        return self._check_format(db, records[name])

    def update_record(
        self, db: Database, name: str, run: QueryRunner | None = None, /, **properties: Any
    ) -> Row:
        """Create or update the record `name`, and return it.

        Args:
            db: The database.
            name: The record's name.
            run: The transaction to write in. None starts one.
            **properties: The properties to set. None removes a property.
        """
        cypher = render_query("update-record", label=self.label)
        [row] = (run or db.write)(
            cypher, name=name, properties={"format": self.format_version, **properties}
        )
        return dict(row["record"])

    def remove_record(self, db: Database, name: str) -> None:
        """Delete the record `name`."""
        db.write(render_query("remove-record", label=self.label), name=name)

    def _check_format(self, db: Database, record: Row) -> Row:
        """Return `record`, or raise `DatabaseError` if its format exceeds `format_version`."""
        if record.get("format", 0) > self.format_version:
            raise DatabaseError(
                f"The {self.kind} {record['name']!r} in the {db} has format {record['format']}, "
                f"and this kgdb knows formats up to {self.format_version}. Upgrade kgdb."
            )
        return record


GRAPHS = Catalog("graph", layout.GRAPH_LABEL, "kgdb load SOURCE", layout.GRAPH_FORMAT)
MODELS = Catalog("model", layout.MODEL_LABEL, "kgdb publish DIR", layout.MODEL_FORMAT)


@dataclass(frozen=True, kw_only=True)
class GraphInfo:
    """A summary of a loaded graph's record."""

    name: str
    origins: list[str]
    # "ready", or "loading" or "unloading" while that is in progress or after an interruption.
    state: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A summary of a published model's record."""

    name: str
    # "ready", or "publishing" or "unpublishing" while that is in progress or after an interruption.
    state: str
    # The remaining fields describe the active generation, and are empty if there is none.
    graph: str | None
    model: str | None
    generation: int | None
    links: int
    vectors: int
    vector_property: str | None
    vector_index: str | None
    settings: dict[str, Any]
    metrics: dict[str, Any]


def list_graphs(db: Database) -> list[GraphInfo]:
    """List the graphs that kgdb has loaded into `db`."""
    return [
        GraphInfo(name=name, origins=record.get("origins", []), state=record["state"])
        for name, record in GRAPHS.read_records(db).items()
    ]


def list_published_models(db: Database) -> list[ModelInfo]:
    """List the models that kgdb has published to `db`."""
    return [
        ModelInfo(
            name=name,
            state=record["state"],
            graph=record.get("graph"),
            model=record.get("model"),
            generation=record.get("generation"),
            links=record.get("links", 0),
            vectors=record.get("vectors", 0),
            vector_property=record.get("vector_property"),
            vector_index=record.get("vector_index"),
            settings=json.loads(record.get("settings", "{}")),
            metrics=json.loads(record.get("metrics", "{}")),
        )
        for name, record in MODELS.read_records(db).items()
    ]


def require_ready_graph(db: Database, name: str | None) -> Row:
    """Read the record of the graph `name`, or of the only graph if `name` is None.

    Raises:
        DatabaseError: If loading or unloading is in progress or was interrupted.
    """
    record = GRAPHS.select_record(db, name)
    if record["state"] != READY:
        command = "kgdb unload" if record["state"] == "unloading" else "kgdb load"
        sources = ", ".join(filter(None, record.get("unfinished", [])))
        raise DatabaseError(
            f"The graph {record['name']!r} in the {db} is incomplete: `{command}`"
            f"{sources and f' of {sources}'} is under way or was interrupted. "
            "Wait for it, or run it again."
        )
    return record


def require_active_model(db: Database, name: str | None) -> Row:
    """Read the record of the model `name`, or of the only model if `name` is None.

    Raises:
        DatabaseError: If the model has no active generation, which is the one that queries read.
    """
    record = MODELS.select_record(db, name)
    if "generation" not in record:
        raise DatabaseError(
            f"The model {record['name']!r} in the {db} is incomplete: {record['state']} is under "
            "way or was interrupted. Wait for it, or run it again."
        )
    return record


def begin_load(db: Database, name: str, record: Row, origin: str, **properties: Any) -> None:
    """Mark the graph `name` as loading `origin`, and set `properties` on its previous `record`."""
    GRAPHS.update_record(db, name, **properties, **build_loading_state(record, origin))


def build_loading_state(record: Row, origin: str) -> Row:
    """Return the properties that change in a graph's `record` when `origin` starts to load."""
    return {
        "state": "loading",
        "origins": sorted({*record.get("origins", []), origin} - {""}),
        "unfinished": sorted({*record.get("unfinished", []), origin}),
        "revision": record.get("revision", 0) + 1,
        "fingerprint": None,
    }


def build_loaded_state(record: Row, origin: str, *, replace: bool) -> Row:
    """Return the properties that change in a graph's `record` when `origin` has been loaded.

    Without `replace`, the state stays "loading" while another source is unfinished.
    """
    unfinished = set() if replace else set(record.get("unfinished", [])) - {origin}
    origins = {origin} if replace else {*record.get("origins", []), origin}
    return {
        "state": "loading" if unfinished else READY,
        "origins": sorted(origins - {""}),
        "unfinished": sorted(unfinished),
    }


def check_graph_layout(db: Database, record: Row, *, is_rdf: bool) -> None:
    """Raise `InputError` if only one of the graph and the source is RDF: their layouts differ.

    `record` describes the stored graph, if there is one. `is_rdf` is whether the source is RDF.
    """
    if record and bool(record.get("is_rdf")) != is_rdf:
        mismatch = "not RDF, and the source is" if is_rdf else "RDF, and the source is not"
        raise InputError(
            f"The graph {record['name']!r} in the {db} is {mismatch}. Choose another name with "
            "--graph, or remove that graph with `kgdb unload`."
        )


def read_index_names(db: Database) -> set[str]:
    """Read the names of all indexes in `db`."""
    return {row["name"] for row in db.read(render_query("indexes"))}
