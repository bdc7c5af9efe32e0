"""Reading a flatbuffer table's fields by slot, where no generated class knows them."""

from __future__ import annotations

import struct
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.table import Table

from nnkit.ir import Array, Ints

OUT_OF_BOUNDS = (struct.error, IndexError, TypeError, ValueError, OverflowError)
"""What flatbuffers raises for an offset or a length that the file cannot honour."""

NOTHING = np.frombuffer(b"", np.uint8)


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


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
