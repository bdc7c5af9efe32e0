"""Tensor types: dtype, shape and quantization."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from nnkit.ir.dims import UNKNOWN, Dim

Array = NDArray[Any]
Ints = tuple[int, ...]
Shape = tuple[Dim, ...]


# Checks format their messages before they fail, and NumPy is slow to name a dtype.
dtype_name = functools.cache(str)


def frozen(array: Array) -> Array:
    """`array` itself, made read-only. If it is ours alone, a constant then needs no copy."""
    array.flags.writeable = False
    return array


def read_only(array: Array) -> Array:
    return frozen(array.view())


def size_of(shape: Sequence[Dim]) -> int | None:
    """The number of elements, or None if a dim is only a name."""
    for dim in shape:
        if isinstance(dim, str):
            return None
    return math.prod(cast("Ints", shape))


def format_shape(shape: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def inverse(perm: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point).

    As in ONNX, the parameters are scalars for a whole tensor, vectors along `axis`, or of the
    tensor's own rank with one entry for each `block_size` elements along `axis`. The zero
    point's dtype is the stored one; `bits` is set where fewer bits than that are used.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block_size: int | None = None
    bits: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", read_only(np.array(self.scale, np.float32)))
        object.__setattr__(self, "zero_point", read_only(np.array(self.zero_point)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        numbers = self.scale.tobytes(), self.zero_point.tobytes()
        return (*numbers, self.dtype, self.axis, self.block_size, self.bits)

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale!s}, zero point {self.zero_point}"
        blocks = f" in blocks of {self.block_size}" if self.block_size else ""
        return f"{self.scale.size} scales along axis {self.axis}{blocks}"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.zero_point.dtype

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest stored integer."""
        bits = self.bits or 8 * self.dtype.itemsize
        least = -(1 << bits - 1) if self.dtype.kind == "i" else 0
        return least, least + (1 << bits) - 1

    @property
    def real_range(self) -> tuple[float, float]:
        """The least and the greatest number that it can stand for."""
        with np.errstate(invalid="ignore"):
            least, greatest = (
                (x - self.zero_point.astype(float)) * self.scale for x in self.limits
            )
        return float(least.min()), float(greatest.max())

    def fits(self, shape: Shape) -> bool:
        """Whether a tensor of `shape` has as many channels as there are scales."""
        if self.axis is None:
            return True
        if not 0 <= self.axis < len(shape):
            return False
        return bool(self.block_size) or shape[self.axis] == self.scale.size

    def transposed(self, perm: Ints) -> Quantization:
        if self.axis is None:
            return self
        moved = replace(self, axis=perm.index(self.axis))
        if self.block_size is None:
            return moved
        return replace(
            moved, scale=self.scale.transpose(perm), zero_point=self.zero_point.transpose(perm)
        )

    def dequantize(self, stored: Array) -> Array:
        scale, zero_point = self._broadcastable(stored.shape)
        wide = np.float32 if self.dtype.itemsize <= 2 else np.float64
        with np.errstate(all="ignore"):  # a quantizer gives a mask of -inf an infinite scale
            steps = np.subtract(stored, zero_point, dtype=wide)
            return np.asarray(steps * scale, np.float32)

    def quantize(self, real: Array) -> Array:
        """Round to the nearest step, with ties away from zero as in LiteRT, and saturate."""
        scale, zero_point = self._broadcastable(real.shape)
        with np.errstate(all="ignore"):
            steps = np.asarray(np.asarray(real, np.float32) / scale)
        if self.dtype.itemsize > 2:
            steps = steps.astype(np.float64)
        # Just under a half, since the sum with a half may round up by itself.
        steps += np.copysign(np.nextafter(steps.dtype.type(0.5), 0), steps)
        np.trunc(steps, out=steps)
        steps[np.isnan(steps)] = 0
        steps += zero_point
        return steps.clip(*self.limits, out=steps).astype(self.dtype)

    def _broadcastable(self, shape: Ints) -> tuple[Array, Array]:
        """Scale and zero point in a form that broadcasts against a tensor of `shape`."""
        if self.axis is None:
            return self.scale, self.zero_point
        if self.block_size is None:
            along = (-1,) + (1,) * (len(shape) - self.axis - 1)
            return self.scale.reshape(along), self.zero_point.reshape(along)
        block = np.arange(shape[self.axis]) // self.block_size
        return self.scale.take(block, self.axis), self.zero_point.take(block, self.axis)


@dataclass(frozen=True)
class TensorType:
    """A tensor's stored `dtype`, its `shape`, and its `quant` if it is quantized.

    A dim is a size, a name, or a sum of products of names such as `batch*length`. Equal dims have
    equal sizes.

    >>> print(nnkit.TensorType(np.dtype("float32"), ("batch", 10)))
    float32[batch, 10]
    """

    dtype: np.dtype[Any]
    shape: Shape
    quant: Quantization | None = None

    def __str__(self) -> str:
        plain = f"{dtype_name(self.dtype)}{format_shape(self.shape)}"
        return f"{plain} ({self.quant})" if self.quant else plain

    @property
    def size(self) -> int | None:
        """The number of elements, or None if a dim is a name."""
        return size_of(self.shape)

    @property
    def nbytes(self) -> int | None:
        return None if (size := self.size) is None else size * self.dtype.itemsize

    @property
    def real(self) -> TensorType:
        """The type of the numbers that a quantized tensor stands for."""
        return TensorType(np.dtype(np.float32), self.shape) if self.quant else self

    @property
    def one_batch(self) -> TensorType:
        """This type with a named first dim, taken to be the batch, set to 1."""
        is_named = self.shape and isinstance(self.shape[0], str)
        return self.with_shape((1, *self.shape[1:])) if is_named else self

    @property
    def anonymous(self) -> TensorType:
        """This type without its dims' names, which mean something only within one graph."""
        return self.with_shape([UNKNOWN if isinstance(dim, str) else dim for dim in self.shape])

    def widened(self, shape: Shape) -> TensorType:
        """The type that admits this one's shape and `shape`, of equal rank, too."""
        return self.with_shape(
            [a if a == b else UNKNOWN for a, b in zip(self.shape, shape, strict=True)]
        )

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape), self.quant)

    def with_quant(self, quant: Quantization) -> TensorType:
        return TensorType(quant.dtype, self.shape, quant)

    def admits(self, shape: Sequence[Dim]) -> bool:
        """Whether nothing known contradicts that this type has `shape`."""
        return len(shape) == len(self.shape) and all(
            a == b or isinstance(a, str) or isinstance(b, str)
            for a, b in zip(self.shape, shape, strict=True)
        )
