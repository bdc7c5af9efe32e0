"""A whole file: its subgraphs, signatures, state and metadata."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nnkit.errors import UnsupportedError
from nnkit.files import replacing
from nnkit.formats import provenance
from nnkit.formats.options import WriteOptions
from nnkit.formats.tflite.flatfile import OPERATORS
from nnkit.formats.tflite.metadata import attach, provenance_key
from nnkit.formats.tflite.records import File, Operator, Signature, Subgraph, Tensor
from nnkit.formats.tflite.writer.drafts import draft
from nnkit.formats.tflite.writer.numbering import Numbering
from nnkit.formats.tflite.writer.packing import packed_pieces
from nnkit.formats.tflite.writer.state import initializer
from nnkit.formats.tflite.writer.subgraph import SubgraphWriter
from nnkit.formats.tflite.writer.target import TfliteTarget
from nnkit.ir import Aliases, Graph, Ints, Module, Node
from nnkit.lowering import legalize, need, refusals, with_causes
from nnkit.ops import refuse_nodes

_ACTION = "write TFLite for"
_USUAL_SIGNATURE = "serving_default"
# These list tensors or operators by their numbers, which do not stay.
_NUMBERED_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies")
_VARIABLE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def write(module: Module, path: Path, options: WriteOptions) -> None:
    if missing := module.graph.missing_weights:
        raise UnsupportedError(f"cannot {_ACTION} {module.name}: {missing}")
    writer = _FileWriter(module, options)
    refuse_nodes(module.graph, _ACTION, writer.problems)
    try:
        pieces = packed_pieces(writer.file())
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot {_ACTION} {module.name}: {error}") from None
    with replacing(path) as file:
        file.writelines(pieces)
        attach(file, module.attachments)


class _FileWriter:
    def __init__(self, module: Module, options: WriteOptions) -> None:
        self._module, targets = module, options.targets
        self._for_device = options.is_lowered
        self.problems: list[tuple[Node, str]] = []
        self._subgraphs: list[SubgraphWriter | Subgraph | None] = []
        self._numbers: dict[object, int] = {}
        # The signature that the model was entered at comes first, as it gives the interface.
        keys = dict.fromkeys((module.entry, *module.graphs))
        graphs = {key: module.graphs[key] for key in keys}
        if not options.is_lowered:
            graphs = {key: legalize(each, *targets, TfliteTarget()) for key, each in graphs.items()}
        self._signatures = {
            key: SubgraphWriter(graph, self._for_device) for key, graph in graphs.items()
        }
        self._subgraphs += self._signatures.values()
        for writer in self._signatures.values():
            self._add_callees(writer)
            self.problems += refusals(writer.graph, *targets)
        self.problems = with_causes(self.problems, graphs.values(), *targets, TfliteTarget())

    def _add_callees(self, writer: SubgraphWriter) -> None:
        self.problems += writer.problems
        for operator, node in writer.nodes.items():
            if original := operator.original:
                try:
                    operator.options = self._as_read(
                        original.operator, original.subgraphs, operator.options
                    )
                except UnsupportedError as error:
                    self.problems.append((node, str(error)))
            for key, callee in operator.options.items():
                if isinstance(callee, Graph):
                    operator.options[key] = len(self._subgraphs)
                    self._subgraphs.append(inner := SubgraphWriter(callee, self._for_device))
                    self._add_callees(inner)

    def _as_read(
        self, operator: Operator, subgraphs: Sequence[Subgraph], options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The `options` of a source operator, with copies of the subgraphs that it names."""
        is_known = operator.name in OPERATORS.values() or operator.name.startswith("BUILTIN_")
        need(operator.is_custom or is_known, "an op of Circle's own")
        is_newer = operator.has_unknown_options or operator.options_table == "UNKNOWN"
        need(not is_newer, "options that are newer than nnkit")
        return {
            key: self._copy(subgraphs, value) if key.endswith("subgraph_index") else value
            for key, value in options.items()
        }

    def _copy(self, subgraphs: Sequence[Subgraph], index: int) -> int:
        need(0 <= index < len(subgraphs), f"it calls subgraph {index}, which is not there")
        if (key := (id(subgraphs), index)) not in self._numbers:
            number = self._numbers[key] = len(self._subgraphs)
            self._subgraphs.append(None)
            operators = []
            for operator in subgraphs[index].operators:
                need(operator.name not in _VARIABLE_OPERATORS, "an opaque op that uses variables")
                options = self._as_read(operator, subgraphs, vars(operator.options))
                operators.append(operator._replace(options=SimpleNamespace(**options)))
            self._subgraphs[number] = subgraphs[index]._replace(operators=operators)
        return self._numbers[key]

    def file(self) -> File:
        module = self._module
        self._add_initializer()
        names = iter(self._signatures)
        subgraphs = [
            part.records(next(names, part.graph.name)) if isinstance(part, SubgraphWriter) else part
            for part in self._subgraphs
            if part is not None
        ]
        for tensor in (tensor for subgraph in subgraphs for tensor in subgraph.tensors):
            obstacle = tensor.unreadable or ("no known type" if tensor.type == "OBJECT" else "")
            need(not obstacle, f"its tensor {tensor.name!r} has {obstacle}")
        metadata = {
            key: content
            for key, content in module.metadata.items()
            if key not in _NUMBERED_METADATA and not key.startswith(provenance.KEY)
        }
        signatures = {}
        for index, (key, writer) in enumerate(self._signatures.items()):
            if module.stores_provenance:
                stored = provenance.to_json(writer.graph, writer.heads)
                metadata[provenance_key(key, not index)] = stored.encode()
            aliases = module.aliases.get(key)
            if key not in module.aliases and len(module.graphs) == 1:
                key = _USUAL_SIGNATURE  # the source's format has none
            if aliases or index or key not in module.aliases:
                signatures[key] = _signature(index, subgraphs[index], aliases or Aliases({}, {}))
        return File(subgraphs, signatures, metadata, module.description)

    def _add_initializer(self) -> None:
        writers = self._signatures.values()
        resources = {
            variable.name: (
                variable,
                writer.graph.value(str(variable.read or variable.written)).type,
            )
            for writer in writers
            for variable in writer.state.resources
        }
        users = Counter(variable.name for writer in writers for variable in writer.graph.variables)
        is_apart = all(name in resources for name, count in users.items() if count > 1)
        need(is_apart, "two of its signatures share a recurrent layer's state")
        if drafts := initializer(resources.values()):
            for writer in writers:
                call = draft("CALL_ONCE", [], [], init_subgraph_index=len(self._subgraphs))
                writer.drafts.insert(0, call)
            self._subgraphs.append(Numbering(Graph(""), drafts, {}, {}).subgraph("initializer"))


def _signature(index: int, subgraph: Subgraph, aliases: Aliases) -> Signature:
    inputs = _aliased(subgraph.inputs, subgraph.tensors, aliases.inputs)
    return Signature(index, inputs, _aliased(subgraph.outputs, subgraph.tensors, aliases.outputs))


def _aliased(
    numbers: Ints, tensors: Sequence[Tensor], aliases: Mapping[str, str]
) -> dict[str, int]:
    """A tensor that has no alias goes by its own name."""
    by_name = {tensors[number].name: number for number in numbers}
    kept = {alias: by_name[name] for alias, name in aliases.items() if name in by_name}
    for name, number in by_name.items():
        if number not in kept.values():
            while name in kept:
                name += "_"
            kept[name] = number
    return kept
