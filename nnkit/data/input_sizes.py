"""Sizes for the named dims of a model's inputs, for when the user gives no inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from nnkit.errors import InputError, NNKitError
from nnkit.ir import Dim, Graph, Ints, format_shape
from nnkit.rewrite import with_input_shapes

MAX_SEEDED_ELEMENTS = 1 << 28
USUAL_SIZES = (64, 224, 256, 512, 16, 4)
OTHER_SIZES = (96, 32, 256, 12, 3)
# Networks that halve an image five times need multiples of this.
_SIZE_STEP = 32

Shapes = dict[str, Ints]


def named_dims(graph: Graph) -> list[str]:
    dims = (dim for value in graph.own_inputs for dim in value.shape)
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def input_shapes(
    graph: Graph,
    batch: int = 1,
    sizes: Sequence[int] = USUAL_SIZES,
    distinct: bool = False,
    given: Mapping[Dim, int] | None = None,
    for_run: bool = True,
) -> Iterator[Shapes]:
    """The shapes that type inference accepts, with each of `sizes` for the dims besides a batch.

    With `distinct`, it first tries a size of its own for each name, such as a height and a width.
    The dims in `given` keep those sizes. Shapes `for_run` are small enough to be filled with noise.
    """
    names = named_dims(graph)
    shapes = [value.shape for value in graph.own_inputs]
    batches = [name for name in names if "batch" in name.lower()]
    batches = batches or [name for name in names if any(x[0] == name for x in shapes if len(x) > 1)]
    others = [name for name in names if name not in batches]
    lengths = [name for name in others if any(x[-1:] == (name,) for x in shapes)]
    ways = [(others, _SIZE_STEP)] if distinct else []
    choices = [(size, way) for size in sizes for way in (*ways, (others, 0))]
    # A state often has its batch second, under no name or another.
    choices += [(size, (lengths, 0)) for size in sizes if lengths]
    tried = []
    for size, (sized, step) in choices:
        chosen: dict[Dim, int] = dict.fromkeys(names, batch)
        chosen |= {name: size + step * i for i, name in enumerate(sized)}
        if (found := shapes_at(graph, {**chosen, **(given or {})})) not in tried:
            tried.append(found)
            if (_is_small(found) or not for_run) and (not names or _fits(graph, found)):
                yield found


def no_size_fits(graph: Graph) -> InputError:
    inputs = ", ".join(f"{v.name!r} is {format_shape(v.shape)}" for v in graph.own_inputs)
    return InputError(
        f"cannot make up the inputs of {graph.name}, where {inputs}: "
        "give inputs, or load it with small, fixed shapes"
    )


def spelled_size(dim: str, sizes: Mapping[Dim, int]) -> int | None:
    """The size of an input's dim whose name is a sum of others, such as `length+past`."""
    total = 0
    for term in dim.replace("-", "+-").split("+"):
        factors = term.removeprefix("-").split("*")
        if factors == [dim] or not all(name in sizes or name.isdecimal() for name in factors):
            return None
        size = math.prod(sizes[name] if name in sizes else int(name) for name in factors)
        total += -size if term.startswith("-") else size
    return total


def shapes_at(graph: Graph, sizes: Mapping[Dim, int]) -> Shapes:
    def size_of(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        spelled = spelled_size(dim.replace(" ", ""), sizes)
        return sizes[dim] if spelled is None else spelled

    return {value.name: tuple(map(size_of, value.shape)) for value in graph.own_inputs}


def _is_small(shapes: Shapes) -> bool:
    return all(math.prod(shape) <= MAX_SEEDED_ELEMENTS for shape in shapes.values())


def _fits(graph: Graph, shapes: Shapes) -> bool:
    try:
        with_input_shapes(graph, shapes)
    except NNKitError:
        return False
    return True
