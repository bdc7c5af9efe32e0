"""A net's layers and their parameters as records, the same for text and binary files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nnkit.formats.caffe.parsing import Fields
from nnkit.formats.caffe.schema import ENUMS, MESSAGES, net_class


class Params:
    """One message: its fields are attributes, with Caffe's defaults. `in` tells what is given."""

    def __init__(self, message: str, given: Fields) -> None:
        self._message = message
        self._given = given

    def __contains__(self, name: str) -> bool:
        return name in self._given and name in MESSAGES[self._message]

    def __getattr__(self, name: str) -> Any:
        field = MESSAGES[self._message][name]
        if field.type in MESSAGES and field.repeats:
            return [Params(field.type, item) for item in self._given.get(name, ())]
        if field.type in MESSAGES:
            return Params(field.type, self._given.get(name, {}))
        if name in self._given:
            return self._given[name]
        if field.type in ENUMS:
            return field.default or ENUMS[field.type][0]
        if field.type == "bytes" and not field.repeats:
            return field.default
        message = net_class("binary").DESCRIPTOR.file.message_types_by_name[self._message]
        return message.fields_by_name[name].default_value


def unknown_fields(message: str, given: Fields) -> Iterator[str]:
    """The fields and enum values, at any depth, that nnkit does not know and that may matter."""
    for name, value in given.items():
        if (field := MESSAGES[message].get(name)) is None:
            if name != "engine" and not name.endswith("filler"):
                yield name
        elif field.type in MESSAGES and field.type != "Ignored" and not field.repeats:
            yield from unknown_fields(field.type, value)
        elif field.type in ENUMS and field.type != "Engine" and value not in ENUMS[field.type]:
            yield f"{name}: {value}"


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    fields: Fields
    """All that the file says of it, under the current format's names."""

    def params(self, message: str) -> Params:
        return Params(message, self.fields.get(message, {}))

    @property
    def blobs(self) -> list[Any]:
        return list(self.fields.get("blobs", ()))

    @property
    def blob_names(self) -> list[str]:
        """Layers share the blobs to which they give the same name. Most have none."""
        return [sharing.get("name", "") for sharing in self.fields.get("param", ())]

    @property
    def attrs(self) -> Fields:
        """The fields of all its messages of parameters, and its own unknown fields."""
        attrs: Fields = {}
        for name, value in self.fields.items():
            if name.endswith("_param") and isinstance(value, dict):
                attrs |= value
            elif name not in MESSAGES["Layer"]:
                attrs[name] = value
        return attrs

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.type})"
