"""Ops that pick, repeat or pad elements, as Slices and Concats."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import Op
from nnkit.ops.dims import known_ints, raised
from nnkit.ops.tensor.concat import Concat, Pad
from nnkit.ops.tensor.gather import Gather
from nnkit.ops.tensor.gather_elements import ElementLookup
from nnkit.ops.tensor.slice import FAR, Split, known_cuts, picks_of
from nnkit.targets.rewrites.finite import is_finite
from nnkit.targets.rewrites.table import rewrites

_MAX_JOINED = 4
"""Every runtime's concatenation takes so many operands."""
_MAX_SLICES = 8
"""More than these are slower than a product, where one can do the same."""
_MAX_PIECES = 512
_MAX_MATRIX = 1 << 20


def fixed_cuts(x: Value, bounds: Sequence[Value | None]) -> dict[int, range]:
    """What a Slice keeps of each axis that it changes. Nothing, unless all sizes are fixed."""
    cuts = {} if x.type.size is None else known_cuts(x, *bounds) or {}
    kept = {axis: picks_of(int(x.shape[axis]), cut) for axis, cut in cuts.items()}
    return {axis: picks for axis, picks in kept.items() if picks != range(int(x.shape[axis]))}


def sliced(at: NodePatch, x: Value, axis: int, picks: range) -> Value:
    end = picks.stop if picks.stop >= 0 else -FAR
    return at.op("Slice", x, [picks.start], [end], [axis], [picks.step], quant=x.quant)


def joined(at: NodePatch, parts: Sequence[Value], axis: int) -> Value:
    return at.op("Concat", *parts, axis=axis, quant=parts[0].quant) if parts[1:] else parts[0]


@rewrites("Split")
def split_as_slices(at: NodePatch, op: Split, x: Value, *sizes: Value) -> list[Value]:
    lengths = [y.shape[op.axis] for y in at.outputs]
    need(all(isinstance(length, int) for length in lengths), "its parts are not fixed")
    ends = np.cumsum([0, *lengths]).tolist()
    parts = (sliced(at, x, op.axis, picks) for picks in map(range, ends, ends[1:]))
    return [at.stored_as(part, y.quant) for part, y in zip(parts, at.outputs, strict=True)]


@rewrites("Concat")
def concat_in_groups(at: NodePatch, op: Concat, *operands: Value) -> Value | None:
    filled = [x for x in operands if x.type.size != 0]
    if 0 < len(filled) < max(len(operands), 2):
        return joined(at, [at.stored_as(x, at.y.quant) for x in filled], op.axis)
    if len(operands) <= _MAX_JOINED:
        return None
    starts = range(0, len(operands), _MAX_JOINED)
    groups = (operands[start : start + _MAX_JOINED] for start in starts)
    return at.again(*(at.again(*group) if group[1:] else group[0] for group in groups))


