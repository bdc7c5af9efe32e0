"""From ONNX's Q/DQ ops to quantized types.

x ─ DQ ─ Conv ─ Relu ─ Q ─> y      becomes      x:int8 ─ Conv:int8 ─ Relu:int8 ─> y
"""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from nnkit.ir import Graph, Node, Quantization, Value
from nnkit.ops import OPS, Kernel, op_of
from nnkit.ops.base import data_ports
from nnkit.ops.inference import inherited_quantization
from nnkit.ops.math.reduction import ArgExtreme
from nnkit.ops.quantized.parameters import only_chooses, stated_quantization
from nnkit.ops.quantized.qdq import LinearConversion
from nnkit.passes.base import Pass
from nnkit.passes.quantization.biases import bias_in_sums, headroom
from nnkit.passes.quantization.qoperators import QOPERATOR_RULES
from nnkit.rewrite import Rebuild, apply_rules, with_subgraphs


@Pass
def qdq_to_quantized(graph: Graph) -> Graph:
    """Turn float ops between Q/DQ ops, and ONNX's QLinear ops, into ops on quantized types.

    Scales and zero points stay as they are, and integer inputs and outputs take theirs. An op
    may then round otherwise, by a step. What has no quantized form stays in floats, between a
    Dequantize and a Quantize.
    """
    return _converted(graph, is_outermost=True)


def quantized_except(graph: Graph, floats: Container[str]) -> Graph:
    """The same, but the nodes that give `floats` are not to compute on integers."""
    return _converted(graph.copy(), is_outermost=True, floats=floats)


def _converted(graph: Graph, is_outermost: bool, floats: Container[str] = ()) -> Graph:
    graph = with_subgraphs(graph, lambda inner: _converted(inner, is_outermost=False))
    apply_rules(graph, QOPERATOR_RULES)
    found = {node.id: quant for node in graph.nodes if (quant := _parameters_of(graph, node))}
    if not found:
        return graph
    own = graph.own_inputs + graph.own_outputs if is_outermost else []
    return _Labelling(graph, found, {value.name for value in own}).run(floats)


def _expected(graph: Graph, parameters: dict[int, Quantization]) -> dict[str, Quantization]:
    """For floats, the parameters to which all their uses round them, at once or after ops that
    commute with rounding. For integers, those under which they are first dequantized."""
    expected: dict[str, Quantization] = {}

    def expected_by(user: Node, name: str) -> Quantization | None:
        if user.id in parameters:
            return parameters[user.id] if user.inputs[0] == name else None
        is_clamp = user.op in ("Relu", "Clip") and graph.value(name).dtype.kind == "f"
        commutes = is_clamp or (only_chooses(user) and data_ports(user) == [0])
        quant = expected.get(user.outputs[0]) if len(user.outputs) == 1 else None
        return (
            quant
            if commutes and name not in user.inputs[1:] and quant and quant.axis is None
            else None
        )

    for value in reversed(graph.values):
        users = [user for user in graph.consumers(value.name) if user.op != "Shape"]
        quants = [expected_by(user, value.name) for user in users]
        if value.dtype.kind != "f":
            quants = [next(filter(None, quants), None)]
        elif value.name in graph.outputs:
            continue
        if quants and quants[0] and len(set(quants)) == 1 and not value.quant:
            expected[value.name] = quants[0]
    return expected


