"""Patterns in a layer's error, each of which points to a kind of fault."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkit.comparison.align.layouts import Profile, all_layouts
from nnkit.comparison.metrics import gaps
from nnkit.ir import Array

_MAX_CHANNELS = 4096


class Error(NamedTuple):
    """Two tensors of real numbers with their channels last, and the difference that is no fault."""

    first: Array
    second: Array
    allowance: float

    @property
    def wrong(self) -> Array:
        return gaps(self.first, self.second) > self.allowance

    def is_explained_by(self, expected: Array) -> bool:
        return bool((gaps(expected, self.second) <= self.allowance).all())


def pattern_of(first: Array, second: Array, allowance: float, channel_axis: int | None) -> str:
    """The first pattern that accounts for the whole error, or else how much is wrong."""
    if "c" in (first.dtype.kind, second.dtype.kind):
        return ""
    first, second = (np.atleast_1d(x).astype(np.float64) for x in (first, second))
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        for x, y, where in ((first, second, "there"), (second, first, "here")):
            if count := np.count_nonzero(test(y) & ~test(x)):
                return f"{count:,} of {x.size:,} values are {name} only {where}"
    first, second = (np.where(np.isfinite(x), x, 0) for x in (first, second))
    if permuted := _permuted_axes(Error(first, second, allowance)):
        return permuted
    axis = -1 if channel_axis is None else channel_axis
    error = Error(np.moveaxis(first, axis, -1), np.moveaxis(second, axis, -1), allowance)
    found = next(filter(None, (pattern(error) for pattern in _PATTERNS)), None)
    if found:
        return found
    wrong = Error(first, second, allowance).wrong
    amount = f"{np.count_nonzero(wrong):,} of {first.size:,} values are off"
    return (_confined(wrong, channel_axis) if wrong.any() else None) or amount


def _permuted_axes(error: Error) -> str | None:
    ours, theirs = Profile(error.first), Profile(error.second)
    layout = ours.nearest(theirs, all_layouts(ours.shape, theirs.shape))[1]
    if layout.turns and not error._replace(second=layout.apply(error.second)).wrong.any():
        return "its axes are permuted"
    return None


def _zeros(error: Error) -> str | None:
    return None if error.second.any() else "the other side gives only zeros"


def _saturation(error: Error) -> str | None:
    if np.count_nonzero(error.wrong) < 2:  # any wrong extreme would pass for it
        return None
    for x, y, where in ((error.first, error.second, "there"), (error.second, error.first, "here")):
        if np.ptp(y) and (gaps(x.clip(y.min(), y.max()), y) <= error.allowance).all():
            limits = (y.min(), x.min()), (y.max(), x.max())
            ends = [end for end, free in limits if abs(free - end) > error.allowance]
            return f"it saturates at {' and '.join(f'{end:.4g}' for end in ends)} only {where}"
    return None


def _factor_or_offset(error: Error) -> str | None:
    x, y = error.first, error.second
    if x.size < 2:
        return None
    if error.is_explained_by(x + (offset := (y - x).mean())):
        return f"every value is off by {offset:+.4g}"
    # A clamp that follows the factor hides it at the ends of the range.
    free = (np.abs(x) < np.abs(x).max()) & (np.abs(y) < np.abs(y).max())
    if (power := (x[free] ** 2).sum()) > 0:
        factor = (x[free] * y[free]).sum() / power
        if error.is_explained_by((x * factor).clip(y.min(), y.max())):
            return f"every value is {factor:.{7 if abs(factor - 1) < 1e-3 else 4}g} times as large"
    return None


def _few_channels(error: Error) -> str | None:
    count = error.first.shape[-1]
    channels = np.flatnonzero(error.wrong.reshape(-1, count).any(axis=0))
    if count < 2 or len(channels) > min(3, count / 2):
        return None
    if len(channels) > 1:
        return f"only channels {', '.join(map(str, channels))} are off"
    shift = (error.second - error.first)[..., channels[0]]
    is_constant = shift.size > 1 and np.ptp(shift) <= error.allowance
    return f"only channel {channels[0]} is off" + (f", by {shift.mean():+.4g}" * bool(is_constant))


def _permuted_channels(error: Error) -> str | None:
    count = error.first.shape[-1]
    x, y = (array.reshape(-1, count) for array in error[:2])
    if not 1 < count <= _MAX_CHANNELS or len(x) < 2:
        return None
    rows = slice(None, None, max(1, len(x) // 256))
    sources = ((x[rows] ** 2).sum(axis=0) - 2 * y[rows].T @ x[rows]).argmin(axis=1)
    if not error.is_explained_by(error.first[..., sources]):
        return None
    moved = np.flatnonzero(error.wrong.reshape(-1, count).any(axis=0))[0]
    return f"its channels are permuted: channel {moved} there is channel {sources[moved]} here"


def _border(error: Error) -> str | None:
    wrong = np.asarray(error.wrong.any(axis=-1))
    if wrong.ndim < 2:
        return None
    for width in (1, 2, 3):
        inside = (slice(width, -width) if size > 1 else slice(None) for size in wrong.shape[1:])
        if (core := wrong[:, *inside]).size and not core.any():
            return f"only a border of {width} is off"
    return None


def _shifted(error: Error) -> str | None:
    rank = error.first.ndim - 2
    if rank not in (1, 2) or min(error.first.shape[1:-1]) < 5:
        return None
    core = (slice(None), *[slice(2, -2)] * rank)
    for index in np.ndindex(*[3] * rank):
        shift = [step - 1 for step in index]
        moved = np.roll(error.first, shift, range(1, rank + 1))
        if any(shift) and Error(moved[core], error.second[core], error.allowance).wrong.sum() == 0:
            return f"it is shifted by {shift}"
    return None


def _by_channel(error: Error) -> str | None:
    x, y = (array.reshape(-1, array.shape[-1]) for array in error[:2])
    if len(x) < 8:
        return None
    channels = np.flatnonzero(error.wrong.reshape(x.shape).any(axis=0))
    is_everywhere = len(channels) == x.shape[1]
    which = "each channel is" if is_everywhere else _some("channel", channels, x.shape[1])
    if not len(channels):
        return None
    if error.is_explained_by(error.first + (y - x).mean(axis=0)):
        return f"{which} off by a constant"
    if error.is_explained_by(error.first * ((x * y).sum(axis=0) / ((x * x).sum(axis=0) + 1e-300))):
        return f"{which} off by a factor"
    return None


def _some(noun: str, places: Array, count: int) -> str:
    if len(places) == 1:
        return f"only {noun} {places[0]} is"
    if places[-1] - places[0] == len(places) - 1:
        return f"only {noun}s {places[0]} to {places[-1]} of {count} are"
    return f"{len(places)} of {count} {noun}s are"


def _confined(wrong: Array, channel_axis: int | None) -> str | None:
    """Along the axis on which least of it is wrong, such as that of the attention heads."""
    places = [
        np.flatnonzero(wrong.any(axis=tuple(x for x in range(wrong.ndim) if x != axis)))
        for axis in range(wrong.ndim)
    ]
    axis = min(range(wrong.ndim), key=lambda x: len(places[x]) / wrong.shape[x])
    is_sparse = wrong.take(places[axis], axis).mean() < 0.25
    if wrong.ndim < 2 or is_sparse or 2 * len(places[axis]) > wrong.shape[axis]:
        return None
    if axis == channel_axis:
        return f"{_some('channel', places[axis], wrong.shape[axis])} off"
    return f"along axis {axis}, {_some('position', places[axis], wrong.shape[axis])} off"


_PATTERNS: tuple[Callable[[Error], str | None], ...] = (
    _zeros,
    _saturation,
    _factor_or_offset,
    _permuted_channels,
    _few_channels,
    _border,
    _shifted,
    _by_channel,
)
