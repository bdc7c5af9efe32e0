"""Fixing input shapes, refining inferred ones, and making constants of computed ones.

x [n,4,2] ─ Reshape(Concat(Shape(x)[:1], 8)) ─> y      becomes      x ─ Reshape([0, 8]) ─> y
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from nnkit.errors import GraphError, InputError
from nnkit.ir import Dim, Graph, Node, Shape, Value, format_shape
from nnkit.ops import op_of
from nnkit.ops.inference import infer_outputs, is_shape_like
from nnkit.passes.base import EntryPass
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule, with_input_shapes
from nnkit.rewrite.shape_code import constant_target


@EntryPass
def fix_input_shapes(
    graph: Graph, *, shapes: Mapping[str, Sequence[int]] | None = None, batch: int = 1
) -> Graph:
    """Give the inputs' named dims sizes, and infer every shape again.

    `shapes` has the whole shape of some inputs, by name. Of the others, a named first dim
    becomes `batch`. A size that is fixed already cannot change, as layers may depend on it.
    """
    inputs = {value.name: value for value in graph.own_inputs}
    if not isinstance(shapes, Mapping | None):
        raise InputError(
            f"give shapes by name, as in shapes={{{next(iter(inputs), 'x')!r}: (...)}}"
        )
    sizes: dict[Dim, int] = {}
    for name, given in (shapes or {}).items():
        if name not in inputs:
            raise InputError(f"{graph.name} has no input {name!r}; it has {', '.join(inputs)}")
        shape, old = _sizes(given), inputs[name].shape
        if len(shape) != len(old) or any(
            sizes.setdefault(dim, size) != size if isinstance(dim, str) else dim != size
            for dim, size in zip(old, shape, strict=True)
        ):
            raise InputError(
                f"the input {name!r} is {format_shape(old)}, so it cannot be "
                f"{format_shape(shape)}; only named dims can be set, equal names alike, "
                "but nnkit.load takes any shapes="
            )
    for value in inputs.values():
        if value.rank and isinstance(value.shape[0], str):
            sizes.setdefault(value.shape[0], _sizes([batch])[0])
    fixed = {n: tuple(sizes.get(dim, dim) for dim in graph.value(n).shape) for n in graph.inputs}
    if open_ := [name for name in inputs if any(isinstance(dim, str) for dim in fixed[name])]:
        raise InputError(
            f"the input {open_[0]!r} is {format_shape(fixed[open_[0]])}: give its sizes, as in "
            f"fix_input_shapes(shapes={{{open_[0]!r}: (...)}})"
        )
    return _specialized(graph, fixed)


def _sizes(given: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given))
    except TypeError:
        sizes = (-1,)
    if min(sizes, default=0) < 0:
        raise InputError(f"a fixed shape lists sizes, so it cannot be {given!r}")
    return sizes


def _specialized(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    graph = with_input_shapes(graph, shapes)
    apply_rules(graph, [sharpen_types, specialize_subgraphs])
    return graph


@rule(quantized=True)
def sharpen_types(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """Once its operands are better known, a node's outputs may be too."""
    operands, olds = patch.graph.inputs_of(node), patch.graph.outputs_of(node)
    if not any(v.type.size is None or (v.known is None and is_shape_like(v.type)) for v in olds):
        return NoMatch("its shapes are fixed")
    try:
        inferred = infer_outputs(op_of(node), operands, [old.quant for old in olds])
    except GraphError as error:
        return NoMatch(str(error))
    pairs = list(zip(olds, inferred, strict=True))
    gains = any(
        any(
            isinstance(a, str) and isinstance(b, int)
            for a, b in zip(old.shape, type_.shape, strict=False)
        )
        or (old.known is None and contents is not None and contents.dtype != object)
        for old, (type_, contents) in pairs
    )
    if not (gains and all(old.type.admits(type_.shape) for old, (type_, _) in pairs)):
        return NoMatch("no more is known of its outputs")
    return patch.redo(node, operands)


@rule("If", "Composite", "While", "Loop", quantized=True)
def specialize_subgraphs(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """A subgraph's inputs get the sizes of the operands, unless a loop changes them."""
    operands = patch.operands(node)
    changed: dict[str, Graph] = {}
    for key, inner in node.attrs.items():
        if not isinstance(inner, Graph):
            continue
        parameters = [inner.value(name) for name in inner.inputs[node.op == "Loop" :]]
        arguments = operands[len(operands) - len(parameters) :]
        shapes = {
            own.name: tuple(
                b if isinstance(b, int) else a for a, b in zip(own.shape, given.shape, strict=True)
            )
            for own, given in zip(parameters, arguments, strict=True)
        }
        if any(shapes[own.name] != own.shape for own in parameters):
            try:
                changed[key] = _specialized(inner, shapes).freeze()
            except (GraphError, InputError) as error:  # a branch for other shapes
                if node.op != "If":
                    return NoMatch(str(error))
    if not changed:
        return NoMatch("its subgraphs know all that it does")
    if node.op in ("While", "Loop") and not _keeps_sizes(node, changed.get("body")):
        return NoMatch("its body changes a shape")
    return patch.redo(node, operands, None, **changed)


def _keeps_sizes(node: Node, body: Graph | None) -> bool:
    if body is None:
        return False
    carried = slice(1, 1 + node.attrs["carried"]) if node.op == "Loop" else slice(None)
    return all(
        isinstance(before, str) or before == after
        for into, out_of in zip(body.inputs[carried], body.outputs[carried], strict=True)
        for before, after in zip(body.value(into).shape, body.value(out_of).shape, strict=True)
    )


@rule("Reshape", quantized=True)
def fix_reshape_target(patch: Patch, node: Node) -> list[Value] | NoMatch:
    [x, shape], [y] = patch.operands(node), patch.graph.outputs_of(node)
    if shape.known is not None:
        return NoMatch("its target is known")
    if (target := constant_target(x.shape, y.shape)) is None:
        return NoMatch("no constant says what its target does")
    return patch.redo(node, [x, target], allowzero=False)
