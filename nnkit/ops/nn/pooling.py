"""Pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.ir import Array, Ints, TensorType, Value
from nnkit.ops.base import NUMBERS, op, require
from nnkit.ops.nn.window import Sweep, Windowed, padded, windows


class Pool(Windowed):
    family = "pooling"

    kernel_shape: Ints
    ceil_mode: bool = False

    @property
    def rounds_up(self) -> bool:
        return self.ceil_mode

    def kernel(self, x: Value) -> Ints:
        return self.kernel_shape

    def infer(self, x: Value) -> TensorType:
        shape = self.swept_shape(x, self.kernel_shape, self.split(x.shape)[2])
        require(
            all(pad < size for pad, size in zip(self.pads, self.kernel_shape * 2, strict=False)),
            f"the pads {list(self.pads)} must be smaller than the window {list(self.kernel_shape)}",
        )
        return x.type.with_shape(shape)

    def run(self, x: Array) -> Array:
        x = self.to_channels_last(x)
        return self.from_channels_last(self.pool(x, self.sweeps(x.shape[1:-1], self.kernel_shape)))

    def pool(self, x: Array, sweeps: Sequence[Sweep]) -> Array:
        """The op on a channels-last tensor."""
        raise NotImplementedError


@op
class MaxPool(Pool):
    kinds = NUMBERS
    selects = True

    def pool(self, x: Array, sweeps: Sequence[Sweep]) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return reduce_windows(np.maximum, x, sweeps, lowest)


@op
class AveragePool(Pool):
    widens_float16 = True
    quantizable = True

    count_include_pad: bool = False

    def pool(self, x: Array, sweeps: Sequence[Sweep]) -> Array:
        sums = reduce_windows(np.add, x, sweeps, 0)
        return np.asarray(sums / self.divisors(sweeps).astype(x.dtype))

    def divisors(self, sweeps: Sequence[Sweep]) -> Array:
        """How many elements each window averages, as [*positions, 1]."""
        counts = []
        for s in sweeps:
            taps = np.add.outer(np.arange(s.positions) * s.stride, np.arange(s.kernel) * s.dilation)
            start, stop = s.before, s.before + s.size
            if self.count_include_pad:  # declared padding counts; ceil mode's overhang never does
                start, stop = 0, stop + s.after
            counts.append(((taps >= start) & (taps < stop)).sum(axis=1))
        return np.asarray(functools.reduce(np.multiply.outer, counts))[..., None]


@op
class LpPool(Pool):
    widens_float16 = True

    p: int = 2

    def infer(self, x: Value) -> TensorType:
        require(self.p > 0, f"p must be positive, not {self.p}")
        return super().infer(x)

    def pool(self, x: Array, sweeps: Sequence[Sweep]) -> Array:
        powers = np.abs(x, dtype=np.float64) ** self.p
        return np.asarray(reduce_windows(np.add, powers, sweeps, 0) ** (1 / self.p), x.dtype)


@op
class MaxPoolIndices(Pool):
    """The second output of ONNX's MaxPool: where each window's first maximum lies, counted in
    the flattened channels-first input, whatever the layout."""

    kinds = NUMBERS
    in_onnx = False

    storage_order: bool = False
    """The first spatial axis counts fastest."""

    def infer(self, x: Value) -> TensorType:
        return TensorType(np.dtype(np.int64), super().infer(x).shape)

    def pool(self, x: Array, sweeps: Sequence[Sweep]) -> Array:
        batch, *spatial, channels = x.shape
        numbers = np.arange(x.size).reshape(
            batch, channels, *spatial[:: 1 - 2 * self.storage_order]
        )
        axes = list(range(2, x.ndim))[:: 1 - 2 * self.storage_order]
        places, values = windows(numbers.transpose(0, *axes, 1), sweeps, -1), windows(x, sweeps, 0)
        found = np.full((batch, *(s.positions for s in sweeps), channels), -1, np.int64)
        best = np.zeros(found.shape, x.dtype)
        for tap in np.ndindex(self.kernel_shape):
            place, value = places[..., *tap, :], values[..., *tap, :]
            wins = (place >= 0) & ((found < 0) | (value > best))
            found, best = np.where(wins, place, found), np.where(wins, value, best)
        return found


def reduce_windows(combine: np.ufunc, x: Array, sweeps: Sequence[Sweep], fill: Any) -> Array:
    """Reduce each window of a channels-last tensor, one axis after the other."""
    x = padded(x, sweeps, fill)
    for axis, s in enumerate(sweeps, 1):
        taps = (x[(slice(None),) * axis + (s.under(tap),)] for tap in range(s.kernel))
        x = functools.reduce(combine, taps)
    return x
