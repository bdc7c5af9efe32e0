"""Upsample and Interp, the resize layers of Caffe's forks."""

from __future__ import annotations

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import CaffeCall, fixed, image_size, per_side, reads
from nnkit.formats.caffe.records import Params
from nnkit.ir import Value
from nnkit.ops.base import require


@reads("Upsample", params="upsample_param")
def upsample(call: CaffeCall, p: Params, x: Value, mask: Value | None = None) -> Value:
    """Two forks have this name: one repeats pixels, and SegNet's undoes a pool by its mask."""
    image_size(x)
    if "scale" in p and not (p.scale >= 1 and float(p.scale).is_integer()):
        raise UnsupportedError(f"the scale {p.scale:g}")
    if mask:
        return _unpooled(call, p, x, mask)
    if call.layer.fields.get("upsample_param", {}).keys() != {"scale"}:
        raise UnsupportedError("anything but a scale, as forks disagree on the rest")
    return call.op("Resize", x, None, [1, 1, p.scale, p.scale], mode="nearest")


def _unpooled(call: CaffeCall, p: Params, x: Value, mask: Value) -> Value:
    require(x.type.admits(mask.shape), f"{x.type} and its mask {mask.type} differ in shape")
    batch, channels, height, width = fixed(x.shape)
    scales = per_side(p, "scale", "scale") or (int(p.scale or 2),) * 2
    sizes = (p.upsample_h, p.upsample_w)
    if not any(sizes):
        sizes = (height * scales[0] - p.pad_out_h, width * scales[1] - p.pad_out_w)
    require(min(sizes) > 0, "it needs positive sizes or scales for both height and width")
    planes, area = batch * channels, sizes[0] * sizes[1]
    places = call.op("Reshape", call.op("Cast", mask, to=np.int64), [planes, -1, 1])
    owners = call.op("Reshape", call.op("Range", np.int64(0), planes, 1), [planes, 1, 1])
    owners = call.op("Expand", owners, [planes, height * width, 1])
    indices = call.op("Concat", owners, places, axis=2)
    zeros = call.op("Expand", np.float32(0), [planes, area])
    y = call.op("ScatterND", zeros, indices, call.op("Reshape", x, [planes, -1]), strict=True)
    return call.op("Reshape", y, [batch, channels, *sizes])


@reads("Interp", params="interp_param")
def interpolate(call: CaffeCall, p: Params, x: Value, like: Value | None = None) -> Value:
    """Bilinear with aligned corners, after the crop that negative pads ask for."""
    require(p.pad_beg <= 0 and p.pad_end <= 0, "its pads can only crop")
    if p.pad_beg or p.pad_end:
        ends = [size + p.pad_end for size in fixed(image_size(x))]
        require(min(ends) + p.pad_beg > 0, f"its pads leave nothing of {x.type}")
        x = call.op("Slice", x, [-p.pad_beg] * 2, ends, [2, 3])
    sizes = _sizes(call, p, x, like)
    how = {"mode": "linear", "coordinate_transformation_mode": "align_corners", "axes": (2, 3)}
    return call.sketch.ops("Resize", [x, None, None, sizes], how)[0]


def _sizes(call: CaffeCall, p: Params, x: Value, like: Value | None) -> Value | list[int]:
    has_factor = "zoom_factor" in p or "shrink_factor" in p
    has_size = "height" in p and "width" in p
    require(like or has_factor or has_size, "it needs a factor, or height and width")
    if has_factor + has_size + bool(like) > 1:
        raise UnsupportedError("several ways to give its size, among which forks choose otherwise")
    if like:
        image_size(like)
        return call.op("Shape", like, start=2)
    if has_size:
        return [p.height, p.width]
    require(p.zoom_factor > 0 and p.shrink_factor > 0, "its factors must be positive")
    return [(size - 1) // p.shrink_factor * p.zoom_factor + 1 for size in fixed(image_size(x))]
