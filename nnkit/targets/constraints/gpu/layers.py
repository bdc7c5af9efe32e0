"""Convolutions, matrix products, pools and resizes on the GPU."""

from __future__ import annotations

from nnkit.lowering import need
from nnkit.targets.constraints.gpu.tensors import (
    Check,
    by_name,
    computed_ports,
    need_computed,
    operand,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator


def _weighted(op: Operator) -> None:
    need(not stored(op, 0), "its input is a constant")
    need(2 not in computed_ports(op), "its bias is computed")


def _transposed_convolution(op: Operator) -> None:
    need(computed_ports(op) in ([2], [1, 2]), "its output's shape and its bias must be constants")


def _batch_matmul(op: Operator) -> None:
    need(not stored(op, 0), "its first input is a constant")
    a, b = sizes(operand(op, 0)), sizes(operand(op, 1))
    if stored(op, 1) and len(b) == 2:
        need(not any(map(op.options.get, ("adj_x", "adj_y"))), "it transposes by a constant")
    else:
        need(a[:-2] == b[:-2], "it broadcasts")


def _image(op: Operator) -> None:
    need_computed(op, 0)


CHECKS: dict[str, Check] = by_name(
    {
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": _weighted,
        "TRANSPOSE_CONV": _transposed_convolution,
        "BATCH_MATMUL": _batch_matmul,
        "AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR "
        "Convolution2DTransposeBias": _image,
    }
)
