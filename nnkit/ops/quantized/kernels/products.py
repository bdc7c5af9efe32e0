"""Layers with integer weights: exact sums of products, on floats where those cannot round."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array, Ints, Quantization
from nnkit.ops.chunks import blocks
from nnkit.ops.math.matmul import Product
from nnkit.ops.quantized.kernels.base import Stored
from nnkit.ops.quantized.kernels.dynamic_range import MAX_STEPS, quantize_activations
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, round_half_away

# The most weights that are widened at a time.
_WIDENED_ELEMENTS = 1 << 20

# Rescaling takes many passes over 64-bit temporaries, which should stay in the cache.
_BLOCK_ELEMENTS = 1 << 15

Rescaler = Callable[[Array], Array]
"""Takes int64 sums, which it may overwrite, and gives steps of the output."""


class Contraction(NamedTuple):
    """How an op sums. Its output's channels are last."""

    sums: Callable[[Array, Array], Array]
    """From an input and weights of one dtype."""
    terms: int
    """The most products in one sum."""
    channel_axis: int
    """The axis of the weights that becomes the output's channels."""
    sample_axes: Ints
    """The axes of the input that share their parameters in dynamic range."""
    is_separable: bool
    """Whether a slice of the weights along `channel_axis` gives that slice of the output."""


def integer_product(
    op: Product,
    how: Contraction,
    output: Quantization | None,
    x: Stored,
    weights: Stored,
    bias: Stored | None,
) -> Array | None:
    """The op's result, or None if its operands leave nothing to be done in integers."""
    if weights.quant is None:
        return None
    by_channel = weights.quant.axis in (None, how.channel_axis) and not weights.quant.block_size
    if op.dynamic_range != "none" and not x.quant:
        y = _dynamic_range(op, how, x.data, weights, by_channel)
        y = y if bias is None else y + bias.real
        return output.quantize(y) if output else y
    if not (by_channel and x.quant and output and x.quant.axis is None and output.axis is None):
        return None
    if bias and not counts_in_sums(bias.quant, x.quant, weights.quant):
        return None
    if output.dtype.itemsize > 4:  # its limits would overflow the rescaling
        return None
    bound = how.terms * reach(x.quant) * reach(weights.quant)
    dtype = exact_dtype(bound)
    sums = _sums(how, _steps(x, dtype), weights, lambda part: _steps(part, dtype))
    factor = x.quant.scale.astype(np.float64) * weights.quant.scale / output.scale
    return _requantized(sums, bound, bias.data if bias else None, factor, op.rounding, output)


def counts_in_sums(bias: Quantization | None, x: Quantization, weights: Quantization) -> bool:
    """Whether a step of the bias is a step of the sums, so that its integers can be added."""
    if bias is None or bias.zero_point.any():
        return False
    if bias.scale.ndim and weights.scale.ndim and bias.scale.shape != weights.scale.shape:
        return False
    return bool(np.allclose(bias.scale, x.scale * weights.scale, rtol=1e-6, atol=0))


def exact_dtype(bound: int) -> np.dtype[Any]:
    """The fastest dtype that holds every integer up to `bound`.

    If that bounds the sum of the products' magnitudes, BLAS cannot round, in any order.
    """
    return np.dtype(
        np.float32 if bound <= 1 << 24 else np.float64 if bound <= 1 << 53 else np.int64
    )


def reach(quant: Quantization) -> int:
    """The most steps between a stored integer and its zero point."""
    least, greatest = quant.limits
    return max(greatest - int(quant.zero_point.min()), int(quant.zero_point.max()) - least)


def _steps(operand: Stored, dtype: np.dtype[Any]) -> Array:
    assert operand.quant
    steps, axis = operand.data.astype(dtype), operand.quant.axis
    if operand.quant.zero_point.any():
        trailing = () if axis is None else (1,) * (steps.ndim - axis - 1)
        steps -= operand.quant.zero_point.reshape(-1, *trailing).astype(dtype)
    return steps


def _sums(how: Contraction, x: Array, weights: Stored, widen: Callable[[Stored], Array]) -> Array:
    quant, axis = weights.quant, how.channel_axis
    assert quant
    has_blocks_of_channels = quant.block_size and quant.axis == axis
    if weights.data.size <= _WIDENED_ELEMENTS or not how.is_separable or has_blocks_of_channels:
        return how.sums(x, widen(weights))
    channels = weights.data.shape[axis]
    runs = blocks((channels,), _WIDENED_ELEMENTS * channels // weights.data.size)
    parts = (_sliced(weights.data, quant, (slice(None),) * axis + run, axis) for run in runs)
    return np.concatenate([how.sums(x, widen(part)) for part in parts], axis=-1)


def _sliced(data: Array, quant: Quantization, index: tuple[slice, ...], axis: int) -> Stored:
    own = index if quant.block_size else index[axis:] if quant.axis == axis else ()
    return Stored(
        data[index], replace(quant, scale=quant.scale[own], zero_point=quant.zero_point[own])
    )


def _dynamic_range(
    op: Product, how: Contraction, x: Array, weights: Stored, by_channel: bool
) -> Array:
    assert weights.quant
    steps, scale = quantize_activations(x, op.dynamic_range == "asymmetric", how.sample_axes)
    if not by_channel:  # the weights' scale changes within a sum
        return np.asarray(_sums(how, steps, weights, lambda part: part.real) * scale)
    dtype = exact_dtype(how.terms * MAX_STEPS * reach(weights.quant))
    sums = _sums(how, steps.astype(dtype, copy=False), weights, lambda part: _steps(part, dtype))
    sums = sums.astype(np.float32, copy=False)
    if op.rounding == "twice":
        return np.asarray(sums * weights.quant.scale * scale)
    return np.asarray(sums * (weights.quant.scale * scale))


def _requantized(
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
