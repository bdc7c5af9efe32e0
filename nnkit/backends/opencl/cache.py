"""Recovering from damaged caches. PoCL keeps no checksums, and runs whatever its cache holds."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyopencl as cl

from nnkit.errors import FileError
from nnkit.files import write_file

POCL = "Portable Computing Language"
# File times can be coarser than the clock.
_SLACK = 2.0


@contextmanager
def guarded(device: cl.Device, source: str) -> Iterator[str]:
    """Yields the text to compile, and afterwards notes what the driver has cached for it.

    The text ends in a tag. A new tag makes it a new program, which leaves damaged files behind.
    """
    if device.platform.name != POCL:
        yield source
        return
    root, start = _root(), time.time() - _SLACK
    record = root / "nnkit" / _digest(f"{device.driver_version} {device.name} {source}".encode())
    valid_tag = _valid_tag(root, record)
    tag = valid_tag or secrets.token_hex(8)
    yield f"{source}\nkernel void tag_{tag}(void) {{}}\n"
    if not valid_tag:
        with suppress(OSError, FileError):  # without a record it is compiled again
            _write_record(root, record, tag, start)


def kernel_of(program: cl.Program, name: str) -> cl.Kernel:
    try:
        return cl.Kernel(program, name)
    except sqlite3.DatabaseError:  # pyopencl's own cache, whose public switch works only at import
        vars(cl)["_PYOPENCL_NO_CACHE"] = True
        return cl.Kernel(program, name)


def _root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return Path(os.environ.get("POCL_CACHE_DIR") or caches / "pocl" / "kcache")


def _valid_tag(root: Path, record: Path) -> str | None:
    with suppress(OSError, ValueError, RecursionError, TypeError, LookupError):
        tag, digests = json.loads(record.read_bytes())
        if digests and all(_digest((root / x).read_bytes()) == digests[x] for x in digests):
            return bytes.fromhex(tag).hex()
    return None


def _write_record(root: Path, record: Path, tag: str, start: float) -> None:
    for program in root.glob("*/*/program.bc"):
        if program.stat().st_mtime >= start and tag.encode() in program.read_bytes():
            files = [program, *program.parent.rglob("*.so")]
            digests = {str(path.relative_to(root)): _digest(path.read_bytes()) for path in files}
            record.parent.mkdir(exist_ok=True)
            write_file(record, json.dumps([tag, digests]).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
