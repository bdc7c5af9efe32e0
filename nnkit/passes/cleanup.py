"""Removing identities, dead nodes and duplicates.

x ─┬─ Relu ─ Identity ─┬─ Add ─> y      becomes      x ─ Relu ═ Add ─> y
   └─ Relu ────────────┘
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from nnkit.ir import Edit, Graph, Node, Value
from nnkit.ops import OPS, op_of
from nnkit.ops.base import is_unary
from nnkit.ops.dims import known_ints
from nnkit.passes.base import Pass, RulePass
from nnkit.rewrite import NoMatch, Patch, edited_everywhere, rule
from nnkit.rewrite.guesses import edited_where_typed
from nnkit.rewrite.shape_code import constant_target
from nnkit.rewrite.sketch import with_names
from nnkit.rewrite.views import REGROUPINGS

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


def bypassed(patch: Patch, node: Node, x: Value) -> Value:
    """`x` as the new output of `node`. For a model's output, `x` takes on that name if it can."""
    graph, [y] = patch.graph, patch.graph.outputs_of(node)
    if y.name not in graph.outputs or x.name not in graph:
        return x
    if x.data is not None:
        return patch.constant(x.data, quant=x.quant)
    producer = graph.producer(x.name)
    if producer is None or x.name in graph.outputs or not OPS[producer.op].folds:
        return x
    news = patch.redo(producer, graph.inputs_of(producer))
    renamed = news[producer.outputs.index(x.name)]
    patch.replace(y, renamed)
    for old, new in zip(graph.outputs_of(producer), news, strict=True):
        patch.replace(old, new)
    return renamed


def _passes_on(node: Node, x: Value, others: list[Value | None]) -> bool:
    """Whether a node whose output has the type of `x` also has its elements."""
    if node.op == "Transpose":
        return list(order := node.attrs["perm"]) == sorted(order) and bool(order or x.rank < 2)
    if node.op == "Pad":
        return bool(others[0] and others[0].known is not None and not others[0].known.any())
    if node.op == "Slice":
        steps = known_ints(others[3]) if len(others) > 3 and others[3] else ()
        return steps is not None and min(steps, default=1) > 0
    if node.op in _NEUTRAL:
        [other] = others
        is_neutral = other and other.data is not None and np.all(other.data == _NEUTRAL[node.op])
        return bool(is_neutral and other and not (x.quant or other.quant))
    if node.op == "Cast":
        return not x.quant
    return not any(others) if node.op in ("Concat", "Sum", "Max", "Min", "Clip") else True


@rule(
    *("Identity", "Transpose", "Cast", "Pad", "Slice", "Split", "Expand", "Tile", "Quantize"),
    *("Concat", "Sum", "Max", "Min", "Clip", *REGROUPINGS, *_NEUTRAL),
    quantized=True,
)
def remove_identity(patch: Patch, node: Node) -> Value | NoMatch:
    operands, [y, *more] = patch.graph.inputs_of(node), patch.graph.outputs_of(node)
    for x, *others in [operands, operands[::-1]] if node.op in ("Add", "Mul") else [operands]:
        if x and not more and x.type == y.type and _passes_on(node, x, others):
            return bypassed(patch, node, x)
    return NoMatch("it can change its operand")


@rule(*REGROUPINGS, quantized=True)
def merge_regroupings(patch: Patch, node: Node) -> Value | NoMatch:
    between, [y] = patch.operands(node)[0], patch.graph.outputs_of(node)
    if not (inner := patch.producer(between, *REGROUPINGS)):
        return NoMatch("it follows no other change of shape")
    x = patch.operands(inner)[0]
    if not x.quant == between.quant == y.quant or (x.quant and x.quant.axis is not None):
        return NoMatch("it requantizes")
    if x.shape == y.shape:
        return bypassed(patch, node, x)
    if (target := constant_target(x.shape, y.shape)) is None:
        return NoMatch("one Reshape cannot say the same")
    return patch.fuse("Reshape", x, target)


