"""Ops that read or change a shape, or put the same elements in another order."""

from __future__ import annotations

import itertools
import math

import numpy as np

from nnkit.formats.tflite.writer.drafts import NodeWriter, lowers, type_number, writes
from nnkit.ir import UNKNOWN, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.dims import axes_of, known_ints, listed_dims
from nnkit.ops.tensor.reorder import DepthToSpace, ReverseSequence, SpaceToDepth
from nnkit.ops.tensor.shape import Reshape, Shape, Transpose
from nnkit.rewrite.shape_code import ShapeCode


def _target(y: Value) -> list[int] | None:
    """A constant shape that gives `y`, with -1 for a single named dim."""
    listed = [dim if isinstance(dim, int) else -1 for dim in y.shape]
    return listed if listed.count(-1) + (0 in listed) <= 1 else None


@writes("Identity", quantized="alike")
@writes("Reinterpret", quantized="own")
def copy(out: NodeWriter, op: Op, x: Value) -> None:
    """RESHAPE copies the stored integers, whatever their parameters."""
    need(not any(v.quant and v.quant.block_size for v in (x, out.y)), "blockwise scales")
    out.add("RESHAPE", x, out.shape_of(x) if (target := _target(x)) is None else target)


@writes("Reshape", quantized="alike")
def reshape(out: NodeWriter, op: Reshape, x: Value, shape: Value) -> None:
    if (target := _target(out.y)) is not None:
        return out.add("RESHAPE", x, target)
    need(op.allowzero or not {0, UNKNOWN} & set(listed_dims(shape)), "a 0 may stand for a size")
    return out.add("RESHAPE", x, out.as_int32(shape))


@lowers("Reshape")
def reshape_with_explicit_dims(at: NodePatch, op: Reshape, x: Value, shape: Value) -> Value | None:
    if op.allowzero or _target(at.y) is not None:
        return None
    if target := ShapeCode.near(at, x).target(at.y.shape):
        return at.again(x, target, allowzero=True)
    sizes = at.indices.vector([*at.dims(x), *[0] * at.y.rank][: at.y.rank])
    shape = at.cast(shape, np.int64)
    return at.again(x, at.op("Where", at.op("Equal", shape, 0), sizes, shape), allowzero=True)


@writes("Squeeze", "Unsqueeze", quantized="alike")
def squeeze(out: NodeWriter, op: Op, x: Value, axes: Value | None = None) -> None:
    if (target := _target(out.y)) is not None:
        return out.add("RESHAPE", x, target)
    assert axes
    if out.node.op == "Unsqueeze":
        need(axes.type.size == 1, "it adds several axes that are computed at run time")
        return out.add("EXPAND_DIMS", x, out.as_int32(axes))
    listed = known_ints(axes)
    need(listed, "its axes are computed at run time")
    return out.add("SQUEEZE", x, squeeze_dims=axes_of(listed or (), x.rank))


@lowers("Squeeze", "Unsqueeze")
def unsqueeze_axis_by_axis(
    at: NodePatch, op: Op, x: Value, axes: Value | None = None
) -> Value | None:
    listed = known_ints(axes) if axes else None
    if (
        listed is None
        or len(listed) == 1
        or (listed and at.node.op == "Squeeze")
        or x.quant != at.y.quant
    ):
        return None
    for axis in sorted(axes_of(listed, at.y.rank)):
        x = at.op("Unsqueeze", x, [axis])
    return x


@writes("Transpose", quantized="alike")
def transpose(out: NodeWriter, op: Transpose, x: Value) -> None:
    if x.rank < 2:
        return copy(out, op, x)
    return out.add("TRANSPOSE", x, op.order(x.rank))


@lowers("Transpose")
def transpose_at_lower_rank(at: NodePatch, op: Transpose, x: Value) -> Value | None:
    """Axes that stay together become one."""
    if x.type.size is None or x.quant != at.y.quant:
        return None
    axes = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    order = [axes.index(axis) for axis in op.order(x.rank) if axis in axes]
    runs = [
        [a for _, a in run] for _, run in itertools.groupby(enumerate(order), lambda p: p[1] - p[0])
    ]
    if len(runs) == x.rank:
        return None
    merged = [math.prod(int(x.shape[axes[a]]) for a in run) for run in sorted(runs)]
    y = at.op("Transpose", at.reshape(x, merged), perm=[sorted(runs).index(run) for run in runs])
    return at.reshaped(y, at.dims(at.y))


