"""Comparing a model's layers with its export's on NumPy, each as soon as both have computed it.

Only a few tensors are held at a time, where `layerwise` holds all of them several times. Provenance
alone pairs the tensors, so this can show that the layers agree, but cannot be trusted to blame one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkit.comparison.align.outputs import is_informative
from nnkit.comparison.align.pairs import Hint, Pair, Reading, hints
from nnkit.comparison.blame import Blame, LayerVerdict
from nnkit.comparison.diagnose.branches import Branches
from nnkit.comparison.diagnose.diagnosis import Diagnosis
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.isolation import Isolation, Run, Side
from nnkit.errors import NNKitError
from nnkit.ir import Array, Layer
from nnkit.ops import Interpreter

Feeds = Mapping[str, Array]

_UNREAD = np.empty(0)


class _Disagreement(Exception):
    pass


class _Given(dict[str, Array]):
    """One side's inputs and paired tensors, each until the last region that starts from it."""

    def __init__(self, side: GraphIndex, feeds: Feeds, paired: Sequence[str]) -> None:
        super().__init__(feeds)
        cuts = set(paired)
        self._starts = {x: [y for y in side.region(x, cuts)[1] if y in cuts] for x in paired}
        self._uses = Counter(y for x in paired for y in (x, *self._starts[x]))

    def done_with(self, name: str) -> None:
        for used in (name, *self._starts[name]):
            self._uses[used] -= 1
            if not self._uses[used]:
                del self[used]


class StreamedBlame(Blame):
    """Call `agree` before `verdicts`. Those have no evidence."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        sides: tuple[Side, Side],
        feeds: tuple[Feeds, Feeds],
        inputs: Sequence[Pair],
        branches: Branches,
        is_noise: bool,
    ) -> None:
        first, second = diagnosis.first, diagnosis.second
        self._hints = _traced(first, second)
        pairs = [
            Pair(first.value(hint.name), second.value(name), None)
            for name, found in self._hints.items()
            for hint in found
        ]
        self._ours = _Given(first, feeds[0], [pair.first.name for pair in pairs])
        self._theirs = _Given(second, feeds[1], [pair.second.name for pair in pairs])
        readings = [Reading(pair, _UNREAD, _UNREAD) for pair in pairs]
        runs = Run(sides[0], feeds[0], {}, {}, True), Run(sides[1], feeds[1], {}, {}, True)
        isolation = Isolation(readings, (self._ours, self._theirs))
        super().__init__(diagnosis, runs, inputs, isolation, branches, is_noise)
        self._judged: dict[str, LayerVerdict] = {}
        self._leader = Interpreter(first.graph).steps(feeds[0], self._lead)
        self.is_informative = False

    def agree(self) -> bool:
        """Whether there are as many pairs as weighted layers, and none of them differs."""
        if len(self._readings) < max(Counter(self._first.roles.values())["weighted"], 1):
            return False
        try:
            Interpreter(self._second.graph).run(self._runs[1].feeds, visit=self._follow)
        except (NNKitError, _Disagreement):
            return False
        finally:
            self._leader.close()
        return True

    def _lead(self, name: str, array: Array) -> None:
        self._branches.note_taken({name: array})
        if name in self._readings:
            self._ours[name] = array

    def _follow(self, name: str, array: Array) -> Array:
        for hint in self._hints.get(name, ()):
            while hint.name not in self._ours:
                next(self._leader)
            led, [unread] = self._ours[hint.name], self._readings[hint.name]
            if (layout := hint.layout(led.shape, array.shape)) is None:
                raise _Disagreement
            self._pairs[hint.name] = pair = replace(unread.pair, layout=layout)
            self._readings[hint.name] = [Reading(pair, led, array)]
            verdict = super()._on_value(self._first.layer_of[hint.name], hint.name)
            if verdict.status == "culprit":
                raise _Disagreement
            self._readings[hint.name] = [unread]
            self.by_reading.clear()  # they hold the tensors
            self._judged[hint.name] = replace(verdict, evidence=None)
            self.is_informative = self.is_informative or is_informative(led)
            self._theirs[name] = array = pair.as_second(led, array.shape)
            self._ours.done_with(hint.name)
            self._theirs.done_with(name)
        return array

    def _on_value(self, layer: Layer, name: str) -> LayerVerdict:
        return self._judged.get(name) or super()._on_value(layer, name)


def _traced(first: GraphIndex, second: GraphIndex) -> dict[str, list[Hint]]:
    """By the second graph's computed values. Each of the first's goes to the earliest of them."""
    found, all_hints, taken = dict[str, list[Hint]](), hints(first, second), set[str]()
    for name in (x for x in second.producer if x in second.live):
        for hint in sorted(all_hints.get(name, ()), key=lambda hint: first.order[hint.name]):
            if hint.name in first.live and hint.name not in taken:
                taken.add(hint.name)
                found.setdefault(name, []).append(hint)
    return found
