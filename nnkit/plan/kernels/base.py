"""What a kernel generator is given and makes, and where it is registered."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nnkit.ir import Array, Graph, Ints, Node, TensorType, Value
from nnkit.ops import op_of
from nnkit.plan.data import Choice, Tiling
from nnkit.plan.kernels.formula import Operand, Refusal
from nnkit.plan.kernels.regions import Region

# Kernels index with ints, and need room to step past the end.
MAX_ELEMENTS = 1 << 30

Schedule = TypeVar("Schedule", bound=NamedTuple)


class NoKernel(Exception):
    """A generator does not cover this case, so it becomes a host step."""


class InFloats(Exception):
    """The op has no exact arithmetic for these parameters: dequantize, compute and quantize."""


def need(condition: object) -> None:
    if not condition:
        raise NoKernel


class OneRow(NamedTuple):
    """How a CPU's kernel computes the first row of its result's pixels alone."""

    items: int
    numbers: Mapping[str, int]
    """Those that differ from the whole launch's."""
    steps: Mapping[str, int]
    """By how many elements an operand moves on for each further row."""


@dataclass(frozen=True)
class Dispatch:
    """One launch of a template."""

    template: str
    items: int
    group: int
    """Items in a GPU's work-group."""
    effort: int
    """About an item's cycles on a CPU, or its instructions besides `loads` on a GPU."""
    operands: Mapping[str, Operand | Refusal | Inlined]
    """The kernel's pointers. Those that it writes have names that start with y."""
    parameters: Mapping[str, Any]
    numbers: Mapping[str, int] = field(default_factory=dict)
    """Ints that are arguments on a CPU, so that layers of other sizes share the kernel."""
    local_bytes: int = 0
    """What a GPU's template uses of `memory`. Without any, it must suit any size of `group`."""
    loads: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """On a GPU, how often an item loads an operand, and how many lanes. One that is listed is
    reached only through `load` and `fetch`, so it can be inlined."""
    region: Region | None = None
    """If an item of a GPU stores just one vector of `y`, and would also do so with fewer lanes."""
    only_moves: bool = False
    is_independent: bool = False
    """Its stage's other such dispatches neither read nor write the elements that it writes."""
    one_row: OneRow | None = None
    calls: tuple[Dispatch, ...] = ()
    """On a CPU, the kernels that this one calls."""

    @property
    def teams(self) -> int:
        return ceil_div(self.items, self.group)

    def stored_operands(self, is_inlined: bool = False) -> list[tuple[str, Operand | Refusal]]:
        """Those whose offsets are its arguments, with the ones that inlined operands need."""
        found: list[tuple[str, Operand | Refusal]] = []
        for name, x in self.operands.items():
            if isinstance(x, Inlined):
                found += [(f"{name}_{n}", inner) for n, inner in enumerate(x.stored_operands())]
            elif not (is_inlined and name == "y"):
                found.append((name, x))
        return found


@dataclass(frozen=True)
class Inlined:
    """An operand that is never stored. It lies `start` elements into what `pieces` would write."""

    owner: Value
    pieces: tuple[Dispatch, ...]
    start: int = 0

    @property
    def lanes(self) -> int:
        return int(min(piece.parameters["lanes"] for piece in self.pieces))

    def stored_operands(self) -> list[Operand | Refusal]:
        return [x for piece in self.pieces for _, x in piece.stored_operands(is_inlined=True)]

    def all_pieces(self) -> list[Dispatch]:
        inner = (x for p in self.pieces for x in p.operands.values() if isinstance(x, Inlined))
        return [*self.pieces, *(piece for x in inner for piece in x.all_pieces())]


class Storage(Protocol):
    def dtype(self, value: Value) -> np.dtype[Any]: ...

    def pitch(self, value: Value) -> int: ...

    def is_at(self, part: Value, whole: Value, start: int) -> bool: ...


class Job:
    """One op to compute, and the elementwise nodes that follow it into `y`."""

    def __init__(
        self, graph: Graph, nodes: Sequence[Node], tiling: Tiling, storage: Storage, float16: bool
    ) -> None:
        self.graph, self.tiling, self.storage = graph, tiling, storage
        self.node, *self.followers = nodes
        self.op: Any = op_of(self.node)
        self.results = graph.outputs_of(self.node)
        """What the op itself gives."""
        self.outputs = graph.outputs_of(nodes[-1])
        self.weight_dtype = np.dtype(np.float16 if float16 else np.float32)
        self.dispatches: list[Dispatch] = []
        self.choices: list[Choice] = []
        self._counter = itertools.count()

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def y(self) -> Value:
        return self.outputs[0]

    def scratch(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Value:
        """A tensor that lives for this stage alone."""
        need(math.prod(shape) <= MAX_ELEMENTS)
        names = (f"scratch {self.node.id}.{count}" for count in self._counter)
        name = next(name for name in names if name not in self.graph)
        return Value(name, TensorType(np.dtype(dtype), tuple(shape)))

    @contextmanager
    def independently(self) -> Iterator[None]:
        """The dispatches that are added meanwhile may run at the same time."""
        first = len(self.dispatches)
        yield
        self.dispatches[first:] = [replace(x, is_independent=True) for x in self.dispatches[first:]]

    def choose(self, problem: str, candidates: Sequence[Schedule], is_exact: bool) -> Schedule:
        """The schedule that the tiling names for `problem`, or else the first: the rule's.

        Each candidate must be right, and fit the device. `problem` has all that they depend on.
        """
        named = {
            " ".join(f"{key}={value}" for key, value in schedule._asdict().items()): schedule
            for schedule in candidates
        }
        self.choices.append(Choice(problem, tuple(named), is_exact))
        return named.get(self.tiling.schedules.get(problem, ""), candidates[0])

    def lanes_for(self, length: int, *offsets: int) -> int:
        """The widest vector for a line. A CPU's last one overlaps the one before it; a
        GPU's divide the line, and are aligned at each of the `offsets`."""
        if self.tiling.for_cpu:
            return min(self.tiling.lanes, 1 << length.bit_length() - 1)
        return math.gcd(self.tiling.lanes, length, *offsets)


class Generator(NamedTuple):
    make: Callable[..., None]
    """Takes a Job and then the op's operands, and adds to the job's dispatches."""
    has_tail: bool
    """It applies the job's followers."""
    takes_pitch: bool
    """It can write straight into some of a Concat's channels."""
    takes_integers: bool
    """It is given quantized operands as they are; other generators get them dequantized."""


GENERATORS: dict[str, Generator] = {}


def generates(
    *ops: str, tail: bool = False, pitch: bool = False, integers: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(make: Callable[..., None]) -> Callable[..., None]:
        GENERATORS.update(dict.fromkeys(ops, Generator(make, tail, tail or pitch, integers)))
        return make

    return register


def sizes(x: Operand) -> Ints:
    return tuple(map(int, x.shape))


def known(value: Value | None) -> Array | None:
    """The elements of an optional operand, which must not depend on a run."""
    need(value is None or value.known is not None)
    return None if value is None else value.known


def power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
