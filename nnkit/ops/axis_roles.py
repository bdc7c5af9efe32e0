"""Which axes are batch, channel and spatial ones, from the spatial ops and never from sizes."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nnkit.ir import Graph, Ints, Node, Shape, inverse
from nnkit.ops import op_of
from nnkit.ops.base import OTHER, without_controls
from nnkit.ops.nn.window import Spatial

Roles = tuple[str, ...]
"""For each axis: "batch", "channel", or the name of a spatial axis."""

_SPATIAL_NAMES = {1: ("position",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class ChannelPlace(NamedTuple):
    """Where a tensor has its channels, if that is before or after all its spatial axes."""

    is_last: bool
    axis: int
    other_axis: int
    """Where the other layout has them."""


def axis_roles(graph: Graph, others: Mapping[str, Roles] | None = None) -> dict[str, Roles]:
    """For the values of spatial ops, and those linked to them by ops that keep or permute axes.

    `others` are then spread likewise over the values that are left.
    """
    roles: dict[str, Roles] = {}
    links: dict[str, list[tuple[str, Ints]]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(op := op_of(node), Spatial):
            for name in (node.present_inputs[0], node.outputs[0]):
                count = graph.value(name).rank - 2
                spatial = _SPATIAL_NAMES.get(count) or [f"space {i}" for i in range(count)]
                roles.setdefault(name, tuple(map(str, op.join("batch", spatial, "channel"))))
        else:
            for operand, perm in _operands_with_same_axes(graph, node):
                links[operand].append((node.outputs[0], perm))
                links[node.outputs[0]].append((operand, inverse(perm)))
    _spread(roles, links)
    if others:
        _spread(roles := {**others, **roles}, links)
    return roles


def _spread(roles: dict[str, Roles], links: Mapping[str, list[tuple[str, Ints]]]) -> None:
    pending = deque(roles)
    while pending:
        name = pending.popleft()
        for other, perm in links[name]:
            if other not in roles:
                roles[other] = tuple(roles[name][axis] for axis in perm)
                pending.append(other)


def channel_places(graph: Graph, roles: Mapping[str, Roles]) -> dict[str, ChannelPlace]:
    """For inputs and outputs, by `axis_roles` carried on through reshapes and any other op."""
    known, pending = dict(roles), deque(roles)
    while pending:
        value = graph.value(pending.popleft())
        for node in filter(None, (graph.producer(value.name), *graph.consumers(value.name))):
            for name, carried in _carried(graph, node, value.name, known[value.name]):
                if name not in known and "channel" in carried:
                    known[name] = carried
                    pending.append(name)
    ends = (name for name in (*graph.inputs, *graph.outputs) if name in known)
    return {name: place for name in ends if (place := _place_of(known[name]))}


def _place_of(roles: Roles) -> ChannelPlace | None:
    spatial = [axis for axis, role in enumerate(roles) if role not in ("batch", "channel", "")]
    names, channel = [roles[axis] for axis in spatial], roles.index("channel")
    if not spatial or names != sorted(names) or "batch" in roles[1:]:  # depth, height, width
        return None
    if channel < spatial[0]:
        return ChannelPlace(False, channel, spatial[-1])
    return ChannelPlace(True, channel, spatial[0]) if channel > spatial[-1] else None


def _carried(graph: Graph, node: Node, name: str, roles: Roles) -> Iterator[tuple[str, Roles]]:
    """The roles of the node's tensors on its other side. An unknown role is empty."""
    op, is_forward = op_of(node), name not in node.outputs
    data = without_controls(op, node.inputs)
    may_move_axes = node.op == "Einsum" or (op.family == OTHER and not op.elementwise)
    if node.op == "Shape" or may_move_axes or (is_forward and name not in data):
        return
    step = op.as_step(graph.value(data[0]), graph.value(node.outputs[0])) if data else None
    for other in map(graph.value, node.outputs if is_forward else data):
        if step and step.kind == "transpose":
            perm = step.argument if is_forward else inverse(step.argument)
            yield other.name, tuple(roles[axis] for axis in perm)
        elif other.rank == len(roles) and node.op != "Reshape" and other.data is None:
            yield other.name, roles
        elif other.data is None:
            yield other.name, _reshaped(roles, graph.value(name).shape, other.shape)


def _reshaped(roles: Roles, old: Shape, new: Shape) -> Roles:
    """Axes keep their roles from either end for as long as their sizes agree."""
    found = [""] * len(new)
    ours, theirs = ([i for i, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    if old[:1] != (1,) and new[:1] != (1,) and len(ours) > 1 and len(theirs) > 1:
        sizes = old[0], new[0]
        if roles[0] == "batch" and any(isinstance(dim, str) for dim in sizes):
            found[theirs.pop(0)] = roles[ours.pop(0)]  # a reshape may give it another name
    for end in (0, -1):
        while ours and theirs and _may_be_equal(old[ours[end]], new[theirs[end]]):
            found[theirs.pop(end)] = roles[ours.pop(end)]
    merged = [roles[axis] for axis in ours]
    if merged and merged == sorted(merged) and not {"batch", "channel", ""}.intersection(merged):
        for axis in theirs:
            found[axis] = "position"
    return tuple(found)


def _may_be_equal(a: int | str, b: int | str) -> bool:
    return a == b or (isinstance(a, str) and isinstance(b, str))


def _operands_with_same_axes(graph: Graph, node: Node) -> Iterator[tuple[str, Ints]]:
    """Computed operands whose axes are the output's, each with the permutation between them."""
    op, operands, output = op_of(node), graph.inputs_of(node), graph.outputs_of(node)[0]
    first = operands[0] if operands else None
    if first is None or output.rank < 3:
        return
    if step := op.as_step(first, output):
        if step.kind == "transpose":
            yield first.name, step.argument
        return
    # An op keeps its axes if a rotation of its operands' comes out as the same rotation.
    rotation = (*range(1, output.rank), 0)
    if max(value.rank for value in operands if value) == output.rank:
        how = op.permuted(rotation, *operands)
        if how and how.result == rotation:
            for value in (operands[port] for port in how.ports):
                if value and value.rank == output.rank and value.data is None:
                    yield value.name, tuple(range(output.rank))
