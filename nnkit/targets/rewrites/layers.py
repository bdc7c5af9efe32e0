"""Layers with weights, and loops, in simpler forms."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import cast

from nnkit.formats.tflite.writer.target import folded
from nnkit.ir import Ints, Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.windows import listed, margins
from nnkit.ops.math.matmul import Product
from nnkit.ops.nn.conv import Conv
from nnkit.ops.nn.pooling import Pool
from nnkit.targets.rewrites.movement import sliced
from nnkit.targets.rewrites.table import rewrites

_MAX_GROUPS = 64


rewrites("Cast", "Dequantize")(folded)  # weights that the runtime cannot unpack


@rewrites("Conv", "ConvTranspose", "Gemm", "MatMul")
def dynamic_range_in_floats(
    at: NodePatch, op: Product, x: Value, weights: Value, *bias: Value
) -> Value | None:
    """The input is then no longer rounded."""
    if op.dynamic_range == "none":
        return None
    return at.again(x, at.stored_as(weights, None), *bias, dynamic_range="none")


@rewrites("Conv")
def stride_before_pointwise_conv(
    at: NodePatch, op: Conv, x: Value, weights: Value, *bias: Value
) -> Value | None:
    kernel = cast("Ints", weights.shape[1:-1])
    if set(kernel) != {1} or max(op.strides, default=1) == 1 or not x.type.one_batch.size:
        return None
    need(not any(map(any, margins(op, x, kernel).values())), "it is padded")
    for axis, stride in enumerate(op.strides, 1):
        x = sliced(at, x, axis, range(0, int(x.shape[axis]), stride))
    return at.again(x, weights, *bias, strides=(), auto_pad="VALID", pads=())


@rewrites("Conv")
def conv_group_by_group(
    at: NodePatch, op: Conv, x: Value, weights: Value, *bias: Value
) -> Value | None:
    filters, depth = int(weights.shape[0]) // op.group, int(weights.shape[-1])
    if op.group == 1 or depth == 1 or not op.channels_last:
        return None
    need(op.group <= _MAX_GROUPS, "it has too many groups")
    parts = []
    for group in range(op.group):
        own = (
            _rows(at, y, slice(group * filters, (group + 1) * filters)) for y in (weights, *bias)
        )
        channels = sliced(at, x, -1, range(group * depth, (group + 1) * depth))
        parts.append(at.again(channels, *own, group=1))
    return at.result("Concat", *parts, axis=-1)


@rewrites("MaxPool", "AveragePool")
def pool_then_stride(at: NodePatch, op: Pool, x: Value) -> Value | None:
    """For a stride beyond the window."""
    strides = listed(op.strides, op.kernel_shape)
    is_padded = any(map(any, margins(op, x, op.kernel_shape).values()))
    if is_padded or all(map(operator.le, strides, op.kernel_shape)) or not x.type.one_batch.size:
        return None
    y = at.again(x, strides=(), auto_pad="VALID", pads=(), ceil_mode=False)
    for axis, stride in enumerate(strides, 1):
        y = sliced(at, y, axis, range(0, int(at.y.shape[axis]) * stride, stride))
    return y


def _rows(at: NodePatch, x: Value, rows: slice) -> Value:
    if x.data is None:
        return sliced(at, x, 0, range(rows.start, rows.stop))
    quant = x.quant
    if quant and quant.axis == 0:
        quant = replace(quant, scale=quant.scale[rows], zero_point=quant.zero_point[rows])
    return at.constant(x.data[rows], name=x.name, quant=quant)
