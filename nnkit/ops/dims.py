"""Helpers for dims and axes in type inference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from nnkit.errors import GraphError
from nnkit.ir import UNKNOWN, Dim, Ints, Shape, Value, best_known, bound_of, format_shape
from nnkit.ops.base import require


class UnknownRankError(GraphError):
    """The op may be well-formed, but nnkit has no type for its output."""


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist at rank {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int], rank: int) -> Ints:
    normal = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(normal)) == len(normal), f"the axes {list(normal)} name one axis twice")
    return normal


def known_ints(value: Value) -> Ints | None:
    return None if value.known is None else tuple(value.known.ravel().tolist())


def length_of(vector: Value) -> int:
    """The length of an operand on which an output's rank depends."""
    require(vector.rank == 1, f"{vector.name!r} must be a vector, not {vector.type}")
    length = vector.shape[0]
    if isinstance(length, str):
        raise UnknownRankError(
            f"the output's rank depends on the unknown length of {vector.name!r}"
        )
    require(length <= 64, f"{vector.name!r} lists {length} axes, more than a tensor can have")
    return length


def listed_dims(vector: Value) -> Shape:
    """The elements of a shape-like operand, as far as they are known."""
    length = length_of(vector)
    elements = vector.contents if vector.data is None else vector.data
    return (UNKNOWN,) * length if elements is None else tuple(elements.tolist())


def single_dim(number: Value) -> Dim:
    """The one element of a shape-like operand, as far as it is known."""
    elements = number.contents if number.data is None else number.data
    return UNKNOWN if elements is None else cast("Dim", elements.item())


def mapped(dim: Dim, function: Callable[[int], int]) -> Dim:
    return UNKNOWN if isinstance(dim, str) else function(dim)


def same_dim(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two dims that must be equal."""
    require(a == b or isinstance(a, str) or isinstance(b, str), f"{what} differ: {a} and {b}")
    return a if a == b else best_known((a, b))


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for dims in zip(*(raised(shape, rank) for shape in shapes), strict=True):
        stretched = set(dims) - {1}
        sizes = {dim for dim in stretched if isinstance(dim, int)}
        if len(sizes) > 1:
            listed = " and ".join(map(format_shape, shapes))
            raise GraphError(f"the shapes {listed} do not broadcast")
        # A slice that ends at a dim either has that size, or 1, or does not broadcast against it.
        clipped = {dim for dim in stretched if (bound := bound_of(dim)) and bound[0] in stretched}
        candidates = sizes or stretched - clipped or {1}
        result.append(candidates.pop() if len(candidates) == 1 else UNKNOWN)
    return tuple(result)


def raised(shape: Sequence[Dim], rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def reshape_target(shape: Shape) -> Ints | None:
    """`shape` as an argument of reshape, if it can be one."""
    target = tuple(-1 if isinstance(dim, str) else dim for dim in shape)
    return target if target.count(-1) <= 1 and 0 not in target else None
