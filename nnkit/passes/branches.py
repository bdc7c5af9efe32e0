"""Inlining an If whose condition is known.

true, x ─ If(then: Relu, else: Neg) ─> y      becomes      x ─ Relu ─> y
"""

from __future__ import annotations

from nnkit.errors import GraphError
from nnkit.ir import Graph, Node, Value
from nnkit.passes.base import RulePass
from nnkit.rewrite import NoMatch, Patch, rule
from nnkit.rewrite.nesting import inlined


@rule("If", quantized=True)
def inline_if(patch: Patch, node: Node) -> list[Value] | NoMatch:
    condition, *arguments = patch.operands(node)
    if condition.known is None or condition.known.size != 1:
        return NoMatch("its condition is not known before a run")
    branch: Graph = node.attrs["then_branch" if condition.known.item() else "else_branch"]
    inside = map(branch.value, (*branch.inputs, *branch.outputs))
    outside = (*arguments, *patch.graph.outputs_of(node))
    if any(a.quant != b.quant for a, b in zip(inside, outside, strict=True)):
        return NoMatch("its branch reads the integers under other parameters")
    try:
        return inlined(patch, branch, arguments, as_layers=True)
    except GraphError as error:
        return NoMatch(f"its branch does not fit: {error}")


inline_ifs = RulePass(
    "inline_ifs", [inline_if], "Replace an If whose condition is known by the branch that it takes."
)
