"""The options that control how a SOURCE is read, for every command that has one."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kgdb.cli.options import Format, GraphName, split_commas

Command = Callable[..., None]
# Keywords for `kgdb.load`, `kgdb.train` or `kgdb.complete`: the options that the user gave.
SourceKeywords = dict[str, Any]
TABLE_OPTIONS = ("columns", "header", "undirected")


def _declare_options(
    *,
    graph: GraphName = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="ROLE,...",
            help="Of a table: the columns' roles, by position (head,tail,relation; - skips one) "
            "or by name or number (head=user,tail=item,weight=3)",
        ),
    ] = None,
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header",
            help="Whether a table's first row names its columns [default: detected]",
        ),
    ] = None,
    undirected: Annotated[
        bool, Option("--undirected", help="Of a table: read each row in both directions")
    ] = False,
    attributes: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table of entity, attribute and value, to train on too"),
    ] = None,
    properties: Annotated[
        str | None,
        Option(metavar="P,...", help="Of a Neo4j source: node properties to train on too"),
    ] = None,
    labels: Annotated[
        list[str] | None,
        Option(metavar="L,...", help="Of your Neo4j graph: only nodes with these labels"),
    ] = None,
    relationships: Annotated[
        list[str] | None, Option(metavar="TYPE,...", help="Of your Neo4j graph: only these types")
    ] = None,
    query: Annotated[
        str | None,
        Option(metavar="CYPHER", help="Of your Neo4j graph: the rows of head, relation and tail"),
    ] = None,
    keys: Annotated[
        list[str] | None,
        Option(
            "--key",
            metavar="[LABEL.]PROPERTY,...",
            help="The properties that identify your nodes; repeat it for each label "
            "[default: their constraints]",
        ),
    ] = None,
    display_name: Annotated[
        list[str] | None,
        Option(
            metavar="PROPERTY,...",
            help="The properties that name your nodes [default: name, title and similar]",
        ),
    ] = None,
    split_by: Annotated[
        str | None,
        Option(metavar="PROPERTY", help="Hold out your newest relationships by this property"),
    ] = None,
    live: Annotated[
        bool,
        Option("--live", help="Read your own Neo4j graph, although kgdb has loaded some there"),
    ] = False,
    format: Format = None,
    base: Annotated[
        str | None, Option(metavar="IRI", help="For RDF: the base of relative IRIs")
    ] = None,
    context: Annotated[
        list[str] | None,
        Option(
            metavar="[URL=]FILE",
            help="For JSON-LD: a local copy of a remote context; repeat it for each URL",
        ),
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Skip and list malformed rows or RDF statements")
    ] = False,
    plumbing: Annotated[
        bool,
        Option(
            "--plumbing", help="For RDF: train on blank nodes, lists, axioms and reification too"
        ),
    ] = False,
) -> None:
    """Declare the options by its signature. Never called."""


_OPTIONS = inspect.signature(_declare_options).parameters


def add_source_options(
    *, only: Collection[str] = _OPTIONS, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that adds the source options to a command.

    They replace the command's keyword-only parameter `source_options` in its signature. That
    parameter receives the options whose values differ from their defaults.

    Args:
        only: The names of the options to add.
        without: Names to exclude from `only`.
    """
    options = [_OPTIONS[name] for name in only if name not in without]

    def decorate(command: Command) -> Command:
        """Replace the `source_options` parameter of `command` with the individual options."""

        @wraps(command)
        def run_with_options(**arguments: Any) -> None:
            """Call `command` with the non-default options collected in `source_options`."""
            values = [(option, arguments.pop(option.name)) for option in options]
            keywords = {option.name: value for option, value in values if value != option.default}
            if "properties" in keywords:
                keywords["properties"] = split_commas(keywords["properties"])
            command(**arguments, source_options=keywords)

        command_parameters = list(inspect.signature(command).parameters.values())
        index = [parameter.name for parameter in command_parameters].index("source_options")
        parameters = [*command_parameters[:index], *options, *command_parameters[index + 1 :]]
        vars(run_with_options)["__signature__"] = inspect.Signature(parameters)
        run_with_options.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_with_options

    return decorate
