"""Any one thing made wrong in an ONNX or TFLite file, with the formats' own classes.

A mutation changes a model in place. It returns the outputs of the layers that it has touched, or
None if it found nothing to change. Many leave a file that no runtime takes, or change no number.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

Generator = np.random.Generator
Touched = list[str] | None

_ONNX_GROUPS = [
    group.split()
    for group in (
        "Relu Tanh Sigmoid HardSwish HardSigmoid Softplus Elu LeakyRelu Erf Gelu Sin Cos Abs Neg "
        "Sqrt Log Exp Reciprocal Identity",
        "Add Sub Mul Div Max Min Pow",
        "Softmax LogSoftmax",
        "ReduceMean ReduceSum ReduceMax ReduceMin",
        "MaxPool AveragePool",
        "GlobalAveragePool GlobalMaxPool",
        "Conv ConvTranspose",
        "Less Greater LessOrEqual GreaterOrEqual Equal",
        "And Or Xor",
    )
]
_MODES = {b"linear": b"nearest", b"nearest": b"linear", b"constant": b"edge", b"reflect": b"edge"}
_TFLITE_GROUPS = [
    [getattr(schema.BuiltinOperator, name) for name in group.split()]
    for group in (
        "RELU RELU6 TANH LOGISTIC HARD_SWISH ELU SIN COS ABS NEG SQRT RSQRT LOG EXP",
        "MAXIMUM MINIMUM",
        "MEAN SUM REDUCE_MAX REDUCE_MIN",
        "MAX_POOL_2D AVERAGE_POOL_2D",
    )
]


def _pick(rng: Generator, items: Sequence[Any]) -> Any:
    return items[rng.integers(len(items))] if len(items) else None


def changed_array(array: np.ndarray, rng: Generator) -> np.ndarray:
    data, at = array.copy(), rng.integers(array.size)
    if data.dtype == bool:
        data.flat[at] ^= True
    elif data.dtype.kind in "iu":
        step = rng.choice([-1, 1]) * (1 if data.size < 9 else 5)
        limits = np.iinfo(data.dtype)
        data.flat[at] = min(max(int(data.flat[at]) + int(step), limits.min + 1), limits.max)
    elif (how := rng.integers(4)) == 0 or not data.ndim:
        with np.errstate(over="ignore"):
            data = data * rng.choice([1.02, 1.1, 0.5, -1]) if data.any() else data + 0.1
    elif how == 1:
        data.flat[at] += 0.5 * np.abs(data[np.abs(data) < 1e3]).max(initial=0.2)
    elif how == 2:
        data[..., rng.integers(data.shape[-1])] *= -1
    else:
        data = np.roll(data, 1, rng.integers(data.ndim))
    with np.errstate(over="ignore"):
        return np.asarray(data, array.dtype)


def _onnx_op(graph: onnx.GraphProto, rng: Generator) -> Touched:
    pairs = [(node, x) for node in graph.node for x in _ONNX_GROUPS if node.op_type in x]
    if not pairs:
        return None
    node, group = _pick(rng, pairs)
    node.op_type = _pick(rng, [op for op in group if op != node.op_type])
    if group is _ONNX_GROUPS[0]:
        del node.attribute[:]
    return list(node.output)


def _onnx_attribute(graph: onnx.GraphProto, rng: Generator) -> Touched:
    pairs = [(node, x) for node in graph.node for x in node.attribute if node.op_type != "Constant"]
    if not pairs:
        return None
    node, attribute = _pick(rng, pairs)
    match attribute.type:
        case attribute.INT:
            attribute.i = 1 - attribute.i if attribute.i in (0, 1) else attribute.i - 1
        case attribute.FLOAT:
            attribute.f *= rng.choice([2, 1000])
        case attribute.STRING:
            attribute.s = _MODES.get(attribute.s, attribute.s)
        case attribute.INTS if len(attribute.ints) > 1:
            ints, (i, j) = attribute.ints, rng.choice(len(attribute.ints), 2, replace=False)
            is_order = attribute.name == "perm"
            ints[i], ints[j] = (ints[j], ints[i]) if is_order else (ints[i] + 1, ints[j] - 1)
        case attribute.GRAPH:
            _onnx_op(attribute.g, rng)
    return list(node.output)


def _onnx_constant(graph: onnx.GraphProto, rng: Generator) -> Touched:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    uses = [(node, i) for node in graph.node for i, x in enumerate(node.input) if x in tensors]
    if not uses:
        return None
    node, port = _pick(rng, uses)
    if not (array := numpy_helper.to_array(tensors[node.input[port]])).size:
        return None
    node.input[port] = "planted"
    graph.initializer.append(numpy_helper.from_array(changed_array(array, rng), "planted"))
    return list(node.output)


def _onnx_operand_order(graph: onnx.GraphProto, rng: Generator) -> Touched:
    if not (node := _pick(rng, [node for node in graph.node if len(node.input) > 1])):
        return None
    i, j = rng.choice(len(node.input), 2, replace=False)
    node.input[i], node.input[j] = node.input[j], node.input[i]
    return list(node.output)


def _onnx_wiring(graph: onnx.GraphProto, rng: Generator) -> Touched:
    """An operand becomes one of the dozen tensors before it."""
    node = graph.node[place := rng.integers(len(graph.node))]
    nodes = [x for x in graph.node[:place] if x.op_type != "Constant"]
    earlier = [x.name for x in graph.input] + [x.output[0] for x in nodes]
    if not (ports := [i for i, x in enumerate(node.input) if x in earlier]):
        return None
    node.input[_pick(rng, ports)] = _pick(rng, earlier[-12:])
    return list(node.output)


def _onnx_lost_op(graph: onnx.GraphProto, rng: Generator) -> Touched:
    if not (node := _pick(rng, graph.node)).input:
        return None
    node.op_type = "Identity"
    del node.input[1:], node.attribute[:]
    return list(node.output)


def _disturbance(
    graph: onnx.GraphProto, source: str, target: str, rng: Generator
) -> onnx.NodeProto:
    """It never moves a convolution's channels to the other end, which is a change of layout."""
    has_channels = any(node.op_type.startswith("Conv") for node in graph.node)
    perm = _pick(rng, ([0, 1, 3, 2] if has_channels else [0, 2, 1], [1, 0]))
    if rng.integers(2):
        return helper.make_node("Transpose", [source], [target], perm=perm)
    return helper.make_node(_pick(rng, ("Neg", "Relu", "Tanh")), [source], [target])


