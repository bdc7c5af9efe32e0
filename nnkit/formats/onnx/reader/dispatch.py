"""Reading one ONNX operator, and the function bodies that it may expand to.

An operator is read by the first of these that applies: a user's converter, a function of the
model, a `@reads` function, nnkit's op of the same name, and the body that ONNX defines it by.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from nnkit.errors import UnsupportedError
from nnkit.formats.custom import CONVERTERS, CustomLayer, convert
from nnkit.formats.onnx import schemas
from nnkit.formats.onnx.reader.context import READERS, OnnxCall, Reader
from nnkit.formats.onnx.reader.guards import Guards
from nnkit.formats.onnx.reader.scope import Scope
from nnkit.formats.onnx.records import initializers_of, opsets_of
from nnkit.formats.onnx.tensors import text
from nnkit.formats.operands import parameters_of
from nnkit.ir import Value
from nnkit.ops import OPS, OPSET
from nnkit.ops.base import require
from nnkit.rewrite import Sketch

_ATTRIBUTE_TYPES = {
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "Ints": "INTS",
    "tuple[float, ...]": "FLOATS",
}


def read_operator(
    call: OnnxCall, operands: Sequence[Value | None], guards: Guards
) -> dict[str, Value]:
    """The outputs by name, or an UnsupportedError with the reason why it must stay opaque."""
    operands = list(operands)
    while operands and operands[-1] is None:
        operands.pop()
    guards.note_inputs(call)
    result = _results(call, operands)
    results = dict(enumerate([result] if isinstance(result, Value) else result))
    outputs = {}
    for port, name in enumerate(call.operator.outputs):
        if name and (value := results.get(port)):
            outputs[name] = value
        elif name:
            formal = call.schema.outputs[port:] if call.schema else []
            raise UnsupportedError(f"the output {formal[0].name if formal else port}")
    return guards.guarded(call, outputs)


def _results(call: OnnxCall, operands: list[Value | None]) -> Value | Sequence[Value | None]:
    operator, schema = call.operator, call.schema
    op, domain = operator.op, operator.domain
    if converter := CONVERTERS.get(("onnx", operator.qualified_op), CONVERTERS.get(("onnx", op))):
        return convert(converter, CustomLayer(operator.label, operands, call.attrs, call.op))
    if function := call.scope.file.functions.get((domain, op, operator.overload)):
        defaults = {text(a.name): a for a in function.attribute_proto}
        return _inlined(call, function, operands, defaults)
    if schema:
        if not domain and schema.since_version > schemas.NEWEST_OPSET:
            raise UnsupportedError(f"as opset {schema.since_version} defines it")
        schemas.check(schema, operator)
        call.only(schema.attributes, call.attrs)
    elif not domain and op != "SimplifiedLayerNormalization":  # onnxruntime puts its own there
        raise UnsupportedError(f"opset {call.opset} has no such op")
    for opsets, reader in READERS.get((domain, op), ()):
        if call.opset in opsets:
            return _apply(reader, call, operands)
    if schema and not domain and op in OPS and OPS[op].in_onnx:
        if call.opset >= schemas.MEANING_SINCE.get(op, 1):
            return _one_to_one(call, operands)
        raise UnsupportedError(f"as opset {call.opset} defines it")
    if domain and not schema:
        raise UnsupportedError(f"a custom op of {domain}")
    return expanded(call, *operands)


def _one_to_one(call: OnnxCall, operands: Sequence[Value | None]) -> Sequence[Value | None]:
    """nnkit's op of the same name, or ONNX's function where that lacks an attribute or output."""
    name = call.operator.op
    ours = schemas.schema_of(name, "", OPSET)
    try:
        if ours and len(operands) > ours.max_input:
            raise UnsupportedError(f"{len(operands)} inputs")
        return call.as_op(name, *operands, **call.attrs)
    except UnsupportedError:
        if call.schema and schemas.function_of(call.schema, call.opset, call.operator, operands):
            return expanded(call, *operands)
        raise


def _apply(
    reader: Reader, call: OnnxCall, operands: Sequence[Value | None]
) -> Value | Sequence[Value | None]:
    parameters = parameters_of(reader)
    kinds = {parameter.kind: parameter for parameter in parameters}
    ports = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    if rest := kinds.get(inspect.Parameter.VAR_POSITIONAL):
        is_whole = "None" in str(rest.annotation) or all(operands[len(ports) :])
        require(is_whole, "one of its inputs is missing")
    elif len(operands) > len(ports):
        raise UnsupportedError(f"{len(operands)} inputs")
    padded = [*operands, *[None] * (len(ports) - len(operands))]
    for port, operand in zip(ports, padded, strict=False):
        require(operand or "None" in str(port.annotation), f"its input {port.name!r} is missing")
    takes_all = inspect.Parameter.VAR_KEYWORD in kinds
    attrs = call.attrs if takes_all else call.only(keywords, call.attrs)
    for key, keyword in keywords.items():
        is_given = key in attrs or keyword.default is not keyword.empty
        require(is_given, f"it needs the attribute {key!r}")
        # Outside ONNX's own domain, no schema has checked the types.
        if (given := call.operator.attributes.get(key)) and not call.schema:
            kind = _ATTRIBUTE_TYPES[str(keyword.annotation).removesuffix(" | None")]
            fits = given.type == AttributeProto.AttributeType.Value(kind)
            require(fits, f"its attribute {key!r} must be of the type {kind}")
    return reader(call, *padded, **attrs)


def expanded(call: OnnxCall, *operands: Value | None) -> Sequence[Value | None]:
    """The outputs of the function body by which ONNX defines the operator."""
    body = call.schema and schemas.function_of(call.schema, call.opset, call.operator, operands)
    if not body:
        raise UnsupportedError("")
    return _inlined(call, body, operands, schemas.defaults_of(call.schema))


def _inlined(
    call: OnnxCall,
    function: FunctionProto,
    operands: Sequence[Value | None],
    defaults: Mapping[str, AttributeProto],
) -> Sequence[Value | None]:
    require(len(operands) <= len(function.input), f"it has {len(operands)} inputs")
    given = dict.fromkeys(map(text, function.input)) | dict(
        zip(map(text, function.input), operands, strict=False)
    )
    opsets = {**call.scope.opsets, **opsets_of(function.opset_import)}
    bindings = {**defaults, **call.operator.attributes}
    scope = replace(call.scope.nested(), opsets=opsets, bindings=bindings, values=given)
    wanted = [text(name) if call.wants(port) else "" for port, name in enumerate(function.output)]
    return _inline(scope, function.node, wanted, call.sketch)


def _inline(
    scope: Scope, nodes: Sequence[NodeProto], outputs: Sequence[str], sketch: Sketch
) -> list[Value | None]:
    """Add to one layer those of `nodes` that the `outputs` depend on."""
    needed, operators = set(outputs) - {""}, []
    for operator in reversed(scope.operators(nodes, outputs)):
        if needed.intersection(operator.outputs):
            needed.update(filter(None, operator.inputs + operator.captures))
            operators.append(operator)
    guards = Guards(outputs)
    for operator in reversed(operators):
        try:
            operands = list(map(scope.value, operator.inputs))
            results = read_operator(OnnxCall(operator, sketch, scope), operands, guards)
        except UnsupportedError as error:
            if str(error).startswith("it needs "):
                raise
            reason = f"it needs {operator.op}" + (f": {error}" if str(error) else "")
            raise UnsupportedError(reason) from None
        # What types alone decide, as shapes do, needs no node.
        scope.values |= {
            name: sketch.constant(v.known) if v.data is None and v.known is not None else v
            for name, v in results.items()
        }
    return list(map(scope.value, outputs))


def inline_graph(outer: Scope, graph: GraphProto, sketch: Sketch) -> list[Value | None]:
    """Add to one layer a subgraph that takes no inputs."""
    scope = outer.nested(outer=outer)
    for name, tensor in initializers_of(graph).items():
        scope.values[name] = sketch.constant(outer.file.storage.array(tensor), name=name)
    return _inline(scope, graph.node, [text(entry.name) for entry in graph.output], sketch)
