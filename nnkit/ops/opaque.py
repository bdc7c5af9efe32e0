"""Layers that nnkit can show but not compute."""

from __future__ import annotations

from collections.abc import Sequence

from nnkit.errors import UnsupportedError
from nnkit.ir import Graph, Ints, Node, TensorType, Value, nested_nodes
from nnkit.ops.base import Op, op

RANDOM_LAYERS = ("Random", "RANDOM", "Bernoulli", "Multinomial", "MULTINOMIAL", "Dropout")
"""How the formats' names for layers that draw random numbers begin."""


@op
class Opaque(Op):
    family = "opaque"
    kinds = ""
    in_onnx = False
    folds = False

    types: tuple[TensorType, ...]
    """The outputs as the file declares them."""
    reason: str = ""
    """Why a known op could not be read; empty for an unknown op."""
    original: object = None
    """What a reader keeps of it for its own format's writer."""
    guessed: Ints = ()
    """The outputs whose dtype or rank the file does not give."""

    def infer(self, *operands: Value) -> Sequence[TensorType]:
        return self.types


def refuse_opaque(graph: Graph, action: str) -> None:
    """Refuse to `action` a graph with opaque nodes, and list them all; or one without weights."""
    refuse_nodes(
        graph,
        action,
        [(node, node.attrs["reason"]) for node in nested_nodes(graph) if node.op == "Opaque"],
    )
    if graph.missing_weights:
        raise UnsupportedError(f"cannot {action} {graph.name}: {graph.missing_weights}")


def refuse_nodes(
    graph: Graph, action: str, problems: Sequence[tuple[Node, str]], advice: str = ""
) -> None:
    """Raise one error for all `problems`, if there are any: a line for each op and reason."""
    layers: dict[str, dict[str, str]] = {}
    for node, reason in problems:
        label = node.sources[-1].op if node.sources else node.op
        cited = node.source.cite(_shortened(node.layer_name))
        layers.setdefault(f"{label} ({reason})" if reason else label, {})[node.layer_name] = cited
    lines = [
        f"  {label}: {', '.join(list(names.values())[:3])}"
        + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        for label, names in layers.items()
    ]
    if lines:
        heading = f"cannot {action} {graph.name}: these ops are not supported"
        raise UnsupportedError("\n".join([heading, *lines, advice]).rstrip())


def _shortened(name: str) -> str:
    """Converters join the names of all that they fuse, to hundreds of characters."""
    if len(name) <= 80:
        return name
    # The names after the first are other layers', and the steps of a path may all matter.
    own, joined, _ = name.partition(";")
    return f"{own}{joined and ';...'}" if len(own) <= 160 else f"{own[:80]}...{own[-77:]}"
