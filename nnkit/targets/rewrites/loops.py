"""Unrolling loops whose number of rounds is known, as those of recurrent layers are."""

from __future__ import annotations

from nnkit.ir import Value
from nnkit.lowering import Lowering, NodePatch, lowering
from nnkit.lowering.decompositions.control import unroll_loop
from nnkit.ops.control.subgraphs import While
from nnkit.rewrite.nesting import inlined
from nnkit.settings import limits


@lowering("While")
def unroll_while(at: NodePatch, op: While, *operands: Value) -> list[Value] | None:
    """Inference follows a counter, so the condition is known in each round."""
    condition, body, states = op.condition, op.body, list(operands)
    for _ in range(limits.unrolled_nodes // max(len(body.nodes) + len(condition.nodes), 1)):
        [goes_on] = inlined(at, condition, states, as_layers=False)
        if goes_on.known is None:
            break
        if not goes_on.known.all():
            return states
        states = inlined(at, body, states, as_layers=False)
    return None


unroll_counted_loop = Lowering(unroll_loop, "Loop", on="plain")
UNROLLING = unroll_counted_loop, unroll_while
