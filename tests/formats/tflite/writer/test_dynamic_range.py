"""onnxruntime's dynamic quantization as TFLite's dynamic-range layers."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import quantization

import nnkit
from tests.support.exports import parsed
from tests.support.onnx_models import load, one_op
from tests.support.oracles import run_onnxruntime
from tests.support.tflite_exports import assert_gives_onnxruntimes, written
from tests.support.tflite_files import load_bytes, noise

generators = st.integers(0, 2**32).map(np.random.default_rng)
LAYERS = {
    "dense": ("MatMul", (3, 16), (16, 8), {}),
    "tokens": ("MatMul", (2, 2, 3, 16), (16, 8), {}),
    "conv": ("Conv", (2, 4, 7, 7), (6, 4, 3, 3), {"pads": [1, 0, 1, 2], "strides": [2, 1]}),
    "groups": ("Conv", (2, 4, 7, 7), (6, 2, 3, 3), {"group": 2, "pads": [1] * 4}),
    "depthwise": ("Conv", (2, 4, 7, 7), (8, 1, 3, 3), {"group": 4, "dilations": [2, 2]}),
    "1-D": ("Conv", (1, 4, 9), (6, 4, 3), {}),
    "3-D": ("Conv", (1, 2, 4, 4, 4), (3, 2, 2, 2, 2), {}),
}


def assert_within_rounding(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 0.02 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_keeps_its_integer_weights(layer, dtype, per_channel, tmp_path):
    op, shape, weights, attrs = LAYERS[layer]
    proto, feed = one_op(op, {"x": noise(*shape), "w": noise(*weights)}, "x", **attrs)
    options = {"weight_type": quantization.QuantType[dtype], "per_channel": per_channel}
    onnx.save(onnx.shape_inference.infer_shapes(proto), path := tmp_path / "model.onnx")
    quantization.quantize_dynamic(path, path, reduce_range=True, **options)
    proto = onnx.load(path)
    written_as = assert_gives_onnxruntimes(proto, feed, compare=assert_within_rounding)
    assert "ROUND" not in written_as
    if dtype == "QInt8" and layer != "3-D":
        assert "DEQUANTIZE" not in written_as
    source = {
        x.name: onnx.numpy_helper.to_array(x).astype(int)
        for x in proto.graph.initializer
        if "scale" not in x.name
    }
    [kept] = [x for x in load_bytes(written(load(proto))).graph.values if x.quant]
    offset = 128 * (dtype == "QUInt8")
    assert sorted(kept.data.ravel()) == sorted(source["w_quantized"].ravel() - offset)


@pytest.mark.parametrize("steps", [(), (nnkit.passes.simplify,)])
@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, , bias)",
        """q, step, zero = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, step, scales, zero, , bias)""",
    ],
)
def test_a_fused_operator_is_one_layer(body, steps, tmp_path):
    constants = {"w": np.int8(noise(16, 8) * 15), "scales": np.abs(noise(8)), "bias": noise(8)}
    proto, feed = parsed(f"(float[n, 16] x) => (y) {{ {body} }}", **constants), {"x": noise(3, 16)}
    load(proto).apply(*steps).save(tmp_path / "model.tflite")
    saved = nnkit.load(tmp_path / "model.tflite")
    assert {node.sources[-1].op for node in saved.graph.nodes} == {"FULLY_CONNECTED"}
    assert_within_rounding(saved.run(feed, "litert")["y"], run_onnxruntime(proto, feed)["y"])


def test_a_quantized_transformer_compares_equal_to_its_export(pytestconfig, tmp_path):
    source, path = pytestconfig.rootpath / "sample_models/digits_vit.onnx", tmp_path / "model.onnx"
    quantization.quantize_dynamic(source, path, reduce_range=True)
    nnkit.load(path).save(saved := tmp_path / "model.tflite")
    nnkit.compare(nnkit.load(path), nnkit.load(saved)).assert_ok()


def test_a_product_of_two_activations_is_exact():
    proto = parsed("""(float[2, 3, 300] a, float[2, 300, 4] b) => (y, z) {
        p, p_step, p_zero = DynamicQuantizeLinear(a)
        q, q_step, q_zero = DynamicQuantizeLinear(b)
        y = MatMulInteger(p, q, p_zero, q_zero)
        z = DequantizeLinear(p, p_step, p_zero) }""")
    feed = {"a": noise(2, 3, 300), "b": noise(2, 300, 4)}
    assert_gives_onnxruntimes(proto, feed, feed | {"a": feed["a"] * 0})


@given(generators)
def test_sums_beyond_float32_are_exact(rng):
    def stored(*shape):
        return rng.integers(200, 256, shape, np.uint8)

    zeros = {"x_zero": np.uint8(rng.integers(9)), "w_zero": np.uint8(rng.integers(9))}
    dense = {"x": stored(2, 900), "w": stored(900, 3)}
    assert_gives_onnxruntimes(*one_op("MatMulInteger", dense | zeros, "x x_zero"))
    conv, groups = {"x": stored(1, 120, 4, 4)}, rng.integers(1, 3)
    conv["w"] = stored(4, 120 // groups, 3, 3)
    assert_gives_onnxruntimes(*one_op("ConvInteger", conv | zeros, "x", group=groups, pads=[1] * 4))
