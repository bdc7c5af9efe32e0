"""Everything that one model file holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from nnkit.errors import InputError
from nnkit.ir.graph import Graph


class Aliases(NamedTuple):
    """A signature's own names for inputs and outputs, each with the tensor that it stands for."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Module:
    name: str
    graphs: Mapping[str, Graph]
    """A graph for each signature."""
    entry: str
    """The signature that is shown and run."""
    path: Path | None = None
    description: str = ""
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    aliases: Mapping[str, Aliases | None] = field(default_factory=dict, kw_only=True)
    """By signature, if the format has them. None where the file declares no signature."""
    files: tuple[Path, ...] = ()
    """All that it was read from, resolved: `path`, and any that hold its weights."""
    stores_provenance: bool = field(default=True, kw_only=True)
    """Whether a file that is written for it gets the graphs' provenance."""
    changes: tuple[str, ...] = field(default=(), kw_only=True)
    """The passes and edits since it was read or built."""

    def __post_init__(self) -> None:
        for graph in self.graphs.values():
            graph.freeze()

    @classmethod
    def of(cls, graph: Graph, description: str = "") -> Module:
        return cls(graph.name, {"main": graph}, "main", description=description)

    @property
    def graph(self) -> Graph:
        return self.graphs[self.entry]

    @property
    def is_first_signature(self) -> bool:
        """TFLite's metadata describes only that one."""
        return self.entry == next(iter(self.graphs))

    @property
    def label(self) -> str:
        """Its name, with a word that tells it from the model that it was made of."""
        word = "quantized" if self.changes == ("quantize",) else "edited"
        return f"{self.name} ({word})" if self.changes else self.name

    def was_read_from(self, path: Path) -> bool:
        """Whether `path` is, or links to, one of its files."""
        for file in self.files:
            with suppress(OSError):
                if file.samefile(path):
                    return True
        return False

    def entered_at(self, signature: str | None) -> Module:
        if signature is not None and signature not in self.graphs:
            known = ", ".join(self.graphs)
            raise InputError(f"{self.name} has no signature {signature!r}; it has {known}")
        return self if signature is None else replace(self, entry=signature)

    def transformed(self, transform: Callable[[Graph], Graph]) -> Module:
        return replace(self, graphs={key: transform(graph) for key, graph in self.graphs.items()})
