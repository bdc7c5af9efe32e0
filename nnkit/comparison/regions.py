"""The part of a graph between tensors that line up, and that part as a graph of its own."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkit.comparison.graph_index import PASSING, GraphIndex, is_random
from nnkit.comparison.rounding import Noise
from nnkit.errors import UnsupportedError
from nnkit.ir import Array, Graph, Node, read_only
from nnkit.ops import Interpreter, Kernel
from nnkit.rewrite.retype import with_input_shapes


class Region(NamedTuple):
    side: GraphIndex
    output: str
    nodes: Sequence[Node]
    inputs: Mapping[str, Array]
    """The tensors that it starts from, as it was given them."""
    feeds: Mapping[str, Array]
    """The whole graph's inputs."""

    @classmethod
    def of(
        cls,
        side: GraphIndex,
        name: str,
        cuts: Container[str],
        given: Mapping[str, Array],
        but: Container[str] = (),
    ) -> Region:
        nodes, starts = side.region(name, cuts, but)
        feeds = {x: given[x] for x in side.graph.inputs}
        return cls(side, name, nodes, {x: given[x] for x in starts}, feeds)

    @property
    def computing(self) -> list[Node]:
        """The nodes that do more than rearrange or round."""
        return [node for node in self.nodes if self.side.roles[node.id] not in PASSING]

    def run(self, noise: Noise | None = None, negated: Node | None = None) -> Array:
        """Its output on NumPy: with noise in the last bits, or with an If's condition negated."""
        side = self.side
        arrays = {name: noise.added(x) if noise else x for name, x in self.inputs.items()}
        fixed = {x for node in self.nodes for x in node.present_inputs if x not in side.live}
        arrays |= {x: data for x in fixed if (data := side.quant_params.constant(x)) is not None}
        if (computed := fixed - arrays.keys()) and noise:
            results = Interpreter(side.graph).run(self.feeds, computed, noise.on_tables)
            arrays |= {x: results[x] for x in computed}
        elif computed:
            arrays |= side.fixed_values(computed, self.feeds)
        for node in self.nodes:
            operands = [None if x is None else arrays.get(x) for x in node.inputs]
            if node is negated:
                operands[0] = np.asarray(np.logical_not(arrays[node.present_inputs[0]]))
            for name, array in zip(node.outputs, Kernel(side.graph, node)(operands), strict=True):
                arrays[name] = noise(name, array) if noise else array
        return arrays[self.output]

    @property
    def is_random(self) -> bool:
        """Whether it draws random numbers that it was not given."""
        side = self.side
        return bool(side.random) and any(
            is_random(node)
            or any(x in side.random and x not in side.live for x in node.present_inputs)
            for node in self.nodes
        )

    def graph(self) -> Graph:
        """The region alone, with fixed shapes, and with the layers that prepare its weights."""
        shapes = {name: array.shape for name, array in self.feeds.items()}
        whole = with_input_shapes(self.side.graph, shapes)
        part = Graph(whole.name)
        part.inputs, part.outputs = tuple(self.inputs), (self.output,)
        for name, array in self.inputs.items():
            value = whole.value(name)
            part.put_value(replace(value, type=value.type.with_shape(array.shape), origins=()))
        pending = list(self.nodes)
        for node in pending:
            for value in filter(None, whole.inputs_of(node)):
                if value.name in part or value.name in self.side.live:
                    continue
                if value.known is not None:
                    part.put_value(replace(value, data=read_only(value.known), contents=None))
                elif (source := self.side.producer[value.name]).op == "Shape":
                    raise UnsupportedError(f"{node.describe()} needs a shape that only a run gives")
                else:
                    pending.append(source)
            for value in whole.outputs_of(node):
                part.put_value(value)
        for node in pending:
            part.put_node(node)
        return part
