"""The com.microsoft operators that onnxruntime's quantizer writes, in ONNX's own ops.

Each tensor comes with its scale and its zero point. Most dequantize, compute and quantize.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.ir import Array, Ints, Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of
from nnkit.rewrite import Operand

reads_contrib = partial(reads, domain="com.microsoft")


def _reals(call: OnnxCall, *operands: Value | None) -> list[Value]:
    """The floats that each three of the `operands` stand for."""
    require(operands and len(operands) % 3 == 0, "each input needs a scale and a zero point")
    triples = (operands[start : start + 3] for start in range(0, len(operands), 3))
    return [call.op("DequantizeLinear", *triple) for triple in triples]


def _stored(
    call: OnnxCall, y: Value, scale: Value | None, zero: Value | None, like: Value
) -> Value:
    return call.op("QuantizeLinear", y, scale, zero or np.zeros((), like.dtype))


@reads_contrib("QLinearAdd", "QLinearMul")
def binary(
    call: OnnxCall, a: Value, a_scale: Value, a_zero: Value | None,
    b: Value, b_scale: Value, b_zero: Value | None, scale: Value, zero: Value | None,
) -> Value:  # fmt: skip
    reals = _reals(call, a, a_scale, a_zero, b, b_scale, b_zero)
    return _stored(call, call.op(call.operator.op.removeprefix("QLinear"), *reals), scale, zero, a)


@reads_contrib("QLinearSigmoid")
def sigmoid(
    call: OnnxCall, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None
) -> Value:
    return _stored(call, call.op("Sigmoid", *_reals(call, x, x_scale, x_zero)), scale, zero, x)


@reads_contrib("QLinearLeakyRelu")
def leaky_relu(
    call: OnnxCall, x: Value, x_scale: Value, x_zero: Value | None, scale: Value,
    zero: Value | None, *, alpha: float = 0.01,
) -> Value:  # fmt: skip
    y = call.op("LeakyRelu", *_reals(call, x, x_scale, x_zero), alpha=alpha)
    return _stored(call, y, scale, zero, x)


@reads_contrib("QLinearSoftmax")
def softmax(
    call: OnnxCall, x: Value, x_scale: Value, x_zero: Value | None, scale: Value,
    zero: Value | None, *, opset: int, axis: int | None = None,
) -> Value:  # fmt: skip
    """`opset` is the opset of the Softmax that it replaces."""
    [y] = _reals(call, x, x_scale, x_zero)
    axis = axis_of(-1 if axis is None else axis, x.rank)
    if opset < 13 and axis < x.rank - 1:
        rows = call.op("Softmax", call.op("Reshape", y, [0] * axis + [-1]), axis=axis)
        y = call.op("Reshape", rows, call.sketch.shape_of(x, x.rank))
    else:
        y = call.op("Softmax", y, axis=axis)
    return _stored(call, y, scale, zero, x)


@reads_contrib("QLinearAveragePool")
def average_pool(
    call: OnnxCall, x: Value, x_scale: Value, x_zero: Value | None, scale: Value,
    zero: Value | None, *, kernel_shape: Ints, auto_pad: str = "NOTSET", pads: Ints = (),
    strides: Ints = (), ceil_mode: int = 0, count_include_pad: int = 0, channels_last: int = 0,
) -> Value:  # fmt: skip
    if ceil_mode and count_include_pad:
        raise UnsupportedError("ceil_mode with count_include_pad")
    y = call.op(
        "AveragePool", *_reals(call, x, x_scale, x_zero),
        kernel_shape=kernel_shape, auto_pad=auto_pad, pads=pads, strides=strides,
        ceil_mode=ceil_mode, count_include_pad=count_include_pad, channels_last=channels_last,
    )  # fmt: skip
    return _stored(call, y, scale, zero, x)


@reads_contrib("QLinearGlobalAveragePool")
def global_average_pool(
    call: OnnxCall, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value,
    *, channels_last: int = 0,
) -> Value:  # fmt: skip
    require(x.rank > 2, f"it needs a rank of 3 or more, not {x.rank}")
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    y = call.op("ReduceMean", *_reals(call, x, x_scale, x_zero), list(axes))
    return _stored(call, y, scale, zero, x)


@reads_contrib("QLinearConcat")
def concat(call: OnnxCall, scale: Value, zero: Value, *operands: Value, axis: int) -> Value:
    return _stored(call, call.op("Concat", *_reals(call, *operands), axis=axis), scale, zero, zero)


@reads_contrib("QLinearWhere")
def where(call: OnnxCall, condition: Value, *operands: Value) -> Value:
    require(len(operands) == 8, f"it has {len(operands) + 1} inputs")
    *choices, scale, zero = operands
    return _stored(call, call.op("Where", condition, *_reals(call, *choices)), scale, zero, zero)


@reads_contrib("QGemm")
def gemm(
    call: OnnxCall, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value,
    b_zero: Value, bias: Value | None, scale: Value | None, zero: Value | None,
    *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    """Its output is float if it has no output scale."""
    require(a.rank == b.rank == 2, f"it needs two matrices, not {a.type} and {b.type}")
    a = call.sketch.transpose(a, (1, 0)) if transA else a
    b = call.sketch.transpose(b, (1, 0)) if transB else b
    sums = call.op("MatMulInteger", a, b, a_zero, b_zero)
    sums = call.op("Cast", call.op("Add", sums, bias) if bias else sums, to=np.float32)
    factor = call.op("Mul", a_scale if alpha == 1 else call.op("Mul", a_scale, alpha), b_scale)
    if not scale:
        return call.op("Mul", sums, factor)
    steps = call.op("Mul", sums, call.op("Div", factor, scale))
    return _stored(call, steps, call.sketch.constant(1, np.float32), zero, a)


@reads_contrib("MatMulIntegerToFloat")
def matmul_to_float(
    call: OnnxCall, a: Value, b: Value, a_scale: Value, b_scale: Value,
    a_zero: Value | None, b_zero: Value | None, bias: Value | None,
) -> Value:  # fmt: skip
    if a_scale.type.size != 1 or a_scale.dtype != np.float32:
        raise UnsupportedError(f"the scale {a_scale.type}")
    sums = call.op("Cast", call.op("MatMulInteger", a, b, a_zero, b_zero), to=np.float32)
    y = call.op("Mul", sums, call.op("Mul", a_scale, b_scale))
    return call.op("Add", y, bias) if bias else y


@reads_contrib("DynamicQuantizeMatMul")
def dynamic_matmul(
    call: OnnxCall, a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    stored, a_scale, a_zero = call.sketch.ops("DynamicQuantizeLinear", [a], {})
    return matmul_to_float(call, stored, b, a_scale, b_scale, a_zero, b_zero, bias)


@reads_contrib("MatMulNBits")
def matmul_of_blocks(
    call: OnnxCall, a: Value, b: Value, scales: Value, zeros: Value | None, groups: Value | None,
    bias: Value | None, *, K: int, N: int, block_size: int, bits: int = 4, accuracy_level: int = 0,
) -> Value:  # fmt: skip
    """The weights are unpacked to 8 bits. It computes in float, regardless of accuracy_level."""
    if groups or bits not in (2, 4, 8):
        raise UnsupportedError("reordered groups" if groups else f"{bits} bits")
    require(min(K, N, block_size) > 0, "its sizes must be positive")
    blocks = -(-K // block_size)
    stored = _unpacked(b, bits, N, blocks * block_size)[:, :K]
    scales = call.sketch.reshape(scales, (N, blocks))
    middle = np.full((N, blocks), 1 << bits - 1, np.uint8)
    if zeros and zeros.dtype.kind == "f":
        shifts = call.op("Mul", call.sketch.reshape(zeros, (N, blocks)), scales)
        weights = call.op("DequantizeLinear", stored, scales, block_size=block_size)
        shifts = call.op("Gather", shifts, np.arange(K) // block_size, axis=1)
        weights = call.op("Sub", weights, shifts)
    else:
        offsets = _unpacked(zeros, bits, N, blocks) if zeros else middle
        weights = call.op("DequantizeLinear", stored, scales, offsets, block_size=block_size)
    y = call.op("MatMul", a, call.sketch.transpose(weights, (1, 0)))
    return call.op("Add", y, bias) if bias else y


@reads_contrib("GatherBlockQuantized")
def gather_of_blocks(
    call: OnnxCall, table: Value, indices: Value, scales: Value, zeros: Value | None, *,
    bits: int = 4, block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Value:  # fmt: skip
    """The rows of a matrix of integers. An index outside it is an error, where onnxruntime gives
    zeros."""
    if table.rank != 2 or (gather_axis % 2, quantize_axis % 2) != (0, 1) or table.data is None:
        raise UnsupportedError("anything but rows of a constant matrix, with blocks along them")
    require(
        scales.rank == 2 and scales.type.size and scales.dtype.kind == "f",
        f"its scales cannot be {scales.type}",
    )
    (rows, width), blocks = table.data.shape, int(scales.shape[1])
    stored: list[Operand] = [table, zeros]
    if call.scope.file.stored_types.get(table.name) == TensorProto.UINT8:
        require(bits in (2, 4, 8), f"it cannot unpack {bits} bits")
        width, middle = width * 8 // bits, np.full((rows, blocks), 1 << bits - 1, np.uint8)
        offsets = _unpacked(zeros, bits, rows, blocks) if zeros else middle
        stored = [_unpacked(table, bits, rows, width), offsets]
    elif table.name not in call.scope.file.stored_types:
        raise UnsupportedError(f"{table.name!r}, which is no initializer of the main graph")
    fits = block_size > 0 and scales.shape == (rows, -(-width // block_size))
    require(fits, f"{scales.type} is not a scale for each block of {table.type}")

    def picked(x: Operand) -> Value:
        return call.sketch.cast(call.op("Gather", x, indices), scales.dtype)

    def spread(x: Operand) -> Value:
        return call.op("Gather", picked(x), np.arange(width) // block_size, axis=-1)

    steps = picked(stored[0])
    steps = steps if stored[1] is None else call.op("Sub", steps, spread(stored[1]))
    return call.op("Mul", steps, spread(scales))


def _unpacked(packed: Value, bits: int, rows: int, columns: int) -> Array:
    """Each row starts in a byte of its own, and each byte with its lowest bits."""
    if packed.data is None or packed.dtype != np.uint8:
        raise UnsupportedError(f"{packed.name!r}, which is no constant of packed integers")
    fits = packed.data.size == rows * -(-columns * bits // 8)
    require(fits, f"{packed.type} does not hold {rows} rows of {columns} numbers")
    numbers: Array = packed.data.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (numbers & (1 << bits) - 1).reshape(rows, -1)[:, :columns]


@reads_contrib("DynamicQuantizeLSTM")
def dynamic_lstm(
    call: OnnxCall, x: Value, w: Value, r: Value, *others: Value | None, **attrs: Any
) -> list[Value]:
    """All sequences must have the full length. A batch is quantized as a whole, as onnxruntime does
    on one thread."""
    require(len(others) == 9 and w.rank == r.rank == 3, "its inputs are not those of an LSTM")
    weights = _gate_weights(call, w, *others[5:7]), _gate_weights(call, r, *others[7:])
    return call.as_op("DynamicRangeLSTM", x, *weights, *others[:5], **attrs)


def _gate_weights(call: OnnxCall, stored: Value, *parameters: Value | None) -> Value:
    """As floats in ONNX's order. Parameters are for each direction, or for each of its rows."""
    if stored.type.size is None:
        raise UnsupportedError("weights whose shape is not fixed")
    sides, features, gates = map(int, stored.shape)
    by_gate = call.sketch.transpose(stored, (0, 2, 1))
    rows = sides * gates if parameters[0] and parameters[0].rank == 2 else sides
    flat = [value and call.sketch.reshape(value, [rows]) for value in parameters]
    reals = call.op("DequantizeLinear", call.sketch.reshape(by_gate, (rows, -1)), *flat, axis=0)
    return call.sketch.reshape(reals, (sides, gates, features))
