"""The operators that TFLite Micro's reference kernels load and compute rightly.

Its kernels check little. Many ignore an option or a scale, and some end the program instead.
"""

from __future__ import annotations

import numpy as np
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
    need_depth_multiplier,
    need_equal_scales,
    need_kind,
    need_one_scale,
    operand,
    optional,
    scale,
    stored_ints,
    tensors_of,
    zero_point,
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
        "ADD_N CUMSUM ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX SVDF": _Q8,
        "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU "
        "LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RSQRT SOFTMAX SUM TANH TRANSPOSE_CONV "
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _Q16,
        "ABS": f"{_Q16} int16",
        "ADD MUL SQUARED_DIFFERENCE SUB": f"{_Q16} int32",
        "DIV": f"{_Q8} int32",
        "EQUAL NOT_EQUAL": f"{_Q8} int32 int64 bool",
        "GREATER_EQUAL LESS LESS_EQUAL": f"{_Q8} int32 int64",
        "GREATER": f"{_Q16} int16 int32 int64",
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
        "CAST": "float32 int8 int16 int32 uint32 bool qint8 qint16",
        "DEQUANTIZE": "float32",
    }
)
_RANKS = by_name(
    {
        "L2_NORMALIZATION STRIDED_SLICE": 4,
        "BATCH_MATMUL BROADCAST_TO PAD PADV2 SLICE TRANSPOSE": 5,
        # These read the dims in place. The others copy them to an array of MAX_RANK.
        "GATHER GATHER_ND MEAN PACK REDUCE_ALL REDUCE_MAX REDUCE_MIN RESHAPE SHAPE SPLIT SPLIT_V "
        "SQUEEZE SUM UNPACK": 8,
    }
)
_COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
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
    need(all(y.type.size for y in op.outputs), "it gives no empty tensor")
    rank, limit = max((x.rank for x in tensors), default=0), _RANKS.get(op.name, MAX_RANK)
    need(rank <= limit, f"it takes no rank above {limit}")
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


# The scale and the zero point that a kernel gives its result, by its operand's and its own dtype.
_SIGNED = {"int8 int8": (2**-7, 0), "int16 int16": (2**-15, 0)}
_UNSIGNED = {"int8 int8": (2**-8, -128), "int16 int16": (2**-15, 0)}
_FIXED_SCALES = {
    "TANH": _SIGNED,
    "L2_NORMALIZATION": _SIGNED,
    "LOGISTIC": _UNSIGNED,
    "SOFTMAX": _UNSIGNED | {"int8 int16": (2**-16, -(2**15))},
    "LOG_SOFTMAX": {"int8 int8": (2**-4, 127)},
}


@_CHECKS.of(" ".join(_FIXED_SCALES))
def _fixed_scale(op: Operator) -> None:
    x, y = operand(op, 0), op.outputs[0]
    if x.quant:
        step, zero = _FIXED_SCALES[op.name].get(f"{x.dtype} {y.dtype}", (0, 0))
        need(step, "its result is of another type")
        fits = abs(scale(y) / step - 1) < 1e-3 and zero_point(y) == zero
        need(fits, f"it always gives a scale of 1/{1 / step:.0f} and a zero point of {zero}")


@_CHECKS.of(_COMPARISONS)
def _comparison(op: Operator) -> None:
    a, b = operand(op, 0), operand(op, 1)
    if kind(a) == "qint8":
        need(max(scale(a), scale(b)) < 1, "it would abort on a scale of 1 or more")
    else:
        need_equal_scales([a, b], "it would ignore that its scales differ")


@_CHECKS.of("ADD_N")
def _add_n(op: Operator) -> None:
    need(len({x.type for x in op.inputs if x}) == 1, "its operands differ in shape or scale")


@_CHECKS.of("ADD SUB ADD_N CUMSUM")
def _sum(op: Operator) -> None:
    if (y := op.outputs[0]).quant:
        largest = max(scale(x) for x in op.inputs if x and x.quant)
        limit = 2**14 if y.dtype == np.int16 else 2**19
        need(largest / scale(y) < limit, "it would abort on so small a scale for its result")


@_CHECKS.of("HARD_SWISH")
def _hard_swish(op: Operator) -> None:
    need(scale(operand(op, 0)) / scale(op.outputs[0]) < 128, "its result's scale is too small")


@_CHECKS.of("SPACE_TO_BATCH_ND")
def _space_to_batch(op: Operator) -> None:
    if op.outputs[0].dtype == np.int8:
        need(not stored_ints(op, 2, "paddings").any(), "it would pad int8 with a stray value")


@_CHECKS.of("TRANSPOSE")
def _transpose(op: Operator) -> None:
    need((stored_ints(op, 1, "permutation") >= 0).all(), "it takes no negative axis")


@_CHECKS.of("BROADCAST_TO CONCATENATION DYNAMIC_UPDATE_SLICE FILL PAD PADV2 STRIDED_SLICE")
@_CHECKS.of("TRANSPOSE")
def _not_scalar(op: Operator) -> None:
    need(data_of(op).rank or op.outputs[0].rank, "it takes no scalar")


@_CHECKS.of("MEAN")
def _mean(op: Operator) -> None:
    need(operand(op, 0).type.size, "it would abort on an empty tensor")


