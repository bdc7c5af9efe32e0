"""Elementwise operators, reductions and conversions on the GPU."""

from __future__ import annotations

import numpy as np

from nnkit.lowering import need
from nnkit.targets.constraints.common import Checks, need_kind, operand, stored_ints
from nnkit.targets.constraints.gpu.tensors import (
    COMPARISONS,
    bhwc,
    computed_ports,
    need_computed,
    need_loadable,
    need_no_abort,
    need_right,
    raised,
    repeated,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()

_COMMUTATIVE = (
    "ADD ADD_N EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL SQUARED_DIFFERENCE"
)
_BINARY = " ".join(
    {*f"{_COMMUTATIVE} ATAN2 DIV FLOOR_DIV FLOOR_MOD POW RIGHT_SHIFT SUB {COMPARISONS}".split()}
)


@CHECKS.of(_BINARY)
def _binary(op: Operator) -> None:
    need(len(op.inputs) == 2, "it has more than two inputs")
    if len(ports := computed_ports(op)) == 1:
        return _with_constant(op, 1 - ports[0])
    need(not repeated(op) or op.name in ("ADD", "ADD_N", "MUL"), "it reads one tensor twice")
    ranks = {operand(op, port).rank for port in ports}
    need(ranks == {0} or 0 not in ranks, "it broadcasts a computed tensor of rank 0")
    return None


def _with_constant(op: Operator, port: int) -> None:
    """Real constants are aligned at the last axis, and all else is laid out by `bhwc`."""
    constant, x, y = stored(op, port), sizes(operand(op, 1 - port)), sizes(op.outputs[0])
    assert constant
    need_loadable(op, port)
    shape, is_real = sizes(constant), constant.type.real.dtype.kind == "f"
    if constant.type.size == 1:
        need(constant.dtype != bool, "it takes no constant of one bool")
        number = np.asarray(constant.data).item()
        is_exact = is_real or int(np.float32(number)) == number
        need_right(is_exact, "for an integer constant that no float32 holds")
    elif not is_real:
        is_swappable = port == 1 or op.name in _COMMUTATIVE.split()
        need_right(is_swappable, "where a tensor of constant integers comes first")
    is_aligned = bhwc(x) == bhwc(raised(x, len(y)))
    need_right(is_aligned, "where a constant has a higher rank than the other input")
    if is_real:
        need_right(bhwc(x)[0] == bhwc(y)[0], "where a constant broadcasts the first axis")
        fits = raised(shape) == bhwc(raised(shape, len(y)))
        need_right(fits, "below rank 4 for a constant that varies along the first axis")
    else:
        fits = bhwc(shape) == bhwc(raised(shape, len(y)))
        need_right(fits, "for constant integers or bools of a lower rank")


@CHECKS.of("POW")
def _power(op: Operator) -> None:
    """It gives NaN for a negative base, unless the exponent is the scalar 2 or 3."""
    base, exponent = stored(op, 0), stored(op, 1)
    need_right(not base or np.all(np.asarray(base.data) >= 0), "for a negative base")
    if exponent and (powers := np.ravel(np.asarray(exponent.data))).tolist() not in ([2], [3]):
        need_right(np.all(powers % 1), "for a negative base with a whole exponent but 2 or 3")


@CHECKS.of("SELECT SELECT_V2")
def _select(op: Operator) -> None:
    condition, y = sizes(operand(op, 0)), sizes(op.outputs[0])
    need_loadable(op, 1, 2)
    for port in (1, 2):
        fits = sizes(operand(op, port)) in ((), (1,), y)
        need(fits, "its branches must be scalars or of the output's shape")
    need_no_abort(not repeated(op), "where it reads one tensor twice")
    # SELECT applies a vector of conditions to the first axis, as the GPU does.
    fits = op.name == "SELECT" or bhwc(condition) == bhwc(raised(condition, len(y)))
    need_right(fits, "for a condition of a lower rank")


@CHECKS.of("LEAKY_RELU")
def _leaky_relu(op: Operator) -> None:
    need_right(0 <= op.options.get("alpha", 0) <= 1, "for a slope below 0 or above 1")


@CHECKS.of("PRELU")
def _prelu(op: Operator) -> None:
    need_computed(op, 0)
    x, slopes = bhwc(sizes(operand(op, 0))), sizes(operand(op, 1))
    is_vector = slopes and raised(slopes) == (1, 1, 1, x[3])
    is_whole = len(slopes) > 2 and raised(slopes) == x and x[0] == 1
    need(is_vector or is_whole, "its slopes must be one a channel, or one an element")


@CHECKS.of("SOFTMAX")
def _softmax(op: Operator) -> None:
    need(op.options.get("beta") == 1, "its beta is not 1")
    x = operand(op, 0)
    need_right(x.rank != 1 or x.type.size == 1, "at rank 1")


@CHECKS.of("DEQUANTIZE")
def _dequantize(op: Operator) -> None:
    need((x := operand(op, 0)).quant, "its input is not quantized")
    if x.data is not None:
        need_kind(x, "qint8 quint8", "constant")
        fits = x.rank > 1 and bhwc(sizes(x)) == raised(sizes(x))
        need(fits, "a constant must have rank 4, or rank 2 or 3 with a first dim of 1")


@CHECKS.of("ARG_MAX CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")
def _reduction(op: Operator) -> None:
    stored_ints(op, 1, "axes")


@CHECKS.of("CUMSUM")
def _cumulative_sum(op: Operator) -> None:
    x, [axis] = sizes(operand(op, 0)), stored_ints(op, 1, "axis")
    need_right(not any(map(op.options.get, ("exclusive", "reverse"))), "if exclusive or reversed")
    need_right(axis >= 0, "for a negative axis")
    need_right(axis > 0 or (len(x) == 4) == (x[0] > 1), "along the first axis")


@CHECKS.of("TOPK_V2")
def _top_k(op: Operator) -> None:
    need_computed(op, 0)
    need_kind(x := operand(op, 0), "float32 float16 qint8 quint8", "input")
    need_right(sizes(x)[-1] % 4 == 0, "unless the last dim is a multiple of 4")
