"""Fixing input shapes, refining inferred ones, and making constants of computed ones.

x [n,4,2] ─ Reshape(Concat(Shape(x)[:1], 8)) ─> y      becomes      x ─ Reshape([0, 8]) ─> y
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from nnkit.errors import GraphError, InputError
from nnkit.ir import (
    UNKNOWN,
    Array,
    Dim,
    Graph,
    Node,
    Shape,
    Value,
    best_known,
    bound_of,
    format_shape,
)
from nnkit.ops import op_of
from nnkit.ops.dims import single_dim
from nnkit.ops.inference import infer_outputs, is_shape_like
from nnkit.passes.base import EntryPass
from nnkit.rewrite import NoMatch, Patch, apply_rules, rule, with_input_shapes
from nnkit.rewrite.shape_code import constant_target

# How far before its use a table is cut.
_MAX_DISTANCE = 8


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
        tuple(map(best_known, zip(old.shape, type_.shape, strict=False))) != old.shape
        or _entries_known(contents) > _entries_known(old.contents)
        for old, (type_, contents) in pairs
    )
    if not (gains and all(old.type.admits(type_.shape) for old, (type_, _) in pairs)):
        return NoMatch("no more is known of its outputs")
    return patch.redo(node, operands)


def _entries_known(contents: Array | None) -> tuple[int, int]:
    """How many are numbers, and how many are at least dims."""
    entries = [] if contents is None else contents.ravel().tolist()
    return sum(not isinstance(x, str) for x in entries), sum(x != UNKNOWN for x in entries)


@rule("Add", "Sub", "Mul", "Expand", quantized=True)
def tighten_slice(patch: Patch, node: Node) -> list[Value] | NoMatch:
    """A table that is cut to `length` and broadcast against `length` fails if it is too short.

    So the Slice may as well refuse that, and its result then has `length` rows.
    """
    graph, [y] = patch.graph, patch.graph.outputs_of(node)
    for x in patch.operands(node):
        for dim, whole in zip(x.shape[::-1], y.shape[::-1], strict=False):
            bound = bound_of(dim)
            if bound and bound[0] == whole and bound[1] > 1 and (cut := _slice_to(graph, x, dim)):
                [tight] = patch.redo(cut, graph.inputs_of(cut), strict=True)
                patch.replace(graph.value(cut.outputs[0]), tight)
                return [y]
    return NoMatch("no operand is a table that is cut to its length")


def _slice_to(graph: Graph, x: Value, dim: Dim) -> Node | None:
    """The Slice before `x` that gives it `dim` by an end that may lie beyond its one axis."""
    for _ in range(_MAX_DISTANCE):
        if not (node := graph.producer(x.name)):
            break
        operands = [graph.value(name) for name in node.present_inputs]
        if earlier := next((operand for operand in operands if dim in operand.shape), None):
            x = earlier
        elif node.op == "Slice" and not node.attrs["strict"] and operands[1].shape == (1,):
            is_tight = (bound := bound_of(dim)) and single_dim(operands[2]) == bound[0]
            return node if is_tight and single_dim(operands[1]) == 0 else None
    return None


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
