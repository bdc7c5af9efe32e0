"""Sizes for the named dims of a model's inputs, for when the user gives no inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from nnkit.errors import InputError, NNKitError
from nnkit.ir import Dim, Graph, Ints, format_shape
from nnkit.rewrite import with_input_shapes

MAX_SEEDED_ELEMENTS = 1 << 28
USUAL_SIZES = (64, 224, 256, 16, 4)
OTHER_SIZES = (96, 32, 256, 12, 3)
# Networks that halve an image five times need multiples of this.
_SIZE_STEP = 32

Shapes = dict[str, Ints]


def named_dims(graph: Graph) -> list[str]:
    dims = (dim for value in graph.own_inputs for dim in value.shape)
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def input_shapes(
    graph: Graph, batch: int = 1, sizes: Sequence[int] = USUAL_SIZES, distinct: bool = False
) -> Iterator[Shapes]:
    """The shapes that type inference accepts, with each of `sizes` for the dims besides a batch.

    With `distinct`, it first tries a size of its own for each name, such as a height and a width.
    """
    names = named_dims(graph)
    batches = {name for name in names if "batch" in name.lower()} or {
        value.shape[0] for value in graph.own_inputs if value.rank > 1
    }
    others = [name for name in names if name not in batches]
    tried = []
    for size in sizes:
        for step in (_SIZE_STEP, 0) if distinct else (0,):
            chosen: dict[Dim, int] = {name: size + step * i for i, name in enumerate(others)}
            shapes = _with_sizes(graph, dict.fromkeys(batches, batch) | chosen)
            if shapes not in tried:
                tried.append(shapes)
                if _is_small(shapes) and (not names or _fits(graph, shapes)):
                    yield shapes


def no_size_fits(graph: Graph) -> InputError:
    inputs = ", ".join(f"{v.name!r} is {format_shape(v.shape)}" for v in graph.own_inputs)
    return InputError(
        f"cannot make up the inputs of {graph.name}, where {inputs}: "
        "give inputs, or load it with small, fixed shapes"
    )


def _with_sizes(graph: Graph, sizes: dict[Dim, int]) -> Shapes:
    def size_of(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        terms = [term.strip() for term in dim.split("+")]  # as in "past + length"
        if all(term in sizes or term.isdecimal() for term in terms):
            return sum(sizes[term] if term in sizes else int(term) for term in terms)
        return sizes[dim]

    return {value.name: tuple(map(size_of, value.shape)) for value in graph.own_inputs}


def _is_small(shapes: Shapes) -> bool:
    return all(math.prod(shape) <= MAX_SEEDED_ELEMENTS for shape in shapes.values())


def _fits(graph: Graph, shapes: Shapes) -> bool:
    try:
        with_input_shapes(graph, shapes)
    except NNKitError:
        return False
    return True
