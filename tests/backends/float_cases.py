"""Models that each hold many kernels at seeded, awkward sizes, since compiling takes longest."""

import numpy as np

import nnkit
from tests.support.graphs import mixing_conv
from tests.support.tflite_files import noise


class Cases(nnkit.Builder):
    """Every op is an output, unless another one uses it."""

    def __init__(self, seed):
        super().__init__()
        self.rng, self.made, self.fed = np.random.default_rng(seed), [], 0

    def size(self):
        return int(self.rng.choice([1, 3, 4, 17]))

    def fresh(self, *shape, dtype="float32"):
        self.fed += 1
        return self.input(f"x{self.fed}", shape, dtype)

    def image(self, channels):
        return self.fresh(self.rng.integers(1, 3), *self.rng.choice([5, 7, 9], 2), channels)

    def window(self):
        kernel = self.rng.integers(1, 4, 2)
        pads = [self.rng.integers(size) for size in [*kernel, *kernel]]
        return kernel, {"channels_last": True, "pads": pads, "strides": self.rng.integers(1, 4, 2)}

    def op(self, *operands, **attrs):
        result = super().op(*operands, **attrs)
        self.made += result if isinstance(result, list) else [result]
        return result

    def model(self):
        graph = self.build(self.made[-1]).graph
        return self.build(*(y for y in self.made if not graph.consumers(y.name)))


def convolutions(seed):
    b = Cases(seed)
    dense = [(1, 1, 1), (1, 3, 17), (1, 17, 3), (1, 8, 72), (2, 3, 9), (3, 1, 2), (2, 4, 24)]
    for groups, depth, per_group in dense + [(channels, 1, 1) for channels in (3, 12, 17)]:
        (kernel, attrs), filters = b.window(), groups * per_group
        x, weights = b.image(groups * depth), noise(filters, *kernel, depth)
        dilations = b.rng.integers(1, 3, 2)
        b.op("Conv", x, weights, noise(filters), group=groups, dilations=dilations, **attrs)
    for groups, per_group in (1, b.size()), (2, 4):
        (kernel, attrs), x = b.window(), b.image(3 * groups)
        attrs |= {"dilations": b.rng.integers(1, 3, 2), "group": groups}
        attrs["output_padding"] = b.rng.integers(attrs["strides"])
        b.op("ConvTranspose", x, noise(3 * groups, *kernel, per_group), **attrs)
    b.op("Conv", b.fresh(1, 3, 17), noise(5, 3, 4), auto_pad="SAME_LOWER")
    b.op("Conv", b.fresh(1, 4, 30), noise(4, 1, 11), group=4, pads=(7, 2))
    b.op("Conv", b.fresh(2, 2, 3, 4, 3), noise(3, 2, 2, 3, 2), pads=(1, 0, 1, 0, 2, 0))
    b.op("Conv", b.fresh(1, 4, 3, 3), b.fresh(6, 2, 2, 2), b.fresh(6), group=2)
    mixing_conv(b, b.fresh(1, 1, 3, 300), 20)
    return b.model()


def pools_and_products(seed):
    b = Cases(seed)
    for channels in (b.size(), 8):
        for op, more in ("MaxPool", {}), ("AveragePool", {"count_include_pad": channels % 2}):
            (kernel, attrs), x = b.window(), b.image(channels)
            b.op(op, x, kernel_shape=kernel, ceil_mode=channels > 6, **attrs, **more)
    b.op("LpPool", b.fresh(1, 3, 12), kernel_shape=[10], p=3)
    b.op("MaxPool", b.fresh(1, 2, 3, 4, 3), kernel_shape=(2, 3, 2), pads=(1, 1, 0, 0, 1, 1))
    rows, depth, columns = b.size(), b.size(), b.size()
    x = b.fresh(rows, depth)
    b.op("Gemm", x, noise(depth, columns), noise(rows, 1), alpha=0.5, beta=2.0)
    b.op("Gemm", x, b.fresh(20, rows), b.fresh(20), transA=True, transB=True)
    b.op("MatMul", b.fresh(2, 1, rows, depth), b.fresh(3, depth, columns))
    b.op("MatMul", x, noise(2, depth, 8))
    b.op("MatMul", b.fresh(2, 3, depth), noise(depth))
    return b.model()


