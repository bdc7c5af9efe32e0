"""If, Loop and Scan. The outer tensors that a subgraph uses become extra inputs of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.onnx.reader.context import OnnxCall, reads
from nnkit.formats.onnx.reader.dispatch import inline_graph
from nnkit.formats.onnx.reader.subgraph import SubgraphReader
from nnkit.formats.onnx.tensors import text
from nnkit.ir import UNKNOWN, Dim, Graph, Ints, TensorType, Value, is_anonymous
from nnkit.ops.base import require
from nnkit.ops.control.subgraphs import carried_type
from nnkit.ops.dims import axis_of, same_dim
from nnkit.rewrite import GraphBuilder, Operand

_INT64 = np.iinfo(np.int64)


class Body(SubgraphReader):
    """Reads a subgraph of `call`."""

    def __init__(self, call: OnnxCall, proto: GraphProto, role: str) -> None:
        super().__init__(proto, f"{call.operator.label}/{role}", call.scope.nested())
        self.input_names = [text(entry.name) for entry in proto.input]
        self._captures = {name: call.scope.value(name) for name in call.operator.captures}
        self._dims: dict[Dim, str] = defaultdict(self.builder.graph.fresh_dim)

    def parameter(self, stem: str, type_: TensorType) -> Value:
        """An input of the outer graph's `type_`, whose made-up dim names mean nothing here."""
        shape = [
            self._dims[dim] if dim != UNKNOWN and is_anonymous(dim) else dim for dim in type_.shape
        ]
        return self.builder.input(self.fresh_name(stem), type_.with_shape(shape))

    def fresh_name(self, stem: str) -> str:
        is_own = stem in self.input_names and stem not in self.builder.graph
        return stem if is_own else self.builder.layer(stem, "").fresh_name(stem)

    def constant(self, stem: str, data: np.ndarray) -> Value:
        return self.builder.constant(self.fresh_name(stem), data)

    def add_captures(self) -> None:
        for name, value in self._captures.items():
            if value and value.known is not None:
                value = self.constant(name, value.known)
            elif value:
                value = self.parameter(name, value.type)
            self.scope.values.setdefault(name, value)


def _captured(call: OnnxCall) -> list[Value]:
    """The operands for `Body.add_captures`."""
    values = map(call.scope.value, call.operator.captures)
    return [value for value in values if value and value.known is None]


@reads("If")
def if_(
    call: OnnxCall, condition: Value, *, then_branch: GraphProto, else_branch: GraphProto
) -> Sequence[Value | None]:
    """A condition that depends only on shapes is resolved on loading. A branch that does not fit
    the types, or one of two that give different ranks, raises an error if a run takes it."""
    protos = {"then": then_branch, "else": else_branch}
    require(not (then_branch.input or else_branch.input), "a branch cannot have inputs")
    if condition.known is not None and condition.known.size == 1:
        return inline_graph(call.scope, protos["then" if condition.known else "else"], call.sketch)
    graphs: dict[str, Graph] = {}
    reason = "its branches give different ranks; load the model with fixed shapes="
    for role, proto in protos.items():
        body = Body(call, proto, role)
        body.add_captures()
        try:
            graphs[role] = body.builder.finish(body.read())
        except GraphError as error:
            if role == "else" and not graphs:
                raise
            reason = str(error)
    if len({tuple(g.value(name).rank for name in g.outputs) for g in graphs.values()}) > 1:
        del graphs["else" if call.scope.file.guess(call.operator.label) else "then"]
    for role in protos.keys() - graphs.keys():
        [other] = graphs.values()
        graphs[role] = _refusing(f"{call.operator.label}/{role}", other, reason)
        call.scope.file.refusal_count += 1
    attrs = {f"{role}_branch": graph for role, graph in graphs.items()}
    return call.sketch.ops("If", [condition, *_captured(call)], attrs)


def _refusing(name: str, like: Graph, reason: str) -> Graph:
    builder = GraphBuilder(name)
    for parameter in like.inputs:
        builder.input(parameter, like.value(parameter).type.anonymous)
    layer = builder.layer(name, "Refuse")
    types = tuple(like.value(output).type.anonymous for output in like.outputs)
    results = layer.ops("Refuse", [], {"types": types, "reason": reason})
    return builder.finish(layer.commit({value.name: value for value in results}))


def _looped(
    call: OnnxCall,
    proto: GraphProto,
    control: Sequence[Operand],
    carried: Sequence[Value],
    extra: Sequence[Value],
    read: Callable[[Body, Value, Sequence[Value], Sequence[Value]], Sequence[Value]],
    names: Sequence[str],
) -> list[Value]:
    """A Loop. Its body is read again, with wider types, while a carried value changes its size."""
    types = [value.type for value in carried]
    while True:
        body = Body(call, proto, "body")
        body.scope.is_looped = True
        counter = body.parameter(names[0], TensorType(np.dtype(np.int64), ()))
        olds = list(map(body.parameter, names[1:], types))
        further = [body.parameter(value.name, value.type) for value in extra]
        body.add_captures()
        results = read(body, counter, olds, further)
        require(len(results) > len(olds), "its body returns too few values")
        widened = list(map(_widened, types, olds, results[1:]))
        if widened == types:
            attrs = {"body": body.builder.finish(results), "carried": len(carried)}
            return call.sketch.ops("Loop", [*control, *carried, *extra, *_captured(call)], attrs)
        types = widened


