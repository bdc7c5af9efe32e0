"""Keeping an If from being optimized away if one of its branches raises an error when taken.

Such an If has the output types of its other branch. nnkit and onnxruntime both fold a later Shape
on that assumption, and then remove the unused If together with its error. So a graph output that
may depend only on the If's types is given a dependency on its data too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

import numpy as np

from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.ir import Value

READ_ONLY_TYPES = (
    *("Shape", "Size", "CastLike", "EyeLike", "OptionalHasElement", "SequenceLength"),
    *("RandomNormalLike", "RandomUniformLike"),
)
"""Their results can be folded, which turns a guess at a type into a number."""


class Guards:
    """Tracks the dependencies in one graph or function body, whose outputs are `results`."""

    def __init__(self, results: Container[str]) -> None:
        self._results = results
        self._rests_on: dict[str, set[str]] = defaultdict(set)
        """For each tensor, the outputs of operators that may refuse on which it depends."""
        self._reads: dict[str, set[str]] = defaultdict(set)
        """Those of them without whose elements it cannot be computed."""
        self._refusal_count = self._body_count = 0
        """The file's counts before the current operator was read."""

    def note_inputs(self, call: OnnxCall) -> None:
        """Call this before the operator is read, since an opaque one has dependencies too."""
        operator, file = call.operator, call.scope.file
        used = operator.inputs + operator.captures
        rests_on = set[str]().union(*(self._rests_on[name] for name in used))
        for name in filter(None, operator.outputs):
            self._rests_on[name] = set(rests_on)
        self._refusal_count, self._body_count = file.refusal_count, file.body_count

    def guarded(self, call: OnnxCall, outputs: dict[str, Value]) -> dict[str, Value]:
        operator, file = call.operator, call.scope.file
        # A subgraph or a function may ignore an operand.
        is_plain = file.body_count == self._body_count and operator.op not in READ_ONLY_TYPES
        for name, value in outputs.items():
            rests_on, reads = self._rests_on[name], self._reads[name]
            if is_plain and value.data is None and value.contents is None:
                reads.update(*(self._reads[x] for x in operator.inputs))
            if name in self._results:
                for source in filter(None, map(call.scope.value, sorted(rests_on - reads))):
                    outputs[name] = _after(call, outputs[name], source)
                reads |= rests_on
            if file.refusal_count > self._refusal_count:
                rests_on.add(name)
                reads.add(name)
        return outputs


def _after(call: OnnxCall, x: Value, source: Value) -> Value:
    """`x`, chosen by a condition that always holds, but that only a run can compute."""
    ones = call.op("Cast", call.op("Cast", source, to=np.bool_), to=np.float32)
    holds = call.op("GreaterOrEqual", call.op("ReduceSum", ones, keepdims=False), 0)
    return call.op("Where", holds, x, x)
