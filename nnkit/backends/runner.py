"""A compiled model, as users run it: under the source file's names and layouts."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from nnkit.backends.base import GraphBackend
from nnkit.data.cost_sizes import sizes_of
from nnkit.data.feeds import Inputs, checked_feeds, seeded_feeds, state_feeds
from nnkit.errors import InputError, UnsupportedError
from nnkit.ir import Array, Graph, Module, Origin
from nnkit.ops.costs import Sized
from nnkit.ops.interpreter import is_out_of_memory
from nnkit.rewrite.naming import find_tensor, tensor_called

if TYPE_CHECKING:
    import pandas as pd

Keep = str | Iterable[str] | None


class Runner:
    """A model compiled for one backend. `Model.compile` makes it.

    It keeps the model's variables from one run to the next, and its signatures share them.
    """

    def __init__(self, module: Module, compile_entry: Callable[[str], GraphBackend]) -> None:
        self._module, self._compile_entry = module, compile_entry
        self.backend = compile_entry(module.entry)
        self._entries = {module.entry: (self.backend, _Tensors(module.graph))}
        self._state: dict[str, Array] = {}

    def __repr__(self) -> str:
        return f"<Runner for {self._module.name!r} on {self.backend.description}>"

    def run(
        self,
        inputs: Inputs,
        keep: Keep = None,
        *,
        dequantize: bool = False,
        signature: str | None = None,
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order, as new arrays.

        `keep` adds the tensors that it names, also by their ONNX nodes or modules. `keep="all"`
        gives every layer's output in running order. Either way, tensors have the source file's
        names and layouts.

        Quantized tensors come and go as their stored integers. A float array for such an input
        is quantized with the model's parameters, and `dequantize` returns float32.
        """
        module = self._module.entered_at(signature)
        graph = module.graph
        if module.entry not in self._entries:
            self._entries[module.entry] = self._compile_entry(module.entry), _Tensors(graph)
        backend, tensors = self._entries[module.entry]
        wanted, results = tensors.wanted(keep), {}
        try:
            feeds = checked_feeds(graph, inputs) | state_feeds(graph, self._state)
            arrays = backend.run(feeds, [name for name, _ in wanted.values()])
            for tensor, (name, origin) in wanted.items():
                quant = graph.value(name).quant if dequantize else None
                array = quant.dequantize(arrays[name]) if quant else arrays[name]
                results[tensor] = np.array(origin.to_source(array), order="C")
            # Last, so that a run that fails leaves the state as it was.
            self._state |= {v.name: arrays[v.written].copy() for v in graph.variables if v.written}
        except (MemoryError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
            raise UnsupportedError(f"{graph.name} ran out of memory: {error}") from None
        return results

    def profile(self, inputs: Inputs | None = None, *, runs: int = 10) -> pd.DataFrame:
        """A row for each layer that runs on OpenCL, with its median time over `runs`.

        Without `inputs` it gets seeded noise. The model's variables stay as they are.
        """
        from nnkit.render.summary import with_sizes

        if not isinstance(runs, int | np.integer) or runs < 1:
            raise InputError(f"runs must be a whole number from 1, not {runs!r}")
        graph = self._module.graph
        feeds = seeded_feeds(graph, 0) if inputs is None else checked_feeds(graph, inputs)
        table = self.backend.profile(feeds | state_feeds(graph, self._state), runs)
        sizes = sizes_of(graph, {name: array.shape for name, array in feeds.items()})
        return with_sizes(table, Sized(graph, sizes))

    def reset(self) -> None:
        """Give the variables their initial values again."""
        self._state = {}


class _Tensors:
    """Finds the value that holds a tensor of the source file."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outputs = {y.name: (y.name, Origin(y.name)) for y in graph.own_outputs}
        self._layer_outputs: dict[str, tuple[str, Origin]] = {}
        for value in graph.values:
            for origin in value.origins:
                if not origin.is_inherited:
                    self._layer_outputs.setdefault(origin.tensor, (value.name, origin))

    def wanted(self, keep: Keep) -> dict[str, tuple[str, Origin]]:
        if keep is None:
            return self._outputs
        if isinstance(keep, str) and keep == "all":
            return self._layer_outputs | self._outputs
        names = [keep] if isinstance(keep, str) else keep
        return self._outputs | {name: self._find(name) for name in names}

    def _find(self, name: str) -> tuple[str, Origin]:
        if isinstance(name, str) and name in self._graph:
            return name, Origin(name)
        if name in self._layer_outputs:
            return self._layer_outputs[name]
        if (tensor := tensor_called(self._graph, name)) != name:
            value, steps = find_tensor(self._graph, tensor)
            return value.name, Origin(tensor, steps)
        known = [*self._layer_outputs, *self._graph.source_names.outputs]
        close = difflib.get_close_matches(str(name), known, n=1)
        raise InputError(
            f"{self._graph.name} has no tensor {name!r} to keep; "
            + (f"did you mean {close[0]!r}?" if close else "model.summary() lists the layers")
        )
