"""GridSample and RoiAlign, which read an image at positions that another tensor gives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnkit.ir import Array, TensorType, Value
from nnkit.ops.base import Op, op, require, require_choice
from nnkit.ops.dims import same_dim
from nnkit.ops.nn.interpolation import LINEAR, cubic

_FILTERS = {"linear": LINEAR, "cubic": cubic(-0.75)}
# Positions beyond this would not survive the cast to an index.
FARTHEST = 2.0**40


@op
class GridSample(Op):
    """The grid's last axis lists coordinates from -1 to 1, that of the image's last axis first."""

    family = "shape"
    control_ports = {1: "f"}
    widens_float16 = True

    mode: str = "linear"
    padding_mode: str = "zeros"
    align_corners: bool = False

    def infer(self, x: Value, grid: Value) -> TensorType:
        require_choice("mode", self.mode, ("nearest", *_FILTERS))
        require_choice("padding_mode", self.padding_mode, ("zeros", "border", "reflection"))
        fits = x.rank > 2 and grid.type.admits((x.shape[0], *"?" * (x.rank - 2), x.rank - 2))
        require(fits and 0 not in x.shape[2:], f"the grid {grid.type} does not fit {x.type}")
        return x.type.with_shape((*x.shape[:2], *grid.shape[1:-1]))

    def run(self, x: Array, grid: Array) -> Array:
        require(not np.isnan(grid).any(), "its grid holds NaN")
        pixels = np.moveaxis(x, 1, -1)
        samples = np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 2))
        y = np.zeros((*grid.shape[:-1], x.shape[1]), x.dtype)
        axes = map(self._taps, np.moveaxis(grid, -1, 0)[::-1], x.shape[2:])
        for corner in itertools.product(*axes):
            indices, weights, insides = zip(*corner, strict=True)
            term = pixels[samples, *indices] * np.prod(weights, 0, x.dtype)[..., None]
            np.add(y, term, out=y, where=functools.reduce(np.logical_and, insides)[..., None])
        return np.moveaxis(y, -1, 1)

    def _taps(self, coordinates: Array, size: int) -> Sequence[tuple[Array, Array, Array]]:
        """For each tap along one axis: its indices, its weights, and whether it counts."""
        if self.align_corners:
            positions = (coordinates + 1) / 2 * (size - 1)
        else:
            positions = ((coordinates + 1) * size - 1) / 2
        positions = np.clip(positions, -FARTHEST, FARTHEST)
        if self.mode == "nearest":
            indices = np.rint(self._folded(positions, size)).astype(np.int64)[..., None]
            weights = np.ones(indices.shape)
        else:
            indices, weights = _FILTERS[self.mode].taps(positions)
            indices = self._folded(indices, size).astype(np.int64)
        clipped = np.clip(indices, 0, size - 1)
        counts = (clipped == indices) | (self.padding_mode != "zeros")
        return list(zip(*(np.moveaxis(a, -1, 0) for a in (clipped, weights, counts)), strict=True))

    def _folded(self, positions: Array, size: int) -> Array:
        """Reflected, as often as it takes, at the outer pixels' centers or edges."""
        low, span = (0, size - 1) if self.align_corners else (-0.5, size)
        if self.padding_mode != "reflection" or not span:
            return positions
        folded = low + span - np.abs((positions.astype(np.float64) - low) % (2 * span) - span)
        return np.asarray(folded)


@op
class RoiAlign(Op):
    """Pools bilinear samples in the bins of each box (left, top, right, bottom).

    As in onnxruntime, "max" takes the largest of the four weighted terms, not their sum.
    """

    family = "pooling"
    control_ports = {2: "i"}
    widens_float16 = True

    coordinate_transformation_mode: str = "half_pixel"
    mode: str = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def infer(self, x: Value, boxes: Value, samples: Value) -> TensorType:
        modes = ("half_pixel", "output_half_pixel")
        require_choice("coordinate_transformation_mode", self.coordinate_transformation_mode, modes)
        require_choice("mode", self.mode, ("avg", "max"))
        bins = self.output_height, self.output_width
        require(min(bins) > 0 and self.sampling_ratio >= 0, "it needs bins and samples in them")
        fits = x.rank == 4 and boxes.type.admits(("?", 4)) and samples.rank == 1
        require(fits and 0 not in x.shape[2:], f"it cannot cut {boxes.type} out of {x.type}")
        count = same_dim(boxes.shape[0], samples.shape[0], "the numbers of boxes and indices")
        return x.type.with_shape((count, x.shape[1], *bins))

    def run(self, x: Array, boxes: Array, samples: Array) -> Array:
        require(np.all((samples >= 0) & (samples < len(x))), "a box names no image of the batch")
        shift = 0.5 * (self.coordinate_transformation_mode == "half_pixel")
        boxes = boxes * self.spatial_scale - shift
        require(np.all(np.abs(boxes) < FARTHEST), "a box is not finite")
        y = np.zeros((len(boxes), self.output_height, self.output_width, x.shape[1]), x.dtype)
        images = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        for pooled, (left, top, right, bottom), sample in zip(y, boxes, samples, strict=True):
            rows, row_weights = self._taps(top, bottom, self.output_height, x.shape[2])
            columns, column_weights = self._taps(left, right, self.output_width, x.shape[3])
            if rows.size and columns.size:
                weights = np.multiply.outer(row_weights, column_weights).astype(x.dtype)
                terms = images[sample][rows[..., None, None], columns] * weights[..., None]
                pooled[:] = terms.max((1, 3)) if self.mode == "max" else 4 * terms.mean((1, 3))
        return np.moveaxis(y, -1, 1)

    def _taps(self, start: Array, end: Array, bins: int, size: int) -> tuple[Array, Array]:
        """Indices and weights along one axis, as [bins, two for each sample]."""
        is_shifted = self.coordinate_transformation_mode == "half_pixel"
        step = (end - start if is_shifted else np.maximum(end - start, 1)) / bins
        count = self.sampling_ratio or max(math.ceil(step), 0)
        within = (np.arange(count, dtype=step.dtype) + 0.5) * step / max(count, 1)
        positions = (start + np.arange(bins, dtype=step.dtype) * step)[:, None] + within
        indices, weights = LINEAR.taps(np.clip(positions, 0, size - 1))
        weights *= ((positions >= -1) & (positions <= size))[..., None]
        shape = bins, 2 * count
        return np.minimum(indices, size - 1).reshape(shape), weights.reshape(shape)
