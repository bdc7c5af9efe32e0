"""Which nodes compute on integers, and why the others do not."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.ops import OPS, op_of
from nnkit.ops.base import without_controls
from nnkit.ops.quantized.parameters import only_chooses
from nnkit.quantization.preparation import has_weights
from nnkit.quantization.recipe import BITS, Recipe

# Their results span many powers of ten, or magnify the rounding of small operands.
_ILL_CONDITIONED = ("Exp", "Log", "Sqrt", "Rsqrt", "Div", "SquaredDifference", "LogSoftmax")
_WITHOUT_KERNELS = ("Gelu", "Neg", "Where", "LpNormalization")
_ACTIVATIONS = ("Exp", "Relu", "Softmax", "Sigmoid", "Tanh", "Gelu", "HardSwish")
_LARGEST_CONSTANT = 1e4
BESIDE_FLOAT = "it is beside a layer in float"


def is_product(node: Node) -> bool:
    return bool(OPS[node.op].weight_ports)


def operands_of(graph: Graph, node: Node) -> list[Value]:
    """The computed floats whose elements it reads."""
    data = [] if node.op == "Shape" else without_controls(op_of(node), graph.inputs_of(node))
    return [x for x in data if x.data is None and x.dtype == np.float32]


def readers_of(graph: Graph, name: str) -> list[Node]:
    return [node for node in graph.consumers(name) if node.op != "Shape"]


class Placement:
    """Products are quantized, and the ops that lead from one to the next without leaving integers.

    An op beside a float one stays in float, since converting for its sake would only add rounding.
    """

    def __init__(self, graph: Graph, recipe: Recipe, kept: Mapping[int, str] = {}) -> None:
        """`kept` has nodes that must stay in float, with the reason."""
        self.graph = graph
        self.bits: dict[int, int] = {}
        self.reasons: dict[int, str] = {}
        self.before_products = _before_products(graph)
        spectrogram = dict.fromkeys(
            _spectrogram(graph, self.before_products), "a logarithm would magnify its rounding"
        )
        for node in graph.nodes:
            precision = recipe.precision_of(node)
            if not operands_of(graph, node):
                continue
            if precision not in BITS:
                self.reasons[node.id] = "the recipe says so"
            elif reason := kept.get(node.id) or self._obstacle(node) or spectrogram.get(node.id):
                self.reasons[node.id] = reason
            else:
                self.bits[node.id] = BITS[precision]
        self._leave_neighbours_in_float()

    def _obstacle(self, node: Node) -> str | None:
        graph, op = self.graph, op_of(node)
        data = without_controls(op, graph.inputs_of(node))
        if is_product(node):
            is_of_two = node.op == "MatMul" and all(x.rank > 1 for x in data)
            return None if has_weights(graph, node) or is_of_two else "its weights are computed"
        if not (op.quantizable or only_chooses(node)) or node.op in _WITHOUT_KERNELS:
            return "runtimes have no integer kernel for it"
        if node.op in _ILL_CONDITIONED or (
            "Softmax" in node.op and node.id in self.before_products
        ):
            return "integers would lose its small values"
        constants = [x.data for x in data if x.data is not None and not op.rectifies]
        if any(not (np.abs(x) < _LARGEST_CONSTANT).all() for x in constants):
            return "it has a huge constant, as a mask does"
        if node.op == "Pad" and any(x.any() for x in constants):
            return "it pads with another number than 0"
        scalars = (graph.inputs_of(node)[port:][:1] for port in op.scalar_ports)
        if any(x and x.data is None for listed in scalars for x in listed):
            return "its bounds are computed"
        return None

    def _leave_neighbours_in_float(self) -> None:
        graph, pending = self.graph, deque(self.graph.nodes)
        while pending:
            node = pending.popleft()
            if node.id not in self.bits or is_product(node):
                continue
            makers = filter(None, (graph.producer(x.name) for x in operands_of(graph, node)))
            readers = [user for name in node.outputs for user in readers_of(graph, name)]
            neighbours = [*makers, *(x for x in readers if x.op not in ("ArgMax", "ArgMin"))]
            if any(other.id not in self.bits for other in neighbours):
                del self.bits[node.id]
                self.reasons[node.id] = BESIDE_FLOAT
                pending += neighbours

    def bits_of(self, name: str) -> int | None:
        """Those in which a tensor is computed."""
        node = self.graph.producer(name)
        return (
            self.bits.get(node.id) if node and self.graph.value(name).dtype == np.float32 else None
        )

    def is_fused(self, name: str) -> bool:
        """Whether only an activation reads it, which a runtime applies before it rounds."""
        user = self.graph.only_consumer(name)
        is_clamp = user and op_of(user).rectifies and user.op in ("Relu", "Clip")
        maker = self.graph.producer(name)
        if not (user and is_clamp and maker) or only_chooses(maker) or op_of(maker).rectifies:
            return False
        has_fusion = is_product(maker) or maker.op in ("Add", "Sub", "Mul")
        return has_fusion and self.bits.get(user.id) == self.bits_of(name) is not None


def _spectrogram(graph: Graph, before_products: set[int]) -> set[int]:
    """The filters between the inputs and a Log, as where an audio model starts."""
    activated, needed, found = set[str](), set[str | None](), set[int]()
    for node in graph.nodes:
        if node.op in _ACTIVATIONS or not activated.isdisjoint(node.inputs):
            activated.update(node.outputs)
    for node in reversed(graph.nodes):
        is_end = node.op == "Log" and node.id in before_products
        if (is_end and node.outputs[0] not in activated) or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            found.update([node.id] if is_product(node) else ())
    return found


def _before_products(graph: Graph) -> set[int]:
    found: set[int] = set()
    for node in reversed(graph.nodes):
        readers = (user for name in node.outputs for user in readers_of(graph, name))
        if any(is_product(user) or user.id in found for user in readers):
            found.add(node.id)
    return found
