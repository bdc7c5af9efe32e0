"""RoiAlign as Gathers of pixels. Each round takes one sample in every bin of every box."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

import numpy as np

from nnkit.ir import Value
from nnkit.lowering.decompositions.control import scan
from nnkit.lowering.patch import NodePatch
from nnkit.lowering.registry import decomposes
from nnkit.ops.nn.grid_sample import RoiAlign
from nnkit.rewrite import Operand, Sketch
from nnkit.rewrite.indices import Cut

# With more samples along each side of a bin, the rounds become a Loop.
_MAX_UNROLLED_RATIO = 4


@decomposes("RoiAlign", on="float32", before_layout=True)
def roi_align_as_gathers(
    at: NodePatch, op: RoiAlign, x: Value, boxes: Value, samples: Value
) -> Value:
    add, (batch, channels, height, width) = at.op, at.dims(x)
    count, samples = at.indices.dim(boxes, 0), at.cast(samples, np.int32)
    if has_spare := not boxes.type.size:  # not all kernels take empty tensors
        boxes = add("Concat", boxes, np.zeros((1, 4), np.float32), axis=0)
        samples = add("Concat", samples, np.zeros(1, np.int32), axis=0)
    is_shifted = op.coordinate_transformation_mode == "half_pixel"
    corners = add("Sub", add("Mul", boxes, op.spatial_scale), 0.5 * is_shifted)
    columns = at.ops("Split", [at.reshape(corners, (-1, 4, 1))], {"axis": 1, "num_outputs": 4})
    area, pixels = at.product([height, width]), at.transpose(x, (0, 2, 3, 1))
    ports = {
        "pixels": at.reshaped(pixels, [at.product([batch, area]), channels]),
        "first": add("Mul", at.reshape(samples, (-1, 1, 1)), at.size_as_int32(area)),
    }
    sides = (
        ("y", height, np.arange(op.output_height)[:, None], columns[1::2]),
        ("x", width, np.arange(op.output_width), columns[::2]),
    )
    for side, size, bins, (start, end) in sides:
        span = add("Sub", end, start)
        step = add("Div", span if is_shifted else add("Max", span, 1), len(bins))
        ports[f"{side} size"], ports[f"{side} step"] = at.size_as_float(size), step
        ports[f"{side} start"] = add("Add", start, add("Mul", bins.astype(np.float32), step))
        fixed = at.constant(np.full((1, 1, 1), op.sampling_ratio), np.float32)
        ports[f"{side} count"] = fixed if op.sampling_ratio else add("Relu", add("Ceil", step))
    if 0 < op.sampling_ratio <= _MAX_UNROLLED_RATIO:
        numbers = np.arange(op.sampling_ratio, dtype=np.float32)
        taps = [[tap for n in numbers for tap in _taps(at, op, ports, side, n)] for side in "yx"]
        y = _pooled(at, op, ports, *taps)
    else:
        y = _looped(at, op, ports)
    if op.mode == "avg":
        total = add("Max", add("Mul", ports["y count"], ports["x count"]), 1)
        y = add("Div", y, add("Unsqueeze", total, [3]))
    y = at.transpose(y, (0, 3, 1, 2))
    return at.indices.sliced(y, {0: Cut(0, count)}) if has_spare else y


_Taps = list[tuple[Value, Value]]


def _taps(
    sketch: Sketch, op: RoiAlign, ports: Mapping[str, Value], side: str, number: Operand
) -> _Taps:
    """Along one side, the two pixels around each bin's sample `number`, with their weights."""
    add = sketch.op
    start, step, count, size = (ports[f"{side} {k}"] for k in ("start", "step", "count", "size"))
    # A box with fewer samples repeats its last, which a sum must not count.
    own = add("Min", number, add("Sub", count, 1))
    within = add("Div", add("Mul", add("Add", own, 0.5), step), add("Max", count, 1))
    positions, last = add("Add", start, within), add("Sub", size, 1)
    counts = add("And", add("GreaterOrEqual", positions, -1), add("LessOrEqual", positions, size))
    if not op.sampling_ratio:
        counts = add("And", counts, add("Greater", count, number if op.mode == "avg" else 0))
    positions = add("Min", add("Relu", positions), last)
    below, share = add("Floor", positions), sketch.cast(counts, np.float32)
    past = add("Mul", add("Sub", positions, below), share)
    places = [sketch.cast(x, np.int32) for x in (below, add("Min", add("Add", below, 1), last))]
    if side == "y":
        width = sketch.cast(ports["x size"], np.int32)
        places = [add("Add", add("Mul", row, width), ports["first"]) for row in places]
    return list(zip(places, (add("Sub", share, past), past), strict=True))


def _pooled(
    sketch: Sketch, op: RoiAlign, ports: Mapping[str, Value], rows: _Taps, columns: _Taps
) -> Value:
    """[boxes, height, width, channels]: the sum or the largest of the weighted pixels."""
    add = sketch.op
    terms = (
        add(
            "Mul",
            add("Gather", ports["pixels"], add("Add", row, column), strict=True),
            add("Unsqueeze", add("Mul", row_weight, column_weight), [3]),
        )
        for row, row_weight in rows
        for column, column_weight in columns
    )
    return reduce(lambda a, b: add("Add" if op.mode == "avg" else "Max", a, b), terms)


def _looped(at: NodePatch, op: RoiAlign, ports: Mapping[str, Value]) -> Value:
    """As many rounds as the largest boxes have samples, so that memory does not grow with them."""

    def sampled(sketch: Sketch, ports: Mapping[str, Value], *numbers: Operand) -> Value:
        taps = (_taps(sketch, op, ports, side, n) for side, n in zip("yx", numbers, strict=True))
        return _pooled(sketch, op, ports, *taps)

    def step(sketch: Sketch, number: Value, ports: dict[str, Value]) -> list[Value]:
        add = sketch.op
        following = add("Add", sketch.cast(number, np.float32), 1)
        row = add("Floor", add("Div", add("Add", following, 0.5), ports["across"]))
        new = sampled(sketch, ports, row, add("Sub", following, add("Mul", row, ports["across"])))
        return [row, add("Add" if op.mode == "avg" else "Max", ports["total"], new)]

    down, across = (
        at.op("Max", at.op("ReduceMax", ports[f"{side} count"], keepdims=False), 1) for side in "yx"
    )
    rounds = at.indices.single(at.cast(at.op("Sub", at.op("Mul", down, across), 1), np.int64))
    first = sampled(at, ports, np.float32(0), np.float32(0))
    return scan(at, step, rounds, {**ports, "across": across, "total": first}, ["total"])[1]
