"""Convolutions, InnerProduct and Embed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import NEAR_ZERO, CaffeCall, fixed, per_side, product, reads
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32, Spread
from nnkit.ir import UNKNOWN, Ints, Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of, mapped

_MAX_IM2COL_WEIGHTS = 1 << 26


@reads("Convolution", "Deconvolution", params="convolution_param")
@reads("ConvolutionDepthwise", "DepthwiseConvolution", params="convolution_param")
def convolution(call: CaffeCall, p: Params, x: Value, *others: Value) -> list[Value]:
    """Each bottom gives a top, all with the same weights."""
    axis, kernel, attrs = _window(p, x)
    channels, filters, group = x.shape[axis], p.num_output, p.group
    if call.layer.type == "ConvolutionDepthwise":
        [filters] = [group] = fixed([channels])
        if p.num_output not in (0, filters):
            raise UnsupportedError("a num_output other than its channels, on which forks disagree")
    require(filters and group, "num_output and group must be positive")
    for count in (channels, filters):
        divides = isinstance(count, str) or count % group == 0
        require(divides, f"{count} channels do not divide into {group} groups")
    call.likely_shape = (*x.shape[:axis], filters, *[UNKNOWN] * len(kernel))
    depth = mapped(channels, lambda count: count // group)
    if call.layer.type == "Deconvolution":
        op, shape = "ConvTranspose", (channels, filters // group, *kernel)
        overlaps = [-(-size // step) for size, step in zip(kernel, attrs["strides"], strict=True)]
        spread = call.spread_for(x, [depth, *overlaps])
    else:
        op, shape = "Conv", (filters, depth, *kernel)
        spread = call.spread_for(x, shape[1:])
    weights = call.blob("weights", shape, spread)
    bias = call.blob("bias", [filters], NEAR_ZERO) if p.bias_term else None

    def convolve(images: Value) -> Value:
        return call.op(op, images, weights, bias, group=group, **attrs)

    return [_batched(call, bottom, axis, convolve) for bottom in (x, *others)]


@reads("Im2col", params="convolution_param")
def image_to_columns(call: CaffeCall, p: Params, x: Value) -> Value:
    """A convolution with a filter for each channel and tap."""
    axis, kernel, attrs = _window(p, x)
    [channels], taps = fixed([x.shape[axis]]), math.prod(kernel)
    if channels * taps * taps > _MAX_IM2COL_WEIGHTS:
        raise UnsupportedError("so large a window")
    picks = np.tile(np.eye(taps, dtype=FLOAT32), (channels, 1)).reshape(-1, 1, *kernel)
    return _batched(call, x, axis, lambda y: call.op("Conv", y, picks, group=channels, **attrs))


def _window(p: Params, x: Value) -> tuple[int, Ints, dict[str, Any]]:
    """The axis of the channels, the kernel's size and the op's attributes."""
    axis = axis_of(p.axis, x.rank)
    rank = x.rank - axis - 1
    if not rank:
        raise UnsupportedError("no spatial axes")

    def per_axis(name: str, default: int, stem: str = "") -> Ints:
        sizes = (stem and per_side(p, stem, name)) or tuple(getattr(p, name)) or (default,)
        require(len(sizes) in (1, rank), f"it has {len(sizes)} of {name} for {rank} spatial axes")
        return sizes * (rank // len(sizes))

    kernel, strides = per_axis("kernel_size", 0, "kernel"), per_axis("stride", 1, "stride")
    require(all(kernel), "it needs a positive kernel_size, or kernel_h and kernel_w")
    require(all(strides), "it needs a positive stride, or stride_h and stride_w")
    pads = per_axis("pad", 0, "pad") * 2
    return axis, kernel, {"strides": strides, "pads": pads, "dilations": per_axis("dilation", 1)}


def _batched(call: CaffeCall, x: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    """`function` of `x` with all axes before `axis` as one batch."""
    if axis == 1:
        return function(x)
    y = function(call.reshaped(x, 0, axis, [-1]))
    return call.reshaped(y, 0, 1, fixed(x.shape[:axis]))


@reads("InnerProduct", params="inner_product_param")
def inner_product(call: CaffeCall, p: Params, x: Value) -> Value:
    axis = axis_of(p.axis, x.rank)
    require(p.num_output, "num_output must be positive")
    call.likely_shape = (*x.shape[:axis], p.num_output)
    shape = (p.num_output, product(x.shape[axis:]))
    spread = call.spread_for(x, shape[1:])
    weights = call.blob("weights", shape[::-1] if p.transpose else shape, spread)
    bias = call.blob("bias", [p.num_output], NEAR_ZERO) if p.bias_term else None
    return dense(call, call.flattened(x, axis), weights, bias, p.transpose)


def dense(
    call: CaffeCall, x: Value, weights: Value, bias: Value | None = None, transposed: bool = False
) -> Value:
    """The product along the last axis. The weights have a row for each output, or a column."""
    if x.rank == 2:
        return call.op("Gemm", x, weights, bias, transB=not transposed)
    y = call.op("MatMul", x, weights if transposed else call.sketch.transpose(weights, (1, 0)))
    return call.op("Add", y, bias) if bias else y


@reads("Embed", params="embed_param")
def embed(call: CaffeCall, p: Params, x: Value) -> Value:
    require(p.num_output and p.input_dim, "num_output and input_dim must be positive")
    table = call.blob("weights", [p.input_dim, p.num_output], Spread(0, 1))
    y = call.op("Gather", table, call.op("Cast", x, to=np.int64), strict=True)
    return call.op("Add", y, call.blob("bias", [p.num_output], NEAR_ZERO)) if p.bias_term else y


@reads("Parameter", params="parameter_param")
def parameter(call: CaffeCall, p: Params) -> Value:
    require(min(p.shape.dim, default=1) > 0, "its sizes must be positive")
    return call.op("Identity", call.blob("weights", p.shape.dim, Spread(0, 1)))
