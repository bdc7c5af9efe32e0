"""The kernel behind convolutions and matrix products, and its tilings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.plan.data import Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, need
from nnkit.plan.kernels.formula import DTYPES, Formula, IndexMap, Operand
from nnkit.plan.kernels.mapping import launch_map
from nnkit.plan.kernels.storing import Store
from nnkit.plan.kernels.windows import Windows

# Every integer up to this is a float.
EXACT_IN_FLOATS = 1 << 24
# This many bytes of weights stay in a core's cache while the pixels stream by.
_BLOCK_BYTES = 80 << 10
# The input that one item on a CPU works through, and the most cycles that it takes.
_BAND_BYTES, _BAND_EFFORT = 12 << 10, 20_000
# Channels of each pixel that a CPU converts at a time.
_CHUNK = 256


class Filters(NamedTuple):
    """Weights as [group, filter, term]: an array, or an index map over computed ones."""

    source: Array | IndexMap
    shape: tuple[int, int, int]
    zero: Operand | None = None
    """What is still to be subtracted from computed integers."""


@dataclass(frozen=True)
class Product:
    """Sums of the windows of x, less its zero point, times filters."""

    x: Operand
    windows: Windows
    filters: Filters
    zero: Operand | None = None
    reach: tuple[int, int] | None = None
    """For integers, the greatest magnitude of one product and of a sum."""
    batch_step: int | None = None
    """For groups that are matrices and not channels, the elements of x from one to the next."""

    @property
    def kind(self) -> str:
        """That of the sums."""
        if self.reach is None:
            return "float"
        fits = self.reach[1] < 1 << 31 and self.reach[0] * _CHUNK <= EXACT_IN_FLOATS
        return "int" if fits else "long"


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
    windows, (groups, per_group, terms) = product.windows, product.filters.shape
    tiling, depth, pixels = job.tiling, terms // windows.taps, windows.pixels
    lanes, is_batched = job.lanes_for(per_group), product.batch_step is not None
    if tiling.for_cpu:
        tile = _cpu_tile(tiling, pixels, ceil_div(per_group, lanes))
        kind = "long" if product.kind == "long" else "float"
    else:
        tile = _gpu_tile(tiling, product, lanes)
        kind = product.kind
    width = tile.vectors * tile.across * lanes
    panels = ceil_div(per_group, width)
    firsts = np.minimum(np.arange(0, panels * width, lanes), per_group - lanes)
    slots = np.add.outer(firsts, np.arange(lanes)).ravel()
    packed = _packed(job, product, slots, width, kind)
    operands = {**store.operands, "x": product.x, "panels": packed}
    numbers = {
        "pixels": pixels,
        "depth": depth,
        "per_group": per_group,
        "group_panels": panels,
        "x_pitch": depth if is_batched else groups * depth,
        "x_step": depth if product.batch_step is None else product.batch_step,
        "group_pixels": pixels * is_batched,
        "group_channels": per_group * (not is_batched),
        "channels": per_group if is_batched else groups * per_group,
        "pitch": store.pitch,
    }
    if product.zero is not None:
        operands["zero"] = product.zero
    if not windows.is_pointwise:
        operands["rows"] = windows.row_starts()
        numbers |= {"row_taps": windows.row_taps, **windows.columns._asdict()}
        numbers["column_taps"] = numbers.pop("kernel")
        del numbers["after"]
    parameters = {"lanes": lanes, "tile": tile, "kind": kind, "sums": product.kind, "finish": store}
    if not tiling.for_cpu:
        group, blocks = math.prod(tile[2:]), ceil_div(pixels, tile.pixels * tile.down)
        parameters |= {"run": lanes if depth % lanes == 0 else 1, "terms": terms}
        items = groups * panels * blocks * group
        need(items <= MAX_ELEMENTS)
        job.dispatches.append(Dispatch("tiled", items, group, 0, operands, parameters, numbers))
        return
    if not windows.is_pointwise:
        is_run = groups == windows.columns.dilation == 1
        numbers["joined_taps"] = windows.columns.kernel if is_run else 1
        operands["zeros"] = np.zeros(depth * numbers["joined_taps"], np.float32)
    is_split = product.reach is not None and product.reach[1] > EXACT_IN_FLOATS
    parameters |= {"chunk": _CHUNK, "flushes": is_split and product.kind == "int"}
    effort, order = _cpu_order(tiling, product, tile, panels, width * packed.dtype.itemsize)
    items = math.prod(order[name] for name in ("parts", "blocks", "bands", "block"))
    need(items <= MAX_ELEMENTS)
    job.dispatches.append(
        Dispatch("dense", items, 1, effort, operands, parameters, numbers | order)
    )


def _cpu_order(
    tiling: Tiling, product: Product, tile: _Tile, panels: int, term_bytes: int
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


def _cpu_tile(tiling: Tiling, pixels: int, vectors: int) -> _Tile:
    def cycles(tile: _Tile) -> float:
        """Two multiplications and two loads a cycle, each result four cycles after the last."""
        loads = tile.pixels + tile.vectors
        each = max(tile.pixels * tile.vectors, loads, 8) + loads / 2
        return each * ceil_div(pixels, tile.pixels) * ceil_div(vectors, tile.vectors)

    # Each pixel takes a pointer, and few shapes mean few kernels to compile.
    shapes = [(8, 1), (8, 2), (7, 3), (6, 4)] if tiling.registers > 16 else [(8, 1), (6, 2), (4, 3)]
    return min((_Tile(min(p, pixels), min(v, vectors)) for p, v in shapes), key=cycles)


def _gpu_tile(tiling: Tiling, product: Product, lanes: int) -> _Tile:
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


def _packed(job: Job, product: Product, slots: Array, width: int, kind: str) -> Operand:
    """The filters as [group, panel, term, `width` slots], where each slot names its filter."""
    source, (groups, per_group, terms), zero = product.filters
    need(groups * len(slots) * terms <= MAX_ELEMENTS)
    if isinstance(source, IndexMap):
        formula, (group, step, term) = Formula(), source.axes
        filters = IndexMap(source.source, (group, term, (slots * step).astype(np.int32)))
        weight = formula.read(filters, kind)
        if zero is not None:
            weight = formula.let(kind, f"{weight} - {formula.read(zero, kind)}")
        y = job.scratch((groups, len(slots), terms), DTYPES[kind])
        panel, slot = np.divmod(np.arange(len(slots)), width)
        places = (panel * terms * width + slot).astype(np.int32)
        target = IndexMap(y, (len(slots) * terms, width, places))
        launch_map(job, formula, weight, target, (groups, terms, len(slots)))
        return y
    dtype: Any = job.weight_dtype
    if product.reach:
        # Converting integers again for each tile pays only where there are few tiles.
        is_reused = kind == "float" and product.windows.pixels > 16
        dtype = np.float32 if is_reused else source.dtype
    with np.errstate(over="ignore"):
        filled = (source if len(slots) == per_group else source[:, slots]).astype(dtype, copy=False)
    return filled.reshape(groups, -1, width, terms).swapaxes(2, 3)
