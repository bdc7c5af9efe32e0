"""Layers that nnkit cannot read, and those whose types rest on them, as their file had them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from nnkit.formats.onnx.originals import Follower, Original, originals_of
from nnkit.formats.onnx.records import Operator, domain_of, functions_of, initializers_of, opsets_of
from nnkit.formats.onnx.schemas import MEANING_SINCE, defaults_of, node_proto, schema_of
from nnkit.formats.onnx.tensors import DTYPES, shape_of
from nnkit.formats.onnx.writer.opsets import NO_KERNEL_SINCE, Obstacle, require_opset
from nnkit.formats.onnx.writer.scope import Scope, writes
from nnkit.ir import Graph, Node, Value
from nnkit.rewrite import Patch


@writes("Opaque")
def opaque(scope: Scope, node: Node) -> None:
    original, export = node.attrs["original"], scope.export
    if not isinstance(original, Original):
        raise Obstacle(node.attrs["reason"])
    export.model.ir_version = original.model.ir_version
    export.source_opset = original.opset
    if scope.graph is export.graph and original.declared:
        export.declared = original.declared
    entry, outputs = original.entry, scope.graph.outputs_of(node)
    is_blind = not export.untyped.isdisjoint(map(scope.name, node.inputs))
    # A pass may have renamed them.
    own = filter(None, entry.outputs) if isinstance(entry, Operator) else node.outputs
    for key, value in zip(own, outputs, strict=True):
        sources = (original.declared, {} if is_blind else original.inferred)
        if not _is_vouched_for(value, [source[key] for source in sources if key in source]):
            export.untyped.add(scope.name(value.name))
    name = scope.name(node.outputs[0])
    if isinstance(entry, Operator) and is_flattening(entry, export.source_opset):
        _add_flattened(scope, node, entry)
    elif isinstance(entry, Operator):
        _add_operator(scope, node, entry, original.model)
    elif isinstance(entry, ValueInfoProto):
        scope.proto.input.add(name=name, type=entry.type)
        places = {value.name: place for place, value in enumerate(original.model.graph.input)}
        scope.proto.input.sort(key=lambda value: places.get(value.name, len(places)))
    elif isinstance(entry, SparseTensorProto):
        raise Obstacle(f"sparse {node.attrs['reason']}")
    else:
        _require_inline([entry])
        scope.proto.initializer.append(entry)
        scope.proto.initializer[-1].name = name


@writes("RandomNormalLike", "RandomUniformLike")
def seeded(scope: Scope, node: Node) -> None:
    raise Obstacle("no runtime draws nnkit's numbers; load the model without seed=")


def _is_vouched_for(value: Value, types: list[TypeProto]) -> bool:
    """Whether its dtype and rank are more than the reader's guess."""
    dtypes = [DTYPES.get(type_.tensor_type.elem_type) for type_ in types]
    ranks = [len(shape) for shape in map(shape_of, types) if shape is not None]
    return value.rank in ranks and any(d is not None and d == value.dtype for d in dtypes)


def is_flattening(operator: Operator, opset: int) -> bool:
    """Before opset 13, these take all axes from theirs on as one."""
    return (
        not operator.domain and operator.op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13
    )


def _add_flattened(scope: Scope, node: Node, operator: Operator) -> None:
    x, axis = scope.name(node.inputs[0]), operator.attributes.get("axis")
    rows = scope.op(operator.op, scope.op("Flatten", x, axis=axis.i if axis else 1))
    scope.add("Reshape", [rows, scope.op("Shape", x)], [scope.name(node.outputs[0])])


def _add_operator(scope: Scope, node: Node, operator: Operator, source: ModelProto) -> None:
    export, proto = scope.export, node_proto(operator)
    if operator.overload:
        proto.overload = operator.overload
    functions = functions_of(source)
    nodes, called = list(_nested([proto])), {}
    for each in nodes:  # it grows
        key = domain_of(each.domain), each.op_type, each.overload
        if key in functions and key not in called:
            called[key] = functions[key]
            nodes += _nested(functions[key].node)
    opsets = opsets_of(source.opset_import)
    standard = [each for each in nodes if not domain_of(each.domain)]

    def complaint(opset: int) -> str | None:
        changed = (n.op_type for n in standard if not means_the_same(n, opsets.get("", 0), opset))
        return next((f"opset {opset} defines {op} otherwise than its file" for op in changed), None)

    require_opset(export.opset, complaint)
    for each in nodes:
        for attribute in each.attribute:
            _require_inline([attribute.t, *attribute.tensors])
        for graph in _subgraphs(each.attribute):
            _require_inline(graph.initializer)

    written = functions_of(export.model)
    for key, function in called.items():
        opsets = opsets_of(function.opset_import) | opsets
        if key not in written:
            export.model.functions.append(function)
            for entry in export.model.functions[-1].opset_import:
                entry.version = entry.version if domain_of(entry.domain) else export.opset
    for domain in (domain_of(each.domain) for each in nodes):
        export.domains.setdefault(domain, opsets.get(domain, 1))

    used = [*filter(None, operator.inputs), *operator.captures]
    names = dict(zip(used, map(scope.name, node.inputs), strict=True))
    names |= zip(filter(None, operator.outputs), map(scope.name, node.outputs), strict=True)
    _rename(proto, names, scope)
    proto.name = scope.name(node.outputs[0])
    scope.proto.node.append(proto)


