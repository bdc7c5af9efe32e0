"""Ops on shapes and axes, without the attributes and inputs that older opsets lack."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.formats.onnx.writer.scope import Scope, add_plain, writes
from nnkit.ir import UNKNOWN, Node, Value
from nnkit.ops import OPS, given_attributes, op_of
from nnkit.ops.dims import axes_of, known_ints, listed_dims
from nnkit.ops.math.reduction import Reduce
from nnkit.rewrite import NoMatch, Operand, Patch, rule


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


@rule("Reshape")
def reshape_without_allowzero(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """A 0 then copies the input's dim, so an empty input first gets its own zeros there."""
    if not node.attrs["allowzero"]:
        return NoMatch("a 0 copies a dim")
    add, (x, shape) = patch.op, patch.operands(node)
    dims = listed_dims(shape)
    is_safe = x.type.size or all(
        (isinstance(dim, int) and dim) or (dim != UNKNOWN and x.shape[axis : axis + 1] == (dim,))
        for axis, dim in enumerate(dims)
    )
    if not is_safe:
        column = add("Reshape", x, [-1] + [1] * (len(dims) - 1))
        x = add("Tile", column, add("Cast", add("Cast", shape, to=bool), to=np.int64))
    return patch.redo(node, [x, shape], allowzero=False)


@rule("Shape")
def slice_the_whole_shape(patch: Patch, node: Node) -> Value | NoMatch:
    if not given_attributes(op_of(node)):
        return NoMatch("it gives every dim")
    whole = patch.op("Shape", patch.value(node.present_inputs[0]))
    return patch.op("Slice", whole, [node.attrs["start"]], [node.attrs["end"]])


@rule("Pad")
def pad_every_axis(patch: Patch, node: Node) -> list[Value] | NoMatch:
    x, pads, fill, axes = [*patch.graph.inputs_of(node), None, None][:4]
    if not (x and pads and axes) or (listed := known_ints(axes)) is None:
        return NoMatch("it lists no axes that are known")
    padded, zeros = axes_of(listed, x.rank), patch.constant([0] * 2 * x.rank, np.int64)
    places = [*padded, *(x.rank + axis for axis in padded)]
    return patch.redo(node, [x, scattered(patch, zeros, places, as_int64(patch, pads)), fill])


@rule("Split")
def list_unequal_parts(patch: Patch, node: Node) -> list[Value] | NoMatch:
    add, x = patch.op, patch.value(node.present_inputs[0])
    count, axis = node.attrs["num_outputs"], node.attrs["axis"]
    sizes = [part.shape[axis] for part in patch.graph.outputs_of(node)]
    if not count or node.attrs["strict"] or len(set(sizes)) == 1:
        return NoMatch("its parts are listed or equal")
    if isinstance(x.shape[axis], int):
        return patch.redo(node, [x, np.array(sizes, np.int64)], num_outputs=0)
    total = add("Gather", add("Shape", x), [axis])
    size = add("Div", add("Add", total, count - 1), count)
    listed = add("Min", size, add("Sub", total, add("Mul", size, list(range(count)))))
    return patch.redo(node, [x, listed], num_outputs=0)


@rule(*(name for name, op in OPS.items() if issubclass(op, Reduce)))
def reduce_a_new_axis(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """Over no axes, some reductions still square or take a logarithm, and runtimes disagree."""
    x, *axes = patch.operands(node)
    if not node.attrs["noop_with_empty_axes"] or (axes and axes[0].type.size != 0):
        return NoMatch("it reduces an axis")
    operands: list[Operand] = [patch.op("Unsqueeze", x, [0]), np.zeros(1, np.int64)]
    return patch.redo(node, operands, keepdims=False, noop_with_empty_axes=False)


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
