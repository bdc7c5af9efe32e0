"""Filters and feature maps as small pictures, for the graph's inspector."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Array, Graph
from nnkit.ops.axis_roles import Roles
from nnkit.render.diagram import Box, main_node
from nnkit.render.overlay import VIRIDIS, ramp
from nnkit.render.statistics import statistics_of, stored_weights
from nnkit.render.text import shape_text

Thumbnails = dict[str, Any]
"""JSON data, and under "buffers" the picture's rows of RGBA bytes."""

FILTERS_PER_PAGE, MAPS_PER_PAGE = 64, 16
_LARGEST_TILE, _LARGEST_ALONE = 72, 144
_SIGNED = ramp(("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b"), 255)
_SEQUENTIAL = ramp(VIRIDIS, 255)
_NOT_FINITE = (255, 43, 214)


def filter_thumbnails(graph: Graph, box: Box, page: int) -> Thumbnails:
    """A tile for each kernel; or the whole matrix, for dense layers and pointwise convolutions."""
    assert box.layer
    value = max((value for _, value, _ in box.weights), key=lambda v: (v.rank, v.type.size or 0))
    if (weights := stored_weights(graph, value)) is None or not weights.size:
        raise InputError("it has no weights to show")
    node = main_node(box.layer)
    if box.family == "convolution" and weights.ndim > 2:
        is_last = bool(node.attrs.get("channels_last"))
        # A TFLite depthwise layer stores its filters last, and a Transpose brings them first.
        for user in graph.consumers(_fed(box, value.name)):
            if user.op == "Transpose" and user in box.layer.nodes:
                weights = weights.transpose(user.attrs.get("perm") or None)
        filters = weights if is_last else np.moveaxis(weights, 1, -1)
        if math.prod(filters.shape[1:-1]) > 1:
            return _kernels(filters.reshape(len(filters), -1, *filters.shape[-2:]), page)
        weights = filters
    matrix = weights.reshape(len(weights) if weights.ndim > 1 else 1, -1)
    (tile,), sampling = _subsampled(matrix[None], _LARGEST_ALONE)
    caption = f"The {shape_text(matrix.shape)} matrix{sampling}. Blue is negative, red positive."
    return _tiled(_signed(tile[None]), caption)


def _fed(box: Box, constant: str) -> str:
    """The value in which the constant reaches the layer."""
    unpacked = (p.outputs[0].name for p in box.unpacking if p.constants[0].name == constant)
    return next(unpacked, constant)


def _kernels(filters: Array, page: int) -> Thumbnails:
    depth = filters.shape[-1]
    if depth == 3:
        chosen, which, pages = _page(filters, page, FILTERS_PER_PAGE)
        size = np.abs(np.nan_to_num(chosen)).max(axis=(1, 2, 3), keepdims=True)
        tiles = np.nan_to_num(127.5 + 127.5 * chosen / np.where(size, size, 1)).clip(0, 255)
        caption = f"Filters {which}, with their three channels as red, green and blue."
        return _tiled(tiles.astype(np.uint8), caption, pages)
    chosen, which, pages = _page(filters, page, FILTERS_PER_PAGE if depth == 1 else 8)
    kernels = np.moveaxis(chosen[..., :8], -1, 1).reshape(-1, *filters.shape[1:3])
    rows = "" if depth == 1 else f", a row each, on channels 0 to {min(depth, 8) - 1} of {depth}"
    caption = f"Filters {which}{rows}. Blue is negative, red positive."
    return _tiled(_signed(kernels), caption, pages, None if depth == 1 else min(depth, 8))


