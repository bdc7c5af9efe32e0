"""The differences between two whole tensors: their histogram, a sample, and the largest."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array

WORST_ELEMENTS = 8
_BINS = 32
_MOST_DECADES = 12


class ErrorHistogram(NamedTuple):
    header: dict[str, Any]
    points: bytes
    """Pairs of little-endian float64: an element of the first tensor, and that of the second."""


def error_histogram_of(first: Array, second: Array, gap: Array, most_points: int) -> ErrorHistogram:
    """`gap` is their absolute difference. The sample always includes the largest."""
    flat = gap.ravel()
    worst = _largest(flat, max(WORST_ELEMENTS, most_points // 10))
    drawn = np.random.default_rng(0).choice(flat.size, min(flat.size, most_points), replace=False)
    sample = np.union1d(worst, drawn)
    sides = [np.ravel(x)[sample] for x in (first, second)]
    points = np.stack([np.abs(x) if x.dtype.kind == "c" else x for x in sides], -1).astype("<f8")
    listed = (np.unravel_index(place, gap.shape) for place in worst[:WORST_ELEMENTS])
    header = {
        "size": flat.size,
        "histogram": _histogram(flat, is_whole=first.dtype.kind in "iub"),
        "worst": [
            {
                "index": [int(at) for at in index],
                "first": str(first[index]),
                "second": str(second[index]),
                "difference": f"{gap[index]:.3g}",
            }
            for index in listed
        ],
    }
    return ErrorHistogram(header, points[np.isfinite(points).all(axis=-1)].tobytes())


def _largest(gaps: Array, count: int) -> Array:
    """The places of the largest that are not 0, by falling size; of equal ones, the first."""
    places = np.flatnonzero(gaps)
    if len(places) > count:
        values = gaps[places]
        least = np.partition(values, -count)[-count]
        places = np.concatenate([places[values > least], places[values == least]])[:count]
    return places[np.lexsort((places, -gaps[places]))]


def _histogram(gaps: Array, is_whole: bool) -> dict[str, Any]:
    """Bins of equal width from `low` to `high`, which are logarithms unless they count steps.

    The first bin also takes what is smaller still. Zeros and infinities are counted apart.
    """
    values = gaps[(gaps > 0) & np.isfinite(gaps)].astype(np.float64)
    top = float(values.max(initial=1 if is_whole else 0))
    is_log = not is_whole or top > _BINS
    if not values.size:
        low, high, bins = 0.0, 1.0, 1
    elif is_log:
        values = np.log10(values)
        high = math.floor(math.log10(top)) + 1
        low, bins = max(math.floor(values.min()), high - _MOST_DECADES), _BINS
    else:
        low, high, bins = 0.5, top + 0.5, int(top)
    counts, _ = np.histogram(values.clip(low, high), bins, (low, high))
    return {
        "is_log": is_log,
        "low": low,
        "high": high,
        "counts": counts.tolist() if values.size else [],
        "equal": int(np.count_nonzero(gaps == 0)),
        "infinite": int(np.count_nonzero(np.isinf(gaps))),
    }
