"""Building a graph from a net's inference layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

import nnkit.formats.caffe.layers  # noqa: F401
from nnkit.errors import FileError, GraphError, UnsupportedError
from nnkit.formats.caffe.context import CaffeCall, fixed, read_layer
from nnkit.formats.caffe.deployment import Deployment
from nnkit.formats.caffe.inputs import declared_shape, for_top, input_shape, is_source
from nnkit.formats.caffe.records import Layer
from nnkit.formats.caffe.weights import FLOAT32, NEEDS_SIZES, MisfitError, Weights
from nnkit.formats.options import with_shapes
from nnkit.ir import UNKNOWN, Graph, Shape, TensorType, Value, Variable
from nnkit.rewrite import GraphBuilder


class NetworkReader:
    def __init__(self, name: str, net: Deployment, weights: Weights, is_binary: bool) -> None:
        self._net = net
        self._weights = weights
        self._is_binary = is_binary
        self._builder = GraphBuilder(name, {top for layer in net.layers for top in layer.tops})
        self._guessed: set[str] = set()
        """Tensors whose shapes rest on a guess at what an opaque layer gives."""
        self._variables: list[Variable] = []
        self.notes: list[str] = []

    def read(self, shapes: Mapping[str, Shape]) -> Graph:
        self._add_sources(shapes)
        for layer in self._net.layers:
            try:
                if not is_source(layer):
                    self._add(layer)
            except MisfitError as error:
                raise FileError(f"the weights do not fit {layer}: {error}") from None
        outputs = [*self._net.outputs, *(str(variable.written) for variable in self._variables)]
        graph = self._builder.finish(list(map(self._builder.graph.value, outputs)))
        graph.inputs += tuple(variable.name for variable in self._variables)
        graph.variables = tuple(self._variables)
        return graph

    def _add_sources(self, shapes: Mapping[str, Shape]) -> None:
        sources = [layer for layer in self._net.layers if is_source(layer)]
        places = {top: (layer, port) for layer in sources for port, top in enumerate(layer.tops)}
        names = self._net.inputs
        # Beside a real input, constant DummyData is part of the net: a first state, or a shape.
        if any(layer.type != "DummyData" for layer in sources):
            names = [name for name in names if not self._add_filled(name, *places[name])]
        declared = {
            name: TensorType(FLOAT32, declared_shape(*places[name]) or ()) for name in names
        }
        for name, type_ in with_shapes(self._builder.graph, declared, shapes).items():
            if name not in shapes:
                prefix = f"{name}_" if len(names) > 1 else ""
                type_ = type_.with_shape(input_shape(*places[name], prefix))
            self._builder.input(name, type_)

    def _add_filled(self, name: str, layer: Layer, port: int) -> bool:
        fillers = layer.params("dummy_data_param").data_filler
        filler = for_top(layer, port, fillers) if fillers else None
        shape = declared_shape(layer, port)
        if layer.type != "DummyData" or not shape or (filler and filler.type != "constant"):
            return False
        sketch = self._builder.layer(name, layer.type)
        value = np.array(filler.value if filler else 0, FLOAT32)
        sketch.commit({name: sketch.op("Expand", value, shape)})
        return True

    def _add(self, layer: Layer) -> None:
        bottoms = list(map(self._builder.graph.value, layer.bottoms))
        is_guessed = not self._guessed.isdisjoint(layer.bottoms)
        sketch = self._builder.layer(layer.tops[0], layer.type)
        call = CaffeCall(layer, sketch, self._weights, self._is_binary)
        try:
            tops = read_layer(call, bottoms)
        except (UnsupportedError, GraphError) as error:
            reason = str(error).removeprefix(f"layer {layer.tops[0]!r}: ")
            if is_guessed and reason == NEEDS_SIZES:
                reason = "only because an earlier layer leaves its input's shape unknown"
            elif is_guessed and isinstance(error, GraphError):
                reason = f"with the shape that is guessed after an opaque layer, {reason}"
            elif isinstance(error, GraphError):
                raise GraphError(f"{layer}: {reason}") from None
            # A refusal lists opaque layers, and there the layer's own name is the one to look for.
            sketch = call.sketch = self._builder.layer(layer.name or layer.tops[0], layer.type)
            type_ = TensorType(FLOAT32, call.likely_shape or _guess(layer, bottoms))
            attrs = {"types": (type_,) * len(layer.tops), "reason": reason}
            tops = sketch.ops("Opaque", [*bottoms, *call.stored_values()], attrs)
            is_guessed = True
        state = {sketch.fresh_name(f"{read.name}/next"): value for read, value in call.state}
        sketch.commit(dict(zip(layer.tops, tops, strict=True)) | state, made_up=state)
        for (read, _), written in zip(call.state, state, strict=True):
            zeros = np.broadcast_to(np.float32(0), fixed(read.shape))
            self._variables.append(Variable(read.name, read.name, written, zeros))
        self.notes += [note for note in call.notes if note not in self.notes]
        self._guessed.update(layer.tops if is_guessed else ())


def _guess(layer: Layer, bottoms: Sequence[Value]) -> Shape:
    """The file declares no shapes. Only a layer that works in place is known to keep one."""
    if not bottoms:
        return (UNKNOWN,) * 4
    is_in_place = not set(layer.fields["top"]).isdisjoint(layer.fields["bottom"])
    return bottoms[0].shape if is_in_place else (UNKNOWN,) * bottoms[0].rank
