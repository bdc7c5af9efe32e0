"""Resize whose sample positions are computed in the graph, since its sizes are not fixed.

Each step is that of `ops/nn/resize.py`, in the same order, because the order decides ties.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.ops.nn.resize import CROP, TIE, Resize

# A sample takes the next element if it lies further than this past one.
_ROUNDINGS = {"round_prefer_floor": 0.5 + TIE, "round_prefer_ceil": 0.5 - TIE, "ceil": 0}


class _Axis(NamedTuple):
    """An axis that may change. The numbers are float32 scalars."""

    number: int
    old: Value
    new: Value
    scale: Value
    crop: tuple[Value, Value] | None


def resized(at: NodePatch, op: Resize, x: Value, *others: Value | None) -> Value:
    """`x` resized in ONNX's arithmetic."""
    axes = list(_changing_axes(at, op, x, *(*others, None, None)[:3]))
    positions = [_positions(at, op, axis) for axis in axes]
    for axis, along in zip(axes[::-1], positions[::-1], strict=True):
        x = (_nearest if op.mode == "nearest" else _interpolated)(at, op, x, axis, along)
    for axis, along in zip(axes, positions, strict=True):
        if axis.crop:
            is_inside = at.op("Equal", along, _inside(at, along, axis))
            fill = np.array(op.extrapolation_value).astype(x.dtype)
            x = at.op("Where", _column(at, is_inside, x, axis), x, fill)
    return x


def _element(at: NodePatch, vector: Value, index: int) -> Value:
    """As a float32 scalar. Exporters join constant scales with computed ones."""
    joined = at.producer(vector, "Concat")
    if joined and all(part.type.size for part in at.operands(joined)):
        for part in at.operands(joined):
            if index < (size := int(part.shape[0])):
                return _element(at, part, index)
            index -= size
    if vector.known is not None:
        return at.constant(vector.known[index], np.float32)
    return at.cast(at.op("Gather", vector, index), np.float32)


def _changing_axes(
    at: NodePatch, op: Resize, x: Value,
    roi: Value | None, scales: Value | None, sizes: Value | None,
) -> Iterator[_Axis]:  # fmt: skip
    add, axes, given = at.op, op.resized_axes(x.rank), sizes or scales
    assert given
    olds = [at.size_as_float(at.indices.dim(x, axis)) for axis in axes]
    wanted = factors = [_element(at, given, index) for index in range(len(axes))]
    is_stretched = bool(sizes) and op.keep_aspect_ratio_policy == "stretch"
    if sizes:
        factors = [add("Div", new, old) for new, old in zip(wanted, olds, strict=True)]
    if sizes and not is_stretched:
        choice = "Min" if op.keep_aspect_ratio_policy == "not_larger" else "Max"
        factors = [at.chained(choice, factors)] * len(axes)
    for index, (axis, old, scale) in enumerate(zip(axes, olds, factors, strict=True)):
        crop = None
        if roi and op.coordinate_transformation_mode == CROP:
            crop = _element(at, roi, index), _element(at, roi, index + len(axes))
        stays = x.shape[axis] == at.y.shape[axis] if is_stretched else scale.known == 1
        if stays and (crop is None or [end.known for end in crop] == [0, 1]):
            continue
        if isinstance(size := at.y.shape[axis], int):
            new = at.size_as_float(size)
        elif is_stretched:
            new = wanted[index]
        else:
            new = add("Floor", add("Add", add("Mul", old, scale), 0.5 if sizes else 0))
        yield _Axis(axis, old, new, scale, crop)


def _positions(at: NodePatch, op: Resize, axis: _Axis) -> Value:
    add, name, (number, old, new, scale, crop) = at.op, op.coordinate_transformation_mode, axis
    count = new.known if new.known is not None else at.y.shape[number]
    limit = at.cast(new, np.int32) if isinstance(count, str) else np.int32(count)
    samples = at.cast(add("Range", np.int32(0), limit, 1), np.float32)
    last, steps = add("Sub", old, 1), add("Max", add("Sub", new, 1), 1)
    if crop:
        start, end = crop
        within = add("Div", add("Mul", add("Mul", samples, add("Sub", end, start)), last), steps)
        middle = add("Mul", add("Mul", add("Add", start, end), 0.5), last)
        return add(
            "Where", add("Greater", new, 1), add("Add", add("Mul", start, last), within), middle
        )
    if name == "align_corners":
        return add("Div", add("Mul", samples, last), steps)
    if name == "asymmetric":
        return add("Div", samples, scale)
    middles = add("Add", samples, 0.5)
    centers = add("Div", middles, scale)
    positions = add("Sub", centers, 0.5)
    if name == "half_pixel_symmetric":
        shortfall = add("Sub", 1, add("Div", new, add("Mul", scale, old)))
        shift = add("Mul", add("Mul", old, 0.5), shortfall)
        if op.mode == "nearest":  # onnxruntime divides in float64 here, which decides ties
            shift = add("Add", shift, _division_error(at, middles, scale, centers))
        return add("Add", positions, shift)
    if name == "pytorch_half_pixel":  # a single sample lies at 0
        return add("Mul", positions, add("Min", add("Sub", new, 1), 1))
    return positions


