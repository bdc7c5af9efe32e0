"""A layer's two tensors as they are drawn: in the table's unit, and with the table's errors."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from nnkit.comparison.align.pairs import Reading, stored_alike
from nnkit.comparison.metrics import gaps, masked, without_masks
from nnkit.ir import Array

# Far numbers that are positive are no mask, so they count only while they are exceptions.
_MOST_FAR = 0.25


@dataclass(frozen=True)
class TensorPair:
    first: Array
    second: Array
    step: float | None = None
    """The real number that 1 stands for, if the first side is quantized."""
    note: str = ""

    @classmethod
    def of(cls, reading: Reading) -> TensorPair:
        """The second side is never rounded or clipped to the first's grid, which hides errors."""
        pair, stored, other = reading
        if not (quant := pair.first.quant):
            return cls(*reading.reals())
        step = float(quant.scale.max())
        if quant.axis is None and stored_alike(quant, pair.second.quant):
            return cls(stored, pair.as_first(other), step, "Values are the stored integers.")
        with np.errstate(all="ignore"):
            first, second = (real / step for real in reading.reals())
        if quant.axis is not None:
            return cls(first, second, step, f"Values are in steps of {step:.3g}.")
        note = "Both are in the first side's integers, the second unrounded."
        return cls(stored, second + int(quant.zero_point), step, note)

    @functools.cached_property
    def gap(self) -> Array:
        """The absolute differences, with masked elements judged by their own size."""
        sides = self.first, self.second
        return gaps(*(sides if self.step else without_masks(*sides)))

    @functools.cached_property
    def far(self) -> float:
        """The magnitude from which numbers, such as masks, would leave the others no range."""
        floats = [x.ravel() for x in (self.first, self.second) if x.dtype.kind == "f"]
        if not floats:
            return math.inf
        both = np.concatenate(floats)
        both = both[np.isfinite(both)]
        if (is_far := masked(-np.abs(both))) is None or is_far.all():
            return math.inf
        if np.count_nonzero(both[is_far] > 0) > _MOST_FAR * np.count_nonzero(both):
            return math.inf
        return float(np.abs(both[is_far]).min())

    @functools.cached_property
    def is_on_scale(self) -> Array:
        """Where both sides are finite, and nearer than `far`."""
        far = np.float64(self.far)
        return np.asarray((np.abs(self.first) < far) & (np.abs(self.second) < far))

    @functools.cached_property
    def top(self) -> float:
        """Where the scale of differences ends."""
        is_finite = np.isfinite(self.gap)
        near = self.gap.max(initial=0, where=is_finite & self.is_on_scale)
        return float(near or self.gap.max(initial=0, where=is_finite))
