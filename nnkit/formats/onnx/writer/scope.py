"""Filling ONNX's graphs. All share one set of names, as a subgraph sees those around it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto, helper, numpy_helper

from nnkit.formats.names import Names
from nnkit.formats.onnx.schemas import MEANING_SINCE
from nnkit.formats.onnx.tensors import type_proto
from nnkit.formats.onnx.writer.nodes import checked_node
from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.ir import Array, Graph, Node, TensorType, Value
from nnkit.lowering import Lowerings
from nnkit.passes.quantization.to_qdq import why_not_qdq

# A larger constant is no shape or list of axes, so ONNX's inference does not read it.
MAX_INLINE_ELEMENTS = 1024

Writer = Callable[["Scope", Node], None]
"""Adds a node that `add_plain` alone cannot, or raises an Obstacle."""

WRITERS: dict[str, Writer] = {}


LOWERINGS = Lowerings()
lowers = LOWERINGS.register
"""Register a step toward a form that an opset has."""


def writes(*ops: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(ops, writer))
        return writer

    return register


def value_info(name: str, type_: TensorType) -> ValueInfoProto:
    return ValueInfoProto(name=name, type=type_proto(type_))


class Export:
    """A legalized graph as a model without its large constants, unless there are `obstacles`."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self.graph = graph
        self.opset = opset
        self.domains = {"": opset}
        self.model = ModelProto()
        self.weights: dict[str, Value] = {}
        self.names_by_content: dict[object, str] = {}
        self.obstacles: list[tuple[Node, Obstacle]] = []
        self.untyped: set[str] = set()
        """Tensors after an opaque layer whose dtype or rank the reader could only guess."""
        self.declared: Mapping[str, TypeProto] = {}
        """The types that the source file gives them."""
        self.source_opset = opset
        names = {value.name: value.name for value in graph.values}
        self.fresh_name = Names(names).fresh
        self.node_names: dict[str, str] = {}
        """For a source node's name, the output of the written node that keeps it."""
        self._fill(Scope(self, self.model.graph, graph, names))
        self._name_nodes()

    def _name_nodes(self) -> None:
        """Other nodes are named after their outputs. onnxruntime refuses a name that repeats."""
        kept = {output: name for name, output in self.node_names.items()}
        fresh, graphs = Names(self.node_names).fresh, [self.model.graph]
        for graph in graphs:  # which grows by each subgraph
            for node in graph.node:
                output = next(filter(None, node.output), "")
                node.name = kept.pop(output, None) or fresh(node.name or output)
                graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]

    def _fill(self, scope: Scope) -> None:
        graph, proto = self.graph, scope.proto
        proto.name = graph.name.encode(errors="replace").decode() or "model"  # a file's name
        proto.input.extend(value_info(name, graph.value(name).type) for name in graph.inputs)
        for _, read, _, initial in graph.variables:
            if read and initial is not None:  # an input's initializer is its default
                scope.store(read, initial)
        scope.add_nodes()
        proto.output.extend(self._described(scope.name(name)) for name in graph.outputs)
        inner = (name for node in graph.nodes for name in node.outputs if name not in graph.outputs)
        described = map(self._described, inner)
        proto.value_info.extend(entry for entry in described if entry.HasField("type"))

    def _described(self, name: str) -> ValueInfoProto:
        if name in self.untyped:
            return ValueInfoProto(name=name, type=self.declared.get(name))
        return value_info(name, self.graph.value(name).type)


