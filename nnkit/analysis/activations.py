"""Telling apart activations that agree on the inputs at hand, as Relu and Relu6 do below 6."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkit.analysis.anatomy import PASSING, TAIL, Anatomy
from nnkit.ir import Array, Node
from nnkit.ops import OPS, op_of
from nnkit.ops.evaluation import evaluate

# These leave some range as it is, so only they can hide. No folded scale turns one into another.
_PARTLY_LINEAR = ("Relu", "Clip", "LeakyRelu", "Elu", "Min", "Max")
# An activation can be moved past these, and their results lie among their operands.
_SELECTING = ("MaxPool", "ReduceMax", "ReduceMin", "Resize", "TopK", "Max", "Min")
_AVERAGING = ("AveragePool", "ReduceMean")
_NORMALIZING = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")
_PROBES = np.array([0.3, -0.3, 3, -3, 10, -10, 1000, -1000], np.float32)
_ANY = (-math.inf, math.inf)

Interval = tuple[float, float]


class Activations:
    """One model's activations, as functions on the numbers that can reach them."""

    def __init__(self, side: Anatomy) -> None:
        self._side = side
        self._reach: dict[str, Interval | None] = {}

    def difference(self, ours: str, other: Activations, theirs: str) -> str | None:
        here, there = self._activation(ours), other._activation(theirs)
        if here is None or there is None or not (here[1] or there[1]):
            return None
        reaches = self.reach(here[0]), other.reach(there[0])
        if None in reaches and not (here[1] and there[1]):
            return None  # one model may have dropped a limit that nothing reaches
        probes = [_PROBES.clip(*x) if x and all(reaches) else _PROBES for x in reaches]
        x, y = self._curve(here[1], probes[0]), other._curve(there[1], probes[1])
        if x is None or y is None or np.allclose(x, y, 1e-3, 1e-6):
            return None
        at = np.isclose(x, y, 1e-3, 1e-6).argmin()
        return f"its activation turns {_PROBES[at]:g} into {x[at]:.4g} here, but {y[at]:.4g} there"

    def reach(self, name: str) -> Interval | None:
        """The numbers that a value takes over all inputs; None if that is not known."""
        if not self._reach:
            self._reach = dict.fromkeys(self._side.graph.inputs, _ANY)
            for node in self._side.graph.nodes:
                self._reach.update(dict.fromkeys(node.outputs, self._reach_of(node)))
        return self._reach.get(name)

    def _reach_of(self, node: Node) -> Interval | None:
        role, operands = self._side.roles[node.id], self._side.operands(node)
        given = [self._reach.get(name) for name in operands]
        known = [x for x in given if x]
        if not operands or self._side.grids.step(node.outputs[0]):
            return None
        if role == "weighted" or node.op in _NORMALIZING or node.op.startswith("Gather"):
            is_table = node.op.startswith("Gather") and node.inputs[0] not in operands
            return None if is_table else given[0] if node.op.startswith("Gather") else _ANY
        if _ANY in given and node.op in ("Add", "Sub", "Sum", "Mul", "Div", "Neg", "ReduceSum"):
            is_gated = node.op != "Add" and len(operands) > len(
                {self._side.root[x] for x in operands}
            )
            return None if is_gated else _ANY
        if len(known) < len(given):
            return None
        if role == "pointwise" and node.op in _PARTLY_LINEAR:
            ends = self._curve([node], np.array(known[0], np.float32))
            return None if ends is None or not ends[0] <= ends[1] else (ends[0], ends[1])
        if node.op == "Add" and len(known) == 2:
            return known[0][0] + known[1][0], known[0][1] + known[1][1]
        is_among = OPS[node.op].moves_data or node.op in (*_SELECTING, *_AVERAGING)
        if is_among and node.op not in ("Where", "Max", "Min"):
            return min(x[0] for x in known), max(x[1] for x in known)
        return None

    def _activation(self, name: str) -> tuple[str, list[Node]] | None:
        """What it starts from, and its nodes. None if it is of another kind, or may go on."""
        side = self._side
        root = side.root.get(name)
        if not root or side.grids.step(name) or side.graph.value(name).dtype.kind != "f":
            return None
        nodes = [] if name == root else side.region(name, {root})[0]
        tail = [node for node in nodes if side.roles[node.id] != "layout"]
        while tail and side.roles[tail[0].id] == "affine":
            root = tail.pop(0).outputs[0]
        if any(node.op not in _PARTLY_LINEAR or len(side.operands(node)) > 1 for node in tail):
            return None
        users = [node for x in (name, *side.offspring(name)) for node in side.users(x)]
        users = [node for node in users if side.roles[node.id] not in PASSING]
        goes_on = any(
            side.roles[node.id] == "pointwise"
            or (not tail and side.roles[node.id] in TAIL)
            or (not tail and (OPS[node.op].moves_data or node.op in _SELECTING))
            for node in users
        )
        return None if goes_on else (root, tail)

    def _curve(self, nodes: Sequence[Node], probes: Array) -> Array | None:
        side = self._side
        for node in nodes:
            x = probes.astype(side.graph.value(node.outputs[0]).dtype)
            given = [x if name in side.live else side.grids.constant(name) for name in node.inputs]
            limits = [a for name, a in zip(node.inputs, given, strict=True) if name and a is not x]
            if any(limit is None or limit.size != 1 for limit in limits):
                return None
            probes = evaluate(op_of(node), given)[0].ravel()
        return probes
