"""Ops that read or write the elements that a tensor of indices names."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.writer.drafts import (
    NodeWriter,
    check_quantization,
    constant,
    data_values,
    lowers,
    stores_as_int4,
    writes,
)
from nnkit.ir import TensorType, Value
from nnkit.lowering import NodePatch, need
from nnkit.lowering.decompositions.gather import is_never_negative
from nnkit.lowering.tables import gather_before_dequantizing
from nnkit.ops.tensor.gather import Gather, GatherND, ScatterND


def _as_index(out: NodeWriter, indices: Value) -> Value:
    is_taken = indices.known is None and indices.dtype == np.int64
    return indices if is_taken else out.as_int32(indices)


@writes("Gather", quantized="own")
def gather(out: NodeWriter, op: Gather, x: Value, indices: Value) -> None:
    need(is_never_negative(op, indices), "an index may be negative")
    if not x.quant or out.y.quant:
        check_quantization(data_values(out.graph, out.node), "alike")
        return out.add("GATHER", x, _as_index(out, indices), axis=op.axis % x.rank)
    need(_has_lookup(op, x) and indices.rank == 1, "it dequantizes")
    return out.add("EMBEDDING_LOOKUP", out.as_int32(indices), x)


def _has_lookup(op: Gather, table: Value) -> bool:
    """Whether EMBEDDING_LOOKUP can dequantize its rows."""
    quant = table.quant
    if not quant or table.data is None or table.rank != 2 or op.axis % 2:
        return False
    if quant.block_size:
        return stores_as_int4(table, channel_axis=0)
    return quant.dtype == np.int8 and quant.axis == 0 and not quant.zero_point.any()


@lowers("Gather")
def gather_from_integers(at: NodePatch, op: Gather, table: Value, indices: Value) -> Value | None:
    if at.y.quant or not is_never_negative(op, indices):
        return None
    if indices.rank == 1 or not _has_lookup(op, table):
        return gather_before_dequantizing(at, op, table, indices)
    rows = at.again(table, at.reshape(indices, [-1]), strict=True)
    return at.reshaped(rows, [*at.dims(indices), *at.dims(table)[1:]])


@writes("GatherND", quantized="alike")
def gather_nd(out: NodeWriter, op: GatherND, x: Value, indices: Value) -> None:
    need(is_never_negative(op, indices) and not op.batch_dims, "batches or negative indices")
    out.add("GATHER_ND", x, _as_index(out, indices))


@writes("ScatterND")
def scatter_nd(out: NodeWriter, op: ScatterND, x: Value, indices: Value, updates: Value) -> None:
    """SCATTER_ND adds onto zeros, so it can replace only at distinct places."""
    need(op.reduction in ("none", "add"), f"no builtin scatters with {op.reduction}")
    need(is_never_negative(op, indices) and indices.rank > 1, "an index may be negative")
    need(op.reduction == "add" or _are_distinct(indices), "its places may repeat")
    places, shape = out.as_int32(indices), out.shape_of(x)
    spread = out.step("SCATTER_ND", x.type, places, updates, shape)
    if op.reduction == "add":
        return out.add("ADD", x, spread, fused_activation_function=0)
    one = constant(1, updates.dtype)
    ones = out.step("BROADCAST_TO", updates.type, one, out.shape_of(updates))
    hits = out.step("SCATTER_ND", x.type, places, ones, shape)
    is_hit = out.step("CAST", TensorType(np.dtype(bool), x.shape), hits)
    return out.add("SELECT_V2", is_hit, spread, x)


def _are_distinct(indices: Value) -> bool:
    if indices.known is None:
        return set(indices.shape[:-1]) == {1}
    places = indices.known.reshape(-1, indices.known.shape[-1])
    return len(np.unique(places, axis=0)) == len(places)
