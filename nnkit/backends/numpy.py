"""The NumPy backends: each op's own reference, one after the other."""

from collections.abc import Collection, Mapping

import numpy as np

from nnkit.backends.base import GraphBackend
from nnkit.ir import Array, Graph
from nnkit.ops import OPS, Interpreter, Visitor

# These define their results by the width of their operands.
_NARROW_FAMILIES = ("quantization", "control")


class NumPyBackend(Interpreter, GraphBackend):
    description = "numpy"
    is_reference = can_inject = can_override_constants = is_unchanged_by_visits = True


class Float64Backend(Interpreter, GraphBackend):
    """Shows which of two sides is nearer to the exact result.

    Floats are widened before each op, and results stay wide. Quantized ops stay as they are.
    """

    description = "float64"
    can_inject = True

    def __init__(self, graph: Graph) -> None:
        self._types = {value.name: value.dtype for value in graph.values}
        self._narrow = {
            name
            for node in graph.nodes
            if OPS[node.op].family in _NARROW_FAMILIES
            or node.op == "BitCast"
            or graph.is_quantized(node)
            for name in node.present_inputs
        }
        super().__init__(graph)
        self._constants = {x: self._widened(x, data) for x, data in self._constants.items()}

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        def widen(name: str, array: Array) -> Array:
            substitute = visit(name, array) if visit else None
            return self._widened(name, array if substitute is None else substitute)

        return super().run({x: self._widened(x, array) for x, array in feeds.items()}, keep, widen)

    def _widened(self, name: str, array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        return np.asarray(array, self._types[name] if name in self._narrow else np.float64)
