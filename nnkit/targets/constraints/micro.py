"""The operators that TFLite Micro's reference kernels load and compute rightly.

Its kernels check little. Many ignore an option or a scale, and some end the program instead.
"""

from __future__ import annotations

from tflite import ActivationFunctionType

from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    activation,
    by_name,
    data_of,
    is_symmetric,
    kind,
    need_clamp,
    need_dense,
    need_equal_scales,
    need_kind,
    need_one_scale,
    operand,
    optional,
    stored_ints,
    tensors_of,
)
from nnkit.targets.operators import Operator

MAX_RANK = 6

_Q8 = "float32 qint8"
_Q16 = f"{_Q8} qint16"
# Kernels that only move or compare elements need no scale.
_I8 = f"{_Q8} int8"
_I16 = f"{_I8} qint16 int16"
_ANY = f"{_I16} int32 int64 bool uint8 quint8 float16 float64 uint16 uint32 uint64 complex64"
_TYPES = by_name(
    {
        "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE "
        "TFLite_Detection_PostProcess": "float32",
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL": "bool",
        "ADD_N CUMSUM ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RSQRT SVDF": _Q8,
        "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU "
        "LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 SOFTMAX SUM TANH TRANSPOSE_CONV "
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _Q16,
        "ABS": f"{_Q16} int16",
        "ADD MUL SQUARED_DIFFERENCE SUB": f"{_Q16} int32",
        "DIV": f"{_Q8} int32",
        "EQUAL NOT_EQUAL": f"{_Q8} int32 int64 bool",
        "GREATER_EQUAL LESS LESS_EQUAL GREATER": f"{_Q8} int32 int64",
        "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE EMBEDDING_LOOKUP GATHER GATHER_ND "
        "MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH": _I8,
        "EXPAND_DIMS RESIZE_NEAREST_NEIGHBOR SELECT_V2 TRANSPOSE": _I16,
        "DYNAMIC_UPDATE_SLICE PAD PADV2 SPLIT SPLIT_V UNPACK": f"{_I16} int32",
        "SLICE STRIDED_SLICE": f"{_I16} int32 bool",
        "MAXIMUM MINIMUM PACK": f"{_I16} int32 int64",
        "CONCATENATION": f"{_I16} int32 int64 bool",
        "REVERSE_V2": f"{_I16} int32 int64 bool uint8 quint8",
        "FILL": f"{_I8} int32",
        "ZEROS_LIKE": f"{_I8} int32 int64",
        "BROADCAST_ARGS": "int32 int64",
        "CAST": f"{_I16} int32 uint32 bool",
        "QUANTIZE": f"{_Q16} quint8 qint32",
        "DEQUANTIZE": "qint8 quint8 qint16",
        "ASSIGN_VARIABLE BROADCAST_TO RESHAPE SHAPE SQUEEZE": _ANY,
        "CALL_ONCE IF READ_VARIABLE VAR_HANDLE WHILE": "",
    }
)
_RESULTS = by_name(
    {
        "ARG_MAX ARG_MIN SHAPE": "int32",
        "CAST": "float32 int8 int16 int32 uint32 qint8 qint16",
        "DEQUANTIZE": "float32",
    }
)
_RANKS = by_name(
    {
        "L2_NORMALIZATION PRELU STRIDED_SLICE": 4,
        "BATCH_MATMUL BROADCAST_TO PAD PADV2 SLICE TRANSPOSE": 5,
    }
)
_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
_BROADCAST_RANKS = by_name(
    {
        f"{_COMPARISONS} FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR SQUARED_DIFFERENCE": 4,
        "DIV MAXIMUM MINIMUM SELECT_V2": 5,
    }
)
_CONSTANTS = by_name(
    {
        "EXPAND_DIMS": {1: "axis"},
        "SPLIT": {0: "axis"},
        "SPLIT_V": {2: "axis"},
        "PAD PADV2": {1: "paddings"},
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": {1: "size"},
        "STRIDED_SLICE": {1: "start", 2: "end", 3: "strides"},
        "TRANSPOSE": {1: "permutation"},
    }
)
_CHECKS = Checks()


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless Micro runs `op` rightly."""
    need(op.name in _TYPES, "Micro has no such operator")
    if kinds := _TYPES[op.name]:
        need_kind(data_of(op), kinds)
    if op.name in _RESULTS:
        need_kind(op.outputs[0], _RESULTS[op.name], "result")
    tensors = tensors_of(op)
    need(all(x.type.size is not None for x in tensors), "its sizes are not fixed")
    rank, limit = max((x.rank for x in tensors), default=0), _RANKS.get(op.name, MAX_RANK)
    need(rank <= limit, f"it takes no rank above {limit}")
    if op.name in _BROADCAST_RANKS and len({x.shape for x in tensors}) > 1:
        limit = _BROADCAST_RANKS[op.name]
        need(rank <= limit, f"it broadcasts no rank above {limit}")
    for port, role in _CONSTANTS.get(op.name, {}).items():
        stored_ints(op, port, role)
    need_dense(op)
    _CHECKS.run(op)


@_CHECKS.of("ADD SUB MUL DIV CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
@_CHECKS.of("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _fused_activation(op: Operator) -> None:
    need_clamp(op, "it would ignore that fused activation")


@_CHECKS.of("DEQUANTIZE QUANTIZE EMBEDDING_LOOKUP")
def _one_scale(op: Operator) -> None:
    need_one_scale(tensors_of(op))


@_CHECKS.of("QUANTIZE")
def _quantize(op: Operator) -> None:
    results = {"quint8": "qint8", "qint8": "qint8 quint8 qint16 qint32"}
    results["qint16"] = "qint8 qint16 qint32"
    x = operand(op, 0)
    need_kind(op.outputs[0], results.get(kind(x), "qint8 qint16"), f"result from {x.dtype}")


@_CHECKS.of("RELU6")
def _relu6(op: Operator) -> None:
    need_equal_scales(tensors_of(op), "it would ignore its output's scale")


@_CHECKS.of("AVERAGE_POOL_2D MAX_POOL_2D REDUCE_MAX REDUCE_MIN CONCATENATION")
def _keeps_the_scale(op: Operator) -> None:
    need_equal_scales(x for x in tensors_of(op) if x.quant or x in op.outputs)


@_CHECKS.of("ADD")
def _add(op: Operator) -> None:
    is_plain = kind(op.outputs[0]) == "int32"
    need(not (is_plain and activation(op)), "it would ignore a fused activation of int32")


@_CHECKS.of("CONCATENATION")
def _concatenation(op: Operator) -> None:
    need(len(op.inputs) <= 10, "it takes no more than 10 inputs")


def _need_weights(x: Value, weights: Value, narrow: str = "") -> None:
    kinds = {"float32": "float32", "qint8": f"qint8 {narrow}", "qint16": "qint8"}
    need_kind(weights, kinds[kind(x)], f"weights for {x.dtype}")
    need(is_symmetric(weights), "it would ignore its weights' zero point")


@_CHECKS.of("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
def _layer(op: Operator) -> None:
    x = data_of(op)
    _need_weights(x, operand(op, 1), "" if op.name == "TRANSPOSE_CONV" else "qint4")
    need(kind(op.outputs[0]) == kind(x), "its result is of another type")


@_CHECKS.of("BATCH_MATMUL")
def _batch_matmul(op: Operator) -> None:
    need(len(set(map(kind, tensors_of(op)))) == 1, "its operands are of different types")
    need_one_scale(tensors_of(op))


@_CHECKS.of("GATHER GATHER_ND ARG_MAX ARG_MIN MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL")
def _indices(op: Operator) -> None:
    need_kind(operand(op, 1), "int32", "indices" if "GATHER" in op.name else "axes")


@_CHECKS.of("BROADCAST_TO FILL")
def _fill(op: Operator) -> None:
    stored_ints(op, int(op.name == "BROADCAST_TO"), "shape", "int32 int64")


@_CHECKS.of("STRIDED_SLICE")
def _strided_slice(op: Operator) -> None:
    masks = ("ellipsis_mask", "new_axis_mask", "offset")
    need(not any(map(op.options.get, masks)), "it neither adds nor skips axes")
    need(operand(op, 1).shape == (operand(op, 0).rank,), "it needs a range for each axis")


@_CHECKS.of("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(op: Operator) -> None:
    need(optional(op, 1), "it takes no coupled gates")
    parts = {"peepholes": 10, "projection": 16, "layer normalization": 21}
    for part, port in parts.items():
        need(not optional(op, port), f"it takes no {part}")
    _need_weights(operand(op, 0), operand(op, 1))
    need(activation(op) == ActivationFunctionType.TANH, "it would use tanh as its activation")
