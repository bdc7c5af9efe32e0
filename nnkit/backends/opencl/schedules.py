"""The schedules that tuning has chosen, in one file for each device, driver and kind of tiling.

A file only names candidates that a generator lists itself. Whatever else it holds is ignored, so
that no damage or edit can make a kernel wrong.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import pyopencl as cl

from nnkit.errors import FileError
from nnkit.files import cache_folder, write_file

VERSION = 1


def folder() -> Path:
    return cache_folder() / "schedules"


def read_schedules(device: cl.Device, for_cpu: bool) -> dict[str, str]:
    header = _header(device, for_cpu)
    try:
        stored = json.loads(_path(header).read_bytes())
        if all(stored[key] == value for key, value in header.items()):
            return {key: name for key, name in stored["schedules"].items() if isinstance(name, str)}
    except (OSError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        pass
    return {}


def add_schedules(device: cl.Device, for_cpu: bool, chosen: Mapping[str, str]) -> None:
    header = _header(device, for_cpu)
    schedules = dict(sorted((read_schedules(device, for_cpu) | dict(chosen)).items()))
    try:
        folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot keep tuned schedules in {folder()}: {error.strerror}; "
            "set NNKIT_CACHE to a folder that you can write to"
        ) from error
    write_file(_path(header), json.dumps(header | {"schedules": schedules}, indent=1).encode())


def _header(device: cl.Device, for_cpu: bool) -> dict[str, object]:
    return {
        "version": VERSION,
        "device": f"{device.name.strip()} ({device.max_compute_units} units)",
        "driver": f"{device.platform.name} {device.driver_version}",
        "tiling": "cpu" if for_cpu else "gpu",
    }


def _path(header: Mapping[str, object]) -> Path:
    return folder() / f"{hashlib.sha256(json.dumps(header).encode()).hexdigest()[:16]}.json"
