"""The patch that replaces one node, with the building blocks that lowerings share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.ir import Graph, Node, Quantization, Value, inverse
from nnkit.ops import op_of
from nnkit.ops.base import without_controls
from nnkit.rewrite import Operand, Patch
from nnkit.rewrite.indices import Index, Indices
from nnkit.settings import beyond, limits


class NodePatch(Patch):
    def __init__(self, graph: Graph, node: Node, rule: str) -> None:
        super().__init__(graph, node, rule)
        self.node = node
        self.instance = op_of(node)
        self.outputs = graph.outputs_of(node)
        self.y = self.outputs[0]
        self.indices = Indices(self)
        self.dims = self.indices.dims

    @property
    def is_quantized(self) -> bool:
        return self.graph.is_quantized(self.node)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its first operand which is no shape or condition."""
        data = without_controls(self.instance, self.graph.inputs_of(self.node))
        return (data[0] if data else self.y).dtype

    @property
    def is_plain(self) -> bool:
        return not self.is_quantized and self.dtype != np.float16

    @property
    def is_float(self) -> bool:
        return self.is_plain and self.dtype.kind == "f"

    @property
    def is_float32(self) -> bool:
        return self.is_plain and self.dtype == np.float32

    def as_graph(self) -> Graph:
        """The nodes that it has added so far, without the graph around them."""
        graph = Graph(self.graph.name)
        for node in self._nodes:
            for name in (*node.present_inputs, *node.outputs):
                graph.put_value(self.value(name))
            graph.put_node(node)
        return graph

    def again(self, *operands: Operand, quant: Quantization | None = None, **attrs: Any) -> Value:
        """The node's own op, with other operands or attributes."""
        return self.redo(self.node, operands, [quant] if quant else None, **attrs)[0]

    def result(self, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """An op whose output is quantized as the node's own is."""
        return self.op(op, *operands, quant=self.y.quant, **attrs)

    def shared_dim(self, x: Value, axis: int) -> Index:
        """A dim of `x`, read from an input of the graph if one has it, so that it is read once."""
        if isinstance(dim := x.shape[axis], int):
            return dim
        x = next((y for y in map(self.value, self.graph.inputs) if dim in y.shape), x)
        return self.shared("Shape", x, start=x.shape.index(dim), end=x.shape.index(dim) + 1)

    def stored_as(self, x: Value, quant: Quantization | None) -> Value:
        """The real numbers of `x` under other parameters, or as floats."""
        if x.quant == quant:
            return x
        return self.op("Quantize", x, quant=quant) if quant else self.op("Dequantize", x)

    def scalar(self, item: Index) -> Value:
        """An int64 of rank 0, which is a constant if `item` is a number."""
        return self.reshape(self.indices.vector([item]), ())

    def size_as_float(self, item: Index) -> Value:
        """A float32 of rank 0, which is a constant if `item` is a number."""
        return self.shared("Cast", self.scalar(item), to=np.float32)

    def size_as_int32(self, item: Index) -> Value:
        return self.shared("Cast", self.scalar(item), to=np.int32)

    def quotient(self, a: Index, b: Index) -> Index:
        """Of two sizes. It divides in 32 bits, which more runtimes can."""
        if b == 1 or (isinstance(a, int) and isinstance(b, int)):
            return self.indices.divide(a, b)
        narrow = (self.shared("Cast", self.indices.vector([x]), to=np.int32) for x in (a, b))
        return self.cast(self.op("Div", *narrow), np.int64)

    def product(self, dims: Sequence[Index]) -> Index:
        return reduce(self.indices.multiply, [1, *dims])

    def reshaped(self, x: Value, dims: Sequence[Index]) -> Value:
        """`x` with these dims. One that is computed at run time takes no nodes."""
        listed = [dim if isinstance(dim, int) else -1 for dim in dims]
        if listed.count(-1) + (0 in listed) <= 1:
            return self.reshape(x, listed)
        return self.indices.reshaped(x, dims)

    def lines(self, x: Value, axis: int) -> Value:
        """`x` at rank 3, with `axis` in the middle."""
        dims, axis = self.dims(x), axis % x.rank
        return self.reshaped(
            x, [self.product(dims[:axis]), dims[axis], self.product(dims[axis + 1 :])]
        )

    def chained(self, op: str, terms: Iterable[Value], **attrs: Any) -> Value:
        """The terms joined by a binary op, from left to right."""
        return reduce(lambda a, b: self.op(op, a, b, **attrs), terms)

    def unrolled(self, count: int) -> range:
        """The numbers of terms that each get nodes of their own."""
        need(count <= limits.unrolled_nodes, f"{count:,} terms, {beyond('unrolled_nodes')}")
        return range(count)

    def arange(self, count: Index, axis: int, rank: int) -> Value:
        """The int64 numbers below `count`, shaped to broadcast along `axis`."""
        numbers = self.op("Range", np.int64(0), self.indices.scalar(count), 1)
        return self.reshape(numbers, (-1, *(1,) * (rank - axis - 1)))

    def padded(
        self, x: Value, amounts: Mapping[int, tuple[Index, Index]], fill: float | None = None
    ) -> Value:
        """`x` with so much before and after each of these axes. A negative amount crops."""
        pads = [amounts.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
        if all(amount == 0 for amount in pads):
            return x
        value = None if fill is None else np.asarray(fill, x.type.real.dtype)
        return self.op("Pad", x, self.indices.vector(pads), value, quant=x.quant)

    def along_last(
        self, x: Value, axis: int, compute: Callable[[Value], Sequence[Value]]
    ) -> list[Value]:
        """The results of an op that works on the last axis only, when it is given `axis` there."""
        axis %= x.rank
        # Behind the batch the axes rotate, as in a change of layout, so that the two may cancel.
        batch = min(axis, 1)
        perm = (*range(batch), *range(axis + 1, x.rank), *range(batch, axis + 1))
        return [self.transpose(y, inverse(perm)) for y in compute(self.transpose(x, perm))]


def need(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)
