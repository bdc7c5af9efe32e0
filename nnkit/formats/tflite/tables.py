"""Reading flatbuffer tables, through the `tflite` package or, where that is too old, by slot."""

from __future__ import annotations

import functools
import inspect
import re
import struct
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers.table import Table

from nnkit.ir import Array, Ints

OUT_OF_BOUNDS = (struct.error, IndexError, TypeError, ValueError, OverflowError)
"""What flatbuffers raises for an offset or a length that the file cannot honour."""

NOTHING = np.frombuffer(b"", np.uint8)


class Bounded(np.ndarray[Any, Any]):
    """Bytes whose slices fail at the end: flatbuffers would silently shorten a cut-off string."""

    def __getitem__(self, key: Any) -> Any:
        if key.stop > len(self):
            raise IndexError(key)
        return super().__getitem__(key)


def enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def vector(table: Any, field: str) -> Array:
    absent = table is None or getattr(table, f"{field}IsNone")()
    return NOTHING if absent else getattr(table, f"{field}AsNumpy")()


def ints(table: Any, field: str) -> Ints:
    return tuple(vector(table, field).tolist())


def tables(table: Any, field: str) -> list[Any]:
    count, item = getattr(table, f"{field}Length")(), getattr(table, field)
    if count:
        item(count - 1)  # fails at once if the count is a lie
    return [item(index) for index in range(count)]


def typed(name: str, union: Table) -> Any:
    """A union's member as the package's class `name`."""
    table = getattr(tflite, name)()
    table.Init(union.Bytes, union.Pos)
    return table


class Slots:
    """A table's fields by their places in the schema, counted from 0."""

    def __init__(self, table: Any) -> None:
        self._table = table if isinstance(table, Table) else table._tab

    @classmethod
    def root(cls, data: bytes) -> Slots:
        return cls(Table(data, struct.unpack_from("<I", data)[0]))

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def has_any_from(self, slot: int) -> bool:
        return any(map(self._offset, range(slot, slot + 8)))

    def number(self, slot: int, code: str) -> int:
        """A scalar with `struct`'s type code; 0 if it is absent."""
        offset, table = self._offset(slot), self._table
        return offset and int(struct.unpack_from(f"<{code}", table.Bytes, table.Pos + offset)[0])

    def text(self, slot: int) -> str:
        offset = self._offset(slot)
        return text(self._table.String(self._table.Pos + offset)) if offset else ""

    def ints(self, slot: int) -> Ints:
        return tuple(self.array(slot, flatbuffers.number_types.Int32Flags).tolist())

    def array(self, slot: int, flags: type) -> Array:
        offset = self._offset(slot)
        return self._table.GetVectorAsNumpy(flags, offset) if offset else NOTHING

    def scalar(self, slot: int, flags: type) -> Any:
        return self._table.GetSlot(4 + 2 * slot, 0, flags)

    def has(self, slot: int) -> bool:
        return bool(self._offset(slot))

    def table(self, slot: int) -> Slots:
        table = self._table
        return Slots(Table(table.Bytes, table.Indirect(table.Pos + self._offset(slot))))

    def texts(self, slot: int) -> list[str]:
        places = (
            self._table.Vector(self._offset(slot)) + 4 * i for i in range(len(self.ints(slot)))
        )
        return [text(self._table.String(place)) for place in places]

    def tables(self, slot: int) -> list[Slots]:
        table, count = self._table, len(self.ints(slot))
        places = (table.Vector(self._offset(slot)) + 4 * index for index in range(count))
        return [Slots(Table(table.Bytes, table.Indirect(place))) for place in places]


def options_of(table: Any) -> SimpleNamespace:
    """An options table under the schema's own field names."""
    return SimpleNamespace(
        **{
            field: ints(table, accessor) if is_vector else getattr(table, accessor)()
            for field, accessor, is_vector in accessors(type(table).__name__)
        }
    )


@functools.cache
def default_options(name: str) -> SimpleNamespace:
    builder = flatbuffers.Builder()
    builder.StartObject(0)
    builder.Finish(builder.EndObject())
    return options_of(getattr(tflite, name).GetRootAs(builder.Output()))


@functools.cache
def slot_count(name: str) -> int:
    """How many fields the package knows the table `name` to have, retired ones included."""
    builder = flatbuffers.Builder()
    getattr(tflite, f"{name}Start")(builder)
    return len(builder.current_vtable)


@functools.cache
def accessors(table: str) -> list[tuple[str, str, bool]]:
    """Each field's name in the schema and in the package, and whether it is a vector."""
    members = vars(getattr(tflite, table))
    methods = {name for name, member in members.items() if inspect.isfunction(member)}
    helpers = {name + suffix for name in methods for suffix in ("AsNumpy", "Length", "IsNone")}
    return [
        (re.sub("(?<!^)(?=[A-Z])", "_", name).lower(), name, f"{name}AsNumpy" in methods)
        for name in sorted(methods - helpers - {"Init"})
    ]
