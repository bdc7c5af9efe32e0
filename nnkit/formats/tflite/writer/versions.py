"""The version of an operator: the first that has all the features which it uses.

A runtime refuses a version that it does not know, where it might misread the feature.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkit.formats.tflite.records import Operator, Tensor
from nnkit.formats.tflite.tables import by_name
from nnkit.formats.tflite.writer.kernels import DATA_PORTS

_BY_TYPE = by_name(
    {
        "SPACE_TO_DEPTH DEPTH_TO_SPACE SUM LOG_SOFTMAX GREATER LESS_EQUAL SQUARED_DIFFERENCE "
        "SPLIT_V L2_NORMALIZATION": {"INT8": 2},
        "MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6 RSQRT TANH LOGISTIC LESS GREATER_EQUAL "
        "MAX_POOL_2D AVERAGE_POOL_2D BATCH_MATMUL TOPK_V2": {"INT8": 2, "INT16": 3},
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAXIMUM MINIMUM NOT_EQUAL SPACE_TO_BATCH_ND "
        "BATCH_TO_SPACE_ND": {"INT8": 2, "INT16": 4},
        "EXP LOG REDUCE_PROD SQRT FLOOR_MOD": {"INT8": 2, "INT16": 2},
        "ABS": {"INT8": 2, "UINT8": 2, "INT16": 3, "INT32": 5},
        "ADD": {"INT8": 2, "INT64": 4, "FLOAT16": 6},
        "ARG_MAX ARG_MIN": {"INT8": 2, "BOOL": 3},
        "BROADCAST_TO": {"INT8": 3, "INT16": 3},
        "CONCATENATION": {"INT8": 2, "INT16": 3, "UINT32": 4, "INT4": 5, "FLOAT16": 6},
        "CONV_2D DEPTHWISE_CONV_2D SVDF": {"INT8": 3},
        "DEQUANTIZE": {"INT8": 2, "INT16": 3, "FLOAT16": 3, "INT4": 6, "INT2": 7, "UINT4": 8},
        "DYNAMIC_UPDATE_SLICE": {"FLOAT16": 3, "INT16": 4},
        "EQUAL": {"INT8": 2, "INT16": 5},
        "FILL": {"BOOL": 2, "INT8": 3, "INT16": 3, "FLOAT16": 4},
        "FLOOR_DIV": {"FLOAT32": 2, "INT8": 3, "INT16": 3},
        "FULLY_CONNECTED": {"INT8": 4},
        "GATHER": {"INT8": 2, "BOOL": 3, "INT16": 4, "INT4": 7},
        "GATHER_ND": {"INT16": 3, "BOOL": 5},
        "GELU": {"INT8": 2, "UINT8": 2, "FLOAT16": 3},
        "LEAKY_RELU": {"INT16": 2},
        "MUL": {"INT8": 2, "INT16": 4, "INT64": 5, "COMPLEX64": 6, "UINT32": 7, "FLOAT16": 8},
        "PACK": {"INT8": 2, "INT16": 3, "UINT32": 4},
        "PAD PADV2": {"INT8": 2, "INT16": 3, "BOOL": 5},
        "RANGE": {"INT64": 2},
        "RELU": {"INT8": 2, "UINT8": 2, "INT16": 3},
        "REVERSE_V2": {"BOOL": 2, "INT8": 3},
        "SELECT_V2": {"UINT32": 2},
        "SIGN": {"INT32": 2},
        "SIN COS": {"FLOAT16": 2},
        "SLICE": {"INT8": 2, "INT16": 4, "UINT32": 6, "INT4": 7, "FLOAT16": 8},
        "SOFTMAX": {"INT8": 2, "INT16": 3, "FLOAT16": 4},
        "SPARSE_TO_DENSE": {"INT64": 2, "INT8": 3, "UINT8": 3},
        "SPLIT": {"INT8": 2, "INT32": 3, "INT16": 4},
        "STRIDED_SLICE": {"INT8": 2, "BOOL": 3, "UINT32": 7},
        "SUB": {"INT8": 2, "INT64": 4},
        "TILE": {"INT8": 3},
        "TRANSPOSE": {"INT8": 2, "BOOL": 3, "INT16": 5, "INT4": 7, "FLOAT16": 9},
        "UNPACK": {"INT8": 2, "UINT8": 2, "BOOL": 3, "INT16": 4, "FLOAT16": 5},
    }
)
_CASTS = {"UINT32": 2, "INT8": 3, "UINT16": 4, "FLOAT16": 5, "FLOAT64": 5}
_BEYOND_RANK_4 = {"TRANSPOSE": 4, "SLICE": 5, "STRIDED_SLICE": 4, "PAD": 4, "PADV2": 4}
_BROADCAST_BEYOND_RANK_4 = {"MAXIMUM": 3, "MINIMUM": 3, "SUB": 3, "DIV": 2}
# With float activations and integer weights: at all, with several scales, and asymmetric.
_DYNAMIC_RANGE = {
    "CONV_2D": (2, 5, 1),
    "DEPTHWISE_CONV_2D": (4, 6, 1),
    "FULLY_CONNECTED": (3, 12, 9),
    "BATCH_MATMUL": (1, 1, 4),
    "SVDF": (2, 1, 4),
    "LSTM": (3, 1, 4),
    "RNN": (2, 1, 3),
    **{
        f"{way}DIRECTIONAL_SEQUENCE_{cell}": (2, 1, 3)
        for way in ("UNI", "BI")
        for cell in ("RNN", "LSTM")
    },
}
# By an option that is set.
_BY_OPTION = by_name(
    {
        "FULLY_CONNECTED": {"keep_num_dims": 5},
        "GATHER": {"batch_dims": 5},
        "LSTM": {"kernel_type": 2},
        "RESIZE_BILINEAR": {"half_pixel_centers": 3},
        "RESIZE_NEAREST_NEIGHBOR": {"half_pixel_centers": 3, "align_corners": 3},
        "TRANSPOSE_CONV": {"fused_activation_function": 4},
        "UNIDIRECTIONAL_SEQUENCE_LSTM": {"diagonal_recurrent_tensors": 4},
    }
)


def version_of(operator: Operator, tensors: Sequence[Tensor], source: Operator | None) -> int:
    """An operator that repeats its `source` may have further features, so it keeps that version."""
    inputs = [None if index is None else tensors[index] for index in operator.inputs]
    outputs = [tensors[index] for index in operator.outputs]
    needed = 1 if operator.is_custom else max(_features(operator, inputs, outputs), default=1)
    return max(needed, source.version) if source else needed


def _features(
    operator: Operator, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
) -> Iterator[int]:
    name, options = operator.name, vars(operator.options)
    port = DATA_PORTS.get(name, 0)
    if port >= len(inputs) or (x := inputs[port]) is None or not outputs:
        return
    y, other = outputs[0], inputs[1] if len(inputs) > 1 else None
    yield _BY_TYPE.get(name, {}).get(x.type, 1)
    yield from (version for key, version in _BY_OPTION.get(name, {}).items() if options.get(key))
    rank = len(x.shape)
    if rank > 4:
        yield _BEYOND_RANK_4.get(name, 1)
    if other and other.shape != x.shape and len(y.shape) > 4:
        yield _BROADCAST_BEYOND_RANK_4.get(name, 1)
    if weights := inputs[2] if "LSTM" in name and len(inputs) > 2 else other:
        yield from _features_of_weights(operator, x, weights)
    is_plain_int16 = x.type == "INT16" and not x.scale.size
    is_rescaled_int16 = x.type == "INT16" and options.get("pot_scale_int16") is False
    match name:
        case "BROADCAST_TO":
            yield 2
        case "CAST":
            yield from (_CASTS.get(tensor.type, 1) for tensor in (x, y))
        case "WHERE" if x.type != "BOOL":
            yield 2
        case "TRANSPOSE" if rank > 5:
            yield 6 if rank == 6 else 8
        case "DEQUANTIZE" if x.type == "INT8" and x.scale.size > 1:
            yield 5
        case "QUANTIZE":
            yield 3 if y.scale.size > 1 else 2 if y.type == "INT16" else 1
        case "ABS" | "ADD" | "MUL" if is_plain_int16:
            yield {"ABS": 4, "ADD": 5, "MUL": 7}[name]
        case "ADD" | "SUB" if is_rescaled_int16:
            yield 3 if name == "ADD" else 5
        case "MUL" if other and x.scale.size == other.scale.size == y.scale.size == 1:
            yield 3 if x.scale[0] * other.scale[0] >= y.scale[0] else 1


def _features_of_weights(operator: Operator, x: Tensor, weights: Tensor) -> Iterator[int]:
    name, options = operator.name, vars(operator.options)
    if name in _DYNAMIC_RANGE and x.type == "FLOAT32" and weights.type in ("INT8", "INT4"):
        uses = True, weights.scale.size > 1, options.get("asymmetric_quantize_inputs")
        yield from (v for v, is_used in zip(_DYNAMIC_RANGE[name], uses, strict=True) if is_used)
    has_bias_type = x.type == "INT16" and options.get("quantized_bias_type")
    dilations = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
    match name:
        case "CONV_2D":
            yield 8 if has_bias_type else 6 if x.shape[-1:] != weights.shape[-1:] else 1
            yield 4 if x.type == "INT16" else 1
        case "DEPTHWISE_CONV_2D":
            yield 5 if x.type == "INT16" else 2 if dilations != (1, 1) else 1
        case "EMBEDDING_LOOKUP":
            yield 4 if weights.type == "INT4" or weights.scale.size > 1 else 1
        case "FULLY_CONNECTED":
            yield 11 if has_bias_type else 7 if x.type == "INT16" else 1
            yield 6 if len(operator.inputs) == 2 else 1
        case "TRANSPOSE_CONV":
            yield 3 if len(operator.inputs) == 4 else 2 if weights.type == "INT8" else 1
