"""The mean and variance of a tensor as nodes, for the normalizations that are built from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnkit.ir import Value
from nnkit.rewrite.sketch import Sketch


class Moments(NamedTuple):
    mean: Value
    centered: Value
    """`x - mean`."""
    variance: Value
    """The population variance, as `numpy.var` gives it."""


def moments(sketch: Sketch, x: Value, axes: Sequence[int]) -> Moments:
    """The moments of `x` over `axes`, in its dtype. The reduced axes are kept, with size 1.

    The variance is taken of the centered values, because E[x²] - E[x]² cancels in floats.
    """
    mean = sketch.op("ReduceMean", x, axes)
    centered = sketch.op("Sub", x, mean)
    variance = sketch.op("ReduceMean", sketch.op("Mul", centered, centered), axes)
    return Moments(mean, centered, variance)
