"""Why a refused node could not be rewritten, in the words of the lowerings that gave up on it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from nnkit.ir import Graph, Node, subgraphs_of
from nnkit.lowering.base import BaseTarget
from nnkit.lowering.registry import Unmet, all_decompositions


def with_causes(
    problems: Sequence[tuple[Node, str]], graphs: Iterable[Graph], *targets: BaseTarget
) -> list[tuple[Node, str]]:
    """Adds to each reason what the lowerings lacked. `graphs` are the legalized ones."""
    if not problems:
        return []
    owners = {id(node): graph for graph in _nested(graphs) for node in graph.nodes}
    explained = []
    for node, reason in problems:
        graph = owners.get(id(node))
        causes = [x for x in _causes(graph, node, targets) if x not in reason] if graph else []
        because = f"; it cannot be rewritten because {' and '.join(causes)}" if causes else ""
        explained.append((node, reason + because))
    return explained


def _nested(graphs: Iterable[Graph]) -> Iterator[Graph]:
    """Copies, since trying a lowering may use up names of dims."""
    for graph in graphs:
        yield graph.copy()
        yield from _nested(inner for node in graph.nodes for inner in subgraphs_of(node))


def _causes(graph: Graph, node: Node, targets: Sequence[BaseTarget]) -> Iterable[str]:
    tables = (*(target.lowerings for target in targets), all_decompositions())
    results = (each.propose(graph, node) for table in tables for each in table[node.op])
    return dict.fromkeys(result.reason for result in results if isinstance(result, Unmet))
