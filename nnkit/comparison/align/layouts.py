"""Candidate transposes and reshapes between two tensors, and their distance under each."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.comparison.metrics import MASK_LEVELS, finite_peak, masked, power
from nnkit.ir import Array, Ints, Origin, Quantization, Step, inverse

_SAMPLE = 512
_MAX_PERMUTED_AXES = 5
_HUGE = 1e15  # its square is still a float32


@dataclass(frozen=True)
class Layout:
    """The transposes and reshapes that turn the second side's tensor into the first side's."""

    steps: tuple[Step, ...] = ()

    @classmethod
    def transposing(cls, perm: Ints) -> Layout:
        return cls((Step("transpose", perm),))

    @classmethod
    def between(cls, first: Origin, second: Origin, shape: Ints) -> Layout:
        """By way of the source tensor that both equal. `shape` is the first side's."""
        return cls((*second.steps, *first.steps_back(shape)))

    @property
    def turns(self) -> tuple[Ints, ...]:
        return tuple(step.argument for step in self.steps if step.kind == "transpose")

    def apply(self, second: Array) -> Array:
        return Origin("", self.steps).to_source(second)

    def undo(self, first: Array, shape: Ints) -> Array:
        return _way_back(self.steps, shape).to_source(first)

    def fits(self, first: Ints, second: Ints) -> bool:
        return _shape_after(self.steps, second) == first


# Each input of a comparison asks the same again, which is slow beside a small tensor's work.
@functools.lru_cache(4096)
def _way_back(steps: tuple[Step, ...], shape: Ints) -> Origin:
    return Origin("", tuple(Origin("", steps).steps_back(shape)))


@functools.lru_cache(4096)
def _shape_after(steps: tuple[Step, ...], shape: Ints) -> Ints | None:
    try:
        return Layout(steps).apply(np.empty(shape, "V0")).shape
    except ValueError:
        return None


def squeezed(shape: Ints) -> Ints:
    return tuple(size for size in shape if size != 1)


def _turned(shape: Ints, perm: Ints) -> Ints:
    return tuple(shape[axis] for axis in perm)


def channel_moves(rank: int) -> list[Ints]:
    """Channels first to last, and back."""
    to_last = (0, *range(2, rank), 1)
    return [to_last, inverse(to_last)] if rank >= 3 else []


@functools.lru_cache(maxsize=4096)
def natural_layouts(first: Ints, second: Ints) -> tuple[Layout, ...]:
    """Those that a converter may choose for a model's input or output, the plainest first."""
    if math.prod(first) != math.prod(second):
        return ()
    reshape = Step("reshape", first)
    plain = Layout(() if first == second else (reshape,))
    perms = channel_moves(len(second))
    if squeezed(first) != squeezed(second) and len(second) in (2, 3):  # without a batch
        perms += [(*range(1, len(second)), 0), (len(second) - 1, *range(len(second) - 1))]
    alike = [plain] if squeezed(first) == squeezed(second) else []
    kept = [axis for axis, size in enumerate(second) if size != 1]
    perms = [p for p in dict.fromkeys(perms) if [a for a in p if a in kept] != kept]
    moved = {perm: Layout((Step("transpose", perm), reshape)) for perm in perms}
    alike += [moved[p] for p in perms if squeezed(_turned(second, p)) == squeezed(first)]
    if alike:
        return tuple(alike)
    unflattened = (
        Layout((Step("reshape", _turned(first, perm)), Step("transpose", inverse(perm))))
        for perm in channel_moves(len(first))
    )
    return (plain, *moved.values(), *unflattened)


@functools.lru_cache(maxsize=4096)
def all_layouts(first: Ints, second: Ints) -> tuple[Layout, ...]:
    """Any permutation of either side's axes, with a reshape; the natural ones first."""
    if not (layouts := list(natural_layouts(first, second))):
        return ()
    ours, theirs, reshape = squeezed(first), squeezed(second), Step("reshape", first)
    same_axes = sorted(ours) == sorted(theirs)
    layouts.append(Layout((reshape,)))
    for perm in _permutations(theirs):
        if not same_axes or _turned(theirs, perm) == ours:
            layouts.append(Layout((Step("reshape", theirs), Step("transpose", perm), reshape)))
    for perm in () if same_axes else _permutations(ours):
        split = Step("reshape", _turned(ours, perm))
        layouts.append(Layout((split, Step("transpose", inverse(perm)), reshape)))
    distinct: dict[bytes, Layout] = {}
    places = np.arange(math.prod(second), dtype=np.int32).reshape(second)
    for layout in layouts:
        distinct.setdefault(sample(places, layout).tobytes(), layout)
    return tuple(distinct.values())


