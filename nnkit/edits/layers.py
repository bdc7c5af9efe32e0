"""Edits of one layer or tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnkit.edits.base import EDITS, edit
from nnkit.errors import InputError
from nnkit.ir import (
    UNKNOWN,
    Array,
    Edit,
    Graph,
    Layer,
    Node,
    Origin,
    Value,
    layers_of,
    tensor_names,
)
from nnkit.model import checked_shape
from nnkit.ops import OPS
from nnkit.passes.cleanup import bypassed
from nnkit.passes.cutting import exposed
from nnkit.rewrite import Operand, Patch
from nnkit.rewrite.naming import find_tensor, layer_called, rename_value, tensor_called
from nnkit.rewrite.resize import resize_input
from nnkit.rewrite.retype import RetypingPatch

LayerName = str | int | tuple[str, str] | tuple[str, str, int]
"""A name; a node's number; or a layer's name, an op in it, and which of several, from 0."""


@edit
def rename(graph: Graph, tensor: str, name: str) -> None:
    """Give a tensor another name. It may be an input or an output."""
    old = find_tensor(graph, tensor_called(graph, tensor))[0].name
    if not (isinstance(name, str) and name):
        raise InputError(f"a name must be text, not {name!r}")
    if name == old:
        return
    if name in graph:
        raise InputError(f"{graph.name} has a tensor named {name!r} already")
    rename_value(graph, old, name)

    def renamed(known: Any) -> Any:
        return name if known == old else known

    graph.inputs, graph.outputs = (tuple(map(renamed, n)) for n in (graph.inputs, graph.outputs))
    graph.variables = tuple(
        v._replace(read=renamed(v.read), written=renamed(v.written)) for v in graph.variables
    )
    graph.inserted = MappingProxyType({renamed(k): renamed(v) for k, v in graph.inserted.items()})
    # So that lists of layers show the new name, while the old one still lines up in comparisons.
    if (value := graph.value(name)).origins:
        graph.put_value(dataclasses.replace(value, origins=(*value.origins, Origin(name))))
    graph.log.append(Edit("rename", name))


@edit
def set_attributes(graph: Graph, layer: LayerName, /, **attrs: Any) -> None:
    """Change attributes of the layer's node that has them."""
    nodes = find_layer(graph, layer).nodes
    known = {node.id: [spec.name for spec in dataclasses.fields(OPS[node.op])] for node in nodes}
    node = next((node for node in nodes if attrs.keys() <= set(known[node.id])), None)
    if node is None or not attrs:
        listed = ", ".join(dict.fromkeys(name for names in known.values() for name in names))
        raise InputError(
            f"cannot set {', '.join(attrs) or 'nothing'} on {nodes[0].describe()}, "
            f"whose attributes are: {listed or 'none'}"
        )
    patch = RetypingPatch(graph, node, "set_attributes")
    commit(patch, graph.outputs_of(node), patch.redo(node, graph.inputs_of(node), **attrs))


@edit
def set_input_shape(graph: Graph, tensor: str, shape: Sequence[int | str | None]) -> None:
    """Give an input another shape. A dim is a size, a name, or None for any size.

    Attributes and constants stay. A layer that was made for the old sizes is refused.
    """
    if tensor not in (names := [value.name for value in graph.own_inputs]):
        raise InputError(f"{graph.name} has no input {tensor!r}; it has {', '.join(names)}")
    dims = checked_shape(tensor, shape)
    resize_input(graph, tensor, tuple(graph.fresh_dim() if d == UNKNOWN else d for d in dims))
    graph.log.append(Edit("set_input_shape", tensor))


@edit
def replace_weight(graph: Graph, tensor: str, data: ArrayLike) -> None:
    """Give a constant other elements, for all its users. They take its dtype.

    Floats for a quantized constant are quantized with its parameters, and must fit their range.
    """
    old = _tensor(graph, tensor_called(graph, tensor))
    if old.data is None or not (users := graph.consumers(old.name)):
        constants = (
            ", ".join(repr(v.name) for v in find_layer(graph, tensor).constants)
            if graph.producer(old.name)
            else ""
        )
        raise InputError(
            f"{tensor!r} is no layer's weight"
            + (f"; that layer has {constants}" if constants else "")
        )
    patch = RetypingPatch(graph, users[0], "replace_weight")
    given = np.asarray(patch.constant(data).data)
    commit(patch, [old], [patch.constant(as_stored(given, old), quant=old.quant)])


