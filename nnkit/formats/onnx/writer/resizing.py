"""Resize: LiteRT's arithmetic in ops that pick the same elements, on axes that runtimes take."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.formats.onnx.writer.shaping import as_int64, scattered
from nnkit.ir import Dim, Node, Value, inverse
from nnkit.ops import op_of
from nnkit.ops.nn.resize import GRIDS, Grid, Resize
from nnkit.rewrite import NoMatch, Operand, Patch, rule

# Above this, a size that a file claims is not worth checking sample by sample.
_MAX_CHECKED_SIZE = 1 << 16
_FIXED_ONE = 1 << 10


@writes("Resize")
def resize(scope: Scope, node: Node) -> None:
    if node.attrs["arithmetic"] != "onnx":
        raise Obstacle("ONNX rounds interpolated integers otherwise")
    add_plain(scope, node)


@rule("Resize")
def interpolate_along_the_last_axes(patch: Patch, node: Node) -> Value | NoMatch:
    """From rank 4 on, onnxruntime interpolates along the first two only for bilinear NHWC."""
    op, [x, *others] = op_of(node), patch.graph.inputs_of(node)
    assert isinstance(op, Resize) and x
    if op.mode == "nearest" or op.arithmetic != "onnx" or x.rank < 4:
        return NoMatch("onnxruntime takes any axes")
    listed, y = op.resized_axes(x.rank), patch.value(node.outputs[0])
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
        return NoMatch("no other order of its axes is better")
    axes = tuple(map(perm.index, listed))
    [moved] = patch.redo(node, [patch.transpose(x, perm), *others], axes=axes)
    return patch.transpose(moved, inverse(perm))


@rule("Resize")
def list_every_axis(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """`axes` came with opset 18, and onnxruntime overlooks it when it moves a Transpose."""
    op, x = op_of(node), patch.value(node.present_inputs[0])
    assert isinstance(op, Resize)
    if not op.axes or op.arithmetic != "onnx" or op.keep_aspect_ratio_policy != "stretch":
        return NoMatch("it lists every axis, or treats those that it lists in its own way")
    roi, scales, sizes = [*patch.graph.inputs_of(node), None, None][1:4]
    axes = op.resized_axes(x.rank)
    if roi:
        whole = patch.constant([0] * x.rank + [1] * x.rank, roi.dtype)
        roi = scattered(patch, whole, [*axes, *(x.rank + axis for axis in axes)], roi)
    if scales:
        scales = scattered(patch, patch.constant([1] * x.rank, scales.dtype), axes, scales)
    if sizes:
        sizes = scattered(patch, patch.shape_of(x, x.rank), axes, as_int64(patch, sizes))
    return patch.redo(node, [x, roi, scales, sizes], axes=())


@rule("Resize", quantized=True)
def interpolate_with_litert_s_weights(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """LiteRT rounds the distance between signed samples to 10 bits, so that they drift."""
    add, op = patch.op, op_of(node)
    assert isinstance(op, Resize)
    x, y = patch.value(node.present_inputs[0]), patch.value(node.outputs[0])
    is_fixed_point = (op.arithmetic, op.mode, x.dtype.kind) == ("litert", "linear", "i")
    if not (is_fixed_point and x.quant and x.quant == y.quant):
        return NoMatch("its positions are floats")
    grid, axes, drift = GRIDS[op.coordinate_transformation_mode], op.resized_axes(x.rank), 0.0
    taps: list[tuple[Operand, Operand, Value]] = []
    for index, axis in enumerate(axes):
        old, new = x.shape[axis], y.shape[axis]
        if isinstance(old, str) or isinstance(new, str) or new > _MAX_CHECKED_SIZE:
            sizes = _sizes_along(patch, x, patch.value(node.present_inputs[-1]), axis, index)
            taps.append(_fixed_point_taps(patch, grid, *sizes))
            drift = np.inf
            continue
        at = np.clip(grid.fixed_point_positions(old, new) / _FIXED_ONE, 0, old - 1)
        exact = np.clip(grid.centers(old, new) - 0.5 * grid.half_pixel_centers, 0, old - 1)
        drift += np.abs(at - exact).max()
        fractions = patch.constant(at % 1, np.float32)
        taps.append((np.floor(at).astype(int), np.ceil(at).astype(int), fractions))
    if drift * (1 << 8 * x.dtype.itemsize) < 1:  # less than a step, even on the steepest edge
        return patch.redo(node, patch.graph.inputs_of(node), arithmetic="onnx")
    real = add("Dequantize", x)
    for axis, (*neighbours, fractions) in zip(axes, taps, strict=True):
        low, high = (add("Gather", real, places, axis=axis) for places in neighbours)
        weights = patch.reshape(fractions, (-1, *[1] * (x.rank - axis - 1)))
        real = add("Add", low, add("Mul", add("Sub", high, low), weights))
    return patch.ops("Quantize", [real], {}, [y.quant])


@rule("Resize")
def resize_as_in_litert(patch: Patch, node: Node) -> Value | NoMatch:
    op, operands = op_of(node), patch.graph.inputs_of(node)
    assert isinstance(op, Resize)
    if op.arithmetic == "onnx":
        return NoMatch("it computes as ONNX does")
    x, sizes = (patch.value(name) for name in (node.present_inputs[0], node.present_inputs[-1]))
    axes, shape = op.resized_axes(x.rank), patch.value(node.outputs[0]).shape
    if op.mode == "linear" and x.dtype.kind != "f":
        return NoMatch("it rounds integers")
    if op.mode == "linear" or all(_picks_alike(op, x.shape[axis], shape[axis]) for axis in axes):
        return patch.redo(node, operands, arithmetic="onnx")[0]
    grid = GRIDS[op.coordinate_transformation_mode]
    for index, axis in enumerate(axes):
        old, new = _sizes_along(patch, x, sizes, axis, index)
        x = patch.op("Gather", x, _nearest(patch, grid, old, new), axis=axis)
    return x


def _picks_alike(op: Resize, old: Dim, new: Dim) -> bool:
    if isinstance(old, str) or isinstance(new, str) or new > _MAX_CHECKED_SIZE:
        return False
    if all(GRIDS[op.coordinate_transformation_mode]):
        return False
    return np.array_equal(op.nearest(old, new), replace(op, arithmetic="onnx").nearest(old, new))


def _sizes_along(patch: Patch, x: Value, sizes: Value, axis: int, index: int) -> list[Value]:
    """The old and the new size of `axis`, which is at `index` in `sizes`."""
    old = patch.op("Gather", patch.op("Shape", x), axis)
    return [old, patch.op("Gather", as_int64(patch, sizes), index)]


def _spans(patch: Patch, grid: Grid, old: Value, new: Value) -> list[Value]:
    """`Grid.spans` as nodes."""
    if not grid.align_corners:
        return [old, new]
    one_less = patch.op("Min", patch.op("Sub", new, 1), 1)
    return [patch.op("Sub", span, one_less) for span in (old, new)]


def _fixed_point_taps(
    patch: Patch, grid: Grid, old: Value, new: Value
) -> tuple[Value, Value, Value]:
    """The neighbours at `Grid.fixed_point_positions`, and the second one's weight, as nodes."""
    add, (covered, steps) = patch.op, _spans(patch, grid, old, new)
    step = add("Div", add("Add", add("Mul", covered, _FIXED_ONE), add("Div", steps, 2)), steps)
    at = add("Mul", add("Range", 0, new, 1), step)
    if grid.half_pixel_centers:
        at = add("Add", at, add("Sub", add("Div", step, 2), _FIXED_ONE // 2))
    at = add("Min", add("Max", at, 0), add("Mul", add("Sub", old, 1), _FIXED_ONE))
    first, second = (add("Div", x, _FIXED_ONE) for x in (at, add("Add", at, _FIXED_ONE - 1)))
    rest = add("Cast", add("Sub", at, add("Mul", first, _FIXED_ONE)), to=np.float32)
    return first, second, add("Div", rest, _FIXED_ONE)


def _nearest(patch: Patch, grid: Grid, old: Value, new: Value) -> Value:
    """`Resize.nearest` as nodes."""
    add, spans = patch.op, _spans(patch, grid, old, new)
    step = add("Div", *(add("Cast", span, to=np.float32) for span in spans))
    samples = add("Cast", add("Range", 0, new, 1), to=np.float32)
    if grid.half_pixel_centers:
        samples = add("Add", samples, 0.5)
    centers = add("Mul", samples, step)
    if grid.align_corners:
        centers = add("Add", add("Cast", centers, to=np.float64), 0.5)
    return add("Min", add("Cast", centers, to=np.int64), add("Sub", old, 1))
