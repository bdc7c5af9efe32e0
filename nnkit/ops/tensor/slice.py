"""Ops that cut pieces out of a tensor."""

from __future__ import annotations

import numpy as np

from nnkit.ir import (
    UNKNOWN,
    Array,
    Dim,
    Ints,
    Shape,
    TensorType,
    Value,
    dim_difference,
    dim_min,
    dim_quotient,
    format_shape,
    is_at_least,
)
from nnkit.ops.base import Permuted, op, require
from nnkit.ops.dims import axes_of, axis_of, known_ints, length_of, listed_dims
from nnkit.ops.tensor.shape import Movement

# A bound this far out means "to the end", whatever the size of the axis.
FAR = 2**31 - 1


class Indexing(Movement):
    strict: bool = False
    """Refuses what ONNX forgives: a negative index or amount, a bound past the end, uneven
    parts. It never changes a result."""


@op
class Slice(Indexing):
    """As in Python, but going backward, a start before the first element is the first."""

    control_ports = {1: "i", 2: "i", 3: "i", 4: "i"}
    takes_sizes = True

    def infer(
        self,
        x: Value,
        starts: Value,
        ends: Value,
        axes: Value | None = None,
        steps: Value | None = None,
    ) -> TensorType:
        count = length_of(starts)
        lengths = {length_of(vector) for vector in (ends, axes, steps) if vector}
        require(lengths == {count}, "its starts, ends, axes and steps differ in number")
        if (cut := _cut_axes(x, starts, axes)) is None:
            return x.type.with_shape((UNKNOWN,) * x.rank)
        strides = listed_dims(steps) if steps else (1,) * count
        shape = list(x.shape)
        for axis, *bounds in zip(cut, listed_dims(starts), listed_dims(ends), strides, strict=True):
            shape[axis] = self._length(shape[axis], *bounds)
        return x.type.with_shape(shape)

    def _length(self, dim: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
        require(step != 0, "a step cannot be 0")
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
            if isinstance(dim, int):
                return len(range(dim)[self._span(dim, start, end, step)])
            if step == -1 and (start == -1 or start >= FAR) and end <= -FAR:
                return dim
        if step != 1:
            return UNKNOWN
        first, last = self._place(dim, start), self._place(dim, end)
        is_ordered = first == 0 or last == dim or self.strict or is_at_least(last, first)
        length = dim_difference(last, first) if is_ordered else UNKNOWN
        return UNKNOWN if isinstance(length, int) and length < 0 else length

    def _place(self, dim: Dim, bound: Dim) -> Dim:
        """Where a bound of a forward slice lies, from 0 to `dim`."""
        if isinstance(bound, int) and abs(bound) >= FAR:
            return dim if bound > 0 else 0
        if self.strict or bound in (0, dim):
            return bound
        if isinstance(bound, int) and bound < 0:
            return dim_difference(dim, dim_min(dim, -bound))
        return dim_min(bound, dim) if is_at_least(bound, 0) else UNKNOWN

    def _span(self, size: int, start: int, end: int, step: int) -> slice:
        if self.strict:
            inside = 0 <= start <= (size if end >= FAR else end) <= size
            require(inside, f"the slice {start}:{end} leaves an axis of size {size}")
        return _within(size, slice(start, end, step))

    def run(
        self,
        x: Array,
        starts: Array,
        ends: Array,
        axes: Array | None = None,
        steps: Array | None = None,
    ) -> Array:
        spans = [slice(None)] * x.ndim
        for index, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
            step = 1 if steps is None else int(steps[index])
            spans[axis] = self._span(x.shape[axis], int(starts[index]), int(ends[index]), step)
        return x[tuple(spans)] if spans else x

    def permuted(
        self,
        perm: Ints,
        x: Value,
        starts: Value,
        ends: Value,
        axes: Value | None = None,
        steps: Value | None = None,
    ) -> Permuted | None:
        if (cut := _cut_axes(x, starts, axes)) is None:
            return None
        moved = np.array([perm.index(axis) for axis in cut], np.int64)
        return Permuted((0,), perm, operands={3: moved})


def known_cuts(x: Value, *bounds: Value | None) -> dict[int, slice] | None:
    """A Slice's bounds by axis, if all are known."""
    if any(bound and bound.known is None for bound in bounds):
        return None
    starts, ends, axes, steps = ((b and known_ints(b)) or () for b in (*bounds, None, None)[:4])
    cuts = map(slice, starts, ends, steps or [1] * len(starts))
    return dict(zip(axes_of(axes or range(len(starts)), x.rank), cuts, strict=True))


def picks_of(size: int, cut: slice) -> range:
    """What a Slice keeps of an axis."""
    return range(size)[_within(size, cut)]


def _within(size: int, cut: slice) -> slice:
    return slice(max(cut.start, -size), cut.stop, cut.step)


def _cut_axes(x: Value, starts: Value, axes: Value | None) -> Ints | None:
    listed = known_ints(axes) if axes else range(length_of(starts))
    return None if listed is None else axes_of(listed, x.rank)


@op
class Split(Indexing):
    """Into the listed sizes, or into `num_outputs` equal parts, of which the last may be short."""

    control_ports = {1: "i"}
    takes_sizes = True

    axis: int = 0
    num_outputs: int = 0

    def infer(self, x: Value, split: Value | None = None) -> list[TensorType]:
        axis = axis_of(self.axis, x.rank)
        is_counted = self.num_outputs > 0
        require(is_counted != bool(split), "it needs either a list of sizes or num_outputs")
        if split:
            require(split.rank == 1 and split.shape != (0,), f"it cannot split by {split.type}")
            sizes = known_ints(split) or listed_dims(split)
            _check_sizes(x.shape[axis], sizes)
        else:
            sizes = self._equal_sizes(x.shape[axis])
        return [x.type.with_shape((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]

    def _equal_sizes(self, dim: Dim) -> Shape:
        count = self.num_outputs
        if isinstance(dim, str):
            return (dim_quotient(dim, count),) * count
        size = -(-dim // count)
        last = dim - size * (count - 1)
        fits = last == size or (last > 0 and not self.strict)
        require(fits, f"it cannot split {dim} into {count} equal parts")
        return (size,) * (count - 1) + (last,)

    def run(self, x: Array, split: Array | None = None) -> list[Array]:
        sizes = np.asarray(self._equal_sizes(x.shape[self.axis]) if split is None else split)
        return np.split(x, sizes.cumsum()[:-1], self.axis)

    def permuted(self, perm: Ints, x: Value, split: Value | None = None) -> Permuted:
        return Permuted((0,), perm, {"axis": perm.index(self.axis % len(perm))})


def _check_sizes(dim: Dim, sizes: Shape) -> None:
    numbers = [size for size in sizes if isinstance(size, int)]
    adds_up = isinstance(dim, str) or len(numbers) < len(sizes) or sum(numbers) == dim
    fits = adds_up and min(numbers, default=0) >= 0
    require(fits, f"it cannot split {dim} into {format_shape(sizes)}")
