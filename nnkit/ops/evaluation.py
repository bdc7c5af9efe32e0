"""Computing one op with its NumPy reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.ir import Array
from nnkit.ops.base import Op


def outputs_list(result: Any) -> list[Array]:
    """NumPy returns scalars for rank 0, and most ops return a single output bare."""
    results = result if isinstance(result, list | tuple) else [result]
    return [np.asarray(item, object if isinstance(item, str) else None) for item in results]


def evaluate(op: Op, arrays: Sequence[Array | None]) -> list[Array]:
    with np.errstate(all="ignore"):  # infinities and NaNs are results, as on a device
        if not (op.widens_float16 and _is_float16(arrays[0])):
            return outputs_list(op.run(*arrays))
        wide = [np.asarray(array, np.float32) if _is_float16(array) else array for array in arrays]
        return [result.astype(np.float16) for result in outputs_list(op.run(*wide))]


def _is_float16(array: Array | None) -> bool:
    return array is not None and array.dtype == np.float16
