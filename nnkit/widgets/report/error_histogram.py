"""The differences between two whole tensors: their histogram, a sample, and the largest."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nnkit.comparison.metrics import gaps
from nnkit.ir import Array
from nnkit.widgets.report.tensor_pair import TensorPair

WORST_ELEMENTS = 8
_BINS = 32
_MOST_DECADES = 12


class ErrorHistogram(NamedTuple):
    header: dict[str, Any]
    points: bytes
    """Pairs of little-endian float64: an element of the first tensor, and that of the second."""


def error_histogram_of(pair: TensorPair, tolerance: float, most_points: int) -> ErrorHistogram:
    """The sample includes the largest differences, and nothing that is off the scale."""
    first, second, gap = pair.first, pair.second, pair.gap
    flat, near = gap.ravel(), np.flatnonzero(pair.is_on_scale)
    drawn = np.random.default_rng(0).choice(near.size, min(near.size, most_points), replace=False)
    sample = near[np.union1d(_largest(flat[near], max(WORST_ELEMENTS, most_points // 10)), drawn)]
    sides = [np.ravel(x)[sample] for x in (first, second)]
    points = np.stack([np.abs(x) if x.dtype.kind == "c" else x for x in sides], -1).astype("<f8")
    listed = (np.unravel_index(place, gap.shape) for place in _largest(flat, WORST_ELEMENTS))
    is_whole = {first.dtype.kind, second.dtype.kind} <= set("iub")
    header = {
        "size": flat.size,
        "off_scale": flat.size - near.size,
        "histogram": _histogram(flat, pair.top, tolerance, is_whole),
        "worst": [
            {
                "index": [int(at) for at in index],
                "first": str(first[index]),
                "second": str(second[index]),
                "difference": f"{gaps(first[index], second[index]):.3g}",
            }
            for index in listed
        ],
    }
    return ErrorHistogram(header, points.tobytes())


def _largest(errors: Array, count: int) -> Array:
    """The places of the largest that are not 0, by falling size; of equal ones, the first."""
    places = np.flatnonzero(errors)
    if len(places) > count:
        values = errors[places]
        least = np.partition(values, -count)[-count]
        places = np.concatenate([places[values > least], places[values == least]])[:count]
    return places[np.lexsort((places, -errors[places]))]


def _histogram(errors: Array, top: float, tolerance: float, is_whole: bool) -> dict[str, Any]:
    """Bins of equal width from `low` to `high`, which are logarithms unless they count steps.

    The first bin also takes what is smaller still. What is 0 or above `top` is counted apart.
    """
    values = errors[(errors > 0) & (errors <= top)].astype(np.float64)
    is_log, is_over = not is_whole or top > _BINS, values > tolerance
    if not values.size:
        low, high, bins = 0.0, 1.0, 1
    elif is_log:
        values = np.log10(values)
        high = math.floor(math.log10(top)) + 1
        low, bins = max(math.floor(values.min()), high - _MOST_DECADES), _BINS
    else:
        low, high, bins = 0.5, top + 0.5, int(top)
    counts, _ = np.histogram(values := values.clip(low, high), bins, (low, high))
    over, _ = np.histogram(values[is_over], bins, (low, high))
    return {
        "is_log": is_log,
        "low": low,
        "high": high,
        "counts": counts.tolist() if values.size else [],
        "over": over.tolist(),
        "equal": int(np.count_nonzero(errors == 0)),
        "beyond": int(np.count_nonzero(errors > top)),
    }
