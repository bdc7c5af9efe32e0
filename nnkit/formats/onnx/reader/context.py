"""What a function needs to express one ONNX operator in nnkit's ops.

An operator is read by the first of these that applies: a user's converter, a function of the
model, a `@lowers` function, nnkit's op of the same name, and the body that ONNX defines it by.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import AttributeProto, FunctionProto, helper

from nnkit.errors import UnsupportedError
from nnkit.formats.custom import CONVERTERS, CustomLayer, convert
from nnkit.formats.onnx import schemas
from nnkit.formats.onnx.records import Operator, opsets_of
from nnkit.formats.onnx.tensors import dtype_of, text
from nnkit.ir import Ints, Value
from nnkit.ops import OPS, OPSET
from nnkit.ops.base import require
from nnkit.ops.dims import known_ints
from nnkit.rewrite import Operand, Sketch

if TYPE_CHECKING:
    from nnkit.formats.onnx.reader.scope import Scope

_ATTRIBUTE_TYPES = {
    "int": "INT",
    "float": "FLOAT",
    "str": "STRING",
    "Ints": "INTS",
    "tuple[float, ...]": "FLOATS",
}


class OnnxCall:
    """One operator of the file, and the sketch that receives its nodes."""

    def __init__(self, operator: Operator, sketch: Sketch, scope: Scope) -> None:
        self.operator = operator
        self.sketch = sketch
        self.scope = scope
        self.op = sketch.op
        self.opset = scope.opsets.get(operator.domain, 0)
        """The version of the operator's domain."""
        self.schema = schemas.schema_of(operator.op, operator.domain, self.opset)

    def wants(self, port: int) -> bool:
        """Whether the file asks for this output."""
        return any(self.operator.outputs[port : port + 1])

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        return {key: self._decoded(a) for key, a in schemas.defaults_of(self.schema).items()}

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        """Its attributes over its opset's defaults. Lists are tuples and tensors are arrays."""
        given = {key: self._decoded(a) for key, a in self.operator.attributes.items()}
        return self.defaults | given

    def as_op(self, name: str, /, *operands: Operand, **attrs: Any) -> list[Value]:
        """Add nnkit's op `name` from attributes as ONNX writes them.

        One that the op lacks makes the operator opaque, unless it has its default.
        """
        types = {spec.name: str(spec.type) for spec in fields(OPS[name])}
        taken = {
            key: dtype_of(value) if "dtype" in types[key] and isinstance(value, int) else value
            for key, value in self.only(types, attrs).items()
        }
        return self.sketch.ops(name, operands, taken)

    def only(self, understood: Container[str], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The `understood` ones of `attrs`. All others must have their defaults."""
        for key, value in attrs.items():
            if key not in understood and (key not in self.defaults or value != self.defaults[key]):
                raise UnsupportedError(f"the attribute {key}")
        return {key: value for key, value in attrs.items() if key in understood}

    def expanded(self, *operands: Value | None) -> Sequence[Value | None]:
        """The outputs of the function body by which ONNX defines the operator."""
        body = self.schema and schemas.function_of(self.schema, self.opset, self.operator, operands)
        if not body:
            raise UnsupportedError("")
        return self.inlined(body, operands, schemas.defaults_of(self.schema))

    def inlined(
        self,
        function: FunctionProto,
        operands: Sequence[Value | None],
        defaults: Mapping[str, AttributeProto],
    ) -> Sequence[Value | None]:
        require(len(operands) <= len(function.input), f"it has {len(operands)} inputs")
        given = dict.fromkeys(map(text, function.input)) | dict(
            zip(map(text, function.input), operands, strict=False)
        )
        opsets = {**self.scope.opsets, **opsets_of(function.opset_import)}
        scope = self.scope.for_function(given, opsets, {**defaults, **self.operator.attributes})
        wanted = [
            text(name) if self.wants(port) else "" for port, name in enumerate(function.output)
        ]
        return scope.inline(function.node, wanted, self.sketch)

    def _decoded(self, attribute: AttributeProto) -> Any:
        require(attribute.type, f"its attribute {text(attribute.name)!r} has no type")
        value = helper.get_attribute_value(attribute)
        decoders: dict[int, Callable[[Any], Any]] = {
            AttributeProto.STRING: text,
            AttributeProto.STRINGS: text,
            AttributeProto.TENSOR: self.scope.file.storage.array,
            AttributeProto.TENSORS: self.scope.file.storage.array,
            AttributeProto.SPARSE_TENSOR: self.scope.file.storage.array,
        }
        decode = decoders.get(attribute.type, lambda item: item)
        return tuple(map(decode, value)) if isinstance(value, list) else decode(value)


Lowering = Callable[..., Value | Sequence[Value | None]]
"""Takes a OnnxCall, the operator's inputs, and its attributes as keywords; returns its outputs.

An attribute that it has no keyword for makes the operator opaque, unless that has its default,
and so does a wanted output that it does not return.
"""

_Lowering = TypeVar("_Lowering", bound=Lowering)

LOWERINGS: dict[tuple[str, str], list[tuple[range, Lowering]]] = {}
"""By domain and op, with the opsets that each is for."""


def lowers(
    *names: str, domain: str = "", since: int = 0, before: int = 1 << 31
) -> Callable[[_Lowering], _Lowering]:
    """Register a lowering for the opsets from `since` up to, but without, `before`."""

    def register(lowering: _Lowering) -> _Lowering:
        for name in names:
            LOWERINGS.setdefault((domain, name), []).append((range(since, before), lowering))
        return lowering

    return register


def lower(call: OnnxCall, operands: Sequence[Value | None]) -> dict[str, Value]:
    """The outputs by name, or an UnsupportedError with the reason why it must stay opaque."""
    operands = list(operands)
    while operands and operands[-1] is None:
        operands.pop()
    result = _results(call, operands)
    results = dict(enumerate([result] if isinstance(result, Value) else result))
    outputs = {}
    for port, name in enumerate(call.operator.outputs):
        if name and (value := results.get(port)):
            outputs[name] = value
        elif name:
            formal = call.schema.outputs[port:] if call.schema else []
            raise UnsupportedError(f"the output {formal[0].name if formal else port}")
    return outputs


def _results(call: OnnxCall, operands: list[Value | None]) -> Value | Sequence[Value | None]:
    operator, schema = call.operator, call.schema
    op, domain = operator.op, operator.domain
    if converter := CONVERTERS.get(("onnx", operator.qualified_op), CONVERTERS.get(("onnx", op))):
        return convert(converter, CustomLayer(operator.label, operands, call.attrs, call.op))
    if function := call.scope.file.functions.get((domain, op, operator.overload)):
        return call.inlined(function, operands, {text(a.name): a for a in function.attribute_proto})
    if schema:
        if not domain and schema.since_version > schemas.NEWEST_OPSET:
            raise UnsupportedError(f"as opset {schema.since_version} defines it")
        schemas.check(schema, operator)
        call.only(schema.attributes, call.attrs)
    elif not domain:
        raise UnsupportedError(f"opset {call.opset} has no such op")
    for opsets, lowering in LOWERINGS.get((domain, op), ()):
        if call.opset in opsets:
            return _apply(lowering, call, operands)
    if schema and not domain and op in OPS and OPS[op].in_onnx:
        if call.opset >= schemas.MEANING_SINCE.get(op, 1):
            return _one_to_one(call, operands)
        raise UnsupportedError(f"as opset {call.opset} defines it")
    if domain and not schema:
        raise UnsupportedError(f"a custom op of {domain}")
    return call.expanded(*operands)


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
            return call.expanded(*operands)
        raise


@functools.cache
def _parameters(lowering: Lowering) -> list[inspect.Parameter]:
    return list(inspect.signature(lowering).parameters.values())[1:]


def _apply(
    lowering: Lowering, call: OnnxCall, operands: Sequence[Value | None]
) -> Value | Sequence[Value | None]:
    parameters = _parameters(lowering)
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
    return lowering(call, *padded, **attrs)


def fixed(value: Value, what: str) -> Ints:
    """The elements of an operand that must be known without a run."""
    if (numbers := known_ints(value)) is None:
        raise UnsupportedError(f"{what} computed at run time")
    return numbers
