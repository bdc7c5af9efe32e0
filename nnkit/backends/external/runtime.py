"""The base of onnxruntime and LiteRT, which run a file and show its tensors, but take none."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from types import ModuleType

from nnkit import formats
from nnkit.backends.base import GraphBackend
from nnkit.backends.external.process import MissingRuntime
from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.options import ReadOptions, WriteOptions
from nnkit.formats.sources import SOURCES, Source
from nnkit.ir import Array, Graph, Module, Origin
from nnkit.ops import Visitor


def imported(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingRuntime(
            f"this backend needs {module.partition('.')[0]}, from nnkit's 'runtimes' extra "
            "(pip install '.[runtimes]' in the checkout)"
        ) from error


class ExternalRuntime(GraphBackend):
    """Runs the file that the model was loaded from, or else an export in its own format."""

    may_quantize = can_override_constants = True

    def __init__(self, graph: Graph, description: str) -> None:
        self.description = description
        self._graph = self._file_graph = graph
        source = SOURCES.get(graph)
        if source is None or source.path.suffix.lower() != self.suffix:
            self.description += ", as exported"
            # Weights may lie beside the file. Windows cannot delete them while they are mapped.
            self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            path = Path(self._folder.name, f"export{self.suffix}")
            self.export(path)
            self._file_graph = formats.read(path, ReadOptions()).graph
            source = SOURCES.get(self._file_graph)
        assert source
        self.source: Source = source
        self._places = self._find_places()

    def export(self, path: Path) -> None:
        formats.write(Module.of(self._graph), path, WriteOptions())

    def tensors(
        self, feeds: Mapping[str, Array], names: Collection[str], is_plain: bool
    ) -> dict[str, Array]:
        """Run the file, and return those of its tensors in `names` that the runtime holds.

        A plain run is for the outputs alone. Keeping tensors changes how a runtime fuses ops and
        reuses memory, so only a plain run shows what a user gets.
        """
        raise NotImplementedError

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        wanted = [*(value.name for value in self._graph.own_outputs), *keep]
        places = {
            x: self._places[x] for x in (self._places if visit else wanted) if x in self._places
        }
        is_plain = not visit and set(keep) <= set(self._graph.outputs)
        arrays = self.tensors(feeds, {name for name, _, _ in places.values()}, is_plain)
        results = {x: feeds[x] for x in wanted if x in feeds}
        results |= {x: data for x in wanted if (data := self._graph.value(x).data) is not None}
        for name, (other, ours, theirs) in places.items():
            if other in arrays:
                results[name] = _in_layout(theirs.to_source(arrays[other]), ours, self._graph, name)
                if visit:
                    visit(name, results[name])
        for name in wanted:
            if name not in results:
                raise InputError(f"{self.description} does not show the tensor {name!r}")
        return results

    def _find_places(self) -> dict[str, tuple[str, Origin, Origin]]:
        """For each value: the file's tensor that holds it, its own origin, and that tensor's."""
        graph, file = self._graph, self._file_graph
        same = Origin("")
        if file is graph:
            named = (v.name for v in graph.values if any(o.tensor == v.name for o in v.origins))
            return {name: (name, same, same) for name in named}
        holders = {(o.tensor, v.dtype): (v.name, o) for v in file.values for o in v.origins}
        places = {}
        for value in graph.values:
            for origin in value.origins:
                if holder := holders.get((origin.tensor, value.dtype)):
                    places[value.name] = holder[0], origin, holder[1]
        for ours, theirs in zip(graph.own_outputs, file.own_outputs, strict=True):
            places[ours.name] = theirs.name, same, same
        return places


def _in_layout(array: Array, origin: Origin, graph: Graph, name: str) -> Array:
    """From the source tensor's layout into the value's."""
    if all(step.kind == "transpose" for step in origin.steps):
        for step in reversed(origin.steps):
            array = step.undone(()).apply(array)
        return array
    value = graph.value(name)
    if sum(isinstance(dim, str) for dim in value.shape) > 1:
        raise UnsupportedError(f"to see {name!r} in an export, load the model with fixed shapes")
    sizes = [-1 if isinstance(dim, str) else dim for dim in value.shape]
    return origin.from_source(array, array.reshape(sizes).shape)