@writes("Shape", quantized="own")
def shape(out: NodeWriter, op: Shape, x: Value) -> None:
    code = type_number(out.y.dtype)
    if out.y.shape == (x.rank,):
        return out.add("SHAPE", x, out_type=code)
    whole = out.step("SHAPE", out.y.type.with_shape((x.rank,)), x, out_type=code)
    axes = range(x.rank)[op.start : op.end]
    return out.add("SLICE", whole, [axes.start], [len(axes)])


@writes("Expand", quantized="alike")
def broadcast_to(out: NodeWriter, op: Op, x: Value, shape: Value) -> None:
    if out.y.type.size is not None:
        return out.add("BROADCAST_TO", x, out.shape_of(out.y))
    wanted = out.as_int32(shape)
    if x.rank > wanted.shape[0] or x.type.size != 1:  # type: ignore[operator]
        both = wanted.type.with_shape((out.y.rank,))
        wanted = out.step("BROADCAST_ARGS", both, out.shape_of(x), wanted)
    return out.add("BROADCAST_TO", x, wanted)


@lowers("Expand")
def scalar_expand_as_identity(at: NodePatch, op: Op, x: Value, shape: Value) -> Value | None:
    return None if at.y.rank or x.quant != at.y.quant else at.op("Identity", x)


@writes("Range")
def range_(out: NodeWriter, op: Op, start: Value, limit: Value, delta: Value) -> None:
    """RANGE fails where it would give nothing, so the limit is never on the wrong side."""
    need(delta.known is not None and start.dtype == np.int32, "only 32-bit counts are direct")
    side = "MAXIMUM" if np.asarray(delta.known) > 0 else "MINIMUM"
    out.add("RANGE", start, out.step(side, limit.type, limit, start), delta)


@lowers("Range")
def range_from_int32_count(
    at: NodePatch, op: Op, start: Value, limit: Value, delta: Value
) -> Value | None:
    span = at.op("Sub", limit, start)
    if start.dtype.kind == "f":
        count = at.cast(at.op("Ceil", at.op("Div", span, delta)), np.int32)
    else:
        span, step = (at.cast(x, np.int32) for x in (span, delta))
        count = at.op("Div", at.op("Sub", at.op("Add", span, step), at.op("Sign", step)), step)
    numbers = at.cast(at.op("Range", np.int32(0), count, 1), start.dtype)
    return at.op("Add", at.op("Mul", numbers, delta), start)


@writes("SpaceToDepth", "DepthToSpace", quantized="alike")
def space_and_depth(out: NodeWriter, op: SpaceToDepth | DepthToSpace, x: Value) -> None:
    need(op.channels_last and out.node.attrs.get("mode") != "CRD", "its channels are in CRD order")
    name = "SPACE_TO_DEPTH" if isinstance(op, SpaceToDepth) else "DEPTH_TO_SPACE"
    out.add(name, x, block_size=op.blocksize)


@lowers("DepthToSpace")
def depth_to_space_in_dcr_order(at: NodePatch, op: DepthToSpace, x: Value) -> Value | None:
    channels, area = x.shape[-1], op.blocksize**2
    if op.mode == "DCR" or isinstance(channels, str):
        return None
    order = np.arange(channels).reshape(-1, area).T.ravel()
    return at.again(x if channels == area else at.op("Gather", x, order, axis=3), mode="DCR")


@writes("ReverseSequence", quantized="alike")
def reverse_sequence(out: NodeWriter, op: ReverseSequence, x: Value, lengths: Value) -> None:
    lengths = out.as_int32(lengths)
    out.add("REVERSE_SEQUENCE", x, lengths, seq_dim=op.time_axis, batch_dim=op.batch_axis)


@writes("Rfft2d")
def rfft2d(out: NodeWriter, op: Op, x: Value, lengths: Value) -> None:
    out.add("RFFT2D", x, out.as_int32(lengths))
