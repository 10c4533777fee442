"""Generates the manual's references of commands, models, queries and the Python API.

python scripts/references.py
"""

import ast
import inspect
import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from inspect import cleandoc
from pathlib import Path
from typing import Any

from typer.main import get_command

import kgdb
from kgdb import db, models
from kgdb.cli import app
from kgdb.cli.options import SettingsCommand
from kgdb.config import EncoderSettings, Hyperparameters, RunSettings, Settings
from kgdb.models import MODELS
from kgdb.pipeline.model_catalog import PARAMETER_COUNT_BASIS, describe_models

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/references.py. Change the code, and run that again. -->"
# An option of at least this many commands is described once, under "Shared options".
MIN_SHARED_OPTION_COMMANDS = 3
DATABASE_NAMES = ("connect", "load", "read", "query", "unpublish", "unload", "PublishedGraph")
PLUG_IN_NAMES = ("register", "Model", "Entities", "Relations")
BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def format_table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    def format_row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_code_list(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def iter_commands(group: Any, prefix: str = "kgdb") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def is_option(parameter: Any) -> bool:
    return parameter.opts[0].startswith("-")


def format_parameter(parameter: Any) -> str:
    if not is_option(parameter):
        is_unbracketed = parameter.required or parameter.metavar.startswith("[")
        return parameter.metavar if is_unbracketed else f"[{parameter.metavar}]"
    names = ", ".join(parameter.opts)
    value = parameter.metavar or parameter.opts[0].split("-")[-1].upper()
    return names if parameter.is_flag else f"{names} {value}"


def describe_parameter(parameter: Any) -> tuple[str, str]:
    has_default = parameter.default is not None and parameter.default is not False
    default = f" [default: {parameter.default}]" if has_default else ""
    return f"`{format_parameter(parameter)}`", parameter.help + default


def render_commands() -> Iterator[str]:
    commands_by_name = dict(iter_commands(get_command(app)))
    parameters = {
        name: [item for item in command.params if not item.hidden and item.opts != ["--json"]]
        for name, command in commands_by_name.items()
    }
    uses = Counter(
        describe_parameter(item)
        for command_parameters in parameters.values()
        for item in command_parameters
    )
    shared = [row for row, count in uses.items() if count >= MIN_SHARED_OPTION_COMMANDS]
    yield "# Commands"
    yield (
        "Each takes `--help`, and `--json` to print one JSON document. Progress goes to stderr. "
        "Options that several take are [explained once](#shared-options)."
    )
    yield " · ".join(f"[{name[5:]}](#{name.replace(' ', '-')})" for name in commands_by_name)
    for name, command in commands_by_name.items():
        yield f"## {name}"
        required = [
            format_parameter(item)
            for item in parameters[name]
            if item.required or not is_option(item)
        ]
        usage = f"`{' '.join([name, *required])}`: " if required else ""
        yield usage + " ".join(cleandoc(command.help).split())
        if rows := [
            row for item in parameters[name] if (row := describe_parameter(item)) not in shared
        ]:
            yield format_table(["Takes", "Meaning"], rows)
        options = [
            p.opts[0] for p in parameters[name] if is_option(p) and describe_parameter(p) in shared
        ]
        notes = (
            [f"[Shared options](#shared-options): {format_code_list(options)}."] if options else []
        )
        if isinstance(command, SettingsCommand):
            notes.append("It also takes every [setting](models.md#settings).")
        if notes:
            yield " ".join(notes)
    yield "## Shared options"
    yield format_table(
        ["Takes", "Meaning"], sorted(shared, key=lambda row: row[0].startswith("`-"))
    )


def describe_values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return format_code_list(schema["enum"])
    kind = {"boolean": "true or false", "array": "names"}.get(schema["type"], schema["type"])
    bounds = ", ".join(f"{sign} {schema[key]:,}" for key, sign in BOUNDS.items() if key in schema)
    return f"{kind} {bounds}".strip()


def list_setting_rows(settings: type[Settings]) -> list[tuple[str, str, str]]:
    return [
        (f"`{name}`", describe_values(schema), schema["description"])
        for name, schema in settings.model_json_schema()["properties"].items()
    ]


def render_models() -> Iterator[str]:
    yield "# Models and settings"
    yield "[Choose a model](../models.md) says how they differ in use."
    yield "## Models"
    yield f"Parameters are counted {PARAMETER_COUNT_BASIS}."
    yield format_table(
        ["Model", "Score", "Paper", "Parameters"],
        (
            (f"`{item['name']}`", f"`{item['formula']}`", item["paper"], f"{item['parameters']:,}")
            for item in describe_models()
        ),
    )
    yield "## Settings"
    yield (
        "Each is a keyword in Python (`relation_loss=0.5`), an option on the command line "
        "(`--relation-loss 0.5`) and a key of a recipe file. "
        "[Defaults](../training.md#settings) depend on the model and the graph."
    )
    header = ["Setting", "Values", "Meaning"]
    for title, settings in {
        "Budget": RunSettings,
        "Training": Hyperparameters,
        "Encoder": EncoderSettings,
    }.items():
        yield f"### {title}"
        yield format_table(header, list_setting_rows(settings))
    models_by_row = defaultdict(list)
    for name, model in sorted(MODELS.items()):
        for row in list_setting_rows(model.Options):
            models_by_row[row].append(name)
    yield "### Of particular models"
    yield format_table(
        ["Models", *header],
        ((format_code_list(names), *row) for row, names in models_by_row.items()),
    )


def render_queries() -> Iterator[str]:
    named = db.list_named_queries()
    yield "# Named queries"
    yield (
        "Run one by `kgdb query NAME --param KEY=VALUE`, or its file in any driver. "
        "[Publish and query](../neo4j.md#queries) says more."
    )
    yield format_table(
        ["Query", "Answer", "Parameters, with their defaults"],
        (
            (
                f"[`{query.name}`](../../cypher/{query.name}.cypher)",
                query.summary,
                format_code_list(
                    item.name if item.default is None else f"{item.name}={json.dumps(item.default)}"
                    for item in query.parameters
                ),
            )
            for query in named
        ),
    )
    yield "The head of each file explains its parameters."


def format_signature(name: str, function: Any) -> str:
    """Return the signature as the source spells it, which does not depend on Python's version."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(definition.args))
    result = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    return textwrap.fill(f"{name}({arguments}){result}", 100, subsequent_indent="    ")


def format_docstring(docstring: str) -> str:
    """Convert the sections of a Google-style docstring to Markdown lists."""

    def format_section(match: re.Match[str]) -> str:
        body = re.sub(r"\n +", " ", textwrap.dedent(match[2]).strip())
        if match[1] in ("Returns", "Yields"):
            return f"**{match[1]}:** {body}\n"
        return f"**{match[1]}:**\n\n" + re.sub(r"(?m)^([^:\n]+):", r"- `\1`:", body) + "\n"

    section = r"(?m)^(Args|Attributes|Raises|Returns|Yields):\n((?: +.*\n?)+)"
    return re.sub(section, format_section, cleandoc(docstring)).strip()


def render_object(name: str, value: Any, level: int = 3) -> Iterator[str]:
    """Yield the section of a function, property or class, with those of its documented members."""
    yield f"{'#' * level} `{name}`"
    if inspect.isroutine(value) and not isinstance(value, cached_property):
        yield f"```text\n{format_signature(name, value)}\n```"
    if value.__doc__:
        yield format_docstring(value.__doc__)
    for member_name, member in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isroutine(member) or isinstance(member, property)
        if is_method and member.__doc__ and not member_name.startswith("_"):
            member_path = f"{value.__name__}.{member_name}"
            yield from render_object(member_path, getattr(value, member_name), level + 1)


def render_python() -> Iterator[str]:
    yield "# Python API"
    sections = {
        "Training and prediction": (kgdb, dir(kgdb)),
        "Neo4j": (db, DATABASE_NAMES),
        "Model plug-ins": (models, PLUG_IN_NAMES),
    }
    for title, (package, names) in sections.items():
        yield f"## {title}"
        for name in sorted(names, key=lambda name: name[0].isupper()):
            yield from render_object(f"{package.__name__}.{name}", getattr(package, name))


def render_pages() -> dict[Path, str]:
    renderers = {
        "commands": render_commands,
        "models": render_models,
        "python": render_python,
        "queries": render_queries,
    }
    return {
        REFERENCE_DIRECTORY / f"{name}.md": "\n\n".join([NOTICE, *render()]) + "\n"
        for name, render in renderers.items()
    }


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
