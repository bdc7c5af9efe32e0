"""Scatter operators, Compress and OneHot."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.operators.shaping import positions, scalar
from nnkit.ir import Value
from nnkit.ops.base import require, require_choice
from nnkit.ops.dims import axis_of


@reads("Scatter")
def scatter(call: OnnxCall, x: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return call.op("ScatterElements", x, indices, updates, axis=axis)


@reads("ScatterElements", "ScatterND", since=29)
def scatter_with_mean(
    call: OnnxCall, x: Value, indices: Value, updates: Value, *, reduction: str, **attrs: Any
) -> Value:
    """A mean of 64-bit integers is not supported, because the sum may overflow."""
    add, name = call.op, call.operator.op
    if reduction != "mean":
        return add(name, x, indices, updates, reduction=reduction, **attrs)
    is_float = x.dtype.kind == "f"
    if not is_float and x.dtype.itemsize == 8:
        raise UnsupportedError("a mean of 64-bit integers")
    wide = np.float64 if is_float else np.int64
    terms = [add("Cast", value, to=wide) for value in (x, updates)]
    ones = [add("Expand", np.ones((), wide), add("Shape", value)) for value in terms]
    total, count = (add(name, a, indices, b, reduction="add", **attrs) for a, b in (terms, ones))
    if not is_float:
        total = add("Sub", total, add("Mod", total, count))  # so that the mean rounds down
    return add("Cast", add("Div", total, count), to=x.dtype)


@reads("Compress")
def compress(call: OnnxCall, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require(condition.rank == 1, f"its condition must be a vector, not {condition.type}")
    chosen = call.op("Squeeze", call.op("NonZero", condition), [0])
    if axis is None:
        return call.op("Gather", call.op("Reshape", x, [-1]), chosen)
    return call.op("Gather", x, chosen, axis=axis)


@reads("OneHot")
def one_hot(call: OnnxCall, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    """A negative index counts from the end, in every opset, as in onnxruntime."""
    add, axis = call.op, axis_of(axis, indices.rank + 1)
    require(values.type.admits([2]), f"it needs an off and an on value, not {values.type}")
    count = scalar(call, depth)
    if count.known is None:
        count = add("Cast", count, to=np.int64)
    else:
        require(1 <= count.known.item() < 2**63, f"its depth cannot be {count.known}")
        count = call.sketch.constant(count.known.astype(np.int64))
    wanted = add("Unsqueeze", add("Cast", indices, to=np.int64), [axis])
    wanted = add("Where", add("Less", wanted, 0), add("Add", wanted, count), wanted)
    classes = add("Reshape", add("Range", 0, count, 1), [-1] + [1] * (indices.rank - axis))
    return add("Gather", values, add("Cast", add("Equal", wanted, classes), to=np.int64))


@reads("TensorScatter")
def tensor_scatter(
    call: OnnxCall, cache: Value, update: Value, starts: Value | None, *, axis: int, mode: str
) -> Value:
    add, axis = call.op, axis_of(axis, cache.rank)
    require_choice("mode", mode, ("linear", "circular"))
    require(axis and update.rank == cache.rank, f"it cannot update {cache.type} on axis {axis}")
    places = positions(call, update, axis)
    if starts:
        places = add("Add", places, add("Reshape", starts, [-1] + [1] * (cache.rank - 1)))
    if mode == "circular":
        places = add("Mod", places, add("Shape", cache, start=axis, end=axis + 1))
    places = add("Expand", places, add("Shape", update))
    return add("ScatterElements", cache, places, update, axis=axis, strict=True)
