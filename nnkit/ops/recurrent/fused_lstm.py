"""Fused LSTM layers. Their ports are in TFLite's order."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from nnkit.ir import Array, Ints, TensorType, Value, size_of
from nnkit.ops.base import Op, op, require
from nnkit.ops.dims import mapped, same_dim
from nnkit.ops.nn.activations import sigmoid
from nnkit.ops.recurrent.base import (
    ACTIVATIONS,
    BACKWARD,
    FORWARD,
    Bidirectional,
    Operands,
    Recurrent,
    Sizes,
    prefixed,
    role_of,
)

GATES = INPUT, FORGET, CANDIDATE, OUTPUT = "_i", "_f", "_c", "_o"
_WEIGHTS = (
    *prefixed("W", GATES),
    *prefixed("R", GATES),
    *prefixed("peephole", (INPUT, FORGET, OUTPUT)),
    *prefixed("bias", GATES),
    *("projection", "projection_bias"),
)
_STATES = ("hidden", "cell")
_GATE_SHAPES = {
    "W": ("cells", "features"),
    "A": ("cells", "auxiliary features"),
    "R": ("cells", "outputs"),
    "peephole": ("cells",),
    "bias": ("cells",),
    "norm": ("cells",),
}
VARIANCE_FLOOR = 1e-8
WIDE_INNER_COUNT, NARROW_INNER_COUNT = 5, 12


def gates_of(ports: Container[str]) -> Sequence[str]:
    """Without weights of its own, the input gate is 1 minus the forget gate (CIFG)."""
    return GATES if f"W{INPUT}" in ports else GATES[1:]


class GatedRecurrent(Recurrent):
    """Each gate sums W x, R hidden and a peephole on the cell, is normalized if it has `norm`
    coefficients, and adds a bias. An `R` of rank 1 is a diagonal. A clip of 0 is none."""

    states = _STATES

    cell_clip: float = 0.0
    projection_clip: float = 0.0

    def check_cell(self, sizes: Sizes) -> None:
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "a clip cannot be negative")
        operands = sizes.operands
        gates = gates_of(operands)
        roles = {"W", "R", "bias", *map(role_of, operands)}
        for role, shape in _GATE_SHAPES.items():
            for port in prefixed(role, gates if role in roles else ()):
                if role == "R" and sizes.operand(port).rank == 1:
                    sizes.expect(port, "cells")
                    sizes.expect(port, "outputs")
                elif port != f"peephole{CANDIDATE}":
                    sizes.expect(port, *shape)
        for port in (f"R{INPUT}", f"bias{INPUT}"):
            require(INPUT in gates or port not in operands, f"it has {port} but no W{INPUT}")
        if "projection" in operands or "projection_bias" in operands:
            sizes.expect("projection", "outputs", "cells")
        else:
            same_dim(sizes["outputs"], sizes["cells"], "without a projection, outputs and cells")
        if "projection_bias" in operands:
            sizes.expect("projection_bias", "outputs")
        sizes.expect_state("hidden", "batch", "outputs")
        sizes.expect_state("cell", "batch", "cells")

    def sweep(self, operands: Operands) -> Sequence[Array]:
        gates, activate = gates_of(operands), ACTIVATIONS[self.activation]
        vectors = {p: operands.real(p) for p, array in operands.arrays.items() if array.ndim == 1}
        biases = [0.0 if f"norm{gate}" in vectors else vectors[f"bias{gate}"] for gate in gates]
        inflows = dict(zip(gates, operands.inflows(gates, biases), strict=True))
        dense = [gate for gate in gates if f"R{gate}" not in vectors]
        recur = operands.linear(prefixed("R", dense))
        project = operands.linear(["projection"]) if "projection" in operands else None

        def total(gate: str) -> Array:
            fed_back = products[gate] if gate in products else vectors[f"R{gate}"] * hidden
            summed = inflows[gate][step] + fed_back
            if f"peephole{gate}" in vectors:
                summed += vectors[f"peephole{gate}"] * cell
            if f"norm{gate}" in vectors:
                summed = _normalized(summed) * vectors[f"norm{gate}"] + vectors[f"bias{gate}"]
            return np.asarray(summed)

        y, hidden, cell = started(operands)
        for step in range(len(y)):
            products = dict(zip(dense, recur(hidden), strict=True))
            kept = sigmoid(total(FORGET))
            admitted = sigmoid(total(INPUT)) if INPUT in gates else 1 - kept
            cell = clipped(kept * cell + admitted * activate(total(CANDIDATE)), self.cell_clip)
            hidden = sigmoid(total(OUTPUT)) * activate(cell)
            if project:
                projected = project(hidden)[0] + vectors.get("projection_bias", 0)
                hidden = clipped(projected, self.projection_clip)
            y[step] = hidden
        return y, hidden, cell


def started(operands: Operands) -> tuple[Array, Array, Array]:
    """Room for the outputs, and both stored states with a row for each sequence."""
    arrays = operands.arrays
    steps, batch, _ = arrays["x"].shape
    cells, outputs = len(arrays[f"W{OUTPUT}"]), arrays[f"R{OUTPUT}"].shape[-1]
    hidden, cell = arrays["hidden"].reshape(batch, outputs), arrays["cell"].reshape(batch, cells)
    return np.empty((steps, batch, outputs), hidden.dtype), hidden, cell


def clipped(x: Array, bound: float) -> Array:
    return np.minimum(np.maximum(x, -bound), bound) if bound else x


def _normalized(x: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    return np.asarray(centred * (1 / np.sqrt(variance + VARIANCE_FLOOR)))


@op
class SequenceLSTM(GatedRecurrent):
    """On integers, `inner_scales` and `inner_zero_points` describe the values inside a step, as
    TFLite's intermediate tensors do. Five are each gate's sum and the unprojected output. Twelve,
    for products that are narrowed to 8 bits, are each gate's sum, its W x and its R hidden."""

    port_names = ("x", *_WEIGHTS, *_STATES, *prefixed("norm", GATES))

    inner_scales: tuple[float, ...] = ()
    inner_zero_points: Ints = ()

    def check_cell(self, sizes: Sizes) -> None:
        GatedRecurrent.check_cell(self, sizes)
        count = len(self.inner_scales)
        require(count in (0, WIDE_INNER_COUNT, NARROW_INNER_COUNT), f"it has {count} inner scales")
        require(len(self.inner_zero_points) == count, "each inner scale needs a zero point")
        require(all(scale > 0 for scale in self.inner_scales), "inner scales must be positive")


