"""Ops that only move elements, each as an index map over its input."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnkit.ir import Array, Value
from nnkit.ops.inference import inherited_quantization
from nnkit.ops.quantized.kernels import INTEGER_KERNELS, Stored
from nnkit.plan.kernels.base import InFloats, Job, generates, known, need, sizes
from nnkit.plan.kernels.formula import Formula, IndexMap, Term, strides_of
from nnkit.plan.kernels.mapping import broadcast, copy, into, launch_map


def require_same_integers(job: Job, *operands: Value | None) -> None:
    """Go on only if the stored elements mean the same in the result."""
    if any(value and value.quant for value in (*operands, *job.results)):
        moved = inherited_quantization(job.op, operands)
        if not moved or any(y.quant != moved for y in job.results):
            raise InFloats


def picking(x: Value, chosen: Mapping[int, Array], fill: str | None = None) -> IndexMap:
    """The index map that takes the `chosen` indices along some axes; -1 takes `fill`."""
    axes: list[int | Array] = list(strides_of(sizes(x)))
    for axis, indices in chosen.items():
        if not np.array_equal(indices, np.arange(len(indices))):
            axes[axis] = np.where(indices < 0, -1, indices * axes[axis]).astype(np.int32)
    return IndexMap(x, tuple(axes), fill=fill)


@generates("Transpose", "Slice", "Split", "Expand", pitch=True, integers=True)
def view(job: Job, x: Value, *others: Value | None) -> None:
    """NumPy gives these as views, whose strides are the index map. No element is touched."""
    require_same_integers(job, x, *others)
    stand_in = as_strided(np.empty(1, np.uint8), sizes(x), strides_of(sizes(x)), writeable=False)
    views = job.op.run(stand_in, *map(known, others))
    for seen, y in zip(views if isinstance(views, list) else [views], job.outputs, strict=True):
        start = seen.ctypes.data - stand_in.ctypes.data
        with job.independently():
            copy(job, IndexMap(x, seen.strides, start), y)


@generates("Reshape", "Squeeze", "Unsqueeze", "Identity", integers=True)
def regroup(job: Job, x: Value, *others: Value | None) -> None:
    """Most are aliases and never come here."""
    require_same_integers(job, x, *others)
    copy(job, IndexMap(x, strides_of(sizes(job.y))), job.y)


@generates("SpaceToDepth", "DepthToSpace", integers=True)
def rearrange(job: Job, x: Value) -> None:
    require_same_integers(job, x)
    size, to_depth = job.op.blocksize, job.node.op == "SpaceToDepth"
    deep, wide = (job.y, x) if to_depth else (x, job.y)
    batch, rows, columns, channels = sizes(deep)
    depth = channels // size**2
    image, row, column, _ = strides_of(sizes(deep))
    is_crd = not to_depth and job.op.mode == "CRD"
    down, right, channel = (size, 1, size**2) if is_crd else (size * depth, depth, 1)
    shape = (batch, rows, size, columns, size, depth)
    maps = (
        IndexMap(wide, strides_of(shape)),
        IndexMap(deep, (image, row, down, column, right, channel)),
    )
    copy(job, *(maps if to_depth else maps[::-1]), shape)


@generates("Tile", pitch=True, integers=True)
def tile(job: Job, x: Value, repeats: Value) -> None:
    require_same_integers(job, x, repeats)
    lengths = enumerate(zip(sizes(x), sizes(job.y), strict=True))
    copy(job, picking(x, {axis: np.arange(new) % old for axis, (old, new) in lengths}), job.y)


@generates("Concat", pitch=True, integers=True)
def concat(job: Job, *operands: Value) -> None:
    y, axis, at = job.y, job.op.axis, 0
    quants = [value.quant for value in (*operands, y)]
    if any(quants) and not all(quant and quant.axis is None for quant in quants):
        raise InFloats
    whole = into(job, y)
    step = strides_of(sizes(y), job.storage.pitch(y))[axis]
    for x in operands:
        if x.type.size and not job.storage.is_at(x, y, at * step):
            formula = Formula()
            term = formula.read(broadcast(x, x.rank))
            if x.quant != y.quant:
                every = np.arange(256**x.dtype.itemsize if x.dtype.itemsize <= 2 else 0)
                need(every.size)
                line = Stored(every.astype(x.dtype), x.quant)
                table = np.asarray(INTEGER_KERNELS["Concat"](type(job.op)(axis=0), y.quant, line))
                term = formula.look_up(table, formula.let("int", f"{term} & {every.size - 1}"))
            with job.independently():
                launch_map(job, formula, term, whole._replace(start=at * step), sizes(x))
        at += sizes(x)[axis]


@generates("Pad", pitch=True, integers=True)
def pad(
    job: Job, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None
) -> None:
    y, formula = job.y, Formula()
    if x.quant != y.quant or (y.quant and y.quant.axis is not None):
        raise InFloats
    amounts = job.op.known_amounts(x, pads, axes)
    need(amounts is not None)
    chosen = {
        axis: job.op.run(np.arange(size), np.array(amount), np.array(-1))
        for axis, (size, amount) in enumerate(zip(sizes(x), amounts, strict=True))
    }
    filling = _filling(formula, y, fill).text if job.op.mode == "constant" else None
    launch_map(job, formula, formula.read(picking(x, chosen, filling)), y)


def _filling(formula: Formula, y: Value, fill: Value | None) -> Term:
    if fill is None:
        return formula.number(y.quant.zero_point if y.quant else 0, y.dtype)
    if fill.quant == y.quant:
        return formula.read(IndexMap(fill, (0,) * y.rank))
    real = Stored(np.asarray(known(fill)), fill.quant).real.reshape(())
    return formula.read(y.quant.quantize(real) if y.quant else real)
