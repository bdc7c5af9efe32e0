"""From a layer's integer sums to its stored output, in each of the roundings of `Product`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.chunks import blocks
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, round_half_away

# Rescaling takes many passes over 64-bit temporaries, which should stay in the cache.
_BLOCK_ELEMENTS = 1 << 15

Rescaler = Callable[[Array], Array]
"""Takes int64 sums, which it may overwrite, and gives steps of the output."""


def requantized(
    sums: Array, bound: int, bias: Array | None, factor: Array, rounding: str, output: Quantization
) -> Array:
    """`(sums + bias) * factor` as stored. Channels are last, and no sum exceeds `bound`."""
    rescale, zero_point = _RESCALERS[rounding](factor), int(output.zero_point)
    least, greatest = (np.int64(limit - zero_point) for limit in output.limits)
    has_32_bits = rounding == "twice"
    if bias is not None:
        has_32_bits |= rounding == "once" and bias.dtype == np.int32
        bias = bias.astype(np.int64)
        bound += int(np.abs(bias).max(initial=0))
        bias = np.broadcast_to(bias, sums.shape)
    y = np.empty(sums.shape, output.dtype)
    for block in blocks(sums.shape[:-1], _BLOCK_ELEMENTS // max(sums.shape[-1], 1)):
        totals = sums[block].astype(np.int64)
        if bias is not None:
            totals += bias[block]
        if has_32_bits and bound >= 1 << 31:  # a dead channel's huge bias wraps around on a device
            totals[...] = totals.astype(np.int32)
        steps = rescale(totals)
        steps.clip(least, greatest, out=steps)
        np.add(steps, zero_point, out=y[block], casting="unsafe")
    return y


def _once(factor: Array) -> Rescaler:
    return lambda totals: round_half_away(totals * factor)


def _twice(factor: Array) -> Rescaler:
    """`Multiplier.round_twice` in place, with its two shifts made one.

    The first rounding adds half of 2**31. The second adds half of its own divisor, less 1 below
    zero, which before the first shift counts 2**31 times as much.
    """
    fraction, shift = Multiplier.of(factor)
    right = np.maximum(-shift, 0)
    fraction, places = fraction << np.maximum(shift, 0), 31 + right
    offsets = (1 << 30) + ((1 << right) >> 1 << 31)
    below_zero = np.where(right > 0, -1 << 31, 0)

    def rescale(totals: Array) -> Array:
        nudges = totals >> 63
        nudges &= below_zero
        nudges += offsets
        totals *= fraction
        totals += nudges
        totals >>= places
        return totals

    return rescale


def _in_16_bits(factor: Array) -> Rescaler:
    return Multiplier.of(factor).round_in_16_bits


_RESCALERS = {"once": _once, "twice": _twice, "16_bit": _in_16_bits}
