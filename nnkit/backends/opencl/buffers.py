"""Device memory, and the two ways in which the host reaches it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import is_gpu
from nnkit.errors import DeviceError
from nnkit.ir import Array
from nnkit.plan import Place
from nnkit.plan.data import aligned

_PAGE, _HUGE_PAGE = 4 << 10, 2 << 20
# The device takes so many bytes of a large input while the host copies the next.
_PIECE = 2 << 20
_OWN_MEMORY = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR


class Buffer:
    """Device memory that the host copies to and from. No kernel may be running meanwhile."""

    def __init__(self, queue: cl.CommandQueue, size: int) -> None:
        self._queue = queue
        self.memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)

    def read(self, place: Place) -> Array:
        return _tensor(self._span(place), 0, place)

    def write(self, place: Place, array: Array) -> None:
        if place.pitch > math.prod(place.shape[-1:]):  # other tensors lie between its lines
            span = self._span(place)
            _tensor(span, 0, place)[...] = array
        else:
            span = np.ascontiguousarray(array, place.dtype)
        cl.enqueue_copy(self._queue, self.memory, span, dst_offset=place.offset)

    def fill(self, byte: int, start: int, stop: int) -> None:
        pattern = np.full(16, byte, np.uint8)
        cl.enqueue_fill_buffer(self._queue, self.memory, pattern, start, stop - start).wait()

    def _span(self, place: Place) -> Array:
        """All from a tensor's first element to its last."""
        gaps = math.prod(place.shape[:-1]) - 1
        span = np.empty(gaps * place.pitch + math.prod(place.shape[-1:]), place.dtype)
        cl.enqueue_copy(self._queue, span, self.memory, src_offset=place.offset)
        return span


class SharedBuffer(Buffer):
    """Host memory that a CPU's kernels use directly, which saves a driver call for each copy."""

    def __init__(self, queue: cl.CommandQueue, size: int) -> None:
        # NumPy asks for huge pages for an array of two or more, and they spare the TLB.
        page = _HUGE_PAGE if size > _HUGE_PAGE // 4 else _PAGE
        block = np.empty(size + 2 * page, np.uint8)
        self._bytes = block[-block.ctypes.data % page :][:size]
        self.memory = cl.Buffer(queue.context, _OWN_MEMORY, hostbuf=self._bytes)
        self._views: dict[Place, Array] = {}  # making one costs more than a small copy

    def read(self, place: Place) -> Array:
        return self._view(place).copy()

    def write(self, place: Place, array: Array) -> None:
        self._view(place)[...] = array

    def _view(self, place: Place) -> Array:
        if (view := self._views.get(place)) is None:
            view = self._views[place] = _tensor(self._bytes, place.offset, place)
        return view

    def fill(self, byte: int, start: int, stop: int) -> None:
        self._bytes[start:stop] = byte


class Staging:
    """Pinned host memory for inputs and outputs, which a GPU copies without the host's help.

    No call waits for the device. Its events must have ended before the next run.
    """

    def __init__(self, queue: cl.CommandQueue, arena: Buffer, places: Mapping[str, Place]) -> None:
        self._arena, self._places, self._slots = arena.memory, places, dict[str, Array]()
        sizes = {name: math.prod(x.shape) * x.dtype.itemsize for name, x in places.items()}
        size, start = sum(map(aligned, sizes.values())), 0
        pinned = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped = cl.enqueue_map_buffer(queue, pinned, access, 0, (size,), np.dtype(np.uint8))[0]
        for name, count in sizes.items():
            self._slots[name] = mapped[start : start + count].view(places[name].dtype)
            start += aligned(count)

    def send(self, queue: cl.CommandQueue, name: str, array: Array) -> list[cl.Event]:
        slot, elements, events = self._slots[name], array.reshape(-1), []
        for start in range(0, slot.size, count := _PIECE // slot.itemsize):
            piece = slot[start : start + count]
            piece[...] = elements[start : start + count]
            at = self._places[name].offset + start * slot.itemsize
            events.append(
                cl.enqueue_copy(queue, self._arena, piece, dst_offset=at, is_blocking=False)
            )
            queue.flush()
        return events

    def request(self, queue: cl.CommandQueue, name: str) -> cl.Event:
        slot, at = self._slots[name], self._places[name].offset
        return cl.enqueue_copy(queue, slot, self._arena, src_offset=at, is_blocking=False)

    def received(self, name: str) -> Array:
        return self._slots[name].reshape(self._places[name].shape).copy()


def allocate(queue: cl.CommandQueue, size: int, user: str, may_share: bool) -> Buffer:
    device = queue.device
    if size > device.max_mem_alloc_size:
        raise DeviceError(
            f"{user} needs a buffer of {size:,} bytes, but "
            f"{device.name.strip()} allows {device.max_mem_alloc_size:,}"
        )
    is_shared = may_share and not is_gpu(device) and _works_in_place(queue.context)
    try:
        return (SharedBuffer if is_shared else Buffer)(queue, size)
    except MemoryError:
        raise DeviceError(f"there is no memory for the {size:,} bytes that {user} needs") from None


@functools.cache
def _works_in_place(context: cl.Context) -> bool:
    """OpenCL lets a driver work on a copy of the host's array, so try."""
    queue = cl.CommandQueue(context)
    shared, place = SharedBuffer(queue, _PAGE), Place(0, np.dtype(np.uint8), (), 1)
    shared.fill(0, 0, _PAGE)
    cl.enqueue_fill_buffer(queue, shared.memory, np.ones(1, np.uint8), 0, _PAGE).wait()
    return bool(shared.read(place))


def _tensor(memory: Array, offset: int, place: Place) -> Array:
    spans = (*place.shape[:-1], place.pitch)
    strides = [place.dtype.itemsize * math.prod(spans[axis + 1 :]) for axis in range(len(spans))]
    return np.ndarray(place.shape, place.dtype, memory, offset, strides[: len(place.shape)])
