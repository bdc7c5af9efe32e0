"""Local rewrites, and the worklist that applies them until none matches."""

from __future__ import annotations

import functools
import math
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from nnkit.errors import GraphError
from nnkit.ir import Graph, Node, Value, nested_nodes, subgraphs_of
from nnkit.ops import OPS
from nnkit.ops.base import require
from nnkit.rewrite.matching.patterns import Match, Pattern, Search
from nnkit.rewrite.nesting import edited_everywhere
from nnkit.rewrite.patch import Patch

# Rules that terminate rewrite a node a few times at most.
MAX_REWRITES_PER_NODE = 50

_MATCHES = "it matches"


@dataclass(frozen=True)
class NoMatch:
    """What a rule returns where it does not apply."""

    reason: str


_NOTHING = NoMatch("the rule returned nothing")
Result = Value | Sequence[Value] | NoMatch | None
Rewrite = Callable[[Patch, Node], Result]


class HasGraph(Protocol):
    @property
    def graph(self) -> Graph: ...


class Rule:
    """A rewrite at nodes of certain ops. Called with a graph, it is a pass."""

    patch_type: type[Patch] = Patch

    def __init__(self, rewrite: Rewrite, roots: Sequence[str], quantized: bool) -> None:
        for root in roots:
            require(isinstance(root, str), 'name the ops of a rule, as in @rule("Relu"), or none')
            require(root in OPS, f"there is no op named {root!r}")
        functools.update_wrapper(self, rewrite)
        self.name: str = rewrite.__name__
        self.roots = tuple(roots)
        self.rewrite = rewrite
        self._quantized = quantized

    def __repr__(self) -> str:
        return f"<rule {self.name} at {', '.join(self.roots) or 'every op'}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        return global_name(self) or (Rule, (self.rewrite, self.roots, self._quantized))

    def __call__(self, graph: Graph) -> Graph:
        require(isinstance(graph, Graph), f"a rule takes a graph: write model.apply({self.name})")
        return edited_everywhere(graph, lambda each: apply_rules(each, [self]))

    def why(self, model: HasGraph) -> dict[str, str]:
        """For each node of the rule's ops, by its output's name: "it matches", or why not."""
        return explain(model.graph, [self])

    def propose(self, graph: Graph, node: Node) -> Patch | NoMatch:
        """The uncommitted patch for `node`, or the reason why there is none."""
        if self.roots and node.op not in self.roots:
            return NoMatch(f"the op is {node.op}")
        if not self._quantized and graph.is_quantized(node):
            return NoMatch("the node is quantized")
        patch = self.patch_type(graph, node, self.name)
        result = self.rewrite(patch, node)
        if result is None or isinstance(result, NoMatch):
            return result or _NOTHING
        values = [result] if isinstance(result, Value) else result
        is_listed = isinstance(values, Sequence) and all(isinstance(v, Value) for v in values)
        if not is_listed or len(values) != len(node.outputs):
            raise GraphError(
                f"the rule {self.name} must return a value for each output of {node.describe()}, "
                "or a NoMatch; patch.constant makes a value of an array"
            )
        for old, new in zip(graph.outputs_of(node), values, strict=True):
            if node.op == "Identity" and old.name in graph.outputs and new.name in node.inputs:
                return NoMatch("an output needs a node to have a name of its own")
            patch.replace(old, new)
        return NoMatch("the rule changed nothing") if patch.is_empty else patch


class PatternRule(Rule):
    """A rule that tries its function on each way in which a pattern matches, until one succeeds."""

    def __init__(self, function: Callable[..., Result], pattern: Pattern, quantized: bool) -> None:
        super().__init__(function, pattern.roots, quantized)
        self._function, self._pattern = function, pattern
        self.rewrite = self._rewrite

    def __reduce__(self) -> str | tuple[object, ...]:
        return global_name(self) or (PatternRule, (self._function, self._pattern, self._quantized))

    def _rewrite(self, patch: Patch, node: Node) -> Result:
        search = Search(patch.graph, node, self._quantized)
        for value in patch.graph.outputs_of(node)[:1]:
            for match in filter(search.is_closed, self._pattern.matches(search, value, Match())):
                result = self._function(patch, node, **match.bound)
                if result is not None and not isinstance(result, NoMatch):
                    return result
                search.fail(math.inf, (result or _NOTHING).reason)
        return NoMatch(search.reason)


def global_name(decorated: Any) -> str | None:
    """Its name in its module. pickle cannot find the function that a decorator has replaced."""
    name: str = decorated.__qualname__
    return name if getattr(sys.modules.get(decorated.__module__), name, None) is decorated else None


def explain(graph: Graph, rules: Sequence[Rule]) -> dict[str, str]:
    """What `rules` make of each node at which one of them is tried, in subgraphs too."""
    graph, verdicts = graph.copy(), {}  # a proposal may use up names of dims
    for node in graph.nodes:
        tried = [each for each in rules if node.op in each.roots or not each.roots]
        if tried and node.outputs:
            reasons = dict.fromkeys(_verdict(each, graph, node) for each in tried)
            verdicts[node.outputs[0]] = _MATCHES if _MATCHES in reasons else "; ".join(reasons)
        for inner in subgraphs_of(node):
            verdicts |= {f"{inner.name}/{k}": v for k, v in explain(inner, rules).items()}
    return verdicts


def _verdict(rule: Rule, graph: Graph, node: Node) -> str:
    try:
        found = rule.propose(graph, node)
    except GraphError as error:
        return f"its patch is refused: {error}"
    return found.reason if isinstance(found, NoMatch) else _MATCHES


def rule(*roots: str | Pattern, quantized: bool = False) -> Callable[[Callable[..., Result]], Rule]:
    """Turn `rewrite(patch, node)`, which returns the node's new outputs, into a rule.

    It is tried at the ops named in `roots`, or at all. It skips quantized nodes unless
    `quantized` is true. `Patch` has an example. Given a pattern from `nnkit.patterns` instead, it
    is tried at the last node of each match, and gets what the pattern names as keywords.
    """
    if len(roots) == 1 and isinstance(pattern := roots[0], Pattern):
        return lambda rewrite: PatternRule(rewrite, pattern, quantized)
    return lambda rewrite: Rule(rewrite, cast("Sequence[str]", roots), quantized)


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> None:
    """Rewrite `graph` in place until no rule matches."""
    by_root = functools.cache(lambda op: [r for r in rules if op in r.roots or not r.roots])
    pending = deque(node.id for node in graph.nodes)
    queued = set(pending)
    budget = MAX_REWRITES_PER_NODE * sum(1 for _ in nested_nodes(graph))
    start = len(graph.log)
    while pending:
        key = pending.popleft()
        queued.discard(key)
        if key not in graph:
            continue
        node = graph.node(key)
        for candidate in by_root(node.op):
            if isinstance(patch := candidate.propose(graph, node), Patch):
                revisit = [other.id for other in patch.commit() if other.id not in queued]
                pending += revisit
                queued.update(revisit)
                break
        if len(graph.log) - start > budget:
            [(edit, _)] = Counter(graph.log[start:]).most_common(1)
            raise GraphError(
                f"the rule {edit.rule} never stops at layer {edit.layer!r}: "
                "it matches its own result, or another rule undoes it"
            )
