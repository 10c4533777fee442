"""The command line: a thin layer over the Python API."""

import re
import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated

import typer
from typer.core import TyperCommand

from kgdb.cli.commands import (
    comparison,
    evaluation,
    explanation,
    graphs,
    prediction,
    publishing,
    query,
    reviews,
    server,
    service,
    training,
    tuning,
    update,
)
from kgdb.cli.options import SettingsCommand
from kgdb.cli.secrets import protect_command_line
from kgdb.errors import KgdbError
from kgdb.utils import lazy_imports, threads

app = typer.Typer(
    help="Find the missing links of a knowledge graph. Start with: kgdb complete world",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _add_command(
    name: str, function: Callable[..., None], command_class: type[TyperCommand] | None = None
) -> None:
    """Register `function` as a command, with its docstring's first sentence as short help."""
    # The command list wraps an explicit `short_help`, but truncates one taken from the docstring.
    summary = re.split(r"(?<=\.)\s", function.__doc__ or "")[0]
    app.command(name, cls=command_class, short_help=summary)(function)


_add_command("complete", training.complete_graph, SettingsCommand)
_add_command("train", training.train_model, SettingsCommand)
_add_command("tune", tuning.tune_model, SettingsCommand)
_add_command("compare", comparison.compare_models, SettingsCommand)
_add_command("predict", prediction.predict_links, prediction.EdgeOptionCommand)
_add_command("evaluate", evaluation.evaluate_model)
_add_command("rerank", prediction.rerank_candidates)
_add_command("discover", prediction.discover_links)
_add_command("explain", explanation.explain_link)
_add_command("rules", explanation.list_rules)
_add_command("check", explanation.check_triples)
_add_command("review", reviews.sample_links)
_add_command("recalibrate", reviews.recalibrate_model)
_add_command("update", update.update_model)
_add_command("publish", publishing.publish_model)
_add_command("unpublish", publishing.unpublish_model)
_add_command("serve", service.serve_model)
_add_command("query", query.run_query)
_add_command("init", graphs.draft_loader)
_add_command("load", graphs.load_graphs)
_add_command("unload", graphs.unload_graph)
_add_command("export", graphs.export_graph)
_add_command("stats", graphs.show_statistics)
_add_command("models", training.list_models)
app.add_typer(server.app, name="db")


def _print_version(is_requested: bool) -> None:
    """Print kgdb's version and exit, if `is_requested`."""
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"kgdb {version('kgdb')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print kgdb's version")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the `kgdb` command. A `KgdbError` becomes one message on stderr and exit status 1."""
    # On Windows a redirected stream defaults to a code page, which cannot encode every name.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    threads.configure_process()
    lazy_imports.claim_process()
    try:
        protect_command_line()
        app(prog_name="kgdb")
    except KgdbError as error:
        from kgdb.cli.display import escape_text

        sys.exit(f"Error: {escape_text(str(error))}")
