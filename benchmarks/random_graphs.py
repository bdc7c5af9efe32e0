"""Seeded ONNX graphs of convolutions, attention and plain arithmetic, written without nnkit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

Feeds = dict[str, np.ndarray]
VOCABULARY = 50


class Subject(NamedTuple):
    model: onnx.ModelProto
    feeds: Callable[[np.random.Generator], Feeds]


class OnnxGraph:
    """`g.Relu(x)` adds a node and gives its output's name. Other operands become constants."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[str, tuple[int, tuple[int, ...]]] = {}

    def pick(self, *items: Any) -> Any:
        return items[self.rng.integers(len(items))]

    def noise(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def input(self, name: str, *shape: int, kind: int = onnx.TensorProto.FLOAT) -> str:
        self.inputs[name] = kind, shape
        return name

    def __getattr__(self, op: str) -> Callable[..., str]:
        def port(operand: Any) -> str:
            if isinstance(operand, str):
                return operand
            array = np.asarray(operand)
            array = array.astype(np.float32) if array.dtype == float else array
            self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
            return self.constants[-1].name

        def add(*operands: Any, **attrs: Any) -> str:
            name = f"{op.lower()}{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, list(map(port, operands)), [name], **attrs))
            return name

        return add

    def activation(self, x: str) -> str:
        return self.pick(
            *(self.Relu, self.Tanh, self.Sigmoid, self.HardSwish, self.Softplus, self.Elu),
            lambda x: self.Clip(x, 0.0, 6.0),
            lambda x: self.LeakyRelu(x, alpha=0.1),
            lambda x: self.Mul(x, self.Sigmoid(x)),
            lambda x: self.Mul(self.Mul(x, 0.5), self.Add(self.Erf(self.Div(x, 2**0.5)), 1.0)),
        )(x)


def _image_network(g: OnnxGraph) -> list[str]:
    c, h, w = g.pick((4, 4, 4), (4, 6, 6), (6, 5, 7))
    tensors = [g.input("x", c, h, w), *([g.input("z", c, h, w)] if g.rng.random() < 0.3 else [])]

    def conv(x: str) -> str:
        group, k = g.pick(1, 2, c), g.pick(1, 3)
        weights = g.noise(c, c // group, k, k, scale=(group / c) ** 0.5 / k)
        op = g.pick(g.Conv, g.Conv, g.ConvTranspose)
        return op(x, weights, g.noise(c, scale=0.3), group=group, pads=[k // 2] * 4)

    def pool(x: str) -> str:
        if g.pick(0, 1):
            return g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
        return g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=g.pick(0, 1))

    def resized(x: str) -> str:
        large = g.Resize(x, "", [1.0, 1, 2, 2], mode=g.pick("linear", "nearest"))
        return g.Conv(large, g.noise(c, c, 2, 2, scale=0.3), strides=[2, 2])

    def shuffled(x: str) -> str:
        split = g.Reshape(x, [-1, 2, c // 2, h, w])
        return g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), [-1, c, h, w])

    def padded(x: str) -> str:
        x = g.Pad(x, [0, 0, 1, 1] * 2, mode=g.pick("constant", "reflect"))
        return g.Conv(x, g.noise(c, c, 3, 3, scale=0.2))

    steps = [
        *[lambda x: g.activation(conv(x))] * 3,
        *(conv, pool, resized, shuffled, padded, g.activation),
        lambda x: g.BatchNormalization(x, *g.noise(3, c), np.abs(g.noise(c)) + 0.5),
        lambda x: g.InstanceNormalization(x, *g.noise(2, c)),
        lambda x: g.pick(g.Add, g.Sub, g.Mul)(x, g.noise(*g.pick((), (c, 1, 1), (w,)))),
        *[lambda x: g.pick(g.Add, g.Sub, g.Max)(x, g.pick(*(tensors[:-1] or [conv(x)])))] * 2,
        lambda x: g.Mul(x, g.Sigmoid(g.ReduceMean(x, [2, 3]))),
        lambda x: g.Slice(g.Concat(x, conv(x), axis=1), [1], [c + 1], [1]),
        lambda x: g.Softmax(x, axis=g.pick(1, 2, 3)),
    ]
    if len(tensors) == 2:
        tensors.append(g.Sub(conv("x"), "z"))
    for _ in range(g.rng.integers(3, 9)):
        tensors.append(g.pick(*steps)(tensors[-1]))
    y = tensors[-1]

    def scores() -> str:
        logits = g.Gemm(g.Flatten(y), g.noise(10, c * h * w, scale=0.1), g.noise(10), transB=1)
        return g.pick(g.Softmax, g.LogSoftmax, g.Identity)(logits)

    def detections() -> str:
        boxes, classes = g.Mul(g.Sigmoid(conv(y)), 640.0), g.Sigmoid(conv(y))
        return g.Reshape(g.Concat(boxes, classes, axis=1), [-1, 2 * c, h * w])

    return g.pick(
        lambda: [y], lambda: [scores()], lambda: [detections()], lambda: [conv(y), g.Tanh(y)]
    )()


def _text_network(g: OnnxGraph) -> list[str]:
    length, heads, size = g.pick((8, 2, 4), (6, 3, 4), (4, 4, 4))
    width, whole = heads * size, onnx.TensorProto.INT64
    x = g.Gather(g.noise(VOCABULARY, width), g.input("ids", length, kind=whole))
    x = g.Add(x, g.Slice(g.noise(1, 16, width), [0], [length], [1]))
    never = g.pick(-1e4, -1e9, float(np.finfo("f").min), -np.inf)
    if g.pick(0, 1):
        mask: Any = np.triu(np.full((length, length), never, "f"), 1)
    else:
        is_kept = g.Cast(g.input("mask", length, kind=whole), to=onnx.TensorProto.BOOL)
        mask = g.Unsqueeze(g.Where(is_kept, 0.0, never), [1, 2])

    def dense(x: str, count: int = width, into: int = width) -> str:
        return g.Add(g.MatMul(x, g.noise(count, into, scale=count**-0.5)), g.noise(into, scale=0.2))

    def split(x: str, *perm: int) -> str:
        return g.Transpose(g.Reshape(dense(x), [-1, length, heads, size]), perm=perm)

    def norm(x: str) -> str:
        if g.pick(0, 1):
            return g.LayerNormalization(x, 1 + g.noise(width, scale=0.2), g.noise(width), axis=-1)
        return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-5)))

    for _ in range(g.pick(1, 2)):
        y = norm(x)
        scores = g.Mul(g.MatMul(split(y, 0, 2, 1, 3), split(y, 0, 2, 3, 1)), size**-0.5)
        mixed = g.MatMul(g.Softmax(g.Add(scores, mask), axis=-1), split(y, 0, 2, 1, 3))
        x = g.Add(x, dense(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [-1, length, width])))
        x = g.Add(x, dense(g.activation(dense(norm(x), into=2 * width)), count=2 * width))
    return g.pick(lambda: [dense(x)], lambda: [x, g.Tanh(g.Gather(x, 0, axis=1))])()


