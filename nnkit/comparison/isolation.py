"""Running two sides so that each layer of one gets the very inputs that the other's got.

One side leads, and its tensors are injected into the other's run. The first side leads unless the
second is an external runtime or a dump, which takes no injected tensors.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nnkit.backends.base import GraphBackend
from nnkit.comparison.align.alignment import Alignment
from nnkit.comparison.align.pairs import Pair, Reading, cast
from nnkit.comparison.metrics import gaps
from nnkit.ir import Aliases, Array, Graph, Ints, Value
from nnkit.ops import OPS, Interpreter, Visitor


class Side(NamedTuple):
    graph: Graph
    backend: GraphBackend
    aliases: Aliases | None = None
    """The names that its signature gives its inputs and outputs."""
    label: str = ""
    """Its model's, if that has been edited."""

    @property
    def description(self) -> str:
        return f"{self.label or self.graph.name} on {self.backend.description}"

    @property
    def suffix(self) -> str:
        """The format that its runtime reads, or else the one that its model came in."""
        is_tflite = self.graph.name.lower().endswith((".tflite", ".circle"))
        return self.backend.suffix or (".tflite" if is_tflite else ".onnx")


@dataclass(frozen=True)
class Run:
    """One side's free run."""

    side: Side
    feeds: Mapping[str, Array]
    tensors: Mapping[str, Array]
    """Its inputs, and those of the wanted values that it has shown."""
    results: Mapping[str, Array]
    """Its outputs, state included."""
    shows_layers: bool

    @classmethod
    def of(cls, side: Side, feeds: Mapping[str, Array], wanted: Iterable[str]) -> Run:
        names, tensors, shown = set(wanted), dict(feeds), set()

        def keep(name: str, array: Array) -> None:
            shown.add(name)
            if name in names:
                tensors[name] = array

        results = side.backend.run(feeds, visit=keep)
        outputs = {v.name: results[v.name] for v in side.graph.own_outputs if v.name in results}
        stored = {x: data for x in names if (data := side.graph.value(x).data) is not None}
        shows_layers = bool(shown) or not side.graph.nodes
        return cls(side, feeds, stored | outputs | tensors, results, shows_layers)

    def injected(self, feeds: Mapping[str, Array], visit: Visitor) -> None:
        """Run again, and continue from each array that `visit` returns."""
        for name in self.tensors:  # what a pass has folded is computed by no kernel
            if (data := self.side.graph.value(name).data) is not None:
                visit(name, data)
        if self.side.backend.can_inject:
            self.side.backend.run(feeds, visit=visit)
        else:
            self._emulated(feeds, visit)

    def _emulated(self, feeds: Mapping[str, Array], visit: Visitor) -> None:
        """Move each recorded tensor by as much as the other inputs move NumPy's result."""
        numpy, base = Interpreter(self.side.graph), {}

        def replay(name: str, array: Array) -> Array | None:
            base[name] = array
            recorded = self.tensors.get(name)
            return recorded if recorded is not None and recorded.shape == array.shape else None

        def shift(name: str, array: Array) -> Array | None:
            if name not in self.tensors:
                return None
            moved = shifted(self.tensors[name], base[name], array, self.side.graph.value(name))
            substitute = visit(name, moved)
            return moved if substitute is None else substitute

        numpy.run(self.feeds, visit=replay)
        numpy.run(feeds, visit=shift)


class SideRun(NamedTuple):
    """What one side made of one input."""

    inputs: Mapping[str, Array]
    feeds: Mapping[str, Array]
    """The inputs, and the state with which the layers are compared."""
    observed: Run | None
    outputs: Mapping[str, Array]
    """Those of the plain run, on which the verdict rests."""

    @property
    def reference_outputs(self) -> Mapping[str, Array] | None:
        """NumPy's, if they are known already."""
        run = self.observed
        return run.results if run and run.side.backend.is_reference else None


def free_reading(pair: Pair, runs: tuple[Run, Run]) -> Reading | None:
    first, second = runs[0].tensors.get(pair.first.name), runs[1].tensors.get(pair.second.name)
    if first is None or second is None or not pair.fits(first, second):
        return None
    return Reading(pair, first, second)


def shifted(recorded: Array, before: Array, after: Array, value: Value) -> Array:
    """`recorded`, moved by as much as `after` differs from `before`."""
    if not recorded.shape == before.shape == after.shape:
        return recorded
    if value.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            residue = np.where(np.isfinite(before), recorded - before, 0)
        return cast(after + residue, value)
    if value.dtype.kind in "iu" and value.dtype.itemsize <= 2:
        limits = np.iinfo(value.dtype)
        return cast(np.clip(after.astype(int) + recorded - before, limits.min, limits.max), value)
    return np.where(recorded == before, after, recorded)


