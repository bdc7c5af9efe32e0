"""Concat, Tile and Pad."""

from __future__ import annotations

from typing import cast

import numpy as np

from nnkit.ir import UNKNOWN, Array, Dim, Ints, TensorType, Value, dim_product, dim_sum
from nnkit.ops.base import Permuted, op, require, require_choice
from nnkit.ops.dims import axes_of, axis_of, known_ints, listed_dims, same_dim
from nnkit.ops.tensor.shape import Movement
from nnkit.ops.tensor.slice import Indexing


@op
class Concat(Movement):
    quantizable = True

    axis: int

    def infer(self, first: Value, *others: Value) -> TensorType:
        along = axis_of(self.axis, first.rank)
        shape = list(first.shape)
        for other in others:
            require(other.rank == first.rank, f"it cannot join {first.type} and {other.type}")
            for axis, (dim, more) in enumerate(zip(shape, other.shape, strict=True)):
                if axis != along:
                    shape[axis] = same_dim(dim, more, f"the inputs' sizes on axis {axis}")
        shape[along] = dim_sum(*(x.shape[along] for x in (first, *others)))
        return first.type.with_shape(shape)

    def run(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def permuted(self, perm: Ints, *operands: Value) -> Permuted:
        return Permuted(
            tuple(range(len(operands))), perm, {"axis": perm.index(self.axis % len(perm))}
        )


@op
class Tile(Movement):
    control_ports = {1: "i"}
    takes_sizes = True

    def infer(self, x: Value, repeats: Value) -> TensorType:
        counts = listed_dims(repeats)
        require(len(counts) == x.rank, f"{x.type} cannot be repeated on {len(counts)} axes")
        return x.type.with_shape(list(map(_repeated, x.shape, counts)))

    def run(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.tolist())

    def permuted(self, perm: Ints, x: Value, repeats: Value) -> Permuted | None:
        return Permuted.reordering(perm, repeats, perm)


def _repeated(dim: Dim, count: Dim) -> Dim:
    require(isinstance(count, str) or count >= 0, f"it cannot repeat {count} times")
    return dim_product(dim, count)


@op
class Pad(Indexing):
    """`pads` lists every axis's start, then every axis's end. A negative amount crops."""

    control_ports = {1: "i", 3: "i"}
    scalar_ports = (2,)
    quantizable = True

    mode: str = "constant"

    def amounts(self, rank: int, pads: Ints, axes: Ints | None) -> list[tuple[int, int]]:
        """What is added before and after each axis."""
        padded = range(rank) if axes is None else axes_of(axes, rank)
        require(len(pads) == 2 * len(padded), f"{len(padded)} axes have {len(pads)} pads")
        require(not self.strict or min(pads, default=0) >= 0, "an amount is negative")
        amounts = [(0, 0)] * rank
        for index, axis in enumerate(padded):
            amounts[axis] = pads[index], pads[index + len(padded)]
        return amounts

    def known_amounts(
        self, x: Value, pads: Value, axes: Value | None
    ) -> list[tuple[int, int]] | None:
        listed = known_ints(pads)
        if listed is None or (axes and axes.known is None):
            return None
        return self.amounts(x.rank, listed, known_ints(axes) if axes else None)

    def infer(
        self, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None
    ) -> TensorType:
        require_choice("mode", self.mode, ("constant", "reflect", "edge", "wrap"))
        require(pads.rank == 1, f"its pads must be a vector, not {pads.type}")
        require(axes is None or axes.rank == 1, "its axes must be a vector")
        require(fill is None or fill.type.size == 1, "it must pad with a single value")
        count = axes.shape[0] if axes else x.rank
        fits = isinstance(count, str) or pads.type.admits([2 * count])
        require(fits, f"{count} axes have {pads.shape[0]} pads")
        if (amounts := self.known_amounts(x, pads, axes)) is not None:
            return x.type.with_shape(list(map(self._padded_dim, x.shape, amounts)))
        if axes or pads.contents is None or pads.shape != (2 * x.rank,):
            return x.type.with_shape((UNKNOWN,) * x.rank)
        return x.type.with_shape(list(map(dim_sum, x.shape, *pads.contents.reshape(2, -1))))

    def _padded_dim(self, dim: Dim, amount: tuple[int, int]) -> Dim:
        if isinstance(dim, str):
            return dim_sum(dim, *amount)
        left = dim + sum(min(side, 0) for side in amount)
        crops_fill = self.mode == "constant" and dim + sum(amount) >= 0
        require(left >= 0 or crops_fill, f"it crops more than the {dim} elements that there are")
        require(left or self.mode == "constant" or max(amount) <= 0, "there is nothing to repeat")
        reflects_once = max(amount) < max(left, 1) or self.mode != "reflect"
        require(reflects_once or not self.strict, f"it cannot mirror {max(amount)} of {left}")
        return dim + sum(amount)

    def run(
        self, x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None
    ) -> Array:
        listed = None if axes is None else tuple(axes.tolist())
        amounts = self.amounts(x.ndim, tuple(pads.tolist()), listed)
        if not amounts:
            return x
        kept = tuple(slice(max(-start, 0), end if end < 0 else None) for start, end in amounts)
        growth = np.maximum(amounts, 0)
        if self.mode == "constant":  # one side may crop what the other has added
            return np.pad(x, growth, constant_values=0 if fill is None else fill.item())[kept]
        return cast("Array", np.pad(x[kept], growth, self.mode))  # type: ignore[call-overload]

    def permuted(
        self,
        perm: Ints,
        x: Value,
        pads: Value,
        fill: Value | None = None,
        axes: Value | None = None,
    ) -> Permuted | None:
        if axes is None:
            return Permuted.reordering(perm, pads, (*perm, *(x.rank + axis for axis in perm)))
        if (listed := known_ints(axes)) is None:
            return None
        moved = np.array([perm.index(axis) for axis in axes_of(listed, x.rank)], np.int64)
        return Permuted((0,), perm, operands={3: moved})