def _onnx_input(graph: onnx.GraphProto, rng: Generator) -> Touched:
    names = [str(name) for name in rng.permutation([x.name for x in graph.input])[:2]]
    is_swap = len(names) == 2 and rng.integers(2)
    new = dict(zip(names, names[::-1], strict=True)) if is_swap else {names[0]: "planted"}
    users = [node for node in graph.node if new.keys() & set(node.input)]
    touched = [name for node in users for name in node.output]
    for node in users:
        node.input[:] = [new.get(name, name) for name in node.input]
    if not is_swap:
        graph.node.insert(0, _disturbance(graph, names[0], "planted", rng))
    return [*touched, "planted"]


def _onnx_output(graph: onnx.GraphProto, rng: Generator) -> Touched:
    names = [str(name) for name in rng.permutation([x.name for x in graph.output])[:2]]
    is_swap = len(names) == 2 and rng.integers(2)
    new = dict(zip(names, names[::-1], strict=True)) if is_swap else {names[0]: "planted"}
    for node in graph.node:
        for ports in (node.input, node.output):
            ports[:] = [new.get(name, name) for name in ports]
    if not is_swap:
        graph.node.append(_disturbance(graph, "planted", names[0], rng))
    return [*new, "planted"]


ONNX: dict[str, Callable[[onnx.GraphProto, Generator], Touched]] = {
    "op": _onnx_op,
    "attribute": _onnx_attribute,
    "constant": _onnx_constant,
    "operand order": _onnx_operand_order,
    "wiring": _onnx_wiring,
    "lost op": _onnx_lost_op,
    "input": _onnx_input,
    "output": _onnx_output,
}