def reductions(seed):
    b = Cases(seed)
    x, long = b.fresh(2, b.size(), 3, b.size()), b.fresh(2, 4100)
    for op, axes in zip(
        ["Mean", "Max", "Min", "L1", "L2", "SumSquare", "Prod", "LogSumExp"],
        b.rng.permutation(np.array([[1, 2], [3], [0, 2], [0], [1, 3], [-2], [2], [1]], object)),
        strict=True,
    ):
        b.op(f"Reduce{op}", x, axes, keepdims=len(axes) % 2)
    b.op("ReduceSum", long, keepdims=False)
    b.op("Softmax", x, axis=1)
    b.op("Softmax", b.fresh(2, 40))
    b.op("LogSoftmax", x, axis=int(b.rng.integers(4)))
    b.op("ArgMax", b.op("Round", x), axis=2, select_last_index=seed % 2)
    b.op("TopK", b.op("Round", x), [2], axis=2, largest=seed % 2)
    b.op("Hardmax", x, axis=2)
    b.op("LpNormalization", x, axis=2)
    b.op("LayerNormalization", x, noise(*x.shape[2:]), noise(x.shape[3]), axis=2)
    vectors = [noise(x.shape[1], seed=seed) ** 2 for seed in range(4)]
    b.op("InstanceNormalization", x, *vectors[:2])
    b.op("BatchNormalization", x, *vectors)
    b.op("LRN", x, size=5, alpha=0.5)
    return b.model()


def movements(seed):
    b = Cases(seed)
    x, image = b.fresh(2, 3, b.size(), 8), b.fresh(1, 8, 4, 6)
    b.op("Transpose", x, perm=b.rng.permutation(4))
    b.op("Concat", x, noise(2, 1, *x.shape[2:]), x, axis=1)
    b.op("Pad", x, [0, 1, 0, 4, 1, -1, 2, 4], -2.5)
    for mode in "reflect", "edge", "wrap":
        b.op("Pad", x, [1, 2, 0, b.rng.integers(4), 0, 1, 0, 3], mode=mode)
    b.op("Slice", x, [-1, 1], [-9, 8], [1, 3], [-1, b.rng.integers(1, 3)])
    b.op("Split", x, [3, 1, 4], axis=3)
    b.op("Tile", x, [1, 2, 1, 2])
    b.op("Expand", b.fresh(b.size(), 1), [2, 1, 3])
    b.op("SpaceToDepth", image, blocksize=2)
    b.op("DepthToSpace", image, blocksize=2, mode=["DCR", "CRD"][seed % 2])
    indices = b.op("Neg", b.fresh(2, 2, dtype="int64"))
    b.op("Gather", x, indices, axis=1)
    b.op("Gather", x, [[7, -8, 3]], axis=3)
    b.op("GatherND", x, indices)
    b.op("GatherElements", b.fresh(3, 2), indices, axis=1)
    b.op("Resize", image, None, None, [1, 8, 7, 3])
    b.op("Resize", image, None, None, [1, 8, 9, 5], mode="linear")
    b.op("Resize", image, None, None, [1, 8, 3, 11], mode="cubic")
    return b.model()


