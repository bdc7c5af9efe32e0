"""The operators that LiteRT's default XNNPACK delegate takes and computes rightly.

The delegate chooses operators by a few checks, and only then builds them. XNNPACK's own checks
come at that second step, where a failure stops the whole file from loading.
"""

from __future__ import annotations

import numpy as np
from tflite import Padding

from nnkit.formats.tflite.tables import by_name
from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    activation,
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
)
from nnkit.targets.constraints.xnnpack.neighbours import check_file
from nnkit.targets.operators import Operator

__all__ = ["check", "check_file"]

MAX_RANK = 6

_ATTENTION = "odml.scaled_dot_product_attention"
_FLOATS = "float32 float16"
_ALL = f"{_FLOATS} qint8 quint8"
_UNARY = (
    "ABS CEIL COS EXP FLOOR GELU HARD_SWISH LOG NEG RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SQRT "
    "SQUARE"
)
_FLOAT_BINARY = "DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN"
_TYPES = by_name(
    {
        f"{_UNARY} {_FLOAT_BINARY} AVERAGE_POOL_2D SOFTMAX": _FLOATS,
        "ELU": f"{_FLOATS} qint8",
        f"ADD SUB MUL LOGISTIC TANH LEAKY_RELU QUANTIZE {_REDUCTIONS} CONV_2D DEPTHWISE_CONV_2D "
        "FULLY_CONNECTED BATCH_MATMUL CONCATENATION SPLIT PAD RESHAPE TRANSPOSE SLICE "
        "STRIDED_SLICE DEPTH_TO_SPACE ASSIGN_VARIABLE": _ALL,
        "MAX_POOL_2D RESIZE_BILINEAR SPACE_TO_DEPTH TRANSPOSE_CONV": "float32 qint8 quint8",
        "DEQUANTIZE": "qint8 quint8",
        "Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D STABLEHLO_COMPOSITE "
        f"{_ATTENTION}": "float32",
    }
)
_CHECKS = Checks()


def check(op: Operator) -> None:
    """Raise an UnsupportedError with the reason, unless the delegate takes `op`."""
    if op.name == "VAR_HANDLE" or _is_unpacked_on_loading(op):
        return
    if op.name == "READ_VARIABLE":
        need_kind(op.outputs[0], _ALL)
        need(op.outputs[0].rank, "it takes no scalar variable")
        return
    need(op.name in _TYPES, "XNNPACK has no such operator")
    need_kind(x := data_of(op), _TYPES[op.name])
    need_one_scale([x, *op.outputs])
    if op.name not in ("QUANTIZE", "DEQUANTIZE", "MaxPoolingWithArgmax2D"):
        need(all(kind(y) == kind(x) for y in op.outputs), "its result is of another type")
    need(all(x.rank <= MAX_RANK for x in tensors_of(op)), f"it takes no rank above {MAX_RANK}")
    need_clamp(op, "it has no such fused activation")
    need_dense(op)
    _CHECKS.run(op)


def _is_unpacked_on_loading(op: Operator) -> bool:
    kinds = {"DEQUANTIZE": "float16 qint8", "DENSIFY": "float16 qint8 float32"}.get(op.name)
    return bool(kinds and _is_static(op, 0) and kind(operand(op, 0)) in kinds.split())


def _is_static(op: Operator, port: int) -> bool:
    if stored := op.packed.get(port):
        return kind(stored) in ("float16", "qint8", "float32")
    return op.is_constant(port)


@_CHECKS.of(
    f"{_UNARY} {_FLOAT_BINARY} ADD SUB MUL ELU LOGISTIC TANH LEAKY_RELU QUANTIZE DEQUANTIZE PAD "
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV RESHAPE RESIZE_BILINEAR TRANSPOSE REDUCE_MAX "
    "REDUCE_MIN"
)
def _not_empty(op: Operator) -> None:
    values = (data_of(op), *op.outputs)
    need(all(0 not in x.shape for x in values), "it takes no empty tensor")