@np.errstate(all="ignore")
def as_stored(given: Array, old: Value) -> Array:
    quant = old.quant
    if quant and (not quant.fits(given.shape) or (quant.block_size and given.shape != old.shape)):
        raise InputError(f"{old.name!r} is {old.type}, and its scales do not fit {given.shape}")
    if quant and given.dtype.kind == "f":
        stored = quant.quantize(given)
        step = np.abs(quant.dequantize(stored) - quant.dequantize(stored ^ 1))
        fits = np.all(np.abs(quant.dequantize(stored) - given) <= step)
    elif given.dtype.kind == "c" and old.dtype.kind != "c":
        stored, fits = given, np.False_
    else:
        stored = given.astype(old.dtype, copy=False)
        rounds = old.dtype.kind in "fc"
        fits = np.all(np.isfinite(stored) == np.isfinite(given) if rounds else stored == given)
    if not fits:
        raise InputError(f"{old.name!r} is {old.type}, which cannot hold these numbers")
    return stored


@edit
def insert(graph: Graph, after: str, op: str, /, *operands: Operand | str, **attrs: Any) -> None:
    """Put an op after a tensor, which is its first operand. Its result takes over that name.

    An input keeps its name, but later inserts and operands that name it get the result. A further
    operand is an array, a number, or the name of a tensor.
    """
    after, in_any_layout = tensor_called(graph, after), _ignores_layout(op, operands, attrs)
    x = latest(graph, after, in_any_layout)
    if not all(graph.only_consumer(form.name) for form in _earlier_forms(graph, x, after)):
        x = _first_form(graph, x, after, in_any_layout)
    anchor = graph.producer(x.name) or next(iter(graph.consumers(x.name)), None)
    if anchor is None:
        raise InputError(f"no layer makes or uses {after!r}")
    patch = RetypingPatch(graph, anchor, "insert")
    [result] = _added(patch, op, [x, *operands], attrs, [x])
    commit(patch, [x], [result])
    if x.name in graph.inputs:
        name = after if after in graph.inputs else x.name
        graph.inserted = MappingProxyType({**graph.inserted, name: result.name})
        # Its origin lets it be found again after passes.
        value = graph.value(result.name)
        graph.put_value(dataclasses.replace(value, origins=(*value.origins, Origin(value.name))))


@edit
def bypass(graph: Graph, layer: LayerName) -> None:
    """Take a layer out. What used its output uses its first computed input."""
    found = find_layer(graph, layer)
    if len(found.outputs) != 1 or not (found.inputs or found.constants):
        raise InputError(
            f"only a layer with an input and one output can be bypassed, not {layer!r}"
        )
    [y], x = found.outputs, (*found.inputs, *found.constants)[0]
    patch = RetypingPatch(graph, last := graph.producer(y.name) or found.nodes[-1], "bypass")
    if x.quant != y.quant and x.type.real.dtype == y.type.real.dtype:
        x = patch.op("Quantize" if y.quant else "Dequantize", x, quant=y.quant)
    elif x.type == y.type and len(last.outputs) == 1:
        x = bypassed(patch, last, x)
    commit(patch, [y], [x])


@edit
def replace(
    graph: Graph, layer: LayerName, op: str, /, *operands: Operand | str, **attrs: Any
) -> None:
    """Put one op in a layer's place.

    An operand is an array, a number, or the name of a tensor. Without any, the op gets those
    of the layer's first node.
    """
    found = find_layer(graph, layer, in_any_layout=_ignores_layout(op, operands, attrs))
    patch = RetypingPatch(graph, found.nodes[-1], "replace")
    given = operands or graph.inputs_of(found.nodes[0])
    commit(patch, found.outputs, _added(patch, op, given, attrs, found.outputs))


@edit
def add_output(graph: Graph, tensor: str) -> None:
    """Make a tensor the model's last output, under that name and in the source's layout."""
    if (tensor := tensor_called(graph, tensor)) in graph.outputs:
        raise InputError(f"{tensor!r} is an output of {graph.name} already")
    own = len(graph.own_outputs)
    graph.outputs = (*graph.outputs[:own], exposed(graph, tensor), *graph.outputs[own:])
    graph.log.append(Edit("add_output", tensor))


def _tensor(graph: Graph, name: str, in_any_layout: bool = False) -> Value:
    """The value that a name stands for, unless passes have made that ambiguous."""
    value, steps = find_tensor(graph, name)
    if value.name != name and (shown := tensor_names(graph)[value.name]) != name:
        producer = graph.producer(value.name)
        if not (producer and any(source.name == name for source in producer.sources)):
            raise InputError(f"a pass has removed {name!r}, whose result is now {shown!r}")
    if steps and not in_any_layout:
        raise _in_other_layout(name, value)
    return value


