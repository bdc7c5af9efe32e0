"""The size of the arena that TFLite Micro needs for a file, as its allocator will lay it out.

The arena's head holds the tensors, which share memory. Its tail holds what the interpreter and
the kernels keep. Before the tensors are placed, the head serves to prepare and to plan.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from nnkit.codegen.micro import kernels
from nnkit.codegen.micro.kernels import EVAL_TENSOR, bytes_of, shape_bytes
from nnkit.formats.tflite.records import File, Tensor
from nnkit.plan.arena import Lifetime

ALIGNMENT = 16
OFFLINE_PLAN = "OfflineMemoryAllocation"

# Sizes of Micro's structs with 64-bit pointers. The allocator is the larger one that records.
_ALLOCATOR = 456
_SUBGRAPH, _NODE, _FULL_TENSOR, _QUANTIZATION, _VARIABLE, _POINTER = 16, 64, 64, 24, 40, 8
_REQUEST, _SPARE_REQUESTS, _ALLOCATION_INFO, _PLANNER_ENTRY = 16, 12, 32, 40
# One part in so many is added to the tail, since kernels' structs grow from release to release.
_GROWTH = 32
_ROUNDS, _MOST_WORK = 300, 1_000_000
_CALLEES = ("then", "else", "init", "cond", "body")


class Arena(NamedTuple):
    size: int
    tensors: int
    """The part of it that holds tensors and scratch buffers."""


def arena_of(file: File) -> Arena:
    buffers = _Buffers(file)
    stored = np.frombuffer(file.metadata.get(OFFLINE_PLAN, b""), "<i4")[3:].tolist()
    fixed, lifetimes = {n: x for n, x in enumerate(stored) if x >= 0}, buffers.lifetimes
    head = _height(lifetimes, _first_fit(lifetimes, _micros_order(lifetimes), fixed))
    requests = _REQUEST * (buffers.scratch_count + _SPARE_REQUESTS)
    planning = _total(
        [
            requests + _POINTER * len(file.subgraphs),
            _ALLOCATION_INFO * (buffers.tensor_count + buffers.scratch_count),
            _PLANNER_ENTRY * len(buffers.lifetimes),
        ]
    )
    preparing = requests + max(
        (
            sum(_full_tensor(graph.tensors[x]) for x in kernels.inspected_tensors(op))
            for graph in file.subgraphs
            for op in graph.operators
        ),
        default=0,
    )
    main = file.subgraphs[0]
    ends = _total(
        _POINTER * len(side) + sum(_full_tensor(main.tensors[x]) for x in side)
        for side in (main.inputs, main.outputs)
    )
    tail = _tail(file, buffers.scratch_count)
    size = tail + max(head + ends, planning, preparing)
    return Arena(_aligned(size + tail // _GROWTH) + ALIGNMENT, head)


def with_offline_plan(file: File) -> File:
    """With the tensors' offsets as metadata, if nnkit places them better than Micro would."""
    buffers = _Buffers(file)
    placed = _tight_offsets(buffers.lifetimes)
    offsets = [placed.get(n, -1) for n in range(buffers.tensor_count)]
    plan = np.array([1, 0, len(offsets), *offsets], "<i4").tobytes()  # a version and a subgraph
    planned = file._replace(metadata={**file.metadata, OFFLINE_PLAN: plan})
    return planned if arena_of(planned).size < arena_of(file).size else file


def variable_names(file: File) -> set[str]:
    operators = (operator for graph in file.subgraphs for operator in graph.operators)
    return {x.options.shared_name for x in operators if x.name == "VAR_HANDLE"}


