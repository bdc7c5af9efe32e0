"""Quantizing one model on one set of samples, by any recipe, and searching for the recipe."""

from __future__ import annotations

import functools
from typing import NamedTuple

from nnkit.errors import InputError
from nnkit.ir import Graph
from nnkit.quantization.calibration import Calibration, calibrated
from nnkit.quantization.preparation import prepared, unpacked
from nnkit.quantization.quality import (
    Goal,
    Metric,
    Outputs,
    Quality,
    margins_of,
    measured,
    real_results,
    scores_of,
)
from nnkit.quantization.recipe import BITS, FLOAT, WEIGHTS_ONLY, Recipe
from nnkit.quantization.samples import Samples
from nnkit.quantization.sensitivity import Cost, costs_of, widenings
from nnkit.quantization.weights import quantized_weights

_MAX_ATTEMPTS = 6


class Attempt(NamedTuple):
    recipe: Recipe
    graph: Graph
    calibration: Calibration | None
    quality: Quality | None


class Quantizer:
    def __init__(
        self, source: Graph, samples: Samples | None, metric: Metric | None = None
    ) -> None:
        self.source, self.samples, self._metric = source, samples, metric

    @functools.cached_property
    def prepared(self) -> Graph:
        return prepared(self.source)

    @functools.cached_property
    def _exact(self) -> list[Outputs]:
        """For the held-out inputs first."""
        assert self.samples
        others = self.samples.calibrating if scores_of(self.source) else ()
        return [*real_results(self.source, [*self.samples.held_out, *others])]

    def attempt(self, recipe: Recipe) -> Attempt:
        recipe.check_names(self.source)
        calibration = None
        if not recipe.needs_inputs:
            graph = unpacked(self.source)
        elif self.samples:
            calibration = calibrated(self.prepared, recipe, self.samples.calibrating)
            graph = calibration.graph
        else:
            raise InputError(
                f"activations in {' or '.join(BITS)} need inputs to calibrate on, such as 100 real "
                f"ones; without any, choose a precision of {', '.join(WEIGHTS_ONLY)}"
            )
        graph = quantized_weights(graph, recipe.weights_only_for)
        return Attempt(recipe, graph, calibration, self._quality(graph))

    def _quality(self, graph: Graph) -> Quality | None:
        if not self.samples:
            return None
        found = real_results(graph, self.samples.held_out)
        return measured(self._exact[: len(found)], found, margins_of(self._exact), self._metric)

    def costs(self, attempt: Attempt) -> list[Cost]:
        if not (attempt.calibration and self.samples):
            raise InputError(f"the layers' costs are measured for {' and '.join(BITS)}")
        return costs_of(attempt.calibration, self.samples.held_out)

    def reaching(self, recipe: Recipe, goal: Goal, wider: str) -> Attempt:
        """With the fewest layers in the precision `wider` that were found to meet the goal."""
        if goal.min_agreement is not None and not scores_of(self.source):
            raise InputError(f"{self.source.name} is no classifier; give max_error or min_metric")
        first = self.attempt(recipe)
        assert first.quality
        if (excess := goal.excess(first.quality)) <= 1:
            return first
        costs = self.costs(first)
        assert first.calibration
        options = [
            ({x: wider for x in sorted(layers) if x not in recipe.layers}, left)
            for layers, left in widenings(first.calibration, costs, wider == FLOAT)
        ]
        # The answer lies between an option that has failed and one that has not.
        failed, passed, best, share = -1, len(options), None, excess**-2
        for number in range(_MAX_ATTEMPTS * 4):
            if passed - failed < 2 or (best and number >= _MAX_ATTEMPTS):
                break
            index = next((i for i, (_, left) in enumerate(options) if left <= share), len(options))
            index = min(max(index, failed + 1 + number // _MAX_ATTEMPTS), passed - 1)
            tried = self.attempt(recipe.with_layers(options[index][0]))
            assert tried.quality
            if (excess := goal.excess(tried.quality)) <= 1:
                passed, best = index, tried
                if excess > 0.9:
                    break
            else:
                failed = index
            share = options[index][1] / max(excess, 0.7) ** 2
        if best is None:
            raise InputError(
                f"{self.source.name} does not reach that goal with layers in {wider}; "
                + ("lower it" if wider == FLOAT else 'try wider="float32"')
            )
        return best
