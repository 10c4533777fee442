"""Rejects the models and settings that sharded training cannot support."""

from collections.abc import Mapping
from typing import Any, NoReturn

from kgdb import models
from kgdb.config import Hyperparameters
from kgdb.errors import InputError
from kgdb.models import Model
from kgdb.models.convkb import ConvKB
from kgdb.models.hole import HolE
from kgdb.models.kg2e import KG2E
from kgdb.models.mlp import MLP
from kgdb.models.ntn import NTN
from kgdb.models.rescal import RESCAL
from kgdb.models.rotate import RotatE
from kgdb.models.transf import TransF
from kgdb.training.plan import create_meta_model


def _get_training_hooks(model_class: type[Model]) -> set[object]:
    """Return the class's implementations of four training hooks, to detect overrides."""
    return {
        model_class.prepare,
        model_class.after_epoch,
        model_class.relation_penalty,
        model_class.draw_rivals,
    }


# A hook may read whole tables and all triples. These implementations process each row
# independently, so they also work on a shard. A subclass that overrides one is not covered.
ROW_WISE_HOOKS = {
    *_get_training_hooks(Model),
    *(ConvKB.prepare, KG2E.prepare, MLP.prepare, NTN.prepare, TransF.prepare),
    *(Model.adopt, HolE.adopt, NTN.adopt, RESCAL.adopt, RotatE.adopt),
}


def check_shardable(model_name: str, settings: Mapping[str, Any]) -> None:
    """Raise `InputError` if the model or a setting needs whole tables or all triples.

    Called with the user's settings before the source is read, and again with the resolved ones.
    """
    model_class = models.get_model_class(model_name)
    hyperparameters = Hyperparameters.from_values(
        {"shared": not settings.get("typed")} | Hyperparameters.select_fields(settings)
    )
    model = create_meta_model(model_class, settings)
    if (
        model_class.mines_rules
        or model.rescores
        or not _get_training_hooks(model_class) <= ROW_WISE_HOOKS
        or not all(table.rate for table in model.tables().values())
    ):
        _raise_unsupported(
            f"{model_class.name()} reads whole tables or all triples", "choose another model"
        )
    if model_class.has_encoder(settings):
        _raise_unsupported("An encoder reads the whole graph", "choose a model without one")
    if hyperparameters.product_start and model_class.adopt not in ROW_WISE_HOOKS:
        _raise_unsupported(
            f"The product_start of {model_class.name()} reads whole tables", "set it to 0"
        )
    if hyperparameters.loss == "1-n" or not hyperparameters.negatives:
        _raise_unsupported(
            "With loss=1-n or negatives=0, every step reads the whole table",
            "use the softmax loss with sampled negatives",
        )
    if hyperparameters.goal == "classification":
        _raise_unsupported("goal=classification needs all triples of a relation", "omit goal")
    if hyperparameters.typed:
        _raise_unsupported("Typed negatives need all triples of a relation", "set typed to 0")


def _raise_unsupported(cause: str, remedy: str) -> NoReturn:
    """Raise `InputError` for a feature that distributed training does not support."""
    raise InputError(
        f"{cause}, which no worker has. Train without torchrun, or {remedy}: see the manual's "
        "page on several machines."
    )
