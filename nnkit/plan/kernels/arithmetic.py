"""How a convolution or matrix product computes: in floats, or in one of the kinds of integers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Ints, Value
from nnkit.ops.quantized.kernels.dynamic_range import MAX_STEPS
from nnkit.ops.quantized.kernels.products import counts_in_sums
from nnkit.plan.kernels.base import InFloats, Job, known, need, sizes
from nnkit.plan.kernels.elementwise import real
from nnkit.plan.kernels.expressions import quantized
from nnkit.plan.kernels.formula import Formula, Operand, Term, literal
from nnkit.plan.kernels.mapping import computed
from nnkit.plan.kernels.reduction import extremes
from nnkit.plan.kernels.requantization import requantized, wrapping_sum


class Factor(NamedTuple):
    """One side of a product. For integers, `reach` bounds the distance from `zero`."""

    value: Value
    zero: Operand | None = None
    reach: int | None = None

    @classmethod
    def of_integers(cls, value: Value, zero: Operand | None) -> Factor:
        """Constant ones have their zero point subtracted here."""
        need(value.dtype.kind in "iu" and value.dtype.itemsize <= 2)
        points = zero.data if isinstance(zero, Value) else zero
        if zero is not None and points is None:
            need(math.prod(sizes(zero)) == 1)
            return cls(value, zero, 256**value.dtype.itemsize - 1)
        points = np.zeros((), value.dtype) if points is None else points
        if value.data is None:
            need(points.size == 1)
            limits, point = np.iinfo(value.dtype), points.item()
            return cls(value, points.reshape(()), max(limits.max - point, point - limits.min))
        steps = value.data.astype(np.int32) - points if points.any() else value.data
        reach = max(int(steps.max()), -int(steps.min()))
        steps = steps.astype(np.min_scalar_type(-reach - 1), copy=False)
        return cls(replace(value, data=steps), None, reach)

    @classmethod
    def of_quantized(cls, value: Value) -> Factor:
        assert value.quant
        axis, zero = value.quant.axis, value.quant.zero_point
        if axis is not None:
            zero = zero.reshape(-1, *(1,) * (value.rank - axis - 1))
        return cls.of_integers(value, zero)


class Arithmetic:
    """The factors of the job's op, and what becomes of their sums."""

    x: Factor
    weights: Factor

    def finish(self, formula: Formula, sums: Term) -> Term:
        raise NotImplementedError


def arithmetic_of(
    job: Job, operands: tuple[Value | None, ...], channel_axis: int, sample_axes: Ints
) -> Arithmetic:
    """`channel_axis` of the weights becomes the output's last; see ops.integer.products."""
    if job.node.op.startswith("QLinear") or job.node.op.endswith("Integer"):
        need(not any(value and value.quant for value in (*operands, job.result)))
        return _Linear(job, operands, channel_axis)
    x, weights, bias = (*operands, None)[:3]
    assert x and weights
    output, is_scaled = (
        job.result.quant,
        {job.node.attrs.get(k, 1) for k in ("alpha", "beta")} != {1},
    )
    has_vector = min(x.rank, weights.rank) < 2
    if weights.quant and not is_scaled and not has_vector:
        by_channel = weights.quant.axis in (None, channel_axis) and not weights.quant.block_size
        if job.op.dynamic_range != "none" and not x.quant:
            return _DynamicRange(job, x, weights, bias, sample_axes, by_channel)
        is_whole = x.quant and output and x.quant.axis is None and output.axis is None
        has_steps = x.quant and (not bias or counts_in_sums(bias.quant, x.quant, weights.quant))
        if by_channel and is_whole and has_steps:
            return _Quantized(job, x, weights, bias)
    if any(value and value.quant for value in (*operands, job.result)):
        raise InFloats
    need(x.dtype == np.float32)
    return _Floats(job, x, weights, bias)


class _Floats(Arithmetic):
    def __init__(self, job: Job, x: Value, weights: Value, bias: Value | None) -> None:
        self.x, self.weights, self._bias = Factor(x), Factor(weights), bias
        self._alpha, self._beta = (job.node.attrs.get(key, 1) for key in ("alpha", "beta"))

    def finish(self, formula: Formula, sums: Term) -> Term:
        if self._alpha != 1:
            sums = formula.let("float", f"{sums} * {literal(self._alpha)}")
        if self._bias and self._beta:
            scaling = "" if self._beta == 1 else f" * {literal(self._beta)}"
            sums = formula.let("float", f"{sums} + {formula.read(self._bias)}{scaling}")
        return sums


