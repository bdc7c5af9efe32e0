"""Conditions as the numbers 0 and 1, for a runtime that lacks comparisons or Where."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.gather import is_never_negative
from nnkit.ops import Op, op_of
from nnkit.ops.bounds import bounds_of
from nnkit.ops.tensor.gather import Gather
from nnkit.targets.rewrites.finite import is_finite
from nnkit.targets.rewrites.table import rewrites

_MAX_DEPTH = 12
# For each comparison: whether its operands swap, and whether it is the opposite of "greater".
_ORDERS = {
    "Greater": (False, False),
    "Less": (True, False),
    "LessOrEqual": (False, True),
    "GreaterOrEqual": (True, True),
}


@rewrites("Gather")
def wrap_indices_by_arithmetic(at: NodePatch, op: Gather, x: Value, indices: Value) -> Value | None:
    if is_never_negative(op, indices) or isinstance(size := x.shape[op.axis], str):
        return None
    if bounds_of(at.graph, indices).least < 0:
        is_negative = at.cast(at.op("Less", indices, 0), indices.dtype)
        indices = at.op("Add", indices, at.op("Mul", is_negative, size))
    return at.again(x, indices, strict=True)


@rewrites("Where", on="plain")
def select_by_arithmetic(
    at: NodePatch, op: Op, condition: Value, a: Value, b: Value
) -> Value | None:
    if a.dtype not in (np.float32, np.int32):
        return None
    need(is_finite(at.graph, a) and is_finite(at.graph, b), "an operand may be infinite or NaN")
    chosen = _as_number(at, condition) if at.is_float32 else at.cast(condition, a.dtype)
    weighted = [(chosen, a), (at.shared("Sub", 1, chosen), b)]
    needed = [(w, x) for w, x in weighted if x.data is None or x.data.any() or x.rank]
    y = at.chained("Add", (at.op("Mul", *pair) for pair in needed or weighted))
    return y if y.shape == at.y.shape else at.op("Expand", y, at.indices.vector(at.dims(at.y)))


@rewrites("Cast")
def condition_as_number(at: NodePatch, op: Op, x: Value) -> Value | None:
    if x.dtype != bool or at.y.dtype != np.float32 or not _compares_floats(at, x, _MAX_DEPTH):
        return None
    return _as_number(at, x)


def _compares_floats(at: NodePatch, x: Value, depth: int) -> bool:
    node = at.graph.producer(x.name) if depth and x.name in at.graph else None
    operands = at.operands(node) if node else []
    return any(
        y.dtype == np.float32 or (y.dtype == bool and _compares_floats(at, y, depth - 1))
        for y in operands
    )


def _as_number(at: NodePatch, x: Value, depth: int = _MAX_DEPTH) -> Value:
    """As float32. What comes from integers alone is cast, which a runtime can do beforehand."""
    if not _compares_floats(at, x, depth):
        return at.shared("Cast", x, to=np.float32)
    node = at.graph.producer(x.name)
    assert node
    operands, add = at.operands(node), at.shared
    if operands[0].dtype == np.float32:
        need(all(is_finite(at.graph, y) for y in operands), "it may compare infinities or NaNs")
        return _compared(at, node.op, *operands)
    numbers = [_as_number(at, y, depth - 1) if y.dtype == bool else y for y in operands]
    if op_of(node).moves_data and len(node.outputs) == 1:
        return at.ops(node.op, numbers, node.attrs)[0]
    if node.op in ("ReduceMin", "ReduceMax"):
        return add(node.op, *numbers, **node.attrs)
    need(node.op in ("Not", "And", "Or"), f"its condition comes from {node.op}")
    return (
        add("Sub", 1, *numbers)
        if node.op == "Not"
        else add("Min" if node.op == "And" else "Max", *numbers)
    )


def _compared(at: NodePatch, name: str, a: Value, b: Value | None = None) -> Value:
    add = at.shared
    need(name in ("Cast", "Equal", *_ORDERS), f"its condition comes from {name}")
    is_swapped, is_opposite = _ORDERS.get(name, (False, name == "Equal"))
    gap = a if b is None else add("Sub", b, a) if is_swapped else add("Sub", a, b)
    gap = add("Relu" if name in _ORDERS else "Abs", gap)
    is_positive = add("Ceil", add("Min", gap, 1))
    return add("Sub", 1, is_positive) if is_opposite else is_positive


@rewrites(*_ORDERS)
def compare_with_constant_last(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    is_swapped, is_opposite = _ORDERS[at.node.op]
    mirrored = next(name for name, how in _ORDERS.items() if how == (not is_swapped, is_opposite))
    return at.op(mirrored, b, a) if a.data is not None and b.data is None else None
