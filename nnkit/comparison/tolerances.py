"""The default tolerances, which depend on each side's precision: float32, float16 or integer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import Difference, Tolerance, mostly_shared
from nnkit.comparison.regions import Region
from nnkit.ir import Array, Node, Quantization, nested_nodes, subgraphs_of
from nnkit.ops import OPS, op_of
from nnkit.ops.quantized.parameters import dequantizes, quantizes

FLOAT_RTOL = 1e-4
FLOAT16_RTOL = 1e-2
MIXED_RTOL = 0.1
# Kernels for 16 bits interpolate in tables, and are not good to the last step.
_STEP_OF_16_BITS = 32


class Precision(NamedTuple):
    """How one side computes a tensor from those that it is given."""

    quant: Quantization | None
    step: float
    inner_step: float
    """The largest step that the result is rounded to before it is requantized."""
    roundings: int
    """How many of its layers quantize their result."""
    weight_steps: frozenset[float]
    """The finest and the coarsest step of each weighted node's weights, if they are quantized."""
    quantized_weights: bool
    float16_weights: bool
    in_float16: bool
    rounds_inside: bool
    """It rounds inside an op, where one step can grow into many."""

    @classmethod
    def of(cls, region: Region, result: Array, stores_float16: bool) -> Precision:
        side, name, nodes = region.side, region.output, region.nodes
        params = side.quant_params
        rounding = [node for node in nodes if _rounds(side, node)]
        made = {node.outputs[0] for node in nodes}
        computing = [node for node in nodes if side.roles[node.id] != "conversion"]
        constants = [x for node in computing for x in node.present_inputs if x not in side.live]
        return cls(
            quant=params.of(name),
            step=params.step(name),
            inner_step=max(
                (
                    params.step(x)
                    for x in side.lineage(name)[1:]
                    if x in made and params.of(x) != params.of(name)
                ),
                default=0,
            ),
            roundings=len({node.layer_name for node in rounding}),
            weight_steps=frozenset(
                float(f"{step:.4g}")
                for node in nodes
                for port in OPS[node.op].weight_ports[:1]
                if (quant := params.of(str(node.inputs[port])))
                for step in (quant.scale.min(), quant.scale.max())
            ),
            quantized_weights=any(map(params.step, constants)),
            float16_weights=any(map(params.is_float16, constants))
            or any(map(_holds_float16, nodes)),
            in_float16=stores_float16
            or result.dtype == np.float16
            or any(params.is_float16(x) for n in nodes for x in (*side.operands(n), *n.outputs)),
            rounds_inside=any(_rounds_inside(side, node) for node in nodes),
        )


class Arithmetic(NamedTuple):
    """How one side computes an output from the model's inputs."""

    rounds: bool
    """Whether it quantizes anything that depends on the inputs."""
    has_16_bits: bool
    """Whether all that it quantizes so has 16 bits or more."""
    steps: frozenset[float]
    weight_steps: frozenset[float]
    in_float16: bool
    float16_weights: bool

    @classmethod
    def of(
        cls, side: GraphIndex, output: str, stores_float16: bool, is_outside: bool
    ) -> Arithmetic:
        params, nodes = side.quant_params, [x for x in side.ancestors(output) if side.operands(x)]
        rounding = [node for node in nodes if _rounds(side, node) and not OPS[node.op].moves_data]
        constants = [x for node in nodes for x in node.present_inputs if x not in side.live]
        # Outside runtimes may multiply quantized weights by inputs that they quantize on the way.
        may_quantize = is_outside and any(
            params.step(x)
            for n in nodes
            if side.roles[n.id] == "weighted"
            for x in n.present_inputs
        )
        rounds_inside = any(_rounds_inside(side, node) for node in nodes)
        widths = {quant.dtype.itemsize for x in rounding if (quant := params.of(x.outputs[0]))}
        return cls(
            rounds=bool(rounding) or may_quantize or rounds_inside,
            has_16_bits=min(widths, default=0) > 1 and not rounds_inside,
            steps=_rounded_steps(side, (node.outputs[0] for node in rounding)),
            weight_steps=_rounded_steps(side, constants),
            in_float16=stores_float16
            or any(params.is_float16(x) for node in nodes for x in node.outputs),
            float16_weights=any(map(params.is_float16, constants))
            or any(map(_holds_float16, nodes)),
        )

    def is_quantized_like(self, other: Arithmetic) -> bool:
        """Converters add and drop a few roundings, so it is enough that most steps are shared."""
        return all(
            a == b or mostly_shared(a, b)
            for a, b in ((self.steps, other.steps), (self.weight_steps, other.weight_steps))
        )


