"""Saying why a layer differs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.backends.numpy import Float64Backend
from nnkit.comparison.align.pairs import Reading
from nnkit.comparison.diagnose.activations import Activations
from nnkit.comparison.diagnose.changes import changes
from nnkit.comparison.diagnose.constants import is_ambiguous, wrong_constants
from nnkit.comparison.diagnose.linear import linear_layer
from nnkit.comparison.diagnose.patterns import pattern_of
from nnkit.comparison.diagnose.weights import Constant, ConstantFinding, differences
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.metrics import Tolerance, gaps, without_masks
from nnkit.comparison.regions import Region
from nnkit.comparison.tolerances import FLOAT16_RTOL, FLOAT_RTOL, Precision, Tolerances
from nnkit.errors import NNKitError
from nnkit.ir import Array
from nnkit.ops import OPS
from nnkit.ops.detection.postprocess import Detection

_MAX_CHANGES = 3
_MAX_NAMED_LAYERS = 3
# Quantizers move a bias to make up for the rounding of the weights, by up to this part of the sums.
_BIAS_CORRECTION = 0.05

_Weights = tuple[list[str], Constant | None, Constant | None]
"""What is wrong with a layer's weights, and its two biases."""


class Diagnosis:
    """Finds faults in the constants of two regions, and explains why their results differ."""

    def __init__(self, first: GraphIndex, second: GraphIndex, tolerance: Tolerance) -> None:
        self.first, self.second, self.tolerance = first, second, tolerance
        self._activations = Activations(first), Activations(second)
        self._weights: dict[object, _Weights] = {}
        self._curves: dict[tuple[str, str], str | None] = {}
        self._precisions: dict[object, Precision] = {}

    def precision(self, region: Region, result: Array, stores_float16: bool) -> Precision:
        """It is the same on every input."""
        nodes = tuple(node.id for node in region.nodes)
        key = region.side is self.first, region.output, nodes, result.dtype, stores_float16
        if key not in self._precisions:
            self._precisions[key] = Precision.of(region, result, stores_float16)
        return self._precisions[key]

    def latent_faults(
        self,
        reading: Reading,
        ours: Region,
        theirs: Region,
        tolerances: Tolerances,
        same_start: bool,
        peak: float,
    ) -> list[str]:
        """Those in weights, constants and activation, which the inputs at hand need not show."""
        if self.first is self.second or self.first.is_refitted(self.second):
            return []
        is_float16 = tolerances.first.float16_weights or tolerances.second.float16_weights
        if (rtol := self.tolerance.rtol) is None:
            rtol = FLOAT16_RTOL / 10 if is_float16 else FLOAT_RTOL
        key = tuple(tuple(node.id for node in region.nodes) for region in (ours, theirs))
        is_clear = not (is_ambiguous(ours) or is_ambiguous(theirs))
        findings: list[str] = []
        is_flat = not reading.first.size or not reading.first.min() < reading.first.max()
        if is_clear and is_flat and same_start and _select_boxes(ours, theirs):
            findings += self.structure(ours, theirs, turned=False)
        elif is_clear or not is_flat:
            findings += wrong_constants(ours, theirs, same_start, rtol, self.tolerance.atol, peak)
        if not reading.first.any():  # zeros line up with anything
            return findings if same_start else []
        if is_clear and (ours.computing or theirs.computing):
            if (ends := (ours.output, theirs.output)) not in self._curves:
                first, second = self._activations
                self._curves[ends] = first.difference(ours.output, second, theirs.output)
            findings += filter(None, [self._curves[ends]])
        if key not in self._weights:
            self._weights[key] = self._wrong_weights(ours, theirs, rtol)
        wrong, here, there = self._weights[key]
        if here and there and tolerances.same_inputs and not _equal(here, there):
            # A bias counts against the sums that it is added to.
            floor = peak * max(rtol, _BIAS_CORRECTION * tolerances.are_mixed) + self.tolerance.atol
            findings[:0] = differences(here, there, rtol, floor)
        return wrong + findings

    def _wrong_weights(self, ours: Region, theirs: Region, rtol: float) -> _Weights:
        a, b = linear_layer(self.first, ours.nodes), linear_layer(self.second, theirs.nodes)
        if not (a and b and a.job == b.job and len(ours.inputs) == len(theirs.inputs) == 1):
            return [], None, None
        return list(differences(a.weights, b.weights, rtol, self.tolerance.atol)), a.bias, b.bias

    def structure(
        self, ours: Region, theirs: Region, turned: bool = True, said: Sequence[str] = ()
    ) -> list[str]:
        """`said` are findings so far. A constant that one of them names is not named again."""
        if self.first is self.second:
            return []
        found = changes(self.first, self.second, ours.computing, theirs.computing, turned)
        named = {x.subject for x in said if isinstance(x, ConstantFinding)}
        new = (x for x in found if not (isinstance(x, ConstantFinding) and x.subject in named))
        return list(new)[:_MAX_CHANGES]

    def explain(
        self, reading: Reading, ours: Region, theirs: Region, allowance: float, said: Sequence[str]
    ) -> list[str]:
        """What differs in the two regions, in their results, and which is nearer the truth."""
        turned = bool(reading.pair.layout and reading.pair.layout.steps)
        return [
            *self.structure(ours, theirs, turned, said),
            pattern_of(
                *without_masks(*reading.reals()), allowance, self._channel_axis(ours.output)
            ),
            self._nearer_to_float64(reading, ours) if self.first is self.second else "",
            self._uncompared_layers(ours),
        ]

    def _channel_axis(self, name: str) -> int | None:
        roles = self.first.axes.get(name, ())
        return roles.index("channel") if "channel" in roles else None

    def _nearer_to_float64(self, reading: Reading, region: Region) -> str:
        if reading.first.dtype.kind != "f":
            return ""
        try:
            truth = Float64Backend(region.graph()).run(region.inputs)[region.output]
        except NNKitError:
            return ""
        if truth.shape != reading.first.shape:
            return ""
        ours, theirs = (float(gaps(truth, x).max()) for x in reading.reals())
        nearer = "first" if ours < theirs else "second"
        return (
            f"the {nearer} side is nearer to float64 (off by {ours:.2g} here, {theirs:.2g} there)"
        )

    def _uncompared_layers(self, region: Region) -> str:
        """The layers without a counterpart, in which the fault may lie as well."""
        own = {node.id for node in self.first.layer_of[region.output].nodes}
        names = [
            self.first.public_names[name]
            for node in region.computing
            if node.id not in own
            for name in node.outputs[:1]
            if name in self.first.layer_of
        ]
        more = len(names) - _MAX_NAMED_LAYERS
        listing = ", ".join(names[:_MAX_NAMED_LAYERS]) + (f" and {more} more" if more > 0 else "")
        return f"judged together with {listing}" if names else ""


def _select_boxes(ours: Region, theirs: Region) -> bool:
    """Whether each is the same selection of boxes, whose limits noise seldom reaches."""
    ops = [[node.op for node in region.computing] for region in (ours, theirs)]
    return ops[0] == ops[1] and len(ops[0]) == 1 and issubclass(OPS[ops[0][0]], Detection)


def _equal(a: Constant, b: Constant) -> bool:
    return np.array_equal(a.numbers, b.numbers)
