"""Imports PyG 2.8 on versions of torch and Python that are newer than it is."""

import sys
import typing
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quiet_import() -> Iterator[None]:
    """Enclose an import of PyG, whose use of `torch.jit.script` raises a deprecation warning."""
    with warnings.catch_warnings():
        # The sentence ends differently from Python 3.14 on.
        warnings.filterwarnings("ignore", r"`torch\.jit\.script` is ")
        if sys.version_info >= (3, 15):
            from torch_geometric import inspector

            inspector.eval_type = _evaluate_annotation
        yield


def _evaluate_annotation(annotation: object, namespace: dict[str, Any]) -> object:
    """PyG's `eval_type` by a public API. Its own fails on Python 3.15, in every layer's init."""
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    return typing.get_type_hints(holder, namespace)["value"]
