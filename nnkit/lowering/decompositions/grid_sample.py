"""Ops that read an image between its pixels: by gathering the neighbours and weighing them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.nn.grid_sample import FARTHEST, GridSample
from nnkit.ops.nn.im2col import DeformConv
from nnkit.ops.nn.window import Windowed

_CUBIC_SLOPE = -0.75


def _sizes(x: Value) -> Ints:
    need(x.type.one_batch.size, "its image's size is not fixed")
    return cast("Ints", x.shape[2:])


def _taps(at: NodePatch, mode: str, positions: Value) -> list[tuple[Value, Value]]:
    """The pixels around each position along one axis, with their weights."""
    add, below = at.op, at.op("Floor", positions)
    past = add("Sub", positions, below)
    ahead = add("Sub", 1, past)
    if mode == "linear":
        return [(below, ahead), (add("Add", below, 1), past)]
    a, taps = _CUBIC_SLOPE, []
    for near, far, own, other in ((0, -1, past, ahead), (1, 2, ahead, past)):
        cubic = add("Mul", add("Sub", add("Mul", own, a + 2), a + 3), add("Mul", own, own))
        taps.append((add("Add", below, near), add("Add", cubic, 1)))
        taps.append((add("Add", below, far), add("Mul", add("Mul", own, a), add("Pow", other, 2))))
    return taps


def _reflected(at: NodePatch, op: GridSample, positions: Value, size: Value) -> Value:
    if op.padding_mode != "reflection":
        return positions
    # Any span will do for a single pixel.
    low, span = (0, at.shared("Max", _last(at, size), 1)) if op.align_corners else (-0.5, size)
    period = at.shared("Mul", span, 2)
    phase = at.op("Mod", at.op("Abs", at.op("Sub", positions, low)), period, fmod=True)
    return at.op("Sub", at.shared("Add", span, low), at.op("Abs", at.op("Sub", phase, span)))


def _last(at: NodePatch, size: Value) -> Value:
    return at.shared("Sub", size, 1)


def _sampled(at: NodePatch, op: GridSample, x: Value, positions: Sequence[Value]) -> Value:
    """[batch, samples, channels] of the channels-first `x`. A position is [batch, samples, 1]."""
    add, sizes, axes = at.op, at.dims(x)[2:], []
    area = at.product(sizes)
    pixels = at.transpose(at.reshaped(x, [*at.dims(x)[:2], area]), (0, 2, 1))
    if op.padding_mode == "zeros":  # a weight of 0 would not cancel an infinite pixel
        pixels = at.padded(pixels, {1: (0, 1)})
    for axis, (along, size) in enumerate(zip(positions, map(at.size_as_float, sizes), strict=True)):
        along = add("Clip", along, -FARTHEST, FARTHEST)
        if op.mode == "nearest":
            taps = [(add("Round", _reflected(at, op, along, size)), at.constant(1, np.float32))]
        else:
            taps = [(_reflected(at, op, i, size), w) for i, w in _taps(at, op.mode, along)]
        stride = at.size_as_int32(at.product(sizes[axis + 1 :]))
        axes.append([(*_offset(at, index, size, stride), weight) for index, weight in taps])

    def term(corner: Sequence[tuple[Value, Value, Value]]) -> Value:
        offsets, outsides, weights = zip(*corner, strict=True)
        offset = at.chained("Add", offsets)
        if op.padding_mode == "zeros":
            offset = add("Where", at.chained("Or", outsides), at.size_as_int32(area), offset)
        found = add("GatherND", pixels, offset, batch_dims=1, strict=True)
        return add("Mul", found, at.chained("Mul", weights))

    # Each term is added before the next is gathered, so that few are in memory at a time.
    return at.chained("Add", map(term, itertools.product(*axes)))


def _offset(at: NodePatch, index: Value, size: Value, stride: Value) -> tuple[Value, Value]:
    """The offset of a tap's nearest pixel, and whether the tap is outside the image."""
    clipped = at.op("Clip", index, 0, _last(at, size))
    is_outside = at.op("Greater", at.op("Abs", at.op("Sub", index, clipped)), 0)
    return at.op("Mul", at.cast(clipped, np.int32), stride), is_outside


@decomposes("GridSample", on="float32", before_layout=True)
def grid_sample_as_gathers(at: NodePatch, op: GridSample, x: Value, grid: Value) -> Value:
    need(grid.dtype != np.float64, "its grid is float64")
    grid = at.cast(grid, np.float32)
    add, (batch, *places, count) = at.op, at.dims(grid)
    points, positions = at.reshaped(grid, [batch, at.product(places), count]), []
    for axis, size in enumerate(map(at.size_as_float, at.dims(x)[2:])):
        shifted = add("Add", add("Gather", points, [x.rank - 3 - axis], axis=2), 1)
        if op.align_corners:
            positions.append(add("Mul", shifted, at.shared("Div", _last(at, size), 2)))
        else:
            positions.append(add("Sub", add("Mul", shifted, at.shared("Div", size, 2)), 0.5))
    y = at.transpose(_sampled(at, op, x, positions), (0, 2, 1))
    return at.reshaped(y, [*at.dims(x)[:2], *places])


@decomposes("DeformConv", on="float32", before_layout=True)
def deform_conv_as_gathers(
    at: NodePatch, op: DeformConv, x: Value, weights: Value, offsets: Value,
    bias: Value | None = None, mask: Value | None = None,
) -> Value:  # fmt: skip
    """Each tap of each channel becomes a channel, which a pointwise convolution weighs."""
    (filters, depth, *kernel), sizes = cast("Ints", weights.shape), _sizes(x)
    window = Windowed(strides=op.strides, dilations=op.dilations, pads=op.pads)
    sweeps, taps = window.sweeps(sizes, tuple(kernel)), math.prod(kernel)
    places = [s.positions for s in sweeps]
    count, channels = math.prod(places), depth * op.group
    rigid = np.indices((*kernel, *places)).reshape(2, len(kernel), taps * count, 1)
    shifts, positions = at.reshape(offsets, (-1, taps, len(kernel), count)), []
    for axis, s in enumerate(sweeps):
        start = rigid[0, axis] * s.dilation + rigid[1, axis] * s.stride - s.before
        shift = at.reshape(at.op("Gather", shifts, axis, axis=2), (-1, taps * count, 1))
        positions.append(at.op("Add", shift, start.astype(np.float32)))
    images = at.reshape(x, (-1, channels // op.offset_group, *sizes))
    samples = _sampled(at, GridSample(), images, positions)
    if mask:
        samples = at.op("Mul", samples, at.reshape(mask, (-1, taps * count, 1)))
    columns = at.reshape(at.transpose(samples, (0, 2, 1)), (-1, channels * taps, *places))
    pointwise = at.reshape(weights, (filters, depth * taps, *(1,) * len(kernel)))
    return at.op("Conv", columns, pointwise, bias, group=op.group)