@_CHECKS.of("RESHAPE TRANSPOSE PAD SLICE STRIDED_SLICE SPLIT MAX_POOL_2D RESIZE_BILINEAR")
@_CHECKS.of("DEPTH_TO_SPACE SPACE_TO_DEPTH REDUCE_MAX REDUCE_MIN")
def _keeps_the_scale(op: Operator) -> None:
    need_equal_scales([data_of(op), *op.outputs])


def _need_ratio(ratio: np.float32, least: int, limit: int) -> None:
    """The bounds are powers of two."""
    is_within = 2.0**least <= ratio < 2.0**limit
    need(is_within, f"the ratio of its scales, {ratio:.3g}, is outside 2^{least} to 2^{limit}")


@_CHECKS.of(f"ADD SUB MUL {_FLOAT_BINARY}")
def _binary(op: Operator) -> None:
    a, b, y = operand(op, 0), operand(op, 1), op.outputs[0]
    need(kind(a) == kind(b), "its operands are of different types")
    need_one_scale([b])
    if op.name == "PRELU":
        need(_is_static(op, 1), "it takes no computed slope")
    elif y.quant and op.name == "MUL":
        _need_ratio(scale(a) * scale(b) / scale(y), -16, 8)
    elif y.quant:
        _need_ratio(scale(a) / scale(y), -10, 8)
        _need_ratio(scale(b) / scale(y), -10, 8)


def _need_rescaling(ratio: np.float32) -> None:
    need(2**-8 <= ratio <= 2**7, f"the ratio of its scales, {ratio:.3g}, is outside 2^-8 to 2^7")


@_CHECKS.of("LEAKY_RELU")
def _leaky_relu(op: Operator) -> None:
    x, y, alpha = operand(op, 0), op.outputs[0], np.float32(op.options.get("alpha", 0))
    need(np.finfo(np.float32).tiny <= abs(alpha) < np.inf, f"it takes no slope of {alpha:g}")
    if x.quant:
        _need_rescaling(scale(x) / scale(y))
        _need_rescaling(scale(x) / scale(y) * abs(alpha))


@_CHECKS.of("QUANTIZE")
def _quantize(op: Operator) -> None:
    x, y = operand(op, 0), op.outputs[0]
    need_kind(y, "qint8 quint8", "result")
    if x.quant:
        need(x.dtype == y.dtype, f"it does not convert {x.dtype} to {y.dtype}")
        _need_rescaling(scale(x) / scale(y))


@_CHECKS.of("SOFTMAX")
def _softmax(op: Operator) -> None:
    need(op.options.get("beta") == 1, "it takes no beta but 1")


@_CHECKS.of(_REDUCTIONS)
def _reduction(op: Operator) -> None:
    axes = stored_ints(op, 1, "axes")
    need(operand(op, 0).rank and axes.size, "it reduces no axis")
    need(operand(op, 1).rank <= 1 and axes.size <= MAX_RANK, "its axes are no short vector")


def _need_weights(op: Operator, kinds: str, axis: int) -> Value:
    """`kinds` are those that go with a float or an int8 input. `axis` may have several scales."""
    x, weights = data_of(op), operand(op, 1)
    need(_is_static(op, 1), "it takes no computed weights")
    if kind(weights) != kind(x):
        need_kind(weights, "" if kind(x) == "quint8" else kinds, f"weights for {x.dtype}")
    if weights.quant and weights.quant.scale.size > 1 and not weights.quant.block_size:
        need(weights.dtype == np.int8, "it takes no uint8 weights with several scales")
        need(weights.quant.axis == axis, "its weights have scales along another axis")
    if weights.quant:
        need((weights.quant.scale >= np.finfo(np.float32).tiny).all(), "a weight's scale is zero")
        need(kind(weights) == "quint8" or is_symmetric(weights), "its weights have a zero point")
    if x.quant and weights.quant:
        _need_ratio(scale(x) * weights.quant.scale.max() / scale(op.outputs[0]), -126, 8)
    return weights


