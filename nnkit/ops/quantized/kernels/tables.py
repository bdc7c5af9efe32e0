"""Real functions of quantized tensors, by the tables that LiteRT fills when it loads a model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.quantized.kernels.fixed_point import round_half_away
from nnkit.ops.quantized.kernels.pointwise import Steps, bits_of

RealFunction = Callable[[Array], Array]

INT16_RANGE = -(1 << 15), (1 << 15) - 1


def whole(real: Array) -> Array:
    """Floats as int64, rounded toward zero, with infinities beyond any stored range."""
    return np.asarray(np.clip(np.nan_to_num(real), -(2.0**40), 2.0**40), np.int64)


def correctly_rounded(function: RealFunction) -> RealFunction:
    """NumPy's float32 functions can be a few bits off, and differently so on each CPU."""
    return lambda real: np.asarray(function(real.astype(np.float64)), real.dtype)


def sampled(function: RealFunction, output: Quantization, x: Steps) -> Array | None:
    """The output's steps: for 8 bits from a table of every input, for 16 by interpolation."""
    if x.bits == 8:
        real = function(np.asarray(x.steps.astype(np.float32) * x.scale))
        return whole(round_half_away(real * (1 / output.scale)))
    if (x.bits, bits_of(output)) != (16, 16) or x.quant.zero_point or output.zero_point:
        return None
    ends = np.array(INT16_RANGE, np.float32)
    return interpolated(knots(function, x.scale * ends, output.scale * ends), x.steps)


def knots(function: RealFunction, inputs: Array, outputs: Array) -> Array:
    """513 int16 values of `function`, given the reals at both ends of each int16 range.

    Each is moved by half the error that a straight line makes midway to the next one. All
    arithmetic is in the dtype of `inputs`.
    """

    def rounded(real: Array) -> Array:
        return round_half_away(real).astype(inputs.dtype)

    step, gain = (inputs[1] - inputs[0]) / 512, 65536 / (outputs[1] - outputs[0])
    places = inputs[0] + np.arange(513, dtype=inputs.dtype) * step
    values = function(places) * gain
    starts = rounded(values[:-1])
    error = rounded((values[1:] + starts) / 2) - rounded(function(places[:-1] + step / 2) * gain)
    moved = np.where(np.isfinite(error), starts - rounded(error / 2), starts)
    return np.clip(whole(np.append(moved, rounded(function(inputs[1:]) * gain))), *INT16_RANGE)


def interpolated(table: Array, x: Array) -> Array:
    """The broken line through the 513 knots of `table`, at the int16 values `x`."""
    segment = (x >> 7) + 256
    return np.asarray(table[segment] + ((np.diff(table)[segment] * (x & 127) + 64) >> 7))
