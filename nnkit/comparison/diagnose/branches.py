"""The branches that no input takes: comparing them directly, and saying which they are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from nnkit.comparison.align.layouts import Layout
from nnkit.comparison.align.pairs import Pair, Reading
from nnkit.comparison.graph_index import GraphIndex
from nnkit.comparison.regions import Region
from nnkit.data.feeds import seeded_feeds
from nnkit.errors import NNKitError
from nnkit.ir import Array, Graph, Node, nested_nodes, subgraphs_of
from nnkit.ops import Interpreter

IsWrong = Callable[[Reading], bool]
_BRANCHES = {True: "then_branch", False: "else_branch"}


class Branches:
    """Follows the first model's Ifs whose conditions depend on the inputs' elements."""

    def __init__(self, side: GraphIndex) -> None:
        self._side = side
        self._ifs = [node for node in side.graph.nodes if _is_live_if(side, node)]
        self.conditions = [node.present_inputs[0] for node in self._ifs]
        self._taken: set[tuple[str, bool]] = set()
        self._compared: set[int] = set()
        self._nested: dict[int, list[str]] = {}

    def note_taken(self, tensors: Mapping[str, Array]) -> None:
        self._taken.update((x, bool(tensors[x].item())) for x in self.conditions if x in tensors)

    def differences(self, pair: Pair, ours: Region, theirs: Region, is_wrong: IsWrong) -> list[str]:
        """Runs both regions with their conditions negated, on the inputs that they had."""
        controls = [[node for node in x.nodes if subgraphs_of(node)] for x in (ours, theirs)]
        if not len(controls[0]) == len(controls[1]) == 1:
            return []
        [[node], [twin]] = controls
        if node.id not in self._nested and (found := _nested(node, twin, is_wrong)) is not None:
            self._nested[node.id] = found
        findings = list(self._nested.get(node.id, ()))
        if not (_is_live_if(ours.side, node) and _is_live_if(theirs.side, twin)):
            return findings
        try:
            reading = Reading(pair, ours.run(negated=node), theirs.run(negated=twin))
        except NNKitError:  # a branch may suit only the inputs that take it
            return findings
        self._compared.add(node.id)
        if not reading.fits or is_wrong(reading):
            findings.append("the branch that this input does not take gives other numbers there")
        return findings

    def untaken(self) -> Iterator[str]:
        for node, condition in zip(self._ifs, self.conditions, strict=True):
            name = self._side.public_names[node.outputs[0]]
            for truth, branch in _BRANCHES.items():
                if (condition, truth) not in self._taken:
                    how = ", and was compared directly" if node.id in self._compared else ""
                    yield f"the {branch.replace('_', ' ')} of {name!r} was never taken{how}"
        for node in self._side.graph.nodes:
            if _inner_ifs(node) and node.id not in self._nested:
                name = self._side.public_names[node.outputs[0]]
                yield f"a branch inside {name!r} may never have been taken"


def _is_live_if(side: GraphIndex, node: Node) -> bool:
    return node.op == "If" and node.present_inputs[0] in side.live


def _inner_ifs(node: Node) -> list[Node]:
    return [x for graph in subgraphs_of(node) for x in nested_nodes(graph) if x.op == "If"]


def _nested(node: Node, twin: Node, is_wrong: IsWrong) -> list[str] | None:
    """For Ifs inside two nodes, what noise shows of each branch. None if one cannot be tried."""
    ours, theirs = _inner_ifs(node), _inner_ifs(twin)
    if len(ours) != len(theirs):
        return None
    findings = []
    for a, b in zip(ours, theirs, strict=True):
        for branch in _BRANCHES.values():
            if (agree := _agree(a.attrs[branch], b.attrs[branch], is_wrong)) is None:
                return None
            if not agree:
                findings.append(f"the {branch.replace('_', ' ')} of {a.layer_name!r} in it differs")
    return findings


def _agree(first: Graph, second: Graph, is_wrong: IsWrong) -> bool | None:
    types = [[graph.value(x).type.anonymous for x in graph.inputs] for graph in (first, second)]
    by_name = set(first.inputs) == set(second.inputs)
    if not (by_name or (types[0] == types[1] and len(set(types[0])) == len(types[0]))):
        return None
    try:
        feeds = seeded_feeds(first, 0)
        others = feeds if by_name else dict(zip(second.inputs, feeds.values(), strict=True))
        ours, theirs = Interpreter(first).run(feeds), Interpreter(second).run(others)
    except NNKitError:
        return None
    readings = [
        Reading(Pair(first.value(x), second.value(y), Layout()), ours[x], theirs[y])
        for x, y in zip(first.outputs, second.outputs, strict=False)
    ]
    if len(first.outputs) != len(second.outputs) or not all(x.fits for x in readings):
        return None
    return not any(map(is_wrong, readings))
