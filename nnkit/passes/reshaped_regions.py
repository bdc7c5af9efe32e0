"""Carrying a layout across Reshapes and into shuffles, where that leaves fewer Transposes.

T ─ Reshape ─ Softmax ─ Reshape ─ T⁻¹ ─> y      becomes      Reshape' ─ Softmax' ─ Reshape' ─> y

Unlike in `transposes`, each node of a region has its own permutation, as their ranks differ.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Graph, Ints, Node, Value, inverse
from nnkit.ops import Permuted, op_of
from nnkit.ops.base import data_ports
from nnkit.ops.dims import listed_dims, raised, reshape_target
from nnkit.ops.inference import infer_types
from nnkit.passes.cancelling import merge_transposes, shape_before_transpose
from nnkit.passes.shuffles import (
    added_transposes,
    has_transpose,
    only_rearranges,
    run_from,
    run_to,
    with_axes,
)
from nnkit.passes.transposes import (
    compute_permuted,
    cost_of,
    how_to_permute,
    is_identity,
    moves_elements,
    perm_of,
    readers,
)
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule
from nnkit.rewrite.shape_code import constant_target
from nnkit.rewrite.views import REGROUPINGS, View


class _Move(NamedTuple):
    perm: Ints
    how: Permuted


_Region = dict[int, _Move]
_MAX_ROUNDS = 3
_MAX_GROWTH = 1.1


@rule("Shape", quantized=True)
def shape_before_added_transpose(
    patch: Patch, node: Node
) -> Value | Sequence[Value] | NoMatch | None:
    """The source's Transpose may end a shuffle, whose result keeps its shape."""
    producer = patch.graph.producer(node.present_inputs[0])
    return shape_before_transpose.rewrite(patch, node) if producer and producer.made_by else None


_MERGING = merge_transposes, shape_before_added_transpose


def push_across_reshapes(graph: Graph, layouts: Sequence[Ints], rule_name: str) -> None:
    """Permute, in place, the regions next to the Transposes into and out of `layouts`."""
    apply_rules(graph, _MERGING)
    for _ in range(_MAX_ROUNDS):
        start = len(graph.log)
        # A region that stops at Reshapes can gain where the larger one does not.
        for layout, crosses in itertools.product(layouts, (True, False)):
            edits = len(graph.log)
            for region in _regions(graph, _moves(graph, layout, crosses)):
                if all(key in graph for key in region) and _gains(graph, region):
                    for key, (perm, how) in region.items():
                        compute_permuted(graph, graph.node(key), perm, how, rule_name)
            if len(graph.log) > edits:
                apply_rules(graph, _MERGING)
        if len(graph.log) == start:
            break


def _moves(graph: Graph, layout: Ints, crosses: bool) -> _Region:
    """How nodes follow: forward from Transposes out of the layout, then back from those into it."""
    moves: _Region = {}
    given: dict[str, Ints] = {}
    nodes = graph.nodes
    for node in nodes:
        operands = [x for port in data_ports(node) if (x := node.inputs[port]) in given]
        away = perm_of(graph, node)
        # One that has merged with the source's is followed only up to the next Reshape.
        if away and (away == inverse(layout) or (node.made_by and not crosses and away != layout)):
            given[node.outputs[0]] = inverse(away)
        elif operands and away != layout and (crosses or node.op not in REGROUPINGS):
            perm = given[max(operands, key=lambda x: _extent(graph.value(x)))]
            if how := _forward(graph, node, perm, layout):
                moves[node.id] = _Move(perm, how)
                given.update(dict.fromkeys(node.outputs, how.result))
    wanted: dict[str, Ints] = {}
    for node in reversed(nodes):
        result = next((wanted[x] for x in node.outputs if x in wanted), None)
        if perm_of(graph, node) == layout:
            wanted[node.present_inputs[0]] = layout
        elif result and node.id not in moves and (move := _backward(graph, node, result)):
            moves[node.id] = move
        if node.id in moves:
            perm, how = moves[node.id]
            values = (graph.value(str(node.inputs[port])) for port in how.ports)
            wanted.update((x.name, perm) for x in values if x.rank == len(perm))
    return {node.id: moves[node.id] for node in nodes if node.id in moves}


def _extent(x: Value) -> tuple[int, int]:
    return x.rank, sum(dim != 1 for dim in x.shape)


def _forward(graph: Graph, node: Node, perm: Ints, layout: Ints) -> Permuted | None:
    if node.op not in REGROUPINGS:
        return None if is_identity(perm) else how_to_permute(graph, node, perm)
    if has_transpose(run_from(graph, node)):  # that takes the Transpose in
        return None
    x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
    result = _across(x, y, perm, layout)
    return _regrouping(graph, node, perm, result) if result else None


