"""Keeping an If's refusal in every run whose results rest on it.

An If of which one branch refuses has the types of the other. A Shape after it is folded on that
assumption, by nnkit and by onnxruntime alike, and an If that nothing then reads is removed with its
refusal. So a result that may owe only its types to such an If is made to read its elements too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from nnkit.formats.onnx.reader.context import OnnxCall, lower
from nnkit.ir import Value

READ_ONLY_TYPES = (
    *("Shape", "Size", "CastLike", "EyeLike", "OptionalHasElement", "SequenceLength"),
    *("RandomNormalLike", "RandomUniformLike"),
)
"""Their results can be folded, which turns a guess at a type into a number."""


class Guards:
    """Lowers the operators of one graph or function body, of which `results` are the outputs."""

    def __init__(self, results: Container[str]) -> None:
        self._results = results
        self._rests_on: dict[str, set[str]] = defaultdict(set)
        """For each tensor, the outputs of operators that may refuse on which it depends."""
        self._reads: dict[str, set[str]] = defaultdict(set)
        """Those of them without whose elements it cannot be computed."""

    def lower(self, call: OnnxCall, operands: Sequence[Value | None]) -> dict[str, Value]:
        operator, file = call.operator, call.scope.file
        used = operator.inputs + operator.captures
        rests_on = set[str]().union(*(self._rests_on[name] for name in used))
        for name in filter(None, operator.outputs):
            self._rests_on[name] = set(rests_on)
        refusal_count, body_count = file.refusal_count, file.body_count
        outputs = lower(call, operands)
        # A subgraph or a function may ignore an operand.
        is_plain = file.body_count == body_count and operator.op not in READ_ONLY_TYPES
        for name, value in outputs.items():
            reads = self._reads[name]
            if is_plain and value.data is None and value.contents is None:
                reads.update(*(self._reads[x] for x in operator.inputs))
            if name in self._results:
                for source in filter(None, map(call.scope.value, sorted(rests_on - reads))):
                    outputs[name] = _after(call, outputs[name], source)
                reads |= rests_on
            if file.refusal_count > refusal_count:
                self._rests_on[name].add(name)
                reads.add(name)
        return outputs


def _after(call: OnnxCall, x: Value, source: Value) -> Value:
    """`x`, chosen by a condition that always holds, but that only a run can compute."""
    ones = call.op("Cast", call.op("Cast", source, to=np.bool_), to=np.float32)
    holds = call.op("GreaterOrEqual", call.op("ReduceSum", ones, keepdims=False), 0)
    return call.op("Where", holds, x, x)
