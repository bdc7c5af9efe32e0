"""int32 in place of int64, wherever the numbers are known to fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnkit.ir import Graph, Value
from nnkit.lowering import Lowering, NodePatch, lowering
from nnkit.lowering.dtypes import in_dtype, takes_other_dtypes
from nnkit.ops import Op, op_of
from nnkit.ops.base import without_controls

MAX_INPUT = 1 << 20
"""Where a model computes with integers that it is given, they must not be larger than this."""
_MAX_DEPTH = 24
_BOUNDED = ("Max", "Min", "Clip", "Abs", "Neg", "Sign", "Div", "Mod", "Where", "Cast", "Range")
_EXACT = ("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Clip")
_SUMMING = ("CumSum", "ReduceSum")


@lowering()
def narrow_integers(at: NodePatch, op: Op, *operands: Value | None) -> Sequence[Value] | None:
    """Each node casts its result back, and the next one takes the operand of that Cast."""
    wide = [x for x in operands if x and x.dtype == np.int64 and not x.quant]
    if at.node.op == "Cast":
        return _narrow_cast(at, at.operands(at.node)[0])
    if all(x.data is not None for x in wide) and (not wide or at.dtype != np.int64):
        return None
    if not takes_other_dtypes(at.node) or at.node.op == "Shape":
        return None
    results = [y for y in at.outputs if y.dtype == at.dtype == np.int64]
    changed = [x for x in wide if x.data is None or x in without_controls(op, operands)]
    if not all(_magnitude(at.graph, x) < 2**31 for x in (*changed, *results)):
        return None
    narrow = [_narrowed(at, x) if x in changed and x else x for x in operands]
    news = at.redo(at.node, narrow)
    return [at.cast(new, old.dtype) for new, old in zip(news, at.outputs, strict=True)]


def in_floats_up_to(limit: int) -> Lowering:
    """For int32 ops that a runtime has only for floats."""

    def integers_in_floats(at: NodePatch, op: Op, *operands: Value | None) -> list[Value] | None:
        is_exact = op.selects or op.moves_data or at.node.op in (*_EXACT, *_SUMMING)
        if at.dtype != np.int32 or at.is_quantized or not is_exact:
            return None
        values = (*without_controls(op, operands), *at.outputs)
        fits = all(_magnitude(at.graph, x) <= limit for x in values)
        return in_dtype(at, np.dtype(np.float32)) if fits else None

    return Lowering(integers_in_floats)


def _narrow_cast(at: NodePatch, x: Value) -> list[Value] | None:
    if x.dtype == np.int64 and (source := _before_widening(at, x)):
        return [source if at.y.dtype == source.dtype else at.again(source)]
    is_widening = at.y.dtype == np.int64 and x.dtype != np.int32 and x.dtype.itemsize <= 4
    if is_widening and _magnitude(at.graph, at.y) < 2**31:
        return [at.cast(at.again(x, to=np.int32), np.int64)]
    return None


def _before_widening(at: NodePatch, x: Value) -> Value | None:
    cast = at.producer(x, "Cast")
    return source if cast and (source := at.operands(cast)[0]).dtype == np.int32 else None


def _narrowed(at: NodePatch, x: Value) -> Value:
    if x.data is not None:
        return at.constant(x.data.astype(np.int32), name=x.name)
    return _before_widening(at, x) or at.shared("Cast", x, to=np.int32)


def _magnitude(graph: Graph, value: Value) -> float:
    @functools.cache
    def found(name: str, depth: int) -> float:
        x, node = graph.value(name), graph.producer(name)
        if x.known is not None:
            return float(np.abs(x.known.astype(np.float64)).max(initial=0))
        if x.dtype == bool or (x.dtype.kind in "iu" and x.dtype.itemsize < 4):
            return 1 if x.dtype == bool else 2 ** (8 * x.dtype.itemsize)
        if node is None or x.dtype.kind == "f":
            return MAX_INPUT
        widest = 2**31 - 1 if x.dtype == np.int32 else math.inf
        op = op_of(node)
        data = list(map(graph.value, without_controls(op, node.inputs)))
        if node.op in ("Shape", "NonZero", "ArgMax", "ArgMin") or (
            name in node.outputs[1:2] and node.op == "TopK"
        ):
            return max((n if isinstance(n, int) else MAX_INPUT for n in data[0].shape), default=0)
        if not (depth and data):
            return widest
        sizes = [found(each.name, depth - 1) for each in data]
        if node.op in ("Add", "Sub", "Mul"):
            return min(widest, math.prod(sizes) if node.op == "Mul" else sum(sizes))
        if node.op in _SUMMING and data[0].type.size:
            longest = (
                data[0].type.size // (x.type.size or 1)
                if node.op == "ReduceSum"
                else max(map(int, x.shape))
            )
            return min(widest, sizes[0] * longest)
        return (
            min(widest, max(sizes))
            if op.selects or op.moves_data or node.op in _BOUNDED
            else widest
        )

    return found(value.name, _MAX_DEPTH)
