"""XNNPACK, LiteRT's GPU accelerator and TFLite Micro as backends, each in a worker process."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakSet

import numpy as np

from nnkit.backends import NOT_WHOLE
from nnkit.backends.base import GraphBackend
from nnkit.backends.external.litert import made_from_constants
from nnkit.backends.external.process import MissingRuntime, Process
from nnkit.backends.external.runtime import ExternalRuntime
from nnkit.errors import DeviceError, InputError, UnsupportedError
from nnkit.formats.options import WriteOptions
from nnkit.formats.sources import SOURCES
from nnkit.formats.tflite import flatfile
from nnkit.formats.tflite.records import File, Operator, Subgraph, Tensor
from nnkit.formats.tflite.redirecting import redirected
from nnkit.formats.tflite.tensors import Tensors
from nnkit.formats.tflite.writer.packing import pack
from nnkit.ir import Array, Graph, Ints, Module, Value
from nnkit.ops import Visitor
from nnkit.rewrite import with_input_shapes
from nnkit.targets import TARGETS, saving

_EXTRA = "nnkit's 'runtimes' extra (pip install '.[runtimes]' in the checkout)"
_INSTALLING = {
    "xnnpack": f"It needs {_EXTRA}",
    "gpu": f"It needs {_EXTRA} and a GPU driver. Without a GPU, install mesa-lavapipe and "
    "libvulkan-loader from conda-forge, and set VK_ICD_FILENAMES and LD_PRELOAD as "
    "docs/backends.md shows",
    "micro": "Install it with: pip install --pre tflite-micro bitarray",
}
_PRECISIONS = ("float16", "float32")


class DeviceBackend(GraphBackend):
    """Runs an unchanged TFLite file as it is, and saves any other model for the target first."""

    suffix = ".tflite"
    may_quantize = may_hide_layers = True

    def __init__(self, graph: Graph, *, kernels: str, precision: str | None = None) -> None:
        if precision is not None and kernels != "gpu":
            raise InputError("of LiteRT's backends, only litert:gpu has the option 'precision'")
        if precision not in (None, *_PRECISIONS):
            raise InputError(f"precision is {' or '.join(_PRECISIONS)}, not {precision!r}")
        if kernels == "gpu-float32":
            kernels, precision = "gpu", "float32"
        self._graph, self._runtime = graph, kernels
        self.may_skip_rounding = kernels == "gpu"
        self._precision = (precision or "float16") if kernels == "gpu" else ""
        self.stores_float16 = self.sums_in_float16 = self._precision == "float16"
        self._name = f"litert ({', '.join(filter(None, (kernels, self._precision)))})"
        self.description = self._name
        self._is_whole = True
        self._latest: tuple[object, _File] | None = None
        if all(x.type.size is not None for x in graph.own_inputs):
            file = self._file_for({x.name: tuple(map(int, x.shape)) for x in graph.own_inputs})
            file.sessions.plain.start()

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        file = self._file_for({x.name: feeds[x.name].shape for x in self._graph.own_inputs})
        results = file.run(feeds, keep, visit)
        self._is_whole &= file.sessions.plain.is_whole
        self.description = file.description + ("" if self._is_whole else NOT_WHOLE)
        return results

    def _time(self, feeds: Mapping[str, Array], runs: int) -> float:
        """In the worker, since the way there can take longer than a run."""
        assert self._latest
        return self._latest[1].sessions.plain.time(runs)

    def close(self) -> None:
        for session in self._latest[1].opened if self._latest else ():
            session.close()

    def _file_for(self, shapes: Mapping[str, Ints]) -> _File:
        as_it_is = self._runs_as_it_is(list(shapes.values()))
        key = None if as_it_is else shapes
        if self._latest is None or self._latest[0] != key:
            graph = self._graph if as_it_is else with_input_shapes(self._graph, shapes)
            self.close()
            self._latest = key, _File(graph, self._name, self._runtime, self._precision)
            self.description = self._latest[1].description
        return self._latest[1]

    def _runs_as_it_is(self, shapes: Sequence[Ints]) -> bool:
        """Only XNNPACK can give a file's inputs other sizes than it declares."""
        return self._declared is not None and (
            self._runtime == "xnnpack" or shapes == self._declared
        )

    @cached_property
    def _declared(self) -> list[Ints] | None:
        source = SOURCES.get(self._graph)
        if source is None or source.path.suffix.lower() != self.suffix:
            return None
        subgraph = _entry(source.contents.data, source.signature)[1]
        return [subgraph.tensors[index].shape for index in subgraph.inputs]