def _backward(graph: Graph, node: Node, result: Ints) -> _Move | None:
    if is_identity(result) or not node.present_inputs:
        return None
    if node.op in REGROUPINGS:
        x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
        perm = None if has_transpose(run_to(graph, y.name)) else _across(y, x, result)
        return (
            _Move(perm, how) if perm and (how := _regrouping(graph, node, perm, result)) else None
        )
    for perm in result, *(_with_axis(result, axis) for axis in range(len(result) + 1)):
        if (how := how_to_permute(graph, node, perm)) and how.result == result:
            return _Move(perm, how)
    return None


def _with_axis(perm: Ints, new: int) -> Ints:
    """For the operand of an op that drops the axis `new`."""
    others = [axis + (axis >= new) for axis in perm]
    return (*others[:new], new, *others[new:])


def _across(old: Value, new: Value, perm: Ints, preferred: Ints = ()) -> Ints | None:
    """The permutation of `new` that orders the elements as `perm` does those of `old`."""
    wanted = replace(View.of(old).transposed(perm), source=new)
    if not (wanted.is_known and View.of(old).reshaped(new.shape)):
        return None
    if len(preferred) == new.rank and wanted.has_elements_of(View.of(new).transposed(preferred)):
        return preferred
    return wanted.source_permutation()


def _regrouping(graph: Graph, node: Node, perm: Ints, result: Ints) -> Permuted | None:
    x, *argument = filter(None, graph.inputs_of(node))
    if not only_rearranges(graph, node):
        return None
    shape = tuple(graph.value(node.outputs[0]).shape[axis] for axis in result)
    turned = with_axes(x, perm)
    with suppress(GraphError):
        if node.op != "Reshape" and infer_types(op_of(node), [turned, *argument])[0].shape == shape:
            return Permuted((0,), result)
    if target := reshape_target(shape) or constant_target(turned.shape, shape):
        return Permuted((0,), result, operands={1: np.array(target, np.int64)}, op="Reshape")
    if node.op == "Reshape" and 0 not in listed_dims(argument[0]):
        return Permuted((0,), result, reordered={1: result})
    is_readable = all(isinstance(dim, int) or dim in x.shape for dim in shape)
    return Permuted((0,), result, {"allowzero": True}, op="Reshape") if is_readable else None


def _regions(graph: Graph, moves: _Region) -> list[_Region]:
    """Nodes belong together if they want or give one tensor in one permutation."""
    together = nx.utils.UnionFind(moves)
    for key, (perm, how) in moves.items():
        node = graph.node(key)
        operands = (graph.value(str(node.inputs[port])) for port in how.ports)
        together.union(key, *((x.name, perm) for x in operands if x.data is None))
        together.union(key, *((name, how.result) for name in node.outputs))
    regions: dict[object, _Region] = {}
    for key, move in moves.items():
        regions.setdefault(together[key], {})[key] = move
    return list(regions.values())


def _gains(graph: Graph, region: _Region) -> bool:
    """Whether fewer Transposes are left, and hardly more elements are transposed."""
    made: dict[tuple[str, Ints], bool] = {}
    for key, (perm, how) in region.items():
        node = graph.node(key)
        for port in how.ports:
            made.setdefault((str(node.inputs[port]), perm), False)
        made.update({(name, how.result): True for name in node.outputs})
    count = added = removed = 0
    for (name, perm), is_made in made.items():
        value = graph.value(name)
        if value.data is None and not is_identity(perm):
            change = _change_at(graph, region, value, perm, is_made)
            shape = raised(value.shape, len(perm))
            count += change * moves_elements(shape, perm)
            added += max(change, 0) * cost_of(shape, perm)
            removed += max(-change, 0) * cost_of(shape, perm)
    return count < 0 and added <= _MAX_GROWTH * removed


def _change_at(graph: Graph, region: _Region, value: Value, perm: Ints, is_made: bool) -> int:
    """In the number of Transposes, if the region makes or reads `value` transposed by `perm`."""
    users = readers(graph, value.name)
    turned = [user for user in users if perm_of(graph, user) == perm]
    others = [x for x in users if x not in turned and not _reads(region, x, value.name, perm)]
    is_output = value.name in graph.outputs
    if not is_made:
        if turned or is_output or others or value.rank < len(perm):
            is_there = turned or perm_of(graph, graph.producer(value.name)) == inverse(perm)
            return 0 if is_there else 1
        return added_transposes(graph, run_to(graph, value.name), after=perm)
    if is_output or len(others) > 1:
        return 1 - len(turned)
    way_back = added_transposes(graph, run_from(graph, *others), before=perm) if others else 0
    return way_back - len(turned)


def _reads(region: _Region, user: Node, name: str, perm: Ints) -> bool:
    move, ports = region.get(user.id), (i for i, x in enumerate(user.inputs) if x == name)
    return bool(move and move.perm == perm and set(ports) <= set(move.how.ports))
