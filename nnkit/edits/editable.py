"""A model during an edit of its interface: its graph, and its TFLite metadata by tensor name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType

from nnkit.errors import FileError, InputError
from nnkit.formats.tflite import metadata_schema as schema
from nnkit.formats.tflite.metadata import labels_of
from nnkit.formats.tflite.metadata_schema import Record
from nnkit.ir import Edit, Module, SourceLayer, TensorType, Value
from nnkit.passes.descriptions import without_outdated
from nnkit.passes.validation import validate
from nnkit.rewrite.naming import set_aside
from nnkit.rewrite.rebuild import RebuildSketch


class EditableModel:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.graph = module.graph.copy()
        self.attachments = dict(module.attachments)
        self.metadata: Record | None = None
        """None if it has none that can be read. `inputs` and `outputs` replace its own lists."""
        self.inputs: dict[str, Record] = {}
        self.outputs: dict[str, Record] = {}
        if schema.KEY in module.metadata and module.is_first_signature:
            with suppress(FileError):  # then it is kept or dropped whole, as after any pass
                self._read(schema.unpacked(module.metadata[schema.KEY]))
        self._named_files = {file["name"] for file in self.files() if "name" in file}

    def _read(self, metadata: Record) -> None:
        [subgraph, *_] = metadata["subgraph_metadata"] = metadata.get("subgraph_metadata") or [{}]
        for side, values, entries in self._sides():
            entries |= schema.entries_of(metadata, side, values)
            subgraph.pop(f"{side}_tensor_metadata", None)
        self.metadata = metadata

    def _sides(self) -> list[tuple[str, list[Value], dict[str, Record]]]:
        graph = self.graph
        return [
            ("input", graph.own_inputs, self.inputs),
            ("output", graph.own_outputs, self.outputs),
        ]

    def files(self) -> list[Record]:
        return list(schema.files_in([self.metadata, *self.inputs.values(), *self.outputs.values()]))

    def input(self, name: str | None, argument: str = "tensor") -> Value:
        """The input with that name, or else the only one."""
        return self._one_of(self.graph.own_inputs, "input", name, argument)

    def output(self, name: str | None, argument: str = "tensor") -> Value:
        return self._one_of(self.graph.own_outputs, "output", name, argument)

    def _one_of(self, values: Sequence[Value], role: str, name: str | None, argument: str) -> Value:
        found = [value for value in values if name in (None, value.name)]
        if len(found) == 1:
            return found[0]
        listed = ", ".join(repr(value.name) for value in values) or "none"
        complaint = (
            f"say which {role} with {argument}=" if name is None else f"no {role} is {name!r}"
        )
        raise InputError(f"{complaint}; {self.graph.name} has {listed}")

    def sketch(self, rule: str, layer: str, after: Value | None = None) -> RebuildSketch:
        """For the nodes of a new layer, which comes first or else `after` a tensor."""
        self.graph.log.append(Edit(rule, layer))
        producer = after and self.graph.producer(after.name)
        sources = (SourceLayer(layer, rule),)
        return RebuildSketch(self.graph, sources, producer.position if producer else -1, rule)

    def retype_input(self, name: str, type_: TensorType) -> tuple[Value, Value]:
        """The new input, and the value that its users now read, which the caller must compute."""
        graph = self.graph
        if name in graph.outputs:
            raise InputError(f"{name!r} is both an input and an output")
        inner = replace(set_aside(graph, name), origins=())
        graph.put_value(Value(name, type_))
        graph.inserted = MappingProxyType({name: inner.name, **graph.inserted})
        return graph.value(name), inner

    def finish(self) -> Module:
        before = self.module
        validate(self.graph, before.graph)
        after = replace(before, graphs={**before.graphs, before.entry: self.graph})
        if self.metadata is None:
            return without_outdated(before, after, keeps_results=False)
        subgraph = self.metadata["subgraph_metadata"][0]
        for side, values, entries in self._sides():
            listed = [entries.get(value.name, {"name": value.name}) for value in values]
            subgraph[f"{side}_tensor_metadata"] = listed
            names = {entry.get("name") for entry in listed}
            groups = subgraph.pop(f"{side}_tensor_groups", [])
            if whole := [each for each in groups if names.issuperset(each.get("tensor_names", ()))]:
                subgraph[f"{side}_tensor_groups"] = whole
        unused = self._named_files - {file.get("name") for file in schema.files_in(self.metadata)}
        attachments = {key: data for key, data in self.attachments.items() if key not in unused}
        metadata = {**before.metadata, schema.KEY: schema.packed(self.metadata)}
        after = without_outdated(before, replace(after, metadata={}), keeps_results=True)
        labels = labels_of(metadata, attachments)
        return replace(after, metadata=metadata, attachments=attachments, labels=labels)
