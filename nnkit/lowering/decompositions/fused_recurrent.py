"""TFLite's fused recurrent layers as a Loop over one step.

ONNX's LSTM clips the gates' sums and not the cell, and has no projection or normalization.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nnkit.ir import Ints, Node, Value
from nnkit.lowering.decompositions.control import scan
from nnkit.lowering.decompositions.functions import has_sign_bit
from nnkit.lowering.decompositions.norm import standardized
from nnkit.lowering.dynamic_range import in_8_bits
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops import Op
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
from nnkit.rewrite import Sketch
from nnkit.rewrite.indices import Cut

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
            total = self.times(standardized(self.sketch, total, [1], VARIANCE_FLOOR), f"norm{gate}")
        return self.biased(total, f"bias{gate}")

    def biased(self, x: Value, port: str) -> Value:
        return self.sketch.op("Add", x, self.real(port)) if port in self.ports else x

    def clipped(self, x: Value, attribute: str) -> Value:
        bound = self.node.attrs[attribute]
        return self.sketch.op("Clip", x, -bound, bound) if bound else x

    def activated(self, x: Value) -> Value:
        add, name = self.sketch.op, self.node.attrs["activation"]
        if name == "SignBit":
            return add("Cast", has_sign_bit(add, x), to=x.dtype)
        return add("Clip", x, *_BOUNDS[name]) if name in _BOUNDS else add(name, x)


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


# Each gives the output, and then the new states.
_STEPS: dict[str, Callable[[_Cell], list[Value]]] = {
    "SequenceRNN": _rnn,
    "BidirectionalRNN": _rnn,
    "SequenceLSTM": _lstm,
    "BidirectionalLSTM": _lstm,
    "SVDF": _svdf,
}


FUSED_RECURRENT = tuple(_STEPS)


@decomposes(*_STEPS, on="float", before_layout=True)
def fused_recurrent_as_loop(at: NodePatch, op: Recurrent, *given: Value | None) -> list[Value]:
    """It also takes integer weights, whose dynamic range it then computes in floats."""
    operands = op.by_port(given)
    flowing = [operands["x"], *map(operands.__getitem__, op.state_ports)]
    need(not any(value.quant for value in flowing + at.outputs), "it computes in integers")
    need(not at.node.attrs.get("sweep_per_step"), "it reads its sequence many times")
    outputs, states = [], []
    for direction in op.directions:
        ports = facing(direction, operands)
        y, *news = _one_direction(at, op, ports, is_backward=direction == BACKWARD)
        outputs.append(y)
        for port, new in zip(op.states, news, strict=True):
            states.append(at.op("Reshape", new, at.shape_of(ports[port], ports[port].rank)))
    return ([at.op("Concat", *outputs, axis=-1)] if op.merges else outputs) + states


def _one_direction(
    at: NodePatch, op: Recurrent, ports: dict[str, Value], is_backward: bool
) -> list[Value]:
    ports = ports | {s: at.op("Reshape", ports[s], [-1, *_row(ports, s)]) for s in op.states}
    if ports["x"].rank == 2:
        return _STEPS[at.node.op](_Cell(at, at.node, ports))
    time = 0 if op.time_major else 1

    def directed(x: Value) -> Value:
        return at.indices.sliced(x, {time: Cut(-1, -FAR, -1)}) if is_backward else x

    def step(sketch: Sketch, number: Value, inner: dict[str, Value]) -> list[Value]:
        now = {p: sketch.op("Gather", inner[p], number, axis=time, strict=True) for p in sequences}
        return _STEPS[at.node.op](_Cell(sketch, at.node, inner | now))

    sequences = {port: directed(ports[port]) for port in _SEQUENCES if port in ports}
    y, *news = scan(at, step, at.indices.dim(ports["x"], time), ports | sequences, op.states)
    return [directed(y if op.time_major else at.transpose(y, (1, 0, 2))), *news]


def _row(ports: Mapping[str, Value], state: str) -> Ints:
    """The shape of one sequence's state."""
    if state == "memory":
        return tuple(map(int, ports["taps"].shape))
    gate = OUTPUT if "cell" in ports else ""
    return (int(ports[f"W{gate}"].shape[0] if state == "cell" else ports[f"R{gate}"].shape[-1]),)


@decomposes("BasicLSTM", on="float")
def basic_lstm_as_gemm(at: NodePatch, op: Op, *operands: Value) -> list[Value]:
    add, (x, hidden, weights, bias, memory) = at.op, operands
    joined = add("Concat", x, hidden, axis=1)
    sums = add("Gemm", joined, weights, bias, transB=True)
    parts = at.ops("Split", [sums], {"axis": 1, "num_outputs": 4, "strict": True})
    admitted, candidate, kept, shown = map(add, ("Sigmoid", "Tanh", "Sigmoid", "Sigmoid"), parts)
    memory = add("Add", add("Mul", admitted, candidate), add("Mul", kept, memory))
    return [add("Mul", shown, add("Tanh", memory)), memory, joined, sums]
