"""XNNPACK, LiteRT's GPU accelerator and TFLite Micro."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnkit.errors import InputError
from nnkit.ir import Graph, Node
from nnkit.lowering import Lowering, Target, masks
from nnkit.lowering.target import checked_target
from nnkit.ops import refuse_nodes
from nnkit.targets import float16, interface
from nnkit.targets.constraints import gpu, micro, xnnpack
from nnkit.targets.integers import narrow_integers
from nnkit.targets.litert import LiteRTTarget
from nnkit.targets.operators import Operator
from nnkit.targets.ordering import least_memory
from nnkit.targets.rewrites.loops import UNROLLING, unroll_counted_loop
from nnkit.targets.rewrites.movement import split_as_slices
from nnkit.targets.rewrites.separation import separated
from nnkit.targets.rewrites.signs import with_signed_integers
from nnkit.targets.samples import Samples

_MAX_SEPARATIONS = 3
_LOOKUPS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "CAST", "SELECT", "SELECT_V2", "ONE_HOT")


class Xnnpack(LiteRTTarget):
    """It has no integers, so LiteRT computes lookups and masks before XNNPACK's one partition."""

    name = "litert:xnnpack"
    check = staticmethod(xnnpack.check)
    rules = UNROLLING

    def lowered(self, graph: Graph, samples: Samples | None = None) -> Graph:
        """Free dims stay, unless XNNPACK would then lack an operator."""
        result = self.legalized(self.simplified(graph))
        is_fixed = all(x.type.size is not None for x in graph.own_inputs)
        if is_fixed or self._exempt or not self.problems(result):
            return result
        return self.legalized(self.simplified(interface.with_fixed_sizes(graph, self)))

    def finish(self, graph: Graph) -> None:
        """The file's first operator decides whether LiteRT or XNNPACK begins."""
        super().finish(graph)
        for node in graph.nodes:
            if self.own_refusal(graph, node) and self._comes_first(graph, node):
                graph.put_node(replace(node, position=-1))

    def why_not(self, graph: Graph, node: Node) -> str | None:
        reason = super().why_not(graph, node)
        return None if reason and self._comes_first(graph, node) else reason

    def _comes_first(self, graph: Graph, last: Node) -> bool:
        if any(name in graph.outputs for name in last.outputs):
            return False
        pending, seen = [last], {last.id}
        while pending:
            node = pending.pop()
            operators = self.operators(graph, node)
            if not (operators and all(_is_lookup(x) and self.refusal(x) for x in operators)):
                return False
            feeders = {x.id: x for x in map(graph.producer, node.present_inputs) if x}
            pending += [x for key, x in feeders.items() if key not in seen]
            seen.update(feeders)
        return True

    def refusals(self, operators: Sequence[Operator], graph: Graph) -> Iterator[tuple[int, str]]:
        reasons = dict(super().refusals(operators, graph))
        places = {operator.draft: index for index, operator in enumerate(operators)}
        for operator, reason in xnnpack.check_file(operators, graph.own_inputs, graph.own_outputs):
            yield places[operator.draft], f"{operator.name}: {reason}"
        late: set[object] = set()
        is_begun = 0 not in reasons
        for index, operator in enumerate(operators):
            is_late = not late.isdisjoint(operator.draft.inputs)
            is_output = any(y.name in graph.outputs for y in operator.outputs)
            if index in reasons and (is_begun or is_late or is_output or not _is_lookup(operator)):
                yield index, reasons[index]
            elif index not in reasons and not all(
                map(operator.is_constant, range(len(operator.inputs)))
            ):
                is_late = True
            late.update(operator.draft.outputs if is_late else ())


def _is_lookup(operator: Operator) -> bool:
    """Whether it computes with integers and conditions, or finds floats by them."""
    return operator.name in _LOOKUPS or all(y.type.real.dtype.kind != "f" for y in operator.outputs)


class GpuInFloat32(LiteRTTarget):
    name = "litert:gpu-float32"
    check = staticmethod(gpu.check)
    # It merges a SPLIT wrongly with some operators that follow, and a SLICE with none.
    rules = (*LiteRTTarget.rules, Lowering(split_as_slices, "Split"))

    def refusals(self, operators: Sequence[Operator], graph: Graph) -> Iterator[tuple[int, str]]:
        for index, reason in gpu.check_file(operators, graph.own_inputs, graph.own_outputs):
            yield index, f"{operators[index].name}: {reason}"

    def legalized(self, graph: Graph) -> Graph:
        """Some operators go wrong only among their neighbours, and are then kept apart."""
        graph = super().legalized(graph)
        for _ in range(_MAX_SEPARATIONS):
            if not (problems := self.problems(graph)):
                break
            nodes = [node for node, _ in problems if node.layer_name not in self._exempt]
            apart = super().legalized(separated(graph, nodes))
            if len(self.problems(apart)) >= len(problems):
                break
            graph = apart
        return graph


class Gpu(GpuInFloat32):
    name = "litert:gpu"
    hidden = masks.IN_FLOAT16
    exact_integers = 1 << 11

    def lowered(self, graph: Graph, samples: Samples | None = None) -> Graph:
        graph = self.simplified(self.with_interface(graph))
        if samples and float16.has_norms(graph):
            float16.scale_norms(graph := graph.copy(), float16.peaks(graph, samples(graph)))
        return self.legalized(graph)

    def taken(
        self, graph: Graph, samples: Samples | None = None, cpu_fallback: bool = False
    ) -> Graph:
        result = super().taken(graph, samples, cpu_fallback)
        largest = float16.peaks(result, samples(result)) if samples else {}
        refuse_nodes(
            graph, f"make {self} take", float16.overflows(result, largest), float16.WAY_OUT
        )
        return result


class Micro(LiteRTTarget):
    name = "litert:micro"
    check = staticmethod(micro.check)
    rules = (narrow_integers, with_signed_integers, unroll_counted_loop)
    way_out = "passes.cut keeps the layers before or after these."
    loads_every_signature = True

    def lowered(self, graph: Graph, samples: Samples | None = None) -> Graph:
        return least_memory(super().lowered(graph))

    def taken(
        self, graph: Graph, samples: Samples | None = None, cpu_fallback: bool = False
    ) -> Graph:
        if cpu_fallback:
            raise InputError(f"{self} has no other kernels to fall back to")
        return super().taken(graph, samples)


TARGETS = {target.name: target for target in (Xnnpack(), Gpu(), GpuInFloat32(), Micro())}


def resolved(target: object) -> Target:
    """A built-in target by its name, or a user's own."""
    if not isinstance(target, str):
        return checked_target(target)
    if target not in TARGETS:
        listed = ", ".join(TARGETS)
        raise InputError(
            f"there is no target {target!r}; name one of {listed}, or give an nnkit.Target"
        )
    return TARGETS[target]
