"""Damaged files give a result or a refusal: a slice of `benchmarks/bad_input.py`, and its finds."""

import io
import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkit
from nnkit import edits
from nnkit.data.array_files import read_arrays
from tests.support.caffe_files import declared, layer, load_caffe
from tests.support.exports import parsed
from tests.support.fuzzing import stored
from tests.support.fuzzing.kinds import SHARES
from tests.support.fuzzing.trials import Trial
from tests.support.onnx_models import load
from tests.support.operator_files import options_table
from tests.support.oracles import assert_close, exported, run_onnxruntime
from tests.support.saved import run_saved
from tests.support.tflite_exports import written
from tests.support.tflite_files import TFLiteFile, load_bytes, noise

CASES = int(os.environ.get("NNKIT_EXAMPLES", 60))


@pytest.mark.parametrize("kind", SHARES)
def test_damage_ends_in_a_refusal_at_worst(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(nnkit.limits, "tensor_bytes", 16 << 20)
    monkeypatch.setattr(nnkit.limits, "loop_rounds", 1000)
    passed = Counter()
    for seed in range(CASES):
        kind(trial := Trial(seed, tmp_path))
        for stage, error in trial.faults:
            raise AssertionError(f"seed {seed} fails in the stage {stage}") from error
        passed.update(trial.passed)
    assert passed["load"]


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_any_byte_of_an_array_files_headers(tmp_path, save):
    save(file := io.BytesIO(), np.zeros(1))
    data, refused = file.getvalue(), 0
    for at in range(len(data)):
        for byte in (1, 12, ord("("), 255):
            (path := tmp_path / "x.npz").write_bytes(data[:at] + bytes([byte]) + data[at + 1 :])
            try:
                read_arrays(path)
            except nnkit.FileError:
                refused += 1
    assert refused > len(data)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_of_seconds_of_sound_is_saved(mode):
    """Its weights as a matrix would take 140 GB."""
    proto = parsed(
        f'(float[1, 1, 1, 131072] x) => (float[] y) {{ y = Resize <mode = "{mode}"> (x, , by) }}',
        by=np.float32([1, 1, 1, 2]),
    )
    feeds = {"x": noise(1, 1, 1, 131072)}
    assert_close(*run_saved(load(proto), feeds, ".tflite"), run_onnxruntime(proto, feeds)["y"])


def test_a_number_that_tflite_cannot_store():
    pool = layer("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 4294967295 pad: 1 }")
    with pytest.raises(nnkit.UnsupportedError, match="does not fit into int32"):
        written(load_caffe(declared(data=(1, 4, 5, 5)) + pool))


def test_pads_that_are_too_few_whatever_their_values():
    with pytest.raises(nnkit.FileError, match="2 axes have 2 pads"):
        load(parsed("(float[2, 3] x, int64[2] pads) => (float[] y) { y = Pad (x, pads) }"))


def test_an_opaque_layer_of_no_dtype_is_not_saved():
    proto = parsed(
        """(int32 n, float f) => (float[] y) {
            y = MelWeightMatrix <output_datatype = 0> (n, n, n, f, f) }"""
    )
    with pytest.raises(nnkit.UnsupportedError, match="checker"):
        exported(load(proto))


def test_more_samples_than_an_array_can_hold():
    b = nnkit.Builder()
    x, boxes = b.input("x", (1, 1, 4, 4)), np.float32([[0, 0, 2, 2]])
    with pytest.raises(nnkit.UnsupportedError, match="out of memory"):
        b.build(b.op("RoiAlign", x, boxes, [0], sampling_ratio=2**63 - 1)).run(noise(1, 1, 4, 4))


def test_an_empty_tensor_that_no_array_can_stand_for():
    with pytest.raises(nnkit.UnsupportedError):
        written(load(parsed(f"(float[2, 0, {2**62}] x) => (float[] y) {{ y = ReduceMax (x) }}")))


def test_a_stride_beyond_any_address():
    b, x, w = nnkit.Builder(), noise(1, 1, 4, 4), noise(1, 1, 2, 2)
    model = b.build(b.op("Conv", b.input("x", x.shape), w, strides=(2**63 - 1,) * 2, name="y"))
    assert_close(model.run(x)["y"], (x[..., :2, :2] * w).sum(keepdims=True))


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_each_tflite_operator_with_any_number_of_operands(count):
    loaded = []
    for name in filter(str.isupper, vars(schema.BuiltinOperator)):
        file = TFLiteFile()
        y = file.op(name, [file.input((2, 2))] * count, file.tensor(), options_table(name))
        with suppress(nnkit.NNKitError):
            loaded.append(load_bytes(file.to_bytes(y)))
    assert loaded


def test_an_argument_that_is_no_name():
    with pytest.raises(nnkit.InputError, match="list of names, not 7"):
        stored.classifier().apply(nnkit.passes.cut(outputs=7))
    with pytest.raises(nnkit.InputError, match=r"one name as layer, not \['relu'\]"):
        edits.bypass(["relu"])


def test_kept_state_that_is_nested_too_deeply():
    with pytest.raises(nnkit.InputError, match="damaged"):
        stored.classifier().view()._answer_host({"want": "restore", "state": "[" * 100_000})


def test_options_of_another_kind():
    with pytest.raises(nnkit.InputError, match="io must be"):
        stored.classifier().apply(nnkit.passes.to_nchw(io=0.5))
    with pytest.raises(nnkit.InputError):
        stored.classifier().apply(edits.bypass(("relu",)))


def test_a_norms_vectors_must_agree_also_for_unknown_channels():
    b, two, three = nnkit.Builder(), np.ones(2, "f4"), np.ones(3, "f4")
    with pytest.raises(nnkit.GraphError, match="there are 2 channels"):
        b.op("BatchNormalization", b.input("x", (1, "c", 4)), two, two, three, three)


def test_a_bias_of_zeros_that_no_memory_holds():
    graph = f"(float[1, 2] x, float[2, {2**31 - 1}] w) => (float[] y) {{ y = Gemm (x, w) }}"
    assert len(written(load(parsed(graph)))) < 10_000
    graph = f"(float[1, 2] x, float[2, {2**40}] w) => (float[] y) {{ y = Gemm (x, w) }}"
    with pytest.raises(nnkit.UnsupportedError):
        written(load(parsed(graph)))


@pytest.mark.parametrize("size", [2**31, 2**32 + 3, 2**40])
def test_a_size_that_a_tflite_shape_cannot_hold(size):
    graph = f"(float[2, {size}] x) => (float[] y) {{ y = Relu (x) }}"
    with pytest.raises(nnkit.UnsupportedError, match=f"{size}.* does not fit into int32"):
        written(load(parsed(graph)))


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (f"LRN <size = {2**63 - 1}> (x)", "unrolled_nodes"),
        (f"MaxPool <kernel_shape = [1, {2**30}], dilations = [1, 2]> (x)", "unrolled_nodes"),
        (
            f"MaxPool <kernel_shape = [3, 3], strides = [{2**62}, 2], pads = [1, 0, 1, 0]> (x)",
            "its padding depends on sizes",
        ),
    ],
)
def test_a_huge_window_over_free_sizes_is_refused_at_once(op, cause):
    with pytest.raises(nnkit.UnsupportedError, match=cause):
        written(load(parsed(f"(float[n, c, h, w] x) => (float[] y) {{ y = {op} }}")))


def test_a_convolution_that_is_quantized_to_64_bits():
    file, ones = TFLiteFile(), np.ones((1, 1, 1, 1), np.int8)
    operands = [file.input(ones.shape, "int8", quant=(0.5, 0)), file.constant(ones, quant=(2, 0))]
    y = file.tensor((), "int64", quant=(0.25, 120))
    file.op("CONV_2D", operands, y, "Conv2DOptions", stride_w=1, stride_h=1)
    [result] = load_bytes(file.to_bytes(y)).run(3 * ones).values()
    assert result.item() == 120 + 3 / 0.25
