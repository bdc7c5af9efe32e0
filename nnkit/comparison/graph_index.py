"""An index of a graph: producers, consumers, and the role of each node in a layer."""

from __future__ import annotations

import functools
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import replace
from typing import Literal

from nnkit.comparison.quant_params import QuantParams
from nnkit.ir import Array, Graph, Ints, Layer, Node, Value, layers_of, subgraphs_of, tensor_names
from nnkit.ops import OPS, Interpreter, op_of
from nnkit.ops.axis_roles import ChannelPlace, Roles, axis_roles, channel_places
from nnkit.ops.base import WEIGHTED_FAMILIES
from nnkit.ops.math.random import Random
from nnkit.ops.opaque import RANDOM_LAYERS

Role = Literal["layout", "conversion", "affine", "pointwise", "weighted", "other"]
"""Affine and pointwise nodes are a tail: they work element by element on one other op's result."""

Position = Literal["midway", "before activation", "end"]
"""Where a value stands in a tail. Converters fold and fuse tails, but their ends remain."""

PASSING: tuple[Role, ...] = ("layout", "conversion")
"""Roles that leave a tensor's numbers as they are, but for rounding."""
TAIL: tuple[Role, ...] = (*PASSING, "affine", "pointwise")
# A larger value that follows from shapes is computed again when needed, and not kept.
_SMALL_BYTES = 64 << 10


def is_random(node: Node) -> bool:
    if node.op == "Opaque":
        return any(source.op.startswith(RANDOM_LAYERS) for source in node.sources)
    inner = (x for graph in subgraphs_of(node) for x in graph.nodes)
    return issubclass(OPS[node.op], Random) or any(map(is_random, inner))


