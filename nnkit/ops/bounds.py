"""The least and the greatest element that a tensor can hold, as far as masks need that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from nnkit.ir import Graph, Node, Value
from nnkit.ops.base import op_of, without_controls
from nnkit.ops.math.logic import ORDERINGS

_MAX_DEPTH = 12


class Bounds(NamedTuple):
    """Infinite where nothing is known. False and true are 0 and 1."""

    least: float = -math.inf
    greatest: float = math.inf


def bounds_of(graph: Graph, value: Value) -> Bounds:
    @functools.cache
    def found(name: str, depth: int) -> Bounds:
        x = graph.value(name)
        widest = Bounds(0, 1) if x.dtype == bool else Bounds()
        if x.quant or x.dtype.kind == "c":
            return widest
        if x.data is not None:
            bounds = Bounds(x.data.min().item(), x.data.max().item()) if x.data.size else None
            return bounds if bounds and bounds.least <= bounds.greatest else widest
        node = graph.producer(name) if depth else None
        return (node and _of_result(graph, node, lambda y: found(y, depth - 1))) or widest

    return found(value.name, _MAX_DEPTH)


def _of_result(graph: Graph, node: Node, of: Callable[[str], Bounds]) -> Bounds | None:
    op, names = op_of(node), node.present_inputs
    if node.op == "Where" and (condition := of(names[0])).least == condition.greatest:
        return of(names[1 if condition.least else 2])
    if op.moves_data and node.op != "Pad":
        least, greatest = zip(*map(of, without_controls(op, node.inputs)), strict=True)
        return Bounds(min(least), max(greatest))
    if node.op == "Range" and of(names[2]).least > 0:
        return Bounds(of(names[0]).least, of(names[1]).greatest)
    if node.op == "Cast" and graph.value(names[0]).dtype == bool:
        return of(names[0])
    if node.op == "Not":
        return Bounds(1 - of(names[0]).greatest, 1 - of(names[0]).least)
    if node.op in ("And", "Or"):
        return Bounds(*map(min if node.op == "And" else max, *map(of, names)))
    if node.op in ORDERINGS and graph.value(names[0]).dtype.kind != "f":  # a float may be NaN
        a, b = map(of, names)
        verdicts = [bool(ORDERINGS[node.op](x, y)) for x, y in zip(a, b[::-1], strict=True)]
        return Bounds(min(verdicts), max(verdicts))
    return None
