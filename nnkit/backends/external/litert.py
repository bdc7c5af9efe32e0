"""LiteRT as an external backend, with one of its kernel sets."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.backends import DEVICES
from nnkit.backends.external.runtime import ExternalRuntime, imported
from nnkit.errors import InputError, UnsupportedError
from nnkit.formats.tflite import flatfile
from nnkit.formats.tflite.tensors import Tensors
from nnkit.ir import Array, Graph
from nnkit.ops import Visitor

KERNELS = {
    "reference": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}
_XNNPACK_OPS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")


class _Interpreters(dict[bool, Any]):
    """The plain interpreter under True, and the one that keeps every tensor under False.

    LiteRT does not expose its state, so these are passed in its place from run to run.
    """

    def __init__(self, owner: object) -> None:
        self.owner = owner


def _needs_xnnpack(graph: Graph) -> bool:
    return any(source.op in _XNNPACK_OPS for node in graph.nodes for source in node.sources)


def made_from_constants(graph: Graph) -> set[str]:
    fixed = {value.name for value in graph.values if value.data is not None}
    for node in graph.nodes:
        if fixed.issuperset(node.present_inputs):
            fixed.update(node.outputs)
    return fixed - set(graph.outputs)


class LiteRTBackend(ExternalRuntime):
    suffix = ".tflite"

    def __init__(self, graph: Graph, *, kernels: str | None = None) -> None:
        """By default the reference kernels, unless the model has an op that only XNNPACK has."""
        kernels = kernels or ("xnnpack" if _needs_xnnpack(graph) else "reference")
        if kernels not in KERNELS:
            known = ", ".join(dict.fromkeys((*KERNELS, *DEVICES)))
            raise InputError(f"litert's kernels are one of {known}, not {kernels!r}")
        self._runtime = imported("ai_edge_litert.interpreter")
        self._resolver = self._runtime.OpResolverType[KERNELS[kernels]]
        super().__init__(graph, f"litert ({kernels})")
        file = flatfile.parse(self.source.contents.data)
        signature = file.signatures.get(self.source.signature)
        self._subgraph = signature.subgraph if signature else 0
        names = Tensors(file.subgraphs[self._subgraph]).names
        self._indices = {name: index for index, name in enumerate(names)}
        if kernels == "xnnpack":  # it unpacks weights for itself, and leaves their tensors unset
            for name in made_from_constants(self._file_graph):
                self._indices.pop(name, None)
        for node in self._file_graph.nodes:  # a WHILE does not fill the outputs that nothing reads
            for name in node.outputs if node.op == "While" else ():
                if not self._file_graph.is_used(name):
                    self._indices.pop(name, None)
        self._aliases = (
            {names[i]: alias for alias, i in signature.inputs.items()} if signature else {}
        )
        self._interpreters = _Interpreters(self._graph)

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        if self._graph.variables:
            held = (x.item() for x in feeds.values() if x.dtype == object and not x.ndim)
            self._interpreters = next(held, _Interpreters(self._graph))
            if self._interpreters.owner is not self._graph:
                raise UnsupportedError("the litert backend shares no state between signatures")
        state = np.array(self._interpreters, object)
        written = [variable.written for variable in self._graph.variables if variable.written]
        return super().run(feeds, keep, visit) | dict.fromkeys(written, state)

    def tensors(
        self, feeds: Mapping[str, Array], names: Collection[str], is_plain: bool
    ) -> dict[str, Array]:
        graph, interpreters = self._file_graph, self._interpreters
        given = {x.name: np.asarray(feeds[x.name], order="C") for x in graph.own_inputs}
        try:
            # With state both run, so that the next step can use either.
            for plain in (True, False) if graph.variables else (is_plain,):
                if plain not in interpreters:
                    interpreters[plain] = self._open(shows_all=not plain)
                self._invoke(interpreters[plain], given)
        except (ValueError, RuntimeError) as error:
            if not graph.variables:
                interpreters.clear()
            raise UnsupportedError(
                f"{self.description} cannot run {self._graph.name}: {error}"
            ) from None
        interpreter = interpreters[is_plain]
        arrays = {}
        for name in self._indices.keys() & names:
            with suppress(ValueError):  # a delegate keeps it to itself
                arrays[name] = np.asarray(
                    interpreter.get_tensor(self._indices[name], self._subgraph)
                )
        return arrays

    def _open(self, shows_all: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # of the memory that showing all takes
            return self._runtime.Interpreter(
                model_content=self.source.contents.data,
                experimental_op_resolver_type=self._resolver,
                experimental_preserve_all_tensors=shows_all,
            )

    def _invoke(self, interpreter: Any, feeds: Mapping[str, Array]) -> None:
        if self._subgraph:
            runner = interpreter.get_signature_runner(self.source.signature)
            runner(**{self._aliases[name]: array for name, array in feeds.items()})
            return
        shapes = {x["index"]: tuple(x["shape"]) for x in interpreter.get_input_details()}
        for name, array in feeds.items():
            if shapes[self._indices[name]] != array.shape:
                interpreter.resize_tensor_input(self._indices[name], array.shape)
        interpreter.allocate_tensors()
        for name, array in feeds.items():
            interpreter.set_tensor(self._indices[name], array)
        interpreter.invoke()
