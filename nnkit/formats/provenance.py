"""Provenance as JSON, for a written file's metadata. docs/export.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnkit.data.images import PREPROCESSING_RULE, takes_pixels
from nnkit.ir import Graph, Node, Origin, SourceNames, Step, Value

KEY = "nnkit.provenance"
VERSION = 1


def to_json(graph: Graph, heads: Mapping[str, Node] | None = None) -> str:
    """`heads` has, by its output, the first node of each operator that stands for several."""
    tensors = {
        value.name: [{"tensor": origin.tensor, "steps": origin.steps} for origin in value.origins]
        for value in graph.values
        if value.origins
    }
    nodes = {
        node.outputs[0]: {
            "layers": [{"name": source.name, "op": source.op} for source in node.sources],
            "made_by": node.made_by,
            **_names_of((heads or {}).get(node.outputs[0], node)),
        }
        for node in graph.nodes
    }
    document = {"version": VERSION, "source": graph.name, "tensors": tensors, "nodes": nodes}
    if any(graph.source_names):
        document["names"] = graph.source_names._asdict()
    if graph.is_calibrated:
        document["calibrated"] = True
    if pixels := [x.name for x in graph.own_inputs if takes_pixels(graph, x)]:
        document["pixels"] = pixels
    return json.dumps(document, separators=(",", ":"))


def _names_of(node: Node) -> dict[str, str]:
    names = {"node": node.source.node, "module": node.source.module}
    return {key: name for key, name in names.items() if name}


def restore(graph: Graph, stored: bytes) -> None:
    """Give the values those of the `stored` origins that fit them. The file may have been edited.

    A name that the graph itself has keeps its own meaning.
    """
    try:
        document = json.loads(stored)
        entries = list(document["tensors"].items()) if document["version"] == VERSION else []
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return
    for name, claims in entries:
        if name in graph and graph.producer(name) and isinstance(claims, list):
            value = graph.value(name)
            origins = filter(None, (_checked(claim, value) for claim in claims))
            new = {origin.tensor: origin for origin in origins if origin.tensor not in graph}
            graph.put_value(replace(value, origins=(*value.origins, *new.values())))
    graph.is_calibrated = bool(entries) and document.get("calibrated") is True
    if entries and (names := _checked_names(document)):
        _restore_names(graph, names, document["nodes"])
    if entries and isinstance(pixels := document.get("pixels"), list):
        for node in [node for x in graph.inputs if x in pixels for node in graph.consumers(x)]:
            graph.put_node(replace(node, made_by=PREPROCESSING_RULE))


def _checked_names(document: Any) -> SourceNames | None:
    try:
        outputs, classes = (document["names"][key] for key in SourceNames._fields)
        nodes = document["nodes"].values()
        texts = [*classes.values(), *(x.get(key, "") for x in nodes for key in ("node", "module"))]
        texts += [name for names in outputs.values() for name in names]
        are_lists = all(isinstance(names, list) and names for names in outputs.values())
    except (TypeError, KeyError, AttributeError):
        return None
    if not (are_lists and all(isinstance(text, str) for text in texts)):
        return None
    return SourceNames({name: tuple(tensors) for name, tensors in outputs.items()}, classes)


def _restore_names(graph: Graph, names: SourceNames, entries: Mapping[str, Any]) -> None:
    """The file's own node names come first, since a runtime cites those."""
    own = {source.node for node in graph.nodes for source in node.sources}
    outputs = {name: x for name, x in graph.source_names.outputs.items() if name in own}
    graph.source_names = names._replace(outputs={**names.outputs, **outputs})
    module = ""
    for node in graph.nodes:
        # A writer adds operators of its own, which go with the one before them.
        entry = entries.get(node.layer_name, {"module": module})
        module, source = entry.get("module", ""), node.source
        name = source.node or entry.get("node", "")
        if (name, module) != (source.node, source.module):
            graph.put_node(replace(node, sources=(replace(source, node=name, module=module),)))


def _checked(claim: Any, value: Value) -> Origin | None:
    try:
        steps = tuple(Step(kind, tuple(argument)) for kind, argument in claim["steps"])
        origin = Origin(claim["tensor"], steps, is_inherited=True)
        for size in (1, 7):  # a named dim may have any size
            shape = [size if isinstance(dim, str) else dim for dim in value.shape]
            origin.to_source(np.empty(shape, "V0"))
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    least = {"transpose": 0, "reshape": -1}
    is_sound = isinstance(origin.tensor, str) and all(
        str(kind) in least and all(type(n) is int and n >= least[kind] for n in argument)
        for kind, argument in steps
    )
    return origin if is_sound else None
