"""Making a graph again node by node, for changes of type that no local patch can make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nnkit.ir import Array, Edit, Graph, Node, Quantization, TensorType, Value
from nnkit.rewrite.sketch import Operand, Sketch, taking_over, with_names


class Rebuild:
    """Indexing with a name of the `old` graph gives the value that stands for it in the new one.

    The caller goes through the old nodes in order, and keeps each one or adds others for it.
    """

    def __init__(self, old: Graph, rule: str, input_types: Mapping[str, TensorType]) -> None:
        self.old = old
        self.graph = old.emptied()
        self._rule = rule
        self._aliases: dict[str, str] = {}
        for value in map(old.value, old.inputs):
            self.graph.put_value(replace(value, type=input_types.get(value.name, value.type)))

    def __getitem__(self, name: str) -> Value:
        name = self._aliases.get(name, name)
        if name not in self.graph:
            assert self.old.value(name).data is not None, name
            self.graph.put_value(self.old.value(name))
        return self.graph.value(name)

    def keep(self, node: Node, operands: Sequence[Value | None]) -> None:
        """Take `node` over, for operands of the types that it had."""
        for value in self.old.outputs_of(node):
            self.graph.put_value(value)
        names = {
            old: new.name for old, new in zip(node.inputs, operands, strict=True) if old and new
        }
        self.graph.put_node(with_names(node, names))

    def add(
        self,
        anchor: Node,
        op: str,
        operands: Sequence[Operand],
        attrs: Mapping[str, Any],
        quants: Sequence[Quantization | None] | None = None,
        names: Sequence[str | None] = (),
    ) -> list[Value]:
        """Add a node in the place of `anchor`. Its outputs inherit the old values in `names`."""
        made_by = anchor.made_by if op == anchor.op else self._rule
        sketch = RebuildSketch(self.graph, anchor.sources, anchor.position, made_by, self.old)
        olds = [None if name is None else self.old.value(name) for name in names]
        self.graph.log.append(Edit(self._rule, anchor.layer_name))
        return sketch.write(sketch.ops(op, operands, attrs, quants), olds)

    def constant(self, name: str, data: Array, quant: Quantization | None = None) -> Value:
        """A constant named `name`, whatever had that name in the old graph, or else after it."""
        sketch = RebuildSketch(self.graph, (), 0, reserved=() if self._is_free(name) else self.old)
        return sketch.write([sketch.constant(data, name=name, quant=quant)], ())[0]

    def _is_free(self, name: str) -> bool:
        """Whether `name` is an old constant's, which can stand aside for another form of it."""
        if name in self.graph or name not in self.old or name in self.old.outputs:
            return False
        return self.old.value(name).data is not None and len(self.old.consumers(name)) == 1

    def alias(self, anchor: Node, name: str, value: Value) -> None:
        """Have `value`, which is in the new graph already, stand for the old `name` too."""
        if name == value.name:
            return
        if name in self.old.outputs:
            self.add(anchor, "Identity", [value], {}, names=[name])
        else:
            self._aliases[name] = value.name
            value = self.graph.value(value.name)
            self.graph.put_value(
                replace(value, origins=value.origins + self.old.value(name).origins)
            )

    def finish(self) -> Graph:
        for name in self.old.outputs:
            self[name]
        self.graph.remove_unused_constants()
        return self.graph


class RebuildSketch(Sketch):
    """A sketch whose outputs take over the names and origins of given values."""

    def write(self, values: Sequence[Value], olds: Sequence[Value | None]) -> list[Value]:
        replaced = {new.name: old for new, old in zip(values, olds, strict=False) if old}
        for name, old in replaced.items():
            self._values[name] = taking_over(self._values[name], old)
        self._rename({name: old.name for name, old in replaced.items()})
        names = [replaced.get(value.name, value).name for value in values]
        self._write(names)
        return [self.graph.value(name) for name in names]
