"""Rewrites for nodes that no builtin says as they stand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value, inverse
from nnkit.rewrite import NoMatch, Operand, Patch, Rule
from nnkit.rewrite.indices import Index, Indices

RULE = "to_tflite"


class Reform(Patch):
    """A patch that takes the place of one node."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node, RULE)
        self.node = node
        self.outputs = graph.outputs_of(node)
        self.y = self.outputs[0]
        self.indices = Indices(self)

    @property
    def is_quantized(self) -> bool:
        return any(x and x.quant for x in (*self.graph.inputs_of(self.node), *self.outputs))

    @property
    def is_float32(self) -> bool:
        """If not, a formula of several ops has to wait until a fallback has made it so."""
        return not self.is_quantized and self.value(self.node.present_inputs[0]).dtype == np.float32

    def again(self, *operands: Operand, quant: Quantization | None = None, **attrs: Any) -> Value:
        """The node's own op, with other operands or attributes."""
        return self.redo(self.node, operands, [quant] if quant else None, **attrs)[0]

    def result(self, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """An op whose output is quantized as the node's own is."""
        return self.op(op, *operands, quant=self.y.quant, **attrs)

    def stored_as(self, x: Value, quant: Quantization | None) -> Value:
        """The real numbers of `x` under other parameters, or as floats."""
        if x.quant == quant:
            return x
        return self.op("Quantize", x, quant=quant) if quant else self.op("Dequantize", x)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.op("Cast", x, to=dtype)

    def dims(self, x: Value) -> list[Index]:
        return [self.indices.dim(x, axis) for axis in range(x.rank)]

    def product(self, dims: Sequence[Index]) -> Index:
        return reduce(self.indices.multiply, [1, *dims])

    def reshaped(self, x: Value, dims: Sequence[Index]) -> Value:
        """`x` with these dims. One that is computed at run time takes no nodes."""
        listed = [dim if isinstance(dim, int) else -1 for dim in dims]
        if listed.count(-1) + (0 in listed) <= 1:
            return self.reshape(x, listed)
        return self.op("Reshape", x, self.indices.vector(dims), allowzero=True)

    def lines(self, x: Value, axis: int) -> Value:
        """`x` at rank 3, with `axis` in the middle."""
        dims, axis = self.dims(x), axis % x.rank
        return self.reshaped(
            x, [self.product(dims[:axis]), dims[axis], self.product(dims[axis + 1 :])]
        )

    def by_rule(self, rule: Rule) -> Value | Sequence[Value] | None:
        result = rule.rewrite(self, self.node)
        return None if isinstance(result, NoMatch) else result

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


Reformer = Callable[..., Value | Sequence[Value] | None]
"""Takes a Reform, the op and its operands, and returns new outputs, or None if it cannot help."""

_Reformer = TypeVar("_Reformer", bound=Reformer)

REFORMERS: dict[str, list[Reformer]] = defaultdict(list)
BEFORE_LAYOUT: set[Reformer] = set()


def reforms(*ops: str, before_layout: bool = False) -> Callable[[_Reformer], _Reformer]:
    """Register a step toward a form that has a builtin. An op's steps are tried in their order.

    One whose result can follow any layout is taken `before_layout` is changed.
    """

    def register(reformer: _Reformer) -> _Reformer:
        for op in ops:
            REFORMERS[op].append(reformer)
        if before_layout:
            BEFORE_LAYOUT.add(reformer)
        return reformer

    return register


def in_float32(rule: Rule) -> Reformer:
    """A decomposition that the writers share."""
    return lambda at, *operands: at.by_rule(rule) if at.is_float32 else None
