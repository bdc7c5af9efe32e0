"""A TFLite operator as a runtime's checks see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.writer.drafts import Draft, Stored, write_node
from nnkit.formats.tflite.writer.fusing import joins_as_activation
from nnkit.ir import Graph, Node, TensorType, Value


class Operator(NamedTuple):
    name: str
    """A builtin's, such as CONV_2D, or a custom operator's."""
    inputs: tuple[Value | None, ...]
    """A constant has `data`. A dim may be a name."""
    outputs: tuple[Value, ...]
    options: Mapping[str, Any]
    """Under the schema's names. One that is absent has its default."""
    packed: Mapping[int, Value]
    """By port, the constant from which a DEQUANTIZE or a DENSIFY computes that input."""
    draft: Draft

    def is_constant(self, port: int) -> bool:
        """Whether that input is stored in the file, as it is or packed."""
        x = self.inputs[port] if port < len(self.inputs) else None
        return x is not None and (x.data is not None or port in self.packed)


def operators_of(
    graph: Graph, drafts: Iterable[Draft], types: Mapping[str, TensorType] | None = None
) -> Iterator[Operator]:
    """`types` replace those of the graph's values."""
    unpacked: dict[Value, Value] = {}

    def retyped(x: Value) -> Value:
        is_replaced = types and x.data is None and x.name in types and x.name in graph
        return Value(x.name, types[x.name]) if types and is_replaced else x

    for draft in drafts:
        inputs = [_operand(draft, port) for port in range(len(draft.inputs))]
        found = {
            port: stored
            for port, x in enumerate(inputs)
            if x and (stored := unpacked.get(x) or _stored_weights(graph, x))
        }
        first = inputs[0] if draft.name in ("DEQUANTIZE", "DENSIFY") else None
        if stored := first if first and first.data is not None else first and found.get(0):
            unpacked[draft.outputs[0]] = stored
        operands = tuple(x and retyped(x) for x in inputs)
        outputs = tuple(map(retyped, draft.outputs))
        yield Operator(draft.name, operands, outputs, draft.options, found, draft)


def with_activation(graph: Graph, node: Node) -> list[Draft]:
    """The operators of the node before an activation, if the last of them applies it."""
    if node.op not in ("Relu", "Clip") or not graph.only_consumer(x := node.present_inputs[0]):
        return []
    if not (maker := graph.producer(x)):
        return []
    with suppress(UnsupportedError):
        hosts, own = write_node(graph, maker), write_node(graph, node)
        if hosts and len(own) == 1 and joins_as_activation(hosts[-1], own[0]):
            hosts[-1].outputs = own[0].outputs
            return hosts
    return []


def _operand(draft: Draft, port: int) -> Value | None:
    if not isinstance(x := draft.inputs[port], Stored):
        return x
    as_read = draft.original.operands[port] if draft.original else None
    return as_read if isinstance(as_read, Value) else None


def _stored_weights(graph: Graph, x: Value) -> Value | None:
    node = graph.producer(x.name) if x.data is None and x.name in graph else None
    if node is None or node.op not in ("Cast", "Dequantize"):
        return None
    stored = graph.value(node.present_inputs[0])
    return stored if stored.data is not None and x.dtype.kind == "f" else None