class _Labelling:
    def __init__(self, old: Graph, parameters: dict[int, Quantization], own: set[str]) -> None:
        self.old = old
        self.parameters = parameters
        self.expected = _expected(old, parameters)
        self.fixed_outputs = set(old.outputs) - own
        labelled = {
            value.name: value.type.with_quant(self.expected[value.name])
            for value in old.own_inputs
            if value.name in own and value.name in self.expected and value.dtype.kind != "f"
        }
        self.new = Rebuild(old, "qdq_to_quantized", labelled)
        # For a float of the old graph, the quantized value that holds it, and the node it is from.
        self.held: dict[str, tuple[Value, Node]] = {}
        self.relabellings: dict[tuple[str, Quantization | None], Value] = {}

    def run(self, floats: Container[str]) -> Graph:
        for node in self.old.nodes:
            if quant := self.parameters.get(node.id):
                (self.quantize if node.op == "QuantizeLinear" else self.dequantize)(node, quant)
            elif any(name in floats for name in node.outputs) or not self.compute_quantized(node):
                operands = [
                    value and self.as_before(node, value) for value in self.old.inputs_of(node)
                ]
                self.new.keep(node, operands)
        for name in self.old.outputs:
            if name in self.held:
                self.real(name)
        return self.new.finish()

    def dequantize(self, node: Node, quant: Quantization) -> None:
        self.held[node.outputs[0]] = self.relabelled(node, str(node.inputs[0]), quant), node

    def quantize(self, node: Node, quant: Quantization) -> None:
        x, [name] = self.old.value(str(node.inputs[0])), node.outputs
        source = self.held[x.name][0] if x.name in self.held else self.new[x.name]
        if name in self.new.graph:  # the op before it has rounded
            return
        if x.data is not None:  # with ONNX's rounding
            [stored] = Kernel(self.old, node)(
                [v.known if v else None for v in self.old.inputs_of(node)]
            )
            source = self.new.constant(f"{x.name}/quantized", stored, quant)
        elif source.quant != quant:
            if source.quant and (source.quant.axis, quant.axis) != (None, None):
                source = self.real(x.name)
            [source] = self.new.add(node, "Quantize", [source], {}, [quant], [self.free_name(name)])
        self.settle(node, name, source)

    def free_name(self, name: str) -> str | None:
        """`name`, unless an output that must stay plain integers needs it."""
        return None if name in self.fixed_outputs else name

    def settle(self, node: Node, name: str, value: Value) -> None:
        """Have the quantized `value` stand for the old integers `name`."""
        if name in self.fixed_outputs:
            self.new.add(node, "Reinterpret", [value], {"stored": value.dtype}, names=[name])
        elif value.name != name:
            self.new.alias(node, name, value)

    def compute_quantized(self, node: Node) -> bool:
        """Add `node` on quantized operands, if it can take them and they are to be had."""
        olds, ports = self.old.inputs_of(node), data_ports(node)
        op = OPS[node.op]
        ignores_scale = node.op == "Shape" or issubclass(op, ArgExtreme)
        is_known = op.quantizable or ignores_scale or only_chooses(node)
        if not is_known or self.old.is_quantized(node):
            return False
        operands = [
            self.quantized(v) if v and port in ports else None for port, v in enumerate(olds)
        ]
        if not (first := operands[ports[0]]):
            return False
        is_real = self.old.value(str(node.inputs[ports[0]])).dtype.kind == "f"
        is_whole = all(operands[port] for port in ports)
        quant = _kept_parameters(node, operands) if is_whole else None
        if ignores_scale:
            if first.quant and first.quant.axis is not None:
                return False
        elif node.op == "Pad" and self.can_pad_as_stored(first, olds, operands, is_real):
            quant = first.quant
        elif not quant and is_real and op.quantizable:
            quant = self.expected.get(node.outputs[0])
            if not (quant and self.can_round(node, olds, operands, quant)):
                return False
        if not quant and not ignores_scale:
            return False
        operands = [
            new or (old and self.as_before(node, old))
            for old, new in zip(olds, operands, strict=True)
        ]
        self.add_quantized(node, operands, quant, is_real)
        return True

    def add_quantized(
        self,
        node: Node,
        operands: Sequence[Value | None],
        quant: Quantization | None,
        is_real: bool,
    ) -> None:
        if quant is None:
            self.new.add(node, node.op, operands, node.attrs, names=node.outputs)
            return
        names = [
            self.rounded_name(n, quant) if is_real else self.free_name(n) for n in node.outputs
        ]
        results = self.new.add(node, node.op, operands, node.attrs, [quant] * len(names), names)
        for name, result in zip(node.outputs, results, strict=True):
            if is_real:
                self.held[name] = result, node
            else:
                self.settle(node, name, result)

    def rounded_name(self, name: str, quant: Quantization) -> str | None:
        """The name of the old integers that are the float `name` under `quant`."""
        for user in self.old.consumers(name):
            if user.op == "QuantizeLinear" and self.parameters.get(user.id) == quant:
                return self.free_name(user.outputs[0])
        return None

    def can_pad_as_stored(
        self, x: Value, olds: Sequence[Value | None], operands: list[Value | None], is_real: bool
    ) -> bool:
        """Whether the fill is one of the steps of `x`. If so, `operands` has it as that."""
        quant, fill = x.quant, olds[2] if len(olds) > 2 else None
        if quant is None or quant.axis is not None:
            return False
        if fill is None:
            return is_real or not quant.zero_point  # integers are padded with a stored 0
        if (held := self.quantized(fill)) and held.quant == quant:
            operands[2] = held
        elif fill.data is not None:
            stored = quant.quantize(fill.data) if is_real else fill.data
            if is_real and not np.array_equal(quant.dequantize(stored), fill.data):
                return False
            operands[2] = self.new.constant(f"{fill.name}/stored", stored, quant)
        return operands[2] is not None

    def can_round(
        self,
        node: Node,
        olds: Sequence[Value | None],
        operands: list[Value | None],
        output: Quantization,
    ) -> bool:
        """Whether the node has a quantized form. If so, `operands` has its bias in steps."""
        quants = [value.quant if value else None for value in operands]
        op = op_of(node)
        if not op.weight_ports:
            used = [output, *(quants[port] for port in data_ports(node))]
            if not all(q and q.axis is None and q.dtype.itemsize <= 2 for q in used):
                return False
            return _is_defined_throughout(node, operands)
        x, weights = quants[:2]
        if not (x and weights and operands[1]) or (x.axis, output.axis) != (None, None):
            return False
        if weights.block_size or weights.axis not in (None, op.channel_axis(operands[1])):
            return False
        if max(x.dtype.itemsize, weights.dtype.itemsize) > 2:
            return False
        room = headroom(node, x, operands[1])
        if x.dtype.itemsize == 1 and (room < 0).any():
            return False
        if len(olds) > 2 and olds[2]:
            bias = operands[2] or olds[2]
            if not (steps := bias_in_sums(bias, x, weights, output, room)):
                return False
            if steps[0] is not bias.data:
                operands[2] = self.new.constant(f"{bias.name}/steps", *steps)
        return True

    def quantized(self, old: Value) -> Value | None:
        """The quantized value for an old float or for old integers, if there is one."""
        if old.name in self.held:
            return self.held[old.name][0]
        return new if old.data is None and (new := self.new[old.name]).quant else None

    def as_before(self, node: Node, old: Value) -> Value:
        if old.name in self.held:
            return self.real(old.name)
        return self.relabelled(node, old.name, old.quant)

    def real(self, name: str) -> Value:
        if name not in self.new.graph:
            value, node = self.held[name]
            self.new.add(node, "Dequantize", [value], {}, names=[name])
        return self.new[name]

    def relabelled(self, node: Node, name: str, quant: Quantization | None) -> Value:
        """The old integers `name` under `quant`."""
        if (name, quant) not in self.relabellings:
            old = self.old.value(name)
            if old.data is not None and old.quant != quant:
                value = self.new.constant(name, old.data, quant)
            elif (value := self.new[name]).quant != quant:
                attrs = {"stored": value.dtype}
                [value] = self.new.add(node, "Reinterpret", [value], attrs, [quant])
            self.relabellings[name, quant] = value
        return self.relabellings[name, quant]


