"""Integer kernels for the ops that move or select data, where a plain copy is not enough."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.ir import Array, Quantization
from nnkit.ops.base import Op
from nnkit.ops.nn.resize import Resize
from nnkit.ops.quantized.kernels.base import Stored, exact
from nnkit.ops.quantized.kernels.fixed_point import round_half_away, saturated
from nnkit.ops.quantized.kernels.pointwise import is_per_tensor
from nnkit.ops.tensor.concat import Concat, Pad
from nnkit.ops.tensor.gather import Gather
from nnkit.ops.tensor.search import TopK


@exact("Reinterpret")
def reinterpret(op: Op, output: Quantization | None, x: Stored) -> Array:
    return x.data


@exact("Concat")
def concat(op: Concat, output: Quantization | None, *operands: Stored) -> Array | None:
    if output is None or output.axis is not None:
        return None
    parts = []
    for data, quant in operands:
        if quant is None or quant.axis is not None:
            return None
        parts.append(data if quant == output else _rescaled(data, quant, output))
    return op.run(*parts)


def _rescaled(data: Array, old: Quantization, new: Quantization) -> Array:
    """In float32 and in this order, which decides the ties."""
    factor = old.scale * (np.float32(1) / new.scale)
    offset = -old.zero_point.astype(np.float32) * factor
    return saturated(round_half_away(data.astype(np.float32) * factor + offset), new)


@exact("Pad")
def pad(
    op: Pad,
    output: Quantization | None,
    x: Stored,
    pads: Stored,
    fill: Stored | None = None,
    axes: Stored | None = None,
) -> Array | None:
    """Real zero is the zero point."""
    if output is None or output.axis is not None or x.quant != output:
        return None
    if fill is None:
        stored = output.zero_point
    else:
        stored = fill.data if fill.quant == output else output.quantize(fill.real)
    return op.run(x.data, pads.data, stored, axes.data if axes else None)


@exact("Gather")
def gather(op: Gather, output: Quantization | None, table: Stored, indices: Stored) -> Array | None:
    """Dequantizes only what it looks up, since a table can be far larger."""
    quant, axis = table.quant, op.axis % table.data.ndim
    if output or quant is None or (quant.block_size and quant.axis == axis):
        return None
    flat = indices.data.ravel()
    rows = op.run(table.data, flat)
    if quant.block_size or quant.axis == axis:
        along = axis if quant.block_size else 0
        scale, zero_point = (p.take(flat, along) for p in (quant.scale, quant.zero_point))
        quant = replace(quant, scale=scale, zero_point=zero_point)
    shape = rows.shape[:axis] + indices.data.shape + rows.shape[axis + 1 :]
    return quant.dequantize(rows).reshape(shape)


@exact("Resize")
def resize(
    op: Resize, output: Quantization | None, x: Stored, *others: Stored | None
) -> Array | None:
    has_integer_form = op.mode == "nearest" or op.arithmetic == "litert"
    if not has_integer_form or output is None or output.axis is not None or x.quant != output:
        return None
    return op.run(x.data, *(other.data if other else None for other in others))


@exact("TopK")
def top_k(op: TopK, outputs: list[Quantization | None], x: Stored, k: Stored) -> list[Array] | None:
    is_kept = x.quant and x.quant.axis is None and outputs == [x.quant, None]
    return op.run(x.data, k.data) if is_kept else None


@exact("Max", "Min", "MaxPool")
def extreme(op: Op, output: Quantization | None, *operands: Stored) -> Array | None:
    if not is_per_tensor(output) or any(operand.quant != output for operand in operands):
        return None
    return np.asarray(op.run(*(operand.data for operand in operands)))