def _rounded_steps(side: GraphIndex, names: Iterable[str]) -> frozenset[float]:
    return frozenset(float(f"{step:.4g}") for step in map(side.quant_params.step, names) if step)


def _rounds(side: GraphIndex, node: Node) -> bool:
    is_exact = dequantizes(side.graph, node) or side.roles[node.id] == "layout"
    return bool(side.quant_params.step(node.outputs[0])) and not is_exact


def _rounds_inside(side: GraphIndex, node: Node) -> bool:
    """It rounds inside, where one step can grow into many."""
    has_inside = OPS[node.op].family in ("recurrent", "control")
    return (
        op_of(node).quantizes_dynamically
        or (has_inside and any(map(side.quant_params.step, node.present_inputs)))
        or any(quantizes(x) for graph in subgraphs_of(node) for x in nested_nodes(graph))
    )


def _holds_float16(node: Node) -> bool:
    return any(
        any(value.dtype == np.float16 for value in graph.values)
        or any(map(_holds_float16, graph.nodes))
        for graph in subgraphs_of(node)
    )


def same_step(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5)


def real_range(quant: Quantization | None) -> tuple[float, float]:
    return quant.real_range if quant else (-math.inf, math.inf)


class Tolerances(NamedTuple):
    first: Precision
    second: Precision
    same_inputs: bool
    """Whether both can hold the very same numbers in the tensors that they are given."""

    @property
    def step(self) -> float:
        return max(self.first.step, self.second.step)

    @property
    def are_mixed(self) -> bool:
        """Whether one side rounds where the other does not, so that no step count can hold."""
        a, b = self.first, self.second
        return (
            not (self.same_inputs and same_step(a.step, b.step))
            or (a.quantized_weights != b.quantized_weights and not a.step)
            or bool(a.weight_steps and b.weight_steps and a.weight_steps != b.weight_steps)
            or (not a.step and bool(a.roundings or b.roundings))
            or a.rounds_inside
            or b.rounds_inside
        )

    def rtol(self, tolerance: Tolerance) -> float:
        a, b = self.first, self.second
        if tolerance.rtol is not None:
            return tolerance.rtol
        if self.are_mixed:
            return MIXED_RTOL
        return (
            FLOAT16_RTOL
            if a.in_float16 or b.in_float16 or a.float16_weights != b.float16_weights
            else FLOAT_RTOL
        )

    def allowance(self, tolerance: Tolerance, error: Difference, is_whole: bool) -> float:
        """The largest absolute difference that is no fault. `is_whole` is for plain integers."""
        if is_whole and not self.step:
            return 0
        steps = tolerance.steps
        if steps is None:
            steps = max(1, self.first.roundings, self.second.roundings)
            if (quant := self.first.quant) and quant.dtype.itemsize > 1:
                steps *= _STEP_OF_16_BITS
        rounding = steps * self.step
        if tolerance.steps is None:
            rounding += max(self.first.inner_step, self.second.inner_step)
        if self.step and not (self.are_mixed or self.first.in_float16 or self.second.in_float16):
            return rounding
        return rounding + self.rtol(tolerance) * error.peak + tolerance.atol
