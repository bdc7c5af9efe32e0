"""How close two outputs of free runs are. docs/comparing.md states each measure."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnkit.comparison.metrics import finite_peak, gaps, masked
from nnkit.comparison.rounding import NOISE_MARGIN
from nnkit.ir import Array, Ints

Result = Literal["equal", "inconclusive", "different"]
RESULTS: tuple[Result, ...] = ("equal", "inconclusive", "different")

MAX_ROUNDING = 0.01
"""An element that rounding alone moves by more than this part of its size shows nothing."""
MAX_NOISE, MAX_NOISE_IN_SCORES = 0.2, 0.35
"""Of quantized outputs. Class scores are allowed more, since their answer is checked too."""
MAX_CHANGED = 0.1
"""The part of a quantized model's answers that may change."""
# Channels form a group of their own if all others are this many times as large.
_GROUP_GAP = 16


@dataclass(frozen=True)
class Closeness:
    result: Result
    error: float
    allowed: float
    distance: Callable[[Array, Array], float]
    """The same measure for any two arrays of this output, to tell what a layer adds to it."""
    observed: float
    """What `distance` gives for the two outputs themselves."""
    index: Ints | None = None
    """The element that `error` and `allowed` are of, if they are of one."""


class Bounds(NamedTuple):
    rtol: float
    atol: float
    noise: float
    """The relative size of the noise that made the `changes`."""
    is_default: bool
    """Whether `rtol` is not the user's. Only then is rounding allowed on top."""


def by_element(
    first: Array, second: Array, bounds: Bounds, changes: Iterable[Array], is_decided: bool
) -> Closeness:
    """Each element against its own size, or that of the terms which it is computed from.

    `changes` are how far runs with noise in the last bits move each element. They tell the size of
    those terms, and are asked for only while some element is off. `is_decided` stops asking early.
    """
    gap, is_whole = gaps(first, second), first.dtype.kind in "iub"
    own = np.nan_to_num(np.abs(first.astype(np.result_type(first, np.float32))), posinf=0)
    hidden = masked(first)
    peak = finite_peak(first if hidden is None else first[~hidden])
    rtol, atol = (0, 0) if is_whole else bounds[:2]
    if not bounds.is_default:  # a user's rtol is of the largest among elements of one kind
        sizes = np.full(first.shape, peak)
        for group in _groups(first)[1:] if hidden is None else ():
            sizes[group] = np.minimum(sizes[group], finite_peak(first[group]))
        own = np.maximum(own, sizes)
    allowed: Array = rtol * own + atol
    moved: Array | None = None
    rounding: Array = np.zeros(())
    with np.errstate(all="ignore"):
        for change in () if (gap <= allowed).all() else changes:
            moved = change if moved is None else np.maximum(moved, change)
            size = np.maximum(own, np.minimum(moved / bounds.noise, peak))
            allowed = rtol * size + atol
            if is_whole:
                rounding = np.where(moved > 0, np.inf, 0)
            elif bounds.is_default:
                rounding = NOISE_MARGIN * moved
                most = max(MAX_ROUNDING, 10 * rtol) * size
                allowed = np.maximum(allowed, np.minimum(rounding, np.maximum(most, 1e-6)))
            is_hopeless = is_decided and gap.max() > 100 * np.maximum(allowed, rounding).max()
            if is_hopeless or (gap <= allowed).all():
                break
        if moved is None and gap.any() and not (gap <= allowed).all():  # NumPy cannot run either
            allowed = rtol * np.maximum(own, min(float(np.median(own)), peak)) + atol
        unit = np.where(allowed > 0, allowed, 1 if is_whole else np.finfo("f").tiny)
        result: Result = "equal"
        if not (gap <= allowed).all():
            is_rounding = ((gap <= allowed) | (gap <= rounding)).all()
            result = "inconclusive" if is_rounding else "different"
        ratio = gap / unit

    def distance(x: Array, y: Array) -> float:
        if result == "equal":
            return float(gaps(x, y).max(initial=0)) / (peak or 1)
        with np.errstate(all="ignore"):
            return float((gaps(x, y) / unit).max(initial=0)) * (rtol or 1)

    if not gap.size:
        return Closeness(result, 0, 0, distance, 0)
    at = np.unravel_index((gap if result == "equal" else ratio).argmax(), gap.shape)
    limit = float(np.broadcast_to(allowed, gap.shape)[at])
    return Closeness(
        result, float(gap[at]), limit, distance, distance(first, second), tuple(map(int, at))
    )


def by_noise(
    first: Array, second: Array, span: float, slack: float, rtol: float | None
) -> Closeness:
    """The error's root mean square over the first's standard deviation.

    `span` is the width of the quantized range, and errors up to `slack` do not count.
    """
    if first.dtype.kind in "iub":
        return _measured(first, second, lambda x, y: float(np.mean(x != y)), MAX_CHANGED)
    hidden = masked(first)
    parts = _groups(first) if hidden is None else [~hidden]

    def distance(x: Array, y: Array) -> float:
        gap = np.maximum(gaps(x, y).astype(np.float64) - slack, 0)
        # One score, or a few that are alike, have no spread to speak of.
        floors = [0.1 * span] + [0] * len(parts)
        return max(
            float(np.linalg.norm(gap[part])) / max(_spread(first[part]), floor, 1e-30)
            for part, floor in zip(parts, floors, strict=False)
        )

    most = MAX_NOISE if answers(first) is None else MAX_NOISE_IN_SCORES
    return _measured(first, second, distance, most if rtol is None else rtol)


def _measured(
    first: Array, second: Array, distance: Callable[[Array, Array], float], allowed: float
) -> Closeness:
    error = distance(first, second) if first.size else 0
    return Closeness(result_of_noise(error, allowed), error, allowed, distance, error)


def result_of_noise(error: float, allowed: float) -> Result:
    return "equal" if error <= allowed else "inconclusive" if error <= 2 * allowed else "different"


def _spread(array: Array) -> float:
    finite = array[np.isfinite(array)].astype(np.result_type(array, np.float64))
    if not finite.size:
        return 0
    size = float(np.linalg.norm(finite))
    return (
        size if finite.size == 1 else max(float(np.linalg.norm(finite - finite.mean())), size / 20)
    )


def _groups(array: Array) -> list[Array]:
    """Everything, and any channels far smaller than the rest, as scores beside coordinates are."""
    groups: list[Array] = [np.ones(array.shape, bool)]
    if finite_peak(array) <= _GROUP_GAP:
        return groups
    sizes = np.nan_to_num(np.abs(array), posinf=0)
    for axis in range(array.ndim):
        peaks = sizes.max(tuple(x for x in range(array.ndim) if x != axis), keepdims=True)
        rising = np.unique(peaks[peaks > 0])
        if (gaps_at := np.flatnonzero(rising[1:] >= _GROUP_GAP * rising[:-1])).size:
            small = np.broadcast_to(peaks <= rising[gaps_at[-1]], array.shape)
            # One score may be near zero by chance, and so may the channel that a Relu hardly opens.
            if np.count_nonzero(array[small]) > max(1, small.sum() / 2):
                groups.append(small)
    return groups


def answers(scores: Array) -> Array | None:
    """The best class of each item of a batch; None unless the array has one vector for each."""
    shape = scores.shape if scores.ndim > 1 else (1, *scores.shape)
    if scores.dtype.kind != "f" or not scores.size or len(shape) < 2:
        return None
    classes = math.prod(shape[1:])
    if classes < 2 or classes != max(shape[1:]):
        return None
    return np.asarray(scores.reshape(-1, classes).argmax(axis=1))