def _division_error(at: NodePatch, a: Value, b: Value, quotient: Value) -> Value:
    """What a float32 `quotient` lacks of a / b. Products of 12-bit halves are exact (Dekker)."""

    def halves(x: Value) -> tuple[Value, Value]:
        scaled = at.op("Mul", x, 2**12 + 1)
        high = at.op("Sub", scaled, at.op("Sub", scaled, x))
        return high, at.op("Sub", x, high)

    products = (at.op("Mul", *pair) for pair in itertools.product(halves(quotient), halves(b)))
    return at.op("Div", at.chained("Sub", [a, *products]), b)


def _inside(at: NodePatch, positions: Value, axis: _Axis) -> Value:
    return at.op("Min", at.op("Max", positions, 0), at.op("Sub", axis.old, 1))


def _column(at: NodePatch, vector: Value, x: Value, axis: _Axis) -> Value:
    return at.reshape(vector, (-1, *(1,) * (x.rank - axis.number - 1)))


def _nearest(at: NodePatch, op: Resize, x: Value, axis: _Axis, positions: Value) -> Value:
    chosen = at.op("Floor", positions)
    if op.nearest_mode != "floor":
        is_next = at.op("Greater", at.op("Sub", positions, chosen), _ROUNDINGS[op.nearest_mode])
        chosen = at.op("Add", chosen, at.cast(is_next, np.float32))
    chosen = _inside(at, chosen, axis)
    return at.op("Gather", x, at.cast(chosen, np.int32), axis=axis.number, strict=True)


def _interpolated(at: NodePatch, op: Resize, x: Value, axis: _Axis, positions: Value) -> Value:
    add, radius = at.op, 2 if op.mode == "cubic" else 1
    stretch = add("Max", add("Div", 1, axis.scale), 1) if op.antialias else None
    if stretch:
        reach = at.cast(add("Ceil", add("Mul", stretch, radius)), np.int32)
        offsets = at.cast(add("Range", add("Sub", 1, reach), add("Add", reach, 1), 1), np.float32)
    else:
        offsets = at.constant(np.arange(1 - radius, radius + 1), np.float32)
    # Each of these is [taps, samples].
    places = add("Add", at.reshape(offsets, (-1, 1)), add("Floor", positions))
    distances, inside = add("Abs", add("Sub", places, positions)), _inside(at, places, axis)
    weights = _weights(at, op, add("Div", distances, stretch) if stretch else distances)
    if op.exclude_outside and (op.antialias or op.mode == "cubic"):
        weights = add("Where", add("Equal", inside, places), weights, 0)
    if op.exclude_outside or op.antialias:
        weights = add("Div", weights, add("ReduceSum", weights, [0]))
    indices, weights = at.cast(inside, np.int32), at.cast(weights, x.dtype)
    if stretch:  # the number of taps is not fixed either
        taps = add("Gather", at.lines(x, axis.number), indices, axis=1, strict=True)
        y = add("ReduceSum", add("Mul", taps, add("Unsqueeze", weights, [2])), [1], keepdims=False)
        dims = at.dims(x)
        dims[axis.number] = at.indices.dim(positions, 0)
        return at.reshaped(y, dims)

    def term(tap: int) -> Value:
        found = add("Gather", x, add("Gather", indices, tap), axis=axis.number, strict=True)
        return add("Mul", found, _column(at, add("Gather", weights, tap), x, axis))

    return at.chained("Add", map(term, at.unrolled(2 * radius)))


def _weights(at: NodePatch, op: Resize, d: Value) -> Value:
    """The filters of `ops/nn/interpolation.py` at the distances `d`."""
    add, a = at.op, op.cubic_coeff_a
    if op.mode == "linear":
        return add("Max", add("Sub", 1, d), 0)
    near = add("Add", add("Mul", add("Sub", add("Mul", d, a + 2), a + 3), add("Mul", d, d)), 1)
    rest = add("Min", add("Sub", d, 2), 0)
    far = add("Mul", add("Mul", add("Sub", d, 1), a), add("Mul", rest, rest))
    return add("Where", add("Greater", d, 1), far, near)
