"""Dropping the metadata, labels and aliases that no longer describe a model's inputs and outputs.

What an input or an output means is decided by the ops between it and the nearest layer that mixes
elements, such as a convolution: the normalization of an image, or the Softmax of scores.
"""

from __future__ import annotations

import warnings
from dataclasses import replace

from nnkit.ir import Aliases, Graph, Module, Node, Value
from nnkit.ops import OPS
from nnkit.ops.nn.activations import AlongAxis

# It has an entry for each input and output, by position, with its normalization, range and labels.
_TENSOR_METADATA = "TFLITE_METADATA"
# The functions that a classifier ends in, which leave each class at its index.
_SCORE_FUNCTIONS = ("Softmax", "ScaledSoftmax", "LogSoftmax", "Sigmoid")


def without_outdated(before: Module, after: Module, keeps_results: bool) -> Module:
    """`after`, with only what is still true. A pass that `keeps_results` may have rewritten any
    op, and changes at most the types and layouts of inputs and outputs."""
    aliases = {
        key: each and _still_named(each, after.graphs[key]) if key in after.graphs else each
        for key, each in after.aliases.items()
    }
    after = replace(after, aliases=aliases)
    pairs = [(old, after.graphs[key]) for key, old in before.graphs.items()]
    pairs = [(old, new) for old, new in pairs if old is not new]
    dropped = []
    if _TENSOR_METADATA in after.metadata and not all(
        _have_same_types(old, new) and (keeps_results or _end_ops(old) == _end_ops(new))
        for old, new in pairs
    ):
        metadata = {key: data for key, data in after.metadata.items() if key != _TENSOR_METADATA}
        after = replace(after, metadata=metadata)
        dropped.append(_TENSOR_METADATA)
    if (after.labels or after.attachments) and not (
        keeps_results or all(_keeps_classes(old, new, len(after.labels)) for old, new in pairs)
    ):
        after = replace(after, labels=(), attachments={})
        dropped.append("labels and attached files")
    if dropped:
        warnings.warn(
            f"the inputs or outputs of {after.name} have changed, so its {', '.join(dropped)} "
            "would be wrong and will not be kept",
            stacklevel=4,
        )
    return after


def _still_named(aliases: Aliases, graph: Graph) -> Aliases:
    """A name that has gone may later be given to another tensor."""
    return Aliases(
        {alias: name for alias, name in aliases.inputs.items() if name in graph.inputs},
        {alias: name for alias, name in aliases.outputs.items() if name in graph.outputs},
    )


def _have_same_types(old: Graph, new: Graph) -> bool:
    ends = (old.own_inputs, new.own_inputs), (old.own_outputs, new.own_outputs)
    return all(len(a) == len(b) and all(map(_has_same_type, a, b)) for a, b in ends)


def _has_same_type(old: Value, new: Value) -> bool:
    # Equal sizes hide a change of layout from the shape.
    old_steps, new_steps = (
        [step for origin in value.origins if origin.tensor == old.name for step in origin.steps]
        for value in (old, new)
    )
    return old.dtype == new.dtype and old_steps == new_steps and old.type.admits(new.shape)


def _end_ops(graph: Graph) -> list[object]:
    return [
        *(_ops_after(graph, value.name) for value in graph.own_inputs),
        *(_ops_before(graph, value.name) for value in graph.own_outputs),
    ]


def _keeps_classes(old: Graph, new: Graph, count: int) -> bool:
    """Every output has to stay, since a module does not say which one its labels describe."""

    def classes(graph: Graph, output: Value) -> object:
        name = output.name
        while (node := graph.producer(name)) and _keeps_indices(node):
            name = node.present_inputs[0]
        return count in output.shape, _ops_before(graph, name)

    kept = [classes(new, output) for output in new.own_outputs]
    return all(classes(old, output) in kept for output in old.own_outputs)


def _keeps_indices(node: Node) -> bool:
    """Whether a class has the same index after it, and an index the same number."""
    op = OPS[node.op]
    return op.converts or (op.rearranges and node.op != "Transpose") or node.op in _SCORE_FUNCTIONS


def _ops_after(graph: Graph, name: str) -> set[object]:
    found, pending, seen = set[object](), [name], set[int]()
    while pending:
        for node in graph.consumers(name := pending.pop()):
            found.add((node.inputs.index(name), _fingerprint(graph, node)))
            if node.id not in seen and not _mixes(node):
                seen.add(node.id)
                pending += node.outputs
    return found


def _ops_before(graph: Graph, name: str) -> list[object]:
    found, pending, seen = list[object](), [name], set[int]()
    while pending:
        if node := graph.producer(name := pending.pop()):
            found.append((node.outputs.index(name), _fingerprint(graph, node)))
            if node.id not in seen and not _mixes(node):
                seen.add(node.id)
                pending += node.present_inputs
    return found


def _mixes(node: Node) -> bool:
    op = OPS[node.op]
    return not (op.moves_data or op.elementwise or issubclass(op, AlongAxis))


def _fingerprint(graph: Graph, node: Node) -> object:
    """A layer that mixes elements stays the same one when it gets other weights."""
    layer = node.sources[-1:], node.op, node.made_by
    if _mixes(node):
        return layer
    constants = (x.data.tobytes() for x in graph.inputs_of(node) if x and x.data is not None)
    return layer, repr(dict(node.attrs)), *constants
