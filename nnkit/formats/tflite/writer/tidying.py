"""Joining nodes that one operator can compute, and removing what rewrites leave between them."""

from __future__ import annotations

from collections.abc import Container, Sequence

from nnkit.formats.tflite.originals import OriginalLayer
from nnkit.ir import Graph, Node, Value
from nnkit.ops import OPS
from nnkit.passes.cancelling import tidy_transposes
from nnkit.passes.scales import fold_scale
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule

_UNBOUNDED = ("Exp", "Log", "Pow", "Div", "Rsqrt", "ReduceProd")
_HOSTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MaxPool", "AveragePool", "Add", "Mul", "Div")


@rule(*fold_scale.roots)
def fold_foreign_scale(patch: Patch, node: Node) -> Value | Sequence[Value] | NoMatch | None:
    """TFLite has no batch normalization. Layers from a TFLite file stay as their author chose."""
    if any(isinstance(source, OriginalLayer) for source in node.sources):
        return NoMatch("it is a TFLite operator")
    return fold_scale.rewrite(patch, node)


def tidy(graph: Graph, unchanged: Container[int]) -> None:
    @rule("Relu", "Clip", quantized=True)
    def clamp_before_moving(patch: Patch, node: Node) -> Value | NoMatch:
        """Next to the layer that computes its operand, it can be fused."""
        x, *bounds = graph.inputs_of(node)
        assert x is not None
        moves = _moves_after_a_host(graph, x)
        if not moves or node.id in unchanged or x.quant != graph.value(node.outputs[0]).quant:
            return NoMatch("there is no layer for it to join")
        [y] = patch.redo(node, [graph.inputs_of(moves[0])[0], *bounds])
        for move in moves:
            [y] = patch.redo(move, [y, *graph.inputs_of(move)[1:]])
        return y

    @rule("Quantize", quantized=True)
    def clip_before_quantizing(patch: Patch, node: Node) -> Sequence[Value] | NoMatch:
        """QUANTIZE wraps around from 2^31 steps on."""
        [x], quant = patch.operands(node), graph.value(node.outputs[0]).quant
        if not quant or x.quant or node.id in unchanged or not patch.producer(x, *_UNBOUNDED):
            return NoMatch("its operand is of an ordinary size")
        reach = float(quant.scale.max()) * 2**20
        return patch.redo(node, [patch.op("Clip", x, -reach, reach)])

    apply_rules(graph, [clamp_before_moving, clip_before_quantizing])
    tidy_transposes(graph)


def _moves_after_a_host(graph: Graph, x: Value) -> list[Node]:
    """The nodes that rules have put between `x` and a layer that takes a fused activation."""
    moves: list[Node] = []
    while (node := graph.producer(x.name)) and len(graph.consumers(x.name)) == 1:
        if x.name in graph.outputs:
            break
        if node.op in _HOSTS:
            return moves[::-1]
        before = graph.value(node.present_inputs[0]) if node.inputs else x
        is_move = OPS[node.op].rearranges or node.op == "Slice"
        if not is_move or not node.made_by or before.quant != x.quant:
            break
        moves.append(node)
        x = before
    return []
