"""Building a Module from a TFLite or Circle file: its signatures, and the state they share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnkit.errors import FileError, UnsupportedError
from nnkit.formats import provenance
from nnkit.formats.options import ReadOptions, with_shapes
from nnkit.formats.tflite import flatfile
from nnkit.formats.tflite.metadata import attachments_of, labels_of, provenance_key
from nnkit.formats.tflite.reader.subgraph import SubgraphReader
from nnkit.formats.tflite.records import File, Signature
from nnkit.formats.tflite.tensors import Tensors
from nnkit.ir import Aliases, Array, Graph, Ints, Module, Shape, TensorType, Variable, read_only
from nnkit.ops import Interpreter
from nnkit.ops.base import require
from nnkit.settings import beyond, limits


def read(data: bytes, path: Path, options: ReadOptions) -> Module:
    file = flatfile.parse(data)
    signatures = {key: signature.subgraph for key, signature in file.signatures.items()}
    if 0 not in signatures.values():
        signatures = {"subgraph 0" if "main" in signatures else "main": 0, **signatures}
    entry = min(signatures, key=signatures.__getitem__)
    reader = FileReader(file, path.name)
    graphs = reader.signatures(signatures, {options.signature or entry: options.shapes})
    for key, graph in graphs.items():
        if stored := file.metadata.get(provenance_key(key, is_first=key == entry)):
            provenance.restore(graph, stored)
    attachments = attachments_of(data)
    labels = labels_of(file.metadata, attachments)
    aliases = {key: reader.aliases(file.signatures.get(key)) for key in graphs}
    described = file.description, file.metadata, attachments, labels
    return Module(path.name, graphs, entry, path, *described, aliases=aliases)


class FileReader:
    """What the readers of a file's subgraphs share."""

    def __init__(self, file: File, name: str) -> None:
        self.subgraphs = file.subgraphs
        self.tensors = [Tensors(subgraph) for subgraph in file.subgraphs]
        self.variable_tensors: dict[tuple[int, int], str] = {}
        """The variable that a subgraph's tensor is."""
        self.variable_types: dict[str, TensorType] = {}
        self._initial: dict[str, Array] = {}
        self._initialized_by: set[int] = set()
        self._name = name
        # A subgraph is read again for each call and until its types settle, so nesting multiplies.
        self._budget = limits.unfolding * sum(
            len(subgraph.operators) for subgraph in file.subgraphs
        )
        for number, tensors in enumerate(self.tensors):
            for index, tensor in enumerate(tensors.records):
                if tensor.is_variable and not tensors.obstacle(index):
                    self._add_variable_tensor(number, index)

    def signatures(
        self, indices: Mapping[str, int], shapes: Mapping[str, Mapping[str, Shape]]
    ) -> dict[str, Graph]:
        """Each signature's graph. They are read again while a variable's shape is found to vary."""
        while True:
            assumed = dict(self.variable_types)
            graphs = {key: self._signature(i, shapes.get(key, {})) for key, i in indices.items()}
            read_as = self.variable_types | assumed
            for graph in graphs.values():
                for name, _, written, _ in graph.variables:
                    if written:
                        held = self.variable_types[name]
                        self.variable_types[name] = held.widened(graph.value(written).shape)
            if self.variable_types == read_as and (len(graphs) == 1 or assumed == read_as):
                return graphs

    def aliases(self, signature: Signature | None) -> Aliases | None:
        if signature is None:
            return None
        names = self.tensors[signature.subgraph].names
        sides = signature.inputs, signature.outputs
        return Aliases(*({alias: names[i] for alias, i in side.items()} for side in sides))

    def nested(self, index: int, caller: SubgraphReader) -> SubgraphReader:
        require(0 <= index < len(self.subgraphs), f"it calls subgraph {index}, which is not there")
        if index in caller.path or len(caller.path) > limits.nesting:
            raise UnsupportedError(f"subgraphs that recurse, or nest {beyond('nesting')}")
        return SubgraphReader(
            self, index, self.subgraphs[index].name or f"subgraph {index}", caller.path
        )

    def count_operator(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise FileError(f"its subgraphs unfold too many times, {beyond('unfolding')}")

    def initialize(self, index: int, caller: SubgraphReader) -> None:
        """Run a subgraph that gives variables their first values."""
        if index in self._initialized_by:
            return
        reader = self.nested(index, caller)
        reader.add_operators()
        if reader.variable_inputs or any(
            node.op == "Opaque" for node in reader.builder.graph.nodes
        ):
            raise UnsupportedError("an initializer that does more than assign variables")
        if reader.variables:
            arrays = Interpreter(reader.builder.finish(list(reader.variables.values()))).run({})
            self._initial |= {
                name: read_only(arrays[v.name]) for name, v in reader.variables.items()
            }
        self._initialized_by.add(index)

    def _add_variable_tensor(self, number: int, index: int) -> None:
        tensors = self.tensors[number]
        name = f"{number}:{tensors.names[index]}" if number else tensors.names[index]
        shape = [max(size, 1) if size < 0 else size for size in tensors.records[index].shape]
        type_ = tensors.type(index).with_shape(shape)
        require(
            (type_.nbytes or 0) <= limits.tensor_bytes,
            f"the variable {name!r} is {type_}, whose bytes are {beyond('tensor_bytes')}",
        )
        # LiteRT starts int8 state at its zero point and all other state at 0, whatever the buffer.
        start = type_.quant.zero_point.flat[0] if type_.quant and type_.dtype == np.int8 else 0
        self.variable_tensors[number, index] = name
        self.variable_types[name] = type_
        self._initial[name] = np.broadcast_to(np.array(start, type_.dtype), shape)

    def _signature(self, index: int, shapes: Mapping[str, Shape]) -> Graph:
        reader = SubgraphReader(self, index, self._name)
        inputs = {reader.tensors.names[i]: i for i in reader.subgraph.inputs}
        declared = {name: reader.tensors.type(i) for name, i in inputs.items()}
        types = with_shapes(reader.builder.graph, declared, shapes)
        for name, tensor in inputs.items():
            if (index, tensor) not in self.variable_tensors:
                reader.add_input(tensor, types[name])
        reader.add_operators()

        outputs = [reader.value(tensor) for tensor in reader.subgraph.outputs]
        variables = []
        for name, value in reader.variables.items():
            read = reader.variable_inputs.get(name)
            if value is not read:  # its own value, apart from any that the model returns
                layer = reader.builder.layer(value.name, "state")
                home = layer.fresh_name(f"{name}/next") if value in outputs else None
                outputs += layer.commit({home: value}, made_up={home}) if home else [value]
            written = None if value is read else outputs[-1].name
            variables.append(
                Variable(name, read.name if read else None, written, self._initial.get(name))
            )
        graph = reader.builder.finish(outputs)
        graph.variables = tuple(variables)
        stored = {name: reader.tensors.records[i].shape for name, i in inputs.items()}
        graph.default_sizes = _default_sizes(graph, {n: stored[n] for n in stored.keys() - shapes})
        return graph


def _default_sizes(graph: Graph, stored: Mapping[str, Ints]) -> dict[str, int]:
    """Converters store 1 for any size that they do not know, which suits only a batch."""
    sizes = {}
    for x in graph.own_inputs:
        for axis, (dim, size) in enumerate(zip(x.shape, stored.get(x.name, ()), strict=False)):
            if isinstance(dim, str) and (size > 1 or (axis, size) == (0, 1)):
                sizes[dim] = size
    return sizes
