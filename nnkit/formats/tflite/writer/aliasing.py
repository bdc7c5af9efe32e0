"""Keeping LiteRT from overwriting a tensor that is still needed.

Its arena planner gives a view, such as a RESHAPE, the buffer of its operand. It also lets some
operators write their result over an operand, if that operand and the first owner of its buffer have
one reader each. The readers of the tensors between those two are not counted:

    a ─ ADD ─> b ─ RESHAPE ─> c ─ SOFTMAX ─> d      all four are in one buffer,
               └─ MUL                               so MUL may read d in place of b

A SLICE of the whole of `c` gives such an operator a buffer of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from nnkit.formats.tflite.writer.drafts import Draft, draft
from nnkit.ir import Graph, Value

# The kernels that set `inplace_operator`. Those that overwrite may take so many first operands.
_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
_OVERWRITING = {"ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}
_LEAST_OVERWRITTEN_BYTES = 5


def with_protective_copies(graph: Graph, drafts: Sequence[Draft]) -> list[Draft]:
    buffers = _Buffers(graph, drafts)
    copied = {op: [x for x in buffers.overwritten(op) if buffers.harms(op, x)] for op in drafts}
    result = []
    for operator, operands in copied.items():
        for x in operands:
            copy = Value(x.name, x.type)
            sizes = [dim if isinstance(dim, int) else -1 for dim in x.shape]
            result.append(draft("SLICE", [x, [0] * x.rank, sizes], [copy]))
            operator.inputs[operator.inputs.index(x)] = copy
        result.append(operator)
    return result


class _Buffers:
    """What may be shared under any delegate, which can take over and reorder any operators."""

    def __init__(self, graph: Graph, drafts: Sequence[Draft]) -> None:
        self._interface = {*graph.own_inputs, *graph.own_outputs}
        self._places = {operator: place for place, operator in enumerate(drafts)}
        self._makers: dict[object, Draft] = {y: op for op in drafts for y in op.outputs}
        self._readers: dict[object, list[Draft]] = defaultdict(list)
        for operator in drafts:
            for x in operator.inputs:
                self._readers[x].append(operator)

    def overwritten(self, operator: Draft) -> list[Value]:
        """The operands whose buffer may become that of the operator's result."""
        if operator.name not in _OVERWRITING or operator.outputs[0] in self._interface:
            return []
        size = operator.outputs[0].type.nbytes
        if size is not None and size < _LEAST_OVERWRITTEN_BYTES:
            return []
        return [
            x
            for x in operator.inputs[: _OVERWRITING[operator.name]]
            if isinstance(x, Value) and x in self._makers and self._has_one_reader(x)
            if size is None or x.type.nbytes in (size, None)
        ]

    def harms(self, operator: Draft, x: Value) -> bool:
        """Whether another operator may read the buffer of `x` after this one has overwritten it."""
        owner = None
        while True:
            maker = self._makers.get(x)
            if self._has_one_reader(x) or (maker and self.overwritten(maker)):
                owner = x
            if not (maker and (viewed := self._viewed(maker))):
                break
            x = viewed
        assert owner is not None
        return not self._all_precede(self._readers_through_views(owner), operator)

    def _has_one_reader(self, x: Value) -> bool:
        return len(self._readers[x]) == 1 and x not in self._interface

    def _viewed(self, operator: Draft) -> Value | None:
        if operator.name not in _VIEWS or operator.outputs[0] in self._interface:
            return None
        x = operator.inputs[0]
        return x if isinstance(x, Value) and x in self._makers else None

    def _readers_through_views(self, x: Value) -> set[Draft]:
        found, pending = set(), [x]
        while pending:
            for reader in self._readers[x := pending.pop()]:
                found.add(reader)
                if self._viewed(reader) is x:
                    pending += reader.outputs
        return found

    def _all_precede(self, readers: set[Draft], operator: Draft) -> bool:
        """Whether `operator` depends on each of the other `readers`."""
        earliest = min(map(self._places.__getitem__, readers))
        ancestors, pending = {operator}, [operator]
        while pending:
            for maker in filter(None, map(self._makers.get, pending.pop().inputs)):
                if maker not in ancestors and self._places[maker] >= earliest:
                    ancestors.add(maker)
                    pending.append(maker)
        return readers <= ancestors
