"""What the PoCL of the `pocl` extra lacks: a linker, and the names of newer CPUs."""

from __future__ import annotations

import atexit
import ctypes
import os
import shlex
import shutil
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pyopencl as cl

from nnkit.errors import DeviceError
from nnkit.plan.cpus import features

# The wheel has one build. This is where its record of a device points to LLVM's name for it.
VERSION, CPU_NAME_OFFSET, _UNKNOWN = "3.0-rc2", 640, b"generic\0"
# The best first, each with the features that it implies. None is longer than "generic".
_KNOWN_CPUS = {
    b"skx": {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
    b"haswell": {"avx2", "fma", "f16c", "bmi2"},
}

# The libraries are left out: a kernel finds what little it needs in the running process.
_SCRIPT = """#!/bin/sh
for argument do
    shift
    case $argument in -l*) ;; *) set -- "$@" "$argument" ;; esac
done
exec {zig} ld.lld "$@"
"""


def complete(device: cl.Device) -> None:
    """Call before the device first compiles. Other drivers are left alone."""
    if device.driver_version == VERSION and find_spec("pocl_binary_distribution"):
        _provide_linker()
        if device.version.endswith("-generic"):
            set_cpu_name(device)


def set_cpu_name(device: cl.Device) -> None:
    """Its LLVM calls a CPU such as Zen 5 "generic", and then refuses to compile for that.

    This PoCL has no setting for the name, so the one that it keeps is overwritten in place.
    """
    name = next((name for name, needs in _KNOWN_CPUS.items() if needs <= features()), None)
    address = ctypes.c_size_t.from_address(device.int_ptr + CPU_NAME_OFFSET).value
    # Unlike a pointer, this file cannot crash the process if the address is not what it should be.
    with (
        suppress(OSError, OverflowError, ValueError),
        Path("/proc/self/mem").open("rb", buffering=0) as memory,
    ):
        memory.seek(address)
        if name and memory.read(len(_UNKNOWN)) == _UNKNOWN:
            ctypes.memmove(address, name + b"\0", len(name) + 1)


def _provide_linker() -> None:
    """PoCL links each kernel with `ld` against libgcc and libc, and aborts if it cannot.

    For a machine without a C toolchain, the extra also brings Zig, which has LLD inside it.
    """
    if shutil.which("ld") and any(map(shutil.which, ("cc", "gcc", "clang"))):
        return
    if not (zig := find_spec("ziglang")) or not zig.origin:
        raise DeviceError("PoCL has no linker: install nnkit's whole 'pocl' extra, or gcc")
    folder = Path(tempfile.mkdtemp(prefix="nnkit-linker-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "ld").write_text(
        _SCRIPT.format(zig=shlex.quote(str(Path(zig.origin).with_name("zig"))))
    )
    (folder / "ld").chmod(0o700)
    # Clang, inside PoCL, looks for its tools here first.
    folders = filter(None, [str(folder), os.getenv("COMPILER_PATH")])
    os.environ["COMPILER_PATH"] = os.pathsep.join(folders)