class _Buffers:
    """What Micro's planner is given: all subgraphs' tensors by number, then scratch buffers."""

    def __init__(self, file: File) -> None:
        self._file, self._time = file, 1
        tensors = [tensor for graph in file.subgraphs for tensor in graph.tensors]
        self.tensor_count = len(tensors)
        self._starts = np.cumsum([0, *(len(graph.tensors) for graph in file.subgraphs)]).tolist()
        sizes = {
            number: bytes_of(x)
            for number, x in enumerate(tensors)
            if not (x.data.size or x.is_variable or x.type == "RESOURCE") and bytes_of(x)
        }
        self._scratch: dict[tuple[int, int], list[int]] = {}
        self.scratch_count = 0
        for index, graph in enumerate(file.subgraphs):
            for step, operator in enumerate(graph.operators):
                for size in kernels.scratch_buffers(operator, graph.tensors):
                    sizes[number := self.tensor_count + self.scratch_count] = size
                    self._scratch.setdefault((index, step), []).append(number)
                    self.scratch_count += 1
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._walk(0)
        self.lifetimes = {
            n: Lifetime(_aligned(size), self._first.get(n, 0), self._last.get(n, 0))
            for n, size in sizes.items()
        }

    def _walk(self, index: int) -> None:
        graph, start = self._file.subgraphs[index], self._starts[index]
        self._use(start + x for x in graph.inputs)
        for step, operator in enumerate(graph.operators):
            self._time += 1
            self._use(start + y for y in operator.outputs)
            for key in _CALLEES:
                if (callee := getattr(operator.options, f"{key}_subgraph_index", None)) is not None:
                    self._time += 1
                    self._walk(callee)
            self._use(start + x for x in (*operator.inputs, *operator.outputs) if x is not None)
            self._use(self._scratch.get((index, step), ()))
        self._use(start + y for y in graph.outputs)

    def _use(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._first.setdefault(number, self._time)
            self._last[number] = self._time


def _first_fit(
    lifetimes: Mapping[int, Lifetime], order: Iterable[int], fixed: Mapping[int, int]
) -> dict[int, int]:
    """The offsets if each buffer in turn takes the lowest gap, as in Micro's greedy planner."""
    occupied: dict[int, list[tuple[int, int]]] = {}
    offsets = {}
    for number in sorted(order, key=lambda n: n not in fixed):
        life, offset = lifetimes[number], fixed.get(number, 0)
        if number not in fixed:
            for start, end in sorted({x for time in life.stages for x in occupied.get(time, ())}):
                if start - offset >= life.size:
                    break
                offset = max(offset, end)
        for time in life.stages:
            occupied.setdefault(time, []).append((offset, offset + life.size))
        offsets[number] = offset
    return offsets


def _micros_order(lifetimes: Mapping[int, Lifetime]) -> list[int]:
    return sorted(lifetimes, key=lambda n: (-lifetimes[n].size, -n))


def _height(lifetimes: Mapping[int, Lifetime], offsets: Mapping[int, int]) -> int:
    return max((offsets[n] + life.size for n, life in lifetimes.items()), default=0)


def _tight_offsets(lifetimes: Mapping[int, Lifetime]) -> dict[int, int]:
    """Buffers that end above the most bytes alive at once are placed earlier in the next round."""
    live: Counter[int] = Counter()
    for life in lifetimes.values():
        live.update(dict.fromkeys(life.stages, life.size))
    least, work = max(live.values(), default=0), sum(len(x.stages) for x in lifetimes.values())
    order = _micros_order(lifetimes)
    best = offsets = _first_fit(lifetimes, order, {})
    rng = random.Random(0)  # fixed moves would lead in a circle
    for _ in range(min(_ROUNDS, _MOST_WORK // (work + 1))):
        if _height(lifetimes, best) == least:
            break
        ranks = {
            n: rank * rng.random() if offsets[n] + lifetimes[n].size > least else rank
            for rank, n in enumerate(order)
        }
        order.sort(key=ranks.__getitem__)
        offsets = _first_fit(lifetimes, order, {})
        best = min(best, offsets, key=lambda found: _height(lifetimes, found))
    return best


def _tail(file: File, scratch_count: int) -> int:
    parts = [_ALLOCATOR + _SUBGRAPH * len(file.subgraphs), _POINTER * scratch_count]
    variables: dict[str, int] = {}
    for graph in file.subgraphs:
        options = sum(map(kernels.option_bytes, graph.operators))
        parts.append(EVAL_TENSOR * len(graph.tensors) + _NODE * len(graph.operators) + options)
        parts += [bytes_of(x) for x in graph.tensors if x.is_variable]
        handles = {}
        for operator in graph.operators:
            parts += kernels.persistent_buffers(operator, graph.tensors)
            if operator.name == "VAR_HANDLE":
                handles[operator.outputs[0]] = operator.options.shared_name
            elif operator.name == "ASSIGN_VARIABLE":
                handle, value = (int(x or 0) for x in operator.inputs)
                if handle in handles:
                    variables[handles[handle]] = bytes_of(graph.tensors[value])
    if names := variable_names(file):
        parts += [2 * _POINTER, _VARIABLE * len(names), *variables.values()]
    return _total(parts)


def _full_tensor(tensor: Tensor) -> int:
    channels = tensor.scale.size
    return _FULL_TENSOR + (_QUANTIZATION + _aligned(shape_bytes(channels), 8) if channels else 0)


def _aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def _total(sizes: Iterable[int]) -> int:
    return sum(map(_aligned, sizes))
