"""The one way to edit a graph: a patch that is checked first and then applied whole."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.errors import GraphError
from nnkit.ir import Edit, Graph, Node, Origin, Quantization, Value
from nnkit.ops import op_of
from nnkit.ops.base import require
from nnkit.ops.inference import infer_types, is_shape_like
from nnkit.rewrite.sketch import Operand, Sketch, taking_over, with_names

# How many source tensors a value remembers, and how many layers a node. Without a bound, a long
# chain that collapses into one would take quadratic time.
_MAX_PROVENANCE = 100


class Patch(Sketch):
    """An edit of a graph at the node `anchor`, which is checked and then applied as a whole.

    A rule gets a patch, adds ops to it and returns the node's new outputs. Elsewhere, make one for
    an editable graph, add ops, and call `replace` and then `commit`; `rule` names the edit in
    messages. Names and provenance carry over, and nodes that are no longer used are removed.

    >>> @nnkit.rule("Neg")
    ... def negate_by_multiplying(patch, node):
    ...     return patch.op("Mul", *patch.operands(node), -1)
    """

    def __init__(self, graph: Graph, anchor: Node, rule: str) -> None:
        super().__init__(graph, anchor.sources, anchor.position, made_by=rule)
        self._edit = Edit(rule, anchor.layer_name)
        self._anchor = anchor
        self._replacements: dict[str, Value] = {}
        self._first_id = graph.next_id

    def redo(
        self,
        node: Node,
        operands: Sequence[Operand],
        quants: Sequence[Quantization | None] | None = None,
        **attrs: Any,
    ) -> list[Value]:
        """Add `node` again, as part of its own layer, with other operands or attributes."""
        quants = quants or [value.quant for value in self.graph.outputs_of(node)]
        outputs = self.ops(node.op, operands, {**node.attrs, **attrs}, quants)
        self._nodes[-1] = replace(self._nodes[-1], sources=node.sources, made_by=node.made_by)
        return outputs

    def recast(self, node: Node, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """Add an op that takes the place of `node` in its layer."""
        result = self.op(op, *operands, **attrs)
        self._nodes[-1] = replace(self._nodes[-1], sources=node.sources, made_by=node.made_by)
        return result

    def fuse(self, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """Add an op for the anchor and for all that only it needs, back to the `operands`.

        The new node has the source layers of all those nodes.
        """
        result = self.op(op, *operands, **attrs)
        graph, ends = self.graph, set(self._nodes[-1].inputs)
        for added in reversed(self._nodes[:-1]):
            if not ends.isdisjoint(added.outputs):
                ends.update(added.inputs)
        fused = {self._anchor.id: self._anchor}
        pending = list(self._anchor.present_inputs)
        while pending:
            name = pending.pop()
            producer = None if name in ends or name in graph.outputs else graph.producer(name)
            if producer and producer.id not in fused:
                users = (user for output in producer.outputs for user in graph.consumers(output))
                if all(user.id in fused for user in users):
                    fused[producer.id] = producer
                    pending += producer.present_inputs
        nodes = sorted(fused.values(), key=lambda node: (node is self._anchor, node.position))
        sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources))
        sources = sources[-_MAX_PROVENANCE:]
        made_by = next((node.made_by for node in nodes if node.op == op), self._made_by)
        self._nodes[-1] = replace(self._nodes[-1], sources=sources, made_by=made_by)
        return result

    def operands(self, node: Node) -> list[Value]:
        """The values that `node` takes, without those that are absent."""
        return [self.graph.value(name) for name in node.present_inputs]

    def producer(self, value: Value, *ops: str) -> Node | None:
        """The graph's node that makes `value`, if its op is among `ops`."""
        node = self.graph.producer(value.name) if value.name in self.graph else None
        return node if node and node.op in ops else None

    @property
    def is_empty(self) -> bool:
        return not self._replacements

    def replace(self, old: Value, new: Value) -> None:
        """Have everything that used `old` use `new`. Nodes of this patch still see `old`."""
        if old.name not in self.graph:
            raise GraphError(f"{self._complaint}: {old.name!r} is not in the graph")
        old, new = self.current(old), self.current(new)
        if new.name == old.name or self._replacements.get(old.name) is new:
            return
        if old.name in self.graph.inputs and old.name in self.graph.outputs:
            raise GraphError(f"{self._complaint}: {old.name!r} is both an input and an output")
        self._check_types(old, new)
        # A value has one name, so an output cannot share its value with another name.
        has_name = new.name in self.graph or new in self._replacements.values()
        if has_name and old.name in self.graph.outputs:
            new = self.op("Identity", new)
        self._replacements[old.name] = new

    def commit(self) -> list[Node]:
        """Apply the patch. Returns the nodes around the change, where a rule may now match."""
        graph = self.graph
        graph.check_editable()
        if graph.next_id != self._first_id:
            raise GraphError(f"{self._complaint}: the graph has changed since")
        self._refuse_cycles()
        for name in self._replacements:
            self._hand_origins_on(name)

        # Each old value gets a spare name, under which the new nodes read it.
        users = {name: graph.consumers(name) for name in self._replacements}
        retired: dict[str, str] = {}
        kept_names: dict[str, str] = {}
        for name, new in self._replacements.items():
            if new.name in self._values and new.name not in kept_names and name not in graph.inputs:
                kept_names[new.name] = name
                retired[name] = self._retire(name)
                self._values[new.name] = self._taking_over(new, graph.value(name))
        self._rename(retired | kept_names)
        successors = {
            name: kept_names.get(v.name, v.name) for name, v in self._replacements.items()
        }
        added = self._write(list(successors.values()))

        for name, successor in successors.items():
            if successor != name:
                self._add_origins(successor, graph.value(name).origins)
                for user in users[name]:
                    graph.put_node(with_names(graph.node(user.id), {name: successor}))
            self._keep_positions_ordered(successor, users[name])
        for node in reversed(added):
            self._hand_origins_back(node)
        superseded = [retired.get(name, name) for name in self._replacements]
        # An output that nothing uses, beside others that are used, needs no nodes of its own.
        idle = [name for name in successors.values() if not graph.is_used(name)]
        loosened = self._remove_unused(superseded + (idle if len(idle) < len(successors) else []))
        graph.log.append(self._edit)

        affected = [node.id for node in added]
        affected += [user.id for earlier in users.values() for user in earlier]
        return [graph.node(key) for key in dict.fromkeys(affected + loosened) if key in graph]

    @property
    def _complaint(self) -> str:
        return f"{self._edit.rule} cannot change {self._anchor.describe()}"

    def _retire(self, name: str) -> str:
        graph, spare = self.graph, self.fresh_name(f"{name}/before")
        graph.put_value(replace(graph.value(name), name=spare, origins=()))
        if producer := graph.producer(name):
            graph.put_node(with_names(producer, {name: spare}))
        return spare

    def _taking_over(self, new: Value, old: Value) -> Value:
        return taking_over(new, old)

    def _check_types(self, old: Value, new: Value) -> None:
        if not (old.dtype == new.dtype and old.quant == new.quant and old.type.admits(new.shape)):
            raise GraphError(
                f"{self._complaint}: {old.name!r} is {old.type}, but its replacement is {new.type}"
            )
        # Inference reads the elements of shapes and axes, so users' types depend on them.
        if old.known is None or not is_shape_like(old.type):
            return
        if new.known is not None and np.array_equal(old.known, new.known):
            return
        for user in self.graph.consumers(old.name):
            operands = [new if v and v.name == old.name else v for v in self.graph.inputs_of(user)]
            try:
                types = infer_types(op_of(user), operands)
            except GraphError as error:
                raise GraphError(f"{self._complaint}: for {user.describe()}, {error}") from None
            for output, type_ in zip(self.graph.outputs_of(user), types, strict=True):
                require(
                    output.contents is None and output.type.admits(type_.shape),
                    f"{self._complaint}: that would change the shapes after {user.describe()}",
                )

    def _refuse_cycles(self) -> None:
        """No replacement may be computed from a user of a replaced value."""
        graph, replaced = self.graph, self._replacements
        users = [user for name in replaced for user in graph.consumers(name)]
        earliest = min((user.position for user in users), default=None)
        new_producers = {name: node for node in self._nodes for name in node.outputs}
        pending, seen = [value.name for value in replaced.values()], set()
        for name in pending:
            if name in replaced:
                raise GraphError(f"{self._complaint}: {name!r} is itself replaced")
        while pending and earliest is not None:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if name in self._values:
                pending += new_producers[name].present_inputs if name in new_producers else ()
            elif (producer := graph.producer(name)) and producer.position >= earliest:
                if not replaced.keys().isdisjoint(producer.inputs):
                    raise GraphError(f"{self._complaint}: using {name!r} there makes a cycle")
                pending += producer.present_inputs

    def _keep_positions_ordered(self, name: str, users: Iterable[Node]) -> None:
        graph, producer = self.graph, self.graph.producer(name)
        pending = [user.id for user in users]
        while producer and pending:
            if (user := graph.node(pending.pop())).position < producer.position:
                graph.put_node(replace(user, position=producer.position))
                pending += [later.id for name in user.outputs for later in graph.consumers(name)]

    def _add_origins(self, name: str, origins: Iterable[Origin]) -> None:
        value = self.graph.value(name)
        held = {origin.tensor for origin in value.origins}
        if more := tuple(origin for origin in origins if origin.tensor not in held):
            self.graph.put_value(replace(value, origins=(value.origins + more)[:_MAX_PROVENANCE]))

    def _hand_origins_back(self, node: Node) -> None:
        """What a Transpose or Reshape gives, its input holds too, in another layout."""
        output = self.graph.value(node.outputs[0])
        if output.origins and node.inputs and node.inputs[0] is not None:
            x = self.graph.value(node.inputs[0])
            if x.quant == output.quant and (step := op_of(node).as_step(x, output)):
                self._add_origins(x.name, (origin.preceded_by(step) for origin in output.origins))

    def _hand_origins_on(self, name: str) -> None:
        """A folded layer's result lives on in its transposed or reshaped form."""
        node = self.graph.producer(name)
        x = self.graph.inputs_of(node)[0] if node and node.inputs else None
        if node and x and x.origins and x.data is not None:
            output = self.graph.value(name)
            if x.quant == output.quant and (step := op_of(node).as_step(x, output)):
                back = step.undone(x.data.shape)
                self._add_origins(name, (origin.preceded_by(back) for origin in x.origins))

    def _remove_unused(self, names: Iterable[str]) -> list[int]:
        """Remove what only `names` needed. Returns the nodes whose outputs lost a user."""
        graph, pending, loosened = self.graph, list(names), []
        while pending:
            name = pending.pop()
            if name not in graph or name in graph.inputs:
                continue
            producer = graph.producer(name)
            if producer is None:
                if not graph.is_used(name):
                    graph.remove(name)
            elif any(map(graph.is_used, producer.outputs)):
                loosened.append(producer.id)
            else:
                self._hand_origins_back(producer)
                graph.remove(producer.id)
                for output in producer.outputs:
                    graph.remove(output)
                pending += producer.present_inputs
        return loosened
