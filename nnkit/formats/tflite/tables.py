"""Reading flatbuffer tables through the `tflite` package."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite
from flatbuffers.table import Table

from nnkit.formats.tflite.slots import NOTHING
from nnkit.ir import Array, Ints

T = TypeVar("T")


class Bounded(np.ndarray[Any, Any]):
    """Bytes whose slices fail at the end: flatbuffers would silently shorten a cut-off string."""

    def __getitem__(self, key: Any) -> Any:
        if key.stop > len(self):
            raise IndexError(key)
        return super().__getitem__(key)


def enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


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


def by_name(table: Mapping[str, T]) -> dict[str, T]:
    """Each key of `table` lists operators, with spaces between them."""
    return {name: entry for names, entry in table.items() for name in names.split()}
