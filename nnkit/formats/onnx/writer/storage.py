"""Putting a model on the disk, a weight at a time: protobuf would hold three copies of them all."""

from __future__ import annotations

import hashlib
import mmap
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from nnkit.errors import UnsupportedError
from nnkit.files import replacing
from nnkit.formats.int4 import packed_int4
from nnkit.formats.onnx.tensors import INT4
from nnkit.formats.onnx.wire import field_head
from nnkit.formats.streaming import pieces
from nnkit.ir import Module, Value

MAX_FILE_BYTES = (2 << 30) - 1
"""What protobuf can parse."""
# Runtimes can map a weight into memory if it starts on a page.
_ALIGNMENT = 4096
_DIGITS = 16

Chunk = bytes | Value
"""A constant stands for its elements."""


def save(model: ModelProto, weights: Mapping[str, Value], path: Path, source: Module) -> None:
    """Write `model` with `weights` as further initializers, beside it if they do not fit in.

    Their file is named after its contents and written first. So at every moment, `path` is a
    whole model that names its own weights.
    """
    folder = path.resolve().parent
    obsolete, written = _data_files_of(path), None
    chunks = _with_weights(model, weights)
    try:
        if _length(chunks) > MAX_FILE_BYTES:
            data, offsets = _laid_out(weights)
            location = f"{path.name}.{_digest(data)}.data"
            for name, value in weights.items():
                model.graph.initializer.append(_reference(value, location, offsets[name]))
            if _length(chunks := _with_weights(model, {})) > MAX_FILE_BYTES:
                raise UnsupportedError(f"cannot write {path}: its graph alone exceeds 2 GB")
            obsolete.discard(beside := folder / location)
            if not source.was_read_from(beside):
                written = None if beside.exists() else beside
                _write(beside, data)
        _write(path, chunks)
    except BaseException:
        if written:
            written.unlink(missing_ok=True)
        raise
    for file in obsolete:
        if not source.was_read_from(file):
            with suppress(OSError):
                file.unlink()


def _data_files_of(path: Path) -> set[Path]:
    """Those that an earlier save wrote for the model at `path`, and that it still names."""
    pattern = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{{_DIGITS}}}\.data")
    with suppress(OSError, ValueError):  # no model there, or an empty file
        files = [file for file in path.resolve().parent.iterdir() if pattern.fullmatch(file.name)]
        if files and path.is_file():
            with (
                path.open("rb") as old,
                mmap.mmap(old.fileno(), 0, access=mmap.ACCESS_READ) as text,
            ):
                return {file for file in files if text.find(file.name.encode()) >= 0}
    return set()


def _with_weights(model: ModelProto, weights: Mapping[str, Value]) -> list[Chunk]:
    graph: list[Chunk] = [model.graph.SerializeToString(deterministic=True)]
    for value in weights.values():
        data = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [value])
        tensor = [_header(value).SerializeToString(), *data]
        graph += _field(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
    rest = ModelProto()
    rest.CopyFrom(model)
    rest.ClearField("graph")
    head = rest.SerializeToString(deterministic=True)
    return [head, *_field(ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, chunks: list[Chunk]) -> list[Chunk]:
    """A field of protobuf's length-delimited type."""
    return [field_head(number, _length(chunks)), *chunks]


def _length(chunks: Iterable[Chunk]) -> int:
    return sum(len(c) if isinstance(c, bytes) else _stored_bytes(c) for c in chunks)


def _stored_bytes(value: Value) -> int:
    count = value.type.nbytes or 0
    return (count + 1) // 2 if value.dtype == INT4 else count


def _header(value: Value) -> TensorProto:
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return TensorProto(name=value.name, dims=map(int, value.shape), data_type=code)


def _laid_out(weights: Mapping[str, Value]) -> tuple[list[Chunk], dict[str, int]]:
    chunks: list[Chunk] = []
    offsets, end = {}, 0
    for name, value in weights.items():
        gap = -end % _ALIGNMENT
        chunks += [bytes(gap), value]
        offsets[name] = end + gap
        end += gap + _length([value])
    return chunks, offsets


def _reference(value: Value, location: str, offset: int) -> TensorProto:
    tensor = _header(value)
    tensor.data_location = TensorProto.EXTERNAL
    for key, entry in {"location": location, "offset": offset, "length": _length([value])}.items():
        tensor.external_data.add(key=key, value=str(entry))
    return tensor


def _buffers(chunks: Iterable[Chunk]) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        if isinstance(chunk, bytes):
            yield chunk
        elif chunk.dtype == INT4:
            yield packed_int4(np.asarray(chunk.data)).data
        else:
            yield from pieces(np.asarray(chunk.data))


def _digest(chunks: Iterable[Chunk]) -> str:
    digest = hashlib.sha256()
    for buffer in _buffers(chunks):
        digest.update(buffer)
    return digest.hexdigest()[:_DIGITS]


def _write(path: Path, chunks: Iterable[Chunk]) -> None:
    with replacing(path) as file:
        file.writelines(_buffers(chunks))
