"""Sizes, bounds and slices that take nodes for arithmetic only where a number is not known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.ir import Value, is_at_least
from nnkit.ops.base import require
from nnkit.ops.dims import listed_dims, single_dim
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite import Sketch

Index = int | Value
"""A number, or an int64 vector of one element that holds it at run time."""


class Cut(NamedTuple):
    start: Index
    end: Index
    step: Index = 1


class Indices:
    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        self._op = sketch.op

    def elements(self, vector: Value) -> list[Index]:
        require(vector.dtype.kind == "i", f"{vector.name!r} must hold integers, not {vector.type}")
        if vector.rank == 1 and isinstance(vector.shape[0], str):
            raise UnsupportedError("a list whose length is computed at run time")
        if vector.rank == 1 and vector.known is not None:
            return list(vector.known.tolist())
        wide = self._sketch.cast(vector, np.int64)
        return [
            known if isinstance(known, int) else self._op("Gather", wide, [position])
            for position, known in enumerate(listed_dims(vector))
        ]

    def single(self, number: Value) -> Index:
        return self.elements(self._sketch.reshape(number, (1,)))[0]

    def vector(self, items: Sequence[Index]) -> Value:
        if all(isinstance(item, int) for item in items):
            return self._sketch.constant(np.array(items, np.int64))
        parts = [self._value(item) for item in items]
        return parts[0] if len(parts) == 1 else self._op("Concat", *parts, axis=0)

    def scalar(self, item: Index) -> int | Value:
        return item if isinstance(item, int) else self._op("Squeeze", item)

    def dim(self, x: Value, axis: int) -> Index:
        size = x.shape[axis]
        return size if isinstance(size, int) else self._op("Shape", x, start=axis, end=axis + 1)

    def dims(self, x: Value) -> list[Index]:
        return [self.dim(x, axis) for axis in range(x.rank)]

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return b if a == 0 else a if b == 0 else self._op("Add", a, b)

    def subtract(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a - b
        return a if b == 0 else self._op("Sub", a, b)

    def multiply(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a * b
        return b if a == 1 else a if b == 1 else self._op("Mul", a, b)

    def divide(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return a if b == 1 else self._op("Div", a, b)

    def clamp(self, item: Index, least: Index, greatest: Index) -> Index:
        if isinstance(item, int) and isinstance(least, int) and isinstance(greatest, int):
            return min(max(item, least), greatest)
        return self._op("Min", self._op("Max", self._value(item), least), greatest)

    def if_negative(self, item: Index, then: Index, otherwise: Index) -> Index:
        if isinstance(item, int):
            return then if item < 0 else otherwise
        if _is_size(item):
            return otherwise
        # 1 where it is negative, else 0.
        weight = self.subtract(0, self.clamp(item, -1, 0))
        return self.add(otherwise, self.multiply(weight, self.subtract(then, otherwise)))

    def sliced(self, x: Value, cuts: Mapping[int, Cut], strict: bool = False) -> Value:
        """`x` cut along some axes. It takes no node where that leaves `x` whole."""
        cuts = {axis: cut for axis, cut in cuts.items() if cut != (0, FAR, 1)}
        if not cuts:
            return x
        starts, ends, steps = map(self.vector, zip(*cuts.values(), strict=True))
        return self._op("Slice", x, starts, ends, list(cuts), steps, strict=strict)

    def with_dims(self, x: Value, sizes: Mapping[int, int]) -> Value:
        """`x` with sizes that inference could not see. A run checks them."""
        if all(x.shape[axis] == size for axis, size in sizes.items()):
            return x
        dims = [sizes[axis] if axis in sizes else self.dim(x, axis) for axis in range(x.rank)]
        return self.reshaped(x, dims)

    def reshaped(self, x: Value, dims: Sequence[Index]) -> Value:
        return self._op("Reshape", x, self.vector(dims), allowzero=True)

    def _value(self, item: Index) -> Value:
        return self.vector([item]) if isinstance(item, int) else item


def _is_size(item: Value) -> bool:
    """Whether it is made of tensors' named dims, and so not negative."""
    return item.known is None and is_at_least(single_dim(item), 0)
