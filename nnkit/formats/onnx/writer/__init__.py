"""Writing a Module as ONNX.

The graph is legalized for the opset's `target`, `scope` and `nodes` write the nodes
in the chosen opset, and `storage` writes the bytes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import onnx
from onnx import helper

from nnkit.errors import InputError, UnsupportedError
from nnkit.formats import provenance
from nnkit.formats.onnx.originals import originals_of
from nnkit.formats.onnx.writer import blocks, control, opaque, storage  # noqa: F401
from nnkit.formats.onnx.writer.opaque import with_followers_put_back
from nnkit.formats.onnx.writer.opsets import OPSETS, has_op
from nnkit.formats.onnx.writer.scope import Export, value_info
from nnkit.formats.onnx.writer.target import OnnxTarget
from nnkit.formats.options import WriteOptions
from nnkit.ir import Graph, Module, Node, nested_nodes
from nnkit.lowering import Target, legalize, refusals, with_causes
from nnkit.ops import refuse_nodes

ACTION = "write ONNX for"
# Older runtimes load it too. From 21 on, onnxruntime 1.32 can break an int8 model as it optimizes.
USUAL_OPSET = 20


def write(module: Module, path: Path, options: WriteOptions) -> None:
    graph = module.graph
    if graph.missing_weights:
        raise UnsupportedError(f"cannot {ACTION} {graph.name}: {graph.missing_weights}")
    if options.opset is None:
        export = _in_best_opset(graph, options.targets)
    else:
        export = _export(graph, _checked(options.opset), options.targets)
    problems = [(node, str(obstacle)) for node, obstacle in export.obstacles]
    problems += refusals(export.graph, *options.targets)
    problems = with_causes(problems, [export.graph], *options.targets, OnnxTarget(export.opset))
    refuse_nodes(graph, ACTION, problems + ([] if options.expose_state else _stateful(graph)))
    _describe(export, module)
    _check(export)
    storage.save(export.model, export.weights, path, module)


def _checked(opset: int) -> int:
    if opset not in OPSETS or isinstance(opset, float):
        raise InputError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
    return operator.index(opset)


def _export(graph: Graph, opset: int, others: Sequence[Target]) -> Export:
    targets = (*others, OnnxTarget(opset))
    export = Export(legalize(graph, *targets), opset)
    if export.untyped:
        graph = with_followers_put_back(graph, export.untyped, opset)
        export = Export(legalize(graph, *targets), opset)
    return export


def _usual_opset(graph: Graph) -> int:
    """Opaque layers are safest in their own file's."""
    for original in originals_of(nested_nodes(graph)):
        return min(max(original.opset, OPSETS[0]), onnx.defs.onnx_opset_version())
    return USUAL_OPSET


def _in_best_opset(graph: Graph, others: Sequence[Target]) -> Export:
    export = _export(graph, usual := _usual_opset(graph), others)
    fitting = set(OPSETS).intersection(*(obstacle.opsets for _, obstacle in export.obstacles))
    if not (export.obstacles and fitting):
        return export
    return _export(graph, min(fitting, key=lambda opset: (abs(opset - usual), opset)), others)


def _stateful(graph: Graph) -> list[tuple[Node, str]]:
    reason = "it keeps state between runs; expose_state makes that an input and an output"
    nodes: list[Node | None] = []
    for variable in graph.variables:
        readers = graph.consumers(variable.read) if variable.read else []
        nodes += readers or [graph.producer(variable.written) if variable.written else None]
    if graph.variables and not any(nodes):
        raise UnsupportedError(f"cannot {ACTION} {graph.name}: {reason}")
    return [(node, reason) for node in nodes if node]


def _describe(export: Export, module: Module) -> None:
    model = export.model
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in export.domains.items())
    least = helper.find_min_ir_version_for(model.opset_import[:1])
    model.ir_version = max(model.ir_version, least)
    model.producer_name, model.producer_version = "nnkit", version("nnkit")
    model.doc_string = module.description
    if module.stores_provenance:
        model.metadata_props.add(key=provenance.KEY, value=provenance.to_json(export.graph))
    if module.path and module.path.suffix.lower() == ".onnx":  # other formats' entries are no text
        for key, entry in module.metadata.items():
            if key not in (provenance.KEY, "TFLITE_METADATA"):
                model.metadata_props.add(key=key, value=entry)


def _check(export: Export) -> None:
    """Run ONNX's own checker, with the weights standing in as inputs to spare their copies."""
    light = onnx.ModelProto()
    light.CopyFrom(export.model)
    declared = {entry.name for entry in light.graph.input}
    light.graph.input.extend(
        value_info(name, value.type)
        for name, value in export.weights.items()
        if name not in declared
    )
    # It cannot judge opaque layers that are functions, or a runtime's own in the standard domain.
    functions = {function.domain for function in light.functions}
    for node in light.graph.node:
        if node.domain in functions or not (node.domain or has_op(node.op_type, export.opset)):
            node.domain = "unknown"
    light.opset_import.add(domain="unknown", version=1)
    for entry in list(light.graph.output):  # the source may lack what the checker demands
        if entry.name in export.untyped:
            light.graph.output.remove(entry)
    try:
        onnx.checker.check_model(light, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise UnsupportedError(
            f"cannot {ACTION} {export.graph.name}: ONNX's checker says: {str(error).strip()}"
        ) from None
