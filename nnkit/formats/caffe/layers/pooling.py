"""Pooling and spatial pyramid pooling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import CaffeCall, fixed, image_size, per_side, reads
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32
from nnkit.ir import UNKNOWN, Ints, Value
from nnkit.ops.base import require


@reads("Pooling", params="pooling_param")
def pooling(call: CaffeCall, p: Params, x: Value) -> list[Value]:
    """A second top tells where in its plane each maximum lies."""
    sizes = image_size(x)
    call.likely_shape = (*x.shape[:2], UNKNOWN, UNKNOWN)
    kernel = per_side(p, "kernel", "kernel_size") or (p.kernel_size,) * 2
    strides = per_side(p, "stride", "stride") or (p.stride,) * 2
    pads = per_side(p, "pad", "pad") or (p.pad,) * 2
    has_mask = len(call.layer.tops) == 2 and p.pool == "MAX"
    if p.global_pooling:
        is_plain = not any(kernel + pads) and strides == (1, 1)
        require(is_plain, "global pooling takes no kernel_size, pad or stride")
        if p.pool != "STOCHASTIC" and not has_mask:
            return [call.op("ReduceMax" if p.pool == "MAX" else "ReduceMean", x, [2, 3])]
        kernel = fixed(sizes)
    require(all(kernel), "it needs a positive kernel_size, or kernel_h and kernel_w")
    require(all(strides), "it needs a positive stride, or stride_h and stride_w")
    window = _window(x, kernel, strides, pads, p.round_mode == "CEIL" and p.ceil_mode)
    y = _pooled(call, x, p.pool, window)
    return [y, _mask(call, x, window)] if has_mask else [y]


def _window(x: Value, kernel: Ints, strides: Ints, pads: Ints, rounds_up: bool) -> dict[str, Any]:
    if rounds_up and not any(pads):
        # Caffe drops a last window that starts outside the image only if there is padding.
        for size, extent, stride in zip(image_size(x), kernel, strides, strict=True):
            if stride > extent and 0 < (fixed([size])[0] - extent) % stride <= stride - extent:
                raise UnsupportedError("an empty last window, which Caffe fills with no real value")
    return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "ceil_mode": rounds_up}


def _pooled(call: CaffeCall, x: Value, method: str, window: Mapping[str, Any]) -> Value:
    if method == "MAX":
        return call.op("MaxPool", x, **window)
    means = call.op("AveragePool", x, count_include_pad=True, **window)
    if method == "AVE":
        return means
    # Outside training, stochastic pooling weighs each element by itself.
    require(not any(window["pads"]), "stochastic pooling takes no pad")
    squares = call.op("AveragePool", call.op("Mul", x, x), count_include_pad=True, **window)
    return call.op("Div", squares, call.op("Add", means, np.finfo(FLOAT32).tiny))


def _mask(call: CaffeCall, x: Value, window: Mapping[str, Any]) -> Value:
    area = call.op("ReduceProd", call.op("Shape", x, start=2))
    places = call.op("Mod", call.op("MaxPoolIndices", x, **window), area)
    return call.op("Cast", places, to=FLOAT32)


@reads("SPP", params="spp_param")
def pyramid(call: CaffeCall, p: Params, x: Value) -> Value:
    sizes = fixed(image_size(x))
    require(0 < p.pyramid_height < 32, "pyramid_height must be from 1 to 31")
    levels = []
    for bins in (2**level for level in range(p.pyramid_height)):
        kernel = tuple(-(-size // bins) for size in sizes)
        pads = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, sizes, strict=True))
        levels.append(_pooled(call, x, p.pool, _window(x, kernel, kernel, pads, rounds_up=True)))
    if len(levels) == 1:
        return levels[0]
    return call.op("Concat", *(call.flattened(level, 1) for level in levels), axis=1)
