"""What the reader of an ONNX operator is given, and the registry of those readers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from onnx import AttributeProto, helper

from nnkit.errors import UnsupportedError
from nnkit.formats.onnx import schemas
from nnkit.formats.onnx.reader.scope import Scope
from nnkit.formats.onnx.records import Operator
from nnkit.formats.onnx.tensors import dtype_of, text
from nnkit.ir import Value
from nnkit.ops import OPS
from nnkit.ops.base import require
from nnkit.rewrite import Operand, Sketch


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
        if taken.get("auto_pad") == "":  # as some exporters write it
            taken["auto_pad"] = "NOTSET"
        return self.sketch.ops(name, operands, taken)

    def only(self, understood: Container[str], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The `understood` ones of `attrs`. All others must have their defaults."""
        for key, value in attrs.items():
            if key not in understood and (key not in self.defaults or value != self.defaults[key]):
                raise UnsupportedError(f"the attribute {key}")
        return {key: value for key, value in attrs.items() if key in understood}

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


Reader = Callable[..., Value | Sequence[Value | None]]
"""Takes the call, the operator's inputs, and its attributes as keywords. Returns its outputs.

The operator stays opaque if it sets an attribute for which the reader has no keyword, or asks for
an output that the reader does not return.
"""

_Reader = TypeVar("_Reader", bound=Reader)

READERS: dict[tuple[str, str], list[tuple[range, Reader]]] = {}
"""By domain and op, with the opsets that each is for."""


def reads(
    *names: str, domain: str = "", since: int = 0, before: int = 1 << 31
) -> Callable[[_Reader], _Reader]:
    """Register a reader for the opsets in `range(since, before)`."""

    def register(reader: _Reader) -> _Reader:
        for name in names:
            READERS.setdefault((domain, name), []).append((range(since, before), reader))
        return reader

    return register
