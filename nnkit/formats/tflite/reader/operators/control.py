"""Subgraphs and variables.

A handle is resolved while reading and leaves no tensor. A subgraph that touches variables takes
them as further inputs and returns them as further outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnkit.errors import UnsupportedError
from nnkit.formats.tflite.reader.context import Result, TfliteCall, reads
from nnkit.formats.tflite.reader.subgraph import read_operators
from nnkit.formats.tflite.slots import text
from nnkit.ir import Graph, TensorType, Value, read_only
from nnkit.ops import Interpreter
from nnkit.ops.base import require

_CALLS = {
    "IF": ("IfOptions", "then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("WhileOptions", "cond_subgraph_index", "body_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("StableHLOCompositeOptions", "decomposition_subgraph_index"),
}


@reads("VAR_HANDLE", takes_handles=True)
def var_handle(call: TfliteCall) -> str:
    options = call.options("VarHandleOptions")
    return (
        "/".join(filter(None, (text(options.container), text(options.shared_name)))) or "variable"
    )


@reads("READ_VARIABLE", takes_handles=True)
def read_variable(call: TfliteCall, handle: Result) -> Value:
    name, [declared] = _variable(handle), call.declared
    held = call.scope.file.variable_types.setdefault(name, declared)
    return call.op("Identity", call.scope.variable(name, held))


@reads("ASSIGN_VARIABLE", takes_handles=True)
def assign_variable(call: TfliteCall, handle: Result, value: Value) -> list[Value]:
    require(isinstance(value, Value), "it assigns a handle")
    call.changed_variables[_variable(handle)] = value
    return []


@reads("CALL_ONCE")
def call_once(call: TfliteCall) -> list[Value]:
    """It runs when the model is loaded, and may only assign variables."""
    file, index = call.scope.file, call.options("CallOnceOptions").init_subgraph_index
    if index in file.initializers_run:
        return []
    scope = call.scope.nested(index)
    read_operators(scope)
    if scope.variable_inputs or any(node.op == "Opaque" for node in scope.builder.graph.nodes):
        raise UnsupportedError("an initializer that does more than assign variables")
    if scope.variables:
        arrays = Interpreter(scope.builder.finish(list(scope.variables.values()))).run({})
        for name, value in scope.variables.items():
            file.initial_values[name] = read_only(arrays[value.name])
    file.initializers_run.add(index)
    return []


@reads("DENSIFY")
def densify(call: TfliteCall, x: Value) -> Value:
    """Sparse weights are expanded when the model is loaded."""
    return call.op("Identity", x)


@reads("IF", takes_handles=True)
def if_(call: TfliteCall, condition: Value, *arguments: Result) -> list[Result]:
    """The branches must return equal ranks."""
    require(isinstance(condition, Value), "its condition is a handle")
    site = _Site(call, arguments)
    then, otherwise = (site.read(index) for index in site.callees)
    kinds = [[(v.dtype, v.rank, v.quant) for v in callee.outputs] for callee in (then, otherwise)]
    if kinds[0] != kinds[1] or then.handles != otherwise.handles:
        raise UnsupportedError("branches that return different types")
    return site.add("If", [condition], then, then_branch=then.graph, else_branch=otherwise.graph)


@reads("WHILE", takes_handles=True)
def while_(call: TfliteCall, *arguments: Result) -> list[Result]:
    """A loop-carried value may change its size but not its rank."""
    site = _Site(call, arguments)
    while True:
        body = site.read(site.callees[1])
        before = [(t.dtype, len(t.shape), t.quant) for t in site.types]
        if body.handles != site.handles or before != [
            (v.dtype, v.rank, v.quant) for v in body.outputs
        ]:
            raise UnsupportedError("a loop that changes the type of what it carries")
        widened = [t.widened(v.shape) for t, v in zip(site.types, body.outputs, strict=True)]
        if widened == site.types:
            break
        site.types = widened
    condition = site.read(site.callees[0], may_assign=False)
    return site.add("While", [], body, condition=condition.graph, body=body.graph)


@reads("STABLEHLO_COMPOSITE", takes_handles=True)
def composite(call: TfliteCall, *arguments: Result) -> list[Result]:
    """Its decomposition is run in its place."""
    options, site = call.options("StableHLOCompositeOptions"), _Site(call, arguments)
    body = site.read(site.callees[0])
    return site.add("Composite", [], body, name=text(options.name), body=body.graph)


def _variable(handle: Result) -> str:
    if not isinstance(handle, str):
        raise UnsupportedError("a handle that VAR_HANDLE did not make")
    return handle


class _Callee(NamedTuple):
    graph: Graph
    outputs: list[Value]
    handles: dict[int, str]
    """The results that are handles, by place."""


class _Site:
    """An operator that calls subgraphs."""

    def __init__(self, call: TfliteCall, arguments: Sequence[Result]) -> None:
        self._call, self._arguments = call, arguments
        table, *fields = _CALLS[call.operator.name]
        self.callees = [getattr(call.options(table), field) for field in fields]
        self.handles = {place: x for place, x in enumerate(arguments) if isinstance(x, str)}
        file = call.scope.file
        held = dict(file.variable_types) if self._touches_variables() else {}
        self._variables = {name: call.scope.variable(name, type_) for name, type_ in held.items()}
        self._operands = [
            x for x in (*arguments, *self._variables.values()) if isinstance(x, Value)
        ]
        self.types: list[TensorType] = [value.type.anonymous for value in self._operands]

    def read(self, index: int, may_assign: bool = True) -> _Callee:
        scope = self._call.scope.nested(index)
        inputs, types = scope.subgraph.inputs, iter(self.types)
        require(len(inputs) == len(self._arguments), f"subgraph {index} takes {len(inputs)} inputs")
        for tensor, argument in zip(inputs, self._arguments, strict=True):
            if isinstance(argument, str):
                scope.handles[tensor] = argument
                continue
            type_, declared = next(types), scope.tensors.type(tensor)
            if (type_.dtype, type_.quant) != (declared.dtype, declared.quant):
                raise UnsupportedError("a subgraph that takes other types than it is given")
            scope.add_input(tensor, type_)
        given = {name: scope.variable(name, next(types)) for name in self._variables}
        read_operators(scope)
        if scope.variables.keys() != given.keys() or not (may_assign or scope.variables == given):
            raise UnsupportedError(
                "a variable that a condition assigns, or a subgraph first defines"
            )
        results = dict(enumerate(scope.subgraph.outputs))
        handles = {place: scope.handles[i] for place, i in results.items() if i in scope.handles}
        outputs = [scope.value(i) for place, i in results.items() if place not in handles]
        outputs += scope.variables.values() if may_assign else ()
        return _Callee(scope.builder.finish(outputs).freeze(), outputs, handles)

    def add(
        self, op: str, leading: list[Value], callee: _Callee, /, **attrs: object
    ) -> list[Result]:
        quants = [value.quant for value in callee.outputs]
        outputs = self._call.sketch.ops(op, [*leading, *self._operands], attrs, quants)
        own = len(outputs) - len(self._variables)
        self._call.changed_variables.update(zip(self._variables, outputs[own:], strict=True))
        tensors = iter(outputs)
        return [callee.handles.get(i) or next(tensors) for i in range(own + len(callee.handles))]

    def _touches_variables(self) -> bool:
        subgraphs, pending, seen = self._call.scope.file.subgraphs, list(self.callees), set()
        while pending:
            if (index := pending.pop()) in seen or not 0 <= index < len(subgraphs):
                continue
            seen.add(index)
            if any(tensor.is_variable for tensor in subgraphs[index].tensors):
                return True
            for operator in subgraphs[index].operators:
                if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                    return True
                fields = _CALLS.get(operator.name, ("",))[1:]
                pending += [getattr(operator.options, field, 0) for field in fields]
        return False
