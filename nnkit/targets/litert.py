"""A runtime for TFLite files as a target: it takes a node if it takes the node's operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.tflite.originals import original_of
from nnkit.formats.tflite.writer.drafts import write_node
from nnkit.formats.tflite.writer.subgraph import SubgraphWriter
from nnkit.formats.tflite.writer.target import TfliteTarget
from nnkit.formats.tflite.writer.verbatim import unchanged_layers
from nnkit.ir import Graph, Node, SourceLayer, TensorType
from nnkit.lowering import NodePatch, Target, legalize, masks, with_causes
from nnkit.ops import refuse_nodes
from nnkit.passes import simplify
from nnkit.passes.cleanup import drop_dead_nodes, merge_regroupings, remove_identity
from nnkit.rewrite import Rule, apply_rules, edited_everywhere, with_input_shapes
from nnkit.targets import interface
from nnkit.targets.integers import in_floats_up_to, narrow_integers
from nnkit.targets.operators import Operator, operators_of, with_activation
from nnkit.targets.rewrites import REWRITES
from nnkit.targets.rewrites.loops import UNROLLING
from nnkit.targets.rewrites.signs import skip_change_of_sign
from nnkit.targets.samples import Samples, samples_of

Problems = list[tuple[Node, str]]


class LiteRTTarget(Target):
    channels_last = True
    rules: Sequence[Rule] = (narrow_integers, *UNROLLING)

    name: str
    check: Callable[[Operator], None]
    """Raises an UnsupportedError for an operator that the runtime does not take."""
    way_out = "To leave these layers to the CPU, save with cpu_fallback=True (--cpu-fallback)."
    hidden = masks.IN_FLOAT32
    exact_integers = 1 << 24
    """Its floats hold all integers up to this."""
    loads_every_signature = False
    _exempt: Collection[str] = ()

    def __init__(self) -> None:
        self.lowerings = REWRITES.only_if(self._helps)
        self.fallbacks = (in_floats_up_to(self.exact_integers),)

    def _helps(self, at: NodePatch) -> bool:
        """A rewrite that repeats the op is of no use if that is refused for the same reason."""
        part, reason = at.as_graph(), self.why_not(at.graph, at.node)
        repeated = [node for node in part.nodes if node.op == at.node.op]
        return not repeated or any(self.own_refusal(part, node) != reason for node in repeated)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, graph: Graph) -> Graph:
        return self.taken(graph, samples_of(graph))

    def taken(
        self, graph: Graph, samples: Samples | None = None, cpu_fallback: bool = False
    ) -> Graph:
        """`graph` as it is written for the runtime, which takes all of it."""
        result = self.lowered(graph, samples)
        if (problems := self.problems(result)) and cpu_fallback:
            # What is left to the CPU is best left as it is.
            lenient = copy(self)
            lenient._exempt = {node.layer_name for node, _ in problems}
            result = lenient.lowered(graph, samples)
        elif problems:
            problems = with_causes(problems, [result], self)
            refuse_nodes(graph, f"make {self} take", problems, self._advice(graph))
        return result

    def _advice(self, graph: Graph) -> str:
        """There is none if no TFLite file can hold the model."""
        return "" if SubgraphWriter(legalize(graph, TfliteTarget())).problems else self.way_out

    def lowered(self, graph: Graph, samples: Samples | None = None) -> Graph:
        """As far as rewriting gets. The runtime may still refuse some of it."""
        return self.legalized(self.simplified(self.with_interface(graph)))

    def with_interface(self, graph: Graph) -> Graph:
        return interface.with_int32_ends(interface.with_fixed_sizes(graph, self))

    def simplified(self, graph: Graph) -> Graph:
        return edited_everywhere(simplify(graph), lambda each: masks.tame_masks(each, self.hidden))

    def legalized(self, graph: Graph) -> Graph:
        """Merging comes last again, since what `finish` changes is lowered once more."""
        graph = edited_everywhere(graph, self._forget_refused_operators)
        return edited_everywhere(legalize(graph, TfliteTarget(), self), self.finish)

    def _forget_refused_operators(self, graph: Graph) -> None:
        """A source's operator that the runtime refuses is written anew from its nodes."""
        drafts = unchanged_layers(graph)
        refused = set()
        for operator in operators_of(graph, filter(None, drafts.values())):
            if self.refusal(operator):
                refused.add(operator.draft.original)
        for node in graph.nodes if refused else ():
            is_kept = node.op == "Opaque" or node.layer_name in self._exempt
            if original_of(node) in refused and not is_kept:
                *others, last = node.sources
                plain = SourceLayer(last.name, last.op, node=last.node, module=last.module)
                graph.put_node(replace(node, sources=(*others, plain)))

    def copied(self, graph: Graph) -> Collection[int]:
        exempt = (node.id for node in graph.nodes if node.layer_name in self._exempt)
        return {*unchanged_layers(graph), *exempt}

    def finish(self, graph: Graph) -> None:
        apply_rules(graph, [merge_regroupings, remove_identity, skip_change_of_sign])
        drop_dead_nodes(graph)

    def refusal(self, operator: Operator) -> str | None:
        try:
            self.check(operator)
        except UnsupportedError as error:
            return str(error)
        return None

    def operators(self, graph: Graph, node: Node) -> list[Operator]:
        """None, if TFLite has no operators for the node."""
        with suppress(UnsupportedError):
            return list(operators_of(graph, write_node(graph, node)))
        return []

    def why_not(self, graph: Graph, node: Node) -> str | None:
        reason = self.own_refusal(graph, node)
        if reason and (joined := with_activation(graph, node)):
            return reason if any(map(self.refusal, operators_of(graph, joined))) else None
        return reason

    def own_refusal(self, graph: Graph, node: Node) -> str | None:
        """Whatever the node's place in the graph."""
        try:
            operators = operators_of(graph, write_node(graph, node))
        except UnsupportedError as error:
            return str(error)
        return next(filter(None, map(self.refusal, operators)), None)

    def problems(self, graph: Graph, for_device: bool = True) -> Problems:
        """What the runtime does not take of the file for a graph that is lowered to TFLite."""
        writer = SubgraphWriter(graph, for_device)
        operators = list(operators_of(graph, writer.drafts, _declared_types(graph)))
        reasons = dict(self.refusals(operators, graph))
        problems, node = list(writer.problems), next(iter(graph.nodes), None)
        for index, operator in enumerate(operators):
            node = writer.nodes.get(operator.draft, node)
            if node and index in reasons:
                problems.append((node, reasons[index]))
                continue
            for callee in operator.options.values():
                problems += self.problems(callee, for_device) if isinstance(callee, Graph) else ()
        return problems

    def refusals(self, operators: Sequence[Operator], graph: Graph) -> Iterator[tuple[int, str]]:
        """By its place, each of a file's operators that the runtime does not take, with why."""
        for index, operator in enumerate(operators):
            if reason := self.refusal(operator):
                yield index, f"{operator.name}: {reason}"


def _declared_types(graph: Graph) -> dict[str, TensorType]:
    """A runtime plans for the sizes that the file declares, where a free dim is 1."""
    shapes = {
        x.name: tuple(1 if isinstance(dim, str) else dim for dim in x.shape)
        for x in graph.own_inputs
        if x.type.size is None
    }
    with suppress(InputError):
        return {x.name: x.type for x in with_input_shapes(graph, shapes).values} if shapes else {}
    return {}
