"""Published models and recorded edge cases of every format, saved as TFLite."""

import onnx
import pytest

import nnkit
from nnkit import passes
from tests.support.corpus import EDGE_CASES, ENTRIES, each, inputs_for, recorded
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import (
    KERNELS,
    assert_crosses,
    assert_same_runs,
    operators,
    runs,
    scales_by_layer,
    steps_off,
    written,
)
from tests.support.tflite_files import noise, unpack


def names(folder, *oracles):
    return [n for n, e in ENTRIES.items() if n.startswith(folder) and e["oracle"] in oracles]


@each(EDGE_CASES + names("caffe/", "recorded"))
def test_what_was_recorded(corpus, name):
    inputs, expected = recorded(corpus / name)
    model = nnkit.load(corpus / name, shapes={name: x.shape for name, x in inputs.items()})
    assert_crosses(model, inputs, {y.name: expected[y.name] for y in model.outputs})


@each(names("tflite/", "litert-ref", "litert-default", None))
def test_a_tflite_model_returns_with_the_same_operators_and_bits(corpus, name):
    model, source = nnkit.load(corpus / name), (corpus / name).read_bytes()
    data, oracle = written(model), ENTRIES[name]["oracle"]
    assert sorted(operators(data)) == sorted(operators(source))
    if oracle:
        assert_same_runs(data, source, [inputs_for(name)] * 2, KERNELS[1])


def test_a_compiled_model_keeps_its_program(corpus):
    path = corpus / "tflite/mobilenet_v1_0.25_128_quant_edgetpu.tflite"
    ours, theirs = (
        unpack(data).subgraphs[0].operators[0].customOptions
        for data in (written(nnkit.load(path)), path.read_bytes())
    )
    assert len(ours) > 100_000 and bytes(ours) == bytes(theirs)


@pytest.mark.parametrize(
    "name",
    ["tf2_mobilenet_v2_1.0_224_ptq", "mobilenet_v1_0.25_128_quant", "micro_speech_quantized"],
)
def test_a_quantized_model_returns_from_onnx_with_its_op_count_and_scales(corpus, name):
    path = corpus / (name := f"tflite/{name}.tflite")
    data, source = written(load(exported(nnkit.load(path)))), path.read_bytes()
    assert len(operators(data)) == len(operators(source))
    assert scales_by_layer(data) == scales_by_layer(source)
    assert_same_runs(data, source, [inputs_for(name)], KERNELS[1])


@pytest.mark.parametrize(
    "name", ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "inception_v3"]
)
def test_a_full_size_model_keeps_its_operators_through_a_change_of_layout(keras_models, name):
    path = keras_models / f"{name}.tflite"
    model, source = nnkit.load(path), path.read_bytes()
    data, [x] = written(model.apply(passes.to_nchw)), model.inputs
    assert sorted(operators(data)) == sorted(operators(source))
    assert_same_runs(data, source, [{x.name: noise(1, *x.shape[1:])}], KERNELS[1])


@each(name for name in names("onnx/", "onnxruntime") if "derived" not in name)
def test_a_float_onnx_model_crosses(corpus, name):
    inputs = inputs_for(name)
    [found] = runs(written(nnkit.load(corpus / name)), [inputs], KERNELS[1])
    assert_all_close(found, run_onnxruntime(onnx.load(corpus / name), inputs))


@pytest.mark.parametrize("style", ["qdq", "qoperator"])
def test_each_layer_of_a_quantized_onnx_model_is_within_a_step(corpus, style):
    path = corpus / (name := f"onnx/derived_cls_{style}.onnx")
    steps = steps_off(written(nnkit.load(path)), onnx.load(path), inputs_for(name))
    assert len(steps) > 60 and max(steps.values()) <= 1, steps


def test_a_caffe_mobilenet_becomes_one_operator_a_convolution(corpus):
    model = nnkit.load(corpus / "caffe/mobilenet_v1_deploy.prototxt", seed=0)
    data, inputs = written(model), {"data": noise(1, 3, 224, 224)}
    assert not {"ADD", "SUB", "MUL", "DIV", "RELU"} & set(operators(data))
    assert_all_close(runs(data, [inputs], KERNELS[1])[0], model.run(inputs))


def test_a_caffe_ssd_is_saved_whole_in_both_formats(corpus):
    model = nnkit.load(corpus / "caffe/hyperlpr_ssd.prototxt")
    inputs = {x.name: noise(*x.shape) * 50 for x in model.inputs}
    expected = model.run(inputs)
    assert_crosses(model, inputs, expected)
    assert_all_close(run_onnxruntime(exported(model), inputs), expected)


def test_dynamic_quantization_that_an_old_opset_spells_out_crosses(corpus):
    path = corpus / (name := "onnx/derived_cifar_dynquant.onnx")
    inputs = inputs_for(name)
    assert_crosses(nnkit.load(path), inputs, run_onnxruntime(onnx.load(path), inputs))
