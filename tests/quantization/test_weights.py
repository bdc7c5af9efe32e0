"""Weights-only quantization, judged by the saved files in LiteRT and onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.ir import Quantization
from nnkit.quantization.weights import PRECISIONS, quantized_weights
from tests.support.saved import SAMPLES


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def quantized(model, precision):
    return model.apply(lambda graph: quantized_weights(graph, lambda node: precision))


def integers(model):
    return [x for x in model.graph.values if x.quant]


def only(results):
    [y] = results.values()
    return y


def error(found, wanted):
    assert found.shape == wanted.shape
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def run_file(path, x):
    """With the runtime's default options."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return session.run(None, {session.get_inputs()[0].name: x})[0]
    interpreter = Interpreter(str(path))
    [given], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], x.astype(given["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor(result["index"])


def layer(op, shape, *constants, **attrs):
    b = nnkit.Builder()
    return b.build(b.op(op, b.input("x", shape), *constants, **attrs)), normal(*shape, seed=1)


def lookup(table, shape=(2, 3), declared=None, **attrs):
    b = nnkit.Builder()
    rows = b.op("Gather", table, b.input("x", declared or shape, "int64"), **attrs)
    return b.build(b.op("Neg", rows)), np.random.default_rng(1).integers(-64, 64, shape)


def weights_first():
    b = nnkit.Builder()
    return b.build(b.op("MatMul", normal(96, 64), b.input("x", (64, 3)))), normal(64, 3, seed=1)


def tied():
    b = nnkit.Builder()
    table = b.constant(normal(256, 64), name="table")
    rows = b.op("Gather", table, b.input("x", (5,), "int64"))
    return b.build(b.op("Gemm", rows, table, transB=True)), np.arange(5)


IMAGE, MATRIX = (2, 32, 5, 5), normal(128, 96)
CASES = {
    "matmul": layer("MatMul", (2, 3, 128), MATRIX),
    "ragged_matmul": layer("MatMul", (3, 100), normal(100, 64)),
    "vector": layer("MatMul", (128,), MATRIX),
    "stack": layer("MatMul", (2, 3, 64), normal(2, 64, 48)),
    "one_unit": layer("MatMul", (3, 8192), normal(8192, 1)),
    "weights_first": weights_first(),
    "gemm": layer("Gemm", (3, 96), MATRIX, normal(128), transB=True),
    "gemm_transposed": layer("Gemm", (128, 3), MATRIX, normal(1, 96), transA=True),
    "gemm_matrix_bias": layer("Gemm", (3, 128), MATRIX, normal(3, 96)),
    "gemm_scaled": layer("Gemm", (3, 128), MATRIX, normal(96), alpha=0.5, beta=2.0),
    "conv": layer("Conv", IMAGE, normal(24, 32, 3, 3), normal(24), pads=(1, 1, 1, 1)),
    "pointwise": layer("Conv", IMAGE, normal(256, 32, 1, 1), normal(256)),
    "strided_pointwise": layer("Conv", IMAGE, normal(256, 32, 1, 1), strides=(2, 2)),
    "padded_pointwise": layer("Conv", IMAGE, normal(256, 32, 1, 1), pads=(1, 0, 1, 0)),
    "conv_1d": layer("Conv", (2, 32, 9), normal(64, 32, 3)),
    "conv_3d": layer("Conv", (1, 16, 3, 3, 3), normal(48, 16, 2, 2, 2)),
    "grouped": layer("Conv", IMAGE, normal(48, 16, 3, 3), group=2),
    "depthwise": layer("Conv", (1, 128, 8, 8), normal(128, 1, 7, 7), group=128),
    "equal_scales": layer("Conv", IMAGE, np.sign(normal(24, 32, 3, 3))),
    "transposed": layer("ConvTranspose", IMAGE, normal(32, 24, 3, 3), strides=(2, 2)),
    "grouped_transposed": layer("ConvTranspose", IMAGE, normal(32, 24, 3, 3), group=2),
    "table": lookup(MATRIX),
    "one_row": lookup(MATRIX, ()),
    "free_table": lookup(MATRIX, declared=("batch", "length")),
    "columns": lookup(MATRIX, axis=1),
    "tied": tied(),
}


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
def test_files_are_small_and_give_nnkit_s_results(case, precision, suffix, tmp_path):
    model, x = CASES[case]
    small = quantized(model, precision)
    [weights], y = integers(small), only(small.run(x))
    assert error(y, only(model.run(x))) < (0.15 if weights.quant.bits else 0.02)
    small.save(path := tmp_path / f"small{suffix}", provenance=False)
    assert error(run_file(path, x), y) < 1e-5
    assert error(only(nnkit.load(path).run(x)), y) < 1e-5
    assert path.stat().st_size < 2.3 * weights.data.size


@pytest.mark.parametrize(
    ("precision", "suffix", "bits"),
    [
        ("int8_weights", ".tflite", 8.5),
        ("int8_weights", ".onnx", 8.3),
        ("dynamic", ".tflite", 8.5),
        ("dynamic", ".onnx", 8.5),
        ("int4_weights", ".tflite", 4.6),
        ("int4_weights", ".onnx", 5.4),
    ],
)
def test_shared_weights_are_stored_once(precision, suffix, bits, tmp_path):
    b = nnkit.Builder()
    weights, x = b.constant(normal(1024, 1024), name="weights"), b.input("x", (1, 1024))
    small = quantized(b.build(b.op("MatMul", b.op("MatMul", x, weights), weights)), precision)
    assert [x.name for x in integers(small)] == ["weights"]
    small.save(path := tmp_path / f"small{suffix}")
    assert 8 * path.stat().st_size / 1024**2 < bits


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_table_is_never_dequantized_whole(precision, tmp_path, monkeypatch):
    model, x = lookup(normal(512, 64))
    small, sizes, dequantize = quantized(model, precision), [], Quantization.dequantize
    monkeypatch.setattr(
        Quantization, "dequantize", lambda self, x: sizes.append(x.size) or dequantize(self, x)
    )
    small.run(x)
    assert sizes == [x.size * 64]
    for suffix in (".tflite", ".onnx"):
        small.save(path := tmp_path / f"small{suffix}")
        graph = nnkit.load(path).graph
        assert max(y.type.size for n in graph.nodes for y in graph.outputs_of(n)) == x.size * 64


def test_onnx_holds_int4(tmp_path):
    quantized(CASES["matmul"][0], "int4_weights").save(tmp_path / "small.onnx")
    stored = onnx.load(tmp_path / "small.onnx").graph.initializer
    assert [len(x.raw_data) for x in stored if x.data_type == x.INT4] == [MATRIX.size // 2]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["digits_mobilenet.tflite", "digits_vit.onnx"])
def test_sample_models_keep_their_answers_and_names(name, precision, tmp_path, recwarn):
    model, digits = nnkit.load(SAMPLES / name), np.load(SAMPLES / "digits.npz")
    shape = (1, *model.inputs[0].shape[1:])
    small, images = quantized(model, precision), digits["images"].reshape(-1, *shape)
    assert integers(small)
    assert small.run(images[0], keep="all").keys() == model.run(images[0], keep="all").keys()
    small.save(path := tmp_path / "small.tflite", target="litert:xnnpack")
    assert nnkit.load(path).check("litert:xnnpack").empty
    for image in images[::4]:
        assert run_file(path, image).argmax() == only(model.run(image)).argmax()


@pytest.mark.parametrize("target", ["litert:xnnpack", "litert:gpu", "litert:micro"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", ["table", "tied", "pointwise"])
def test_every_target_takes_them(case, precision, target, tmp_path, recwarn):
    model, x = CASES[case]
    small = quantized(model, precision)
    small.save(path := tmp_path / "small.tflite", target=target)
    # Micro has no dynamic range, so its inputs are not rounded.
    assert error(run_file(path, x), only(small.run(x))) < (0.01 if "micro" in target else 1e-5)


def test_an_int4_table_stays_packed_for_the_gpu(tmp_path, recwarn):
    model, x = lookup(normal(256, 1024))
    small = quantized(model, "int4_weights")
    small.save(path := tmp_path / "small.tflite", target="litert:gpu")
    assert 8 * path.stat().st_size / (256 * 1024) < 5.5
    assert error(only(nnkit.load(path).run(np.int32(x))), only(small.run(x))) == 0


@pytest.mark.parametrize(
    "weights",
    [normal(16, 16), normal(4, 512), MATRIX * np.nan, np.where(MATRIX > 2, -3e38, MATRIX)],
    ids=["tiny", "shallow", "nan", "mask"],
)
def test_weights_that_gain_nothing_or_have_no_grid_stay_float(weights):
    model, _ = layer("MatMul", (1, len(weights)), weights)
    assert not integers(quantized(model, "int8_weights"))


def test_each_layer_has_its_own_precision():
    b = nnkit.Builder()
    x = b.input("x", (1, 64))
    for seed in range(3):
        x = b.op("MatMul", x, normal(64, 64, seed=seed))
    graph = b.build(x).graph
    chosen = dict(zip(graph.nodes, ["int4_weights", None, "dynamic"], strict=True))
    small = quantized_weights(
        graph, lambda node: next(v for k, v in chosen.items() if k.id == node.id)
    )
    weights = [small.inputs_of(node)[1] for node in small.nodes]
    assert [x.quant and x.quant.limits for x in weights] == [(-8, 7), None, (-128, 127)]
    with pytest.raises(nnkit.InputError, match="int3"):
        quantized_weights(graph, lambda node: "int3")


@given(st.integers(-40, 40), st.integers(0, 99), st.sampled_from(PRECISIONS))
def test_weights_of_any_size_run_on_xnnpack(tmp_path_factory, power, seed, precision):
    weights = normal(64, 32, seed=seed) * np.float32(2.0**power)
    weights[:, seed % 32] = weights[:32, 0] = 0
    model, x = layer("MatMul", (2, 64), weights)
    small = quantized(model, precision)
    [stored] = integers(small)
    assert np.abs(stored.data.astype(int)).max() <= 127
    assert error(stored.quant.dequantize(stored.data), weights) < 0.11
    small.save(path := tmp_path_factory.mktemp("any") / "small.tflite")
    assert error(run_file(path, x), only(small.run(x))) < 1e-5


def test_int4_scales_beat_those_that_cover_each_block():
    [stored] = integers(quantized(lookup(MATRIX)[0], "int4_weights"))
    blocks = MATRIX.reshape(-1, 32)
    scale = np.abs(blocks).max(1, keepdims=True) / 7
    plain = error(np.rint(blocks / scale) * scale, blocks)
    assert error(stored.quant.dequantize(stored.data), MATRIX) < 0.93 * plain
