"""Nesting depth limits, enforced before a recursive parser sees a document."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kgdb.errors import InputError
from kgdb.formats.decompression import open_bytes

MAX_DEPTH = 200
MAX_JSON_BYTES = 1 << 30
_DEPTH_DELTAS = np.zeros(256, np.int8)
_DEPTH_DELTAS[list(b"[{")], _DEPTH_DELTAS[list(b"]}")] = 1, -1
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
# Only the object of a triple term can be a triple term, so the closing delimiters are adjacent.
_NESTED_TERM_PATTERN = re.compile(rb"(?:\)>>(?:\s|#[^\r\n]*+)*+){%d}" % (MAX_DEPTH + 1))


def create_depth_error(location: object) -> InputError:
    """Create the error for a document at `location` that exceeds `MAX_DEPTH`."""
    return InputError(f"{location} nests more than {MAX_DEPTH} levels deep. Flatten it.")


def limit_json_depth(blocks: Iterable[bytes], location: object) -> Iterator[bytes]:
    """Yield the JSON `blocks` unchanged, each after checking its nesting depth.

    Raises:
        InputError: The depth exceeds `MAX_DEPTH`. The message names `location`.
    """
    depth, starts_in_string, pending_escape = 0, False, b""
    for block in blocks:
        text = (pending_escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" * text.endswith(b"\\")
        if len(delimiters := np.frombuffer(text.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)):
            in_string = np.logical_xor.accumulate(delimiters == ord('"')) ^ starts_in_string
            depths = depth + np.cumsum(_DEPTH_DELTAS[delimiters] * ~in_string, dtype=np.int32)
            if depths.max() > MAX_DEPTH:
                raise create_depth_error(location)
            depth, starts_in_string = depths[-1], in_string[-1]
        yield block


def limit_triple_term_depth(blocks: Iterable[bytes], location: object) -> Iterator[bytes]:
    """Yield Turtle-family `blocks` unchanged, each after checking the depth of its triple terms.

    Lists and blank nodes need no limit, as they are parsed without recursion.

    Raises:
        InputError: The depth exceeds `MAX_DEPTH`. The message names `location`.
    """
    for block in blocks:
        if _NESTED_TERM_PATTERN.search(block):
            raise create_depth_error(location)
        yield block


def read_json(path: Path, *, parse_float: Callable[[str], object] = str) -> Any:
    """Parse a JSON file. By default floats stay strings, so that 1.10 is not changed to 1.1.

    Raises:
        InputError: The file is unreadable, or exceeds `MAX_JSON_BYTES` or `MAX_DEPTH`.
        ValueError: The file is not valid UTF-8 JSON.
    """
    with open_bytes(path, max_size=MAX_JSON_BYTES) as stream:
        content = b"".join(limit_json_depth(iter(lambda: stream.read(1 << 20), b""), path))
    document = json.loads(content.decode("utf-8-sig"), parse_float=parse_float)
    if re.search(rb"\\u[dD][89a-fA-F]", content):
        # Raises for a lone surrogate, which is not encodable as UTF-8.
        json.dumps(document, ensure_ascii=False).encode()
    return document
