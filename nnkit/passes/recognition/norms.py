"""Normalizations as exporters spell them out.

(x - mean) / Sqrt(variance + e)                                becomes LayerNormalization
x * k + (b - mean * k), where k = Rsqrt(variance + e) * g      too
x * Rsqrt(Mean(x²) + e)                                        becomes RMSNormalization
x ─ Reshape [batch, groups, -1] ─ InstanceNorm ─ Reshape       becomes GroupNormalization

The axes of the means decide between layer, instance and group normalization. A scale and a shift
that follow are left to `fold_scales`.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from nnkit.ir import Array, Ints, Node, Value, dim_product, inverse, size_of
from nnkit.ops import op_of
from nnkit.ops.bounds import bounds_of
from nnkit.ops.dims import known_ints, raised
from nnkit.ops.math.reduction import Reduce
from nnkit.patterns import Pattern, constant, number, op, skipping, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.shape_code import reshaped
from nnkit.rewrite.views import REGROUPINGS

_X, _GAMMA, _BETA = tensor("x"), constant("gamma"), constant("beta")


def _mean(pattern: Pattern, name: str) -> Pattern:
    """Some exporters reduce without keepdims, and put the axes back."""
    return skipping(op("ReduceMean", pattern, ...), *REGROUPINGS).named(name)


def _square(pattern: Pattern) -> Pattern:
    return pattern * pattern | pattern**2


def _divided(numerator: Pattern, mean_square: Pattern) -> Pattern:
    """`numerator` over the root, perhaps with a scale among the factors."""
    root, reciprocal = _roots(mean_square)
    scaled = numerator | numerator * _GAMMA
    return scaled / root | scaled * reciprocal | numerator * (reciprocal * _GAMMA)


def _roots(mean_square: Pattern) -> tuple[Pattern, Pattern]:
    total = mean_square + number("epsilon")
    root = op("Sqrt", total) | total**0.5
    return root, op("Rsqrt", total) | total**-0.5 | op("Reciprocal", root) | 1 / root


_MEAN = _mean(_X, "mean")
_CENTERED = _X - _MEAN
_SQUARES = _square(_CENTERED) | op("SquaredDifference", _X, _MEAN)
# The mean of the squares less the square of the mean, which rounding can make negative.
_EXCESS = (_mean(_square(_X), "second") - _square(_MEAN)) | (
    _mean(_SQUARES, "second") - _square(_mean(_CENTERED, "drift"))
)
_VARIANCE = _mean(_SQUARES, "second") | _EXCESS | op("Relu", _EXCESS) | op("Max", _EXCESS, 0)
_FACTOR = (_roots(_VARIANCE)[1] | _roots(_VARIANCE)[1] * _GAMMA).named("factor")
_OFFSET = _BETA - _MEAN * _FACTOR | -_MEAN * _FACTOR + _BETA | -_MEAN * _FACTOR


def _reduced_axes(patch: Patch, x: Value, means: list[Value | None]) -> Ints | None:
    """The axes of all the `means`, if they agree and broadcast against `x` as with keepdims."""
    found = set()
    for mean in filter(None, means):
        reduced = mean
        while reshape := patch.producer(reduced, *REGROUPINGS):
            reduced = patch.operands(reshape)[0]
        node = cast("Node", patch.graph.producer(reduced.name))
        operand, *axes = patch.operands(node)
        if (listed := known_ints(axes[0]) if axes else ()) is None or operand.shape != x.shape:
            return None
        along = tuple(sorted(cast("Reduce", op_of(node)).reduced_axes(x.rank, listed)))
        kept = tuple(1 if axis in along else dim for axis, dim in enumerate(x.shape))
        if raised(mean.shape, x.rank) != kept:
            return None
        found.add(along)
    return found.pop() if len(found) == 1 else None


def _normalized(
    patch: Patch, node: Node, name: str, x: Value, means: list[Value | None], epsilon: float,
    gamma: Value | None, beta: Value | None = None,
) -> Value | NoMatch:  # fmt: skip
    if x.type != patch.value(node.outputs[0]).type or x.dtype.kind != "f" or not epsilon >= 0:
        return NoMatch("it normalizes integers, broadcasts its input, or has a negative epsilon")
    if not (axes := _reduced_axes(patch, x, means)):
        return NoMatch("its means are not over the same known axes")
    if axes == tuple(range(axes[0], x.rank)):
        return _over_last_axes(patch, name, x, axes[0], epsilon, gamma, beta)
    y: Value | NoMatch = NoMatch(f"no op normalizes over the axes {list(axes)}")
    if len(axes) == 1:
        perm = (*range(axes[0]), *range(axes[0] + 1, x.rank), axes[0])
        y = _over_last_axes(patch, name, patch.transpose(x, perm), x.rank - 1, epsilon)
        y = y if isinstance(y, NoMatch) else patch.transpose(y, inverse(perm))
    elif name == "LayerNormalization" and axes == (*range(1, x.rank - 2), x.rank - 1):
        return _over_groups(patch, x, epsilon, gamma, beta)
    elif name == "LayerNormalization" and axes == tuple(range(1, x.rank - 1)):
        y = _by_channel(patch, "InstanceNormalization", x, epsilon=epsilon, channels_last=True)
    return y if isinstance(y, NoMatch) else _affine(patch, y, gamma, beta)


def _affine(patch: Patch, y: Value, gamma: Value | None, beta: Value | None) -> Value:
    y = patch.op("Mul", y, gamma) if gamma else y
    return patch.op("Add", y, beta) if beta else y


def _over_last_axes(
    patch: Patch, name: str, x: Value, axis: int, epsilon: float,
    gamma: Value | None = None, beta: Value | None = None,
) -> Value | NoMatch:  # fmt: skip
    if size_of(x.shape[axis:]) is None:
        return NoMatch("it normalizes over a named dim")
    ones, attrs = _spread(None, 1, x, axis), {"axis": axis - x.rank}
    if any(w and size_of(w.shape[: -ones.ndim]) != 1 for w in (gamma, beta)):
        return _affine(patch, patch.fuse(name, x, ones, epsilon=epsilon, **attrs), gamma, beta)
    scale, bias = _spread(gamma, 1, x, axis), _spread(beta, 0, x, axis) if beta else None
    return patch.fuse(name, x, scale, bias, epsilon=epsilon, **attrs)


def _spread(weights: Value | None, default: float, x: Value, axis: int) -> Array:
    """A weight for each element of `x` from `axis` on."""
    data = np.asarray(weights.data if weights else default, x.dtype)
    shape = cast("Ints", x.shape[axis:])
    return np.broadcast_to(data.reshape(data.shape[-len(shape) :]), shape).copy()


def _by_channel(patch: Patch, name: str, x: Value, **attrs: object) -> Value | NoMatch:
    if isinstance(channels := x.shape[-1 if attrs.get("channels_last") else 1], str):
        return NoMatch("its channels are not fixed")
    return patch.fuse(name, x, np.ones(channels, x.dtype), np.zeros(channels, x.dtype), **attrs)


def _over_groups(
    patch: Patch, x: Value, epsilon: float, gamma: Value | None, beta: Value | None
) -> Value | NoMatch:
    """As in Keras, where `x` is [batch, ..., groups, channels of a group]."""
    ends = cast("Ints", x.shape[-2:])
    if not size_of(ends) or not (whole := reshaped(patch, x, (*x.shape[:-2], dim_product(*ends)))):
        return NoMatch("its channels are not fixed")
    if any(w and size_of(w.shape[:-2]) != 1 for w in (gamma, beta)):
        return NoMatch("its weights vary along more than its channels")
    scale, bias = _spread(gamma, 1, x, -2).ravel(), _spread(beta, 0, x, -2).ravel()
    attrs = {"num_groups": ends[0], "epsilon": epsilon, "channels_last": True}
    y = patch.fuse("GroupNormalization", whole, scale, bias, **attrs)
    return reshaped(patch, y, x.shape) or NoMatch("its channels are not fixed")


@rule(_divided(_CENTERED, _VARIANCE) | _X * _FACTOR + _OFFSET | _X * _FACTOR - _MEAN * _FACTOR)
def recognize_layer_norm(
    patch: Patch, node: Node, x: Value, mean: Value, second: Value, epsilon: float,
    drift: Value | None = None, factor: Value | None = None,
    gamma: Value | None = None, beta: Value | None = None,
) -> Value | NoMatch:  # fmt: skip
    means = [mean, second, drift]
    return _normalized(patch, node, "LayerNormalization", x, means, epsilon, gamma, beta)


_ROW_MEAN = op("ReduceMean", _X, ...).named("mean")
_ROW_VARIANCE = op("ReduceSumSquare", _X - _ROW_MEAN, ...).named("squares") / number("count")
_ROWS_AS_CHANNELS = op(
    "BatchNormalization", _X, tensor("ones"), tensor("zeros"),
    op("Squeeze", _ROW_MEAN, ...), _ROW_VARIANCE, epsilon=number("epsilon"),
)  # fmt: skip


@rule(_ROWS_AS_CHANNELS)
def recognize_fused_layer_norm(
    patch: Patch, node: Node, x: Value, ones: Value, zeros: Value, mean: Value, squares: Value,
    count: float, epsilon: float,
) -> Value | NoMatch:  # fmt: skip
    """Keras 2 makes a channel of each row, and a batch normalization in training mode of them."""
    graph = patch.graph
    if (bounds_of(graph, ones), bounds_of(graph, zeros)) != ((1, 1), (0, 0)):
        return NoMatch("it has a scale or a shift for each row")
    if x.rank != 4 or (x.shape[0], x.shape[2], x.shape[3]) != (1, count, 1):
        return NoMatch("its operand is not [1, rows, elements of a row, 1]")
    summed = patch.operands(cast("Node", graph.producer(squares.name)))[1:]
    if not _reduced_axes(patch, x, [mean]) == (0, 2, 3) == (summed and known_ints(summed[0])):
        return NoMatch("its moments are not those of rows")
    rows = patch.op("Reshape", x, [-1, x.shape[2]])
    y = _over_last_axes(patch, "LayerNormalization", rows, 1, epsilon)
    return y if isinstance(y, NoMatch) else patch.op("Reshape", y, [1, -1, x.shape[2], 1])


@rule(_divided(_X, _mean(_square(_X), "mean")))
def recognize_rms_norm(
    patch: Patch, node: Node, x: Value, mean: Value, epsilon: float, gamma: Value | None = None
) -> Value | NoMatch:
    return _normalized(patch, node, "RMSNormalization", x, [mean], epsilon, gamma)


_GROUPS = op("InstanceNormalization", _X, _GAMMA, _BETA, epsilon=number("epsilon"))


@rule(op("Reshape", _GROUPS, ...))
def recognize_group_norm(
    patch: Patch, node: Node, x: Value, gamma: Value, beta: Value, epsilon: float
) -> Value | NoMatch:
    """As in PyTorch, where each group is one channel of an instance normalization."""
    [y], groups = patch.graph.outputs_of(node), x.shape[1]
    batch, channels = (*y.shape, 0, 0)[:2]
    if not (isinstance(groups, int) and isinstance(channels, int) and channels and groups):
        return NoMatch("its channels are not fixed")
    if batch != x.shape[0] or channels % groups or y.rank < 3:
        return NoMatch("its result's channels are not whole groups")
    if not (reshape := patch.producer(x, *REGROUPINGS)):
        return NoMatch("it does not follow a Reshape")
    if not (whole := reshaped(patch, patch.operands(reshape)[0], y.shape)) or whole.quant:
        return NoMatch("its input does not have its result's shape")
    scale, bias = (np.repeat(np.asarray(w.data), channels // groups) for w in (gamma, beta))
    return patch.fuse("GroupNormalization", whole, scale, bias, num_groups=groups, epsilon=epsilon)
