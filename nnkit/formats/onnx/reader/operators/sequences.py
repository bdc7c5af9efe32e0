"""Operators that read a sequence, expressed on the tensors that it was built from."""

from __future__ import annotations

import numpy as np

from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.operators.shaping import scalar, vector
from nnkit.formats.onnx.reader.sequences import LISTED, SPLIT
from nnkit.formats.operands import fixed
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of


@reads("SequenceAt", domain=LISTED)
def listed_item(call: OnnxCall, position: Value, *items: Value) -> Value:
    [index] = fixed(scalar(call, position), "a position")
    fits = position.dtype.kind == "i" and -len(items) <= index < len(items)
    require(fits, f"a sequence of {len(items)} has no item {index}")
    return items[index]


@reads("SequenceLength", domain=LISTED)
def listed_length(call: OnnxCall, *items: Value) -> Value:
    return call.sketch.constant(len(items), np.int64)


@reads("ConcatFromSequence", domain=LISTED)
def joined(call: OnnxCall, *items: Value, axis: int, new_axis: int = 0) -> Value:
    require(items, "its sequence is empty")
    parts = [call.op("Unsqueeze", item, [axis]) if new_axis else item for item in items]
    return call.op("Concat", *parts, axis=axis)


def _spans(call: OnnxCall, x: Value, sizes: Value | None, axis: int) -> tuple[Value, Value]:
    """Where the parts start and end. `sizes` lists them, or is that of all but the last."""
    add, size = call.op, call.op("Gather", call.op("Shape", x), axis_of(axis, x.rank))
    sizes = add("Cast", sizes, to=np.int64) if sizes else call.sketch.constant(1, np.int64)
    if sizes.rank:
        ends = add("CumSum", sizes, 0)
        return add("Sub", ends, sizes), ends
    starts = add("Range", 0, size, sizes)
    return starts, add("Min", add("Add", starts, sizes), size)


@reads("SequenceAt", domain=SPLIT)
def split_item(
    call: OnnxCall,
    position: Value,
    x: Value,
    sizes: Value | None,
    *,
    axis: int = 0,
    keepdims: int = 1,
) -> Value:
    index = vector(call, scalar(call, position))
    if not sizes:
        return call.op("Gather", x, index if keepdims else scalar(call, index), axis=axis)
    start, end = (call.op("Gather", bounds, index) for bounds in _spans(call, x, sizes, axis))
    return call.op("Slice", x, start, end, [axis], strict=True)


@reads("SequenceLength", domain=SPLIT)
def split_length(
    call: OnnxCall, x: Value, sizes: Value | None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    return scalar(call, call.op("Shape", _spans(call, x, sizes, axis)[0]))
