"""Recurrent layers with integer weights and float activations, and the exact SVDF."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.dynamic_range import MAX_STEPS, quantize_activations
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, high_product, saturated, shift_right
from nnkit.ops.quantized.kernels.products import exact_dtype
from nnkit.ops.recurrent.base import Operands, Recurrent, role_of
from nnkit.ops.recurrent.fused_rnn import SVDF

Step = Callable[[Array], Array]
Format = Mapping[str, str]
"""The dtype of each role. An integer has one scale for the whole tensor."""

SVDF_FORMAT = {"x": "int8", "W": "int8", "taps": "int16", "bias": "int32", "memory": "int16"}


def operands_of(stored: Mapping[str, Stored]) -> Operands:
    arrays = {port: operand.data for port, operand in stored.items()}
    return Operands(arrays, {port: item.quant for port, item in stored.items() if item.quant})


def is_stored_as(dtype: str, quant: Quantization | None) -> bool:
    return quant is not None and quant.axis is None and quant.dtype == dtype


def has_format(operands: Operands, dtypes: Format) -> bool:
    return all(is_stored_as(dtypes[role_of(p)], operands.quants.get(p)) for p in operands.arrays)


def product(weights: Array, zero_point: int = 0) -> Step:
    """The function from `x` to `(x - zero_point) @ weights.T`, for factors of 8 bits."""
    dtype = exact_dtype(weights.shape[1] * MAX_STEPS * MAX_STEPS)
    matrix = weights.T.astype(dtype)
    return lambda x: ((x.astype(dtype) - zero_point) @ matrix).astype(np.int64)


def product_factor(first: Array | float, second: Array | float, output: Array) -> Multiplier:
    """Takes a product of steps of two scales to steps of `output`. In float64, as in LiteRT."""
    return Multiplier.of(float(first) * float(second) / float(output))


def within(x: Array, bits: int) -> Array:
    return np.minimum(np.maximum(x, -(1 << bits - 1)), (1 << bits - 1) - 1)


def wrapped(x: Array) -> Array:
    """What is left of `x` in a 32-bit register."""
    return x.astype(np.int32).astype(np.int64)


def scaled(x: Array, factor: Multiplier) -> Array:
    """Like `round_twice`, but with LiteRT's overflow, which sums of 16-bit products can reach."""
    raised = wrapped(x << np.maximum(factor.shift, 0))
    return shift_right(high_product(raised, factor.fraction), np.maximum(-factor.shift, 0))


@dataclass(frozen=True)
class _DynamicRange(Operands):
    asymmetric: bool

    def linear(self, ports: Sequence[str]) -> Callable[[Array], list[Array]]:
        if not all(is_stored_as("int8", self.quants.get(port)) for port in ports):
            return super().linear(ports)
        products = [(product(self.arrays[port]), self.quants[port].scale) for port in ports]

        def multiply(x: Array) -> list[Array]:
            steps, scales = quantize_activations(x, self.asymmetric)
            return [sums(steps).astype(np.float32) * (scales * scale) for sums, scale in products]

        return multiply


def dynamic_range(
    op: Recurrent, outputs: Sequence[Quantization | None], *stored: Stored | None
) -> list[Array] | None:
    """Each vector is quantized by its own range just before a matrix multiplies it."""
    if op.dynamic_range == "none" or any(outputs):
        return None
    plain = operands_of(op.by_port(stored))
    operands = _DynamicRange(plain.arrays, plain.quants, op.dynamic_range == "asymmetric")
    return op.unrolled(operands, op.sweep)


exact("SequenceRNN", "BidirectionalRNN", "BidirectionalLSTM")(dynamic_range)


@exact("SVDF")
def svdf(
    op: SVDF, outputs: Sequence[Quantization | None], *stored: Stored | None
) -> list[Array] | None:
    operands, output = operands_of(op.by_port(stored)), outputs[0]
    if not (output and has_format(operands, SVDF_FORMAT) and op.activation == "Identity"):
        return dynamic_range(op, outputs, *stored)
    arrays, quants = operands.arrays, operands.quants
    inward = product_factor(quants["x"].scale, quants["W"].scale, quants["memory"].scale)
    outward = product_factor(quants["memory"].scale, quants["taps"].scale, output.scale)
    features = product(arrays["W"], int(quants["x"].zero_point))(arrays["x"])
    newest = within(scaled(features, inward), 16)
    sums, memory = op.filtered(newest, arrays["memory"], arrays["taps"])
    y = saturated(scaled(sums + arrays.get("bias", 0), outward), output)
    return [y, memory.astype(np.int16).reshape(arrays["memory"].shape)]