def _entry(data: bytes, signature: str) -> tuple[int, Subgraph]:
    file = flatfile.parse(data)
    index = file.signatures[signature].subgraph if signature in file.signatures else 0
    return index, file.subgraphs[index]


class _Session:
    """One file in one process, which starts again after a failure."""

    def __init__(self, subject: str, runtime: str, *arguments: object) -> None:
        self._subject, self._runtime, self._arguments = subject, runtime, arguments
        self._process: Process | None = None
        self.is_whole = True

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.is_alive

    def start(self) -> None:
        """Load the file, with the first values of its variables."""
        if self._process is None or not self._process.is_alive:
            self._process = Process(self._subject)
        try:
            self._process.ask(self._runtime, *self._arguments)
        except MissingRuntime as error:
            raise MissingRuntime(f"{error}. {_INSTALLING[self._runtime]}") from None

    def close(self) -> None:
        if self._process:
            self._process.close()

    def run(self, arrays: list[Array]) -> list[Array]:
        if not self.is_alive:
            self.start()
        assert self._process
        results, self.is_whole = self._process.ask("run", arrays)
        return list(results)

    def time(self, runs: int) -> float:
        assert self._process
        return float(self._process.ask("time", runs))


@dataclass
class _Sessions:
    """A runtime does not expose its state, so these are passed in its place from run to run."""

    owner: object
    plain: _Session
    showing: _Session | None
    """Of the file with every inner tensor as an output. None once that has failed."""


