"""What the GPU asks of every operator's tensors, and how it sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TypeVar

import numpy as np

from nnkit.formats.tflite import records
from nnkit.formats.tflite.tables import NOTHING
from nnkit.formats.tflite.writer.versions import version_of
from nnkit.ir import Ints, Value
from nnkit.lowering import need
from nnkit.targets.operators import Operator

Check = Callable[[Operator], None]
_T = TypeVar("_T")

COMPARISONS = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
WRONG = "the GPU takes it but gives a wrong result"
ABORTS = "the GPU aborts"


def by_name(table: Mapping[str, _T]) -> dict[str, _T]:
    return {name: entry for names, entry in table.items() for name in names.split()}


_REAL = "float32 float16 quantized"
_SIGNED = "int8 int16 int32"
_ANY = f"{_REAL} {_SIGNED} uint8 uint16 uint32 bool"
# The dtypes of computed inputs and of outputs, where they are not just real numbers.
_DTYPES = by_name(
    {
        "ABS ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL NEG REDUCE_MAX REDUCE_MIN REDUCE_PROD "
        "RIGHT_SHIFT SIGN SUB SUM TILE": (f"{_REAL} {_SIGNED}",) * 2,
        "BITCAST CAST CONCATENATION DYNAMIC_UPDATE_SLICE GATHER PACK PAD PADV2 RESHAPE REVERSE_V2 "
        "SELECT SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE": (_ANY, _ANY),
        "LOGICAL_AND LOGICAL_OR LOGICAL_NOT BITWISE_XOR": (f"bool {_SIGNED}",) * 2,
        "REDUCE_ALL REDUCE_ANY": ("bool", "bool"),
        COMPARISONS: (_ANY, "bool"),
        "ARG_MAX": (f"{_REAL} bool", "int32"),
        "EMBEDDING_LOOKUP ONE_HOT": ("int32", _REAL),
        "TOPK_V2": (_REAL, f"{_REAL} int32"),
    }
)
_NEWEST_VERSIONS = by_name(
    {
        "CUMSUM ONE_HOT PRELU RESHAPE SELECT SELECT_V2 TOPK_V2": 1,
        "ADD_N ATAN2 AVERAGE_POOL_2D BITWISE_XOR CEIL COS DIV ELU EXP FLOOR FLOOR_MOD LEAKY_RELU "
        "LOG LOGISTIC MAX_POOL_2D NEG POW QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT "
        "ROUND RSQRT SIGN SIN SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB TANH "
        f"{COMPARISONS}": 2,
        "DEQUANTIZE FLOOR_DIV GELU RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV": 3,
        "MAXIMUM MINIMUM SOFTMAX": 4,
        "ABS MIRROR_PAD PAD PADV2": 5,
        "ADD CONCATENATION CONV_2D DEPTHWISE_CONV_2D": 6,
        "MUL SLICE": 8,
        "TRANSPOSE": 9,
        "FULLY_CONNECTED": 14,
    }
)


def is_float16_weights(op: Operator) -> bool:
    """The GPU drops such a DEQUANTIZE, and gives its users the constant."""
    x = op.inputs[0] if op.name == "DEQUANTIZE" else None
    return x is not None and x.data is not None and x.dtype == np.float16


def operand(op: Operator, port: int) -> Value:
    x = op.inputs[port] if port < len(op.inputs) else None
    need(x, f"its input {port} is absent")
    assert x
    return x


def stored(op: Operator, port: int) -> Value | None:
    """That input if the GPU sees a constant there. Dequantized integers count as computed."""
    x = op.inputs[port] if port < len(op.inputs) else None
    if x is None or x.data is not None:
        return x
    packed = op.packed.get(port)
    return packed if packed and packed.dtype == np.float16 else None


def computed_ports(op: Operator) -> list[int]:
    return [port for port, x in enumerate(op.inputs) if x and not stored(op, port)]


def need_computed(op: Operator, *ports: int) -> None:
    """Those inputs are computed, and the others constant."""
    found = computed_ports(op)
    for port in sorted(set(ports) ^ set(found)):
        need(False, f"its input {port} must be {'computed' if port in ports else 'a constant'}")


def integers(op: Operator, port: int) -> list[int]:
    x = stored(op, port)
    need(x, f"its input {port} must be a constant")
    assert x and x.data is not None
    return [int(i) for i in x.data.ravel()]


def sizes(x: Value) -> Ints:
    return tuple(dim if isinstance(dim, int) else 1 for dim in x.shape)


def bhwc(shape: Ints) -> Ints:
    """The GPU keeps the first dim as the batch, and inserts ones after it."""
    return shape[:1] + (1,) * (4 - len(shape)) + shape[1:]


def aligned(shape: Ints) -> Ints:
    """Four dims, as broadcasting sees them."""
    return (1,) * (4 - len(shape)) + shape


def check_tensors(op: Operator) -> None:
    computed = [operand(op, port) for port in computed_ports(op)]
    need(computed or op.name == "DEQUANTIZE", "all its inputs are constants")
    for x in filter(None, (*op.inputs, *op.outputs)):
        need(x.rank <= 4, f"it has a tensor of rank {x.rank}, and the GPU stops at 4")
    allowed = _DTYPES.get(op.name, (_REAL, _REAL))
    for values, dtypes in zip((computed, op.outputs), allowed, strict=True):
        for x in values:
            need(x.type.size is not None, "its sizes are not fixed")
            need(x.type.size, "it has an empty tensor")
            _check_dtype(x, dtypes.split())
    if newest := _NEWEST_VERSIONS.get(op.name):
        version = _version(op)
        need(version <= newest, f"it is of version {version}, and the GPU stops at {newest}")


def _check_dtype(x: Value, allowed: list[str]) -> None:
    if x.quant:
        is_taken = x.dtype.itemsize == 1 and "quantized" in allowed
        need(is_taken, f"the GPU does not take quantized {x.dtype} for it")
        need(x.quant.scale.size == 1, "a computed tensor has several scales")
    else:
        need(x.dtype.name in allowed, f"the GPU does not take {x.dtype} for it")


def _version(op: Operator) -> int:
    """The one that the file declares."""
    tensors = [_record(x) for x in (*op.inputs, *op.outputs)]
    inputs = tuple(port if x else None for port, x in enumerate(op.inputs))
    outputs = tuple(range(len(inputs), len(tensors)))
    record = records.Operator(
        op.name, False, inputs, outputs, options=SimpleNamespace(**op.options)
    )
    original = op.draft.original
    return version_of(record, tensors, original.operator if original else None)


def _record(x: Value | None) -> records.Tensor:
    if x is None:
        return records.Tensor("", "", (), ())
    scale = x.quant.scale.ravel() if x.quant else NOTHING
    return records.Tensor("", x.dtype.name.upper(), sizes(x), (), scale=scale)
