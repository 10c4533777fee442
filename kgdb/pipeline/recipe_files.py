"""Recipe files: training settings in TOML, which `tune` writes and `recipe=FILE` reads."""

import os
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from kgdb.errors import InputError, format_suggestions
from kgdb.utils.atomic_files import write_atomically

BUILT_IN_RECIPES, BUDGET_KEYS = ("tuned", "paper"), {"time", "epochs"}
HEADER = "# A recipe from kgdb tune.\n"
MAX_FILE_BYTES = 2**20


def apply_recipe_file(
    model: str | None, keywords: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """Merge the recipe file that `keywords["recipe"]` names, if any, into the keywords of `train`.

    Explicit arguments override the file. Either of `time` and `epochs` overrides both.

    Returns:
        The model's name and the merged keywords.

    Raises:
        InputError: The file is missing or malformed, or has a key that is not a setting.
    """
    recipe_name = keywords.get("recipe", BUILT_IN_RECIPES[0])
    if recipe_name in BUILT_IN_RECIPES or not isinstance(recipe_name, str | os.PathLike):
        return model, dict(keywords)
    path = Path(recipe_name).expanduser()
    recipe = _read_recipe(path)
    recipe_model = recipe.pop("model", None)
    _check_keys(path, recipe, model or recipe_model)
    overrides = {
        key: value for key, value in keywords.items() if key != "recipe" and value is not None
    }
    if BUDGET_KEYS & overrides.keys():
        recipe = {key: value for key, value in recipe.items() if key not in BUDGET_KEYS}
    return model or recipe_model, recipe | overrides


def check_recipe_writable(path: Path) -> None:
    """Create the parent directory, and check that `write_recipe` may write `path`.

    Raises:
        InputError: `path` is unwritable, or is a non-empty file that `tune` did not write.
    """
    try:
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(HEADER)) not in (b"", HEADER.encode()):
                    raise InputError(
                        f"{path} exists and is no recipe from kgdb tune. Choose another --out."
                    )
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise _create_write_error(path, error) from error


def write_recipe(path: Path, recipe: Mapping[str, Any], comment: str) -> None:
    """Write `recipe` atomically, after the header that marks it and a one-line `comment`."""
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(f"{HEADER}# {comment}\n{tomli_w.dumps(recipe)}".encode())
    except OSError as error:
        raise _create_write_error(path, error) from error


def _create_write_error(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write the recipe {path}: {error.strerror}. Choose another --out.")


def _read_recipe(path: Path) -> dict[str, Any]:
    """Parse the TOML recipe at `path`. Raises `InputError` if it is missing or invalid."""
    if not path.is_file():
        raise InputError(
            "Setting recipe cannot be "
            f"{str(path)!r}.{format_suggestions(str(path), BUILT_IN_RECIPES)} "
            "Give tuned, paper, or a file such as `kgdb tune` writes."
        )
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        recipe = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}. It must be TOML.") from error
    for key in ("model", "relation", "recipe"):
        if not isinstance(recipe.get(key, ""), str):
            raise InputError(f"In the recipe {path}, {key} must be a name in quotes.")
    if recipe.get("recipe", BUILT_IN_RECIPES[0]) not in BUILT_IN_RECIPES:
        raise InputError(f"In the recipe {path}, recipe can only be tuned or paper.")
    return recipe


def _check_keys(path: Path, recipe: Mapping[str, Any], model: str | None) -> None:
    """Allow only training settings: a recipe must not choose what is read or written."""
    from kgdb import models
    from kgdb.config import EncoderSettings, Hyperparameters, RunSettings
    from kgdb.training.plan import DEFAULT_MODEL

    model_class = models.get_model_class(model or DEFAULT_MODEL)
    valid_keys = {
        "relation",
        *RunSettings.model_fields,
        *Hyperparameters.model_fields,
        *EncoderSettings.model_fields,
    }
    valid_keys |= model_class.Options.model_fields.keys()
    if unknown := min(recipe.keys() - valid_keys, default=None):
        raise InputError(
            f"The recipe {path} has {unknown!r}, which is no setting of {model_class.name()}."
            f"{format_suggestions(unknown, valid_keys)} `kgdb train --help` lists the settings."
        )
