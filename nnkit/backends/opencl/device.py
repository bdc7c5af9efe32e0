"""Finding an OpenCL device that works, and compiling for it."""

from __future__ import annotations

import functools
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyopencl as cl

from nnkit.backends.opencl import wheel
from nnkit.backends.opencl.cache import POCL, guarded
from nnkit.errors import DeviceError
from nnkit.plan import GPU_TILING, Tiling
from nnkit.plan.cpus import with_x86_dots
from nnkit.plan.data import ITEMS_PER_UNIT

# No schedule needs more.
_MAX_GROUP, _MAX_LOCAL_BYTES = 512, 32 << 10

_NO_DEVICE = (
    "there is no OpenCL device. Install your GPU's OpenCL driver, or PoCL to run on the "
    "CPU: on x86-64 Linux, nnkit's 'pocl' extra brings it (pip install '.[pocl]' in the "
    "checkout); elsewhere, take it from conda-forge or your system's packages"
)
_OLD_POCL = (
    "this PoCL is older than the CPU and cannot compile for it. Install a newer one, such "
    "as conda-forge's, and point OCL_ICD_VENDORS at its etc/OpenCL/vendors folder"
)
_FORKED = (
    "OpenCL cannot run in a process that was forked after it had been used, since the driver's "
    "threads are not copied. Start workers with multiprocessing.get_context('spawn'), or use "
    "threads"
)


class KernelsTooLarge(DeviceError):
    """Built kernels take more registers or local memory than their work-groups can have."""

    kernels: set[str]
    smaller: Tiling

    @classmethod
    def of(cls, kernels: set[str], smaller: Tiling) -> KernelsTooLarge:
        error = cls(f"the device has no room for the kernel {min(kernels)}")
        error.kernels, error.smaller = kernels, smaller
        return error


@functools.cache
def _first_process() -> int:
    """The id of the process that started the drivers, which a forked child inherits."""
    return os.getpid()


def refuse_after_fork() -> None:
    if _first_process() != os.getpid():
        raise DeviceError(_FORKED)


