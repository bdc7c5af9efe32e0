"""Convolutions, matrix products and resizes on the GPU."""

from __future__ import annotations

import numpy as np
from tflite import Padding

from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    kind,
    need_depth_multiplier,
    need_kind,
    operand,
    optional,
)
from nnkit.targets.constraints.gpu.tensors import (
    bhwc,
    computed_ports,
    need_computed,
    need_no_abort,
    need_right,
    raised,
    repeated,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()


@CHECKS.of("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
def _weighted(op: Operator) -> None:
    need(not stored(op, 0), "its input is a constant")
    need(2 not in computed_ports(op), "its bias is computed")
    need_no_abort(not repeated(op), "where the weights are the input")


def is_integer_dense(op: Operator) -> bool:
    """Whether it runs as a dense layer with integer weights, as a 1 by 1 convolution does too."""
    weights = stored(op, 1) if op.name in ("CONV_2D", "FULLY_CONNECTED") else None
    return bool(weights and kind(weights).startswith("qint") and set(weights.shape[1:-1]) <= {1})


@CHECKS.of("CONV_2D")
def _convolution(op: Operator) -> None:
    x, weights, y = (sizes(t) for t in (operand(op, 0), operand(op, 1), op.outputs[0]))
    is_grouped = x[3] != weights[3]
    need_right(stored(op, 1) or not is_grouped, "for groups with computed weights")
    if is_integer_dense(op):
        need_right(not is_grouped, "for groups with 1 by 1 integer weights")
        need_right(x[:3] == y[:3], "for a stride with 1 by 1 integer weights")


@CHECKS.of("DEPTHWISE_CONV_2D")
def _depthwise_convolution(op: Operator) -> None:
    need_depth_multiplier(op)
    if op.options["depth_multiplier"] > 1:
        need_no_abort(stored(op, 1), "on a depth multiplier with computed weights")
        fits = sizes(operand(op, 1))[1:3] != (1, 1) or sizes(operand(op, 0))[3] == 1
        need_right(fits, "for a depth multiplier with 1 by 1 weights")


@CHECKS.of("FULLY_CONNECTED")
def _dense(op: Operator) -> None:
    x, weights, y = (sizes(t) for t in (operand(op, 0), operand(op, 1), op.outputs[0]))
    need(not op.options.get("weights_format"), "its weights are shuffled")
    need(kind(operand(op, 1)) != "quint8", "it takes no quantized uint8 weights")
    need_right(bhwc(x)[3] == weights[1], "unless the input has rows, as long as the weights'")
    if is_integer_dense(op):
        need_right(bhwc(x)[:3] == bhwc(y)[:3], "for integer weights where it merges leading axes")
    elif not stored(op, 1) and optional(op, 2):
        bias = stored(op, 2)
        need_right(bias and not np.any(np.asarray(bias.data)), "for a bias with computed weights")


@CHECKS.of("TRANSPOSE_CONV")
def _transposed_convolution(op: Operator) -> None:
    need(computed_ports(op) in ([2], [1, 2]), "its output's shape and its bias must be constants")
    if op.options.get("padding", Padding.SAME) == Padding.SAME:
        _need_same_padding(op, 2, (op.options["stride_h"], op.options["stride_w"]))


@CHECKS.of("Convolution2DTransposeBias")
def _transposed_convolution_of_mediapipe(op: Operator) -> None:
    need_computed(op, 0)
    source = op.draft.original
    options = source.operator.custom_options if source else op.options["custom_options"]
    padding, stride_w, stride_h = np.frombuffer(options, np.int32, 3).tolist()
    if padding == 1:  # SAME, as the C API numbers it
        _need_same_padding(op, 0, (stride_h, stride_w))


def _need_same_padding(op: Operator, port: int, strides: tuple[int, int]) -> None:
    """The GPU computes it from the input's size, where it should take the output's."""
    dims = (sizes(t)[1:3] for t in (operand(op, port), operand(op, 1), op.outputs[0]))
    for before, kernel, after, stride in zip(*dims, strides, strict=True):
        pads = {max(0, kernel - (size - 1) % stride - 1) // 2 for size in (before, after)}
        need_right(len(pads) == 1, "for SAME padding at these sizes")


@CHECKS.of("BATCH_MATMUL")
def _batch_matmul(op: Operator) -> None:
    need(not stored(op, 0), "its first input is a constant")
    a, b = sizes(operand(op, 0)), sizes(operand(op, 1))
    need_no_abort(a[0] > 1 or not repeated(op), "where it reads one tensor twice")
    if weights := stored(op, 1):
        need_kind(weights, "float32 float16 qint8", "weights")
    if not (weights and weights.rank == 2):
        need(raised(a)[:2] == raised(b)[:2], "it broadcasts")


@CHECKS.of("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def _resize(op: Operator) -> None:
    need_computed(op, 0)