@_CHECKS.of("ADD_N CUMSUM")
def _accumulation(op: Operator) -> None:
    need(is_symmetric(operand(op, 0)), "it would add its input's zero point to the sum")


@_CHECKS.of("SOFTMAX")
def _softmax(op: Operator) -> None:
    if kind(x := operand(op, 0)) == "qint8":
        step = float(scale(x)) * op.options.get("beta", 0)
        need(step > 2**-26, "it would abort on so small a scale or beta")
        least_sum = int(x.shape[-1]) * np.exp(-255 * step)
        need(least_sum < 512, "it would abort on so many classes of nearly equal scores")


@_CHECKS.of("PRELU")
def _prelu(op: Operator) -> None:
    if (y := op.outputs[0]).quant:
        need_kind(operand(op, 1), "qint8", "slope")
        need_one_scale([operand(op, 1)])
    else:
        need(y.rank <= 4, "it takes no rank above 4")


@_CHECKS.of("ZEROS_LIKE")
def _zeros_like(op: Operator) -> None:
    need(is_symmetric(op.outputs[0]), "it would ignore the zero point")


@_CHECKS.of("PADV2")
def _pad_value(op: Operator) -> None:
    need_equal_scales([operand(op, 2), op.outputs[0]])


@_CHECKS.of("SLICE")
def _slice(op: Operator) -> None:
    need(operand(op, 1).dtype == operand(op, 2).dtype, "its start and size are of different types")


@_CHECKS.of("REVERSE_V2")
def _reverse(op: Operator) -> None:
    if (axes := operand(op, 1).known) is not None:
        gaps = np.diff(np.sort(axes % operand(op, 0).rank))
        need((gaps == 1).all(), "it reverses only neighbouring axes")


@_CHECKS.of("GATHER GATHER_ND")
def _gather(op: Operator) -> None:
    indices = operand(op, 1).known
    need(indices is None or (indices >= 0).all(), "it would misread a negative index")


@_CHECKS.of("GATHER_ND")
def _gather_nd(op: Operator) -> None:
    need(int(operand(op, 1).shape[-1]) <= 5, "it indexes no more than 5 axes")


@_CHECKS.of("ADD")
def _add(op: Operator) -> None:
    is_plain = kind(op.outputs[0]) == "int32"
    need(not (is_plain and activation(op)), "it would ignore a fused activation of int32")


@_CHECKS.of("CONCATENATION")
def _concatenation(op: Operator) -> None:
    need(len(op.inputs) <= 10, "it takes no more than 10 inputs")
    need(not activation(op), "it takes no fused activation")


def _need_weights(x: Value, weights: Value, narrow: str = "") -> None:
    kinds = {"float32": "float32", "qint8": f"qint8 {narrow}", "qint16": "qint8"}
    need_kind(weights, kinds[kind(x)], f"weights for {x.dtype}")


@_CHECKS.of("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
def _layer(op: Operator) -> None:
    x, weights = data_of(op), operand(op, 1)
    is_plain = op.name == "FULLY_CONNECTED" and not (weights.quant and weights.quant.scale.ndim)
    _need_weights(x, weights, "qint4" if is_plain or op.name.endswith("CONV_2D") else "")
    need(is_plain or is_symmetric(weights), "it would ignore its weights' zero point")
    need(not (weights.quant and weights.quant.block_size), "it takes no scales for blocks")
    need(kind(op.outputs[0]) == kind(x), "its result is of another type")


@_CHECKS.of("DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def _wide_bias(op: Operator) -> None:
    bias = optional(op, 3 if op.name == "TRANSPOSE_CONV" else 2)
    if bias and kind(data_of(op)) == "qint16":
        need(bias.dtype != np.int32, "it would read an int32 bias for int16 as int64")


@_CHECKS.of("DEPTHWISE_CONV_2D")
def _depthwise(op: Operator) -> None:
    need_depth_multiplier(op)
    need(all(op.inputs), "it would abort on a bias that is marked as absent")


@_CHECKS.of("SVDF")
def _svdf(op: Operator) -> None:
    _need_weights(operand(op, 0), operand(op, 1))
    need(optional(op, 3), "it would abort without a bias")


@_CHECKS.of("BATCH_MATMUL")
def _batch_matmul(op: Operator) -> None:
    need(len(set(map(kind, tensors_of(op)))) == 1, "its operands are of different types")
    need_one_scale(tensors_of(op))


@_CHECKS.of("GATHER GATHER_ND ARG_MAX ARG_MIN MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL")
@_CHECKS.of("CUMSUM REVERSE_V2")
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
    strides = stored_ints(op, 3, "strides")
    is_dropped = op.options.get("shrink_axis_mask", 0) >> np.arange(len(strides)) & 1
    need((strides * is_dropped >= 0).all(), "it would skip a dropped axis with a negative stride")


@_CHECKS.of("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(op: Operator) -> None:
    need(len(op.inputs) == 24, "it takes only the form with 24 inputs")
    need(optional(op, 1), "it takes no coupled gates")
    parts = {"peepholes": 10, "projection": 16, "layer normalization": 21}
    for part, port in parts.items():
        need(not optional(op, port), f"it takes no {part}")
    _need_weights(operand(op, 0), operand(op, 1))
    need(activation(op) == ActivationFunctionType.TANH, "it would use tanh as its activation")
