"""Resize: LiteRT's arithmetic in ops that pick the same elements, on axes that runtimes take."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.formats.onnx.writer.shaping import as_int64, scattered
from nnkit.ir import Dim, Node, Value, inverse
from nnkit.lowering import NodePatch, lowering
from nnkit.lowering.decompositions.resize import gathered, resized_sizes, spans
from nnkit.ops.nn.resize import GRIDS, Grid, Resize

# Above this, a size that a file claims is not worth checking sample by sample.
_MAX_CHECKED_SIZE = 1 << 16
_FIXED_ONE = 1 << 10


@writes("Resize")
def resize(scope: Scope, node: Node) -> None:
    if node.attrs["arithmetic"] != "onnx":
        raise Obstacle("ONNX rounds interpolated integers otherwise")
    add_plain(scope, node)


@lowering("Resize")
def interpolate_along_the_last_axes(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    """From rank 4 on, onnxruntime interpolates along the first two only for bilinear NHWC."""
    if op.mode == "nearest" or op.arithmetic != "onnx" or x.rank < 4:
        return None
    listed, y = op.resized_axes(x.rank), at.y
    scales = others[1].known if others[1] else None
    changing = [
        axis
        for index, axis in enumerate(listed)
        if (x.shape[axis] != y.shape[axis] if scales is None else scales[index] != 1)
    ]
    # Where sizes do not tell, `axes` has the order from before any change of layout.
    perm = (*(axis for axis in range(x.rank) if axis not in changing), *changing)
    is_channels_last = x.rank == 4 and op.mode == "linear" and set(changing) <= {1, 2}
    if is_channels_last or min(changing, default=2) >= 2 or perm == tuple(range(x.rank)):
        return None
    axes = tuple(map(perm.index, listed))
    return at.transpose(at.again(at.transpose(x, perm), *others, axes=axes), inverse(perm))


@lowering("Resize")
def list_every_axis(at: NodePatch, op: Resize, x: Value, *others: Value | None) -> Value | None:
    """`axes` came with opset 18, and onnxruntime overlooks it when it moves a Transpose."""
    if not op.axes or op.arithmetic != "onnx" or op.keep_aspect_ratio_policy != "stretch":
        return None
    roi, scales, sizes = (*others, None, None)[:3]
    axes = op.resized_axes(x.rank)
    if roi:
        whole = at.constant([0] * x.rank + [1] * x.rank, roi.dtype)
        roi = scattered(at, whole, [*axes, *(x.rank + axis for axis in axes)], roi)
    if scales:
        scales = scattered(at, at.constant([1] * x.rank, scales.dtype), axes, scales)
    if sizes:
        sizes = scattered(at, at.shape_of(x, x.rank), axes, as_int64(at, sizes))
    return at.again(x, roi, scales, sizes, axes=())


@lowering("Resize")
def resize_with_fixed_point_weights(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    """LiteRT rounds the distance between signed samples to 10 bits, so that they drift."""
    is_fixed_point = (op.arithmetic, op.mode, x.dtype.kind) == ("litert", "linear", "i")
    if not (is_fixed_point and x.quant and x.quant == at.y.quant and (sizes := others[-1])):
        return None
    grid = GRIDS[op.coordinate_transformation_mode]
    drift = sum(_drift(grid, x.shape[axis], at.y.shape[axis]) for axis in op.resized_axes(x.rank))
    if drift * (1 << 8 * x.dtype.itemsize) < 1:  # less than a step, even on the steepest edge
        return at.again(x, *others, arithmetic="onnx")
    real = at.stored_as(x, None)
    for axis, old, new in resized_sizes(at, op, x, sizes):
        first, second, weights = _fixed_point_taps(at, grid, old, new)
        real = gathered(at, real, axis, [(first, at.op("Sub", 1, weights)), (second, weights)])
    return at.stored_as(real, x.quant)


def _drift(grid: Grid, old: Dim, new: Dim) -> float:
    """How far a fixed-point position can be from the exact one."""
    if isinstance(old, str) or isinstance(new, str) or new > _MAX_CHECKED_SIZE:
        return np.inf
    rounded = np.clip(grid.fixed_point_positions(old, new) / _FIXED_ONE, 0, old - 1)
    exact = np.clip(grid.centers(old, new) - 0.5 * grid.half_pixel_centers, 0, old - 1)
    return float(np.abs(rounded - exact).max())


@lowering("Resize")
def resize_in_onnx_arithmetic(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    if op.arithmetic == "onnx":
        return None
    if op.mode == "linear":
        is_same = x.dtype.kind == "f"
    else:
        is_same = all(_picks_alike(op, x.shape[a], at.y.shape[a]) for a in op.resized_axes(x.rank))
    return at.again(x, *others, arithmetic="onnx") if is_same else None


def _picks_alike(op: Resize, old: Dim, new: Dim) -> bool:
    if isinstance(old, str) or isinstance(new, str) or new > _MAX_CHECKED_SIZE:
        return False
    if all(GRIDS[op.coordinate_transformation_mode]):
        return False
    return np.array_equal(op.nearest(old, new), replace(op, arithmetic="onnx").nearest(old, new))


def _fixed_point_taps(
    at: NodePatch, grid: Grid, old: Value, new: Value
) -> tuple[Value, Value, Value]:
    """The neighbours at `Grid.fixed_point_positions`, and the second one's weight, as nodes."""
    add, (covered, steps) = at.op, spans(at, grid, old, new)
    step = add("Div", add("Add", add("Mul", covered, _FIXED_ONE), add("Div", steps, 2)), steps)
    where = add("Mul", add("Range", 0, new, 1), step)
    if grid.half_pixel_centers:
        where = add("Add", where, add("Sub", add("Div", step, 2), _FIXED_ONE // 2))
    where = add("Min", add("Max", where, 0), add("Mul", add("Sub", old, 1), _FIXED_ONE))
    first, second = (add("Div", x, _FIXED_ONE) for x in (where, add("Add", where, _FIXED_ONE - 1)))
    rest = add("Cast", add("Sub", where, add("Mul", first, _FIXED_ONE)), to=np.float32)
    return first, second, add("Div", rest, _FIXED_ONE)
