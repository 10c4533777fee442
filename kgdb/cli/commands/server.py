"""The `db` commands, which manage the local Neo4j."""

import shlex

import typer

from kgdb import db
from kgdb.cli import display, options

app = typer.Typer(help="Manage kgdb's own Neo4j.", no_args_is_help=True, rich_markup_mode=None)


@app.command("start")
@display.show_progress()
def start_server(as_json: options.Json = False) -> None:
    """Start the local Neo4j. Commands that need it start it automatically."""
    db.LocalServer().start()
    show_status(as_json)


@app.command("stop")
def stop_server(as_json: options.Json = False) -> None:
    """Stop the local Neo4j. Its data stays."""
    stopped = db.LocalServer().stop()
    display.print_result(
        {"stopped": stopped}, "Stopped." if stopped else "It is not running.", as_json
    )


@app.command("status")
def show_status(as_json: options.Json = False) -> None:
    """Show whether the local Neo4j is running, and its address."""
    status = db.LocalServer().get_status()
    state = (
        f"runs at {status['uri']} (pid {status['pid']})" if status["running"] else "is not running"
    )
    display.print_result(
        status, f"Neo4j {status['version']} {state}. Its directory: {status['folder']}", as_json
    )


@app.command("env")
@display.show_progress()
def print_environment(as_json: options.Json = False) -> None:
    """Print its address, user and password, for: eval "$(kgdb db env)"."""
    variables = db.LocalServer().get_environment()
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    display.print_result(variables, "\n".join(lines), as_json)
