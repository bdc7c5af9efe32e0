"""Making an integer kernel from an elementwise formula on integers less their zero points."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnkit.ir import Array, Quantization
from nnkit.ops.base import Op
from nnkit.ops.quantized.kernels.base import Stored
from nnkit.ops.quantized.kernels.fixed_point import Multiplier, saturated


class Steps(NamedTuple):
    """An operand as int64 steps away from real zero."""

    steps: Array
    quant: Quantization

    @classmethod
    def of(cls, x: Stored) -> Steps | None:
        """None unless `x` is quantized as a whole."""
        if x.quant is None or x.quant.axis is not None:
            return None
        return cls(np.asarray(x.data.astype(np.int64) - int(x.quant.zero_point)), x.quant)

    @property
    def scale(self) -> Array:
        """A float32. LiteRT fills its tables in that, but works out multipliers in float64."""
        return self.quant.scale

    @property
    def bits(self) -> int:
        return bits_of(self.quant)

    def in_steps_of(self, output: Quantization) -> Array:
        return rescaled(self.steps, float(self.scale) / float(output.scale))

    def times(self, other: Steps, output: Quantization) -> Array:
        factor = float(self.scale) * float(other.scale) / float(output.scale)
        return rescaled(self.steps * other.steps, factor)


def bits_of(quant: Quantization) -> int:
    return 8 * quant.dtype.itemsize


def is_per_tensor(quant: Quantization | None) -> bool:
    return quant is not None and quant.axis is None


def rescaled(steps: Array, factor: ArrayLike) -> Array:
    """`steps * factor`, rounded twice. Where LiteRT's int32 would wrap around, this saturates."""
    multiplier = Multiplier.of(np.clip(factor, -(2.0**30), 2.0**30))
    if (shift := int(multiplier.shift)) > 0:
        steps = np.clip(steps, -(1 << 32 - shift), 1 << 32 - shift)
    return multiplier.round_twice(steps)


Formula = Callable[..., Array | None]
"""Takes the op, its output's Quantization and each operand's Steps, and gives the output's steps,
or None for parameters that it does not cover."""


def pointwise(formula: Formula) -> Callable[..., Array | None]:
    """A kernel for tensors that are each quantized as a whole. For operands of 8 bits, it works
    out the formula once for every possible input and looks the results up."""

    def kernel(op: Op, output: Quantization | None, *operands: Stored) -> Array | None:
        quants = [operand.quant for operand in operands]
        if output is None or not all(map(is_per_tensor, (output, *quants))):
            return None
        arrays = [operand.data for operand in operands]
        if any(array.itemsize > 4 for array in arrays):
            return None
        is_worth_a_table = 8 * max(array.size for array in arrays) >= 256 ** len(arrays)
        if not is_worth_a_table or any(array.itemsize > 1 for array in arrays):
            return _computed(formula, op, output, *operands)
        if (table := _table(formula, op, output, *quants)) is None:
            return None
        index: Any = arrays[-1].view(np.uint8)
        if len(arrays) == 2:
            index = arrays[0].view(np.uint8).astype(np.uint16) << 8 | index
        return np.asarray(table.take(index))

    return kernel


def _computed(formula: Formula, op: Op, output: Quantization, *operands: Stored) -> Array | None:
    steps = formula(op, output, *map(Steps.of, operands))
    return None if steps is None else saturated(steps, output)


@functools.lru_cache(maxsize=512)
def _table(formula: Formula, op: Op, output: Quantization, *quants: Quantization) -> Array | None:
    grid = np.indices((256,) * len(quants), np.uint8, sparse=True)
    operands = (Stored(axis.view(q.dtype), q) for axis, q in zip(grid, quants, strict=True))
    return _computed(formula, op, output, *operands)