def means_the_same(node: NodeProto, old: int, new: int) -> bool:
    """A later definition does if it only adds to the earlier one."""
    before, after = (schema_of(node.op_type, "", opset) for opset in (old, new))
    if before is None or after is None:
        return before is after
    if before.since_version == after.since_version:
        return True
    breaks = (table.get(node.op_type, 0) for table in (MEANING_SINCE, NO_KERNEL_SINCE))
    if new < old or after.deprecated or any(old < since <= new for since in breaks):
        return False
    given, attributes = {entry.name for entry in node.attribute}, after.attributes
    defaults = defaults_of(after)
    return (
        given <= attributes.keys()
        and all(key in given or not spec.required for key, spec in attributes.items())
        and all(key in given or defaults.get(key) == d for key, d in defaults_of(before).items())
        and all(a.name == b.name for a, b in zip(before.inputs, after.inputs, strict=False))
        and after.min_input <= len(node.input) <= after.max_input
    )


def _require_inline(tensors: Iterable[TensorProto]) -> None:
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in tensors):
        raise Obstacle("nnkit cannot read it, and its data is in another file")


def _subgraphs(attributes: Iterable[AttributeProto]) -> Iterator[GraphProto]:
    for attribute in attributes:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node.attribute):
            yield from _nested(graph.node)


def _rename(node: NodeProto, names: Mapping[str, str], scope: Scope) -> None:
    """What a subgraph names itself must not hide a name that the export has added around it."""
    for ports in (node.input, node.output):
        ports[:] = [names.get(name, name) for name in ports]
    for graph in _subgraphs(node.attribute):
        own = [*initializers_of(graph), *(entry.name for entry in graph.input)]
        own += [name for inner in graph.node for name in inner.output if name]
        known = {**names, **{name: scope.export.fresh_name(name) for name in dict.fromkeys(own)}}
        stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
        for entry in (*graph.input, *graph.output, *graph.value_info, *stored):
            entry.name = known.get(entry.name, entry.name)
        for inner in graph.node:
            _rename(inner, known, scope)


def with_followers_put_back(graph: Graph, untyped: Set[str], opset: int) -> Graph:
    """Layers with an input in `untyped` become opaque, if untouched and alike in `opset`.

    The reader had to guess that input's type, so they are written as the file had them.
    """
    original = next((each for each in originals_of(graph.nodes) if each.followers), None)
    if original is None:
        return graph
    old, changed = original.opset, graph.copy()
    for follower in original.followers:
        operator = follower.operator
        is_alike = operator.domain or means_the_same(node_proto(operator), old, opset)
        is_blind = any(value.name in untyped for value in follower.operands)
        if is_blind and (is_alike or is_flattening(operator, old)) and _is_as_read(follower, graph):
            _put_back(changed, follower, replace(original, entry=operator, inferred={}))
    return changed


def _is_as_read(follower: Follower, graph: Graph) -> bool:
    names = [value.name for value in follower.operands if value.data is None]
    names += filter(None, follower.operator.outputs)
    names += (node.outputs[0] for node in follower.nodes)
    return (
        all(name in graph for name in names)
        and all(_is_same(graph.producer(node.outputs[0]), node) for node in follower.nodes)
        and all(graph.value(value.name).data is value.data for value in follower.constants)
    )


def _is_same(now: Node | None, read: Node) -> bool:
    """But for its sources, whose names stored provenance may have filled in."""
    ports = read.id, read.inputs, read.outputs
    return (
        now is not None and now.attrs is read.attrs and (now.id, now.inputs, now.outputs) == ports
    )


def _put_back(graph: Graph, follower: Follower, original: Original) -> None:
    patch = Patch(graph, follower.nodes[-1], "put_back")
    operands = [
        graph.value(value.name)
        if value.data is None or value in follower.constants
        else patch.constant(value.data, name=value.name)
        for value in follower.operands
    ]
    outputs = [graph.value(name) for name in follower.operator.outputs if name]
    attrs = {"types": tuple(value.type for value in outputs), "original": original}
    for old, new in zip(outputs, patch.ops("Opaque", operands, attrs), strict=True):
        patch.replace(old, new)
    patch.commit()
