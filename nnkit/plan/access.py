"""The C with which a template reaches the elements of its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Access(NamedTuple):
    types: Mapping[str, str]
    """Of each operand, as it is stored."""
    lanes: int
    readers: Mapping[str, Callable[[str, int], str]]
    """For an operand that is inlined, the call for so many elements from an index on."""
    returns: bool
    """The kernel is itself inlined, and returns what it would store."""

    def load(self, name: str, index: str, kind: str, one: bool = False) -> str:
        """A vector of `kind` from the operand `name`: a run of elements, or `one` in every lane."""
        stored = self.types[name]
        if name in self.readers:
            elements = self.readers[name](index, 1 if one else self.lanes)
            return f"{'SPLAT' if one else 'CONVERT'}({kind}, {elements})"
        if one:
            element = f"vload_half({index}, {name})" if stored == "half" else f"{name}[{index}]"
            return f"SPLAT({kind}, {element})"
        if stored == "half":
            return f"LOAD_HALF({name} + {index})"
        vector = f"LOAD({stored}, {name} + {index})"
        return vector if stored == kind else f"CONVERT({kind}, {vector})"

    def fetch(self, name: str, index: str, lanes: int) -> str:
        """Elements as they are stored. A GPU waits for them only once they are `widened`."""
        if name in self.readers:
            return self.readers[name](index, lanes)
        if self.types[name] == "half":
            return f"LOAD_{lanes}(ushort, (global const ushort*){name} + ({index}))"
        return f"LOAD_{lanes}({self.types[name]}, {name} + ({index}))"

    def fetched(self, name: str, lanes: int) -> str:
        """The type of what `fetch` gives."""
        return vector_type("ushort" if self.types[name] == "half" else self.types[name], lanes)

    def widened(self, name: str, variable: str, kind: str, lanes: int) -> str:
        stored = self.types[name]
        if stored == "half":
            stored, variable = "float", _from_half(variable, lanes)
        return variable if stored == kind else f"CONVERT_{lanes}({kind}, {variable})"

    def store(self, index: str, term: str, kind: str) -> str:
        if (stored := self.types["y"]) == "half":
            if not self.returns:
                return f"STORE_HALF({term}, y + {index});"
            rounding = (
                f"const VECTOR(float) unrounded = {term}; CHECK_HALF(unrounded); "
                f"{vector_type('vstore_half', self.lanes)}(unrounded, 0, (half*)&bits);"
            )
            return f"VECTOR(ushort) bits; {rounding} return {_from_half('bits', self.lanes)};"
        vector = term if stored == kind else f"CONVERT({stored}, {term})"
        return f"return {vector};" if self.returns else f"STORE({stored}, {vector}, y + {index});"


def vector_type(kind: str, lanes: int) -> str:
    return f"{kind}{lanes}" if lanes > 1 else kind


def _from_half(variable: str, lanes: int) -> str:
    return f"{vector_type('vload_half', lanes)}(0, (const half*)&{variable})"
