"""The public Model, and the function that loads one."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from nnkit import formats
from nnkit.backends import compile_graph
from nnkit.backends.base import GraphBackend
from nnkit.backends.external.user import BackendLike, UserBackend, is_backend_class
from nnkit.backends.runner import Keep, Runner
from nnkit.data.cost_sizes import Sizes, sized
from nnkit.data.feeds import Inputs, checked_feeds
from nnkit.errors import InputError
from nnkit.files import PathLike
from nnkit.formats.options import ReadOptions, WriteOptions
from nnkit.formats.pickling import Packed
from nnkit.ir import UNKNOWN, Array, Graph, Module, Shape, Value, layers_of
from nnkit.ir.fingerprint import fingerprint_of
from nnkit.lowering.target import Target, refusal_table
from nnkit.passes.base import Transform, applied, name_of

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from nnkit.codegen.micro.project import Footprint
    from nnkit.data.datasets import Dataset
    from nnkit.widgets import Colouring, GraphWidget


class Model:
    """A neural network. It never changes: `apply` returns a new one that shares its weights.

    It can be copied, and pickled to be sent to another process with the same version of nnkit.
    """

    def __init__(self, module: Module) -> None:
        self.module = module

    @property
    def name(self) -> str:
        """The name of its file, or the name that was given to the Builder."""
        return self.module.name

    @property
    def description(self) -> str:
        """The description that the file, or the code that built the model, gives it."""
        return self.module.description

    @property
    def graph(self) -> Graph:
        """The read-only graph that passes are given."""
        return self.module.graph

    @property
    def inputs(self) -> list[Value]:
        """The inputs in the file's order. State is not among them."""
        return self.graph.own_inputs

    @property
    def outputs(self) -> list[Value]:
        """The outputs in the file's order. State is not among them."""
        return self.graph.own_outputs

    @property
    def signatures(self) -> list[str]:
        """The file's entry points. `nnkit.load` and `run` choose one with `signature=`."""
        return list(self.module.graphs)

    @property
    def metadata(self) -> Mapping[str, bytes]:
        """The file's metadata entries, as they are stored."""
        return MappingProxyType(self.module.metadata)

    @property
    def attachments(self) -> Mapping[str, bytes]:
        """The files that the model carries with it, by name."""
        return MappingProxyType(self.module.attachments)

    @property
    def labels(self) -> list[str]:
        """The class names that the model's metadata gives; empty if it gives none."""
        return list(self.module.labels)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its graph and weights, which tells whether two variables hold one model."""
        return fingerprint_of(self.graph)

    @cached_property
    def nx(self) -> nx.MultiDiGraph:
        """The graph itself, read-only: values by name, ops by number, ports as edge keys."""
        return self.graph.view()

    def summary(self, sizes: Sizes | None = None) -> pd.DataFrame:
        """A row for each layer: op, shapes, parameters, multiply-accumulates, bytes and names.

        Costs hold at `sizes`, such as `{"length": 128}`, and other named dims have the sizes of a
        run on seeded noise. `attrs["sizes"]` has them all. A cost that is not known is missing.
        """
        from nnkit.render.summary import summarize

        return summarize(self.graph, sized(self.graph, sizes))

    def view(
        self,
        color: Colouring = None,
        *,
        inputs: Inputs | None = None,
        expanded: bool | Iterable[str] | None = None,
        height: int = 600,
        sizes: Sizes | None = None,
    ) -> GraphWidget:
        """The interactive graph, with the traits `selected`, `expanded` and `color`.

        `color` is "macs", "parameters", "memory", "time", "time:opencl" or a target's name, a
        Series or dict by layer name, a DataFrame with such columns, or a report. With `inputs`,
        layers show their feature maps.
        `expanded` names the blocks to open, or is True or False for all. Costs hold at `sizes`, as
        in `summary`; by default at those of `inputs`.
        """
        from nnkit import widgets

        return widgets.GraphWidget(self, color, inputs, expanded, height, sizes)

    def compile(self, backend: BackendLike = "numpy", **options: Any) -> Runner:
        """Prepare once to run often, on "numpy", "opencl", or a `Backend` or function of yours."""
        return Runner(self.module, partial(self._compile_entry, backend, options))

    def _compile_entry(self, backend: BackendLike, options: Any, signature: str) -> GraphBackend:
        module = self.module.entered_at(signature)
        if isinstance(backend, str):
            return compile_graph(module.graph, backend, **options)
        if signature != self.module.entry and not is_backend_class(backend):
            raise InputError(f"only a subclass of nnkit.Backend can be made for {signature!r} too")
        return UserBackend(Model(module), backend, **options)

    def run(
        self,
        inputs: Inputs,
        backend: BackendLike = "numpy",
        keep: Keep = None,
        *,
        dequantize: bool = False,
        signature: str | None = None,
        **options: Any,
    ) -> dict[str, Array]:
        """Compile and run once, from fresh state; see `Runner.run`."""
        module = self.module.entered_at(signature)
        checked_feeds(module.graph, inputs)  # before the wait for a compiler
        return Model(module).compile(backend, **options).run(inputs, keep, dequantize=dequantize)

    def apply(self, *passes: Transform) -> Model:
        """A new model, after each pass in turn. `passes.to_nchw(io=True)` gives one options."""
        module = self.module
        for transform in passes:
            module = applied(module, transform)
        return Model(replace(module, changes=(*self.module.changes, *map(name_of, passes))))

    def check(self, target: Target | str) -> pd.DataFrame:
        """A row for each layer that `target` cannot take as it is, with the reason."""
        from nnkit.targets import LiteRTTarget, resolved, saving

        if isinstance(found := resolved(target), LiteRTTarget):
            return saving.refusal_table(self.module, found)
        return refusal_table(self.graph, found)

    def save(
        self,
        path: PathLike,
        *,
        target: Target | str | None = None,
        opset: int | None = None,
        expose_state: bool = False,
        provenance: bool = True,
        cpu_fallback: bool = False,
        inputs: Dataset | None = None,
        preprocess: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the format that the extension names. If that fails, what was at `path` stays.

        With `target`, the model is rewritten until both the format and the target take it. It is
        "litert:xnnpack", "litert:gpu", "litert:micro" or your own. For those three, `cpu_fallback`
        leaves to the CPU what they cannot take, and `inputs` and `preprocess`, as for `compare`,
        show where a GPU's float16 would overflow.

        `provenance=False` leaves out the record of which source layer each tensor stands for.

        The other options are for ONNX. `opset` is 13 or later; by default 20, or the nearest that
        can express the model. `expose_state` turns variables into further inputs and outputs.
        """
        module = replace(self.module, stores_provenance=provenance)
        options = WriteOptions(opset, expose_state)
        if target is not None:
            from nnkit.targets import LiteRTTarget, resolved, saving
            from nnkit.targets.samples import samples_of

            if isinstance(found := resolved(target), LiteRTTarget):
                scaling = formats.preprocessing_for(module, preprocess)
                samples = samples_of(self.graph, inputs, scaling)
                return saving.save(module, Path(path), found, options, samples, cpu_fallback)
            options = replace(options, targets=(found,))
        if cpu_fallback or inputs is not None or preprocess:
            raise InputError("cpu_fallback, inputs and preprocess are for a built-in target")
        return formats.write(module, Path(path), options)

    def codegen(
        self, folder: PathLike, target: str = "cpp", *, tiling: str | None = None
    ) -> Footprint | None:
        """Write a standalone C++ program into `folder`, for the `target` "cpp" or "opencl".

        `tiling` is "gpu", "small-gpu", "cpu" for this machine's CPU, or another CPU's: "avx2",
        "avx512", "arm64" or "simd128". For "opencl" it follows this machine's device by default.

        The target "micro" writes sources for TFLite Micro, and returns their `flash` and `ram`.
        """
        from nnkit import codegen
        from nnkit.codegen.micro import project as micro

        if target in ("micro", "litert:micro"):
            if tiling is not None:
                raise InputError("the target 'micro' runs Micro's own kernels, so it has no tiling")
            return micro.write_project(self.module, Path(folder))
        tiling = codegen.default_tiling(target) if tiling is None else tiling
        codegen.write_project(self.graph, Path(folder), target, tiling)
        return None

    def __getstate__(self) -> Packed:
        return Packed.of(self.module)

    def __setstate__(self, packed: Packed) -> None:
        self.module = packed.unpacked()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{value.name}: {value.type}" for value in values)
            for values in (self.inputs, self.outputs)
        )
        label, count = self.module.label, len(layers_of(self.graph))
        return f"<Model {label!r}, {count} layers, {inputs} -> {outputs}>"

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return self.view()._repr_mimebundle_()

    def _ipython_display_(self) -> None:
        self.view()._ipython_display_()


