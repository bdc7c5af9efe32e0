"""The sizes at which costs are given, for a model with named dims."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from nnkit.data.input_sizes import Shapes, input_shapes, named_dims, shapes_at
from nnkit.errors import InputError
from nnkit.ir import Dim, Graph
from nnkit.ops.costs import Sized
from nnkit.rewrite import with_input_shapes

Sizes = Mapping[str, int]


def sized(graph: Graph, sizes: Sizes | None = None) -> Sized:
    """`graph` at `sizes`. Other dims get the sizes of a run on seeded noise, if any fit."""
    names, given = named_dims(graph), _checked(graph, {} if sizes is None else sizes)
    if not names:
        return Sized(graph)
    shapes = next(input_shapes(graph, given=given, for_run=False), None)
    if shapes is None:
        if not given:
            return Sized(graph)
        shapes = shapes_at(graph, dict.fromkeys(names, 1) | given)  # for the layer's own refusal
    chosen = sizes_of(graph, shapes)
    for name, size in given.items():
        if (spelled := chosen[str(name)]) != size:
            raise InputError(f"the other sizes make {name!r} {spelled}, not {size}")
    try:
        return Sized(with_input_shapes(graph, shapes), chosen)
    except InputError as error:
        raise InputError(f"{graph.name} has no {Sized(graph, chosen).note}: {error}") from None


def sizes_of(graph: Graph, shapes: Shapes) -> dict[str, int]:
    """The size of each named dim, for inputs of these shapes."""
    return {
        dim: size
        for value in graph.own_inputs
        for dim, size in zip(value.shape, shapes[value.name], strict=True)
        if isinstance(dim, str)
    }


def _checked(graph: Graph, sizes: Sizes) -> dict[Dim, int]:
    if not isinstance(sizes, Mapping):
        raise InputError(f"sizes must be a dict such as {{'length': 128}}, not {sizes!r}")
    names = named_dims(graph)
    for name, size in sizes.items():
        if name not in names:
            has = f"it has {', '.join(map(repr, names))}" if names else "all its sizes are fixed"
            raise InputError(f"{graph.name} has no dim {name!r} in its inputs; {has}")
        if isinstance(size, bool) or not hasattr(size, "__index__") or not 0 <= size < 2**31:
            raise InputError(f"the size of {name!r} must be a whole number below 2**31: {size!r}")
    return {name: operator.index(size) for name, size in sizes.items()}
