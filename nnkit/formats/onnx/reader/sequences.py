"""Removing sequences from a graph, because nnkit has only tensors.

An operator that reads a sequence gets the tensors that the sequence was built from as inputs, and a
domain that says how it was built. A sequence with any other use stays, and is opaque.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nnkit.formats.onnx.records import Operator

LISTED = "listed sequence"
"""The operator takes its own further inputs, and then the items."""
SPLIT = "split sequence"
"""The operator takes its own further inputs, and then those of the SplitToSequence."""

# The operators that can read each kind, with the number of their inputs.
_READERS = {
    LISTED: {"SequenceAt": 2, "SequenceLength": 1, "ConcatFromSequence": 1},
    SPLIT: {"SequenceAt": 2, "SequenceLength": 1},
}
_MAKERS = {"SequenceEmpty": LISTED, "SequenceConstruct": LISTED, "SplitToSequence": SPLIT}
OPERATORS = {*_MAKERS, "SequenceInsert", *_READERS[LISTED]}


def without_sequences(operators: Sequence[Operator], outputs: Iterable[str]) -> list[Operator]:
    makers: dict[str, Operator] = {}
    resolved = [_resolved(operator, makers) for operator in operators]
    needed, kept = set(outputs), []
    for operator in reversed(resolved):
        if operator.label not in makers or operator.label in needed:
            needed.update(operator.inputs + operator.captures)
            kept.append(operator)
    return kept[::-1]


def _resolved(operator: Operator, makers: dict[str, Operator]) -> Operator:
    """Notes in `makers` how a sequence comes about, as one split or one list."""
    op, inputs = operator.op, operator.inputs
    if operator.domain or len(operator.outputs) != 1:
        return operator
    maker = makers.get(inputs[0]) if inputs else None
    if op in _MAKERS:
        makers[operator.label] = replace(operator, domain=_MAKERS[op])
    elif maker and maker.domain == LISTED and op == "SequenceInsert" and not any(inputs[2:]):
        makers[operator.label] = replace(maker, inputs=maker.inputs + inputs[1:2])
    elif maker and len(inputs) == _READERS[maker.domain].get(op):
        cut = maker.attributes if maker.domain == SPLIT else {}
        return replace(
            operator,
            domain=maker.domain,
            inputs=inputs[1:] + maker.inputs,
            attributes={**cut, **operator.attributes},
        )
    return operator
