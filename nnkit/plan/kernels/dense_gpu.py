"""A GPU's kernel for convolutions and matrix products, and its tiles."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Job, ceil_div, need
from nnkit.plan.kernels.dense import Product, dispatch_of
from nnkit.plan.kernels.formula import DTYPES
from nnkit.plan.kernels.storing import Store


class _Tile(NamedTuple):
    """What a work item keeps in registers, and how a GPU's work-group is laid out."""

    pixels: int
    vectors: int
    across: int = 1
    down: int = 1
    slices: int = 1
    """Items that share each sum's terms."""

    @property
    def step(self) -> int:
        """The terms that a work-group brings into local memory at a time."""
        return max(16, 4 * self.slices)


def multiply(job: Job, product: Product, store: Store) -> None:
    (groups, per_group, terms), pixels = product.filters.shape, product.windows.pixels
    lanes = job.lanes_for(per_group)
    tile = _tile(job.tiling, product, lanes)
    base = dispatch_of(job, product, store, lanes, tile.vectors * tile.across * lanes, product.kind)
    group, blocks = math.prod(tile[2:]), ceil_div(pixels, tile.pixels * tile.down)
    run = lanes if base.numbers["depth"] % lanes == 0 else 1
    parameters = {**base.parameters, "tile": tile, "run": run, "terms": terms}
    items = groups * base.numbers["group_panels"] * blocks * group
    need(items <= MAX_ELEMENTS)
    job.dispatches.append(
        replace(base, template="tiled", items=items, group=group, parameters=parameters)
    )


def _tile(tiling: Tiling, product: Product, lanes: int) -> _Tile:
    """The largest tile that leaves enough items. Where none does, items also share their sums."""
    (groups, per_group, terms), pixels = product.filters.shape, product.windows.pixels
    vectors = min(tiling.lanes // lanes, per_group // lanes)
    columns = ceil_div(per_group, vectors * lanes)
    items = groups * columns * pixels
    rows = next((n for n in (8, 4, 2) if items // n >= tiling.busy_items and n <= pixels), 1)
    spare = max(min(tiling.busy_items * rows // items, terms // 32, 8), 1)
    group, size = tiling.group, np.dtype(DTYPES[product.kind]).itemsize
    while True:
        across = min(_power_above(columns), 16, group)
        slices = min(1 << spare.bit_length() - 1, group // across)
        down = min(_power_above(ceil_div(pixels, rows)), group // across // slices)
        tile = _Tile(rows, vectors, across, down, slices)
        staged = tile.step * (rows * down + 1 + across * vectors * lanes)
        shared = (slices > 1) * math.prod(tile) * lanes
        if size * (staged + shared) <= tiling.local_bytes:
            return tile
        need(group > 1 or rows > 1)
        group, rows = (group // 2, rows) if group > 1 else (1, rows // 2)


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()
