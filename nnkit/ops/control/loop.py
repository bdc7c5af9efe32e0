"""ONNX's Loop, and Refuse, which stands in for a branch that cannot run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import UNKNOWN, Array, Dim, Graph, TensorType, Value, is_at_least
from nnkit.ops.base import Op, op, require
from nnkit.ops.control.subgraphs import (
    Control,
    carried_type,
    require_another_round,
    require_truth_value,
    result_types,
)
from nnkit.ops.dims import single_dim
from nnkit.settings import limits


@op
class Loop(Control):
    """ONNX's Loop, with what the body uses passed as operands after the `carried` ones.

    The body takes the round's number and those operands. It returns whether to go on, the new
    carried values, and any values to be stacked.
    """

    body: Graph
    carried: int

    def infer(self, limit: Value, condition: Value, *arguments: Value) -> list[TensorType]:
        is_count = limit.dtype == np.int64 and limit.type.size in (1, None)
        require(is_count, f"a trip count cannot be {limit.type}")
        require(0 <= self.carried < len(self.body.outputs), "its body returns too few values")
        counter = Value("round", limit.type.with_shape(()))
        verdict, *results = result_types(self.body, [counter, *arguments])
        require_truth_value(condition.type)
        require_truth_value(verdict)
        types = []
        for port, value in enumerate(arguments[: self.carried], 1):
            old, new = (self.body.value(n[port]) for n in (self.body.inputs, self.body.outputs))
            fits = old.dtype == new.dtype and old.type.admits(new.shape)
            require(fits, f"{new.type} cannot stand in for {old.type}")
            types.append(carried_type(value.type, old, new))
        rounds = self.rounds(limit, condition)
        return types + [t.with_shape((rounds, *t.shape)) for t in results[self.carried :]]

    def rounds(self, limit: Value, condition: Value) -> Dim:
        """How often the body runs, if that is known before a run."""
        verdicts = (condition.known, self.body.value(self.body.outputs[0]).known)
        if not all(known is not None and known.all() for known in verdicts):
            return UNKNOWN
        if isinstance(rounds := single_dim(limit), str):
            return rounds if is_at_least(rounds, 0) else UNKNOWN
        return max(rounds, 0) if rounds <= limits.loop_rounds else UNKNOWN

    def run(self, limit: Array, condition: Array, *arguments: Array) -> list[Array]:
        state, fixed = list(arguments[: self.carried]), arguments[self.carried :]
        collected: list[list[Array]] = []
        while len(collected) < limit.item() and condition.item():
            number = len(collected)
            require_another_round(number)
            condition, *results = self.call(self.body, [np.array(number), *state, *fixed])
            require(condition.size == 1, f"its condition has {condition.size} elements")
            state = results[: self.carried]
            collected.append(results[self.carried :])
        if not collected:
            return state + self._empty_stacks(arguments)
        stacks = list(zip(*collected, strict=True))
        is_even = all(len({part.shape for part in stack}) == 1 for stack in stacks)
        require(is_even, "a value that it stacks changes its shape")
        return state + list(map(np.stack, stacks))

    def _empty_stacks(self, arguments: Sequence[Array]) -> list[Array]:
        values = [Value("", TensorType(a.dtype, a.shape)) for a in (np.array(0), *arguments)]
        return [
            np.empty((0, *(dim if isinstance(dim, int) else 0 for dim in t.shape)), t.dtype)
            for t in result_types(self.body, values)[1 + self.carried :]
        ]


@op
class Refuse(Op):
    """Stands in for a branch that does not fit the model's types. A run that takes it ends."""

    family = "control"
    kinds = ""
    in_onnx = False
    folds = False

    types: tuple[TensorType, ...]
    reason: str

    def infer(self) -> Sequence[TensorType]:
        return self.types

    def run(self) -> Array:
        raise GraphError(self.reason)
