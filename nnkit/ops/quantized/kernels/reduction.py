"""Exact reductions and norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkit.ir import Array, Ints, Quantization
from nnkit.ops.math.reduction import Reduce
from nnkit.ops.nn.norm import LpNormalization
from nnkit.ops.quantized.kernels.base import IntegerKernel, Stored, exact
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, saturated
from nnkit.ops.quantized.kernels.pointwise import Steps, is_per_tensor, rescaled
from nnkit.ops.quantized.kernels.transcendental import inverse_sqrt


class _Reduction(NamedTuple):
    data: Array
    axes: Ints
    keepdims: bool
    input: Quantization
    output: Quantization

    @property
    def length(self) -> int:
        return math.prod(self.data.shape[axis] for axis in self.axes)

    @property
    def factor(self) -> float:
        return float(self.input.scale) / float(self.output.scale)

    def summed_steps(self) -> Array:
        total = self.data.sum(self.axes, np.int64, keepdims=self.keepdims)
        return np.asarray(total - int(self.input.zero_point) * self.length)


Formula = Callable[[_Reduction], Array]


def _reduction(formula: Formula) -> IntegerKernel:
    """A kernel from a formula for the output's steps."""

    def kernel(
        op: Reduce, output: Quantization | None, x: Stored, axes: Stored | None = None
    ) -> Array | None:
        if not (output and x.quant and is_per_tensor(output) and is_per_tensor(x.quant)):
            return None
        if not x.data.size or x.data.itemsize > 2:
            return None
        reduced = op.reduced_axes(x.data.ndim, tuple(axes.data.tolist()) if axes else ())
        return saturated(formula(_Reduction(x.data, reduced, op.keepdims, x.quant, output)), output)

    return kernel


@exact("ReduceMean")
@_reduction
def mean(job: _Reduction) -> Array:
    return mean_multiplier(job.factor, job.length).round_twice(job.summed_steps())


def mean_multiplier(factor: float, length: int) -> Multiplier:
    fraction, shift = Multiplier.of(min(factor, 2.0**14))
    places = min(length.bit_length() - 1, 32, 31 + int(shift))
    return Multiplier((fraction << places) // length, shift - places)


def product_multiplier(input_scale: float, output_scale: float, length: int) -> Multiplier:
    return Multiplier.of(min(input_scale / output_scale ** (1 / length), 2.0**13))


@exact("ReduceSum")
@_reduction
def total(job: _Reduction) -> Array:
    return rescaled(job.summed_steps(), job.factor)


@exact("ReduceProd")
@_reduction
def product(job: _Reduction) -> Array:
    """Each multiplication is followed by an equal share of the rescaling, in 16 bits."""
    multiplier = product_multiplier(float(job.input.scale), float(job.output.scale), job.length)

    def shared(steps: Array) -> Array:
        return np.asarray(np.clip(multiplier.round_in_16_bits(steps), -(1 << 31), 1 << 31))

    leading = np.moveaxis(job.data, sorted(job.axes), range(len(job.axes)))
    steps = leading.astype(np.int64) - int(job.input.zero_point)
    terms = np.reshape(steps, (job.length, *leading.shape[len(job.axes) :]))
    result = shared(functools.reduce(lambda so_far, term: shared(so_far * term), terms))
    return np.expand_dims(result, job.axes) if job.keepdims else result


@exact("LpNormalization")
def l2_normalization(op: LpNormalization, output: Quantization | None, x: Stored) -> Array | None:
    line = Steps.of(x)
    if op.p != 2 or not line or line.bits > 8 or not output or output.axis is not None:
        return None
    if output.scale != 1 / 128:
        return None
    fraction, shift = inverse_sqrt(np.square(line.steps).sum(op.axis, keepdims=True))
    if x.data.dtype == np.uint8:
        return saturated(Multiplier(fraction, shift).round_twice(line.steps << 7), output)
    return saturated(Multiplier(fraction, shift + 7).round_twice(line.steps), output)
