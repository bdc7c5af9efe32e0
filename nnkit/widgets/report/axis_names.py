"""What to call the axes of a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from nnkit.ir import Graph, tensor_names
from nnkit.ops.axis_roles import Roles, axis_roles


class Axes(NamedTuple):
    names: Roles
    spatial: tuple[int, ...] = ()

    @classmethod
    def of(cls, roles: Roles | None, rank: int) -> Axes:
        """An empty role is not known."""
        roles = roles if roles and len(roles) == rank else ("",) * rank
        spatial = (i for i, x in enumerate(roles) if x not in ("", "batch", "channel", "head"))
        return cls(tuple(x or f"axis {i}" for i, x in enumerate(roles)), tuple(spatial))


def roles_by_name(graph: Graph) -> dict[str, Roles]:
    """By the tensors' public names. Spatial ops decide first, then matrix products."""
    public = tensor_names(graph)
    roles = axis_roles(graph, dict(_of_products(graph)))
    return {public[name]: found for name, found in roles.items()}


def _of_products(graph: Graph) -> Iterator[tuple[str, Roles]]:
    """Weights give channels. A product of two computed tensors with four axes is attention."""
    for node in graph.nodes:
        if node.op in ("MatMul", "Gemm", "Attention"):
            left, right = map(graph.value, node.present_inputs[:2])
            output = graph.value(node.outputs[0])
            if right.data is not None and output.rank > 1:
                yield output.name, (*[""] * (output.rank - 1), "channel")
            elif left.data is None and left.rank == right.rank == output.rank == 4:
                yield from ((x.name, ("batch", "head", "", "")) for x in (left, right, output))
