"""A CPU's kernel for convolutions and matrix products, and its tiles."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, OneRow, ceil_div, need, sizes
from nnkit.plan.kernels.dense import CHUNK, EXACT_IN_FLOATS, Product, dispatch_of
from nnkit.plan.kernels.storing import Store

# This many bytes of weights stay in a core's cache while the pixels stream by.
_BLOCK_BYTES = 80 << 10
# The input that one item on a CPU works through, and the most cycles that it takes.
_BAND_BYTES, _BAND_EFFORT = 24 << 10, 20_000
# With few registers and with many. Each pixel takes a pointer, and few shapes mean few kernels.
_TILES = [(8, 1), (6, 2), (4, 3)], [(8, 1), (8, 2), (7, 3), (6, 4), (5, 5)]


class Tile(NamedTuple):
    """What is kept in registers."""

    pixels: int
    vectors: int


def multiply(job: Job, product: Product, store: Store) -> None:
    windows, (groups, per_group, _) = product.windows, product.filters.shape
    lanes = job.lanes_for(per_group)
    kind = "long" if product.kind == "long" else "float"
    tile = tile_for(job, product, lanes, kind)
    width = tile.vectors * lanes
    base = dispatch_of(job, product, store, lanes, width, kind)
    operands, numbers = dict(base.operands), dict(base.numbers)
    if not windows.is_pointwise:
        is_run = groups == windows.columns.dilation == 1
        numbers["joined_taps"] = windows.columns.kernel if is_run else 1
        operands["zeros"] = np.zeros(numbers["depth"] * numbers["joined_taps"], np.float32)
    is_split = product.reach is not None and product.reach[1] > EXACT_IN_FLOATS
    flushes = is_split and product.kind == "int"
    parameters = {**base.parameters, "tile": tile, "chunk": CHUNK, "flushes": flushes}
    sums = tile.pixels * tile.vectors
    parameters["is_large"] = sums >= 16 or sums + tile.vectors + 1 >= job.tiling.registers
    packed: Any = operands["panels"]
    effort, order = _order(
        job.tiling, product, tile, numbers["group_panels"], width * packed.dtype.itemsize
    )
    items = math.prod(order[name] for name in ("parts", "blocks", "bands", "block"))
    need(items <= MAX_ELEMENTS)
    one_row = _one_row(product, store, tile, numbers | order)
    job.dispatches.append(
        Dispatch("dense", items, 1, effort, operands, parameters, numbers | order, one_row=one_row)
    )


def _one_row(product: Product, store: Store, tile: Tile, numbers: dict[str, int]) -> OneRow | None:
    windows, panels = product.windows, numbers["all_panels"]
    pixels = windows.columns.positions
    steps = store.row_steps(pixels)
    is_image = sizes(store.y)[-2:-1] == (pixels,) and product.batch_step is None
    if not (steps and is_image and pixels >= tile.pixels):
        return None
    steps |= (
        {"x": pixels * numbers["x_pitch"]} if windows.is_pointwise else {"rows": windows.row_taps}
    )
    order = {"tiles": ceil_div(pixels, tile.pixels), "block": panels, "pace": 0}
    return OneRow(panels, {"pixels": pixels, "parts": 1, "blocks": 1, "bands": 1, **order}, steps)


def _order(
    tiling: Tiling, product: Product, tile: Tile, panels: int, term_bytes: int
) -> tuple[int, dict[str, int]]:
    """An item's effort, and how the items run through the tiles and through each group's panels."""
    (groups, per_group, terms), pixels = product.filters.shape, product.windows.pixels
    depth, tiles = terms // product.windows.taps, ceil_div(pixels, tile.pixels)
    effort = tile.pixels * tile.vectors * (terms + 8) // 2
    band = max(min(_BAND_BYTES // (4 * depth * tile.pixels), _BAND_EFFORT // effort, tiles), 1)
    blocks = ceil_div(groups * panels, max(min(_BLOCK_BYTES // (terms * term_bytes), panels), 1))
    # A core keeps to its part of the pixels from layer to layer, unless the weights are far more.
    is_by_pixel = blocks > 1 and 4 * pixels * (depth + per_group) > per_group * terms
    parts = min(tiling.cores, tiles) if is_by_pixel else 1
    return band * effort, {
        "tiles": tiles,
        "parts": parts,
        "blocks": blocks,
        "bands": ceil_div(tiles, band * parts),
        "block": ceil_div(groups * panels, blocks),
        "all_panels": groups * panels,
        "pace": ceil_div(term_bytes * parts, tiles),
    }


def tile_for(job: Job, product: Product, lanes: int, kind: str, spare: int = 1) -> Tile:
    """One that leaves `spare` registers beside its sums and weights, which are of `kind`."""
    pixels, vectors = product.windows.pixels, ceil_div(product.filters.shape[1], lanes)

    def cycles(tile: Tile) -> float:
        """Two multiplications and two loads a cycle, each result four cycles after the last."""
        loads = tile.pixels + tile.vectors
        each = max(tile.pixels * tile.vectors, loads, 8) + loads / 2
        return each * ceil_div(pixels, tile.pixels) * ceil_div(vectors, tile.vectors)

    registers = job.tiling.registers
    shapes = _TILES[registers > 16]
    fitting = [(p, v) for p, v in shapes if (p + 1) * v + spare <= registers]
    tiles = dict.fromkeys(Tile(min(p, pixels), min(v, vectors)) for p, v in fitting)
    problem = f"{product.problem(job)} as {kind}"
    return job.choose(problem, sorted(tiles, key=cycles), is_exact=product.reach is not None)
