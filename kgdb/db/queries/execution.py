"""Runs a user's Cypher, or a named query from `cypher/`."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from kgdb.db.catalog import GRAPHS, MODELS, require_active_model, require_ready_graph
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import NamedQuery, QueryParameter, get_named_query, render_query
from kgdb.db.json_values import to_json_value
from kgdb.db.layout import CONCEPT_LABEL, get_vector_slot
from kgdb.db.publishing import indexes
from kgdb.db.queries import review
from kgdb.errors import InputError, format_suggestions

# A single word is a query's name, since no useful Cypher statement is one.
QUERY_NAME_PATTERN = re.compile(r"[\w.-]*")
PLAN_KEYWORD_PATTERN = re.compile(r"^\s*(PROFILE|EXPLAIN)\b", re.IGNORECASE)
# For each parameter kind: its parser, and a description of the values that it accepts.
PARAMETER_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "text": (str, "text"),
    "integer": (lambda text: _check_range(int(text), 2**31), "a whole number, from 0"),
    "number": (lambda text: _check_range(float(text), math.inf), "a number, from 0"),
    "side": (lambda text: {"head": "head", "tail": "tail"}[text], "head or tail"),
}
# The kind of the parameters that list a hierarchy's relationship types.
RELATION_LIST_KIND = "relations"
ENTITY_PARAMETERS = ("entity", "head", "tail")
RELATION_PARAMETERS = ("relation", "first", "second")
# The queries that need a model of storage format 2 or later.
FORMAT_2_QUERIES = ("live-completion", "evidence")
MAX_SUGGESTION_CANDIDATES = 50_000


def query(
    db: Database, name_or_cypher: str, parameters: Mapping[str, Any] | None = None
) -> list[Row]:
    """Run a named query or a Cypher statement.

    Args:
        db: The database.
        name_or_cypher: The name of a file in `cypher/`, or Cypher.
        parameters: The query's parameters. `graph` and `model` default to the only one. A named
            query also fills in its defaults, parses text, and resolves labels to ids.

    Returns:
        Rows of JSON-serializable values.

    Raises:
        InputError: If a named query or one of its parameters is unknown, missing or invalid.
    """
    if not db.is_write_allowed and is_write_query(db, name_or_cypher, parameters):
        db.check_write_allowed()
    provided = dict(parameters or {})
    if QUERY_NAME_PATTERN.fullmatch(name := name_or_cypher.strip()):
        definition = get_named_query(name)
        arguments = _resolve_arguments(db, definition, provided)
        if indexes.VECTOR_INDEX_EXPRESSION in definition.text:
            indexes.activate_online_indexes(db)
        if name in review.REVIEW_ACTIONS:
            rows = [review.apply_review(db, name, arguments)]
        else:
            rows = db.read(definition.text, **arguments)
    else:
        rows = db.run(name_or_cypher, _get_default_names(db, name_or_cypher) | provided)
    return [to_json_value(row) for row in rows]


def is_write_query(
    db: Database, name_or_cypher: str, parameters: Mapping[str, Any] | None = None
) -> bool:
    """Return whether `query` with these arguments may write. The query is planned, not run."""
    if QUERY_NAME_PATTERN.fullmatch(name := name_or_cypher.strip()):
        name_or_cypher = get_named_query(name).text
    summary = db.explain(PLAN_KEYWORD_PATTERN.sub("", name_or_cypher), parameters or {})
    # Neo4j classifies terminating other users' transactions as a read.
    return summary.query_type != "r" or "TerminateTransactions" in str(summary.plan)


def _get_default_names(db: Database, cypher: str) -> Row:
    """Return values for `$graph` and `$model`, where `cypher` uses them and only one exists."""
    catalogs = [catalog for catalog in (GRAPHS, MODELS) if f"${catalog.kind}" in cypher]
    names_by_kind = {catalog.kind: list(catalog.read_records(db)) for catalog in catalogs}
    return {kind: names[0] for kind, names in names_by_kind.items() if len(names) == 1}


def _resolve_arguments(db: Database, definition: NamedQuery, provided: Row) -> Row:
    """Return a named query's parameters: `provided` parsed, with defaults, and names as ids."""
    known = [parameter.name for parameter in definition.parameters]
    if unknown := sorted(provided.keys() - known):
        raise InputError(
            f"The query {definition.name!r} has no parameter {unknown[0]!r}."
            f"{format_suggestions(unknown[0], known)} It takes: {', '.join(known) or 'none'}."
        )
    values = {
        p.name: _parse_argument(definition, p, provided.get(p.name, p.default))
        for p in definition.parameters
    }
    graph, model = None, {}
    if "graph" in values:
        model = _find_live_model(db, values["graph"])
        graph = values["graph"] = (
            model.get("graph") or require_ready_graph(db, values["graph"])["name"]
        )
    if "model" in values:
        model = require_active_model(db, values["model"])
        graph, values["model"] = model["graph"], model["name"]
        _check_model_supports(db, definition, model)
    relations = {
        p.name: values[p.name] for p in definition.parameters if p.kind == RELATION_LIST_KIND
    }
    if relations:
        # Imported here, so that other queries do not load polars.
        from kgdb.db.stores.hierarchies import resolve_hierarchy_types

        types = resolve_hierarchy_types(db, values["graph"], **relations)
        values |= {name: types[name] for name in relations}
    for key in filter(values.__contains__, ENTITY_PARAMETERS):
        if model.get("is_live"):
            values[key] = _resolve_live_entity(db, model, values[key])
        else:
            values[key] = _resolve_loaded_entity(db, str(graph), values[key])
    for key in filter(values.get, RELATION_PARAMETERS):
        values[key] = _resolve_relation(db, model, values[key])
    return values


