"""Comparing two sides layer by layer on one input: alignment, isolation and blame."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkit.backends import compile_graph
from nnkit.comparison.align.alignment import Alignment, align
from nnkit.comparison.align.inputs import second_feeds
from nnkit.comparison.align.interface import Interface
from nnkit.comparison.align.lockstep import TooLarge
from nnkit.comparison.align.outputs import is_informative
from nnkit.comparison.align.pairs import Pair, Reading
from nnkit.comparison.align.positional import align_by_position
from nnkit.comparison.blame import Blame, LayerVerdict
from nnkit.comparison.diagnose.branches import Branches
from nnkit.comparison.diagnose.diagnosis import Diagnosis
from nnkit.comparison.isolation import Isolation, Run, Side, isolate
from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.streaming import StreamedBlame
from nnkit.comparison.verdict import Finding
from nnkit.data.feeds import checked_feeds
from nnkit.errors import InputError, NNKitError
from nnkit.ir import Array, Layer, nested_nodes

HOST_STEP = "a host step: NumPy ran it, not the device"
NOTHING_LINES_UP = Finding("equal", "nothing lines up")
STREAMED = Finding("equal", "the layers were compared on NumPy, to save memory")

Feeds = Mapping[str, Array]


class Unmatched(NamedTuple):
    """The layers of each model that were no part of any comparison."""

    first: list[str]
    second: list[str]


class Screened(NamedTuple):
    """A layer's relative errors, on an input on which it needed no verdict."""

    isolated: float
    noise: float
    accumulated: float
    free: Reading | None


class Layers(NamedTuple):
    verdicts: list[LayerVerdict]
    unmatched: Unmatched
    is_informative: bool = False
    """Whether any compared tensor held more than one number."""
    findings: Sequence[Finding] = ()
    by_reading: Sequence[LayerVerdict] = ()
    screened: Mapping[int, Screened] | None = None
    """By row, in place of those verdicts' errors."""

    @property
    def compared_count(self) -> int:
        return sum(verdict.status != "not compared" for verdict in self.verdicts)

    @property
    def culprits(self) -> list[str]:
        return [verdict.name for verdict in self.verdicts if verdict.status == "culprit"]

    @property
    def culprit_count(self) -> int:
        return len(self.culprits)


