"""SSD's prior boxes and detections."""

from __future__ import annotations

import math

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.caffe.context import CaffeCall, fixed, image_size, per_side, reads
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.weights import FLOAT32
from nnkit.ir import UNKNOWN, Value
from nnkit.ops.base import require

_FRACTIONS = (
    "Its prior boxes keep their fractional sizes, as in OpenCV; "
    "SSD's own Caffe would cut them to whole pixels."
)


@reads("PriorBox", params="prior_box_param")
def prior_boxes(call: CaffeCall, p: Params, features: Value, image: Value | None = None) -> Value:
    """A row of boxes, as left, top, right and bottom in [0, 1], and a row of their variances."""
    call.likely_shape = (1, 2, UNKNOWN)
    grid = fixed(image_size(features))
    extent = per_side(p, "img", "img_size") or (p.img_size,) * 2
    if image and not any(extent):
        extent = fixed(image_size(image))
    require(all(extent), "it needs the image as a second bottom, or its size")
    steps = per_side(p, "step", "step") or (p.step,) * 2
    require(len(p.variance) in (0, 1, 4), "it needs one variance or four")

    corners = np.array([(-w, -h, w, h) for w, h in _box_sizes(p)]) / 2
    if any(size % 1 for size in [*p.min_size, *p.max_size]):
        call.notes.append(_FRACTIONS)
    boxes = call.sketch.constant(corners, FLOAT32)
    for axis, moved in ((1, [1, 0, 1, 0]), (0, [0, 1, 0, 1])):
        cells = call.op("Range", np.float32(0), grid[axis], 1)
        cells = call.op("Reshape", cells, [-1] + [1] * (3 - axis))
        step = (steps[axis] or extent[axis] / grid[axis]) * np.array(moved, FLOAT32)
        boxes = call.op("Add", boxes, call.op("Mul", call.op("Add", cells, p.offset), step))
    boxes = call.op("Div", boxes, extent[::-1] * 2)
    if p.clip:
        boxes = call.op("Clip", boxes, 0, 1)
    variances = call.op("Expand", np.array(p.variance or [0.1], FLOAT32), fixed(boxes.shape))
    rows = [call.op("Reshape", row, [1, 1, -1]) for row in (boxes, variances)]
    return call.op("Concat", *rows, axis=1)


def _box_sizes(p: Params) -> list[tuple[float, float]]:
    """Each box's width and height, in pixels."""
    numbers = [*p.min_size, *p.max_size, *p.aspect_ratio]
    require(p.min_size, "it needs a min_size")
    require(all(0 < x < math.inf for x in numbers), "its sizes and ratios must be positive")
    require(len(p.max_size) in (0, len(p.min_size)), "it needs a max_size for each min_size")
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for index, least in enumerate(p.min_size):
        sides = [least, *(math.sqrt(least * most) for most in p.max_size[index : index + 1])]
        sizes += [(side, side) for side in sides]
        sizes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@reads("DetectionOutput", params="detection_output_param")
def detections(
    call: CaffeCall,
    p: Params,
    offsets: Value,
    scores: Value,
    priors: Value,
    image: Value | None = None,
) -> Value:
    """The image is there only for SSD to draw on."""
    if image and not p.visualize:
        raise UnsupportedError("a fourth bottom")
    return call.op(
        "DetectionOutput",
        call.flattened(offsets, 1),
        call.flattened(scores, 1),
        priors,
        num_classes=p.num_classes,
        share_location=p.share_location,
        background_label_id=p.background_label_id,
        code_type=p.code_type,
        variance_encoded_in_target=p.variance_encoded_in_target,
        confidence_threshold=p.confidence_threshold,
        nms_threshold=p.nms_param.nms_threshold,
        eta=p.nms_param.eta,
        top_k=p.nms_param.top_k,
        keep_top_k=p.keep_top_k,
    )
