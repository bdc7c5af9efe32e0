"""What float16 storage cannot hold, and so stays float32."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnkit.ir import Array, Graph, Node
from nnkit.ops import Interpreter

LARGEST = float(np.finfo(np.float16).max)
OVERFLOW = f"a tensor passes float16's limit of {LARGEST:,.0f}; use storage='float32'"
"""The message of the check that a kernel sets as it stores such a number."""

# With smaller weights, most would be subnormal and lose their digits.
_LEAST_PEAK = 2.0**-10
# The next input may give larger numbers, and each new plan has to be compiled.
_HEADROOM = 8


def peak(array: Array) -> float:
    """The largest finite magnitude. float16 has infinities and NaNs too."""
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def weights_fit(graph: Graph, node: Node) -> bool:
    constants = (x.data for x in graph.inputs_of(node) if x and x.data is not None)
    peaks = (peak(data) for data in constants if data.dtype == np.float32 and data.ndim > 1)
    return all(_LEAST_PEAK <= each <= LARGEST for each in peaks)


def large_tensors(graph: Graph, feeds: Mapping[str, Array]) -> set[str]:
    """Those that come near the limit in a run on NumPy."""
    found = set()

    def visit(name: str, array: Array) -> None:
        if array.dtype == np.float32 and peak(array) > LARGEST / _HEADROOM:
            found.add(name)

    Interpreter(graph).run(feeds, visit=visit)
    return found
