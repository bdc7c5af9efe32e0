"""Ops that pick or place elements by their positions."""

from __future__ import annotations

import itertools

import numpy as np

from nnkit.errors import NNKitError
from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.tensor.gather import Gather, GatherND, Lookup, ScatterND
from nnkit.ops.tensor.gather_elements import ElementLookup, Trilu
from nnkit.ops.tensor.slice import FAR, Split
from nnkit.rewrite.indices import Cut, Index


def is_never_negative(op: Lookup, indices: Value) -> bool:
    return op.strict or (indices.known is not None and indices.known.min(initial=0) >= 0)


def _non_negative(at: NodePatch, indices: Value, sizes: list[Index]) -> Value:
    vector = at.cast(at.indices.vector(sizes), indices.dtype)
    wrapped = at.op("Add", indices, at.reshape(vector, ()) if len(sizes) == 1 else vector)
    return at.op("Where", at.op("Less", indices, 0), wrapped, indices)


def _positions(at: NodePatch, like: Value, axis: int) -> Value:
    """For each element of `like`, its own index along `axis`."""
    line = at.arange(at.indices.dim(like, axis), axis, like.rank)
    return at.op("Expand", line, at.shape_of(like, like.rank))


@decomposes("Gather")
def gather_without_negative_indices(
    at: NodePatch, op: Gather, x: Value, indices: Value
) -> Value | None:
    if is_never_negative(op, indices):
        return None
    size = at.indices.dim(x, op.axis % x.rank)
    return at.again(x, _non_negative(at, indices, [size]), strict=True)


@decomposes("GatherND")
def gather_nd_without_batches(
    at: NodePatch, op: GatherND, x: Value, indices: Value
) -> Value | None:
    if not is_never_negative(op, indices):
        sizes = at.dims(x)[op.batch_dims :][: int(indices.shape[-1])]
        return at.again(x, _non_negative(at, indices, sizes), strict=True)
    if not op.batch_dims:
        return None
    column = at.op("Slice", indices, [0], [1], [-1])
    batches = (_positions(at, column, axis) for axis in range(op.batch_dims))
    places = at.op("Concat", *batches, at.cast(indices, np.int64), axis=-1)
    return at.again(x, places, strict=True, batch_dims=0)


@decomposes("GatherElements", "ScatterElements")
def elements_as_coordinates(
    at: NodePatch, op: ElementLookup, x: Value, indices: Value, *updates: Value
) -> Value:
    along = op.axis % x.rank
    if not is_never_negative(op, indices):
        indices = _non_negative(at, indices, [at.indices.dim(x, along)])
    column = at.op("Unsqueeze", at.cast(indices, np.int64), [-1])
    coordinates = (
        column if axis == along else _positions(at, column, axis) for axis in range(x.rank)
    )
    places = at.op("Concat", *coordinates, axis=-1)
    if not updates:
        return at.result("GatherND", x, places, strict=True)
    attrs = {"strict": True, "reduction": at.node.attrs["reduction"]}
    return at.result("ScatterND", x, places, *updates, **attrs)


@decomposes("ScatterND")
def scatter_with_index_list(
    at: NodePatch, op: ScatterND, x: Value, indices: Value, updates: Value
) -> Value | None:
    if indices.rank == 1:
        return at.again(x, *(at.op("Unsqueeze", operand, [0]) for operand in (indices, updates)))
    if is_never_negative(op, indices):
        return None
    places = _non_negative(at, indices, at.dims(x)[: int(indices.shape[-1])])
    return at.again(x, places, updates, strict=True)


@decomposes("ScatterND")
def scatter_as_gather(
    at: NodePatch, op: ScatterND, x: Value, indices: Value, updates: Value
) -> Value | None:
    """Each row of the result is a row of `x`, or the last of the updates for its place."""
    if op.reduction != "none" or not x.quant == updates.quant == at.y.quant:
        return None
    if 0 in x.shape + updates.shape:
        return x
    add, dims, depth = at.op, at.dims(x), int(indices.shape[-1])
    count = at.product(dims[:depth])
    if indices.known is not None and isinstance(count, int):
        table = np.arange(count).reshape(tuple(map(int, x.shape[:depth])))
        numbers = count + np.arange(indices.known.size // depth).reshape(indices.known.shape[:-1])
        try:
            sources = at.constant(op.run(table, indices.known, numbers).ravel())
        except NNKitError:  # an index outside, which a run refuses
            return None
    else:
        strides = [at.product(dims[axis + 1 : depth]) for axis in range(depth)]
        places = at.reshape(at.cast(indices, np.int64), (-1, depth))
        keys = add("ReduceSum", add("Mul", places, at.indices.vector(strides)), [1], keepdims=False)
        sources = _last_updates(at, keys, count)
    rows = add("Concat", *(at.reshaped(v, [-1, *dims[depth:]]) for v in (x, updates)), axis=0)
    return at.reshaped(add("Gather", rows, sources, strict=True), dims)


def _last_updates(at: NodePatch, keys: Value, count: Index) -> Value:
    """For each of `count` rows: `count` plus the last position of its key, or else its own number.

    TopK sorts the keys and keeps the order of equal ones, so a scatter that adds is enough.
    """
    add, rows = at.op, at.arange(count, 0, 1)
    keys, order = at.ops("TopK", [keys, at.shape_of(keys, 1)], {})
    following = at.indices.sliced(add("Concat", keys, [-1], axis=0), {0: Cut(1, FAR)})
    moves = add("Sub", add("Add", order, count), keys)
    moves = add("Where", add("Equal", keys, following), np.int64(0), moves)
    return add("ScatterND", rows, add("Unsqueeze", keys, [1]), moves, reduction="add", strict=True)


@decomposes("Trilu", on="plain")
def trilu_as_mask(at: NodePatch, op: Trilu, x: Value, k: Value | None = None) -> Value:
    rows, columns = (at.arange(size, axis, 2) for axis, size in enumerate(at.dims(x)[-2:]))
    border = at.cast(k, np.int64) if k else 0
    kept = at.op(
        "GreaterOrEqual" if op.upper else "LessOrEqual", at.op("Sub", columns, rows), border
    )
    return at.op("Where", kept, x, np.zeros((), x.dtype))


@decomposes("Split")
def split_as_slices(
    at: NodePatch, op: Split, x: Value, sizes: Value | None = None
) -> list[Value] | None:
    if any(y.quant != x.quant for y in at.outputs):
        return None
    axis, indices, count = op.axis % x.rank, at.indices, len(at.outputs)
    parts: list[Index]
    if sizes:
        parts = indices.elements(sizes)
    else:
        parts = [indices.divide(indices.add(indices.dim(x, axis), count - 1), count)] * count
    edges = [0, *itertools.accumulate(parts, indices.add)]
    return [indices.sliced(x, {axis: Cut(*pair)}) for pair in itertools.pairwise(edges)]
