"""A TFLite file that holds each op with an exact kernel, at seeded sizes and parameters."""

import numpy as np

from tests.support.single_ops import integers
from tests.support.tflite_files import TFLiteFile

SAME = {"padding": 0, "stride_w": 1, "stride_h": 2}
UNDILATED = {"dilation_w_factor": 1, "dilation_h_factor": 1}


class IntegerFile(TFLiteFile):
    def __init__(self, seed, dtype):
        super().__init__()
        self.rng, self.dtype, self.results = np.random.default_rng(seed), dtype, []
        self.least = int(np.iinfo(dtype).min)

    def size(self):
        return int(self.rng.choice([1, 3, 4, 17]))

    def quant(self, scale=0.05):
        zero_point = self.least + int(self.rng.integers(64, 192))
        return float(np.float32(scale * self.rng.uniform(0.7, 1.4))), zero_point

    def fresh(self, *shape, quant=None):
        return self.input(shape, self.dtype, quant=quant or self.quant())

    def scale_of(self, x):
        return self.table.tensors[x].quantization.scale[0]

    def add(self, op, inputs, options=None, quant=None, dtype=None, **fields):
        """Without `quant`, the output is like the first input."""
        y = self.tensor((), dtype or self.dtype, quant=quant) if quant or dtype else None
        self.results.append(self.op(op, inputs, y, options, **fields))
        return self.results[-1]

    def weights(self, x, shape, axis=0, data=None, scales=None):
        """Weights, a bias, and parameters that leave the output some range."""
        seed, count = self.rng.integers(1 << 30), shape[axis]
        data = integers(shape, self.dtype, -127, seed=seed) if data is None else data
        by_channel = self.dtype == "int8"
        drawn = self.rng.uniform(0.005, 0.01, count if by_channel else 1)
        scales = (drawn if scales is None else scales[-len(drawn) :] * drawn * 100).astype("f4")
        weights = self.constant(data, quant=(scales, 0 if by_channel else 120, axis))
        steps = integers(count, "int32", -5000, 5000, seed)
        bias = self.constant(steps, quant=(scales * np.float32(self.scale_of(x)), 0))
        return weights, bias, self.quant(0.04 * (data.size / count) ** 0.5)

    def conv(self, x, shape, quant=None, data=None, scales=None, **fields):
        weights, bias, fitting = self.weights(x, shape, data=data, scales=scales)
        fields = SAME | UNDILATED | fields
        return self.add("CONV_2D", [x, weights, bias], "Conv2DOptions", quant or fitting, **fields)


def integer_layers(seed, dtype):
    f = IntegerFile(seed, dtype)
    channels = f.size()
    x = f.fresh(2, 5, 7, channels)
    y = f.conv(x, (20, 3, 2, channels), fused_activation_function=3)
    f.add("ADD", [y, f.fresh(2, 3, 7, 20)], "AddOptions", f.quant(0.4))
    # Sums that no float holds, and a factor above 1.
    bright = f.fresh(1, 1, 2, 1500, quant=(0.05, f.least))
    large = integers((3, 1, 1, 1500), dtype, f.least + 230)
    f.conv(bright, large.shape, f.quant(200), large)
    f.conv(f.fresh(1, 3, 3, 1), (2, 1, 1, 1), f.quant(2e-4))
    weights, bias, quant = f.weights(x, (1, 3, 3, channels), axis=3)
    options = SAME | UNDILATED | {"depth_multiplier": 1}
    f.add("DEPTHWISE_CONV_2D", [x, weights, bias], "DepthwiseConv2DOptions", quant, **options)
    weights, bias, quant = f.weights(x, (3, 3, 2, channels))
    operands = [[2, 10, 7, 3], weights, x, bias]
    f.add("TRANSPOSE_CONV", operands, "TransposeConvOptions", quant, **SAME)
    weights, bias, quant = f.weights(x, (f.size(), channels))
    f.add("FULLY_CONNECTED", [x, weights, bias], "FullyConnectedOptions", quant)
    if dtype == "int8":
        f.add("BATCH_MATMUL", [x, f.fresh(5, channels, 3)], "BatchMatMulOptions", f.quant(0.3))
    for op in "AVERAGE_POOL_2D", "MAX_POOL_2D":
        f.add(op, [x], "Pool2DOptions", filter_width=3, filter_height=2, **SAME)
    return f.to_bytes(*f.results)


