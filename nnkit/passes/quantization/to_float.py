"""From a quantized model to a float one.

x:int8 ─ Conv:int8 ─> y:int8      becomes      x ─ Dequantize ─ Conv ─ Clip ─ Quantize ─> y
"""

from __future__ import annotations

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value, subgraphs_of
from nnkit.ops import OPS
from nnkit.ops.base import data_ports
from nnkit.ops.quantized.parameters import only_chooses
from nnkit.passes.base import Pass
from nnkit.passes.folding import fold
from nnkit.passes.quantization.from_qdq import qdq_to_quantized
from nnkit.passes.recognition.activations import merge_clamps
from nnkit.rewrite import NoMatch, Patch, Rebuild, apply_rules, rule, with_subgraphs


@Pass
def dequantize(graph: Graph, *, io: bool = False) -> Graph:
    """Compute in float32 what is quantized, and widen all stored weights.

    Nothing is rounded any more, so results change. A Clip takes the place of saturation, which
    converters use as an activation. Inputs and outputs stay integers, unless `io` is True.
    """
    return _dequantized(qdq_to_quantized(graph), io)


def _dequantized(graph: Graph, io: bool = False) -> Graph:
    graph = _Dequantizer(with_subgraphs(graph, _dequantized), io).run()
    apply_rules(graph, [_widen_weights, merge_clamps])
    return graph


@rule("Cast", "DequantizeLinear")
def _widen_weights(patch: Patch, node: Node) -> list[Value] | NoMatch:
    return fold(patch, node, max_growth=np.inf, unpack_weights=True)


class _Dequantizer:
    def __init__(self, old: Graph, io: bool) -> None:
        self.old = old
        inputs = {value.name: value.type.real for value in old.own_inputs} if io else {}
        self.new = Rebuild(old, "dequantize", inputs)
        floats = {value.name for value in old.own_outputs} if io else set()
        self.stay_integers = {n for n in old.outputs if old.value(n).quant and n not in floats}
        # The other form of each quantized tensor, besides the one that bears its name.
        self.reals: dict[str, Value] = {}
        self.integers: dict[str, Value] = {}

    def run(self) -> Graph:
        for node in self.old.nodes:
            if not self.old.is_quantized(node):
                self.new.keep(node, [x and self.new[x.name] for x in self.old.inputs_of(node)])
            elif self.needs_integers(node):
                self.compute_on_integers(node)
            else:
                self.compute_on_reals(node)
        return self.new.finish()

    def needs_integers(self, node: Node) -> bool:
        if OPS[node.op].family == "recurrent":  # its gates have parameters of their own
            return bool(self.old.value(node.present_inputs[0]).quant)
        return node.op in ("Reinterpret", "Opaque") or bool(subgraphs_of(node))

    def compute_on_integers(self, node: Node) -> None:
        operands = [value and self.stored(node, value) for value in self.old.inputs_of(node)]
        olds = self.old.outputs_of(node)
        floats = [
            v
            for v in olds
            if v.quant and v.name in self.old.outputs and v.name not in self.stay_integers
        ]
        names = [None if old in floats else old.name for old in olds]
        results = self.new.add(node, node.op, operands, node.attrs, [v.quant for v in olds], names)
        for old, result in zip(olds, results, strict=True):
            if old in floats:
                self.new.add(node, "Dequantize", [result], {}, names=[old.name])

    def compute_on_reals(self, node: Node) -> None:
        operands, olds = self.old.inputs_of(node), self.old.outputs_of(node)
        reals = [value and self.real(node, value) for value in operands]
        sources = {v.quant for port in data_ports(node) if (v := operands[port])}
        keeps_range = only_chooses(node) or node.op in ("Pad", "AveragePool")
        clamped = [old.quant and not (keeps_range and sources == {old.quant}) for old in olds]
        if node.op in ("Quantize", "Dequantize"):
            results = [value for value in reals if value]
        else:
            attrs = {k: v for k, v in node.attrs.items() if k not in ("rounding", "dynamic_range")}
            names = [
                None if clamps else self.float_name(old)
                for old, clamps in zip(olds, clamped, strict=True)
            ]
            results = self.new.add(node, node.op, reals, attrs, names=names)
        for old, result, clamps in zip(olds, results, clamped, strict=True):
            if old.name in self.stay_integers:
                self.new.add(node, "Quantize", [result], {}, [old.quant], [old.name])
            elif old.quant and clamps:
                self.clamp(node, result, old.quant, old.name)
            else:
                self.new.alias(node, old.name, result)

    def float_name(self, old: Value) -> str | None:
        return None if old.name in self.stay_integers else old.name

    def clamp(self, node: Node, x: Value, quant: Quantization, name: str) -> None:
        if quant.axis is None:
            low, high = quant.dequantize(np.array(quant.limits, quant.dtype))
            self.new.add(node, "Clip", [x, low, high], {}, names=[name])
        else:
            [stored] = self.new.add(node, "Quantize", [x], {}, [quant])
            self.new.add(node, "Dequantize", [stored], {}, names=[name])

    def real(self, node: Node, old: Value) -> Value:
        if old.name not in self.reals:
            if old.quant and old.data is not None:
                value = self.new.constant(old.name, old.quant.dequantize(old.data))
            elif (value := self.new[old.name]).quant:
                [value] = self.new.add(node, "Dequantize", [value], {})
            self.reals[old.name] = value
        return self.reals[old.name]

    def stored(self, node: Node, old: Value) -> Value:
        if old.name not in self.integers:
            if (value := self.new[old.name]).quant != old.quant:
                [value] = self.new.add(node, "Quantize", [value], {}, [old.quant])
            self.integers[old.name] = value
        return self.integers[old.name]
