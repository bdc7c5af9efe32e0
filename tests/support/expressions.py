"""TFLite files of a few operators, as expressions such as Op("ABS", Op("ADD", X(2, 3), C(3)))."""

import math
from functools import partial

import numpy as np

from tests.support.operator_files import options_table
from tests.support.tflite_files import TFLiteFile

# As stored dtype, scale and zero point. "w8" has a scale for each index of one axis.
QUANTIZED = {
    "q8": ("int8", 1 / 32, -3),
    "qu8": ("uint8", 1 / 32, 120),
    "q16": ("int16", 1 / 4096, 0),
    "s8": ("int8", 1 / 128, 0),
    "w8": ("int8", 1 / 128, 0),
    "wu8": ("uint8", 1 / 128, 125),
    "b32": ("int32", 1 / 4096, 0),
}


def _call(name, *arguments, **keywords):
    listed = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
    return f"{name}({', '.join(listed)})"


class X:
    """An input of the file, with random elements `within` a range."""

    def __init__(self, *shape, t="float32", within=None, axis=0):
        self.shape, self.t, self.within, self.axis = shape, t, within, axis

    def __repr__(self):
        given = {"t": self.t != "float32" and self.t, "within": self.within, "axis": self.axis}
        return _call(type(self).__name__, *self.shape, **{k: v for k, v in given.items() if v})

    def sample(self, rng):
        """Elements, and their quantization."""
        dtype, scale, zero_point = QUANTIZED.get(self.t, (self.t, None, None))
        if not scale:
            low, high = self.within or ((0, 9) if dtype[0] == "u" else (-4, 4))
            if dtype.startswith("float"):
                return np.asarray(rng.uniform(low, high, self.shape), dtype), None
            if dtype == "bool":  # half of them are true, so that a misplaced one shows
                return np.asarray(
                    rng.permutation(math.prod(self.shape)).reshape(self.shape) % 2 == 0
                ), None
            return np.asarray(rng.integers(low, high, self.shape), dtype), None
        real = rng.uniform(*self.within or (-0.9, 0.9), self.shape)
        data = np.asarray(np.round(real / scale + zero_point), dtype)
        if self.t == "w8":
            scale = scale * (1 + np.arange(self.shape[self.axis]) % 3 / 200)
        return data, (scale, zero_point, self.axis)

    def add_to(self, whole):
        data, quant = self.sample(whole.rng)
        whole.feeds.append(data)
        return whole.file.input(self.shape, data.dtype, quant=quant)


class C(X):
    """A constant."""

    def add_to(self, whole):
        data, quant = self.sample(whole.rng)
        return whole.file.constant(data, quant=quant)


class Op:
    """An operator. `t` is its outputs' dtype, by default that of its first tensor operand.

    An operand that is a list or a number is a constant, and an Op stands for its first output.
    """

    def __init__(self, name, *inputs, t=None, **options):
        self.name, self.inputs, self.options, self.given = name, inputs, options, t
        self.t = t or next(
            x.t if isinstance(x.t, str) else x.t[0] for x in inputs if isinstance(x, X | Op)
        )

    def __repr__(self):
        given = {"t": self.given} if self.given else {}
        return _call("Op", self.name, *self.inputs, **given, **self.options)

    def add_to(self, whole):
        file, inputs = whole.file, list(map(whole.tensor, self.inputs))
        outputs = []
        for t in [self.t] if isinstance(self.t, str) else self.t:
            dtype, *quant = QUANTIZED.get(t, (t,))
            outputs.append(file.tensor(dtype=dtype, quant=quant))
        file.op(self.name, inputs, outputs, options_table(self.name), **self.options)
        whole.outputs[self] = outputs
        return outputs[0]


def packed(*shape, t, **keywords):
    """Weights that a DEQUANTIZE unpacks."""
    weights = Op("DEQUANTIZE", C(*shape, t=t, **keywords), t="float32")
    weights.shape = shape
    return weights


def _layer(name, x, weights, bias=None, stride=1, **options):
    return Op(name, x, weights, bias, stride_h=stride, stride_w=stride, **options)


half = partial(packed, t="float16")
conv = partial(_layer, "CONV_2D")
depthwise = partial(_layer, "DEPTHWISE_CONV_2D", depth_multiplier=1)


def deconv(x, weights, bias, size, stride, **options):
    """To a square image of `size`."""
    inputs = [[x.shape[0], size, size, weights.shape[0]], weights, x, *([bias] if bias else [])]
    return Op("TRANSPOSE_CONV", *inputs, t=x.t, stride_h=stride, stride_w=stride, **options)


def pool(kind, x, window=3, stride=2, **options):
    sizes = {"filter_height": window, "filter_width": window}
    return Op(f"{kind}_POOL_2D", x, stride_h=stride, stride_w=stride, **sizes, **options)


class Expression:
    """The file whose outputs are those of `ops`, as `data`, and `feeds` for it."""

    def __init__(self, *ops):
        self.file, self.rng = TFLiteFile(), np.random.default_rng(0)
        self.feeds, self.outputs, self._tensors = [], {}, {}
        given = [self.tensor(op) for op in ops]
        indices = (self.outputs.get(op, [first]) for op, first in zip(ops, given, strict=True))
        self.data = self.file.to_bytes(*(index for some in indices for index in some))

    def tensor(self, x):
        if x is None:
            return None
        if not isinstance(x, X | Op):
            return self.file.constant(x)
        if x not in self._tensors:
            self._tensors[x] = x.add_to(self)
        return self._tensors[x]
