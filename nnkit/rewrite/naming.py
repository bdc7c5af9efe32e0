"""Finding a tensor by the name that a user knows, and changing names."""

from __future__ import annotations

import difflib
from dataclasses import replace

from nnkit.errors import InputError
from nnkit.ir import Graph, SourceLayer, Step, Value
from nnkit.rewrite.rebuild import RebuildSketch
from nnkit.rewrite.sketch import Sketch, with_names


def find_tensor(graph: Graph, name: str) -> tuple[Value, tuple[Step, ...]]:
    """The value with that name, or else the one that holds the source's tensor of that name,
    with the steps from it to the source's layout."""
    if isinstance(name, str) and name in graph:
        return graph.value(name), ()
    values = graph.values
    found = [(v, origin.steps) for v in values for origin in v.origins if origin.tensor == name]
    if found:
        return min(found, key=lambda pair: len(pair[1]))
    close = difflib.get_close_matches(str(name), [value.name for value in values], n=1)
    hint = f"did you mean {close[0]!r}?" if close else "model.summary() lists the layers"
    raise InputError(f"{graph.name} has no tensor {name!r}; {hint}")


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
    producer = graph.producer(x.name)
    users = graph.consumers(name) if name in graph else []
    sources = next((node.sources for node in (producer, *users) if node), ())
    sketch = RebuildSketch(
        graph, sources or (SourceLayer(name, "input"),), producer.position if producer else 0, rule
    )
    for kind, argument in steps:
        x = (
            sketch.op("Reshape", x, argument)
            if kind == "reshape"
            else sketch.op("Transpose", x, perm=argument)
        )
    x = x if steps else sketch.op("Identity", x)
    return sketch.write([x], [Value(name, x.type)])[0]
