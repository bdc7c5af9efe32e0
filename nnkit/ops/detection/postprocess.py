"""Choosing among a detector's overlapping boxes. A box is (top, left, bottom, right).

ONNX's NonMaxSuppression treats both thresholds otherwise, and has no fixed output size.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from nnkit.ir import UNKNOWN, Array, TensorType, Value
from nnkit.ops.base import Op, op, require
from nnkit.ops.dims import same_dim

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


def overlaps_with(box: Array, others: Array) -> Array:
    """Intersection over union, which is 0 for a box without area."""
    area, areas = (box[2:] - box[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(1)
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides, 0).prod(1)
    return np.where((area <= 0) | (areas <= 0), 0, shared / (area + areas - shared))


def best_first(scores: Array) -> Array:
    return (-scores).argsort(kind="stable")


def survivors(boxes: Array, order: Array, max_overlap: float | np.float32) -> Iterator[int]:
    """The boxes in `order` that overlap no earlier survivor by more than `max_overlap`."""
    while len(order):
        best, order = order[0], order[1:]
        yield best
        order = order[~(overlaps_with(boxes[best], boxes[order]) > max_overlap)]


def _padded(rows: Array, length: int, dtype: np.dtype[np.generic] = _FLOAT32) -> Array:
    result = np.zeros((length, *rows.shape[1:]), dtype)
    result[: len(rows)] = rows
    return result


class Detection(Op):
    """Keeps the best of a detector's overlapping boxes."""

    family = "reduction"
    in_onnx = False


