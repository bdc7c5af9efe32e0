"""What the view draws of one layer and one kind of error."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnkit.comparison.aggregate import LayerAggregate, Measured
from nnkit.ir import format_shape
from nnkit.ops.axis_roles import Roles
from nnkit.render.text import visible
from nnkit.widgets.common.requests import Reply
from nnkit.widgets.report.axis_names import Axes
from nnkit.widgets.report.error_histogram import error_histogram_of
from nnkit.widgets.report.error_profile import error_profile_of, profile_axes
from nnkit.widgets.report.numbers import error_text
from nnkit.widgets.report.tensor_pair import TensorPair
from nnkit.widgets.report.tensor_slice import Index, slice_of

_MOST_BARS = 4096
# As in blame.py: a difference of exactly one step may come out a little larger.
_STEP_SLACK = 1e-4


class Budget(NamedTuple):
    cells: int
    points: int
    profiles: int | None = None


class LayerTensors:
    """It keeps what holds for the whole tensor, so that another slice is quick."""

    def __init__(
        self, layer: LayerAggregate, isolated: bool, roles: Mapping[str, Roles], budget: Budget
    ) -> None:
        self._layer, self._isolated, self._roles, self._budget = layer, isolated, roles, budget
        self._measured = layer.isolated if isolated else layer.accumulated

    def reply(self, index: Index = None, window: Sequence[int] | None = None) -> Reply:
        """A slice and the errors of the whole tensor, or a message that says why not."""
        verdict = self._layer.verdict
        if self._measured is None or verdict.status == "not compared":
            reason = verdict.note if verdict.status == "not compared" else "the shapes differ"
            return {"message": visible(f"Nothing to draw: {reason}.")}
        if not (first := self._measured.reading.first).size:
            shape = list(first.shape)
            return {"message": f"Nothing to draw: the tensor is empty: its shape is {shape}."}
        pair, axes, errors, buffers = self._whole
        cut = slice_of(pair, axes, self._budget.cells, index, window)
        return {"slice": cut.header, "errors": errors, "buffers": [*cut.buffers, *buffers]}

    @functools.cached_property
    def _whole(self) -> tuple[TensorPair, Axes, Reply, list[bytes]]:
        measured, verdict, budget = self._measured, self._layer.verdict, self._budget
        assert measured
        pair = TensorPair.of(measured.reading)
        axes = Axes.of(self._roles.get(measured.name), pair.gap.ndim)
        tolerance = (verdict.allowance or 0) / (pair.step or 1)
        tolerance *= 1 + _STEP_SLACK * bool(verdict.step)
        limit = tolerance if self._isolated else math.inf
        histogram = error_histogram_of(pair, limit, budget.points)
        profiles = [
            error_profile_of(pair.gap, axis, limit, min(budget.cells, _MOST_BARS))
            for axis in profile_axes(pair.gap, axes.names)[: budget.profiles]
        ]
        errors = {
            **histogram.header,
            "profiles": [profile.header for profile in profiles],
            "summary": visible(self._summary(measured, pair)),
            "is_judged": self._isolated,
            "tolerance": tolerance if math.isfinite(tolerance) else None,
            "top": pair.top,
            "far": pair.far if math.isfinite(pair.far) else None,
        }
        return pair, axes, errors, [histogram.points, *(profile.bars for profile in profiles)]

    def _summary(self, measured: Measured, pair: TensorPair) -> str:
        """Says how the maps' numbers give the table's."""
        error, kind = measured.error, "Isolated" if self._isolated else "Accumulated"
        is_whole = pair.step or pair.first.dtype.kind in "iub"
        text = f"{kind} error {error_text(error.relative, bool(is_whole))}"
        if pair.step:
            text += f" of {pair.step:.3g}" if error.largest else ""
        elif not is_whole and error.peak and 0 < error.largest < math.inf:
            text += f" = difference {error.largest:.3g} / largest value {error.peak:.3g}"
        text += f", in {format_shape(pair.first.shape)}"
        if measured.name != self._layer.verdict.name:
            text += f" of the output {measured.name!r}"
        if self._layer.count > 1:
            text += f" on input {measured.input}"
        return f"{text}. {pair.note}".strip()
