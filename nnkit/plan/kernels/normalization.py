"""Ops that divide each element by a measure of its line or of its neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkit.ir import Value
from nnkit.ops.quantized.kernels.fixed_point import shift_right
from nnkit.ops.quantized.kernels.softmax import (
    GAP_BITS,
    SUM_BITS,
    exponents_and_powers,
    probabilities,
)
from nnkit.plan.kernels.base import InFloats, Job, generates, need, sizes
from nnkit.plan.kernels.formula import Formula, Operand, Term, literal
from nnkit.plan.kernels.lines import Fold, along, peak
from nnkit.plan.kernels.mapping import finish
from nnkit.plan.kernels.movement import picking
from nnkit.plan.kernels.reduction import LOG_OF_POWERS, stored

# Each is a pointer, and a kernel's arguments are limited.
_MAX_NEIGHBOURS = 64


def _each(job: Job, x: Value, folds: list[Fold], result: str, **tables: Operand) -> None:
    kind = "int" if job.result.quant else "float"
    along(job, x, [job.op.axis], folds, Term(result, kind), job.y, each=True, tables=tables)


def _powers_of_gaps(scale: float) -> tuple[list[Fold], dict[str, Operand]]:
    exponents, powers = exponents_and_powers(scale)
    tables = {"exponents": exponents, "powers": powers, "terms": shift_right(powers, SUM_BITS)}
    folds = [peak("peak", "int"), Fold("total", "long", "terms[peak - v]")]
    return folds, {name: table.astype(np.int32) for name, table in tables.items()}


@generates("Softmax", "ScaledSoftmax", integers=True)
def softmax(job: Job, x: Value) -> None:
    beta, output = job.node.attrs.get("beta", 1.0), job.result.quant
    if not (x.quant or output):
        scaled = "v" if beta == 1 else f"v * {literal(beta)}"
        power = f"EXP({scaled} - peak)"
        folds = [peak("peak", "float", scaled), Fold("total", "float", power)]
        _each(job, x, [*folds, Fold("share", "float", "1.0f / total", None)], f"{power} * share")
        return
    if not (x.quant and x.quant.axis is None and output == probabilities(x.dtype, job.y.dtype)):
        raise InFloats
    assert output
    need(x.dtype.itemsize == 1 and 0 < beta * float(x.quant.scale) < math.inf)
    folds, tables = _powers_of_gaps(beta * float(x.quant.scale))
    places = SUM_BITS - 1 - 8 * output.dtype.itemsize
    folds += [
        Fold("inverse", "long", "fixed_reciprocal(total)", None),
        Fold("places", "int", f"fixed_bit_length(total) + {places}", None),
    ]
    steps = "fixed_shift_right(fixed_high_product(inverse, powers[peak - v]), places)"
    _each(job, x, folds, stored(steps, output), terms=tables["terms"], powers=tables["powers"])


@generates("LogSoftmax", integers=True)
def log_softmax(job: Job, x: Value) -> None:
    output = job.result.quant
    if not (x.quant or output):
        _each(job, x, [peak("peak", "float"), *LOG_OF_POWERS], "v - peak - logarithm")
        return
    if not (x.quant and output and x.quant.axis is None and output.axis is None):
        raise InFloats
    widths = x.dtype.itemsize, output.dtype.itemsize
    if (*widths, float(output.scale), int(output.zero_point)) != (1, 1, 1 / 16, output.limits[1]):
        raise InFloats
    need(sizes(x)[job.op.axis] < 1 << SUM_BITS)  # or the data decides whether the sum fits
    folds, tables = _powers_of_gaps(float(x.quant.scale))
    folds.append(Fold("logarithm", "long", f"fixed_log(total, {SUM_BITS}, {GAP_BITS})", None))
    steps = f"fixed_shift_right(exponents[peak - v] - logarithm, {31 - GAP_BITS - 4})"
    _each(
        job, x, folds, stored(steps, output), terms=tables["terms"], exponents=tables["exponents"]
    )


@generates("Hardmax")
def hardmax(job: Job, x: Value) -> None:
    first = peak("nearest", "int", "v == peak || v != v ? i : INT_MAX", -1)
    _each(job, x, [peak("peak", "float"), first], "i == nearest ? 1.0f : 0.0f")


@generates("LpNormalization", integers=True)
def lp_normalization(job: Job, x: Value) -> None:
    output = job.result.quant
    if not (x.quant or output):
        # In units of the largest element, so that no square leaves the range of floats.
        size = peak("size", "float", "fabs(v)")
        unit = Fold("unit", "float", "size == ALL(0) ? ALL(1) : size", None)
        total = Fold(
            "total", "float", "fabs(v / unit)" if job.op.p == 1 else "v / unit * (v / unit)"
        )
        norm = "total" if job.op.p == 1 else "sqrt(total)"
        divisor = Fold("divisor", "float", f"MAXIMUM({norm}, ALL(1))", None)
        _each(job, x, [size, unit, total, divisor], "v / unit / divisor")
        return
    if not (x.quant and output and x.quant.axis is None and output.axis is None):
        raise InFloats
    if (job.op.p, x.dtype.itemsize, float(output.scale)) != (2, 1, 1 / 128):
        raise InFloats
    steps = f"(v - {int(x.quant.zero_point)})"
    folds = [
        Fold("total", "long", f"{steps} * {steps}"),
        Fold("fraction", "long", "fixed_inverse_sqrt(total)", None),
        Fold("shift", "int", "fixed_inverse_sqrt_shift(total)", None),
    ]
    arguments = "{} * 128, fraction, shift" if x.dtype == np.uint8 else "{}, fraction, shift + 7"
    _each(job, x, folds, stored(f"fixed_round_twice({arguments.format(steps)})", output))


@generates("LayerNormalization", "InstanceNormalization", tail=True)
def standardize(job: Job, x: Value, scale: Value, bias: Value | None = None) -> None:
    is_by_layer = job.node.op == "LayerNormalization"
    axes = range(x.rank)[job.op.axis :] if is_by_layer else range(1, x.rank - 1)
    length = literal(math.prod(sizes(x)[axis] for axis in axes))
    folds = [
        Fold("total", "float", "v"),
        Fold("rough", "float", f"total / {length}", None),
        Fold("rest", "float", "v - rough"),  # what the first sum lost, if the mean is large
        Fold("mean", "float", f"rough + rest / {length}", None),
        Fold("squares", "float", "(v - mean) * (v - mean)"),
    ]
    _normalize(job, x, axes, folds, "(v - mean)", scale, bias)


@generates("RMSNormalization", tail=True)
def root_mean_square(job: Job, x: Value, scale: Value) -> None:
    _normalize(job, x, job.op.axes(x.rank), [Fold("squares", "float", "v * v")], "v", scale)


def _normalize(
    job: Job, x: Value, axes: Sequence[int], folds: list[Fold], term: str, scale: Value,
    bias: Value | None = None,
) -> None:  # fmt: skip
    """Divide `term` by the root of the mean of the fold `squares`."""
    length, formula = literal(math.prod(sizes(x)[axis] for axis in axes)), Formula()
    factor = f"1.0f / sqrt(squares / {length} + {literal(job.op.epsilon)})"
    shift = f" + {formula.read(bias)}" if bias else ""
    tail = formula, formula.let("float", f"v * {formula.read(scale)}{shift}")
    folds = [*folds, Fold("factor", "float", factor, None)]
    along(job, x, axes, folds, Term(f"{term} * factor", "float"), job.y, each=True, tail=tail)


@generates("LRN", tail=True)
def local_response(job: Job, x: Value) -> None:
    op, formula, channels = job.op, Formula(), sizes(x)[-1]
    offsets = range(-min((op.size - 1) // 2, channels), min(op.size // 2, channels) + 1)
    need(len(offsets) <= _MAX_NEIGHBOURS)
    squares = []
    for at in np.add.outer(offsets, np.arange(channels)):
        inside = np.where((at >= 0) & (at < channels), at, -1)
        neighbour = formula.read(picking(x, {x.rank - 1: inside}, "ALL(0)"))
        squares.append(f"{neighbour} * {neighbour}")
    base = f"{literal(op.bias)} + {literal(op.alpha / op.size)} * ({' + '.join(squares)})"
    finish(
        job, formula, formula.let("float", f"{formula.read(x)} * pow({base}, {literal(-op.beta)})")
    )