def _widened(type_: TensorType, old: Value, new: Value) -> TensorType:
    if old.rank != new.rank:
        raise UnsupportedError("a carried value whose rank changes")
    return carried_type(type_, old, new)


@reads("Loop")
def loop(
    call: OnnxCall, limit: Value | None, condition: Value | None, *carried: Value, body: GraphProto
) -> list[Value]:
    """A loop-carried value may change its size but not its rank. As in onnxruntime, the body can
    end the loop even if the Loop has no condition input."""
    names = [text(entry.name) for entry in body.input]
    require(len(names) == 2 + len(carried), f"its body takes {len(names)} inputs")

    def read(reader: Body, counter: Value, olds: Sequence[Value], _: object) -> list[Value]:
        going = reader.constant(names[1], np.ones([1] * condition.rank if condition else (), bool))
        if limit and limit.rank and len(body.input[0].type.tensor_type.shape.dim):
            layer = reader.builder.layer(names[0], "Loop")
            vector = {reader.fresh_name(names[0]): layer.reshape(counter, [1])}
            [counter] = layer.commit(vector, made_up=vector)
        reader.scope.values.update(zip(names, [counter, going, *olds], strict=True))
        return reader.read()

    control = [limit or np.int64(_INT64.max), condition or np.True_]
    return _looped(call, body, control, carried, [], read, [names[0], *names[2:]])


@reads("Scan", since=9)
def scan(
    call: OnnxCall, *operands: Value, body: GraphProto, num_scan_inputs: int,
    scan_input_axes: Ints = (), scan_input_directions: Ints = (),
    scan_output_axes: Ints = (), scan_output_directions: Ints = (),
) -> list[Value]:  # fmt: skip
    """It is read as a Loop."""
    names, cut = [text(entry.name) for entry in body.input], len(operands) - num_scan_inputs
    require(len(names) == len(operands) > cut >= 0, "its body or its count does not fit its inputs")
    sequences = [
        _directed(call, _moved(call, x, axis, 0), is_reversed)
        for x, axis, is_reversed in _each(operands[cut:], scan_input_axes, scan_input_directions)
    ]
    for x in sequences:
        same_dim(x.shape[0], sequences[0].shape[0], "the sequences' lengths")
    # By the greatest, so that a shorter sequence ends in a refusal.
    lengths = [call.op("Gather", call.op("Shape", x), 0) for x in sequences]
    limit = call.op("Max", *lengths) if len({x.shape[0] for x in sequences}) > 1 else lengths[0]

    def read(
        reader: Body, counter: Value, olds: Sequence[Value], wholes: Sequence[Value]
    ) -> list[Value]:
        reader.scope.values.update(zip(names, olds, strict=False))
        for name, whole in zip(names[cut:], wholes, strict=True):
            layer = reader.builder.layer(name, "Scan")
            [reader.scope.values[name]] = layer.commit({name: layer.op("Gather", whole, counter)})
        return [reader.constant("going", np.ones((), bool)), *reader.read()]

    control: list[Operand] = [limit, np.True_]
    results = _looped(call, body, control, operands[:cut], sequences, read, ["round", *names[:cut]])
    return results[:cut] + [
        _moved(call, _directed(call, y, is_reversed), 0, axis)
        for y, axis, is_reversed in _each(results[cut:], scan_output_axes, scan_output_directions)
    ]


@reads("Scan", before=9)
def batched_scan(
    call: OnnxCall, lengths: Value | None, *operands: Value,
    body: GraphProto, num_scan_inputs: int, directions: Ints = (),
) -> list[Value]:  # fmt: skip
    """It becomes one Loop per sample, so the batch must be fixed. Lengths are not supported."""
    batches = {value.shape[:1] for value in operands}
    batch = next(iter(*batches), None) if len(batches) == 1 else None
    if lengths or not isinstance(batch, int) or not batch:
        raise UnsupportedError("lengths, or a batch that is not fixed")
    attrs: dict[str, Any] = {
        "num_scan_inputs": num_scan_inputs,
        "scan_input_directions": directions,
    }
    call.scope.file.count_nodes(batch)
    samples = [
        scan(call, *(call.op("Gather", value, index) for value in operands), body=body, **attrs)
        for index in range(batch)
    ]
    return [
        call.op("Concat", *(call.op("Unsqueeze", part, [0]) for part in parts), axis=0)
        for parts in zip(*samples, strict=True)
    ]


def _each(values: Sequence[Value], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    zeros = (0,) * len(values)
    require({len(axes), len(directions)} <= {0, len(values)}, "it lists too few or too many axes")
    return list(zip(values, axes or zeros, directions or zeros, strict=True))


def _moved(call: OnnxCall, x: Value, source: int, target: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(axis_of(target, x.rank), perm.pop(axis_of(source, x.rank)))
    return x if perm == sorted(perm) else call.sketch.transpose(x, perm)


def _directed(call: OnnxCall, x: Value, is_reversed: int) -> Value:
    return call.op("Slice", x, [-1], [_INT64.min], [0], [-1]) if is_reversed else x
