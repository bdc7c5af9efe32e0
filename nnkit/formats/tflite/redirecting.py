"""Giving a TFLite file another entry and other outputs, while all else stays byte for byte."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import tflite
from flatbuffers.table import Table

# Where a table's vtable keeps each field.
_SUBGRAPHS, _METADATA, _SIGNATURES, _OUTPUTS = 8, 16, 18, 8


def redirected(data: bytes, subgraph: int, outputs: Sequence[int] | None = None) -> bytes:
    """The file with `subgraph` as its first and no signatures, and with those `outputs`."""
    model = tflite.Model.GetRootAs(data)
    root, entry = model._tab, model.Subgraphs(subgraph)._tab
    result = bytearray(data + bytes(-len(data) % 4))

    def point(place: int, to: int) -> None:
        struct.pack_into("<I", result, place, to - place)

    def set_vector(table: Table, field: int, numbers: Sequence[int]) -> None:
        if offset := table.Offset(field):
            point(table.Pos + offset, len(result))
            result.extend(struct.pack(f"<I{len(numbers)}i", len(numbers), *numbers))

    point(root.Vector(root.Offset(_SUBGRAPHS)), entry.Pos)
    set_vector(root, _SIGNATURES, ())
    if outputs is not None:
        set_vector(entry, _OUTPUTS, outputs)
        set_vector(root, _METADATA, ())  # a stored memory plan would let the outputs overlap
    return bytes(result)
