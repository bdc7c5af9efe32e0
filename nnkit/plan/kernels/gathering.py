"""Lookups. A first launch turns indices into offsets, and refuses and disarms any bad one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.plan.kernels.base import Job, generates, sizes
from nnkit.plan.kernels.formula import Formula, IndexMap, Operand, strides_of
from nnkit.plan.kernels.mapping import computed, copy
from nnkit.plan.kernels.movement import require_same_integers


def _offsets(
    job: Job,
    shape: Ints,
    coordinates: Sequence[tuple[IndexMap, int, int]],
    base: IndexMap | None = None,
) -> Value:
    """The sum of `base` and of each coordinate, with its axis's size, times its stride."""
    formula = Formula()
    terms = [formula.read(base).text] if base else []
    for indices, size, stride in coordinates:
        index, least = formula.read(indices, "long"), 0 if job.op.strict else -size
        outside = formula.let("int", f"{index} < {least} || {index} >= {size}")
        cause = f"an index is outside an axis of size {size}"
        formula.refuse(outside.text, job.node.describe(), cause)
        terms.append(f"({outside} ? 0 : (int){index} + ({index} < 0) * {size}) * {stride}")
    return computed(job, formula, formula.let("int", " + ".join(terms)), shape, np.int32)


def _positions(shape: Ints, strides: Ints) -> IndexMap:
    """An index map whose value is its own offset."""
    grids = np.ix_(*(np.arange(n) * stride for n, stride in zip(shape, strides, strict=True)))
    offsets = np.asarray(sum(grids), np.int32)
    return IndexMap(offsets, strides_of(offsets.shape))


def _take(job: Job, x: Value, offsets: Operand, outer: int, inner: int) -> None:
    shape = (outer, math.prod(sizes(offsets)), inner)
    source = IndexMap(x, (math.prod(sizes(x)) // outer, offsets, 1))
    copy(job, source, IndexMap(job.y, strides_of(shape)), shape)


@generates("Gather", integers=True)
def gather(job: Job, x: Value, indices: Value) -> None:
    require_same_integers(job, x, indices)
    shape, axis = sizes(x), job.op.axis % x.rank
    size, inner, given = shape[axis], math.prod(shape[axis + 1 :]), indices.known
    offsets: Operand
    if given is not None and given.min() >= (0 if job.op.strict else -size) and given.max() < size:
        offsets = (given.ravel().astype(np.int64) % size * inner).astype(np.int32)
    else:
        count = math.prod(sizes(indices))
        offsets = _offsets(job, (count,), [(IndexMap(indices, (1,)), size, inner)])
    _take(job, x, offsets, math.prod(shape[:axis]), inner)


@generates("GatherND", integers=True)
def gather_nd(job: Job, x: Value, indices: Value) -> None:
    require_same_integers(job, x, indices)
    shape, shared, (*counts, depth) = sizes(x), job.op.batch_dims, sizes(indices)
    batch, count = math.prod(counts[:shared]), math.prod(counts[shared:])
    coordinates = [
        (IndexMap(indices, (count * depth, depth), at), shape[axis], strides_of(shape)[axis])
        for at, axis in enumerate(range(shared, shared + depth))
    ]
    base = _positions((batch, 1), (math.prod(shape[shared:]), 0))
    offsets = _offsets(job, (batch, count), coordinates, base)
    _take(job, x, offsets, 1, math.prod(shape[shared + depth :]))


@generates("GatherElements", integers=True)
def gather_elements(job: Job, x: Value, indices: Value) -> None:
    require_same_integers(job, x, indices)
    shape, axis, strides = sizes(indices), job.op.axis % x.rank, strides_of(sizes(x))
    base = _positions((*shape[:axis], 1, *shape[axis + 1 :]), strides)
    coordinate = IndexMap(indices, strides_of(shape)), sizes(x)[axis], strides[axis]
    _take(job, x, _offsets(job, shape, [coordinate], base), 1, 1)
