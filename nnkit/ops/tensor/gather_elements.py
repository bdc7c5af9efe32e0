"""Ops that pick, place or keep single elements by their position."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Ints, TensorType, Value
from nnkit.ops.base import Permuted, op, require, require_choice
from nnkit.ops.dims import axis_of
from nnkit.ops.tensor.gather import COMBINERS, Lookup, scattered
from nnkit.ops.tensor.shape import Movement


class ElementLookup(Lookup):
    """Each index names a place along `axis`; on the other axes, its own position does."""

    axis: int = 0

    def check_indices(self, x: Value, indices: Value) -> None:
        along = axis_of(self.axis, x.rank)
        fits = indices.rank == x.rank and all(
            axis == along or isinstance(size, str) or isinstance(count, str) or count <= size
            for axis, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True))
        )
        require(fits, f"the indices {indices.type} do not fit {x.type}")

    def indexed_axes(self, x: Value, *others: Value) -> Ints:
        return (self.axis % x.rank,)

    def permuted(self, perm: Ints, x: Value, *others: Value) -> Permuted:
        ports = tuple(range(1 + len(others)))
        return Permuted(ports, perm, {"axis": perm.index(self.axis % x.rank)})

    def places(self, x: Array, indices: Array) -> tuple[Array, ...]:
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = self.checked(indices, x.shape[self.axis])
        return tuple(places)


@op
class GatherElements(ElementLookup):
    def infer(self, x: Value, indices: Value) -> TensorType:
        self.check_indices(x, indices)
        return x.type.with_shape(indices.shape)

    def run(self, x: Array, indices: Array) -> Array:
        return x[self.places(x, indices)]


@op
class ScatterElements(ElementLookup):
    moves_data = False

    reduction: str = "none"

    def infer(self, x: Value, indices: Value, updates: Value) -> TensorType:
        require_choice("reduction", self.reduction, ("none", *COMBINERS))
        self.check_indices(x, indices)
        fits = updates.type.admits(indices.shape)
        require(fits, f"the updates {updates.type} do not fit the indices {indices.type}")
        return x.type

    def run(self, x: Array, indices: Array, updates: Array) -> Array:
        return scattered(x, self.places(x, indices), updates, self.reduction)


@op
class Trilu(Movement):
    """Zeroes what lies below the `k`th diagonal, or unless `upper`, above it."""

    control_ports = {1: "i"}
    moves_data = False

    upper: bool = True

    def infer(self, x: Value, k: Value | None = None) -> TensorType:
        require(x.rank >= 2, f"it needs matrices, not {x.type}")
        require(k is None or k.type.size in (1, None), "k must be one number")
        return x.type

    def run(self, x: Array, k: Array | None = None) -> Array:
        rows, columns = x.shape[-2:]
        diagonal = 0 if k is None else min(max(k.item(), -rows), columns)
        return np.triu(x, diagonal) if self.upper else np.tril(x, diagonal)