def integer_functions(seed, dtype):
    f = IntegerFile(seed, dtype)
    x = f.fresh(2, 3, 5, 3 + f.size())
    fractions = 1 / 256, f.least
    f.add("SOFTMAX", [x], "SoftmaxOptions", fractions, beta=0.7)
    f.add("LOG_SOFTMAX", [x], None, (1 / 16, f.least + 255))
    f.add("LOGISTIC", [x], None, fractions)
    f.add("L2_NORMALIZATION", [x], "L2NormOptions", (1 / 128, f.least + 128))
    f.add("MUL", [x, f.fresh(5, 1)], "MulOptions", f.quant(0.2))
    f.add("MAXIMUM", [x, f.fresh(5, 1)], None, f.quant())
    f.add("LESS", [x, f.fresh(3, 1, 1)], None, dtype="bool")
    for op, scale in ("MEAN", 0.02), ("SUM", 0.2):
        f.add(op, [x, [1, 3]], "ReducerOptions", f.quant(scale), keep_dims=True)
    f.add("REDUCE_MAX", [x, [2]], "ReducerOptions")
    f.add("QUANTIZE", [f.add("DEQUANTIZE", [x], dtype="float32")], None, f.quant())
    f.add("PAD", [x, [[0, 0], [1, 2], [0, 1], [2, 0]]])
    f.add("RESIZE_BILINEAR", [x, [7, 4]], "ResizeBilinearOptions", half_pixel_centers=True)
    if dtype == "int8":
        f.add("REDUCE_PROD", [x, [1]], "ReducerOptions", f.quant(0.5))
    else:
        operands = [x, f.fresh(*f.table.tensors[x].shape)]
        f.add("CONCATENATION", operands, "ConcatenationOptions", f.quant(), axis=3)
    return f.to_bytes(*f.results)


def integer_products(seed, dtype):
    """Each way in which a CPU brings terms to its dot products."""
    f = IntegerFile(seed, dtype)
    x = f.fresh(1, 9, 11, 20 + f.size())
    depth = f.table.tensors[x].shape[-1]
    f.conv(x, (70, 3, 3, depth), fused_activation_function=1)
    f.conv(x, (20, 1, 1, depth), (0.1, f.least), fused_activation_function=3)
    tiny = np.where(np.arange(20) % 4, 0.01, 0.01 * 0.3 ** np.arange(20))  # as of unused filters
    f.conv(x, (20, 1, 1, depth), (0.1, f.least), scales=tiny)
    f.conv(x, (20, 1, 1, depth), scales=tiny)
    f.conv(x, (17, 2, 3, depth), stride_h=1, dilation_w_factor=2)
    f.conv(f.fresh(1, 30, 30, 3), (16, 3, 3, 3), stride_w=2)
    f.conv(f.fresh(1, 3, 3, 700), (250, 1, 1, 700))
    if dtype == "int8":
        f.conv(f.fresh(1, 6, 5, 24), (24, 3, 3, 8))  # three groups
        f.conv(f.fresh(1, 4, 5, 21), (21, 2, 2, 3))
    rows = f.fresh(13, 67)
    weights, bias, quant = f.weights(rows, (40, 67))
    f.add("FULLY_CONNECTED", [rows, weights, bias], "FullyConnectedOptions", quant)
    y = f.conv(x, (32, 1, 1, depth))
    f.add("MUL", [y, f.add("LOGISTIC", [y], None, (1 / 256, f.least))], "MulOptions", f.quant(0.1))
    del f.results[-3:-1]  # so that they are fused
    f.add("MEAN", [x, [1, 2]], "ReducerOptions", f.quant(0.005), keep_dims=True)
    return f.to_bytes(*f.results)


def dynamic_range(seed, dtype):
    f = IntegerFile(seed, "int8")
    x = f.input((2, 4, 3, 8))
    weights = f.constant(integers((5, 2, 2, 8), "int8", -127), quant=([0.01, 0.02, 1, 2, 3], 0))
    f.add("CONV_2D", [x, weights, [0.5] * 5], "Conv2DOptions", **SAME, **UNDILATED)
    weights = f.constant(integers((f.size(), 8), "int8", -127), quant=(0.01, 0))
    f.add("FULLY_CONNECTED", [x, weights, None], "FullyConnectedOptions")
    return f.to_bytes(*f.results)


INTEGER_CASES = [
    *((case, dtype) for case in (integer_layers, integer_functions) for dtype in ("int8", "uint8")),
    (dynamic_range, "float32"),
]
