"""State, which is an input and an output of a graph, as TFLite's two kinds of variable."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.writer.drafts import Draft, constant, draft
from nnkit.ir import Graph, Node, TensorType, Value, Variable
from nnkit.ops import op_of
from nnkit.ops.recurrent.base import Recurrent

HANDLE = TensorType(np.dtype(object), ())


def state_steps(graph: Graph, node: Node) -> list[tuple[Value, Value]]:
    """The operands that the node's operator changes in place, each with what it then holds."""
    if node.op == "Opaque" and (original := original_of(node)):
        records = [original.tensors.records[i] for i in original.operator.inputs if i is not None]
        operands = zip(records, map(graph.value, node.present_inputs), strict=False)
        return [(x, x) for record, x in operands if record.is_variable and x.dtype != object]
    if not isinstance(op := op_of(node), Recurrent):
        return []
    given, news = op.by_port(graph.inputs_of(node)), graph.outputs_of(node)[-len(op.state_ports) :]
    return [(given[port], new) for port, new in zip(op.state_ports, news, strict=True)]


class State:
    """A recurrent layer's state lives in a variable tensor, and all other state in resources."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.problems: list[tuple[Node, str]] = []
        self.tensors: dict[Value, Value] = {}
        """For each value that a variable tensor holds at some time, the first that it holds."""
        self.resources = list(graph.variables)
        by_input = {variable.read: variable for variable in graph.variables}
        for node in graph.nodes:
            for old, new in state_steps(graph, node):
                first = self.tensors[new] = self.tensors.setdefault(old, old)
                variable = by_input.get(first.name)
                if variable is None or not self._fits_a_tensor(variable, old, new):
                    self.problems.append((node, "its state must be its own, and start at zero"))
                else:
                    self.resources = [other for other in self.resources if other is not variable]

    def _fits_a_tensor(self, variable: Variable, old: Value, new: Value) -> bool:
        graph = self._graph
        # LiteRT starts int8 state at its zero point and all other state at 0.
        start = old.quant.zero_point if old.quant and old.dtype == np.int8 else 0
        if variable.initial is None or np.size(start) > 1 or (variable.initial != start).any():
            return False
        if old is new:
            return variable.written is None
        users = graph.consumers(new.name)
        goes_on = any(new is held for user in users for held, _ in state_steps(graph, user))
        is_alone = len(graph.consumers(old.name)) == 1 and old.name not in graph.outputs
        return is_alone and (goes_on or new.name == variable.written)

    def around(self, drafts: list[Draft]) -> list[Draft]:
        """`drafts`, between the operators that read the resources and those that assign them."""
        graph, before, after = self._graph, [], []
        for name, read, written, _ in self.resources:
            before.append(handle := _handle(name))
            if read:
                before.append(draft("READ_VARIABLE", handle.outputs, [graph.value(read)]))
            if written:
                copy = graph.producer(written)
                is_copy = copy and copy.op == "Identity"
                value = graph.value(copy.present_inputs[0] if copy and is_copy else written)
                after.append(draft("ASSIGN_VARIABLE", [*handle.outputs, value], []))
        return before + drafts + after


def initializer(resources: Iterable[tuple[Variable, TensorType]]) -> list[Draft]:
    """The operators that give resources their first values."""
    drafts = []
    for (name, _, _, initial), type_ in resources:
        if initial is not None:
            first = constant(initial, quant=type_.quant, name=f"{name}/initial")
            drafts += [
                handle := _handle(name),
                draft("ASSIGN_VARIABLE", [*handle.outputs, first], []),
            ]
    return drafts


def _handle(name: str) -> Draft:
    return draft("VAR_HANDLE", [], [Value(name, HANDLE)], shared_name=name, container="")
