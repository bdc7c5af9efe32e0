"""Parsing a prototxt or caffemodel into dicts of the fields that it sets, known or not."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from nnkit.errors import FileError
from nnkit.formats.caffe.schema import ENUMS, MESSAGES, Form, net_class

Fields = dict[str, Any]
"""Names are text, enums their words, repeated fields lists, and blobs protobuf's messages."""

_Outline = dict[str, list[Any]]
_CLOSERS = {"{": "}", "<": ">"}
_MAX_DEPTH = 32


def parse_binary(data: bytes, form: Form = "binary") -> Fields:
    try:
        return _given(net_class(form).FromString(data), {})
    except DecodeError:
        raise FileError("it is cut off, damaged or no .caffemodel") from None


def parse_text(data: bytes) -> Fields:
    if b"\0" in data:
        raise FileError("it is not UTF-8 text; if it is a prototxt, save it as UTF-8")
    # Stray bytes become escapes, so a name in any encoding equals the same in the caffemodel.
    lines = list(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "backslashreplace"))
    try:
        # protobuf can skip what the schema lacks but not tell of it, so its tokens are read twice.
        outline = _outline(text_format.Tokenizer(lines), "", 0)
        net = net_class("text", frozenset(_new_words(outline, "Net")))()
        text_format.ParseLines(lines, net, allow_unknown_field=True)
    except text_format.ParseError as error:
        line = min(max(error.GetLine() or 1, 1), len(lines))
        complaint = str(error).split(" : ", 1)[-1].rsplit("': ", 1)[-1]
        quote = "".join(lines[line - 1 : line]).strip()[:80]
        raise FileError(f"syntax error in line {line}, {quote!r}: {complaint[:200]}") from None
    return _given(net, outline)


def _outline(tokens: Any, closer: str, depth: int) -> _Outline:
    """The fields up to `closer`, read with no schema. Each has the list of its values."""
    fields: _Outline = {}
    while not tokens.LookingAt(closer):
        if tokens.AtEnd():
            raise tokens.ParseErrorPreviousToken(f"The file ends before the closing {closer}.")
        values = fields.setdefault(tokens.ConsumeIdentifier(), [])
        if not tokens.TryConsume(":") and tokens.token not in (*_CLOSERS, "["):
            raise tokens.ParseErrorPreviousToken('Expected ":" or "{" after a name.')
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    tokens.NextToken()
    return fields


def _value(tokens: Any, depth: int) -> Any:
    if closer := _CLOSERS.get(tokens.token):
        if depth == _MAX_DEPTH:
            raise tokens.ParseError("Messages are nested too deeply.")
        tokens.NextToken()
        return _outline(tokens, closer, depth + 1)
    if tokens.token.startswith(("'", '"')):
        return _text(tokens.ConsumeByteString())
    if tokens.token.isidentifier():
        word = tokens.ConsumeIdentifier()
        return {"true": True, "false": False}.get(word.lower(), word)
    if tokens.token.lstrip("-").isdecimal() or "x" in tokens.token:
        return tokens.ConsumeInteger()
    return tokens.ConsumeFloat()


def _new_words(outline: _Outline, message: str) -> Iterator[tuple[str, str]]:
    """The values that a fork has added to enums."""
    for name, field in MESSAGES[message].items():
        for value in outline.get(name, ()):
            if field.type in MESSAGES and isinstance(value, dict):
                yield from _new_words(value, field.type)
            elif field.type in ENUMS and value not in ENUMS[field.type]:
                word = str(value)
                if word.isascii() and word.isidentifier() and word != "_":
                    yield field.type, word


def _given(message: Any, outline: _Outline) -> Fields:
    known = message.DESCRIPTOR.fields_by_name
    fields = {f"field {field.field_number}": field.data for field in UnknownFieldSet(message)}
    fields |= {name: _untyped(values) for name, values in outline.items() if name not in known}
    for field, value in message.ListFields():
        repeats = MESSAGES[message.DESCRIPTOR.name][field.name].repeats
        items = list(value) if repeats else [value]
        if field.enum_type:
            items = [field.enum_type.values_by_number[item].name for item in items]
        elif field.message_type and field.name != "blobs":
            outlines = outline.get(field.name) or [{}] * len(items)
            items = list(map(_given, items, outlines))
        elif field.type == field.TYPE_BYTES:
            items = list(map(_text, items))
        fields[field.name] = items if repeats else items[0]
    return fields


def _untyped(values: list[Any]) -> Any:
    """With no schema, a field is a list only if it is given other than once."""
    items = [
        {name: _untyped(inner) for name, inner in value.items()}
        if isinstance(value, dict)
        else value
        for value in values
    ]
    return items[0] if len(items) == 1 else items


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
