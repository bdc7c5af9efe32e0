"""Distinguishing activations that agree on the inputs at hand, as Relu and Relu6 do below 6."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnkit.comparison.graph_index import PASSING, GraphIndex
from nnkit.ir import Array, Node, Quantization
from nnkit.ops import OPS, op_of
from nnkit.ops.base import OTHER
from nnkit.ops.evaluation import evaluate

_PROBES = np.array([0.3, -0.3, 3, -3, 10, -10, 1000, -1000], np.float32)
_SAMPLES = np.array([*np.linspace(-8, 8, 129), -1e4, -100, -20, 20, 100, 1e4], np.float32)
_MAX_FOLLOWED = 32
_ANY = (-math.inf, math.inf)

Interval = tuple[float, float]


class Activations:
    """One model's activations, as functions on the numbers that can reach them."""

    def __init__(self, side: GraphIndex) -> None:
        self._side = side

    def difference(self, ours: str, other: Activations, theirs: str) -> str | None:
        here, there = self._activation(ours), other._activation(theirs)
        if here is None or there is None or not (here[1] or there[1]):
            return None
        is_spelled_out = any(
            not tail and side._may_be_activation(start)
            for side, (start, tail) in ((self, here), (other, there))
        )
        if is_spelled_out and self._side.kind(here[0]) != other._side.kind(there[0]):
            return None
        params = self._next_quant(ours), other._next_quant(theirs)
        if params[0] != params[1]:  # a quantized range is an activation too
            return None
        limits, step = (
            (params[0].real_range, float(params[0].scale.max())) if params[0] else (_ANY, 0)
        )
        probes = _PROBES
        for is_bounded in (False, True):  # most agree anyway, and bounds take a pass over the graph
            if is_bounded:
                probes = probes.clip(*self._bounds[here[0]]).clip(*other._bounds[there[0]])
            x, y = self._curve(here[1], probes), other._curve(there[1], probes)
            if x is None or y is None or not math.isfinite(step):
                return None
            x, y = x.clip(*limits), y.clip(*limits)
            if (is_close := np.isclose(x, y, 1e-3, 1e-6 + step)).all():
                return None
        assert x is not None and y is not None
        at = is_close.argmin()
        return f"its activation turns {probes[at]:g} into {x[at]:.4g} here, but {y[at]:.4g} there"

    def _activation(self, name: str) -> tuple[str, list[Node]] | None:
        """What it starts from, and its nodes. None if it may have been moved further on."""
        side = self._side
        if (
            any(map(side.quant_params.step, side.lineage(name)))
            or side.graph.value(name).dtype.kind != "f"
        ):
            return None
        start, tail = side.lineage(name, ["layout"])[-1], list[Node]()
        # Only a rectifier can hide, and no folded scale turns one into another.
        while (node := side.producer.get(start)) and OPS[node.op].rectifies:
            if len(side.operands(node)) != 1:
                break
            tail.insert(0, node)
            start = side.lineage(side.operands(node)[0], ["layout"])[-1]
        return None if name not in side.live or self._goes_on(name, bool(tail)) else (start, tail)

    def _next_quant(self, name: str) -> Quantization | None:
        return next(filter(None, map(self._side.quant_params.of, self._side.offspring(name))), None)

    def _goes_on(self, name: str, has_activation: bool) -> bool:
        """Whether an activation follows that may be the rest of this one, or this one moved on."""
        side, names = self._side, [name]
        for node in (node for x in names for node in side.users(x)):
            role = side.roles[node.id]
            if OPS[node.op].rectifies if has_activation else role == "pointwise":
                return True
            lets_pass = role == "affine" or op_of(node).selects
            if role in PASSING or (lets_pass and not has_activation):
                names += node.outputs
            if len(names) > _MAX_FOLLOWED:
                return True
        return False

    def _may_be_activation(self, name: str) -> bool:
        """Whether the value may end an activation that is written with other ops."""
        side = self._side
        while (role := side.role_behind(name)) in ("affine", *PASSING):
            name = side.operands(side.producer[name])[0]
        node = side.producer.get(name)
        is_moved = node and op_of(node).selects
        return bool(
            role == "pointwise"
            or is_moved
            or (node and OPS[node.op].family in ("control", "recurrent", OTHER))
        )

    @functools.cached_property
    def _bounds(self) -> dict[str, Interval]:
        """Limits that each value keeps to on any input. A converter may drop a wider limit."""
        bounds = dict.fromkeys(self._side.graph.inputs, _ANY)
        for node in self._side.graph.nodes:
            if given := [bounds[name] for name in self._side.operands(node)]:
                bounds.update(dict.fromkeys(node.outputs, self._bounds_of(node, given)))
        return bounds

    def _bounds_of(self, node: Node, given: Sequence[Interval]) -> Interval:
        operands, low = self._side.operands(node), min(x[0] for x in given)
        if quant := self._side.quant_params.of(node.outputs[0]):
            return quant.real_range
        if len(set(operands)) == 1 and self._side.roles[node.id] in ("affine", "pointwise"):
            results = self._curve([node], _SAMPLES.clip(*given[0]))
            if results is None or results.dtype.kind != "f" or np.isnan(results).all():
                return _ANY
            least, most = float(np.nanmin(results)), float(np.nanmax(results))
            is_open = max(map(abs, given[0])) > _SAMPLES.max()  # then the samples show no limit
            return (
                -math.inf if is_open and least < -8 else least,
                math.inf if is_open and most > 8 else most,
            )
        if node.op == "Add" and len(given) == 2:
            return given[0][0] + given[1][0], given[0][1] + given[1][1]
        if op_of(node).selects or node.op in ("AveragePool", "ReduceMean", "Resize"):
            return (
                _ANY
                if node.op.startswith("Gather") and node.inputs[0] not in operands
                else (low, max(x[1] for x in given))
            )
        if node.op == "Softmax":
            return 0, 1
        is_of_positives = low >= 0 and len(given) == len(node.present_inputs)
        if (
            (is_of_positives and node.op in ("Mul", "Div", "Sum"))
            or node.op in ("ReduceL2", "SquaredDifference")
            or (low >= 0 and node.op == "ReduceSum")
        ):
            return 0, math.inf
        return _ANY

    def _curve(self, nodes: Sequence[Node], probes: Array) -> Array | None:
        side = self._side
        for node in nodes:
            if (dtype := side.graph.value(side.operands(node)[0]).dtype).kind != "f":
                return None
            x = probes.astype(dtype)
            given = side.arguments(node, x)
            limits = [a for name, a in zip(node.inputs, given, strict=True) if name and a is not x]
            if node.op == "BatchNormalization" or any(a is None or a.size != 1 for a in limits):
                return None
            probes = evaluate(op_of(node), given)[0].ravel()
        return probes
