"""A graph with Q/DQ ops at the chosen grids, which `qdq_to_quantized` gives integer types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkit.ir import Array, Graph, Node, Quantization, Value
from nnkit.ops import op_of
from nnkit.ops.quantized.parameters import only_chooses
from nnkit.passes.cleanup import drop_dead_nodes
from nnkit.passes.quantization.from_qdq import quantized_except
from nnkit.quantization.layers import Weights
from nnkit.quantization.placement import Placement, is_product
from nnkit.quantization.ranges import Key, grid_for
from nnkit.quantization.statistics import distinguished
from nnkit.rewrite import Operand, Rebuild


def assembled(
    placement: Placement,
    quants: Mapping[Key, Quantization],
    weights: Mapping[int, Weights],
    io: bool,
) -> Graph:
    floats = {name for key in placement.reasons for name in placement.graph.node(key).outputs}
    graph = quantized_except(_Assembly(placement, quants, weights, io).run(), floats).copy()
    drop_dead_nodes(graph)
    graph.is_calibrated = True
    return graph


class _Assembly:
    def __init__(
        self, placement: Placement, quants: Mapping[Key, Quantization],
        weights: Mapping[int, Weights], io: bool,
    ) -> None:  # fmt: skip
        self._placement, self._quants, self._weights = placement, quants, weights
        old = self._old = placement.graph
        ends = [x for x in (*old.own_inputs, *old.own_outputs) if io and x.dtype == np.float32]
        self._ends = {x.name: quant for x in ends if (quant := self._grid_at_end(x.name))}
        types = {
            x.name: replace(x.type, dtype=self._ends[x.name].dtype)
            for x in old.own_inputs
            if x.name in self._ends
        }
        self._new = Rebuild(old, "quantize", types)
        self._reals: dict[tuple[str, Quantization | None], Value] = {}
        """Each old tensor as floats: as it is computed under None, and on each grid."""

    def _grid_at_end(self, name: str) -> Quantization | None:
        found = (
            self._quants.get((name, bits))
            for bits in (self._placement.bits_of(name), 8, 16)
            if bits
        )
        return next(filter(None, found), None)

    def run(self) -> Graph:
        for node in self._old.nodes:
            bits = self._placement.bits.get(node.id)
            operands = [
                x and self._operand(node, port, x, bits)
                for port, x in enumerate(self._old.inputs_of(node))
            ]
            grids = [
                self._quants.get((name, bits or 0)) or self._ends.get(name) for name in node.outputs
            ]
            if not any(grids):
                self._new.keep(node, operands)
                continue
            if self._clamps_nothing(node, grids[0]):
                results = [operands[0]]
            else:
                results = [*self._new.add(node, node.op, operands, node.attrs)]
            for name, y, quant in zip(node.outputs, results, grids, strict=True):
                assert y
                if quant is None:
                    self._new.alias(node, name, y)
                    continue
                is_float_output = name in self._old.outputs and name not in self._ends
                stored = self._converted(
                    node, "QuantizeLinear", y, quant, None if is_float_output else name
                )
                real = self._converted(
                    node, "DequantizeLinear", stored, quant, name if is_float_output else None
                )
                self._reals[name, None] = self._reals[name, quant] = real
        return self._new.finish()

    def _clamps_nothing(self, node: Node, quant: Quantization | None) -> bool:
        """A Clip that the grid's own ends do, and that no runtime would fuse."""
        if node.op != "Clip" or not (quant and self._placement.is_fused(node.present_inputs[0])):
            return False
        (low, high), (least, greatest) = (
            distinguished(self._old, node.present_inputs[0]),
            quant.real_range,
        )
        slack = float(quant.scale) / 2
        return (low, high) != (0, 6) and low - slack <= least and greatest <= high + slack

    def _converted(
        self, node: Node, op: str, x: Value, quant: Quantization, name: str | None = None
    ) -> Value:
        operands: list[Operand] = [x, quant.scale, quant.zero_point]
        return self._new.add(node, op, operands, {"axis": quant.axis or 0}, names=[name])[0]

    def _operand(self, node: Node, port: int, x: Value, bits: int | None) -> Value:
        op = op_of(node)
        is_data = port not in (*op.control_ports, *op.scalar_ports) and x.dtype == np.float32
        if x.data is not None:
            return self._constant(node, port, x, bits) if bits and is_data else self._new[x.name]
        if x.name in self._ends and (x.name, None) not in self._reals:
            own = self._ends[x.name]
            self._reals[x.name, None] = self._reals[x.name, own] = self._converted(
                node, "DequantizeLinear", self._new[x.name], own
            )
        real = self._reals.get((x.name, None)) or self._new[x.name]
        if not (bits and is_data and (quant := self._quants.get((x.name, bits)))):
            return real
        if (x.name, quant) not in self._reals:
            stored = self._converted(node, "QuantizeLinear", real, quant)
            self._reals[x.name, quant] = self._converted(node, "DequantizeLinear", stored, quant)
        return self._reals[x.name, quant]

    def _constant(self, node: Node, port: int, x: Value, bits: int) -> Value:
        data, layer = np.asarray(x.data), self._weights.get(node.id)
        if layer and port == 2:
            return self._new.constant(f"{x.name}/corrected", layer.bias)
        if layer:
            steps, quant = layer.steps, layer.quant
        else:
            is_joined = only_chooses(node) or node.op in ("Max", "Min")
            quant = (
                self._quants[node.outputs[0], bits]
                if is_joined
                else _constant_grid(data, bits, is_product(node))
            )
            steps = quant.quantize(data)
        return self._converted(
            node, "DequantizeLinear", self._new.constant(f"{x.name}/int{bits}", steps, None), quant
        )


def _constant_grid(data: Array, bits: int, is_symmetric: bool) -> Quantization:
    return grid_for(float(data.min(initial=0)), float(data.max(initial=0)), bits, is_symmetric)
