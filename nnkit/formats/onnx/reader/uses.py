"""What a graph's later operators need of a tensor, where that decides how it can be read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx import GraphProto

from nnkit.formats.onnx.records import Operator
from nnkit.formats.onnx.tensors import text
from nnkit.ops import OPS

# The ports at which only the numbers count, and not the type that they are stored in.
_READS_NUMBERS = {
    "Cast": (0,),
    "CastLike": (0,),
    "DequantizeLinear": (0, 2),
    "GatherBlockQuantized": (0, 3),
}
_MOVES = ("Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def typed_uses(operators: Sequence[Operator], results: Iterable[str]) -> set[str]:
    """The tensors whose type matters, so that they cannot be widened. `operators` are sorted."""
    names = set(results)
    for operator in reversed(operators):
        only_moves = operator.op in _MOVES and names.isdisjoint(operator.outputs)
        free = (0,) if only_moves else _READS_NUMBERS.get(operator.op, ())
        names.update(name for port, name in enumerate(operator.inputs) if port not in free)
        names.update(operator.captures)
    return names


def suits_any_rank(graph: GraphProto, name: str) -> bool:
    """Whether all that follows from a tensor is elementwise, with scalars as other operands."""
    scalars = {"", *(text(x.name) for x in graph.initializer if not x.dims)}
    following = {name}
    for node in graph.node:
        inputs, op = set(map(text, node.input)), text(node.op_type)
        if any(attribute.HasField("g") for attribute in node.attribute):
            return False  # a subgraph may use it
        if op == "Constant" and all(x.HasField("t") and not x.t.dims for x in node.attribute):
            scalars.update(map(text, node.output))
        elif inputs & following:
            is_elementwise = not node.domain and op in OPS and OPS[op].elementwise
            if not (is_elementwise and inputs <= following | scalars):
                return False
            following.update(map(text, node.output))
    # In a file that is not sorted, one pass may have missed a use.
    return all(
        following.issuperset(map(text, node.output))
        for node in graph.node
        if following.intersection(map(text, node.input))
    )
