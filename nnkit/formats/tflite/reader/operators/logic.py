"""Comparisons, logical operators and bitwise operators."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require

_COMPARISONS = {
    "EQUAL": "Equal",
    "NOT_EQUAL": "Equal",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
}
_BITWISE = {"LOGICAL_AND": "And", "LOGICAL_OR": "Or", "BITWISE_XOR": "BitwiseXor"}


@reads(*_COMPARISONS)
def compare(call: TfliteCall, a: Value, b: Value) -> Value:
    """Quantized values are compared in units of 1/256. int16 is ordered by its stored integers."""
    op = _COMPARISONS[call.operator.name]
    if not a.quant or a.dtype.itemsize > (2 if op == "Equal" else 1):
        a, b = call.stored(a), call.stored(b)
    y = call.op(op, a, b)
    return call.op("Not", y) if call.operator.name == "NOT_EQUAL" else y


@reads(*_BITWISE)
def bitwise(call: TfliteCall, a: Value, b: Value) -> Value:
    return call.op(_BITWISE[call.operator.name], call.stored(a), call.stored(b))


@reads("LOGICAL_NOT")
def logical_not(call: TfliteCall, x: Value) -> Value:
    return call.op("Not", x)


@reads("RIGHT_SHIFT")
def right_shift(call: TfliteCall, x: Value, places: Value) -> Value:
    """The shift is clamped to between 0 and the dtype's width minus 1."""
    bits = 8 * x.dtype.itemsize
    require(x.dtype.kind in "iu" and bits <= 32, f"it cannot shift {x.dtype}")
    places = call.op("Clip", call.op("Cast", call.stored(places), to=np.int64), 0, bits - 1)
    # BitShift takes no signed integers. Widening fills the upper half with copies of the sign.
    wide = (call.op("Cast", operand, to=np.uint64) for operand in (call.stored(x), places))
    return call.op("Cast", call.op("BitShift", *wide, direction="RIGHT"), to=x.dtype)


@reads("SELECT", "SELECT_V2")
def select(call: TfliteCall, condition: Value, a: Value, b: Value) -> Value:
    """Selects the stored integers of quantized tensors, ignoring scale and zero point."""
    if call.operator.name == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = call.op("Unsqueeze", condition, list(range(1, a.rank)))
    y = call.op("Where", condition, *map(call.copied, (a, b)))
    output = call.declared[0]
    if y.type.size == output.size == 1:  # LiteRT then keeps the declared shape
        return call.sketch.reshape(y, (1,) * len(output.shape))
    return y
