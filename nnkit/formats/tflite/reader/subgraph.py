"""Reading the operators of one subgraph. One that nnkit cannot compute becomes an opaque node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.tflite.originals import Original, OriginalLayer
from nnkit.formats.tflite.reader.context import TfliteCall, read_operator
from nnkit.formats.tflite.reader.scope import Scope
from nnkit.formats.tflite.records import Operator
from nnkit.ir import TensorType, Value
from nnkit.ops.base import require
from nnkit.rewrite import LayerSketch

_NO_RESULT = TensorType(np.dtype(bool), (0,))
# Their results can be folded, which turns a guess at a shape into a number.
_READ_ONLY_SHAPES = ("SHAPE", "RANK", "ZEROS_LIKE")
_FOLLOWS_OPAQUE = "only because an earlier op leaves its input's shape unknown"


def read_operators(scope: Scope) -> None:
    for operator in scope.subgraph.operators:
        scope.file.count_operator()
        _add(scope, operator)


def _add(scope: Scope, operator: Operator) -> None:
    names = [scope.tensors.names[index] for index in operator.outputs]
    label = names[0] if names else scope.builder.layer("", "").fresh_name(operator.name)
    operands = [
        None if index is None else scope.handles.get(index) or scope.value(index)
        for index in operator.inputs
    ]
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    is_guessed = any(value.name in scope.guessed for value in tensors)
    original = Original(operator, scope.tensors, scope.file.subgraphs, operands)
    graph, source = scope.builder.graph, OriginalLayer(label, operator.name, original)
    first_id = graph.next_id
    layer = LayerSketch(graph, (source,), first_id, reserved=scope.reserved)
    call = TfliteCall(operator, layer, scope)
    try:
        require(len(set(names)) == len(names), "it lists one output twice")
        if is_guessed and operator.name in _READ_ONLY_SHAPES:
            raise UnsupportedError(_FOLLOWS_OPAQUE)
        outputs = dict(zip(operator.outputs, read_operator(call, operands), strict=True))
        changes = _changes(call)
    except (UnsupportedError, GraphError) as error:
        reason = str(error).removeprefix(f"layer {label!r}: ")
        if isinstance(error, GraphError):
            if not is_guessed or len(set(names)) < len(names):
                raise GraphError(f"layer {label!r} ({operator.name}): {reason}") from None
            reason = _FOLLOWS_OPAQUE
        attrs = {"types": tuple(call.declared or [_NO_RESULT]), "reason": reason}
        opaque = layer.ops("Opaque", tensors, attrs)
        committed = layer.commit(dict(zip(names or [label], opaque, strict=True)))
        scope.values.update(zip(operator.outputs, committed, strict=False))
        is_guessed = True
    else:
        scope.handles |= {i: x for i, x in outputs.items() if isinstance(x, str)}
        results = {i: x for i, x in outputs.items() if isinstance(x, Value)}
        _commit(scope, layer, results, changes, operator.inputs)
    scope.guessed.update(names if is_guessed else ())
    original.remember(graph, range(first_id, graph.next_id))


def _changes(call: TfliteCall) -> dict[str, Value]:
    """The variables that the operator has changed, with their new values."""
    scope, changes = call.scope, dict(call.changed_variables)
    for port, value in call.assigned.items():
        index = call.operator.inputs[port]
        if index is None or not (name := scope.variable_name(index)):
            raise UnsupportedError("state that is not a variable tensor")
        changes[name] = value
    for name, value in changes.items():
        held = scope.file.variable_types.setdefault(name, value.type.anonymous)
        if (value.dtype, value.rank) != (held.dtype, len(held.shape)):
            raise UnsupportedError("a variable whose dtype or rank changes")
        changes[name] = call.relabelled(value, held.quant)
    return changes


def _commit(
    scope: Scope,
    layer: LayerSketch,
    results: Mapping[int, Value],
    changes: Mapping[str, Value],
    inputs: Sequence[int | None],
) -> None:
    # After a run, a variable tensor with one user holds what that user left in it.
    tensor_of = {
        scope.variable_name(index): scope.tensors.names[index]
        for index in inputs
        if index is not None and scope.uses[index] == 1
    }
    homes = {name: tensor_of.get(name) or layer.fresh_name(f"{name}/next") for name in changes}
    named = {scope.tensors.names[index]: value for index, value in results.items()}
    layer.commit(
        named | {homes[name]: value for name, value in changes.items()},
        made_up={home for name, home in homes.items() if name not in tensor_of},
    )
    graph = scope.builder.graph
    scope.values |= {index: graph.value(scope.tensors.names[index]) for index in results}
    scope.variables |= {name: graph.value(home) for name, home in homes.items()}
