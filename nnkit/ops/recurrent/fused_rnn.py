"""Fused recurrent layers without gates. Their ports are in TFLite's order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from nnkit.ir import Array
from nnkit.ops.base import op, require
from nnkit.ops.dims import mapped
from nnkit.ops.recurrent.base import (
    ACTIVATIONS,
    BACKWARD,
    FORWARD,
    Bidirectional,
    Operands,
    Recurrent,
    Sizes,
    prefixed,
)

_CELL = ("W", "R", "bias", "hidden")


@op
class SequenceRNN(Recurrent):
    """hidden = activation(bias + W x + R hidden) at each step."""

    port_names: ClassVar[tuple[str, ...]] = ("x", *_CELL)
    states = ("hidden",)

    def check_cell(self, sizes: Sizes) -> None:
        sizes.expect("W", "outputs", "features")
        sizes.expect("R", "outputs", "outputs")
        sizes.expect("bias", "outputs")
        sizes.expect("hidden", "batch", "outputs")
        if "aux" in sizes.operands:
            sizes.expect("A", "outputs", "auxiliary features")

    def sweep(self, operands: Operands) -> Sequence[Array]:
        [y] = operands.inflows([""], [operands.real("bias")])
        recur, activate = operands.linear(["R"]), ACTIVATIONS[self.activation]
        hidden = operands.real("hidden")
        for step, inflow in enumerate(y):
            y[step] = hidden = activate(inflow + recur(hidden)[0])
        return y, hidden


@op
class BidirectionalRNN(Bidirectional, SequenceRNN):
    """With `sweep_per_step`, it reads the whole sequence once for each of its steps."""

    port_names = (
        *("x", *prefixed(FORWARD, _CELL), *prefixed(BACKWARD, _CELL)),
        *("aux", f"{FORWARD}A", f"{BACKWARD}A"),
    )

    sweep_per_step: bool = False

    def sweep(self, operands: Operands) -> Sequence[Array]:
        y, hidden = SequenceRNN.sweep(self, operands)
        for _ in range(len(y) - 1 if self.sweep_per_step else 0):
            resumed = replace(operands, arrays={**operands.arrays, "hidden": hidden})
            y, hidden = SequenceRNN.sweep(self, resumed)
        return y, hidden


@op
class SVDF(Recurrent):
    """A convolution over time, factored into `W` over features and `taps` over past steps.

    `memory` holds each filter's latest results, and each output sums `rank` adjacent filters.
    """

    port_names = ("x", "W", "taps", "bias", "memory")
    states = ("memory",)
    matrices = ("W", "taps")

    rank: int = 1

    def check_cell(self, sizes: Sizes) -> None:
        require(sizes.operand("x").rank == 2, "it takes one step, as [batch, features]")
        sizes.expect("W", "filters", "features")
        sizes.expect("taps", "filters", "taps")
        require(sizes["taps"] != 0, "it must have a tap")
        sizes.expect_state("memory", "batch", "filters", "taps")
        filters = sizes["filters"]
        divides = self.rank > 0 and (isinstance(filters, str) or filters % self.rank == 0)
        require(divides, f"its rank {self.rank} must divide its {filters} filters")
        sizes["outputs"] = mapped(filters, lambda count: count // self.rank)
        if "bias" in sizes.operands:
            sizes.expect("bias", "outputs")

    def sweep(self, operands: Operands) -> Sequence[Array]:
        [newest] = operands.linear(["W"])(operands.real("x")[0])
        y, memory = self.filtered(newest, operands.real("memory"), operands.real("taps"))
        if "bias" in operands:
            y = y + operands.real("bias")
        return ACTIVATIONS[self.activation](y)[None], memory

    def filtered(self, newest: Array, memory: Array, taps: Array) -> tuple[Array, Array]:
        """The outputs before the bias, and the memory with `newest` in place of its oldest."""
        batch, filters = newest.shape
        past = memory.reshape(batch, *taps.shape)[..., 1:]
        memory = np.concatenate([past, newest[..., None]], axis=-1)
        sums = (memory * taps).sum(axis=-1)
        return sums.reshape(batch, filters // self.rank, self.rank).sum(axis=-1), memory
