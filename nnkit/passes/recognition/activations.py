"""Clamps, and activations that are their input times a gate.

x ─ Max(0) ─ Min(6) ─> y                 becomes      x ─ Clip(0, 6) ─> y
Relu(x) - Relu(x - 6)                    too
x * Clip(x + 3, 0, 6) / 6                becomes      HardSwish(x)
x * (1 + Erf(x / √2)) / 2                becomes      Gelu(x)
"""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import Node, Value
from nnkit.patterns import Pattern, formula, number, op, tensor
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.matching.patterns import is_close, scalar
from nnkit.rewrite.rules import Result

_CLAMPS = ("Relu", "Clip", "Min", "Max")
_GELU_SLOPE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


def clamp_of(patch: Patch, node: Node | None) -> tuple[Value, float, float] | None:
    """What a node clamps, and to which bounds."""
    if node is None:
        return None
    x, *bounds = patch.graph.inputs_of(node)
    if node.op in ("Min", "Max") and len(bounds) == 1:
        x, bound = (bounds[0], x) if x and x.data is not None else (x, bounds[0])
        bounds = [bound, None] if node.op == "Max" else [None, bound]
    elif node.op != "Clip" and bounds:
        return None
    low, high = (*bounds, None, None)[:2]
    least = scalar(low) if low else 0 if node.op == "Relu" else -math.inf
    most = scalar(high) if high else math.inf
    if x is None or least is None or most is None or not least <= most:
        return None
    return (
        (x, least, most)
        if x.type == patch.value(node.outputs[0]).type and x.dtype.kind == "f"
        else None
    )


@rule(*_CLAMPS)
def merge_clamps(patch: Patch, node: Node) -> Value | NoMatch:
    if not (outer := clamp_of(patch, node)):
        return NoMatch("it does not clamp floats to constants")
    between, low, high = outer
    inner = clamp_of(patch, patch.producer(between, *_CLAMPS))
    if not (inner and patch.graph.only_consumer(between.name)):
        return NoMatch("it is not the only user of another clamp")
    x, (least, most) = inner[0], np.clip(inner[1:], low, high).tolist()
    if (least, most) == (0, math.inf):
        return patch.fuse("Relu", x)
    # An absent bound would be the largest finite number in some runtimes.
    return patch.fuse("Clip", x, least, most)


_X, _TOP = tensor("x"), number("top")
_RELU = op("Relu", _X)
_LINE = formula(number("slope") * _X + number("offset"))
_CLAMPED = op("Clip", _LINE, 0, _TOP) | op(
    "HardSigmoid", _LINE, alpha=number("alpha"), beta=number("beta")
)


def _fused(patch: Patch, node: Node, name: str, x: Value, *bounds: float, **attrs: str) -> Result:
    if x.type != patch.value(node.outputs[0]).type:
        return NoMatch("its constants broadcast its input")
    return patch.fuse(name, x, *bounds, **attrs)


@rule(
    formula(_RELU - op("Relu", formula(_X - _TOP)))
    | formula(_TOP - op("Relu", formula(_TOP - _RELU)))
)
def recognize_relu_pair(patch: Patch, node: Node, x: Value, top: float) -> Result:
    """Without a Min, Relu6 is written Relu(x) - Relu(x - 6), or 6 - Relu(6 - Relu(x))."""
    if not 0 < top < math.inf:
        return NoMatch(f"its upper bound is {top:g}")
    return _fused(patch, node, "Clip", x, 0, top)


@rule(formula(number("factor") * _X * _CLAMPED))
def recognize_hard_swish(
    patch: Patch, node: Node, x: Value, factor: float, slope: float, offset: float,
    top: float = 1, alpha: float = 1, beta: float = 0,
) -> Result:  # fmt: skip
    found = alpha * slope, alpha * offset + beta, factor * top
    wanted = top / 6, top / 2, 1
    if not (top > 0 and all(is_close(*pair, x.dtype) for pair in zip(found, wanted, strict=True))):
        return NoMatch("its constants are not those of HardSwish")
    return _fused(patch, node, "HardSwish", x)


def _gated(gate: str, inside: Pattern) -> Pattern:
    """Both gates are odd, so the sign may stand inside them or before them."""
    plus, minus = (formula(_X * (1 + s * op(gate, formula(s * inside))) / 2) for s in (1, -1))
    return plus | minus


@rule(_gated("Erf", _X / math.sqrt(2)))
def recognize_gelu(patch: Patch, node: Node, x: Value) -> Result:
    return _fused(patch, node, "Gelu", x)


@rule(_gated("Tanh", _GELU_SLOPE * (_X + _GELU_CUBE * _X**3)))
def recognize_tanh_gelu(patch: Patch, node: Node, x: Value) -> Result:
    return _fused(patch, node, "Gelu", x, approximate="tanh")
