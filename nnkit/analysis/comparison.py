"""Comparing two sides on one input: their outputs for the verdict, and their layers for blame."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nnkit.analysis.alignment import Alignment, align
from nnkit.analysis.anatomy import Anatomy
from nnkit.analysis.branches import Branches
from nnkit.analysis.diagnosis import Doctor
from nnkit.analysis.dumps import DumpBackend
from nnkit.analysis.free_runs import Outputs, Stream, interface_remarks
from nnkit.analysis.inputs import Pairings, first_feeds, input_pairings, second_feeds
from nnkit.analysis.interface import Interface
from nnkit.analysis.judging import Judge, LayerVerdict
from nnkit.analysis.metrics import Tolerance
from nnkit.analysis.output_checks import FreeRun, OutputCheck, OutputChecker
from nnkit.analysis.outputs import is_numeric, pair_by_numbers
from nnkit.analysis.pairs import Overrides, Pair, checked_overrides
from nnkit.analysis.positional import align_by_position
from nnkit.analysis.steering import Run, Side, isolate
from nnkit.analysis.verdict import Finding, OutputEnd
from nnkit.backends import compile_graph
from nnkit.backends.feeds import checked_feeds, state_feeds
from nnkit.backends.witness import Witness
from nnkit.errors import InputError, NNKitError
from nnkit.ir import Array, Graph, nested_nodes

HOST_STEP = "a host step: NumPy ran it, not the device"
NOTHING_LINES_UP = Finding("equal", "nothing lines up")

Feeds = Mapping[str, Array]


class Unmatched(NamedTuple):
    """The layers of each model that were no part of any comparison."""

    first: list[str]
    second: list[str]


class SideRefused(Exception):
    """One side could not run an input. Who made the input up may try another."""

    def __init__(self, is_first: bool, refusal: NNKitError) -> None:
        self.is_first, self.refusal = is_first, refusal


@dataclass(frozen=True)
class Comparison:
    verdicts: list[LayerVerdict]
    unmatched: Unmatched
    is_telling: bool = False
    """Whether any compared tensor held more than one number."""
    findings: list[Finding] = field(default_factory=list)
    ends: Mapping[str, OutputEnd] = field(default_factory=dict)
    outputs: Sequence[OutputCheck] = ()
    feeds: tuple[Feeds, Feeds] = ({}, {})
    has_nans: bool = False

    @property
    def compared_count(self) -> int:
        return sum(verdict.status != "not compared" for verdict in self.verdicts)

    @property
    def culprit_count(self) -> int:
        return sum(verdict.status == "culprit" for verdict in self.verdicts)


class Comparer:
    """Compares two sides on one input after another. With state, those are a stream."""

    def __init__(
        self,
        first: Side,
        second: Side,
        tolerance: Tolerance,
        pairs: Overrides | None,
        is_noise: bool,
    ) -> None:
        self.sides, self._tolerance, self._is_noise = (first, second), tolerance, is_noise
        self._first = Anatomy(first.graph)
        self.is_one = second.graph is first.graph and not pairs
        self._second = self._first if self.is_one else Anatomy(second.graph)
        self.graphs = self._first, self._second
        overrides = checked_overrides(*self.graphs, pairs or {})
        self.interface = Interface(*self.graphs, overrides, (first.aliases, second.aliases))
        self._doctor = Doctor(*self.graphs, tolerance)
        self._checker = OutputChecker(self.sides, self.graphs, tolerance)
        self._outputs = Outputs(self.interface, self._checker)
        self._streams = Stream(first), Stream(second)
        self.branches = Branches(self._first)
        self.carries_state = bool(first.graph.variables or second.graph.variables) and not (
            _exposes_state(first.graph, second.graph) or _exposes_state(second.graph, first.graph)
        )
        self._has_culprit = False
        # Once an input has shown which ends stand for each other, that holds for all others.
        self._paired_inputs: list[object] | None = None
        self._paired_outputs = self.interface.outputs

    def reset(self) -> None:
        """Start another stream."""
        for stream in self._streams:
            stream.reset()

    def dumped_inputs(self) -> dict[str, Array]:
        """The first side's inputs, from whichever side is a dump."""
        first, second = (side.backend for side in self.sides)
        if isinstance(first, DumpBackend):
            return first.inputs()
        assert isinstance(second, DumpBackend)
        return first_feeds(self.interface, second.inputs())

    def compare(self, feeds: Feeds) -> Comparison:
        first, second = self.sides
        pairings = self._pairings(feeds)
        if not self.carries_state:
            self.reset()
        states = self._states_for_layers()
        opaque = any(n.op == "Opaque" for side in self.sides for n in nested_nodes(side.graph))
        wanted = [*self._first.layer_of, *self.branches.conditions]
        try:
            ours = None if opaque else Run.of(first, {**feeds, **states[0]}, wanted)
            our_outputs = self._streams[0].run(feeds, ours)
        except NNKitError as refusal:
            raise SideRefused(True, refusal) from None
        alignment, obstacle = self._align(ours, pairings, states[1])
        inputs = alignment.inputs
        fed = self._second_feeds(inputs, ours.tensors if ours else feeds)
        try:
            theirs = Run.of(second, fed | states[1], alignment.pairs) if alignment.pairs else None
            their_outputs = self._streams[1].run(fed, theirs)
        except NNKitError as refusal:
            raise SideRefused(False, refusal) from None

        found = self._layers(ours, theirs, alignment) if ours and theirs else self.no_layers()
        is_decided = bool(found.culprit_count)
        paired = alignment.outputs or pair_by_numbers(
            self.interface, self._paired_outputs, our_outputs, their_outputs
        )
        given = {**feeds, **states[0]}, fed | states[1]
        known = [run.results if run and run.side.is_numpy else None for run in (ours, theirs)]
        self._checker.start(*map(FreeRun, given, known))
        ends, checks = self._outputs.compare(paired, our_outputs, their_outputs, is_decided)
        ends |= self._unpaired(ends, alignment)
        differ = any(x.closeness.result == "different" for x in checks) or len(checks) < len(paired)
        if ours and (is_decided or differ) and not (self.is_one or self.interface.overrides):
            other = self._by_position(ours, given[1], inputs, paired, checks)
            is_simpler = 0 < other.culprit_count <= (found.culprit_count or math.inf)
            if is_simpler and 2 * other.compared_count >= found.compared_count:
                found, obstacle = other, []
        self._has_culprit |= bool(found.culprit_count)

        arrays = [our_outputs[name] for name in paired if name in our_outputs]
        is_telling = found.is_telling or any(map(_is_telling, arrays))
        if is_telling and all(map(_is_telling, arrays)):
            self._paired_inputs, self._paired_outputs = _key(inputs), dict(paired)
        findings = [Finding("different", misfit) for misfit in pairings.misfits]
        findings += [*found.findings, *obstacle]
        findings += interface_remarks(
            self.interface, inputs, {name: x.shape for name, x in fed.items()}, ends
        )
        for run, plain in (ours, our_outputs), (theirs, their_outputs):
            findings += _changed_by_looking(run, plain, checks) if run else ()
        for side, arguments in zip(self.sides, (feeds, fed), strict=True):
            if isinstance(side.backend, Witness):
                findings += (Finding("equal", x) for x in side.backend.caveats(arguments))
        has_nans = any(is_numeric(x) and np.isnan(x).any() for x in arrays)
        return Comparison(
            found.verdicts, found.unmatched, is_telling, findings, ends, checks, given, has_nans
        )

    def unexercised(self, count: int) -> Iterator[str]:
        """What `count` inputs have not tried."""
        yield from self.branches.untaken()
        has_state = any(side.graph.variables for side in self.sides)
        if has_state and (count == 1 or not self.carries_state):
            yield "state was never carried to a second step"

    def no_layers(self) -> Comparison:
        verdicts = [
            LayerVerdict(x.name, x, "not compared", "no counterpart") for x in self._first.layers
        ]
        names = ([layer.name for layer in side.layers] for side in self.graphs)
        return Comparison(verdicts, Unmatched(*names))

    def _pairings(self, feeds: Feeds) -> Pairings:
        if self.is_one:
            return Pairings([list(Alignment.of_one_graph(self._first).inputs)], [])
        pairings = input_pairings(self.interface, {name: x.shape for name, x in feeds.items()})
        kept = [pairs for pairs in pairings.choices if _key(pairs) == self._paired_inputs]
        return pairings._replace(choices=kept or pairings.choices)

    def _states_for_layers(self) -> tuple[Feeds, dict[str, Array]]:
        """Layers are judged on equal inputs, so on state only as long as both sides agree on it."""
        first, second = (side.graph for side in self.sides)
        if all(side.is_steerable for side in self.sides):
            ours, theirs = (stream.state for stream in self._streams)
            kinds = [
                {x: graph.value(x).type for x in ours if x in graph} for graph in (first, second)
            ]
            if ours.keys() == theirs.keys() and kinds[0] == kinds[1]:
                is_shared = all(np.array_equal(ours[x], theirs[x]) for x in ours)
                return ours, theirs if is_shared else dict(ours)
            if not (self._has_culprit or any(side.grids.any_quantized for side in self.graphs)):
                return ours, theirs
        return state_feeds(first, {}), state_feeds(second, {})

    def _second_feeds(self, inputs: Sequence[Pair], tensors: Feeds) -> dict[str, Array]:
        for name in {pair.first.name for pair in inputs} - tensors.keys():
            raise InputError(f"{self.sides[0].description} does not show the tensor {name!r}")
        return checked_feeds(self._second.graph, second_feeds(inputs, tensors))

    def _align(
        self, run: Run | None, pairings: Pairings, state: Feeds
    ) -> tuple[Alignment, list[Finding]]:
        """With the pairing of inputs under which most lines up. Lining up is NumPy's work."""
        nothing = Alignment(pairings.choices[0], {}, {})
        if run is None:
            return nothing, [Finding("equal", "only the outputs were compared: a layer is opaque")]
        if self.is_one:
            self.branches.note_taken(run.tensors)
            return Alignment.of_one_graph(self._first), []
        best: Alignment | None = None
        refusals = []
        for inputs in pairings.choices:
            try:
                if not run.side.is_numpy:
                    numpy = Side(run.side.graph, compile_graph(run.side.graph, "numpy"))
                    wanted = [*self._first.layer_of, *self.branches.conditions]
                    run = Run.of(numpy, run.feeds, wanted)
                self.branches.note_taken(run.tensors)
                feeds = self._second_feeds(inputs, run.tensors) | dict(state)
                found = align(self.interface, run.tensors, feeds, inputs, self._paired_outputs)
            except NNKitError as refusal:  # named dims admit layouts that the layers do not
                refusals.append(refusal)
                continue
            if best is None or found.disagreement < best.disagreement - 0.1:
                best = found
            if best.disagreement < 0.1:
                break
        if best is None:
            return nothing, [Finding("equal", f"only the outputs were compared: {refusals[0]}")]
        return best, [] if best.pairs or best.outputs else [NOTHING_LINES_UP]

    def _layers(self, ours: Run, theirs: Run, alignment: Alignment) -> Comparison:
        try:
            isolation = isolate(ours, theirs, alignment)
        except NNKitError as refusal:
            remark = Finding("equal", f"only the outputs were compared: {refusal}")
            return replace(self.no_layers(), findings=[remark])
        judge = Judge(
            self._doctor, (ours, theirs), alignment.inputs, isolation, self.branches, self._is_noise
        )
        on_host = {name for side in self.sides for name in side.backend.host_layers()}
        verdicts = [
            replace(v, note=HOST_STEP)
            if v.layer.nodes[0].layer_name in on_host and not v.note
            else v
            for v in judge.verdicts()
        ]
        unmatched = Unmatched(
            [v.name for v in verdicts if v.note == "no counterpart"],
            [
                layer.name
                for layer in self._second.layers
                if layer.outputs[0].name in self._second.live
                and judge.covered.isdisjoint(node.id for node in layer.nodes)
            ],
        )
        is_telling = any(
            _is_telling(reading.first)
            for reading in isolation.readings
            if reading.pair.first.name in self._first.live or not ours.feeds
        )
        findings = [Finding("different", text) for text in judge.wrong_input_grids()]
        return Comparison(verdicts, unmatched, is_telling, findings)

    def _by_position(
        self,
        ours: Run,
        feeds: Feeds,
        inputs: Sequence[Pair],
        paired: Mapping[str, str],
        checks: Sequence[OutputCheck],
    ) -> Comparison:
        """A second opinion on which layers are to blame. The one that blames fewer holds."""
        layouts = {check.pair.first.name: check.pair.layout for check in checks}
        outputs = [
            Pair(self._first.value(name), self._second.value(other), layouts.get(name))
            for name, other in paired.items()
        ]
        if (alignment := align_by_position(*self.graphs, inputs, outputs)) is None:
            return self.no_layers()
        return self._layers(ours, Run.of(self.sides[1], feeds, alignment.pairs), alignment)

    def _unpaired(
        self, ends: Mapping[str, OutputEnd], alignment: Alignment
    ) -> Iterator[tuple[str, OutputEnd]]:
        """The outputs that the second model has only as inner tensors."""
        for other, pairs in alignment.pairs.items():
            for name in (pair.first.name for pair in pairs):
                if name in ends and ends[name].counterpart is None:
                    there = self._second.public_names[other]
                    text = (
                        f"the output {name!r} is {there!r} in the second model, "
                        "which goes on from it"
                    )
                    yield name, OutputEnd(obstacle=Finding("inconclusive", text))


