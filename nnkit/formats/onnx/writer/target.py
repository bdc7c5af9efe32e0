"""Bringing a graph into the form that an opset demands and that its runtimes get right."""

from __future__ import annotations

from nnkit.formats import decompositions
from nnkit.formats.onnx.writer import arithmetic, products, resizing, shaping, windows
from nnkit.formats.onnx.writer.dtypes import widening_rules
from nnkit.ir import Graph
from nnkit.lowering.decompositions.fused_recurrent import loop_over_steps, spell_out_basic_lstm
from nnkit.lowering.dynamic_range import quantize_at_run_time
from nnkit.passes import quantized_to_qdq, to_nchw
from nnkit.rewrite import Rule, apply_rules, edited_everywhere

_ALWAYS = (
    arithmetic.cast_the_same_bits,
    arithmetic.rectify_integers,
    arithmetic.saturate_as_in_litert,
    arithmetic.spell_out_atan2,
    arithmetic.spell_out_rsqrt,
    arithmetic.spell_out_scaled_softmax,
    arithmetic.spell_out_squared_difference,
    decompositions.spell_out_expm1,
    decompositions.spell_out_log1p,
    resizing.resize_as_in_litert,
    resizing.interpolate_along_the_last_axes,
    resizing.list_every_axis,
    shaping.center_range_limit,
    shaping.reduce_a_new_axis,
    spell_out_basic_lstm,
    windows.spell_out_cropping,
    windows.spell_out_padding,
    windows.spell_out_unusual_lrn,
)
# Each with the first opset that has no need of it.
_UNTIL = {
    arithmetic.spell_out_hard_swish: 14,
    decompositions.spell_out_trilu: 14,
    shaping.reshape_without_allowzero: 14,
    shaping.slice_the_whole_shape: 15,
    decompositions.spell_out_layer_normalization: 17,
    shaping.list_unequal_parts: 18,
    shaping.pad_every_axis: 18,
    arithmetic.spell_out_gelu: 20,
    windows.leave_no_room_for_a_dropped_window: 22,
}


def legalized(graph: Graph, opset: int) -> Graph:
    """Nodes that no rule can help stay as they are, so that all can be refused together."""
    graph = _rewritten(graph, loop_over_steps)
    graph = _rewritten(
        to_nchw(graph), quantize_at_run_time, resizing.interpolate_with_litert_s_weights
    )
    graph = _rewritten(graph, products.multiply_by_rows, products.store_weights_unsigned)
    older = (rule for rule, first in _UNTIL.items() if opset < first)
    return _rewritten(quantized_to_qdq(graph), *_ALWAYS, *older, *widening_rules(opset))


def _rewritten(graph: Graph, *rules: Rule) -> Graph:
    return edited_everywhere(graph, lambda each: apply_rules(each, rules))
