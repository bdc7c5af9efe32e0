"""Running both sides as a user would, and comparing their outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnkit.comparison.align.inputs import as_given
from nnkit.comparison.align.interface import Interface, rearrangement
from nnkit.comparison.align.layouts import Layout, Profile, natural_layouts
from nnkit.comparison.align.outputs import is_numeric, nearest_layout
from nnkit.comparison.align.pairs import Pair, Reading, real_numbers, stored_alike
from nnkit.comparison.closeness import by_noise
from nnkit.comparison.isolation import Run, Side, SideRun
from nnkit.comparison.output_checks import OutputCheck, OutputChecker
from nnkit.comparison.verdict import Finding, OutputEnd
from nnkit.data.feeds import state_feeds
from nnkit.ir import Array, Graph, Ints, Variable, format_shape

# Outputs that are as near as this hold the same numbers.
_SAME = 1e-3


class Stream:
    """One side's plain runs, each from the state that the one before has left."""

    def __init__(self, side: Side, other: Graph) -> None:
        self._side = side
        self._variables: dict[str, Array] = {}
        self.exposed = _exposed_state(side.graph, other)
        """The other model's variables, if this one has them as further inputs and outputs."""

    def reset(self) -> None:
        self._variables = {}

    @property
    def carries_state(self) -> bool:
        """An exposed variable is read as a constant, which a compiled backend cannot be given."""
        return not self.exposed or self._side.backend.can_override_constants

    @property
    def state(self) -> dict[str, Array]:
        """The feeds that hold the current state."""
        given = {
            x.read: self._variables[x.name]
            for x in self.exposed
            if x.read and x.name in self._variables
        }
        return state_feeds(self._side.graph, self._variables) | given

    def run(self, feeds: Mapping[str, Array], observed: Run | None) -> Mapping[str, Array]:
        """The outputs of the next step. Those of `observed` are reused if it is the same run."""
        state = self.state
        is_same = observed and all(observed.feeds.get(x) is array for x, array in state.items())
        if observed and is_same and self._side.backend.is_unchanged_by_visits:
            results = observed.results
        else:
            results = self._side.backend.run({**feeds, **state})
        for variable in (*self._side.graph.variables, *self.exposed):
            if variable.written and variable.written in results:
                self._variables[variable.name] = results[variable.written].copy()
        return results


def _exposed_state(graph: Graph, source: Graph) -> tuple[Variable, ...]:
    written = {variable.written for variable in source.variables if variable.written}
    is_export = written and not graph.variables and written <= set(graph.outputs)
    return source.variables if is_export else ()


class Outputs:
    """Compares the outputs, always in the layouts that the first informative input showed."""

    def __init__(self, interface: Interface, checker: OutputChecker) -> None:
        self._interface, self._checker = interface, checker
        self._first, self._second = interface.first, interface.second
        self._turns: dict[tuple[str, str], tuple[Ints, ...]] = {}

    def compare(
        self,
        paired: Mapping[str, str],
        ours: Mapping[str, Array],
        theirs: Mapping[str, Array],
        is_decided: bool,
    ) -> tuple[dict[str, OutputEnd], list[OutputCheck]]:
        ends, checks = {}, []
        for name in (value.name for value in self._first.graph.own_outputs):
            if name in self._interface.ignored:
                continue
            if (other := paired.get(name)) is None:
                missing = Finding("inconclusive", f"the output {name!r} has no counterpart")
                ends[name] = OutputEnd(obstacle=missing)
                continue
            is_random = name in self._first.random or other in self._second.random
            end = OutputEnd(other, is_random=is_random)
            if isinstance(reading := self._reading(name, other, ours, theirs), Finding):
                ends[name] = end._replace(obstacle=reading)
                continue
            assert reading.pair.layout
            checks.append(check := self._checker.check(reading, is_decided))
            ends[name] = end._replace(
                rearrangement=rearrangement(reading.pair.layout, reading.second.shape),
                obstacle=self._obstacle(check, reading, theirs),
            )
        return ends, checks

    def _reading(
        self, name: str, other: str, ours: Mapping[str, Array], theirs: Mapping[str, Array]
    ) -> Reading | Finding:
        if name not in ours or other not in theirs:
            return Finding("inconclusive", f"the output {name!r} was not recorded")
        first, second = ours[name], theirs[other]
        if not (is_numeric(first) and is_numeric(second)):
            if _are_identical(first, second):
                return Finding("equal", f"the output {name!r} holds no numbers, and is identical")
            return Finding("different", f"the output {name!r} differs")
        layout = nearest_layout(self._interface, name, other, first, second)[1]
        allowed = self._interface.layouts(name, other, first.shape, second.shape)
        layout = next((x for x in allowed if x.turns == self._turns.get((name, other))), layout)
        if layout is None:
            text = (
                f"the output {name!r} is {format_shape(first.shape)} here, but "
                f"{format_shape(second.shape)} there"
            )
            if first.shape == second.shape:
                text = f"the output {name!r} does not fit once it is transposed as pairs= says"
            return Finding("different", text + self._hint(name, other, first, second))
        if Profile(first).is_informative:
            self._turns[name, other] = layout.turns
        pair = as_given(self._first.value(name), self._second.value(other), layout)
        return Reading(pair, first, second)

    def _obstacle(
        self, check: OutputCheck, reading: Reading, theirs: Mapping[str, Array]
    ) -> Finding | None:
        (name, other), first = (value.name for value in reading.pair.ends), reading.first
        if check.closeness.result == "different" and not check.is_quantized:
            hints = (self._hint(name, x, first, theirs[x], x != other) for x in self._names(theirs))
            if hint := next(filter(None, hints), ""):
                return Finding("different", f"the output {name!r} differs{hint}")
        ours, twin = self._first.value(name), self._second.value(other)
        # A target for a device has int32 in place of int64, and the values are compared exactly.
        are_indices = {ours.dtype.name, twin.dtype.name} == {"int32", "int64"}
        if ours.dtype != twin.dtype and not (ours.quant or twin.quant or are_indices):
            text = f"the output {name!r} is {ours.dtype} on one side, {twin.dtype} on the other"
            return Finding("inconclusive", text)
        return None

    def _names(self, theirs: Mapping[str, Array]) -> list[str]:
        return [v.name for v in self._second.graph.own_outputs if is_numeric(theirs.get(v.name))]

    def _hint(
        self, name: str, other: str, first: Array, second: Array, is_another: bool = False
    ) -> str:
        """What `pairs=` would have to say, if the second model holds the numbers after all."""
        ours = Profile(first, self._first.quant_params.stored(name))
        layouts = natural_layouts(first.shape, second.shape)
        if second.ndim > 1 and first.shape == (*second.shape[:-2], *second.shape[:-3:-1]):
            last = second.ndim - 1
            layouts += (Layout.transposing((*range(last - 1), last, last - 1)),)
        if not (layouts and ours.is_informative):
            return ""
        theirs = Profile(second, self._second.quant_params.stored(other))
        distance, layout = ours.nearest(theirs, layouts)
        if distance > _SAME or not (is_another or layout.turns):
            return ""
        where = f" to {other!r} there" if is_another else ""
        how = f" once transposed by {layout.turns[0]}" if layout.turns else ""
        return f", though it is equal{where}{how} (if that is meant, say so with pairs=)"


