"""Expanding a sparse constant."""

from __future__ import annotations

import math

import numpy as np

from nnkit.formats.tflite.records import Sparsity
from nnkit.ir import Array, Ints
from nnkit.ops.base import require
from nnkit.settings import beyond, limits


def stored_places(sparsity: Sparsity, shape: Ints, capacity: int) -> Array:
    """For each stored element, of which there are `capacity` at most, its flat index in `shape`.

    The levels form a tree: each is an axis, or the inside of a block along an axis, in the order
    of traversal. A compressed level lists only some children for each entry of the level above.
    """
    order, block_map, levels = sparsity
    rank = len(shape)
    require(
        sorted(order) == list(range(len(levels))) and len(levels) == rank + len(block_map),
        "its order of traversal does not fit its shape",
    )
    require(
        4 * math.prod(shape) <= limits.tensor_bytes,
        f"its bytes as float32 are {beyond('tensor_bytes')}",
    )
    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(block_map, rank):
        block = levels[order.index(inner)].size
        require(
            0 <= axis < rank and block > 0 and extents[axis] % block == 0, "a block does not fit"
        )
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)
    listed = [len(level.segments) for level in levels if level.segments is not None]
    for (_, segments, indices), dim in zip(levels, order, strict=True):
        if segments is None or indices is None:
            require(len(places) * extents[dim] <= max([capacity, *listed]), "it lacks elements")
            places = np.add.outer(places, np.arange(extents[dim]) * strides[dim]).ravel()
            continue
        counts: Array = np.diff(segments.astype(np.int64))
        require(
            len(segments) == len(places) + 1
            and segments[0] == 0
            and (counts >= 0).all()
            and segments[-1] == len(indices)
            and ((indices >= 0) & (indices < extents[dim])).all(),
            "its indices do not fit its shape",
        )
        places = np.repeat(places, counts) + indices.astype(np.int64) * strides[dim]
    require(len(places) <= capacity, "it lacks elements")
    return places
