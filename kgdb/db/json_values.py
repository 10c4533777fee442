"""Converts the driver's values to JSON-compatible values."""

import base64
import math
from typing import Any

from neo4j import graph, spatial, time, vector


def to_json_value(value: Any) -> Any:
    """Recursively convert a driver value to one that strict JSON can represent.

    Non-finite floats become strings, temporal values ISO 8601 strings and bytes Base64.
    """
    match value:
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case None | bool() | int() | float() | str():
            return value
        case graph.Node():
            return {
                "element_id": value.element_id,
                "labels": sorted(value.labels),
                "properties": to_json_value(dict(value)),
            }
        case graph.Relationship():
            start, end = (None if node is None else node.element_id for node in value.nodes)
            return {
                "element_id": value.element_id,
                "type": value.type,
                "start": start,
                "end": end,
                "properties": to_json_value(dict(value)),
            }
        case graph.Path():
            return {
                "nodes": to_json_value(value.nodes),
                "relationships": to_json_value(value.relationships),
            }
        # Durations and points are tuples too, so they come before lists.
        case time.Date() | time.Time() | time.DateTime() | time.Duration():
            return value.iso_format()
        case spatial.Point():
            return {"srid": value.srid, "coordinates": list(value)}
        case vector.Vector():
            return to_json_value(value.to_native())
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case dict():
            return {key: to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            # A transitive closure has millions of ids, and a call for each would take seconds.
            return [item if type(item) is str else to_json_value(item) for item in value]
    return str(value)
