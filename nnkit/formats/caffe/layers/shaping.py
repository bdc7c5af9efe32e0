"""Layers that reshape, split, join or reorder tensors."""

from __future__ import annotations

import itertools

import numpy as np

from nnkit.formats.caffe.context import CaffeCall, fixed, reads
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.sharing import SHARED
from nnkit.ir import Value, size_of
from nnkit.ops.base import require
from nnkit.ops.dims import axis_of


def _axis(p: Params, older_name: str, x: Value) -> int:
    require(not ("axis" in p and older_name in p), f"it has both axis and {older_name}")
    return axis_of(getattr(p, older_name) if older_name in p else p.axis, x.rank)


@reads("Concat", params="concat_param")
def concat(call: CaffeCall, p: Params, x: Value, *others: Value) -> Value:
    return call.op("Concat", x, *others, axis=_axis(p, "concat_dim", x))


@reads("Slice", params="slice_param")
def slice_(call: CaffeCall, p: Params, x: Value) -> list[Value]:
    axis, count, points = _axis(p, "slice_dim", x), len(call.layer.tops), p.slice_point
    [size] = fixed([x.shape[axis]])
    if not points:
        require(size % count == 0, f"a size of {size} does not divide among {count} tops")
        points = [size // count * index for index in range(1, count)]
    sizes = [end - start for start, end in itertools.pairwise([0, *points, size])]
    require(min(sizes) > 0, f"the slice points {points} must rise within a size of {size}")
    return call.sketch.ops("Split", [x, sizes], {"axis": axis})


@reads("Split")
def split(call: CaffeCall, x: Value) -> list[Value]:
    return [x] * len(call.layer.tops)


@reads(SHARED)
def shared_data(call: CaffeCall, x: Value, changed: Value) -> Value:
    return call.op("Reshape", changed, call.sketch.shape_of(x, x.rank))


@reads("Flatten", params="flatten_param")
def flatten(call: CaffeCall, p: Params, x: Value) -> Value:
    start, end = axis_of(p.axis, x.rank), axis_of(p.end_axis, x.rank) + 1
    require(start <= end, "its end_axis comes before its axis")
    return call.reshaped(x, start, end, [size_of(x.shape[start:end]) or -1])


@reads("Reshape", params="reshape_param")
def reshape(call: CaffeCall, p: Params, x: Value) -> Value:
    start = p.axis if p.axis >= 0 else x.rank + p.axis + 1
    end = x.rank if p.num_axes == -1 else start + p.num_axes
    require(0 <= start <= end <= x.rank, f"its axis and num_axes do not fit {x.type}")
    return call.reshaped(x, start, end, p.shape.dim)


@reads("Crop", params="crop_param")
def crop(call: CaffeCall, p: Params, x: Value, like: Value) -> Value:
    require(x.rank == like.rank, f"{x.type} and {like.type} differ in rank")
    axes = list(range(axis_of(p.axis, x.rank), x.rank))
    offsets = p.offset if len(p.offset) > 1 else (p.offset or [0]) * len(axes)
    require(len(offsets) == len(axes), f"it has {len(offsets)} offsets for {len(axes)} axes")
    sizes = like.shape[axes[0] :]
    if size_of(sizes + x.shape[axes[0] :]) is None:
        stops = call.op("Add", call.op("Shape", like, start=axes[0]), offsets)
        return call.op("Slice", x, offsets, stops, axes, strict=True)
    ends = [offset + size for offset, size in zip(offsets, fixed(sizes), strict=True)]
    fits = all(end <= int(x.shape[axis]) for axis, end in zip(axes, ends, strict=True))
    require(fits, f"{like.type} at the offsets {offsets} does not fit into {x.type}")
    return call.op("Slice", x, offsets, ends, axes)


@reads("Tile", params="tile_param")
def tile(call: CaffeCall, p: Params, x: Value) -> Value:
    require(p.tiles > 0, "tiles must be positive")
    axis = axis_of(p.axis, x.rank)
    return call.op("Tile", x, [p.tiles if index == axis else 1 for index in range(x.rank)])


@reads("Permute", params="permute_param")
def permute(call: CaffeCall, p: Params, x: Value) -> Value:
    """The axes that are not listed follow in their order."""
    rest = [axis for axis in range(x.rank) if axis not in p.order]
    return call.op("Transpose", x, perm=[*p.order, *rest])


@reads("ShuffleChannel", params="shuffle_channel_param")
def shuffle_channels(call: CaffeCall, p: Params, x: Value) -> Value:
    require(x.rank > 1, f"{x.type} has no channels")
    [channels] = fixed(x.shape[1:2])
    divides = p.group and channels % p.group == 0
    require(divides, f"{channels} channels do not divide into {p.group} groups")
    groups = call.reshaped(x, 1, 2, [p.group, channels // p.group])
    swapped = call.op("Transpose", groups, perm=[0, 2, 1, *range(3, groups.rank)])
    return call.reshaped(swapped, 1, 3, [channels])


@reads("BatchReindex")
def reindex(call: CaffeCall, x: Value, indices: Value) -> Value:
    require(indices.rank == 1, f"its indices must be a vector, not {indices.type}")
    return call.op("Gather", x, call.op("Cast", indices, to=np.int64), strict=True)


@reads("Filter")
def filter_(call: CaffeCall, first: Value, second: Value, *others: Value) -> list[Value]:
    """The last bottom selects among the batch of each of the others."""
    bottoms = [first, second, *others]
    *tensors, selector = bottoms
    for x in tensors:
        fits = x.rank and selector.type.admits([x.shape[0], *[1] * (selector.rank - 1)])
        require(fits, f"{selector.type} is not one number for each item of {x.type}")
    chosen = call.op("Squeeze", call.op("NonZero", call.flattened(selector, 0)), [0])
    return [call.op("Gather", x, chosen) for x in tensors]
