"""The `query` command."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from kgdb import db
from kgdb.cli import display, options
from kgdb.pipeline.confirmation import authorize_write

# Columns of named queries that only a graph view can show. Other columns repeat them as text.
GRAPH_VIEW_COLUMNS = ("path", "link", "steps")


@display.show_progress()
def run_query(
    text: Annotated[
        str | None, Argument(metavar="NAME_OR_CYPHER", help="Omit it to list the names")
    ] = None,
    param: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A parameter")] = None,
    uri: options.Uri = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Run Cypher, or a named query such as predicted-links."""
    named_queries = db.list_named_queries()
    if text is None:
        rows = [
            {
                "name": query.name,
                "parameters": [parameter.name for parameter in query.parameters],
                "summary": query.summary,
            }
            for query in named_queries
        ]
        display.print_rows(rows, as_json)
        return
    parameters: dict[str, Any] = options.parse_key_values(param, "--param")
    # A named query declares the types of its parameters.
    if not (is_named := text.strip() in {query.name for query in named_queries}):
        parameters = {key: _parse_parameter(value) for key, value in parameters.items()}
    with db.connect(uri) as database:
        if not database.is_local and db.is_write_query(database, text, parameters):
            action = f"{text.strip()} a link." if is_named else "run Cypher that may change it."
            authorize_write(database, action, options.get_confirm(yes))
        rows = db.query(database, text, parameters)
    display.print_rows(_simplify_rows(rows) if is_named and not as_json else rows, as_json)


def _simplify_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the graph columns, all-null name and caveat columns, and every metric but MRR."""
    optional_columns = {key for row in rows for key in row if key.endswith(("name", "caveat"))}
    hidden_columns = {
        *GRAPH_VIEW_COLUMNS,
        *(key for key in optional_columns if all(row[key] is None for row in rows)),
    }
    for row in rows:
        if "metrics" in row:
            row["metrics"] = {"mrr": json.loads(row["metrics"] or "{}").get("mrr")}
    return [{key: row[key] for key in row if key not in hidden_columns} for row in rows]


def _parse_parameter(text: str) -> Any:
    """Parse `text` as JSON, but keep ids such as 007, 1e5, 1.50 and NaN as strings."""
    try:
        value = json.loads(text)
        is_round_trip = json.dumps(value, allow_nan=False) == text
    except ValueError:
        return text
    exceeds_int64 = isinstance(value, int) and abs(value) >= 2**63
    return (
        value
        if isinstance(value, str | list | dict) or (is_round_trip and not exceeds_int64)
        else text
    )
