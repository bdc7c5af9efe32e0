"""The file behind a graph that no pass has touched, for runtimes that should run that very file."""

from __future__ import annotations

import time
import zlib
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnkit.errors import FileError
from nnkit.files import read_file
from nnkit.ir import Graph, Module

# File systems count time in ticks, FAT in those of two seconds.
_TICK_NS = 2_000_000_000
_CHUNK_BYTES = 1 << 20


class _Stamp(NamedTuple):
    path: Path
    status: tuple[int, ...]
    checksum: int | None
    """Only for a file so new that another write might leave its times unchanged."""

    @classmethod
    def of(cls, path: Path) -> _Stamp:
        is_new = path.is_file() and time.time_ns() - path.stat().st_mtime_ns < _TICK_NS
        return cls(path, _status(path), _checksum(path) if is_new else None)

    def is_current(self) -> bool:
        try:
            return _status(self.path) == self.status and (
                self.checksum is None or self.checksum == _checksum(self.path)
            )
        except OSError:
            return False


class Source(NamedTuple):
    path: Path
    signature: str
    stamps: tuple[_Stamp, ...]
    """Of the file, and of those with its external data, which a runtime opens by itself."""
    kept: bytes | None
    """A TFLite model's weights are views of its bytes, so that keeping those costs nothing."""

    def read(self) -> bytes:
        if self.kept is not None:
            return self.kept
        data = read_file(self.path)
        self.check()
        return data

    def check(self) -> None:
        """Refuse if a runtime would now find other contents than the model was loaded from."""
        for stamp in self.stamps:
            if not stamp.is_current():
                raise FileError(f"{stamp.path} has changed since it was loaded; load it again")


# A model's graphs are read-only, so one that is still in here is as it was read.
SOURCES: WeakKeyDictionary[Graph, Source] = WeakKeyDictionary()


def remember(module: Module, path: Path, data: bytes) -> None:
    kept = data if path.suffix.lower() == ".tflite" else None
    files = (path, *module.files) if kept is None else ()
    stamps = tuple(_Stamp.of(file.absolute()) for file in files)
    for signature, graph in module.graphs.items():
        SOURCES[graph] = Source(path.absolute(), signature, stamps, kept)


def _status(path: Path) -> tuple[int, ...]:
    """A copy can keep the modification time, but not the status change time."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
