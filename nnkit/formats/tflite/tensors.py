"""The names, types and constant data of a subgraph's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.errors import FileError, GraphError, UnsupportedError
from nnkit.formats.tflite.records import Blocks, Sparsity, Subgraph, Tensor
from nnkit.ir import UNKNOWN, Array, Ints, Quantization, TensorType, format_shape, frozen
from nnkit.ops.base import require
from nnkit.settings import MAX_RANK, beyond, limits

_PLAIN = ("float16", "float32", "float64", "complex64", "complex128", "bool")
_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
# Narrow integers are packed, the first element in the lowest bits. nnkit gives each a byte.
_PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
DTYPES: dict[str, np.dtype[Any]] = {
    **{name.upper(): np.dtype(name) for name in (*_PLAIN, *_INTEGERS)},
    **{name: np.dtype(name.lower()[:-1] + "8") for name in _PACKED_BITS},
}
# Elsewhere LiteRT takes a 32- or 64-bit integer as it is, whatever parameters it carries.
_SCALES_WIDE_INTEGERS = ("CONV", "FULLY_CONNECTED", "MATMUL", "QUANTIZE", "LSTM", "RNN", "SVDF")


class Tensors:
    """A tensor that nnkit cannot compute with has the dtype `object`, and an `obstacle`."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.records = subgraph.tensors
        self.names = _unique_names(self.records, first=(*subgraph.inputs, *subgraph.outputs))
        self._scaled = {
            index
            for operator in subgraph.operators
            if any(word in operator.name for word in _SCALES_WIDE_INTEGERS)
            for index in (*operator.inputs, *operator.outputs, *operator.intermediates)
        }
        self._types: dict[int, tuple[TensorType, str]] = {}
        self._data: dict[int, Array | None] = {}

    def type(self, index: int) -> TensorType:
        return self._typed(index)[0]

    def obstacle(self, index: int) -> str:
        return self._typed(index)[1]

    def data(self, index: int) -> Array | None:
        """A constant's elements: a view of the file's bytes, unless they are packed or sparse."""
        if index not in self._data:
            self._data[index] = _constant(self.records[index], self.type(index).dtype)
        return self._data[index]

    def _typed(self, index: int) -> tuple[TensorType, str]:
        if index not in self._types:
            tensor = self.records[index]
            if min(tensor.shape, default=0) < -1 or len(tensor.shape) > MAX_RANK:
                raise _damaged(tensor, f"its shape is {format_shape(tensor.shape[:MAX_RANK])}")
            is_free = len(tensor.signature) == len(tensor.shape) and not tensor.data.size
            dims = zip(tensor.shape, tensor.signature if is_free else tensor.shape, strict=True)
            shape = tuple(UNKNOWN if -1 in both else both[0] for both in dims)
            try:
                if tensor.unreadable or tensor.type not in DTYPES:
                    raise UnsupportedError(tensor.unreadable or f"tensors of {tensor.type}")
                self._types[index] = TensorType(DTYPES[tensor.type], shape, self._quant(index)), ""
            except UnsupportedError as error:
                self._types[index] = TensorType(np.dtype(object), shape), str(error)
        return self._types[index]

    def _quant(self, index: int) -> Quantization | None:
        tensor = self.records[index]
        dtype, scale = DTYPES[tensor.type], tensor.scale
        if dtype.kind not in "iu" or (dtype.itemsize > 2 and index not in self._scaled):
            return None
        if tensor.blocks:
            return self._blockwise(tensor, tensor.blocks)
        if not scale.any():
            return None
        if len(tensor.zero_point) not in (1, len(scale)):
            raise _damaged(
                tensor, f"it has {len(scale)} scales and {len(tensor.zero_point)} zero points"
            )
        if not (np.isfinite(scale) & (scale >= 0)).all():
            raise UnsupportedError("a scale that is negative or not finite")
        zero_point = np.resize(tensor.zero_point, scale.shape)
        if not np.array_equal(zero_point, zero_point.astype(dtype)):
            raise UnsupportedError(f"a zero point outside {dtype}")
        zero_point, bits = zero_point.astype(dtype), _PACKED_BITS.get(tensor.type)
        if scale.size == 1:
            return Quantization(scale[0], zero_point[0], bits=bits)
        # Some converters leave the weights' axis on a bias.
        axis = tensor.quantized_dimension if len(tensor.shape) > 1 else 0
        if axis < 0 or tensor.shape[axis : axis + 1] != scale.shape:
            raise _damaged(
                tensor, f"it has {len(scale)} scales for axis {axis} of {list(tensor.shape)}"
            )
        return Quantization(scale, zero_point, axis, bits=bits)

    def _blockwise(self, tensor: Tensor, blocks: Blocks) -> Quantization:
        def parameters(index: int) -> Array | None:
            is_plain = 0 <= index < len(self.records) and not self.records[index].blocks
            return self.data(index) if is_plain else None

        scales, zero_points = parameters(blocks.scales), parameters(blocks.zero_points)
        if not tensor.shape or blocks.size < 1:
            raise _damaged(tensor, f"it has blocks of {blocks.size}")
        shape = (*tensor.shape[:-1], -(-tensor.shape[-1] // blocks.size))
        if scales is None or scales.dtype.kind != "f" or scales.size != math.prod(shape):
            raise _damaged(tensor, f"it lacks a scale for each block of {blocks.size}")
        if zero_points is not None and zero_points.size == scales.size and zero_points.any():
            raise UnsupportedError("blocks with zero points, which LiteRT ignores")
        zeros, bits = np.zeros(shape, DTYPES[tensor.type]), _PACKED_BITS.get(tensor.type)
        return Quantization(scales.reshape(shape), zeros, len(shape) - 1, blocks.size, bits)


def _constant(tensor: Tensor, dtype: np.dtype[Any]) -> Array | None:
    count = math.prod(tensor.shape)
    if dtype.hasobject or (count and not tensor.data.size and not tensor.sparsity):
        return None
    if min(tensor.shape, default=0) < 0:
        raise _damaged(tensor, "it is a constant of unknown size")
    elements = _elements(tensor, dtype)
    if tensor.sparsity:
        try:
            places = _sparse_places(tensor.sparsity, tensor.shape, len(elements))
        except GraphError as error:
            raise _damaged(tensor, f"it is sparse, and {error}") from None
        stored, elements = elements, np.zeros(count, dtype)
        elements[places] = stored[: len(places)]
    if len(elements) < count:
        raise _damaged(
            tensor, f"it is {dtype}{list(tensor.shape)}, but has {tensor.data.size} bytes"
        )
    try:
        return frozen(elements)[:count].reshape(tensor.shape)
    except ValueError:  # empty, but with other dims beyond what NumPy can address
        raise _damaged(tensor, f"its shape is {list(tensor.shape)}") from None


def _elements(tensor: Tensor, dtype: np.dtype[Any]) -> Array:
    data = tensor.data
    if bits := _PACKED_BITS.get(tensor.type):
        at_top = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return np.asarray(at_top.view(dtype).ravel() >> 8 - bits)
    if dtype.kind == "b":
        return np.asarray(data != 0)
    return data[: len(data) - len(data) % dtype.itemsize].view(dtype)


def _damaged(tensor: Tensor, problem: str) -> FileError:
    return FileError(f"its tensor {tensor.name!r} is damaged: {problem}")


def _unique_names(tensors: Sequence[Tensor], first: Sequence[int]) -> list[str]:
    """Each tensor's name. Of those that share one, the earliest in `first` or the file keeps it."""
    owners: dict[str, int] = {}
    for index in (*first, *range(len(tensors))):
        owners.setdefault(tensors[index].name, index)
    names = []
    for index, tensor in enumerate(tensors):
        name = tensor.name
        if not name or owners[name] != index:
            name = f"{name or 'tensor'}_{index}"
            while owners.setdefault(name, index) != index:
                name += "_"
        names.append(name)
    return names


def _sparse_places(sparsity: Sparsity, shape: Ints, capacity: int) -> Array:
    """For each stored element, of which there are `capacity` at most, its flat index in `shape`.

    The levels form a tree: each is an axis, or the inside of a block along an axis, in the order
    of traversal. A compressed level lists only some children for each entry of the level above.
    """
    order, block_map, levels = sparsity
    rank = len(shape)
    require(
        sorted(order) == list(range(len(levels))) and len(levels) == rank + len(block_map),
        "its order of traversal does not fit its shape",
    )
    require(
        4 * math.prod(shape) <= limits.tensor_bytes,
        f"its bytes as float32 are {beyond('tensor_bytes')}",
    )
    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(block_map, rank):
        block = levels[order.index(inner)].size
        require(
            0 <= axis < rank and block > 0 and extents[axis] % block == 0, "a block does not fit"
        )
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)
    listed = [len(level.segments) for level in levels if level.segments is not None]
    for (_, segments, indices), dim in zip(levels, order, strict=True):
        if segments is None or indices is None:
            require(len(places) * extents[dim] <= max([capacity, *listed]), "it lacks elements")
            places = np.add.outer(places, np.arange(extents[dim]) * strides[dim]).ravel()
            continue
        counts: Array = np.diff(segments.astype(np.int64))
        require(
            len(segments) == len(places) + 1
            and segments[0] == 0
            and (counts >= 0).all()
            and segments[-1] == len(indices)
            and ((indices >= 0) & (indices < extents[dim])).all(),
            "its indices do not fit its shape",
        )
        places = np.repeat(places, counts) + indices.astype(np.int64) * strides[dim]
    require(len(places) <= capacity, "it lacks elements")
    return places
