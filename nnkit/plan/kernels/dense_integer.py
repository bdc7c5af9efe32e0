"""A CPU's kernel for convolutions and matrix products of 8-bit integers, by its dot products.

The stored inputs are multiplied as they are, and their zero point times each filter's sum is
subtracted. Weights that do not fit into signed bytes are moved by an offset, and that offset times
the sum of each pixel's inputs is added.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array
from nnkit.plan.data import ALIGNMENT, Tiling
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div, need
from nnkit.plan.kernels.dense import Filters, Product, dispatch_of, slots_of
from nnkit.plan.kernels.dense_cpu import Tile, tile_for
from nnkit.plan.kernels.storing import Store

# The bytes that an item keeps on its stack for inputs, and how many it usually takes.
_ROOM, _BAND_BYTES = 160 << 10, 16 << 10
# The most pixels in an item, and the most cycles that it should take.
_BAND_PIXELS, _BAND_EFFORT = 256, 20_000
# This many bytes of weights stay in a core's cache while the pixels stream by.
_BLOCK_BYTES = 160 << 10
# With fewer products for each pixel, summing its inputs costs more than bytes save over shorts.
_LEAST_FOR_OFFSET = 2048
# For so few pixels, reading the weights takes the time, and shorts would double it.
_FEW_PIXELS = 4


class Form(NamedTuple):
    dots: str
    offset: int = 0

    @property
    def size(self) -> int:
        """The bytes of a factor."""
        return 2 if self.dots == "pairs" else 1


def form_for(tiling: Tiling, product: Product) -> Form | None:
    """None if the product is left to the kernel on floats."""
    source, (_, filters, terms), _ = product.filters
    has_bytes = product.reach and product.x.dtype.itemsize == 1 and product.zero is not None
    if not (tiling.dots and has_bytes and isinstance(source, np.ndarray)):
        return None
    least, greatest, pixels = int(source.min()), int(source.max()), product.windows.pixels
    offset = min(least + 128, 0) or max(greatest - 127, 0)
    fits = greatest - least < 256 and (not offset or filters * terms >= _LEAST_FOR_OFFSET)
    form = Form(tiling.dots, offset) if fits and tiling.dots != "pairs" else Form("pairs")
    is_memory_bound = pixels <= _FEW_PIXELS and source.itemsize == 1
    if form.dots == "pairs" and (is_memory_bound or tiling.dots == "signed_quads"):
        return None
    # No sum of a subset of the terms may overflow, with or without the corrections.
    is_safe = 2 * 255 * (max(-least, greatest) + abs(form.offset)) * terms < 1 << 31
    return form if is_safe and min(pixels, 8) * _span(terms, form) <= _ROOM else None


def _span(terms: int, form: Form) -> int:
    """The bytes of a pixel on the stack. A copy may write a vector beyond its terms."""
    return (ceil_div(terms * form.size, ALIGNMENT) + 1 | 1) * ALIGNMENT  # odd, to spread over sets


def _joined_groups(product: Product, lanes: int) -> Product:
    """Groups that fill no vector become one, with zeros between them. The last may overlap."""
    source, (groups, filters, terms), _ = product.filters
    count, taps = min(lanes // filters, groups), product.windows.taps
    if count < 2 or product.batch_step is not None:
        return product
    by_tap = np.asarray(source).reshape(groups, filters, taps, -1)
    members = by_tap[slots_of(groups, count, count).reshape(-1, count)]
    joined = np.einsum("gmftd,mn->gmftnd", members, np.eye(count, dtype=members.dtype))
    shape = len(joined), count * filters, count * terms
    return replace(product, filters=Filters(joined.reshape(shape), shape))


def multiply(job: Job, product: Product, form: Form, store: Store) -> None:
    whole, joined = product.filters.shape, _joined_groups(product, job.tiling.lanes)
    if not form.offset and form_for(job.tiling, joined) == form:
        product = joined
    windows, (groups, filters, terms) = product.windows, product.filters.shape
    lanes, per_word = job.lanes_for(filters), 4 // form.size
    tile = tile_for(job, product, lanes, form.dots, form.size)
    width, words = tile.vectors * lanes, ceil_div(terms, per_word)
    source: Array = np.asarray(product.filters.source)[:, slots_of(filters, lanes, width)]
    need(source.size <= MAX_ELEMENTS)
    padded = np.zeros((*source.shape[:2], words * per_word), f"i{form.size}")
    padded[..., :terms] = source - form.offset if form.offset else source
    packed = padded.reshape(groups, -1, width, words, per_word).view(np.int32)[..., 0]
    base = dispatch_of(job, product, store, lanes, width, "int", packed.swapaxes(2, 3))
    operands = {**base.operands, "filter_sums": source.sum(-1, np.int32)}
    numbers = {**base.numbers, "words": words, "span": _span(terms, form)}
    run = numbers["depth"]
    if product.batch_step is None:
        numbers |= {"x_pitch": whole[0] * whole[2] // windows.taps, "channels": whole[0] * whole[1]}
    numbers["last_x"] = numbers["x_pitch"] - run if product.batch_step is None else MAX_ELEMENTS
    if not windows.is_pointwise:
        is_run = groups == windows.columns.dilation == 1
        numbers["joined_taps"] = windows.columns.kernel if is_run else 1
        run *= numbers["joined_taps"]
    if form.offset:
        numbers["offset"] = form.offset
        operands["ones"] = (np.arange(numbers["span"]) < terms).astype(np.int8)
    is_signed = product.x.dtype.kind == "i"
    parameters = {
        **base.parameters,
        "tile": tile,
        "dots": form.dots,
        # Flipping the top bit adds this to each input.
        "shift": {"quads": 128 * is_signed, "signed_quads": -128 * (not is_signed)}.get(
            form.dots, 0
        ),
        "by_words": form.size == 1 and run > lanes > 1,
        "room": _ROOM,
        "most_pixels": _BAND_PIXELS,
    }
    effort = tile.pixels * tile.vectors * (words + store.formula.cost // 2) // 2
    effort, order = _order(job.tiling, product, tile, numbers, effort, 4 * words * width)
    items = groups * order["parts"] * order["blocks"] * order["bands"]
    need(items <= MAX_ELEMENTS)
    job.dispatches.append(
        Dispatch("dense_integer", items, 1, effort, operands, parameters, numbers | order)
    )


def _order(
    tiling: Tiling, product: Product, tile: Tile, numbers: dict[str, int], effort: int,
    panel_bytes: int,
) -> tuple[int, dict[str, int]]:  # fmt: skip
    """An item's effort, given that of a tile and a panel, and how the items divide the work."""
    (groups, filters, terms), pixels = product.filters.shape, product.windows.pixels
    panels, tiles = numbers["group_panels"], ceil_div(pixels, tile.pixels)
    blocks = min(ceil_div(panels * panel_bytes, _BLOCK_BYTES), panels)
    # A core keeps to its part of the pixels from layer to layer, unless the weights are far more.
    is_by_pixel = (
        tiles >= 2 * tiling.cores and 4 * pixels * (numbers["depth"] + filters) > filters * terms
    )
    parts = tiling.cores if is_by_pixel else 1
    if not is_by_pixel:
        blocks = min(ceil_div(blocks, tiling.cores) * tiling.cores, panels)
    effort *= ceil_div(panels, blocks)
    tile_bytes = tile.pixels * numbers["span"]
    band = min(_BAND_BYTES // tile_bytes, _BAND_EFFORT // effort, _BAND_PIXELS // tile.pixels)
    bands = ceil_div(tiles, max(band, 1) * parts)
    order = {"groups": groups, "tiles": tiles, "parts": parts, "blocks": blocks, "bands": bands}
    order["pace"] = ceil_div(panel_bytes // numbers["words"] * parts, tiles)
    return effort * ceil_div(tiles, bands * parts), order
