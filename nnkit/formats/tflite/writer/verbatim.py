"""Finding the layers that are still as they were read, and drafting their own operators."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence

import numpy as np

from nnkit.formats.tflite.originals import Original, original_of
from nnkit.formats.tflite.writer.drafts import Draft, Stored
from nnkit.formats.tflite.writer.state import state_steps
from nnkit.ir import Graph, Node, Value, subgraphs_of
from nnkit.ops.dims import known_ints


def unchanged_layers(graph: Graph) -> dict[int, Draft | None]:
    """For each node of such a layer: its operator if it is the layer's last, and otherwise None."""
    found: dict[int, Draft | None] = {}
    earlier = set(graph.inputs)
    for original, run in itertools.groupby(graph.nodes, original_of):
        nodes = list(run)
        if original and (repeated := _repeated(graph, original, nodes, earlier)):
            found |= dict.fromkeys(node.id for node in nodes) | {nodes[-1].id: repeated}
        earlier.update(name for node in nodes for name in node.outputs)
    return found


def _repeated(
    graph: Graph, original: Original, nodes: Sequence[Node], earlier: Container[str]
) -> Draft | None:
    operator, tensors = original.operator, original.tensors
    if (now := _counterparts(graph, original, nodes)) is None:
        return None
    inputs: list[Value | Stored | None] = []
    for index, old in zip(operator.inputs, original.operands, strict=True):
        if isinstance(old, str):
            return None  # variables are written anew
        if index is None or old is None:
            inputs.append(None)
        elif (new := now.get(old.name)) and not _is_same_constant(old, new):
            inputs.append(new)
        elif old.data is not None:
            inputs.append(Stored(tensors, index, (new or old).name))
        elif old.name in earlier and _stands_for(old, graph.value(old.name)):
            inputs.append(graph.value(old.name))  # only its type or contents were looked at
        else:
            return None
    outputs = [now[tensors.names[i]] for i in operator.outputs if tensors.names[i] in now]
    if len(outputs) < len(operator.outputs) or _shows_its_inside(graph, nodes, outputs):
        return None
    if _holds_another_batch(original, outputs):
        return None
    inner = [Stored(tensors, index, tensors.names[index]) for index in operator.intermediates]
    options = dict(vars(operator.options))
    return Draft(operator.name, inputs, outputs, operator.options_table, options, inner, original)


def _holds_another_batch(original: Original, outputs: Sequence[Value]) -> bool:
    """A transposed convolution takes any batch in nnkit, but only that of its shape in LiteRT."""
    if original.operator.name not in ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"):
        return False
    shape = original.operands[0]
    if original.nodes[0].op == "Opaque" or not isinstance(shape, Value):
        return False
    return (known := known_ints(shape)) is not None and known[:1] != outputs[0].shape[:1]


def _counterparts(
    graph: Graph, original: Original, nodes: Sequence[Node]
) -> Mapping[str, Value] | None:
    """The value that now takes the place of each that the layer had, if it computes the same."""
    if len(nodes) != len(original.nodes) or any(map(subgraphs_of, nodes)):
        return None
    now: dict[str, Value] = {}
    for old, new in zip(original.nodes, nodes, strict=True):
        absent = ([name is None for name in node.inputs + node.outputs] for node in (old, new))
        if (old.op, dict(old.attrs), next(absent)) != (new.op, dict(new.attrs), next(absent)):
            return None
        ports = (node.present_inputs + node.outputs for node in (old, new))
        for before, name in zip(*ports, strict=True):
            value = now.setdefault(before, graph.value(name))
            # Nothing was made of an opaque op's operands, so it can be given others.
            fits = old.op == "Opaque" or _stands_for(original.values[before], value)
            if value.name != name or not fits:
                return None
    return now


def _stands_for(old: Value, new: Value) -> bool:
    if (old.dtype, old.quant, old.rank) != (new.dtype, new.quant, new.rank):
        return False
    if old.data is not None:
        return _is_same_constant(old, new)
    contents = new.contents if new.data is None else new.data
    return old.type.widened(new.shape).anonymous == old.type.anonymous and (
        old.contents is None or np.array_equal(old.contents, np.asarray(contents))
    )


def _is_same_constant(old: Value, new: Value) -> bool:
    """Equal indices or sizes of several layers may have been merged."""
    if old.data is None or new.data is None or old.type != new.type:
        return False
    return new.data is old.data or (old.rank < 2 and new.data.tobytes() == old.data.tobytes())


def _shows_its_inside(graph: Graph, nodes: Sequence[Node], outputs: Sequence[Value]) -> bool:
    if nodes[0].op == "Opaque":
        return False
    ids = {node.id for node in nodes}
    given = {*outputs, *(new for node in nodes for _, new in state_steps(graph, node))}
    return any(
        value.name in graph.outputs or any(n.id not in ids for n in graph.consumers(value.name))
        for node in nodes
        for value in graph.outputs_of(node)
        if value not in given
    )
