"""A digest of a graph that is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from nnkit.ir.graph import Graph

_DIGITS = 12


def fingerprint_of(content: object) -> str:
    """For a graph, an array, or plain data that holds those."""
    digest = hashlib.sha256()
    for part in _parts(content):
        digest.update(part)
    return digest.hexdigest()[:_DIGITS]


def _parts(content: object) -> Iterator[bytes | memoryview]:
    if isinstance(content, Graph):
        # `original` is a reader's own object. The node's `reason` and layer say what it is.
        nodes = [
            (x.op, x.inputs, x.outputs, x.layer_name, {**x.attrs, "original": None})
            for x in content.nodes
        ]
        values = [(value.name, value.type, value.data) for value in content.values]
        content = content.inputs, content.outputs, content.variables, nodes, values
    elif is_dataclass(content):
        content = [getattr(content, field.name) for field in fields(content)]
    elif isinstance(content, Mapping):
        content = list(content.items())
    if isinstance(content, np.ndarray) and not content.dtype.hasobject:
        yield f"{content.dtype}{content.shape}".encode()
        yield np.ascontiguousarray(content).reshape(-1).view(np.uint8).data
    elif isinstance(content, np.ndarray | np.generic):
        yield from _parts(content.tolist())
    elif isinstance(content, tuple | list):
        yield f"{len(content)}:".encode()
        for item in content:
            yield from _parts(item)
    else:
        yield f"{content!a},".encode()
