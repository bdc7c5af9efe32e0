"""Operators that only move elements, on the GPU."""

from __future__ import annotations

from nnkit.lowering import need
from nnkit.targets.constraints.gpu.tensors import (
    Check,
    by_name,
    computed_ports,
    integers,
    need_computed,
    operand,
)
from nnkit.targets.operators import Operator


def _plain(op: Operator) -> None:
    need_computed(op, 0)


def _join(op: Operator) -> None:
    pass


def _transpose(op: Operator) -> None:
    need_computed(op, 0)
    need(operand(op, 0).rank > 1, "its rank is below 2")


def _pad(op: Operator) -> None:
    need_computed(op, 0)
    need(operand(op, 0).rank == 4, "its rank is not 4")
    need(not op.options.get("mode"), "it pads symmetrically")


def _strided_slice(op: Operator) -> None:
    need_computed(op, 0)
    for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        need(not op.options.get(mask), f"it has a {mask}")
    need(min(integers(op, 3)) > 0, "it has a negative stride")


def _split(op: Operator) -> None:
    need_computed(op, 1)


def _gather(op: Operator) -> None:
    indices = operand(op, 1)
    need(indices.rank == 1, "its indices are not of rank 1")
    need(indices.dtype == "int32", "its indices are not int32")


def _lookup(op: Operator) -> None:
    need(computed_ports(op) == [0], "its table must be a constant, and its indices computed")


CHECKS: dict[str, Check] = by_name(
    {
        "DEPTH_TO_SPACE ONE_HOT RESHAPE REVERSE_V2 SLICE SPACE_TO_DEPTH SPLIT_V TILE "
        "UNPACK": _plain,
        "CONCATENATION PACK": _join,
        "TRANSPOSE": _transpose,
        "PAD PADV2 MIRROR_PAD": _pad,
        "STRIDED_SLICE": _strided_slice,
        "SPLIT": _split,
        "GATHER": _gather,
        "EMBEDDING_LOOKUP": _lookup,
    }
)
