"""Operators that slice or split a tensor."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

from nnkit.errors import UnsupportedError
from nnkit.formats.operands import fixed
from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of, length_of
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut, Index, Indices


def _as_layer(call: TfliteCall, y: Value, x: Value) -> Value:
    """An operator needs a node of its own even where it takes all of `x`."""
    return call.op("Identity", x) if y is x else y


@reads("SLICE")
def slice_(call: TfliteCall, x: Value, begin: Value, size: Value) -> Value:
    x, indices = call.copied(x), call.indices
    starts, sizes = (indices.elements(for_each_axis(call, v, x.rank)) for v in (begin, size))
    require(len(starts) == len(sizes) == x.rank, f"it needs bounds for each axis of {x.type}")
    require(all(n >= -1 for n in sizes if isinstance(n, int)), "a size is below -1")
    # A size of -1 ends at FAR. A smaller one falls short of that, and is refused.
    cuts = {
        axis: Cut(start, indices.add(indices.if_negative(length, FAR + 1, start), length))
        for axis, (start, length) in enumerate(zip(starts, sizes, strict=True))
    }
    known = {axis: n for axis, n in enumerate(sizes) if isinstance(n, int) and n >= 0}
    return _as_layer(call, indices.with_dims(indices.sliced(x, cuts, strict=True), known), x)


class _Entry(NamedTuple):
    """One item of a subscript such as `x[1:, None, ..., -1]`, with the input's axis for it."""

    position: int
    axis: int

    def is_in(self, mask: int) -> bool:
        return bool(mask >> self.position & 1)


def _entries(options: SimpleNamespace, count: int, rank: int) -> Iterator[_Entry]:
    """All items but the ellipsis."""
    ellipsis = options.ellipsis_mask & (1 << count) - 1
    added = options.new_axis_mask & ~ellipsis & (1 << count) - 1
    skipped = rank - count + (added | ellipsis).bit_count()
    require(ellipsis.bit_count() <= 1, "it has more than one ellipsis")
    require(skipped >= 0, f"it has bounds for more than {rank} axes")
    if not skipped and 0 < ellipsis.bit_length() < count:
        # LiteRT gives it an axis all the same, and so departs from TensorFlow.
        raise UnsupportedError("an ellipsis that stands for no axis")
    axis = 0
    for position in range(count):
        entry = _Entry(position, axis)
        if entry.is_in(ellipsis):
            axis += skipped
        else:
            yield entry
            axis += not entry.is_in(added)


@reads("STRIDED_SLICE")
def strided_slice(call: TfliteCall, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Not supported: a shrink that is backward or out of range; a non-final empty ellipsis."""
    x, indices, options = call.copied(x), call.indices, call.options("StridedSliceOptions")
    starts, ends, steps = map(indices.elements, (begin, end, strides))
    require(len(starts) == len(ends) == len(steps), "its bounds and strides differ in number")
    cuts: dict[int, Cut] = {}
    lengths: dict[int, int] = {}
    picks: dict[int, Index] = {}
    new_axes: list[int] = []
    for entry in _entries(options, len(starts), x.rank):
        cut = Cut(starts[entry.position], ends[entry.position], steps[entry.position])
        require(cut.step != 0, "a stride cannot be 0")
        if entry.is_in(options.new_axis_mask):
            new_axes.append(entry.axis - len(picks) + len(new_axes))
        elif entry.is_in(options.shrink_axis_mask):
            if isinstance(cut.step, int) and cut.step < 0:
                raise UnsupportedError("shrinking an axis backward")
            picks[entry.axis] = 0 if entry.is_in(options.begin_mask) else cut.start
        else:
            cuts[entry.axis] = _bounds(indices, options, entry, cut, indices.dim(x, entry.axis))
            if options.offset and isinstance(cut.end, int) and isinstance(cut.step, int):
                lengths[entry.axis] = len(range(0, cut.end, cut.step))
    y = indices.with_dims(indices.sliced(x, cuts), lengths)
    for axis, index in reversed(picks.items()):
        y = call.op("Gather", y, indices.scalar(index), axis=axis)
    return call.op("Unsqueeze", y, new_axes) if new_axes else _as_layer(call, y, x)


def _bounds(
    indices: Indices, options: SimpleNamespace, entry: _Entry, cut: Cut, size: Index
) -> Cut:
    """One item's bounds without its masks, as Slice takes them."""
    start, end, step = cut
    by_direction = functools.partial(indices.if_negative, step)
    from_front = indices.if_negative(start, indices.add(start, size), start)
    if entry.is_in(options.begin_mask):
        start, from_front = by_direction(-1, 0), by_direction(indices.subtract(size, 1), 0)
    if entry.is_in(options.end_mask):
        end = by_direction(-FAR, FAR)
    elif options.offset:
        last = by_direction(indices.subtract(size, 1), size)
        end = indices.add(indices.clamp(from_front, by_direction(-1, 0), last), end)
        end = indices.if_negative(end, -FAR, end)
    elif end == FAR:
        end = by_direction(FAR - 1, FAR)  # going backward, onnxruntime takes FAR for the front
    if not entry.is_in(options.begin_mask):
        # Going backward from before the first element gives nothing, but Slice would give that.
        end = by_direction(indices.if_negative(from_front, 0, end), end)
    return Cut(start, end, step)


@reads("REVERSE_V2")
def reverse(call: TfliteCall, x: Value, axes: Value) -> Value:
    x, count = call.copied(x), length_of(axes)
    y = call.op("Slice", x, [-1] * count, [-FAR] * count, axes, [-1] * count) if count else x
    if y.shape != x.shape:
        y = call.sketch.reshape_like(y, x)
    return _as_layer(call, y, x)


def _axis(axis: Value, x: Value) -> int:
    listed = fixed(axis, "an axis")
    require(len(listed) == 1 and axis.dtype.kind == "i", f"{axis.type} is not an axis")
    return axis_of(listed[0], x.rank)


def _equal_parts(call: TfliteCall, x: Value, axis: int, count: int) -> list[Value]:
    require(count == len(call.declared), f"it must have {count} outputs")
    attrs = {"axis": axis, "num_outputs": count, "strict": True}
    return call.sketch.ops("Split", [call.copied(x)], attrs)


@reads("SPLIT")
def split(call: TfliteCall, axis: Value, x: Value) -> list[Value]:
    """The axis must be known on loading."""
    return _equal_parts(call, x, _axis(axis, x), call.options("SplitOptions").num_splits)


@reads("UNPACK")
def unpack(call: TfliteCall, x: Value) -> list[Value]:
    options = call.options("UnpackOptions")
    axis = axis_of(options.axis, x.rank)
    return [call.op("Squeeze", part, [axis]) for part in _equal_parts(call, x, axis, options.num)]


@reads("SPLIT_V")
def split_v(call: TfliteCall, x: Value, sizes: Value, axis: Value) -> list[Value]:
    """The axis must be known on loading."""
    along, indices = _axis(axis, x), call.indices
    listed = indices.elements(sizes)
    require(len(listed) == len(call.declared), f"it must have {len(listed)} outputs")
    require(all(n >= -1 for n in listed if isinstance(n, int)), "a size is below -1")
    require(listed.count(-1) <= 1, "more than one size is -1")
    # The sum counts the -1 that stands for the rest.
    rest = indices.subtract(indices.dim(x, along), functools.reduce(indices.add, [*listed, 1]))
    resolved = [indices.if_negative(size, rest, size) for size in listed]
    return call.sketch.ops("Split", [call.copied(x), indices.vector(resolved)], {"axis": along})
