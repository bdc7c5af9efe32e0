"""Computing an op at rank 4 with a batch of 1, which is the form that every runtime has.

Each rewrite puts Reshapes around its op. Those of a high rank then meet, and merge into none.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nnkit.ir import Ints, Value
from nnkit.lowering import NodePatch, need
from nnkit.ops import OPS, Op
from nnkit.ops.dims import known_ints, raised
from nnkit.ops.math.reduction import Reduce
from nnkit.ops.tensor.shape import Transpose
from nnkit.targets.rewrites.movement import fixed_cuts, sliced
from nnkit.targets.rewrites.table import rewrites

RANK = 4


def sizes(x: Value) -> Ints:
    need(x.type.size, "its shape is not fixed, or is empty")
    need(not (x.quant and x.quant.axis is not None), "it has a scale for each channel")
    return cast("Ints", x.shape)


def _padded(shape: Sequence[int]) -> Ints:
    return cast("Ints", raised(tuple(shape), RANK))


def _around(x: Value, first: int, end: int | None = None) -> Ints:
    """The shape in which the axes from `first` to `end` are axis 2, or the last if they were."""
    shape, end = sizes(x), first + 1 if end is None else end
    parts = [math.prod(part) for part in (shape[:first], shape[first:end], shape[end:])]
    return (1, 1, *parts[:2]) if end == len(shape) else (1, *parts)


def _axis_in(x: Value, end: int) -> int:
    return 3 if end == x.rank else 2


@rewrites(*(name for name, op in OPS.items() if op.elementwise and not op.converts))
@rewrites("Cast", "Quantize", "Dequantize")
def elementwise_at_rank_4(at: NodePatch, op: Op, *given: Value | None) -> Value | None:
    """Neighbouring axes that broadcast alike become one."""
    shape, operands = sizes(at.y), [x for x in given if x and (x.rank or x.data is None)]
    if at.y.rank == RANK and shape[0] == 1 and all(x.rank == RANK for x in operands):
        return None
    shapes = [cast("Ints", raised(sizes(x), len(shape))) for x in operands]
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [[axis] for axis in axes]
    if len(runs) >= RANK:
        alike = itertools.groupby(axes, lambda axis: [s[axis] == 1 for s in shapes])
        runs = [list(run) for _, run in alike]
    if len(runs) == 1 and len(axes) > 1:  # one long axis would pass a GPU's limits
        runs = [axes[:-2], axes[-2:-1], axes[-1:]]
    new = [_padded([math.prod(s[axis] for axis in run) for run in runs]) for s in shapes]
    if len(runs) > RANK or new == [x.shape for x in operands]:
        return None
    lowered = dict(zip(operands, map(at.reshape, operands, new), strict=True))
    return at.reshape(at.again(*(lowered.get(x, x) if x else x for x in given)), shape)


@rewrites(*(name for name, op in OPS.items() if op.elementwise and not op.converts))
def expand_operands(at: NodePatch, op: Op, *given: Value | None) -> Value | None:
    """Scalars and vectors of channels broadcast everywhere, so they are expanded last."""
    shape = sizes(at.y)
    ports = [p for p, x in enumerate(given) if x and x.shape != shape and (x.rank or p < 2)]
    odd = [p for p in ports if (x := given[p]) and x.type.size not in (1, *x.shape[-1:])]
    is_arithmetic = at.node.op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow")
    computed = [p for p in ports if (x := given[p]) and x.data is None]
    if not (ports := odd or computed or ([] if is_arithmetic or at.node.op == "Clip" else ports)):
        return None
    operands = list(given)
    for port in ports:
        x = cast("Value", given[port])
        if x.data is None:
            operands[port] = at.op("Expand", x, shape, quant=x.quant)
        else:
            operands[port] = at.constant(np.broadcast_to(x.data, shape).copy(), quant=x.quant)
    return at.again(*operands)


@rewrites("Transpose")
def transpose_at_rank_4(at: NodePatch, op: Transpose, x: Value) -> Value | None:
    """Axes that stay together become one. If too many are left, blocks of them swap in turn."""
    shape = sizes(x)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    order = [axes.index(axis) for axis in op.order(x.rank) if axis in axes]
    pairs = itertools.groupby(enumerate(order), lambda pair: pair[1] - pair[0])
    runs = [[axis for _, axis in run] for _, run in pairs]
    merged = [math.prod(shape[axes[axis]] for axis in run) for run in sorted(runs)]
    perm = [sorted(runs).index(run) for run in runs]
    if len(perm) > RANK:
        return at.reshape(_swapped_in_turn(at, x, merged, perm), sizes(at.y))
    if _padded(merged) == shape:
        return None
    ones = RANK - len(perm)
    y = at.reshape(x, _padded(merged))
    if len(perm) > 1:
        y = at.op("Transpose", y, perm=[*range(ones), *(ones + axis for axis in perm)])
    return at.reshape(y, sizes(at.y))


def _swapped_in_turn(at: NodePatch, x: Value, shape: list[int], perm: list[int]) -> Value:
    now = sorted(perm)
    for first in range(len(perm)):
        if (start := now.index(perm[first])) == first:
            continue
        end = start + 1
        while end < len(now) and now[end] == perm[first + end - start]:
            end += 1
        blocks = now[:first], now[first:start], now[start:end], now[end:]
        x = at.reshape(x, [math.prod(shape[axis] for axis in block) for block in blocks])
        x = at.op("Transpose", x, perm=(0, 2, 1, 3))
        now = [*blocks[0], *blocks[2], *blocks[1], *blocks[3]]
    return x


@rewrites("Concat")
def concat_at_rank_4(at: NodePatch, op: Op, *operands: Value) -> Value | None:
    axis = at.node.attrs["axis"] % at.y.rank
    if _around(at.y, axis) == at.y.shape:
        return None
    parts = (at.reshape(x, _around(x, axis)) for x in operands)
    return at.reshape(at.again(*parts, axis=_axis_in(at.y, axis + 1)), sizes(at.y))


@rewrites("Softmax", "ScaledSoftmax", "LogSoftmax", "CumSum", "Gather")
def along_an_axis_at_rank_4(at: NodePatch, op: Op, x: Value, *others: Value) -> Value | None:
    given = known_ints(others[0]) if at.node.op == "CumSum" else (at.node.attrs["axis"],)
    if given is None:
        return None
    axis = given[0] % x.rank
    shape, new = _around(x, axis), _axis_in(x, axis + 1)
    if at.node.op == "Gather":
        if x.data is not None and not axis:  # a table
            shape, new = (shape[new], math.prod(shape[new + 1 :])), 0
        operands = [at.reshape(x, shape), at.reshape(others[0], [-1])]
        is_same = (operands[0], operands[1]) == (x, others[0])
        return None if is_same else at.reshape(at.again(*operands, axis=new), sizes(at.y))
    if shape == x.shape:
        return None
    x = at.reshape(x, shape)
    return at.reshape(at.again(x, new) if others else at.again(x, axis=new), sizes(at.y))


@rewrites("Slice")
def slice_at_rank_4(at: NodePatch, op: Op, x: Value, *bounds: Value | None) -> Value | None:
    if not (cuts := fixed_cuts(x, bounds)):
        return None
    if len(cuts) == 1 and _around(x, next(iter(cuts))) == x.shape:
        return None
    shape = list(sizes(x))
    for axis, picks in cuts.items():
        y = sliced(at, at.reshape(x, _around(x, axis)), _axis_in(x, axis + 1), picks)
        shape[axis] = len(picks)
        x = at.reshape(y, shape)
    return x


@rewrites("Pad")
def pad_at_rank_4(at: NodePatch, op: Op, x: Value, pads: Value, *others: Value) -> Value | None:
    amounts = op.known_amounts(x, pads, others[1] if others[1:] else None)  # type: ignore[attr-defined]
    if amounts is None or (x.rank == RANK and x.shape[0] == 1 and not any(amounts[0])):
        return None
    for axis, amount in enumerate(amounts):
        if any(amount):
            shape, new = list(sizes(x)), _axis_in(x, axis + 1)
            shape[axis] += sum(amount)
            listed = [size * (each == new) for size in amount for each in range(RANK)]
            x = at.reshape(at.again(at.reshape(x, _around(x, axis)), listed, *others[:1]), shape)
    return x


@rewrites("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd")
def reduce_at_rank_4(
    at: NodePatch, op: Reduce, x: Value, axes: Value | None = None
) -> Value | None:
    """Axes that are not neighbours are reduced in turn."""
    if (listed := known_ints(axes) if axes else ()) is None:
        return None
    reduced = sorted(op.reduced_axes(x.rank, listed))
    runs = itertools.groupby(enumerate(reduced), lambda pair: pair[1] - pair[0])
    spans = [(run[0][1], run[-1][1] + 1) for run in (list(run) for _, run in runs)]
    if not spans or (len(spans) == 1 and op.keepdims and _around(x, *spans[0]) == x.shape):
        return None
    need(len(spans) == 1 or not at.is_quantized, "it would be rounded twice")
    for first, end in spans:
        kept = [1 if first <= axis < end else size for axis, size in enumerate(sizes(x))]
        y = at.again(at.reshape(x, _around(x, first, end)), [_axis_in(x, end)], keepdims=True)
        x = at.reshape(y, kept)
    return at.reshape(x, sizes(at.y))


@rewrites("MatMul")
def matmul_at_rank_4(at: NodePatch, op: Op, a: Value, b: Value) -> Value | None:
    shape = sizes(at.y)
    if min(a.rank, b.rank) < 2:
        return None
    if b.rank == 2 and b.data is not None and a.rank > 2:
        return at.reshape(at.again(at.reshape(a, [-1, sizes(a)[-1]]), b), shape)
    new = [(1, math.prod(shape[:-2]), *sizes(x)[-2:]) for x in (a, b)]
    if new == [a.shape, b.shape] or (b.rank == 2 and b.data is not None):
        return None
    stacks = (at.op("Expand", x, [*shape[:-2], *x.shape[-2:]], quant=x.quant) for x in (a, b))
    return at.reshape(at.again(*map(at.reshape, stacks, new)), shape)
