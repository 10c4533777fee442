"""Reader for JSON and JSON Lines files that list edges and nodes, as flat records of strings."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kgdb.errors import InputError
from kgdb.formats.decompression import open_bytes
from kgdb.formats.nesting import MAX_JSON_BYTES, limit_json_depth
from kgdb.formats.tabular.text_files import strip_gz_suffix

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# The keys under which a document lists its records.
COLLECTION_KEYS = ("nodes", "edges", "links", "rels", "relationships", "triples")
LIST_SEPARATOR = "|"

Record = dict[str, str]


def has_json_suffix(path: Path) -> bool:
    """Return whether `path` ends in one of `JSON_SUFFIXES`, gzipped or not."""
    return strip_gz_suffix(path).suffix.lower() in JSON_SUFFIXES


def read_json_records(path: Path) -> list[Record]:
    """Read the records of a file. A nested key is named as in `start.id`, a list's as `0`, `1`.

    The file holds one record on each line, an array of them, an object with `COLLECTION_KEYS`, or
    SPARQL results.

    Raises:
        InputError: The file is not JSON in UTF-8, or has no records.
    """
    with open_bytes(path, max_size=MAX_JSON_BYTES) as stream:
        content = b"".join(limit_json_depth(iter(lambda: stream.read(1 << 20), b""), path))
    try:
        records = [
            dict(_flatten_record(record))
            for document in _parse_documents(content.decode("utf-8-sig"))
            for record in _list_records(document)
        ]
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}. Correct it.") from error
    if not any(records):
        raise InputError(
            f"{path} is JSON with no records. Give an object with head, relation and tail for each "
            "triple, in an array or on its own line."
        )
    return records


def _parse_documents(text: str) -> Iterator[Any]:
    """Yield the consecutive JSON values of `text`, with numbers as they are written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    position = 0
    while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        document, position = decoder.raw_decode(text, position)
        yield document


def _list_records(document: Any) -> list[Any]:
    """Return the records of one JSON value, which may be a record itself."""
    if isinstance(document, list):
        return document if all(isinstance(item, dict | list) for item in document) else [document]
    if not isinstance(document, dict):
        return []
    match document:
        case {"results": {"bindings": list(bindings)}, "head": {"vars": list(variables)}}:
            return [
                {f"?{name}": _get_binding_value(binding, name) for name in map(str, variables)}
                for binding in bindings
            ]
    collections = [
        list(value.values()) if isinstance(value, dict) else value
        for key in COLLECTION_KEYS
        if isinstance(value := document.get(key), dict | list)
    ]
    if not collections:
        return [document]
    # networkx states the direction once, for all edges.
    shared = {"directed": document["directed"]} if "directed" in document else {}
    return [
        shared | record if isinstance(record, dict) else record
        for collection in collections
        for record in collection
    ]


def _get_binding_value(binding: Any, name: str) -> Any:
    """Return the value of the SPARQL variable `name`, or "" if it is unbound."""
    term = binding.get(name) if isinstance(binding, dict) else None
    return term.get("value", "") if isinstance(term, dict) else ""


def _flatten_record(record: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted keys and the text of the scalars and lists of scalars in `record`."""
    items = (
        record.items()
        if isinstance(record, dict)
        else enumerate(record if isinstance(record, list) else ())
    )
    for key, value in items:
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif value is not None:
            scalars = value if isinstance(value, list) else [value]
            text = LIST_SEPARATOR.join(
                str(item) for item in scalars if isinstance(item, str | bool)
            )
            # Raises for a lone surrogate, which is not encodable as UTF-8.
            f"{key}{text}".encode()
            yield f"{prefix}{key}", text
