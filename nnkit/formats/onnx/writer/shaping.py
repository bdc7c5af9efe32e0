"""Ops on shapes and axes, without the attributes and inputs that older opsets lack."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.formats.onnx.writer.scope import Scope, add_plain, lowers, writes
from nnkit.ir import UNKNOWN, Node, Value
from nnkit.lowering import NodePatch, lowering, need
from nnkit.ops import Op, given_attributes
from nnkit.ops.base import names_of
from nnkit.ops.dims import axes_of, known_ints, listed_dims
from nnkit.ops.math.reduction import Reduce
from nnkit.ops.tensor.shape import Reshape, Shape
from nnkit.ops.tensor.slice import Split
from nnkit.rewrite import Patch


def as_int64(patch: Patch, value: Value) -> Value:
    if value.dtype == np.int64:
        return value
    if value.known is None:
        return patch.op("Cast", value, to=np.int64)
    return patch.constant(value.known, np.int64, name=f"{value.name}/int64")


def scattered(patch: Patch, vector: Value, places: Sequence[int], entries: Value) -> Value:
    """`vector` with `entries` at `places`: a constant, if both are known."""
    order = np.arange(length := int(vector.shape[0]))
    order[list(places)] = length + np.arange(len(places))
    if vector.known is not None and entries.known is not None:
        return patch.constant(np.concatenate([vector.known, entries.known])[order])
    return patch.op("Gather", patch.op("Concat", vector, entries, axis=0), order)


@lowers("Reshape")
def reshape_without_allowzero(at: NodePatch, op: Reshape, x: Value, shape: Value) -> Value:
    """A 0 then copies the input's dim, so an empty input first gets its own zeros there."""
    need(op.allowzero, "a 0 copies a dim")
    dims = listed_dims(shape)
    is_safe = x.type.size or all(
        (isinstance(dim, int) and dim) or (dim != UNKNOWN and x.shape[axis : axis + 1] == (dim,))
        for axis, dim in enumerate(dims)
    )
    if not is_safe:
        column = at.op("Reshape", x, [-1] + [1] * (len(dims) - 1))
        x = at.op("Tile", column, at.cast(at.cast(shape, bool), np.int64))
    return at.again(x, shape, allowzero=False)


@lowers("Shape")
def slice_the_whole_shape(at: NodePatch, op: Shape, x: Value) -> Value:
    need(given_attributes(op), "it gives every dim")
    return at.op("Slice", at.op("Shape", x), [op.start], [op.end])


@lowers("Pad")
def pad_every_axis(at: NodePatch, op: Op, x: Value, pads: Value, *others: Value) -> Value | None:
    fill, axes = (*others, None, None)[:2]
    if not axes or (listed := known_ints(axes)) is None:
        return None
    padded, zeros = axes_of(listed, x.rank), at.constant([0] * 2 * x.rank, np.int64)
    places = [*padded, *(x.rank + axis for axis in padded)]
    return at.again(x, scattered(at, zeros, places, as_int64(at, pads)), fill)


@lowering("Split")
def list_unequal_parts(at: NodePatch, op: Split, x: Value, *_: Value) -> list[Value] | None:
    add, count, sizes = at.op, op.num_outputs, [part.shape[op.axis] for part in at.outputs]
    if not count or op.strict or len(set(sizes)) == 1:
        return None
    if isinstance(x.shape[op.axis], int):
        return at.redo(at.node, [x, np.array(sizes, np.int64)], num_outputs=0)
    total = at.indices.dim(x, op.axis % x.rank)
    size = add("Div", add("Add", total, count - 1), count)
    listed = add("Min", size, add("Sub", total, add("Mul", size, list(range(count)))))
    return at.redo(at.node, [x, listed], num_outputs=0)


@lowering(*names_of(Reduce))
def reduce_a_new_axis(at: NodePatch, op: Reduce, x: Value, *axes: Value) -> Value | None:
    """Over no axes, some reductions still square or take a logarithm, and runtimes disagree."""
    if not op.noop_with_empty_axes or (axes and axes[0].type.size != 0):
        return None
    raised = at.op("Unsqueeze", x, [0])
    return at.again(raised, np.zeros(1, np.int64), keepdims=False, noop_with_empty_axes=False)


@writes("Range")
def range_(scope: Scope, node: Node) -> None:
    """onnxruntime counts the steps in float64. A limit between two steps leaves no doubt."""
    dtype = scope.graph.value(node.outputs[0]).dtype
    if dtype not in (np.float32, np.float64):
        return add_plain(scope, node)
    add, (start, limit, delta) = scope.op, map(scope.name, node.inputs)
    count = add("Ceil", add("Div", add("Sub", limit, start), delta))
    reach = add("Mul", add("Sub", count, scope.constant(np.array(0.5, dtype))), delta)
    return scope.add(
        "Range", [start, add("Add", start, reach), delta], [scope.name(node.outputs[0])]
    )


@writes("SqueezeAll")
def squeeze_all(scope: Scope, node: Node) -> None:
    """A Reshape that copies each dim fails at a lower rank than later nodes were made for."""
    if node.attrs["rank"] <= 0 or scope.graph.is_quantized(node):
        return add_plain(scope, node)
    squeezed = scope.op("Squeeze", scope.name(node.inputs[0]))
    copies = scope.constant(np.zeros(node.attrs["rank"], np.int64))
    return scope.add("Reshape", [squeezed, copies], [scope.name(node.outputs[0])])