def _is_defined_throughout(node: Node, operands: Sequence[Value | None]) -> bool:
    """Integer kernels refuse the inputs for which floats give an infinity or a NaN."""
    x = operands[-1] if node.op == "Div" else operands[0]
    if node.op not in ("Div", "Sqrt", "Rsqrt", "Log") or not (x and x.quant):
        return True
    if node.op == "Div":
        return x.data is not None and bool(np.all(x.data != x.quant.zero_point))
    return bool(x.quant.zero_point == x.quant.limits[0])


def _parameters_of(graph: Graph, node: Node) -> Quantization | None:
    """Those of a QuantizeLinear or DequantizeLinear, if a quantized type can hold them."""
    if not issubclass(OPS[node.op], LinearConversion):
        return None
    x, scale, *_ = map(graph.value, node.present_inputs)
    if scale.data is None or scale.dtype != np.float32 or x.quant:
        return None
    if not (scale.data.size and (scale.data > 0).all() and np.isfinite(scale.data).all()):
        return None
    port = None if node.op == "QuantizeLinear" else 0
    return stated_quantization(graph, node, port, lambda name: graph.value(name).known)


def _kept_parameters(node: Node, operands: Sequence[Value | None]) -> Quantization | None:
    """The outputs' parameters, if the node can work on the stored integers themselves."""
    if not (only_chooses(node) and operands and operands[data_ports(node)[0]]):
        return None
    if OPS[node.op].moves_data:
        return inherited_quantization(op_of(node), operands)
    quant = operands[0].quant if operands[0] else None
    return quant if quant and quant.axis is None else None
