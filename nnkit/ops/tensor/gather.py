"""Ops that read or write the elements that a tensor of indices names."""

from __future__ import annotations

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Array, Ints, TensorType, Value, format_shape
from nnkit.ops.base import Permuted, op, require, require_choice
from nnkit.ops.dims import axis_of, same_dim
from nnkit.ops.tensor.slice import Indexing


class Lookup(Indexing):
    control_ports = {1: "i"}
    index_port = 1
    takes_sizes = True

    def checked(self, indices: Array, size: int) -> Array:
        for index in (indices.min(), indices.max()) if indices.size else ():
            inside = (0 if self.strict else -size) <= int(index) < size
            require(inside, f"the index {index} is outside an axis of size {size}")
        return indices

    def coordinates(self, indices: Array, sizes: Ints) -> tuple[Array, ...]:
        """An array for each axis, from indices that list them along their last."""
        return tuple(map(self.checked, np.moveaxis(indices, -1, 0), sizes))


def _index_depth(indices: Value, axes: int) -> int:
    """How many of the `axes` each index names."""
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or depth > axes:
        raise GraphError(f"{indices.type} cannot hold coordinates on {axes} axes")
    return depth


@op
class Gather(Lookup):
    axis: int = 0

    def infer(self, x: Value, indices: Value) -> TensorType:
        axis = axis_of(self.axis, x.rank)
        return x.type.with_shape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def run(self, x: Array, indices: Array) -> Array:
        flat = self.checked(indices, x.shape[self.axis]).ravel()
        axis = self.axis % x.ndim
        return x.take(flat, axis).reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def indexed_axes(self, x: Value, indices: Value) -> Ints:
        return (self.axis % x.rank,)

    def permuted(self, perm: Ints, x: Value, indices: Value) -> Permuted:
        along, extra = self.axis % x.rank, indices.rank - 1
        result: list[int] = []
        for axis in perm:
            if axis == along:
                result += range(along, along + indices.rank)
            else:
                result.append(axis + extra * (axis > along))
        return Permuted((0,), tuple(result), {"axis": perm.index(along)})


@op
class GatherND(Lookup):
    batch_dims: int = 0

    def infer(self, x: Value, indices: Value) -> TensorType:
        shared = self.batch_dims
        fits = 0 <= shared < min(x.rank, indices.rank)
        require(fits, f"{x.type} and {indices.type} cannot share {shared} batch axes")
        depth = _index_depth(indices, x.rank - shared)
        require(depth, "its indices name no axis")
        batch = [same_dim(x.shape[i], indices.shape[i], "the batch sizes") for i in range(shared)]
        return x.type.with_shape((*batch, *indices.shape[shared:-1], *x.shape[shared + depth :]))

    def run(self, x: Array, indices: Array) -> Array:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        places = (*batch, *self.coordinates(indices, x.shape[self.batch_dims :]))
        return np.asarray(x[places], x.dtype)

    def indexed_axes(self, x: Value, indices: Value) -> Ints:
        return tuple(range(self.batch_dims, self.batch_dims + _index_depth(indices, x.rank)))


COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        COMBINERS[reduction].at(y, places, updates)
    return y


@op
class ScatterND(Lookup):
    """`x` with `updates` written to the places that `indices` names, or combined with them."""

    moves_data = False

    reduction: str = "none"

    def infer(self, x: Value, indices: Value, updates: Value) -> TensorType:
        require_choice("reduction", self.reduction, ("none", *COMBINERS))
        depth = _index_depth(indices, x.rank)
        require(depth, "its indices name no axis")
        shape = indices.shape[:-1] + x.shape[depth:]
        fits = updates.type.admits(shape)
        require(fits, f"its updates must be {format_shape(shape)}, not {updates.type}")
        return x.type

    def run(self, x: Array, indices: Array, updates: Array) -> Array:
        return scattered(x, self.coordinates(indices, x.shape), updates, self.reduction)

    def indexed_axes(self, x: Value, indices: Value, updates: Value) -> Ints:
        return tuple(range(_index_depth(indices, x.rank)))
