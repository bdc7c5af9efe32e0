"""Reading one graph of the file. Each of its nodes becomes one source layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import GraphProto, TypeProto

from nnkit.errors import GraphError, UnsupportedError
from nnkit.formats.onnx import schemas
from nnkit.formats.onnx.originals import Entry, Follower, Original
from nnkit.formats.onnx.reader.context import OnnxCall
from nnkit.formats.onnx.reader.dispatch import read_operator
from nnkit.formats.onnx.reader.guards import READ_ONLY_TYPES, Guards
from nnkit.formats.onnx.reader.modules import Modules
from nnkit.formats.onnx.reader.scope import Scope
from nnkit.formats.onnx.reader.uses import typed_uses
from nnkit.formats.onnx.records import Operator, initializers_of
from nnkit.formats.onnx.tensors import DTYPES, shape_of, text
from nnkit.ir import UNKNOWN, SourceLayer, TensorType, Value
from nnkit.ops.base import require
from nnkit.ops.dims import UnknownRankError
from nnkit.rewrite import GraphBuilder, LayerSketch

_FOLLOWS_OPAQUE = "only because an earlier op leaves its input's type unknown"
_STAND_IN = TensorType(np.dtype(np.float32), (UNKNOWN,))


class SubgraphReader:
    def __init__(self, proto: GraphProto, name: str, scope: Scope) -> None:
        self.proto = proto
        self.scope = scope
        names = {text(output) for node in proto.node for output in node.output}
        names.update(initializers_of(proto), (text(entry.name) for entry in proto.input))
        self.builder = GraphBuilder(name, reserved=names)
        self._declared = {text(e.name): e.type for e in (*proto.value_info, *proto.output)}
        self._guessed: set[str] = set()
        """Tensors whose types rest on what is declared or assumed for an opaque op."""
        self._followers: list[Follower] = []
        self._guards = Guards({text(entry.name) for entry in proto.output})

    def add_input(self, name: str, type_: TensorType) -> Value:
        self.scope.values[name] = value = self.builder.input(name, type_)
        return value

    def add_opaque(self, name: str, op: str, type_: TensorType, reason: str, entry: Entry) -> None:
        """Stand in for an input or a constant that nnkit cannot hold."""
        layer = self.builder.layer(name, op)
        original = Original(entry, self.scope.file.model, self._declared, {}, self._followers)
        stand_in = layer.op(
            "Opaque", types=(type_,), reason=reason, original=original, guessed=(0,)
        )
        [value] = layer.commit({name: stand_in})
        self.scope.values[name] = value
        self._guessed.add(name)

    def read(self) -> list[Value]:
        """Add the initializers and the nodes, and return the outputs."""
        results = [text(entry.name) for entry in self.proto.output]
        operators = self.scope.operators(self.proto.node, results, initializers_of(self.proto))
        kept_narrow = typed_uses(operators, results)
        for name, tensor in initializers_of(self.proto).items():
            if name not in self.builder.graph.inputs:
                try:
                    data = self.scope.file.storage.array(tensor, widen=name not in kept_narrow)
                    self.scope.values[name] = self.builder.constant(name, data)
                except UnsupportedError as error:
                    self.add_opaque(
                        name,
                        "constant",
                        _STAND_IN.with_shape([UNKNOWN] * len(tensor.dims)),
                        str(error),
                        tensor,
                    )
        modules = Modules(operators, initializers_of(self.proto), results)
        self.builder.graph.source_names = modules.names()
        for operator in operators:
            if any(operator.outputs):
                self._add(operator, modules.paths.get(operator, ""))
        outputs = list(map(self.scope.value, results))
        require(all(outputs), "one of its outputs has no name")
        return list(filter(None, outputs))

    def _add(self, operator: Operator, module: str) -> None:
        operands = list(map(self.scope.value, operator.inputs))
        used = list(filter(None, operands + list(map(self.scope.value, operator.captures))))
        is_guessed = any(value.name in self._guessed for value in used)
        node = "" if operator.name == operator.label else operator.name
        layer = self.builder.layer(operator.label, operator.op, node, module)
        call, opaque_count = OnnxCall(operator, layer, self.scope), self.scope.file.opaque_count
        try:
            if is_guessed and operator.op in READ_ONLY_TYPES:
                raise UnsupportedError(_FOLLOWS_OPAQUE)
            outputs = read_operator(call, operands, self._guards)
        except (UnsupportedError, GraphError) as error:
            reason = str(error).removeprefix(f"layer {operator.label!r}: ")
            reason = reason.removeprefix(f"{operator.op}: ")
            # A branch that is ill-formed refuses only when it is taken, unlike an opaque one.
            is_shown = isinstance(error, UnknownRankError) and not self.scope.depth
            if isinstance(error, GraphError) and (is_guessed or not is_shown):
                if not is_guessed:
                    source = SourceLayer(operator.label, operator.op, node=node, module=module)
                    raise GraphError(f"{source.describe()}: {reason}") from None
                reason = _FOLLOWS_OPAQUE
            inferred = (
                schemas.inferred_types(call.schema, operator, operands) if call.schema else {}
            )
            outputs = self._opaque(layer, operator, used, inferred, reason)
            self.scope.file.opaque_count += 1
        first_id = self.builder.graph.next_id
        self.scope.values.update(zip(outputs, layer.commit(outputs), strict=True))
        if is_guessed:
            self._note_follower(operator, used, first_id)
        if is_guessed or self.scope.file.opaque_count > opaque_count:
            self._guessed.update(outputs)

    def _note_follower(self, operator: Operator, operands: Sequence[Value], first_id: int) -> None:
        graph = self.builder.graph
        nodes = [graph.node(key) for key in range(first_id, graph.next_id) if key in graph]
        if nodes and nodes[-1].op != "Opaque":
            taken = (graph.value(name) for node in nodes for name in node.present_inputs)
            constants = [value for value in taken if value.data is not None]
            self._followers.append(Follower(operator, operands, nodes, constants))

    def _opaque(
        self,
        layer: LayerSketch,
        operator: Operator,
        operands: Sequence[Value],
        inferred: Mapping[str, TypeProto],
        reason: str,
    ) -> dict[str, Value]:
        """Where neither ONNX nor the file gives an output's type, it is like the first input."""
        like = operands[0].type.real if operands else _STAND_IN
        names, types, guessed = list(filter(None, operator.outputs)), [], []
        for port, name in enumerate(names):
            protos = [source[name] for source in (inferred, self._declared) if name in source]
            dtypes = [DTYPES[c] for p in protos if (c := p.tensor_type.elem_type) in DTYPES]
            shapes = [shape for proto in protos if (shape := shape_of(proto)) is not None]
            shape = shapes[0] if shapes else (UNKNOWN,) * len(like.shape)
            types.append(TensorType(dtypes[0] if dtypes else like.dtype, shape))
            guessed += [] if dtypes and shapes else [port]
        original = Original(
            operator, self.scope.file.model, self._declared, inferred, self._followers
        )
        attrs = {"types": tuple(types), "reason": reason, "original": original}
        attrs["guessed"] = tuple(guessed)
        return dict(zip(names, layer.ops("Opaque", operands, attrs), strict=True))
