"""Resampling a tensor to other sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnkit.errors import UnsupportedError
from nnkit.ir import UNKNOWN, Array, Dim, Ints, TensorType, Value, dim_product
from nnkit.ops.base import NUMBERS, Op, Permuted, op, require, require_choice
from nnkit.ops.dims import axes_of, length_of, listed_dims
from nnkit.ops.nn.interpolation import LINEAR, SparseWeights, cubic, normalized, resampled
from nnkit.settings import beyond, limits

_FRACTION_BITS = 10
# About what working out the taps of one sample takes.
_SAMPLE_BYTES = 256


class Grid(NamedTuple):
    """LiteRT's two flags for where the samples lie."""

    align_corners: bool
    half_pixel_centers: bool

    @property
    def nearest_mode(self) -> str:
        return "round_prefer_ceil" if any(self) else "floor"

    def spans(self, old: int, new: int) -> Ints:
        """The two lengths whose ratio is the distance between samples."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def centers(self, old: int, new: int) -> Array:
        covered, steps = np.array(self.spans(old, new), np.float32)
        samples = np.arange(new, dtype=np.float32) + 0.5 * self.half_pixel_centers
        return np.asarray(samples * (covered / steps))

    def fixed_point_positions(self, old: int, new: int) -> Array:
        covered, steps = self.spans(old, new)
        step = ((covered << _FRACTION_BITS) + steps // 2) // steps
        shift = step // 2 - (1 << _FRACTION_BITS - 1)
        return np.arange(new) * step + shift * self.half_pixel_centers


GRIDS = {
    "asymmetric": Grid(False, False),
    "half_pixel": Grid(False, True),
    "align_corners": Grid(True, False),
    "half_pixel_align_corners": Grid(True, True),  # LiteRT's alone, and only for nearest
}

# From the samples' numbers, the scale, and the old and new size. The order of steps decides ties.
_ONNX_POSITIONS: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "asymmetric": lambda x, scale, old, new: x / scale,
    "half_pixel": lambda x, scale, old, new: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, old, new: ((x + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda x, scale, old, new: x * (old - 1) / max(new - 1, 1),
    "half_pixel_symmetric": lambda x, scale, old, new: (
        old / 2 * (1 - new / (scale * old)) + (x.astype(np.float64) + 0.5) / scale - 0.5
    ).astype(np.float32),
}
CROP = "tf_crop_and_resize"
_COMMON_SCALES = {"not_larger": np.min, "not_smaller": np.max}

TIE = 1e-6
"""As in onnxruntime, a position so near to the middle between two elements lies on it."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Target(NamedTuple):
    """What becomes of one axis."""

    axis: int
    size: int
    scale: Array | None
    crop: Array | None
    """The start and the end, as fractions of the axis."""


