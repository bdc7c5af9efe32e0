"""Checking one pair of outputs of free runs, by the measure that suits how they were computed."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nnkit.comparison.align.pairs import Pair, Reading, real_numbers
from nnkit.comparison.closeness import Bounds, Closeness, answers, by_element, by_noise
from nnkit.comparison.graph_index import PASSING, GraphIndex
from nnkit.comparison.isolation import Side, SideRun
from nnkit.comparison.metrics import Tolerance, difference, finite_peak, gaps
from nnkit.comparison.rounding import FLOAT16_NOISE, FLOAT_NOISE, NOISE_RUNS, Noise
from nnkit.comparison.tolerances import FLOAT16_RTOL, FLOAT_RTOL, Arithmetic
from nnkit.errors import NNKitError
from nnkit.ir import Array
from nnkit.ops import OPS, Interpreter

# Over many layers, float16 may drift by this part of the largest element.
_FLOAT16_DRIFT = 0.05
_DRIFT_OF_16_BITS = 0.02

Measure = Literal["float32", "float16", "quantized", "drift"]
"""Drift is between sides that are quantized alike, and differ in how they round."""
_QUANTIZED = ("quantized", "drift")


@dataclass(frozen=True)
class OutputCheck:
    """One output on one input."""

    pair: Pair
    measure: Measure
    closeness: Closeness
    largest: float = 0
    """The largest absolute difference, in real numbers."""
    relative: float = 0
    """That as a part of the first side's largest magnitude, or in steps."""
    is_classifier: bool = False
    """Whether it has one vector of class scores for each item of a batch."""
    answers: int = 0
    """For class scores and labels: how many items or positions it has."""
    changed: int = 0
    """For how many of those the second side names another class."""
    tied: int = 0
    """How many of those changes are between classes that one step of rounding could swap."""

    @property
    def is_quantized(self) -> bool:
        return self.measure in _QUANTIZED