def _find_live_model(db: Database, graph: str | None) -> Row:
    """Return the record of a model on the live graph `graph`, or {} if a loaded graph is meant."""
    loaded = GRAPHS.read_records(db)
    if graph in loaded or (loaded and graph is None):
        return {}
    models = [
        m
        for m in MODELS.read_records(db).values()
        if "id_property" in m and graph in (None, m["graph"])
    ]
    if len(names := sorted({model["graph"] for model in models})) > 1:
        raise InputError(
            f"The {db} has several graphs. Name one of: {', '.join(map(repr, names))}."
        )
    return models[0] if models else {}


def _check_model_supports(db: Database, definition: NamedQuery, model: Row) -> None:
    """Raise `InputError` if the published `model` lacks data that the named query reads."""
    subject = f"The model {model['name']!r} in the {db}"
    if CONCEPT_LABEL in definition.text and not model.get("concepts"):
        raise InputError(
            f"{subject} has no concept balls. Publish a model that learns them, with its vectors."
        )
    if definition.name in FORMAT_2_QUERIES and "operator" not in model:
        raise InputError(
            f"{subject} was published by an earlier kgdb, without what {definition.name} needs. "
            "Publish it again."
        )
    if definition.name == "live-completion" and model["operator"] == "none":
        raise InputError(
            f"{subject} has stored links only: the database lacks its vectors or cannot compute "
            "its scores. Use predicted-tails or `kgdb predict`. `kgdb query models` shows which "
            "models have live_completion."
        )


def _check_range(number: float, upper_bound: float) -> float:
    """Return `number` if it is in [0, `upper_bound`), or raise `ValueError`."""
    if not 0 <= number < upper_bound:
        raise ValueError(number)
    return number


def _parse_argument(definition: NamedQuery, parameter: QueryParameter, value: Any) -> Any:
    """Convert `value` to the type of `parameter`. Raise `InputError` if missing or invalid."""
    if parameter.kind == RELATION_LIST_KIND:
        return () if value is None else value
    if value is None:
        if parameter.name in (GRAPHS.kind, MODELS.kind):
            return None
        raise InputError(
            f"The query {definition.name!r} needs {parameter.name!r} ({parameter.summary}). "
            f"Give it with --param {parameter.name}=VALUE."
        )
    parse, expected = PARAMETER_PARSERS[parameter.kind]
    try:
        return parse(str(value))
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The parameter {parameter.name!r} of the query {definition.name!r} cannot be "
            f"{value!r}. Give {expected}."
        ) from error


def _resolve_relation(db: Database, model: Row, text: str) -> str:
    """Return the id of the relation of `model` whose id or name is `text`."""
    from kgdb.graph.name_index import NameIndex

    rows = db.read(render_query("model-relations"), model=model["name"])
    labels = {row["id"]: row["name"] for row in rows if row["name"]}
    names = NameIndex("relation", [row["id"] for row in rows], labels)
    return names.ids[names.resolve_name(text)]


def _resolve_live_entity(db: Database, model: Row, text: str) -> str:
    """Resolve an id or a name among the user's nodes that have the model's vectors."""
    from kgdb.graph.name_index import NameIndex

    if (slot := get_vector_slot(model)) is None:
        return text
    request = {"queries": [], "ids": [text]}
    if db.read(render_query("taken-answers"), model=model["name"], asked=request)[0]["named"]:
        return text
    cypher = render_query("live-find-entity", **slot.identifiers)
    parameters = {"name_properties": model["name_properties"], "limit": MAX_SUGGESTION_CANDIDATES}
    nodes = dict(
        db.read(cypher, text=text, **parameters)[0]["nodes"]
        or db.read(cypher, text=None, **parameters)[0]["nodes"]
    )
    names = NameIndex("entity", list(nodes), {id: name for id, name in nodes.items() if name})
    return names.ids[names.resolve_name(text)]


def _resolve_loaded_entity(db: Database, graph: str, text: str) -> str:
    """Return the id of the one entity whose id or name is `text`, or raise `InputError`."""
    ids: list[str] = db.read(render_query("find-entity"), graph=graph, text=text)[0]["ids"]
    if len(ids) == 1:
        return ids[0]
    if ids:
        raise InputError(
            f"Several entities of {graph!r} are named {text!r}. "
            f"Give one's id: {', '.join(map(repr, ids))}."
        )
    cypher = render_query("read-entities")
    [page] = db.read(cypher, graph=graph, first="", limit=MAX_SUGGESTION_CANDIDATES)
    suggestion = format_suggestions(text, filter(None, page["ids"] + page["names"]))
    raise InputError(
        f"The graph {graph!r} has no entity {text!r}.{suggestion} Give an id or a name."
    )
