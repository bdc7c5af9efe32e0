"""ONNX's RNN, GRU and LSTM as a Loop over one step.

TFLite's fused layers will not do: they keep their state from one run to the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.decompositions.control import scan
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.recurrent.onnx_layers import Cells
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite import Sketch
from nnkit.rewrite.indices import Cut

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda op, x: op("Relu", x),
    "tanh": lambda op, x: op("Tanh", x),
    "sigmoid": lambda op, x: op("Sigmoid", x),
    "softplus": lambda op, x: op("Softplus", x),
    "softsign": lambda op, x: op("Div", x, op("Add", op("Abs", x), 1)),
    "leakyrelu": lambda op, x, alpha: op("LeakyRelu", x, alpha=alpha),
    "thresholdedrelu": lambda op, x, alpha: op("Where", op("Greater", x, alpha), x, 0),
    "elu": lambda op, x, alpha: op("Elu", x, alpha=alpha),
    "affine": lambda op, x, alpha, beta: op("Add", op("Mul", x, alpha), beta),
    "scaledtanh": lambda op, x, alpha, beta: op("Mul", op("Tanh", op("Mul", x, beta)), alpha),
    "hardsigmoid": lambda op, x, alpha, beta: op("HardSigmoid", x, alpha=alpha, beta=beta),
}


@dataclass(frozen=True)
class _Cell:
    """One direction at one step."""

    sketch: Sketch
    op: Cells
    side: int
    ports: Mapping[str, Value]

    def activated(self, which: int, x: Value, is_clipped: bool = True) -> Value:
        if is_clipped and self.op.clip != math.inf:
            x = self.sketch.op("Clip", x, -self.op.clip, self.op.clip)
        name, parameters = self.op.chosen_activations()[self.side][which]
        return _ACTIVATIONS[name](self.sketch.op, x, *parameters)

    def gates(self, x: Value, first: int, count: int = 1, axis: int = -1) -> Value:
        size = self.op.hidden_size
        return self.sketch.op("Slice", x, [first * size], [(first + count) * size], [axis])

    def recalled(self, hidden: Value, first: int, count: int = 1) -> Value:
        """What the last step adds to these gates."""
        operands = (self.gates(self.ports[k], first, count, 0) for k in "RB" if k in self.ports)
        hidden = _rounded(self.sketch, self.op, hidden)
        return self.sketch.op("Gemm", hidden, *operands, transB=True)

    def sums(self, inflow: Value, hidden: Value, count: int) -> list[Value]:
        """Of each of the first gates."""
        own = inflow if count == self.op.gates else self.gates(inflow, 0, count)
        total = self.sketch.op("Add", own, self.recalled(hidden, 0, count))
        attrs = {"axis": 1, "num_outputs": count}
        return self.sketch.ops("Split", [total], attrs) if count > 1 else [total]

    def step(self, inflow: Value, time: Value | int, states: list[Value]) -> list[Value]:
        """The output, and then the new states."""
        add, news = self.sketch.op, _STEPS[type(self.op).__name__](self, inflow, *states)
        if "lengths" not in self.ports:
            return [news[0], *news]
        is_live = add("Greater", self.ports["lengths"], time)
        held = (add("Where", is_live, new, old) for new, old in zip(news, states, strict=True))
        return [add("Where", is_live, news[0], 0), *held]


def _rounded(sketch: Sketch, op: Cells, x: Value) -> Value:
    """The operand of a matrix product, in 8 bits of its range if the op is quantized so."""
    if not op.quantizes_dynamically:
        return x
    return sketch.op("DequantizeLinear", *sketch.ops("DynamicQuantizeLinear", [x], {}))


def _rnn(cell: _Cell, inflow: Value, hidden: Value) -> list[Value]:
    return [cell.activated(0, cell.sums(inflow, hidden, 1)[0])]


def _gru(cell: _Cell, inflow: Value, hidden: Value) -> list[Value]:
    add = cell.sketch.op
    update, reset = (cell.activated(0, total) for total in cell.sums(inflow, hidden, 2))
    if vars(cell.op)["linear_before_reset"]:
        recalled = add("Mul", reset, cell.recalled(hidden, 2))
    else:
        recalled = cell.recalled(add("Mul", reset, hidden), 2)
    candidate = cell.activated(1, add("Add", cell.gates(inflow, 2), recalled))
    return [add("Add", add("Mul", add("Sub", 1, update), candidate), add("Mul", update, hidden))]


def _lstm(cell: _Cell, inflow: Value, hidden: Value, memory: Value) -> list[Value]:
    add, sums = cell.sketch.op, cell.sums(inflow, hidden, 4)

    def opening(gate: int) -> Value:
        if "P" not in cell.ports:
            return cell.activated(0, sums[gate])
        seen = add("Mul", memory, cell.gates(cell.ports["P"], gate))
        return cell.activated(0, add("Add", sums[gate], seen))

    admitted = opening(0)
    kept = add("Sub", 1, admitted) if vars(cell.op)["input_forget"] else opening(2)
    memory = add("Add", add("Mul", kept, memory), add("Mul", admitted, cell.activated(1, sums[3])))
    return [add("Mul", opening(1), cell.activated(2, memory, is_clipped=False)), memory]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "RNN": _rnn,
    "GRU": _gru,
    "LSTM": _lstm,
    "DynamicRangeLSTM": _lstm,
}


@decomposes(*_STEPS, on="float", before_layout=True)
def recurrent_as_loop(at: NodePatch, op: Cells, *operands: Value | None) -> list[Value]:
    given = {port: x for port, x in zip(op.port_names, operands, strict=False) if x}
    sides = zip(
        *(_one_direction(at, op, given, side) for side in range(op.directions)), strict=True
    )
    return [
        _stacked(at, results, axis=0 if is_state else 1) for is_state, results in enumerate(sides)
    ]


def _stacked(at: NodePatch, parts: tuple[Value, ...], axis: int) -> Value:
    raised = [at.op("Unsqueeze", part, [axis]) for part in parts]
    return at.op("Concat", *raised, axis=axis) if raised[1:] else raised[0]


def _one_direction(at: NodePatch, op: Cells, given: Mapping[str, Value], side: int) -> list[Value]:
    """The outputs of all steps, and then the last states."""
    x, lengths = given["X"], given.get("sequence_lens")
    own = {k: at.op("Gather", v, side) for k, v in given.items() if k not in ("X", "sequence_lens")}
    ports = {port: own[port] for port in "RP" if port in own}
    inflows = at.op("MatMul", _rounded(at, op, x), at.transpose(own["W"], (1, 0)))
    if "B" in own:
        bias, ports["B"] = at.ops("Split", [own["B"]], {"num_outputs": 2})
        inflows = at.op("Add", inflows, bias)
    if lengths:
        # Looking the lengths up refuses any that are negative or too long.
        valid = at.arange(at.indices.add(at.indices.dim(x, 0), 1), 0, 1)
        if op.quantizes_dynamically:  # it takes only the full length
            is_known = lengths.known is not None and isinstance(x.shape[0], int)
            need(not is_known or np.all(lengths.known == x.shape[0]), "a sequence is too short")
            missing = at.op("Sub", at.size_as_int32(at.indices.dim(x, 0)), lengths)
            valid, lengths = at.shape_of(x, 1), at.op("Abs", missing)
        ports["lengths"] = at.op("Unsqueeze", at.op("Gather", valid, lengths, strict=True), [1])
    shape = at.indices.vector([at.indices.dim(x, 1), op.hidden_size])
    zeros = at.op("Expand", np.zeros((), x.dtype), shape)
    states = [own.get(port, zeros) for port in ("initial_h", "initial_c")[: op.states]]
    cell = _Cell(at, op, side, ports)
    if x.shape[0] == 1:
        y, *states = cell.step(at.op("Squeeze", inflows, [0]), 0, states)
        y = at.op("Unsqueeze", y, [0])
    else:
        y, *states = _looped(at, cell, inflows, states)
    if lengths:  # an empty sequence ends in zeros, as in onnxruntime
        states = [at.op("Where", at.op("Greater", ports["lengths"], 0), s, 0) for s in states]
    return [y, *states]


def _looped(at: NodePatch, cell: _Cell, inflows: Value, states: list[Value]) -> list[Value]:
    steps, is_backward = at.indices.dim(inflows, 0), cell.side or cell.op.direction == "reverse"
    carried = {f"state {n}": state for n, state in enumerate(states)}
    last = at.scalar(at.indices.subtract(steps, 1))

    def step(sketch: Sketch, number: Value, ports: dict[str, Value]) -> list[Value]:
        time = sketch.op("Sub", ports["last"], number) if is_backward else number
        inflow = sketch.op("Gather", ports["inflows"], time, strict=True)
        olds = [ports[name] for name in carried]
        return _Cell(sketch, cell.op, cell.side, ports).step(inflow, time, olds)

    ports = {**carried, "inflows": inflows, "last": last, **cell.ports}
    y, *states = scan(at, step, steps, ports, list(carried))
    return [at.indices.sliced(y, {0: Cut(-1, -FAR, -1)}) if is_backward else y, *states]
