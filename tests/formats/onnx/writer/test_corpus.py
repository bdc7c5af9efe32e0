"""Published models and recorded edge cases of every format, saved as ONNX."""

from collections import Counter

import onnx
import pytest

import nnkit
from nnkit import passes
from tests.support.corpus import EDGE_CASES, ENTRIES, each, inputs_for, recorded
from tests.support.exports import assert_exports_give, optimized, steps_from_litert
from tests.support.oracles import LiteRT, assert_all_close, assert_close, exported, run_onnxruntime
from tests.support.single_ops import DEFAULT
from tests.support.tflite_files import noise


def op_counts(proto):
    return Counter(node.op_type for node in proto.graph.node if node.op_type != "Constant")


@each(EDGE_CASES)
def test_edge_cases(corpus, name):
    assert_exports_give(nnkit.load(corpus / name), *recorded(corpus / name))


@each(name for name in ENTRIES if name.startswith("onnx/"))
def test_an_onnx_model_survives_a_round_trip(corpus, name):
    source, inputs = onnx.load(corpus / name), inputs_for(name)
    proto = exported(nnkit.load(corpus / name))
    outputs = run_onnxruntime(proto, inputs)
    for output, expected in run_onnxruntime(source, inputs).items():
        assert_close(outputs.pop(output), expected, output)
    assert not outputs
    assert [entry.name for entry in optimized(proto).get_inputs()] == list(inputs)
    if not {"OneHot", "QLinearAdd"} & op_counts(source).keys():  # these are read as several ops
        assert op_counts(proto).total() == op_counts(source).total()


@pytest.mark.parametrize(
    "name",
    [
        "dynamic_shapes",
        "face_detection_front",
        "kws_ref_model_float32",
        "multi_subgraphs_while",
        "sdpa_composite",
        "trained_lstm",
    ],
)
def test_a_tflite_model_crosses(corpus, name):
    path, inputs = corpus / f"tflite/{name}.tflite", inputs_for(f"tflite/{name}.tflite")
    outputs = run_onnxruntime(exported(nnkit.load(path), expose_state=True), inputs)
    for output, expected in LiteRT(path.read_bytes(), inputs).outputs.items():
        assert_close(outputs[output], expected, output)


@pytest.mark.parametrize("name", ["mobilenet_v1_0.25_128_quant", "pretrainedResnet_quant"])
def test_each_quantized_layer_is_within_a_step(corpus, name):
    path, inputs = corpus / f"tflite/{name}.tflite", inputs_for(f"tflite/{name}.tflite")
    proto = exported(nnkit.load(path))
    assert max(steps_from_litert(proto, inputs, LiteRT(path.read_bytes(), inputs)).values()) <= 1


@each(n for n, e in ENTRIES.items() if n.startswith("caffe/") and e["oracle"] == "recorded")
def test_a_caffe_model_crosses(corpus, name):
    inputs, expected = recorded(corpus / name)
    model = nnkit.load(corpus / name, shapes={key: x.shape for key, x in inputs.items()})
    assert_exports_give(model, inputs, {y.name: expected[y.name] for y in model.outputs}, [None])


def test_a_detection_layer_finds_litert_s_boxes(corpus):
    """Quantized layers round otherwise in onnxruntime, so both get the same scores."""
    path = corpus / (name := "tflite/ssd_mobilenet_v1_quant.tflite")
    model, litert = nnkit.load(path), LiteRT(path.read_bytes(), inputs_for(name))
    assert run_onnxruntime(exported(model), inputs_for(name)).keys() == litert.outputs.keys()
    [last] = [node for node in model.graph.nodes if node.op == "DetectionPostProcess"]
    with pytest.warns(UserWarning, match="TFLITE_METADATA"):
        head = model.apply(passes.cut(inputs=last.inputs[:2]))
    feed = {x.name: litert[x.name] for x in head.inputs}
    assert_all_close(run_onnxruntime(exported(head), feed), litert.outputs)


FULL_SIZE = ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "inception_v3"]


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_full_size_model_has_no_transpose_but_at_an_nhwc_input(keras_models, name):
    model = nnkit.load(keras_models / f"{name}.tflite")
    [x], nodes = model.inputs, exported(model).graph.node
    assert [node.input[0] for node in nodes if node.op_type == "Transpose"] == [x.name]
    proto, image = exported(model.apply(passes.to_nchw(io=True))), noise(1, *x.shape[1:])
    assert "Transpose" not in op_counts(proto)
    litert = LiteRT(model.module.path.read_bytes(), {x.name: image}, DEFAULT)
    assert_all_close(run_onnxruntime(proto, {x.name: image.transpose(0, 3, 1, 2)}), litert.outputs)


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_full_size_model_keeps_its_op_count(keras_models, name):
    path = keras_models / f"{name}.onnx"
    source, proto = onnx.load(path), exported(nnkit.load(path))
    assert op_counts(proto).total() == op_counts(source).total()
    inputs = {(given := optimized(source).get_inputs()[0]).name: noise(1, *given.shape[1:])}
    assert_close(*(optimized(each).run(None, inputs)[0] for each in (proto, source)))
