"""What boxes and the inspector say about layers and tensors, as JSON data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnkit.ir import Graph, Layer, Node, Quantization, Shape, SourceLayer, Value
from nnkit.ir.types import dtype_name
from nnkit.ops import OPS, given_attributes, op_of
from nnkit.ops.base import ports_of
from nnkit.ops.costs import weights_of
from nnkit.render.text import shape_text, shortened, visible

Facts = dict[str, Any]

_LISTED_ELEMENTS = 8
_LONGEST_ATTRIBUTE = 120
_MOST_KEY_ATTRIBUTES = 2
_KEY_ATTRIBUTES = (
    *("axis", "perm", "mode", "to", "alpha", "blocksize", "equation"),
    *("hidden_size", "direction", "name"),
)
_KEY_OPERANDS = ("axes", "min", "max", "k")


def layer_facts(graph: Graph, layer: Layer) -> Facts:
    weights, roles = weights_of(layer), roles_of(layer)
    module = layer.source.module
    rules = dict.fromkeys(node.made_by for node in layer.nodes if node.made_by)
    sources = dict.fromkeys(source for node in layer.nodes for source in node.sources)
    return {
        "module": visible(module),
        "module_class": visible(graph.source_names.classes.get(module, "")),
        "node": visible(layer.source.node),
        "unsupported": unsupported_reason(layer),
        "added_by": visible(", ".join(rules)),
        "sources": list(map(source_facts, sources)),
        "ops": [[node.op, _attributes(node)] for node in layer.nodes if node.op != "Opaque"],
        "settings": [
            [roles[value.name], _brief(value.data)]
            for value in layer.constants
            if value not in weights
        ],
    }


def source_facts(source: SourceLayer) -> list[str]:
    return [visible(text) for text in (source.op, source.name, source.node)]


def value_facts(value: Value, names: Mapping[str, str]) -> Facts:
    """`names` is `tensor_names(graph)`."""
    return {
        "name": visible(names[value.name]),
        "dtype": "string" if value.dtype.kind == "O" else dtype_name(value.dtype),
        "shape": shape_text(value.shape),
        "quantization": value.quant and _quantization(value.quant),
    }


def key_attributes(graph: Graph, layer: Layer, node: Node) -> list[tuple[str, str]]:
    """The few settings of the layer's main `node` that its box has room for."""
    if OPS[node.op].family == "convolution":
        kernel, _, groups = convolution_geometry(graph, node)
        return [_window(node, kernel), *([("groups", str(groups))] if groups > 1 else [])]
    if "kernel_shape" in node.attrs:
        return [_window(node, node.attrs["kernel_shape"])]
    if inner := [(k, v) for k, v in node.attrs.items() if isinstance(v, Graph)]:
        counts = [(role, len(subgraph.nodes)) for role, subgraph in inner]
        return [(role, f"graph of {n} op{'' if n == 1 else 's'}") for role, n in counts]
    roles = roles_of(layer)
    keys = () if node.op == "Gemm" else _KEY_ATTRIBUTES
    found = [(key, _brief(node.attrs[key])) for key in keys if key in node.attrs]
    found += [
        (roles[value.name], _brief(value.data))
        for value in layer.constants
        if roles[value.name] in _KEY_OPERANDS and value.name in node.inputs
    ]
    return found[:_MOST_KEY_ATTRIBUTES]


def convolution_geometry(graph: Graph, node: Node) -> tuple[Shape, int | str, int]:
    """The kernel's shape, the channel axis's size in the weights, and the number of groups."""
    port, *_ = OPS[node.op].weight_ports or (1,)  # a DeformConv is no plain product
    shape = graph.value(node.present_inputs[port]).shape
    is_last = node.attrs.get("channels_last")
    kernel, depth = (shape[1:-1], shape[-1]) if is_last else (shape[2:], shape[1])
    return kernel, depth, node.attrs.get("group", 1)


def _window(node: Node, kernel: Shape) -> tuple[str, str]:
    def notes() -> Iterator[str]:
        for word in ("stride", "dilation"):
            steps = node.attrs.get(f"{word}s", ())
            if set(steps) - {1}:
                yield f"{word} {steps[0] if len(set(steps)) == 1 else shape_text(steps)}"
        if node.attrs.get("auto_pad", "").startswith("SAME"):
            yield "same"
        elif any(pads := node.attrs.get("pads", ())):
            yield f"pad {pads[0] if len(set(pads)) == 1 else ','.join(map(str, pads))}"

    return "kernel", ", ".join((shape_text(kernel), *notes()))


def _quantization(quant: Quantization) -> list[list[str]]:
    def span(numbers: Any) -> str:
        digits = 7 if numbers.size == 1 else 4
        low, high = (f"{end:.{digits}g}" for end in (numbers.min(), numbers.max()))
        return low if low == high else f"{low} to {high}"

    rows = [["scale", span(quant.scale)], ["zero point", span(quant.zero_point)]]
    if quant.axis is None:
        rows.append(["range", span(quant.dequantize(np.array(quant.limits, quant.dtype)))])
    else:
        rows.append(["quantized by", str(quant)])
    return rows + ([["bits", str(quant.bits)]] if quant.bits else [])


def unsupported_reason(layer: Layer) -> str | None:
    for node in layer.nodes:
        if node.op == "Opaque":
            return visible(node.attrs.get("reason") or "unknown op")
    return None


def roles_of(layer: Layer) -> dict[str, str]:
    """For each operand, what the op that first uses it calls that port."""
    roles: dict[str, str] = {}
    for node in layer.nodes:
        named = _port_names(node.op)
        if OPS[node.op].family == "arithmetic" and len(node.inputs) == 2:
            named = [node.op.lower()] * 2  # "b" would say nothing of a norm's four constants
        for port, name in enumerate(node.inputs):
            if name is not None:
                roles.setdefault(name, named[port] if port < len(named) else f"input {port}")
    return roles


def _port_names(op: str) -> list[str]:
    if op in ("Gemm", "MatMul"):
        return ["weights", "weights", "bias"]  # either factor may be the constant one
    return [port.name for port in ports_of(op) if port.kind != port.VAR_POSITIONAL]


def _attributes(node: Node) -> dict[str, str]:
    given = given_attributes(op_of(node))
    return {name: _brief(value) for name, value in given.items() if not isinstance(value, Graph)}


def _brief(value: object) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _LISTED_ELEMENTS:
            return f"{value.dtype.name} {shape_text(value.shape)}"
        text = _brief(list(value)) if value.ndim else str(value[()])
    elif isinstance(value, tuple | list):
        text = f"[{', '.join(map(_brief, value))}]"
    else:
        text = str(value)
    return shortened(visible(text), _LONGEST_ATTRIBUTE)
