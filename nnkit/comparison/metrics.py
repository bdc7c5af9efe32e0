"""How far apart two tensors are, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Array, Ints

# Attention masks add -1e4, -1e9, the lowest float or -inf to scores. One counts as a mask if it
# lies below one of these levels, and this many times as far from zero as every other element.
MASK_LEVELS, _MASK_GAP = (-1e3, -1e8), 8
# LiteRT clamps an infinity to the largest float, which a scale may then shrink a little.
_CLAMPED = 1e30
_DEEP_MASK = -9e3


@dataclass(frozen=True)
class Difference:
    """The error between two tensors, in real numbers, whatever they store."""

    largest: float
    """The largest absolute difference. Infinite where only one side is NaN or infinite."""
    scale: float
    """What errors are stated in: the peak for floats, a step for integers."""
    peak: float
    """The first side's largest finite magnitude, masks aside."""
    mean: float
    cosine: float
    sqnr: float
    """The first side's power over the error's, in decibels."""
    index: Ints
    """Where the largest difference is."""
    nans: tuple[int, int]
    infs: tuple[int, int]

    @property
    def relative(self) -> float:
        return self.fraction(self.largest)

    @property
    def noise(self) -> float:
        """The error's power over the first side's."""
        return float(10 ** (-max(self.sqnr, -300) / 10))

    def fraction(self, amount: float) -> float:
        """`amount` relative to the scale; itself, if the first side is all zeros."""
        return amount / (self.scale or 1)

    def times(self, step: float) -> Difference:
        """For a difference that was counted in steps of this size."""
        amounts = ("largest", "scale", "peak", "mean")
        return replace(self, **{name: getattr(self, name) * step for name in amounts})


@dataclass(frozen=True)
class Tolerance:
    """A tensor may be off by `rtol` times its largest magnitude, plus `atol`; if quantized, by
    `steps`. What is None follows the dtypes: see `tolerances`."""

    rtol: float | None = None
    atol: float = 1e-6
    steps: float | None = None

    def __post_init__(self) -> None:
        for given in (self.rtol or 0, self.atol, self.steps or 0):
            if not (isinstance(given, Real) and 0 <= float(given) < np.inf):
                raise InputError(f"a tolerance must be finite and not negative: {self}")


def difference(first: Array, second: Array, step: float | None = None) -> Difference:
    """`step` is given if the first side is quantized, and the arrays are its real numbers."""
    nans, infs, given = (0, 0), (0, 0), (first, second)
    if not step:
        first, second = without_masks(first, second)
    gap = gaps(first, second)
    largest = float(gap.max(initial=0))
    powers = [power(x) for x in (first, second, gap)]
    if first is not given[0] or not math.isfinite(sum(powers)):
        nans, infs = (
            (int(f(given[0]).sum()), int(f(given[1]).sum())) for f in (np.isnan, np.isinf)
        )
        first, second = (np.where(np.isfinite(x), x, 0) for x in (first, second))
        powers = [power(x.astype(np.result_type(x, np.float64))) for x in (first, second, gap)]
    ours, theirs, error = powers
    magnitudes = np.abs(first) if first.dtype.kind == "c" else first
    peak = max(float(magnitudes.max(initial=0)), -float(magnitudes.min(initial=0)))
    with np.errstate(all="ignore"):
        cosine = np.float64(ours + theirs - error) / (2 * np.sqrt(ours) * np.sqrt(theirs))
        sqnr = 10 * np.log10(np.float64(ours) / error) if error else np.inf
    return Difference(
        largest=largest,
        scale=step or (peak if first.dtype.kind in "fc" else 1),
        peak=peak,
        mean=float(gap.mean(dtype=np.float64)) if largest else 0.0,
        cosine=1.0
        if not error
        else float(np.clip(cosine, -1, 1))
        if np.isfinite(cosine)
        else np.nan,
        sqnr=float(sqnr),
        index=_place_of_largest(gap) if largest else (0,) * gap.ndim,
        nans=nans,
        infs=infs,
    )


def masked(array: Array) -> Array | None:
    """Which elements an attention mask has hidden; None if there are none."""
    if array.dtype.kind != "f" or not np.fmin.reduce(array, None, initial=0) <= MASK_LEVELS[0]:
        return None
    for level in MASK_LEVELS:
        hidden = np.asarray(array <= np.float32(level))
        if not hidden.any():
            return None
        if float(array[hidden].max()) <= -_MASK_GAP * finite_peak(array[~hidden]):
            return hidden
    return None


def are_masks(first: Array, second: Array) -> Array:
    """Where both are so low that a Softmax cannot tell them apart."""
    return np.asarray((first < _DEEP_MASK) & (second < _DEEP_MASK))


def finite_peak(array: Array) -> float:
    sizes = np.abs(array if array.dtype.kind in "fc" else array.astype(np.float64))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def without_masks(first: Array, second: Array) -> tuple[Array, Array]:
    """Both with the first's masked elements scaled down, so that they hide no other's error."""
    if second.dtype.kind != "f" or (hidden := masked(first)) is None:
        return first, second
    if hidden.all() and np.isfinite(first).all():  # nothing is hidden behind them
        return first, second
    size = finite_peak(first[~hidden]) or 1
    with np.errstate(all="ignore"):
        ratio = np.where(np.isinf(first), 0, second / first)
        ratio = np.where((first == second) | are_masks(first, second), 1, ratio)
        return np.where(hidden, -size, first), np.where(hidden, -size * ratio, second)


def power(array: Array) -> float:
    """The sum of the squared magnitudes."""
    flat = array.ravel("K")
    flat = flat if flat.dtype.kind in "fc" and flat.itemsize > 2 else flat.astype(np.float64)
    with np.errstate(all="ignore"):
        if flat.dtype == np.float64:  # BLAS would wait for its threads, long if the cores are busy
            return float(np.einsum("i,i", flat, flat))
        return float(np.vdot(flat, flat).real)


def _place_of_largest(gap: Array) -> Ints:
    axes = np.argsort([-stride for stride in gap.strides], stable=True)
    stored = gap.transpose(axes.tolist())  # in the order of memory, so that nothing is copied
    place = np.unravel_index(stored.argmax(), stored.shape)
    return tuple(int(place[axis]) for axis in np.argsort(axes))


def gaps(first: Array, second: Array) -> Array:
    """The absolute difference of each element: 0 for two NaNs, infinite for one.

    A mask of -inf equals one that a runtime has clamped to a float.
    """
    if first.dtype == second.dtype and first.dtype.kind in "iu":  # a float would drop low bits
        unsigned = f"u{first.dtype.itemsize}"
        high, low = np.maximum(first, second), np.minimum(first, second)
        return np.asarray(np.subtract(high, low, dtype=unsigned, casting="unsafe"), np.float64)
    wide = np.result_type(first, second, np.float32)
    with np.errstate(all="ignore"):
        gap = np.asarray(np.subtract(first, second, dtype=wide))
        gap = np.asarray(np.abs(gap, out=gap if wide.kind == "f" else None))
    if math.isfinite(gap.max(initial=0)):
        return gap
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    if wide.kind == "f":
        for x, y in (first, second), (second, first):
            same |= np.isneginf(x) & (y < np.float32(-_CLAMPED))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def mostly_shared(a: Set[object], b: Set[object]) -> bool:
    """Whether more than half of the smaller set is in the other."""
    return 2 * len(a & b) > min(len(a), len(b))
