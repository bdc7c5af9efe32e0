"""Layers with weights or windows."""

from __future__ import annotations

import numpy as np
from tflite import ActivationFunctionType

from nnkit.ir import Value
from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    activation,
    data_of,
    is_symmetric,
    kind,
    need_clamp,
    need_depth_multiplier,
    need_kind,
    need_one_scale,
    operand,
    optional,
    scale,
    tensors_of,
    zero_point,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()


@CHECKS.of("ADD SUB MUL DIV CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
@CHECKS.of("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
def _fused_activation(op: Operator) -> None:
    need_clamp(op, "it would ignore that fused activation")


def _need_weights(x: Value, weights: Value, narrow: str = "") -> None:
    kinds = {"float32": "float32", "qint8": f"qint8 {narrow}", "qint16": "qint8"}
    need_kind(weights, kinds[kind(x)], f"weights for {x.dtype}")


@CHECKS.of("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED")
def _layer(op: Operator) -> None:
    x, weights = data_of(op), operand(op, 1)
    is_plain = op.name == "FULLY_CONNECTED" and not (weights.quant and weights.quant.scale.ndim)
    _need_weights(x, weights, "qint4" if is_plain or op.name.endswith("CONV_2D") else "")
    need(is_plain or is_symmetric(weights), "it would ignore its weights' zero point")
    need(not (weights.quant and weights.quant.block_size), "it takes no scales for blocks")
    need(kind(op.outputs[0]) == kind(x), "its result is of another type")


@CHECKS.of("DEPTHWISE_CONV_2D TRANSPOSE_CONV")
def _wide_bias(op: Operator) -> None:
    bias = optional(op, 3 if op.name == "TRANSPOSE_CONV" else 2)
    if bias and kind(data_of(op)) == "qint16":
        need(bias.dtype != np.int32, "it would read an int32 bias for int16 as int64")


@CHECKS.of("DEPTHWISE_CONV_2D")
def _depthwise(op: Operator) -> None:
    need_depth_multiplier(op)
    need(all(op.inputs), "it would abort on a bias that is marked as absent")


@CHECKS.of("BATCH_MATMUL")
def _batch_matmul(op: Operator) -> None:
    need(len(set(map(kind, tensors_of(op)))) == 1, "its operands are of different types")
    need_one_scale(tensors_of(op))


@CHECKS.of("AVERAGE_POOL_2D MAX_POOL_2D")
def _pool(op: Operator) -> None:
    x, y = operand(op, 0), op.outputs[0]
    need(abs(scale(x) - scale(y)) <= 1e-6 and zero_point(x) == zero_point(y), "its scales differ")


@CHECKS.of("SVDF")
def _svdf(op: Operator) -> None:
    _need_weights(operand(op, 0), operand(op, 1))
    need(optional(op, 3), "it would abort without a bias")


@CHECKS.of("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(op: Operator) -> None:
    need(len(op.inputs) == 24, "it takes only the form with 24 inputs")
    need(optional(op, 1), "it takes no coupled gates")
    parts = {"peepholes": 10, "projection": 16, "layer normalization": 21}
    for part, port in parts.items():
        need(not optional(op, port), f"it takes no {part}")
    _need_weights(operand(op, 0), operand(op, 1))
    need(activation(op) == ActivationFunctionType.TANH, "it would use tanh as its activation")
