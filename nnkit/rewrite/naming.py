"""Finding a tensor by the name that a user knows, and changing names."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from nnkit.errors import InputError
from nnkit.ir import (
    Graph,
    SourceLayer,
    Step,
    Value,
    enclosing_modules,
    layers_of,
    subgraphs_of,
    tensor_names,
)
from nnkit.rewrite.rebuild import RebuildSketch
from nnkit.rewrite.sketch import Sketch, with_names

_MOST_LISTED = 8


def tensor_called(graph: Graph, name: str) -> str:
    """The tensor that an ONNX node's name or a module's path stands for. Other names stay."""
    first, *others = tensors = _outputs_called(graph, name)
    if others:
        raise InputError(f"{name!r} gives several tensors; name one of {_listed(tensors)}")
    return first


def layer_called(graph: Graph, name: str, is_whole: bool = False) -> str:
    """As `tensor_called`, where any output stands for its layer.

    With `is_whole`, a module of several layers is refused, and does not stand for its last.
    """
    tensors = _outputs_called(graph, name)
    if tensors == (name,):
        return name
    layers = layers_of(graph)
    if is_whole:
        inside = [x.name for x in layers if name in enclosing_modules(x.source.module)]
        if len(inside) > 1:
            raise InputError(f"{name!r} has several layers; name one of {_listed(inside)}")
    values = {find_tensor(graph, tensor)[0] for tensor in tensors}
    if sum(not values.isdisjoint(layer.outputs) for layer in layers) > 1:
        raise InputError(f"{name!r} ends in several layers; name one of {_listed(tensors)}")
    return tensors[0]


def _outputs_called(graph: Graph, name: str) -> tuple[str, ...]:
    outputs = graph.source_names.outputs
    if not isinstance(name, str) or name not in outputs or name in graph:
        return (name,)
    if not any(_holders(graph, tensor) for tensor in outputs[name]):
        raise InputError(f"{name!r} gave {_listed(outputs[name])}, which a pass has removed")
    return outputs[name]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def _holders(graph: Graph, name: str) -> list[tuple[Value, tuple[Step, ...]]]:
    if isinstance(name, str) and name in graph:
        return [(graph.value(name), ())]
    return [
        (v, origin.steps) for v in graph.values for origin in v.origins if origin.tensor == name
    ]


def find_tensor(graph: Graph, name: str) -> tuple[Value, tuple[Step, ...]]:
    """The value with that name, or else the one that holds the source's tensor of that name,
    with the steps from it to the source's layout."""
    if found := _holders(graph, name):
        return min(found, key=lambda pair: len(pair[1]))
    for node in graph.nodes:
        for role, inner in node.attrs.items():
            if isinstance(inner, Graph) and _holds_anywhere(inner, name):
                raise InputError(
                    f"{graph.name} has no tensor {name!r}, but a subgraph has; edit it with "
                    f"edits.inside({tensor_names(graph)[node.outputs[0]]!r}, {role!r}, ...)"
                )
    known = [*(value.name for value in graph.values), *graph.source_names.outputs]
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "model.summary() lists the layers"
    raise InputError(f"{graph.name} has no tensor {name!r}; {hint}")


def _holds_anywhere(graph: Graph, name: str) -> bool:
    inner = (each for node in graph.nodes for each in subgraphs_of(node))
    return bool(_holders(graph, name)) or any(_holds_anywhere(each, name) for each in inner)


def rename_value(graph: Graph, old: str, new: str) -> None:
    """In place, for all nodes. The lists of inputs and outputs are the caller's to change."""
    graph.put_value(replace(graph.value(old), name=new))
    for node in filter(None, (graph.producer(old), *graph.consumers(old))):
        graph.put_node(with_names(node, {old: new}))
    graph.remove(old)


def set_aside(graph: Graph, name: str) -> Value:
    """Give a value another name, in place, so that its own is free."""
    spare = Sketch(graph, (), 0).fresh_name(f"{name}/inner")
    rename_value(graph, name, spare)
    return graph.value(spare)


def add_steps(graph: Graph, x: Value, steps: tuple[Step, ...], name: str, rule: str) -> Value:
    """Add nodes, in place, that make the value `name` of `x`. Nodes may use it already."""
    sketch = _sketch_between(graph, x, name, rule)
    for kind, argument in steps:
        x = (
            sketch.op("Reshape", x, argument)
            if kind == "reshape"
            else sketch.op("Transpose", x, perm=argument)
        )
    x = x if steps else sketch.op("Identity", x)
    return sketch.write([x], [Value(name, x.type)])[0]


def add_cast(graph: Graph, x: Value, name: str, dtype: DTypeLike, rule: str) -> Value:
    """As `add_steps`, for a Cast."""
    sketch = _sketch_between(graph, x, name, rule)
    y = sketch.op("Cast", x, to=dtype)
    return sketch.write([y], [Value(name, y.type)])[0]


def _sketch_between(graph: Graph, x: Value, name: str, rule: str) -> RebuildSketch:
    producer = graph.producer(x.name)
    users = graph.consumers(name) if name in graph else []
    sources = next((node.sources for node in (producer, *users) if node), ())
    return RebuildSketch(
        graph, sources or (SourceLayer(name, "input"),), producer.position if producer else 0, rule
    )