def _arithmetic(g: OnnxGraph) -> list[str]:
    n = g.pick(4, 6)
    tensors = [g.input("x", n, n), g.input("z", n, n)]
    tensors.append(g.Sub(g.Tanh("x"), "z"))

    def branched(x: str) -> str:
        def branch(op: str) -> onnx.GraphProto:
            name = f"branch{len(g.nodes)}{op}"
            result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            return helper.make_graph([helper.make_node(op, [x], [name])], op, [], [result])

        is_loud = g.Greater(g.ReduceMax(x, keepdims=0), g.pick(0.5, 2.0))
        return g.If(is_loud, then_branch=branch("Sin"), else_branch=branch("Tanh"))

    steps = [
        *(g.activation, g.activation, branched),
        lambda x: g.MatMul(x, g.noise(n, n, scale=0.5)),
        lambda x: g.MatMul(g.Tanh(x), g.pick(*tensors)),
        *[lambda x: g.pick(g.Add, g.Sub, g.Mul, g.Min)(x, g.pick(*tensors[:-1]))] * 2,
        lambda x: g.Transpose(x, perm=[0, 2, 1]),
        lambda x: g.Log(g.Add(g.Softmax(g.Mul(x, 4.0), axis=g.pick(1, 2)), 1e-9)),
        lambda x: g.Div(x, g.Add(g.Abs(g.pick(*tensors)), 0.5)),
        lambda x: g.Where(g.Less(x, g.noise(n)), g.pick(*tensors), g.Neg(x)),
        lambda x: g.Sub(x, g.pick(g.ReduceMax, g.ReduceMean, g.ReduceSum)(x, [g.pick(1, 2)])),
        lambda x: g.CumSum(x, g.pick(1, 2)),
        lambda x: g.Gather(x, g.rng.permutation(n), axis=g.pick(1, 2)),
        lambda x: g.Mul(g.Sin(g.Mul(x, 1e-4)), 1e4),
    ]
    for _ in range(g.rng.integers(3, 9)):
        tensors.append(g.pick(*steps)(tensors[-1]))
    return g.pick(lambda: tensors[-1:], lambda: [tensors[-1], g.Cos(tensors[-2])])()


def random_graph(seed: int) -> Subject:
    g = OnnxGraph(seed)
    outputs = g.pick(_image_network, _image_network, _text_network, _arithmetic)(g)
    batch = g.pick(1, 2, "batch")
    graph = helper.make_graph(
        g.nodes,
        f"random{seed}",
        [helper.make_tensor_value_info(x, k, (batch, *s)) for x, (k, s) in g.inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        g.constants,
    )

    def feeds(rng: np.random.Generator) -> Feeds:
        made = {}
        for name, (_, shape) in g.inputs.items():
            shape = (3 if batch == "batch" else batch, *shape)
            if name == "ids":
                made[name] = rng.integers(VOCABULARY, size=shape)
            elif name == "mask":
                lengths = rng.integers(1, shape[1], (shape[0], 1))
                made[name] = (np.arange(shape[1]) < lengths).astype(np.int64)
            else:
                made[name] = rng.standard_normal(shape, np.float32)
        return made

    opsets = [helper.make_opsetid("", 18)]
    return Subject(helper.make_model(graph, opset_imports=opsets, ir_version=9), feeds)
