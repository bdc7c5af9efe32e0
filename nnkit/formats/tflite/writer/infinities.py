"""Keeping infinities where a model depends on them, as attention masks do.

LiteRT's float arithmetic, and its largest and least of several, end at the largest finite float.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.lowering import NodePatch
from nnkit.ops import op_of

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_UNREACHED = {"ReduceMax": -np.inf, "ReduceMin": np.inf}
_CLAMPING = (*_ARITHMETIC, *_UNREACHED)
_PASSING = (*_CLAMPING, "Where", "Cast", "Abs", "Neg")


def keep_infinities(graph: Graph, unchanged: Container[int]) -> None:
    """On the way to a test for them, and from a constant that holds one to an output."""
    tested = (name for node in graph.nodes for name in _tested(graph, node))
    wanted = _leading_to(graph, filter(None, tested), through=("Softmax",))
    if returned := _leading_to(graph, graph.outputs):
        wanted |= _after_an_infinity(graph, returned)
    for key in sorted(wanted):
        node = graph.node(key)
        if (
            node.op in _CLAMPING
            and key not in unchanged
            and (at := NodePatch(graph, node, "keep_infinities")).is_float32
        ):
            at.replace(at.y, _unclamped(at))
            at.commit()


def _holds_one(x: Value) -> bool:
    return x.data is not None and x.dtype.kind == "f" and bool(np.isinf(x.data).any())


def _tested(graph: Graph, node: Node) -> Iterable[str | None]:
    if node.op == "Attention":
        return node.inputs[3:4] if node.attrs["zeros_empty_rows"] else ()
    if node.op == "Equal" and any(map(_holds_one, map(graph.value, node.present_inputs))):
        return node.inputs
    return node.inputs if node.op in ("IsInf", "IsNaN") else ()


def _leading_to(graph: Graph, names: Iterable[str], through: Container[str] = ()) -> set[int]:
    """The nodes from which an infinity can come to one of these values."""
    pending, found = list(names), set()
    while pending:
        node = graph.producer(name := pending.pop())
        if not node or node.id in found or graph.value(name).dtype.kind != "f":
            continue
        if node.op in _PASSING or node.op in through or op_of(node).moves_data:
            found.add(node.id)
            pending += node.present_inputs
    return found


def _after_an_infinity(graph: Graph, among: Container[int]) -> set[int]:
    found: set[int] = set()
    for node in (node for node in graph.nodes if node.id in among):
        feeders = filter(None, map(graph.producer, node.present_inputs))
        is_fed = any(feeder.id in found for feeder in feeders)
        if is_fed or any(map(_holds_one, map(graph.value, node.present_inputs))):
            found.add(node.id)
    return found


def _unclamped(at: NodePatch) -> Value:
    add, node, operands = at.op, at.node, at.operands(at.node)
    y = at.again(*operands)
    if (unreached := _UNREACHED.get(node.op)) is not None:
        are_all = add(
            "ReduceMin", add("Equal", operands[0], unreached), *operands[1:], **node.attrs
        )
        return add("Where", are_all, np.float32(unreached), y)
    a, b = operands
    is_b_extreme = add("Equal", add("Abs", b), 0 if node.op == "Div" else np.inf)
    has_cause = add("Or", add("Equal", add("Abs", a), np.inf), is_b_extreme)
    is_clamped = add("And", has_cause, add("Equal", add("Abs", y), np.finfo(np.float32).max))
    infinity = add("Where", add("Less", y, 0), np.float32(-np.inf), np.float32(np.inf))
    return add("Where", is_clamped, infinity, y)
