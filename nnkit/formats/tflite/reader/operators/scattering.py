"""Scatter, segment and update operators."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut, Index


@reads("SCATTER_ND")
def scatter_nd(call: TfliteCall, places: Value, updates: Value, shape: Value) -> Value:
    """The stored integers are added to 0, regardless of the zero point."""
    zeros = call.op("Expand", np.zeros((), updates.dtype), for_each_axis(call, shape))
    return call.op("ScatterND", zeros, places, call.stored(updates), reduction="add", strict=True)


@reads("SPARSE_TO_DENSE")
def sparse_to_dense(
    call: TfliteCall, places: Value, shape: Value, values: Value, fill: Value
) -> Value:
    base = call.op("Expand", call.sketch.reshape(call.stored(fill), ()), for_each_axis(call, shape))
    if places.rank < 2:
        places = call.sketch.reshape(places, (-1, 1))
    updates = call.op("Expand", call.stored(values), call.sketch.shape_of(places, 1))
    return call.op("ScatterND", base, places, updates, strict=True)


def _by_segment(call: TfliteCall, x: Value, segments: Value, count: Index, reduction: str) -> Value:
    """Each segment starts from the value that `reduction` leaves unchanged."""
    require(x.dtype.kind in "fi" and not x.quant, f"it cannot combine {x.type}")
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    dims = [count, *(call.indices.dim(x, axis) for axis in range(segments.rank, x.rank))]
    base = call.op("Expand", np.array(neutral, x.dtype), call.indices.vector(dims))
    places = call.op("Unsqueeze", segments, [-1])
    return call.op("ScatterND", base, places, x, reduction=reduction, strict=True)


@reads("SEGMENT_SUM")
def segment_sum(call: TfliteCall, x: Value, segments: Value) -> Value:
    require(segments.rank == 1, f"its segments must be a vector, not {segments.type}")
    if segments.known is None:
        last = call.indices.single(call.op("Gather", segments, [-1]))
    else:
        last = int(segments.known.max(initial=-1))
    return _by_segment(call, x, segments, call.indices.add(last, 1), "add")


_REDUCTIONS = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


@reads(*_REDUCTIONS)
def unsorted_segments(call: TfliteCall, x: Value, segments: Value, count: Value) -> Value:
    """Elements with a negative segment id are dropped."""
    indices = call.indices
    # They gather in an extra row in front.
    rows = call.op("Add", call.op("Max", segments, -1), 1)
    extended = indices.add(indices.single(count), 1)
    y = _by_segment(call, x, rows, extended, _REDUCTIONS[call.operator.name])
    return indices.sliced(y, {0: Cut(1, FAR)}, strict=True)


@reads("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(call: TfliteCall, x: Value, update: Value, start: Value) -> Value:
    """The start is clamped so that the update fits."""
    x, update, indices = call.copied(x), call.copied(update), call.indices
    starts = indices.elements(for_each_axis(call, start, x.rank))
    require(len(starts) == update.rank == x.rank, f"it needs a start and a size for {x.rank} axes")
    window: dict[int, Cut] = {}
    for axis in range(x.rank):
        if x.shape[axis] != update.shape[axis]:
            size = indices.dim(update, axis)
            room = indices.subtract(indices.dim(x, axis), size)
            require(isinstance(room, Value) or room >= 0, f"{update.type} exceeds {x.type}")
            first = indices.clamp(starts[axis], 0, room)
            window[axis] = Cut(first, indices.add(first, size))
    y = update
    # Grow the update to the full size, an axis at a time.
    while window:
        axis, cut = window.popitem()
        band = indices.sliced(x, window, strict=True)
        parts = [
            indices.sliced(band, {axis: Cut(0, cut.start)}, strict=True),
            y,
            indices.sliced(band, {axis: Cut(cut.end, FAR)}, strict=True),
        ]
        y = call.op("Concat", *(p for p in parts if p is y or p.shape[axis] != 0), axis=axis)
    if y.shape == x.shape:
        return call.op("Identity", y) if y is update else y
    return call.sketch.reshape_like(y, x)
