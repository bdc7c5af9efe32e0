"""Tilings for devices that are not at hand. A CPU can run any; only its speed differs."""

from __future__ import annotations

from dataclasses import replace

from nnkit.errors import InputError
from nnkit.files import cache_folder
from nnkit.plan import GPU_TILING, Tiling
from nnkit.plan.cpus import CPUS, this_cpu

_GPUS = {"gpu": GPU_TILING, "small-gpu": replace(GPU_TILING, group=32, local_bytes=8 << 10)}
TILINGS = ("cpu", *_GPUS, *CPUS)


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
    if name in _GPUS:
        return _GPUS[name]
    return CPUS[this_cpu() if name == "cpu" else name]


def tuned_tilings(name: str) -> list[Tiling]:
    """For "cpu" or "gpu", the tiling of each device here that has been tuned, the best first."""
    if name not in ("cpu", "gpu") or not any((cache_folder() / "schedules").glob("*.json")):
        return []
    from nnkit.backends.opencl.device import all_devices, tiling_for
    from nnkit.backends.opencl.schedules import read_schedules

    return [
        replace(tiling_named(name) if name == "cpu" else tiling_for(device, name), schedules=own)
        for device in all_devices()
        if (own := read_schedules(device, name == "cpu"))
    ]
