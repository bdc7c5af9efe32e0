"""ONNX's quantized ops. Their tensors are plain integers, and their parameters are operands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Array, Dim, Ints, TensorType, Value
from nnkit.ops.base import Op, Permuted, op, require
from nnkit.ops.dims import axis_of, mapped

UINT8 = np.dtype(np.uint8)
FLOAT32 = np.dtype(np.float32)


def saturated(steps: Array, zero_point: Array) -> Array:
    """`steps` rounded with ties to even, above `zero_point` and in its dtype. NaN is the least."""
    limits = np.iinfo(zero_point.dtype)
    stored = np.asarray(np.rint(steps) + zero_point)
    stored[np.isnan(stored)] = limits.min
    return stored.clip(limits.min, limits.max, out=stored).astype(zero_point.dtype)


def is_single(parameter: Value) -> bool:
    return parameter.rank <= 1 and parameter.type.size == 1


def require_dtype(value: Value | None, *allowed: Any) -> None:
    if value and value.dtype not in allowed:
        names = " or ".join(str(np.dtype(dtype)) for dtype in allowed)
        raise GraphError(f"{value.name!r} is {value.dtype}, but must be {names}")


class LinearConversion(Op):
    """Its parameters are for the whole tensor, for each index along `axis`, or for each block."""

    family = "quantization"
    kinds = ""
    converts = True

    axis: int = 1
    block_size: int = 0

    def check_parameters(self, x: Value, scale: Value, zero_point: Value | None) -> None:
        require_dtype(scale, np.float32, np.float16)
        require(self.block_size >= 0, f"its block size is {self.block_size}")
        expected: list[Dim] | None = None
        if self.block_size:
            expected, axis = list(x.shape), axis_of(self.axis, x.rank)
            expected[axis] = mapped(expected[axis], lambda size: -(-size // self.block_size))
        elif not (is_single(scale) or (scale.rank == 1 and scale.type.size is None)):
            expected = [x.shape[axis_of(self.axis, x.rank)]]
        fits = expected is None or scale.type.admits(expected)
        require(fits, f"the scale {scale.type} does not fit {x.type} on axis {self.axis}")
        if zero_point and not (is_single(scale) and is_single(zero_point)):
            fits = zero_point.type.admits(scale.shape)
            require(fits, f"the zero point {zero_point.type} does not fit the scale {scale.type}")

    def spread(self, parameter: Array, x: Array) -> Array:
        """`parameter` in a form that broadcasts against `x`."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.axis % x.ndim
        if self.block_size:
            return parameter.take(np.arange(x.shape[axis]) // self.block_size, axis)
        return parameter.reshape(len(parameter), *[1] * (x.ndim - axis - 1))

    def permuted(
        self, perm: Ints, x: Value, scale: Value, zero_point: Value | None = None
    ) -> Permuted | None:
        if self.block_size or x.rank != len(perm) or scale.type.size is None:
            return None
        attrs = {} if is_single(scale) else {"axis": perm.index(self.axis % x.rank)}
        return Permuted((0,), perm, attrs)


@op
class QuantizeLinear(LinearConversion):
    """To the zero point's dtype, or to uint8. It divides in float32."""

    output_scale_port = 1

    def infer(self, x: Value, scale: Value, zero_point: Value | None = None) -> TensorType:
        self.check_parameters(x, scale, zero_point)
        require_dtype(x, scale.dtype)
        require_dtype(zero_point, np.uint8, np.int8, np.uint16, np.int16)
        return TensorType(zero_point.dtype if zero_point else UINT8, x.shape)

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        offset = np.zeros((), UINT8) if zero_point is None else self.spread(zero_point, x)
        return saturated(np.divide(x, self.spread(scale, x), dtype=FLOAT32), offset)


@op
class DequantizeLinear(LinearConversion):
    """To the scale's dtype."""

    input_scale_ports = {0: 1}

    def infer(self, x: Value, scale: Value, zero_point: Value | None = None) -> TensorType:
        self.check_parameters(x, scale, zero_point)
        require_dtype(x, np.uint8, np.int8, np.uint16, np.int16, np.int32)
        require_dtype(zero_point, x.dtype)
        return TensorType(scale.dtype, x.shape)

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        offset = 0 if zero_point is None else self.spread(zero_point, x)
        exact = FLOAT32 if x.itemsize <= 2 else np.int32
        steps = np.subtract(x, offset, dtype=exact).astype(FLOAT32, copy=False)
        return np.asarray(steps * self.spread(scale, x), scale.dtype)


@op
class DynamicQuantizeLinear(Op):
    """To uint8 over the range of the elements and 0. Also gives the scale and the zero point."""

    family = "quantization"
    converts = True
    quantizes_dynamically = True

    def infer(self, x: Value) -> list[TensorType]:
        require_dtype(x, np.float32)
        return [replace(x.type, dtype=UINT8), TensorType(FLOAT32, ()), TensorType(UINT8, ())]

    def run(self, x: Array) -> list[Array]:
        least, most = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((most - least) / 255 if most > least else 1, FLOAT32)
        zero_point = saturated(-least / scale, np.zeros((), UINT8))
        return [saturated(x / scale, zero_point), scale, zero_point]
