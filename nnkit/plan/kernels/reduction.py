"""Reductions along any axes, and searches along one."""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import Ints, Quantization, Value
from nnkit.ops.quantized.kernels.fixed_point import Multiplier
from nnkit.ops.quantized.kernels.reduction import mean_multiplier, product_multiplier
from nnkit.plan.kernels.base import Dispatch, InFloats, Job, generates, known, need, sizes
from nnkit.plan.kernels.formula import Formula, Term, kind_of, literal
from nnkit.plan.kernels.lines import Fold, along, peak
from nnkit.plan.kernels.requantization import rounded_twice

# TopK compares each element with all others of its line.
_MAX_RANKED = 1 << 14

# The term that is summed, and what is made of the total.
_SUMS = {
    "ReduceSum": ("v", "total"),
    "ReduceMean": ("v", "total / {length}"),
    "ReduceL1": ("fabs(v)", "total"),
    "ReduceL2": ("v * v", "sqrt(total)"),
    "ReduceSumSquare": ("v * v", "total"),
    "ReduceLogSum": ("v", "log(total)"),
}
# For gaps below a peak. The peaks' own powers, 1, would swallow small ones in a sum.
LOG_OF_POWERS = [
    Fold("others", "float", "v - peak == ALL(0) ? ALL(0) : EXP(v - peak)"),
    Fold("peaks", "float", "v - peak == ALL(0) ? ALL(1) : ALL(0)"),
    Fold("logarithm", "float", "log1p(others + (peaks - 1.0f))", None),
]


@generates(*_SUMS, "ReduceProd", "ReduceMax", "ReduceMin", "ReduceLogSumExp", integers=True)
def reduce(job: Job, x: Value, axes: Value | None = None) -> None:
    listed, name, output = known(axes), job.node.op, job.result.quant
    reduced = job.op.reduced_axes(x.rank, () if listed is None else tuple(listed.tolist()))
    length, kind = math.prod(sizes(x)[axis] for axis in reduced), kind_of(x.dtype)
    if x.quant or output:
        if not (x.quant and output and x.quant.axis is None and output.axis is None):
            raise InFloats
        if name not in ("ReduceMean", "ReduceSum", "ReduceProd") or x.dtype.itemsize > 2:
            raise InFloats
        if name == "ReduceMean" and length * 256**x.dtype.itemsize < 1 << 31:
            _integer_mean(job, x, reduced, length, output)
            return
        folds, result = _on_steps(name, length, x.quant, output)
    elif name in ("ReduceMax", "ReduceMin"):
        folds, result = [peak("total", kind, sign=1 if name == "ReduceMax" else -1)], "total"
    elif name == "ReduceProd":
        wide = kind if kind == "float" else "ulong"
        folds, result = [Fold("total", wide, "v", "{0} * {1}", "1")], "total"
    elif kind != "float":
        need(name == "ReduceSum")
        folds, result = [Fold("total", "ulong", "v")], "total"
    elif name == "ReduceLogSumExp":
        finite = Fold("peak", "float", "fabs(top) < ALL(INFINITY) ? top : ALL(0)", None)
        folds, result = [peak("top", kind), finite, *LOG_OF_POWERS], "logarithm + peak"
    else:
        term, result = _SUMS[name]
        folds, result = [Fold("total", kind, term)], result.format(length=literal(length))
    is_rounded = bool(output) and name == "ReduceProd"
    along(job, x, reduced, folds, Term(result, kind), job.y, in_order=is_rounded)


def _integer_mean(job: Job, x: Value, axes: Ints, length: int, output: Quantization) -> None:
    """On vectors, since ints hold the sums."""
    assert x.quant
    formula = Formula()
    steps = formula.let("int", f"v - {formula.number(int(x.quant.zero_point) * length)}")
    factor = mean_multiplier(float(x.quant.scale) / float(output.scale), length)
    tail = formula, rounded_twice(formula, steps, factor, output)
    along(job, x, axes, [Fold("total", "int", "v")], Term("total", "int"), job.y, tail=tail)


def _on_steps(
    name: str, length: int, x: Quantization, output: Quantization
) -> tuple[list[Fold], str]:
    steps, factor = f"v - {int(x.zero_point)}", float(x.scale) / float(output.scale)
    total = Fold("total", "long", steps)
    if name == "ReduceProd":
        fraction, shift = product_multiplier(float(x.scale), float(output.scale), length)
        shared = f"fixed_round_in_16_bits({{}}, {fraction}, {shift})"
        combine = f"i ? {shared.format('{0} * {1}')} : {{1}}"
        return [total._replace(combine=combine)], stored(shared.format("total"), output)
    if name == "ReduceMean":
        fraction, shift = mean_multiplier(factor, length)
        return [total], stored(f"fixed_round_twice(total, {fraction}, {shift})", output)
    fraction, shift = Multiplier.of(min(factor, 2.0**30))
    limit = 1 << (32 - int(shift) if shift > 0 else 62)
    bounded = f"LEAST(GREATEST(total, -{limit}L), {limit}L)"
    return [total], stored(f"fixed_round_twice({bounded}, {fraction}, {shift})", output)


def stored(steps: str, output: Quantization) -> str:
    """A scalar expression for the integer that is `steps` away from real zero."""
    need(output.dtype.itemsize <= 2)
    return "fixed_saturated({}, {}, {}, {})".format(steps, int(output.zero_point), *output.limits)


def extremes(job: Job, x: Value, axes: Ints) -> tuple[Value, Value]:
    """The least and the greatest of 0 and the floats along `axes`, which stay as 1s."""
    reduced = [axis % x.rank for axis in axes]
    shape = [1 if axis in reduced else size for axis, size in enumerate(sizes(x))]
    least, greatest = job.scratch(shape), job.scratch(shape)
    for sign, y in ((-1, least), (1, greatest)):
        fold = peak("total", "float", sign=sign)._replace(start="0")
        along(job, x, axes, [fold], Term("total", "float"), y)
    return least, greatest


@generates("ArgMax", "ArgMin")
def arg_extreme(job: Job, x: Value) -> None:
    kind, length, sign = kind_of(x.dtype), sizes(x)[job.op.axis], 1 if "Max" in job.node.op else -1
    best = peak("best", kind, sign=sign)
    if kind == "float":  # any number is preferred to NaN
        best = best._replace(combine="fmax({0}, {1})" if sign > 0 else "fmin({0}, {1})")
    place = f"{length - 1} - i" if job.op.select_last_index else "i"
    nearest = peak("nearest", "int", f"v == best ? {place} : {length}", -1)
    result = place.replace("i", f"nearest % {length}")
    along(job, x, [job.op.axis], [best, nearest], Term(result, "int"), job.y)


@generates("TopK", integers=True)
def top_k(job: Job, x: Value, k: Value) -> None:
    if job.result.quant != x.quant or (x.quant and x.quant.axis is not None):
        raise InFloats
    shape, axis = sizes(x), job.op.axis % x.rank
    need(shape[axis] <= _MAX_RANKED)
    parameters = {
        "lanes": 1,
        "kind": kind_of(x.dtype),
        "length": shape[axis],
        "inner": math.prod(shape[axis + 1 :]),
        "count": int(np.asarray(known(k)).item()),
        "beats": ">" if job.op.largest else "<",
    }
    operands = {"y": job.outputs[0], "y_indices": job.outputs[1], "x": x}
    job.dispatches.append(
        Dispatch("top", math.prod(shape), job.tiling.group, shape[axis], operands, parameters)
    )