def latest(graph: Graph, name: str, in_any_layout: bool = False) -> Value:
    """As `_tensor`, but an input stands for the result of the ops that were inserted after it."""
    if name not in graph.inputs or name not in graph.inserted:
        return _tensor(graph, name, in_any_layout)
    with suppress(InputError):
        value, steps = find_tensor(graph, graph.inserted[name])
        if in_any_layout or (not steps and _is_inserted_after(graph, value, name)):
            return value
    raise InputError(
        f"a pass has rewritten the ops that were inserted after {name!r}: edit before that pass"
    )


def _is_inserted_after(graph: Graph, value: Value, name: str) -> bool:
    while (node := graph.producer(value.name)) and node.made_by in EDITS and node.inputs:
        value = graph.value(node.present_inputs[0])
    return value.name == name


def _earlier_forms(graph: Graph, value: Value, name: str) -> Iterator[Value]:
    """A Transpose that restores a tensor's layout takes over its name. These come before it."""
    while (node := graph.producer(value.name)) and node.op in ("Transpose", "Reshape"):
        value = graph.value(node.present_inputs[0])
        maker = graph.producer(value.name)
        is_by_a_pass = node.made_by is not None and node.made_by not in EDITS
        if not (is_by_a_pass and maker and maker.layer_name == name):
            return
        yield value


def _first_form(graph: Graph, value: Value, name: str, in_any_layout: bool) -> Value:
    *_, first = value, *_earlier_forms(graph, value, name)
    if first is not value and not in_any_layout:
        raise _in_other_layout(name, first)
    return first


def _in_other_layout(name: str, value: Value) -> InputError:
    return InputError(
        f"a pass has changed the layout of {name!r}: edit before that pass, or name "
        f"{value.name!r}, which is {value.type}"
    )


def _ignores_layout(op: str, operands: Sequence[Operand | str], attrs: dict[str, Any]) -> bool:
    """Whether an op is right in whatever layout a pass has left, or is told that layout."""
    is_elementwise = op in OPS and OPS[op].elementwise
    are_single = all(x is None or isinstance(x, int | float | np.number) for x in operands)
    return op not in OPS or "channels_last" in attrs or (is_elementwise and are_single)


def find_layer(graph: Graph, name: LayerName, in_any_layout: bool = True) -> Layer:
    """The layer that gives a tensor, or the one node that a number or a tuple stands for."""
    if isinstance(name, tuple) and len(name) > 1:
        layer, op, *which = name
        nodes = [n for x in layers_of(graph) if x.name == layer for n in x.nodes if n.op == op]
        found = next((n for place, n in enumerate(nodes) if (which or [0]) == [place]), None)
        if found is None:
            raise InputError(f"{graph.name} has no layer {layer!r} with such a node {op!r}")
        return _alone(graph, found)
    if not isinstance(name, str) and name in graph:
        return _alone(graph, graph.node(name))
    name = layer_called(graph, str(name), is_whole=True)
    value = _first_form(graph, _tensor(graph, name, in_any_layout), name, in_any_layout)
    if (node := graph.producer(value.name)) is None:
        raise InputError(f"{name!r} is an input or a constant, not a layer")
    return next((each for each in layers_of(graph) if value in each.outputs), _alone(graph, node))


def _alone(graph: Graph, node: Node) -> Layer:
    operands = [graph.value(name) for name in node.present_inputs]
    inputs = tuple(value for value in operands if value.data is None)
    constants = tuple(value for value in operands if value.data is not None)
    return Layer(
        node.layer_name, node.op, (node,), inputs, constants, tuple(graph.outputs_of(node))
    )


def _added(
    patch: Patch,
    op: str,
    operands: Sequence[Operand | str],
    attrs: dict[str, Any],
    olds: Sequence[Value],
) -> list[Value]:
    """Add an op whose float outputs are quantized as `olds` are."""
    graph = patch.graph
    values = [latest(graph, tensor_called(graph, x)) if isinstance(x, str) else x for x in operands]
    news = patch.ops(op, values, attrs)
    if len(news) != len(olds):
        raise InputError(f"{op} has {len(news)} outputs here, where {len(olds)} are needed")
    pairs = zip(olds, news, strict=True)
    quants = [old.quant if new.type.real.dtype == np.float32 else None for old, new in pairs]
    return patch.ops(op, values, attrs, quants) if any(quants) else news


def commit(patch: Patch, olds: Sequence[Value], news: Sequence[Value]) -> None:
    if len(olds) != len(news):
        raise InputError(f"the layer would have {len(news)} outputs in place of {len(olds)}")
    for old, new in zip(olds, news, strict=True):
        patch.replace(old, new)
    patch.commit()
