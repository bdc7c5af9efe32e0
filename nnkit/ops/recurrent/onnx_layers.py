"""ONNX's recurrent layers. Time is the first axis, and they always give every output."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnkit.ir import Array, TensorType, Value, format_shape, size_of
from nnkit.ops.base import Op, op, require, require_choice
from nnkit.ops.quantized.qdq import DequantizeLinear, DynamicQuantizeLinear, require_dtype

Function = Callable[[Array], Array]

# Each with the defaults of its alpha and its beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (1,)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1,)),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1, 0)),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1, 1)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


class Cell(NamedTuple):
    """What one direction needs at each step."""

    recurrence: Array
    bias: Array
    peepholes: Array
    functions: Sequence[Function]


class Cells(Op):
    family = "recurrent"
    kinds = ""
    length_port = 4
    port_names: ClassVar[tuple[str, ...]] = ("X", "W", "R", "B", "sequence_lens", "initial_h")
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    usual_activations: ClassVar[tuple[str, ...]]

    hidden_size: int
    direction: str = "forward"
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float = math.inf

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def step(self, cell: Cell, inflow: Array, *state: Array) -> Sequence[Array]:
        """The next state. `inflow` is the weighted input with its bias."""
        raise NotImplementedError

    def clipped(self, x: Array) -> Array:
        return x if self.clip == math.inf else np.clip(x, -self.clip, self.clip)

    def infer(self, *operands: Value | None) -> list[TensorType]:
        require_choice("direction", self.direction, ("forward", "reverse", "bidirectional"))
        require(self.hidden_size > 0 and self.clip > 0, "its hidden size and clip must be positive")
        self._functions()
        given = dict(zip(self.port_names, operands, strict=False))
        require(all(map(given.get, "XWR")), "one of its inputs X, W and R is missing")
        x = next(filter(None, operands))
        require(x.rank == 3 and x.dtype.kind == "f", f"it needs floats of rank 3, not {x.type}")
        steps, batch, features = x.shape
        count, size = self.directions, self.hidden_size
        shapes = {
            "X": x.shape,
            "W": (count, self.gates * size, features),
            "R": (count, self.gates * size, size),
            "B": (count, 2 * self.gates * size),
            "sequence_lens": (batch,),
            "P": (count, 3 * size),
        }
        state = (count, batch, size)
        for port, value in given.items():
            shape = shapes.get(port, state)
            dtype = np.dtype(np.int32) if port == "sequence_lens" else x.dtype
            if value:
                fits = value.dtype == dtype and value.type.admits(shape)
                require(fits, f"{port} is {value.type}, but must be {dtype}{format_shape(shape)}")
        return [x.type.with_shape((steps, *state)), *[x.type.with_shape(state)] * self.states]

    def run(self, x: Array, *operands: Any) -> list[Array]:
        given = {k: a for k, a in zip(self.port_names[1:], operands, strict=False) if a is not None}
        (steps, batch, _), count, size = x.shape, self.directions, self.hidden_size
        lengths = given.get("sequence_lens", np.full(batch, steps))[:, None]
        require(np.all((lengths >= 0) & (lengths <= steps)), f"a length is not within 0 to {steps}")
        dtype = np.promote_types(x.dtype, np.float32)

        def part(port: str, side: int, *shape: int) -> Array:
            return np.asarray(given[port][side], dtype) if port in given else np.zeros(shape, dtype)

        y, finals = np.zeros((steps, count, batch, size), x.dtype), []
        for side, functions in enumerate(self._functions()):
            bias, recurrent_bias = np.split(part("B", side, 2 * self.gates * size), 2)
            peepholes = part("P", side, 3 * size).reshape(3, size)
            cell = Cell(part("R", side).T, recurrent_bias, peepholes, functions)
            inflows = np.tensordot(x.astype(dtype, copy=False), part("W", side).T, 1) + bias
            state = [part(port, side, batch, size) for port in self.port_names[5 : 5 + self.states]]
            is_backward = side or self.direction == "reverse"
            for time in reversed(range(steps)) if is_backward else range(steps):
                news, is_live = self.step(cell, inflows[time], *state), time < lengths
                state = [np.where(is_live, new, old) for new, old in zip(news, state, strict=True)]
                y[time, side] = np.where(is_live, state[0], 0)
            # An empty sequence ends in zeros, as in onnxruntime.
            finals.append([np.where(lengths > 0, held, 0) for held in state])
        return [y, *np.stack(finals, axis=1).astype(x.dtype)]

    def _functions(self) -> list[list[Function]]:
        return [
            [partial(_ACTIVATIONS[name][0], *parameters) for name, parameters in side]
            for side in self.chosen_activations()
        ]

    def chosen_activations(self) -> list[list[tuple[str, list[float]]]]:
        """Each direction's activations in lower case, which take the alphas and betas in turn."""
        each, names = len(self.usual_activations), self.usual_activations * self.directions
        require(len(self.activations) in (0, len(names)), f"it needs {len(names)} activations")
        supplies = iter(self.activation_alpha), iter(self.activation_beta)
        chosen = []
        for name in self.activations or names:
            require_choice("an activation", name.lower(), list(_ACTIVATIONS))
            _, defaults = _ACTIVATIONS[name.lower()]
            chosen.append((name.lower(), list(map(next, supplies, defaults))))
        return [chosen[start : start + each] for start in range(0, len(chosen), each)]

    def macs(self, output: Value, x: Value, *operands: Value | None) -> int | None:
        if isinstance(features := x.shape[2], str):
            return None
        return size_of((*output.shape, self.gates, features + self.hidden_size))


