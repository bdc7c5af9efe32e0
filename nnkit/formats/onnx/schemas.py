"""What ONNX's own schemas say of an operator: defaults, function bodies and output types."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, TypeProto, defs, numpy_helper

from nnkit.formats.onnx.records import Operator
from nnkit.formats.onnx.tensors import type_proto
from nnkit.ir import Value
from nnkit.ops.base import require
from nnkit.ops.inference import MAX_CONTENTS

NEWEST_OPSET = 29
"""A definition newer than this may mean something that nnkit does not know."""

# Operators whose meaning changed in this opset, although their attributes do not show it.
MEANING_SINCE = {
    "PRelu": 7,
    "BatchNormalization": 7,
    "Dropout": 7,
    "Tile": 6,
    "Resize": 11,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Softmax": 13,
    "RoiAlign": 16,
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
}

# What the C++ side raises, which includes its standard exceptions.
_REFUSALS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    IndexError,
    RuntimeError,
    TypeError,
)


@functools.lru_cache(maxsize=1024)
def schema_of(op: str, domain: str, opset: int) -> defs.OpSchema | None:
    if (op, domain) == ("LayerNormalization", ""):
        opset = max(opset, 17)  # onnxruntime's optimizer writes it into older models too
    is_known = 0 < opset < 1 << 31 and defs.has(op, opset, domain)
    return defs.get_schema(op, opset, domain) if is_known else None


def defaults_of(schema: defs.OpSchema | None) -> dict[str, onnx.AttributeProto]:
    attributes = schema.attributes if schema else {}
    return {key: spec.default_value for key, spec in attributes.items() if spec.default_value.type}


def check(schema: defs.OpSchema, operator: Operator) -> None:
    """Refuse an operator whose ports or attributes are not those of its schema."""
    for what, names, least, most in (
        ("inputs", operator.inputs, schema.min_input, schema.max_input),
        ("outputs", operator.outputs, schema.min_output, schema.max_output),
    ):
        require(len(names) >= least and not any(names[most:]), f"it has {len(names)} {what}")
    for key, spec in schema.attributes.items():
        given = operator.attributes.get(key)
        require(given is not None or not spec.required, f"it needs the attribute {key!r}")
        kind: Any = spec.type
        fits = given is None or given.type == kind.value
        require(fits, f"its attribute {key!r} must be of the type {kind.name}")


def function_of(
    schema: defs.OpSchema, opset: int, operator: Operator, operands: Sequence[Value | None]
) -> FunctionProto | None:
    """The body that defines the operator for these attributes and types, if ONNX has one."""
    untyped = schema.function_opset_versions  # type: ignore[attr-defined]
    typed = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not (versions := typed or untyped):
        return None
    # A body may be written in a later opset than the operator that it defines.
    version = max((v for v in versions if v <= opset), default=min(versions))
    try:
        if typed:
            types = [type_proto(value.type) if value else TypeProto() for value in operands]
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version,
                node_proto(operator).SerializeToString(),
                [t.SerializeToString() for t in types],
            )
        else:
            body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    except _REFUSALS:
        return None
    function = FunctionProto.FromString(body)
    return function if function.node else None


def inferred_types(
    schema: defs.OpSchema, operator: Operator, operands: Sequence[Value | None]
) -> dict[str, TypeProto]:
    """The outputs' types by ONNX's inference, for showing an operator that nnkit cannot run."""
    named = {name: value for name, value in zip(operator.inputs, operands, strict=True) if value}
    small = {
        name: numpy_helper.from_array(value.known)
        for name, value in named.items()
        if value.known is not None and value.known.size <= MAX_CONTENTS
    }
    try:
        types = {name: type_proto(value.type) for name, value in named.items()}
        return onnx.shape_inference.infer_node_outputs(schema, node_proto(operator), types, small)
    except (*_REFUSALS, KeyError):
        return {}


def node_proto(operator: Operator) -> NodeProto:
    node = NodeProto(
        op_type=operator.op, domain=operator.domain, input=operator.inputs, output=operator.outputs
    )
    for key, attribute in operator.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = key  # one that a function passed on bears the caller's name
    return node