class _Taps(NamedTuple):
    """For each sample along one axis, its two neighbours and the weight of the second."""

    axis: int
    first: Array
    second: Array
    weight: Array

    @classmethod
    def around(cls, positions: Array, x: Array, axis: int, one: int = 1) -> _Taps:
        last = x.shape[axis] - 1
        first = np.clip(positions // one, 0, last)
        second = np.clip(-(-positions // one), 0, last)
        weight = (positions - first * one).reshape(-1, *(1,) * (x.ndim - axis - 1))
        return cls(axis, first.astype(np.intp), second.astype(np.intp), weight)

    def sides(self, x: Array, one: int = 1) -> list[tuple[Array, Array]]:
        return [
            (x.take(self.first, self.axis), one - self.weight),
            (x.take(self.second, self.axis), self.weight),
        ]

    def blend(self, x: Array, one: int = 1) -> Array:
        (first, first_weight), (second, second_weight) = self.sides(x, one)
        return np.asarray(first * first_weight + second * second_weight)


@op
class Resize(Op):
    """Nearest, linear or cubic, by `scales` or to `sizes`. Only tf_crop_and_resize reads `roi`."""

    family = "shape"
    kinds = NUMBERS
    control_ports = {1: "f", 2: "f", 3: "i"}
    widens_float16 = True
    quantizable = True
    takes_sizes = True

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    axes: Ints = ()
    """Empty means all."""
    antialias: bool = False
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"
    arithmetic: str = "onnx"
    """With "litert", positions and integers round as they do there. That can pick another
    neighbour where a sample lies on the border between two."""

    @property
    def selects(self) -> bool:
        return self.mode == "nearest" and self.coordinate_transformation_mode != CROP

    @property
    def _filters(self) -> bool:
        """Whether more than two neighbours make up a sample."""
        return self.mode == "cubic" or (self.mode == "linear" and self.antialias)

    def resized_axes(self, rank: int) -> Ints:
        return axes_of(self.axes or range(rank), rank)

    def infer(
        self,
        x: Value,
        roi: Value | None = None,
        scales: Value | None = None,
        sizes: Value | None = None,
    ) -> TensorType:
        axes = self.resized_axes(x.rank)
        self._check_attributes(x, len(axes), bool(sizes))
        given = sizes or scales
        require(bool(sizes) != bool(scales), "it needs either scales or sizes")
        require(given and length_of(given) == len(axes), f"it resizes {len(axes)} axes")
        if self.coordinate_transformation_mode == CROP:
            require(roi and roi.type.admits([2 * len(axes)]), "its roi needs two numbers an axis")
        shape = list(x.shape)
        wanted = self._fitted([shape[axis] for axis in axes], listed_dims(sizes)) if sizes else ()
        for index, axis in enumerate(axes):
            if sizes:
                shape[axis] = wanted[index]
            elif scales:
                shape[axis] = _scaled(shape[axis], scales.known, index)
            is_positive = isinstance(new := shape[axis], str) or new > 0
            require(is_positive and x.shape[axis] != 0, f"it cannot resize {x.type} to size {new}")
        return x.type.with_shape(shape)

    def _common_scale(self, olds: Sequence[Dim], sizes: Sequence[Dim]) -> Array | None:
        """The scale of all axes, if it keeps the aspect ratio."""
        if choose := _COMMON_SCALES.get(self.keep_aspect_ratio_policy):
            require(0 not in olds, "it cannot resize an empty axis")
            return np.asarray(choose(np.array(sizes, np.float32) / np.array(olds, np.float32)))
        return None

    def _fitted(self, olds: Sequence[Dim], sizes: Sequence[Dim]) -> Sequence[Dim]:
        if self.keep_aspect_ratio_policy == "stretch":
            return sizes
        if any(isinstance(dim, str) for dim in (*olds, *sizes)):
            return [UNKNOWN] * len(sizes)
        exact = np.array(olds, np.float32) * np.asarray(self._common_scale(olds, sizes))
        return [math.floor(size + 0.5) for size in exact.tolist()]

    def _check_attributes(self, x: Value, count: int, has_sizes: bool) -> None:
        require_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        policies = ("stretch", *_COMMON_SCALES)
        require_choice("keep_aspect_ratio_policy", self.keep_aspect_ratio_policy, policies)
        require_choice("nearest_mode", self.nearest_mode, tuple(_ROUNDINGS))
        require_choice("arithmetic", self.arithmetic, ("onnx", "litert"))
        name, is_litert = self.coordinate_transformation_mode, self.arithmetic == "litert"
        modes = tuple(GRIDS) if is_litert else (*_ONNX_POSITIONS, CROP)
        require_choice("coordinate_transformation_mode", name, modes)
        if is_litert:
            require(count == 2 and has_sizes, "LiteRT's arithmetic needs the sizes of two axes")
            require(not self._filters, "LiteRT's arithmetic has no cubic or antialiasing filter")
        if self.mode != "nearest":
            is_narrow = is_litert and x.dtype in (np.uint8, np.int8, np.int16)
            require(is_narrow or x.dtype.kind == "f", f"it cannot interpolate {x.dtype}")
            require(not is_litert or not all(GRIDS[name]), f"it cannot interpolate with {name}")
        elif is_litert:
            require_choice("nearest_mode", self.nearest_mode, [GRIDS[name].nearest_mode])

    def run(
        self,
        x: Array,
        roi: Array | None = None,
        scales: Array | None = None,
        sizes: Array | None = None,
    ) -> Array:
        targets = self._targets(x.shape, roi, scales, sizes)
        require(all(target.size > 0 for target in targets), "it cannot resize to size 0")
        if self.mode == "linear" and x.dtype.kind == "i":
            return self._in_fixed_point(x, [(target.axis, target.size) for target in targets])
        if self.mode == "linear" and x.dtype.kind == "u":
            taps = (_Taps.around(self._positions(x.shape[t.axis], t), x, t.axis) for t in targets)
            return _rounded_blend(x, *taps)
        y = x
        for target in reversed(targets):
            y = self._along(y, target)
        for target in targets:
            if target.crop is not None:
                positions = self._positions(old := x.shape[target.axis], target)
                outside = (positions < 0) | (positions > old - 1)
                outside = outside.reshape(-1, *(1,) * (x.ndim - target.axis - 1))
                y = np.where(outside, np.array(self.extrapolation_value).astype(y.dtype), y)
        return y.astype(x.dtype, copy=False)

    def weights(
        self, shape: Ints, roi: Array | None, scales: Array | None, sizes: Array | None
    ) -> dict[int, SparseWeights]:
        """For each resized axis, each sample's weight of each element. One outside has none."""
        found = {}
        for target in self._targets(shape, roi, scales, sizes):
            old = shape[target.axis]
            if (longest := max(old, target.size)) * _SAMPLE_BYTES > limits.tensor_bytes:
                raise UnsupportedError(
                    f"the weights for an axis of {longest:,} elements are {beyond('tensor_bytes')}"
                )
            if self._stays(old, target):
                found[target.axis] = SparseWeights.identity(old)
                continue
            indices, weights = self._taps_along(old, target, np.float32)
            if target.crop is not None:
                positions = self._positions(old, target)
                weights[(positions < 0) | (positions > old - 1)] = 0
            found[target.axis] = SparseWeights.of(old, indices, weights)
        return found

    def taps(
        self,
        x: Array,
        roi: Array | None = None,
        scales: Array | None = None,
        sizes: Array | None = None,
    ) -> dict[int, tuple[Array, Array]]:
        """For each axis that changes: what each sample takes, and its weights, as [sample, tap].

        Only the shape and dtype of `x` count. Signed integers have weights in fixed point.
        """
        is_rounded = self.mode == "linear" and x.dtype.kind != "f"
        return {
            target.axis: self._taps_along(x.shape[target.axis], target, x.dtype)
            for target in self._targets(x.shape, roi, scales, sizes)
            if is_rounded or not self._stays(x.shape[target.axis], target)
        }

    def _taps_along(self, old: int, target: _Target, dtype: DTypeLike) -> tuple[Array, Array]:
        _, new, scale, crop = target
        if self.mode == "nearest":
            return self.nearest(old, new, scale, crop)[:, None], np.ones((new, 1))
        if self._filters:
            return normalized(*self._filter_taps(old, target), old, self.exclude_outside, dtype)
        positions, one = self._positions(old, target), 1
        if np.dtype(dtype).kind == "i":
            grid, one = GRIDS[self.coordinate_transformation_mode], 1 << _FRACTION_BITS
            positions = grid.fixed_point_positions(old, new)
        _, first, second, weight = _Taps.around(positions, np.broadcast_to(0, old), 0, one)
        weights = np.stack([one - weight, weight], 1)
        return np.stack([first, second], 1), weights.astype(np.float32 if one == 1 else np.int32)

    def _targets(
        self, shape: Ints, roi: Array | None, scales: Array | None, sizes: Array | None
    ) -> list[_Target]:
        axes = self.resized_axes(len(shape))
        olds = [shape[axis] for axis in axes]
        if sizes is None:
            factors = list(np.asarray(scales))
            news: Sequence[Dim] = [_scaled(old, scales, index) for index, old in enumerate(olds)]
        else:
            factors = [self._common_scale(olds, sizes.tolist())] * len(axes)
            news = self._fitted(olds, sizes.tolist())
        crops = [None] * len(axes)
        if self.coordinate_transformation_mode == CROP:
            require(np.isfinite(np.asarray(roi)).all(), "its roi is not finite")
            crops = list(np.asarray(roi, np.float32).reshape(2, -1).T)
        return list(map(_Target, axes, map(int, news), factors, crops))

    def _along(self, x: Array, target: _Target) -> Array:
        axis, new, scale, crop = target
        old = x.shape[axis]
        if self._stays(old, target):
            return x
        if self.mode == "nearest":
            return x.take(self.nearest(old, new, scale, crop), axis)
        if not self._filters:
            return _Taps.around(self._positions(old, target), x, axis).blend(x)
        return resampled(x, axis, *self._filter_taps(old, target), self.exclude_outside)

    def _stays(self, old: int, target: _Target) -> bool:
        _, new, scale, crop = target
        stays = new == old and scale in (None, 1) and (crop is None or crop.tolist() == [0, 1])
        return stays and (self.mode != "nearest" or self.arithmetic == "onnx")

    def _filter_taps(self, old: int, target: _Target) -> tuple[Array, Array]:
        _, new, scale, _ = target
        stretch = max(old / new if scale is None else 1 / float(scale), 1) if self.antialias else 1
        kernel = cubic(self.cubic_coeff_a) if self.mode == "cubic" else LINEAR
        return kernel.taps(self._positions(old, target), stretch)

    def nearest(
        self, old: int, new: int, scale: Array | None = None, crop: Array | None = None
    ) -> Array:
        """The element that each sample along an axis takes."""
        if self.arithmetic == "litert":
            grid = GRIDS[self.coordinate_transformation_mode]
            chosen = np.floor(grid.centers(old, new).astype(np.float64) + 0.5 * grid.align_corners)
        else:
            positions = self._positions(old, _Target(0, new, scale, crop)).astype(np.float64)
            chosen = _ROUNDINGS[self.nearest_mode](positions)
        return np.asarray(np.clip(chosen, 0, old - 1), np.int64)

    def _positions(self, old: int, target: _Target) -> Array:
        name, (_, new, scale, crop) = self.coordinate_transformation_mode, target
        if self.arithmetic == "litert":
            return GRIDS[name].centers(old, new) - 0.5 * GRIDS[name].half_pixel_centers
        samples = np.arange(new, dtype=np.float32)
        if crop is not None:
            start, end = crop
            if new == 1:
                return np.asarray(samples + 0.5 * (start + end) * (old - 1))
            return np.asarray(start * (old - 1) + samples * (end - start) * (old - 1) / (new - 1))
        scale = np.asarray(np.float32(new) / np.float32(old)) if scale is None else scale
        return _ONNX_POSITIONS[name](samples, scale, old, new)

    def _in_fixed_point(self, x: Array, targets: list[tuple[int, int]]) -> Array:
        grid, one = GRIDS[self.coordinate_transformation_mode], 1 << _FRACTION_BITS
        y = x
        for axis, new in reversed(targets):
            positions = grid.fixed_point_positions(x.shape[axis], new)
            y = _Taps.around(positions, x, axis, one).blend(y, one)
        return np.asarray((y + (one * one >> 1) - (y < 0)) >> 2 * _FRACTION_BITS, x.dtype)

    def permuted(self, perm: Ints, x: Value, *others: Value | None) -> Permuted:
        return Permuted((0,), perm, {"axes": tuple(map(perm.index, self.resized_axes(x.rank)))})


def _scaled(dim: Dim, scales: Array | None, index: int) -> Dim:
    if scales is None:
        return UNKNOWN
    scale = np.float32(scales[index])
    require(0 < scale < 2**31, f"it cannot scale by {scale}")
    if isinstance(dim, str):
        return dim_product(dim, int(scale)) if scale.is_integer() else UNKNOWN
    return int(np.float32(dim) * scale)


def _rounded_blend(x: Array, rows: _Taps, columns: _Taps) -> Array:
    """Four products summed in float32. Blending one axis after the other would round otherwise."""
    total = sum(
        corner * row_weight * column_weight
        for side, column_weight in columns.sides(x)
        for corner, row_weight in rows.sides(side)
    )
    return np.asarray(total + 0.5).astype(x.dtype)
