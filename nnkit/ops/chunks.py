"""Cutting a large computation into pieces, so that its temporaries stay small."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from nnkit.ir import Ints


def blocks(shape: Ints, limit: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cover `shape` in contiguous runs of at most `limit` elements, or of one."""
    if math.prod(shape) <= max(limit, 1):
        yield ()
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= max(limit, 1))
    longest = max(limit // math.prod(shape[axis + 1 :]), 1)
    length = math.ceil(shape[axis] / math.ceil(shape[axis] / longest))  # no short last run
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], length):
            yield (*(slice(at, at + 1) for at in outer), slice(start, start + length))
