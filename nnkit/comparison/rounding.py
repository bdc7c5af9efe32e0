"""Measuring how far a model's own rounding moves its results, by noise in the last bits."""

from __future__ import annotations

import functools

import numpy as np

from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import masked
from nnkit.ir import Array
from nnkit.ops import op_of

FLOAT_NOISE, FLOAT16_NOISE = 2.0**-20, 2.0**-10
"""The most that an element is changed: by 8 units in float32's last place, or 1 in float16's."""
NOISE_RUNS = 4
NOISE_MARGIN = 4
"""Rounding accounts for this many times the largest change that the noise has made."""

_PATTERN_SIZE = 1 << 18


class Noise:
    """A visitor for one run, which disturbs each float tensor that depends on the inputs."""

    def __init__(self, side: GraphIndex, size: float, seed: int) -> None:
        self._side, self._size, self._rng = side, size, np.random.default_rng(seed)

    def __call__(self, name: str, array: Array) -> Array:
        return self._unless_exact(name, array) if name in self._side.live else array

    def on_tables(self, name: str, array: Array) -> Array:
        """A visitor for what only shapes decide, such as the angles of a rotary embedding."""
        return array if name in self._side.live else self._unless_exact(name, array)

    def _unless_exact(self, name: str, array: Array) -> Array:
        # Models rely on exact ops, as in `x == max(x)`.
        return array if op_of(self._side.producer[name]).exact else self.added(array)

    def added(self, array: Array) -> Array:
        if array.dtype.kind not in "fc" or _is_exact(array):
            return array
        start = self._rng.integers(_PATTERN_SIZE)
        factors = _factors(self._size)[start : start + min(array.size, _PATTERN_SIZE)]
        with np.errstate(all="ignore"):
            noisy = np.asarray(array * np.resize(factors, array.shape), array.dtype)
        hidden = masked(array)
        return noisy if hidden is None else np.where(hidden, array, noisy)


@functools.cache
def _factors(size: float) -> Array:
    """Drawing numbers for each tensor would take longer than the run."""
    return np.random.default_rng(0).uniform(1 - size, 1 + size, 2 * _PATTERN_SIZE).astype("f")


def _is_exact(array: Array) -> bool:
    """Small whole numbers are counts, positions and masks, which nothing has rounded."""

    def are_whole(x: Array) -> bool:
        return bool(((x == np.round(x)) & (np.abs(x) < 2**15)).all())

    return are_whole(array.flat[:16]) and are_whole(array)
