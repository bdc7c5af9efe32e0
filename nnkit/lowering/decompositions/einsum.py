"""Einstein sums as matrix products, two operands at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnkit.ir import Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.math.matmul import Einsum


class _Term(NamedTuple):
    x: Value
    labels: list[str]


@decomposes("Einsum", on="plain", before_layout=True)
def einsum_as_matmuls(at: NodePatch, op: Einsum, *operands: Value) -> Value:
    inputs, output = op.terms()
    terms = [_Term(x, _labels(term, x)) for x, term in zip(operands, inputs, strict=True)]
    need(all(len(set(labels)) == len(labels) for _, labels in terms), "it takes a diagonal")
    wanted = _labels(output, at.y)
    total = _summed(at, terms[0], {*wanted, *(k for term in terms[1:] for k in term.labels)})
    for place, term in enumerate(terms[1:], 2):
        kept = {*wanted, *(label for later in terms[place:] for label in later.labels)}
        total = _product(at, total, term, kept)
    return _ordered(at, total, wanted)


def _labels(term: str, x: Value) -> list[str]:
    """The axes under an ellipsis are numbered from its end, where broadcasting aligns them."""
    before, dots, after = term.partition(".")
    spare = x.rank - len(before + after) if dots else 0
    return [*before, *map(str, range(spare, 0, -1)), *after]


def _summed(at: NodePatch, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    x = at.op("ReduceSum", term.x, axes, keepdims=False) if axes else term.x
    return _Term(x, [label for label in term.labels if label in kept])


def _ordered(at: NodePatch, term: _Term, labels: Sequence[str]) -> Value:
    perm = [term.labels.index(label) for label in labels]
    return term.x if perm == sorted(perm) else at.transpose(term.x, perm)


def _product(at: NodePatch, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    # Along an axis that only one of them really has, that one is summed alone.
    wide = [{k for k, dim in zip(labels, x.shape, strict=True) if dim != 1} for x, labels in (a, b)]
    a, b = (_summed(at, term, {*kept, *wide[0] & wide[1]}) for term in (a, b))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    depth = [label for label in a.labels if label not in kept]
    rows, columns = ([k for k in term.labels if k not in batch + depth] for term in (a, b))
    sizes = [dict(zip(labels, at.dims(x), strict=True)) for x, labels in (a, b)]
    matrices = [
        at.reshaped(
            _ordered(at, term, batch + sides[0] + sides[1]),
            [*(size[k] for k in batch), *(at.product([size[k] for k in side]) for side in sides)],
        )
        for term, size, sides in zip((a, b), sizes, [(rows, depth), (depth, columns)], strict=True)
    ]
    y = at.op("MatMul", *matrices)
    dims = [*at.dims(y)[:-2], *(sizes[0][k] for k in rows), *(sizes[1][k] for k in columns)]
    return _Term(at.reshaped(y, dims), batch + rows + columns)
