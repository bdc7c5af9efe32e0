"""ONNX's convolutions and matrix products of 8-bit integers. Their sums are exact."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Array, Ints, TensorType, Value
from nnkit.ops.base import Op, attributes, op, require
from nnkit.ops.math.matmul import MatMul
from nnkit.ops.nn.conv import Conv
from nnkit.ops.nn.window import Windowed
from nnkit.ops.quantized.qdq import FLOAT32, is_single, require_dtype, saturated

_INT32 = np.dtype(np.int32)


def _centered(stored: Array, zero_point: Array | None) -> Array:
    """As float64, in which BLAS adds integers exactly."""
    return np.asarray(np.subtract(stored, 0 if zero_point is None else zero_point, dtype=float))


def _wrapped(sums: Array) -> Array:
    return sums.astype(np.int64).astype(_INT32)


def _check_factor(
    stored: Value, scale: Value | None, zero_point: Value | None, *shapes: tuple[Any, ...]
) -> None:
    """Its parameters must be single, or have one of the `shapes`."""
    require_dtype(stored, np.uint8, np.int8)
    require_dtype(zero_point, stored.dtype)
    require_dtype(scale, np.float32, np.float16)
    for parameter in filter(None, (scale, zero_point)):
        fits = is_single(parameter) or any(map(parameter.type.admits, shapes))
        require(fits, f"{parameter.name!r}, {parameter.type}, does not fit {stored.type}")


def _output_type(sums: TensorType, scale: Value, zero_point: Value) -> TensorType:
    _check_factor(zero_point, scale, zero_point)
    return replace(sums, dtype=zero_point.dtype)


def _requantized(sums: Array, a: Array, b: Array, y: Array, zero_point: Array) -> Array:
    """By the factor a * b / y, in float32 as onnxruntime does."""
    factor = a.astype(FLOAT32) * b.astype(FLOAT32) / y.astype(FLOAT32).reshape(())
    return saturated(sums.astype(FLOAT32) * factor, zero_point.reshape(()))


class IntegerConvolution(Windowed):
    family = "convolution"
    kinds = ""

    group: int = 1

    @property
    def conv(self) -> Conv:
        return Conv(**attributes(self))

    def kernel(self, *operands: Any) -> Ints:
        return self.split(operands[self.layout_ports[1]].shape)[1]

    def macs(self, output: Value, *operands: Any) -> int | None:
        return self.conv.macs(output, *(operands[port] for port in self.layout_ports))

    def sums(self, x: Array, w: Array, x_zero: Array | None, w_zero: Array | None) -> Array:
        by_filter = None if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
        return _wrapped(self.conv.run(_centered(x, x_zero), _centered(w, by_filter)))


@op
class ConvInteger(IntegerConvolution):
    quantizes_dynamically = True
    weight_ports = (1,)

    def infer(
        self, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
    ) -> TensorType:
        _check_factor(x, None, x_zero)
        _check_factor(w, None, w_zero, w.shape[:1])
        return replace(self.conv.infer(x, w), dtype=_INT32)

    def run(
        self, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
    ) -> Array:
        return self.sums(x, w, x_zero, w_zero)


@op
class QLinearConv(IntegerConvolution):
    weight_ports = (3, 8)
    input_scale_ports = {0: 1, 3: 4}
    output_scale_port = 6

    def infer(
        self, x: Value, x_scale: Value, x_zero: Value, w: Value, w_scale: Value, w_zero: Value,
        y_scale: Value, y_zero: Value, bias: Value | None = None,
    ) -> TensorType:  # fmt: skip
        _check_factor(x, x_scale, x_zero)
        _check_factor(w, w_scale, w_zero, w.shape[:1])
        require_dtype(bias, np.int32)
        return _output_type(self.conv.infer(x, w, bias), y_scale, y_zero)

    def run(
        self, x: Array, x_scale: Array, x_zero: Array, w: Array, w_scale: Array, w_zero: Array,
        y_scale: Array, y_zero: Array, bias: Array | None = None,
    ) -> Array:  # fmt: skip
        sums = self.to_channels_last(self.sums(x, w, x_zero, w_zero))
        sums = sums if bias is None else sums + bias
        return self.from_channels_last(_requantized(sums, x_scale, w_scale, y_scale, y_zero))


class IntegerProduct(Op):
    """The first matrix may have parameters for each row, and the second for each column."""

    family = "dense"
    kinds = ""

    def channel_axis(self, weights: Value) -> int:
        return weights.rank - 1

    def macs(self, output: Value, *operands: Any) -> int | None:
        return MatMul().macs(output, operands[0], operands[self.weight_ports[0]])

    def sums_type(
        self, a: Value, a_scale: Value | None, a_zero: Value | None,
        b: Value, b_scale: Value | None, b_zero: Value | None,
    ) -> TensorType:  # fmt: skip
        rows = [a.shape[-2:-1], (*a.shape[:-1], 1)] if min(a.rank, b.rank) > 1 else []
        columns = [b.shape[-1:]] if b.rank > 1 else []
        columns += [(*b.shape[:-2], 1, b.shape[-1])] if rows else []
        _check_factor(a, a_scale, a_zero, *rows)
        _check_factor(b, b_scale, b_zero, *columns)
        return replace(MatMul().infer(a, b), dtype=_INT32)

    def sums(self, a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
        by_row = None if a_zero is None else _by_row(a_zero)
        return _wrapped(np.asarray(_centered(a, by_row) @ _centered(b, b_zero)))


def _by_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 and parameter.size > 1 else _bare(parameter)


def _bare(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


@op
class MatMulInteger(IntegerProduct):
    quantizes_dynamically = True
    weight_ports = (1,)

    def infer(
        self, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
    ) -> TensorType:
        return self.sums_type(a, None, a_zero, b, None, b_zero)

    def run(
        self, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
    ) -> Array:
        return self.sums(a, b, a_zero, b_zero)


@op
class QLinearMatMul(IntegerProduct):
    weight_ports = (3,)
    input_scale_ports = {0: 1, 3: 4}
    output_scale_port = 6

    def infer(
        self, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value,
        y_scale: Value, y_zero: Value,
    ) -> TensorType:  # fmt: skip
        return _output_type(self.sums_type(a, a_scale, a_zero, b, b_scale, b_zero), y_scale, y_zero)

    def run(
        self, a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array,
        y_scale: Array, y_zero: Array,
    ) -> Array:  # fmt: skip
        sums = self.sums(a, b, a_zero, b_zero)
        return _requantized(sums, _by_row(a_scale), _bare(b_scale), y_scale, y_zero)
