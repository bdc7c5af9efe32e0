"""The file behind a graph that no pass has touched, for runtimes that should run that very file."""

from __future__ import annotations

import time
import zlib
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnkit.errors import FileError
from nnkit.ir import Array, Graph, Module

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


class Contents(NamedTuple):
    """What was read from a file. The weights are views of it, so keeping it costs little."""

    data: bytes
    arrays: dict[bytes, Array]
    """ONNX's tensors whose elements are not in `data`, as bytes, by their serialized messages."""


class Source(NamedTuple):
    path: Path
    signature: str
    stamps: tuple[_Stamp, ...]
    """Of the files with its external data, which a runtime may open by itself."""
    contents: Contents

    def check(self) -> None:
        """Refuse if a runtime would now find other contents than the model was loaded from."""
        for stamp in self.stamps:
            if not stamp.is_current():
                raise FileError(f"{stamp.path} has changed since it was loaded; load it again")


# A model's graphs are read-only, so one that is still in here is as it was read.
SOURCES: WeakKeyDictionary[Graph, Source] = WeakKeyDictionary()


def remembered(module: Module, path: Path, contents: Contents) -> Module:
    stamps = tuple(_Stamp.of(file.absolute()) for file in module.files)
    for signature, graph in module.graphs.items():
        SOURCES[graph] = Source(path.absolute(), signature, stamps, contents)
    return module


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
