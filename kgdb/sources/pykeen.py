"""Load PyKEEN's triples factories and datasets, without importing PyKEEN."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.convert.frames import decode_triples
from kgdb.graph.convert.pyg_edges import to_array
from kgdb.utils import progress

# The attribute of a `Dataset` that holds the factory of each split.
_FACTORY_ATTRIBUTES = {"train": "training", "valid": "validation", "test": "testing"}


def is_pykeen(source: object) -> bool:
    """Return whether `source` has the attributes of a triples factory or of a `Dataset`."""
    # The attribute lookups of a dataset may download it, and those of pandas find columns.
    return hasattr(type(source), "factory_dict") or "mapped_triples" in getattr(
        source, "__dict__", ()
    )


def load_pykeen(source: Any, *, name: str) -> Graph:
    """Convert a `TriplesFactory`, a `CoreTriplesFactory` or a `Dataset` to a graph.

    A dataset keeps its splits. The inverse triples of `create_inverse_triples` are not read, and
    ids without labels become names.

    Raises:
        InputError: If a triple has an id that the factory does not define.
    """
    factories = (
        {"train": source}
        if hasattr(source, "mapped_triples")
        else {split: getattr(source, key) for split, key in _FACTORY_ATTRIBUTES.items()}
    )
    frames, entities = [], set[str]()
    for split, factory in factories.items():
        if factory is None:
            continue
        triples = to_array(factory.mapped_triples)
        entity_names = _read_names(factory, "entity", triples[:, [0, 2]])
        relation_names = _read_names(factory, "relation", triples[:, 1])
        frames.append(decode_triples(triples, entity_names, relation_names, split))
        entities.update(filter(None, entity_names))
    if hasattr(factories["train"], "numeric_literals"):
        progress.note(
            "The factory's numeric_literals are not read, since a missing value is 0 there. Give "
            "the table that they came from as `attributes`."
        )
    return Graph.from_frame(pl.concat(frames), name=name, entities=list(entities))


def _read_names(factory: Any, kind: str, ids: Any) -> list[str]:
    """Return the name of each id of `kind`, "entity" or "relation", or "" for an unused id."""
    label_to_id: Mapping[str, int] | None = getattr(factory, f"{kind}_to_id", None)
    count = int(ids.max(initial=-1)) + 1
    if label_to_id is None:
        return [str(id) for id in range(max(count, factory.num_entities * (kind == "entity")))]
    labels = {int(id): str(label) for label, id in label_to_id.items()}
    if undefined := set(np.unique(ids).tolist()) - labels.keys():
        raise InputError(
            f"The factory's mapped_triples use the {kind} id {min(undefined)}, which {kind}_to_id "
            "lacks. Add it."
        )
    return [labels.get(id, "") for id in range(max(labels, default=-1) + 1)]
