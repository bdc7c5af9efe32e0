"""A two-dimensional slice of a pair of tensors, small enough to send and to draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit.comparison.metrics import gaps
from nnkit.errors import InputError
from nnkit.ir import Array, Ints
from nnkit.ops.axis_roles import Roles


class TensorSlice(NamedTuple):
    header: dict[str, Any]
    buffers: list[bytes]
    """Little-endian, an entry for each cell: the first side, the second, their absolute
    difference, and as uint32 the element's place in the slice, counted row by row."""


def slice_of(
    first: Array,
    second: Array,
    roles: Roles | None,
    most_cells: int,
    index: Sequence[int] | None = None,
) -> TensorSlice:
    """The slice through the element at `index`; by default, through the one that differs most."""
    if not first.size:
        raise InputError(f"the tensor is empty: its shape is {list(first.shape)}")
    gap = gaps(first, second)
    worst = tuple(map(int, np.unravel_index(np.argmax(gap), gap.shape)))
    through = worst if index is None else tuple(index)
    if len(through) != gap.ndim or any(
        not 0 <= at < size for at, size in zip(through, gap.shape, strict=True)
    ):
        raise InputError(f"{list(through)} is no index into the shape {list(gap.shape)}")
    shown = _shown_axes(gap.shape, roles)
    cut = tuple(slice(None) if axis in shown else at for axis, at in enumerate(through))
    names = roles or tuple(f"axis {axis}" for axis in range(gap.ndim))

    grid = _grid(np.shape(gap[cut]))
    places, block = _worst_of_blocks(grid, np.ravel(gap[cut]), most_cells)
    cells = [np.ravel(array[cut])[places] for array in (first, second, gap)]
    cells = [np.abs(array) if array.dtype.kind == "c" else array for array in cells]
    dtype = np.dtype("<f4" if np.result_type(*cells, np.float32) == np.float32 else "<f8")

    notes = [_what_is_shown(shown, names, is_layout_known=roles is not None or gap.ndim < 3)]
    if len(shown) == 1 and len(grid) > 1:
        notes.append(f"It is wrapped into rows of {grid.shape[1]}.")
    if block != (1, 1):
        notes.append(f"Each cell is the worst element of a block of {block[0]} by {block[1]}.")
    if first.dtype.kind == "c":
        notes.append("Colours are magnitudes.")
    header = {
        "shape": list(gap.shape),
        "axes": list(names),
        "shown": list(shown),
        "index": list(through),
        "rows": places.shape[0],
        "columns": places.shape[1],
        "cells": int(np.count_nonzero(places >= 0)),
        "bytes_per_value": dtype.itemsize,
        "note": " ".join(notes),
    }
    buffers = [array.astype(dtype).tobytes() for array in cells]
    return TensorSlice(header, [*buffers, places.astype("<u4").tobytes()])


def _shown_axes(shape: Ints, roles: Roles | None) -> Ints:
    """The last two spatial axes, or else the last two of all. Axes of size 1 show nothing."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    spatial = [axis for axis in long if roles and roles[axis] not in ("batch", "channel")]
    return tuple((spatial if len(spatial) >= 2 else long)[-2:])


def _what_is_shown(shown: Ints, names: Roles, is_layout_known: bool) -> str:
    if len(shown) < 2:
        return f"A vector along {names[shown[0]]}." if shown else "A single element."
    axes = f"Down: {names[shown[0]]}. Across: {names[shown[1]]}."
    return axes if is_layout_known else f"{axes} The graph gives this tensor no layout."


def _grid(shape: Ints) -> Array:
    """Each element's place, arranged as it is drawn; -1 fills a wrapped vector's last row."""
    size = math.prod(shape)
    columns = shape[1] if len(shape) == 2 else max(min(size, 16), math.ceil(math.sqrt(size)))
    return np.pad(np.arange(size), (0, -size % columns), constant_values=-1).reshape(-1, columns)


def _worst_of_blocks(grid: Array, gap: Array, most_cells: int) -> tuple[Array, tuple[int, int]]:
    """Shrink `grid` by keeping each block's worst element, since an average would hide it."""
    (rows, columns), down, across = grid.shape, 1, 1
    while math.ceil(rows / down) * math.ceil(columns / across) > most_cells:
        tall, wide = math.ceil(rows / down), math.ceil(columns / across)
        down, across = down + (tall >= wide), across + (wide >= tall)
    padded = np.pad(grid, ((0, -rows % down), (0, -columns % across)), constant_values=-1)
    tiles = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
    blocks = tiles.reshape(*tiles.shape[:2], -1)
    choice = np.where(blocks < 0, -1, gap[blocks]).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(blocks, choice, axis=-1)[..., 0], (down, across)
