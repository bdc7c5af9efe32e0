"""The quantization widget without its view: one model, quantized by one recipe after another."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nnkit.data.datasets import Dataset
from nnkit.errors import InputError
from nnkit.ir import Node
from nnkit.model import Model
from nnkit.quantization.calibration import Calibration
from nnkit.quantization.placement import readers_of
from nnkit.quantization.recipe import BITS, FLOAT, Recipe
from nnkit.quantization.report import cost_table
from nnkit.quantization.sensitivity import layer_of
from nnkit.quantizing import QuantizedModel, model_of, quantizer_for
from nnkit.widgets.workbench.fields import literal
from nnkit.widgets.workbench.variables import Variables

# Each holds a copy of the weights. These let a click be taken back at once.
_KEPT_TRIALS = 4


class Trial(NamedTuple):
    model: QuantizedModel
    calibration: Calibration


class QuantizationSession:
    """A change is quantized first, so one that is refused leaves everything as it was."""

    def __init__(
        self,
        source: Model,
        inputs: Dataset,
        recipe: Recipe,
        preprocess: Mapping[str, Any] | None = None,
        held_out: Dataset | None = None,
    ) -> None:
        if recipe.precision not in BITS:
            raise InputError(
                f"layers are explored in {' or '.join(BITS)}; use nnkit.quantize for "
                f"{recipe.precision}"
            )
        self.source, self.recipe = source, recipe
        self._inputs, self._preprocess, self._held_out = inputs, dict(preprocess or {}), held_out
        self._quantizer = quantizer_for(source, inputs, preprocess, held_out)
        recipe.check_names(source.graph)
        self._trial = functools.lru_cache(_KEPT_TRIALS)(self._quantized)

        plain = self._quantizer.attempt(replace(recipe, layers={}))
        assert plain.calibration
        self.plain = Trial(
            model_of(source, self._quantizer, plain, plain.recipe), plain.calibration
        )
        """With no layer kept wider."""
        self.costs = cost_table(self._quantizer.costs(plain))
        self.trial = self._trial(tuple(recipe.layers.items()))
        self.unscaled = {x.name for x in self._quantizer.prepared.values}
        """The tensors that equalization leaves as they are. It renames those that it scales."""

        nodes = plain.calibration.placement.graph.nodes
        self.layers = {x.name: layer_of(node) for node in nodes for x in node.sources}
        """For each source layer, the one that it is quantized as: a folded one has no own grid."""
        self.layers |= {layer_of(node): layer_of(node) for node in nodes}

    def _quantized(self, layers: tuple[tuple[str, str], ...]) -> Trial:
        if not layers:
            return self.plain
        attempt = self._quantizer.attempt(recipe := replace(self.recipe, layers=dict(layers)))
        assert attempt.calibration
        return Trial(model_of(self.source, self._quantizer, attempt, recipe), attempt.calibration)

    @property
    def precisions(self) -> list[str]:
        """The model's own, and the wider ones."""
        return [*(x for x, bits in BITS.items() if bits >= BITS[self.recipe.precision]), FLOAT]

    def precision_of(self, layer: str, recipe: Recipe | None = None) -> str:
        """The model's own, unless all of its nodes have one other."""
        recipe = recipe or self.recipe
        found = {recipe.precision_of(node) for node in nodes_of(self.plain.calibration, layer)}
        return found.pop() if len(found) == 1 else recipe.precision

    def keep(self, layers: Iterable[str], precision: str) -> None:
        recipe = self.recipe
        for layer in layers:
            recipe = replace(recipe, layers={k: x for k, x in recipe.layers.items() if k != layer})
            # An entry for its module may apply to it.
            if self.precision_of(layer, recipe) != precision:
                recipe = recipe.with_layers({layer: precision})
        self._become(recipe)

    def narrow_readers(self, layer: str) -> list[str]:
        """The layers that round a wider layer's output all the same, as they read it."""
        precision, placement = self.precision_of(layer), self.plain.calibration.placement
        outputs = [y for node in nodes_of(self.plain.calibration, layer) for y in node.outputs]
        readers = [node for y in outputs for node in readers_of(placement.graph, y)]
        fused = [x.outputs[0] for x in readers if placement.is_fused(x.present_inputs[0])]
        readers += [node for y in fused for node in readers_of(placement.graph, y)]
        now, wanted = self.trial.calibration, BITS.get(precision, 32)
        return [
            name
            for name in dict.fromkeys(map(layer_of, readers))
            if any(now.placement.bits.get(x.id, 32) < wanted for x in nodes_of(now, name))
            if name != layer
        ]

    def set_layers(self, layers: Mapping[str, str]) -> None:
        recipe = replace(self.recipe, layers=layers)
        recipe.check_names(self.source.graph)
        self._become(recipe)

    def _become(self, recipe: Recipe) -> None:
        self.trial, self.recipe = self._trial(tuple(recipe.layers.items())), recipe

    @property
    def code(self) -> str:
        recipe = self.recipe
        entries = "".join(f"    {literal(k)}: {literal(v)},\n" for k, v in recipe.layers.items())
        variables = Variables("small", "layers")
        words = [variables.source(self.source), variables.argument(self._inputs, "inputs")]
        words += [f"precision={literal(recipe.precision)}", *["io=True"] * recipe.io]
        if given := self._preprocess:
            words.append(f"preprocess={literal(given) or variables.argument(given, 'preprocess')}")
        if self._held_out is not None:
            words.append(f"held_out={variables.argument(self._held_out, 'held_out')}")
        lines = variables.preamble()
        if entries:
            words.append('recipe={"layers": layers}')
            lines.append(f"layers = {{\n{entries}}}")
        return "\n".join(
            ["import nnkit\n", *lines, f"small = nnkit.quantize({', '.join(words)})\n"]
        )


def nodes_of(calibration: Calibration, layer: str) -> list[Node]:
    return [node for node in calibration.placement.graph.nodes if layer_of(node) == layer]
