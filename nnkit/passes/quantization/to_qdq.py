"""From quantized types to ONNX's Q/DQ ops.

x:int8 ─ Conv:int8 ─ Relu:int8 ─> y      becomes      x ─ DQ ─ Conv ─ Relu ─ Q ─> y
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value, nested_nodes, subgraphs_of
from nnkit.ops import OPS, op_of
from nnkit.ops.inference import inherited_quantization
from nnkit.ops.math.logic import Comparison
from nnkit.ops.quantized.kernels import INTEGER_KERNELS
from nnkit.ops.quantized.parameters import only_chooses
from nnkit.passes.base import Pass
from nnkit.rewrite import Rebuild, with_subgraphs


@Pass
def quantized_to_qdq(graph: Graph) -> Graph:
    """Turn quantized ops into float ops between DequantizeLinear and QuantizeLinear.

    Each quantized tensor keeps its name and its integers, inputs and outputs too. An op may
    then round otherwise, by a step. An op whose arithmetic Q/DQ cannot state stays quantized:
    dynamic range, integer recurrent layers, comparisons of fine steps and opaque ops.
    """
    if not _has_quantized(graph):
        return graph.copy()
    return _Spelling(with_subgraphs(graph, quantized_to_qdq)).run()


def _has_quantized(graph: Graph) -> bool:
    graphs = [graph, *(inner for node in nested_nodes(graph) for inner in subgraphs_of(node))]
    return any(value.quant for each in graphs for value in each.values)


def why_not_qdq(graph: Graph, node: Node) -> str | None:
    """Why a quantized node has no form in Q/DQ ops, if it has none."""
    operands = [value for value in graph.inputs_of(node) if value]
    if node.op == "Opaque":
        return "it is opaque"
    if op_of(node).quantizes_dynamically:
        return "it quantizes its input at run time"
    if OPS[node.op].family == "recurrent" and node.op in INTEGER_KERNELS:
        return "it rounds within each time step"
    if node.op == "ReduceProd":
        return "it rounds after each factor"
    if node.op in ("Log", "Rsqrt") and operands[0].dtype == np.int16:
        return "it interpolates in a table, far from the true function near 0"
    is_litert_s = node.attrs.get("arithmetic") == "litert" and node.attrs["mode"] == "linear"
    if is_litert_s and operands[0].dtype == np.int16:
        return "it interpolates with weights of 10 bits"
    if issubclass(OPS[node.op], Comparison):
        quants = {value.quant for value in operands}
        if len(quants) > 1 or any(q and (q.axis is not None or q.scale < 1 / 256) for q in quants):
            return "it compares in steps of 1/256"
    for value in (*operands, *graph.outputs_of(node)):
        if value.quant and value.data is None and value.dtype.itemsize > 2:
            return f"QuantizeLinear has no {value.dtype}"
    return None


class _Spelling:
    def __init__(self, old: Graph) -> None:
        plain = {name: replace(old.value(name).type, quant=None) for name in old.inputs}
        self.old = old
        self.new = Rebuild(old, "quantized_to_qdq", plain)
        self.reals: dict[str, Value] = {}
        self.written: dict[tuple[str, Quantization], list[Value]] = {}

    def run(self) -> Graph:
        for name in self.old.outputs:
            if (value := self.old.value(name)).data is not None:
                self.new.graph.put_value(replace(value, type=replace(value.type, quant=None)))
        for node in self.old.nodes:
            self.convert(node)
        return self.new.finish()

    def convert(self, node: Node) -> None:
        operands = self.old.inputs_of(node)
        if not self.old.is_quantized(node):
            self.new.keep(node, [value and self.new[value.name] for value in operands])
        elif node.op == "Reinterpret":
            self.new.alias(node, node.outputs[0], self.stored(self.old.value(str(node.inputs[0]))))
        elif self.works_on_integers(node):
            stored = [value and self.stored(value) for value in operands]
            self.new.add(node, node.op, stored, node.attrs, names=node.outputs)
        elif why_not_qdq(self.old, node):
            self.keep_quantized(node)
        elif node.op == "Dequantize" and operands[0] and operands[0].quant:
            self.new.alias(node, node.outputs[0], self.real(node, operands[0], node.outputs[0]))
        else:
            self.compute_on_reals(node)

    def works_on_integers(self, node: Node) -> bool:
        if node.op == "Shape" or (subgraphs_of(node) and node.op != "Opaque"):
            return True
        moved = inherited_quantization(op_of(node), self.old.inputs_of(node))
        is_too_wide = moved is not None and moved.dtype.itemsize > 2 and node.op != "Pad"
        return is_too_wide and all(value.quant == moved for value in self.old.outputs_of(node))

    def compute_on_reals(self, node: Node) -> None:
        outputs = self.old.outputs_of(node)
        reals = [value and self.real(node, value) for value in self.old.inputs_of(node)]
        if node.op == "Quantize" and outputs[0].quant:
            results = [value for value in reals if value]
        else:
            attrs = {key: value for key, value in node.attrs.items() if key != "rounding"}
            names = [None if value.quant else value.name for value in outputs]
            results = self.new.add(node, node.op, reals, attrs, names=names)
        # After an op that only picks elements, onnxruntime adds a missing Q itself, and wrongly.
        computes = not (node.op == "Quantize" or OPS[node.op].moves_data or only_chooses(node))
        for old, result in zip(outputs, results, strict=True):
            if old.quant and computes and self.is_only_clamped(old):
                self.reals[old.name] = result
            elif old.quant:
                parameters, attrs = self.parameters(old.name, old.quant)
                self.new.add(node, "QuantizeLinear", [result, *parameters], attrs, names=[old.name])

    def is_only_clamped(self, value: Value) -> bool:
        """A fused activation, with which rounding commutes, needs no Q and DQ before it."""
        users = self.old.consumers(value.name)
        if len(users) != 1 or value.origins or value.name in self.old.outputs:
            return False
        [clamp] = users
        is_clamp = clamp.op in ("Relu", "Clip") and value.name not in clamp.inputs[1:]
        return is_clamp and self.old.value(clamp.outputs[0]).quant == value.quant

    def keep_quantized(self, node: Node) -> None:
        operands = [value and self.labelled(node, value) for value in self.old.inputs_of(node)]
        outputs = self.old.outputs_of(node)
        names = [None if value.quant else value.name for value in outputs]
        quants = [value.quant for value in outputs]
        results = self.new.add(node, node.op, operands, node.attrs, quants, names)
        for old, result in zip(outputs, results, strict=True):
            if old.quant:
                self.new.add(node, "Reinterpret", [result], {"stored": old.dtype}, names=[old.name])

    def labelled(self, node: Node, value: Value) -> Value:
        if not value.quant:
            return self.new[value.name]
        if value.data is not None:
            is_shared = len(self.old.consumers(value.name)) > 1 or value.name in self.old.outputs
            return (
                self.new.constant(value.name, value.data, value.quant)
                if is_shared
                else self.new[value.name]
            )
        attrs = {"stored": value.dtype}
        return self.new.add(node, "Reinterpret", [self.new[value.name]], attrs, [value.quant])[0]

    def stored(self, value: Value) -> Value:
        if value.data is not None and value.name not in self.new.graph:
            self.new.graph.put_value(replace(value, type=replace(value.type, quant=None)))
        return self.new[value.name]

    def real(self, node: Node, value: Value, name: str | None = None) -> Value:
        """The floats that `value` stands for, which inherit the old `name` if they are new."""
        if value.quant is None:
            return self.new[value.name]
        if value.name not in self.reals:
            self.reals[value.name] = self.dequantized(node, value, value.quant, name)
        return self.reals[value.name]

    def dequantized(self, node: Node, value: Value, quant: Quantization, name: str | None) -> Value:
        if value.data is None or value.dtype.itemsize <= 2:
            stored = self.stored(value)
        else:
            # ONNX dequantizes nothing wider than int32, and that only around 0.
            narrow = value.data.astype(np.int32, copy=False)
            if quant.zero_point.any() or not np.array_equal(narrow, value.data):
                return self.new.constant(f"{value.name}/real", quant.dequantize(value.data))
            quant = replace(quant, zero_point=quant.zero_point.astype(np.int32))
            is_same = value.dtype == np.int32
            stored = self.stored(value) if is_same else self.new.constant(value.name, narrow)
        parameters, attrs = self.parameters(value.name, quant)
        return self.new.add(node, "DequantizeLinear", [stored, *parameters], attrs, names=[name])[0]

    def parameters(self, name: str, quant: Quantization) -> tuple[list[Value], dict[str, Any]]:
        if (name, quant) not in self.written:
            zero_point = np.broadcast_to(quant.zero_point, quant.scale.shape)
            self.written[name, quant] = [
                self.new.constant(f"{name}/scale", quant.scale),
                self.new.constant(f"{name}/zero_point", zero_point),
            ]
        attrs = (
            {} if quant.axis is None else {"axis": quant.axis, "block_size": quant.block_size or 0}
        )
        return self.written[name, quant], attrs
