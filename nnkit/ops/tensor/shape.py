"""Ops that read or change a shape and keep the elements."""

from __future__ import annotations

import math
from collections import Counter
from typing import cast

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import (
    UNKNOWN,
    Array,
    Dim,
    Ints,
    Quantization,
    Step,
    TensorType,
    Value,
    dim_product,
    dim_quotient,
    format_shape,
    is_at_least,
    size_of,
)
from nnkit.ops.base import ANYTHING, Op, Permuted, op, require
from nnkit.ops.dims import axes_of, broadcast, known_ints, length_of, listed_dims, reshape_target

Dims = tuple[Dim, ...]  # here Shape is the op


class Movement(Op):
    family = "shape"
    kinds = ANYTHING
    moves_data = True


class Regrouping(Movement):
    """The elements stay in their order."""

    control_ports = {1: "i"}
    rearranges = True

    def as_step(self, x: Value, output: Value) -> Step | None:
        target = reshape_target(output.shape)
        return None if target is None else Step("reshape", target)

    def permuted(self, perm: Ints, x: Value, argument: Value | None = None) -> Permuted | None:
        """If it only adds or drops axes of size 1, as around a 1-D convolution."""
        if argument is None or argument.known is None or (x.quant and x.quant.axis is not None):
            return None
        shape = cast("TensorType", self.infer(x, argument)).shape
        olds, news = ([i for i, dim in enumerate(s) if dim != 1] for s in (x.shape, shape))
        if len(shape) == x.rank or [x.shape[i] for i in olds] != [shape[i] for i in news]:
            return None
        moved = iter([news[olds.index(axis)] for axis in perm if axis in olds])
        result = tuple(axis if dim == 1 else next(moved) for axis, dim in enumerate(shape))
        if (target := reshape_target(tuple(shape[axis] for axis in result))) is None:
            return None
        return Permuted((0,), result, operands={1: np.array(target, np.int64)}, op="Reshape")


@op
class Identity(Movement):
    elementwise = True
    rearranges = True

    def infer(self, x: Value) -> TensorType:
        return x.type

    def run(self, x: Array) -> Array:
        return x

    def as_step(self, x: Value, output: Value) -> Step:
        return Step("transpose", tuple(range(x.rank)))

    def moved_quantization(self, quant: Quantization, x: Value) -> Quantization:
        return quant


@op
class Transpose(Movement):
    rearranges = True

    perm: Ints = ()
    """Empty reverses the axes."""

    def order(self, rank: int) -> Ints:
        return self.perm or tuple(reversed(range(rank)))

    def infer(self, x: Value) -> TensorType:
        order = self.order(x.rank)
        require(sorted(order) == list(range(x.rank)), f"{list(order)} does not permute {x.type}")
        return x.type.with_shape([x.shape[axis] for axis in order])

    def run(self, x: Array) -> Array:
        return x.transpose(self.order(x.ndim))

    def as_step(self, x: Value, output: Value) -> Step:
        return Step("transpose", self.order(x.rank))

    def moved_quantization(self, quant: Quantization, x: Value) -> Quantization:
        return quant.transposed(self.order(x.rank))


@op
class Reshape(Regrouping):
    """-1 stands for what is left, and 0 for the input's dim unless `allowzero` is set."""

    takes_sizes = True

    allowzero: bool = False

    def infer(self, x: Value, shape: Value) -> TensorType:
        return x.type.with_shape(self._resolve(x.shape, listed_dims(shape)))

    def run(self, x: Array, shape: Array) -> Array:
        return x.reshape([int(dim) for dim in self._resolve(x.shape, tuple(shape.tolist()))])

    def _resolve(self, old: Dims, listed: Dims) -> Dims:
        misfit = GraphError(f"it cannot reshape {format_shape(old)} to {format_shape(listed)}")
        copies = () if self.allowzero else [axis for axis, dim in enumerate(listed) if dim == 0]
        negative = [dim for dim in listed if isinstance(dim, int) and dim < 0]
        if negative not in ([], [-1]) or any(axis >= len(old) for axis in copies):
            raise misfit
        new = [old[axis] if axis in copies else dim for axis, dim in enumerate(listed)]
        # A computed entry that may be negative may be the -1.
        open_ = [
            axis
            for axis, dim in enumerate(new)
            if dim == -1 or (isinstance(dim, str) and not (dim in old or is_at_least(dim, 0)))
        ]
        others = tuple(dim for axis, dim in enumerate(new) if axis not in open_)
        rest = _quotient(old, others) if len(open_) == 1 else UNKNOWN
        if rest is None and negative:
            raise misfit
        for axis in open_:
            new[axis] = UNKNOWN if rest is None else rest
        if None not in (sizes := {size_of(old), size_of(new)}) and len(sizes) > 1:
            raise misfit
        return tuple(new)


