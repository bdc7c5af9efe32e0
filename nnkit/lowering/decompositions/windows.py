"""Transposed convolutions and the rarer pools."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.lowering.windows import listed, margins, transposed_sweeps
from nnkit.ops.nn.conv import ConvTranspose
from nnkit.ops.nn.pooling import LpPool, MaxPoolIndices
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


@decomposes("ConvTranspose", on="float")
def conv_transpose_as_conv(
    at: NodePatch, op: ConvTranspose, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """Of the input with zeros between its pixels, by the mirrored kernel."""
    if not op.channels_last or op.dynamic_range != "none":
        return None
    if (filters := _as_filters(at, op, weights)) is None:
        return None
    kernel, amounts = cast("Ints", weights.shape[1:-1]), {}
    for axis, s in reversed(list(enumerate(transposed_sweeps(op, x, kernel), 1))):
        x = _with_zeros_between(at, x, axis, s.stride)
        before = (s.kernel - 1) * s.dilation - s.before
        amounts[axis] = before, s.size + s.before - s.positions * s.stride
    attrs = {"group": op.group, "dilations": listed(op.dilations, kernel), "rounding": op.rounding}
    return at.result("Conv", at.padded(x, amounts), filters, *bias, channels_last=True, **attrs)


def _with_zeros_between(at: NodePatch, x: Value, axis: int, stride: int) -> Value:
    """`x` with `stride` - 1 zeros after each element along `axis`."""
    if stride == 1:
        return x
    dims, following = at.dims(x), at.indices.dim(x, axis + 1)
    dims[axis] = at.indices.multiply(dims[axis], stride)
    return at.reshaped(
        at.padded(x, {axis + 1: (0, at.indices.multiply(following, stride - 1))}), dims
    )


def _as_filters(at: NodePatch, op: ConvTranspose, weights: Value) -> Value | None:
    channels, *kernel, depth = cast("Ints", weights.shape)
    grouped = (op.group, channels // op.group, math.prod(kernel), depth)
    shape = (op.group * depth, *kernel, channels // op.group)
    if (quant := weights.quant) is None:
        mirrored = at.indices.sliced(at.reshape(weights, grouped), {2: Cut(-1, -FAR, -1)})
        return at.reshape(at.transpose(mirrored, (0, 3, 2, 1)), shape)
    if weights.data is None or quant.block_size or quant.axis not in (None, weights.rank - 1):
        return None
    if quant.axis is not None:
        scale, zero_point = (np.tile(p, op.group) for p in (quant.scale, quant.zero_point))
        quant = replace(quant, scale=scale, zero_point=zero_point, axis=0)
    data = weights.data.reshape(grouped)[:, :, ::-1].transpose(0, 3, 2, 1).reshape(shape)
    return at.constant(data, name=weights.name, quant=quant)


@decomposes("LpPool", on="float")
def lp_pool_as_average(at: NodePatch, op: LpPool, x: Value) -> Value:
    powers = at.op("Mul", x, x) if op.p == 2 else at.op("Pow", at.op("Abs", x), op.p)
    attrs = {name: at.node.attrs[name] for name in ("kernel_shape", "strides", "dilations")}
    padded = at.padded(powers, margins(op, x, op.kernel_shape))
    means = at.op("AveragePool", padded, channels_last=op.channels_last, **attrs)
    return at.op("Pow", at.op("Mul", means, math.prod(op.kernel_shape)), 1 / op.p)


@decomposes("MaxPoolIndices", on="float")
def max_pool_indices_as_comparisons(at: NodePatch, op: MaxPoolIndices, x: Value) -> Value | None:
    """The first tap that equals the maximum. Padding is NaN, which equals nothing."""
    if not op.channels_last or x.type.one_batch.size is None:
        return None
    *sizes, channels = map(int, x.shape[1:])
    sweeps, order = op.sweeps(tuple(sizes), op.kernel_shape), -1 if op.storage_order else 1
    strides = [math.prod(sizes[axis::order][1:]) for axis in range(len(sizes))]
    attrs = {name: value for name, value in at.node.attrs.items() if name != "storage_order"}
    is_nan = at.op("IsNaN", x)
    x = at.op("Where", is_nan, -np.inf, x)
    largest = at.op("MaxPool", x, **attrs)
    padded = at.padded(x, margins(op, x, op.kernel_shape), np.nan)
    within = at.constant(0, np.int64)
    for number in reversed(at.unrolled(math.prod(op.kernel_shape))):
        tap = tuple(map(int, np.unravel_index(number, op.kernel_shape)))
        under = [s.under(n) for s, n in zip(sweeps, tap, strict=True)]
        cuts = {axis: Cut(cut.start, cut.stop, cut.step) for axis, cut in enumerate(under, 1)}
        is_largest = at.op("Equal", at.indices.sliced(padded, cuts), largest)
        within = at.op("Where", is_largest, np.dot([cut.start for cut in under], strides), within)
    starts = np.ix_(*(np.arange(s.positions) * s.stride - s.before for s in sweeps))
    corners = np.asarray(sum(map(np.multiply, starts, strides)))[..., None]
    # A NaN is passed over, unless it is the first element of its window.
    firsts = [np.where(i < 0, i % s.dilation, i) for i, s in zip(starts, sweeps, strict=True)]
    for axis, first in enumerate(firsts, 1):
        is_nan = at.op("Gather", is_nan, first.ravel().clip(max=sizes[axis - 1] - 1), axis=axis)
    at_first = np.asarray(sum(map(np.multiply, firsts, strides)))[..., None]
    found = at.op("Where", is_nan, at_first, at.op("Add", within, corners))
    area, batch = math.prod(sizes), at.indices.dim(x, 0)
    total = at.indices.scalar(at.indices.multiply(batch, channels * area))
    planes = at.op("Range", np.int64(0), total, area)
    planes = at.reshape(planes, (-1, *(1,) * len(sizes), channels))
    return at.op("Add", found, planes)
