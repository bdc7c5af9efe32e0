"""Resize as Gathers along each axis, weighted where it interpolates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.decompositions.computed_resize import resized
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.nn.interpolation import SparseWeights
from nnkit.ops.nn.resize import CROP, GRIDS, Grid, Resize
from nnkit.rewrite import Operand


def gathered(
    at: NodePatch, x: Value, axis: int, taps: Iterable[tuple[Operand, Value | None]]
) -> Value:
    """The sum over the taps of the elements at their indices, times any weights."""
    terms = []
    for indices, weights in taps:
        term = at.op("Gather", x, indices, axis=axis, strict=True)
        if weights:
            term = at.op("Mul", term, at.reshape(weights, (-1, *(1,) * (x.rank - axis - 1))))
        terms.append(term)
    return at.chained("Add", terms)


def resize_weights(
    op: Resize, x: Value, y: Value, others: tuple[Value | None, ...]
) -> dict[int, SparseWeights] | None:
    """`Resize.weights` of the axes that change, if all that they depend on is known."""
    roi, scales, sizes = (*others, None, None)[:3]
    is_cropped = op.coordinate_transformation_mode == CROP
    if any(v and v.known is None for v in (roi if is_cropped else None, scales)):
        return None
    axes, is_stretched = op.resized_axes(x.rank), op.keep_aspect_ratio_policy == "stretch"
    free = [
        axis for axis in axes if isinstance(x.shape[axis], str) or isinstance(y.shape[axis], str)
    ]
    if any(x.shape[axis] != y.shape[axis] for axis in free) or (
        free and (is_cropped or not is_stretched)
    ):
        return None
    if sizes and sizes.known is None and not is_stretched:
        return None
    old, new = ([1 if axis in free else dim for axis, dim in enumerate(v.shape)] for v in (x, y))
    wanted = sizes and (np.array([new[axis] for axis in axes]) if is_stretched else sizes.known)
    found = op.weights(tuple(old), roi and roi.known, scales and scales.known, wanted)  # type: ignore[arg-type]
    return {axis: m for axis, m in found.items() if not m.is_close(m.identity(m.shape[1]), 0)}


@decomposes("Resize")
def resize_as_fixed_gathers(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    if x.quant != at.y.quant or (op.mode != "nearest" and not at.is_float):
        return None
    if (weights := resize_weights(op, x, at.y, others)) is None:
        return None
    y, taps = x, {axis: matrix.taps() for axis, matrix in weights.items()}
    for axis, (indices, factors) in taps.items():
        only_picks = factors.shape[1] == 1 and np.isin(factors, (0, 1)).all()
        columns = (None if only_picks else at.constant(column, x.dtype) for column in factors.T)
        y = gathered(at, y, axis, zip(indices.T, columns, strict=True))
    if op.coordinate_transformation_mode == CROP:
        need(not x.quant, "it is quantized")
        for axis, (_, factors) in taps.items():
            is_inside = factors.any(axis=1).reshape(-1, *(1,) * (x.rank - axis - 1))
            if not is_inside.all():
                y = at.op("Where", is_inside, y, np.array(op.extrapolation_value).astype(x.dtype))
    return y


@decomposes("Resize")
def resize_as_computed_gathers(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    if x.quant != at.y.quant or (op.mode != "nearest" and not at.is_float):
        return None
    if op.arithmetic == "onnx":
        need(not x.quant or op.selects, "it is quantized")
        return resized(at, op, x, *others)
    sizes, grid = others[-1], GRIDS[op.coordinate_transformation_mode]
    assert sizes
    if op.mode != "nearest":  # the two differ only in the last bits of the positions
        return resized(at, replace(op, arithmetic="onnx"), x, *others)
    for axis, old, new in resized_sizes(at, op, x, sizes):
        x = gathered(at, x, axis, [(_litert_nearest(at, grid, old, new), None)])
    return x


def resized_sizes(
    at: NodePatch, op: Resize, x: Value, sizes: Value
) -> Iterator[tuple[int, Value, Value]]:
    """Each axis that may change, with its old and its new size as int64 scalars."""
    for axis, size in zip(op.resized_axes(x.rank), at.indices.elements(sizes), strict=True):
        if x.shape[axis] != at.y.shape[axis]:
            yield axis, at.scalar(at.indices.dim(x, axis)), at.scalar(size)


def spans(at: NodePatch, grid: Grid, old: Value, new: Value) -> list[Value]:
    """`Grid.spans` as nodes."""
    if not grid.align_corners:
        return [old, new]
    one_less = at.op("Min", at.op("Sub", new, 1), 1)
    return [at.op("Sub", span, one_less) for span in (old, new)]


def _litert_nearest(at: NodePatch, grid: Grid, old: Value, new: Value) -> Value:
    """`Resize.nearest` as nodes, in LiteRT's arithmetic."""
    add, sizes = at.op, spans(at, grid, old, new)
    step = add("Div", *(add("Cast", span, to=np.float32) for span in sizes))
    samples = add("Cast", add("Range", 0, new, 1), to=np.float32)
    if grid.half_pixel_centers:
        samples = add("Add", samples, 0.5)
    centers = add("Mul", samples, step)
    if grid.align_corners:
        centers = add("Add", add("Cast", centers, to=np.float64), 0.5)
    return add("Min", add("Cast", centers, to=np.int64), add("Sub", old, 1))
