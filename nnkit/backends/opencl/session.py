"""One plan on one device: compiled, allocated and uploaded once, then only enqueued."""

from __future__ import annotations

import itertools
import math
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.buffers import SharedBuffer, Staging, allocate
from nnkit.backends.opencl.cache import guarded, kernel_of
from nnkit.backends.opencl.device import (
    KernelsTooLarge,
    build,
    cores,
    in_groups_of,
    is_gpu,
    limits_of,
    refusing_failures,
)
from nnkit.backends.opencl.waiting import Waiter
from nnkit.errors import DeviceError, InputError
from nnkit.ir import Array
from nnkit.ops import Kernel, Visitor
from nnkit.plan import Launch, Place, Plan, PlanStage
from nnkit.plan.float16 import LARGEST, OVERFLOW, peak
from nnkit.progress import progress


class Float16Overflow(InputError):
    """A finite number was too large for the float16 in which the plan stores it."""


class _Call(NamedTuple):
    """A kernel with its arguments set, and its global and local size."""

    kernel: cl.Kernel
    items: tuple[int]
    group: tuple[int]


class _Step(NamedTuple):
    """Calls, and then what the host has to do about the stage that they end with."""

    calls: list[_Call]
    stage: PlanStage


class DeviceSession:
    def __init__(self, context: cl.Context, plan: Plan, program: cl.Program | None = None) -> None:
        """`program` is that of an earlier session of this plan."""
        self.plan, self.program = plan, program
        self._context = context
        [self._device] = context.devices
        self._launched: list[cl.Event] = []
        self._spent: list[cl.Event] = []
        self._is_midway = False
        self._waiter = Waiter(may_poll=not is_gpu(self._device))
        graph = plan.graph
        self._constants = {v.name: v.data for v in graph.values if v.data is not None}
        self._host_kernels = {
            id(stage): Kernel(graph, stage.nodes[0]) for stage in plan.stages if stage.on_host
        }
        with (
            refusing_failures(f"set up {graph.name}"),
            progress(f"Compiling {graph.name!r}", 3) as step_done,
        ):
            self._queue = cl.CommandQueue(context)
            # The kernels of an interrupted run must not outlive their memory.
            weakref.finalize(self, self._queue.finish)
            self._arena, self._weights = (
                allocate(self._queue, size, graph.name, may_share=plan.tiling.for_cpu)
                for size in (plan.arena_size, plan.weights_size)
            )
            ports = {x: plan.places[x] for x in (*graph.inputs, *graph.outputs) if x in plan.places}
            self._staged = {} if isinstance(self._arena, SharedBuffer) else ports
            if self._staged:
                self._staging = Staging(self._queue, self._arena, ports)
            count = plan.header_size // 4
            self._header = Place(0, np.dtype(np.int32), (count,), count)
            # A copy of its own after the run would make the host wait for the device twice.
            self._flags = None
            if self._staged and plan.checks:
                self._flags = Staging(self._queue, self._arena, {"header": self._header})
            self._clear()
            for offset, array in plan.weights:
                if array.size:
                    pitch = math.prod(array.shape[-1:])
                    self._weights.write(Place(offset, array.dtype, array.shape, pitch), array)
            step_done()
            if plan.launches and program is None:
                self._compile(step_done)
            self._whole = self._steps(by_stage=False)
            self._by_stage: list[_Step] = []
            step_done()

    def _compile(self, step_done: Callable[[], object]) -> None:
        with guarded(self._device, self.plan.source) as source:
            self.program = build(self._context, source)
            step_done()
            if self.plan.tiling.for_cpu:  # PoCL compiles the rest at a first launch
                self._enqueue([self._serial_call(0, 0)])
                self._settle()
        if not self.plan.tiling.for_cpu:
            self._check_limits(self.program)

    def _check_limits(self, program: cl.Program) -> None:
        """A kernel that needs many registers may get smaller work-groups than the device's."""
        smaller = tiling = self.plan.tiling
        refused = set()
        for name, group in {x.kernel: x.group for x in self.plan.launches}.items():
            most, local_bytes = limits_of(kernel_of(program, name), self._device)
            if most < group:
                smaller = in_groups_of(smaller, min(most, smaller.largest_group))
                refused.add(name)
            if local_bytes > self._device.local_mem_size:
                smaller = replace(smaller, local_bytes=tiling.local_bytes // 2)
                refused.add(name)
        if refused:
            raise KernelsTooLarge.of(refused, smaller)

    def run(self, feeds: Mapping[str, Array], visit: Visitor | None = None) -> dict[str, Array]:
        """The outputs. `visit` sees every stored value of the plan's graph that has an origin."""
        graph = self.plan.graph
        with refusing_failures(f"run {graph.name}"):
            on_host = self._start(feeds)
            if visit:
                self._show(on_host, tuple(on_host.keys() | feeds.keys()), visit)
            for calls, stage in self._stagewise() if visit else self._whole:
                self._enqueue(calls)
                self._on_host(on_host, stage)
                if visit:
                    self._show(on_host, stage.nodes[-1].outputs, visit)
            staged = [name for name in graph.outputs if name in self._staged]
            self._launched += [self._staging.request(self._queue, name) for name in staged]
            self._settle()
            outputs = {
                name: self._staging.received(name) if name in staged else self._get(on_host, name)
                for name in graph.outputs
            }
            self._is_midway = False
            return outputs

    def seconds(self, feeds: Mapping[str, Array]) -> list[float]:
        """The time of each stage in one run: from the device's events, or the host's clock."""
        usual, times = self._queue, []
        with refusing_failures(f"profile {self.plan.graph.name}"):
            timing = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=timing)
            try:
                on_host, events = self._start(feeds), []
                for calls, stage in self._stagewise():
                    events.append(self._enqueue(calls))
                    if stage.on_host:
                        self._settle()
                    start = time.perf_counter()
                    self._on_host(on_host, stage)
                    times.append((time.perf_counter() - start) * stage.on_host)
                self._settle()
                self._is_midway = False
            finally:
                self._queue.finish()
                self._queue = usual
            spans = (sum(e.profile.end - e.profile.start for e in own) for own in events)
            return [host + 1e-9 * span for host, span in zip(times, spans, strict=True)]

    def _start(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if self._is_midway:  # an interrupt can come anywhere, also before a launch is noted
            self._queue.finish()
            self._launched = []
            self._clear()
        self._is_midway = True
        on_host = {**self._constants}
        for name, array in feeds.items():
            if name in self._staged:
                self._launched += self._staging.send(self._queue, name, array)
            else:
                self._put(on_host, name, array)
        return on_host

    def _on_host(self, on_host: dict[str, Array], stage: PlanStage) -> None:
        if stage.on_host:
            [node] = stage.nodes
            arrays = [None if x is None else self._get(on_host, x) for x in node.inputs]
            for name, y in zip(node.outputs, self._host_kernels[id(stage)](arrays), strict=True):
                self._put(on_host, name, y)

    def _show(self, on_host: dict[str, Array], names: tuple[str, ...], visit: Visitor) -> None:
        for name in names:
            if self.plan.graph.value(name).origins and name not in self.plan.hidden:
                substitute = visit(name, self._get(on_host, name))
                if substitute is not None:
                    self._put(on_host, name, substitute)

    def _put(self, on_host: dict[str, Array], name: str, array: Array) -> None:
        if (place := self.plan.places.get(name)) is None:
            on_host[name] = array
            return
        self._settle()
        if place.dtype == np.float16 and peak(array) > LARGEST:
            raise Float16Overflow(OVERFLOW)
        self._arena.write(place, array)

    def _get(self, on_host: dict[str, Array], name: str) -> Array:
        if (place := self.plan.places.get(name)) is None:
            return on_host[name]
        self._settle()
        return self._arena.read(place).astype(self.plan.graph.value(name).dtype, copy=False)

    def _settle(self) -> None:
        """Wait for all that has been enqueued, and raise what went wrong in it."""
        if not self._launched:
            return
        if self._flags:
            self._launched.append(self._flags.request(self._queue, "header"))
        self._queue.flush()
        self._spent = []  # while the device works, there is time to release them
        self._waiter.finish(self._queue, self._launched[-1])
        self._spent = events = self._launched
        self._launched = []
        # A driver may finish as usual although a kernel failed; the events tell.
        if (status := min(event.command_execution_status for event in events)) < 0:
            name = self.plan.graph.name
            raise DeviceError(f"OpenCL cannot run {name}: a kernel failed ({status})")
        if checks := self.plan.checks:
            flags = self._flags
            header = flags.received("header") if flags else self._arena.read(self._header)
            for check in checks:
                if header[check.offset // 4]:
                    raise (Float16Overflow if check.message == OVERFLOW else InputError)(
                        check.message
                    )

    def _clear(self) -> None:
        """All ones are a NaN, which makes it plain if a kernel reads what none has written."""
        if header := self.plan.header_size:
            self._arena.fill(0, 0, header)
        self._arena.fill(255, header, self.plan.arena_size)

    def _enqueue(self, calls: Sequence[_Call]) -> list[cl.Event]:
        events = [cl.enqueue_nd_range_kernel(self._queue, *call) for call in calls]
        self._launched += events
        return events

    def _stagewise(self) -> list[_Step]:
        self._by_stage = self._by_stage or self._steps(by_stage=True)
        return self._by_stage

    def _steps(self, by_stage: bool) -> list[_Step]:
        steps, launches, first, last = [], self.plan.launches, 0, 0
        for stage in self.plan.stages:
            last += len(stage.launches)
            if by_stage or stage.on_host or stage is self.plan.stages[-1]:
                steps.append(_Step(self._calls(launches, first, last), stage))
                first = last
        return steps

    def _calls(self, launches: Sequence[Launch], first: int, last: int) -> list[_Call]:
        if not self.plan.tiling.for_cpu:
            return [
                self._call(x.kernel, x.arguments, -(-x.items // x.group) * x.group, x.group)
                for x in launches[first:last]
            ]
        # Only a CPU's cores see each other's writes within a kernel.
        can_chain = not is_gpu(self._device)
        starts = [
            i for i in range(first, last) if i == first or not (can_chain and launches[i].chained)
        ]
        return list(itertools.starmap(self._serial_call, itertools.pairwise([*starts, last])))

    def _serial_call(self, first: int, last: int) -> _Call:
        return self._call("run", (first, last), cores(self._device), 1)

    def _call(self, name: str, arguments: Sequence[int], items: int, group: int) -> _Call:
        assert self.program is not None
        kernel = kernel_of(self.program, name)
        kernel.set_arg(0, self._arena.memory)
        kernel.set_arg(1, self._weights.memory)
        for index, argument in enumerate(arguments, 2):
            kernel.set_arg(index, np.uint32(argument))
        return _Call(kernel, (items,), (group,))
