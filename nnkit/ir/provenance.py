"""Where nodes and values came from: layers for viewing, tensors for diffing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from nnkit.ir.types import Array, Ints, inverse


@dataclass(frozen=True)
class SourceLayer:
    """A layer of the source file, named after its first output, with the file's word for its op."""

    name: str
    op: str
    node: str = field(default="", kw_only=True, compare=False)
    """The name of its ONNX node."""
    module: str = field(default="", kw_only=True, compare=False)
    """The path of the author's module that it is part of, such as `blocks.1.attn`."""

    def describe(self) -> str:
        node = f", node {self.node!r}" if self.node else ""
        module = f" in {self.module!r}" if self.module else ""
        return f"layer {self.name!r} ({self.op}{node}{module})"

    def cite(self, tensor: str) -> str:
        """`tensor`, quoted for a message, with the module or else the node that computes it."""
        if self.module:
            return f"{tensor!r} in {self.module!r}"
        return f"{tensor!r} of node {self.node!r}" if self.node else repr(tensor)


class Step(NamedTuple):
    """A change of layout: a permutation, or a new shape that may hold one -1."""

    kind: Literal["transpose", "reshape"]
    argument: Ints

    def apply(self, array: Array) -> Array:
        if self.kind == "transpose":
            return array.transpose(self.argument)
        return array.reshape(self.argument)

    def undone(self, shape: Ints) -> Step:
        """The step back to a tensor of `shape`."""
        return Step(self.kind, inverse(self.argument) if self.kind == "transpose" else shape)


@dataclass(frozen=True)
class Origin:
    """Says that a value, after `steps`, equals the source file's `tensor`."""

    tensor: str
    steps: tuple[Step, ...] = ()
    is_inherited: bool = False
    """The tensor is not of the file that was read, but of the one that it was exported from."""

    def preceded_by(self, step: Step) -> Origin:
        """The origin of a value that `step` turns into the one with this origin."""
        rest = self.steps
        if rest and rest[0].kind == step.kind:
            following, rest = rest[0], rest[1:]
            if step.kind == "reshape":
                step = following
            else:
                step = Step("transpose", tuple(step.argument[i] for i in following.argument))
        if step == ("transpose", tuple(range(len(step.argument)))):
            return replace(self, steps=rest)
        return replace(self, steps=(step, *rest))

    def to_source(self, array: Array) -> Array:
        for step in self.steps:
            array = step.apply(array)
        return array

    def steps_back(self, shape: Ints) -> list[Step]:
        """The steps that undo `to_source` for a value of `shape`."""
        stand_in: Array = np.empty(shape, "V0")  # has a shape but takes no memory
        back: list[Step] = []
        for step in self.steps:
            back.insert(0, step.undone(stand_in.shape))
            stand_in = step.apply(stand_in)
        return back

    def from_source(self, array: Array, shape: Ints) -> Array:
        for step in self.steps_back(shape):
            array = step.apply(array)
        return array
