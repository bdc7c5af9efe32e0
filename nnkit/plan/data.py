"""A plan, as plain data that knows nothing of pyopencl. Offsets and sizes count bytes.

To run one, allocate the arena and zero its first `header_size` bytes, fill a second buffer with
the weights, write the inputs to their places, and make the launches in order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from nnkit.ir import Array, Graph, Ints, Node

# A cache line, and the widest vector.
ALIGNMENT = 64
# Enough for a GPU's compute unit to hide the latency of memory.
ITEMS_PER_UNIT = 512


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Tiling:
    """How work is cut up for a kind of device."""

    for_cpu: bool
    """For a CPU: a kernel is a plain function that loops over a range of items."""
    lanes: int
    """Floats in a vector."""
    registers: int = 16
    """A CPU's vector registers."""
    group: int = 1
    """The items in a GPU's usual work-group; a power of two."""
    group_limit: int = 0
    """How many it may have where items share their work, if that is more; a power of two."""
    local_bytes: int = 0
    """The local memory that a work-group may use."""
    busy_items: int = 1
    """How many work items it takes to keep a GPU busy."""
    cores: int = 4
    """How many of a CPU's cores the work is cut up for. Any number can run it."""
    dots: Literal["pairs", "quads", "signed_quads"] | None = None
    """A CPU's dot products of integers: of two shorts, of four unsigned bytes by signed ones as
    with VNNI, or of four signed bytes as on ARM. Without them, floats hold the sums."""
    extension: str = ""
    """The macro for instructions that the CPU has, although its OpenCL driver does not know."""
    schedules: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For a problem, the candidate to take in place of the rule's. Any other text is ignored."""
    merges: bool = True
    """A GPU's kernels may share launches."""

    @property
    def largest_group(self) -> int:
        return max(self.group, self.group_limit)

    @property
    def shared_group(self) -> int:
        """The work-group of most kernels that use local memory, which can then share launches."""
        return min(self.largest_group, 256)

    @property
    def units(self) -> int:
        """A GPU's compute units."""
        return max(self.busy_items // ITEMS_PER_UNIT, 1)


CPU_TILING = Tiling(for_cpu=True, lanes=8)
GPU_TILING = Tiling(for_cpu=False, lanes=4, group=128, local_bytes=16 << 10, busy_items=8192)


@dataclass(frozen=True)
class Launch:
    """One kernel, over the items 0 to `items`, none of which depends on another.

    On a GPU it is `kernel(arena, weights, *arguments)`, in work-groups of `group` items, of which
    the last is filled up. A CPU tiling has the function `kernel(arena, weights, *arguments,
    first, last)`, best called for `group` items at a time. OpenCL reaches those functions through
    the program's only kernel, `run(arena, weights, first, last)`, which makes a range of the
    plan's launches; give it a work-group of one item for each core.
    """

    kernel: str
    arguments: Ints
    """Each takes 32 bits."""
    items: int
    group: int
    chained: bool = False
    """On a CPU, one call of `run` may make the launch before and this one."""


class Choice(NamedTuple):
    """The schedules that a generator has for a problem, with the rule's first."""

    problem: str
    candidates: tuple[str, ...]
    is_exact: bool
    """They all give the same bits."""


@dataclass(frozen=True)
class PlanStage:
    """Nodes that are computed together; only the last one's outputs are stored."""

    nodes: tuple[Node, ...]
    launches: tuple[Launch, ...] = ()
    """Empty for a host step, and where the result is in its place already or read where it is."""
    on_host: bool = False
    macs: int = 0
    traffic: int = 0
    """The bytes of its operands and results."""
    choices: tuple[Choice, ...] = ()
    part_of: Node | None = None
    """The first node of another stage, whose launches compute this one too."""


class Place(NamedTuple):
    """Where a tensor lies in the arena."""

    offset: int
    dtype: np.dtype[Any]
    """As stored, which is float16 for a float32 tensor in half storage."""
    shape: Ints
    pitch: int
    """Elements from one line along the last axis to the next. It exceeds the line's length only
    in a tensor that is written straight into a Concat's result, never in an input or output."""


class Check(NamedTuple):
    """An int in the arena's header that a kernel sets to refuse its input."""

    offset: int
    message: str


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    """What is really computed. Its origins name values of the graph that was asked for."""
    tiling: Tiling
    prelude: str
    """The macros through which kernels reach vectors, as OpenCL C."""
    kernels: str
    entry: str
    """A CPU tiling's `run`."""
    stages: tuple[PlanStage, ...]
    weights: tuple[tuple[int, Array], ...]
    """Offsets, and the arrays whose elements lie there in C order."""
    weights_size: int
    places: Mapping[str, Place]
    """Of each tensor in the arena. Constants, and what only host steps touch, have none."""
    hidden: frozenset[str]
    """Stages' results that a GPU's kernels work out as they load them, or use within the launch
    that stores them. Either way the host cannot step in before their users."""
    checks: tuple[Check, ...]
    header_size: int
    arena_size: int
    live_size: int
    """The largest set of tensors that are alive together, which no arena can undercut."""

    @property
    def source(self) -> str:
        """The whole OpenCL C program."""
        return "\n".join([self.prelude, self.kernels, self.entry])

    @property
    def launches(self) -> list[Launch]:
        return [launch for stage in self.stages for launch in stage.launches]

    @property
    def host_steps(self) -> list[str]:
        """The layers that have no kernel, and run on NumPy between launches."""
        return [stage.nodes[0].describe() for stage in self.stages if stage.on_host]