@contextmanager
def refusing_failures(action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        cause = _OLD_POCL if "unknown target CPU" in str(error) else str(error)
        raise DeviceError(f"OpenCL cannot {action}: {cause}") from error


def build(context: cl.Context, source: str) -> cl.Program:
    [device] = context.devices
    name, options = device.name.strip(), ["-w", "-cl-std=CL1.2"]
    # Quantizing divides, and a last bit can move the result by a step.
    is_exact = divides_exactly(device)
    options.append("-cl-fp32-correctly-rounded-divide-sqrt" if is_exact else "-DROUGH_DIVISION")
    with refusing_failures(f"compile for {name}"), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program: cl.Program = cl.Program(context, source).build(options=options)
    return program


def divides_exactly(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def cores(device: cl.Device) -> int:
    """How many work-groups run at once. A process may be confined to some of a CPU's cores."""
    units: int = device.max_compute_units
    if not is_gpu(device) and hasattr(os, "sched_getaffinity"):
        return min(units, len(os.sched_getaffinity(0)))
    return units


def tiling_for(device: cl.Device, kind: str | None) -> Tiling:
    """The tiling of `kind`, "cpu" or "gpu", within the device's limits."""
    if kind == "cpu" or (kind is None and not is_gpu(device)):
        lanes = min(max(device.native_vector_width_float, 4), 16)
        has_32 = lanes == 16 or platform.machine().lower() in ("aarch64", "arm64")
        tiling = Tiling(True, lanes, registers=32 if has_32 else 16, cores=cores(device))
        takes_assembly = device.platform.name == POCL and not is_gpu(device)
        return with_x86_dots(tiling) if takes_assembly else tiling
    tiling = replace(
        GPU_TILING,
        local_bytes=min(_MAX_LOCAL_BYTES, device.local_mem_size),
        busy_items=device.max_compute_units * ITEMS_PER_UNIT,
    )
    return in_groups_of(
        tiling, min(_MAX_GROUP, device.max_work_group_size, device.max_work_item_sizes[0])
    )


def in_groups_of(tiling: Tiling, limit: int) -> Tiling:
    """With work-groups of no more than `limit` items."""
    limit = 1 << limit.bit_length() - 1
    return replace(tiling, group=min(tiling.group, limit), group_limit=limit)


def limits_of(kernel: cl.Kernel, device: cl.Device) -> tuple[int, int]:
    """The most items in a work-group of this kernel, and the local memory that it takes."""
    info = cl.kernel_work_group_info
    most, taken = (
        kernel.get_work_group_info(x, device) for x in (info.WORK_GROUP_SIZE, info.LOCAL_MEM_SIZE)
    )
    return most, taken


def context_for(choice: int | str | None) -> cl.Context:
    """A context on the device with this number or with this in its name, or on the default one."""
    refuse_after_fork()
    if choice is None:
        return default_context()
    devices, text = all_devices(), str(choice).strip().lower()
    for number, device in enumerate(devices):
        names = f"{device.name} {device.platform.name}".lower()
        if text == str(number) or (text and not text.isdecimal() and text in names):
            return _opened(device)
    listing = "; ".join(f"{number}: {device.name.strip()}" for number, device in enumerate(devices))
    raise DeviceError(
        f"no OpenCL device fits {choice!r}; there is {listing}" if devices else _NO_DEVICE
    )


@functools.cache
def default_context() -> cl.Context:
    """A context on the best device that can compile a kernel."""
    available = all_devices()
    devices, failures = _asked_for() or available, []
    for device in devices:
        try:
            context = _opened(device)
            if len(devices) > 1:  # a single one says what is wrong at its first real program
                probe(context)
        except DeviceError as failure:
            failures.append(str(failure))
        else:
            return context
    raise DeviceError("; ".join(failures) or _NO_DEVICE)


def probe(context: cl.Context) -> None:
    with guarded(context.devices[0], "kernel void probe(global float* y) { *y = 0; }") as source:
        build(context, source)


@functools.cache
def _opened(device: cl.Device) -> cl.Context:
    wheel.complete(device)
    with refusing_failures(f"open {device.name.strip()}"):
        return cl.Context([device])


def ranked(devices: list[cl.Device]) -> list[cl.Device]:
    """GPUs first, and those with memory of their own before built-in ones.

    Each vendor has its own idea of a compute unit, so memory decides between vendors. Within one,
    more units come first, and of two drivers for a device the newer. On a CPU, PoCL comes before
    other drivers, since it takes the kernels' assembly and compiles them sooner.
    """

    def kind(device: cl.Device) -> tuple[bool, bool, int]:
        if is_gpu(device):
            return True, _is_discrete(device), device.vendor_id
        return False, device.platform.name == POCL, 0

    def merit(device: cl.Device) -> tuple[object, ...]:
        *place, vendor = own = kind(device)
        memory = max(other.global_mem_size for other in devices if kind(other) == own)
        version = tuple(map(int, re.findall(r"\d+", device.driver_version)))
        return *place, memory, vendor, device.max_compute_units, version

    return sorted(devices, key=merit, reverse=True)


def _is_discrete(device: cl.Device) -> bool:
    try:
        return not device.host_unified_memory
    except cl.Error:  # OpenCL 2.0 has deprecated the question
        return True


def all_devices() -> list[cl.Device]:
    """The best first."""
    refuse_after_fork()
    _pin_pocl_threads()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that it found no driver
        return []
    return ranked([device for driver in platforms for device in driver.get_devices()])


def _pin_pocl_threads() -> None:
    """Under load, Linux wakes them all on one core. A confined process must not pin them."""
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")


def _asked_for() -> list[cl.Device]:
    if not (choice := os.environ.get("PYOPENCL_CTX")):
        return []
    try:
        return ranked(list(cl.choose_devices(interactive=False)))
    except (cl.Error, RuntimeError, IndexError) as error:
        raise DeviceError(f"no OpenCL device fits PYOPENCL_CTX={choice}: {error}") from error
