"""Axes as products of factors, which Reshapes group anew and Transposes reorder.

[n, 6, h]  ─ Reshape ─>  [n*3, 2, h]      has the factors      (n, 3), (2,), (h,)
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from nnkit.ir import UNKNOWN, Dim, Ints, Shape, dim_product, dim_quotient


class Factor(NamedTuple):
    place: Ints
    """The axis that it started as, and which part it is of each split. It sorts in that order."""
    size: Dim


Axes = Sequence[Sequence[Factor]]
"""The factors of each axis, the slowest first. An axis of size 1 has none."""


def axes_of_shape(shape: Shape) -> Axes:
    return [[] if dim == 1 else [Factor((axis,), dim)] for axis, dim in enumerate(shape)]


def shape_of_axes(axes: Axes) -> Shape:
    return tuple(dim_product(*(factor.size for factor in axis)) for axis in axes)


def flattened(axes: Axes) -> list[Factor]:
    return list(chain.from_iterable(axes))


def reordered(axes: Axes, perm: Ints) -> Axes:
    return [axes[axis] for axis in perm]


def is_in_order(axes: Axes) -> bool:
    """Whether no element has moved."""
    return (factors := flattened(axes)) == sorted(factors)


def regrouped(axes: Axes, shape: Shape) -> Axes | None:
    """The axes after a Reshape. None if it cuts across factors, as from [2, 3] to [3, 2]."""
    pending, result = deque(flattened(axes)), []
    whole = dim_product(*(factor.size for factor in pending))
    if whole == 0 or 0 in shape:
        return None
    if sum(isinstance(dim, str) for dim in shape) == 1:  # whatever its name, it is the rest
        rest = dim_quotient(whole, dim_product(*(dim for dim in shape if isinstance(dim, int))))
        shape = tuple(rest if isinstance(dim, str) else dim for dim in shape)
    for dim in shape:
        axis = []
        while dim != 1 and pending:
            factor = pending.popleft()
            if dim_quotient(dim, factor.size) == UNKNOWN:
                if (rest := dim_quotient(factor.size, dim)) == UNKNOWN:
                    return None
                pending.appendleft(Factor((*factor.place, 1), rest))
                factor = Factor((*factor.place, 0), dim)
            axis.append(factor)
            dim = dim_quotient(dim, factor.size)
        if dim != 1:
            return None
        result.append(axis)
    return None if pending else result


def permutation_to(axes: Axes, order: Sequence[Factor]) -> Ints | None:
    """What brings the factors into `order`, if that keeps each axis whole.

    Axes of size 1 stay where they are.
    """
    filled = (axis for axis, factors in enumerate(axes) if factors)
    moved = iter(sorted(filled, key=lambda axis: order.index(axes[axis][0])))
    perm = tuple(next(moved) if factors else axis for axis, factors in enumerate(axes))
    return perm if flattened(reordered(axes, perm)) == list(order) else None


def by_first_axis(axes: Axes, rank: int) -> Axes:
    """The same factors, grouped as they were at the start."""
    factors = sorted(flattened(axes))
    return [[factor for factor in factors if factor.place[0] == axis] for axis in range(rank)]
