"""A two-dimensional slice of a pair of tensors, small enough to send and to draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit.ir import Array, Ints
from nnkit.widgets.report.axis_names import Axes
from nnkit.widgets.report.tensor_pair import TensorPair

Index = Sequence[int | Sequence[int] | None] | None
"""For each axis an index, the start and the stop of some, or None for all."""


class TensorSlice(NamedTuple):
    header: dict[str, Any]
    buffers: list[bytes]
    """Little-endian, an entry for each cell: the first side, the second, their absolute
    difference, and as int32 the element's place in the slice, counted row by row, or -1."""


def slice_of(
    pair: TensorPair,
    axes: Axes,
    most_cells: int,
    index: Index = None,
    window: Sequence[int] | None = None,
) -> TensorSlice:
    """The slice through the worst element among those at `index`.

    `window` is its top, left, bottom and right. Both were chosen on a tensor that may have had
    another shape, so what does not fit is ignored.
    """
    gap, shown = pair.gap, _shown_axes(pair.gap.shape, axes)
    through = _worst_element(gap, index)
    cut = tuple(slice(None) if axis in shown else at for axis, at in enumerate(through))
    sides = [np.ravel(array[cut]) for array in (pair.first, pair.second, gap)]
    sides = [np.abs(array) if array.dtype.kind == "c" else array for array in sides]
    dtype = np.dtype("<f4" if np.result_type(*sides, np.float32) == np.float32 else "<f8")
    sides = [array.astype(dtype, copy=False) for array in sides]

    grid = _grid(np.shape(gap[cut]))
    top, left, bottom, right = window or (0, 0, *grid.shape)
    if not (0 <= top < bottom <= grid.shape[0] and 0 <= left < right <= grid.shape[1]):
        top, left, bottom, right = 0, 0, *grid.shape
    places, block = _worst_of_blocks(grid[top:bottom, left:right], sides[2], sides[0], most_cells)

    notes = [_what_is_shown(shown, axes)]
    if len(shown) == 1 and len(grid) > 1:
        notes.append(f"It is wrapped into rows of {grid.shape[1]}.")
    if pair.first.dtype.kind == "c":
        notes.append("Colours are magnitudes.")
    header = {
        "shape": list(gap.shape),
        "axes": list(axes.names),
        "shown": list(shown),
        "index": list(through),
        "grid": list(grid.shape),
        "window": [top, left, bottom, right],
        "block": list(block),
        "rows": places.shape[0],
        "columns": places.shape[1],
        "bytes_per_value": dtype.itemsize,
        "note": " ".join(notes),
    }
    buffers = [array[places].tobytes() for array in sides]
    return TensorSlice(header, [*buffers, places.astype("<i4").tobytes()])


def _worst_element(gap: Array, index: Index) -> Ints:
    wanted = index if index is not None and len(index) == gap.ndim else [None] * gap.ndim
    spans = []
    for at, size in zip(wanted, gap.shape, strict=True):
        start, stop = (at, at + 1) if isinstance(at, int) else at or (0, size)
        spans.append(slice(start, stop) if 0 <= start < stop <= size else slice(0, size))
    part = np.asarray(gap[tuple(spans)])
    within = np.unravel_index(part.argmax(), part.shape)
    return tuple(span.start + int(at) for span, at in zip(spans, within, strict=True))


def _shown_axes(shape: Ints, axes: Axes) -> Ints:
    """The last two spatial axes, or else the last two of all. Axes of size 1 show nothing."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    spatial = [axis for axis in long if axis in axes.spatial]
    return tuple((spatial if len(spatial) >= 2 else long)[-2:])


def _what_is_shown(shown: Ints, axes: Axes) -> str:
    if len(shown) < 2:
        return f"A vector along {axes.names[shown[0]]}." if shown else "A single element."
    return f"Down: {axes.names[shown[0]]}. Across: {axes.names[shown[1]]}."


def _grid(shape: Ints) -> Array:
    """Each element's place, arranged as it is drawn; -1 fills a wrapped vector's last row."""
    size = math.prod(shape)
    columns = shape[1] if len(shape) == 2 else max(min(size, 16), math.ceil(math.sqrt(size)))
    return np.pad(np.arange(size), (0, -size % columns), constant_values=-1).reshape(-1, columns)


def _worst_of_blocks(
    grid: Array, gap: Array, values: Array, most_cells: int
) -> tuple[Array, tuple[int, int]]:
    """Shrink `grid` by keeping each block's worst element, since an average would hide it.

    Of equally bad ones it keeps the largest, so a NaN that both sides have stays too.
    """
    (rows, columns), down, across = grid.shape, 1, 1
    while math.ceil(rows / down) * math.ceil(columns / across) > most_cells:
        tall, wide = math.ceil(rows / down), math.ceil(columns / across)
        down, across = down + (tall >= wide), across + (wide >= tall)
    padded = np.pad(grid, ((0, -rows % down), (0, -columns % across)), constant_values=-1)
    tiles = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
    blocks = tiles.reshape(*tiles.shape[:2], -1)
    errors = np.where(blocks < 0, -1, gap[blocks])
    sizes = np.where(errors == errors.max(axis=-1, keepdims=True), np.abs(values[blocks]), -1)
    choice = sizes.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(blocks, choice, axis=-1)[..., 0], (down, across)
