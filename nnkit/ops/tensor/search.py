"""Ops that give indices: by counting, or by searching the elements."""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import (
    UNKNOWN,
    Array,
    Dim,
    Ints,
    TensorType,
    Value,
    dim_difference,
    dim_quotient,
    is_at_least,
)
from nnkit.ops.base import NUMBERS, Op, Permuted, op, require
from nnkit.ops.dims import axis_of, listed_dims, single_dim

_INT64 = np.dtype(np.int64)


class GivesIndices(Op):
    family = "shape"
    kinds = NUMBERS


@op
class Range(GivesIndices):
    """Floats are added up step by step, as LiteRT and onnxruntime do."""

    kinds = "fi"

    def infer(self, start: Value, limit: Value, delta: Value) -> TensorType:
        require(start.rank == limit.rank == delta.rank == 0, "its inputs must be scalars")
        if start.known is not None and limit.known is not None and delta.known is not None:
            return start.type.with_shape((_count(start.known, limit.known, delta.known),))
        length: Dim = UNKNOWN
        if start.dtype.kind == "i":
            first, last, step = map(single_dim, (start, limit, delta))
            length = dim_quotient(dim_difference(last, first), step)
        return start.type.with_shape((length if is_at_least(length, 0) else UNKNOWN,))

    def run(self, start: Array, limit: Array, delta: Array) -> Array:
        steps = np.full(_count(start, limit, delta), delta)
        steps[:1] = start
        return steps.cumsum(dtype=start.dtype)


def _count(start: Array, limit: Array, delta: Array) -> int:
    require(delta != 0, "its step cannot be 0")
    with np.errstate(all="ignore"):
        is_float = start.dtype.kind == "f"
        steps = (limit - start) / delta if is_float else -((int(start) - int(limit)) // int(delta))
    require(abs(steps) < 2**48, f"it cannot count from {start} to {limit} by {delta}")
    return max(math.ceil(steps), 0)


@op
class NonZero(GivesIndices):
    """A row for each axis, a column for each element that is not zero."""

    kinds = "fiub"

    def infer(self, x: Value) -> TensorType:
        count = UNKNOWN if x.known is None else int(np.count_nonzero(x.known))
        return TensorType(_INT64, (x.rank, count))

    def run(self, x: Array) -> Array:
        return np.argwhere(x).T.astype(np.int64)


@op
class TopK(GivesIndices):
    """Values and their indices, always sorted. Of equal values the earlier comes first."""

    control_ports = {1: "i"}
    selects = True

    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def infer(self, x: Value, k: Value) -> list[TensorType]:
        axis, shape = axis_of(self.axis, x.rank), list(x.shape)
        require(k.shape == (1,), f"k must be a vector of one element, not {k.type}")
        size, [count] = shape[axis], listed_dims(k)
        fits = isinstance(count, str) or (count >= 0 and (isinstance(size, str) or count <= size))
        require(fits, f"it cannot take {count} of {size} elements")
        shape[axis] = count
        return [x.type.with_shape(shape), TensorType(_INT64, tuple(shape))]

    def run(self, x: Array, k: Array) -> list[Array]:
        # Negation would overflow on the least integer.
        keys = x if not self.largest else -x if x.dtype.kind == "f" else ~x
        order = keys.argsort(self.axis, kind="stable").take(np.arange(k[0]), self.axis)
        return [np.take_along_axis(x, order, self.axis), order.astype(np.int64)]

    def permuted(self, perm: Ints, x: Value, k: Value) -> Permuted:
        return Permuted((0,), perm, {"axis": perm.index(self.axis % x.rank)})


@op
class Unique(GivesIndices):
    """Of the slices along `axis`, or the flattened input's elements: the distinct ones, where
    each first occurs, which of them each slice is, and how often each occurs."""

    kinds = "fiub"

    sorted: bool = True
    axis: int | None = None

    def infer(self, x: Value) -> list[TensorType]:
        size = x.shape[0] if x.rank == 1 else x.type.size
        shape: list[Dim] = [UNKNOWN]
        if self.axis is not None:
            axis = axis_of(self.axis, x.rank)
            size, shape = x.shape[axis], [*x.shape[:axis], UNKNOWN, *x.shape[axis + 1 :]]
        each_value = TensorType(_INT64, (UNKNOWN,))
        each_element = TensorType(_INT64, (UNKNOWN if size is None else size,))
        return [x.type.with_shape(shape), each_value, each_element, each_value]

    def run(self, x: Array) -> list[Array]:
        x, axis = (x.ravel(), None) if self.axis is None else (x, self.axis)
        values, firsts, inverse, counts = np.unique(x, True, True, True, axis, equal_nan=False)
        order = np.arange(len(firsts)) if self.sorted else firsts.argsort()
        integers = firsts[order], order.argsort()[inverse.ravel()], counts[order]
        return [values.take(order, axis), *(array.astype(np.int64) for array in integers)]
