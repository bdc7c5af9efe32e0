"""Float against quantized, and quantized against quantized, with onnxruntime's quantizer."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_static

import nnkit
from tests.passes.drafting import OnnxSketch
from tests.support.tflite_files import TFLiteFile, load_bytes, noise


@pytest.fixture
def twins(tmp_path):
    def quantized(draft, output, inputs, **options):
        proto = onnx.shape_inference.infer_shapes(draft.proto(output))
        onnx.save(proto, tmp_path / "float.onnx")
        feeds = (x if isinstance(x, dict) else {"x": x} for x in inputs)
        reader = SimpleNamespace(get_next=partial(next, feeds, None))
        with np.errstate(all="ignore"):
            quantize_static(tmp_path / "float.onnx", tmp_path / "int.onnx", reader, **options)
        return nnkit.load(tmp_path / "float.onnx"), nnkit.load(tmp_path / "int.onnx")

    return quantized


@pytest.mark.parametrize(("gain", "result"), [(1, "equal"), (400, "different")])
def test_a_twin_is_equal_only_if_its_outputs_are_close(twins, gain, result):
    d, inputs = OnnxSketch(), list(noise(30, 1, 32))
    first, second = d.noise(2, 32, 32) / 6
    first[:, 0] *= gain  # one wide channel, as a folded BatchNorm leaves
    second[0] = 0
    y = d.MatMul(d.Relu(d.MatMul(d.input(1, 32), first), name="hidden"), second, name="y")
    report = nnkit.compare(*twins(d, y, inputs), inputs=inputs)
    assert (report.result, report.top1_agreement > 0.8) == (result, gain == 1)
    assert bool(report.culprits) == (gain > 1)
    assert report.outputs["measure"].tolist() == ["quantized"]


def test_scores_that_share_a_scale_with_coordinates_are_lost(twins):
    d, inputs = OnnxSketch(), list(noise(10, 1, 20, 8))
    y = d.Sigmoid(d.MatMul(d.input(1, 20, 8), d.noise(8, 6)))
    y = d.Mul(y, [640.0] * 4 + [1, 1], name="y")
    assert nnkit.compare(*twins(d, y, inputs), inputs=inputs).result == "different"


def test_noise_keeps_to_the_range_that_a_twin_was_calibrated_on(twins):
    d = OnnxSketch()
    y = d.Relu(d.Conv(d.input(1, 1, 8, 8), d.noise(8, 1, 3, 3)), name="y")
    models = twins(d, y, list(np.abs(noise(20, 1, 1, 8, 8)) + 3))
    assert nnkit.compare(*models).culprits == nnkit.compare(*reversed(models)).culprits == []
    assert nnkit.compare(*twins(d, y, list(np.abs(noise(20, 1, 1, 8, 8)))))


def silu(d, x):
    y = d.Conv(x, d.noise(4, 4, 3, 3) / 10, d.noise(4))
    return d.Mul(y, d.Sigmoid(y), name="y")


def group_norm(d, x):
    y = d.Reshape(d.Conv(x, d.noise(4, 4, 1, 1)), [1, 2, -1])
    y = d.Reshape(d.InstanceNormalization(y, 1 + d.noise(2) / 9, d.noise(2) / 9), [1, 4, 6, 6])
    return d.Add(d.Mul(y, d.noise(4, 1, 1)), d.noise(4, 1, 1), name="y")


def softmax_head(d, x):
    return d.Conv(d.Softmax(x, axis=1), d.noise(1, 4, 1, 1), name="y")


@pytest.mark.parametrize("network", [silu, group_norm, softmax_head])
@pytest.mark.parametrize("kind", [QuantType.QInt8, QuantType.QUInt8, QuantType.QInt16])
def test_a_twin_equals_its_export(twins, network, kind, tmp_path):
    d, inputs = OnnxSketch(), list(noise(4, 1, 4, 6, 6))
    twin = twins(d, network(d, d.input(1, 4, 6, 6)), inputs, activation_type=kind)[1]
    twin.save(tmp_path / "export.tflite")
    export = nnkit.load(tmp_path / "export.tflite")
    nnkit.compare(twin, export, backends=("onnxruntime", "litert"), inputs=inputs[0]).assert_ok()
    nnkit.compare(export, twin).assert_ok()


@pytest.mark.parametrize("op", ["QuantizeLinear", "DequantizeLinear"])
def test_a_zero_point_that_only_one_of_a_pair_has_is_found(twins, op, tmp_path):
    d, inputs = OnnxSketch(), list(noise(4, 1, 4, 6, 6))
    twin = twins(d, silu(d, d.input(1, 4, 6, 6)), inputs)[1]
    proto = onnx.load(tmp_path / "int.onnx")
    node = next(x for x in proto.graph.node if x.op_type == op and x.input[0].startswith("conv"))
    zero = twin.graph.value(node.input[2]).data
    proto.graph.initializer.append(onnx.numpy_helper.from_array(zero + np.int8(3), "moved"))
    node.input[2] = "moved"
    onnx.save(proto, tmp_path / "broken.onnx")
    report = nnkit.compare(twin, nnkit.load(tmp_path / "broken.onnx"), inputs=inputs)
    assert node.output[0] in report.culprits


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinite_scale_equals_itself(twins, tmp_path):
    d = OnnxSketch()
    x = d.input(4, 6)
    mask = d.Reshape(d.Where(d.Less(d.ReduceMax(x, [0]), 0.8), -np.inf, 0.0), [1, 6])
    y = d.Add(d.Softmax(d.Add(d.MatMul(x, d.noise(6, 6)), mask)), x, name="y")
    twin = twins(d, y, [noise(4, 6)])[1]
    twin.save(tmp_path / "copy.onnx")
    nnkit.compare(twin, nnkit.load(tmp_path / "copy.onnx"), inputs=noise(4, 6)).assert_ok()


def test_logits_that_share_a_scale_with_coordinates_are_lost(twins):
    d, inputs = OnnxSketch(), list(noise(10, 1, 20, 8))
    y = d.Mul(d.MatMul(d.input(1, 20, 8), d.noise(8, 6)), [300.0] * 4 + [1, 1], name="y")
    assert nnkit.compare(*twins(d, y, inputs), inputs=inputs).result == "different"


def test_a_twin_that_changes_many_tokens_is_not_equal():
    def head(quant):
        file, weights = TFLiteFile(), 1 + 0.05 * noise(50, 16)
        stored = file.constant(np.round(weights / 0.04), "int8", quant=(0.04, 0))
        weights = file.op("DEQUANTIZE", [stored], file.tensor((50, 16))) if quant else weights
        x, y = file.input((1, 400, 16), name="x"), file.tensor((1, 400, 50), name="y")
        file.op("FULLY_CONNECTED", [x, weights], y, "FullyConnectedOptions", keepNumDims=True)
        return load_bytes(file.to_bytes(y))

    report = nnkit.compare(head(False), head(True), inputs=noise(1, 400, 16))
    assert report.outputs["error"][0] < report.outputs["allowed"][0]
    assert (report.result, "the answer changes" in report.verdict) == ("inconclusive", True)


@pytest.mark.parametrize(("dtype", "limit"), [("int8", 0.2), ("int16", 0.02)])
def test_16_bits_may_drift_less(dtype, limit):
    file, quant = TFLiteFile(), (0.1, 0)
    x = file.input((1, 4, 4), dtype, "x", quant)
    model = load_bytes(
        file.to_bytes(file.op("RELU", [x], file.tensor((1, 4, 4), dtype, "y", quant)))
    )
    assert nnkit.compare(model, model).outputs["allowed"].tolist() == [limit]


@pytest.mark.parametrize(("best", "result"), [(60, "equal"), (50, "inconclusive")])
def test_drift_that_changes_the_answer_is_inconclusive(best, result):
    file, quant = TFLiteFile(), (0.1, 0)
    x = file.input((1, 4), "int8", "x", quant)
    scores = load_bytes(
        file.to_bytes(file.op("RELU", [x], file.tensor((1, 4), "int8", "y", quant)))
    )
    dump = {"x": np.int8([[best, 50, 9, 0]]), "y": np.int8([[best, 51, 9, 0]])}
    report = nnkit.compare(scores, dump)
    assert (report.result, report.culprits) == (result, [])
