"""Ops that cut pieces out of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from nnkit.formats.decompositions import spell_out_trilu
from nnkit.formats.tflite.writer.drafts import INT32, Emission, emits, need
from nnkit.ir import Value
from nnkit.lowering.patch import Reform, reforms
from nnkit.ops import Op
from nnkit.ops.dims import axes_of, known_ints, length_of
from nnkit.ops.tensor.slice import FAR, Slice, Split
from nnkit.rewrite.indices import Cut, Index

# Sums of two such bounds still fit in 32 bits.
_FARTHEST = INT32.max // 2


def _cuts(x: Value, starts: Value, *others: Value | None) -> dict[int, slice] | None:
    """By axis, if all bounds are known."""
    ends, axes, steps = (*others, None, None)[:3]
    count = length_of(starts)
    firsts, lasts = known_ints(starts), known_ints(ends) if ends else None
    cut, strides = (
        known_ints(axes) if axes else range(count),
        known_ints(steps) if steps else [1] * count,
    )
    if firsts is None or lasts is None or cut is None or strides is None:
        return None
    return dict(zip(axes_of(cut, x.rank), map(slice, firsts, lasts, strides), strict=True))


def _span(size: int, cut: slice) -> range:
    return range(size)[max(cut.start, -size) : cut.stop : cut.step]


@emits("Slice", quantized="alike")
def slice_(out: Emission, op: Slice, x: Value, starts: Value, *others: Value | None) -> None:
    if (cuts := _cuts(x, starts, *others)) is None:
        return _slice_at_run_time(out, x, starts, *others)
    spans = {a: _span(n, cut) for a, cut in cuts.items() if isinstance(n := x.shape[a], int)}
    if len(spans) == len(cuts) and all(s.step == 1 or len(s) < 2 for s in spans.values()):
        begin = [spans[a].start if spans.get(a) else 0 for a in range(x.rank)]
        return out.add(
            "SLICE", x, begin, [dim if isinstance(dim, int) else -1 for dim in out.y.shape]
        )
    bounds, to_the_end = [], 0
    for axis in range(x.rank):
        cut = cuts.get(axis, slice(0, FAR, 1))
        if (span := spans.get(axis)) is not None:
            end = span[-1] + (1 if span.step > 0 else -1) if span else 0
            cut = (
                slice(span.start, end if end >= 0 else -FAR, span.step) if span else slice(0, 0, 1)
            )
        else:
            # Backward from before the first element, ONNX takes that, and TFLite nothing.
            need(cut.step > 0 or cut.start >= -1, "it goes backward along an axis of unknown size")
        to_the_end |= (cut.stop >= FAR if cut.step > 0 else cut.stop <= -FAR) << axis
        bounds.append([max(-_FARTHEST, min(n, _FARTHEST)) for n in (cut.start, cut.stop, cut.step)])
    return out.add("STRIDED_SLICE", x, *zip(*bounds, strict=True), end_mask=to_the_end)


def _slice_at_run_time(out: Emission, x: Value, *bounds: Value | None) -> None:
    starts, ends, axes, steps = (*bounds, None, None)[:4]
    is_ready = not axes and all(
        b and b.type.shape == (x.rank,) and b.dtype == np.int32 for b in (starts, ends, steps)
    )
    need(is_ready and out.node.made_by, "its axes are computed at run time")
    out.add("STRIDED_SLICE", x, starts, ends, steps, end_mask=0)


@reforms("Slice")
def with_bounds_for_each_axis(
    at: Reform, op: Slice, x: Value, starts: Value, ends: Value,
    axes: Value | None = None, steps: Value | None = None,
) -> Value | None:  # fmt: skip
    count, indices = length_of(starts), at.indices
    listed = known_ints(axes) if axes else range(count)
    known = _cuts(x, starts, ends, axes, steps)
    is_direct = known is not None and all(
        cut.step > 0 or cut.start >= -1 or isinstance(x.shape[axis], int)
        for axis, cut in known.items()
    )
    if listed is None or is_direct or (at.node.made_by and not axes):
        return None
    strides = indices.elements(steps) if steps else [1] * count
    given = map(Cut, indices.elements(starts), indices.elements(ends), strides)
    cuts = dict.fromkeys(range(x.rank), Cut(0, FAR)) | dict(
        zip(axes_of(listed, x.rank), given, strict=True)
    )
    for axis, cut in cuts.items():
        if isinstance(cut.step, Value) or cut.step < 0:
            first = indices.clamp(cut.start, indices.subtract(0, indices.dim(x, axis)), FAR)
            cuts[axis] = cut._replace(start=first)
    vectors = (indices.vector(column) for column in zip(*cuts.values(), strict=True))
    begin, end, stride = (
        at.cast(at.op("Clip", v, -_FARTHEST, _FARTHEST), np.int32) for v in vectors
    )
    return at.result("Slice", x, begin, end, None, stride)


@emits("Split", quantized="alike")
def split(out: Emission, op: Split, x: Value, sizes: Value | None = None) -> None:
    axis, count = op.axis % x.rank, len(out.outputs)
    parts = [y.shape[axis] for y in out.outputs]
    if all(isinstance(part, int) and part == parts[0] for part in parts) or (
        op.strict and not sizes
    ):
        return out.add("SPLIT", axis, x, num_splits=count)
    is_known = all(isinstance(part, int) for part in parts)
    need(is_known or sizes, "its last part may be short")
    listed = [int(part) for part in parts] if is_known or not sizes else out.as_int32(sizes)
    return out.add("SPLIT_V", x, listed, axis, num_splits=count)


@reforms("Split")
def by_slices(at: Reform, op: Split, x: Value, sizes: Value | None = None) -> list[Value] | None:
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


@reforms("Trilu")
def by_a_mask(at: Reform, op: Op, *operands: Value) -> Value | Sequence[Value] | None:
    return None if at.is_quantized else at.by_rule(spell_out_trilu)
