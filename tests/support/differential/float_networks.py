"""Seeded ONNX networks whose sizes change from layer to layer, and which no vector divides."""

import math

import numpy as np
import onnx
from onnx import helper

from benchmarks.random_graphs import OnnxGraph

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 49, 64, 67, 72, 100)
LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17, 19, 28, 33)
_MOST_ELEMENTS = 120_000


class Network(OnnxGraph):
    """Each step takes a tensor and gives the next. `made` has the results of earlier steps."""

    def __init__(self, seed, scale):
        super().__init__(seed)
        self.made, self.most_elements = [], _MOST_ELEMENTS * scale**2

    def proto(self, outputs=(), batch=None):
        inputs = [
            helper.make_tensor_value_info(name, kind, (batch or shape[0], *shape[1:]))
            for name, (kind, shape) in self.inputs.items()
        ]
        outputs = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)

    def shape(self, x):
        if x in self.inputs:
            return self.inputs[x][1]
        graph = onnx.shape_inference.infer_shapes(
            self.proto(), strict_mode=True, data_prop=True
        ).graph
        [type_] = (value.type for value in graph.value_info if value.name == x)
        return tuple(dim.dim_value for dim in type_.tensor_type.shape.dim)

    def between(self, least, greatest):
        return int(self.rng.integers(least, greatest + 1))

    def divisor(self, number):
        return self.pick(*(n for n in range(1, number + 1) if number % n == 0))

    def like(self, x):
        """An earlier tensor of its shape, if there is one."""
        shape = self.shape(x)
        others = [name for name, own in self.made if own == shape and name != x]
        return self.pick(*others) if others else self.Tanh(x)

    def window(self, sizes, kernel=None):
        kernel = kernel or [self.pick(1, 2, 3, 3, 3, 5, 7) for _ in sizes]
        pads = self.pick(
            [k // 2 for k in kernel] * 2,
            [k // 2 for k in kernel] * 2,
            [0] * 2 * len(kernel),
            [self.between(0, k - 1) for k in kernel * 2],
        )
        room = [n + pads[at] + pads[at + len(sizes)] for at, n in enumerate(sizes)]
        strides = self.pick(*[[1] * len(sizes)] * 3, [2] * len(sizes), self.rng.integers(1, 4, 3))
        kernel = list(map(min, kernel, room))
        pads = list(map(min, pads, [k - 1 for k in kernel * 2]))
        if any(
            k > n + pads[at] + pads[at + len(sizes)]
            for at, (k, n) in enumerate(zip(kernel, sizes, strict=True))
        ):
            kernel, pads = [1] * len(sizes), [0] * 2 * len(sizes)
        return {"kernel_shape": kernel, "pads": pads, "strides": list(strides[: len(sizes)])}

    def conv(self, x, filters=None, keeps_size=False):
        _, depth, *sizes = self.shape(x)
        group = self.pick(1, 1, 1, depth, self.divisor(depth)) if filters is None else 1
        filters = filters or (
            self.pick(*CHANNELS) if group == 1 else group * self.pick(1, 1, 1, 2, 3)
        )
        square = [self.pick(1, 1, 3, 3, 5)] * len(sizes)
        if keeps_size:
            dilation = self.pick(1, 1, 1, 2)
            attrs = {"kernel_shape": square, "pads": [k // 2 * dilation for k in square] * 2}
            attrs["dilations"] = [dilation] * len(sizes)
        else:
            attrs = self.window(sizes, self.pick(square, square, None))
        shape = depth // group, *attrs["kernel_shape"]
        weights = self.noise(filters, *shape, scale=math.prod(shape) ** -0.5)
        bias = self.pick((), *[(self.noise(filters, scale=0.3),)] * 3)
        y = self.Conv(x, weights, *bias, group=group, **attrs)
        return self.pick(y, self.activation(y)) if self.pick(0, 1) else y

    def deconv(self, x):
        _, depth, *sizes = self.shape(x)
        group, stride = self.pick(1, 1, self.divisor(depth)), self.pick(1, 2, 2, 3)
        kernel, each = (
            [self.between(2, 4) for _ in sizes],
            self.pick(1, 3, 8, 17) if group == 1 else 1,
        )
        attrs = {"pads": [self.between(0, (k - 1) // 2) for k in kernel * 2], "group": group}
        attrs["output_padding"] = [self.between(0, stride - 1) for _ in sizes]
        weights = self.noise(depth, each, *kernel, scale=(group / depth) ** 0.5)
        bias = self.noise(each * group)
        return self.ConvTranspose(x, weights, bias, strides=[stride] * len(sizes), **attrs)

    def pool(self, x):
        attrs = self.window(self.shape(x)[2:]) | {"ceil_mode": self.pick(0, 0, 1)}
        if self.pick(0, 1):
            return self.MaxPool(x, **attrs)
        return self.AveragePool(x, count_include_pad=self.pick(0, 1), **attrs)

    def resize(self, x):
        _, _, *sizes = self.shape(x)
        scales = [self.pick(2.0, 2.0, 3.0, 1.5, 0.5 if n > 1 else 1.0) for n in sizes]
        where = self.pick("half_pixel", "asymmetric", "align_corners")
        mode = self.pick("linear", "nearest")
        if mode == "nearest":  # other samples can lie on the border between two elements
            where, scales = "asymmetric", [float(self.pick(2, 4)) for _ in sizes]
        attrs = {"coordinate_transformation_mode": where, "nearest_mode": "floor"}
        return self.Resize(x, "", [1.0, 1.0, *scales], mode=mode, **attrs)

    def gate(self, x):
        _, depth, *_ = self.shape(x)
        mean = self.pick(self.GlobalAveragePool, self.GlobalMaxPool)(x)
        inner = self.conv(mean, self.pick(*CHANNELS[:9]), keeps_size=True)
        gate = self.pick(self.Sigmoid, self.HardSigmoid)(self.conv(inner, depth, keeps_size=True))
        return self.Mul(x, gate)

    def residual(self, x):
        wide = self.conv(x, self.pick(None, *CHANNELS), keeps_size=True)
        y = self.conv(self.conv(wide, keeps_size=True), self.shape(x)[1], keeps_size=True)
        return self.Add(*self.pick((x, y), (y, x)))

    def branches(self, x):
        parts = [
            self.pick(lambda x: self.conv(x, keeps_size=True), self.activation, self.like, str)(x)
            for _ in range(self.between(2, 4))
        ]
        return self.Concat(*parts, axis=1)

    def channel_norm(self, x):
        _, depth, *sizes = self.shape(x)
        scale, bias = 1 + self.noise(depth, scale=0.3), self.noise(depth)
        if math.prod(sizes) < 4 or self.pick(0, 1):
            mean, variance = self.noise(depth), np.abs(self.noise(depth)) + 0.5
            return self.BatchNormalization(x, scale, bias, mean, variance)
        if self.pick(0, 1):
            return self.InstanceNormalization(x, scale, bias, epsilon=1e-2)
        grouped = self.Reshape(x, [0, groups := self.divisor(depth), -1])  # as PyTorch exports it
        y = self.InstanceNormalization(grouped, [1.0] * groups, [0.0] * groups, epsilon=1e-2)
        along = (depth, *[1] * len(sizes))
        y = self.Reshape(y, self.Shape(x))
        return self.Add(self.Mul(y, scale.reshape(along)), bias.reshape(along))

    def shuffle(self, x):
        _, depth, *sizes = self.shape(x)
        if len(sizes) == 2 and depth % 4 == 0 and self.pick(0, 1):
            return self.DepthToSpace(x, blocksize=2, mode=self.pick("DCR", "CRD"))
        if len(sizes) == 2 and not any(n % 2 for n in sizes) and self.pick(0, 1):
            return self.SpaceToDepth(x, blocksize=2)
        split = self.Reshape(x, [0, self.divisor(depth), -1, *sizes])
        swapped = self.Transpose(split, perm=[0, 2, 1, *range(3, 3 + len(sizes))])
        return self.Reshape(swapped, [0, depth, *sizes])

    def tokens(self, x):
        """A transformer's step on the pixels of an image."""
        _, depth, *sizes = self.shape(x)
        y = self.Transpose(self.Reshape(x, [0, depth, -1]), perm=[0, 2, 1])
        y = self.pick(self.norm, self.mlp, self.attention if math.prod(sizes) < 300 else self.mlp)(
            y
        )
        return self.Reshape(self.Transpose(y, perm=[0, 2, 1]), [0, depth, *sizes])

    def dense(self, x, width=None):
        depth, width = self.shape(x)[-1], width or self.pick(*CHANNELS)
        y = self.MatMul(x, self.noise(depth, width, scale=depth**-0.5))
        return self.Add(y, self.noise(width, scale=0.3)) if self.pick(0, 1, 1) else y

    def norm(self, x):
        width = self.shape(x)[-1]
        scale, bias = 1 + self.noise(width, scale=0.3), self.noise(width)

        def by_root(x):
            return self.Div(x, self.Sqrt(self.Add(self.ReduceMean(self.Pow(x, 2.0), [-1]), 1e-2)))

        return self.pick(
            lambda: self.LayerNormalization(x, scale, bias, epsilon=1e-2),
            lambda: self.RMSNormalization(x, scale, epsilon=1e-2),
            lambda: self.Mul(scale, by_root(x)),
            lambda: self.Add(self.Mul(by_root(self.Sub(x, self.ReduceMean(x, [-1]))), scale), bias),
        )()

    def mlp(self, x):
        y, inner = self.norm(x), self.pick(*CHANNELS, 130, 257)
        wide = self.pick(self.activation, self.Gelu)(self.dense(y, inner))
        wide = self.Mul(wide, self.dense(y, inner)) if self.pick(0, 1) else wide
        return self.Add(x, self.dense(wide, self.shape(x)[-1]))

    def attention(self, x):
        _, length, width = self.shape(x)
        heads, size = self.pick(1, 2, 3, 4), self.pick(1, 2, 4, 5, 8, 16, 18, 33)
        source = self.pick(x, x, self.part(x, axis=1))
        keys, is_whole = self.shape(source)[1], self.pick(0, 0, 1)
        groups = self.divisor(heads) if is_whole else heads

        def split(x, heads, size, perm=(0, 2, 1, 3)):
            y = self.Reshape(self.dense(x, heads * size), [0, 0, heads, size])
            return self.Transpose(y, perm=perm)

        hidden = np.triu(np.ones((length, keys), bool), 1)
        never = self.pick(-1e4, -1e9, float(np.finfo("f").min), -np.inf)
        masks = [np.where(hidden, never, 0).astype("f"), self.noise(1, heads, length, keys)]
        q, v = split(x, heads, size), split(source, groups, self.pick(size, size, 3))
        if is_whole:
            mask = self.pick((), (~hidden,), *zip(masks, strict=True))
            is_causal = int(not mask and keys == length and self.pick(0, 1))
            y = self.Attention(q, split(source, groups, size), v, *mask, is_causal=is_causal)
        else:
            scores = self.Mul(self.MatMul(q, split(source, heads, size, (0, 2, 3, 1))), size**-0.5)
            scores = self.pick(
                lambda: scores,
                lambda: self.Add(scores, self.pick(*masks)),
                lambda: self.Where(hidden, never, scores),
            )()
            y = self.MatMul(self.Softmax(scores, axis=-1), v)
        y = self.Reshape(self.Transpose(y, perm=[0, 2, 1, 3]), [0, length, -1])
        return self.Add(x, self.dense(y, width))

    def axis(self, x):
        return self.between(1, len(self.shape(x)) - 1)

    def part(self, x, axis=None):
        size = self.shape(x)[axis := axis or self.axis(x)]
        start, step = self.between(0, size // 2), self.pick(1, 1, 1, 2, -1)
        if step < 0:
            return self.Slice(x, [size - 1 - start], [-size - 1], [axis], [step])
        return self.Slice(
            x, [start], [self.between(max(size - 2, start + 1), size)], [axis], [step]
        )

    def pad(self, x):
        shape, mode = self.shape(x), self.pick("constant", "constant", "reflect", "edge")
        first = self.pick(1, 2, 2)
        pads = [self.between(0, min(n - 1, 2)) * (at >= first) for at, n in enumerate(shape)]
        ends = [self.between(0, min(n - 1, 2)) * (at >= first) for at, n in enumerate(shape)]
        return self.Pad(x, pads + ends, self.pick(0.0, 0.0, -0.5), mode=mode)

    def arithmetic(self, x):
        _, *sizes = self.shape(x)
        other = self.pick(
            lambda: self.like(x),
            lambda: self.noise(*(self.pick(1, n) for n in sizes)),
            lambda: self.pick(self.ReduceMean, self.ReduceMax, self.ReduceMin)(x, [self.axis(x)]),
        )()
        op = self.pick(self.Add, self.Add, self.Sub, self.Mul, self.Max, self.Min)
        return op(*self.pick((x, other), (other, x)))

    def movement(self, x):
        shape, axis = self.shape(x), self.axis(x)
        return self.pick(
            lambda: self.Transpose(x, perm=[0, *1 + self.rng.permutation(len(shape) - 1)]),
            lambda: self.Concat(self.like(x), self.part(x, axis), x, axis=axis),
            lambda: self.Gather(x, self.rng.integers(-shape[axis], shape[axis], 5), axis=axis),
            lambda: self.Reshape(x, [0, *self.rng.permutation(shape[1:])]),
        )()

    def function(self, x):
        _, depth, *sizes = self.shape(x)
        return self.pick(
            lambda: self.activation(x),
            lambda: self.pick(self.Softmax, self.LogSoftmax)(x, axis=self.axis(x)),
            lambda: self.PRelu(x, self.noise(depth, *[1] * len(sizes), scale=0.3)),
            lambda: self.Div(x, self.Add(self.Abs(self.like(x)), 0.5)),
            lambda: self.pick(self.Exp, self.Sin, self.Neg)(self.Tanh(x)),
        )()

    def grow(self, x, steps, count):
        self.made.append((x, self.shape(x)))
        for _ in range(count):
            y = self.pick(*steps)(x)
            if math.prod(shape := self.shape(y)) <= self.most_elements:
                self.made.append((x := y, shape))
        return x


def _pruned(proto):
    """Without the nodes that were drawn but not used."""
    graph = proto.graph
    needed, nodes = {y.name for y in graph.output}, []
    for node in reversed(graph.node):
        if node.output[0] in needed:
            needed.update(node.input)
            nodes.append(node)
    kept = helper.make_graph(
        nodes[::-1],
        graph.name,
        graph.input,
        graph.output,
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    graph.CopyFrom(kept)
    return proto


def float_network(seed, steps, scale):
    """The model, and a function that makes inputs from a seed. `scale` lengthens their axes."""
    g = Network(seed, scale)
    common = [g.part, g.pad, g.arithmetic, g.arithmetic, g.movement, g.function]
    batch, channels = g.pick(1, 1, 2, 3), g.pick(*CHANNELS)
    if g.pick(0, 0, 1):
        x = g.input("x", batch, scale * g.pick(*LENGTHS, 70, 131), channels)
        y = g.grow(x, [*common, g.dense, g.norm, g.mlp, *[g.attention] * 3], steps)
    else:
        rank = g.pick(1, *[2] * 8, 3)
        lengths = LENGTHS[:8] if rank == 3 else [scale * n for n in LENGTHS]
        sizes = [g.pick(*lengths) for _ in range(rank)]
        spatial = [*[g.conv] * 5, g.deconv, g.pool, g.pool, g.gate, g.residual, g.residual]
        spatial += [g.branches, g.branches, g.channel_norm, g.shuffle, g.tokens]
        x = g.input("x", batch, channels, *sizes)
        y = g.grow(x, [*common, *spatial, *[g.resize] * (rank == 2)], steps)
    head = g.pick(
        lambda: g.Neg(y),
        lambda: g.dense(g.Flatten(y), g.pick(1, 10, 17)),
        lambda: g.Softmax(g.dense(g.Flatten(g.ReduceMean(y, [-1])), 10)),
    )()
    inner = [name for name, _ in g.made[1:] if g.pick(0, 0, 0, 1)]
    outputs = list(dict.fromkeys([head, *[y] * (y != x and g.pick(0, 1)), *inner]))

    def feeds(seed):
        return {"x": np.random.default_rng(seed).standard_normal(g.shape(x), np.float32)}

    return _pruned(g.proto(outputs, g.pick(None, None, "batch"))), feeds
