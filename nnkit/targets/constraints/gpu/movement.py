"""Operators that only move elements, on the GPU."""

from __future__ import annotations

import numpy as np

from nnkit.lowering import need
from nnkit.targets.constraints.common import (
    Checks,
    is_symmetric,
    need_kind,
    operand,
    stored_ints,
)
from nnkit.targets.constraints.gpu.tensors import (
    bhwc,
    need_computed,
    need_loadable,
    need_no_abort,
    need_right,
    repeated,
    sizes,
    stored,
)
from nnkit.targets.operators import Operator

CHECKS = Checks()


@CHECKS.of(
    "EMBEDDING_LOOKUP MIRROR_PAD ONE_HOT PAD PADV2 RESHAPE REVERSE_V2 SLICE SPLIT_V STRIDED_SLICE "
    "TILE TRANSPOSE"
)
def _only_the_data_is_computed(op: Operator) -> None:
    need_computed(op, 0)


@CHECKS.of("SPLIT")
def _split(op: Operator) -> None:
    need_computed(op, 1)


@CHECKS.of("CONCATENATION PACK")
def _join(op: Operator) -> None:
    need_loadable(op, *range(len(op.inputs)))


@CHECKS.of("PACK")
def _pack(op: Operator) -> None:
    part = list(sizes(op.outputs[0]))
    part[op.options.get("axis", 0)] = 1
    # The Reshapes that it otherwise inserts make the tensors differ.
    is_direct = any(bhwc(sizes(x)) == bhwc(tuple(part)) for x in repeated(op))
    need_no_abort(not is_direct, "where it reads one tensor twice")


@CHECKS.of("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def _blocks(op: Operator) -> None:
    need(op.options.get("block_size", 0) > 1, "its block size is 1")


@CHECKS.of("TRANSPOSE")
def _transpose(op: Operator) -> None:
    need(operand(op, 0).rank > 1, "its rank is below 2")
    need_no_abort(stored_ints(op, 1, "axes").min() >= 0, "on a negative axis")


@CHECKS.of("REVERSE_V2")
def _reverse(op: Operator) -> None:
    x = sizes(operand(op, 0))
    if len(x) > 1 and len(x) - 1 in stored_ints(op, 1, "axes") % len(x):
        need_right(x[-1] < 4 or x[-1] % 4 == 0, "along a last dim above 4 that is no multiple of 4")


@CHECKS.of("MIRROR_PAD PAD PADV2")
def _pad(op: Operator) -> None:
    x, pads = sizes(operand(op, 0)), stored_ints(op, 1, "paddings")
    need(len(x) > 2, "its rank is below 3")
    need(not op.options.get("mode"), "it pads symmetrically")
    need_right(x[0] > 1 or not pads[:2].any(), "where it pads a first dim of 1")
    need_right(x[0] == 1 or len(x) == 4, "at rank 3 for a first dim above 1")
    if value := stored(op, 2):
        need_kind(value, "float32 float16 qint8 quint8", "value")
        need_right(np.isfinite(np.asarray(value.data)).all(), "for a value that is not finite")


@CHECKS.of("SLICE")
def _slice(op: Operator) -> None:
    stored_ints(op, 1, "bounds")


@CHECKS.of("STRIDED_SLICE")
def _strided_slice(op: Operator) -> None:
    x, y = sizes(operand(op, 0)), sizes(op.outputs[0])
    for option in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset"):
        need(not op.options.get(option), f"it takes no {option}")
    starts, ends, strides = (stored_ints(op, port, "bounds") for port in (1, 2, 3))
    need(len(starts) == len(x), "it does not list every axis")
    need(strides.min() > 0, "it has a negative stride")
    for axis, dim in enumerate(x):
        start = 0 if op.options.get("begin_mask", 0) >> axis & 1 else starts[axis]
        end = dim if op.options.get("end_mask", 0) >> axis & 1 else ends[axis]
        start, end = (bound + dim if bound < 0 else bound for bound in (start, end))
        fits = start >= 0 and len(range(start, end, strides[axis])) == y[axis]
        need(fits, "its bounds lie beyond the tensor")


@CHECKS.of("DYNAMIC_UPDATE_SLICE")
def _update(op: Operator) -> None:
    need_computed(op, 0, 1, 2)
    need_kind(operand(op, 2), "int32", "indices")
    need_no_abort(not repeated(op), "where it reads one tensor twice")
    x, update = sizes(operand(op, 0)), sizes(operand(op, 1))
    need_right(len(x) == 4 or x[:1] == update[:1], "below rank 4 for a part of the first axis")


@CHECKS.of("GATHER")
def _gather(op: Operator) -> None:
    need(operand(op, 1).rank == 1, "its indices are not of rank 1")
    need_kind(operand(op, 1), "int32", "indices")
    need_loadable(op, 0)
    table = stored(op, 0)
    need(not table or table.dtype == op.outputs[0].dtype, "its table is stored as float16")
    need_right(not op.options.get("batch_dims"), "with batch_dims")


@CHECKS.of("EMBEDDING_LOOKUP")
def _lookup(op: Operator) -> None:
    table = stored(op, 1)
    assert table
    need_kind(table, "float32 qint8", "table")
    need_no_abort(table.rank == 2, "on a table whose rank is not 2")
    if table.quant:
        fits = table.quant.scale.size == table.shape[0] and is_symmetric(table)
        need_right(fits, "unless each row has a scale of its own and no zero point")


@CHECKS.of("ONE_HOT")
def _one_hot(op: Operator) -> None:
    need(op.options.get("axis") == -1, "its axis is not -1")
    need_kind(op.outputs[0], "float32", "output")
    need_right(operand(op, 0).rank, "for an index of rank 0")
