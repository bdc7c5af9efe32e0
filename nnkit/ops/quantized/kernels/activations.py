"""Exact activation functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.base import Op
from nnkit.ops.nn.activations import Elu, Gelu, LeakyRelu
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.elementwise import requantize
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, high_product, shift_right
from nnkit.ops.quantized.kernels.pointwise import Steps, bits_of, is_per_tensor, pointwise, rescaled
from nnkit.ops.quantized.kernels.tables import correctly_rounded, sampled
from nnkit.ops.quantized.kernels.transcendental import shift_left

_exp, _expm1, _log = map(correctly_rounded, (np.exp, np.expm1, np.log))


def _tanh(x: Array) -> Array:
    """By the identities that C libraries use, whose roundings show in a table now and then."""
    size = np.abs(x)
    t = _expm1(np.where(size < 1, -2 * size, 2 * size))
    return np.asarray(np.sign(x) * np.where(size < 1, -t / (t + 2), 1 - 2 / (t + 2)))


@exact("Relu")
def relu(op: Op, output: Quantization | None, x: Stored) -> Array | None:
    return _clamp(op, output, x, 0, math.inf)


@exact("Clip")
def clip(
    op: Op,
    output: Quantization | None,
    x: Stored,
    low: Stored | None = None,
    high: Stored | None = None,
) -> Array | None:
    bounds = float(low.real) if low else -math.inf, float(high.real) if high else math.inf
    return _clamp(op, output, x, *bounds)


def _clamp(op: Op, output: Quantization | None, x: Stored, low: float, high: float) -> Array | None:
    if output is None or not is_per_tensor(output):
        return None
    y: Any = x.data if x.quant == output else requantize(op, output, x)
    bounds = _stored_bounds(output, low, high)
    # A converter usually picks the output's range so that saturation has done the clamping.
    return y if y is None or bounds is None else np.asarray(np.clip(y, *bounds))


@functools.lru_cache(maxsize=4096)
def _stored_bounds(quant: Quantization, low: float, high: float) -> tuple[Array, Array] | None:
    least, greatest = quant.quantize(np.array([low, high]))
    return None if (least, greatest) == quant.limits else (least, greatest)


@exact("LeakyRelu")
@pointwise
def leaky_relu(op: LeakyRelu, output: Quantization, x: Steps) -> Array:
    leak = rescaled(x.steps, float(x.scale) * abs(op.alpha) / float(output.scale))
    passed = x.in_steps_of(output)
    return np.where(x.steps < 0, -leak if op.alpha < 0 else leak, passed)


@exact("PRelu")
@pointwise
def prelu(op: Op, output: Quantization, x: Steps, slope: Steps) -> Array | None:
    if max(x.bits, slope.bits) > 16:
        return None
    return np.where(x.steps < 0, x.times(slope, output), x.in_steps_of(output))


def _short_multiplier(factor: Array) -> tuple[int, int]:
    """A fraction of 16 bits and its shift."""
    fraction, shift = map(int, Multiplier.of(factor))
    return min((fraction + (1 << 15)) >> 16, (1 << 15) - 1), shift


@exact("HardSwish")
@pointwise
def hard_swish(op: Op, output: Quantization, x: Steps) -> Array | None:
    fine, fine_scale = x.steps << 7, x.scale / 128
    to_output, output_shift = _short_multiplier(fine_scale / output.scale)
    to_gate, gate_shift = _short_multiplier(fine_scale / np.float32(3 / 32768))
    if x.bits > 8 or output_shift > 0 or gate_shift > 31:
        return None
    # The gate is x / 3 as a fraction, which saturates at both ends, then moved to [0, 1].
    gate = high_product(shift_left(fine, max(gate_shift - 1, 0), 16), to_gate, 16)
    gate = shift_left(gate, 1, 16) if gate_shift > 0 else shift_right(gate, -gate_shift)
    product = ((gate + (1 << 15)) >> 1) * high_product(fine, to_output, 16)
    return shift_right(np.sign(product) * (np.abs(product) >> 15), -output_shift)


@exact("Exp")
@pointwise
def exp(op: Op, output: Quantization, x: Steps) -> Array | None:
    return sampled(_exp, output, x)


@exact("Log")
@pointwise
def log(op: Op, output: Quantization, x: Steps) -> Array | None:
    least = (output.limits[0] - int(output.zero_point)) * output.scale
    return sampled(lambda real: np.where(real > 0, _log(real), least), output, x)


@exact("Elu")
@pointwise
def elu(op: Elu, output: Quantization, x: Steps) -> Array | None:
    return sampled(correctly_rounded(op.run), output, x)


@exact("Gelu")
@pointwise
def gelu(op: Gelu, output: Quantization, x: Steps) -> Array | None:
    return sampled(functools.partial(op.run, tanh=_tanh), output, x)


@exact("Sigmoid")
@pointwise
def sigmoid(op: Op, output: Quantization, x: Steps) -> Array | None:
    if x.bits == 8:
        return sampled(lambda real: 1 / (1 + _exp(-real)), output, x)
    if not _is_16_bit_fraction(output, x):
        return None
    y = _sigmoid_of_magnitude(x, doubled=False, end=0x7FFF << 10)
    return np.where(x.steps < 0, (1 << 25) - y + 511, y + 512) >> 10


@exact("Tanh")
@pointwise
def tanh(op: Op, output: Quantization, x: Steps) -> Array | None:
    if x.bits == 8:
        return sampled(_tanh, output, x)
    if not _is_16_bit_fraction(output, x):
        return None
    y = _sigmoid_of_magnitude(x, doubled=True, end=0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(x.steps < 0, 127 - y, y + 128) >> 8)


def power_of_two(scale: Array) -> int | None:
    """The exponent, if `scale` is as near to a power of two as LiteRT asks."""
    exponent = math.log2(scale) if 0 < scale < math.inf else 0.5
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def _is_16_bit_fraction(output: Quantization, x: Steps) -> bool:
    return (x.bits, bits_of(output), power_of_two(output.scale)) == (16, 16, -15)


@functools.cache
def _sigmoid_knots() -> Array:
    """The sigmoid at every 24th in 16 bits, each raised by half the sag of the line to the next."""
    here, midway, after = (
        65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1)
    )
    raised = here + (midway - (here + after) / 2) / 2
    return np.append(np.rint(raised).astype(np.int64), 65535)


def _sigmoid_of_magnitude(x: Steps, doubled: bool, end: int) -> Array:
    """The sigmoid of |x| in 25 bits, or of |2x| in 24, by interpolation; `end` past the knots."""
    exponent = power_of_two(x.scale)
    is_snapped = exponent == -12 or (doubled and exponent == -11)
    factor = 3 * 4096 * (2.0**exponent if exponent and is_snapped else min(float(x.scale), 1e4))
    shift = next((shift for shift in range(31) if factor * 2**shift > 32767 / 2), 31)
    place = np.abs((x.steps * int(factor * 2**shift) + (1 << shift >> 1)) >> shift)
    table, bits = _sigmoid_knots(), 8 if doubled else 9
    knot = np.minimum(place >> bits, 254)
    line = (table[knot] << bits) + (place - (knot << bits)) * np.diff(table)[knot]
    return np.where(place >> bits > 254, end, line)
