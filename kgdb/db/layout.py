"""The labels, properties and index names that kgdb stores. They must never change."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

# Recorded on every graph and model. A later kgdb reads every earlier format.
GRAPH_FORMAT = 1
# Format 2 adds the links' evidence, and the id index on a live graph's nodes.
MODEL_FORMAT = 2

GRAPH_LABEL = "KgdbGraph"
MODEL_LABEL = "KgdbModel"
CONCEPT_LABEL = "KgdbModelConcept"
KEY_CONSTRAINT_LABELS = {"kgdb_entity_key": "KgdbEntity", "kgdb_relation_key": "KgdbRelation"}
ENTITY_LOOKUP_INDEX = "kgdb_entity_lookup"
RELATION_LOOKUP_INDEX = "kgdb_relation_lookup"

# The labels and properties that kgdb writes. A node or relationship that has any other belongs to
# the user.
ENTITY_LABELS = ["Entity", "KgdbEntity"]
ENTITY_PROPERTIES = ["graph", "id", "name", "kgdb_name"]
TRIPLE_PROPERTIES = [
    *("kgdb", "split", "kgdb_update"),
    *("kgdb_time", "kgdb_times", "kgdb_weight", "kgdb_weights"),
    # Only while they equal kgdb_time and kgdb_weight.
    *("time", "weight"),
]
LINK_PROPERTIES = [
    *("kgdb", "model", "generation", "relation", "probability", "score", "rank"),
    *("evidence", "evidence_path"),
    # Only on links in a live graph.
    *("kgdb_head", "kgdb_tail"),
]

# Neo4j limits an index key to about 8 kB. A key here is a graph name plus an id.
MAX_KEY_BYTES = 8000

_RESERVED_TYPE_PATTERN = re.compile(r"PREDICTED|KGDB_.*", re.DOTALL)
_ESCAPED_TYPE_PATTERN = re.compile(r"FACT_\w*_[0-9a-f]{16}", re.ASCII)


def is_reserved_type(relationship_type: str) -> bool:
    """Return whether kgdb reserves `relationship_type`, so that it never denotes a triple."""
    return _RESERVED_TYPE_PATTERN.fullmatch(relationship_type) is not None


def to_relationship_type(relation: str) -> str:
    """Return the relationship type of `relation`: its name, escaped if reserved or invalid."""
    is_valid_type = relation and "\0" not in relation
    if (
        is_valid_type
        and not is_reserved_type(relation)
        and not _ESCAPED_TYPE_PATTERN.fullmatch(relation)
    ):
        return relation
    return f"FACT_{_slugify(relation)}_{hashlib.sha256(relation.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class VectorSlot:
    """The property, label and indexes that store one model's entity vectors.

    Attributes:
        key: The name of the vector property, from which the other names derive.
    """

    key: str

    @property
    def label(self) -> str:
        """The label of the nodes that store a vector."""
        return f"Kgdb_{self.key}"

    @property
    def index(self) -> str:
        """The name of the vector index."""
        return f"kgdb_{self.key}"

    @property
    def id_index(self) -> str:
        """The name of the index on `id_property`."""
        return f"kgdb_ids_{self.key}"

    @property
    def id_property(self) -> str:
        """The property that stores the model's entity id on a node of a live graph."""
        return f"kgdb_id_{self.key}"

    @property
    def identifiers(self) -> dict[str, str]:
        """The values of a query's `__label__`, `__property__` and `__id__` placeholders."""
        return {"label": self.label, "property": self.key, "id": self.id_property}


def get_vector_slot(model: Mapping[str, Any]) -> VectorSlot | None:
    """Return the slot that the properties of a model node refer to, if any."""
    label = model.get("vector_label")
    return VectorSlot(label.removeprefix("Kgdb_")) if label else None


def iterate_vector_slots(model: str) -> Iterator[VectorSlot]:
    """Yield the candidate slots for the model named `model`: without a suffix, then numbered."""
    base_key = f"embedding_{_slugify(model).lower()}".rstrip("_")
    yield VectorSlot(base_key)
    yield from (VectorSlot(f"{base_key}_{suffix}") for suffix in count(2))


def _slugify(text: str) -> str:
    """Replace each run of characters outside [A-Za-z0-9] with "_", and keep at most 60."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:60].strip("_")
