"""Tilings for devices that are not at hand. A CPU can run any; only its speed differs."""

from __future__ import annotations

from nnkit.errors import InputError
from nnkit.plan import GPU_TILING, Tiling
from nnkit.plan.cpus import CPUS, this_cpu

TILINGS = ("cpu", "gpu", *CPUS)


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
    return CPUS[this_cpu() if name == "cpu" else name]
