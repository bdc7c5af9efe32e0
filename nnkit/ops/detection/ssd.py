"""The last layer of Caffe's SSD. A box is (left, top, right, bottom)."""

from __future__ import annotations

import numpy as np

from nnkit.ir import UNKNOWN, Array, TensorType, Value
from nnkit.ops.base import op, require, require_choice
from nnkit.ops.detection.postprocess import Detection, best_first, overlaps_with
from nnkit.ops.dims import same_dim


@op
class DetectionOutput(Detection):
    """Decodes boxes against their priors and keeps each class's best that do not overlap.

    Gives a row for each: image, class, score and box, in the order of the first three. If there
    is none at all, each image has a row of its number and then -1.
    """

    num_classes: int
    share_location: bool = True
    """All classes have the same boxes."""
    background_label_id: int = 0
    code_type: str = "CORNER"
    variance_encoded_in_target: bool = False
    confidence_threshold: float = -np.inf
    nms_threshold: float = 0.3
    eta: float = 1.0
    """Each chosen box multiplies `nms_threshold` by this, while that is above a half."""
    top_k: int = -1
    """The most candidates of a class; -1 for all."""
    keep_top_k: int = -1
    """The most detections in an image; -1 for all."""

    def infer(self, offsets: Value, scores: Value, priors: Value) -> TensorType:
        require_choice("code_type", self.code_type, ("CORNER", "CENTER_SIZE", "CORNER_SIZE"))
        require(self.num_classes > 0, "num_classes must be positive")
        require(self.nms_threshold >= 0, "nms_threshold cannot be negative")
        require(0 < self.eta <= 1, "eta must be in (0, 1]")
        require(offsets.rank == scores.rank == 2, "it needs a row of each for every image")
        same_dim(offsets.shape[0], scores.shape[0], "the batches of boxes and of scores")
        is_pair = any(map(priors.type.admits, [(UNKNOWN, 2, UNKNOWN), (UNKNOWN, 2, UNKNOWN, 1)]))
        require(is_pair, f"{priors.type} is not priors and their variances")
        if isinstance(length := priors.shape[2], int):
            require(length % 4 == 0, f"{length} numbers are not a list of boxes")
            same_dim(offsets.shape[1], length * self._box_sets, "the numbers of offsets and priors")
            same_dim(scores.shape[1], length // 4 * self.num_classes, "the scores given and needed")
        return offsets.type.with_shape((1, 1, UNKNOWN, 7))

    @property
    def _box_sets(self) -> int:
        return 1 if self.share_location else self.num_classes

    def run(self, offsets: Array, scores: Array, priors: Array) -> Array:
        anchors, variances = priors[0].reshape(2, -1, 1, 4)
        rows = []
        for image in range(len(offsets)):
            moves = offsets[image].reshape(len(anchors), self._box_sets, 4)
            moves = moves if self.variance_encoded_in_target else moves * variances
            found = self._detections(self._decoded(moves, anchors), scores[image])
            rows += [(image, *row) for row in found]
        rows = rows or [(image, *[-1.0] * 6) for image in range(len(offsets))]
        return np.array(rows, offsets.dtype).reshape(1, 1, -1, 7)

    def _decoded(self, moves: Array, anchors: Array) -> Array:
        sizes = anchors[..., 2:] - anchors[..., :2]
        if self.code_type != "CENTER_SIZE":
            unit = 1 if self.code_type == "CORNER" else np.tile(sizes, 2)
            return np.asarray(anchors + moves * unit)
        centers = moves[..., :2] * sizes + (anchors[..., :2] + anchors[..., 2:]) / 2
        half_sizes = np.exp(moves[..., 2:]) * sizes / 2
        return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)

    def _detections(self, boxes: Array, scores: Array) -> list[tuple[float, ...]]:
        rows = []
        for label, column in enumerate(scores.reshape(-1, self.num_classes).T):
            if label != self.background_label_id:
                own = boxes[:, 0 if self.share_location else label]
                rows += [(label, column[i], *own[i]) for i in self._survivors(own, column)]
        best = best_first(np.array([row[1] for row in rows]))[: _limit(self.keep_top_k)]
        return [rows[index] for index in np.sort(best)]

    def _survivors(self, boxes: Array, scores: Array) -> list[int]:
        candidates = np.flatnonzero(scores > np.float32(self.confidence_threshold))
        candidates = candidates[best_first(scores[candidates])][: _limit(self.top_k)]
        # Each candidate's largest overlap so far, since the threshold may yet fall below it.
        worst = np.zeros(len(candidates), boxes.dtype)
        threshold, chosen = np.float32(self.nms_threshold), []
        while len(candidates):
            chosen.append(int(candidates[0]))
            if threshold > 0.5:
                threshold *= np.float32(self.eta)
            worst = np.maximum(worst[1:], overlaps_with(boxes[chosen[-1]], boxes[candidates[1:]]))
            candidates, worst = candidates[1:][worst <= threshold], worst[worst <= threshold]
        return chosen


def _limit(count: int) -> int | None:
    return None if count < 0 else count
