"""A user's own runtime or device, as the nodes that it takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnkit.errors import InputError
from nnkit.ir import Graph
from nnkit.lowering.base import BaseTarget
from nnkit.lowering.causes import with_causes
from nnkit.lowering.dtypes import between_quantizers
from nnkit.lowering.legalizer import legalize, refusals
from nnkit.lowering.registry import Lowering
from nnkit.ops.opaque import refuse_nodes
from nnkit.rewrite import Rule

if TYPE_CHECKING:
    import pandas as pd


class Target(BaseTarget):
    """The nodes that a runtime or a device can compute. A subclass defines `why_not`.

        class Board(nnkit.Target):
            channels_last = True

            def why_not(self, graph, node):
                return "it has no kernel" if node.op == "Einsum" else None

    `model.check(Board())` lists what it does not take. `model.apply(Board())` and
    `model.save(path, target=Board())` rewrite that, or refuse.

    `channels_last` is the layout that it needs, if any. `rules` are its own, and are tried at every
    node before any decomposition.
    """

    fallbacks: Sequence[Lowering] = (Lowering(between_quantizers),)

    def __call__(self, graph: Graph) -> Graph:
        """As a pass, it gives a graph of which it takes every node."""
        result = legalize(graph, checked_target(self))
        problems = with_causes(list(refusals(result, self)), [result], self)
        refuse_nodes(graph, f"make {self!r} take", problems)
        return result


def checked_target(target: object) -> Target:
    if isinstance(target, type) and issubclass(target, Target):
        raise InputError(f"a target must be an instance: write {target.__name__}()")
    if not isinstance(target, Target):
        raise InputError(f"a target must be an instance of nnkit.Target, not {target!r}")
    if not (isinstance(target.rules, Sequence) and all(isinstance(x, Rule) for x in target.rules)):
        raise InputError(f"the rules of {target!r} must be a list of functions under @nnkit.rule")
    return target


def refusal_table(graph: Graph, target: Target) -> pd.DataFrame:
    """A row for each layer and reason. `can_lower` says whether rewriting overcomes it."""
    import pandas as pd  # slow to load

    stuck = {node.layer_name for node, _ in refusals(legalize(graph, target), target)}
    rows = dict.fromkeys(
        (node.layer_name, node.op, reason, node.layer_name not in stuck)
        for node, reason in refusals(graph, target)
    )
    return pd.DataFrame(list(rows), columns=["layer", "op", "reason", "can_lower"])