@rule(*REGROUPINGS)
def merge_across_unary(patch: Patch, node: Node) -> Value | NoMatch:
    """An elementwise op between two Reshapes that undo each other needs neither."""
    graph = patch.graph
    after, [y] = patch.operands(node)[0], graph.outputs_of(node)
    unary = graph.producer(after.name)
    if not (unary and is_unary(unary) and graph.only_consumer(after.name)):
        return NoMatch("it is not the only user of an elementwise op")
    inner = patch.producer(before := patch.operands(unary)[0], *REGROUPINGS)
    x = inner and patch.operands(inner)[0]
    if not x or x.shape != y.shape or x.quant or before.quant or after.type.size is None:
        return NoMatch("no Reshape before that op undoes it")
    [result] = patch.redo(unary, [x, *graph.inputs_of(unary)[1:]])
    patch.replace(y, result)
    # This Reshape is never used, but tells how the op's old output lines up with its new one.
    patch.replace(after, patch.op("Reshape", result, after.shape, allowzero=True))
    return result


remove_identities = RulePass(
    "remove_identities",
    [remove_identity, merge_regroupings, merge_across_unary],
    "Remove ops that give their operand back, and make one Reshape of several in a row.",
)


@Pass
def remove_dead_nodes(graph: Graph) -> Graph:
    """Remove the nodes and constants that no output needs. Inputs stay."""
    return edited_everywhere(graph, drop_dead_nodes)


def drop_dead_nodes(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        # A node without outputs is there for an effect that nnkit does not know.
        if node.outputs and not any(map(graph.is_used, node.outputs)):
            graph.remove(node.id)
            graph.log.append(Edit("remove_dead_nodes", node.layer_name))
    graph.remove_unused_constants()


@Pass
def merge_duplicates(graph: Graph) -> Graph:
    """Keep one of equal constants, and one of nodes that do the same to the same operands."""
    return edited_where_typed(graph, drop_duplicates)


def drop_duplicates(graph: Graph) -> None:
    _drop_equal_constants(graph)
    seen: dict[Hashable, int] = {}
    for key in [node.id for node in graph.nodes]:
        node = graph.node(key) if key in graph else None
        if node is None or node.op == "Identity" or not (op_of(node).folds and node.outputs):
            continue
        outputs = graph.outputs_of(node)
        work: Hashable = node.op, node.inputs, repr(dict(node.attrs)), *(v.quant for v in outputs)
        if node.op in REGROUPINGS:  # however each spells its target
            work = node.inputs[0], outputs[0].type
        if seen.get(work, -1) not in graph:
            seen[work] = key
            continue
        patch = Patch(graph, node, "merge_duplicates")
        for old, new in zip(outputs, graph.outputs_of(graph.node(seen[work])), strict=True):
            patch.replace(old, new)
        patch.commit()


def _groups(values: Iterable[Value], key: Callable[[Value], Hashable]) -> list[list[Value]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _drop_equal_constants(graph: Graph) -> None:
    """Equal bit for bit. Only those that begin alike are read to their end."""
    constants = [v for v in graph.values if v.data is not None and v.name not in graph.outputs]
    if graph.missing_weights:  # stand-ins are equal, but the weights that they stand for are not
        constants = [value for value in constants if value.dtype.kind != "f"]
    names: dict[str, str] = {}
    for alike in _groups(constants, lambda v: (v.type, np.asarray(v.data).flat[:8].tobytes())):
        for first, *others in _groups(alike, _digest):
            names |= {other.name: first.name for other in others}
            origins = tuple(origin for value in (first, *others) for origin in value.origins)
            graph.put_value(replace(first, origins=origins))
    for node in graph.nodes if names else ():
        if (renamed := with_names(node, names)) is not node:
            graph.put_node(renamed)
            graph.log.append(Edit("merge_duplicates", node.layer_name))
    for name in names:
        graph.remove(name)


def _digest(constant: Value) -> bytes:
    return hashlib.sha256(np.asarray(constant.data).tobytes()).digest()
