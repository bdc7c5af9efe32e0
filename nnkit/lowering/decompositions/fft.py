"""Fourier transforms as products with real matrices. Real and imaginary parts are a last axis."""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import Array, Value
from nnkit.lowering.patch import NodePatch, need
from nnkit.lowering.registry import decomposes
from nnkit.ops.dims import known_ints
from nnkit.ops.math.fft import DFT, STFT
from nnkit.rewrite.indices import Cut, Index

# A longer transform is split into shorter ones, whose matrices are far smaller.
_MAX_DIRECT_LENGTH = 512
_MAX_FRAME_SLICES = 16


@decomposes("DFT", on="float", before_layout=True)
def dft_as_products(
    at: NodePatch, op: DFT, x: Value, length: Value | None = None, axis: Value | None = None
) -> Value:
    listed = known_ints(axis) if axis else (-2,)
    need(listed, "its axis is computed at run time")
    assert listed
    along, indices, to_real = listed[0] % x.rank, at.indices, op.onesided and op.inverse
    perm = (*range(along), *range(along + 1, x.rank - 1), along, x.rank - 1)
    x = at.transpose(x, perm)
    *leading, count, parts = at.dims(x)
    size = indices.multiply(indices.subtract(count, 1), 2) if to_real else count
    size = indices.single(length) if length else size
    rows = at.reshaped(x, [at.product(leading), count, parts])
    if length:
        rows = indices.sliced(rows, {1: Cut(0, _half(at, size) if to_real else size)})
    if to_real:  # a frequency also stands for its negative, unless the two are the same
        numbers = at.arange(indices.dim(rows, 1), 0, 2)
        is_paired = at.op("Greater", at.op("Mod", at.op("Mul", numbers, 2), at.scalar(size)), 0)
        rows = at.op("Mul", rows, at.op("Add", at.cast(is_paired, x.dtype), 1))
    bins = _half(at, size) if op.onesided and not to_real else size
    y = _transformed(at, rows, size, bins, 1 if op.inverse else -1)
    if to_real:
        y = indices.sliced(y, {2: Cut(0, 1)})
    if op.inverse:
        y = at.op("Div", y, at.cast(at.size_as_float(size), x.dtype))
    y = at.reshaped(y, [*leading, bins, 1 if to_real else 2])
    return at.transpose(y, np.argsort(perm).tolist())


@decomposes("STFT", on="float", before_layout=True)
def stft_as_products(
    at: NodePatch, op: STFT, x: Value, step: Value,
    window: Value | None = None, length: Value | None = None,
) -> Value:  # fmt: skip
    indices, (batch, total, parts) = at.indices, at.dims(x)
    size = indices.dim(window, 0) if window else 0
    if length and not (window and isinstance(size, int)):
        size = indices.single(length)
    hop = indices.single(step)
    count = indices.add(at.quotient(indices.subtract(total, size), hop), 1)
    frames = at.reshaped(
        _frames(at, x, count, size, hop), [at.product([batch, count]), size, parts]
    )
    if window:
        frames = at.op("Mul", frames, at.reshape(window, (-1, 1)))
    bins = _half(at, size) if op.onesided else size
    return at.reshaped(_transformed(at, frames, size, bins, -1), [batch, count, bins, 2])


def _half(at: NodePatch, size: Index) -> Index:
    return at.indices.add(at.quotient(size, 2), 1)


