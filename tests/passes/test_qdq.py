"""Between quantized types and ONNX's Q/DQ ops, judged by LiteRT and onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import nnkit
from nnkit import passes
from nnkit.data.feeds import seeded_feeds
from nnkit.ops import Interpreter
from tests.support.graphs import op_counts
from tests.support.onnx_models import load, model, node, onnxruntime_layers
from tests.support.oracles import LiteRT, exported, run_onnxruntime
from tests.support.tflite_files import noise

SAMPLES = [
    "sample_models/digits_mobilenet_int8.tflite",
    "sample_models/digits_inception_int8.tflite",
]


def scales(model):
    return sorted(v.quant.scale.tobytes() for v in model.graph.values if v.quant)


def most_steps_off(model, inputs, expected):
    """Over the integer tensors in `expected`, each computed from the expected ones before it."""
    steps = []

    def judge(name, array):
        if name not in expected or array.dtype.kind not in "iu":
            return None
        steps.append(np.abs(array.astype(int) - expected[name]).max())
        return expected[name]

    Interpreter(model.graph).run(inputs, visit=judge)
    return max(steps)


@pytest.mark.parametrize("path", SAMPLES)
def test_qdq_form_is_within_a_step_of_litert_in_each_layer(path):
    source = nnkit.load(path)
    spelled, inputs = source.apply(passes.quantized_to_qdq), seeded_feeds(source.graph, 0)
    assert not any(value.quant for value in spelled.graph.values)
    litert = LiteRT(Path(path).read_bytes(), inputs)
    expected = {name: litert[name] for name in source.run(inputs, keep="all")}
    assert expected.keys() <= {value.name for value in spelled.graph.values}
    assert most_steps_off(spelled, inputs, expected) <= 1


@pytest.mark.parametrize("path", SAMPLES)
def test_an_int8_model_returns_from_onnx_with_its_ops_and_scales(path):
    assert_returns_from_onnx(nnkit.load(path))


def test_so_does_the_int8_mobilenet_v2(corpus):
    assert_returns_from_onnx(nnkit.load(corpus / "tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite"))


def assert_returns_from_onnx(source):
    proto = exported(source.apply(passes.to_nchw, passes.quantized_to_qdq))
    back = load(proto).apply(passes.qdq_to_quantized, passes.to_nhwc)
    assert op_counts(back) == op_counts(source)
    assert scales(back) == scales(source)
    assert [v.type for v in back.inputs + back.outputs] == [
        v.type for v in source.inputs + source.outputs
    ]


def float_network():
    nodes = [
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2]),
        node("Conv", "p depth", "d", group=4),
        node("Sigmoid", "d", "s"),
        node("Mul", "d s", "m"),
        node("Add", "m p", "a"),
        node("LeakyRelu", "a", "l"),
        node("Concat", "l p", "j", axis=1),
        node("Pad", "j pads", "e"),
        node("AveragePool", "e", "v", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "v", "g"),
        node("Reshape", "g rows", "f"),
        node("Gemm", "f dense bias", "h", transB=1),
        node("MatMul", "h square", "k"),
        node("Softmax", "k", "y"),
    ]
    constants = {"w": noise(4, 3, 3, 3), "b": noise(4), "depth": noise(4, 1, 1, 1)}
    constants |= {"dense": noise(5, 8) / 8, "bias": noise(5), "square": noise(5, 5) / 4}
    constants |= {"rows": [1, 8], "pads": [0, 0, 1, 0, 0, 0, 0, 1]}
    proto = model(nodes, {"x": noise(1, 3, 6, 6)}, "y", constants, opset=17, ir_version=8)
    return onnx.shape_inference.infer_shapes(proto)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": noise(1, 3, 6, 6, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("activations", "per_channel"), [("QInt8", True), ("QUInt8", False)])
def test_onnxruntimes_quantizer_gives_true_integer_graphs(
    style, activations, per_channel, tmp_path
):
    quantization.quantize_static(
        float_network(),
        tmp_path / "q.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat[style],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,
    )
    proto, inputs = onnx.load(tmp_path / "q.onnx"), {"x": noise(1, 3, 6, 6)}
    changed = load(proto).apply(passes.qdq_to_quantized)
    graph = changed.graph
    floats = [n.op for n in graph.nodes if not graph.value(n.outputs[0]).quant]
    assert floats == ["Dequantize"]
    assert op_counts(changed)["Quantize"] == 1
    assert most_steps_off(changed, inputs, onnxruntime_layers(proto, inputs)) <= 1


def test_integers_that_are_read_under_other_parameters_keep_their_values():
    nodes = [
        node("QuantizeLinear", "x a zero", "q"),
        node("DequantizeLinear", "q b other", "y"),
        node("Cast", "q", "z", to=onnx.TensorProto.FLOAT),
    ]
    constants = {"a": np.float32(0.1), "b": np.float32(3), "zero": np.int8(0), "other": np.int8(9)}
    inputs = {"x": noise(9)}
    proto = model(nodes, inputs, "y z q", constants)
    changed = load(proto).apply(passes.qdq_to_quantized)
    for each in (changed, changed.apply(passes.quantized_to_qdq)):
        np.testing.assert_equal(each.run(inputs), run_onnxruntime(proto, inputs))


UNARY = "Abs Neg Exp Relu LeakyRelu Elu Gelu HardSwish Sigmoid Tanh Softmax LogSoftmax Sqrt Log"
UNARY += " LpNormalization ReduceMean ReduceSum ReduceMax Identity Transpose Floor"


@pytest.mark.parametrize("op", [*UNARY.split(), "Add", "Sub", "Mul", "Div", "Max", "PRelu"])
def test_each_op_is_within_a_step_of_onnxruntime_under_any_parameters(op):
    rng = np.random.default_rng(0)
    for dtype in (np.int8, np.uint8) * 4:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        constants = {f"s{i}": np.float32(2 ** rng.uniform(-8, -2)) for i in range(3)}
        constants |= {
            f"z{i}": dtype(rng.choice([least, rng.integers(least, most)])) for i in range(3)
        }
        constants["c"] = rng.integers(least, most, (16, 16), dtype) | 1
        nodes = [
            node("DequantizeLinear", "x s0 z0", "a"),
            node("DequantizeLinear", "c s1 z1", "b"),
            node(op, "a" if op in UNARY.split() else "a b", "r"),
            node("QuantizeLinear", "r s2 z2", "y"),
        ]
        inputs = {"x": rng.permutation(np.arange(least, most + 1, dtype=dtype)).reshape(16, 16)}
        proto = model(nodes, inputs, "y r" if op in ("Sqrt", "Log", "Div") else "y", constants)
        expected = run_onnxruntime(proto, inputs)
        is_a_number = ~np.isnan(expected.get("r", np.zeros(())))
        del proto.graph.output[1:]
        y = load(proto).apply(passes.qdq_to_quantized).run(inputs)["y"]
        assert (np.abs(y.astype(int) - expected["y"]) * is_a_number).max() <= 1
