"""Changing the layout of a model's own inputs and outputs.

x [1,8,8,3] ─ Conv(nhwc) ─> y      becomes      x [1,3,8,8] ─ T ─ Conv(nhwc) ─ T ─> y
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnkit.errors import InputError
from nnkit.ir import Edit, Graph, Ints, Node, Origin, Step, TensorType, Value, inverse
from nnkit.ops import op_of
from nnkit.ops.nn.window import Spatial
from nnkit.passes.transposes import how_to_permute, moves_elements, perm_of
from nnkit.rewrite.naming import add_steps, set_aside


def layout_perm(rank: int, channels_last: bool) -> Ints:
    """What brings a tensor into that layout from the other."""
    last = rank - 1
    return (0, *range(2, rank), 1) if channels_last else (0, last, *range(1, last))


def change_interface(
    graph: Graph, channels_last: bool, io: bool | Sequence[str], rule_name: str
) -> set[Ints]:
    """Transpose the inputs and outputs that `io` chooses, in place. Returns the permutations."""
    own = {value.name: value for value in graph.own_inputs + graph.own_outputs}
    layouts = _layouts(graph)
    if isinstance(io, bool | int):
        names = [name for name in own if name in layouts]
    else:
        names = [io] if isinstance(io, str) else list(dict.fromkeys(io))
    perms = set()
    for name in names:
        if name not in own or own[name].rank < 3:
            raise InputError(f"{graph.name} has no input or output {name!r} of rank 3 or more")
        if layouts.get(name) != channels_last:
            perms.add(perm := layout_perm(own[name].rank, channels_last))
            _transpose_end(graph, name, perm, rule_name)
            graph.log.append(Edit(rule_name, name))
    return perms


def _transpose_end(graph: Graph, name: str, perm: Ints, rule_name: str) -> None:
    inner, back = set_aside(graph, name), Step("transpose", inverse(perm))
    if name in graph.inputs:
        shape = tuple(inner.shape[axis] for axis in perm)
        type_ = TensorType(inner.dtype, shape, inner.quant and inner.quant.transposed(perm))
        graph.put_value(Value(name, type_))
        add_steps(graph, graph.value(name), (back,), inner.name, rule_name)
    else:
        add_steps(graph, inner, (Step("transpose", perm),), name, rule_name)
    origins = tuple(origin.preceded_by(back) for origin in inner.origins or (Origin(name),))
    graph.put_value(replace(graph.value(name), origins=origins))


def _layouts(graph: Graph) -> dict[str, bool]:
    """Whether a tensor has its channels last, as told by the nearest op that has a layout."""
    layouts: dict[str, bool] = {}
    for node in graph.nodes:
        if isinstance(op := op_of(node), Spatial):
            for name in (node.present_inputs[0], node.outputs[0]):
                if graph.value(name).rank > 2:
                    layouts.setdefault(name, op.channels_last)
    pending = deque(layouts)
    while pending:
        name = pending.popleft()
        for node in filter(None, (graph.producer(name), *graph.consumers(name))):
            for other, is_last in _across(graph, node, graph.value(name), layouts[name]):
                if other not in layouts and graph.value(other).data is None:
                    layouts[other] = is_last
                    pending.append(other)
    return layouts


def _across(graph: Graph, node: Node, known: Value, is_last: bool) -> Iterator[tuple[str, bool]]:
    """What the layout of one of a node's tensors says of its others."""
    away = layout_perm(known.rank, not is_last)
    if node.op in ("Transpose", "Reshape"):
        x, y = graph.value(node.present_inputs[0]), graph.value(node.outputs[0])
        other, perm = (y, away) if known.name == x.name else (x, inverse(away))
        if node.op == "Transpose":
            turns = perm_of(graph, node) == perm
        else:
            fits = x.rank == y.rank and x.shape != y.shape == tuple(x.shape[axis] for axis in perm)
            turns = fits and not moves_elements(x.shape, perm)
        if turns or (node.op == "Reshape" and x.shape == y.shape):
            yield other.name, is_last != turns
    elif (how := how_to_permute(graph, node, away)) and how.result == away:
        names = [*(str(node.inputs[port]) for port in how.ports), *node.outputs]
        if known.name in names:
            yield from ((name, is_last) for name in names if graph.value(name).rank == known.rank)