@op
class DetectionPostProcess(Detection):
    """Decodes an SSD's boxes against its anchors and keeps the best that do not overlap.

    Gives boxes, classes and scores, all padded with zeros, and the number of detections.
    """

    max_detections: int
    max_classes_per_detection: int = 1
    num_classes: int
    """Without the background, which may come first in the scores."""
    nms_score_threshold: float
    nms_iou_threshold: float
    use_regular_nms: bool = False
    """Boxes compete within each class, and not by their best class."""
    detections_per_class: int = 100
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float

    def infer(self, encodings: Value, scores: Value, anchors: Value) -> list[TensorType]:
        require(encodings.dtype == np.float32, f"it needs float32, not {encodings.dtype}")
        for batch in (encodings, scores):
            require(batch.type.admits([1, UNKNOWN, UNKNOWN]), f"{batch.type} is not one image's")
        require(anchors.type.admits([UNKNOWN, 4]), f"{anchors.type} is not a list of anchors")
        _, count, numbers = encodings.shape
        same_dim(count, scores.shape[1], "the numbers of boxes and of their scores")
        require(isinstance(numbers, str) or numbers >= 4, "a box needs four numbers")
        columns = scores.shape[2]
        fits = isinstance(columns, str) or columns - self.num_classes in (0, 1)
        require(fits and self.num_classes > 0, f"{columns} scores for {self.num_classes} classes")
        limits = [self.max_detections, self.max_classes_per_detection]
        limits += [self.detections_per_class] * self.use_regular_nms
        require(min(limits) > 0, "its limits on detections must be positive")
        require(0 < self.nms_iou_threshold <= 1, "its overlap threshold must be in (0, 1]")
        slots = self.max_detections * self.max_classes_per_detection
        shapes = (1, slots, 4), (1, slots), (1, slots), (1,)
        return [TensorType(_FLOAT32, shape) for shape in shapes]

    def run(self, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        count = encodings.shape[1]
        require(len(anchors) >= count, f"it has {len(anchors)} anchors for {count} boxes")
        boxes = self._decoded(encodings[0].astype(np.float64), anchors[:count].astype(np.float64))
        scores = scores[0, :, -self.num_classes :]
        select = self._within_classes if self.use_regular_nms else self._across_classes
        chosen, classes = select(boxes, scores)
        # Each detection has a slot for each class that it may have.
        places = np.arange(len(chosen))[:, None] * self._slots_each + np.arange(classes.shape[1])
        slots = self.max_detections * self.max_classes_per_detection
        results = [np.zeros((1, slots, *shape), np.float32) for shape in ((4,), (), ())]
        found = boxes[chosen, None], classes, scores[chosen[:, None], classes]
        for result, values in zip(results, found, strict=True):
            result[0, places] = values
        return [*results, np.array([len(chosen)], np.float32)]

    @property
    def _slots_each(self) -> int:
        return 1 if self.use_regular_nms else self.max_classes_per_detection

    def _decoded(self, encodings: Array, anchors: Array) -> Array:
        """Both are (y, x, height, width)."""
        scales = np.array([self.y_scale, self.x_scale, self.h_scale, self.w_scale], np.float32)
        offsets, sizes = encodings[:, :4] / scales, anchors[:, 2:]
        centers = (offsets[:, :2] * sizes + anchors[:, :2]).astype(np.float32)
        half_sizes = (0.5 * np.exp(offsets[:, 2:]) * sizes).astype(np.float32)
        require(not (half_sizes < 0).any(), "an anchor has a negative size")
        return np.hstack([centers - half_sizes, centers + half_sizes])

    def _survivors(self, boxes: Array, scores: Array, limit: int) -> list[int]:
        candidates = np.flatnonzero(scores >= np.float32(self.nms_score_threshold))
        order = candidates[best_first(scores[candidates])]
        return list(islice(survivors(boxes, order, np.float32(self.nms_iou_threshold)), limit))

    def _across_classes(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        chosen = np.array(self._survivors(boxes, scores.max(1), self.max_detections), np.intp)
        return chosen, best_first(scores[chosen])[:, : self.max_classes_per_detection]

    def _within_classes(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        limit = min(self.detections_per_class, self.max_detections)
        pairs = [
            (box, label)
            for label, column in enumerate(scores.T)
            for box in self._survivors(boxes, column, limit)
        ]
        chosen, classes = np.array(pairs, np.intp).reshape(-1, 2).T
        best = best_first(scores[chosen, classes])[: self.max_detections]
        return chosen[best], classes[best, None]


@op
class PaddedNonMaxSuppression(Detection):
    """The chosen boxes' indices and scores, padded with zeros to `limit`, and their number.

    With a `sigma` above 0, a chosen box also lowers the scores of those that it overlaps.
    """

    control_ports = {2: "i"}

    def infer(
        self,
        boxes: Value,
        scores: Value,
        limit: Value,
        iou_threshold: Value,
        score_threshold: Value,
        sigma: Value | None = None,
    ) -> list[TensorType]:
        fits = scores.rank == 1 and boxes.type.admits([scores.shape[0], 4])
        require(fits, f"{boxes.type} and {scores.type} are not boxes and their scores")
        settings = limit, iou_threshold, score_threshold, sigma
        require(all(v.rank == 0 for v in settings if v), "its settings must be scalars")
        require(limit.known is None or limit.known >= 0, "its limit cannot be negative")
        shape = (UNKNOWN if limit.known is None else int(limit.known),)
        return [TensorType(_INT32, shape), scores.type.with_shape(shape), TensorType(_INT32, ())]

    def run(
        self,
        boxes: Array,
        scores: Array,
        limit: Array,
        iou_threshold: Array,
        score_threshold: Array,
        sigma: Array | None = None,
    ) -> list[Array]:
        corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        candidates = np.flatnonzero(scores > score_threshold)
        scores, most = scores.copy(), min(len(candidates), int(limit))
        if sigma:
            require(sigma > 0, "its sigma cannot be negative")
            require((scores[candidates] >= 0).all(), "it cannot lower a negative score")
        chosen: list[int] = []
        chosen_scores: list[float] = []
        while len(candidates) and len(chosen) < most:
            best = candidates[scores[candidates].argmax()]
            chosen.append(best)
            chosen_scores.append(scores[best])
            # As in LiteRT, only its overlap with itself keeps a box from being chosen again.
            overlaps = overlaps_with(corners[best], corners[candidates])
            if sigma:
                scores[candidates] *= np.exp(-0.5 / sigma * overlaps * overlaps)
            stay = ~(overlaps >= iou_threshold) & (scores[candidates] > score_threshold)
            candidates = candidates[stay]
        return [
            _padded(np.array(chosen), int(limit), _INT32),
            _padded(np.array(chosen_scores), int(limit), scores.dtype),
            np.array(len(chosen), np.int32),
        ]
