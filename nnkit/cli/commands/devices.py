"""`nnkit devices`: what OpenCL offers here."""

from __future__ import annotations

import click

from nnkit.cli.printing import say
from nnkit.errors import DeviceError


@click.command(
    epilog="Example: nnkit devices; then choose one with --device 1, device=1 or PYOPENCL_CTX"
)
def devices() -> None:
    """List the OpenCL devices, the best first."""
    import pyopencl as cl  # slow to load

    from nnkit.backends.opencl.device import all_devices, context_for, cores, is_gpu, probe

    for number, device in enumerate(all_devices()):
        driver = device.platform
        selector = f"{cl.get_platforms().index(driver)}:{driver.get_devices().index(device)}"
        say(f"{number}: {device.name.strip()}")
        say(f"   {driver.name} {device.driver_version}, PYOPENCL_CTX={selector}")
        say(
            f"   {'GPU' if is_gpu(device) else 'CPU'} with {cores(device)} compute units, "
            f"{device.global_mem_size >> 20:,} MB, "
            f"buffers of up to {device.max_mem_alloc_size >> 20:,} MB"
        )
        try:
            probe(context_for(number))
        except DeviceError as failure:
            for line in str(failure).splitlines():
                say(f"   {line}")
    [default] = context_for(None).devices  # raises if none of them can be the default
    say(f"The default is {all_devices().index(default)}.")
