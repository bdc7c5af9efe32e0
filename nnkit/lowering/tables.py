"""Looking up integers and dequantizing only those, as a table can be far larger than its rows."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Quantization, Value
from nnkit.lowering.patch import NodePatch
from nnkit.ops.tensor.gather import Gather


def gather_before_dequantizing(
    at: NodePatch, op: Gather, table: Value, indices: Value
) -> Value | None:
    quant, axis = table.quant, op.axis % table.rank
    if at.y.quant or quant is None or table.data is None:
        return None
    if quant.zero_point.any() or quant.dtype.itemsize > 2:
        return None
    if quant.block_size:
        has_rows = axis == 0 and has_int4_blocks(table, channel_axis=0)
        return _rows_of_blocks(at, op, table, indices) if has_rows else None
    if quant.axis not in (None, axis):
        return None
    stored = at.constant(table.data, name=table.name)
    steps = at.cast(at.op("Gather", stored, indices, **at.node.attrs), np.float32)
    if (quant.scale == 1).all():
        return steps
    if quant.axis is None:
        return at.op("Mul", steps, quant.scale)
    scales = quant.scale.reshape(-1, *(1,) * (table.rank - axis - 1))
    return at.op("Mul", steps, at.op("Gather", scales, indices, strict=op.strict))


def has_int4_blocks(weights: Value, channel_axis: int | None) -> bool:
    """Whether it is a constant matrix whose channels are whole blocks of pairs of signed int4."""
    quant = weights.quant
    if not (quant and quant.block_size and weights.data is not None and weights.rank == 2):
        return False
    if quant.bits != 4 or quant.dtype != np.int8 or {quant.axis, channel_axis} != {0, 1}:
        return False
    depth = weights.data.shape[quant.axis or 0]
    return not (quant.block_size % 2 or depth % quant.block_size or quant.zero_point.any())


def _rows_of_blocks(at: NodePatch, op: Gather, table: Value, indices: Value) -> Value:
    """Gather takes no int4, so each byte holds a weight from each half of a block."""
    assert table.quant and table.quant.block_size and table.data is not None
    (rows, count), flat = table.quant.scale.shape, at.reshape(indices, [-1])
    # A GPU looks up bytes only if each row has a scale.
    ones = Quantization(np.ones(rows), np.zeros(rows, np.int8), axis=0)
    packed = at.constant(_in_pairs(table.data, table.quant), name=table.name, quant=ones)
    pairs = at.reshape(at.again(packed, flat), [-1, count, table.quant.block_size // 2])
    high = at.op("Floor", at.op("Mul", pairs, 1 / 16))
    low = at.op("Sub", at.op("Sub", pairs, 8), at.op("Mul", high, 16))
    scales = at.op("Gather", table.quant.scale[..., None], flat, strict=op.strict)
    blocks = at.op("Mul", at.op("Concat", high, low, axis=-1), scales)
    return at.reshaped(blocks, [*at.dims(indices), table.data.shape[1]])


def _in_pairs(steps: Array, quant: Quantization) -> Array:
    halves = steps.reshape(*quant.scale.shape, 2, -1)
    return np.asarray(halves[..., 0, :] * 16 + (halves[..., 1, :] + 8), np.int8).reshape(
        len(steps), -1
    )
