"""Reductions along axes."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from nnkit.ir import UNKNOWN, Array, Ints, TensorType, Value
from nnkit.ops.base import NUMBERS, Op, Permuted, op, require
from nnkit.ops.dims import axes_of, axis_of, known_ints, length_of
from nnkit.ops.math.elementwise import divide
from nnkit.ops.nn.activations import log_sum_of_powers


class Reduce(Op):
    family = "reduction"
    kinds = NUMBERS
    control_ports = {1: "i"}

    keepdims: bool = True
    noop_with_empty_axes: bool = False

    def reduce(self, x: Array, axes: Ints) -> Any:
        """The reduction, with the reduced axes kept."""
        raise NotImplementedError

    def reduced_axes(self, rank: int, listed: Ints) -> Ints:
        return axes_of(listed or (() if self.noop_with_empty_axes else range(rank)), rank)

    def infer(self, x: Value, axes: Value | None = None) -> TensorType:
        count = length_of(axes) if axes else 0
        listed = known_ints(axes) if axes and count else ()
        if listed is None:
            require(count <= x.rank, f"it reduces {count} axes of {x.type}")
            return x.type.with_shape((UNKNOWN,) * (x.rank if self.keepdims else x.rank - count))
        reduced = self.reduced_axes(x.rank, listed)
        return x.type.with_shape(
            [
                1 if axis in reduced else dim
                for axis, dim in enumerate(x.shape)
                if self.keepdims or axis not in reduced
            ]
        )

    def run(self, x: Array, axes: Array | None = None) -> Array:
        reduced = self.reduced_axes(x.ndim, () if axes is None else tuple(axes.tolist()))
        y = np.asarray(self.reduce(x, reduced)).astype(x.dtype, copy=False)
        return y if self.keepdims else y.squeeze(reduced)

    def permuted(self, perm: Ints, x: Value, axes: Value | None = None) -> Permuted | None:
        listed = known_ints(axes) if axes else ()
        if listed is None:
            return None
        reduced = self.reduced_axes(x.rank, listed)
        moved = np.array(sorted(map(perm.index, reduced)), np.int64)
        result = perm if self.keepdims else without_axes(perm, reduced)
        return Permuted((0,), result, operands={1: moved})


def without_axes(perm: Ints, dropped: Ints) -> Ints:
    """What `perm` does to the axes that remain once the original's `dropped` axes are gone."""
    remaining = [axis for axis in perm if axis not in dropped]
    return tuple(map(sorted(remaining).index, remaining))


def _sum(x: Array, axes: Ints) -> Any:
    # NumPy sums pairwise only along a contiguous axis; elsewhere float32 would lose digits.
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else None, keepdims=True)


@op
class ReduceSum(Reduce):
    quantizable = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        return _sum(x, axes)


@op
class ReduceMean(Reduce):
    quantizable = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        total = np.asarray(_sum(x, axes))
        return divide(total, np.array(math.prod(x.shape[axis] for axis in axes), total.dtype))


@op
class ReduceProd(Reduce):
    widens_float16 = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        return x.prod(axes, keepdims=True)

    def permuted(self, perm: Ints, x: Value, axes: Value | None = None) -> Permuted | None:
        # A quantized product is rounded after each factor, so their order matters.
        return None if x.quant else super().permuted(perm, x, axes)


@op
class ReduceL2(Reduce):
    def reduce(self, x: Array, axes: Ints) -> Any:
        return np.sqrt(_sum(np.square(x, dtype=np.float64), axes))


@op
class ReduceL1(Reduce):
    def reduce(self, x: Array, axes: Ints) -> Any:
        return _sum(np.abs(x), axes)


@op
class ReduceSumSquare(Reduce):
    widens_float16 = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        return _sum(np.square(x), axes)


@op
class ReduceLogSum(Reduce):
    def reduce(self, x: Array, axes: Ints) -> Any:
        return np.log(_sum(x, axes))


@op
class ReduceLogSumExp(Reduce):
    def reduce(self, x: Array, axes: Ints) -> Any:
        wide = x.astype(np.float64)
        peak = wide.max(axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        return log_sum_of_powers(wide - peak, axes) + peak


def _extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@op
class ReduceMax(Reduce):
    kinds = NUMBERS + "b"
    selects = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        return x.max(axes, keepdims=True, initial=_extremes(x.dtype)[0])


@op
class ReduceMin(Reduce):
    kinds = NUMBERS + "b"
    selects = True

    def reduce(self, x: Array, axes: Ints) -> Any:
        return x.min(axes, keepdims=True, initial=_extremes(x.dtype)[1])


class ArgExtreme(Op):
    """ONNX does not say how NaN ranks. As in LiteRT, any number is preferred to it."""

    family = "reduction"
    kinds = NUMBERS
    extreme: ClassVar[np.ufunc]

    axis: int = 0
    keepdims: bool = True
    select_last_index: bool = False

    def infer(self, x: Value) -> TensorType:
        axis = axis_of(self.axis, x.rank)
        require(x.shape[axis] != 0, f"axis {axis} of {x.type} is empty")
        shape = (*x.shape[:axis], *(1,) * self.keepdims, *x.shape[axis + 1 :])
        return TensorType(np.dtype(np.int64), shape)

    def run(self, x: Array) -> Array:
        hits = x == self.extreme.reduce(x, self.axis, keepdims=True)
        if not self.select_last_index:
            return np.asarray(hits.argmax(self.axis, keepdims=self.keepdims), np.int64)
        from_end = np.flip(hits, self.axis).argmax(self.axis, keepdims=self.keepdims)
        return np.asarray(x.shape[self.axis] - 1 - from_end, np.int64)

    def permuted(self, perm: Ints, x: Value) -> Permuted:
        axis = self.axis % x.rank
        result = perm if self.keepdims else without_axes(perm, (axis,))
        return Permuted((0,), result, {"axis": perm.index(axis)})


@op
class ArgMax(ArgExtreme):
    extreme = np.fmax


@op
class ArgMin(ArgExtreme):
    extreme = np.fmin


class Cumulative(Op):
    family = "reduction"
    kinds = NUMBERS
    control_ports = {1: "i"}
    widens_float16 = True
    combine: ClassVar[np.ufunc]

    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: Value, axis: Value) -> TensorType:
        require(axis.type.size in (1, None), f"the axis must be one number, not {axis.type}")
        axes_of(known_ints(axis) or (), x.rank)
        return x.type

    def run(self, x: Array, axis: Array) -> Array:
        y, step = np.full(x.shape, self.combine.identity, x.dtype), -1 if self.reverse else 1
        terms, sums = (np.moveaxis(array, axis.item(), 0)[::step] for array in (x, y))
        if self.exclusive:
            terms, sums = terms[:-1], sums[1:]
        self.combine.accumulate(terms, 0, x.dtype, out=sums)
        return y

    def permuted(self, perm: Ints, x: Value, axis: Value) -> Permuted | None:
        if (listed := known_ints(axis)) is None:
            return None
        return Permuted((0,), perm, operands={1: np.array(perm.index(listed[0] % x.rank))})


@op
class CumSum(Cumulative):
    combine = np.add


@op
class CumProd(Cumulative):
    in_onnx = False
    combine = np.multiply