def _permutations(shape: Ints) -> list[Ints]:
    fits = len(shape) <= _MAX_PERMUTED_AXES
    return list(itertools.permutations(range(len(shape))))[1:] if fits else []


@functools.lru_cache(maxsize=4096)
def _sampled_places(size: int) -> Array:
    if size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(size).integers(size, size=_SAMPLE))


def sample(array: Array, layout: Layout) -> Array:
    """The same few elements of every tensor of this size, once it is in `layout`."""
    steps = layout.steps
    if steps and steps[-1].kind == "reshape":  # it keeps the order, but might copy
        steps = steps[:-1]
    return np.asarray(Layout(steps).apply(array).flat[_sampled_places(array.size)])


def _made_finite(numbers: Array) -> Array:
    """With moderate numbers for masks, infinities and NaNs, beside which all tensors look alike."""
    hidden = masked(numbers)
    hidden = np.zeros(numbers.shape, bool) if hidden is None or hidden.all() else hidden
    unit = min(finite_peak(numbers[~hidden]), _HUGE) or 1
    finite = numbers.copy()
    depths = np.log10(-numbers[hidden].clip(np.finfo(np.float32).min, -1))
    finite[hidden] = -unit * (1 + depths / 10)
    finite = np.nan_to_num(finite, nan=-7 * unit, posinf=5 * unit, neginf=-5 * unit)
    return np.asarray(finite.clip(-_HUGE, _HUGE))


class Profile:
    """A tensor's real numbers, with statistics and a sample for quick comparisons."""

    def __init__(self, stored: Array, quant: Quantization | None = None) -> None:
        real = quant.dequantize(stored) if quant else stored
        if real.dtype.kind == "c":
            real = real.real + 2 * real.imag
        self.is_whole = real.dtype.kind in "iub"
        self.numbers = real if real.dtype == np.float32 else real.astype(np.float64)
        self.shape, self.size = stored.shape, stored.size
        self._samples: dict[Layout, Array] = {}

    @functools.cached_property
    def outline(self) -> Array:
        """The least, the greatest and the root mean square: no permutation changes them."""
        if not self.size:
            return np.zeros(3)
        least, greatest = self.numbers.min(), self.numbers.max()
        if not MASK_LEVELS[0] < least <= greatest <= _HUGE:
            self.numbers = _made_finite(self.numbers)
            least, greatest = self.numbers.min(), self.numbers.max()
        rms = min(math.sqrt(power(self.numbers) / self.size), _HUGE)
        return np.array([least, greatest, rms], np.float64)

    @functools.cached_property
    def peak(self) -> float:
        return float(np.abs(self.outline).max())

    @property
    def is_informative(self) -> bool:
        """Whether it varies enough that another tensor would not equal it by chance."""
        return bool(self.outline[1] - self.outline[0] > 0.01 * self.peak)

    @functools.cached_property
    def _sample(self) -> Array:
        return self.sample(Layout())

    @functools.cached_property
    def _spread(self) -> float:
        return max(float(self._sample.std()), 0.01 * float(self.outline[2]), 1e-30)

    def sample(self, layout: Layout) -> Array:
        if layout not in self._samples:
            self.outline  # noqa: B018 (it makes the numbers finite)
            self._samples[layout] = sample(self.numbers, layout).astype(np.float64)
        return self._samples[layout]

    def distance(self, other: Profile, layout: Layout) -> float:
        """The error against this tensor's own spread: 0 if equal, about 1.4 if unrelated."""
        if not self.size:
            return 0.0
        gap = self._sample - other.sample(layout)
        # The outlines tell what a sample of a sparse tensor misses.
        error = max(math.sqrt(gap @ gap / gap.size), abs(self.outline[2] - other.outline[2]))
        return float(error / self._spread)

    def scatter(self, other: Profile, layout: Layout) -> float:
        """A measure of the error that neither an offset nor a few outliers swamp."""
        gap = np.sort(self._sample - other.sample(layout))
        return float(np.abs(gap - gap[gap.size // 2]).sum()) if self.size else 0.0

    def nearest(self, other: Profile, layouts: Sequence[Layout]) -> tuple[float, Layout]:
        return min(((self.distance(other, x), x) for x in layouts), key=lambda found: found[0])

    def equal_layout(self, other: Profile, layouts: Sequence[Layout], rtol: float) -> Layout | None:
        """The layout in which `other` equals this tensor, as far as outline and sample show."""
        allowed = rtol * self.peak
        if np.abs(self.outline - other.outline).max() > allowed:
            return None
        passing = [
            layout
            for layout in layouts
            if np.abs(self._sample - other.sample(layout)).max(initial=0) <= allowed
        ]
        if len(passing) > 1 and self.size > _SAMPLE:
            return min(passing, key=lambda x: np.abs(self.numbers - x.apply(other.numbers)).max())
        return passing[0] if passing else None
