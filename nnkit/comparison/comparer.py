"""Comparing two sides on one input: their outputs for the verdict, and their layers for blame."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nnkit.comparison.align.alignment import Alignment
from nnkit.comparison.align.dumps import DumpBackend
from nnkit.comparison.align.inputs import Pairings, first_feeds, input_pairings
from nnkit.comparison.align.interface import Interface
from nnkit.comparison.align.outputs import is_informative, is_numeric, pair_by_numbers
from nnkit.comparison.align.pairs import Overrides, Pair, Reading, checked_overrides
from nnkit.comparison.blame import measure
from nnkit.comparison.free_runs import Outputs, Stream, interface_remarks, runtime_remarks
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.isolation import Run, Side, SideRun
from nnkit.comparison.layerwise import Feeds, LayerComparer, Layers
from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.output_checks import OutputCheck, OutputChecker
from nnkit.comparison.screening import Screen
from nnkit.comparison.tolerances import FLOAT_RTOL
from nnkit.comparison.verdict import Finding, OutputEnd
from nnkit.data.feeds import state_feeds
from nnkit.errors import NNKitError
from nnkit.ir import Array
from nnkit.rewrite import with_input_shapes

_SAME_NUMBERS = 0.01
_MAX_SCREENS = 256
STEPS = 5
"""Of one input: the first run, the alignment, the second run, the layers and the outputs."""


class SideRefused(Exception):
    """One side could not run an input. If the input was generated, another may be tried."""

    def __init__(self, is_first: bool, refusal: NNKitError) -> None:
        self.is_first, self.refusal = is_first, refusal


@dataclass(frozen=True)
class Comparison:
    layers: Layers
    is_informative: bool = False
    """Whether any compared tensor held more than one number."""
    findings: Sequence[Finding] = ()
    ends: Mapping[str, OutputEnd] = field(default_factory=dict)
    outputs: Sequence[OutputCheck] = ()
    feeds: tuple[Feeds, Feeds] = ({}, {})
    """What each side was given, state included."""
    has_nans: bool = False
    flat: Mapping[str, str] = field(default_factory=dict)
    """The outputs that showed nothing, and what they were."""
    inputs: Sequence[Pair] = ()
    in_full: Callable[[], Comparison] | None = None
    """Gives the same with the layers' verdicts, if they were only screened."""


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
        self.sides = first, second
        self.is_one = second.graph is first.graph and not pairs
        ours = GraphIndex(first.graph)
        self.graphs = ours, ours if self.is_one else GraphIndex(second.graph)
        overrides = checked_overrides(*self.graphs, pairs or {})
        self.interface = Interface(*self.graphs, overrides, (first.aliases, second.aliases))
        self.layers = LayerComparer(self.sides, self.interface, tolerance, is_noise)
        self._checker = OutputChecker(self.sides, self.graphs, tolerance)
        self._outputs = Outputs(self.interface, self._checker)
        self._streams = Stream(first, second.graph), Stream(second, first.graph)
        self.carries_state = any(side.graph.variables for side in self.sides) and all(
            stream.carries_state for stream in self._streams
        )
        self.interface.ignored.update(x.written for x in self._streams[0].exposed if x.written)
        self._is_noise, self._tolerance = is_noise, tolerance
        self._screens: dict[object, Screen] = {}
        self._has_culprit = False
        self.max_bytes = math.inf
        """If the first model's tensors are larger, layers that agree are compared in a stream."""
        self.step_done: Callable[[], object] = lambda: None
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

    def unexercised(self, count: int) -> Iterator[str]:
        """What `count` inputs have not tried."""
        yield from self.layers.branches.untaken()
        has_state = any(side.graph.variables for side in self.sides)
        if has_state and (count == 1 or not self.carries_state):
            yield "state was never carried to a second step"

    def compare(self, feeds: Feeds) -> Comparison:
        pairings = self._pairings(feeds)
        if self._is_too_large(feeds) and (found := self._streamed(feeds, pairings)):
            return found
        if not self.carries_state:
            self.reset()
        states = self._states_for_layers()
        ours, shapes = self._run_first(feeds, states[0]), tuple(x.shape for x in feeds.values())
        self.step_done()
        screen = self._screens.get(shapes)
        if screen and ours.observed and screen.still_fits(ours.observed.tensors):
            return self._screened(ours, screen, pairings)
        # The second side's inputs follow from the alignment, which needs the first side's run.
        alignment, obstacle = self.layers.align(
            ours.observed, pairings.choices, states[1], self._paired_outputs
        )
        self.step_done()
        theirs = self._run_second(ours, alignment, states[1])
        self.step_done()
        if not (ours.observed and theirs.observed):
            return self._with_outputs(self.layers.none(obstacle), ours, theirs, alignment, pairings)
        layers = self.layers.blame(ours.observed, theirs.observed, alignment)
        found = self._with_outputs(layers, ours, theirs, alignment, pairings)
        has_state = any(side.graph.variables for side in self.sides)
        is_settled = self._paired_inputs == _key(alignment.inputs)
        if is_settled and _blames_alike(found, layers) and not (self._is_noise or has_state):
            # A float side is the cheaper to run again, and takes the other's tensors as they are.
            a, b = (side.quant_params.any_quantized for side in self.graphs)
            second_leads = b and not a and self.sides[0].backend.can_inject
            screen = Screen(self.layers, ours.observed, self._tolerance, second_leads)
            screen.accept(alignment, layers)
            self._screens[shapes] = screen
            if len(self._screens) > _MAX_SCREENS:
                del self._screens[next(iter(self._screens))]
        return found

    def _screened(self, ours: SideRun, screen: Screen, pairings: Pairings) -> Comparison:
        """As an earlier input was aligned, and in full only if the screen calls for it."""
        alignment = screen.alignment
        theirs = self._run_second(ours, alignment, {})
        assert ours.observed and theirs.observed
        in_full = partial(self._in_full, ours, theirs, alignment, screen, pairings)
        if (layers := screen.passed(ours.observed, theirs.observed)) is None:
            return in_full()
        found = self._with_outputs(layers, ours, theirs, alignment, pairings)
        return found if found.layers.screened is None else replace(found, in_full=in_full)

    def _in_full(
        self, ours: SideRun, theirs: SideRun, earlier: Alignment, screen: Screen, pairings: Pairings
    ) -> Comparison:
        """No layer is newly blamed on the strength of another input's alignment."""
        first, second = ours.observed, theirs.observed
        assert first and second
        alignment, layers = earlier, self.layers.blame(first, second, earlier)
        if not screen.culprits.issuperset(layers.culprits):
            own, _ = self.layers.align(first, [earlier.inputs], {}, self._paired_outputs)
            if own.pairs:
                alignment = own.confirmed_by(earlier)
                if not alignment.pairs.keys() <= earlier.pairs.keys():
                    with _running(is_first=False):
                        second = Run.of(self.sides[1], theirs.feeds, alignment.pairs)
                layers = self.layers.blame(first, second, alignment)
        found = self._with_outputs(layers, ours, theirs, alignment, pairings)
        if _blames_alike(found, layers):
            screen.accept(alignment, layers)
        return found

    def _is_too_large(self, feeds: Feeds) -> bool:
        if math.isinf(self.max_bytes):
            return False
        try:
            graph = with_input_shapes(self.sides[0].graph, {k: x.shape for k, x in feeds.items()})
        except NNKitError:
            return False
        return sum(graph.value(x).type.nbytes or 0 for x in self.graphs[0].live) > self.max_bytes

    def _streamed(self, feeds: Feeds, pairings: Pairings) -> Comparison | None:
        """None unless all is equal to float32's tolerance, which needs no runtime's layers."""
        if any(
            side.graph.variables or side.backend.stores_float16 or index.quant_params.any_quantized
            for side, index in zip(self.sides, self.graphs, strict=True)
        ):
            return None
        pairs = pairings.choices[0]
        if (layers := self.layers.streamed(feeds, pairs)) is None:
            return None
        inputs = self.layers.second_feeds(pairs, feeds)
        with _running(is_first=True):
            ours = SideRun(feeds, feeds, None, self._streams[0].run(feeds, None))
        with _running(is_first=False):
            theirs = SideRun(inputs, inputs, None, self._streams[1].run(inputs, None))
        paired = self._paired_inputs, self._paired_outputs
        found = self._with_outputs(layers, ours, theirs, Alignment(pairs, {}, {}), pairings)
        if not any(end.obstacle for end in found.ends.values()) and all(
            x.measure == "float32" and x.closeness.result == "equal" for x in found.outputs
        ):
            return found
        self._paired_inputs, self._paired_outputs = paired
        return None

    def _with_outputs(
        self,
        layers: Layers,
        ours: SideRun,
        theirs: SideRun,
        alignment: Alignment,
        pairings: Pairings,
    ) -> Comparison:
        self.step_done()
        settled = {**self._paired_outputs, **alignment.outputs}
        most = _SAME_NUMBERS if alignment.pairs else math.inf
        paired = pair_by_numbers(self.interface, settled, ours.outputs, theirs.outputs, most)
        self._checker.start(ours, theirs)
        is_decided = bool(layers.culprit_count)
        ends, checks = self._outputs.compare(paired, ours.outputs, theirs.outputs, is_decided)
        ends |= self._inner_counterparts(ends, alignment)
        if ours.observed:
            layers = self._blamed_again(layers, ours.observed, theirs, alignment, paired, checks)
        if not layers.compared_count and any(x.backend.may_hide_layers for x in self.sides):
            ends |= self._unexplained_drifts(ends, checks)
        self._has_culprit |= bool(layers.culprit_count)
        self.step_done()

        arrays = {name: ours.outputs[name] for name in paired if name in ours.outputs}
        flat = {name: _flatness(x) for name, x in arrays.items() if not is_informative(x)}
        if arrays and not flat:
            self._paired_inputs, self._paired_outputs = _key(alignment.inputs), dict(paired)
        findings = [
            *(Finding("different", misfit) for misfit in pairings.misfits),
            *layers.findings,
            *interface_remarks(self.interface, alignment.inputs, theirs.inputs, ends),
            *runtime_remarks(self.sides[0], ours, checks),
            *runtime_remarks(self.sides[1], theirs, checks, not self._is_noise),
        ]
        has_nans = any(is_numeric(x) and np.isnan(x).any() for x in arrays.values())
        informs = layers.is_informative or len(flat) < len(arrays)
        given = ours.feeds, theirs.feeds
        return Comparison(
            layers, informs, findings, ends, checks, given, has_nans, flat, alignment.inputs
        )

    def _run_first(self, feeds: Feeds, state: Feeds) -> SideRun:
        with _running(is_first=True):
            given = {**feeds, **state}
            run = self.layers.observe(given)
            return SideRun(feeds, given, run, self._streams[0].run(feeds, run))

    def _run_second(self, ours: SideRun, alignment: Alignment, state: Feeds) -> SideRun:
        tensors = ours.observed.tensors if ours.observed else ours.inputs
        inputs = self.layers.second_feeds(alignment.inputs, tensors)
        with _running(is_first=False):
            given = {**inputs, **state}
            run = Run.of(self.sides[1], given, alignment.pairs) if alignment.pairs else None
            return SideRun(inputs, given, run, self._streams[1].run(inputs, run))

    def _blamed_again(
        self,
        layers: Layers,
        ours: Run,
        theirs: SideRun,
        alignment: Alignment,
        paired: Mapping[str, str],
        checks: Sequence[OutputCheck],
    ) -> Layers:
        """`layers`, or what an alignment by position finds if the sides seem to differ."""
        if layers.screened is not None and layers.culprit_count:
            return layers  # their alignment has stood this test
        differ = len(checks) < len(paired) or any(x.closeness.result == "different" for x in checks)
        differ |= bool(layers.culprit_count)
        # By value, a float may line up with its rounded self, under too wide a tolerance.
        drifts = any(x.measure == "drift" for x in checks) and self.layers.other_ops <= 1
        if not (differ or drifts):
            return layers
        layouts = {check.pair.first.name: check.pair.layout for check in checks}
        first, second = self.graphs
        outputs = [Pair(first.value(x), second.value(y), layouts.get(x)) for x, y in paired.items()]
        other = self.layers.second_opinion(layers, ours, theirs.feeds, alignment.inputs, outputs)
        # Layers that are only stored in another order would give several culprits.
        return other if differ or other.culprit_count == 1 else layers

    def _unexplained_drifts(
        self, ends: Mapping[str, OutputEnd], checks: Sequence[OutputCheck]
    ) -> Iterator[tuple[str, OutputEnd]]:
        """Without layers to compare, rounding over many steps cannot be told from a small fault."""
        for check in checks:
            name, error = check.pair.first.name, check.closeness.error
            drifts = (
                check.measure == "drift" and error > FLOAT_RTOL and self._tolerance.rtol is None
            )
            if drifts and check.closeness.result == "equal" and not ends[name].obstacle:
                text = (
                    f"the output {name!r} is off by {error:.2%} of its spread, which only inner "
                    "tensors could tell from a fault (to allow it, set steps or rtol)"
                )
                yield name, ends[name]._replace(obstacle=Finding("inconclusive", text))

    def may_differ(self, feeds: Feeds, earlier: Comparison) -> bool:
        """A quick look at the outputs alone, paired as in an `earlier` comparison."""
        try:
            ours = self.sides[0].backend.run(feeds)
            theirs = self.sides[1].backend.run(self.layers.second_feeds(earlier.inputs, feeds))
        except NNKitError:
            return False
        readings = (
            Reading(x.pair, ours[x.pair.first.name], theirs[x.pair.second.name])
            for x in earlier.outputs
        )
        errors = (measure(x) for x in readings if x.fits)
        return any(error.largest > FLOAT_RTOL * error.peak + Tolerance.atol for error in errors)

    def _pairings(self, feeds: Feeds) -> Pairings:
        if self.is_one:
            return Pairings([list(Alignment.of_one_graph(self.graphs[0]).inputs)], [])
        pairings = input_pairings(self.interface, {name: x.shape for name, x in feeds.items()})
        kept = [pairs for pairs in pairings.choices if _key(pairs) == self._paired_inputs]
        return pairings._replace(choices=kept or pairings.choices)

    def _states_for_layers(self) -> tuple[Feeds, Feeds]:
        """Layers need equal inputs, so they get the state only while both sides agree on it."""
        first, second = (side.graph for side in self.sides)
        if all(x.backend.can_inject for x in self.sides) and not any(
            x.exposed for x in self._streams
        ):
            ours, theirs = (stream.state for stream in self._streams)
            if ours.keys() == theirs.keys() and all(
                first.value(x).type == second.value(x).type for x in ours
            ):
                # A stream reuses the observed run only if that had its own arrays.
                agree = all(np.array_equal(ours[x], theirs[x]) for x in ours)
                return ours, (theirs if agree else ours)
            if not (
                self._has_culprit or any(side.quant_params.any_quantized for side in self.graphs)
            ):
                return ours, theirs
        return state_feeds(first, {}), state_feeds(second, {})

    def _inner_counterparts(
        self, ends: Mapping[str, OutputEnd], alignment: Alignment
    ) -> Iterator[tuple[str, OutputEnd]]:
        """The outputs that the second model has only as inner tensors."""
        for other, pairs in alignment.pairs.items():
            for name in (pair.first.name for pair in pairs):
                if name in ends and ends[name].counterpart is None:
                    there = self.graphs[1].public_names[other]
                    text = (
                        f"the output {name!r} is {there!r} in the second model, "
                        "which goes on from it"
                    )
                    yield name, OutputEnd(obstacle=Finding("inconclusive", text))


@contextmanager
def _running(is_first: bool) -> Iterator[None]:
    try:
        yield
    except NNKitError as refusal:
        raise SideRefused(is_first, refusal) from None


def _blames_alike(found: Comparison, layers: Layers) -> bool:
    """Whether `layers` have been compared, and no other alignment has overruled them."""
    return bool(layers.compared_count) and found.layers.culprits == layers.culprits


def _flatness(array: Array) -> str:
    return "empty" if not array.size else "NaN" if np.isnan(array).all() else "constant"


def _key(inputs: Sequence[Pair]) -> list[object]:
    return [(x.first.name, x.second.name, x.layout and x.layout.turns) for x in inputs]