class _File(ExternalRuntime):
    suffix = ".tflite"

    def __init__(self, graph: Graph, name: str, runtime: str, precision: str) -> None:
        self._runtime, self._precision = runtime, precision
        super().__init__(graph, name)
        self._subject = f"{self.description} cannot run {graph.name}"
        self._subgraph, subgraph = _entry(self.source.contents.data, self.source.signature)
        indices = {name: index for index, name in enumerate(Tensors(subgraph).names)}
        self._outputs = {x.name: indices[x.name] for x in self._file_graph.own_outputs}
        self._output_count = len(subgraph.outputs)
        self._positions = {x: subgraph.outputs.index(i) for x, i in self._outputs.items()}
        computed = {index for operator in subgraph.operators for index in operator.outputs}
        self._shown = self._outputs | {
            name: indices[name] for name in self._inner_names() if indices.get(name) in computed
        }
        self.opened: WeakSet[_Session] = WeakSet()
        self._observing = self.sessions = self._new_sessions()

    def export(self, path: Path) -> None:
        name = "gpu-float32" if self._precision == "float32" else self._runtime
        module, target = Module.of(self._graph), TARGETS[f"litert:{name}"]
        with warnings.catch_warnings(action="ignore"):  # of an interface that `tensors` converts
            saving.save(module, path, target, WriteOptions(), cpu_fallback=name != "micro")

    def _inner_names(self) -> list[str]:
        """As outputs, unpacked weights would no longer count as constants."""
        graph = self._file_graph
        fixed, held = made_from_constants(graph), {place[0] for place in self._places.values()}
        return [
            x.name
            for node in graph.nodes
            for x in graph.outputs_of(node)
            if x.name in held and x.name not in fixed and x.dtype != object and x.type.size != 0
            if node.op != "While" or graph.is_used(x.name)  # it does not fill the others
        ]

    def _new_sessions(self) -> _Sessions:
        return _Sessions(self._graph, self._session(None), self._session([*self._shown.values()]))

    def _session(self, outputs: list[int] | None) -> _Session:
        data = self.source.contents.data
        # The GPU orders a signature's tensors by their names there.
        if outputs or self._subgraph or self._runtime == "gpu":
            data = redirected(data, self._subgraph, outputs)
        arguments: tuple[object, ...] = ()
        if self._runtime == "gpu":
            arguments = self._precision == "float32", _file_for_any_gpu()
        elif self._runtime == "micro":
            arguments = (len(outputs) if outputs else self._output_count,)
        self.opened.add(session := _Session(self._subject, self._runtime, data, *arguments))
        return session

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        if self._graph.variables:
            self.sessions = self._resumed(feeds, is_observed=bool(visit))
        results = super().run(feeds, keep, visit)
        for y in self._graph.own_outputs:
            results[y.name] = results[y.name].astype(y.dtype, copy=False)
        written = [variable.written for variable in self._graph.variables if variable.written]
        return results | dict.fromkeys(written, np.array(self.sessions, object))

    def _resumed(self, feeds: Mapping[str, Array], is_observed: bool) -> _Sessions:
        tokens = (x for x in feeds.values() if x.dtype == object and not x.ndim)
        held: list[_Sessions] = [x.item() for x in tokens]
        if not held:
            # A comparison looks at the layers of a first step between the steps of its stream.
            sessions = self._observing if is_observed else self._new_sessions()
            for session in (sessions.plain, sessions.showing):
                if session and session.is_alive:
                    session.start()
            return sessions
        sessions = held[0]
        if sessions.owner is not self._graph:
            raise UnsupportedError(f"{self._subject}: it keeps state for one signature and size")
        if not sessions.plain.is_alive:
            raise DeviceError(f"{self._subject}: its state ended with its process; call reset")
        if sessions.showing and not sessions.showing.is_alive:
            sessions.showing = None
        return sessions

    def tensors(
        self, feeds: Mapping[str, Array], names: Collection[str], is_plain: bool
    ) -> dict[str, Array]:
        ends = zip(self._graph.own_inputs, self._file_graph.own_inputs, strict=True)
        arrays = [self._converted(feeds[ours.name], theirs) for ours, theirs in ends]
        has_state, shown = bool(self._graph.variables), {}
        if has_state or not is_plain:  # with state both run, so that the next step can use either
            shown = self._all_tensors(arrays)
        if shown and not has_state:
            return shown
        outputs = self.sessions.plain.run(arrays)
        if shown and not is_plain:
            return shown
        return {name: outputs[position] for name, position in self._positions.items()}

    def _all_tensors(self, arrays: list[Array]) -> dict[str, Array]:
        """Nothing, if the runtime cannot show them."""
        if showing := self.sessions.showing:
            with suppress(DeviceError, UnsupportedError):
                tensors = zip(self._shown, showing.run(arrays), strict=True)
                return {name: x for name, x in tensors if self._was_written(name, x)}
        self.sessions.showing = None
        return {}

    def _was_written(self, name: str, array: Array) -> bool:
        """The GPU may fuse an operator into the next although its result is an output."""
        if self._runtime != "gpu" or name in self._outputs:
            return True
        quant = self._file_graph.value(name).quant
        return bool((quant.dequantize(array) if quant else array).any() and array.any())

    def _converted(self, array: Array, value: Value) -> Array:
        converted = np.asarray(array, value.dtype, order="C")
        if converted.dtype != array.dtype and not np.array_equal(converted, array, equal_nan=True):
            raise InputError(f"{self._subject}: the input {value.name!r} must fit {value.dtype}")
        return converted


def _file_for_any_gpu() -> bytes:
    tensors = [Tensor(name, "FLOAT32", (1, 4), ()) for name in "xy"]
    subgraph = Subgraph("", tensors, [Operator("ABS", False, (0,), (1,))], (0,), (1,))
    return pack(File([subgraph], {}, {}, ""))
