"""Elementwise operators, reductions and conversions on the GPU."""

from __future__ import annotations

from nnkit.lowering import need
from nnkit.targets.constraints.gpu.tensors import (
    COMPARISONS,
    Check,
    by_name,
    computed_ports,
    need_computed,
    operand,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator


def _unary(op: Operator) -> None:
    need_computed(op, 0)


def _binary(op: Operator) -> None:
    need(len(op.inputs) == 2, "it has more than two inputs")
    a, b = operand(op, 0), operand(op, 1)
    if len(computed_ports(op)) == 2:
        is_twice = op.draft.inputs[0] is op.draft.inputs[1]
        need(not is_twice or op.name in ("ADD", "MUL"), "both its inputs are one tensor")
        need(bool(a.rank) == bool(b.rank), "it broadcasts a computed tensor of rank 0")


def _select(op: Operator) -> None:
    for port in (1, 2):
        x = operand(op, port)
        fits = x.shape in ((), (1,), op.outputs[0].shape)
        need(fits, "its branches must be scalars or of the output's shape")


def _prelu(op: Operator) -> None:
    need_computed(op, 0)
    x, slopes = sizes(operand(op, 0)), sizes(operand(op, 1))
    is_vector = slopes[-1:] == x[-1:] and set(slopes[:-1]) <= {1}
    need(is_vector or slopes[-3:] == x[1:], "its slopes must be one a channel or one an element")


def _softmax(op: Operator) -> None:
    need(op.options.get("beta") == 1, "its beta is not 1")


def _dequantize(op: Operator) -> None:
    if x := stored(op, 0):
        need(x.rank > 1, "it dequantizes a constant of rank 0 or 1")
    need(operand(op, 0).quant, "its input is not quantized")


CHECKS: dict[str, Check] = by_name(
    {
        "ABS CAST CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG "
        "QUANTIZE RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH": _unary,
        "ADD ADD_N ATAN2 DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW "
        f"RIGHT_SHIFT SQUARED_DIFFERENCE SUB {COMPARISONS}": _binary,
        "ARG_MAX CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM "
        "TOPK_V2": _unary,
        "SELECT SELECT_V2": _select,
        "PRELU": _prelu,
        "SOFTMAX": _softmax,
        "DEQUANTIZE": _dequantize,
    }
)