@op
class RNN(Cells):
    gates = 1
    usual_activations = ("Tanh",)

    def step(self, cell: Cell, inflow: Array, *state: Array) -> list[Array]:
        return [cell.functions[0](self.clipped(inflow + state[0] @ cell.recurrence + cell.bias))]


@op
class GRU(Cells):
    """Its gates are update, reset and hidden."""

    gates = 3
    usual_activations = ("Sigmoid", "Tanh")

    linear_before_reset: bool = False

    def step(self, cell: Cell, inflow: Array, *state: Array) -> list[Array]:
        [hidden], (gate, activate), cut = state, cell.functions, 2 * self.hidden_size
        sums = inflow[:, :cut] + hidden @ cell.recurrence[:, :cut] + cell.bias[:cut]
        update, reset = np.split(gate(self.clipped(sums)), 2, axis=1)
        if self.linear_before_reset:
            recalled = reset * (hidden @ cell.recurrence[:, cut:] + cell.bias[cut:])
        else:
            recalled = (reset * hidden) @ cell.recurrence[:, cut:] + cell.bias[cut:]
        return [(1 - update) * activate(self.clipped(inflow[:, cut:] + recalled)) + update * hidden]


@op
class LSTM(Cells):
    """Its gates are input, output, forget and cell."""

    port_names = (*Cells.port_names, "initial_c", "P")
    gates = 4
    states = 2
    usual_activations = ("Sigmoid", "Tanh", "Tanh")

    input_forget: bool = False

    def step(self, cell: Cell, inflow: Array, *state: Array) -> list[Array]:
        (hidden, memory), (gate, activate, emit) = state, cell.functions
        i, o, f, c = np.split(inflow + hidden @ cell.recurrence + cell.bias, 4, axis=1)
        peep_i, peep_o, peep_f = cell.peepholes
        admitted = gate(self.clipped(i + peep_i * memory))
        kept = 1 - admitted if self.input_forget else gate(self.clipped(f + peep_f * memory))
        memory = kept * memory + admitted * activate(self.clipped(c))
        return [gate(self.clipped(o + peep_o * memory)) * emit(memory), memory]


def _rounded(x: Array) -> Array:
    return DequantizeLinear().run(*DynamicQuantizeLinear().run(x))


@op
class DynamicRangeLSTM(LSTM):
    """onnxruntime's dynamically quantized LSTM. The whole input, and the hidden state at each
    step, are rounded to 8 bits of their range."""

    in_onnx = False
    quantizes_dynamically = True

    def infer(self, *operands: Value | None) -> list[TensorType]:
        types = super().infer(*operands)
        require_dtype(operands[0], np.float32)
        return types

    def run(self, x: Array, *operands: Any) -> list[Array]:
        lengths = dict(zip(self.port_names[1:], operands, strict=False)).get("sequence_lens")
        require(lengths is None or np.all(lengths == len(x)), "a sequence is not of full length")
        return super().run(_rounded(x), *operands)

    def step(self, cell: Cell, inflow: Array, *state: Array) -> list[Array]:
        return super().step(cell, inflow, _rounded(state[0]), state[1])
