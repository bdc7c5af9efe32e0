"""Exact elementwise arithmetic."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.base import Op, require
from nnkit.ops.math.logic import ORDERINGS
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, high_product, shift_right
from nnkit.ops.quantized.kernels.pointwise import Steps, bits_of, pointwise, rescaled
from nnkit.ops.quantized.kernels.tables import sampled, whole
from nnkit.ops.quantized.kernels.transcendental import bit_length, inverse_sqrt, reciprocal


@exact("Quantize")
@pointwise
def requantize(op: Op, output: Quantization, x: Steps) -> Array:
    return x.in_steps_of(output)


def _on_one_scale(a: Steps, b: Steps, extra_bits: int) -> tuple[Array, Array, float]:
    """Both operands in finer steps of one size, and that size."""
    common = 2 * float(max(a.scale, b.scale))
    first, second = (rescaled(x.steps << extra_bits, float(x.scale) / common) for x in (a, b))
    return first, second, common / (1 << extra_bits)


@exact("Add", "Sub")
@pointwise
def add_or_subtract(op: Op, output: Quantization, a: Steps, b: Steps) -> Array | None:
    if (bits := max(a.bits, b.bits)) > 16:
        return None
    first, second, scale = _on_one_scale(a, b, 20 if bits == 8 else 15)
    return rescaled(np.asarray(op.run(first, second)), scale / float(output.scale))


@exact("SquaredDifference")
@pointwise
def squared_difference(op: Op, output: Quantization, a: Steps, b: Steps) -> Array | None:
    if max(a.bits, b.bits) > 8:
        return None
    first, second, scale = _on_one_scale(a, b, 7)
    return rescaled(np.square(first - second), scale * scale / float(output.scale))


@exact("Mul")
@pointwise
def multiply(op: Op, output: Quantization, a: Steps, b: Steps) -> Array | None:
    if max(a.bits, b.bits) > 16:
        return None
    if a.bits == b.bits > bits_of(output) and a.scale * b.scale / output.scale == 2**-23:
        return shift_right(high_product(a.steps, b.steps, 16), 8)
    return a.times(b, output)


@exact("Div")
def divide(op: Op, output: Quantization | None, a: Stored, b: Stored) -> Array | None:
    require(not b.quant or b.real.all(), "it divides a quantized tensor by zero")
    return _divide(op, output, a, b)


@pointwise
def _divide(op: Op, output: Quantization, a: Steps, b: Steps) -> Array | None:
    factor = Multiplier.of(float(a.scale) / (float(b.scale) * float(output.scale)))
    if max(a.bits, b.bits) > 16:
        return None
    dividend = a.steps * np.sign(b.steps)
    inverse, places = reciprocal(np.abs(b.steps), 31)
    room = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
    quotient = high_product(high_product(dividend << room, inverse), factor.fraction)
    # LiteRT's shift is undefined outside 0 to 31 places, where the result saturates or is 0.
    return shift_right(quotient, np.clip(places + room - factor.shift, 0, 62))


@exact("Abs")
@pointwise
def absolute(op: Op, output: Quantization, x: Steps) -> Array:
    return Steps(np.abs(x.steps), x.quant).in_steps_of(output)


@exact("Sqrt", "Rsqrt")
def root(op: Op, output: Quantization | None, x: Stored) -> Array | None:
    require(not x.quant or (x.real >= 0).all(), "a negative number has no quantized root")
    return (_sqrt if type(op).__name__ == "Sqrt" else _rsqrt)(op, output, x)


@pointwise
def _sqrt(op: Op, output: Quantization, x: Steps) -> Array:
    """LiteRT rounds this one down."""
    return whole(np.sqrt(x.steps.astype(np.float32) * x.scale) / output.scale)


@pointwise
def _rsqrt(op: Op, output: Quantization, x: Steps) -> Array | None:
    greatest = output.limits[1] - int(output.zero_point)
    if x.bits > 8:
        return sampled(
            lambda real: np.where(real > 0, 1 / np.sqrt(real), greatest * output.scale), output, x
        )
    fraction, shift = inverse_sqrt(np.maximum(x.steps, 0))
    fine = Multiplier(fraction, shift + 20).round_twice(np.ones((), np.int64))
    factor = 2**-20 / (np.sqrt(float(x.scale)) * float(output.scale))
    return np.where(x.steps == 0, greatest, rescaled(fine, factor))


@exact("Equal", *ORDERINGS)
def compare(op: Op, output: Quantization | None, *operands: Stored) -> Array | None:
    """LiteRT rounds both sides to multiples of 1/256 first, however fine their steps are."""
    sides = [x for x in map(Steps.of, operands) if x and x.bits <= 16]
    if len(sides) < len(operands):
        return None
    return np.asarray(op.run(*(rescaled(x.steps << 8, x.scale) for x in sides)))