class GraphIndex:
    """Look-ups on one side's graph. A value is live if it depends on the inputs' elements."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producer = {name: node for node in graph.nodes for name in node.outputs}
        self.order = {value.name: index for index, value in enumerate(graph.values)}
        self.consumers: dict[str, list[Node]] = {name: [] for name in self.order}
        self.live = set(graph.inputs)
        self.root = {name: name for name in graph.inputs}
        """The value at which a live value's tail starts."""
        self.roles: dict[int, Role] = {}
        self._activated: set[str] = set()
        self._fixed: tuple[Mapping[str, Array], dict[str, Array]] = {}, {}
        for node in graph.nodes:
            self._add(node)
        self.quant_params = QuantParams(graph, self.live)
        for node in (node for node in graph.nodes if node.op == "DequantizeLinear"):
            if self.quant_params.key(node.present_inputs[0]) != self.quant_params.key(
                node.outputs[0]
            ):
                self.roles[node.id] = "pointwise"  # it reads other numbers than were written

    def fixed_values(self, names: Collection[str], feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Values that are not live but follow from shapes, which only a whole run gives.

        A run for each layer that needs some would take quadratic time.
        """
        earlier, known = self._fixed
        if not all(earlier.get(name) is array for name, array in feeds.items()):
            self._fixed = _, known = feeds, {}
        if all(name in known for name in names):
            return {name: known[name] for name in names}

        def remember(name: str, array: Array) -> None:
            if name not in self.live and array.nbytes <= _SMALL_BYTES:
                known[name] = array

        results = Interpreter(self.graph).run(feeds, names, remember)
        return {name: results[name] for name in names}

    def _add(self, node: Node) -> None:
        for name in dict.fromkeys(node.present_inputs):
            self.consumers[name].append(node)
        operands = self.operands(node)
        role = self.roles[node.id] = self._role(node, operands)
        for name in node.outputs if operands else ():
            self.live.add(name)
            self.root[name] = self.root[operands[0]] if role in TAIL else name
            if role == "pointwise" or (role in TAIL and operands[0] in self._activated):
                self._activated.add(name)

    def _role(self, node: Node, operands: list[str]) -> Role:
        op = OPS[node.op]
        if op.weight_ports or op.family in WEIGHTED_FAMILIES:
            return "weighted"
        if op.rearranges:
            return "layout"
        ends = (*node.inputs, *node.outputs)
        if node.op == "Reinterpret" and all(self.graph.value(str(x)).quant for x in ends):
            return "pointwise"  # the same integers stand for other numbers
        if op.converts:
            return "conversion"
        if op.affine and len(operands) == 1:
            return "affine"
        has_one_root = len({self.root[x] for x in operands}) == 1
        return "pointwise" if op.elementwise and has_one_root else "other"

    @functools.cached_property
    def layers(self) -> list[Layer]:
        return layers_of(self.graph)

    @functools.cached_property
    def layer_of(self) -> dict[str, Layer]:
        """For each output of a layer, that layer. Values inside a layer are not among them."""
        return {value.name: layer for layer in self.layers for value in layer.outputs}

    @functools.cached_property
    def public_names(self) -> dict[str, str]:
        return tensor_names(self.graph)

    @functools.cached_property
    def axes(self) -> dict[str, Roles]:
        return axis_roles(self.graph)

    @functools.cached_property
    def channels(self) -> dict[str, ChannelPlace]:
        return channel_places(self.graph, self.axes)

    @functools.cached_property
    def random(self) -> set[str]:
        """The values that random numbers bear on."""
        names: set[str] = set()
        for node in self.graph.nodes:
            if is_random(node) or (node.op != "Shape" and names.intersection(node.present_inputs)):
                names.update(node.outputs)
        return names

    @functools.cached_property
    def run_time_scales(self) -> set[str]:
        """The parameters that dynamic quantization chooses, and their products with constants."""
        names: set[str] = set()
        for node in self.graph.nodes:
            if OPS[node.op].converts and op_of(node).quantizes_dynamically:
                names.update(node.outputs[1:])
            elif (operands := self.operands(node)) and names.issuperset(operands):
                names.update(node.outputs)
        return names

    @functools.cached_property
    def inside_norms(self) -> set[str]:
        """The mean, the centered values and the variance's terms of spelled-out normalizations."""
        names: set[str] = set()
        for node in self.graph.nodes:
            operands = self.operands(node)
            mean = self.producer.get(operands[1]) if node.op == "Sub" and operands[1:] else None
            if mean and mean.op == "ReduceMean" and mean.inputs[0] == operands[0]:
                names.update(mean.outputs, node.outputs)
            elif len(set(operands)) == 1 and operands[0] in names:
                is_term = self.roles[node.id] in TAIL or node.op == "ReduceMean"
                names.update(node.outputs if is_term else ())
        return names

    def is_refitted(self, other: GraphIndex) -> bool:
        """Whether calibration has changed the weights of one of the two on purpose."""
        return self.graph.is_calibrated != other.graph.is_calibrated

    def only_scales(self, node: Node) -> bool:
        """Whether it applies a scale or an offset, which another model may have in its weights."""
        return self.roles[node.id] == "affine" or self._rescales(node)

    def is_scaled_after_product(self, name: str) -> bool:
        """As an attention's queries are, if the scale is applied to its scores."""
        users = (node for x in (name, *self.offspring(name)) for node in self.users(x))
        products = [n for n in users if self.roles[n.id] == "weighted" and self.operands(n)[1:]]
        results = (x for n in products for x in (n.outputs[0], *self.offspring(n.outputs[0])))
        return any(self.roles[node.id] == "affine" for x in results for node in self.users(x))

    def is_unscaled(self, name: str) -> bool:
        """Whether it holds sums of integers that a run-time scale has yet to make real numbers."""
        return name not in self.run_time_scales and any(map(self._rescales, self.users(name)))

    def _rescales(self, node: Node) -> bool:
        return node.op == "Mul" and not self.run_time_scales.isdisjoint(node.inputs)

    def ancestors(self, name: str) -> list[Node]:
        """The nodes that a value is computed by."""
        needed, nodes = {name}, []
        for node in reversed(self.graph.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(() if node.op == "Shape" else node.present_inputs)
        return nodes

    def permutation_from(self, name: str, other: GraphIndex, twin: str) -> Ints | None:
        """The permutation from `twin` to this value that the graphs' spatial ops imply, if any."""
        ours, theirs = self.axes.get(name), other.axes.get(twin)
        if not ours or not theirs or set(ours) != set(theirs):
            return None
        return tuple(map(theirs.index, ours))

    def value(self, name: str) -> Value:
        """The value, with the quantization that Q/DQ ops give it as part of its type."""
        value, quant = self.graph.value(name), self.quant_params.stored(name)
        return (
            value if quant is value.quant else replace(value, type=replace(value.type, quant=quant))
        )

    def operands(self, node: Node) -> list[str]:
        """The live values whose elements the node reads."""
        return [] if node.op == "Shape" else [x for x in node.present_inputs if x in self.live]

    def arguments(self, node: Node, x: Array) -> list[Array | None]:
        """The node's operands by port, with `x` for each live one. None if one is not known."""
        constant = self.quant_params.constant
        return [x if name in self.live else constant(name) for name in node.inputs]

    def users(self, name: str) -> list[Node]:
        return [node for node in self.consumers[name] if node.op != "Shape"]

    def role_behind(self, name: str) -> Role | None:
        node = self.producer.get(name)
        return self.roles[node.id] if node else None

    def is_rearranged(self, name: str) -> bool:
        return self.role_behind(name) == "layout" and self.producer[name].op != "Identity"

    def lineage(self, name: str, roles: Container[Role] = PASSING) -> list[str]:
        """The value, and those that it is made from by nodes of `roles` alone."""
        names = [name]
        while (node := self.producer.get(names[-1])) and self.roles[node.id] in roles:
            names.append((self.operands(node) or node.present_inputs)[0])
        return names

    def offspring(self, name: str, roles: Container[Role] = PASSING) -> Iterator[str]:
        """The values that are made from this one by nodes of `roles` alone."""
        pending, seen = [name], {name}
        while pending:
            for node in self.users(pending.pop(0)):
                if self.roles[node.id] in roles and (made := node.outputs[0]) not in seen:
                    seen.add(made)
                    pending.append(made)
                    yield made

    def kind(self, name: str) -> str:
        """What computes the value, in a word that both QLinearConv and Conv answer to."""
        if (node := self.producer.get(self.lineage(name)[-1])) is None:
            return "input"
        return OPS[node.op].family if self.roles[node.id] == "weighted" else node.op

    def readers(self, name: str) -> set[str]:
        """The kinds of the nodes that next compute with the value, padding aside."""
        kinds: set[str] = set()
        for node in (node for x in (name, *self.offspring(name)) for node in self.users(x)):
            if node.op == "Pad":
                kinds |= self.readers(node.outputs[0])
            elif self.roles[node.id] not in PASSING:
                kinds.add(self.kind(node.outputs[0]))
        return kinds

    def position(self, name: str) -> Position:
        names = [name, *self.offspring(name)]
        users = [node for x in names for node in self.users(x)]
        if not self.quant_params.step(name) and any(map(self.quant_params.step, names)):
            return "midway"  # it is yet to be rounded, and with that clamped
        roles = {self.roles[node.id] for node in users}.difference(PASSING)
        if not roles or roles.difference(TAIL) or any(x in self.graph.outputs for x in names):
            return "end"
        is_linear = "pointwise" in roles and name not in self._activated
        return "before activation" if is_linear else "midway"

    def is_requantized(self, name: str) -> bool:
        """Whether a value is next to a requantization, such as TFLite needs after a LOGISTIC."""
        later = (x for x in self.offspring(name) if self.quant_params.step(x))
        return any(
            self.quant_params.key(x) not in (None, self.quant_params.key(name))
            for x in (*self.lineage(name), *later)
        )

    def region(
        self, name: str, cuts: Container[str], but: Container[str] = ()
    ) -> tuple[list[Node], list[str]]:
        """The nodes that compute a value from `cuts` or inputs, and where they start."""
        nodes: dict[int, Node] = {}
        starts: dict[str, None] = {}
        pending = [self.producer[name]] if name in self.producer else []
        while pending:
            node = pending.pop()
            nodes[node.id] = node
            for operand in self.operands(node):
                if (operand in cuts and operand not in but) or operand not in self.producer:
                    starts[operand] = None
                elif self.producer[operand].id not in nodes:
                    pending.append(self.producer[operand])
        return sorted(nodes.values(), key=lambda n: self.order[n.outputs[0]]), list(starts)
