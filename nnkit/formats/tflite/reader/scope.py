"""The state of reading a TFLite file, and the tensors and variables in scope in one subgraph."""

from __future__ import annotations

from collections import Counter

import numpy as np

from nnkit.errors import FileError, UnsupportedError
from nnkit.formats.tflite.records import File
from nnkit.formats.tflite.tensors import Tensors
from nnkit.ir import (
    Array,
    TensorType,
    Value,
)
from nnkit.ops.base import require
from nnkit.rewrite import GraphBuilder
from nnkit.settings import beyond, limits


class FileState:
    """What all subgraphs of a file share while it is read."""

    def __init__(self, file: File, name: str) -> None:
        self.subgraphs = file.subgraphs
        self.tensors = [Tensors(subgraph) for subgraph in file.subgraphs]
        self.variable_tensors: dict[tuple[int, int], str] = {}
        """The variable that a subgraph's tensor is."""
        self.variable_types: dict[str, TensorType] = {}
        self.initial_values: dict[str, Array] = {}
        self.initializers_run: set[int] = set()
        self.name = name
        # A subgraph is read again for each call and until its types settle, so nesting multiplies.
        self._budget = limits.unfolding * sum(
            len(subgraph.operators) for subgraph in file.subgraphs
        )
        for number, tensors in enumerate(self.tensors):
            for index, tensor in enumerate(tensors.records):
                if tensor.is_variable and not tensors.obstacle(index):
                    self._add_variable_tensor(number, index)

    def count_operator(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise FileError(f"its subgraphs unfold too many times, {beyond('unfolding')}")

    def _add_variable_tensor(self, number: int, index: int) -> None:
        tensors = self.tensors[number]
        name = f"{number}:{tensors.names[index]}" if number else tensors.names[index]
        shape = [max(size, 1) if size < 0 else size for size in tensors.records[index].shape]
        type_ = tensors.type(index).with_shape(shape)
        require(
            (type_.nbytes or 0) <= limits.tensor_bytes,
            f"the variable {name!r} is {type_}, whose bytes are {beyond('tensor_bytes')}",
        )
        # LiteRT starts int8 state at its zero point and all other state at 0, whatever the buffer.
        start = type_.quant.zero_point.flat[0] if type_.quant and type_.dtype == np.int8 else 0
        self.variable_tensors[number, index] = name
        self.variable_types[name] = type_
        self.initial_values[name] = np.broadcast_to(np.array(start, type_.dtype), shape)


class Scope:
    """One subgraph's graph so far, and the value that each tensor and variable has in it."""

    def __init__(
        self, file: FileState, index: int, name: str, callers: tuple[int, ...] = ()
    ) -> None:
        self.file = file
        self.subgraph = file.subgraphs[index]
        self.tensors = file.tensors[index]
        self.path = (*callers, index)
        self.reserved = set(self.tensors.names)
        self.builder = GraphBuilder(name, self.reserved)
        self.values: dict[int, Value] = {}
        self.handles: dict[int, str] = {}
        """Resource tensors, with the variables that they stand for."""
        self.variables: dict[str, Value] = {}
        self.variable_inputs: dict[str, Value] = {}
        self.guessed: set[str] = set()
        """Tensors whose shapes rest on what the file declares for an opaque op; it may be stale."""
        self.uses = Counter(i for operator in self.subgraph.operators for i in operator.inputs)

    def nested(self, index: int) -> Scope:
        """The scope of a subgraph that this one calls."""
        subgraphs = self.file.subgraphs
        require(0 <= index < len(subgraphs), f"it calls subgraph {index}, which is not there")
        if index in self.path or len(self.path) > limits.nesting:
            raise UnsupportedError(f"subgraphs that recurse, or nest {beyond('nesting')}")
        return Scope(self.file, index, subgraphs[index].name or f"subgraph {index}", self.path)

    def add_input(self, index: int, type_: TensorType) -> None:
        require(index not in self.values, f"it lists the input {self.tensors.names[index]!r} twice")
        self.values[index] = self.builder.input(self.tensors.names[index], type_)

    def variable(self, name: str, type_: TensorType) -> Value:
        """What the variable holds now; at first, a further input of the graph."""
        if name not in self.variables:
            fresh = self.builder.layer(name, "variable").fresh_name(f"{name}/state")
            self.variables[name] = self.variable_inputs[name] = self.builder.input(fresh, type_)
        return self.variables[name]

    def variable_name(self, index: int) -> str | None:
        """The variable that a tensor is, if it is one."""
        return self.file.variable_tensors.get((self.path[-1], index))

    def value(self, index: int) -> Value:
        if variable := self.variable_name(index):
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
