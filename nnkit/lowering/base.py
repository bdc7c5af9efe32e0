"""All that the legalizer asks of a target. Users see only its subclass `Target`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from nnkit.errors import InputError
from nnkit.ir import Graph, Node
from nnkit.lowering.registry import Lowering, Lowerings
from nnkit.rewrite import Rule


class BaseTarget:
    channels_last: bool | None = None
    """The layout that it needs for convolutions and pools, or None if it takes both."""
    rules: Sequence[Rule] = ()
    """Tried at every node, before anything else."""
    lowerings = Lowerings()
    """Tried at a refused node before the shared decompositions."""
    fallbacks: Sequence[Lowering] = ()
    """Tried at a refused node after them."""

    def __repr__(self) -> str:
        return type(self).__name__

    def why_not(self, graph: Graph, node: Node) -> str | None:
        """The reason why the target cannot compute `node` as it is, or None if it can."""
        raise InputError(f"{self!r} must define why_not(self, graph, node)")

    def copied(self, graph: Graph) -> Collection[int]:
        """The nodes that it takes without a check, as a writer copies a source file's layers.

        Other targets still check them.
        """
        return ()

    def prepare(self, graph: Graph) -> Graph:
        """The first step, such as bringing quantization into the target's form."""
        return graph

    def finish(self, graph: Graph) -> None:
        """Tidy `graph` in place, once its nodes are lowered."""
