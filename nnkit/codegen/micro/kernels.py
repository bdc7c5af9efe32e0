"""The bytes that TFLite Micro's reference kernels take from the arena, with 64-bit pointers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from flatbuffers import flexbuffers

from nnkit.formats.tflite.records import Operator, Tensor
from nnkit.formats.tflite.tensors import DTYPES

DETECTION = "TFLite_Detection_PostProcess"

# The sizes of the struct for an operator's options, and of the one that its kernel keeps.
_STRUCTS = {
    (0, 16): "LOGISTIC TANH RELU6 SELECT_V2 SPACE_TO_BATCH_ND EMBEDDING_LOOKUP ASSIGN_VARIABLE",
    (0, 32): "ABS RSQRT RELU PRELU HARD_SWISH QUANTIZE DEQUANTIZE EQUAL NOT_EQUAL GREATER "
    "GREATER_EQUAL LESS LESS_EQUAL",
    (0, 48): "ADD_N LOG_SOFTMAX",
    (0, 64): "PAD PADV2",
    (0, 112): f"SQUARED_DIFFERENCE {DETECTION}",
    (0, 256): "ELU",
    (4, 0): "ARG_MAX ARG_MIN DEPTH_TO_SPACE SPACE_TO_DEPTH RESIZE_BILINEAR SHAPE SPLIT SPLIT_V "
    "RESIZE_NEAREST_NEIGHBOR",
    (4, 16): "CALL_ONCE L2_NORMALIZATION",
    (4, 32): "DIV LEAKY_RELU MIRROR_PAD BATCH_MATMUL",
    (4, 48): "MUL MEAN SUM REDUCE_ALL REDUCE_MAX REDUCE_MIN CUMSUM",
    (4, 80): "SOFTMAX",
    (8, 0): "CAST GATHER PACK UNPACK",
    (8, 16): "IF WHILE",
    (8, 80): "CONCATENATION",
    (8, 64): "ADD SUB",
    (12, 48): "SVDF",
    (16, 16): "VAR_HANDLE",
    (16, 96): "FULLY_CONNECTED",
    (16, 688): "UNIDIRECTIONAL_SEQUENCE_LSTM",
    (20, 80): "TRANSPOSE_CONV",
    (24, 96): "STRIDED_SLICE",
    (28, 80): "CONV_2D DEPTHWISE_CONV_2D",
    (36, 0): "RESHAPE SQUEEZE",
    (40, 0): "L2_POOL_2D",
    (40, 32): "AVERAGE_POOL_2D MAX_POOL_2D",
}
_STRUCT_OF = {name: sizes for sizes, names in _STRUCTS.items() for name in names.split()}
_CHANNEL_AXIS = {"CONV_2D": 0, "TRANSPOSE_CONV": 0, "DEPTHWISE_CONV_2D": 3}
_COPY_THEIR_SHAPE = (
    *("BATCH_MATMUL", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "EMBEDDING_LOOKUP"),
    *("GATHER", "GATHER_ND", "L2_POOL_2D"),
)
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN")
_SOFTMAX_TABLE = 2 * 513
EVAL_TENSOR = 24


def bytes_of(tensor: Tensor) -> int:
    width = DTYPES[tensor.type].itemsize if tensor.type in DTYPES else 4
    return math.prod(tensor.shape) * width


def shape_bytes(rank: int) -> int:
    return 4 + 4 * rank


def option_bytes(operator: Operator) -> int:
    return _STRUCT_OF.get(operator.name, (0, 0))[0]


def inspected_tensors(operator: Operator) -> list[int]:
    """The tensors for which it gets a temporary struct while it prepares, some of them twice."""
    inputs = [index for index in operator.inputs if index is not None]
    if operator.name == "TRANSPOSE_CONV":
        inputs = inputs[1:]
    again = inputs[:1] if operator.name == "CONCATENATION" else []
    if operator.name in (*_CHANNEL_AXIS, *_REDUCTIONS):
        again = [*inputs[:2], *operator.outputs]
    return [*inputs, *operator.outputs, *again]


def persistent_buffers(operator: Operator, tensors: Sequence[Tensor]) -> list[int]:
    """The buffers that it keeps for the model's lifetime."""
    name, buffers = operator.name, [_STRUCT_OF.get(operator.name, (0, 0))[1]]
    inputs = [tensors[index] for index in operator.inputs if index is not None]
    if name in _CHANNEL_AXIS:  # a multiplier and a shift for each channel, even in floats
        buffers += [4 * inputs[1].shape[_CHANNEL_AXIS[name]]] * 2
    elif name == "FULLY_CONNECTED" and inputs[1].scale.size > 1:
        buffers += [4 * inputs[1].scale.size] * 2
    elif name == "SOFTMAX" and inputs[0].type == "INT16":
        buffers += [_SOFTMAX_TABLE] * 2
    elif name == "BATCH_MATMUL":
        buffers += [] if inputs[0].type == "FLOAT32" else [28]
        adj_x, adj_y = (getattr(operator.options, key, False) for key in ("adj_x", "adj_y"))
        for x, is_transposed in zip(inputs, (adj_x, not adj_y), strict=True):
            buffers += [EVAL_TENSOR, shape_bytes(len(x.shape)), bytes_of(x)] * bool(is_transposed)
    if name in _COPY_THEIR_SHAPE:
        buffers.append(shape_bytes(len(tensors[operator.outputs[0]].shape)))
    return buffers


def scratch_buffers(operator: Operator, tensors: Sequence[Tensor]) -> list[int]:
    """The buffers that it needs while it runs, in the order in which it asks for them."""
    inputs = [tensors[index] for index in operator.inputs if index is not None]
    size = math.prod(tensors[operator.outputs[0]].shape) if operator.outputs else 0
    match operator.name:
        case name if name in _REDUCTIONS:
            adds_integers = operator.name in ("MEAN", "SUM") and inputs[0].type in ("INT8", "INT16")
            sums = [4 * size] if adds_integers else []
            return [*sums, 4 * len(inputs[0].shape), bytes_of(inputs[1])]
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if inputs[1].type == "INT4":
            return [math.prod(inputs[1].shape)]
        case "TRANSPOSE_CONV" if inputs[2].type != "FLOAT32":
            biases = [4 * bytes_of(bias) for bias in inputs[3:] if bias.type == "INT16"]
            return [4 * DTYPES[inputs[2].type].itemsize * size, *biases]
        case "ADD_N":
            return [8 * len(inputs)]
        case "MIRROR_PAD":
            return [4 * len(inputs[0].shape)] * 2
        case "SVDF":
            filters = 4 * inputs[0].shape[0] * inputs[1].shape[0]
            return [filters] if inputs[0].type == "FLOAT32" else [filters, 4 * size]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [bytes_of([x for x in inputs if x.is_variable][-1])] * 4
        case name if name == DETECTION:
            options = flexbuffers.Loads(operator.custom_options)
            boxes, most = inputs[0].shape[1], options["max_detections"]
            per_box = [4, inputs[1].shape[2], 1, 1, most, most, 1, most]
            per_box += [max(options["num_classes"], most), min(boxes, most)]
            return [boxes, *(4 * boxes * count for count in per_box)]
    return []