def arithmetic(seed):
    b = Cases(seed)
    shape = [b.size() for _ in range(3)] + [2, 3]
    x, counts = b.fresh(*shape), b.fresh(3, dtype="int32")
    for op in "Sub", "Mul", "Max":
        b.op(op, b.fresh(*(size if b.rng.integers(2) else 1 for size in shape[1:])), x)
    b.op("Div", noise(3, 1, 8), b.op("Add", b.fresh(17, 1), 2))
    b.op("Where", b.op("Less", x, noise(3)), x, b.op("Cast", counts, to=np.float32))
    b.op("Div", b.op("Cast", b.op("Mul", x, 50), to=np.int32), b.op("Sub", counts, 3))
    b.op("Clip", b.op("Clip", counts, 1), None, b.fresh(dtype="int32"))
    b.op("Equal", b.fresh(3, dtype="bool"), [[True], [False]])
    b.op("Pow", b.op("Softplus", b.op("Gelu", b.fresh(2100))), 1.5)
    stored = b.op("QuantizeLinear", x, np.float32([0.01, 0.02]), np.int8([3, -9]), axis=3)
    b.op("DequantizeLinear", stored, np.float32(0.5), np.int8(7))
    return b.model()


def blocks(seed):
    """Residuals, gates and branches, which are fused or written in place."""
    b = Cases(seed)
    x = b.fresh(b.rng.integers(1, 3), 3, 5, 8)
    y = b.op("Relu", b.op("Add", x, mixing_conv(b, x)))
    gated = mixing_conv(b, y, 4 * b.size())
    gated = b.op("Mul", gated, b.op("Sigmoid", gated))
    pooled = b.op("MaxPool", y, kernel_shape=(2, 2), pads=(0, 0, 1, 1), channels_last=True)
    inner = b.op("Concat", mixing_conv(b, y, b.size()), b.op("Neg", y), axis=3)
    joined = b.op("Concat", gated, pooled, inner, y, axis=3)
    rows = [b.op("Reshape", part, [1, -1]) for part in (b.op("Abs", joined), b.op("Exp", x))]
    b.op("Concat", *rows, rows[0], axis=1)
    return b.model()


def wide_convolutions(seed):
    """Enough channels for Winograd's filtering, and for several blocks of weights."""
    b = Cases(seed)
    for batch, size, kernel in (2, (17, 19), (3, 3)), (1, (13, 9), (7, 1)), (1, (150,), (5,)):
        depth, filters = b.rng.choice([49, 64, 67], 2)
        x, pads = b.fresh(batch, *size, depth), b.rng.integers(kernel, size=(2, len(kernel)))
        weights = noise(filters, *kernel, depth)
        y = b.op("Conv", x, weights, noise(filters), pads=pads.ravel(), channels_last=True)
        b.op("Concat", b.op("Add", y, other := b.fresh(*y.shape)), other, axis=-1)
    for rows in 3, 41:
        b.op("MatMul", b.fresh(rows, 300), noise(300, 150 + b.size()))
    return b.model()


def transformers(seed):
    """Attention with each kind of mask, and lines that no vector divides."""
    b = Cases(seed)
    queries, keys, size = 4 + b.size(), 2 + b.size(), 2 + b.size()

    def attend(queries, keys, size, width, *mask, batch=1, groups=2, **attrs):
        shapes = (2, queries, size), (groups, keys, size), (groups, keys, width)
        b.op("Attention", *(b.fresh(batch, *shape) for shape in shapes), *mask, **attrs)

    attend(queries, keys, size, 19, b.fresh(2, 1, queries, keys), batch=2, groups=1, softcap=0.5)
    attend(37, 21, 20, 3, b.fresh(37, 21, dtype="bool"), is_causal=True, scale=2.0)
    attend(5, 270, 2, 5, np.where(b.rng.random(270) < 0.5, -np.inf, 0).astype(np.float32))
    attend(40, 40, 2, 2, left_window_size=3, right_window_size=1)
    q, k, v = (b.fresh(2, tokens, 12) for tokens in (queries, keys, keys))
    y = b.op("Attention", q, k, v, q_num_heads=3, kv_num_heads=3)
    b.op("Gelu", b.op("Add", b.op("LayerNormalization", y, noise(12), noise(12)), q))
    b.op("RMSNormalization", b.fresh(3, 49), noise(49))
    b.op("Softmax", b.fresh(2, 49))
    return b.model()


FLOAT_CASES = [
    convolutions, pools_and_products, reductions, movements, arithmetic, blocks, transformers,
]  # fmt: skip