@dataclass
class Isolation:
    readings: list[Reading] = field(default_factory=list)
    given: tuple[dict[str, Array], dict[str, Array]] = field(default_factory=lambda: ({}, {}))
    """For each side, the tensors that its layers were given."""


class _Direction(NamedTuple):
    """A pair as the leader and the follower see it."""

    is_forward: bool

    def ends(self, pair: Pair) -> tuple[Value, Value]:
        return pair.ends if self.is_forward else (pair.second, pair.first)

    def reading(self, pair: Pair, led: Array, followed: Array) -> Reading:
        return Reading(pair, led, followed) if self.is_forward else Reading(pair, followed, led)

    def handed_over(self, pair: Pair, array: Array, shape: Ints) -> Array:
        if self.is_forward:
            return pair.as_second(array, shape)
        return cast(pair.as_first(array), pair.first)

    def rounded(self, pair: Pair, array: Array) -> Array | None:
        """The leader's tensor as coarse as the follower holds it, if that is coarser."""
        ours, theirs = (value.quant for value in self.ends(pair))
        if theirs is None or theirs.axis is not None:
            return None
        if ours and np.array_equal(ours.scale, theirs.scale):
            return None
        real = theirs.dequantize(theirs.quantize(ours.dequantize(array) if ours else array))
        rounded = ours.quantize(real) if ours else real.astype(array.dtype)
        return None if np.array_equal(rounded, array) else rounded


def isolate(first: Run, second: Run, alignment: Alignment, second_leads: bool = False) -> Isolation:
    direction = _Direction(second.side.backend.can_inject and not second_leads)
    leader, follower = (first, second) if direction.is_forward else (second, first)
    pairs = [pair for found in alignment.pairs.values() for pair in found]
    expected, leader_given = _on_rounded_inputs(leader, direction, [*alignment.inputs, *pairs])
    by_follower: dict[str, list[Pair]] = {}
    for pair in pairs:
        if direction.ends(pair)[0].name in expected:
            by_follower.setdefault(direction.ends(pair)[1].name, []).append(pair)
    is_rounded = expected is not leader.tensors
    readings, follower_given, met = [], dict(follower.feeds), set()

    def visit(name: str, array: Array) -> Array | None:
        for pair in by_follower.get(name, ()):
            lead = direction.ends(pair)[0].name
            # Once a value is overwritten, so are its copies; they must meet what overwrote it.
            is_copy = lead in met or name in follower_given
            reading = direction.reading(pair, (leader_given if is_copy else expected)[lead], array)
            node = leader.side.graph.producer(lead)
            is_moved = node and OPS[node.op].moves_data
            if (is_copy or is_moved) and is_rounded and reading.fits:
                # What overwrote it may have been rounded on the way, or not.
                unrounded = direction.reading(pair, leader.tensors[lead], array)
                rerun = direction.reading(pair, expected[lead], array)
                reading = min(reading, unrounded, rerun, key=_largest_gap)
            met.add(lead)
            readings.append(reading)
            if reading.fits:
                array = direction.handed_over(pair, leader_given[lead], array.shape)
            follower_given[name] = array
        return follower_given.get(name)

    if (
        alignment.isolated
        and not is_rounded
        and first.side.backend.is_reference
        and second.side.backend.is_reference
    ):
        for name, array in alignment.isolated.items():
            visit(name, array)
    else:
        follower.injected(follower.feeds, visit)
    given = (leader_given, follower_given)
    return Isolation(readings, given if direction.is_forward else given[::-1])


def _largest_gap(reading: Reading) -> float:
    return float(gaps(*reading.reals()).max(initial=0)) if reading.fits else np.inf


def _on_rounded_inputs(
    leader: Run, direction: _Direction, pairs: Sequence[Pair]
) -> tuple[Mapping[str, Array], dict[str, Array]]:
    """The leader's results, and their inputs, with each input rounded as the follower gets it."""
    given = dict(leader.tensors)
    for pair in pairs:
        name = direction.ends(pair)[0].name
        if name in given and (rounded := direction.rounded(pair, given[name])) is not None:
            given[name] = rounded
    if all(given[name] is array for name, array in leader.tensors.items()):
        return leader.tensors, given
    results = dict(leader.tensors)
    cuts = {direction.ends(pair)[0].name for pair in pairs}

    def visit(name: str, array: Array) -> Array | None:
        if name not in cuts or name not in given:
            return None
        results[name] = array
        return given[name]

    leader.injected({name: given[name] for name in leader.feeds}, visit)
    return results, given
