"""The last layers of TFLite's and Caffe's SSDs, around ONNX's NonMaxSuppression."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.detection.postprocess import DetectionPostProcess
from nnkit.ops.detection.ssd import DetectionOutput
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite import Operand
from nnkit.rewrite.indices import Cut, Index


def last_axis(at: NodePatch, x: Value, start: int, end: int) -> Value:
    return at.indices.sliced(x, {x.rank - 1: Cut(start, end)})


def marked(at: NodePatch, size: Index, places: Value, are_chosen: Value) -> Value:
    """A vector of `size` truth values, which are true at the chosen ones of the `places`."""
    zeros = at.op("Expand", np.float32(0), at.indices.vector([size]))
    ones = at.cast(at.reshape(are_chosen, (-1,)), np.float32)
    hits = at.op(
        "ScatterND", zeros, at.reshape(places, (-1, 1)), ones, reduction="add", strict=True
    )
    return at.op("Greater", hits, 0)


def _kept(
    at: NodePatch, boxes: Value, scores: Value, count: Index, most: int, *thresholds: Operand
) -> Value:
    """The places in the flattened `scores` of the boxes that are kept, where a row has `count`.

    Only one of the two leading axes of `scores` may be longer than 1.
    """
    rows = at.op("NonMaxSuppression", boxes, scores, [most], *thresholds)
    strides = at.indices.vector([count, count, 1])
    sample, label, box = at.ops(
        "Split", [at.op("Mul", rows, strides)], {"axis": 1, "num_outputs": 3}
    )
    return at.op("Squeeze", at.chained("Add", [sample, label, box]), [1])


@decomposes("DetectionPostProcess", on="float32", before_layout=True)
def post_process_around_nms(
    at: NodePatch, op: DetectionPostProcess, encodings: Value, scores: Value, anchors: Value
) -> list[Value]:
    add, count, most = at.op, at.indices.dim(encodings, 1), op.max_detections
    boxes = _decoded(at, op, encodings, at.indices.sliced(anchors, {0: Cut(0, count)}))
    scores = last_axis(at, scores, -op.num_classes, FAR)
    # It takes a score that equals its threshold. A subnormal bound could be flushed to zero.
    threshold = np.float32(op.nms_score_threshold)
    below = np.nextafter(threshold, -np.inf) if threshold else -np.finfo(np.float32).tiny
    thresholds = [op.nms_iou_threshold], [below]
    if op.use_regular_nms:
        rivals, limit = at.transpose(scores, (0, 2, 1)), min(op.detections_per_class, most)
    else:
        rivals, limit = at.reshape(add("ReduceMax", scores, [2]), (1, 1, -1)), most
    places = _kept(at, boxes, rivals, count, limit, *thresholds)
    found = add("Min", add("Shape", places), most)
    is_found = add("Less", np.arange(most)[:, None], found)
    padded = add("Concat", places, np.zeros(most, np.int64), axis=0)
    if op.use_regular_nms:
        kept = add("Gather", at.reshape(rivals, (-1,)), places, strict=True)
        best, order = at.ops("TopK", [add("Concat", kept, [below] * most, axis=0), [most]], {})
        places = at.cast(add("Gather", padded, order, strict=True), np.int32)
        each = at.size_as_int32(count)
        labels, chosen = add("Div", places, each), add("Mod", places, each)
        best, labels, width = at.reshape(best, (most, 1)), at.reshape(labels, (most, 1)), 1
    else:
        chosen = at.reshape(at.indices.sliced(padded, {0: Cut(0, most)}), (most,))
        own = add("Gather", add("Squeeze", scores, [0]), chosen, strict=True)
        width = min(op.max_classes_per_detection, op.num_classes)
        best, labels = at.ops("TopK", [own, [width]], {})
    corners = add("Gather", add("Squeeze", boxes, [0]), chosen, strict=True)

    def in_slots(x: Value, depth: int) -> Value:
        table = at.reshape(add("Where", is_found, x, 0), (most, width, depth))
        spare = op.max_classes_per_detection - width
        table = at.padded(table, {0: (0, spare * most)} if op.use_regular_nms else {1: (0, spare)})
        return at.reshape(table, (1, -1, 4) if depth == 4 else (1, -1))

    return [
        in_slots(add("Tile", corners, [1, width]), 4),
        in_slots(at.cast(labels, np.float32), 1),
        in_slots(best, 1),
        at.cast(found, np.float32),
    ]


def _decoded(at: NodePatch, op: DetectionPostProcess, encodings: Value, anchors: Value) -> Value:
    add, sizes = at.op, last_axis(at, anchors, 2, 4)
    moves = add("Div", last_axis(at, encodings, 0, 2), [op.y_scale, op.x_scale])
    growth = add("Div", last_axis(at, encodings, 2, 4), [op.h_scale, op.w_scale])
    return add("Concat", *_corners(at, moves, growth, last_axis(at, anchors, 0, 2), sizes), axis=2)


def _corners(
    at: NodePatch, moves: Value, growth: Value, centers: Value, sizes: Value
) -> tuple[Value, Value]:
    centers = at.op("Add", at.op("Mul", moves, sizes), centers)
    halves = at.op("Mul", at.op("Exp", growth), at.op("Mul", sizes, 0.5))
    return at.op("Sub", centers, halves), at.op("Add", centers, halves)


@decomposes("DetectionOutput", on="float32", before_layout=True)
def detection_output_around_nms(
    at: NodePatch, op: DetectionOutput, offsets: Value, scores: Value, priors: Value
) -> Value:
    """It fills a table with a row for each candidate, and picks the rows that are kept."""
    need(op.eta == 1 or op.nms_threshold <= 0.5, "its eta lowers the threshold after each box")
    need(op.top_k and op.keep_top_k, "its top_k or keep_top_k is 0")
    labels = [label for label in at.unrolled(op.num_classes) if label != op.background_label_id]
    need(labels, "its only class is the background")
    add, indices, batch = at.op, at.indices, at.indices.dim(offsets, 0)
    count = indices.divide(indices.dim(scores, 1), op.num_classes)
    by_class = at.transpose(at.reshaped(scores, [batch, count, op.num_classes]), (0, 2, 1))
    each = count if op.top_k < 0 else indices.clamp(count, 0, op.top_k)
    best, order = at.ops(
        "TopK", [add("Gather", by_class, labels, axis=1), indices.vector([each])], {}
    )
    # The boxes are a list in the order of image, prior and class.
    sets, images = 1 if op.share_location else op.num_classes, at.arange(batch, 0, 3)
    places = add("Mul", add("Add", add("Mul", images, at.scalar(count)), order), sets)
    places = places if op.share_location else add("Add", places, np.array(labels)[:, None])
    boxes = add("Gather", _boxes(at, op, offsets, priors, count, sets), places, strict=True)
    per_image, rows = at.product([len(labels), each]), at.product([batch, len(labels)])
    total, least = at.product([batch, per_image]), np.float32(op.confidence_threshold)
    # A box whose corners are swapped has no area here, where ONNX would swap them back.
    low, high = last_axis(at, boxes, 0, 2), last_axis(at, boxes, 2, 4)
    upright = at.reshaped(add("Concat", low, add("Max", low, high), axis=3), [rows, each, 4])
    most, thresholds = (
        FAR if op.keep_top_k < 0 else op.keep_top_k,
        ([min(op.nms_threshold, 1)], [least]),
    )
    kept = _kept(at, upright, at.reshaped(best, [rows, 1, each]), each, most, *thresholds)
    kept = add("Concat", kept, [-1], axis=0)  # not all kernels take empty tensors
    is_kept = marked(at, total, add("Max", kept, 0), add("Greater", kept, -1))
    if op.keep_top_k > 0:
        rivals = at.reshaped(
            add("Where", is_kept, at.reshape(best, (-1,)), least), [batch, per_image]
        )
        limit = indices.vector([indices.clamp(per_image, 0, op.keep_top_k)])
        top, order = at.ops("TopK", [rivals, limit], {})
        places = add("Add", add("Mul", at.arange(batch, 0, 2), at.scalar(per_image)), order)
        is_kept = marked(at, total, places, add("Greater", top, least))
    shape = indices.vector([batch, len(labels), each, 1])
    numbers = (
        at.cast(at.arange(batch, 0, 4), np.float32),
        np.array(labels, np.float32)[:, None, None],
    )
    columns = [*(add("Expand", x, shape) for x in numbers), add("Unsqueeze", best, [3]), boxes]
    table = at.reshape(add("Concat", *columns, axis=3), (-1, 7))
    blanks = at.padded(at.cast(at.arange(batch, 0, 2), np.float32), {1: (0, 6)}, -1)
    is_empty = add("Expand", add("Equal", add("Shape", kept), 1), indices.vector([batch]))
    picked = add("Squeeze", add("NonZero", add("Concat", is_kept, is_empty, axis=0)), [0])
    found = add("Gather", add("Concat", table, blanks, axis=0), picked, strict=True)
    return add("Unsqueeze", found, [0, 1])


def _boxes(
    at: NodePatch, op: DetectionOutput, offsets: Value, priors: Value, count: Index, sets: int
) -> Value:
    add = at.op
    pair = at.reshaped(at.indices.sliced(priors, {0: Cut(0, 1)}), [2, count, 1, 4])
    anchors, variances = (add("Gather", pair, index) for index in range(2))
    moves = at.reshaped(offsets, [at.indices.dim(offsets, 0), count, sets, 4])
    moves = moves if op.variance_encoded_in_target else add("Mul", moves, variances)
    low, high = last_axis(at, anchors, 0, 2), last_axis(at, anchors, 2, 4)
    sizes = add("Sub", high, low)
    if op.code_type == "CENTER_SIZE":
        parts = last_axis(at, moves, 0, 2), last_axis(at, moves, 2, 4)
        centers = add("Mul", add("Add", low, high), 0.5)
        return at.reshape(add("Concat", *_corners(at, *parts, centers, sizes), axis=3), (-1, 4))
    if op.code_type == "CORNER_SIZE":
        moves = add("Mul", moves, add("Concat", sizes, sizes, axis=2))
    return at.reshape(add("Add", anchors, moves), (-1, 4))
