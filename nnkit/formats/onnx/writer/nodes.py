"""Writing one node in an opset's form. Whatever takes more than one node is a lowering's job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from nnkit.formats.onnx.writer.opsets import (
    NO_KERNEL_SINCE,
    Obstacle,
    has_op,
    require_opset,
    signature_of,
    takes,
    type_variable,
)
from nnkit.ir import Graph, Node, Value
from nnkit.ops import given_attributes, op_of
from nnkit.ops.base import is_built_in, names_of
from nnkit.ops.dims import known_ints
from nnkit.ops.math.reduction import Reduce

# Where they would change a result, a rule has rewritten the node.
_OWN_ATTRIBUTES = ("strict", "rounding", "saturates", "pads_mask", "zeros_empty_rows")
# Attributes' values that are younger than the attributes.
_VALUES_SINCE = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{
        (op, "reduction", extreme): 18
        for op in ("ScatterND", "ScatterElements")
        for extreme in ("max", "min")
    },
}
_NEWER_OPS = ("Attention", "BitCast", "CumProd", "RMSNormalization", "RotaryEmbedding")
"""Opset 22 lacks them, but a later one has them as nnkit does."""


@dataclass
class OnnxNode:
    op: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attrs: dict[str, Any]


AttributeWriter = Callable[[OnnxNode, Node, int], None]
"""Changes the draft of a node for an opset."""

_ATTRIBUTE_WRITERS: dict[str, AttributeWriter] = {}


def checked_node(graph: Graph, node: Node, opset: int) -> OnnxNode:
    """The node in `opset`, or an Obstacle."""
    if schema_mismatch(draft := onnx_node(graph, node, opset), opset):
        require_opset(
            opset, lambda version: schema_mismatch(onnx_node(graph, node, version), version)
        )
    return draft


def onnx_node(graph: Graph, node: Node, opset: int) -> OnnxNode:
    op = op_of(node)
    if not (
        (op.in_onnx and is_built_in(type(op))) or node.op in (*_ATTRIBUTE_WRITERS, *_NEWER_OPS)
    ):
        raise Obstacle("ONNX has no such op")
    attrs = {k: _plain(v) for k, v in given_attributes(op).items() if k not in _OWN_ATTRIBUTES}
    draft = OnnxNode(node.op, graph.inputs_of(node), list(graph.outputs_of(node)), attrs)
    if writer := _ATTRIBUTE_WRITERS.get(node.op):
        writer(draft, node, opset)
    return draft


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    return int(value) if isinstance(value, bool) else value


def schema_mismatch(draft: OnnxNode, opset: int) -> str | None:
    op = draft.op
    if not has_op(op, opset) or (op == "GroupNormalization" and opset < 21):
        return f"opset {opset} has no {op}"
    if opset >= NO_KERNEL_SINCE.get(op, opset + 1):
        return f"onnxruntime cannot run the {op} of opset {opset}"
    known, max_inputs = signature_of(op, opset)
    for key, value in draft.attrs.items():
        if key not in known or opset < _VALUES_SINCE.get((op, key, value), 0):
            return f"the {op} of opset {opset} cannot have {key}={value}"
    if len(draft.inputs) > max_inputs:
        return f"the {op} of opset {opset} cannot take {draft.inputs[-1]} at run time"
    if op == "GridSample" and opset < 20 and any(y and y.rank != 4 for y in draft.outputs):
        return f"the {op} of opset {opset} takes only images"
    bound: dict[str, np.dtype[Any]] = {}
    for is_output, values in ((False, draft.inputs), (True, draft.outputs)):
        for port, value in enumerate(values):
            if value:
                variable = type_variable(op, opset, port, is_output)
                is_alike = bound.setdefault(variable, value.dtype) == value.dtype
                if not (is_alike and takes(op, opset, variable, value.dtype)):
                    return f"the {op} of opset {opset} has no form for {value.dtype}"
    return None


def _writes_attributes(*ops: str) -> Callable[[AttributeWriter], AttributeWriter]:
    def register(writer: AttributeWriter) -> AttributeWriter:
        _ATTRIBUTE_WRITERS.update(dict.fromkeys(ops, writer))
        return writer

    return register


@_writes_attributes("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
def _convolution(draft: OnnxNode, node: Node, opset: int) -> None:
    """The kernel's shape is optional, but many importers need it."""
    weights = draft.inputs[3 if draft.op == "QLinearConv" else 1]
    if weights and weights.type.size is not None:
        draft.attrs["kernel_shape"] = weights.shape[2:]


@_writes_attributes("AveragePool", "LpPool")
def _pool(draft: OnnxNode, node: Node, opset: int) -> None:
    if set(draft.attrs.get("dilations", ())) == {1}:
        del draft.attrs["dilations"]


@_writes_attributes("MaxPoolIndices")
def _max_pool_indices(draft: OnnxNode, node: Node, opset: int) -> None:
    draft.op = "MaxPool"
    draft.outputs.insert(0, None)


@_writes_attributes(*names_of(Reduce))
def _reduction(draft: OnnxNode, node: Node, opset: int) -> None:
    x, axes = [*draft.inputs, None][:2]
    listed = known_ints(axes) if axes and axes.type.size != 0 else ()
    if not x or listed is None:
        return
    source = node.sources[-1].op if node.sources else ""
    is_global = x.rank > 2 and listed == tuple(range(2, x.rank)) and node.attrs["keepdims"]
    if is_global and (source, draft.op) == ("GlobalAveragePool", "ReduceMean"):
        draft.op, draft.inputs, draft.attrs = source, [x], {}
    elif opset < 18 and draft.op != "ReduceSum" and listed:
        draft.inputs, draft.attrs["axes"] = [x], listed
        draft.attrs.pop("noop_with_empty_axes", None)
    elif not listed:
        draft.inputs = [x]


@_writes_attributes("Split")
def _split(draft: OnnxNode, node: Node, opset: int) -> None:
    """A rule has given sizes to parts that may be unequal."""
    if opset < 18:
        draft.attrs.pop("num_outputs", None)


@_writes_attributes("SqueezeAll")
def _squeeze_all(draft: OnnxNode, node: Node, opset: int) -> None:
    draft.op, draft.attrs = "Squeeze", {}


@_writes_attributes("GridSample")
def _grid_sample(draft: OnnxNode, node: Node, opset: int) -> None:
    if opset < 20 and draft.attrs.get("mode") == "cubic":
        draft.attrs["mode"] = "bicubic"


@_writes_attributes("RoiAlign")
def _roi_align(draft: OnnxNode, node: Node, opset: int) -> None:
    """Boxes were not shifted before opset 16."""
    key = "coordinate_transformation_mode"
    draft.attrs[key] = node.attrs[key]
    if opset < 16 and node.attrs[key] == "output_half_pixel":
        del draft.attrs[key]


@_writes_attributes("Attention")
def _attention(draft: OnnxNode, node: Node, opset: int) -> None:
    if (q := draft.inputs[0]) and q.rank == 4:
        draft.attrs = {k: v for k, v in draft.attrs.items() if not k.endswith("num_heads")}
    if node.attrs["is_causal"]:
        draft.attrs.pop("right_window_size", None)
    if "scale" in draft.attrs:
        draft.attrs["scale"] = float(draft.attrs["scale"])


@_writes_attributes("DFT")
def _dft(draft: OnnxNode, node: Node, opset: int) -> None:
    x, length, axis = [*draft.inputs, None, None][:3]
    if opset < 20 and x and (listed := known_ints(axis) if axis else (-2,)):
        draft.inputs, draft.attrs["axis"] = [x, length] if length else [x], listed[0] % x.rank
