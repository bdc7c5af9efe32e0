"""The state of reading an ONNX file, and the tensors in scope in one graph or function body."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto

from nnkit.errors import FileError, UnsupportedError
from nnkit.formats.onnx.reader.sequences import without_sequences
from nnkit.formats.onnx.records import Operator, functions_of, operators_of
from nnkit.formats.onnx.tensors import Storage, text
from nnkit.ir import Value
from nnkit.settings import beyond, limits

# A small graph may well call large functions, so it counts as so many nodes more.
_ALLOWANCE = 500


class File:
    """What all scopes of a model share."""

    def __init__(self, model: ModelProto, storage: Storage, seed: int | None) -> None:
        self.storage = storage
        self.seeds = None if seed is None else np.random.default_rng(seed)
        """Gives each random operator a seed of its own."""
        self.functions = functions_of(model)
        self.stored_types = {text(x.name): x.data_type for x in model.graph.initializer}
        """The types that the main graph's initializers have in the file, before any widening."""
        self.opaque_count = 0
        self.refusal_count = 0
        """How many branches have been read that refuse when they are taken."""
        self.body_count = 0
        """How many graphs and function bodies have been read."""
        self.model = model
        self._guesses: dict[str, bool] = {}
        # Functions that call functions, and loops that are read until their types settle, multiply.
        self._budget = limits.unfolding * (_ALLOWANCE + len(model.graph.node))

    def guess(self, layer: str) -> bool:
        """Whether an If whose branches give different ranks is to keep the first."""
        return self._guesses.setdefault(layer, True)

    def guess_again(self) -> bool:
        """Move on to the next combination of guesses, if there is one."""
        while self._guesses:
            layer, was_first = self._guesses.popitem()
            if was_first:
                self._guesses[layer] = False
                return True
        return False

    def count_nodes(self, count: int) -> None:
        if count > limits.ops:
            raise FileError(f"it has a graph of {count:,} nodes, {beyond('ops')}")
        self._budget -= count
        if self._budget < 0:
            raise FileError(
                f"its functions and subgraphs unfold too many times, {beyond('unfolding')}"
            )


@dataclass
class Scope:
    file: File
    opsets: Mapping[str, int]
    bindings: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the function that it is part of."""
    values: dict[str, Value | None] = field(default_factory=dict)
    """None stands for an optional input that a function was not given."""
    outer: Scope | None = None
    """The scope around a branch that is resolved, and so is part of the same graph."""
    depth: int = 0
    is_looped: bool = False

    def __post_init__(self) -> None:
        if self.depth > limits.nesting:
            raise UnsupportedError(f"recursion, or nesting {beyond('nesting')}")

    def __contains__(self, name: object) -> bool:
        return name in self.values or (self.outer is not None and name in self.outer)

    def value(self, name: str) -> Value | None:
        if name and name not in self.values:
            if self.outer is None:
                raise FileError(f"it has a dangling output: nothing gives {name!r}")
            return self.outer.value(name)
        return self.values[name] if name else None

    def nested(self, outer: Scope | None = None) -> Scope:
        return replace(self, values={}, outer=outer, depth=self.depth + 1)

    def operators(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], stored: Container[str] = ()
    ) -> list[Operator]:
        self.file.count_nodes(len(nodes))
        self.file.body_count += 1
        ordered = operators_of(nodes, lambda name: name in self or name in stored, self.bindings)
        return without_sequences(ordered, outputs)
