"""Elementwise operators, softmaxes and reductions that differ from their opset 22 form."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.operators.shaping import flatten, scalar, vector
from nnkit.ir import Ints, Value
from nnkit.ops import OPS
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of
from nnkit.ops.math.reduction import Reduce


@reads("Clip", since=6, before=11)
def clip_by_attributes(call: OnnxCall, x: Value, **bounds: float) -> Value:
    require(x.dtype.kind == "f", f"before opset 11 it takes only floats, not {x.dtype}")
    with np.errstate(over="ignore"):  # the defaults are infinite in float16
        return call.op("Clip", x, *(np.array(bounds[key], x.dtype) for key in ("min", "max")))


@reads("Clip", since=11)
def clip(call: OnnxCall, x: Value, low: Value | None, high: Value | None) -> Value:
    return call.op("Clip", x, *(bound and scalar(call, bound) for bound in (low, high)))


@reads("Cast", since=6)
def cast(
    call: OnnxCall, x: Value, *, to: int, saturate: int = 1, round_mode: str = ""
) -> list[Value]:
    """Its other attributes apply only to float8, which is not supported."""
    return call.as_op("Cast", x, to=to)


@reads("Mean", since=6)
def mean(call: OnnxCall, *terms: Value) -> Value:
    return call.op("Div", call.op("Sum", *terms), len(terms))


@reads("Mod", since=28)
def mod(call: OnnxCall, a: Value, b: Value, *, fmod: int) -> Value:
    add = call.op
    if fmod or a.dtype.kind != "f":
        return add("Mod", a, b, fmod=fmod)
    rest, sign = add("Mod", a, b, fmod=True), add("Sign", b)
    is_opposed = add("Less", add("Mul", rest, sign), 0)
    return add("Where", is_opposed, add("Add", rest, b), add("Mul", add("Abs", rest), sign))


@reads("BitShift", since=28)
def bit_shift(call: OnnxCall, x: Value, amount: Value, *, direction: str) -> Value:
    """Signed integers shift as unsigned ones, except that a right shift keeps the sign."""
    add, bits = call.op, 8 * x.dtype.itemsize
    require(x.dtype.kind in "iu" and x.dtype == amount.dtype, "it needs integers of one type")
    unsigned = functools.partial(add, "Cast", to=f"uint{bits}")

    def shifted(value: Value) -> Value:
        result = add("BitShift", unsigned(value), unsigned(amount), direction=direction)
        # Opset 22 does not say what a shift by all bits or more gives.
        kept = add("Cast", add("Less", unsigned(amount), bits), to=x.dtype)
        return add("Mul", add("Cast", result, to=x.dtype), kept)

    if x.dtype.kind == "u" or direction != "RIGHT":
        return shifted(x)
    signs = add("Neg", add("Cast", add("Less", x, 0), to=x.dtype))
    return add("BitwiseXor", shifted(add("BitwiseXor", x, signs)), signs)


@reads("Log", since=6)
def log(call: OnnxCall, x: Value) -> Value:
    """Within a decomposed LogSoftmax it is read as ReduceLogSumExp, which is accurate near 0."""
    graph, chain, name = call.sketch.graph, [], x.name
    for expected, port in (("ReduceSum", 0), ("Exp", 0), ("Sub", 1), ("ReduceMax", 0)):
        node = graph.producer(name) if name in graph else None
        if node is None or node.op != expected:
            return call.op("Log", x)
        chain.append(node)
        name = node.present_inputs[port]
    total, powers, shift, _ = chain
    if name != shift.inputs[0]:
        return call.op("Log", x)
    operands = [*graph.inputs_of(powers), *graph.inputs_of(total)[1:]]
    return call.op("ReduceLogSumExp", *operands, **total.attrs)


@reads("Log1p", "Expm1", "BitCast", "CumProd")
def newer_op(call: OnnxCall, *operands: Value, **attrs: Any) -> list[Value]:
    """Opset 22 does not have it, so nnkit defines an op of its own."""
    return call.as_op(call.operator.op, *operands, **attrs)


@reads("Softmax", "LogSoftmax", "Hardmax", before=13)
def over_trailing_axes(call: OnnxCall, x: Value, *, axis: int) -> Value:
    """All axes from `axis` on are treated as one."""
    axis = axis_of(axis, x.rank)
    longer = [index for index in range(axis, x.rank) if x.shape[index] != 1] or [axis]
    if len(longer) == 1:
        return call.op(call.operator.op, x, axis=longer[0])
    return call.sketch.reshape_like(call.op(call.operator.op, flatten(call, x, axis=axis)), x)


@reads(*(name for name, op in OPS.items() if issubclass(op, Reduce)))
def reduce(
    call: OnnxCall, x: Value, listed: Value | None, *, axes: Ints = (), **attrs: Any
) -> list[Value]:
    """The axes are an attribute before opset 18; for ReduceSum, before 13."""
    return call.as_op(
        call.operator.op, x, vector(call, listed) if listed else axes or None, **attrs
    )
