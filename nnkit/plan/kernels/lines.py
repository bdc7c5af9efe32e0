"""The kernel that folds each line of a tensor, seen as [outer, length, inner], into numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from nnkit.ir import Value
from nnkit.plan.kernels import lines_gpu
from nnkit.plan.kernels.base import Dispatch, Job, ceil_div, sizes
from nnkit.plan.kernels.formula import Formula, IndexMap, Operand, Term, kind_of, strides_of
from nnkit.plan.kernels.mapping import computed
from nnkit.plan.kernels.storing import Store, storing


class Fold(NamedTuple):
    """The variable `name`. `term` may use the element `v`, its index `i` and earlier folds."""

    name: str
    kind: str
    term: str
    combine: str | None = "{0} + {1}"
    """None works `term` out once for the line."""
    start: str = "0"


def peak(name: str, kind: str, term: str = "v", sign: int = 1) -> Fold:
    """The greatest term, or with a `sign` of -1 the least."""
    if kind == "float":
        combine, start = ("MAXIMUM", "-INFINITY") if sign > 0 else ("MINIMUM", "INFINITY")
    else:
        combine = "GREATEST" if sign > 0 else "LEAST"
        start = f"{kind.upper()}_MAX" if sign < 0 else "0" if "u" in kind else f"{kind.upper()}_MIN"
    return Fold(name, kind, term, combine + "({0}, {1})", start)


def along(
    job: Job,
    x: Value,
    axes: Sequence[int],
    folds: Sequence[Fold],
    result: Term,
    y: Value,
    *,
    each: bool = False,
    tables: Mapping[str, Operand] | None = None,
    in_order: bool = False,
    tail: tuple[Formula, Term] | None = None,
) -> None:
    """Store `result` for each line along `axes`, or for `each` of its elements.

    Only expressions on floats need suit vectors. `in_order` folds from first to last. A `tail`
    makes the job's result of `v`, which is `result`; with it, all expressions must suit vectors.
    """
    shape, reduced = sizes(x), sorted(axis % x.rank for axis in axes)
    first, stop = min(reduced, default=0), max(reduced, default=-1) + 1
    length, inner = math.prod(shape[axis] for axis in reduced), math.prod(shape[stop:])
    if length != math.prod(shape[first:stop]):
        order = [axis for axis in range(stop) if axis not in reduced] + reduced
        order += range(stop, x.rank)
        formula = Formula()
        moved = formula.read(IndexMap(x, tuple(strides_of(shape)[axis] for axis in order)))
        x = computed(job, formula, moved, tuple(shape[axis] for axis in order), x.dtype)
    tiling, kind = job.tiling, kind_of(x.dtype)
    lanes, is_across = 1, False
    if {kind, result.kind, *(fold.kind for fold in folds)} == {"float"}:
        is_across = inner == 1 and length > 1
        lanes = job.lanes_for(length if is_across else inner)
    elif tail:
        lanes = job.lanes_for(inner)
    vectors, steps = ceil_div(inner, lanes), ceil_div(length, lanes) if is_across else length
    lines = math.prod(shape) // length // inner * vectors
    parameters = {
        "lanes": lanes,
        "kind": kind,
        "length": length,
        "inner": inner,
        "vectors": vectors,
        "is_across": is_across and lanes > 1,
        "steps": steps,
        # One running total would lose digits on a long line.
        "block": steps if in_order else max(math.isqrt(steps), 64),
        "folds": folds,
        "result": result,
        "each": each,
    }
    channels = length if each and inner == 1 else inner
    plain = Store(Formula(), Term("v", result.kind), {}, y, channels)
    with storing(job, result.kind, *tail, channels) if tail else nullcontext(plain) as store:
        effort = 20 * len(folds) + steps * (4 * len(folds) + each * (4 + store.formula.cost))
        operands = {**store.operands, "x": x, **(tables or {})}
        parameters["finish"] = store
        job.dispatches.append(
            Dispatch("line", lines, 1, effort, operands, parameters)
            if tiling.for_cpu
            else lines_gpu.dispatch_for(tiling, lines, in_order, operands, parameters)
        )
