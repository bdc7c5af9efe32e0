"""The operators that TFLite Micro's reference kernels load and compute rightly.

Its kernels check little. Many ignore an option or a scale, and some end the program instead.
"""

from __future__ import annotations

from nnkit.formats.tflite.tables import by_name
from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    data_of,
    need_dense,
    need_kind,
    stored_ints,
    tensors_of,
)
from nnkit.targets.constraints.micro import elementwise, layers, movement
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
        "GREATER GREATER_EQUAL LESS LESS_EQUAL": f"{_Q8} int32 int64",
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
        # Micro's own custom operators, which no other runtime defines.
        "CIRCULAR_BUFFER TFLM_DECODE SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank "
        "SignalFilterBankLog SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot "
        "SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft SignalStacker "
        "SignalWindow": "",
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
    for family in (elementwise, layers, movement):
        family.CHECKS.run(op)
