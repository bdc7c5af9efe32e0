"""What a layer's error does to the outputs, found by adding it to a run of one model alone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkit.comparison.align.pairs import cast, real_numbers
from nnkit.comparison.blame import LayerVerdict
from nnkit.comparison.comparer import Comparison
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.isolation import shifted
from nnkit.comparison.output_checks import OutputCheck
from nnkit.errors import NNKitError
from nnkit.ir import Array
from nnkit.ops import Kernel

# Layers cause the outputs' error if they give at least this part of what all layers give.
_MIN_SHARE = 0.1


class _Error(NamedTuple):
    """A layer's result on both sides, given equal inputs, as the host stores it."""

    value: str
    own: Array
    other: Array


class Substitution:
    """Adds layers' errors to a run of the host: the first model, unless only it is quantized."""

    def __init__(self, graphs: Sequence[GraphIndex], comparison: Comparison) -> None:
        self._number = int(
            graphs[0].quant_params.any_quantized and not graphs[1].quant_params.any_quantized
        )
        graph = self._graph = graphs[self._number].graph
        self._comparison = comparison
        self._kernels = [Kernel(graph, node) for node in graph.nodes]
        self._base = {value.name: value.data for value in graph.values if value.data is not None}
        self._base |= comparison.feeds[self._number]
        self._has_run = False
        self._errors = {
            verdict.name: error
            for verdict in comparison.layers.verdicts
            if (error := self._error(verdict))
        }

    def effect(self, layer: str) -> float:
        """How far the layer's error alone moves the outputs."""
        return self._effect([layer], self._comparison.outputs) if layer in self._errors else 0

    def causes(self) -> dict[str, str]:
        """The layers that cause the error of the outputs which differ, each with a sentence."""
        checks = [x for x in self._comparison.outputs if x.closeness.result == "different"]
        checks = checks if self._errors else []
        total = self._effect(layers := list(self._errors), checks) if checks else 0
        observed = max((check.closeness.observed for check in checks), default=0)
        if not total or total < _MIN_SHARE * observed:
            return {}
        singles, groups = self._bisect(layers, _MIN_SHARE * total, checks, total)
        if singles:
            return {name: _sentence(effect / total) for name, effect in singles.items()}
        sizes = {
            v.name: v.isolated.relative for v in self._comparison.layers.verdicts if v.isolated
        }
        # Each is too small to count alone. Those that only round are far smaller still.
        least = _MIN_SHARE * max(sizes[name] for group in groups for name in group)
        names = [name for group in groups for name in group if sizes[name] >= least]
        text = f"it is within its tolerance, but the errors of {len(names)} layers add up"
        return dict.fromkeys(names, text)

    def _bisect(
        self, layers: list[str], least: float, checks: Sequence[OutputCheck], effect: float
    ) -> tuple[dict[str, float], list[list[str]]]:
        """The layers that alone have an effect of `least`, and the smallest groups that have."""
        if len(layers) == 1:
            return {layers[0]: effect}, []
        singles: dict[str, float] = {}
        groups: list[list[str]] = []
        for half in layers[: len(layers) // 2], layers[len(layers) // 2 :]:
            if (effect := self._effect(half, checks)) >= least:
                found = self._bisect(half, least, checks, effect)
                singles, groups = singles | found[0], groups + found[1]
        return singles, groups if singles or groups else [layers]

    def _error(self, verdict: LayerVerdict) -> _Error | None:
        if not (verdict.evidence and verdict.isolated and verdict.isolated.largest):
            return None
        pair, first, second = verdict.evidence.isolated
        if self._number:
            return _Error(pair.second.name, second, pair.as_second(first, second.shape))
        return _Error(
            pair.first.name, cast(first, pair.first), cast(pair.as_first(second), pair.first)
        )

    def _effect(self, layers: Sequence[str], checks: Sequence[OutputCheck]) -> float:
        try:
            if not self._has_run:
                self._base |= self._run({}, everything=True)
                self._has_run = True
            changed = self._run({self._errors[x].value: self._errors[x] for x in layers})
        except NNKitError:
            return math.inf if self._has_run else 0
        return max((self._moved(check, changed) for check in checks), default=0)

    def _run(self, errors: Mapping[str, _Error], everything: bool = False) -> dict[str, Array]:
        """The tensors that the errors change. Only the nodes after those run."""
        changed: dict[str, Array] = {}
        for kernel in self._kernels:
            node = kernel.node
            if everything or not changed.keys().isdisjoint(node.present_inputs):
                operands = [x and changed.get(x, self._base.get(x)) for x in node.inputs]
                changed.update(zip(node.outputs, kernel(operands), strict=True))  # type: ignore[arg-type]
            for name in errors.keys() & set(node.outputs):
                _, own, other = errors[name]
                array = changed.get(name, self._base[name])
                if array.shape == own.shape:
                    moved = shifted(other, own, array, self._graph.value(name))
                    changed[name] = np.where(array == own, other, moved)
        return changed

    def _moved(self, check: OutputCheck, changed: Mapping[str, Array]) -> float:
        value, layout = check.pair.ends[self._number], check.pair.layout
        if value.name not in changed:
            return 0
        arrays = [real_numbers(x[value.name], value.quant) for x in (self._base, changed)]
        if arrays[0].shape != arrays[1].shape:
            return math.inf
        if self._number and layout:
            arrays = [layout.apply(array) for array in arrays]
        return check.closeness.distance(*arrays)


def _sentence(share: float) -> str:
    part = "the outputs' error" if not share < 0.95 else f"{share:.0%} of the outputs' error"
    return f"it is within its tolerance, but its error alone gives {part}"
