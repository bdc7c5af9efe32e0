"""What the float model's tensors hold on the calibrating inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Array, Graph, Node
from nnkit.ops import Interpreter
from nnkit.quantization.placement import readers_of
from nnkit.quantization.samples import Feeds
from nnkit.rewrite.matching.patterns import scalar

Interval = tuple[float, float]
ANY: Interval = (-math.inf, math.inf)
BINS = 1024
# Beyond these, the function is within a fifth of an int8 step of its limit.
_RESPONSIVE = {
    "Relu": (0, math.inf),
    "HardSwish": (-3, math.inf),
    "Gelu": (-4, math.inf),
    "Sigmoid": (-7, 7),
    "Tanh": (-3.5, 3.5),
}
_LEAST_OF_SILU = -8
_MAX_ELEMENTS = 1 << 14


def distinguished(graph: Graph, name: str) -> Interval:
    """The numbers of a tensor that its readers can tell apart."""
    readers = readers_of(graph, name)
    if name in graph.outputs or not readers:
        return ANY
    lows, highs = zip(*(_responsive(graph, node, name) for node in readers), strict=True)
    return min(lows), max(highs)


def _responsive(graph: Graph, node: Node, name: str) -> Interval:
    others = [x for x in graph.inputs_of(node)[1:] if not x or x.name != name]
    numbers = [scalar(x) if x else None for x in others]
    if node.op == "Clip" and node.inputs[0] == name:
        low, high = (*numbers, None, None)[:2]
        return -math.inf if low is None else low, math.inf if high is None else high
    if node.op == "Add" and node.inputs[0] == name and numbers and numbers[0] is not None:
        low, high = distinguished(graph, node.outputs[0])
        return low - numbers[0], high - numbers[0]
    gates = (graph.producer(x) for x in node.present_inputs if node.op == "Mul")
    if any(gate and gate.op == "Sigmoid" and gate.inputs == (name,) for gate in gates):
        return _LEAST_OF_SILU, math.inf
    return _RESPONSIVE.get(node.op, ANY)


@dataclass
class Channels:
    """For each place along a tensor's last axis, if that is fixed."""

    least: Array
    greatest: Array
    total: Array
    squares: Array
    rows: int

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.squares / self.rows - (self.total / self.rows) ** 2, 0))


def _observe(graph: Graph, samples: Iterable[Feeds], note: Callable[[str, Array], None]) -> None:
    interpreter = Interpreter(graph)
    for feeds in samples:
        for name, array in feeds.items():
            note(name, array)
        interpreter.run(feeds, visit=note)


def channel_statistics(
    graph: Graph, samples: Iterable[Feeds], names: Container[str]
) -> dict[str, Channels]:
    found: dict[str, Channels] = {}

    def note(name: str, array: Array) -> None:
        if name not in names or not array.size:
            return
        last = graph.value(name).shape[-1:]
        rows = array.reshape(-1, last[0] if last and isinstance(last[0], int) else 1)
        least, greatest = rows.min(0), rows.max(0)
        if not (np.isfinite(least).all() and np.isfinite(greatest).all()):
            node = graph.producer(name)
            where = node.describe() if node else repr(name)
            raise InputError(f"{where} gives NaN or infinity on these inputs, so it has no range")
        total, squares = rows.sum(0, np.float64), np.einsum("rc,rc->c", rows, rows).astype(float)
        if old := found.get(name):
            least, greatest = np.minimum(least, old.least), np.maximum(greatest, old.greatest)
            total, squares = total + old.total, squares + old.squares
        found[name] = Channels(
            least, greatest, total, squares, len(rows) + (old.rows if old else 0)
        )

    _observe(graph, samples, note)
    return found


@dataclass
class Histogram:
    low: float
    high: float
    counts: Array

    @property
    def centres(self) -> Array:
        return np.asarray(self.low + (np.arange(BINS) + 0.5) * (self.high - self.low) / BINS)


def histograms(
    graph: Graph,
    samples: Iterable[Feeds],
    spans: Mapping[str, Interval],
    floors: Mapping[str, Array],
) -> dict[str, Histogram]:
    """Within `spans`, to which numbers are clamped, as each channel is to its entry in `floors`.

    Exact zeros are left out, since every grid holds them.
    """
    found = {name: Histogram(*span, np.zeros(BINS)) for name, span in spans.items()}

    def note(name: str, array: Array) -> None:
        if not (into := found.get(name)) or into.low == into.high or not array.size:
            return
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        step = rows.size // _MAX_ELEMENTS | 1
        # Each channel's extremes count in any case, as often as they occur.
        for part, weight in (
            (rows[::step], step),
            (rows.max(0), step > 1),
            (rows.min(0), step > 1),
        ):
            part = np.clip(part, floors.get(name, into.low), into.high)
            places = (part[part != 0] - into.low) * (BINS / (into.high - into.low))
            into.counts += weight * np.bincount(
                places.astype(int).clip(0, BINS - 1), minlength=BINS
            )

    _observe(graph, samples, note)
    return found
