"""Operators that create a tensor from a shape and a few values, such as FILL and RANGE."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import UNKNOWN, Value, format_shape
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of, listed_dims
from nnkit.rewrite.indices import Index


@reads("BROADCAST_TO", "FILL")
def broadcast_to(call: TfliteCall, first: Value, second: Value) -> Value:
    x, shape = (second, first) if call.operator.name == "FILL" else (first, second)
    shape = for_each_axis(call, shape)
    y, dims = call.op("Expand", call.copied(x), shape), listed_dims(shape)
    require(y.type.admits(dims), f"{x.type} does not broadcast to {format_shape(dims)}")
    # Expand also stretches the shape to fit the tensor, where it is 1.
    ones = {axis: 1 for axis, dim in enumerate(dims) if dim == 1}
    return call.indices.with_dims(y, ones)


@reads("BROADCAST_ARGS")
def broadcast_args(call: TfliteCall, a: Value, b: Value) -> Value:
    both = call.op("Expand", call.op("Expand", np.False_, a), b)
    return call.op("Cast", call.op("Shape", both), to=a.dtype)


@reads("ZEROS_LIKE")
def zeros_like(call: TfliteCall, x: Value) -> Value:
    quant = call.copied_quantization
    zero = call.sketch.constant(quant.zero_point if quant else 0, x.dtype, quant=quant)
    return call.op("Expand", zero, call.sketch.shape_of(x, x.rank))


@reads("RANGE")
def range_(call: TfliteCall, start: Value, limit: Value, delta: Value) -> Value:
    """A step that leads away from the limit gives an empty result. LiteRT fails instead."""
    return call.op("Range", start, limit, delta)


def _count_to(call: TfliteCall, limit: Index, trailing_axes: int = 0) -> Value:
    """A constant if it is short, so that folding does not change the layer."""
    numbers = call.sketch.shared("Range", np.int64(0), call.indices.scalar(limit), 1)
    added = list(range(1, trailing_axes + 1))
    return call.sketch.shared("Unsqueeze", numbers, added) if added else numbers


@reads("ONE_HOT")
def one_hot(call: TfliteCall, labels: Value, depth: Value, on: Value, off: Value) -> Value:
    """A label outside 0 to depth - 1 gives only off values."""
    axis = axis_of(call.options("OneHotOptions").axis, labels.rank + 1)
    require(labels.dtype.kind == "i", f"its labels must be integers, not {labels.type}")
    count = call.indices.single(depth)
    require(isinstance(count, Value) or count >= 0, "its depth is negative")
    classes = _count_to(call, count, labels.rank - axis)
    column = call.op("Unsqueeze", call.op("Cast", labels, to=np.int64), [axis])
    values = (call.sketch.reshape(call.stored(value), ()) for value in (on, off))
    return call.op("Where", call.op("Equal", column, classes), *values)


def _with_diagonal(
    call: TfliteCall, base: Value, diagonal: Value, rows: Index, columns: Index
) -> Value:
    on_diagonal = call.op("Equal", _count_to(call, rows, 1), _count_to(call, columns))
    return call.op("Where", on_diagonal, call.op("Unsqueeze", diagonal, [-1]), base)


@reads("MATRIX_DIAG")
def matrix_diag(call: TfliteCall, diagonal: Value) -> Value:
    """The stored integer off the diagonal is 0, regardless of the zero point."""
    size = call.indices.dim(diagonal, axis_of(-1, diagonal.rank))
    zero = call.sketch.constant(0, diagonal.dtype)
    return _with_diagonal(call, zero, call.stored(diagonal), size, size)


@reads("MATRIX_SET_DIAG")
def matrix_set_diag(call: TfliteCall, x: Value, diagonal: Value) -> Value:
    indices = call.indices
    fits = x.rank >= 2 and diagonal.type.admits([*x.shape[:-2], UNKNOWN])
    require(fits, f"{diagonal.type} is not the diagonal of {x.type}")
    rows, columns = indices.dim(x, x.rank - 2), indices.dim(x, x.rank - 1)
    # An element for each row, though the rows below a square do not use theirs.
    missing = indices.subtract(rows, indices.clamp(rows, 0, columns))
    diagonal = call.stored(diagonal)
    if missing != 0:
        diagonal = call.op(
            "Pad", diagonal, indices.vector([0] * (2 * diagonal.rank - 1) + [missing])
        )
    return _with_diagonal(call, call.stored(x), diagonal, rows, columns)
