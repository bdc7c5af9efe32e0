"""Edits within the branch of an If, the body of a loop, or that of a Composite."""

from __future__ import annotations

from nnkit.edits.base import edit
from nnkit.edits.layers import LayerName, commit, find_layer
from nnkit.errors import InputError
from nnkit.ir import Graph, Module
from nnkit.passes.base import Transform, applied, name_of
from nnkit.rewrite.retype import RetypingPatch

_EDITED = "nnkit.edited."


@edit
def inside(graph: Graph, layer: LayerName, subgraph: str, change: Transform) -> None:
    """Apply an edit or a pass to one subgraph of a layer, such as its "body" or "then_branch".

    The subgraph must keep its inputs and outputs, with their types.
    """
    nodes = find_layer(graph, layer).nodes
    owners = {k: node for node in nodes for k, x in node.attrs.items() if isinstance(x, Graph)}
    if subgraph not in owners:
        known = ", ".join(map(repr, owners)) or "none"
        raise InputError(f"{nodes[0].describe()} has no subgraph {subgraph!r}; it has {known}")
    node = owners[subgraph]
    old = node.attrs[subgraph]
    new = applied(Module.of(old), change).graph
    if complaint := _change_of_interface(old, new):
        raise InputError(
            f"{node.describe()} needs the inputs and outputs of its {subgraph} as they are, "
            f"but {name_of(change)} {complaint}"
        )
    attrs: dict[str, object] = {subgraph: new}
    # A runtime that knows a Composite's name runs its own kernel, and would ignore the edit.
    if node.op == "Composite" and new.log != old.log:
        attrs["name"] = _EDITED + node.attrs["name"].removeprefix(_EDITED)
    patch = RetypingPatch(graph, node, "inside")
    commit(patch, graph.outputs_of(node), patch.redo(node, graph.inputs_of(node), None, **attrs))


def _change_of_interface(old: Graph, new: Graph) -> str:
    for role, olds, news in (
        ("inputs", old.inputs, new.inputs),
        ("outputs", old.outputs, new.outputs),
    ):
        if len(olds) != len(news):
            return f"makes {len(news)} {role} of {len(olds)}"
        for a, b in zip(map(old.value, olds), map(new.value, news), strict=True):
            if a.name != b.name and b.name in old:
                return f"puts {b.name!r} in the place of {a.name!r}"
            if (a.dtype, a.quant) != (b.dtype, b.quant) or not a.type.admits(b.shape):
                return f"turns {a.name!r} from {a.type} into {b.type}"
    return ""
