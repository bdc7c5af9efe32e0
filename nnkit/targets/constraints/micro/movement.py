"""Operators that move, select or reduce elements."""

from __future__ import annotations

import numpy as np

from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    activation,
    data_of,
    need_equal_scales,
    need_kind,
    operand,
    stored_ints,
    tensors_of,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()


@CHECKS.of("REDUCE_MAX REDUCE_MIN CONCATENATION")
def _keeps_the_scale(op: Operator) -> None:
    need_equal_scales(x for x in tensors_of(op) if x.quant or x in op.outputs)


@CHECKS.of("BROADCAST_TO DYNAMIC_UPDATE_SLICE FILL PAD PADV2 STRIDED_SLICE TRANSPOSE")
def _not_scalar(op: Operator) -> None:
    need(data_of(op).rank or op.outputs[0].rank, "it takes no scalar")


@CHECKS.of("GATHER GATHER_ND ARG_MAX ARG_MIN MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL")
@CHECKS.of("CUMSUM REVERSE_V2")
def _indices(op: Operator) -> None:
    need_kind(operand(op, 1), "int32", "indices" if "GATHER" in op.name else "axes")


@CHECKS.of("GATHER GATHER_ND")
def _gather(op: Operator) -> None:
    indices = operand(op, 1).known
    need(indices is None or (indices >= 0).all(), "it would misread a negative index")


@CHECKS.of("GATHER_ND")
def _gather_nd(op: Operator) -> None:
    need(int(operand(op, 1).shape[-1]) <= 5, "it indexes no more than 5 axes")


@CHECKS.of("CONCATENATION")
def _concatenation(op: Operator) -> None:
    need(operand(op, 0).rank, "it would abort on scalars")
    need(len(op.inputs) <= 10, "it takes no more than 10 inputs")
    need(not activation(op), "it takes no fused activation")


@CHECKS.of("BROADCAST_TO FILL")
def _fill(op: Operator) -> None:
    stored_ints(op, int(op.name == "BROADCAST_TO"), "shape", "int32 int64")


@CHECKS.of("PADV2")
def _pad_value(op: Operator) -> None:
    need_equal_scales([operand(op, 2), op.outputs[0]])


@CHECKS.of("SLICE")
def _slice(op: Operator) -> None:
    need(operand(op, 1).dtype == operand(op, 2).dtype, "its start and size are of different types")


@CHECKS.of("STRIDED_SLICE")
def _strided_slice(op: Operator) -> None:
    masks = ("ellipsis_mask", "new_axis_mask", "offset")
    need(not any(map(op.options.get, masks)), "it neither adds nor skips axes")
    need(operand(op, 1).shape == (operand(op, 0).rank,), "it needs a range for each axis")
    strides = stored_ints(op, 3, "strides")
    is_dropped = op.options.get("shrink_axis_mask", 0) >> np.arange(len(strides)) & 1
    need((strides * is_dropped >= 0).all(), "it would skip a dropped axis with a negative stride")


@CHECKS.of("TRANSPOSE")
def _transpose(op: Operator) -> None:
    need((stored_ints(op, 1, "permutation") >= 0).all(), "it takes no negative axis")


@CHECKS.of("REVERSE_V2")
def _reverse(op: Operator) -> None:
    if (axes := operand(op, 1).known) is not None:
        gaps = np.diff(np.sort(axes % operand(op, 0).rank))
        need((gaps == 1).all(), "it reverses only neighbouring axes")


@CHECKS.of("SPACE_TO_BATCH_ND")
def _space_to_batch(op: Operator) -> None:
    if op.outputs[0].dtype == np.int8:
        need(not stored_ints(op, 2, "paddings").any(), "it would pad int8 with a stray value")


@CHECKS.of("MEAN")
def _mean(op: Operator) -> None:
    need(operand(op, 0).type.size, "it would abort on an empty tensor")
