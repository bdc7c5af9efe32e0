"""Exact convolutions, matrix products and average pools."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Ints, Quantization
from nnkit.ops.math.matmul import Gemm, MatMul
from nnkit.ops.nn.conv import Conv, Convolution
from nnkit.ops.nn.pooling import AveragePool, reduce_windows
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.products import Contraction, integer_product


@exact("Conv", "ConvTranspose")
def convolution(
    op: Convolution,
    output: Quantization | None,
    x: Stored,
    weights: Stored,
    bias: Stored | None = None,
) -> Array | None:
    rank = x.data.ndim
    if not op.channels_last:
        perm = (0, *range(2, rank), 1)
        x, weights = _transposed(x, perm), _transposed(weights, perm)
        output = output and output.transposed(perm)
    if isinstance(op, Conv):
        axis, terms = 0, weights.data[0].size
    else:  # with groups, no axis of the weights lists all the output's channels
        axis, terms = rank - 1 if op.group == 1 else -1, weights.data[..., 0].size
    how = Contraction(
        op.sums, terms, axis, sample_axes=tuple(range(1, rank)), is_separable=op.group == 1
    )
    y = integer_product(op, how, output, x, weights, bias)
    return None if y is None else op.from_channels_last(y)


@exact("Gemm")
def gemm(
    op: Gemm, output: Quantization | None, a: Stored, b: Stored, c: Stored | None = None
) -> Array | None:
    if op.alpha != 1 or op.beta != 1:
        return None
    a = _transposed(a, (1, 0)) if op.transA else a
    b = _transposed(b, (1, 0)) if op.transB else b
    return integer_product(op, _matrix_product(b), output, a, b, c)


@exact("MatMul")
def matmul(op: MatMul, output: Quantization | None, a: Stored, b: Stored) -> Array | None:
    if min(a.data.ndim, b.data.ndim) < 2:
        return None
    return integer_product(op, _matrix_product(b), output, a, b, None)


def _matrix_product(b: Stored) -> Contraction:
    return Contraction(
        np.matmul, b.data.shape[-2], b.data.ndim - 1, sample_axes=(-1,), is_separable=True
    )


def _transposed(x: Stored, perm: Ints) -> Stored:
    return Stored(x.data.transpose(perm), x.quant and x.quant.transposed(perm))


@exact("AveragePool")
def average_pool(op: AveragePool, output: Quantization | None, x: Stored) -> Array | None:
    """Ties go away from the stored 0, wherever the zero point is."""
    if output is None or output.axis is not None or x.quant != output:
        return None
    stored = op.to_channels_last(x.data).astype(np.int64)
    sweeps, zero_point = op.sweeps(stored.shape[1:-1], op.kernel_shape), int(output.zero_point)
    counts = op.divisors(sweeps)
    sums = reduce_windows(np.add, stored - zero_point, sweeps, 0) + zero_point * counts
    means = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return op.from_channels_last(means.astype(output.dtype))
