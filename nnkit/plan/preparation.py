"""Bringing a graph into the form that kernels want: fixed shapes, channels last, all folded,
and ops without a kernel decomposed."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.ir import Graph, Node, Origin, Shape, Value, layers_of
from nnkit.lowering import BaseTarget, Lowering, legalize, refusals
from nnkit.lowering.decompositions.control import inline_composite
from nnkit.passes import to_nhwc
from nnkit.passes.cleanup import remove_identities
from nnkit.passes.folding import fold
from nnkit.passes.padding import fuse_pad
from nnkit.passes.rearrangements import merge_rearrangements, rearrange_before_splitting
from nnkit.passes.recognition import recognize_ops
from nnkit.passes.strided import rearrange_instead_of_gathering
from nnkit.plan.data import Tiling
from nnkit.plan.fusion import only_renames
from nnkit.plan.kernels import Job, generate, sizes, suits_device
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule, with_input_shapes

# A decomposition's tensors may have so many bytes, or be so many times its largest operand.
_SMALL_BYTES, _MAX_GROWTH = 1 << 24, 32

_RECOGNIZING = (*recognize_ops.rules, fuse_pad)
_RESHAPING = (rearrange_instead_of_gathering, merge_rearrangements, rearrange_before_splitting)


def prepared(graph: Graph, shapes: Mapping[str, Shape], keep: Collection[str]) -> Graph:
    """The graph to compute, with origins that name the layer outputs of `graph` itself."""
    named = {value.name for layer in layers_of(graph) for value in layer.outputs}.union(keep)
    graph = with_input_shapes(graph, shapes)
    for value in graph.values:
        origins = (Origin(value.name),) if value.name in named else ()
        graph.put_value(replace(value, origins=origins))
    outputs = graph.outputs
    result = _simplified(graph.copy())
    if lost := set(keep) - {origin.tensor for value in result.values for origin in value.origins}:
        graph.outputs = tuple(dict.fromkeys((*outputs, *sorted(lost))))
        return _simplified(graph)
    return result


def _simplified(graph: Graph) -> Graph:
    apply_rules(graph, [fold_for_device, skip_empty_past, Lowering(inline_composite, "Composite")])
    # Few large ops take fewer launches than their parts, and attention's scores are never stored.
    for rules in [remove_identities.rules, _RECOGNIZING, _RESHAPING]:
        apply_rules(graph, rules)
    return to_nhwc(graph)


@rule(quantized=True)
def fold_for_device(patch: Patch, node: Node) -> list[Value] | NoMatch:
    return fold(patch, node, max_growth=1 << 30, unpack_weights=True)


@rule("Attention", "Concat")
def skip_empty_past(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """A decoder's first run has empty caches. They have no buffers, but constants need none."""
    operands = patch.graph.inputs_of(node)
    empty = [x for x in operands if x and x.data is None and x.type.size == 0]
    if not empty:
        return NoMatch("it has no empty operand")
    constants = {x: patch.constant(np.empty(sizes(x), x.dtype)) for x in empty}
    return patch.redo(node, [x and constants.get(x, x) for x in operands])


def decomposed(graph: Graph, nodes: Iterable[Node], tiling: Tiling) -> Graph:
    """`graph` with kernels for as many of `nodes` as possible, or itself if nothing helps.

    A layer stays as it is unless all its parts get kernels, so that it is one host step at most.
    """
    wanted = {node.id: node.sources for node in nodes if suits_device(graph, node)}
    ports = (x for key in wanted for x in graph.node(key).present_inputs + graph.node(key).outputs)
    largest = max((graph.value(name).type.nbytes or 0 for name in ports), default=0)
    while wanted:
        target = _KernelTarget(tiling, {node.id for node in graph.nodes} - wanted.keys(), largest)
        result = legalize(graph, target)
        failed = {node.sources for node, _ in refusals(result, target)}
        if not failed:
            return result
        left = {key: sources for key, sources in wanted.items() if sources not in failed}
        wanted = left if len(left) < len(wanted) else {}
    return graph


class _KernelTarget(BaseTarget):
    channels_last = True
    rules = (fold_for_device,)

    def __init__(self, tiling: Tiling, settled: Collection[int], largest: int) -> None:
        self._tiling, self._settled = tiling, settled
        self._max_bytes = max(_SMALL_BYTES, _MAX_GROWTH * largest)
        self._verdicts: dict[Node, str | None] = {}

    def why_not(self, graph: Graph, node: Node) -> str | None:
        if node.id in self._settled or only_renames(graph, node):
            return None
        if node not in self._verdicts:
            is_large = any((y.type.nbytes or 0) > self._max_bytes for y in graph.outputs_of(node))
            job = Job(graph, [node], self._tiling, _SeparateTensors(), False)
            has_kernel = not is_large and generate(job) is not None
            self._verdicts[node] = None if has_kernel else "it has no kernel"
        return self._verdicts[node]

    def copied(self, graph: Graph) -> Collection[int]:
        return [node.id for node in graph.nodes if node.id in self._settled]


class _SeparateTensors:
    """The storage for trying a generator, before any memory is laid out."""

    def dtype(self, value: Value) -> np.dtype[Any]:
        return value.dtype

    def pitch(self, value: Value) -> int:
        return math.prod(sizes(value)[-1:])

    def is_at(self, part: Value, whole: Value, start: int) -> bool:
        return False
