"""What a user may ask of a reader or a writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

from nnkit.errors import InputError
from nnkit.ir import Graph, Shape, TensorType, format_shape
from nnkit.lowering import Target


@dataclass(frozen=True)
class ReadOptions:
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    signature: str | None = None
    weights: Path | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.seed is not None and not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"the seed must be a whole number of at least 0, not {self.seed!r}")


@dataclass(frozen=True)
class WriteOptions:
    opset: int | None = None
    expose_state: bool = False
    targets: tuple[Target, ...] = ()
    """What must take every node, besides the format."""
    is_lowered: bool = False
    """A built-in target has brought the graphs into the form in which it has checked them."""


def with_shapes(
    graph: Graph, declared: Mapping[str, TensorType], shapes: Mapping[str, Shape]
) -> dict[str, TensorType]:
    """The types for the inputs of `graph` under the user's `shapes`. It remembers the `declared`.

    No dims at all may stand for any rank.
    """
    graph.declared_shapes = {name: type_.shape for name, type_ in declared.items()}
    for name, shape in shapes.items():
        if name not in declared:
            raise InputError(f"it has no input {name!r}; it has {', '.join(map(repr, declared))}")
        if declared[name].shape and len(shape) != len(declared[name].shape):
            raise InputError(f"{name!r} is {declared[name]}, so it cannot be {format_shape(shape)}")
    return {name: t.with_shape(shapes.get(name, t.shape)) for name, t in declared.items()}
