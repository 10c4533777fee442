"""The `tune` command."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import kgdb
from kgdb.cli import display, options
from kgdb.cli.source_options import SourceKeywords, add_source_options


@add_source_options()
@display.show_progress()
def tune_model(
    source: options.Source,
    model: options.ModelName = None,
    out: Annotated[Path, Option(help="The recipe to write")] = Path("recipe.toml"),
    time: Annotated[
        float | None, Option(help="The search time limit in seconds [default: 600]")
    ] = None,
    trials: Annotated[int | None, Option(help="Stop when the study has this many trials")] = None,
    trial_time: Annotated[
        float | None,
        Option(help="The time limit of a trial in seconds [default: a tenth of the time]"),
    ] = None,
    study: Annotated[
        Path | None, Option(help="The file of trials, which workers share [default: OUT.study]")
    ] = None,
    relation: options.Relation = None,
    *,
    source_options: SourceKeywords,
    device: options.Device = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Search for settings on validation, and write a recipe. Run it again to resume.

    Settings that you give stay fixed. --epochs is the length of each trial.
    """
    keywords: dict[str, Any] = source_options | options.parse_settings(settings)
    result = kgdb.tune(
        source,
        model,
        time=time,
        trials=trials,
        trial_time=trial_time,
        out=out,
        study=study,
        relation=relation,
        device=device,
        **keywords,
    )
    if as_json:
        display.print_json(vars(result) | {"trials": result.trials.to_dicts()})
        return
    display.print_text(f"{result.summary}\n")
    display.print_table(
        [{"setting": name, "value": str(value)} for name, value in result.recipe.items()]
    )
    # An address may hold a password.
    displayed_source = "SOURCE" if "://" in source else source
    command = shlex.join(
        ["kgdb", "train", displayed_source, "--recipe", str(out), "--out", "model"]
    )
    reminder = ", with the same options for the source" if source_options else ""
    display.print_text(f"\nTry next{reminder}:\n  {command}")
