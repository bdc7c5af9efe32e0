"""What a file format, a runtime or a device accepts."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnkit.ir import Graph, Node
from nnkit.lowering.registry import Lowering, Lowerings
from nnkit.rewrite import Rule


class Target:
    """The nodes that a runtime or a device can compute. A subclass defines `why_not`.

        class Board(nnkit.Target):
            channels_last = True

            def why_not(self, graph, node):
                return "it has no kernel" if node.op == "Einsum" else None

    `Model.check` lists what it does not take. `Model.lower` and `Model.save` rewrite that.
    """

    channels_last: bool | None = None
    """The layout that it needs for convolutions and pools, or None if it takes both."""
    rules: Sequence[Rule] = ()
    """Its own rules. They are tried at every node, before any decomposition."""

    def why_not(self, graph: Graph, node: Node) -> str | None:
        """The reason why the target cannot compute `node` as it is, or None if it can."""
        raise NotImplementedError


class BuiltinTarget(Target):
    """One of nnkit's own, which also has lowerings, and steps before and after the legalizer's."""

    lowerings = Lowerings()
    """Tried at a refused node before the shared decompositions."""
    fallbacks: Sequence[Lowering] = ()
    """Tried at a refused node after them."""

    def copied(self, graph: Graph) -> Collection[int]:
        """The nodes that it uses as they are, unasked, as a writer copies a source file's layers.

        Other targets still check them.
        """
        return ()

    def prepare(self, graph: Graph) -> Graph:
        """The first step, such as bringing quantization into the target's form."""
        return graph

    def finish(self, graph: Graph) -> None:
        """Tidy `graph` in place, once its nodes are lowered."""
