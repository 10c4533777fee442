"""Knowledge graph embedding models, one per module.

Every module of this package is imported here, so `@register` is all that a new model needs.
"""

from importlib import import_module
from pkgutil import iter_modules

from kgdb.models.base import Comparators, Entities, Model, Relations, Rows, Side, Table
from kgdb.models.layers.translation import Translation
from kgdb.models.recipes import Profile
from kgdb.models.registry import MODELS, get_model_class, register

__all__ = [
    "MODELS",
    "Comparators",
    "Entities",
    "Model",
    "Profile",
    "Relations",
    "Rows",
    "Side",
    "Table",
    "Translation",
    "get_model_class",
    "register",
]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
