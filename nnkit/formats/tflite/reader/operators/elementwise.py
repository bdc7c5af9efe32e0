"""Elementwise arithmetic."""

from __future__ import annotations

import functools

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Quantization, Value
from nnkit.ops.quantized.kernels.activations import power_of_two

_SAME_OPS = {
    name.upper(): name
    for name in ("Abs", "Sign", "Sin", "Cos", "Floor", "Ceil", "Round", "Exp", "Log")
}


@reads(*_SAME_OPS)
def unary(call: TfliteCall, x: Value) -> Value:
    return call.computed(_SAME_OPS[call.operator.name], x)


@reads("NEG")
def negate(call: TfliteCall, x: Value) -> Value:
    """Negates the stored integers of a quantized tensor, ignoring its zero point."""
    return call.op("Neg", call.stored(x))


@reads("SQUARE")
def square(call: TfliteCall, x: Value) -> Value:
    return call.computed("Mul", x, x)


@reads("SQRT")
def sqrt(call: TfliteCall, x: Value) -> Value:
    """A quantized result is rounded down, and a negative quantized input is an error."""
    return call.computed("Sqrt", x)


@reads("RSQRT")
def rsqrt(call: TfliteCall, x: Value) -> Value:
    """A negative quantized input is an error."""
    return call.computed("Rsqrt", x) if x.quant else call.op("Reciprocal", call.op("Sqrt", x))


@reads("ADD", "SUB", "MUL", "DIV")
def arithmetic(call: TfliteCall, a: Value, b: Value) -> Value:
    """An integer division by zero is an error."""
    op = call.operator.name.title()
    options = call.options(f"{op}Options")
    call, operands = call.on_reals(a, b)
    if call.operator.options_table == f"{op}Options" and getattr(options, "pot_scale_int16", False):
        operands = _shifted_to_output(call, operands)
    y = call.result(op, *operands)
    if y.quant and a.quant and b.quant and y.dtype != a.dtype:
        # LiteRT multiplies int16 into 8 bits only as fractions, whatever the scales say.
        scales = [float(q.scale) for q in (a.quant, b.quant, y.quant) if q.axis is None]
        if op != "Mul" or len(scales) < 3 or scales[0] * scales[1] != scales[2] * 2**-23:
            raise UnsupportedError(f"from {a.dtype} to {y.dtype} with these scales")
    return call.activated(y, options.fused_activation_function)


def _shifted_to_output(call: TfliteCall, operands: list[Value]) -> list[Value]:
    """If all scales of an int16 sum are powers of two, the finer operand is rounded beforehand."""
    output, quants = call.declared[0].quant, [x.quant for x in operands]
    if output is None or output.dtype != np.int16:
        return operands
    exponents = [power_of_two(q.scale) for q in (output, *quants) if q and q.axis is None]
    known = [exponent for exponent in exponents if exponent is not None]
    if len(known) < 3 or known[0] != max(known[1:]):
        return operands
    shifted = []
    for x, exponent in zip(operands, known[1:], strict=True):
        if exponent < known[0]:
            fine, coarse = (
                Quantization(np.array(2.0**e), output.zero_point) for e in (exponent, known[0])
            )
            # Through floats, which are exact here, since requantizing would round twice.
            x = call.op("Quantize", call.op("Dequantize", call.relabelled(x, fine)), quant=coarse)
        shifted.append(call.relabelled(x, output))
    return shifted


@reads("ADD_N")
def add_n(call: TfliteCall, first: Value, *others: Value) -> Value:
    call, terms = call.on_reals(first, *others)
    if terms[0].type.real.dtype.kind == "f":
        return call.result("Sum", *terms)
    return functools.reduce(functools.partial(call.op, "Add"), terms)


@reads("MAXIMUM", "MINIMUM")
def extreme(call: TfliteCall, a: Value, b: Value) -> Value:
    """Compares the stored integers of quantized tensors, ignoring scale and zero point."""
    call, operands = call.on_reals(a, b)
    op = "Max" if call.operator.name == "MAXIMUM" else "Min"
    return call.op(op, *map(call.copied, operands), quant=call.copied_quantization)


@reads("SQUARED_DIFFERENCE")
def squared_difference(call: TfliteCall, a: Value, b: Value) -> Value:
    call, (a, b) = call.on_reals(a, b)
    if a.quant:
        return call.result("SquaredDifference", a, b)
    difference = call.op("Sub", a, b)
    return call.op("Mul", difference, difference)


@reads("POW", "ATAN2")
def binary(call: TfliteCall, a: Value, b: Value) -> Value:
    return call.computed(call.operator.name.title(), a, b)


@reads("FLOOR_DIV")
def floor_div(call: TfliteCall, a: Value, b: Value) -> Value:
    """Divides the stored integers of quantized tensors."""
    # In float32, a quotient just below a whole number would be rounded up to it.
    is_float = a.dtype.kind == "f"
    wide = np.float64 if is_float else np.int64
    x, y = (call.op("Cast", call.stored(operand), to=wide) for operand in (a, b))
    if is_float:
        quotient = call.op("Floor", call.op("Div", x, y))
    else:
        quotient = call.op("Div", call.op("Sub", x, call.op("Mod", x, y)), y)
    return call.op("Cast", quotient, to=a.dtype)


@reads("FLOOR_MOD")
def floor_mod(call: TfliteCall, a: Value, b: Value) -> Value:
    """Divides the stored integers of quantized tensors."""
    if a.dtype.kind != "f":
        return call.op("Mod", call.stored(a), call.stored(b))
    rest = call.op("Mod", a, b, fmod=True)
    signs_differ = call.op("Less", call.op("Mul", call.op("Sign", rest), b), 0)
    return call.op("Where", signs_differ, call.op("Add", rest, b), rest)
