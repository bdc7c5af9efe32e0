"""Pools. By now their channels are last."""

from __future__ import annotations

import math

import numpy as np
import tflite

from nnkit.formats.tflite.writer.drafts import NodeWriter, is_single_scale, lowers, writes
from nnkit.formats.tflite.writer.operators.windows import as_a_row, padding_of, window_options
from nnkit.ir import Quantization, Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.windows import as_pads, listed, margins
from nnkit.ops.nn.pooling import AveragePool, Pool
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


def _padding(op: Pool, x: Value) -> int | None:
    """TFLite's average never counts what SAME pads."""
    padding = padding_of(op, x, op.kernel_shape)
    counts_pads = isinstance(op, AveragePool) and op.count_include_pad
    has_pads = any(op.pads) or op.auto_pad.startswith("SAME")
    return None if counts_pads and has_pads and padding == tflite.Padding.SAME else padding


def _is_planar(op: Pool, x: Value) -> bool:
    return x.rank == 4 and max(op.dilations, default=1) == 1


@writes("MaxPool", "AveragePool", quantized="alike")
def pool(out: NodeWriter, op: Pool, x: Value) -> None:
    need(op.channels_last and _is_planar(op, x), "it is dilated, or not in two dimensions")
    padding = _padding(op, x)
    need(padding is not None, "its padding depends on sizes that are not fixed")
    options = window_options(op, op.kernel_shape, padding or 0, dilated=False)
    name = "AVERAGE_POOL_2D" if isinstance(op, AveragePool) else "MAX_POOL_2D"
    out.add(name, x, filter_height=op.kernel_shape[0], filter_width=op.kernel_shape[1], **options)


@lowers("MaxPool", "AveragePool")
def global_pool_as_reduction(at: NodePatch, op: Pool, x: Value) -> Value | None:
    """One window over everything. MEAN can also rescale."""
    is_whole = x.shape[1:-1] == op.kernel_shape and set(at.y.shape[1:-1]) == {1}
    if not is_whole or max(op.dilations, default=1) > 1 or _padding(op, x) != tflite.Padding.VALID:
        return None
    reduction = "ReduceMean" if isinstance(op, AveragePool) else "ReduceMax"
    return at.result(reduction, x, list(range(1, x.rank - 1)))


@lowers("MaxPool", "AveragePool")
def pool_1d_as_2d(at: NodePatch, op: Pool, x: Value) -> Value | None:
    return as_a_row(at, op, x) if x.rank == 3 else None


@lowers("AveragePool")
def average_pool_as_conv(at: NodePatch, op: AveragePool, x: Value) -> Value | None:
    """A depthwise convolution can rescale integers, and counts its padding."""
    channels = x.shape[-1]
    if not (is_single_scale(x.quant) and is_single_scale(at.y.quant) and isinstance(channels, int)):
        return None
    if x.rank != 4 or x.dtype != at.y.dtype or not _counts_whole_windows(op, x):
        return None
    dtype = np.uint8 if x.dtype == np.uint8 else np.int8
    quant = Quantization(np.array(1 / math.prod(op.kernel_shape)), np.zeros((), dtype))
    ones = at.constant(np.ones((channels, *op.kernel_shape, 1), dtype), quant=quant)
    pads = as_pads(margins(op, x, op.kernel_shape))
    window = {"strides": op.strides, "dilations": op.dilations, "pads": pads}
    return at.result("Conv", x, ones, group=channels, channels_last=True, **window)


def _counts_whole_windows(op: AveragePool, x: Value) -> bool:
    counted = _counted_margins(op, x)
    return all(
        before <= counted[axis][0] and after <= counted[axis][1]
        for axis, (before, after) in margins(op, x, op.kernel_shape).items()
    )


def _counted_margins(op: AveragePool, x: Value) -> dict[int, tuple[int, int]]:
    """The padding that an average counts. What ceil mode adds to it never counts."""
    needed, count = margins(op, x, op.kernel_shape), len(op.kernel_shape)
    if not op.count_include_pad:
        return dict.fromkeys(needed, (0, 0))
    if op.auto_pad.startswith("SAME"):
        return needed
    pads = op.pads or (0,) * 2 * count
    return {
        axis: (pads[axis - 1], min(pads[axis - 1 + count], after))
        for axis, (_, after) in needed.items()
    }


@lowers("MaxPool")
def pad_before_max_pool(at: NodePatch, op: Pool, x: Value) -> Value | None:
    if _is_planar(op, x) and _padding(op, x) is not None:
        return None
    dtype = x.type.real.dtype
    lowest = float(np.finfo(dtype).min) if dtype.kind == "f" else np.iinfo(x.dtype).min
    fill = None if _is_rectified(at, x) else lowest  # more runtimes pad with zeros
    return _unpadded(at, op, at.padded(x, margins(op, x, op.kernel_shape), fill), "Max")


def _is_rectified(at: NodePatch, x: Value) -> bool:
    while moved := at.producer(x, "Transpose", "Reshape", "Unsqueeze"):
        x = at.operands(moved)[0]
    return bool(at.producer(x, "Relu") or (x.quant and x.quant.zero_point == x.quant.limits[0]))


@lowers("AveragePool")
def pad_before_average_pool(at: NodePatch, op: AveragePool, x: Value) -> Value | None:
    """With zeros as padding, and then divided by the share of each window that counts."""
    if not at.is_float32 or (_is_planar(op, x) and _padding(op, x) is not None):
        return None
    needed = margins(op, x, op.kernel_shape)
    y = _unpadded(at, op, at.padded(x, needed), "Add")
    if _counts_whole_windows(op, x):
        return y
    counted = _counted_margins(op, x)
    ones = at.op("Expand", np.float32(1), at.indices.vector([1, *at.dims(x)[1:-1], 1]))
    rest = {axis: (a - counted[axis][0], b - counted[axis][1]) for axis, (a, b) in needed.items()}
    if x.type.one_batch.size is None:
        return at.op(
            "Div", y, _unpadded(at, op, at.padded(at.padded(ones, counted, 1), rest), "Add")
        )
    sweeps = op.sweeps(tuple(map(int, x.shape[1:-1])), op.kernel_shape)
    return at.op("Mul", y, (math.prod(op.kernel_shape) / op.divisors(sweeps)).astype(np.float32))


def _unpadded(at: NodePatch, op: Pool, x: Value, combine: str) -> Value:
    """The pool without padding: as a builtin, or else axis by axis from slices of `x`."""
    if _is_planar(op, x):
        return at.again(x, auto_pad="VALID", pads=(), ceil_mode=False)
    kernel = op.kernel_shape
    windows = zip(kernel, listed(op.strides, kernel), listed(op.dilations, kernel), strict=True)
    for axis, (size, stride, dilation) in enumerate(windows, 1):
        places = at.unrolled(size)
        cuts = (Cut(i * dilation, (i + 1 - size) * dilation or FAR, stride) for i in places)
        taps = (at.indices.sliced(x, {axis: cut}) for cut in cuts)
        x = at.chained(combine, taps, quant=x.quant)
    return at.op("Div", x, math.prod(kernel)) if combine == "Add" else at.stored_as(x, at.y.quant)
