"""The `explain`, `rules` and `check` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import kgdb
from kgdb.cli import display, options
from kgdb.cli.commands.prediction import open_model_for_output, output_links

Cypher = Annotated[bool, Option("--cypher", help="Print Cypher for Neo4j Browser")]


@display.show_progress()
def explain_link(
    model_directory: options.ModelDirectory,
    head: Annotated[str, Argument(metavar="HEAD", help="An entity's id or label")],
    relation: Annotated[str, Argument(metavar="RELATION", help="A relation's id or label")],
    tail: Annotated[str, Argument(metavar="TAIL", help="An entity's id or label")],
    n: Annotated[int, Option("-n", min=1, help="The number of reasons")] = 5,
    cypher: Cypher = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Show the rules and the paths that support a link."""
    explanation = kgdb.open(model_directory, device=device).explain(head, relation, tail, n=n)
    display.print_result(
        explanation.to_dict(), explanation.cypher if cypher else explanation.text, as_json
    )


@display.show_progress()
def list_rules(
    model_directory: options.ModelDirectory,
    n: Annotated[int, Option("-n", min=1, help="The number of rules")] = 20,
    relation: options.Relation = None,
    paths: Annotated[bool, Option("--paths", help="Omit the rules with constants")] = False,
    cypher: Cypher = False,
    as_json: options.Json = False,
) -> None:
    """List the most confident rules, with their counts."""
    rows = kgdb.open(model_directory).rules(n, relation=relation, constants=not paths).to_dicts()
    if as_json:
        display.print_json(rows)
    elif cypher:
        for row in rows:
            comment = display.escape_line(f"{row['rule']}: {row['support']} of {row['pairs']}")
            # Neo4j decodes \u000a even in a comment, which would end it.
            display.print_text(f"// {comment.replace(chr(92), '/')}\n{row['cypher']};\n")
    else:
        columns = ("confidence", "support", "pairs", "rule")
        display.print_table([{key: row[key] for key in columns} for row in rows])


@display.show_progress()
def check_triples(
    model_directory: options.ModelDirectory,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A table of head, relation and tail")
    ] = None,
    n: Annotated[
        int | None, Option("-n", min=1, help="Without FILE: the number of triples [default: 100]")
    ] = None,
    relation: options.Relation = None,
    time: Annotated[
        float | None,
        Option(help="Without FILE: the training time limit in seconds [default: the model's]"),
    ] = None,
    out: options.TableOutput = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Score given triples, or list the existing triples most likely to be wrong."""
    if out:
        from kgdb.pipeline.outputs import check_table_output

        check_table_output(out, [file])
    model = open_model_for_output(out, model_directory, device)
    output_links(model, model.check(file, n=n, relation=relation, time=time), out, as_json)
