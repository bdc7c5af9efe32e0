"""Comparing the layers on a further input of one shape, for little more than an isolated run.

Aligning the layers and judging them take many times as long, and most of what they find holds for
other inputs too. So a layer is judged again only if its error is beyond its allowance, or is its
largest so far.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.comparison.align.alignment import Alignment
from nnkit.comparison.align.outputs import is_numeric
from nnkit.comparison.align.pairs import Pair, Reading, stored_alike
from nnkit.comparison.blame import LayerVerdict, is_whole, measure
from nnkit.comparison.isolation import Run, free_reading, isolate
from nnkit.comparison.layerwise import LayerComparer, Layers, Screened
from nnkit.comparison.metrics import MASK_LEVELS, Tolerance, power
from nnkit.errors import NNKitError
from nnkit.ir import Array


class _Error(NamedTuple):
    largest: float
    peak: float
    scale: float
    noise: float
    """Its power over the tensor's."""

    @property
    def relative(self) -> float:
        return self.largest / (self.scale or 1)


_NONE = _Error(0, 0, 1, 0)
_MODERATE = 1e12
"""Up to this, the sum of a tensor's squares fits float32."""


class _Probe(NamedTuple):
    """One pair of tensors: its layer's row, and its allowance."""

    row: int
    pair: Pair
    fixed: float
    of_peak: float


class Screen:
    """What the inputs of one shape have shown. With `second_leads`, the first side is run again."""

    def __init__(
        self, comparer: LayerComparer, ours: Run, tolerance: Tolerance, second_leads: bool
    ) -> None:
        self._flat = [name for name, array in ours.tensors.items() if _is_flat(array)]
        self._comparer, self._tolerance, self._second_leads = comparer, tolerance, second_leads
        self._records: dict[int, float] = {}
        """By row, the largest relative error that was judged."""
        self.culprits: set[str] = set()

    def accept(self, alignment: Alignment, layers: Layers) -> None:
        """Learn from an input that was compared in full."""
        self.alignment = replace(alignment, isolated={})
        bare = [LayerVerdict(x.name, x.layer, x.status, x.note) for x in layers.verdicts]
        self._layers = Layers(bare, layers.unmatched, findings=layers.findings)
        self.culprits.update(layers.culprits)
        rows = {id(verdict.layer): row for row, verdict in enumerate(layers.verdicts)}
        self._probes: dict[tuple[str, str], _Probe] = {}
        for verdict in layers.by_reading:
            if verdict.evidence and verdict.tolerances and (error := verdict.isolated):
                reading, tolerances = verdict.evidence.isolated, verdict.tolerances
                fixed, at_one = (
                    tolerances.allowance(self._tolerance, replace(error, peak=x), is_whole(reading))
                    for x in (0, 1)
                )
                row = rows[id(verdict.layer)]
                self._probes[_key(reading.pair)] = _Probe(row, reading.pair, fixed, at_one - fixed)
                self._records[row] = max(self._records.get(row, 0), error.relative)
        self._is_complete = len(self._probes) == len(layers.by_reading)

    def still_fits(self, tensors: Mapping[str, Array]) -> bool:
        """A tensor that was constant lined up with anything, and its weights went unchecked."""
        return all(_is_flat(tensors[name]) for name in self._flat if name in tensors)

    def passed(self, ours: Run, theirs: Run) -> Layers | None:
        """The layers' errors. None if there is a new culprit, or the alignment does not hold."""
        if not self._is_complete:
            return None
        if same := self._identical((ours, theirs)):
            return self._layers._replace(screened=same)
        # After a culprit, the second side's tensors are nothing like those of the first.
        second_leads = self._second_leads and not self.culprits
        try:
            isolation = isolate(ours, theirs, self.alignment, second_leads)
        except NNKitError:
            return None
        readings = {_key(x.pair): x for x in isolation.readings if x.fits}
        if readings.keys() != self._probes.keys():
            return None
        verdicts, doubted = list(self._layers.verdicts), set[int]()
        worst: dict[int, tuple[_Error, Pair]] = {}
        for key, (row, pair, fixed, of_peak) in self._probes.items():
            error = _error(readings[key])
            is_off = error.largest > fixed + of_peak * error.peak
            if (is_off and verdicts[row].name not in self.culprits) or (
                error.relative > self._records[row]
            ):
                doubted.add(row)
                self._records[row] = max(self._records[row], error.relative)
            if row not in worst or error.relative > worst[row][0].relative:
                worst[row] = error, pair
        runs, layers = (ours, theirs), [verdicts[row].layer for row in sorted(doubted)]
        judged = self._comparer.judged(layers, runs, self.alignment.inputs, isolation)
        for row, verdict in zip(sorted(doubted), judged, strict=True):
            if verdict.status == "culprit" and verdict.name not in self.culprits:
                return None
            verdicts[row] = verdict
        screened = {}
        for row in worst.keys() - doubted:
            error, pair = worst[row]
            free = free_reading(pair, runs)
            accumulated = _error(free, with_noise=False).relative if free else math.nan
            screened[row] = Screened(error.relative, error.noise, accumulated, free)
        return self._layers._replace(verdicts=verdicts, screened=screened)

    def _identical(self, runs: tuple[Run, Run]) -> dict[int, Screened] | None:
        """If the free runs' tensors are all the same, isolating would only repeat them."""
        found = {}
        for row, pair, *_ in reversed(self._probes.values()):  # the last ones differ soonest
            if not (free := free_reading(pair, runs)) or _error(free, with_noise=False).largest:
                return None
            found[row] = Screened(0, 0, 0, free)
        return found


def _key(pair: Pair) -> tuple[str, str]:
    return pair.first.name, pair.second.name


def _error(reading: Reading, with_noise: bool = True) -> _Error:
    """What `measure` gives, in fewer passes for moderate floats and for identical tensors."""
    pair, first, second = reading
    are_alike = is_whole(reading) and stored_alike(pair.first.quant, pair.second.quant)
    if are_alike and np.array_equal(first, pair.as_first(second)):
        return _NONE
    x, y = reading.reals()
    if x.dtype == y.dtype == np.float32 and x.size:
        with np.errstate(all="ignore"):
            gap = x - y
        if not (largest := max(float(gap.max()), -float(gap.min()))):
            return _NONE
        least = float(x.min())
        peak, quant = max(float(x.max()), -least), pair.first.quant
        if least > MASK_LEVELS[0] and largest < _MODERATE and 1 / _MODERATE < peak < _MODERATE:
            noise = power(gap) / power(x) if with_noise else math.nan
            return _Error(largest, peak, float(quant.scale.max()) if quant else peak, noise)
    error = measure(reading)
    return _Error(error.largest, error.peak, error.scale, error.noise)


def _is_flat(array: Array) -> bool:
    """Also if it holds a NaN."""
    return is_numeric(array) and not (array.size and array.real.min() < array.real.max())
