"""Which operators and tensors the GPU has, and how it lays a tensor out."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from nnkit.formats.tflite import records
from nnkit.formats.tflite.slots import NOTHING
from nnkit.formats.tflite.tables import by_name
from nnkit.formats.tflite.writer.versions import version_of
from nnkit.ir import Ints, Value
from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    need_dense,
    need_kind,
    need_one_scale,
    operand,
    optional,
    tensors_of,
)
from nnkit.targets.operators import Operator

COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"

_FLOATS = "float32 float16"
_REALS = f"{_FLOATS} qint8 quint8"
_BYTES = f"{_REALS} int8 uint8"
_ALL = f"{_BYTES} int32 uint32 bool"
# The kinds of its computed tensors. It lists int16 too, but its shaders for that do not compile.
_KINDS = by_name(
    {
        "ADD_N ATAN2 CEIL COS CUMSUM ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MEAN "
        "MIRROR_PAD POW PRELU RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SOFTMAX SQRT SQUARE "
        "SQUARED_DIFFERENCE TANH QUANTIZE DEQUANTIZE": _REALS,
        "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D "
        "RESIZE_BILINEAR TRANSPOSE_CONV Convolution2DTransposeBias": _REALS,
        "DEPTH_TO_SPACE RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH SPLIT SPLIT_V UNPACK": _BYTES,
        "ABS ADD DIV MUL REDUCE_PROD SIGN SUB SUM TOPK_V2": f"{_REALS} int32",
        "ARG_MAX MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN TILE": f"{_BYTES} int32",
        "EMBEDDING_LOOKUP FLOOR_DIV FLOOR_MOD NEG ONE_HOT": f"{_FLOATS} int32",
        "RIGHT_SHIFT": "int8 int32",
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY": "bool",
        "CAST CONCATENATION DYNAMIC_UPDATE_SLICE GATHER PACK PAD PADV2 RESHAPE REVERSE_V2 SELECT "
        f"SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE {COMPARISONS}": _ALL,
    }
)
_NEWEST_VERSIONS = by_name(
    {
        "CUMSUM ONE_HOT PRELU RESHAPE SELECT SELECT_V2 TOPK_V2": 1,
        "ADD_N ATAN2 AVERAGE_POOL_2D CEIL COS DIV ELU EXP FLOOR FLOOR_MOD LEAKY_RELU "
        "LOG LOGISTIC MAX_POOL_2D NEG POW QUANTIZE RELU RELU6 RELU_N1_TO_1 RIGHT_SHIFT "
        "ROUND RSQRT SIGN SIN SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB TANH "
        f"{COMPARISONS}": 2,
        "FLOOR_DIV GELU RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV": 3,
        "MAXIMUM MINIMUM SOFTMAX": 4,
        "ABS DEQUANTIZE MIRROR_PAD PAD PADV2": 5,
        "ADD CONCATENATION CONV_2D DEPTHWISE_CONV_2D": 6,
        "MUL SLICE": 8,
        "TRANSPOSE": 9,
        "FULLY_CONNECTED": 14,
    }
)


def need_right(condition: object, case: str) -> None:
    """For what the GPU accepts without a word."""
    need(condition, f"the GPU gives a wrong result {case}")


def need_no_abort(condition: object, case: str) -> None:
    need(condition, f"the GPU aborts {case}")


def is_float16_weights(op: Operator) -> bool:
    """The GPU drops such a DEQUANTIZE, and gives its users the constant."""
    x = op.inputs[0] if op.name == "DEQUANTIZE" else None
    return x is not None and x.data is not None and x.dtype == np.float16


def stored(op: Operator, port: int) -> Value | None:
    """That input if the GPU sees a constant there. Dequantized integers count as computed."""
    if (x := optional(op, port)) is None or x.data is not None:
        return x
    packed = op.packed.get(port)
    return packed if packed and packed.dtype == np.float16 else None


def computed_ports(op: Operator) -> list[int]:
    return [port for port, x in enumerate(op.inputs) if x and not stored(op, port)]


def need_computed(op: Operator, *ports: int) -> None:
    """Those inputs are computed, and the others constant."""
    for port in sorted({*ports} ^ {*computed_ports(op)}):
        need(False, f"its input {port} must be {'computed' if port in ports else 'a constant'}")


def need_loadable(op: Operator, *ports: int) -> None:
    """Constants there become tensors of their own, which only some kinds can."""
    for x in filter(None, (stored(op, port) for port in ports)):
        need_kind(x, f"{_REALS} int32 bool", "constant")


def repeated(op: Operator) -> list[Value]:
    """The computed tensors that it reads more than once."""
    ports, inputs = computed_ports(op), op.draft.inputs
    return [operand(op, port) for port in ports if inputs.count(inputs[port]) > 1]


def sizes(x: Value) -> Ints:
    return tuple(dim if isinstance(dim, int) else 1 for dim in x.shape)


def bhwc(shape: Ints) -> Ints:
    """The GPU keeps the first dim as the batch, and inserts ones after it."""
    return shape[:1] + (1,) * (4 - len(shape)) + shape[1:]


def raised(shape: Ints, rank: int = 4) -> Ints:
    """With ones in front, as for broadcasting."""
    return (1,) * (rank - len(shape)) + shape


def check_tensors(op: Operator) -> None:
    need(op.name in _KINDS, "the GPU has no such operator")
    inputs = [operand(op, port) for port in computed_ports(op)]
    need(inputs or op.name == "DEQUANTIZE", "all its inputs are constants")
    for x in tensors_of(op):
        need(x.rank <= 4, f"it has a tensor of rank {x.rank}, and the GPU stops at 4")
        need(x.type.size is not None, "its sizes are not fixed")
        need(x.type.size, "it has an empty tensor")
    for x in (*inputs, *op.outputs):
        need_kind(x, _KINDS[op.name], "tensor")
    need_one_scale((*inputs, *op.outputs))
    need_dense(op)
    if newest := _NEWEST_VERSIONS.get(op.name):
        version = _version(op)
        need(version <= newest, f"it is of version {version}, and the GPU stops at {newest}")


def _version(op: Operator) -> int:
    """The one that the file declares."""
    tensors = [_record(x) for x in (*op.inputs, *op.outputs)]
    inputs = tuple(port if x else None for port, x in enumerate(op.inputs))
    outputs = tuple(range(len(inputs), len(tensors)))
    options = SimpleNamespace(**op.options)
    source = op.draft.original.operator if op.draft.original else None
    operator = records.Operator(op.name, False, inputs, outputs, options=options)
    return version_of(operator, tensors, source)


def _record(x: Value | None) -> records.Tensor:
    if x is None:
        return records.Tensor("", "", (), ())
    scale = x.quant.scale.ravel() if x.quant else NOTHING
    return records.Tensor("", x.dtype.name.upper(), sizes(x), (), scale=scale)
