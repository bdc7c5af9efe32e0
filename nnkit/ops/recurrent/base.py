"""What the fused recurrent ops share: named ports, directions and the order of time.

Each op takes its state as operands, and returns the new state after its outputs proper.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np

from nnkit.ir import Array, Dim, Quantization, TensorType, Value, size_of
from nnkit.ops.base import Op, require, require_choice
from nnkit.ops.dims import same_dim
from nnkit.ops.math.matmul import DYNAMIC_RANGES

T = TypeVar("T")

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "ReluN1To1": lambda x: np.clip(x, -1, 1),
    "Tanh": np.tanh,
    "SignBit": lambda x: np.signbit(x).astype(x.dtype),
}
FORWARD, BACKWARD = "forward_", "backward_"


def prefixed(prefix: str, ports: Iterable[str]) -> tuple[str, ...]:
    return tuple(prefix + port for port in ports)


def role_of(port: str) -> str:
    """A port's name without its direction and gate: "W" for "forward_W_i"."""
    return re.sub(f"^({FORWARD}|{BACKWARD})|_[ifco]$", "", port)


class Sizes(dict[str, Dim]):
    """Holds the operands of one direction to the sizes that they share, each under a name."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self.operands = values

    def operand(self, port: str) -> Value:
        require(port in self.operands, f"its input {port!r} is missing")
        return self.operands[port]

    def expect(self, port: str, *names: str) -> None:
        value = self.operand(port)
        require(value.rank == len(names), f"{port} must be [{', '.join(names)}], not {value.type}")
        for name, dim in zip(names, value.shape, strict=True):
            self[name] = same_dim(self.get(name, dim), dim, f"the numbers of {name} at {port}")

    def expect_state(self, port: str, *names: str) -> None:
        """A state may have any shape that holds one element for each index of `names`."""
        state, size = self.operand(port).type, size_of([self[name] for name in names])
        fits = None in (size, state.size) or size == state.size
        require(fits, f"{port} must hold {' x '.join(names)} = {size} elements, not {state}")


@dataclass(frozen=True)
class Operands:
    """Stored elements and their parameters, by port. Subclasses multiply in other ways."""

    arrays: Mapping[str, Array]
    quants: Mapping[str, Quantization]

    def __contains__(self, port: object) -> bool:
        return port in self.arrays

    def real(self, port: str) -> Array:
        quant = self.quants.get(port)
        return quant.dequantize(self.arrays[port]) if quant else self.arrays[port]

    def linear(self, ports: Sequence[str]) -> Callable[[Array], list[Array]]:
        """The function from `x` to `x @ weights.T` for the weights at each of `ports`."""
        matrices = [self.real(port).T for port in ports]
        return lambda x: [x @ matrix for matrix in matrices]

    def inflows(self, gates: Sequence[str], biases: Sequence[Array | float]) -> list[Array]:
        """What the inputs add to each gate, for all steps at once."""
        steps, batch, _ = self.arrays["x"].shape
        totals = list(biases)
        for source, role in (("x", "W"), ("aux", "A")):
            if source in self:
                x = self.real(source)
                rows = x.reshape(steps * batch, x.shape[2])
                products = self.linear(prefixed(role, gates))(rows)
                totals = [total + product for total, product in zip(totals, products, strict=True)]
        return [np.reshape(total, (steps, batch, np.shape(total)[1])) for total in totals]


Sweep = Callable[[Operands], Sequence[Array]]
"""Takes one direction's operands, with `x` as [time, batch, features] in the order of reading.
Returns the outputs in that order, and then the new states."""


class Recurrent(Op):
    """`x` is a sequence of rank 3, or one step as [batch, features]."""

    family = "recurrent"
    in_onnx = False
    directions: ClassVar[tuple[str, ...]] = ("",)
    states: ClassVar[tuple[str, ...]]
    matrices: ClassVar[tuple[str, ...]] = ("W", "R", "A", "projection")
    """The roles whose every element takes part in one multiplication for each step."""

    activation: str = "Tanh"
    time_major: bool = True
    dynamic_range: str = "none"

    def check_cell(self, sizes: Sizes) -> None:
        """Check one direction's operands, and find the number of its "outputs"."""
        raise NotImplementedError

    def sweep(self, operands: Operands) -> Sequence[Array]:
        raise NotImplementedError

    @property
    def quantizes_dynamically(self) -> bool:
        return self.dynamic_range != "none"

    @property
    def merges(self) -> bool:
        return False

    @property
    def state_ports(self) -> list[str]:
        return [direction + state for direction in self.directions for state in self.states]

    def by_port(self, operands: Iterable[T | None]) -> dict[str, T]:
        pairs = zip(self.port_names, operands, strict=False)
        return {port: operand for port, operand in pairs if operand is not None}

    def infer(self, *operands: Value | None) -> list[TensorType]:
        require_choice("activation", self.activation, list(ACTIVATIONS))
        require_choice("dynamic_range", self.dynamic_range, DYNAMIC_RANGES)
        values = self.by_port(operands)
        inputs = Sizes(values)
        x = inputs.operand("x")
        leading = ["steps", "batch"] if self.time_major else ["batch", "steps"]
        leading = ["batch"] if x.rank == 2 else leading
        if "aux" in values:
            inputs.expect("x", *leading, "features")
            inputs.expect("aux", *leading, "auxiliary features")
        widths = []
        for direction in self.directions:
            sizes = Sizes(facing(direction, values))
            sizes.expect("x", *leading, "features")
            if any(role_of(port) == "A" for port in sizes.operands):
                sizes.expect("aux", *leading, "auxiliary features")
            self.check_cell(sizes)
            widths.append(sizes["outputs"])
        if self.merges:
            fixed = [width for width in widths if isinstance(width, int)]
            require(fixed == widths, "it can merge only outputs of a fixed size")
            widths = [sum(fixed)]
        outputs = [x.type.with_shape((*x.shape[:-1], width)) for width in widths]
        return outputs + [values[port].type for port in self.state_ports]

    def run(self, *operands: Array | None) -> list[Array]:
        return self.unrolled(Operands(self.by_port(operands), {}), self.sweep)

    def unrolled(self, operands: Operands, sweep: Sweep) -> list[Array]:
        """The op's results, where `sweep` computes a direction."""
        outputs, states = [], []
        is_step = operands.arrays["x"].ndim == 2
        axes = (0, 1, 2) if self.time_major else (1, 0, 2)
        for direction in self.directions:
            order = slice(None, None, -1 if direction == BACKWARD else 1)
            arrays = facing(direction, operands.arrays)
            for port in arrays.keys() & {"x", "aux"}:
                arrays[port] = (
                    arrays[port][None] if is_step else arrays[port].transpose(axes)[order]
                )
            quants = facing(direction, operands.quants)
            y, *new = sweep(replace(operands, arrays=arrays, quants=quants))
            outputs.append(y[0] if is_step else y[order].transpose(axes))
            for port, state in zip(self.states, new, strict=True):
                states.append(state.reshape(arrays[port].shape))
        return ([np.concatenate(outputs, axis=-1)] if self.merges else outputs) + states

    def macs(self, output: Value, *operands: Value | None) -> int | None:
        shapes = [v.shape for p, v in self.by_port(operands).items() if role_of(p) in self.matrices]
        counts = [size_of((*output.shape[:-1], *shape)) for shape in shapes]
        return None if None in counts else sum(filter(None, counts))


class Bidirectional(Recurrent):
    """Has an output for each direction, or both side by side if `merge_outputs` is set.

    Both directions read `aux` through their weights `A`. Without those, the backward direction
    reads `aux` in place of `x`, as in a stack of layers whose directions stay apart.
    """

    directions = (FORWARD, BACKWARD)

    merge_outputs: bool = False

    @property
    def merges(self) -> bool:
        return self.merge_outputs


def facing(direction: str, operands: Mapping[str, T]) -> dict[str, T]:
    """The operands of one direction, under the names that they have where there is only one."""
    own = {p.removeprefix(direction): v for p, v in operands.items() if p.startswith(direction)}
    inputs = {port: operands[port] for port in ("x", "aux") if port in operands}
    if "aux" in inputs and not any(role_of(port) == "A" for port in own):
        aux = inputs.pop("aux")
        inputs = {"x": aux} if direction == BACKWARD else inputs
    return own | inputs