def feature_thumbnails(numbers: Array | None, roles: Roles | None, page: int) -> Thumbnails:
    """A tile for each channel of the first item of the batch, and the whole tensor's statistics."""
    if numbers is None or not numbers.size:
        raise InputError("its output has no real numbers to show")
    spatial = [axis for axis, role in enumerate(roles or ()) if role not in ("batch", "channel")]
    if roles and len(spatial) >= 2 and math.prod(numbers.shape[axis] for axis in spatial) > 1:
        maps = numbers.transpose(roles.index("batch"), roles.index("channel"), *spatial)[0]
        maps = maps.reshape(len(maps), -1, *maps.shape[-2:])[:, 0]
        chosen, which, pages = _page(maps, page, MAPS_PER_PAGE)
        tiles, sampling = _subsampled(chosen, _LARGEST_TILE)
        thumbnails = _tiled(
            _sequential(tiles), f"Channels {which}{sampling}, each on its own scale.", pages
        )
    elif (squeezed := np.squeeze(numbers)).ndim >= 2:
        slices = squeezed.reshape(-1, *squeezed.shape[-2:])
        chosen, which, pages = _page(slices, page, 1)
        tiles, sampling = _subsampled(chosen, _LARGEST_ALONE)
        part = f", slice {which}" if pages > 1 else ""
        thumbnails = _tiled(_sequential(tiles), f"The last two long axes{part}{sampling}.", pages)
    else:
        thumbnails = _vector(np.ravel(numbers))
    return thumbnails | statistics_of(numbers)


def _vector(vector: Array) -> Thumbnails:
    columns = math.ceil(2 * math.sqrt(vector.size))
    shown = vector[: _LARGEST_ALONE**2]
    columns = min(columns, shown.size, 2 * _LARGEST_ALONE)
    pixels = _sequential(shown[None, None])[0, 0]
    largest = np.argsort(-np.nan_to_num(vector.astype(float), nan=-np.inf), kind="stable")[:5]
    part = "" if shown.size == vector.size else f"The first {shown.size:,} of "
    thumbnails = _tiled(
        pixels[:, None, None], f"{part}{vector.size:,} values, in rows.", 1, columns, 0
    )
    return thumbnails | {"largest": [[int(index), f"{vector[index]:.4g}"] for index in largest]}


def _page(items: Array, page: int, size: int) -> tuple[Array, str, int]:
    pages = math.ceil(len(items) / size)
    start = page % pages * size
    chosen = items[start : start + size]
    last = f" to {start + len(chosen) - 1}" if len(chosen) > 1 else ""
    return chosen, f"{start}{last} of {len(items)}", pages


def _subsampled(tiles: Array, largest: int) -> tuple[Array, str]:
    down, across = (math.ceil(size / largest) for size in tiles.shape[1:3])
    note = f" (one element of every {shape_text((down, across))})" if down * across > 1 else ""
    return tiles[:, ::down, ::across], note


def _signed(tiles: Array) -> Array:
    # The few largest weights would leave all the others pale.
    sizes = np.abs(tiles[np.isfinite(tiles)].astype(float))
    size = (np.quantile(sizes, 0.99) or sizes.max()) if sizes.size else 0
    return _coloured(tiles, 0.5 + tiles / (2 * size or 1), _SIGNED)


def _sequential(tiles: Array) -> Array:
    finite = np.ma.masked_invalid(tiles.astype(float) / 2)
    low, high = finite.min((1, 2), keepdims=True), finite.max((1, 2), keepdims=True)
    return _coloured(tiles, ((finite - low) / (high - low)).filled(0), _SEQUENTIAL)


def _coloured(tiles: Array, fractions: Array, colours: Array) -> Array:
    pixels = colours[np.rint(np.nan_to_num(fractions).clip(0, 1) * (len(colours) - 1)).astype(int)]
    pixels[~np.isfinite(tiles)] = _NOT_FINITE
    return np.asarray(pixels)


def _tiled(
    tiles: Array, caption: str, pages: int = 1, columns: int | None = None, gap: int = 1
) -> Thumbnails:
    """RGB tiles in rows, with clear gaps. Small tiles are enlarged, so that the gaps stay thin."""
    if gap:
        zoom = max(1, 24 // max(tiles.shape[1:3]))
        tiles = tiles.repeat(zoom, axis=1).repeat(zoom, axis=2)
    count, height, width, _ = tiles.shape
    columns = columns or min(count, math.ceil(math.sqrt(count * height / width)))
    opaque = np.pad(tiles, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=255)
    spaced = np.pad(opaque, ((0, -count % columns), (0, 2 * gap), (0, 2 * gap), (0, 0)))
    rows = spaced.reshape(-1, columns, *spaced.shape[1:]).swapaxes(1, 2)
    picture = rows.reshape(len(rows) * rows.shape[1], -1, 4)
    return {
        "caption": caption,
        "pages": pages,
        "width": picture.shape[1],
        "buffers": [picture.tobytes()],
    }
