"""Exact softmax and its logarithm."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.nn.activations import LogSoftmax, ScaledSoftmax, Softmax
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, high_product, saturated, shift_right
from nnkit.ops.quantized.kernels.pointwise import Steps, bits_of, rescaled
from nnkit.ops.quantized.kernels.tables import INT16_RANGE, interpolated, knots
from nnkit.ops.quantized.kernels.transcendental import bit_length, exp_of_negative, log, reciprocal

# For inputs of 8 bits: the integer bits of a distance from the peak, and of a sum of powers.
GAP_BITS, SUM_BITS = 5, 12


def probabilities(inputs: np.dtype[np.generic], outputs: np.dtype[np.generic]) -> Quantization:
    """The only parameters that LiteRT's softmax writes, for integers of these dtypes."""
    if inputs.itemsize > 1:
        return Quantization(np.array(2**-15), np.zeros((), outputs))
    least = np.iinfo(outputs.name).min
    return Quantization(np.array(256.0**-outputs.itemsize), np.array(least, outputs))


def _gaps(x: Stored, axis: int) -> Steps | None:
    """How far each element lies below the greatest in its line."""
    if not x.data.size or (whole := Steps.of(x)) is None:
        return None
    return Steps(whole.steps.max(axis, keepdims=True) - whole.steps, whole.quant)


@functools.lru_cache(maxsize=256)
def exponents_and_powers(scale: float) -> tuple[Array, Array]:
    """For each gap of 8 bits, the real that it stands for, negated, and the exp of that."""
    point = 31 - GAP_BITS
    multiplier = Multiplier.of(min(scale * (1 << point), (1 << 31) - 1))
    reach = min(31 << point >> max(int(multiplier.shift), 0), 255)
    exponents = multiplier.round_twice(-np.arange(reach + 1))
    beyond = (0, 255 - reach)
    powers = np.pad(exp_of_negative(exponents, GAP_BITS), beyond)
    return np.pad(exponents, beyond, constant_values=-(1 << 31)), powers


def _sum_of(powers: Array, axis: int) -> Array:
    return np.asarray(shift_right(powers, SUM_BITS).sum(axis, keepdims=True))


@exact("Softmax", "ScaledSoftmax")
def softmax(op: Softmax, output: Quantization | None, x: Stored) -> Array | None:
    beta, gaps = op.beta if isinstance(op, ScaledSoftmax) else 1.0, _gaps(x, op.axis)
    if gaps is None or output is None or output != probabilities(x.data.dtype, output.dtype):
        return None
    if max(gaps.bits, bits_of(output)) > 16 or not 0 < beta * float(gaps.scale) < math.inf:
        return None
    if gaps.bits == 16:
        return saturated(_softmax_of_16_bits(gaps.steps, beta * float(gaps.scale), op.axis), output)
    powers = exponents_and_powers(beta * float(gaps.scale))[1][gaps.steps]
    inverse, places = reciprocal(_sum_of(powers, op.axis), SUM_BITS)
    steps = shift_right(high_product(inverse, powers), places + 31 - bits_of(output))
    return saturated(steps, output)


@functools.cache
def _tables_of_16_bits() -> tuple[Array, Array]:
    """exp on [-10, 0] and 1 / (1 + x) on [0, 1]."""
    outputs = np.array(INT16_RANGE) * (2 / 65535)
    return (
        knots(np.exp, np.array([-10.0, 0.0]), outputs),
        knots(lambda real: 1 / (1 + real), np.array([0.0, 1.0]), outputs),
    )


def _softmax_of_16_bits(gaps: Array, scale: float, axis: int) -> Array:
    exp_table, inverse_table = _tables_of_16_bits()
    exponents = rescaled(-gaps, scale / (10 / 65535)) + INT16_RANGE[1]
    powers = interpolated(exp_table, np.clip(exponents, *INT16_RANGE))
    total = powers.sum(axis, keepdims=True)
    length = bit_length(total)
    from_one_to_two = shift_right(total << 17, length)
    inverse = interpolated(inverse_table, np.clip(from_one_to_two - (3 << 15), *INT16_RANGE))
    return shift_right(powers * inverse, length - 1)


@exact("LogSoftmax")
def log_softmax(op: LogSoftmax, output: Quantization | None, x: Stored) -> Array | None:
    gaps = _gaps(x, op.axis)
    if gaps is None or gaps.bits > 8 or output is None or output.axis is not None:
        return None
    if output.scale != 1 / 16 or output.zero_point != output.limits[1] or bits_of(output) != 8:
        return None
    exponents, powers = (table[gaps.steps] for table in exponents_and_powers(float(gaps.scale)))
    total = _sum_of(powers, op.axis)
    if total.max() >= 1 << 31:  # LiteRT's sum wraps around
        return None
    logs = exponents - log(total, SUM_BITS, GAP_BITS)
    return saturated(shift_right(logs, 31 - GAP_BITS - 4), output)


def fixed_output(op: str, dtype: np.dtype[np.generic]) -> Quantization | None:
    """The only parameters that the op's integer kernel writes, if it is one of those."""
    if op in ("Softmax", "ScaledSoftmax", "Sigmoid") or (op == "Tanh" and dtype == np.int16):
        return probabilities(dtype, dtype)
    if op in ("Tanh", "LpNormalization"):
        return Quantization(np.array(1 / 128), np.array(128 * (dtype == np.uint8), dtype))
    if op == "LogSoftmax":
        return Quantization(np.array(1 / 16), np.array(np.iinfo(dtype.name).max, dtype))
    return None