def _frames(at: NodePatch, x: Value, count: Index, size: Index, hop: Index) -> Value:
    """[batch, count, size, parts] of the signals `x`."""
    indices, (batch, _, parts) = at.indices, at.dims(x)
    if not (isinstance(size, int) and isinstance(hop, int) and size <= hop * _MAX_FRAME_SLICES):
        starts = at.op("Mul", at.arange(count, 0, 2), at.scalar(hop))
        return at.op("Gather", x, at.op("Add", starts, at.arange(size, 0, 1)), axis=1, strict=True)
    # Cut into blocks of one hop, a frame is a few blocks in a row.
    blocks = indices.add(count, (size - 1) // hop)
    whole = indices.sliced(at.padded(x, {1: (0, hop)}), {1: Cut(0, indices.multiply(blocks, hop))})
    table = at.reshaped(whole, [batch, blocks, hop, parts])
    pieces = (
        indices.sliced(table, {1: Cut(n, indices.add(count, n)), 2: Cut(0, size - start)})
        for n, start in enumerate(range(0, size, hop))
    )
    return at.op("Concat", *pieces, axis=2)


def _transformed(at: NodePatch, x: Value, size: Index, bins: Index, sign: int) -> Value:
    """[rows, bins, 2] of `x`, which is [rows, at most size, parts]. It is not normalized."""
    rows, count, parts = at.dims(x)
    need(isinstance(parts, int), "the size of its last axis is not fixed")
    if isinstance(size, int) and isinstance(bins, int) and size > _MAX_DIRECT_LENGTH:
        x = at.indices.with_dims(
            at.padded(x, {1: (0, at.indices.subtract(size, count))}), {1: size}
        )
        factor = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        y = (
            _split(at, x, size // factor, factor, sign)
            if factor > 1
            else _chirped(at, x, size, sign)
        )
        return at.indices.sliced(y, {1: Cut(0, bins)})
    cos, sin = _waves(at, count, size, bins, sign, x.dtype)
    lines = [at.op("Concat", cos, sin, axis=2), at.op("Concat", at.op("Neg", sin), cos, axis=2)]
    depth, width = at.product([count, parts]), at.product([bins, 2])
    matrix = lines[0] if parts == 1 else at.op("Concat", *lines, axis=1)
    if cos.data is not None and sin.data is not None:  # too large to be folded
        real, imaginary = np.dstack([cos.data, sin.data]), np.dstack([-sin.data, cos.data])
        matrix = at.constant(real if parts == 1 else np.hstack([real, imaginary]))
    # At rank 2 the TFLite writer would drop the Reshape before it, which LiteRT's GPU needs.
    y = at.op("MatMul", at.reshaped(x, [1, rows, depth]), at.reshaped(matrix, [depth, width]))
    return at.reshaped(y, [rows, bins, 2])


def _waves(
    at: NodePatch, count: Index, size: Index, bins: Index, sign: int, dtype: np.dtype[np.generic]
) -> tuple[Value, Value]:
    """The cosines and the sines, each as [count, bins, 1]."""
    if isinstance(count, int) and isinstance(size, int) and isinstance(bins, int):
        roots = _roots(np.outer(range(count), range(bins)), size, sign)[..., None]
        return at.constant(roots.real, dtype), at.constant(roots.imag, dtype)
    # Whole turns are removed in integers, or large angles would lose their precision.
    steps = at.op(
        "Mod", at.op("Mul", at.arange(count, 0, 3), at.arange(bins, 1, 3)), at.scalar(size)
    )
    turns = at.op("Div", at.cast(steps, dtype), at.cast(at.size_as_float(size), dtype))
    angles = at.op("Mul", turns, sign * 2 * math.pi)
    is_real = at.op("Equal", turns, 0.5)  # the sine of a rounded pi is not 0
    return at.op("Cos", angles), at.op("Where", is_real, 0, at.op("Sin", angles))


def _roots(powers: Array, size: int, sign: int) -> Array:
    return np.asarray(np.exp(sign * 2j * np.pi * (powers % size) / size))


def _times(at: NodePatch, x: Value, factors: Array) -> Value:
    """`x` times complex numbers that broadcast against its axes before the last."""
    real, imaginary = factors.real, factors.imag
    columns = [real, imaginary], [-imaginary, real]
    parts = at.ops("Split", [x], {"axis": -1, "num_outputs": 2}) if x.shape[-1] == 2 else [x]
    terms = (
        at.op("Mul", part, at.constant(np.stack(column, -1), x.dtype))
        for part, column in zip(parts, columns, strict=False)
    )
    return at.chained("Add", terms)


def _split(at: NodePatch, x: Value, first: int, second: int, sign: int) -> Value:
    """One step of Cooley and Tukey's algorithm, for a length of `first` times `second`."""
    rows = at.indices.dim(x, 0)

    def along_columns(table: Value, size: int, others: int) -> Value:
        columns = at.transpose(table, (0, 2, 1, 3))
        lines = at.reshaped(columns, [at.product([rows, others]), size, int(table.shape[3])])
        return at.reshaped(_transformed(at, lines, size, size, sign), [rows, others, size, 2])

    y = along_columns(at.reshaped(x, [rows, first, second, int(x.shape[2])]), first, second)
    y = _times(at, y, _roots(np.outer(range(second), range(first)), first * second, sign))
    y = at.transpose(along_columns(y, second, first), (0, 2, 1, 3))
    return at.reshaped(y, [rows, first * second, 2])


def _chirped(at: NodePatch, x: Value, size: int, sign: int) -> Value:
    """Bluestein's algorithm, for a prime length: a convolution whose length is a power of two."""
    chirp, length = _roots(np.arange(size) ** 2, 2 * size, sign), 2 << size.bit_length()
    kernel = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
    spectrum = _transformed(at, _times(at, x, chirp), length, length, -1)
    product = _times(at, spectrum, np.fft.fft(kernel) / length)
    return _times(at, _transformed(at, product, length, size, 1), chirp)
