"""The labels, property keys and index that RDF adds to `layout`. They never change."""

from collections.abc import Mapping
from typing import Any

from kgdb.db import layout

RESOURCE_LABELS = ["Resource", "KgdbEntity"]
EXACT_LITERALS = "kgdb_literals"
RESOURCE_KEYS = ["uri", EXACT_LITERALS]
QUAD_KEYS = [*layout.TRIPLE_PROPERTIES, "named_graph"]
RESOURCE_LOOKUP = "kgdb_resource_lookup"


def get_namespaces(record: Mapping[str, Any]) -> dict[str, str]:
    """Return the namespaces of a graph's catalog record, by prefix."""
    return dict(zip(record.get("prefixes", []), record.get("namespaces", []), strict=True))
