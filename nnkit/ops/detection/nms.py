"""ONNX's NonMaxSuppression."""

from __future__ import annotations

import numpy as np

from nnkit.ir import UNKNOWN, Array, TensorType, Value
from nnkit.ops.base import op, require
from nnkit.ops.detection.postprocess import Detection, best_first, survivors


@op
class NonMaxSuppression(Detection):
    """A row (sample, class, box) for each box that is kept."""

    in_onnx = True
    control_ports = {2: "i", 3: "f", 4: "f"}

    center_point_box: bool = False
    """A box is its center and its sides, and not two opposite corners."""

    def infer(
        self,
        boxes: Value,
        scores: Value,
        most: Value | None = None,
        max_overlap: Value | None = None,
        min_score: Value | None = None,
    ) -> TensorType:
        fits = scores.rank == 3 and boxes.type.admits((scores.shape[0], scores.shape[2], 4))
        require(fits, f"the boxes {boxes.type} do not fit the scores {scores.type}")
        for limit in filter(None, (most, max_overlap, min_score)):
            require(limit.type.size in (1, None), f"{limit.name!r} must be one number")
        return TensorType(np.dtype(np.int64), (UNKNOWN, 3))

    def run(
        self,
        boxes: Array,
        scores: Array,
        most: Array | None = None,
        max_overlap: Array | None = None,
        min_score: Array | None = None,
    ) -> Array:
        count, overlap = (0 if limit is None else limit.item() for limit in (most, max_overlap))
        require(0 <= overlap <= 1, f"the overlap {overlap} is not between 0 and 1")
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.center_point_box:
            corners = np.concatenate([first - second / 2, first + second / 2], -1)
        else:
            corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
        rows = []
        for sample, kind in np.ndindex(scores.shape[:2]):
            order = best_first(scores[sample, kind])
            if min_score is not None:
                order = order[scores[sample, kind, order] > min_score.item()]
            kept = zip(range(count), survivors(corners[sample], order, overlap), strict=False)
            rows += [(sample, kind, box) for _, box in kept]
        return np.array(rows, np.int64).reshape(-1, 3)
