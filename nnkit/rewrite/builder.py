"""Making a graph layer by layer."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from nnkit.ir import Graph, Origin, Quantization, SourceLayer, TensorType, Value
from nnkit.ops.base import require
from nnkit.rewrite.sketch import Sketch


class GraphBuilder:
    """`reserved` holds names that later layers will take, so that no made-up name is one."""

    def __init__(self, name: str, reserved: Container[str] = ()) -> None:
        self.graph = Graph(name)
        self._reserved = reserved

    def input(self, name: str, type_: TensorType) -> Value:
        require(name not in self.graph, f"the name {name!r} is taken")
        sketch = self.layer(name, "input")
        value = sketch.add_input(name, type_)
        self.graph.inputs += (name,)
        return value

    def constant(self, name: str, data: ArrayLike, quant: Quantization | None = None) -> Value:
        sketch = self.layer(name, "constant")
        return sketch.commit({name: sketch.constant(data, quant=quant)})[0]

    def layer(self, name: str, op: str, node: str = "", module: str = "") -> LayerSketch:
        """Start the source layer `name`, whose op the source calls `op`."""
        sources = (SourceLayer(name, op, node=node, module=module),)
        return LayerSketch(self.graph, sources, self.graph.next_id, reserved=self._reserved)

    def copy(self) -> GraphBuilder:
        twin = GraphBuilder(self.graph.name, self._reserved)
        twin.graph = self.graph.copy()
        return twin

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """Declare the outputs, in order, and hand the graph over."""
        checker = self.layer("outputs", "outputs")
        self.graph.outputs = tuple(checker.current(value).name for value in outputs)
        self.graph.remove_unused_constants()
        return self.graph


class LayerSketch(Sketch):
    """The nodes of one source layer. A sketch that is never committed leaves no trace."""

    def commit(self, outputs: Mapping[str, Value], made_up: Container[str] = ()) -> list[Value]:
        """Add the layer to the graph. Its outputs' names are the source's, but for `made_up`."""
        names: dict[str, str] = {}
        for name, value in outputs.items():
            require(name not in self.graph, f"the name {name!r} is taken")
            if value.name not in self._values or value.name in names:
                value = self.op("Identity", value)
            names[value.name] = name
            if value.data is None and name not in made_up:
                self._values[value.name] = replace(value, origins=(Origin(name),))
        self._rename(names)
        self._write(list(outputs))
        return [self.graph.value(name) for name in outputs]

    def add_input(self, name: str, type_: TensorType) -> Value:
        self._values[name] = Value(name, type_.with_shape(self.name_unknowns(type_.shape)))
        self._write([name])
        return self._values[name]
