"""onnxruntime as an external backend, on the CPU.

A run for the outputs alone has the default options, as a user's has. A run that shows inner tensors
has the graph optimizations off, since they would remove those tensors. Both keep int8 products from
saturating, which is a property of some CPUs and not of the file.

The sessions borrow the bytes of the weights that were loaded and that `source` keeps alive.
"""

from __future__ import annotations

import functools
import timeit
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data

from nnkit.backends.base import Caveat
from nnkit.backends.external.runtime import ExternalRuntime, imported
from nnkit.errors import UnsupportedError
from nnkit.formats.onnx.tensors import IN_MODEL
from nnkit.ir import Array, Graph, TensorType

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_EXACT_PRODUCTS = "session.x64quantprecision"
_NO_COPIES = "session.use_external_initializer_file_buffers_directly"
_NO_PACKING = "session.disable_prepacking"
_NO_IDLE_SPINNING = "session.force_spinning_stop"
_FATAL_ONLY = 4


class OnnxRuntimeBackend(ExternalRuntime):
    suffix = ".onnx"

    def __init__(self, graph: Graph) -> None:
        self._runtime = imported("onnxruntime")
        super().__init__(graph, "onnxruntime")
        weights = (value.data for value in self._file_graph.values if value.data is not None)
        self._may_saturate = any(data.dtype == np.int8 and data.size > 1 for data in weights)
        self._sessions: dict[bool, tuple[frozenset[str], Any]] = {}

    def tensors(
        self, feeds: Mapping[str, Array], names: Collection[str], is_plain: bool
    ) -> dict[str, Array]:
        try:
            if is_plain not in self._sessions or self._sessions[is_plain][0] != frozenset(names):
                self._sessions[is_plain] = frozenset(names), self._open(names, is_plain)
            results = _run(self._sessions[is_plain][1], feeds)
        except Exception as error:  # its errors share no narrower base
            raise UnsupportedError(f"onnxruntime cannot run {self._graph.name}: {error}") from None
        finally:
            self.source.check()  # it may read external data by itself
        return results

    def _time(self, feeds: Mapping[str, Array], runs: int) -> float:
        session = self._sessions[True][1]
        return timeit.timeit(lambda: _run(session, feeds), number=runs)

    def caveat(self, feeds: Mapping[str, Array]) -> Caveat | None:
        if not self._may_saturate:
            return None
        exact = self.tensors(feeds, self._file_graph.outputs, is_plain=True)
        usual = _run(self._usual_session, feeds)
        if all(np.array_equal(usual[name], exact[name]) for name in exact):
            return None
        text = f"on this CPU, {self._graph.name} gives other outputs unless {_EXACT_PRODUCTS} is 1"
        return Caveat(text, usual)

    @functools.cached_property
    def _usual_session(self) -> Any:
        return self._open((), is_plain=True, is_exact=False)

    def _open(self, names: Collection[str], is_plain: bool, is_exact: bool = True) -> Any:
        """Only the interface changes: more outputs, and the shapes that it was loaded with."""
        model = onnx.ModelProto.FromString(self.source.contents.data)
        graph = model.graph
        made = {name for node in graph.node for name in node.output}
        hidden = sorted(made.intersection(names) - {output.name for output in graph.output})
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
        loaded = {value.name: value.type for value in self._file_graph.own_inputs}
        if any(
            _is_overridden(entry, loaded[entry.name])
            for entry in graph.input
            if entry.name in loaded
        ):
            del graph.value_info[:]
            for entry in (*(x for x in graph.input if x.name in loaded), *graph.output):
                if entry.type.HasField("tensor_type"):
                    entry.type.tensor_type.ClearField("shape")
        weights = _lend_weights(model, self.source.contents.arrays)
        if is_exact and self._may_saturate:
            with suppress(Exception):  # that setting fails on some files which load without it
                return self._session(model, weights, is_plain, {_EXACT_PRODUCTS: "1"})
        return self._session(model, weights, is_plain, {})

    def _session(
        self,
        model: onnx.ModelProto,
        weights: Mapping[str, Array],
        is_plain: bool,
        settings: Mapping[str, str],
    ) -> Any:
        options = self._runtime.SessionOptions()
        if not is_plain:
            options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry(_NO_PACKING, "1")
        if weights:
            options.add_session_config_entry(_NO_COPIES, "1")
            sizes = [len(array) for array in weights.values()]
            options.add_external_initializers_from_files_in_memory(
                list(weights), list(weights.values()), sizes
            )
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry(_NO_IDLE_SPINNING, "1")  # NumPy needs the cores next
        for key, value in {_WEIGHTS_FOLDER: str(self.source.path.parent), **settings}.items():
            options.add_session_config_entry(key, value)
        providers = ["CPUExecutionProvider"]
        return self._runtime.InferenceSession(model.SerializeToString(), options, providers)


def _lend_weights(model: onnx.ModelProto, arrays: Mapping[bytes, Array]) -> dict[str, Array]:
    """Make each weight refer to a file of its own, and return the loaded arrays as those files.

    onnxruntime takes either all files from memory or none, and only those of the main graph.
    """
    graph, files = model.graph, dict[str, Array]()
    constants = (x.t for node in graph.node if node.op_type == "Constant" for x in node.attribute)
    outside = [x for x in (*graph.initializer, *constants) if x.data_location == x.EXTERNAL]
    loaded = [
        (x, array) for x in outside if (array := arrays.get(x.SerializeToString())) is not None
    ]
    can_lend = len(loaded) == sum(map(uses_external_data, _tensors(model)))
    for tensor, array in loaded:
        if can_lend:
            files[location := f"weight{len(files)}"] = array
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value=location)
        elif tensor.external_data[0].value == IN_MODEL:
            del tensor.external_data[:]
            tensor.data_location, tensor.raw_data = tensor.DEFAULT, array.tobytes()
    return files


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, nodes = [model.graph], [node for function in model.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            yield from (graph := graphs.pop()).initializer
            yield from (
                x for sparse in graph.sparse_initializer for x in (sparse.values, sparse.indices)
            )
            nodes += graph.node
        for attribute in nodes.pop().attribute if nodes else ():
            yield from (attribute.t, *attribute.tensors)
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _run(session: Any, feeds: Mapping[str, Array]) -> dict[str, Array]:
    optional = (x for x in session.get_overridable_initializers() if x.name in feeds)
    given = {
        x.name: np.asarray(feeds[x.name], order="C") for x in (*session.get_inputs(), *optional)
    }
    shown = [output.name for output in session.get_outputs()]
    return dict(zip(shown, session.run(shown, given), strict=True))


def _is_overridden(entry: onnx.ValueInfoProto, loaded: TensorType) -> bool:
    dims = entry.type.tensor_type.shape.dim
    return len(dims) != len(loaded.shape) or any(
        dim.dim_value > 0 and dim.dim_value != size
        for dim, size in zip(dims, loaded.shape, strict=True)
    )
