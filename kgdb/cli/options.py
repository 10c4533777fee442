"""Options that several commands share, and the parsing of model settings."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, BadParameter, Option, confirm
from typer.core import TyperCommand

from kgdb.cli.display import escape_text
from kgdb.errors import InputError
from kgdb.pipeline.confirmation import Confirm

# Parameter names of the Python API, which a setting must not shadow.
RESERVED_KEYWORDS = {
    *("source", "models", "n", "links", "vectors", "confirm", "uri", "name", "per_node", "keys"),
    *(
        "graph",
        "attributes",
        "properties",
        "model",
        "relation",
        "device",
        "out",
        "resume",
        "folder",
        "changes",
    ),
}
BOOLEAN_PATTERN = re.compile(r"true|false|yes|no|on|off|[tfyn01]", re.IGNORECASE)
OPTION_PATTERN = re.compile(r"--|-[a-z]", re.IGNORECASE)

Source = Annotated[
    str,
    Argument(
        metavar="SOURCE",
        help="A loader's name (world, fb15k-237), a loader file, a data file or directory, "
        "or a Neo4j address",
    ),
]
ModelDirectory = Annotated[
    str,
    Argument(metavar="DIR", help="A saved model's directory, or the name that `complete` gave it"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document")]
Uri = Annotated[
    str | None, Option(help="The database's address [default: NEO4J_URI, or else kgdb's own]")
]
Yes = Annotated[
    bool, Option("--yes", "-y", help="Write to a database other than kgdb's own without asking")
]
YesToRemoval = Annotated[
    bool,
    Option(
        "--yes",
        "-y",
        help="Remove over a tenth of the triples, or write to a database other than kgdb's own, "
        "without asking",
    ),
]
GraphName = Annotated[
    str | None, Option("--graph", help="The graph's name in the database [default: the source's]")
]
PublishedName = Annotated[
    str | None,
    Option(help="The model's name in the database [default: its own; in complete, the graph's]"),
]
ModelName = Annotated[
    str | None, Option("--model", help="One of `kgdb models` [default: the pipeline]")
]
Relation = Annotated[str | None, Option(help="Only this relation; training still uses all")]
Format = Annotated[
    str | None,
    Option(help="The RDF syntax, such as turtle or ntriples [default: by the file's suffix]"),
]
DryRun = Annotated[
    bool,
    Option(
        "--dry-run", help="Show what would be written to the database, and stop. Replaces no file"
    ),
]
Device = Annotated[str | None, Option(help="cpu or cuda [default: cuda if available]")]
LinkCount = Annotated[int | None, Option("-n", min=1, help="The number of links [default: 1000]")]
PerNode = Annotated[int | None, Option(min=1, metavar="K", help="Find K links from each node")]
SearchTime = Annotated[
    float | None,
    Option(help="The approximate time limit in seconds for searching a large graph [default: 120]"),
]
TableOutput = Annotated[
    Path | None, Option("--out", help="Write a .csv, .tsv, .xlsx or .parquet file")
]
NoLinks = Annotated[bool, Option("--no-links", help="Publish no PREDICTED links")]
NoVectors = Annotated[bool, Option("--no-vectors", help="Publish no vectors and no index")]
Resume = Annotated[
    bool,
    Option("--resume", help="Resume from the checkpoint of an unfinished run, if there is one"),
]
Settings = Annotated[list[str] | None, Option("--setting", hidden=True)]


def get_confirm(yes: bool) -> Confirm:
    """Return the API's `confirm` argument. Without --yes, prompt on a terminal, else refuse."""
    return yes or _prompt_user


def _prompt_user(warning: str) -> bool:
    """Ask whether to proceed despite `warning`. Abort on "no"; return False without a TTY."""
    return sys.stdin.isatty() and confirm(f"{escape_text(warning)}\nProceed?", abort=True, err=True)


def parse_key_values(arguments: list[str] | None, option: str) -> dict[str, str]:
    """Parse the KEY=VALUE arguments of `option`, whose name the error message shows."""
    for argument in arguments or []:
        if "=" not in argument:
            raise BadParameter(f"Write {option} KEY=VALUE, not {argument!r}.")
    return dict(argument.split("=", 1) for argument in arguments or [])


