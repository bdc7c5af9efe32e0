"""The largest difference at each index of an axis: by channel, by head, and so on."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.ops.axis_roles import Roles

_MOST_LISTED = 12


class ErrorProfile(NamedTuple):
    header: dict[str, Any]
    bars: bytes
    """Little-endian float32, each for `together` neighbouring indices."""


def profile_axes(gap: Array, names: Roles) -> list[int]:
    """Those longer than 1: heads, channels, and then from the last to the first."""
    long = [axis for axis, size in enumerate(gap.shape) if size > 1]
    return sorted(long, key=lambda x: (names[x] != "head", names[x] != "channel", -x))


def error_profile_of(gap: Array, axis: int, tolerance: float, most_bars: int) -> ErrorProfile:
    worst = gap.max(tuple(other for other in range(gap.ndim) if other != axis))
    over = np.flatnonzero(worst > tolerance)
    together = math.ceil(len(worst) / most_bars)
    header = {
        "axis": axis,
        "together": together,
        "worst": int(worst.argmax()),
        "differing": int(np.count_nonzero(worst)),
        "over": len(over),
        "listed": over[:_MOST_LISTED].tolist(),
    }
    bars = np.maximum.reduceat(worst, np.arange(0, len(worst), together))
    with np.errstate(over="ignore"):
        return ErrorProfile(header, bars.astype("<f4").tobytes())
