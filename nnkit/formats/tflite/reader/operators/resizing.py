"""Resizing, and operators that move pixels to or from the channel or batch axis."""

from __future__ import annotations

import functools
from types import SimpleNamespace

from nnkit.formats.tflite.reader.context import TfliteCall, for_each_axis, reads
from nnkit.ir import Value, inverse
from nnkit.ops.base import require
from nnkit.ops.nn.resize import GRIDS, Grid
from nnkit.ops.tensor.slice import FAR
from nnkit.rewrite.indices import Cut

_GRID_NAMES = {grid: name for name, grid in GRIDS.items()}


@reads("RESIZE_BILINEAR")
def resize_bilinear(call: TfliteCall, x: Value, sizes: Value) -> Value:
    """In int8 and int16, the edge pixel is used where LiteRT would read past the edge."""
    grid = _grid(call.options("ResizeBilinearOptions"))
    return _resized(call, x, sizes, grid, mode="linear")


@reads("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(call: TfliteCall, x: Value, sizes: Value) -> Value:
    grid = _grid(call.options("ResizeNearestNeighborOptions"))
    return _resized(call, x, sizes, grid, nearest_mode=grid.nearest_mode)


def _grid(options: SimpleNamespace) -> Grid:
    return Grid(bool(options.align_corners), bool(options.half_pixel_centers))


def _resized(call: TfliteCall, x: Value, sizes: Value, grid: Grid, **attrs: str) -> Value:
    require(x.rank == 4, f"it needs a rank of 4, not {x.type}")
    return call.op(
        "Resize",
        *(call.copied(x), None, None, for_each_axis(call, sizes, 2)),
        quant=call.copied_quantization,
        axes=(1, 2),
        coordinate_transformation_mode=_GRID_NAMES[grid],
        arithmetic="litert",
        **attrs,
    )


@reads("SPACE_TO_DEPTH")
def space_to_depth(call: TfliteCall, x: Value) -> Value:
    size = call.options("SpaceToDepthOptions").block_size
    return call.op("SpaceToDepth", call.copied(x), blocksize=size, channels_last=True)


@reads("DEPTH_TO_SPACE")
def depth_to_space(call: TfliteCall, x: Value) -> Value:
    size = call.options("DepthToSpaceOptions").block_size
    return call.op("DepthToSpace", call.copied(x), blocksize=size, channels_last=True)


class _Blocks:
    """The blocks into which the axes between batch and channels are cut, and their margins."""

    def __init__(self, call: TfliteCall, x: Value, sizes: Value, margins: Value) -> None:
        self.sizes = call.indices.elements(sizes)
        count = len(self.sizes)
        require(0 < count == x.rank - 2, f"{x.type} cannot have blocks on {count} axes")
        require(margins.type.admits([count, 2]), f"{margins.type} is no pair for each axis")
        listed = call.indices.elements(call.sketch.reshape(margins, (2 * count,)))
        require(all(n > 0 for n in self.sizes if isinstance(n, int)), "a block is empty")
        require(all(n >= 0 for n in listed if isinstance(n, int)), "a margin is negative")
        self.before, self.after = listed[::2], listed[1::2]
        self.area = functools.reduce(call.indices.multiply, self.sizes)
        # From (batch, row, row in block, column, column in block, channel).
        self.to_batch = (*range(2, x.rank + count - 1, 2), 0, *range(1, x.rank + count, 2))


@reads("SPACE_TO_BATCH_ND")
def space_to_batch(call: TfliteCall, x: Value, sizes: Value, pads: Value) -> Value:
    x, blocks = call.copied(x), _Blocks(call, x, sizes, pads)
    indices = call.indices
    if any(amount != 0 for amount in blocks.before + blocks.after):
        amounts = indices.vector([0, *blocks.before, 0, 0, *blocks.after, 0])
        x = call.op("Pad", x, amounts, strict=amounts.known is None)
    batch, *spatial, channels = indices.dims(x)
    counts = list(map(indices.divide, spatial, blocks.sizes))
    pairs = [dim for pair in zip(counts, blocks.sizes, strict=True) for dim in pair]
    y = call.op("Transpose", indices.reshaped(x, [batch, *pairs, channels]), perm=blocks.to_batch)
    return indices.reshaped(y, [indices.multiply(batch, blocks.area), *counts, channels])


@reads("BATCH_TO_SPACE_ND")
def batch_to_space(call: TfliteCall, x: Value, sizes: Value, crops: Value) -> Value:
    x, blocks = call.copied(x), _Blocks(call, x, sizes, crops)
    indices = call.indices
    images, *counts, channels = indices.dims(x)
    batch = indices.divide(images, blocks.area)
    spatial = list(map(indices.multiply, counts, blocks.sizes))
    y = indices.reshaped(x, [*blocks.sizes, batch, *counts, channels])
    y = call.op("Transpose", y, perm=inverse(blocks.to_batch))
    y = indices.reshaped(y, [batch, *spatial, channels])
    ends = [
        FAR if crop == 0 else indices.subtract(size, crop)
        for size, crop in zip(spatial, blocks.after, strict=True)
    ]
    return indices.sliced(y, dict(enumerate(map(Cut, blocks.before, ends), 1)), strict=True)
