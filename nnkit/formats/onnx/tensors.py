"""ONNX's types and tensors as nnkit's, from the model's file or from those beside it."""

from __future__ import annotations

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from nnkit.errors import FileError, UnsupportedError
from nnkit.formats.lookalikes import lookalike
from nnkit.ir import UNKNOWN, Array, Dim, Shape, TensorType, frozen
from nnkit.settings import MAX_RANK, beyond, limits

_PLAIN = "FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"
DTYPES: dict[int, np.dtype[Any]] = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in map(TensorProto.DataType.Value, [*_PLAIN.split(), "COMPLEX64", "COMPLEX128"])
}
INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
# Their bits, and the narrowest type of nnkit's that holds each of their numbers exactly.
_NARROW: dict[int, tuple[int, int]] = {
    TensorProto.INT4: (4, TensorProto.INT8),
    TensorProto.UINT4: (4, TensorProto.UINT8),
    TensorProto.INT2: (2, TensorProto.INT8),
    TensorProto.UINT2: (2, TensorProto.UINT8),
    TensorProto.BFLOAT16: (16, TensorProto.FLOAT),
    TensorProto.FLOAT8E4M3FN: (8, TensorProto.FLOAT16),
    TensorProto.FLOAT8E4M3FNUZ: (8, TensorProto.FLOAT16),
    TensorProto.FLOAT8E5M2: (8, TensorProto.FLOAT16),
    TensorProto.FLOAT8E5M2FNUZ: (8, TensorProto.FLOAT16),
    TensorProto.FLOAT4E2M1: (4, TensorProto.FLOAT16),
}
IN_MODEL = "\0"
"""The location of a tensor that was taken out of the model's own file. No file has this name."""


def text(field: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        names = {number: name.lower() for name, number in TensorProto.DataType.items()}
        raise UnsupportedError(f"{names.get(code, f'type {code}')} tensors")
    return DTYPES[code]


def element_type(proto: TypeProto) -> np.dtype[Any]:
    if (kind := proto.WhichOneof("value")) != "tensor_type":
        raise UnsupportedError(f"{(kind or 'untyped').removesuffix('_type')} values")
    return dtype_of(proto.tensor_type.elem_type)


def shape_of(proto: TypeProto) -> Shape | None:
    """The declared dims, or None if even their number is unknown."""
    if not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    if len(dims) > MAX_RANK:
        raise FileError(f"it is damaged: a tensor has {len(dims)} dims")
    return tuple(map(_dim, dims))


# Exporters write these for any size, so two of them need not be equal.
_ANY_SIZE = ("", "none", "-1", "*", "dynamic", "unk", "unknown")


def _dim(proto: Any) -> Dim:
    if proto.HasField("dim_value"):
        return int(proto.dim_value) if proto.dim_value >= 0 else UNKNOWN
    name = text(proto.dim_param)
    is_anonymous = name.lower() in _ANY_SIZE or name.startswith(UNKNOWN)
    return UNKNOWN if is_anonymous else name


def type_proto(type_: TensorType) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type_.dtype), type_.shape)


class Storage:
    """Gives tensors' elements. External ones are read straight into the arrays that keep them."""

    def __init__(self, model: Path, arrays: dict[bytes, Array]) -> None:
        """`arrays` are those of the file's `Contents`. The external ones are added to them."""
        self._arrays = arrays
        self._folder = model.parent
        # A model hub's cache links the model and its data alike to files in one other folder.
        self._allowed = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent
        self._ranges: dict[tuple[Path, int, int], Array] = {}
        self._bytes_read: Counter[Path] = Counter()
        self._locations: dict[str, None] = {}

    @property
    def files(self) -> tuple[Path, ...]:
        """As the model names them, since a link may later lead elsewhere."""
        return tuple(self._folder / location for location in self._locations)

    def array(self, tensor: TensorProto | SparseTensorProto, widen: bool = False) -> Array:
        """With `widen`, types that nnkit lacks, such as int4 and bfloat16, come as wider ones."""
        if isinstance(tensor, SparseTensorProto):
            return self._densified(tensor)
        name, shape = text(tensor.name), tuple(tensor.dims)
        bits, code = _NARROW.get(tensor.data_type if widen else 0, (0, tensor.data_type))
        dtype = dtype_of(code)
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise FileError(f"it is damaged: {name!r} has the shape {list(shape)}")
        try:
            if bits:
                return self._unpacked(tensor, bits, dtype)
            if tensor.data_location == TensorProto.EXTERNAL:
                stored = self._external(tensor, math.prod(shape) * dtype.itemsize)
                return stored.view(dtype).reshape(shape)
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError):
            raise FileError(
                f"it is damaged: the data of {name!r} is not that of {TensorType(dtype, shape)}"
            ) from None

    def _unpacked(self, tensor: TensorProto, bits: int, dtype: np.dtype[Any]) -> Array:
        if tensor.data_location == TensorProto.EXTERNAL:
            packed = self._external(tensor, -(-math.prod(tensor.dims) * bits // 8)).tobytes()
            tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=packed)
        return numpy_helper.to_array(tensor).astype(dtype)

    def _densified(self, sparse: SparseTensorProto) -> Array:
        values, indices, shape = self.array(sparse.values), self.array(sparse.indices), sparse.dims
        if (size := math.prod(shape) * values.itemsize) > limits.tensor_bytes:
            name = text(sparse.values.name)
            raise FileError(
                f"its tensor {name!r} expands to {size:,} bytes, {beyond('tensor_bytes')}"
            )
        try:
            if indices.min(initial=0) < 0:
                raise ValueError
            dense = np.zeros(tuple(shape), values.dtype)
            flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim > 1 else indices
            dense.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError):
            name = text(sparse.values.name)
            raise FileError(f"the sparse tensor {name!r} is damaged or too large") from None
        return frozen(dense)

    def _external(self, tensor: TensorProto, nbytes: int) -> Array:
        entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if location == IN_MODEL and tensor.SerializeToString() in self._arrays:
            return self._arrays[tensor.SerializeToString()]
        subject = f"the data of {text(tensor.name)!r} is in {location!r}, which"
        path = Path(os.path.realpath(self._folder / location))
        leaves = Path(location).is_absolute() or ".." in Path(os.path.normpath(location)).parts
        if leaves or not any(map(path.is_relative_to, self._allowed)):
            raise FileError(f"{subject} is outside the model's folder")
        if offset < 0 or int(entries.get("length", 0)) not in (0, nbytes):
            raise ValueError
        key = (path, offset, nbytes)
        self._locations[location] = None
        try:
            if not path.is_file():
                raise FileError(f"{subject} is {'not a file' if path.exists() else 'missing'}")
            if key not in self._ranges:
                size = path.stat().st_size
                self._bytes_read[path] += nbytes
                if max(offset + nbytes, self._bytes_read[path]) > size:
                    with path.open("rb") as file:
                        seeming = lookalike(file.read(256), path.suffix)
                    cause = f"; {seeming}" if seeming else ""
                    raise FileError(f"{subject} is cut off at {size} bytes{cause}")
                self._ranges[key] = frozen(np.fromfile(path, np.uint8, nbytes, offset=offset))
        except OSError as error:
            raise FileError(f"{subject} cannot be read: {error.strerror}") from None
        self._arrays[tensor.SerializeToString()] = self._ranges[key]
        return self._ranges[key]