def _quotient(whole: Dims, part: Dims) -> Dim | None:
    """The dim that `part` lacks to be as large as `whole`; None if there can be none."""
    names, part_names = (Counter(d for d in s if isinstance(d, str)) for s in (whole, part))
    size, part_size = (math.prod(d for d in s if isinstance(d, int)) for s in (whole, part))
    if part_size == 0:
        return None
    if names == part_names:
        return None if size % part_size else size // part_size
    return dim_quotient(
        dim_product(size, *(names - part_names).elements()),
        dim_product(part_size, *(part_names - names).elements()),
    )


@op
class Squeeze(Regrouping):
    def infer(self, x: Value, axes: Value | None = None) -> TensorType:
        if axes is None:
            require(x.type.size is not None, f"it needs axes to squeeze {x.type}")
            return x.type.with_shape([dim for dim in x.shape if dim != 1])
        require(length_of(axes) <= x.rank, f"it squeezes more axes than {x.type} has")
        if (listed := known_ints(axes)) is None:
            return x.type.with_shape((UNKNOWN,) * (x.rank - length_of(axes)))
        dropped = axes_of(listed, x.rank)
        ones = all(x.shape[axis] == 1 or isinstance(x.shape[axis], str) for axis in dropped)
        require(ones, f"the axes {list(dropped)} of {x.type} are not all of size 1")
        return x.type.with_shape([dim for axis, dim in enumerate(x.shape) if axis not in dropped])

    def run(self, x: Array, axes: Array | None = None) -> Array:
        return x.squeeze(None if axes is None else tuple(axes.tolist()))


@op
class SqueezeAll(Op):
    """Drops every axis of size 1, also a free one. Its type is that for free dims other than 1.

    It states no facts, so that no pass takes it for a Reshape to that type.
    """

    family = "shape"
    kinds = ANYTHING
    in_onnx = False

    rank: int = -1
    """The rank for which later nodes were made, or -1 if they take any."""

    def infer(self, x: Value) -> TensorType:
        shape = [dim for dim in x.shape if dim != 1]
        require(
            self.rank in (-1, len(shape)),
            f"it would squeeze {format_shape(x.shape)} to a rank of {len(shape)}, but later layers "
            f"were read for {self.rank}; load the model with shapes=",
        )
        return x.type.with_shape(shape)

    def run(self, x: Array) -> Array:
        return x.squeeze()


@op
class Unsqueeze(Regrouping):
    def infer(self, x: Value, axes: Value) -> TensorType:
        rank = x.rank + length_of(axes)
        if (listed := known_ints(axes)) is None:
            return x.type.with_shape((UNKNOWN,) * rank)
        added, dims = axes_of(listed, rank), iter(x.shape)
        return x.type.with_shape([1 if axis in added else next(dims) for axis in range(rank)])

    def run(self, x: Array, axes: Array) -> Array:
        return np.expand_dims(x, tuple(axes.tolist()))


@op
class Expand(Movement):
    """Broadcasts against a shape."""

    control_ports = {1: "i"}
    takes_sizes = True

    def infer(self, x: Value, shape: Value) -> TensorType:
        dims = listed_dims(shape)
        negative = any(isinstance(dim, int) and dim < 0 for dim in dims)
        require(not negative, f"it cannot expand to {format_shape(dims)}")
        return x.type.with_shape(broadcast(x.shape, dims))

    def run(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))

    def permuted(self, perm: Ints, x: Value, shape: Value) -> Permuted | None:
        return Permuted.reordering(perm, shape, perm)


@op
class Shape(Op):
    """The dims from `start` up to `end`."""

    family = "shape"
    kinds = ANYTHING

    start: int = 0
    end: int = 64

    def dims(self, shape: Dims) -> Dims:
        return shape[self.start : self.end]

    def infer(self, x: Value) -> TensorType:
        return TensorType(np.dtype(np.int64), (len(self.dims(x.shape)),))

    def run(self, x: Array) -> Array:
        return np.array(self.dims(x.shape), np.int64)
