"""All the passes that keep a model's results and interface, until none changes anything."""

from __future__ import annotations

from collections.abc import Callable

from nnkit.ir import Graph
from nnkit.passes.base import Pass
from nnkit.passes.branches import inline_ifs
from nnkit.passes.cancelling import cancel_in_place
from nnkit.passes.cleanup import drop_dead_nodes, drop_duplicates, remove_identities
from nnkit.passes.folding import MAX_GROWTH_BYTES, folding_rules
from nnkit.passes.padding import fuse_pads
from nnkit.passes.rearrangements import merge_rearrangements, rearrange_before_splitting
from nnkit.passes.recognition import recognize_ops
from nnkit.passes.scales import fold_scales
from nnkit.passes.shape_code import keep_leading_axes, share_shape_code
from nnkit.passes.shapes import tighten_slice
from nnkit.passes.strided import rearrange_instead_of_gathering
from nnkit.rewrite import apply_rules
from nnkit.rewrite.guesses import edited_where_typed

# Each round leaves a right graph, so stopping early could only leave it larger.
_MAX_ROUNDS = 20
_RESHAPING = (
    tighten_slice,
    rearrange_instead_of_gathering,
    merge_rearrangements,
    rearrange_before_splitting,
)


@Pass
def simplify(graph: Graph, *, max_growth: int = MAX_GROWTH_BYTES) -> Graph:
    """Run every pass that keeps the results and the interface, until nothing changes.

    These are remove_dead_nodes, fold_constants, inline_ifs, remove_identities, merge_duplicates,
    cancel_transposes, recognize_ops, fold_scales and fuse_pads.
    """
    tidying = [
        *folding_rules(max_growth),
        *inline_ifs.rules,
        keep_leading_axes,
        *remove_identities.rules,
    ]

    def simplify_in_place(graph: Graph) -> None:
        steps: list[Callable[[Graph], None]] = [
            drop_dead_nodes,
            lambda graph: apply_rules(graph, tidying),
            share_shape_code,
            drop_duplicates,
            # Before the folds, which would take the last factor of a pattern away.
            lambda graph: apply_rules(graph, recognize_ops.rules),
            lambda graph: apply_rules(graph, _RESHAPING),
            cancel_in_place,
            lambda graph: apply_rules(graph, [*fold_scales.rules, *fuse_pads.rules]),
        ]
        idle = 0
        for step in steps * _MAX_ROUNDS:
            edits = len(graph.log)
            step(graph)
            idle = idle + 1 if len(graph.log) == edits else 0
            if idle == len(steps):
                return

    return edited_where_typed(graph, simplify_in_place)
