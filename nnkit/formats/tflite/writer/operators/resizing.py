"""Resizing: as a builtin where that takes the same samples, and otherwise by gathering them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.formats.tflite.writer.drafts import NodeWriter, lowers, writes
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.resize import resize_weights
from nnkit.ops.nn.interpolation import SparseWeights
from nnkit.ops.nn.resize import CROP, GRIDS, Resize

# Weights that differ by less than this, for each element of the axis, are equal but for rounding.
_ROUNDING = 2e-7
_MOST_ROUNDING = 0.01


@writes("Resize", quantized="alike")
def resize(out: NodeWriter, op: Resize, x: Value, *others: Value | None) -> None:
    is_planar = x.rank == 4 and op.resized_axes(4) == (1, 2)
    need(op.arithmetic == "litert" and is_planar, "no builtin takes the same samples")
    sizes, grid = others[-1], GRIDS[op.coordinate_transformation_mode]
    assert sizes
    name = "RESIZE_NEAREST_NEIGHBOR" if op.mode == "nearest" else "RESIZE_BILINEAR"
    out.add(name, x, out.as_int32(sizes), **grid._asdict())


@lowers("Resize")
def resize_in_nhwc(at: NodePatch, op: Resize, x: Value, *others: Value | None) -> Value | None:
    axes = op.resized_axes(x.rank)
    if op.arithmetic != "litert" or (x.rank, axes) == (4, (1, 2)):
        return None
    rest = [axis for axis in range(x.rank) if axis not in axes]
    if len(rest) == 2:
        perm = (rest[0], *axes, rest[1])
        y = at.again(at.transpose(x, perm), *others, axes=(1, 2))
        return at.transpose(y, np.argsort(perm).tolist())
    if x.rank < 4:
        added = 0 if 0 in axes else x.rank
        y = at.again(at.op("Unsqueeze", x, [added]), *others, axes=[a + (added == 0) for a in axes])
        return at.op("Squeeze", y, [added])
    return None


def _candidates(op: Resize) -> list[Resize]:
    """The builtin's settings, with the one that sounds like `op` first."""
    names = sorted(GRIDS, key=lambda name: name not in op.coordinate_transformation_mode)
    return [
        Resize(
            mode=op.mode,
            coordinate_transformation_mode=name,
            nearest_mode=GRIDS[name].nearest_mode,
            arithmetic="litert",
        )
        for name in names
        if op.mode != "cubic" and not all(GRIDS[name])
    ]


def _as_builtin(
    at: NodePatch, builtin: Resize, x: Value, axes: list[int], sizes: Value | list[int]
) -> Value:
    return at.again(x, None, None, sizes, **vars(replace(builtin, axes=tuple(axes))))


def _plane(x: Value, axes: list[int]) -> list[int] | None:
    """Two axes that the builtin can resize, among which are all of `axes`."""
    planes = (
        [[1, 2], [2, 3]]
        if x.rank == 4
        else [[0, 1], [1, 2]]
        if x.rank == 3
        else [[0, 1]] * (x.rank == 2)
    )
    return next((plane for plane in planes if set(axes) <= set(plane)), None)


@lowers("Resize")
def resize_to_fixed_sizes(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    if (
        op.arithmetic == "litert"
        or x.quant != at.y.quant
        or (weights := resize_weights(op, x, at.y, others)) is None
    ):
        return None
    if not weights:
        return x
    plane = _plane(x, list(weights))
    if plane and all(isinstance(x.shape[axis], int) for axis in plane):
        olds, news = ([int(v.shape[axis]) for axis in plane] for v in (x, at.y))
        for builtin in _candidates(op):
            theirs = builtin.weights(tuple(olds), None, None, np.array(news))
            wanted = (
                weights.get(a) or SparseWeights.identity(olds[i]) for i, a in enumerate(plane)
            )
            if all(map(_are_alike, theirs.values(), wanted)):
                return _as_builtin(at, builtin, x, plane, news)
    return None


@lowers("Resize")
def resize_by_whole_factors(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    """Of axes whose sizes are not fixed. The samples then repeat, so a few sizes tell for all."""
    _, scales, _ = (*others, None, None)[:3]
    if scales is None or scales.known is None or op.coordinate_transformation_mode == CROP:
        return None
    factors = dict(zip(op.resized_axes(x.rank), scales.known.tolist(), strict=True))
    plane = _plane(x, [axis for axis, factor in factors.items() if factor != 1])
    if plane is None or not all(factor.is_integer() for factor in factors.values()):
        return None
    whole = [int(factors.get(axis, 1)) for axis in plane]
    # Half-pixel centers come first: they never lie on a border, where a last bit would decide.
    builtins = sorted(
        _candidates(op), key=lambda b: b.coordinate_transformation_mode != "half_pixel"
    )
    for builtin in builtins:
        is_safe = op.mode == "linear" or builtin is builtins[0]
        if is_safe and all(_samples_alike(op, builtin, size, whole) for size in (1, 2, 3, 7, 16)):
            sizes = [
                at.indices.multiply(at.indices.dim(x, a), n)
                for a, n in zip(plane, whole, strict=True)
            ]
            return _as_builtin(at, builtin, x, plane, at.indices.vector(sizes))
    return None


def _samples_alike(op: Resize, builtin: Resize, size: int, factors: list[int]) -> bool:
    ours = replace(op, axes=()).weights((size, size), None, np.array(factors, np.float32), None)
    theirs = builtin.weights((size, size), None, None, size * np.array(factors))
    return all(_are_alike(ours[axis], theirs[axis]) for axis in range(2))


def _are_alike(first: SparseWeights, second: SparseWeights) -> bool:
    return first.is_close(second, min(_ROUNDING * first.shape[1], _MOST_ROUNDING))


@lowers("Resize")
def resize_to_computed_sizes(
    at: NodePatch, op: Resize, x: Value, *others: Value | None
) -> Value | None:
    _, _, sizes = (*others, None, None)[:3]
    name = op.coordinate_transformation_mode
    if not sizes or op.arithmetic == "litert" or op.keep_aspect_ratio_policy != "stretch":
        return None
    listed = dict(zip(op.resized_axes(x.rank), at.indices.elements(sizes), strict=True))
    axes = [axis for axis in listed if x.shape[axis] != at.y.shape[axis]]
    plane = _plane(x, axes)
    if name == "pytorch_half_pixel" and all(
        isinstance(n := listed[a], int) and n > 1 for a in axes
    ):
        name = "half_pixel"
    if op.mode != "linear" or op.antialias or name not in GRIDS or plane is None:
        return None
    builtin = Resize(mode="linear", coordinate_transformation_mode=name, arithmetic="litert")
    wanted = [listed.get(axis, at.indices.dim(x, axis)) for axis in plane]
    return _as_builtin(at, builtin, x, plane, at.indices.vector(wanted))
