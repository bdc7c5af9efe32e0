"""Arithmetic, activations and conversions, whose integer kernels assume much about scales."""

from __future__ import annotations

import numpy as np

from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    activation,
    is_symmetric,
    kind,
    need_equal_scales,
    need_kind,
    need_one_scale,
    operand,
    scale,
    tensors_of,
    zero_point,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()


@CHECKS.of("DEQUANTIZE QUANTIZE EMBEDDING_LOOKUP")
def _one_scale(op: Operator) -> None:
    need_one_scale(tensors_of(op))


@CHECKS.of("QUANTIZE")
def _quantize(op: Operator) -> None:
    results = {
        "quint8": "qint8",
        "qint8": "qint8 quint8 qint16 qint32",
        "qint16": "qint8 qint16 qint32",
    }
    x = operand(op, 0)
    need_kind(op.outputs[0], results.get(kind(x), "qint8 qint16"), f"result from {x.dtype}")


@CHECKS.of("ADD")
def _add(op: Operator) -> None:
    is_plain = kind(op.outputs[0]) == "int32"
    need(not (is_plain and activation(op)), "it would ignore a fused activation of int32")


@CHECKS.of("ADD_N")
def _add_n(op: Operator) -> None:
    need(len({x.type for x in op.inputs if x}) == 1, "its operands differ in shape or scale")


@CHECKS.of("ADD SUB ADD_N CUMSUM")
def _sum(op: Operator) -> None:
    if (y := op.outputs[0]).quant:
        largest = max(scale(x) for x in op.inputs if x and x.quant)
        limit = 2**14 if y.dtype == np.int16 else 2**19
        need(largest / scale(y) < limit, "it would abort on so small a scale for its result")


@CHECKS.of("ADD_N CUMSUM")
def _accumulation(op: Operator) -> None:
    need(is_symmetric(operand(op, 0)), "it would add its input's zero point to the sum")


@CHECKS.of("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
def _comparison(op: Operator) -> None:
    a, b = operand(op, 0), operand(op, 1)
    if kind(a) == "qint8":
        need(max(scale(a), scale(b)) < 1, "it would abort on a scale of 1 or more")


@CHECKS.of("RELU6")
def _relu6(op: Operator) -> None:
    need_equal_scales(tensors_of(op), "it would ignore its output's scale")


@CHECKS.of("PRELU")
def _prelu(op: Operator) -> None:
    if (y := op.outputs[0]).quant:
        need_kind(operand(op, 1), "qint8", "slope")
        need_one_scale([operand(op, 1)])
    else:
        need(y.rank <= 4, "it takes no rank above 4")


@CHECKS.of("HARD_SWISH")
def _hard_swish(op: Operator) -> None:
    need(scale(operand(op, 0)) / scale(op.outputs[0]) < 128, "its result's scale is too small")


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


@CHECKS.of(" ".join(_FIXED_SCALES))
def _fixed_scale(op: Operator) -> None:
    x, y = operand(op, 0), op.outputs[0]
    if x.quant:
        step, zero = _FIXED_SCALES[op.name].get(f"{x.dtype} {y.dtype}", (0, 0))
        need(step, "its result is of another type")
        fits = abs(scale(y) / step - 1) < 1e-3 and zero_point(y) == zero
        need(fits, f"it always gives a scale of 1/{1 / step:.0f} and a zero point of {zero}")


@CHECKS.of("SOFTMAX")
def _softmax(op: Operator) -> None:
    if kind(x := operand(op, 0)) == "qint8":
        step = float(scale(x)) * op.options.get("beta", 0)
        need(step > 2**-26, "it would abort on so small a scale or beta")
        least_sum = int(x.shape[-1]) * np.exp(-255 * step)
        need(least_sum < 512, "it would abort on so many classes of nearly equal scores")


@CHECKS.of("ZEROS_LIKE")
def _zeros_like(op: Operator) -> None:
    need(is_symmetric(op.outputs[0]), "it would ignore the zero point")
