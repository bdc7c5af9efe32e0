"""Ops that cut pieces out of a tensor."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnkit.formats.tflite.writer.drafts import INT32, NodeWriter, constant, lowers, writes
from nnkit.ir import Value
from nnkit.lowering import NodePatch, need
from nnkit.ops.dims import axes_of, known_ints, length_of
from nnkit.ops.tensor.slice import FAR, Slice, Split, known_cuts, picks_of
from nnkit.rewrite.indices import Cut

# Sums of two such bounds still fit in 32 bits.
_FARTHEST = INT32.max // 2


def _is_direct(x: Value, cuts: Mapping[int, slice]) -> bool:
    """Whether no cut may go backward from before the first element of an axis."""
    return all(
        cut.step > 0 or cut.start >= -1 or isinstance(x.shape[axis], int)
        for axis, cut in cuts.items()
    )


@writes("Slice", quantized="alike")
def slice_(out: NodeWriter, op: Slice, x: Value, starts: Value, *others: Value | None) -> None:
    if (cuts := known_cuts(x, starts, *others)) is None or not _is_direct(x, cuts):
        return _slice_at_run_time(out, x, starts, *others)
    spans = {a: picks_of(n, cut) for a, cut in cuts.items() if isinstance(n := x.shape[a], int)}
    # XNNPACK takes no SLICE with a size of -1.
    if x.type.size is not None and all(s.step == 1 or len(s) < 2 for s in spans.values()):
        begin = [spans[a].start if spans.get(a) else 0 for a in range(x.rank)]
        return out.add("SLICE", x, begin, out.shape_of(out.y))
    bounds, to_the_end = [], 0
    for axis in range(x.rank):
        cut = cuts.get(axis, slice(0, FAR, 1))
        if (span := spans.get(axis)) is not None:
            end = span[-1] + (1 if span.step > 0 else -1) if span else 0
            cut = (
                slice(span.start, end if end >= 0 else -FAR, span.step) if span else slice(0, 0, 1)
            )
        to_the_end |= (cut.stop >= FAR if cut.step > 0 else cut.stop <= -FAR) << axis
        bounds.append([max(-_FARTHEST, min(n, _FARTHEST)) for n in (cut.start, cut.stop, cut.step)])
    return out.add("STRIDED_SLICE", x, *zip(*bounds, strict=True), end_mask=to_the_end)


def _slice_at_run_time(out: NodeWriter, x: Value, *bounds: Value | None) -> None:
    starts, ends, axes, steps = (*bounds, None, None)[:4]
    need(not axes and steps and steps.shape == (x.rank,), "its axes are computed at run time")
    assert starts and ends and steps
    vectors = [_within_reach(out, vector) for vector in (starts, ends, steps)]
    if steps.known is None or (steps.known < 0).any():
        # Backward from before the first element, ONNX takes that, and TFLite nothing.
        type_ = vectors[0].type
        vectors[0] = out.step("MAXIMUM", type_, vectors[0], out.step("NEG", type_, out.shape_of(x)))
    out.add("STRIDED_SLICE", x, *vectors, end_mask=0)


def _within_reach(out: NodeWriter, vector: Value) -> Value:
    if vector.known is not None:
        return constant(vector.known.clip(-_FARTHEST, _FARTHEST), np.int32)
    for name, bound in (("MAXIMUM", -_FARTHEST), ("MINIMUM", _FARTHEST)):
        vector = out.step(name, vector.type, vector, constant(bound, vector.dtype))
    return out.as_int32(vector)


@lowers("Slice")
def slice_every_axis(
    at: NodePatch, op: Slice, x: Value, starts: Value, ends: Value,
    axes: Value | None = None, steps: Value | None = None,
) -> Value | None:  # fmt: skip
    count, indices = length_of(starts), at.indices
    listed = known_ints(axes) if axes else range(count)
    known = known_cuts(x, starts, ends, axes, steps)
    is_direct = known is not None and _is_direct(x, known)
    if listed is None or is_direct or (steps and not axes and count == x.rank):
        return None
    strides = indices.elements(steps) if steps else [1] * count
    given = map(Cut, indices.elements(starts), indices.elements(ends), strides)
    cuts = dict.fromkeys(range(x.rank), Cut(0, FAR)) | dict(
        zip(axes_of(listed, x.rank), given, strict=True)
    )
    begin, end, stride = (indices.vector(column) for column in zip(*cuts.values(), strict=True))
    return at.result("Slice", x, begin, end, None, stride)


@writes("Split", quantized="alike")
def split(out: NodeWriter, op: Split, x: Value, sizes: Value | None = None) -> None:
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
