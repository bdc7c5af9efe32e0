"""Interpolation filters, which weigh the elements around a fractional position."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnkit.ir import Array


class Filter(NamedTuple):
    radius: int
    weight: Callable[[Array], Array]
    """Of an element at this distance."""

    def taps(self, positions: Array, stretch: float = 1) -> tuple[Array, Array]:
        """The elements within reach and their weights, each as [*positions.shape, taps]."""
        reach = math.ceil(self.radius * stretch)
        indices = np.floor(positions)[..., None] + np.arange(1 - reach, reach + 1)
        weights = self.weight(np.abs(indices - positions[..., None]) / stretch)
        return indices.astype(np.int64), weights


LINEAR = Filter(1, lambda distance: np.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' kernel, whose slope at distance 1 is `a`."""

    def weight(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        return np.where(d <= 1, near, np.where(d < 2, far, 0))

    return Filter(2, weight)


def normalized(
    indices: Array, weights: Array, size: int, exclude_outside: bool, dtype: DTypeLike
) -> tuple[Array, Array]:
    """Taps within an axis, whose weights add up to 1. Beyond it, the edge repeats or none count."""
    inside = np.clip(indices, 0, size - 1)
    weights = weights * (inside == indices) if exclude_outside else weights
    return inside, (weights / weights.sum(-1, keepdims=True)).astype(dtype)


def resampled(x: Array, axis: int, indices: Array, weights: Array, exclude_outside: bool) -> Array:
    """Weighted means along an axis."""
    inside, weights = normalized(indices, weights, x.shape[axis], exclude_outside, x.dtype)
    along = (-1,) + (1,) * (x.ndim - axis - 1)
    taps = zip(inside.T, weights.T, strict=True)
    return np.asarray(sum(x.take(index, axis) * weight.reshape(along) for index, weight in taps))


class SparseWeights(NamedTuple):
    """A [sample, element] matrix by its nonzero entries in row order, as an axis may be long."""

    shape: tuple[int, int]
    places: Array
    """In the flattened matrix."""
    factors: Array

    @classmethod
    def of(cls, old: int, indices: Array, weights: Array) -> SparseWeights:
        """From [sample, tap] arrays. The taps of one element add up."""
        places = indices + old * np.arange(len(indices))[:, None]
        return cls((len(indices), old), *_summed(places.ravel(), weights.ravel()))

    @classmethod
    def identity(cls, size: int) -> SparseWeights:
        return cls((size, size), np.arange(size) * (size + 1), np.ones(size, np.float32))

    def is_close(self, other: SparseWeights, tolerance: float) -> bool:
        places = np.concatenate([self.places, other.places])
        _, differences = _summed(places, np.concatenate([self.factors, -other.factors]))
        return self.shape == other.shape and bool((abs(differences) <= tolerance).all())

    def taps(self) -> tuple[Array, Array]:
        """As few as there can be, as [sample, tap]. A sample with fewer gets weights of 0."""
        samples, elements = np.divmod(self.places, self.shape[1])
        ranks = np.arange(len(samples)) - np.searchsorted(samples, samples)
        indices = np.zeros((self.shape[0], ranks.max(initial=0) + 1), np.int64)
        weights = np.zeros(indices.shape, np.float32)
        indices[samples, ranks], weights[samples, ranks] = elements, self.factors
        return indices, weights


def _summed(places: Array, factors: Array) -> tuple[Array, Array]:
    distinct, numbers = np.unique(places, return_inverse=True)
    sums = np.bincount(numbers, factors, len(distinct)).astype(np.float32)
    return distinct[sums != 0], sums[sums != 0]
