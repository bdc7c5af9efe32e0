"""Comparing on generated inputs, which are chosen so that they reach faults."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from nnkit.comparison.align.inputs import first_feeds, inner_inputs, input_pairings
from nnkit.comparison.comparer import Comparer, Comparison, SideRefused
from nnkit.comparison.verdict import Finding
from nnkit.data.feeds import noise
from nnkit.data.input_ranges import Range, input_ranges, with_larger_integers
from nnkit.data.input_sizes import OTHER_SIZES, Shapes, input_shapes, named_dims, no_size_fits
from nnkit.errors import InputError
from nnkit.ir import Array, Graph, format_shape

STREAM_STEPS, _MORE_DRAWS = 6, 6
_POSITIVE, _LARGE = Range(0.05, 1), Range(-4, 4)


class DefaultInputs:
    """Generates one input, and more for free dims, flags, state, or NaNs in the outputs."""

    def __init__(self, comparer: Comparer, seed: int) -> None:
        self._comparer, self._rng = comparer, np.random.default_rng(seed)
        first, second = comparer.graphs
        self._first, self._second = first.graph, second.graph
        self._is_cut = not comparer.is_one and bool(inner_inputs(first, second))
        self.shapes: list[Shapes] = []
        """The shapes that were run."""
        self.findings: list[Finding] = []

    def comparisons(self) -> Iterator[Comparison]:
        source = self._stricter()
        found = self._first_that_runs(input_shapes(source), source)
        if not found:
            return
        yield from found
        shapes = self.shapes[0]
        if named_dims(source):
            sizes = [x for x in OTHER_SIZES if x not in itertools.chain(*shapes.values())]
            others = itertools.chain(
                input_shapes(source, 2, sizes, distinct=True),
                input_shapes(source, 1, sizes, distinct=True),
                input_shapes(source, 2),
            )
            yield from self._first_that_runs(others, source)
            if self.shapes[-1] == shapes and not self.findings:
                self._remark("the free dims ran at one size only")
        elif named_dims(self._first) or named_dims(self._second):
            self._remark("free dims ran only at the sizes that the other model fixes")
        ranges = self._ranges(shapes)
        if len(self.shapes) == 1 and any(_is_flag(ranges[x], shapes[x]) for x in shapes):
            yield from self._stream(shapes, ranges)
        if (larger := with_larger_integers(self._first, ranges)) != ranges:
            yield from self._stream(shapes, larger)
        yield from self._with_larger_noise(found[-1], shapes, ranges)
        yield from self._until_varied(found[-1], shapes, ranges)
        if named_dims(source):
            listings = dict.fromkeys(map(_listing, self.shapes))
            self._remark(f"noise of shape {' and '.join(listings)}")

    def _with_larger_noise(
        self, earlier: Comparison, shapes: Shapes, ranges: Mapping[str, Range]
    ) -> list[Comparison]:
        """Larger noise crosses more thresholds. It counts only if it shows a difference."""
        large = {x: y if y.is_stated or y.is_whole else _LARGE for x, y in ranges.items()}
        is_clean = not (earlier.layers.culprit_count or earlier.has_nans) and all(
            x.measure == "float32" and x.closeness.result == "equal" for x in earlier.outputs
        )
        has_state = any(graph.variables for graph in (self._first, self._second))
        if large == ranges or has_state or not is_clean:
            return []
        feeds = self._feeds(shapes, large)
        with suppress(SideRefused):
            if self._comparer.may_differ(feeds, earlier):
                found = self._comparer.compare(feeds)
                differs = any(x.closeness.result == "different" for x in found.outputs)
                return [found] if differs and not _differs_only_on_nans(found) else []
        return []

    def _until_varied(
        self, last: Comparison, shapes: Shapes, ranges: Mapping[str, Range]
    ) -> Iterator[Comparison]:
        """On much noise, a quantized model saturates and answers with a constant."""
        is_quantized = any(check.measure == "drift" for check in last.outputs)
        for _ in range(_MORE_DRAWS if is_quantized and not self._comparer.carries_state else 0):
            if not last.flat or not (found := self._stream(shapes, ranges)):
                return
            yield (last := found[-1])

    def _stricter(self) -> Graph:
        """The graph whose inputs have fewer free dims."""
        first, second = self._first, self._second
        if self._is_cut or len(first.own_inputs) != len(second.own_inputs):
            return first
        counts = [
            sum(isinstance(dim, str) for value in graph.own_inputs for dim in value.shape)
            for graph in (first, second)
        ]
        return second if counts[1] < counts[0] else first

    def _first_that_runs(self, choices: Iterator[Shapes], source: Graph) -> list[Comparison]:
        refusals = []
        for given in choices:
            shapes = given if source is self._first else self._as_first(given)
            if shapes in self.shapes:
                continue
            ranges = self._ranges(shapes)
            larger = with_larger_integers(self._first, ranges)
            for within in [ranges] if larger == ranges else [ranges, larger]:
                try:
                    return self._in_domain(shapes, within)
                except SideRefused as refused:
                    refusals.append(refused.refusal)
        if self.shapes:
            return []
        raise refusals[0] if refusals else no_size_fits(source)

    def _in_domain(self, shapes: Shapes, ranges: Mapping[str, Range]) -> list[Comparison]:
        """Negative noise may leave a model's domain, and runtimes treat NaNs in their own ways."""
        found = self._stream(shapes, ranges, is_optional=False)
        positive = {x: y if y.is_stated or y.is_whole else _POSITIVE for x, y in ranges.items()}
        only_nans = any(map(_differs_only_on_nans, found))
        if positive == ranges or not (only_nans or any(x.has_nans for x in found)):
            return found
        again = self._stream(shapes, positive)
        if only_nans and again:
            self._remark("the sides treat NaNs differently, so the noise was kept positive")
            return again
        return found + again

    def _as_first(self, shapes: Shapes) -> Shapes:
        zeros = {v.name: np.zeros(shapes[v.name], v.dtype) for v in self._second.own_inputs}
        return {x: array.shape for x, array in first_feeds(self._comparer.interface, zeros).items()}

    def _ranges(self, shapes: Shapes) -> dict[str, Range]:
        """The first model's, unless only the second states one or takes only integers."""
        ranges = input_ranges(self._first, shapes)
        if self._comparer.is_one or self._is_cut:
            return ranges
        theirs = input_ranges(self._second, {})
        for pair in input_pairings(self._comparer.interface, shapes).choices[0]:
            ours, other = ranges[pair.first.name], theirs[pair.second.name]
            is_float = pair.first.dtype.kind == "f"
            if is_float and not ours.is_stated and (other.is_stated or other.is_whole):
                ranges[pair.first.name] = other
        return ranges

    def _stream(
        self, shapes: Shapes, ranges: Mapping[str, Range], is_optional: bool = True
    ) -> list[Comparison]:
        self._comparer.reset()
        found: list[Comparison] = []
        try:
            for _ in range(STREAM_STEPS if self._comparer.carries_state else 1):
                found.append(self._comparer.compare(self._feeds(shapes, ranges)))
        except SideRefused as refused:
            if refused.is_first and not is_optional:
                raise
            if not refused.is_first:
                self._second_refused(refused, shapes)
        self.shapes.append(shapes)
        return found

    def _feeds(self, shapes: Shapes, ranges: Mapping[str, Range]) -> dict[str, Array]:
        feeds = noise(self._first, shapes, ranges, self._rng)
        for name in (x for x in shapes if _is_flag(ranges[x], shapes[x])):
            feeds[name][...] = ranges[name].low if len(self.shapes) % 2 else ranges[name].high
        return feeds

    def _second_refused(self, refused: SideRefused, shapes: Shapes) -> None:
        """Record that the second side refused an input, or raise if it could run none at all."""
        if not self.shapes and (
            self._comparer.is_one or not isinstance(refused.refusal, InputError)
        ):
            raise refused.refusal from refused.refusal.__cause__
        text = f"only the first side can run inputs of shape {_listing(shapes)}: {refused.refusal}"
        self.findings.append(
            Finding("inconclusive" if self._comparer.is_one else "different", text)
        )

    def _remark(self, text: str) -> None:
        self.findings.append(Finding("equal", text))


def _differs_only_on_nans(comparison: Comparison) -> bool:
    culprits = [x.evidence for x in comparison.layers.verdicts if x.status == "culprit"]
    return bool(culprits) and all(
        evidence and any(np.isnan(x).any() for x in evidence.regions[0].inputs.values())
        for evidence in culprits
    )


def _listing(shapes: Shapes) -> str:
    return ", ".join(map(format_shape, shapes.values()))


def _is_flag(within: Range, shape: tuple[int, ...]) -> bool:
    return within.is_whole and within.high - within.low == 1 and math.prod(shape) == 1