def _outputs(model: Any, operator: Any) -> list[str]:
    return [model.subgraphs[0].tensors[index].name.decode() for index in operator.outputs]


def _tflite_op(model: Any, rng: Generator) -> Touched:
    pairs = [
        (operator, group)
        for operator in model.subgraphs[0].operators
        for group in _TFLITE_GROUPS
        if model.operatorCodes[operator.opcodeIndex].builtinCode in group
    ]
    if not pairs:
        return None
    operator, group = _pick(rng, pairs)
    operator.opcodeIndex, code = len(model.operatorCodes), _pick(rng, group)
    model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
    return _outputs(model, operator)


def _tflite_attribute(model: Any, rng: Generator) -> Touched:
    """Only options that keep the shapes, since LiteRT trusts those that the file declares."""
    keys = ("fusedActivationFunction", "beta", "alpha", "halfPixelCenters", "approximate")
    operators = model.subgraphs[0].operators
    pairs = [(x, key) for x in operators for key in keys if hasattr(x.builtinOptions, key)]
    if not pairs:
        return None
    operator, key = _pick(rng, pairs)
    old = getattr(operator.builtinOptions, key)
    new = 1.5 * old if isinstance(old, float) else (old + rng.integers(1, 4)) % 4
    setattr(operator.builtinOptions, key, not old if isinstance(old, bool) else new)
    return _outputs(model, operator)


def _tflite_constant(model: Any, rng: Generator) -> Touched:
    graph, dtypes = (
        model.subgraphs[0],
        {schema.TensorType.FLOAT32: "f", schema.TensorType.INT8: "b"},
    )
    operator = _pick(rng, graph.operators)
    for port in rng.permutation(len(operator.inputs)):
        tensor = graph.tensors[index := operator.inputs[port]]
        data = model.buffers[tensor.buffer].data
        if index >= 0 and data is not None and len(data) and tensor.type in dtypes:
            shape = () if tensor.shape is None else tensor.shape
            array = changed_array(data.view(dtypes[tensor.type]).reshape(shape), rng)
            fields = {**vars(tensor), "buffer": len(model.buffers), "name": b"planted"}
            model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), "u1")))
            operator.inputs = np.array(operator.inputs)
            operator.inputs[port] = len(graph.tensors)
            graph.tensors.append(schema.TensorT(**fields))
            return _outputs(model, operator)
    return None


def _tflite_wiring(model: Any, rng: Generator) -> Touched:
    graph = model.subgraphs[0]
    operator = graph.operators[place := rng.integers(len(graph.operators))]
    earlier = [*graph.inputs, *(x.outputs[0] for x in graph.operators[:place])]

    def kind(index: int) -> str:
        tensor = graph.tensors[index]
        grid = tensor.quantization and (tensor.quantization.scale, tensor.quantization.zeroPoint)
        return f"{tensor.type} {tensor.shape} {tensor.shapeSignature} {grid}"

    if (port := _pick(rng, [i for i, x in enumerate(operator.inputs) if x in earlier])) is None:
        return None
    operator.inputs = np.array(operator.inputs)
    if graph.tensors[old := operator.inputs[port]].type == schema.TensorType.INT32:
        return None
    operator.inputs[port] = _pick(rng, [x for x in earlier if kind(x) == kind(old)])
    return _outputs(model, operator)


TFLITE: dict[str, Callable[[Any, Generator], Touched]] = {
    "op": _tflite_op,
    "attribute": _tflite_attribute,
    "constant": _tflite_constant,
    "wiring": _tflite_wiring,
}
