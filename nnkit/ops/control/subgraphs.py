"""Ops that run subgraphs. A subgraph sees nothing but its inputs, and has its own dim names."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from nnkit.errors import GraphError
from nnkit.ir import UNKNOWN, Array, Dim, Graph, TensorType, Value, substituted
from nnkit.ops.base import Op, op, require
from nnkit.ops.interpreter import Interpreter
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.settings import beyond, limits


def require_another_round(rounds_done: int) -> None:
    if rounds_done >= limits.loop_rounds:
        raise GraphError(f"its rounds go {beyond('loop_rounds')}")


class Control(Op):
    family = "control"
    kinds = ""
    in_onnx = False
    folds = False

    @functools.cached_property
    def _interpreters(self) -> dict[Graph, Interpreter]:
        return {}

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        if graph not in self._interpreters:
            self._interpreters[graph] = Interpreter(graph)
        results = self._interpreters[graph].run(dict(zip(graph.inputs, arguments, strict=True)))
        return [results[name] for name in graph.outputs]

    def macs(self, output: Value, *operands: Value) -> int | None:
        return None


def result_types(graph: Graph, arguments: Sequence[Value]) -> list[TensorType]:
    """What `graph` returns for `arguments`, under the caller's names for dims."""
    require(len(arguments) == len(graph.inputs), f"{graph.name} takes {len(graph.inputs)} inputs")
    outer: dict[Dim, Dim] = {}
    for parameter, argument in zip(map(graph.value, graph.inputs), arguments, strict=True):
        fits = parameter.type.real.dtype == argument.dtype and parameter.type.admits(argument.shape)
        require(fits, f"{graph.name} takes {parameter.type}, not {argument.type}")
        outer |= dict(zip(parameter.shape, argument.shape, strict=True))
    return [
        result.type.real.with_shape([substituted(dim, outer) for dim in result.shape])
        for result in map(graph.value, graph.outputs)
    ]


def carried_type(first: TensorType, into: Value, out_of: Value) -> TensorType:
    """For a value that a loop carries: `first`, without the sizes that its body changes."""
    dims = zip(first.shape, into.shape, out_of.shape, strict=True)
    return first.with_shape([dim if a == b else UNKNOWN for dim, a, b in dims])


def _either(a: Sequence[TensorType], b: Sequence[TensorType]) -> list[TensorType]:
    alike = [(t.dtype, len(t.shape)) for t in a] == [(t.dtype, len(t.shape)) for t in b]
    require(alike, f"{', '.join(map(str, a))} cannot stand in for {', '.join(map(str, b))}")
    return [x.widened(y.shape) for x, y in zip(a, b, strict=True)]


def require_truth_value(type_: TensorType) -> None:
    require(type_.dtype == bool and type_.size in (1, None), f"a condition cannot be {type_}")


@op
class If(Control):
    """ONNX's If, with what the branches use passed as operands."""

    then_branch: Graph
    else_branch: Graph

    def infer(self, condition: Value, *arguments: Value) -> list[TensorType]:
        require_truth_value(condition.type)
        return _either(*(result_types(g, arguments) for g in (self.then_branch, self.else_branch)))

    def run(self, condition: Array, *arguments: Array) -> list[Array]:
        return self.call(self.then_branch if condition.item() else self.else_branch, arguments)


@op
class While(Control):
    """Replaces its operands by what `body` makes of them, as long as `condition` holds."""

    condition: Graph
    body: Graph

    def infer(self, *carried: Value) -> list[TensorType]:
        verdicts = result_types(self.condition, carried)
        require(len(verdicts) == 1, f"its condition has {len(verdicts)} outputs")
        require_truth_value(verdicts[0])
        _either([value.type for value in carried], result_types(self.body, carried))
        ports = zip(carried, self.body.inputs, self.body.outputs, strict=True)
        return [carried_type(x.type, self.body.value(a), self.body.value(b)) for x, a, b in ports]

    def run(self, *carried: Array) -> list[Array]:
        state, rounds = list(carried), 0
        while True:
            [verdict] = self.call(self.condition, state)
            require(verdict.size == 1, f"its condition has {verdict.size} elements")
            if not verdict.item():
                return state
            require_another_round(rounds)
            state, rounds = self.call(self.body, state), rounds + 1


@op
class Composite(Control):
    """A named op that is defined by its `body`."""

    name: str
    body: Graph

    def infer(self, *arguments: Value) -> list[TensorType]:
        return result_types(self.body, arguments)

    def run(self, *arguments: Array) -> list[Array]:
        return self.call(self.body, arguments)


@exact("If", "While", "Composite")
def pass_integers_on(op: Control, outputs: object, *operands: Stored) -> Array | Sequence[Array]:
    return op.run(*(operand.data for operand in operands))
