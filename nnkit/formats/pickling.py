"""Sending a module to another process. nnkit never reads or writes a pickle as a file.

Weights are views of a file's bytes or of each other, and pickle would copy each view and make it
writable. So a view is stored as its place in its buffer, and each buffer is stored once.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from nnkit.formats.sources import SOURCES, Source
from nnkit.ir import Array, Module


class Packed(NamedTuple):
    """A module in parts that any pickler takes. Modules in one pickle share their buffers."""

    structure: bytes
    buffers: dict[int, bytes | Array]
    sources: Mapping[str, Source]

    @classmethod
    def of(cls, module: Module) -> Packed:
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(module)
        sources = {key: SOURCES[graph] for key, graph in module.graphs.items() if graph in SOURCES}
        return cls(file.getvalue(), pickler.buffers, sources)

    def unpacked(self) -> Module:
        module: Module = _Unpickler(self).load()
        SOURCES.update({module.graphs[key]: source for key, source in self.sources.items()})
        return module


class _BufferKey(int):
    """Stands in the structure for a buffer."""


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.buffers: dict[int, bytes | Array] = {}

    def persistent_id(self, obj: object) -> int | None:
        return int(obj) if isinstance(obj, _BufferKey) else None

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, MappingProxyType):
            return _mapping_proxy, (dict(obj),)
        if not isinstance(obj, np.ndarray) or obj.dtype.hasobject:
            return NotImplemented
        if (buffer := _buffer_of(obj)) is None:
            buffer = obj = np.array(obj, order="C")
        self.buffers[id(buffer)] = buffer
        offset = obj.ctypes.data - _bytes_of(buffer).ctypes.data
        return np.ndarray, (obj.shape, obj.dtype, _BufferKey(id(buffer)), offset, obj.strides)


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: Packed) -> None:
        super().__init__(io.BytesIO(packed.structure))
        self._buffers = packed.buffers

    def persistent_load(self, key: int) -> Array:
        return _bytes_of(self._buffers[key])


def _buffer_of(array: Array) -> bytes | Array | None:
    """None for part of a larger array, whose other elements must not be sent along."""
    owner: Any = array
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray | bytes):
        owner = owner.base
    is_whole = isinstance(owner, bytes) or (owner.flags.forc and owner.nbytes <= array.nbytes)
    return owner if is_whole and array.size else None


def _bytes_of(buffer: bytes | Array) -> Array:
    memory = (
        buffer if isinstance(buffer, bytes) else buffer.ravel("K").view(np.uint8).data.toreadonly()
    )
    return np.frombuffer(memory, np.uint8)


def _mapping_proxy(items: dict[str, Any]) -> Mapping[str, Any]:
    """pickle cannot name the type itself."""
    return MappingProxyType(items)
