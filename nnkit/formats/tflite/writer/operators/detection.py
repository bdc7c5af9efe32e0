"""ONNX's NonMaxSuppression around TFLite's, which takes one class of one image.

LiteRT's kernel differs in three ways. It orders equal scores arbitrarily, so it gets ranks instead.
It suppresses a box at the threshold, so it gets the next float. It chooses a box again and again
unless that box suppresses itself, so a box without area is kept without asking it.
"""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.writer.drafts import lowers
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.control import scan
from nnkit.lowering.decompositions.detection import last_axis
from nnkit.ops.detection.nms import NonMaxSuppression
from nnkit.rewrite import Operand, Sketch

_FLOAT32 = np.finfo(np.float32)
# float32 holds each rank up to this.
_MAX_BOXES = 1 << 24


@lowers("NonMaxSuppression", on="float32")
def nms_class_by_class(
    at: NodePatch, op: NonMaxSuppression, boxes: Value, scores: Value,
    most: Value | None = None, max_overlap: Value | None = None, min_score: Value | None = None,
) -> Value:  # fmt: skip
    add, indices, (batch, classes, count) = at.op, at.indices, at.dims(scores)
    overlap = at.reshape(max_overlap, ()) if max_overlap else at.constant(0, np.float32)
    need(overlap.known is None or 0 <= overlap.known <= 1, "its overlap is not between 0 and 1")
    need(not isinstance(count, int) or count <= _MAX_BOXES, "it has more than 2^24 boxes")
    rows, stored = at.product([batch, classes]), count
    scores = at.reshaped(scores, [rows, count])
    if not (isinstance(count, int) and count):  # not all kernels take empty tensors
        scores, stored = _with_spare_box(at, scores), indices.add(count, 1)
        boxes = _with_spare_box(at, boxes)
    order, is_candidate = _candidates(at, scores, min_score and at.reshape(min_score, ()))
    if stored is not count:
        is_candidate = add("And", is_candidate, add("Less", order, at.scalar(count)))
    samples = add("Div", at.cast(at.arange(rows, 0, 2), np.int32), at.size_as_int32(classes))
    places = add("Add", add("Mul", samples, at.size_as_int32(stored)), at.cast(order, np.int32))
    corners, can_overlap = _corners(at, op, at.reshape(boxes, (-1, 4)))
    can_overlap = add(
        "And", add("Gather", can_overlap, places, strict=True), add("Less", overlap, 1)
    )
    width = at.scalar(indices.dim(order, 1))
    ranks = at.cast(add("Range", width, np.int64(0), -1), np.float32)
    limit = add("Min", add("Max", at.reshape(most, ()), 0), width) if most else np.int64(0)
    # 0.6 epsilons of a float are between a half and one and a half of its last place.
    above = add("Add", overlap, add("Max", add("Mul", overlap, 0.6 * _FLOAT32.eps), _FLOAT32.tiny))
    ports = {
        "corners": corners,
        "places": places,
        "ranks": add("Where", add("And", is_candidate, can_overlap), ranks, 0),
        "limit": at.cast(add("Max", limit, 1), np.int32),
        "overlap": above,
    }
    if rows == 1:
        hits = add("Unsqueeze", _chosen(at, at.constant(0, np.int64), ports)[0], [0])
    else:
        [hits] = scan(at, _chosen, rows, ports, [])
    is_kept = add("And", is_candidate, add("Or", add("Greater", hits, 0), add("Not", can_overlap)))
    numbers = add("CumSum", at.cast(is_kept, np.int32), 1)
    is_kept = add("And", is_kept, add("LessOrEqual", numbers, add("Cast", limit, to=np.int32)))
    labels = add("Mod", at.cast(at.arange(rows, 0, 2), np.int32), at.size_as_int32(classes))
    shape = at.shape_of(order, 2)
    columns = [
        add("Expand", samples, shape),
        add("Expand", labels, shape),
        at.cast(order, np.int32),
    ]
    table = add("Concat", *(at.reshape(column, (-1, 1)) for column in columns), axis=1)
    picked = add("Squeeze", add("NonZero", at.reshape(is_kept, (-1,))), [0])
    return add("Gather", at.cast(table, np.int64), picked, strict=True)


def _with_spare_box(at: NodePatch, x: Value) -> Value:
    dims = at.dims(x)
    spare = at.op("Expand", np.float32(0), at.indices.vector([dims[0], 1, *dims[2:]]))
    return at.op("Concat", x, spare, axis=1)


def _candidates(at: NodePatch, scores: Value, least: Value | None) -> tuple[Value, Value]:
    """Each row's best boxes, and which of them pass the threshold. Only those need sorting."""
    add = at.op
    if least is None:
        _, order = at.ops("TopK", [scores, at.indices.vector([at.indices.dim(scores, 1)])], {})
        return order, add("Greater", order, -1)
    passes = add("Greater", scores, least)
    counts = add("ReduceSum", at.cast(passes, np.int32), [1], keepdims=False)
    width = at.cast(add("Max", add("ReduceMax", counts, [0]), 1), np.int64)
    best, order = at.ops("TopK", [add("Where", passes, scores, least), width], {})
    return order, add("Greater", best, least)


def _corners(at: NodePatch, op: NonMaxSuppression, boxes: Value) -> tuple[Value, Value]:
    """The corners of the boxes, and whether each has an area that is positive and finite."""
    add, first, second = at.op, last_axis(at, boxes, 0, 2), last_axis(at, boxes, 2, 4)
    if op.center_point_box:
        halves = add("Mul", second, 0.5)
        first, second = add("Sub", first, halves), add("Add", first, halves)
        boxes = add("Concat", first, second, axis=1)
    sides = add("Relu" if op.center_point_box else "Abs", add("Sub", second, first))
    area = at.reshape(add("Mul", last_axis(at, sides, 0, 1), last_axis(at, sides, 1, 2)), (-1,))
    # Arithmetic may turn NaN into a number, but a comparison never takes it.
    are_finite = at.cast(add("Less", add("Abs", boxes), _FLOAT32.max), np.float32)
    area = add("Mul", area, add("ReduceMin", are_finite, [1], keepdims=False))
    return boxes, add("And", add("Greater", area, 0), add("Less", area, _FLOAT32.max / 2))


def _chosen(sketch: Sketch, row: Value, ports: dict[str, Value]) -> list[Value]:
    """For each of one row's sorted boxes, a positive number if the builtin chooses it."""
    add = sketch.op
    places, ranks = (add("Gather", ports[name], row, strict=True) for name in ("places", "ranks"))
    boxes = add("Gather", ports["corners"], places, strict=True)
    operands: list[Operand] = [boxes, ranks, ports["limit"], ports["overlap"], np.float32(0)]
    chosen, _, count = sketch.ops("PaddedNonMaxSuppression", operands, {})
    is_real = add("Less", add("Range", np.int32(0), ports["limit"], 1), count)
    updates = add("Unsqueeze", chosen, [1]), sketch.cast(is_real, np.float32)
    return [add("ScatterND", add("Mul", ranks, 0), *updates, reduction="add", strict=True)]
