"""An array's bytes in pieces, so that writing a transposed weight needs no copy of it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkit.ir import Array
from nnkit.ops.chunks import blocks

_PIECE_BYTES = 1 << 20


def pieces(array: Array) -> Iterator[memoryview]:
    """In C order, and little-endian."""
    for index in blocks(array.shape, _PIECE_BYTES // array.itemsize):
        piece = np.ascontiguousarray(array[index], array.dtype.newbyteorder("<"))
        yield piece.reshape(-1).view(np.uint8).data