class LayerComparer:
    def __init__(
        self, sides: tuple[Side, Side], interface: Interface, tolerance: Tolerance, is_noise: bool
    ) -> None:
        self._sides, self._interface, self._is_noise = sides, interface, is_noise
        self._first, self._second = interface.first, interface.second
        self._diagnosis = Diagnosis(self._first, self._second, tolerance)
        self._is_too_large = False
        self.branches = Branches(self._first)
        self._is_opaque = any(x.op == "Opaque" for side in sides for x in nested_nodes(side.graph))

    @functools.cached_property
    def other_ops(self) -> float:
        """In how many places the two lists of layers have other ops."""
        ours, theirs = self._first.layers, self._second.layers
        if len(ours) != len(theirs):
            return math.inf
        return sum(a.op != b.op for a, b in zip(ours, theirs, strict=True))

    def observe(self, feeds: Feeds, side: Side | None = None) -> Run | None:
        """A run that shows the first model's layers. None if nothing could be lined up with it."""
        if self._is_opaque:
            return None
        run = Run.of(
            side or self._sides[0], feeds, [*self._first.layer_of, *self.branches.conditions]
        )
        self.branches.note_taken(run.tensors)
        return run

    def second_feeds(self, inputs: Sequence[Pair], tensors: Feeds) -> dict[str, Array]:
        for name in {pair.first.name for pair in inputs} - tensors.keys():
            raise InputError(f"{self._sides[0].description} does not show the tensor {name!r}")
        return checked_feeds(self._second.graph, second_feeds(inputs, tensors))

    def align(
        self,
        run: Run | None,
        choices: Sequence[Sequence[Pair]],
        state: Feeds,
        outputs: Mapping[str, str],
    ) -> tuple[Alignment, Finding]:
        """Align with the best of the `choices` of inputs. The finding is for an empty result."""
        best, obstacle = None, "a layer is opaque"
        if run and self._first is self._second:
            return Alignment.of_one_graph(self._first), NOTHING_LINES_UP
        for inputs in choices:
            try:
                if run and not run.side.backend.is_reference:  # alignment uses NumPy's tensors
                    numpy = Side(run.side.graph, compile_graph(run.side.graph, "numpy"))
                    run = self.observe(run.feeds, numpy)
                if not run:
                    break
                feeds = self.second_feeds(inputs, run.tensors) | dict(state)
                found = align(self._interface, run.tensors, feeds, inputs, outputs)
            except NNKitError as refusal:  # named dims admit layouts that the layers do not
                obstacle = str(refusal)
                self._is_too_large |= isinstance(refusal, TooLarge)
                continue
            if best is None or found.disagreement < best.disagreement - 0.1:
                best = found
            if best.disagreement < 0.1:
                break
        return (
            (best, NOTHING_LINES_UP)
            if best
            else (Alignment(choices[0], {}, {}), _only_outputs(obstacle))
        )

    def blame(self, ours: Run, theirs: Run, alignment: Alignment) -> Layers:
        for run in (ours, theirs):
            if not run.shows_layers:
                return self.none(_only_outputs(f"{run.side.backend.description} shows no layers"))
        try:
            isolation = isolate(ours, theirs, alignment)
        except NNKitError as refusal:
            return self.none(_only_outputs(str(refusal)))
        blame = self._blame((ours, theirs), alignment.inputs, isolation)
        verdicts = self._with_host_steps(blame.verdicts())
        has_information = any(
            is_informative(reading.first)
            for reading in isolation.readings
            if reading.pair.first.name in self._first.live or not ours.feeds
        )
        findings = [Finding("different", text) for text in blame.wrong_input_params()]
        unmatched = self._unmatched(verdicts, blame)
        return Layers(verdicts, unmatched, has_information, findings, blame.by_reading)

    def judged(
        self, layers: Sequence[Layer], runs: tuple[Run, Run], inputs: Sequence[Pair],
        isolation: Isolation,
    ) -> list[LayerVerdict]:  # fmt: skip
        """The verdicts of some layers alone."""
        if not layers:
            return []
        return self._with_host_steps(map(self._blame(runs, inputs, isolation).on_layer, layers))

    def _blame(self, runs: tuple[Run, Run], inputs: Sequence[Pair], isolation: Isolation) -> Blame:
        return Blame(self._diagnosis, runs, inputs, isolation, self.branches, self._is_noise)

    def _with_host_steps(self, verdicts: Iterable[LayerVerdict]) -> list[LayerVerdict]:
        on_host = {name for side in self._sides for name in side.backend.host_layers()}
        return [
            replace(v, note=HOST_STEP)
            if v.layer.nodes[0].layer_name in on_host and not v.note
            else v
            for v in verdicts
        ]

    def streamed(self, feeds: Feeds, inputs: Sequence[Pair]) -> Layers | None:
        """The layers on NumPy, if provenance pairs them and all of them agree."""
        if self._is_opaque:
            return None
        try:
            both = feeds, self.second_feeds(inputs, feeds)
        except NNKitError:
            return None
        arguments = self._sides, both, inputs, self.branches, self._is_noise
        if not (blame := StreamedBlame(self._diagnosis, *arguments)).agree():
            return None
        verdicts = blame.verdicts()
        return Layers(verdicts, self._unmatched(verdicts, blame), blame.is_informative, [STREAMED])

    def _unmatched(self, verdicts: Sequence[LayerVerdict], blame: Blame) -> Unmatched:
        return Unmatched(
            [v.name for v in verdicts if v.note == "no counterpart"],
            [
                layer.name
                for layer in self._second.layers
                if layer.outputs[0].name in self._second.live
                and blame.covered.isdisjoint(node.id for node in layer.nodes)
            ],
        )

    def second_opinion(
        self,
        found: Layers,
        ours: Run,
        feeds: Feeds,
        inputs: Sequence[Pair],
        outputs: Sequence[Pair],
    ) -> Layers:
        """For sides that differ: align them by position, and use that if it blames no more."""
        if self._first is self._second or self._interface.overrides or self._is_too_large:
            return found
        if (alignment := align_by_position(self._first, self._second, inputs, outputs)) is None:
            return found
        other = self.blame(ours, Run.of(self._sides[1], feeds, alignment.pairs), alignment)
        if not found.culprit_count:
            return other if other.culprit_count else found
        culprits = [verdict for verdict in other.verdicts if verdict.status == "culprit"]
        if len(self._first.layers) != len(self._second.layers) and any(
            map(_is_regrouped, culprits)
        ):
            return found  # they are not written alike after all
        is_better = (
            0 < len(culprits) <= found.culprit_count
            and all(map(_is_one_layer, culprits))
            and (not self.other_ops or 2 * other.compared_count >= found.compared_count)
        )
        return other if is_better else found

    def none(self, *findings: Finding) -> Layers:
        """The result of comparing no layer."""
        layers = self._first.layers, self._second.layers
        verdicts = [LayerVerdict(x.name, x, "not compared", "no counterpart") for x in layers[0]]
        return Layers(
            verdicts, Unmatched(*([x.name for x in side] for side in layers)), False, findings
        )


def _is_regrouped(verdict: LayerVerdict) -> bool:
    reading = verdict.evidence and verdict.evidence.isolated
    return bool(reading and not reading.fits and reading.first.size == reading.second.size)


def _is_one_layer(verdict: LayerVerdict) -> bool:
    """Whether it was compared alone on both sides, and not with a layer that the other lacks."""
    return not verdict.evidence or all(
        set(region.nodes) <= set(region.side.layer_of[region.output].nodes)
        for region in verdict.evidence.regions
        if region.output in region.side.layer_of
    )


def _only_outputs(reason: str) -> Finding:
    return Finding("equal", f"only the outputs were compared: {reason}")