def _need_bias(op: Operator, port: int) -> None:
    if bias := optional(op, port):
        need(_is_static(op, port), "it takes no computed bias")
        need_kind(bias, "qint32" if data_of(op).quant else _FLOATS, "bias")
        if bias.quant and (weights := operand(op, 1).quant) and op.name != "FULLY_CONNECTED":
            is_alike = (bias.quant.axis is None) == (weights.axis is None)
            need(is_alike, "only one of its weights and its bias has a scale for each channel")


def _is_half(op: Operator, port: int) -> bool:
    return kind(op.packed.get(port) or operand(op, port)) == "float16"


@_CHECKS.of("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
def _bias_precision(op: Operator) -> None:
    if optional(op, 2) and _is_half(op, 2):
        need(_is_half(op, 1), "it takes a float16 bias only with float16 weights")


@_CHECKS.of("CONV_2D DEPTHWISE_CONV_2D")
def _convolution(op: Operator) -> None:
    if op.name == "CONV_2D":
        _need_weights(op, "qint8", 0)
    else:
        _need_weights(op, "", 3)
        need_depth_multiplier(op)
    need(optional(op, 2), "it has no bias")
    _need_bias(op, 2)


@_CHECKS.of("FULLY_CONNECTED")
def _fully_connected(op: Operator) -> None:
    need(not op.options.get("weights_format"), "its weights are shuffled")
    weights = _need_weights(op, "qint8 qint4 qint2", 0)
    _need_bias(op, 2)
    if weights.quant and weights.quant.bits:
        in_a_byte = 8 // weights.quant.bits
        need(int(weights.shape[1]) % in_a_byte == 0, "a row of its weights ends within a byte")
        need((weights.quant.block_size or 0) % 32 == 0, "its blocks are no multiple of 32")


@_CHECKS.of("BATCH_MATMUL")
def _batch_matmul(op: Operator) -> None:
    a, b = operand(op, 0), operand(op, 1)
    if kind(a) == "float32" and kind(b) == "qint8":
        _need_weights(op, "qint8", b.rank - (2 if op.options.get("adj_y") else 1))
        return
    need(kind(a) == kind(b), "its operands are of different types")
    need_one_scale([b])
    need(is_symmetric(b), "its second operand has a zero point")
    if a.quant:
        _need_ratio(scale(a) * scale(b) / scale(op.outputs[0]), -126, 8)


@_CHECKS.of("TRANSPOSE_CONV")
def _transposed_convolution(op: Operator) -> None:
    sizes = stored_ints(op, 0, "output shape")[1:3]
    weights = _need_weights(op, "qint8", 0)
    _need_bias(op, 3)
    need(weights.shape[3] == data_of(op).shape[3], "it takes no groups")
    strides = op.options["stride_h"], op.options["stride_w"]
    for given, size, kernel, stride in zip(
        data_of(op).shape[1:3], sizes, map(int, weights.shape[1:3]), strides, strict=True
    ):
        is_same = op.options.get("padding", Padding.SAME) == Padding.SAME
        need(kernel >= stride or not is_same, "it takes no SAME stride beyond its kernel")
        fitting = -(-size // stride) if is_same else (size - kernel) // stride + 1
        need(isinstance(given, str) or given == fitting, "its output's size does not fit its input")


@_CHECKS.of("Convolution2DTransposeBias")
def _mediapipe_convolution(op: Operator) -> None:
    _need_weights(op, "", 0)
    _need_bias(op, 2)


@_CHECKS.of("STABLEHLO_COMPOSITE")
def _composite(op: Operator) -> None:
    is_attention = op.options["name"] in (_ATTENTION, _ATTENTION.encode())
    need(is_attention, "it takes no composite but attention")


@_CHECKS.of("AVERAGE_POOL_2D MAX_POOL_2D")
def _pool(op: Operator) -> None:
    for stride, window in (("stride_h", "filter_height"), ("stride_w", "filter_width")):
        need(op.options[stride] <= op.options[window], "it takes no stride beyond its window")


@_CHECKS.of("AVERAGE_POOL_2D")
def _average_pool(op: Operator) -> None:
    """It goes wrong only for a SAME window that is higher than the image."""
    height, stride = operand(op, 0).shape[1], op.options["stride_h"]
    if isinstance(height, int) and op.options.get("padding", Padding.SAME) == Padding.SAME:
        rows = -(-height // stride)
        above = ((rows - 1) * stride + op.options["filter_height"] - height) // 2
        misses = rows % 2 and above % stride and rows // 2 < above / stride < rows - 1
        need(not misses, "it would miss rows in a window that is higher than its input")


@_CHECKS.of("MaxPoolingWithArgmax2D MaxUnpooling2D")
def _mediapipe_pool(op: Operator) -> None:
    packed = op.draft.original.operator.custom_options if op.draft.original else b""
    # They are the padding, two strides and two sizes, each an int32.
    need(len(packed) >= 20 and packed[4:12] == packed[12:20], "its strides are not its window")


@_CHECKS.of("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def _blocks(op: Operator) -> None:
    need(op.options["block_size"] > 1, "it takes no blocks of 1")


@_CHECKS.of("RESIZE_BILINEAR")
def _resize(op: Operator) -> None:
    stored_ints(op, 1, "size")


@_CHECKS.of("CONCATENATION")
def _concatenation(op: Operator) -> None:
    need(2 <= len(op.inputs) <= 5, "it takes 2 to 5 inputs")
    need(not activation(op), "it would ignore a fused activation")
    need_equal_scales(tensors_of(op))


@_CHECKS.of("SPLIT")
def _split(op: Operator) -> None:
    need(2 <= len(op.outputs) <= 4, "it gives 2 to 4 parts")
    stored_ints(op, 0, "axis")


@_CHECKS.of("CONCATENATION PAD TRANSPOSE SLICE STRIDED_SLICE")
def _not_scalar(op: Operator) -> None:
    need(operand(op, 0).rank, "it takes no scalar")


@_CHECKS.of("PAD")
def _pad(op: Operator) -> None:
    stored_ints(op, 1, "paddings")


@_CHECKS.of("RESHAPE")
def _reshape(op: Operator) -> None:
    shape = stored_ints(op, 1, "shape") if optional(op, 1) else op.options.get("new_shape", ())
    need(list(shape) not in ([-1], [0]), f"it takes no shape of {list(map(int, shape))}")


@_CHECKS.of("TRANSPOSE")
def _transpose(op: Operator) -> None:
    stored_ints(op, 1, "permutation")


@_CHECKS.of("SLICE")
def _slice(op: Operator) -> None:
    stored_ints(op, 1, "start", "int32 int64")
    need(stored_ints(op, 2, "size", "int32 int64").all(), "it takes no size of 0")


@_CHECKS.of("STRIDED_SLICE")
def _strided_slice(op: Operator) -> None:
    masks = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    need(not any(map(op.options.get, masks)), "it neither adds, drops nor skips axes")
    starts = stored_ints(op, 1, "start")
    ends = stored_ints(op, 2, "end")
    need((stored_ints(op, 3, "strides") == 1).all(), "it takes no stride but 1")
    need(len(starts) == operand(op, 0).rank, "it needs a range for each axis")
    is_open = op.options.get("end_mask", 0) >> np.arange(len(ends)) & 1
    if op.options.get("offset"):
        need(min(*starts, *ends) >= 0, "it would misread a negative offset")
    need(np.logical_or(ends, is_open).all(), "it would take an end of 0 for the whole axis")
