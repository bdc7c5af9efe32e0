"""The two kinds of record in a graph. Both are frozen, so copies of a graph share them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nnkit.ir.provenance import Origin, SourceLayer
from nnkit.ir.types import Array, Quantization, Shape, TensorType


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Value:
    """A tensor: an input of the graph, a constant, or the output of a node. It is immutable.

    `name` is unique in its graph, `type` is a `TensorType`, and only a constant has `data`.
    """

    name: str
    type: TensorType
    data: Array | None = None
    """A constant's read-only elements."""
    contents: Array | None = None
    """What inference knows of a small computed tensor: an object array if it holds dim names."""
    origins: tuple[Origin, ...] = ()
    """The source layers' outputs that it equals; several once a pass has merged values."""

    def __repr__(self) -> str:
        return f"<{'tensor' if self.data is None else 'constant'} {self.name!r}: {self.type}>"

    @property
    def shape(self) -> Shape:
        """For each dim, its size, or a name if the size is not fixed."""
        return self.type.shape

    @property
    def rank(self) -> int:
        """The number of dims."""
        return len(self.type.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored dtype, which is an integer type if the tensor is quantized."""
        return self.type.dtype

    @property
    def quant(self) -> Quantization | None:
        """The `scale`, `zero_point` and `axis` of a quantized tensor, or else None."""
        return self.type.quant

    @property
    def known(self) -> Array | None:
        """The elements, if every one is known without a run."""
        if self.data is not None:
            return self.data
        return None if self.contents is None or self.contents.dtype == object else self.contents


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One use of an op in a graph. It is immutable.

    `op` is the op's name, and `attrs` has all its attributes, defaults included. `inputs` and
    `outputs` are tuples of tensor names, with None for an absent optional input.
    """

    id: int
    op: str
    inputs: tuple[str | None, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    sources: tuple[SourceLayer, ...] = ()
    made_by: str | None = None
    """The rule that added this node; None if it is part of its source layer."""
    position: int = field(default=0, repr=False)
    """Where it stands in the source's order. Never less than that of a node that feeds it."""

    @property
    def present_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name is not None)

    @property
    def layer_name(self) -> str:
        return self.sources[-1].name if self.sources else self.outputs[0]

    @property
    def source(self) -> SourceLayer:
        """The layer that people know it as: a Conv that has taken in a norm is still the Conv."""
        alike = (source for source in self.sources if source.op == self.op)
        return next(
            alike, self.sources[-1] if self.sources else SourceLayer(self.outputs[0], self.op)
        )

    def describe(self) -> str:
        """The node as a message names it."""
        source = self.source
        op = source.op if self.made_by is None else self.op
        return replace(source, name=self.layer_name, op=op).describe()
