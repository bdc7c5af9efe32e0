"""Reductions, and searches along an axis."""

from __future__ import annotations

import numpy as np

from nnkit.formats.tflite.writer.drafts import NodeWriter, lowers, type_number, writes
from nnkit.formats.tflite.writer.kernels import MAX_RANK
from nnkit.ir import Ints, TensorType, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.dims import known_ints
from nnkit.ops.math.reduction import ArgExtreme, Cumulative, Reduce
from nnkit.ops.tensor.search import TopK, Unique
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut

_RESCALING = {"ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceProd": "REDUCE_PROD"}
_SELECTING = {"ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}
_ON_BOOL = {"ReduceMax": "REDUCE_ANY", "ReduceMin": "REDUCE_ALL"}


def _axes(op: Reduce, x: Value, axes: Value | None) -> Ints | None:
    listed = known_ints(axes) if axes and axes.type.size else ()
    return None if listed is None else op.reduced_axes(x.rank, listed)


@writes(*_RESCALING, quantized="rescaled")
@writes(*_SELECTING, quantized="alike")
def reduce(out: NodeWriter, op: Reduce, x: Value, axes: Value | None = None) -> None:
    listed = _axes(op, x, axes)
    need(listed != (), "it reduces no axis")
    need(x.type.size != 0, "its operand is empty")
    name = (_ON_BOOL if x.dtype == bool else _RESCALING | _SELECTING)[out.node.op]
    out.add(name, x, out.as_int32(axes) if axes and not listed else listed, keep_dims=op.keepdims)


@lowers(*_RESCALING, *_SELECTING)
def reduce_no_axis(at: NodePatch, op: Reduce, x: Value, axes: Value | None = None) -> Value | None:
    return at.stored_as(x, at.y.quant) if _axes(op, x, axes) == () else None


@lowers(*_RESCALING, *_SELECTING)
def reduce_empty_tensor(
    at: NodePatch, op: Reduce, x: Value, axes: Value | None = None
) -> Value | None:
    """As a constant, the empty operand lets the result be folded."""
    if x.type.size != 0 or x.data is not None:
        return None
    return at.again(at.constant(np.empty(tuple(map(int, x.shape)), x.dtype), quant=x.quant), axes)


@lowers(*_RESCALING, *_SELECTING)
def reduce_at_lower_rank(
    at: NodePatch, op: Reduce, x: Value, axes: Value | None = None
) -> Value | None:
    if x.rank <= MAX_RANK or not (listed := _axes(op, x, axes)) or x.type.size is None:
        return None
    rest, dims = [axis for axis in range(x.rank) if axis not in listed], at.dims(x)
    sizes = [at.product([dims[axis] for axis in side]) for side in (rest, listed)]
    rows = at.reshaped(at.transpose(x, (*rest, *listed)), sizes)
    return at.reshaped(at.again(rows, [1]), at.dims(at.y))


@writes("ArgMax", "ArgMin", quantized="alike")
def arg_extreme(out: NodeWriter, op: ArgExtreme, x: Value) -> None:
    need(not (op.keepdims or op.select_last_index), "it keeps its axis, or takes the last")
    name = "ARG_MAX" if out.node.op == "ArgMax" else "ARG_MIN"
    out.add(name, x, op.axis % x.rank, output_type=type_number(out.y.dtype))


@lowers("ArgMax", "ArgMin")
def plain_arg_extreme(at: NodePatch, op: ArgExtreme, x: Value) -> Value | None:
    axis = op.axis % x.rank
    if op.keepdims:
        return at.op("Unsqueeze", at.again(x, keepdims=False), [axis])
    if not op.select_last_index:
        return None
    from_end = at.again(at.indices.sliced(x, {axis: Cut(-1, -FAR, -1)}), select_last_index=False)
    last = at.indices.scalar(at.indices.subtract(at.indices.dim(x, axis), 1))
    return at.op("Sub", last, from_end)


@writes("CumSum")
def cumsum(out: NodeWriter, op: Cumulative, x: Value, axis: Value) -> None:
    out.add("CUMSUM", x, out.as_int32(axis), exclusive=op.exclusive, reverse=op.reverse)


@writes("TopK", quantized="alike")
def top_k(out: NodeWriter, op: TopK, x: Value, k: Value) -> None:
    need(op.largest and op.axis in (-1, x.rank - 1), "it takes the least, or another axis")
    values, indices = out.outputs
    narrow = Value(f"{indices.name}/int32", TensorType(np.dtype(np.int32), indices.shape))
    out.add("TOPK_V2", x, out.as_int32(k), outputs=[values, narrow])
    out.add("CAST", narrow, outputs=[indices])


@lowers("TopK")
def top_k_largest_on_last_axis(at: NodePatch, op: TopK, x: Value, k: Value) -> list[Value] | None:
    if op.axis not in (-1, x.rank - 1):
        return at.along_last(x, op.axis, lambda moved: at.redo(at.node, [moved, k], axis=-1))
    if op.largest or at.is_quantized or x.dtype.kind == "u":
        return None

    def mirrored(x: Value) -> Value:
        return at.op("Neg", x) if x.dtype.kind == "f" else at.op("Sub", -1, x)

    values, indices = at.redo(at.node, [mirrored(x), k], largest=True)
    return [mirrored(values), indices]


@writes("NonZero")
def where(out: NodeWriter, op: Op, x: Value) -> None:
    need(x.rank, "its operand is a scalar")
    out.add("TRANSPOSE", out.step("WHERE", out.y.type.with_shape(out.y.shape[::-1]), x), [1, 0])


@writes("Unique")
def unique(out: NodeWriter, op: Unique, x: Value) -> None:
    values, firsts, which, counts = out.outputs
    is_plain = x.rank == 1 and not op.sorted
    is_enough = not (out.graph.is_used(firsts.name) or out.graph.is_used(counts.name))
    need(is_plain and is_enough, "UNIQUE neither sorts nor counts, and takes only a vector")
    out.add("UNIQUE", x, outputs=[values, which], idx_out_type=type_number(which.dtype))