class OutputChecker:
    def __init__(
        self, sides: tuple[Side, Side], graphs: tuple[GraphIndex, GraphIndex], tolerance: Tolerance
    ) -> None:
        self._sides, self._graphs, self._tolerance = sides, graphs, tolerance
        self._arithmetic = functools.cache(self._arithmetic_of)
        self._runs: tuple[SideRun, ...] = ()
        self._noisy: dict[tuple[int, float, int], Mapping[str, Array] | None] = {}

    def start(self, first: SideRun, second: SideRun) -> None:
        """The next checks are of these runs."""
        self._runs, self._noisy = (first, second), {}

    def check(self, reading: Reading, is_decided: bool) -> OutputCheck:
        pair, (first, second) = reading.pair, reading.reals()
        ours, theirs = self._arithmetic(pair.first.name, pair.second.name)
        measure = _measure_of(ours, theirs)
        ends = list(zip(self._graphs, pair.ends, strict=True))
        params = [side.quant_params.of(value.name) for side, value in ends]
        step = max(side.quant_params.step(value.name) for side, value in ends)
        if measure in _QUANTIZED:
            ranges = [quant.real_range for quant in params if quant and np.isfinite(step)]
            span = min((high - low for low, high in ranges), default=0)
            steps = self._tolerance.steps or (1 if measure == "drift" else 0)
            slack = 1.001 * steps * step if ranges else 0
            rtol = self._tolerance.rtol
            if rtol is None and measure == "drift" and ours.has_16_bits and theirs.has_16_bits:
                rtol = _DRIFT_OF_16_BITS
            closeness = by_noise(first, second, span, slack, rtol)
        else:
            bounds = self._bounds(pair, first, measure == "float16")
            changes = self._changes(pair, first, bounds.noise)
            closeness = by_element(first, second, bounds, changes, is_decided)
        error = difference(first, second, step if pair.first.quant else None)
        is_near = error.largest <= _FLOAT16_DRIFT * error.peak and self._tolerance.rtol is None
        if measure == "float16" and closeness.result == "different" and is_near:
            closeness = replace(closeness, result="inconclusive")
        is_classifier = answers(first) is not None
        has_tokens = first.ndim == 3 and self._holds_scores(pair.first.name)
        counts = _answers(first, second, step, has_tokens)
        return OutputCheck(
            pair, measure, closeness, error.largest, error.relative, is_classifier, *counts
        )

    def _arithmetic_of(self, name: str, other: str) -> tuple[Arithmetic, ...]:
        return tuple(
            Arithmetic.of(graph, output, side.backend.stores_float16, side.backend.may_quantize)
            for graph, output, side in zip(self._graphs, (name, other), self._sides, strict=True)
        )

    def _holds_scores(self, name: str) -> bool:
        """Whether a dense layer or a Softmax makes it, and so a vector for each position."""
        side = self._graphs[0]
        last = side.producer.get(side.lineage(name, ("affine", *PASSING))[-1])
        return bool(last and (OPS[last.op].family == "dense" or last.op.endswith("Softmax")))

    def _bounds(self, pair: Pair, first: Array, is_float16: bool) -> Bounds:
        rtol, atol = self._tolerance.rtol, self._tolerance.atol
        usual, noise = (FLOAT16_RTOL, FLOAT16_NOISE) if is_float16 else (FLOAT_RTOL, FLOAT_NOISE)
        # Runtimes get the tails of an activation right only to 1e-7. Other tiny outputs are exact.
        side = self._graphs[0]
        last = side.producer.get(side.lineage(pair.first.name)[-1])
        is_tail = last and OPS[last.op].family == "activation"
        if atol == Tolerance.atol and not (is_tail or is_float16):
            atol = min(atol, usual * finite_peak(first))
        return Bounds(usual if rtol is None else rtol, atol, noise, is_default=rtol is None)

    def _changes(self, pair: Pair, first: Array, noise: float) -> Iterator[Array]:
        """How far noise moves each element. Either model may be the ill-conditioned one."""
        assert pair.layout
        for seed in range(NOISE_RUNS):
            for number in (0,) if self._graphs[0] is self._graphs[1] else (0, 1):
                runs = self._run(number, 0, 0), self._run(number, noise, seed)
                if runs[0] is None or runs[1] is None:
                    continue
                value = pair.ends[number]
                base, noisy = (real_numbers(run[value.name], value.quant) for run in runs if run)
                if base.shape != noisy.shape:
                    yield np.full(first.shape, np.inf)
                elif not number and base.shape == first.shape:
                    yield gaps(base, noisy)
                elif number and pair.fits(first, base):
                    yield pair.layout.apply(gaps(base, noisy))

    def _run(self, number: int, size: float, seed: int) -> Mapping[str, Array] | None:
        side, run = self._graphs[number], self._runs[number]
        if not size and (known := run.reference_outputs) is not None:
            return known
        if (key := (number, size, seed)) not in self._noisy:
            noise = Noise(side, size, 2 * seed + number) if size else None
            given = {name: noise.added(x) if noise else x for name, x in run.feeds.items()}
            if noise and size == FLOAT16_NOISE:  # a rounded weight is off alike at every pixel
                weights = (v for v in side.graph.values if v.data is not None and v.rank > 1)
                given |= {v.name: noise.added(v.data) for v in weights if v.data is not None}
            try:
                self._noisy[key] = Interpreter(side.graph).run(given, visit=noise)
            except NNKitError:
                self._noisy[key] = None
        return self._noisy[key]


def _measure_of(a: Arithmetic, b: Arithmetic) -> Measure:
    if a.rounds or b.rounds or a.weight_steps != b.weight_steps:
        return "drift" if a.is_quantized_like(b) else "quantized"
    is_float16 = a.in_float16 or b.in_float16 or a.float16_weights != b.float16_weights
    return "float16" if is_float16 else "float32"


def _answers(first: Array, second: Array, step: float, has_tokens: bool) -> tuple[int, int, int]:
    if first.dtype.kind in "iub":
        return first.size, int(np.count_nonzero(first != second)), 0
    if has_tokens and first.size and answers(first) is None:
        first, second = (x.reshape(-1, x.shape[-1]) for x in (first, second))
    ours, theirs = answers(first), answers(second)
    if ours is None or theirs is None:
        return 0, 0, 0
    scores, items = first.reshape(len(ours), -1), np.arange(len(ours))
    with np.errstate(invalid="ignore"):
        is_tied = scores[items, ours] - scores[items, theirs] <= 2.001 * step
    return len(ours), int((ours != theirs).sum()), int(((ours != theirs) & is_tied).sum())
