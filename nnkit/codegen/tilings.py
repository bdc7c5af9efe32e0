"""Tilings for devices that are not at hand. A CPU can run any; only its speed differs."""

from __future__ import annotations

import platform

import numpy as np

from nnkit.errors import InputError
from nnkit.plan import GPU_TILING, Tiling

_CPUS = {
    "avx2": Tiling(for_cpu=True, lanes=8, registers=16),
    "avx512": Tiling(for_cpu=True, lanes=16, registers=32),
    "arm64": Tiling(for_cpu=True, lanes=4, registers=32),
    "simd128": Tiling(for_cpu=True, lanes=4, registers=16),
}
TILINGS = ("cpu", "gpu", *_CPUS)


def default_tiling(target: str) -> str:
    """For OpenCL, that of the kernels which the backend runs here. Without a device, a GPU's."""
    if target != "opencl":
        return "cpu"
    from nnkit.backends.opencl.device import all_devices, is_gpu

    devices = all_devices()
    return "cpu" if devices and not any(map(is_gpu, devices)) else "gpu"


def tiling_named(name: str) -> Tiling:
    if name not in TILINGS:
        raise InputError(f"tiling must be one of {', '.join(TILINGS)}, not {name!r}")
    if name == "gpu":
        return GPU_TILING
    return _CPUS[_this_cpu() if name == "cpu" else name]


def _this_cpu() -> str:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "arm64"
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    if present & {"AVX512F", "X86_V4"}:
        return "avx512"
    return "avx2" if present & {"AVX2", "X86_V3"} else "simd128"
