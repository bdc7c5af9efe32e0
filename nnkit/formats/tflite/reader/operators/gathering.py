"""Gather and lookup operators."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import TfliteCall, reads
from nnkit.ir import Value, inverse
from nnkit.ops.base import require
from nnkit.ops.dims import axes_of, axis_of


@reads("GATHER")
def gather(call: TfliteCall, x: Value, indices: Value) -> Value:
    """A negative index is an error, as in LiteRT."""
    x, options = call.copied(x), call.options("GatherOptions")
    axis = axis_of(options.axis, x.rank)
    shared = options.batch_dims + indices.rank * (options.batch_dims < 0)
    require(0 <= shared <= min(axis, indices.rank), f"it cannot have {shared} batch axes")
    if not shared:
        return call.op("Gather", x, indices, axis=axis, strict=True)
    # GatherND indexes the axis right after the batch, so those in between step aside.
    x = _with_axes_moved(call, x, range(axis, axis + 1), shared)
    coordinates = call.op("Unsqueeze", indices, [-1])
    y = call.op("GatherND", x, coordinates, batch_dims=shared, strict=True)
    return _with_axes_moved(call, y, range(shared, indices.rank), axis)


def _with_axes_moved(call: TfliteCall, x: Value, axes: range, to: int) -> Value:
    perm = [axis for axis in range(x.rank) if axis not in axes]
    perm[to:to] = axes
    return x if perm == sorted(perm) else call.sketch.transpose(x, perm)


@reads("GATHER_ND")
def gather_nd(call: TfliteCall, x: Value, indices: Value) -> Value:
    """A negative index is an error, as in LiteRT."""
    return call.op("GatherND", call.copied(x), indices, strict=True)


@reads("EMBEDDING_LOOKUP")
def embedding_lookup(call: TfliteCall, rows: Value, table: Value) -> Value:
    """If the lookup dequantizes, the table's zero points must be 0."""
    require(rows.rank == 1 and table.rank >= 2, "it needs a vector of rows and a table")
    dtype, quant = call.declared[0].dtype, table.quant
    if quant is None or dtype.kind != "f":
        return call.op("Gather", call.copied(table), rows, strict=True)
    if quant.zero_point.any():
        raise UnsupportedError("a table with zero points")
    if table.dtype == np.uint8:  # how old files declare signed weights
        if table.data is None:
            raise UnsupportedError("a uint8 table computed at run time")
        signed = replace(quant, zero_point=quant.zero_point.astype(np.int8))
        table = call.sketch.constant(table.data.view(np.int8), name=table.name, quant=signed)
    [y] = call.sketch.ops("Gather", [table, rows], {"strict": True}, [None])
    return call.sketch.cast(y, dtype)


@reads("REVERSE_SEQUENCE")
def reverse_sequence(call: TfliteCall, x: Value, lengths: Value) -> Value:
    x, options = call.copied(x), call.options("ReverseSequenceOptions")
    batch, time = axes_of((options.batch_dim, options.seq_dim), x.rank)
    if {batch, time} == {0, 1}:
        return call.op("ReverseSequence", x, lengths, batch_axis=batch, time_axis=time)
    perm = (time, batch, *(axis for axis in range(x.rank) if axis not in (batch, time)))
    y = call.op("ReverseSequence", call.sketch.transpose(x, perm), lengths)
    return call.op("Transpose", y, perm=inverse(perm))
