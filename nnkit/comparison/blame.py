"""Deciding for each layer of the first side whether it is at fault, from the isolated runs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from nnkit.comparison.align.interface import rearrangement
from nnkit.comparison.align.pairs import Pair, Reading, stored_alike
from nnkit.comparison.diagnose.branches import Branches
from nnkit.comparison.diagnose.diagnosis import Diagnosis
from nnkit.comparison.diagnose.harmless import beyond_saturation, is_rounding, noise_size
from nnkit.comparison.diagnose.permuted import start_of_permutation
from nnkit.comparison.isolation import Isolation, Run, free_reading
from nnkit.comparison.metrics import Difference, difference
from nnkit.comparison.regions import Region
from nnkit.comparison.tolerances import FLOAT16_RTOL, Tolerances, real_range, same_step
from nnkit.ir import Layer, Quantization, format_shape
from nnkit.ops import OPS
from nnkit.ops.quantized.parameters import dequantizes, only_chooses

Status = Literal["ok", "culprit", "not compared"]
_SEVERITY = ("not compared", "ok", "culprit")


class Evidence(NamedTuple):
    free: Reading | None
    isolated: Reading
    regions: tuple[Region, Region]


@dataclass(frozen=True)
class LayerVerdict:
    """The result for one layer of the first side; of its worst output, if it has several."""

    name: str
    layer: Layer
    status: Status
    note: str = ""
    counterpart: str | None = None
    accumulated: Difference | None = None
    isolated: Difference | None = None
    allowance: float | None = None
    step: float | None = None
    evidence: Evidence | None = None
    tolerances: Tolerances | None = None

    @property
    def severity(self) -> tuple[int, float]:
        return _SEVERITY.index(self.status), self.isolated.relative if self.isolated else 0


def measure(reading: Reading) -> Difference:
    pair, first, second = reading
    quant = pair.first.quant
    if quant and quant.axis is None and stored_alike(quant, pair.second.quant):
        x, y = (x.astype(np.int64) - quant.zero_point for x in (first, pair.as_first(second)))
        return difference(x, y).times(float(quant.scale))
    return difference(*reading.reals(), float(quant.scale.max()) if quant else None)


class Blame:
    def __init__(
        self,
        diagnosis: Diagnosis,
        runs: tuple[Run, Run],
        inputs: Sequence[Pair],
        isolation: Isolation,
        branches: Branches,
        is_noise: bool,
    ) -> None:
        self._diagnosis, self._runs, self._isolation = diagnosis, runs, isolation
        self._first, self._second = diagnosis.first, diagnosis.second
        self._tolerance = diagnosis.tolerance
        self._inputs, self._branches, self._is_noise = inputs, branches, is_noise
        self._readings: dict[str, list[Reading]] = {}
        for reading in isolation.readings:
            self._readings.setdefault(reading.pair.first.name, []).append(reading)
        pairs = [*inputs, *(reading.pair for reading in isolation.readings)]
        self._pairs = {pair.first.name: pair for pair in pairs}
        self._second_cuts: dict[str, set[str]] = {}
        """The second graph's paired values, each with all that it stands for."""
        for pair in pairs:
            self._second_cuts.setdefault(pair.second.name, set()).add(pair.first.name)
        quantized = filter(self._are_both_quantized, self._pairs.values())
        alike = list(map(self._same_params, quantized))
        self._is_quantized_alike = 2 * sum(alike) > len(alike)
        self._unusable: dict[str, str] = {}
        """Values that the second side cannot be given as the first has them, and why."""
        self.covered: set[int] = set()
        """The second graph's nodes that were part of a comparison."""
        self.by_reading: list[LayerVerdict] = []
        """A verdict for each pair of tensors."""

    def on_layer(self, layer: Layer) -> LayerVerdict:
        return max((self._on_value(layer, v.name) for v in layer.outputs), key=lambda v: v.severity)

    def verdicts(self) -> list[LayerVerdict]:
        found = self._trace_permutations(list(map(self.on_layer, self._first.layers)))
        compared, names = self._next_compared(), self._first.public_names
        for number, verdict in enumerate(found):
            if verdict.status == "not compared" and not verdict.note:
                later = [compared[v.name] for v in verdict.layer.outputs if v.name in compared]
                note = f"fused into {names[later[0]]}" if later else "no counterpart"
                found[number] = replace(verdict, note=note)
        return found

    def _trace_permutations(self, verdicts: list[LayerVerdict]) -> list[LayerVerdict]:
        """Move the blame from where permuted axes do harm to where they were permuted."""
        starts: dict[str, Reading] = {}
        for number, verdict in enumerate(verdicts):
            if verdict.status != "culprit" or not verdict.evidence or self._first is self._second:
                continue
            _, reading, regions = verdict.evidence
            if verdict.isolated and verdict.isolated.largest <= (verdict.allowance or 0):
                continue
            is_wrong = functools.partial(self._is_wrong, self._tolerances(reading, *regions, True))
            start = start_of_permutation(reading, regions, self._readings, self._regions, is_wrong)
            if start:
                starts[start.pair.first.name] = start
                note = "its input's axes are permuted"
                verdicts[number] = replace(verdict, status="not compared", note=note)
        for number, verdict in enumerate(verdicts):
            for start in (starts[v.name] for v in verdict.layer.outputs if v.name in starts):
                assert start.pair.layout
                how = rearrangement(start.pair.layout, start.second.shape)
                note = f"its axes are permuted: it is equal only if {how}"
                verdicts[number] = replace(verdict, status="culprit", note=note)
        return verdicts

    def wrong_input_params(self) -> Iterator[str]:
        """The same stored integers would mean other numbers to the two models."""
        for pair in self._inputs if self._is_quantized_alike else ():
            ours, theirs = pair.first.quant, pair.second.quant
            if ours and theirs and ours.dtype == theirs.dtype and not self._same_params(pair):
                yield f"the input {pair.first.name!r} has {ours} here, but {theirs} there"

    def _next_compared(self) -> dict[str, str]:
        """For each value that was not compared, the next that was."""
        found: dict[str, str] = {}
        for node in reversed(self._first.graph.nodes):
            later = (x if x in self._readings else found.get(x) for x in node.outputs)
            if node.op != "Shape" and (following := next(filter(None, later), None)):
                found.update((x, following) for x in node.present_inputs if x not in self._pairs)
        return found

    def _on_value(self, layer: Layer, name: str) -> LayerVerdict:
        verdict = LayerVerdict(self._first.public_names[name], layer, "not compared")
        readings = self._readings.get(name, ())
        verdicts = []
        for reading in readings:
            verdicts.append(self._on_reading(verdict, reading))
            if name in self._unusable:  # later readings start from this one
                break
        self.by_reading += verdicts
        return max(verdicts, key=lambda v: v.severity, default=verdict)

    def _on_reading(self, verdict: LayerVerdict, reading: Reading) -> LayerVerdict:
        pair, name = reading.pair, reading.pair.first.name
        ours, theirs = self._regions(reading)
        self.covered.update(node.id for node in theirs.nodes)
        verdict = replace(verdict, counterpart=self._second.public_names[pair.second.name])
        obstacle = next(filter(None, map(self._unusable.get, ours.inputs)), None)
        if ours.is_random or theirs.is_random:
            return replace(verdict, note="it draws random numbers")
        if not reading.fits:
            self._unusable[name] = "its input differs in shape"
            if obstacle:
                return replace(verdict, note=obstacle)
            notes = [f"the other side's shape is {_shape_as_first(reading, ours, self._pairs)}"]
            notes += self._diagnosis.structure(ours, theirs)
            evidence = Evidence(None, reading, (ours, theirs))
            return replace(verdict, status="culprit", note="; ".join(notes), evidence=evidence)

        tolerances = self._tolerances(reading, ours, theirs, not obstacle)
        same_start = len(ours.inputs) == len(theirs.inputs) and all(
            self._second_cuts.get(x, set()).intersection(ours.inputs) for x in theirs.inputs
        )
        findings = self._wrong_params(reading, ours, obstacle)
        error, free = measure(reading), free_reading(pair, self._runs)
        findings += self._diagnosis.latent_faults(
            reading, ours, theirs, tolerances, same_start, error.peak
        )
        if obstacle and not findings:
            return replace(verdict, note=obstacle)
        allowance = tolerances.allowance(self._tolerance, error, is_whole(reading))
        is_wrong, note = error.largest > allowance * (1 + 1e-4 * bool(tolerances.step)), ""
        if is_wrong and tolerances.are_mixed:
            is_wrong, note = beyond_saturation(reading, tolerances, allowance, self._is_noise)
        elif is_wrong and not (findings or tolerances.step) and self._tolerance.rtol is None:
            is_float16 = tolerances.rtol(self._tolerance) == FLOAT16_RTOL
            in_sums = any(run.side.backend.sums_in_float16 for run in self._runs)
            size = noise_size(ours, is_float16, in_sums)
            if is_rounding(reading, (ours, theirs), allowance, size):
                is_wrong, note = False, "ill-conditioned: rounding alone moves it this far"
        weighted = [node for node in ours.nodes if ours.side.roles[node.id] == "weighted"]
        if is_wrong and weighted[1:] and self._first.is_refitted(self._second):
            note = "its error adds up over layers that calibration has rescaled"
            return replace(verdict, note=note, isolated=error)
        if not is_wrong and self._first is not self._second:
            check = functools.partial(self._is_wrong, tolerances)
            findings += self._branches.differences(pair, ours, theirs, check)
        if is_wrong or findings:
            explained = (
                self._diagnosis.explain(reading, ours, theirs, allowance, findings)
                if is_wrong and not obstacle
                else []
            )
            note = "; ".join(dict.fromkeys(filter(None, [*findings, note, *explained])))
        is_repeated = free and free.first is reading.first and free.second is reading.second
        return replace(
            verdict,
            status="culprit" if is_wrong or findings else "ok",
            note=note,
            accumulated=error if is_repeated else free and measure(free),
            isolated=error,
            allowance=allowance,
            step=self._first.quant_params.step(name) or tolerances.step or None,
            evidence=Evidence(free, reading, (ours, theirs)),
            tolerances=tolerances,
        )

    def _regions(self, reading: Reading) -> tuple[Region, Region]:
        pair, name = reading.pair, reading.pair.first.name
        ours = Region.of(self._first, name, self._pairs, self._isolation.given[0])
        # If the second side holds this tensor more than once, its region spans them all.
        again = self._counterparts(name).difference(*map(self._counterparts, ours.inputs))
        theirs = Region.of(
            self._second, pair.second.name, self._second_cuts, self._isolation.given[1], again
        )
        return ours, theirs

    def _tolerances(
        self, reading: Reading, ours: Region, theirs: Region, are_inputs_usable: bool
    ) -> Tolerances:
        inputs = (self._pairs[x] for x in ours.inputs if x in self._pairs)
        # A float that also stands for its rounded self may have been handed that.
        earlier = (x.pair for name in ours.inputs for x in self._readings.get(name, ()))
        is_rounded = not ours.computing and any(
            bool(a) != bool(b) for a, b in map(self._steps, earlier)
        )
        if any(run.side.backend.may_skip_rounding for run in self._runs):
            is_rounded |= any(map(ours.side.quant_params.step, ours.inputs))
        precision = self._diagnosis.precision
        return Tolerances(
            precision(ours, reading.first, self._runs[0].side.backend.stores_float16),
            precision(theirs, reading.second, self._runs[1].side.backend.stores_float16),
            are_inputs_usable and not is_rounded and all(map(self._same_step, inputs)),
        )

    def _is_wrong(self, tolerances: Tolerances, reading: Reading) -> bool:
        error = measure(reading)
        return error.largest > tolerances.allowance(self._tolerance, error, is_whole(reading))

    def _counterparts(self, name: str) -> set[str]:
        return {reading.pair.second.name for reading in self._readings.get(name, ())}

    def _steps(self, pair: Pair) -> tuple[float, float]:
        ours, theirs = self._first.quant_params, self._second.quant_params
        return ours.step(pair.first.name), theirs.step(pair.second.name)

    def _params(self, pair: Pair) -> tuple[Quantization | None, Quantization | None]:
        ours, theirs = self._first.quant_params, self._second.quant_params
        return ours.of(pair.first.name), theirs.of(pair.second.name)

    def _are_both_quantized(self, pair: Pair) -> bool:
        return all(self._steps(pair))

    def _same_step(self, pair: Pair) -> bool:
        """A float side is run on the other's rounded inputs, so it cannot disagree."""
        return not self._are_both_quantized(pair) or same_step(*self._steps(pair))

    def _same_params(self, pair: Pair) -> bool:
        ours, theirs = self._params(pair)
        if stored_alike(ours, theirs):  # also if the scale is infinite
            return True
        step = self._first.quant_params.step(pair.first.name)
        ends = np.subtract(real_range(ours), real_range(theirs))
        return self._same_step(pair) and bool(np.abs(ends).max() < step / 2)

    def _wrong_params(self, reading: Reading, region: Region, obstacle: str | None) -> list[str]:
        """Two models that are otherwise quantized alike must be so here too."""
        pair, name = reading.pair, reading.pair.first.name
        ours, theirs = self._params(pair)
        if not (self._is_quantized_alike and ours and theirs and ours.dtype == theirs.dtype):
            return []
        is_flat = reading.first.size and reading.first.min() == reading.first.max()
        # The second side may requantize, before or after it has the first's parameters.
        kin = {*self._second.lineage(pair.second.name), *self._second.offspring(pair.second.name)}
        pairs = (other.pair for other in self._readings[name] if other.pair.second.name in kin)
        if is_flat or any(self._are_both_quantized(x) and self._same_params(x) for x in pairs):
            return []
        self._unusable[name] = "its input is quantized differently"
        passes_on = (
            OPS[node.op].moves_data or only_chooses(node) or dequantizes(self._first.graph, node)
            for node in region.nodes
        )
        if obstacle and all(passes_on):
            return []
        return [f"its output has {ours} here, but {theirs} there"]


def is_whole(reading: Reading) -> bool:
    return reading.first.dtype.kind in "iub" and reading.second.dtype.kind in "iub"


def _shape_as_first(reading: Reading, region: Region, pairs: Mapping[str, Pair]) -> str:
    """The second side's shape, in the first's layout as far as the layer's input tells that."""
    shape = reading.second.shape
    layouts = (reading.pair.layout, *(pairs[x].layout for x in region.inputs if x in pairs))
    layout = next(filter(None, layouts), None)
    for perm in layout.turns if layout else ():
        if len(perm) == len(shape):
            shape = tuple(shape[axis] for axis in perm)
    return format_shape(shape)
