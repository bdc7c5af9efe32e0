"""Models as onnxruntime's own quantizers write them, layer by layer against onnxruntime."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import nnkit
from tests.support.exports import assert_exports_give, optimized
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    load,
    model,
    node,
    steps_from_onnxruntime,
    typed,
)
from tests.support.oracles import assert_close, exported, run_onnxruntime
from tests.support.tflite_exports import KERNELS, runs, written

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RNG.bit_generator.state = np.random.PCG64(0).state


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def classifier():
    nodes = [
        node("Conv", "x w bias", "a", pads=[1, 1, 1, 1]),
        node("Relu", "a", "b"),
        node("Conv", "b depthwise", "c", group=4, pads=[1, 1, 1, 1]),
        node("Sigmoid", "c", "d"),
        node("Mul", "c d", "e"),
        node("Add", "e b", "f"),
        node("LeakyRelu", "f", "g"),
        node("MaxPool", "g", "h", kernel_shape=[2, 2], strides=[2, 2]),
        node("AveragePool", "g", "i", kernel_shape=[2, 2], strides=[2, 2]),
        node("Concat", "h i", "j", axis=1),
        node("Pad", "j pads", "k"),
        node("Resize", "k - scales", "doubled"),
        node("Resize", "doubled - scales", "l", mode="linear"),
        node("GlobalAveragePool", "l", "m"),
        node("Flatten", "m", "n"),
        node("Gemm", "n dense offsets", "o", transB=1),
        node("MatMul", "o last", "p"),
        node("Softmax", "p", "y"),
    ]
    constants = {"w": floats(4, 3, 3, 3), "bias": floats(4), "depthwise": floats(4, 1, 3, 3)}
    constants |= {"dense": floats(6, 8), "offsets": floats(6), "last": floats(6, 5)}
    constants |= {"pads": np.int64([0, 0, 1, 0, 0, 0, 0, 1]), "scales": np.float32([1, 1, 2, 2])}
    inputs = {"x": floats(2, 3, 8, 8)}
    return model(nodes, inputs, [typed("y")], constants), inputs


def encoder():
    contrib = {"domain": "com.microsoft"}
    nodes = [
        node(
            "EmbedLayerNormalization",
            "ids kinds words places segments gamma beta mask",
            "x lengths",
            **contrib,
        ),
        node("Attention", "x w bias lengths", "y", num_heads=2, **contrib),
    ]
    constants = {"words": floats(9, 8), "places": floats(7, 8), "segments": floats(2, 8)}
    constants |= {"gamma": floats(8), "beta": floats(8), "w": floats(8, 24), "bias": floats(24)}
    inputs = {"ids": [[4, 8, 1, 0]], "kinds": [[0, 0, 1, 1]], "mask": [[1, 1, 1, 0]]}
    inputs = {name: np.int32(numbers) for name, numbers in inputs.items()}
    return model(nodes, inputs, [typed("y")], constants), inputs


def lstm(**changes):
    constants = {"w": floats(2, 12, 5), "r": floats(2, 12, 3), "b": floats(2, 24)}
    constants |= {"lengths": np.int32([4]), "h": floats(2, 1, 3)} | changes
    nodes = [node("LSTM", "x w r b lengths h", "y last", hidden_size=3, direction="bidirectional")]
    inputs = {"x": floats(4, 1, 5)}
    return model(nodes, inputs, [typed("y"), typed("last")], constants), inputs


@pytest.fixture
def quantized(tmp_path):
    """Weights get 7 bits, as onnxruntime's sums saturate beyond that on some processors."""

    def quantize(function, proto, *arguments, **options):
        source, target = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
        onnx.save(proto, source)
        options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        function(source, target, *arguments, reduce_range=True, **options)
        return onnx.load(target)

    return quantize


def ops_of(proto):
    return {n.op_type for n in proto.graph.node}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("style", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_static_quantization(quantized, style, dtype, per_channel):
    proto, inputs = classifier()
    samples = SimpleNamespace(get_next=[None, inputs].pop)
    options = {"quant_format": style, "activation_type": dtype, "per_channel": per_channel}
    steps = steps_from_onnxruntime(
        quantized(quantization.quantize_static, proto, samples, **options), inputs
    )
    exact = {"QuantizeLinear"} | (
        {"QLinearConv", "QGemm", "QLinearMatMul"} if style == QuantFormat.QOperator else set()
    )
    assert all(steps[op] == 0 for op in exact) and max(steps.values()) <= 1, steps


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("network", "ops"),
    [
        (classifier, {"ConvInteger", "MatMulInteger"}),
        (encoder, {"QEmbedLayerNormalization", "QAttention"}),
        (lstm, {"DynamicQuantizeLSTM"}),
    ],
)
def test_dynamic_quantization(quantized, network, ops, per_channel):
    proto, inputs = network()
    proto = quantized(quantization.quantize_dynamic, proto, per_channel=per_channel)
    assert ops <= ops_of(proto)
    assert not any(steps_from_onnxruntime(proto, inputs).values())


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("network", [classifier, encoder, lstm])
def test_a_dynamically_quantized_model_is_exported(quantized, network, per_channel):
    proto, inputs = network()
    proto = quantized(quantization.quantize_dynamic, proto, per_channel=per_channel)
    loaded, expected = load(proto), run_onnxruntime(proto, inputs)
    assert_exports_give(loaded, inputs, expected)
    assert_close(optimized(exported(loaded)).run(None, inputs)[0], expected["y"])
    for kernels in KERNELS:
        [outputs] = runs(written(loaded), [inputs], kernels)
        # Only the LSTM rounds its activations as onnxruntime does.
        allowed = 1e-4 if network is lstm else 0.03 * np.abs(expected["y"]).max()
        np.testing.assert_allclose(outputs["y"], expected["y"], 0, allowed)


def test_a_quantized_lstm_refuses_a_short_sequence(quantized):
    proto, inputs = lstm(lengths=np.int32([3]))
    loaded = load(quantized(quantization.quantize_dynamic, proto))
    with pytest.raises(nnkit.NNKitError, match="not of full length"):
        loaded.run(inputs)
    with pytest.raises(nnkit.UnsupportedError, match="a sequence is too short"):
        exported(loaded)


@pytest.mark.parametrize(
    ("bits", "has_zeros"), [*((n, x) for n in (2, 4, 8) for x in (False, True)), (4, "floats")]
)
def test_weights_in_blocks(bits, has_zeros):
    def packed(*shape):
        return RNG.integers(0, 256, shape, np.uint8)

    constants = {"w": packed(5, 3, 32 * bits // 8), "scales": floats(5, 3), "bias": floats(5)}
    constants |= {"zeros": packed(5, -(-3 * bits // 8))} if has_zeros else {}
    if has_zeros == "floats":
        constants["zeros"] = floats(5, 3) + 8
    ports, inputs = f"x w scales {'zeros' if has_zeros else '-'} - bias", {"x": floats(2, 4, 70)}
    nodes = [
        node("MatMulNBits", ports, "y", domain="com.microsoft", K=70, N=5, bits=bits, block_size=32)
    ]
    assert_matches_onnxruntime(model(nodes, inputs, "y", constants), inputs)
