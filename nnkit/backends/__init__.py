"""Ways to run a graph. Each of nnkit's own backends is imported on its first use."""

from __future__ import annotations

import inspect
import pkgutil
import re
from typing import Any

from nnkit.backends.base import GraphBackend
from nnkit.errors import InputError
from nnkit.ir import Graph

BACKENDS = {
    "numpy": "nnkit.backends.numpy:NumPyBackend",
    "opencl": "nnkit.backends.opencl.backend:OpenCLBackend",
    "float64": "nnkit.backends.numpy:Float64Backend",
    "onnxruntime": "nnkit.backends.external.onnxruntime:OnnxRuntimeBackend",
    "litert": "nnkit.backends.external.litert:LiteRTBackend",
}
DEVICES = ("xnnpack", "gpu", "gpu-float32", "micro")
"""The kernels of "litert" that are targets too."""
NOT_WHOLE = ", not taken whole"
"""Ends the description of one of those if it has left operators to other kernels."""
_DEVICE_BACKEND = "nnkit.backends.external.devices:DeviceBackend"


def compile_graph(graph: Graph, backend: str, /, **options: Any) -> GraphBackend:
    """A name may have options after it, as in "opencl:device=1,tiling=gpu" or "litert:gpu"."""
    name, _, given = backend.partition(":")
    if name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}; choose one of {', '.join(BACKENDS)}")
    given = re.sub(r"^(\w+):", r"\1,", given)  # as in "litert:gpu:precision=float32"
    parts = (part.rpartition("=") for part in given.split(",") if part)
    options = {key.strip() or "kernels": value.strip() for key, _, value in parts} | options
    is_device = name == "litert" and options.get("kernels") in DEVICES
    cls = pkgutil.resolve_name(_DEVICE_BACKEND if is_device else BACKENDS[name])
    if unknown := sorted(options.keys() - list(inspect.signature(cls).parameters)[1:]):
        raise InputError(f"the {name} backend has no option {unknown[0]!r}")
    compiled: GraphBackend = cls(graph, **options)
    return compiled
