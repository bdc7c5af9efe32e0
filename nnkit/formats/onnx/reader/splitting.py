"""Reading a file's weights straight into arrays: protobuf would hold two more copies of them.

This follows protobuf's wire format just far enough to find the large tensors of the main graph.
Whatever it does not understand, it copies for protobuf to judge.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from nnkit.files import reading
from nnkit.formats.onnx.tensors import DTYPES, IN_MODEL
from nnkit.formats.onnx.wire import LENGTH_DELIMITED, field_head
from nnkit.formats.sources import Contents
from nnkit.ir import Array, frozen

MIN_BYTES = 4096
"""A smaller tensor stays in its message."""
# A file that is no model may consist of tiny fields, which protobuf refuses far more quickly.
_MAX_FIELDS = 1 << 20
_VARINT, _MAX_VARINT_BYTES = 0, 10
_ELEMENT_FIELDS = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
_FIXED_BYTES = {1: 8, 5: 4}

_Replace = Callable[[int, int], bytes | None]
"""Gets a large field's number and end, and may give other bytes for the whole field."""


def split(path: Path) -> Contents:
    with reading(path) as file:
        splitter = _Splitter(file)
        return Contents(splitter.model(os.fstat(file.fileno()).st_size), splitter.arrays)


class _Splitter:
    def __init__(self, file: BufferedReader) -> None:
        self._file, self._fields_left = file, _MAX_FIELDS
        self.arrays: dict[bytes, Array] = {}

    def model(self, end: int) -> bytes:
        return self._through(end, {ModelProto.GRAPH_FIELD_NUMBER: self._graph})

    def _graph(self, end: int) -> bytes:
        readers = {
            GraphProto.INITIALIZER_FIELD_NUMBER: self._tensor,
            GraphProto.NODE_FIELD_NUMBER: self._node,
        }
        return self._through(end, readers)

    def _node(self, end: int) -> bytes:
        """Other ops may be opaque, and must then keep their attributes to be written again."""
        start = self._file.tell()
        message = self._through(end, {NodeProto.ATTRIBUTE_FIELD_NUMBER: self._attribute})
        with suppress(DecodeError):
            node = NodeProto.FromString(message)
            if node.op_type == "Constant" and not node.domain:
                return message
        return self._whole(start, end)

    def _attribute(self, end: int) -> bytes:
        return self._through(end, {AttributeProto.T_FIELD_NUMBER: self._tensor})

    def _tensor(self, end: int) -> bytes:
        start, found = self._file.tell(), list[tuple[int, int, int]]()

        def skip(number: int, stop: int) -> bytes | None:
            if number not in _ELEMENT_FIELDS:
                return None
            found.append((number, self._file.tell(), stop))
            self._file.seek(stop)
            return b""

        message = self._message(end, skip)
        with suppress(DecodeError):
            tensor = TensorProto.FromString(message)
            if len(found) == 1 and _may_leave(tensor, found[0][0]):
                return self._stand_in(tensor, *found[0][1:], end)
        return self._whole(start, end)

    def _stand_in(self, tensor: TensorProto, start: int, stop: int, end: int) -> bytes:
        """An array of its own is aligned, unlike its place in the file."""
        array = np.empty(stop - start, np.uint8)
        self._file.seek(start)
        count = self._file.readinto(array.data)
        self._file.seek(end)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=IN_MODEL)
        tensor.external_data.add(key="offset", value=str(start))
        message: bytes = tensor.SerializeToString()
        self.arrays[message] = frozen(array) if count == len(array) else array[:0]
        return message

    def _whole(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _through(self, end: int, readers: Mapping[int, Callable[[int], bytes]]) -> bytes:
        """The message, with its large fields as the `readers` for their numbers give them."""

        def replace(number: int, stop: int) -> bytes | None:
            if number not in readers:
                return None
            inner = readers[number](stop)
            return field_head(number, len(inner)) + inner

        return self._message(end, replace)

    def _message(self, end: int, replace: _Replace) -> bytes:
        file, parts = self._file, []
        copied = file.tell()
        while field := self._next_field(end):
            start, number, size = field
            stop = file.tell() + size
            if size >= MIN_BYTES and (other := replace(number, stop)) is not None:
                parts += [self._whole(copied, start), other]
                copied = stop
            file.seek(stop)
        return b"".join([*parts, self._whole(copied, end)])

    def _next_field(self, end: int) -> tuple[int, int, int] | None:
        """Its start, its number, and how many of its bytes are unread. None if there is none."""
        start = self._file.tell()
        self._fields_left -= 1
        if start >= end or self._fields_left < 0 or (tag := self._varint()) is None:
            return None
        number, kind = divmod(tag, 8)
        if kind == _VARINT:
            size = None if self._varint() is None else 0
        else:
            size = self._varint() if kind == LENGTH_DELIMITED else _FIXED_BYTES.get(kind)
        if not number or size is None or self._file.tell() + size > end:
            return None
        return start, number, size

    def _varint(self) -> int | None:
        number = 0
        for shift in range(0, 7 * _MAX_VARINT_BYTES, 7):
            if not (byte := self._file.read(1)):
                break
            number |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return number
        return None


def _may_leave(tensor: TensorProto, field: int) -> bool:
    """Whether `field` has all its elements, as NumPy stores them, and no shape rests on them."""
    has_others = tensor.HasField("raw_data") or tensor.float_data or tensor.HasField("segment")
    if has_others or tensor.data_location or tensor.external_data:
        return False
    if field == TensorProto.FLOAT_DATA_FIELD_NUMBER:
        return bool(tensor.data_type == TensorProto.FLOAT)
    return tensor.data_type in DTYPES and tensor.data_type != TensorProto.INT64
