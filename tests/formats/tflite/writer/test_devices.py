"""Integer files that keep to what the kernels of devices assume."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from ai_edge_litert.schema_py_generated import TensorType
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.oracles import run_onnxruntime
from tests.support.single_ops import integers
from tests.support.tflite_exports import assert_crosses, operators, runs, written
from tests.support.tflite_files import TFLiteFile, load_bytes, noise, unpack

F = np.float32
KERNELS = (
    OpResolverType.BUILTIN_REF,
    OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    OpResolverType.AUTO,
)


def between_qdq(x, body, sx, zx, sy, zy, **constants):
    """`body` makes b of a."""
    nodes = f"a = DequantizeLinear(x, sx, zx) {body} y = QuantizeLinear(b, sy, zy)"
    constants |= {"sx": F(sx), "zx": x.dtype.type(zx), "sy": F(sy), "zy": x.dtype.type(zy)}
    return parsed(f"({x.dtype}{list(x.shape)} x) => (y) {{ {nodes} }}", **constants)


def assert_within_a_step(found, proto, x):
    assert np.abs(found.astype(int) - run_onnxruntime(proto, {"x": x})["y"]).max() <= 1


def assert_litert_is_within_a_step(proto, x):
    data = written(load(proto))
    for kernels in KERNELS:
        assert_within_a_step(runs(data, [{"x": x}], kernels)[0]["y"], proto, x)
    return data


def on_micro(data, x):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    micro = runtime.Interpreter.from_bytes(data, arena_size=1 << 16)
    micro.set_input(x, 0)
    micro.invoke()
    return micro.get_output(0)


def weights_of_products(data):
    model = unpack(data)
    [graph] = model.subgraphs
    for name, operator in zip(operators(data), graph.operators, strict=True):
        if "CONV" in name or name == "FULLY_CONNECTED":
            tensor = graph.tensors[operator.inputs[1]]
            yield tensor.type, model.buffers[tensor.buffer].data


@given(
    st.sampled_from(["Clip(a, zero, six)", "Relu(a)", "LeakyRelu(a)", "HardSwish(a)", "Tanh(a)"]),
    st.sampled_from([(0.05, -5), (0.02, -128), (0.1, 40)]),
    st.sampled_from([(6 / 255, -128), (0.03, 10), (0.05, -5)]),
)
def test_an_activation_between_scales_on_micro(activation, before, after):
    x = np.arange(-128, 128, dtype=np.int8)[None]
    proto = between_qdq(x, f"b = {activation}", *before, *after, zero=F(0), six=F(6))
    assert_within_a_step(on_micro(assert_litert_is_within_a_step(proto, x), x), proto, x)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_no_relu6_rescales(dtype):
    x, steps = integers((1, 256), dtype), np.iinfo(dtype).max
    proto = between_qdq(
        x, "b = Clip(a, zero, six)", 9 / steps, 0, 7 / steps, 0, zero=F(0), six=F(6)
    )
    assert "RELU6" not in operators(assert_litert_is_within_a_step(proto, x))


# The op, the shapes of its input and its weights, and the weights' axis of output channels.
PRODUCTS = {
    "conv": ("Conv", (1, 4, 5, 5), (6, 4, 3, 3), 0),
    "1-D conv": ("Conv", (1, 4, 5), (6, 4, 3), 0),
    "grouped": ("Conv <group = 2>", (1, 4, 5, 5), (6, 2, 3, 3), 0),
    "depthwise": ("Conv <group = 4>", (1, 4, 5, 5), (4, 1, 3, 3), 0),
    "transposed": ("ConvTranspose", (1, 4, 5, 5), (4, 6, 2, 2), 1),
    "transposed groups": ("ConvTranspose <group = 2>", (1, 4, 5, 5), (4, 3, 2, 2), 1),
    "gemm": ("Gemm", (9, 8), (8, 6), 1),
    "gemm by rows": ("Gemm <transA = 1, transB = 1>", (8, 9), (6, 8), 0),
    "matmul": ("MatMul", (2, 9, 8), (8, 6), 1),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("product", PRODUCTS)
def test_weights_of_minus_128_are_split(product, per_channel):
    op, shape, weights_shape, axis = PRODUCTS[product]
    x, w = integers(shape, np.int8), integers(weights_shape, np.int8, seed=1) // 16
    w.flat[[1, -2, w.size // 2]] = -128
    sw = np.linspace(1, 2, w.shape[axis], dtype=F) if per_channel else F(1)
    body = f"v = DequantizeLinear <axis = {axis}> (w, sw) b = {op} (a, v)"
    x //= 32  # so that -127 in place of -128 shows
    proto = between_qdq(x, body, 1, 1, 2, 3, w=w, sw=sw)
    data = assert_litert_is_within_a_step(proto, x)
    [(type_, stored)] = weights_of_products(data)
    assert type_ == TensorType.INT8 and stored.view(np.int8).min() == -127
    assert_within_a_step(on_micro(data, x), proto, x)


def test_weights_that_are_computed_may_be_minus_128():
    x = integers((4, 4), np.int8)
    proto = between_qdq(x, "b = Gemm (a, a)", 0.1, 0, 2, 0)
    [(type_, _)] = weights_of_products(assert_litert_is_within_a_step(proto, x))
    assert type_ == TensorType.FLOAT32


@pytest.mark.parametrize(
    ("dtype", "bias_steps", "depth", "kept"),
    [
        (np.int8, 100, 16, TensorType.INT8),
        (np.int8, 1e6, 16, TensorType.INT8),  # the output saturates
        (np.int8, 100, 1024, TensorType.FLOAT32),  # to cut the bias would show
        (np.int16, 20000, 16, TensorType.INT8),
    ],
)
@pytest.mark.parametrize("product", ["Conv", "Gemm <transB = 1>"])
def test_a_bias_near_2_to_the_31_does_not_overflow(product, dtype, bias_steps, depth, kept):
    ones = (1, 1) * (product == "Conv")
    x = np.repeat(np.array([np.iinfo(dtype).min, 0, np.iinfo(dtype).max], dtype), depth)
    x = x.reshape(3, depth, *ones)
    constants = {"w": np.full((2, depth, *ones), 127, np.int8), "sw": F(bias_steps / 2**31)}
    constants["c"] = np.int32([2147268847, -2147268847])
    body = f"v = DequantizeLinear(w, sw) d = DequantizeLinear(c, sw) b = {product} (a, v, d)"
    proto = between_qdq(x, body, 1, 0, 1, 0, **constants)
    assert_within_a_step(load(proto).apply(passes.qdq_to_quantized).run(x)["y"], proto, x)
    [(type_, _)] = weights_of_products(assert_litert_is_within_a_step(proto, x))
    assert type_ == kept


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_dynamic_range_weights_of_minus_128_are_split_too(op):
    file, feeds, is_plain = TFLiteFile(), {"x": noise(2, 5, 5, 4)}, op == "CONV_2D"
    w = integers((4 if is_plain else 1, 3, 3, 4), np.int8, -127)
    w.flat[5] = -128
    weights = file.constant(w, quant=([0.01, 0.02, 0.03, 0.04], 0, 0 if is_plain else 3))
    operands = [file.input((2, 5, 5, 4), name="x"), weights, noise(4)]
    table = "Conv2DOptions" if is_plain else "DepthwiseConv2DOptions"
    options = {"stride_h": 1, "stride_w": 1} | ({} if is_plain else {"depth_multiplier": 1})
    source = file.to_bytes(file.op(op, operands, file.tensor(name="y"), table, **options))
    model = load_bytes(source).apply(passes.to_nchw)
    [(_, stored)] = weights_of_products(assert_crosses(model, feeds, runs(source, [feeds])[0]))
    assert stored.view(np.int8).min() == -127
