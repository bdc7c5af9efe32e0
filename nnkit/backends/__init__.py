"""Ways to run a graph, behind one protocol. Each backend loads on first use."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from nnkit.errors import InputError
from nnkit.ir import Array, Graph
from nnkit.ops import Visitor

BACKENDS = {
    "numpy": "nnkit.backends.numpy:NumPyBackend",
    "opencl": "nnkit.backends.opencl:OpenCLBackend",
    "float64": "nnkit.backends.float64:Float64Backend",
    "onnxruntime": "nnkit.backends.external.onnxruntime:OnnxRuntimeBackend",
    "litert": "nnkit.backends.external.litert:LiteRTBackend",
}


class Backend(Protocol):
    """A graph made ready to run. Its class takes the graph, then options by keyword."""

    description: str

    def host_layers(self) -> Collection[str]:
        """The source layers that the last run left, wholly or in part, to the NumPy reference."""

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        """The graph's outputs and the values in `keep`, for inputs that have been checked.

        `visit` sees each value that the backend's own kernels store, and no other: keeping a
        value may undo a fusion, and so hide the fault that is being looked for.
        """


def compile_graph(graph: Graph, backend: str, **options: Any) -> Backend:
    if backend not in BACKENDS:
        raise InputError(f"there is no backend {backend!r}; choose one of {', '.join(BACKENDS)}")
    module, name = BACKENDS[backend].split(":")
    cls = getattr(importlib.import_module(module), name)
    for option in options.keys() - inspect.signature(cls).parameters.keys():
        raise InputError(f"the {backend} backend has no option {option!r}")
    compiled: Backend = cls(graph, **options)
    return compiled
