"""LayerNorm as PyTorch and as Keras spell it out.

(x - mean) / Sqrt(variance + e)                                       becomes LayerNormalization
x * k + (b - mean * k), where k = Rsqrt(variance + e) * g             too
"""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from nnkit.ir import Array, Ints, Node, Value, size_of
from nnkit.ops import op_of
from nnkit.ops.dims import known_ints
from nnkit.ops.math.reduction import Reduce
from nnkit.passes.recognition.polynomials import scalar
from nnkit.rewrite import NoMatch, Patch, rule


class _Statistics(NamedTuple):
    x: Value
    axis: int
    epsilon: float


def _pairs(patch: Patch, value: Value, op: str) -> list[tuple[Value, Value]]:
    """The operands of the `op` that makes `value`, in each order that means the same."""
    if not (node := patch.producer(value, op)):
        return []
    a, b = patch.operands(node)
    is_symmetric = op in ("Add", "Mul", "SquaredDifference")
    return [] if a.quant or b.quant else [(a, b), (b, a)][: 1 + is_symmetric]


def _operand(patch: Patch, value: Value | None, op: str) -> Value | None:
    node = value and patch.producer(value, op)
    return x if node and not (x := patch.operands(node)[0]).quant else None


def _mean_of(patch: Patch, value: Value) -> tuple[Value, int] | None:
    """The tensor of which `value` is the mean over the last axes, and the first of those."""
    node = patch.producer(value, "ReduceMean")
    if node is None or not node.attrs["keepdims"]:
        return None
    x, *axes = patch.operands(node)
    if (listed := known_ints(axes[0]) if axes else ()) is None or x.quant:
        return None
    reduced = sorted(cast("Reduce", op_of(node)).reduced_axes(x.rank, listed))
    return (x, reduced[0]) if reduced and reduced == list(range(reduced[0], x.rank)) else None


def _centered(patch: Patch, value: Value, op: str = "Sub") -> tuple[Value, int] | None:
    """Where `value` is `op` of a tensor and its own mean: that tensor, and the first axis."""
    means = ((x, _mean_of(patch, mean)) for x, mean in _pairs(patch, value, op))
    return next((found for x, found in means if found and found[0] is x), None)


def _statistics(patch: Patch, total: Value | None) -> _Statistics | None:
    """From the sum of a variance and an epsilon."""
    for variance, epsilon in _pairs(patch, total, "Add") if total else ():
        mean, small = _mean_of(patch, variance), scalar(epsilon)
        if mean is None or small is None or small < 0:
            continue
        squares, axis = mean
        roots = [a for a, b in _pairs(patch, squares, "Mul") if a is b]
        roots += [a for a, b in _pairs(patch, squares, "Pow") if scalar(b) == 2]
        found = (
            _centered(patch, roots[0]) if roots else _centered(patch, squares, "SquaredDifference")
        )
        if found and found[1] == axis:
            return _Statistics(found[0], axis, small)
    return None


def _inverse_deviation(patch: Patch, value: Value) -> _Statistics | None:
    if totals := [a for a, b in _pairs(patch, value, "Pow") if scalar(b) == -0.5]:
        return _statistics(patch, totals[0])
    roots = [b for a, b in _pairs(patch, value, "Div") if scalar(a) == 1]
    root = roots[0] if roots else _operand(patch, value, "Reciprocal")
    return _statistics(patch, _operand(patch, value, "Rsqrt") or _operand(patch, root, "Sqrt"))


def _as_in_pytorch(patch: Patch, y: Value) -> _Statistics | None:
    found = [
        (a, _statistics(patch, _operand(patch, b, "Sqrt"))) for a, b in _pairs(patch, y, "Div")
    ]
    found += [(a, _inverse_deviation(patch, b)) for a, b in _pairs(patch, y, "Mul")]
    return next((s for a, s in found if s and _centered(patch, a) == (s.x, s.axis)), None)


def _as_in_keras(patch: Patch, y: Value) -> tuple[_Statistics, Value | None, Value] | None:
    for scaled, offset in _pairs(patch, y, "Add"):
        for beta, drift in _pairs(patch, offset, "Sub"):
            for mean, k in _pairs(patch, drift, "Mul"):
                for inverse, gamma in [(k, None), *_pairs(patch, k, "Mul")]:
                    found = _inverse_deviation(patch, inverse)
                    if (
                        found
                        and _mean_of(patch, mean) == (found.x, found.axis)
                        and (found.x, k) in _pairs(patch, scaled, "Mul")
                    ):
                        return found, gamma, beta
    return None


@rule("Div", "Mul", "Add")
def recognize_layer_norm(patch: Patch, node: Node) -> Value | NoMatch:
    """A scale and a shift that follow are left to `fold_scales`."""
    [y] = patch.graph.outputs_of(node)
    plain = _as_in_pytorch(patch, y)
    if not (found := (plain, None, None) if plain else _as_in_keras(patch, y)):
        return NoMatch("it does not end a LayerNorm")
    (x, axis, epsilon), gamma, beta = found
    if x.type != y.type or x.dtype.kind != "f" or size_of(x.shape[axis:]) is None:
        return NoMatch("it normalizes integers or named dims, or broadcasts its input")
    ones = np.ones(cast("Ints", x.shape[axis:]), x.dtype)
    weights: list[Array | None] = [ones, None]
    for port, value in enumerate((gamma, beta)):
        if value is None:
            continue
        if value.data is None or size_of(value.shape[: -ones.ndim]) != 1:
            return NoMatch("its weights are not constants along the normalized axes")
        weights[port] = value.data.reshape(value.data.shape[-ones.ndim :]) * ones
    return patch.fuse("LayerNormalization", x, *weights, axis=axis - x.rank, epsilon=epsilon)
