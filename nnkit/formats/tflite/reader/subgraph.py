"""Building a graph from one subgraph of the file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

import nnkit.formats.tflite.reader.operators  # noqa: F401
from nnkit.errors import FileError, GraphError, UnsupportedError
from nnkit.formats.tflite.originals import Original, OriginalLayer
from nnkit.formats.tflite.reader.context import TfliteCall, lower
from nnkit.formats.tflite.records import Operator
from nnkit.ir import TensorType, Value
from nnkit.ops.base import require
from nnkit.rewrite import GraphBuilder, LayerSketch

if TYPE_CHECKING:
    from nnkit.formats.tflite.reader.file import FileReader

_NO_RESULT = TensorType(np.dtype(bool), (0,))
# Their results can be folded, which turns a guess at a shape into a number.
_READ_ONLY_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE")
_FOLLOWS_OPAQUE = "only because an earlier op leaves its input's shape unknown"


class SubgraphReader:
    """Variables become values: the reader tracks what each holds after every operator."""

    def __init__(
        self, file: FileReader, index: int, name: str, callers: tuple[int, ...] = ()
    ) -> None:
        self.file = file
        self.subgraph = file.subgraphs[index]
        self.tensors = file.tensors[index]
        self.path = (*callers, index)
        self._reserved = set(self.tensors.names)
        self.builder = GraphBuilder(name, self._reserved)
        self.values: dict[int, Value] = {}
        self.handles: dict[int, str] = {}
        """Resource tensors, with the variables that they stand for."""
        self.variables: dict[str, Value] = {}
        self.variable_inputs: dict[str, Value] = {}
        self._guessed: set[str] = set()
        """Tensors whose shapes rest on what the file declares for an opaque op; it may be stale."""
        self._uses = Counter(i for operator in self.subgraph.operators for i in operator.inputs)

    def add_input(self, index: int, type_: TensorType) -> None:
        require(index not in self.values, f"it lists the input {self.tensors.names[index]!r} twice")
        self.values[index] = self.builder.input(self.tensors.names[index], type_)

    def add_operators(self) -> None:
        for operator in self.subgraph.operators:
            self.file.count_operator()
            self._add(operator)

    def variable(self, name: str, type_: TensorType) -> Value:
        """What the variable holds now; at first, a further input of the graph."""
        if name not in self.variables:
            fresh = self.builder.layer(name, "variable").fresh_name(f"{name}/state")
            self.variables[name] = self.variable_inputs[name] = self.builder.input(fresh, type_)
        return self.variables[name]

    def value(self, index: int) -> Value:
        if variable := self.file.variable_tensors.get((self.path[-1], index)):
            return self.variable(variable, self.file.variable_types[variable])
        if index not in self.values:
            self.values[index] = self._stored(index)
        return self.values[index]

    def _stored(self, index: int) -> Value:
        name, declared = self.tensors.names[index], self.tensors.type(index)
        if reason := self.tensors.obstacle(index):
            return self._stand_in(name, "constant", declared, reason)
        if (data := self.tensors.data(index)) is not None:
            return self.builder.constant(name, data, declared.quant)
        if self._is_scratch(index):
            return self._stand_in(name, "scratch", declared, "a custom op's working memory")
        raise FileError(f"it is damaged: {name!r} is used before any layer computes it")

    def _stand_in(self, name: str, op: str, type_: TensorType, reason: str) -> Value:
        layer = self.builder.layer(name, op)
        return layer.commit({name: layer.op("Opaque", types=(type_,), reason=reason)})[0]

    def _is_scratch(self, index: int) -> bool:
        """Compilers for accelerators give their op tensors that nothing else writes or reads."""
        operators = [op for op in self.subgraph.operators if index in op.inputs + op.outputs]
        return bool(operators) and all(op.is_custom and index not in op.outputs for op in operators)

    def _add(self, operator: Operator) -> None:
        names = [self.tensors.names[index] for index in operator.outputs]
        label = names[0] if names else self.builder.layer("", "").fresh_name(operator.name)
        operands = [
            None if index is None else self.handles.get(index) or self.value(index)
            for index in operator.inputs
        ]
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        is_guessed = any(value.name in self._guessed for value in tensors)
        original = Original(operator, self.tensors, self.file.subgraphs, operands)
        graph, source = self.builder.graph, OriginalLayer(label, operator.name, original)
        first_id = graph.next_id
        layer = LayerSketch(graph, (source,), first_id, reserved=self._reserved)
        call = TfliteCall(operator, layer, self)
        try:
            require(len(set(names)) == len(names), "it lists one output twice")
            if is_guessed and operator.name in _READ_ONLY_SHAPES:
                raise UnsupportedError(_FOLLOWS_OPAQUE)
            outputs = dict(zip(operator.outputs, lower(call, operands), strict=True))
            changes = self._changes(call)
        except (UnsupportedError, GraphError) as error:
            reason = str(error).removeprefix(f"layer {label!r}: ")
            if isinstance(error, GraphError):
                if not is_guessed or len(set(names)) < len(names):
                    raise GraphError(f"layer {label!r} ({operator.name}): {reason}") from None
                reason = _FOLLOWS_OPAQUE
            attrs = {"types": tuple(call.declared or [_NO_RESULT]), "reason": reason}
            opaque = layer.ops("Opaque", tensors, attrs)
            committed = layer.commit(dict(zip(names or [label], opaque, strict=True)))
            self.values.update(zip(operator.outputs, committed, strict=False))
            is_guessed = True
        else:
            self.handles |= {i: x for i, x in outputs.items() if isinstance(x, str)}
            results = {i: x for i, x in outputs.items() if isinstance(x, Value)}
            self._commit(layer, results, changes, operator.inputs)
        self._guessed.update(names if is_guessed else ())
        original.remember(graph, range(first_id, graph.next_id))

    def _changes(self, call: TfliteCall) -> dict[str, Value]:
        """The variables that the operator has changed, with their new values."""
        changes = dict(call.changed_variables)
        for port, value in call.assigned.items():
            index = call.operator.inputs[port]
            if index is None or not (
                name := self.file.variable_tensors.get((self.path[-1], index))
            ):
                raise UnsupportedError("state that is not a variable tensor")
            changes[name] = value
        for name, value in changes.items():
            held = self.file.variable_types.setdefault(name, value.type.anonymous)
            if (value.dtype, value.rank) != (held.dtype, len(held.shape)):
                raise UnsupportedError("a variable whose dtype or rank changes")
            changes[name] = call.relabelled(value, held.quant)
        return changes

    def _commit(
        self,
        layer: LayerSketch,
        results: Mapping[int, Value],
        changes: Mapping[str, Value],
        inputs: Sequence[int | None],
    ) -> None:
        # After a run, a variable tensor with one user holds what that user left in it.
        tensor_of = {
            self.file.variable_tensors.get((self.path[-1], index)): self.tensors.names[index]
            for index in inputs
            if index is not None and self._uses[index] == 1
        }
        homes = {name: tensor_of.get(name) or layer.fresh_name(f"{name}/next") for name in changes}
        named = {self.tensors.names[index]: value for index, value in results.items()}
        layer.commit(
            named | {homes[name]: value for name, value in changes.items()},
            made_up={home for name, home in homes.items() if name not in tensor_of},
        )
        graph = self.builder.graph
        self.values |= {index: graph.value(self.tensors.names[index]) for index in results}
        self.variables |= {name: graph.value(home) for name, home in homes.items()}
