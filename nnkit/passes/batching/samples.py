"""Tensors that hold several samples, and the nodes that move those to another axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Dim, Graph, Node, Shape, Value, dim_product, format_shape
from nnkit.rewrite.rebuild import RebuildSketch
from nnkit.rewrite.shape_code import ShapeCode, reshaped
from nnkit.rewrite.sketch import Operand

RULE = "set_batch"


class Samples(NamedTuple):
    """The samples' tensors, each of `shape`, joined along `axis`. With None they are stacked."""

    value: Value
    shape: Shape
    axis: int | None

    def needs_transpose(self, axis: int | None) -> bool:
        start, end = sorted((self.axis or 0, axis or 0))
        return any(dim != 1 for dim in self.shape[start:end])

    def raised(self, rank: int) -> Samples:
        """The same elements, as those of samples with more axes in front."""
        added = rank - len(self.shape)
        return Samples(self.value, (1,) * added + self.shape, self.axis and self.axis + added)


def joined_shape(shape: Shape, axis: int | None, batch: Dim) -> Shape:
    if axis is None:
        return batch, *shape
    return *shape[:axis], dim_product(batch, shape[axis]), *shape[axis + 1 :]


class BatchSketch(RebuildSketch):
    """The nodes that stand for one `node` of the `old` graph."""

    def __init__(self, graph: Graph, old: Graph, node: Node, batch: Dim) -> None:
        super().__init__(graph, node.sources, node.position, RULE, old)
        self._old, self._node, self._batch = old, node, batch

    def redo(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> list[Value]:
        node = self._node
        quants = [value.quant for value in self._old.outputs_of(node)]
        results = self.ops(node.op, operands, {**node.attrs, **attrs}, quants)
        self._nodes[-1] = replace(self._nodes[-1], made_by=node.made_by)
        return results

    def to_shape(self, x: Value, shape: Shape) -> Value:
        if (y := reshaped(self, x, shape)) is None:
            raise GraphError(f"nothing tells the sizes of {format_shape(shape)} at run time")
        return y

    def vector(self, dims: Sequence[Dim]) -> Value:
        vector = ShapeCode.near(self).vector(dims)
        assert vector, "an input has the batch"
        return vector

    def moved(self, x: Samples, axis: int | None) -> Value:
        y, shape = x.value, x.shape
        if x.needs_transpose(axis):
            # Axes of size 1 are left out, so that the rank does not grow.
            dims = [dim for dim in shape if dim != 1]
            start, end = (sum(dim != 1 for dim in shape[: each or 0]) for each in (x.axis, axis))
            y = self.to_shape(y, (*dims[:start], self._batch, *dims[start:]))
            perm = list(range(y.rank))
            perm.insert(end, perm.pop(start))
            y = self.op("Transpose", y, perm=perm)
        return self.to_shape(y, joined_shape(shape, axis, self._batch))

    def repeated(self, x: Value, axis: int | None) -> Value:
        """A copy of `x` for each sample."""
        if axis is not None and x.shape[axis] == 1:
            return self.op("Expand", x, self.vector(joined_shape((1,) * x.rank, axis, self._batch)))
        stacked = self.op("Expand", x, self.vector((self._batch, *[1] * x.rank)))
        return self.moved(Samples(stacked, x.shape, None), axis)

    def entries(self, vector: Value, kept: Sequence[int]) -> Value:
        return self.shared("Gather", vector, np.array(kept, np.int64))