def load(
    path: PathLike,
    weights: PathLike | None = None,
    *,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    signature: str | None = None,
    seed: int | None = None,
) -> Model:
    """Read a .tflite, .circle, .onnx, .prototxt or .caffemodel file.

    `weights` is a prototxt's .caffemodel, by default the one beside it with the same stem. With
    `seed`, a prototxt gets seeded weights instead, whose answers mean nothing, and an ONNX model's
    random operators can run.

    `shapes` overrides the declared shapes of inputs; a dim is a size, a name, or None or -1 for
    any size. `signature` chooses among several entry points; the default is the file's first.
    """
    overrides = {name: checked_shape(name, shape) for name, shape in (shapes or {}).items()}
    options = ReadOptions(overrides, signature, None if weights is None else Path(weights), seed)
    return Model(formats.read(Path(path), options))


def checked_shape(name: str, shape: Sequence[int | str | None]) -> Shape:
    misfit = InputError(f"the shape of {name!r} must list sizes and names, not be {shape!r}")
    try:
        unknown = [UNKNOWN if dim is None or dim == -1 else dim for dim in shape]
        dims = tuple(dim if isinstance(dim, str) else operator.index(dim) for dim in unknown)
    except TypeError:
        raise misfit from None
    if isinstance(shape, str) or any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise misfit
    return dims
