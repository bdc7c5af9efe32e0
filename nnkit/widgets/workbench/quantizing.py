"""`nnkit.quantize` as a step of the workbench, on the workbench's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnkit.data.datasets import Dataset
from nnkit.ir import Graph, Module
from nnkit.model import Model
from nnkit.passes.base import ModulePass
from nnkit.quantization.recipe import FLOAT, WEIGHTS_ONLY
from nnkit.quantizing import QuantizedModel, quantize

_WITH_INPUTS = """Quantize, calibrating on the workbench's inputs. `precision` is int8, int16, {}.

`min_agreement` or `max_error` keeps as few layers as that takes in the precision `wider`."""
_WITHOUT_INPUTS = """Quantize the weights. `precision` is one of {}.

For int8 or int16, open the workbench with real `inputs` to calibrate on."""


class QuantizePass(ModulePass):
    def __init__(self, inputs: Dataset | None, preprocess: Mapping[str, Any] | None) -> None:
        self.inputs, self.preprocess = inputs, preprocess

        def function(
            graph: Graph,
            *,
            precision: str = "int8_weights" if inputs is None else "int8",
            io: bool = False,
            min_agreement: float | None = None,
            max_error: float | None = None,
            wider: str = FLOAT,
        ) -> Graph:
            options: dict[str, Any] = {"precision": precision, "io": io, "wider": wider}
            options |= {"min_agreement": min_agreement, "max_error": max_error}
            model = Model(Module.of(graph.copy()))
            return quantize(model, inputs, preprocess=preprocess, **options).graph

        doc = _WITHOUT_INPUTS if inputs is None else _WITH_INPUTS
        function.__name__, function.__doc__ = "quantize", doc.format(", ".join(WEIGHTS_ONLY))
        super().__init__(function)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._plain is not self:
            return super().__reduce__()
        return type(self), (self.inputs, self.preprocess)

    def quantized(self, model: Model) -> QuantizedModel:
        return quantize(model, self.inputs, preprocess=self.preprocess, **self.options)

    def applied_to(self, module: Module) -> Module:
        return self.quantized(Model(module)).module
