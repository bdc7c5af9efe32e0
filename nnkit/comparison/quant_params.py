"""The quantization parameters of a graph's values, from their types or from Q/DQ ops."""

from __future__ import annotations

import functools
from collections.abc import Container

import numpy as np

from nnkit.comparison.metrics import mostly_shared
from nnkit.ir import Array, Graph, Node, Quantization
from nnkit.ops import OPS, Kernel
from nnkit.ops.base import data_ports
from nnkit.ops.quantized.parameters import only_chooses, quantizes, stated_quantization


class QuantParams:
    """A dequantized float has the parameters of its integers, as it holds the same numbers."""

    def __init__(self, graph: Graph, live: Container[str]) -> None:
        self._graph, self._live = graph, live
        self._folded: dict[str, Array | None] = {}
        self._quants = {value.name: value.quant for value in graph.values if value.quant}
        self._float16 = {value.name for value in graph.values if value.dtype == np.float16}
        for node in graph.nodes:
            self._add(node)
        self.any_quantized = bool(self._quants) or any(map(quantizes, graph.nodes))
        self.any_float16 = bool(self._float16)

    @functools.cached_property
    def live_keys(self) -> set[object]:
        return {self.key(name) for name in self._quants if name in self._live}

    def key(self, name: str) -> object:
        """Equal for the same real numbers in int8 and in uint8. None if it is not quantized."""
        if (quant := self._quants.get(name)) is None:
            return None
        return f"{quant.scale.max():.6g}", int(quant.zero_point.max()) - quant.limits[0]

    def are_like(self, other: QuantParams) -> bool:
        """Whether most of the parameters of either model's activations are the other's too."""
        return mostly_shared(self.live_keys, other.live_keys)

    def of(self, name: str) -> Quantization | None:
        return self._quants.get(name)

    def stored(self, name: str) -> Quantization | None:
        """The parameters by which the value's integers stand for real numbers."""
        return self._quants.get(name) if self._graph.value(name).dtype.kind in "iu" else None

    def step(self, name: str) -> float:
        """The largest step between neighbouring numbers; 0 if it is not quantized."""
        return float(quant.scale.max()) if (quant := self._quants.get(name)) else 0.0

    def is_float16(self, name: str) -> bool:
        """Whether it is float16, or a constant that was stored so."""
        return name in self._float16

    def constant(self, name: str | None) -> Array | None:
        """The elements of a value that no input bears on, as they are stored."""
        if name is None or name in self._live:
            return None
        if (known := self._graph.value(name).known) is not None:
            return known
        if name not in self._folded:
            self._folded[name] = None
            if (node := self._graph.producer(name)) and OPS[node.op].folds:
                arrays = list(map(self.constant, node.inputs))
                if sum(array is not None for array in arrays) == len(node.present_inputs):
                    results = Kernel(self._graph, node)(arrays)
                    self._folded.update(zip(node.outputs, results, strict=True))
        return self._folded[name]

    def _add(self, node: Node) -> None:
        if not node.present_inputs:
            return
        op, x, y = OPS[node.op], node.present_inputs[0], node.outputs[0]
        for port in op.input_scale_ports:
            if quant := stated_quantization(self._graph, node, port, self.constant):
                self._quants.setdefault(str(node.inputs[port]), quant)
                if op.converts:
                    self._quants[y] = quant
        if quant := stated_quantization(self._graph, node, None, self.constant):
            self._quants[y] = quant
        if quant := self._passed_on(node):
            for name in node.outputs:
                self._quants.setdefault(name, quant)
        if x in self._float16 and y not in self._live:
            self._float16.add(y)

    def _passed_on(self, node: Node) -> Quantization | None:
        """The operands' parameters, if the outputs hold only their numbers."""
        found = {self.of(str(node.inputs[port])) for port in data_ports(node)}
        if len(found) != 1 or (quant := found.pop()) is None:
            return None
        if node.op == "Dequantize":
            return quant
        keeps_numbers = OPS[node.op].moves_data or only_chooses(node)
        return quant if keeps_numbers and quant.axis is None else None
