"""Changing the layout in which convolutions and pools compute.

x ─ Conv(nhwc) ─ Relu ─ Conv(nhwc) ─> y    becomes    x ─ T ─ Conv ─ Relu ─ Conv ─ T ─> y

With `io`, the model's own inputs and outputs are transposed first:

x [1,8,8,3] ─ Conv(nhwc) ─> y      becomes      x [1,3,8,8] ─ T ─ Conv(nhwc) ─ T ─> y
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nnkit.errors import InputError
from nnkit.ir import Edit, Graph, Ints, Node, Origin, Step, TensorType, Value, inverse
from nnkit.ops import Permuted, op_of
from nnkit.ops.nn.window import Spatial
from nnkit.passes.base import Pass
from nnkit.passes.cancelling import tidy_transposes
from nnkit.passes.reshaped_regions import push_across_reshapes
from nnkit.passes.transposes import (
    compute_permuted,
    how_to_permute,
    moves_elements,
    perm_of,
    push_transposes,
)
from nnkit.rewrite import with_subgraphs
from nnkit.rewrite.naming import add_steps, set_aside
from nnkit.rewrite.views import REGROUPINGS


@Pass
def to_nchw(graph: Graph, *, io: bool | Sequence[str] = False) -> Graph:
    """Compute with channels first.

    The model's inputs and outputs keep their layout, unless `io` is True or lists their names.
    """
    return _change_layout(graph, channels_last=False, io=io)


@Pass
def to_nhwc(graph: Graph, *, io: bool | Sequence[str] = False) -> Graph:
    """Compute with channels last.

    The model's inputs and outputs keep their layout, unless `io` is True or lists their names.
    """
    return _change_layout(graph, channels_last=True, io=io)


def _change_layout(graph: Graph, channels_last: bool, io: bool | Sequence[str] = False) -> Graph:
    graph = with_subgraphs(graph, lambda inner: _change_layout(inner, channels_last))
    rule_name = "to_nhwc" if channels_last else "to_nchw"
    perms: set[Ints] = _change_interface(graph, channels_last, io, rule_name) if io else set()
    for key in [node.id for node in graph.nodes]:
        if key not in graph:
            continue
        node = graph.node(key)
        op = op_of(node)
        if isinstance(op, Spatial) and op.channels_last != channels_last:
            perm = _layout_perm(graph.value(node.present_inputs[0]).rank, channels_last)
            how = Permuted(op.layout_ports, perm, {"channels_last": channels_last})
            compute_permuted(graph, node, perm, how, rule_name)
            perms.add(perm)
    if not perms:
        return graph
    layouts = sorted(perms, key=lambda perm: (-len(perm), perm))
    for perm in layouts:
        push_transposes(graph, perm, rule_name)
    if any(node.op in REGROUPINGS for node in graph.nodes):
        push_across_reshapes(graph, layouts, rule_name)
    tidy_transposes(graph)
    return graph


def _layout_perm(rank: int, channels_last: bool) -> Ints:
    """What brings a tensor into that layout from the other."""
    last = rank - 1
    return (0, *range(2, rank), 1) if channels_last else (0, last, *range(1, last))


def _change_interface(
    graph: Graph, channels_last: bool, io: bool | Sequence[str], rule_name: str
) -> set[Ints]:
    """Transpose the inputs and outputs that `io` chooses, in place. Returns the permutations."""
    own = {value.name: value for value in graph.own_inputs + graph.own_outputs}
    layouts = _layouts(graph)
    if isinstance(io, bool | int):
        names = [name for name in own if name in layouts]
    elif isinstance(io, str):
        names = [io]
    elif isinstance(io, Collection) and all(isinstance(name, str) for name in io):
        names = list(dict.fromkeys(io))
    else:
        raise InputError(f"io must be True, False or a list of names, not {io!r}")
    perms = set()
    for name in names:
        if name not in own or own[name].rank < 3:
            raise InputError(f"{graph.name} has no input or output {name!r} of rank 3 or more")
        if layouts.get(name) != channels_last:
            perms.add(perm := _layout_perm(own[name].rank, channels_last))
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
    away = _layout_perm(known.rank, not is_last)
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