@rewrites("Expand")
def expand_as_tile(at: NodePatch, op: Op, x: Value, shape: Value) -> Value:
    need(at.y.type.size, "its shape is not fixed")
    old, new = cast("Ints", raised(x.shape, at.y.rank)), cast("Ints", at.y.shape)
    return at.result("Tile", at.reshape(x, old), [b // a for a, b in zip(old, new, strict=True)])


@rewrites("Tile")
def tile_as_concats(at: NodePatch, op: Op, x: Value, repeats: Value) -> Value | None:
    if (counts := known_ints(repeats)) is None or 0 in counts:
        return None
    for axis, count in reversed(list(enumerate(counts))):
        parts = []
        while count > _MAX_JOINED:
            count, rest = divmod(count, _MAX_JOINED)
            parts += [x] * rest
            x = joined(at, [x] * _MAX_JOINED, axis)
        x = joined(at, [*parts, *[x] * count], axis)
    return at.stored_as(x, at.y.quant)


@rewrites("Gather")
def gather_constant_places(at: NodePatch, op: Gather, x: Value, indices: Value) -> Value | None:
    axis = op.axis % x.rank
    if indices.known is None or not indices.known.size or isinstance(size := x.shape[axis], str):
        return None
    need(-size <= indices.known.min() and indices.known.max() < size, "an index is out of bounds")
    y = _picked(at, x, axis, (indices.known.ravel() % size).tolist())
    return at.stored_as(
        at.reshaped(y, [*at.dims(x)[:axis], *indices.known.shape, *at.dims(x)[axis + 1 :]]),
        at.y.quant,
    )


@rewrites("GatherElements")
def gather_elements_from_rows(
    at: NodePatch, op: ElementLookup, x: Value, indices: Value
) -> Value | None:
    """Leading axes along which constant indices repeat are left out of the Gather."""
    if (places := indices.known) is None or not (x.type.size and places.size):
        return None
    shape, axis = cast("Ints", x.shape), op.axis % x.rank
    need(-shape[axis] <= places.min() and places.max() < shape[axis], "an index is out of bounds")
    first = 0
    while first < axis and len(places) == shape[first] and (places == places[0]).all():
        places, first = places[0], first + 1
    coordinates = list(np.indices(places.shape))
    coordinates[axis - first] = places % shape[axis]
    flat = np.ravel_multi_index(coordinates, shape[first:]).ravel()
    y = at.result("Gather", at.reshape(x, [math.prod(shape[:first]), -1]), flat, axis=1)
    return at.reshape(y, cast("Ints", at.y.shape))


@rewrites("Slice")
def slice_in_pieces(at: NodePatch, op: Op, x: Value, *bounds: Value | None) -> Value | None:
    """A stride is a Reshape and a Slice without one."""
    cuts = fixed_cuts(x, bounds)
    if all(picks.step == 1 for picks in cuts.values()) or not at.y.type.size:
        return None
    for axis, picks in cuts.items():
        x = _picked(at, x, axis, list(picks)) if picks.step < 0 else _strided(at, x, axis, picks)
    return at.stored_as(x, at.y.quant)


def _strided(at: NodePatch, x: Value, axis: int, picks: range) -> Value:
    if picks.step == 1 or len(picks) == 1:
        return sliced(at, x, axis, range(picks.start, picks[-1] + 1))
    shape, span = cast("Ints", x.shape), len(picks) * picks.step
    if span > shape[axis]:
        parts = [_strided(at, x, axis, part) for part in (picks[:-1], picks[-1:])]
        return joined(at, parts, axis)
    start = min(picks.start, shape[axis] - span)
    x = x if span == shape[axis] else sliced(at, x, axis, range(start, start + span))
    rows = at.reshape(x, [*shape[:axis], len(picks), picks.step, *shape[axis + 1 :]])
    column = sliced(at, rows, axis + 1, range(picks.start - start, picks.start - start + 1))
    return at.reshape(column, [*shape[:axis], len(picks), *shape[axis + 1 :]])


def _picked(at: NodePatch, x: Value, axis: int, places: list[int]) -> Value:
    runs, size = list(_runs(places)), int(x.shape[axis])
    times = len(places) // size
    if times > 1 and x.type.size and places == np.repeat(np.arange(size), times).tolist():
        shape = cast("Ints", x.shape)
        copies = [at.reshape(x, [math.prod(shape[: axis + 1]), -1])] * times
        return at.reshape(joined(at, copies, 1), [*shape[:axis], len(places), *shape[axis + 1 :]])
    is_small = size * len(places) <= _MAX_MATRIX
    if (
        len(runs) > _MAX_SLICES
        and at.is_float32
        and is_small
        and is_finite(at.graph, at.operands(at.node)[0])
    ):
        matrix = np.equal.outer(np.arange(size), places).astype(np.float32)
        return at.along_last(x, axis, lambda rows: [at.op("MatMul", rows, matrix)])[0]
    need(len(runs) <= _MAX_PIECES, "it picks too many separate places")
    pieces = {run: sliced(at, x, axis, run) for run in dict.fromkeys(runs)}
    return joined(at, [pieces[run] for run in runs], axis)


def _runs(places: list[int]) -> Iterator[range]:
    """Rising places at equal distances. Two are no run unless they are neighbours."""
    first = 0
    while first < len(places):
        end, step = (
            first + 1,
            max(places[first + 1] - places[first], 1) if first + 1 < len(places) else 1,
        )
        while end < len(places) and places[end] - places[end - 1] == step:
            end += 1
        if step > 1 and end - first < 3:
            end, step = first + 1, 1
        yield range(places[first], places[end - 1] + 1, step)
        first = end


@rewrites("Pad")
def pad_with_constants(
    at: NodePatch,
    op: Pad,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value | None:
    """For a runtime that pads only with zeros: the fill is added to those, or else is joined on."""
    amounts = op.known_amounts(x, pads, axes)
    if op.mode != "constant" or not (amounts and fill) or fill.data is None or not fill.data.any():
        return None
    inner = [size if any(pair) else 1 for size, pair in zip(x.shape, amounts, strict=True)]
    need(all(isinstance(size, int) for size in inner), "a padded axis is not fixed")
    if at.is_float32:
        border = np.pad(
            np.zeros(cast("Ints", inner), x.dtype), amounts, constant_values=fill.data.item()
        )
        return at.op("Add", at.again(x, pads, None, axes), border)
    need(x.type.size and x.quant == at.y.quant, "its shape is not fixed")
    real = fill.quant.dequantize(fill.data) if fill.quant else fill.data
    stored = (x.quant.quantize(real) if x.quant else real).reshape(())
    for axis, pair in enumerate(amounts):
        shapes = (cast("Ints", (*x.shape[:axis], count, *x.shape[axis + 1 :])) for count in pair)
        before, after = (at.constant(np.full(shape, stored), quant=x.quant) for shape in shapes)
        x = joined(at, [part for part in (before, x, after) if part.type.size], axis)
    return x


@rewrites("DepthToSpace", "SpaceToDepth")
def blocks_by_transposing(at: NodePatch, op: Op, x: Value) -> Value | None:
    block = at.node.attrs["blocksize"]
    need(x.type.one_batch.size and at.node.attrs["channels_last"], "its shape is not fixed")
    coarse = x if at.node.op == "DepthToSpace" else at.y
    _, _, width, channels = cast("Ints", coarse.shape)
    middle = (width, block) if coarse is x else (block, width)
    y = at.op("Transpose", at.reshape(x, [-1, *middle, channels // block]), perm=(0, 2, 1, 3))
    return at.stored_as(at.reshape(y, [-1, *cast("Ints", at.y.shape[1:])]), at.y.quant)
