"""Ops that make a tensor out of several, or make one larger."""

from __future__ import annotations

import numpy as np
import tflite

from nnkit.formats.tflite.writer.drafts import NodeWriter, constant, is_single_scale, lowers, writes
from nnkit.formats.tflite.writer.kernels import MAX_RANK, MAX_RANKS
from nnkit.ir import Array, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.dims import axes_of, known_ints
from nnkit.ops.tensor.concat import Concat, Pad
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut


@writes("Concat", quantized="own")
def concatenation(out: NodeWriter, op: Concat, *operands: Value) -> None:
    """Only uint8 is rescaled."""
    if any(quants := {x.quant for x in (*operands, out.y)}):
        are_unsigned = all(quant and quant.dtype == np.uint8 for quant in quants)
        need(
            all(map(is_single_scale, quants)) and (len(quants) == 1 or are_unsigned),
            "its scales differ",
        )
    out.add("CONCATENATION", *operands, axis=op.axis % out.y.rank)


@lowers("Concat")
def concat_at_lower_rank(at: NodePatch, op: Concat, *operands: Value) -> Value | None:
    if at.y.rank <= MAX_RANK or at.y.type.size is None:
        return None
    joined = at.again(*(at.lines(x, op.axis) for x in operands), axis=1)
    return at.reshaped(joined, at.dims(at.y))


@writes("Tile", quantized="alike")
def tile(out: NodeWriter, op: Op, x: Value, repeats: Value) -> None:
    out.add("TILE", x, out.as_int32(repeats))


@writes("Pad", quantized="own")
def pad(
    out: NodeWriter,
    op: Pad,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
) -> None:
    need(x.quant == out.y.quant and (not x.quant or is_single_scale(x.quant)), "its scales differ")
    pairs: Value
    if (amounts := op.known_amounts(x, pads, axes)) is None:
        need(op.strict and not axes, "its axes are computed at run time")
        listed = out.as_int32(pads)
        rows = out.step("RESHAPE", listed.type.with_shape((2, x.rank)), listed, [2, x.rank])
        pairs = out.step("TRANSPOSE", listed.type.with_shape((x.rank, 2)), rows, [1, 0])
    else:
        need(x.rank and np.min(amounts) >= 0, "it crops")
        pairs = constant(amounts, np.int32)
    if op.mode == "constant":
        fill = fill and _stored_fill(x, fill)
        return out.add("PADV2", x, pairs, fill) if fill else out.add("PAD", x, pairs)
    widest = [max(pair) for pair in amounts or ()]
    if op.mode == "edge" and amounts and max(widest) <= 1:
        return out.add("MIRROR_PAD", x, pairs, mode=tflite.MirrorPadMode.SYMMETRIC)
    mirrors_once = all(
        isinstance(n, str) or w < max(n, 1) for n, w in zip(x.shape, widest, strict=False)
    )
    need(op.mode == "reflect" and mirrors_once, f"no builtin pads as {op.mode} does")
    return out.add("MIRROR_PAD", x, pairs, mode=tflite.MirrorPadMode.REFLECT)


def _stored_fill(x: Value, fill: Value) -> Value | None:
    """None for real zero, which is the default."""
    if fill.data is None:
        need(fill.quant == x.quant, "its fill has another scale")
        return fill
    stored: Array = fill.data.reshape(())
    if fill.quant != x.quant:
        real = fill.quant.dequantize(stored) if fill.quant else stored
        stored = x.quant.quantize(real) if x.quant else real
    is_zero = stored == (x.quant.zero_point if x.quant else 0)
    return None if is_zero else constant(stored, quant=x.quant, name=fill.name)


@lowers("Pad")
def negative_pads_as_slices(
    at: NodePatch,
    op: Pad,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value | None:
    """A negative amount becomes a Slice. Amounts that are computed at run time may be negative."""
    indices, listed = at.indices, known_ints(axes) if axes else range(x.rank)
    known = op.known_amounts(x, pads, axes)
    if listed is None or (
        np.min(known, initial=0) >= 0 if known is not None else op.strict and not axes
    ):
        return None if x.rank else at.result("Identity", x)
    elements, count = indices.elements(pads), len(listed)
    amounts = dict(
        zip(
            axes_of(listed, x.rank),
            zip(elements[:count], elements[count:], strict=True),
            strict=True,
        )
    )
    growth = [
        indices.clamp(amounts.get(a, (0, 0))[side], 0, FAR)
        for side in (0, 1)
        for a in range(x.rank)
    ]
    cuts = {
        axis: Cut(
            indices.subtract(0, indices.clamp(before, -FAR, 0)),
            indices.if_negative(after, after, FAR),
        )
        for axis, (before, after) in amounts.items()
    }

    def grown(x: Value) -> Value:
        is_needed = any(amount != 0 for amount in growth) or x.quant != at.y.quant
        return at.again(x, indices.vector(growth), fill, strict=known is None) if is_needed else x

    return (
        indices.sliced(grown(x), cuts) if op.mode == "constant" else grown(indices.sliced(x, cuts))
    )


@lowers("Pad")
def pad_axis_by_axis(
    at: NodePatch,
    op: Pad,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value | None:
    amounts = op.known_amounts(x, pads, axes)
    need(amounts is not None or op.mode == "constant", "its amounts are computed at run time")
    if (
        amounts is None
        or x.quant != at.y.quant
        or (op.mode == "constant" and x.rank <= MAX_RANKS["PAD"])
    ):
        return None
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            x = _padded_along(at, op, x, axis, (before, after), fill)
    return x


def _padded_along(
    at: NodePatch, op: Pad, x: Value, axis: int, amount: tuple[int, int], fill: Value | None
) -> Value:
    dims, (before, after) = at.dims(x), amount
    if op.mode == "constant":
        lines = at.lines(x, axis)
        dims[axis] = at.indices.add(dims[axis], before + after)
        return at.reshaped(at.again(lines, [0, before, 0, 0, after, 0], fill), dims)
    if isinstance(size := dims[axis], int):
        places = np.pad(np.arange(size), amount, op.mode)  # type: ignore[call-overload]
        return at.op("Gather", x, places, axis=axis)
    need(op.mode != "reflect", "its size is not fixed")
    size = at.op("Squeeze", size)
    places = at.op("Range", np.int64(-before), at.op("Add", size, after), 1)
    inside = (
        at.op("Mod", places, size)
        if op.mode == "wrap"
        else at.op("Clip", places, 0, at.op("Sub", size, 1))
    )
    return at.op("Gather", x, inside, axis=axis, strict=True)