class Scope:
    """Writes the nodes of `graph` into `proto`. `names` has the file's names that are settled."""

    def __init__(
        self, export: Export, proto: GraphProto, graph: Graph, names: dict[str, str]
    ) -> None:
        self.export = export
        self.proto = proto
        self.graph = graph
        self._names = names
        self._stored: set[str] = set()

    def name(self, own: str | None) -> str:
        """The file's name for a value. A constant is stored once something uses it."""
        if own is None:
            return ""
        if own not in self._names:
            self._names[own] = self.export.fresh_name(own)
        if (data := self.graph.value(own).data) is not None and own not in self._stored:
            self._stored.add(own)
            if data.dtype in (np.int8, np.uint8) and own not in self.graph.outputs:
                self._names[own] = self._stored_once(self._names[own], data)
            else:
                self.store(self._names[own], data)
        return self._names[own]

    def weights(self, own: str, data: Array) -> str:
        """The file's name for `data`, which is the constant `own`, perhaps in another type."""
        is_only_use = len(self.graph.consumers(own)) == 1 and own not in self.graph.outputs
        name = self._names.get(own) if is_only_use else None
        return self._stored_once(name or self.export.fresh_name(own), data)

    def _stored_once(self, name: str, data: Array) -> str:
        """Layers that share quantized weights are lowered one by one, each to a copy of them."""
        if data.size <= MAX_INLINE_ELEMENTS:  # these lie in a subgraph, where others cannot see
            self.store(name, data)
            return name
        digest = hashlib.sha256(np.ascontiguousarray(data).view(np.uint8).data).digest()
        if (key := (data.dtype, data.shape, digest)) not in self.export.names_by_content:
            self.export.names_by_content[key] = name
            self.store(name, data)
        return self.export.names_by_content[key]

    def store(self, name: str, data: Array) -> None:
        if data.size > MAX_INLINE_ELEMENTS:
            self.export.weights[name] = Value(name, TensorType(data.dtype, data.shape), data)
        else:
            self.proto.initializer.append(numpy_helper.from_array(data, name))

    def constant(self, data: Array) -> str:
        self.store(name := self.export.fresh_name("constant"), data)
        return name

    def add(self, op: str, inputs: Sequence[str], outputs: Sequence[str], **attrs: Any) -> None:
        self.proto.node.append(helper.make_node(op, inputs, outputs, name=outputs[0], **attrs))
        bodies = (body for body in attrs.values() if isinstance(body, GraphProto))
        results = (entry.name for body in bodies for entry in body.output)
        if not self.export.untyped.isdisjoint((*inputs, *results)):
            self.export.untyped.update(outputs)

    def op(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node that the graph lacks, and return its output."""
        output = self.export.fresh_name(f"{inputs[0]}/{op}")
        self.add(op, inputs, [output], **attrs)
        return output

    def scalar(self, name: str, rank: int) -> str:
        return self.op("Reshape", name, self.constant(np.zeros(0, np.int64))) if rank else name

    def add_nodes(self) -> None:
        for node in self.graph.nodes:
            try:
                WRITERS.get(node.op, add_plain)(self, node)
            except Obstacle as obstacle:
                self.export.obstacles.append((node, obstacle))
        # Of the nodes for one layer, the name goes to the last, unless a pass has added that.
        for node in sorted(self.graph.nodes, key=lambda node: node.made_by is None):
            if node.source.node and node.outputs[0] in self._names:
                self.export.node_names[node.source.node] = self._names[node.outputs[0]]

    def inline(self, graph: Graph, arguments: Sequence[str]) -> list[str]:
        """Add the nodes of another graph, and return its outputs."""
        names = dict(zip(graph.inputs, arguments, strict=True))
        inner = Scope(self.export, self.proto, graph, names)
        inner.add_nodes()
        return list(map(inner.name, graph.outputs))

    def within(self, proto: GraphProto) -> Scope:
        """For adding nodes that no graph has to a subgraph."""
        return Scope(self.export, proto, Graph(proto.name), {})


def add_plain(scope: Scope, node: Node) -> None:
    graph = scope.graph
    if any(graph.value(name).quant for name in node.present_inputs + node.outputs):
        if node.op == "Reinterpret":  # it only serves a neighbour that is refused
            return
        raise Obstacle(f"Q/DQ ops cannot say the same: {why_not_qdq(graph, node)}")
    draft = checked_node(graph, node, scope.export.opset)
    inputs = [scope.name(value.name if value else None) for value in draft.inputs]
    outputs = [
        scope.name(value.name) if value else scope.export.fresh_name(f"{node.outputs[0]}/unused")
        for value in draft.outputs
    ]
    scope.add(draft.op, inputs, outputs, **draft.attrs)
    if outputs[0] in scope.export.untyped:
        # Only the file's own op is sure to be right for every type.
        is_own = not node.made_by and [source.op for source in node.sources] == [draft.op]
        if not is_own or scope.export.source_opset < MEANING_SINCE.get(draft.op, 0):
            raise Obstacle("it depends on a type after an opaque layer, which is not declared")
