"""TFLite's fused recurrent layers as a Loop over one step.

ONNX's LSTM clips the gates' sums and not the cell, and has no projection or normalization.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnkit.ir import Ints, Node, TensorType, Value
from nnkit.lowering.dynamic_range import in_8_bits
from nnkit.ops import op_of
from nnkit.ops.quantized.kernels.recurrent import is_stored_as
from nnkit.ops.recurrent.base import BACKWARD, Recurrent, facing
from nnkit.ops.recurrent.fused_lstm import (
    CANDIDATE,
    FORGET,
    INPUT,
    OUTPUT,
    VARIANCE_FLOOR,
    gates_of,
)
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite import GraphBuilder, NoMatch, Operand, Patch, Sketch, rule

_SEQUENCES = ("x", "aux")
_BOUNDS = {"Relu6": (0, 6), "ReluN1To1": (-1, 1)}


@dataclass(frozen=True)
class _Cell:
    """One direction at one step. Its inputs and states have a row for each sequence."""

    sketch: Sketch
    node: Node
    ports: Mapping[str, Value]
    rounded: dict[str, Value] = field(default_factory=dict)
    """The vectors that dynamic range has quantized, which all gates share."""

    def real(self, port: str) -> Value:
        value = self.ports[port]
        return self.sketch.op("Dequantize", value) if value.quant else value

    def times(self, x: Value, port: str) -> Value:
        weights = self.ports[port]
        if weights.rank == 1:
            return self.sketch.op("Mul", x, self.real(port))
        how = self.node.attrs["dynamic_range"]
        if how != "none" and is_stored_as("int8", weights.quant):
            if x.name not in self.rounded:
                self.rounded[x.name] = in_8_bits(self.sketch, x, [1], how)
            x = self.rounded[x.name]
        return self.sketch.op("Gemm", x, weights, transB=True)

    def total(self, gate: str, **factors: Value) -> Value:
        """The inputs and `factors` times their weights, normalized, and with the bias."""
        add, ports = self.sketch.op, self.ports
        inputs = {
            role: ports[port] for role, port in zip("WA", _SEQUENCES, strict=True) if port in ports
        }
        terms = (inputs | factors).items()
        total = add(
            "Sum", *(self.times(x, role + gate) for role, x in terms if role + gate in ports)
        )
        if f"norm{gate}" in ports:
            centered = add("Sub", total, add("ReduceMean", total, [1]))
            variance = add("ReduceMean", add("Mul", centered, centered), [1])
            total = add("Div", centered, add("Sqrt", add("Add", variance, VARIANCE_FLOOR)))
            total = self.times(total, f"norm{gate}")
        return self.biased(total, f"bias{gate}")

    def biased(self, x: Value, port: str) -> Value:
        return self.sketch.op("Add", x, self.real(port)) if port in self.ports else x

    def clipped(self, x: Value, attribute: str) -> Value:
        bound = self.node.attrs[attribute]
        return self.sketch.op("Clip", x, -bound, bound) if bound else x

    def activated(self, x: Value) -> Value:
        add, name = self.sketch.op, self.node.attrs["activation"]
        if name == "SignBit":
            is_negative = add("Less", add("Add", x, add("Reciprocal", x)), 0)
            return add("Cast", is_negative, to=x.dtype)
        return add("Clip", x, *_BOUNDS[name]) if name in _BOUNDS else add(name, x)


Step = Callable[[_Cell], Sequence[Value]]
"""Gives the output, and then the new states."""


def _rnn(cell: _Cell) -> list[Value]:
    return [cell.activated(cell.total("", R=cell.ports["hidden"]))] * 2


def _lstm(cell: _Cell) -> list[Value]:
    add, hidden, memory = cell.sketch.op, cell.ports["hidden"], cell.ports["cell"]

    def opening(gate: str) -> Value:
        return add("Sigmoid", cell.total(gate, R=hidden, peephole=memory))

    kept = opening(FORGET)
    admitted = opening(INPUT) if INPUT in gates_of(cell.ports) else add("Sub", 1, kept)
    candidate = cell.activated(cell.total(CANDIDATE, R=hidden))
    memory = add("Add", add("Mul", kept, memory), add("Mul", admitted, candidate))
    memory = cell.clipped(memory, "cell_clip")
    y = add("Mul", opening(OUTPUT), cell.activated(memory))
    if "projection" in cell.ports:
        projected = cell.biased(cell.times(y, "projection"), "projection_bias")
        y = cell.clipped(projected, "projection_clip")
    return [y, y, memory]


def _svdf(cell: _Cell) -> list[Value]:
    add, rank = cell.sketch.op, cell.node.attrs["rank"]
    newest = add("Unsqueeze", cell.times(cell.ports["x"], "W"), [2])
    memory = add("Concat", add("Slice", cell.ports["memory"], [1], [FAR], [2]), newest, axis=2)
    sums = add("ReduceSum", add("Mul", memory, cell.real("taps")), [2], keepdims=False)
    y = add("ReduceSum", add("Reshape", sums, [0, -1, rank]), [2], keepdims=False)
    return [cell.activated(cell.biased(y, "bias")), memory]


_STEPS: dict[str, Step] = {
    "SequenceRNN": _rnn,
    "BidirectionalRNN": _rnn,
    "SequenceLSTM": _lstm,
    "BidirectionalLSTM": _lstm,
    "SVDF": _svdf,
}


@rule(*_STEPS, quantized=True)
def loop_over_steps(patch: Patch, node: Node) -> list[Value] | NoMatch:
    op = op_of(node)
    assert isinstance(op, Recurrent)
    operands = op.by_port(patch.graph.inputs_of(node))
    flowing = [operands["x"], *map(operands.__getitem__, op.state_ports)]
    if any(value.quant for value in flowing + patch.graph.outputs_of(node)):
        return NoMatch("it computes in integers")
    if node.attrs.get("sweep_per_step"):
        return NoMatch("it reads its sequence many times")
    outputs, states = [], []
    for direction in op.directions:
        ports = facing(direction, operands)
        y, *news = _swept(patch, node, ports, is_backward=direction == BACKWARD)
        outputs.append(y)
        for port, new in zip(op.states, news, strict=True):
            states.append(patch.op("Reshape", new, patch.shape_of(ports[port], ports[port].rank)))
    return ([patch.op("Concat", *outputs, axis=-1)] if op.merges else outputs) + states


def _swept(patch: Patch, node: Node, ports: dict[str, Value], is_backward: bool) -> Sequence[Value]:
    op, add = op_of(node), patch.op
    assert isinstance(op, Recurrent)
    ports = ports | {s: add("Reshape", ports[s], [-1, *_row(ports, s)]) for s in op.states}
    if ports["x"].rank == 2:
        return _STEPS[node.op](_Cell(patch, node, ports))
    time = 0 if op.time_major else 1

    def directed(x: Value) -> Value:
        return add("Slice", x, [-1], [-FAR], [time], [-1]) if is_backward else x

    ports |= {port: directed(ports[port]) for port in _SEQUENCES if port in ports}
    passed = [*op.states, *(p for p, v in ports.items() if p not in op.states and v.data is None)]
    builder = GraphBuilder(f"{node.layer_name}/step")
    counter = builder.input("round", TensorType(np.dtype(np.int64), ()))
    inner = {port: builder.input(port, ports[port].type.anonymous) for port in passed}
    layer = builder.layer(node.layer_name, node.sources[-1].op)
    for port, value in ports.items():
        if port not in inner and value.data is not None:
            inner[port] = layer.constant(value.data, name=value.name, quant=value.quant)
        if port in _SEQUENCES:
            inner[port] = layer.op("Gather", inner[port], counter, axis=time)
    y, *news = _STEPS[node.op](_Cell(layer, node, inner))
    results = [layer.constant(np.True_), *news, y]
    named = {layer.fresh_name(f"result{port}"): value for port, value in enumerate(results)}
    body = builder.finish(layer.commit(named, made_up=named))
    steps = add("Gather", add("Shape", ports["x"]), time)
    arguments: list[Operand] = [steps, np.True_, *(ports[port] for port in passed)]
    *news, y = patch.ops("Loop", arguments, {"body": body, "carried": len(op.states)})
    return [directed(y if op.time_major else patch.transpose(y, (1, 0, 2))), *news]


def _row(ports: Mapping[str, Value], state: str) -> Ints:
    """The shape of one sequence's state."""
    if state == "memory":
        return tuple(map(int, ports["taps"].shape))
    gate = OUTPUT if "cell" in ports else ""
    return (int(ports[f"W{gate}"].shape[0] if state == "cell" else ports[f"R{gate}"].shape[-1]),)


@rule("BasicLSTM")
def spell_out_basic_lstm(patch: Patch, node: Node) -> list[Value]:
    add, (x, hidden, weights, bias, memory) = patch.op, patch.operands(node)
    joined = add("Concat", x, hidden, axis=1)
    sums = add("Gemm", joined, weights, bias, transB=True)
    parts = patch.ops("Split", [sums], {"axis": 1, "num_outputs": 4, "strict": True})
    admitted, candidate, kept, shown = map(add, ("Sigmoid", "Tanh", "Sigmoid", "Sigmoid"), parts)
    memory = add("Add", add("Mul", admitted, candidate), add("Mul", kept, memory))
    return [add("Mul", shown, add("Tanh", memory)), memory, joined, sums]
