"""Constant folding.

constant ─┐
          ├─ op ─> y      becomes      constant y
constant ─┘
"""

from __future__ import annotations

from nnkit.errors import NNKitError
from nnkit.ir import Graph, Node, Value, frozen
from nnkit.ops import Kernel, op_of
from nnkit.passes.base import Pass
from nnkit.passes.quantization.qoperators import joins_gemm_scales
from nnkit.passes.shapes import fix_reshape_target, sharpen_types
from nnkit.rewrite import NoMatch, Patch, Rule, apply_rules, edited_everywhere, rule

MAX_GROWTH_BYTES = 16 << 20


@Pass
def fold_constants(graph: Graph, *, max_growth: int = MAX_GROWTH_BYTES) -> Graph:
    """Replace each op whose result is known without a run by that result, shapes included.

    An op stays if its result would be more than `max_growth` bytes larger than its operands,
    or if it turns stored weights into a wider type, which would undo their compression. The
    scales of a QGemm stay apart too.
    """
    rules = folding_rules(max_growth)
    return edited_everywhere(graph, lambda each: apply_rules(each, rules))


def folding_rules(max_growth: int = MAX_GROWTH_BYTES) -> list[Rule]:
    @rule(quantized=True)
    def fold_constants(patch: Patch, node: Node) -> list[Value] | NoMatch:
        return fold(patch, node, max_growth)

    return [sharpen_types, fold_constants, fix_reshape_target]


def fold(
    patch: Patch, node: Node, max_growth: float = MAX_GROWTH_BYTES, unpack_weights: bool = False
) -> list[Value] | NoMatch:
    graph = patch.graph
    operands, outputs = graph.inputs_of(node), graph.outputs_of(node)
    if all(value.known is not None for value in outputs):
        return [patch.constant(value.known) for value in outputs if value.known is not None]
    present = [value for value in operands if value]
    if not op_of(node).folds or any(value.data is None for value in present):
        return NoMatch("the result is not known before a run")
    if not (unpack_weights or op_of(node).moves_data) and _unpacks_weights(graph, node):
        return NoMatch("it dequantizes or widens weights")
    if not unpack_weights and joins_gemm_scales(graph, node):
        return NoMatch("an integer export needs these scales one by one")
    growth = sum(v.type.nbytes or 0 for v in outputs) - sum(v.type.nbytes or 0 for v in present)
    if growth > max_growth:
        return NoMatch(f"the result would be {growth} bytes larger than the operands")
    try:
        results = Kernel(graph, node)([value.data if value else None for value in operands])
    except NNKitError as error:  # in a branch that is never taken, that does no harm
        return NoMatch(str(error))
    return [
        patch.constant(frozen(result), quant=value.quant)
        for result, value in zip(results, outputs, strict=True)
    ]


def _unpacks_weights(graph: Graph, node: Node) -> bool:
    operands, outputs = [x for x in graph.inputs_of(node) if x], graph.outputs_of(node)
    if node.op == "Cast":
        widens = operands[0].dtype == "float16" and outputs[0].dtype.itemsize > 2
        return widens and not _is_setting(graph, outputs[0])
    if node.op == "DequantizeLinear":
        return True
    return any(value.quant for value in operands) and not all(value.quant for value in outputs)


def _is_setting(graph: Graph, x: Value) -> bool:
    """Whether an op takes it as scales, a threshold or the like, which are no weights."""
    return x.rank <= 1 and any(
        name == x.name and port in op_of(user).control_ports
        for user in graph.consumers(x.name)
        for port, name in enumerate(user.inputs)
    )
