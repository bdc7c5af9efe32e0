"""The choices of a quantization as plain data, which a user can edit, store and apply again."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnkit.errors import FileError, InputError
from nnkit.files import check_version, read_file
from nnkit.ir import Graph, Node, SourceLayer

VERSION = 1
BITS = {"int8": 8, "int16": 16}
"""The precisions that round activations, and so need inputs."""
WEIGHTS_ONLY = ("dynamic", "int8_weights", "int4_weights")
FLOAT = "float32"


@dataclass(frozen=True)
class Recipe:
    precision: str = "int8"
    io: bool = False
    layers: Mapping[str, str] = field(default_factory=dict)
    """Another precision for a layer, an ONNX node, or all layers in a module."""

    def __post_init__(self) -> None:
        _check_precision(self.precision, (*BITS, *WEIGHTS_ONLY))
        if not isinstance(self.io, bool):
            raise InputError(f"io must be True or False, not {self.io!r}")
        if self.io and self.precision not in BITS:
            raise InputError(f"{self.precision} keeps activations in float, so it has no io=True")
        if not isinstance(self.layers, Mapping) or not all(isinstance(x, str) for x in self.layers):
            raise InputError(f"layers must map names to precisions, not be {self.layers!r}")
        for precision in self.layers.values():
            _check_precision(precision, (*BITS, *WEIGHTS_ONLY, FLOAT))

    @classmethod
    def of(cls, given: Mapping[str, Any] | str | os.PathLike[str]) -> Recipe:
        """From what `as_dict` gives, or a JSON file of that."""
        entries: Any = given
        if isinstance(given, str | os.PathLike):
            try:
                entries = json.loads(read_file(Path(given)))
            except (ValueError, RecursionError) as error:
                raise FileError(f"cannot read the recipe {given}: {error}") from None
        if not isinstance(entries, Mapping):
            raise InputError(f"a recipe must be a dict or a JSON file of one, not {entries!r:.80}")
        check_version("the recipe", entries.get("version", VERSION), VERSION)
        if unknown := set(entries) - {"version", "precision", "io", "layers"}:
            raise InputError(
                f"a recipe has precision, io and layers, but no {min(map(repr, unknown))}"
            )
        return cls(**{key: value for key, value in entries.items() if key != "version"})

    def as_dict(self) -> dict[str, Any]:
        layers = dict(self.layers)
        return {"version": VERSION, "precision": self.precision, "io": self.io, "layers": layers}

    @property
    def needs_inputs(self) -> bool:
        return any(precision in BITS for precision in (self.precision, *self.layers.values()))

    def with_layers(self, layers: Mapping[str, str]) -> Recipe:
        return replace(self, layers={**self.layers, **layers})

    def choice_for(self, node: Node) -> str | None:
        """What `layers` says of the node: by a layer's name, or else by the innermost module."""
        names = (name for source in reversed(node.sources) for name in _names_of(source))
        return next((self.layers[name] for name in names if name in self.layers), None)

    def precision_of(self, node: Node) -> str:
        return self.choice_for(node) or self.precision

    def weights_only_for(self, node: Node) -> str | None:
        """A table of embeddings has no activations to round, only its rows."""
        precision = self.precision_of(node)
        if precision in BITS and node.op == "Gather":
            return "int8_weights"
        return precision if precision in WEIGHTS_ONLY else None

    def check_names(self, graph: Graph) -> None:
        known = {name for node in graph.nodes for x in node.sources for name in _names_of(x)}
        for name in self.layers.keys() - known:
            raise InputError(f"{graph.name} has no layer {name!r}; model.summary() lists them")


def _names_of(source: SourceLayer) -> list[str]:
    parts = source.module.split(".")
    modules = (".".join(parts[:end]) for end in range(len(parts), 0, -1))
    return [name for name in (source.name, source.node, *modules) if name]


def _check_precision(precision: object, allowed: tuple[str, ...]) -> None:
    if precision not in allowed:
        raise InputError(f"there is no precision {precision!r}; there are {', '.join(allowed)}")
