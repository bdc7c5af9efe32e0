"""Ops that read or write the elements that a tensor of indices names."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.writer.drafts import Emission, constant, emits, need
from nnkit.ir import TensorType, Value
from nnkit.lowering.patch import RULE, Reform, reforms
from nnkit.ops.tensor.gather import Gather, GatherND, Lookup, ScatterND
from nnkit.ops.tensor.gather_elements import ElementLookup
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut, Index


def _counts_from_the_front(op: Lookup, indices: Value) -> bool:
    """LiteRT takes no negative index."""
    return op.strict or (indices.known is not None and indices.known.min(initial=0) >= 0)


def _as_index(out: Emission, indices: Value) -> Value:
    is_taken = indices.known is None and indices.dtype == np.int64
    return indices if is_taken else out.as_int32(indices)


def _from_the_front(at: Reform, indices: Value, sizes: list[Index]) -> Value:
    vector = at.cast(at.indices.vector(sizes), indices.dtype)
    wrapped = at.op("Add", indices, at.reshape(vector, ()) if len(sizes) == 1 else vector)
    return at.op("Where", at.op("Less", indices, 0), wrapped, indices)


@emits("Gather", quantized="alike")
def gather(out: Emission, op: Gather, x: Value, indices: Value) -> None:
    need(_counts_from_the_front(op, indices), "an index may be negative")
    out.add("GATHER", x, _as_index(out, indices), axis=op.axis % x.rank)


@reforms("Gather")
def without_negative_indices(at: Reform, op: Gather, x: Value, indices: Value) -> Value | None:
    if _counts_from_the_front(op, indices):
        return None
    size = at.indices.dim(x, op.axis % x.rank)
    return at.again(x, _from_the_front(at, indices, [size]), strict=True)


@reforms("Gather")
def before_dequantizing(at: Reform, op: Gather, table: Value, indices: Value) -> Value | None:
    """A table can be far larger than what is looked up in it."""
    quant = table.quant
    if at.y.quant or quant is None or table.data is None or quant.block_size:
        return None
    axis = op.axis % table.rank
    if quant.axis not in (None, axis) or quant.zero_point.any() or quant.dtype.itemsize > 2:
        return None
    stored = at.constant(table.data, name=table.name)
    steps = at.cast(at.op("Gather", stored, indices, **at.node.attrs), np.float32)
    if quant.axis is None:
        return at.op("Mul", steps, quant.scale)
    scales = quant.scale.reshape(-1, *(1,) * (table.rank - axis - 1))
    return at.op("Mul", steps, at.op("Gather", scales, indices, strict=op.strict))


@emits("GatherND", quantized="alike")
def gather_nd(out: Emission, op: GatherND, x: Value, indices: Value) -> None:
    need(_counts_from_the_front(op, indices) and not op.batch_dims, "batches or negative indices")
    out.add("GATHER_ND", x, _as_index(out, indices))


def _positions(at: Reform, like: Value, axis: int) -> Value:
    """For each element of `like`, its own index along `axis`."""
    count = at.indices.scalar(at.indices.dim(like, axis))
    line = at.reshape(at.op("Range", np.int64(0), count, 1), (-1, *(1,) * (like.rank - axis - 1)))
    return at.op("Expand", line, at.shape_of(like, like.rank))


@reforms("GatherND")
def without_batches(at: Reform, op: GatherND, x: Value, indices: Value) -> Value | None:
    if not _counts_from_the_front(op, indices):
        sizes = at.dims(x)[op.batch_dims :][: int(indices.shape[-1])]
        return at.again(x, _from_the_front(at, indices, sizes), strict=True)
    if not op.batch_dims:
        return None
    column = at.op("Slice", indices, [0], [1], [-1])
    batches = (_positions(at, column, axis) for axis in range(op.batch_dims))
    places = at.op("Concat", *batches, at.cast(indices, np.int64), axis=-1)
    return at.again(x, places, strict=True, batch_dims=0)


@reforms("GatherElements", "ScatterElements")
def by_coordinates(
    at: Reform, op: ElementLookup, x: Value, indices: Value, *updates: Value
) -> Value:
    along = op.axis % x.rank
    if not _counts_from_the_front(op, indices):
        indices = _from_the_front(at, indices, [at.indices.dim(x, along)])
    column = at.op("Unsqueeze", at.cast(indices, np.int64), [-1])
    coordinates = (
        column if axis == along else _positions(at, column, axis) for axis in range(x.rank)
    )
    places = at.op("Concat", *coordinates, axis=-1)
    if not updates:
        return at.result("GatherND", x, places, strict=True)
    attrs = {"strict": True, "reduction": at.node.attrs["reduction"]}
    return at.recast(at.node, "ScatterND", x, places, *updates, quant=at.y.quant, **attrs)


def _are_distinct(indices: Value) -> bool:
    if indices.known is None:
        return set(indices.shape[:-1]) == {1}
    places = indices.known.reshape(-1, indices.known.shape[-1])
    return len(np.unique(places, axis=0)) == len(places)


@emits("ScatterND")
def scatter_nd(out: Emission, op: ScatterND, x: Value, indices: Value, updates: Value) -> None:
    """SCATTER_ND adds onto zeros, so of the updates for one place all but the last must be 0."""
    need(op.reduction in ("none", "add"), f"no builtin scatters with {op.reduction}")
    need(_counts_from_the_front(op, indices) and indices.rank > 1, "an index may be negative")
    is_ready = op.reduction == "add" or out.node.made_by == RULE or _are_distinct(indices)
    need(is_ready, "its places may repeat")
    places, shape = out.as_int32(indices), out.shape_of(x)
    spread = out.step("SCATTER_ND", x.type, places, updates, shape)
    if op.reduction == "add":
        return out.add("ADD", x, spread, fused_activation_function=0)
    one = constant(1, updates.dtype)
    ones = out.step("BROADCAST_TO", updates.type, one, out.shape_of(updates))
    hits = out.step("SCATTER_ND", x.type, places, ones, shape)
    is_hit = out.step("CAST", TensorType(np.dtype(bool), x.shape), hits)
    return out.add("SELECT_V2", is_hit, spread, x)


@reforms("ScatterND")
def to_a_list_of_places(
    at: Reform, op: ScatterND, x: Value, indices: Value, updates: Value
) -> Value | None:
    if indices.rank == 1:
        return at.again(x, *(at.op("Unsqueeze", operand, [0]) for operand in (indices, updates)))
    if _counts_from_the_front(op, indices):
        return None
    places = _from_the_front(at, indices, at.dims(x)[: int(indices.shape[-1])])
    return at.again(x, places, updates, strict=True)


@reforms("ScatterND")
def with_the_last_update_alone(
    at: Reform, op: ScatterND, x: Value, indices: Value, updates: Value
) -> Value | None:
    """TopK sorts the places, and keeps the order of equal ones."""
    if op.reduction != "none" or at.node.made_by == RULE or _are_distinct(indices):
        return None
    add, dims, depth = at.op, at.dims(x), int(indices.shape[-1])
    places = at.reshape(at.cast(indices, np.int64), (-1, depth))
    strides = [at.product(dims[axis + 1 : depth]) for axis in range(depth)]
    keys = add("ReduceSum", add("Mul", places, at.indices.vector(strides)), [1], keepdims=False)
    keys, order = at.ops("TopK", [keys, at.shape_of(keys, 1)], {})
    following = at.indices.sliced(add("Concat", keys, [-1], axis=0), {0: Cut(1, FAR)})
    is_replaced = at.reshape(add("Equal", keys, following), (-1, *(1,) * (x.rank - depth)))
    rows = add("Gather", at.reshaped(updates, [-1, *dims[depth:]]), order, strict=True)
    rows = add("Where", is_replaced, np.zeros((), rows.type.real.dtype), rows)
    return at.result("ScatterND", x, add("Gather", places, order, strict=True), rows, strict=True)
