"""The registry of model classes by name, including plug-ins."""

from functools import cache
from importlib.metadata import entry_points

from kgdb.errors import InputError, format_suggestions
from kgdb.models.base import Model

MODELS: dict[str, type[Model]] = {}


def register[ModelType: type[Model]](model: ModelType) -> ModelType:
    """Class decorator that registers a model under its class name in lower case.

    Raises:
        InputError: If another class is registered under that name.
    """
    if MODELS.setdefault(model.name(), model) is not model:
        raise InputError(f"A model named {model.name()!r} exists already. Rename the class.")
    return model


@cache
def load_all_models() -> dict[str, type[Model]]:
    """Import the modules of the entry-point group `kgdb.models`, and return the full registry."""
    for plugin in entry_points(group="kgdb.models"):
        plugin.load()
    return MODELS


def get_model_class(name: str) -> type[Model]:
    """Return the model class registered as `name`, ignoring case. Loads plug-ins on a miss.

    Raises:
        InputError: If `name` is not a string or is not registered.
    """
    if not isinstance(name, str):
        raise InputError(f"model must be a model name, such as 'transe', got {name!r}.")
    if name.lower() not in MODELS and name.lower() not in load_all_models():
        raise InputError(
            f"No model is named {name!r}.{format_suggestions(name, MODELS)} `kgdb models` lists "
            "them."
        )
    return MODELS[name.lower()]