@op
class BidirectionalLSTM(Bidirectional, GatedRecurrent):
    port_names = (
        *("x", *prefixed(FORWARD, _WEIGHTS), *prefixed(BACKWARD, _WEIGHTS)),
        *(*prefixed(FORWARD, _STATES), *prefixed(BACKWARD, _STATES)),
        *("aux", *prefixed(f"{FORWARD}A", GATES), *prefixed(f"{BACKWARD}A", GATES)),
    )


@op
class BasicLSTM(Op):
    """One step with one matrix, whose rows are the input, candidate, forget and output gates.

    It returns the new hidden and cell states, `x` joined with `hidden`, and the gates' sums.
    """

    family = "recurrent"
    in_onnx = False

    def infer(
        self, x: Value, hidden: Value, weights: Value, bias: Value, cell: Value
    ) -> list[TensorType]:
        sizes = Sizes({"x": x, "hidden": hidden, "weights": weights, "bias": bias, "cell": cell})
        sizes.expect("x", "batch", "features")
        sizes.expect("hidden", "batch", "cells")
        sizes.expect("cell", "batch", "cells")
        features, cells = sizes["features"], sizes["cells"]
        sizes["gates"] = mapped(cells, lambda count: 4 * count)
        if isinstance(features, int):
            sizes["columns"] = mapped(cells, lambda count: features + count)
        sizes.expect("weights", "gates", "columns")
        sizes.expect("bias", "gates")
        inner = [x.type.with_shape((sizes["batch"], sizes[name])) for name in ("columns", "gates")]
        return [hidden.type, cell.type, *inner]

    def run(self, x: Array, hidden: Array, weights: Array, bias: Array, cell: Array) -> list[Array]:
        joined = np.concatenate([x, hidden], axis=1)
        sums = joined @ weights.T + bias
        admitted, candidate, kept, shown = np.split(sums, 4, axis=1)
        cell = sigmoid(admitted) * np.tanh(candidate) + sigmoid(kept) * cell
        return [sigmoid(shown) * np.tanh(cell), cell, joined, sums]

    def macs(self, output: Value, x: Value, hidden: Value, weights: Value, *_: Value) -> int | None:
        return size_of((output.shape[0], *weights.shape))
