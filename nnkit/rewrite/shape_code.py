"""The shortest nodes that give named dims at run time, shared by all that need the same."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from nnkit.ir import Dim, Shape, Value, bound_of, terms_of
from nnkit.ops.dims import listed_dims
from nnkit.rewrite.sketch import Sketch

Places = dict[Dim, tuple[str, int]]
"""For each named dim, a tensor that has it, and the axis."""


def note_places(places: Places, holders: Iterable[Value]) -> Places:
    for x in holders:
        for axis, dim in enumerate(x.shape):
            if isinstance(dim, str):
                places.setdefault(dim, (x.name, axis))
    return places


def constant_target(old: Shape, new: Shape) -> list[int] | None:
    """What Reshape takes to bring `old` into `new`, where 0 copies a dim and -1 is the rest."""
    target = [
        dim if isinstance(dim, int) else 0 if old[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(new)
    ]
    # Beside a copied dim that is empty at run time, as a past may be, the rest is undefined.
    is_ambiguous = target.count(-1) > 1 or (-1 in target and 0 in target)
    return None if is_ambiguous or 0 in new else target


def reshaped(sketch: Sketch, x: Value, shape: Shape) -> Value | None:
    """`x` in `shape`, unless neither it nor an input of the graph tells that shape's dims."""
    if x.shape == shape:
        return x
    if (target := constant_target(x.shape, shape)) is not None:
        return sketch.op("Reshape", x, target) if x.data is None else sketch.reshape(x, target)
    vector = ShapeCode.near(sketch, x).target(shape)
    return vector and sketch.op("Reshape", x, vector, allowzero=-1 not in listed_dims(vector))


class ShapeCode:
    def __init__(self, sketch: Sketch, places: Places) -> None:
        self._sketch, self._places = sketch, places

    @classmethod
    def near(cls, sketch: Sketch, *holders: Value) -> ShapeCode:
        """It reads a dim from an input of the graph, or else from the first of `holders`."""
        inputs = map(sketch.value, sketch.graph.inputs)
        return cls(sketch, note_places({}, (*inputs, *holders)))

    def target(self, shape: Shape) -> Value | None:
        """`shape` for a Reshape, with -1 for a single dim that no tensor has."""
        missing = [i for i, d in enumerate(shape) if isinstance(d, str) and d not in self._places]
        # Beside a -1, a named dim that is 0 at run time would copy a dim of the operand.
        if sum(isinstance(dim, str) for dim in shape) > 1:
            missing = [axis for axis in missing if not self.tells(shape[axis])]
        if len(missing) == 1 and 0 not in shape:
            shape = (*shape[: missing[0]], -1, *shape[missing[0] + 1 :])
        return self.vector(shape)

    def tells(self, dim: Dim) -> bool:
        if isinstance(dim, int) or dim in self._places:
            return True
        if bound := bound_of(dim):
            return self.tells(bound[0])
        return all(name != dim and self.tells(name) for term in terms_of(dim) for name in term)

    def vector(self, dims: Sequence[Dim]) -> Value | None:
        """An int64 vector of `dims`, if it can tell them all."""
        return self._vector(tuple(dims)) if all(map(self.tells, dims)) else None

    def _vector(self, dims: Shape) -> Value:
        if whole := self._part_of_a_shape(dims):
            return whole
        parts = []
        for is_fixed, group in itertools.groupby(dims, lambda dim: isinstance(dim, int)):
            run = tuple(group)
            if is_fixed:
                parts.append(self._sketch.constant(run, np.int64))
            elif part := self._part_of_a_shape(run):
                parts.append(part)
            else:
                parts += map(self._single, run)
        if len(parts) == 1:
            return parts[0]
        return self._sketch.shared("Concat", *parts, axis=0) if parts else self._number([])

    def _part_of_a_shape(self, dims: Shape) -> Value | None:
        index = next((index for index, dim in enumerate(dims) if dim in self._places), None)
        if index is None:
            return None
        name, axis = self._places[dims[index]]
        x, start = self._sketch.value(name), axis - index
        if start < 0 or x.shape[start : start + len(dims)] != dims:
            return None
        end = {} if start + len(dims) == x.rank else {"end": start + len(dims)}
        return self._sketch.shared("Shape", x, start=start, **end)

    def _single(self, dim: Dim) -> Value:
        if held := self._part_of_a_shape((dim,)):
            return held
        if bound := bound_of(dim):
            return self._sketch.shared("Min", self._single(bound[0]), [bound[1]])
        products = []
        for term, number in terms_of(dim).items():
            factors = list(map(self._single, term))
            if number != 1 or not term:
                factors.append(self._number([number]))
            products.append(self._joined("Mul", factors))
        return self._joined("Add", products)

    def _number(self, items: list[int]) -> Value:
        return self._sketch.constant(items, np.int64)

    def _joined(self, op: str, operands: list[Value]) -> Value:
        return reduce(lambda a, b: self._sketch.shared(op, a, b), operands)
