"""Changing the layout in which convolutions and pools compute.

x ─ Conv(nhwc) ─ Relu ─ Conv(nhwc) ─> y    becomes    x ─ T ─ Conv ─ Relu ─ Conv ─ T ─> y
"""

from __future__ import annotations

from collections.abc import Sequence

from nnkit.ir import Graph, Ints
from nnkit.ops import Permuted, op_of
from nnkit.ops.nn.window import Spatial
from nnkit.passes.base import Pass
from nnkit.passes.cancelling import tidy_transposes
from nnkit.passes.interface_layout import change_interface, layout_perm
from nnkit.passes.transposes import compute_permuted, push_transposes
from nnkit.rewrite import with_subgraphs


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
    perms: set[Ints] = change_interface(graph, channels_last, io, rule_name) if io else set()
    for key in [node.id for node in graph.nodes]:
        if key not in graph:
            continue
        node = graph.node(key)
        op = op_of(node)
        if isinstance(op, Spatial) and op.channels_last != channels_last:
            perm = layout_perm(graph.value(node.present_inputs[0]).rank, channels_last)
            how = Permuted(op.layout_ports, perm, {"channels_last": channels_last})
            compute_permuted(graph, node, perm, how, rule_name)
            perms.add(perm)
    for perm in sorted(perms, key=lambda perm: (-len(perm), perm)):
        push_transposes(graph, perm, rule_name)
    if perms:
        tidy_transposes(graph)
    return graph