def split_commas(text: str | None) -> list[str]:
    """Split `text` at commas, dropping whitespace and empty items."""
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def parse_settings(arguments: list[str] | None) -> dict[str, str]:
    """Return the settings that `SettingsCommand` collected, as keywords for the Python API.

    Raises:
        InputError: A setting's name is in `RESERVED_KEYWORDS`.
    """
    values = parse_key_values(arguments, "--setting")
    if reserved := sorted(values.keys() & RESERVED_KEYWORDS):
        raise InputError(f"There is no option --{reserved[0]}. --help lists the options.")
    return values


def _get_setting_type(setting: str) -> object:
    """Return the annotation of a setting of any model, or None if there is no such setting."""
    from kgdb.config import EncoderSettings, Hyperparameters, RunSettings

    fields = RunSettings.model_fields | Hyperparameters.model_fields | EncoderSettings.model_fields
    if setting not in fields:
        from kgdb.models import MODELS

        fields = {
            name: field
            for model in MODELS.values()
            for name, field in model.Options.model_fields.items()
        }
    return fields[setting].annotation if setting in fields else None


def _is_value_of(setting: str, token: str) -> bool:
    """Whether `token` is the value of `setting`. A boolean setting needs no value."""
    if OPTION_PATTERN.match(token):
        return False
    return bool(BOOLEAN_PATTERN.fullmatch(token)) or _get_setting_type(setting) is not bool


def _may_be_source(setting: str, token: str) -> bool:
    """Whether `setting`, given without a value, may have consumed the missing SOURCE."""
    annotation = _get_setting_type(setting)
    if annotation is bool:
        return os.path.lexists(token)
    is_numeric = bool({int, float} & {annotation, *get_args(annotation)})
    return (annotation is None or is_numeric) and not re.fullmatch(r"[-+\d.e]+", token)


class SettingsCommand(TyperCommand):
    """A command that parses any unknown `--name value` as a setting, since models add their own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Rewrite unknown options as the hidden option `--setting=name=value`, then parse."""
        declared_options = {
            name: declared for declared in self.get_params(ctx) for name in declared.opts
        }
        option_tokens: list[str] = []
        sources: list[str] = []
        settings: dict[str, str] = {}
        # The settings that consumed the next token as their value.
        consuming_settings: list[str] = []
        remaining = list(args)
        while remaining:
            token = remaining.pop(0)
            option, equals, value = token.partition("=")
            if token == "--":
                sources, remaining = sources + remaining, []
            elif not OPTION_PATTERN.match(token):
                sources.append(token)
            elif parameter := declared_options.get(option := option.replace("_", "-")):
                option_tokens.append(option + equals + value)
                if not (equals or getattr(parameter, "is_flag", False)):
                    if not remaining:
                        raise BadParameter(f"{option} needs a value.")
                    option_tokens.append(remaining.pop(0))
            elif not token.startswith("--"):
                option_tokens.append(token)
            else:
                name = option[2:].replace("-", "_")
                settings[name] = value if equals else "true"
                if not equals and remaining and _is_value_of(name, remaining[0]):
                    settings[name] = remaining.pop(0)
                    consuming_settings.append(name)
        for name in reversed(consuming_settings):
            if not sources and _may_be_source(name, settings[name]):
                sources, settings[name] = [settings[name]], "true"
        setting_tokens = [f"--setting={name}={value}" for name, value in settings.items()]
        return super().parse_args(ctx, [*setting_tokens, *option_tokens, "--", *sources])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Append the settings that all models share to the help text."""
        from kgdb.config import EncoderSettings, Hyperparameters, RunSettings

        sections = {
            "Budget (by default, training stops by itself on validation)": RunSettings,
            "Settings (defaults depend on model and graph; see `kgdb models`)": Hyperparameters,
            "Encoder (for sacn, rgcn, or any model with one vector an entity)": EncoderSettings,
        }
        for title, settings in sections.items():
            with formatter.section(title):
                fields = settings.model_fields.items()  # type: ignore[attr-defined]
                formatter.write_dl(
                    [(f"--{name.replace('_', '-')} X", field.description) for name, field in fields]
                )
