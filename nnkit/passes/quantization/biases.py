"""Biases for integer kernels, which add them to sums of 32 bits."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Node, Quantization, Value
from nnkit.ops import op_of
from nnkit.ops.quantized.kernels.products import counts_in_sums, reach

_INT32_MAX = np.iinfo(np.int32).max


def headroom(node: Node, x: Quantization, weights: Value) -> Array:
    """For each channel, the greatest bias with which no input makes an int32 sum overflow."""
    quant, axis = weights.quant, op_of(node).channel_axis(weights)
    assert quant
    if weights.data is None:
        sizes = [dim if isinstance(dim, int) else 1 for dim in weights.shape]
        steps = np.broadcast_to(reach(quant), sizes)
    else:
        zero_point = quant.zero_point.reshape(-1, *[1] * (weights.rank - axis - 1))
        narrowest = np.int16 if weights.dtype.itemsize == 1 else np.int32  # which is faster
        steps = np.abs(np.subtract(weights.data, zero_point, dtype=narrowest))
    if node.op == "MatMul":  # each of a stack of matrices has sums of its own
        totals = steps.sum(max(weights.rank - 2, 0), np.int64).max(initial=0)
    else:
        totals = steps.sum(tuple(set(range(weights.rank)) - {axis}), np.int64)
    if node.op == "ConvTranspose":  # its groups share the axis of channels
        totals = totals.max(initial=0)
    return np.asarray(_INT32_MAX - totals * reach(x))


def bias_in_sums(
    bias: Value, x: Quantization, weights: Quantization, output: Quantization, room: Array
) -> tuple[Array, Quantization] | None:
    """A constant bias in steps of the sums, unless that could move the output by a step.

    Quantizers give a channel whose weights are nearly zero a bias of nearly 2^31. For 8-bit inputs
    it is cut to the `room` that the sums leave, and for wider ones it gets 64 bits.
    """
    if bias.data is None:
        return None
    scale = np.asarray(x.scale * weights.scale)
    if bias.quant and bias.dtype.itemsize >= 4 and counts_in_sums(bias.quant, x, weights):
        wanted = bias.data.astype(np.float64)
        if (np.abs(wanted) <= room).all():
            return bias.data, bias.quant
    elif bias.rank == 1 and scale.shape in ((), bias.shape) and scale.all():
        real = bias.quant.dequantize(bias.data) if bias.quant else bias.data
        wanted = real.astype(np.float64) / scale
    else:
        return None
    is_wide = x.dtype.itemsize > 1 and (np.abs(wanted) > room).any()
    limit = 2.0**46 if is_wide else room  # LiteRT rescales 48 bits
    steps, factor = np.rint(wanted).clip(-limit, limit), scale / output.scale
    is_close = np.abs(steps - wanted) * factor <= 1 / 4
    saturates = (np.abs(steps) - (_INT32_MAX - room)) * factor > reach(output)
    if not (is_close | saturates).all():
        return None
    dtype = np.int64 if is_wide else np.int32
    axis = steps.ndim - 1 if scale.ndim else None
    return steps.astype(dtype), Quantization(scale, np.zeros(scale.shape, dtype), axis)
