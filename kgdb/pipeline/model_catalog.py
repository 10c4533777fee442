"""Describes the registered models."""

from typing import Any

from kgdb.models.registry import get_model_class, load_all_models

# The size of FB15k, and the dimension at which parameters are counted.
ENTITY_COUNT, RELATION_COUNT, DIM = 14_951, 1_345, 100
PARAMETER_COUNT_BASIS = (
    f"at dim {DIM} for FB15k, without an encoder's layers, and with reciprocal relations only "
    "where a model needs them"
)


def describe_models(name: str | None = None) -> list[dict[str, Any]]:
    """Return the name, formula, paper, parameter count and options of `name`, or of all models."""
    model_classes = (
        [get_model_class(name)]
        if name
        else [model_class for _, model_class in sorted(load_all_models().items())]
    )
    return [
        {
            "name": model_class.name(),
            "formula": model_class.formula,
            "paper": model_class.paper,
            "parameters": model_class(DIM, model_class.Options()).floats(
                ENTITY_COUNT, RELATION_COUNT * (1 + model_class.needs_reciprocal)
            ),
            "options": {
                key: field.description for key, field in model_class.Options.model_fields.items()
            },
        }
        for model_class in model_classes
    ]
