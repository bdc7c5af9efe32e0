"""Upsample, all versions of Resize, and the other operators that resample images."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.ir import Value
from nnkit.ops.base import require, require_choice
from nnkit.ops.dims import length_of

# Its positions lie half a pixel above those of half_pixel, which another rounding makes up for.
_TF_HALF_PIXEL_ROUNDINGS = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def _resized(call: OnnxCall, x: Value, *operands: Value | None, mode: str, **attrs: Any) -> Value:
    if mode == "nearest" or x.dtype.kind == "f":
        return call.as_op("Resize", x, *operands, mode=mode, **attrs)[0]
    if mode != "linear" or attrs.get("antialias") or x.dtype not in (np.int8, np.uint8):
        raise UnsupportedError("interpolated integers, whose rounding ONNX leaves open")
    y = _resized(call, call.op("Cast", x, to=np.float32), *operands, mode=mode, **attrs)
    return call.op("Cast", y, to=x.dtype)


def _asymmetric(
    call: OnnxCall, x: Value, scales: Value, mode: str, rounding: str = "floor"
) -> Value:
    require_choice("mode", mode, ("nearest", "linear"))
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return _resized(call, x, None, scales, mode=mode, **how)


@reads("Upsample", since=7)
def upsample(
    call: OnnxCall, x: Value, listed: Value | None, *, mode: str, scales: tuple[float, ...] = ()
) -> Value:
    factors = listed or call.sketch.constant(scales, np.float32)
    return _asymmetric(call, x, factors, "linear" if mode == "bilinear" else mode)


@reads("Resize", before=11)
def first_resize(call: OnnxCall, x: Value, scales: Value, *, mode: str) -> Value:
    """As in onnxruntime, nearest rounds down on axes that grow and up on those that shrink."""
    if mode != "nearest" or (scales.known is not None and (scales.known >= 1).all()):
        return _asymmetric(call, x, scales, mode)
    if scales.known is None:
        down, up = (call.op(name, scales, 1) for name in ("Min", "Max"))
    else:
        down, up = (call.sketch.constant(f(scales.known, 1)) for f in (np.minimum, np.maximum))
    return _asymmetric(call, _asymmetric(call, x, down, mode, "ceil"), up, mode)


@reads("Resize", since=11)
def resize(
    call: OnnxCall,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    **attrs: Any,
) -> Value:
    """An empty input counts as absent. The only integers that can be interpolated are 8-bit ones,
    linearly, and the result is truncated as in onnxruntime."""
    grid = attrs["coordinate_transformation_mode"]
    if grid == "tf_half_pixel_for_nn":
        rounding = _TF_HALF_PIXEL_ROUNDINGS.get(attrs["nearest_mode"])
        if attrs["mode"] != "nearest" or not rounding:
            raise UnsupportedError(f"{grid}, unless it picks the nearest and rounds down")
        attrs |= {"coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}
    listed = (roi if grid == "tf_crop_and_resize" else None, scales, sizes)
    return _resized(call, x, *(v if v and v.type.size != 0 else None for v in listed), **attrs)


@reads("GridSample", before=20)
def first_grid_sample(
    call: OnnxCall, x: Value, grid: Value, *, mode: str, **attrs: Any
) -> list[Value]:
    """In these opsets the modes are named bilinear and bicubic."""
    return call.as_op("GridSample", x, grid, mode=mode.removeprefix("bi"), **attrs)


@reads("RoiAlign", before=16)
def first_roi_align(call: OnnxCall, *operands: Value, **attrs: Any) -> list[Value]:
    """In these opsets the boxes are not shifted by half a pixel."""
    unshifted = {"coordinate_transformation_mode": "output_half_pixel"}
    return call.as_op("RoiAlign", *operands, **attrs, **unshifted)


@reads("AffineGrid")
def affine_grid(call: OnnxCall, theta: Value, size: Value, *, align_corners: int) -> Value:
    add, count = call.op, length_of(size) - 2
    fits = count in (2, 3) and theta.type.admits(("?", count, count + 1))
    require(fits, f"the matrices {theta.type} do not fit the size {size.type}")
    matrices = add("Unsqueeze", theta, list(range(1, count + 1)))
    grid = add("Gather", matrices, count, axis=-1)
    for axis in range(count):
        length = add("Gather", size, axis + 2)
        steps, last = add("Range", 0, length, 1), add("Sub", length, 1)
        # From -1 to 1, at the outer pixels' centers or edges. A lone aligned pixel is at -1.
        span = add("Max", last, 1) if align_corners else length
        offsets = add("Sub", add("Mul", steps, 2), span if align_corners else last)
        line = add("Div", *(add("Cast", value, to=theta.dtype) for value in (offsets, span)))
        column = add("Gather", matrices, count - 1 - axis, axis=-1)
        along = call.sketch.reshape(line, (-1,) + (1,) * (count - axis))
        grid = add("Add", grid, add("Mul", along, column))
    return grid
