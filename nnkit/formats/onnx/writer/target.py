"""An ONNX opset as a target: it takes what the opset has and onnxruntime computes rightly."""

from __future__ import annotations

from nnkit.formats.onnx.writer import attention, dtypes, products, resizing, shaping, windows
from nnkit.formats.onnx.writer.nodes import onnx_node, schema_mismatch
from nnkit.formats.onnx.writer.opsets import Obstacle
from nnkit.formats.onnx.writer.scope import LOWERINGS
from nnkit.formats.onnx.writer.unsigned import with_unsigned_activations
from nnkit.ir import Graph, Node
from nnkit.lowering import BaseTarget, Lowering
from nnkit.lowering.decompositions.fused_recurrent import FUSED_RECURRENT, fused_recurrent_as_loop
from nnkit.lowering.legalizer import rewrite_node
from nnkit.lowering.tables import gather_before_dequantizing
from nnkit.ops import OPS
from nnkit.ops.control.subgraphs import Control
from nnkit.passes import quantized_to_qdq, to_nchw
from nnkit.passes.cancelling import AFTER_LOWERING
from nnkit.rewrite import apply_rules, edited_everywhere

_ALWAYS = (
    dtypes.saturate_explicitly,
    resizing.resize_in_onnx_arithmetic,
    resizing.interpolate_along_the_last_axes,
    resizing.list_every_axis,
    shaping.reduce_a_new_axis,
    windows.explicit_cropping,
    windows.explicit_padding,
)
# Each with the first opset that has no need of it.
_UNTIL = {shaping.list_unequal_parts: 18, windows.avoid_dropped_ceil_window: 22}
# Steps toward quantized nodes that Q/DQ ops can express.
_QUANTIZED = (
    Lowering(fused_recurrent_as_loop, *FUSED_RECURRENT),
    resizing.resize_with_fixed_point_weights,
    Lowering(gather_before_dequantizing, "Gather"),
    products.quantize_at_run_time,
    products.multiply_by_rows,
    products.store_weights_unsigned,
)


class OnnxTarget(BaseTarget):
    channels_last = False
    lowerings = LOWERINGS

    def __init__(self, opset: int) -> None:
        self._opset = opset
        older = (rule for rule, first in _UNTIL.items() if opset < first)
        self.rules = (*_ALWAYS, *older, dtypes.index_widening(opset))

    def why_not(self, graph: Graph, node: Node) -> str | None:
        if issubclass(OPS[node.op], Control) or node.op in ("Opaque", "Refuse"):
            return None  # their writers check them
        try:
            draft = onnx_node(graph, node, self._opset)
        except Obstacle as obstacle:
            return str(obstacle)
        return (
            schema_mismatch(draft, self._opset)
            or dtypes.missing_kernel(graph, node)
            or attention.wrong_attention(graph, node, self._opset)
        )

    def prepare(self, graph: Graph) -> Graph:
        graph = edited_everywhere(to_nchw(graph), lambda each: apply_rules(each, _QUANTIZED))
        # Other models keep the integers of their source file.
        is_ours = graph.is_calibrated and any(x.quant for x in graph.values)
        graph = quantized_to_qdq(graph)
        graph = with_unsigned_activations(graph) if is_ours else graph
        if self._opset < attention.SINCE:
            return graph
        graph = graph.copy()
        # Once only, since the types cannot always show that it has been done.
        for rule in (attention.complete_mask, attention.angles_for_each_sample):
            for key in [node.id for node in graph.nodes if node.op in rule.roots]:
                rewrite_node(rule, graph, graph.node(key))
        return graph

    def finish(self, graph: Graph) -> None:
        apply_rules(graph, AFTER_LOWERING)