class _Quantized(Arithmetic):
    def __init__(self, job: Job, x: Value, weights: Value, bias: Value | None) -> None:
        assert x.quant and weights.quant and job.result.quant
        self.x, self.weights = Factor.of_quantized(x), Factor.of_quantized(weights)
        self._bias, self._rounding, self._output = known(bias), job.op.rounding, job.result.quant
        self._factor = x.quant.scale.astype(np.float64) * weights.quant.scale / self._output.scale
        self._for_cpu = job.tiling.for_cpu

    def finish(self, formula: Formula, sums: Term) -> Term:
        how = self._bias, self._factor, self._rounding, self._output
        return requantized(formula, sums, *how, has_doubles=self._for_cpu)


class _DynamicRange(Arithmetic):
    """Floats are quantized during the run, as in ops.integer.dynamic_range."""

    def __init__(
        self, job: Job, x: Value, weights: Value, bias: Value | None, axes: Ints, by_channel: bool
    ) -> None:
        assert weights.quant
        self._job, self._bias = job, bias and real(job, bias)
        least, greatest = extremes(job, x, axes)
        mode, steps, scales = job.op.dynamic_range, Formula(is_scalar=True), Formula(is_scalar=True)
        ends = f"{steps.read(least)}, {steps.read(greatest)}"
        term = steps.let("float", f"fixed_{mode}_steps({steps.read(x)}, {ends})")
        whole = computed(job, steps, term, sizes(x), np.float32)
        ends = f"{scales.read(least)}, {scales.read(greatest)}"
        term = scales.let("float", f"fixed_{mode}_scale({ends})")
        self._scale = computed(job, scales, term, sizes(least), np.float32)
        if by_channel:
            self.x, self.weights = Factor(whole, None, MAX_STEPS), Factor.of_quantized(weights)
        else:
            self.x, self.weights = Factor(whole), Factor(real(job, weights))
        self._weights_scale: Array = weights.quant.scale if by_channel else np.ones((), np.float32)

    def finish(self, formula: Formula, sums: Term) -> Term:
        scales = f"{formula.read(self._weights_scale)} * {formula.read(self._scale)}"
        order = scales if self._job.op.rounding == "twice" else f"({scales})"
        y = formula.let("float", f"{formula.converted('float', sums)} * {order}")
        if self._bias:
            y = formula.let("float", f"{y} + {formula.read(self._bias)}")
        return quantized(formula, y, self._job.result)


class _Linear(Arithmetic):
    """ONNX's ops on plain integers, as in ops.linear_products."""

    def __init__(self, job: Job, operands: tuple[Value | None, ...], channel_axis: int) -> None:
        self._scales: list[Array] = []
        self._bias = self._zero_point = None
        if job.node.op.startswith("QLinear"):
            x, x_scale, x_zero, w, w_scale, w_zero, y_scale, self._zero_point = operands[:8]
            self._scales = [np.asarray(known(scale)) for scale in (x_scale, w_scale, y_scale)]
            self._bias = (*operands, None)[8]
            need(self._scales[0].size == 1 and self._scales[1].ndim <= 1)
        else:
            x, w, x_zero, w_zero = (*operands, None, None)[:4]
        assert x and w
        need(not x_zero or x_zero.type.size == 1)
        points: Operand | None = w_zero
        if w_zero and w_zero.data is not None and w_zero.rank == 1:
            points = w_zero.data.reshape(-1, *(1,) * (w.rank - channel_axis - 1))
        self.x, self.weights = Factor.of_integers(x, x_zero), Factor.of_integers(w, points)

    def finish(self, formula: Formula, sums: Term) -> Term:
        total = formula.converted("int", sums)
        if self._bias:
            total = wrapping_sum(formula, total, formula.read(self._bias))
        if not self._zero_point:
            return total
        a, b, y = self._scales
        factor = formula.read((a.reshape(()) * b / y.reshape(())).astype(np.float32))
        zero, limits = formula.read(self._zero_point, "float"), np.iinfo(self._zero_point.dtype)
        steps = formula.let("float", f"RINT(CONVERT(float, {total}) * {factor}) + {zero}")
        least, greatest = (Term(literal(limit), "float") for limit in (limits.min, limits.max))
        return formula.converted("int", formula.clamped(steps, least, greatest))
