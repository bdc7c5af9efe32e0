"""The devices, as `nnkit devices` describes them."""

from __future__ import annotations

from collections.abc import Iterator

import pyopencl as cl

from nnkit.backends.opencl.device import all_devices, context_for, cores, is_gpu, probe
from nnkit.errors import DeviceError


def describe_devices() -> Iterator[str]:
    """A few lines for each device. It then raises if none of them can be the default."""
    for number, device in enumerate(all_devices()):
        driver = device.platform
        selector = f"{cl.get_platforms().index(driver)}:{driver.get_devices().index(device)}"
        yield f"{number}: {device.name.strip()}"
        yield f"   {driver.name} {device.driver_version}, PYOPENCL_CTX={selector}"
        yield (
            f"   {'GPU' if is_gpu(device) else 'CPU'} with {cores(device)} compute units, "
            f"{device.global_mem_size >> 20:,} MB, "
            f"buffers of up to {device.max_mem_alloc_size >> 20:,} MB"
        )
        try:
            probe(context_for(number))
        except DeviceError as failure:
            yield from (f"   {line}" for line in str(failure).splitlines())
    [default] = context_for(None).devices
    yield f"The default is {all_devices().index(default)}."
