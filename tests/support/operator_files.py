"""TFLite files of one operator, with the shapes and results that LiteRT's reference gives them."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.tflite_files import TFLiteFile

_QUANTS = {"int8": (0.05, 3), "uint8": (0.05, 131), "int16": (2e-4, 0), "int4": (0.2, 0)}
_TABLES = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "SVDF": "SVDF",
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"), "Reducer"),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_PROD"), "Reducer"),
}


def options_table(name):
    table = f"{_TABLES.get(name, name.title().replace('_', ''))}Options"
    return table if hasattr(schema, table) else None


class T(NamedTuple):
    """A tensor. A "q" in front of its dtype makes it quantized."""

    shape: tuple = ()
    kind: str = "float32"
    quant: tuple | None = None
    data: object = None
    """Its elements. By default they are random, and above zero if this is "positive"."""
    role: str = "input"
    """Or "constant", "variable", or "packed" for a constant behind a DEQUANTIZE."""

    def __repr__(self):
        role = "" if self.role == "input" else f"{self.role} "
        shown = f"={np.asarray(self.data).tolist()}" if self._is_listed else list(self.shape)
        return f"{role}{self.kind}{shown}{self.quant or ''}".replace(", ", ",")

    @property
    def _is_listed(self):
        return self.data is not None and not isinstance(self.data, str)

    @property
    def dtype(self):
        return self.kind.removeprefix("q")

    @property
    def parameters(self):
        return self.quant or (_QUANTS[self.dtype] if self.kind.startswith("q") else None)

    def elements(self, random):
        dtype = np.dtype(self.dtype.replace("int4", "int8"))
        if self._is_listed:
            return np.asarray(self.data, dtype)
        if dtype.kind == "b":
            return np.asarray(random.random(self.shape) < 0.7)
        if dtype.kind == "f":
            numbers = random.normal(0, 3, self.shape)
            return np.asarray(np.abs(numbers) + 0.1 if self.data else numbers, dtype)
        largest = 100 if dtype.itemsize == 1 else 20000
        largest = largest if self.parameters and self.dtype != "int4" else 7
        middle = 128 if self.kind == "quint8" else 7 if dtype.kind == "u" else 0
        least = (largest // 10 + 1) if self.data else -largest
        return np.asarray(random.integers(least, largest + 1, self.shape) + middle, dtype)


def constant(shape, kind="float32", quant=None, data=None):
    return T(shape, kind, quant, data, "constant")


def given(data, kind="int32"):
    """An input that is fed these elements."""
    return T(np.shape(data), kind, data=data)


def stored(data, kind="int32", quant=None):
    return constant(np.shape(data), kind, quant, data)


def weights(shape, kind="qint8", axis=None, zero_point=0, role="constant"):
    """With `axis`, there is a scale for each channel."""
    scale = 0.003 if axis is None else np.linspace(0.002, 0.004, shape[axis]).round(5).tolist()
    return T(shape, kind, (scale, zero_point, axis or 0) if kind[0] == "q" else None, role=role)


def bias(x, w, axis=0):
    if not x.parameters:
        return constant((w.shape[axis],))
    scale = np.float32(x.parameters[0]) * np.float32(w.parameters[0])
    kind = "qint64" if x.kind == "qint16" else "qint32"
    return stored(np.arange(w.shape[axis]) * 300 - 500, kind, (scale.tolist(), 0))


def layer(name, kind="float32", w=None, b=None, **options):
    """A layer with weights on a 5x6 image, from and to 4 channels. `w` is for `weights`.

    `b` lists the operands for the bias, which by default is a fitting constant.
    """
    x, axis = T((2, 5, 6, 4), kind), 3 if name == "DEPTHWISE_CONV_2D" else 0
    shape = (4, 4) if name == "FULLY_CONNECTED" else (1 if axis else 4, 3, 3, 4)
    w = weights(shape, **{"kind": "qint8" if kind == "qint16" else kind, **(w or {})})
    b = [bias(x, w, axis)] if b is None else b
    if name != "FULLY_CONNECTED":
        options = (
            {"stride_h": 1, "stride_w": 1} | ({"depth_multiplier": 1} if axis else {}) | options
        )
    if name == "TRANSPOSE_CONV":
        return Case(name, options.pop("shape", x.shape), w, x, *b, like=2, **options)
    return Case(name, x, w, *b, **options)


def pool(name, x, window, stride=1, **options):
    sizes = {"filter_height": window, "filter_width": window}
    return Case(name, x, stride_h=stride, stride_w=stride, **sizes, **options)


def scaled(kind, scale, zero_point=0, shape=()):
    return T(shape, kind, (scale, zero_point))


class Case:
    """An operator. An input that is no `T` is an int32 constant, or absent if it is None.

    `y` gives the type of each of its `count` outputs; by default that of input `like`.
    """

    def __init__(self, name, *inputs, y=None, like=0, count=1, **options):
        self.name, self.options, self.count = name, options, count
        self.inputs = [x if x is None or isinstance(x, T) else stored(x) for x in inputs]
        self.y = y or T((), self.inputs[like].kind, self.inputs[like].quant)

    def __repr__(self):
        options = " ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name}{self.inputs} to {self.count} {self.y} {options}".strip()

    def _file(self, shapes):
        file, feeds, random = TFLiteFile(), [], np.random.default_rng(0)

        def add(x):
            elements = x.elements(random)
            if x.role == "input":
                feeds.append(elements)
                return file.input(x.shape, x.dtype, quant=x.parameters)
            if x.role == "variable":
                return file.tensor(x.shape, x.dtype, quant=x.parameters, isVariable=True)
            if x.dtype == "int4":
                pairs = np.resize(elements, (-(-elements.size // 2), 2)).view(np.uint8) & 15
                elements = pairs[:, 0] | pairs[:, 1] << 4
            buffer = file.buffer(elements.tobytes())
            index = file.tensor(x.shape, x.dtype, quant=x.parameters, buffer=buffer)
            if x.role == "packed":
                return file.op("DEQUANTIZE", [index], file.tensor(x.shape))
            return index

        inputs = [x and add(x) for x in self.inputs]
        outputs = [file.tensor(shape, self.y.dtype, quant=self.y.parameters) for shape in shapes]
        file.op(self.name, inputs, outputs, options_table(self.name), **self.options)
        if self.name == "BROADCAST_TO":  # LiteRT has no version 1
            file.model.operatorCodes[-1].version = 2
        return file.to_bytes(*outputs), feeds

    def built(self):
        """The file, its inputs and the right outputs."""
        expected = reference(*self._file([self.y.shape] * self.count))
        return *self._file([y.shape for y in expected]), expected


def reference(data, feeds):
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), feeds, strict=True):
        if x.size:
            interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    return [
        interpreter.get_tensor(y["index"]) if y["shape"].all() else np.empty(y["shape"], y["dtype"])
        for y in interpreter.get_output_details()
    ]
