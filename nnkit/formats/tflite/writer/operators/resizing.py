"""Resizing: as a builtin where that takes the same samples, and otherwise by gathering them."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from nnkit.formats.tflite.writer.drafts import Emission, emits, need
from nnkit.ir import Array, Value
from nnkit.lowering.patch import Reform, reforms
from nnkit.ops.nn.resize import GRIDS, Resize

_CROP = "tf_crop_and_resize"
# Weights that differ by less than this, for each element of the axis, are equal but for rounding.
_ROUNDING = 2e-7


@emits("Resize", quantized="alike")
def resize(out: Emission, op: Resize, x: Value, *others: Value | None) -> None:
    is_planar = x.rank == 4 and op.resized_axes(4) == (1, 2)
    need(op.arithmetic == "litert" and is_planar, "its samples depend on sizes that are not fixed")
    sizes, grid = others[-1], GRIDS[op.coordinate_transformation_mode]
    assert sizes
    name = "RESIZE_NEAREST_NEIGHBOR" if op.mode == "nearest" else "RESIZE_BILINEAR"
    out.add(name, x, out.as_int32(sizes), **grid._asdict())


@reforms("Resize")
def between_batch_and_channels(
    at: Reform, op: Resize, x: Value, *others: Value | None
) -> Value | None:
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
    at: Reform, builtin: Resize, x: Value, axes: list[int], sizes: Value | list[int]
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


@reforms("Resize")
def with_fixed_sizes(at: Reform, op: Resize, x: Value, *others: Value | None) -> Value | None:
    if (
        op.arithmetic == "litert"
        or x.quant != at.y.quant
        or (weights := _weights(op, x, at.y, others)) is None
    ):
        return None
    plane = _plane(x, list(weights))
    if plane and weights and all(isinstance(x.shape[axis], int) for axis in plane):
        olds, news = ([int(v.shape[axis]) for axis in plane] for v in (x, at.y))
        wanted = [weights.get(axis, np.eye(old)) for axis, old in zip(plane, olds, strict=True)]
        for builtin in _candidates(op):
            theirs = builtin.weights(tuple(olds), None, None, np.array(news))
            if all(np.allclose(theirs[i], wanted[i], 0, _ROUNDING * olds[i]) for i in range(2)):
                return _as_builtin(at, builtin, x, plane, news)
    if op.mode != "nearest" and not at.is_float32:
        return None
    y = x
    for axis, matrix in weights.items():
        y = _gathered(at, y, axis, matrix)
    if op.coordinate_transformation_mode == _CROP:
        need(not x.quant, "it is quantized")
        for axis, matrix in weights.items():
            is_inside = matrix.any(axis=1).reshape(-1, *(1,) * (x.rank - axis - 1))
            if not is_inside.all():
                y = at.op("Where", is_inside, y, np.array(op.extrapolation_value).astype(x.dtype))
    return y


def _weights(
    op: Resize, x: Value, y: Value, others: tuple[Value | None, ...]
) -> dict[int, Array] | None:
    """`Resize.weights` of the axes that change, if all that they depend on is known."""
    roi, scales, sizes = (*others, None, None)[:3]
    is_cropped = op.coordinate_transformation_mode == _CROP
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
    return {axis: m for axis, m in found.items() if not np.array_equal(m, np.eye(m.shape[1]))}


def _gathered(at: Reform, x: Value, axis: int, matrix: Array) -> Value:
    """The product with a matrix whose rows have few entries."""
    count = max(np.count_nonzero(matrix, axis=1).max(), 1)
    places = np.argsort(matrix == 0, axis=1, kind="stable")[:, :count]
    taps = [at.op("Gather", x, column, axis=axis) for column in places.T]
    factors = np.take_along_axis(matrix, places, 1).T.reshape(
        count, -1, *(1,) * (x.rank - axis - 1)
    )
    if count == 1 and np.isin(factors, (0, 1)).all():
        return taps[0]
    terms = map(functools.partial(at.op, "Mul"), taps, factors.astype(np.float32))
    return functools.reduce(functools.partial(at.op, "Add"), terms)


@reforms("Resize")
def by_whole_factors(at: Reform, op: Resize, x: Value, *others: Value | None) -> Value | None:
    """Of axes whose sizes are not fixed. The samples then repeat, so a few sizes tell for all."""
    _, scales, _ = (*others, None, None)[:3]
    if scales is None or scales.known is None or op.coordinate_transformation_mode == _CROP:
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
    return all(np.allclose(ours[axis], theirs[axis], 0, _ROUNDING * size) for axis in range(2))


@reforms("Resize")
def to_computed_sizes(at: Reform, op: Resize, x: Value, *others: Value | None) -> Value | None:
    _, _, sizes = (*others, None, None)[:3]
    name = op.coordinate_transformation_mode
    if not sizes or op.arithmetic == "litert" or op.keep_aspect_ratio_policy != "stretch":
        return None
    listed = dict(zip(op.resized_axes(x.rank), at.indices.elements(sizes), strict=True))
    axes = [axis for axis in listed if x.shape[axis] != at.y.shape[axis]]
    if op.mode == "nearest" and name in GRIDS and x.quant == at.y.quant:
        for axis in axes:
            old, new = (
                at.reshape(at.indices.vector([n]), ())
                for n in (at.indices.dim(x, axis), listed[axis])
            )
            x = at.op("Gather", x, _nearest(at, op, old, new), axis=axis, strict=True)
        return x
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


def _nearest(at: Reform, op: Resize, old: Value, new: Value) -> Value:
    """`Resize.nearest` as nodes."""
    add = at.op
    samples = at.cast(add("Range", np.int64(0), new, 1), np.float32)
    before, after = at.cast(old, np.float32), at.cast(new, np.float32)
    last = add("Sub", before, 1)
    if op.coordinate_transformation_mode == "align_corners":
        positions = add("Div", add("Mul", samples, last), add("Max", add("Sub", after, 1), 1))
    elif op.coordinate_transformation_mode == "half_pixel":
        positions = add("Sub", add("Div", add("Add", samples, 0.5), add("Div", after, before)), 0.5)
    else:
        positions = add("Div", samples, add("Div", after, before))
    rounding, shift = {
        "round_prefer_floor": ("Ceil", -0.5),
        "round_prefer_ceil": ("Floor", 0.5),
        "floor": ("Floor", 0),
        "ceil": ("Ceil", 0),
    }[op.nearest_mode]
    return at.cast(add("Clip", add(rounding, add("Add", positions, shift)), 0, last), np.int32)