def _key(inputs: Sequence[Pair]) -> list[object]:
    return [(x.first.name, x.second.name, x.layout and x.layout.turns) for x in inputs]


def _exposes_state(graph: Graph, export: Graph) -> bool:
    """Whether `export` returns the variables of `graph`, and leaves it to its caller to keep them."""
    written = {variable.written for variable in graph.variables if variable.written}
    return bool(written) and not export.variables and written <= set(export.outputs)


def _changed_by_looking(run: Run, plain: Feeds, checks: Sequence[OutputCheck]) -> Iterator[Finding]:
    """Why outputs may differ although every layer agrees."""
    if run.side.graph.variables or run.side.is_unchanged_by_looking:
        return
    for check in (check for check in checks if check.closeness.result != "equal"):
        for name in {value.name for value in check.pair.ends} & plain.keys() & run.results.keys():
            x, y = (np.asarray(results[name], complex) for results in (plain, run.results))
            if x.shape != y.shape or np.linalg.norm(x - y) > 1e-3 * np.linalg.norm(y):
                text = f"{run.side.description} gives other outputs when it keeps its inner tensors"
                yield Finding("equal", text)


def _is_telling(array: Array) -> bool:
    """A lone number counts too, unless it is zero."""
    if not is_numeric(array):
        return True
    finite = array[np.isfinite(array)]
    return bool(finite.any() if array.size == 1 else (finite != finite[:1]).any())