def interface_remarks(
    interface: Interface,
    inputs: Sequence[Pair],
    fed: Mapping[str, Array],
    ends: Mapping[str, OutputEnd],
) -> Iterator[Finding]:
    """What was renamed, rearranged or converted, and what the other model lacks."""
    first, second = interface.first, interface.second
    pairs = [
        ("input", x.first.name, x.second.name, rearrangement(x.layout, fed[x.second.name].shape))
        for x in inputs
        if x.layout and x.first.name in first.graph.inputs
    ]
    pairs += [
        ("output", x, end.counterpart, end.rearrangement)
        for x, end in ends.items()
        if end.counterpart
    ]
    for kind, name, other, how in pairs:
        ours, theirs = first.value(name), second.value(other)
        parts = [f"is {other!r} there"] if other != name else []
        parts += [f"is {how}"] if how else []
        if ours.dtype != theirs.dtype:
            parts.append(f"is {theirs.dtype} there")
        elif ours.quant and theirs.quant and not stored_alike(ours.quant, theirs.quant):
            parts.append(f"has {theirs.quant} there")
        if parts:
            yield Finding("equal", f"the {kind} {name!r} {' and '.join(parts)}")
    used = {pair.first.name for pair in inputs}
    for name in (v.name for v in first.graph.own_inputs if v.name not in used):
        yield Finding("equal", f"the second model has no input {name!r}")
    taken = {end.counterpart for end in ends.values()}
    for name in (v.name for v in second.graph.own_outputs if v.name not in taken):
        if not interface.ignored:
            yield Finding("equal", f"the second model has a further output {name!r}")


def runtime_remarks(
    side: Side, run: SideRun, checks: Sequence[OutputCheck], is_deployed: bool = False
) -> Iterator[Finding]:
    """What an external runtime needs, and why its outputs may differ although its layers agree.

    `is_deployed` is for the second side on real inputs, which must work without any setting.
    """
    plain, observed = run.outputs, run.observed
    if caveat := side.backend.caveat(run.inputs):
        yield Finding("equal", caveat.text)
        for check in checks if is_deployed else ():
            name = check.pair.second.name
            ours, usual = (
                real_numbers(x[name], check.pair.second.quant) for x in (plain, caveat.outputs)
            )
            if ours.shape != usual.shape or by_noise(ours, usual, 0, 0, None).result == "different":
                yield Finding(
                    "inconclusive", f"with default options, the output {name!r} is far off"
                )
    wrong = {
        x.name for check in checks if check.closeness.result != "equal" for x in check.pair.ends
    }
    is_comparable = not (side.backend.can_inject or side.graph.variables)
    shown = observed.results if observed and is_comparable else {}
    for name in wrong & plain.keys() & shown.keys():
        x, y = plain[name], shown[name]
        if x.shape != y.shape or Profile(y).distance(Profile(x), Layout()) > _SAME:
            text = f"{side.description} gives other outputs when it keeps its inner tensors"
            yield Finding("equal", text)


def _are_identical(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_are_identical, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
    return type(first) is type(second) and first == second
