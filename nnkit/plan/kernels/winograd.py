"""Winograd's minimal filtering, for a CPU's float convolutions of stride 1.

Along an axis, a patch of n inputs and a filter of r taps give n - r + 1 results from n products:
both are transformed, multiplied point by point, and transformed back (Lavin and Gray, 2016).
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from nnkit.ir import Array
from nnkit.ops.nn.window import Sweep
from nnkit.plan.kernels.base import MAX_ELEMENTS, Dispatch, Job, ceil_div
from nnkit.plan.kernels.dense import Product, slots_of
from nnkit.plan.kernels.storing import Store
from nnkit.plan.kernels.windows import still

# By n, the points other than 0, infinity and their own negatives. With these and the limits below,
# the error on noise is at most about 5e-6 of the largest result.
_POINTS = {4: (1,), 6: (0.625, 1.5), 8: (0.5, 1, 2), 10: (0.375, 0.75, 1.25, 2.5)}
_LONGEST_IN_TWO_AXES = 6
# The floats that an item keeps on its stack, for transformed inputs.
_ROOM = 64 << 10
# The patches that are multiplied at a time, and the most in one item.
_ROWS, _BAND = 6, 18
# Enough for the cores to end at about the same time.
_ITEMS_PER_CORE = 4
# Bytes of weights that reach a core in a cycle, from memory and from the shared cache.
_FIRST_READ, _NEXT_READ = 4, 24
# The estimates are rough, and a further kernel takes time to compile.
_WORTHWHILE, _LEAST_CYCLES = 0.8, 200_000


class _Axis(NamedTuple):
    sweep: Sweep
    points: int

    @property
    def results(self) -> int:
        return self.points - self.sweep.kernel + 1

    @property
    def patches(self) -> int:
        return ceil_div(self.sweep.positions, self.results)

    @property
    def transforms(self) -> tuple[Array, Array, Array]:
        """The matrices for the inputs, the filter and the products."""
        return _transforms(self.points, self.sweep.kernel)


class Scheme(NamedTuple):
    down: _Axis
    across: _Axis
    patches: int
    band: int
    """Patches in an item."""
    cycles: float


def cheapest_scheme(job: Job, product: Product) -> Scheme | None:
    """None where plain sums do as well, or where their exactness is needed."""
    (groups, filters, terms), windows = product.filters.shape, product.windows
    depth, lanes = terms // windows.taps, job.tiling.lanes
    is_float = product.reach is None and job.weight_dtype == np.float32
    if not (job.tiling.for_cpu and is_float and isinstance(product.filters.source, np.ndarray)):
        return None
    if groups > 1 or min(depth, filters) < 2 * lanes or len(windows.sweeps) > 2:
        return None
    if any(s.stride > 1 or s.dilation > 1 for s in windows.sweeps):
        return None
    if not np.isfinite(product.filters.source).all():
        return None
    choices = [
        [_Axis(s, n) for n in _POINTS if n > s.kernel] if s.kernel > 1 else [_Axis(s, 1)]
        for s in [still(1), *windows.sweeps][-2:]
    ]
    schemes = []
    for down, across in itertools.product(*choices):
        counts, patches = (
            (down.points, across.points),
            windows.batch * down.patches * across.patches,
        )
        points, size = math.prod(counts), 4 * math.prod(counts) * depth * filters
        is_accurate = min(counts) == 1 or max(counts) <= _LONGEST_IN_TWO_AXES
        band = min(_ROOM // (points * (depth + 2 * lanes)), _BAND) // _ROWS * _ROWS
        if is_accurate and band and size <= MAX_ELEMENTS:
            products = ceil_div(patches, _ROWS) * _ROWS * points * depth * filters / (2 * lanes)
            transforms = patches * points * sum(counts) * (depth + filters) / (2 * lanes)
            reads = size / _FIRST_READ + (ceil_div(patches, band) - 1) * size / _NEXT_READ
            cycles = max(products, reads) + transforms + size / _NEXT_READ
            schemes.append(Scheme(down, across, patches, band, cycles))
    plain = windows.pixels * terms * filters / (2 * lanes)
    best = min(schemes, key=lambda scheme: scheme.cycles, default=None)
    return best if best and plain > _LEAST_CYCLES and best.cycles < _WORTHWHILE * plain else None


def multiply_transformed(job: Job, product: Product, scheme: Scheme, store: Store) -> None:
    (_, filters, terms), lanes = product.filters.shape, job.tiling.lanes
    down, across, patches, band, cycles = scheme
    depth, width = terms // product.windows.taps, 2 * lanes
    panels = ceil_div(filters, width)
    source = np.asarray(product.filters.source)[0, slots_of(filters, lanes, width)]
    by_tap = source.reshape(panels, width, -1, depth).transpose(0, 2, 3, 1)
    transform = np.kron(down.transforms[1], across.transforms[1]).astype(np.float32)
    plain = np.ascontiguousarray(by_tap).reshape(panels, -1, depth * width)
    packed = transform @ plain

    # Items that share patches each transform them, so filters are shared out only to fill cores.
    bands = ceil_div(patches, band)
    block = ceil_div(panels, ceil_div(_ITEMS_PER_CORE * job.tiling.cores, bands))
    items = bands * ceil_div(panels, block)
    numbers = {
        "patches": patches,
        "bands": bands,
        "block": block,
        "depth": depth,
        "channels": filters,
        "pitch": store.pitch,
    }
    for name, axis in ("down", down), ("across", across):
        numbers[f"patches_{name}"] = axis.patches
        numbers[f"size_{name}"] = axis.sweep.size
        numbers[f"before_{name}"] = axis.sweep.before
        numbers[f"positions_{name}"] = axis.sweep.positions
    parameters = {
        "lanes": lanes,
        "down": down,
        "across": across,
        "rows": _ROWS,
        "band": _BAND,
        "room": _ROOM,
        "combination": _combination,
        "finish": store,
    }
    zeros = np.zeros(depth, np.float32)
    operands = {**store.operands, "x": product.x, "panels": packed, "plain": plain, "zeros": zeros}
    job.dispatches.append(
        Dispatch("winograd", items, 1, int(cycles / items), operands, parameters, numbers)
    )


@functools.cache
def _transforms(count: int, taps: int) -> tuple[Array, Array, Array]:
    """Polynomials are multiplied by their values at the points; filtering is the transpose."""
    if count == 1:
        return np.eye(1), np.eye(1), np.eye(1)
    points = np.array([0, *_POINTS[count], *np.negative(_POINTS[count])])

    def values(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.append(polyfromroots(np.delete(points, i)), 0) for i in range(count - 1)]
    inputs = np.array([*others, polyfromroots(points)])
    scales = np.diag(values(count) @ inputs.T)
    return inputs, values(taps) / scales[:, None], values(count - taps + 1).T


def _combination(factors: Array, name: str) -> str:
    """The sum of the variables `name`0, `name`1 and so on, times `factors`. Even and odd ones are
    summed apart, because the rows for a point and for its negative then share both sums."""
    sums = []
    for first in (0, 1):
        terms = [(i, f) for i, f in enumerate(factors) if i % 2 == first and abs(f) > 1e-9]
        if terms:
            sign = np.sign(terms[0][1])
            products = (f"{np.float32(sign * f)!s}f * {name}{i}" for i, f in terms)
            sums.append(f"{'-' if sign < 0 else '+'} ({' + '.join(products)})")
    return " ".join(sums).removeprefix("+ ")
