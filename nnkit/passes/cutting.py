"""Cutting out the part of a model between named tensors.

x ─ Conv ─ a ─ Relu ─ b ─ Gemm ─> y      becomes      a ─ Relu ─> b
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nnkit.errors import InputError
from nnkit.ir import Edit, Graph, Node, Step, Value, nested_nodes, subgraphs_of
from nnkit.ops import op_of
from nnkit.passes.base import EntryPass
from nnkit.rewrite.naming import add_steps, find_tensor, rename_value, tensor_called
from nnkit.rewrite.sketch import Sketch, with_names


@EntryPass
def cut(graph: Graph, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Graph:
    """Keep what computes the tensors `outputs` from the tensors `inputs`.

    Without `outputs`, the model's own stay. Those of its inputs that are still needed stay too,
    after the new ones. An ONNX node's name or a module's path stands for its output. The new
    inputs and outputs have the layout that they had in the source file.
    """
    graph = graph.copy()
    starts = [_as_input(graph, name) for name in _listed(graph, inputs)]
    ends = [exposed(graph, name) for name in _listed(graph, outputs)] or [
        v.name for v in graph.own_outputs
    ]
    needed = _needed(graph, ends)
    if idle := [name for name in starts if name not in needed]:
        raise InputError(f"no output depends on {idle[0]!r}, so it cannot be an input of the cut")
    graph.variables = tuple(v for v in graph.variables if v.read in needed)
    written = [variable.written for variable in graph.variables if variable.written]
    kept_inputs = [name for name in graph.inputs if name in needed]
    for node in graph.nodes:
        if needed.isdisjoint(node.outputs):
            graph.remove(node.id)
            graph.log.append(Edit("cut", node.layer_name))
    graph.inputs = tuple(dict.fromkeys((*starts, *kept_inputs)))
    graph.outputs = tuple(dict.fromkeys((*ends, *written)))
    graph.remove_unused_constants()
    return graph


def _listed(graph: Graph, names: Sequence[str]) -> list[str]:
    given = [names] if isinstance(names, str) else names or ()
    if not isinstance(given, Iterable):
        raise InputError(f"a cut takes a list of names, not {given!r}")
    return list(dict.fromkeys(tensor_called(graph, name) for name in given))


def exposed(graph: Graph, name: str) -> str:
    """See to it, in place, that a value has the tensor `name` under that name, in its layout."""
    value, steps = find_tensor(graph, name)
    if node := _lost_refusal(graph, value.name):
        raise InputError(
            f"{name!r} uses only the shape of {node.describe()}, which holds for one of its "
            "branches; load the model with fixed shapes="
        )
    if value.name != name:
        add_steps(graph, value, steps, name, "cut")
    return name


def _lost_refusal(graph: Graph, name: str) -> Node | None:
    """A node that refuses some runs, and that folding would take away from before the value."""
    needed, read = {name}, {name}
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        needed.update(node.present_inputs)
        is_read = not read.isdisjoint(node.outputs)
        if is_read and node.op != "Shape":
            read.update(node.present_inputs)
        inner = (x for subgraph in subgraphs_of(node) for x in nested_nodes(subgraph))
        if not is_read and any(x.op == "Refuse" for x in inner):
            return node
    return None


def _as_input(graph: Graph, name: str) -> str:
    value, steps = find_tensor(graph, name)
    if value.contents is not None or value.data is not None:
        raise InputError(f"{name!r} is a constant or a shape, so it cannot become an input")
    if value.name != name:
        if value.name in graph.inputs or (value.name in graph.outputs and not steps):
            raise InputError(f"{name!r} now has the name {value.name!r}: cut there")
        if steps:
            add_steps(graph, value, steps, name, "cut")
        else:
            rename_value(graph, value.name, name)
    earlier, back = _first_layout(graph, name)
    _detach(graph, name)
    if back:
        _detach(graph, earlier.name)
        add_steps(graph, graph.value(name), back, earlier.name, "cut")
        graph.put_value(earlier)
    return name


def _first_layout(graph: Graph, name: str) -> tuple[Value, tuple[Step, ...]]:
    """The tensor before the steps that a pass has added to restore its layout, which other layers
    may read, and the steps back to that."""
    value, back = graph.value(name), []
    while (node := graph.producer(value.name)) and node.op in ("Transpose", "Reshape"):
        x = graph.value(node.present_inputs[0])
        is_held = node.made_by == "cut" or any(origin.tensor == name for origin in x.origins)
        if not (node.made_by and is_held) or x.name in graph.inputs:
            break
        sizes = tuple(dim if isinstance(dim, int) else -1 for dim in x.shape)
        step = op_of(node).as_step(x, value)
        if step is None or (step.kind == "reshape" and sizes.count(-1) > 1):
            raise InputError(
                f"a pass has changed the layout of {name!r}: cut at {x.name!r}, or cut first"
            )
        back.append(step.undone(sizes))
        value = x
    return value, tuple(back)


def _detach(graph: Graph, name: str) -> None:
    if producer := graph.producer(name):  # which may be needed for its other outputs
        spare = Sketch(graph, (), 0).fresh_name(f"{name}/unused")
        graph.put_value(Value(spare, graph.value(name).type))
        graph.put_node(with_names(producer, {name: spare}))
        graph.put_value(replace(graph.value(name), origins=()))


def _needed(graph: Graph, ends: Sequence[str]) -> set[str]:
    """The values that `ends` depend on, in this run or through state."""
    written = {v.read: v.written for v in graph.variables if v.written}
    needed, pending = set(), list(ends)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            if producer := graph.producer(name):
                pending += producer.present_inputs
            elif name in written:
                pending.append(written[name])
    return needed
