"""Inferring a graph's types again, for other input shapes or after an edit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkit.errors import GraphError, InputError
from nnkit.ir import UNKNOWN, Graph, Node, Shape, Value
from nnkit.ops import op_of
from nnkit.ops.base import require
from nnkit.ops.inference import MAX_CONTENTS, infer_outputs
from nnkit.rewrite.patch import Patch


def with_input_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """A copy of `graph` in which the inputs' named dims have the sizes in `shapes`."""
    graph = graph.copy()
    for name, shape in shapes.items():
        value = graph.value(name)
        graph.put_value(replace(value, type=value.type.with_shape(shape)))
    for node in graph.nodes:
        olds = graph.outputs_of(node)
        try:
            inferred = infer_outputs(op_of(node), graph.inputs_of(node), [v.quant for v in olds])
        except GraphError as error:
            raise InputError(f"{node.describe()} cannot run on this input: {error}") from None
        for old, (type_, contents) in zip(olds, inferred, strict=True):
            # The rank after a SqueezeAll depends on the sizes.
            known = old.shape if old.rank == len(type_.shape) else type_.shape
            dims = zip(type_.shape, known, strict=True)
            named = type_.with_shape([earlier if dim == UNKNOWN else dim for dim, earlier in dims])
            graph.put_value(replace(old, type=named, contents=contents))
    return graph


class RetypingPatch(Patch):
    """A patch whose replacements may be of other types. All types after them are inferred again.

    If that fails, the graph is left half changed, so it must be a copy that can be dropped.
    """

    def _check_types(self, old: Value, new: Value) -> None:
        pass

    def _taking_over(self, new: Value, old: Value) -> Value:
        return _with_origins_of(old, new)

    def commit(self) -> list[Node]:
        graph = self.graph
        before = {node.id: graph.inputs_of(node) for node in graph.nodes}
        affected = super().commit()
        for node in graph.nodes:
            operands = graph.inputs_of(node)
            if node.id in before and not all(map(_infers_alike, before[node.id], operands)):
                try:
                    infer_again(graph, node)
                except GraphError as error:
                    raise GraphError(
                        f"{self._complaint}: after it, {node.describe()} fails: {error}"
                    ) from None
        return affected


def _infers_alike(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None or a is b:
        return True
    if a.type != b.type:
        return False
    if a.data is not None and b.data is not None:
        return a.data is b.data or (a.data.size > MAX_CONTENTS or np.array_equal(a.data, b.data))
    return a.data is b.data and a.contents is b.contents


def infer_again(graph: Graph, node: Node) -> None:
    require(node.op != "Opaque", "nnkit cannot infer its outputs")
    olds = graph.outputs_of(node)
    inferred = infer_outputs(op_of(node), graph.inputs_of(node), [old.quant for old in olds])
    for old, (type_, contents) in zip(olds, inferred, strict=True):
        shape = [graph.fresh_dim() if dim == UNKNOWN else dim for dim in type_.shape]
        graph.put_value(
            _with_origins_of(old, Value(old.name, type_.with_shape(shape), None, contents))
        )


def _with_origins_of(old: Value, new: Value) -> Value:
    """The way back to a source's layout holds only for the shape that it was made for."""
    origins = tuple(o for o in old.origins if not o.steps or old.shape == new.shape)
    return replace(new, origins=origins)
