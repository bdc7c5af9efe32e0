"""A graph of ops and values, stored in a networkx MultiDiGraph with ports as edge keys.

It works on networkx's private dicts, since the public methods and views would take most of a
pass's time; pyproject.toml bounds the version. Copies share the dict of each node and edge, so
none is ever changed. `put_value`, `put_node` and `remove` check nothing, and are for `rewrite`.
"""

from __future__ import annotations

import copy
import heapq
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import networkx as nx

from nnkit.errors import GraphError
from nnkit.ir.dims import UNKNOWN
from nnkit.ir.names import SourceNames
from nnkit.ir.records import Node, Value
from nnkit.ir.types import Array, Shape


class Edit(NamedTuple):
    """One applied patch."""

    rule: str
    layer: str


class Variable(NamedTuple):
    """State that outlives a run. No op has a side effect: state is an input and an output."""

    name: str
    read: str | None
    """The input that holds it when a run starts."""
    written: str | None
    """The output that it holds afterwards."""
    initial: Array | None


class Graph:
    """The ops of a model and the tensors between them. A model's own graph is read-only.

    `inputs` and `outputs` are tuples of tensor names, and include state. To change a graph, apply
    a `Patch` to its `copy()`. Only the members that docs/interface.md lists are public.

    >>> b = nnkit.Builder()
    >>> graph = b.build(b.op("Relu", b.input("x", (1, 4)), name="y")).graph
    >>> graph.producer("y").op, graph.value("y").shape
    ('Relu', (1, 4))
    """

    def __init__(self, name: str) -> None:
        self._frozen = False
        self.name = name
        self.inputs: tuple[str, ...] = ()
        self.outputs: tuple[str, ...] = ()
        self.declared_shapes: Mapping[str, Shape] = {}
        """The inputs' shapes in its file, whichever it was loaded with."""
        self.default_sizes: Mapping[str, int] = {}
        """For named dims, the sizes that its file gives them until a runtime is told others."""
        self.variables: tuple[Variable, ...] = ()
        self.missing_weights = ""
        """If its weights are only placeholders of the right shapes: why it cannot be run."""
        self.inserted: Mapping[str, str] = MappingProxyType({})
        """By input, the result of the last op inserted after it, which cannot take its name."""
        self.source_names = SourceNames()
        self.is_calibrated = False
        """Quantizing has fitted its weights and scaled its channels, so they differ on purpose."""
        self._log: list[Edit] = []
        self.next_id = 0
        self._dims_named = 0
        self._store = nx.MultiDiGraph()
        self._order: tuple[Node, ...] | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_":
            self.check_editable()
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self.check_editable()
        object.__delattr__(self, name)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} ops>"

    def __contains__(self, key: object) -> bool:
        return key in self._store._node

    @property
    def log(self) -> list[Edit]:
        """The patches so far. A read-only graph gives a copy."""
        return list(self._log) if self._frozen else self._log

    @log.setter
    def log(self, edits: list[Edit]) -> None:
        self._log = edits

    @property
    def own_inputs(self) -> list[Value]:
        """The inputs that a user gives: all but state."""
        state = {variable.read for variable in self.variables}
        return [self.value(name) for name in self.inputs if name not in state]

    @property
    def own_outputs(self) -> list[Value]:
        """The outputs that a user gets: all but state."""
        state = {variable.written for variable in self.variables}
        return [self.value(name) for name in self.outputs if name not in state]

    def value(self, name: str) -> Value:
        """The tensor with that name."""
        try:
            value: Value = self._store._node[name]["record"]
        except KeyError:
            raise GraphError(f"{self.name} has no tensor named {name!r}") from None
        return value

    def node(self, node_id: int) -> Node:
        node: Node = self._store._node[node_id]["record"]
        return node

    def inputs_of(self, node: Node) -> list[Value | None]:
        """The node's inputs by port, with None for an absent optional one."""
        return [None if name is None else self.value(name) for name in node.inputs]

    def outputs_of(self, node: Node) -> list[Value]:
        """The node's outputs by port."""
        return [self.value(name) for name in node.outputs]

    def is_quantized(self, node: Node) -> bool:
        """Whether any of the node's inputs and outputs is."""
        return any(self.value(name).quant for name in node.present_inputs + node.outputs)

    def producer(self, name: str) -> Node | None:
        """The node that computes the tensor; None for an input or a constant."""
        for node_id in self._store._pred[name]:
            return self.node(node_id)
        return None

    def consumers(self, name: str) -> list[Node]:
        """The nodes that read the tensor."""
        return [self.node(node_id) for node_id in sorted(self._store._succ[name])]

    def only_consumer(self, name: str) -> Node | None:
        """The one node that needs the value, if no other does and it is no output."""
        users = self._store._succ[name]
        return self.node(*users) if len(users) == 1 and name not in self.outputs else None

    def is_used(self, name: str) -> bool:
        return bool(self._store._succ[name]) or name in self.outputs

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The ops in an order that can run, which is the source's as far as edits allow."""
        if self._order is None:
            self._order = tuple(self._sorted_nodes())
        return self._order

    def _sorted_nodes(self) -> Iterator[Node]:
        before, after = self._store._pred, self._store._succ
        missing = {
            key: sum(1 for name in names if before[name])
            for key, names in before.items()
            if isinstance(key, int)
        }
        ready = sorted((self.node(key).position, key) for key, n in missing.items() if not n)
        while ready:
            key = heapq.heappop(ready)[1]
            del missing[key]
            yield self.node(key)
            for name in after[key]:
                for user in after[name]:
                    missing[user] -= 1
                    if not missing[user]:
                        heapq.heappush(ready, (self.node(user).position, user))
        if missing:
            raise GraphError(f"{self.name} has a cycle")

    @property
    def values(self) -> list[Value]:
        """Every value, in the order of first use."""
        names = list(self.inputs)
        for node in self.nodes:
            names += node.present_inputs + node.outputs
        return [self.value(name) for name in dict.fromkeys((*names, *self.outputs))]

    def fresh_dim(self) -> str:
        self._dims_named += 1
        return f"{UNKNOWN}{self._dims_named - 1}"

    def view(self) -> nx.MultiDiGraph:
        """The store itself, with neither its structure nor its nodes' attributes writable."""
        view = self._store.copy(as_view=True)
        # networkx's own views leave attribute dicts writable.
        view._node = MappingProxyType({k: MappingProxyType(v) for k, v in view._node.items()})
        return view

    def copy(self) -> Graph:
        """An editable copy that shares this graph's records and weights."""
        twin, store = self.emptied(), self._store
        twin._order = self._order
        twin._store._node.update(store._node)
        twin._store._succ.update({key: dict(edges) for key, edges in store._succ.items()})
        twin._store._pred.update({key: dict(edges) for key, edges in store._pred.items()})
        return twin

    def emptied(self) -> Graph:
        """An editable graph with this one's interface and history, but no values or nodes yet."""
        twin = copy.copy(self)
        twin._store, twin._log, twin._frozen = nx.MultiDiGraph(), list(self._log), False
        twin._order = None
        return twin

    def freeze(self) -> Graph:
        """Make it read-only, with its subgraphs. Lists that a pass may still hold are copied."""
        if not self._frozen:
            self.inputs, self.outputs = tuple(self.inputs), tuple(self.outputs)
            self.variables, self._log = tuple(self.variables), list(self._log)
            self._frozen = True
            for key in self._store._node:
                for inner in subgraphs_of(self.node(key)) if isinstance(key, int) else ():
                    inner.freeze()
        return self

    def put_value(self, value: Value) -> None:
        """Add a value, or exchange the record of the one with its name."""
        self.check_editable()
        self._put(value.name, {"kind": "value", "record": value})

    def put_node(self, node: Node) -> None:
        """Add a node, or exchange the one with its id. Its values must be there already."""
        if node.id in self:
            self.remove(node.id)
        self.check_editable()
        self._order = None
        self._put(node.id, {"kind": "op", "op": node.op, "record": node})
        try:
            for port, name in enumerate(node.inputs):
                if name is not None:
                    self._connect(name, node.id, port)
            for port, name in enumerate(node.outputs):
                self._connect(node.id, name, port)
        except KeyError as missing:
            raise GraphError(f"{self.name} has no tensor named {missing}") from None
        self.next_id = max(self.next_id, node.id + 1)

    def _put(self, key: str | int, attributes: dict[str, Any]) -> None:
        if key not in self:
            self._store._succ[key], self._store._pred[key] = {}, {}
        self._store._node[key] = attributes

    def _connect(self, start: str | int, end: str | int, port: int) -> None:
        ports = self._store._pred[end][start] = self._store._succ[start].setdefault(end, {})
        ports[port] = {}

    def remove(self, key: str | int) -> None:
        self.check_editable()
        self._order = None
        self._store.remove_node(key)

    def remove_unused_constants(self) -> None:
        before, after = self._store._pred, self._store._succ
        for name in [k for k in after if isinstance(k, str) and not (after[k] or before[k])]:
            if name not in self.inputs and name not in self.outputs:
                self.remove(name)

    def check_editable(self) -> None:
        if self._frozen:
            raise GraphError("a model's graph is read-only: edit graph.copy() and return that")


def subgraphs_of(node: Node) -> list[Graph]:
    return [attribute for attribute in node.attrs.values() if isinstance(attribute, Graph)]


def nested_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, each followed by those of its subgraphs."""
    for node in graph.nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from nested_nodes(subgraph)
