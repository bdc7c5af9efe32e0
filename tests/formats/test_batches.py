"""Another batch than the file's gives each sample its own result, or is refused."""

import numpy as np
import pytest

import nnkit
from nnkit import edits
from nnkit.errors import InputError
from tests.support.caffe_files import declared, layer, load_caffe
from tests.support.exports import parsed
from tests.support.onnx_models import load
from tests.support.oracles import assert_close, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, runs
from tests.support.tflite_files import VALID, TFLiteFile, load_bytes, noise

SHAPE = (1, 2, 4, 4)
BRANCHES = ", ".join(f"{x}_branch = g () => (v) {{ v = Reshape(x, a) }}" for x in ("then", "else"))
TIED = {
    "anchors": ("y = Reshape(x, a)", {"a": [1, -1, 4]}),
    "through rows": ("r = Reshape(x, a) y = Reshape(r, b)", {"a": [-1, 4], "b": [1, -1, 4]}),
    "batch second": (
        "t = Transpose <perm = [1, 0, 2, 3]> (x) y = Reshape(t, a)",
        {"a": [2, 1, -1]},
    ),
    "heads first": ("y = Reshape(x, a)", {"a": [2, -1]}),
    "resized": ("y = Resize(x, , , a)", {"a": [1, 2, 8, 8]}),
    "sliced": ("y = Slice(x, a, b)", {"a": [0, 0], "b": [1, 1]}),
    "indexed": ("y = Gather(x, a)", {"a": 0}),
    "by coordinates": ("y = GatherND(x, a)", {"a": [[0, 1]]}),
    "by elements": ("y = GatherElements <axis = 1> (x, a)", {"a": [[[[1]]]]}),
    "in a branch": (
        f"m = ReduceMax(x) c = Cast <to = 9> (m) y = If(c) <{BRANCHES}>",
        {"a": [1, -1]},
    ),
}
FREE = {
    "copied": ("y = Reshape(x, a)", {"a": [0, -1, 4]}),
    "the rest": ("y = Reshape(x, a)", {"a": [-1, 1, 32]}),
    "rows": ("y = Reshape(x, a)", {"a": [-1, 4]}),
    "one step": ("r = Reshape(x, a) y = Squeeze(r, b)", {"a": [1, -1, 32], "b": [0]}),
    "computed": (
        "s = Shape <end = 1> (x) t = Concat <axis = 0> (s, a) y = Reshape(x, t)",
        {"a": [-1]},
    ),
    "sliced": ("y = Slice(x, a, b)", {"a": [0, 0], "b": [1000, 1]}),
    "indexed": ("y = Gather <axis = 1> (x, a)", {"a": 0}),
}
batches = pytest.mark.parametrize("batch", [3, None])


def source(body, constants):
    return parsed(f"(float{list(SHAPE)} x) => (y) {{ {body} }}", **constants)


@batches
@pytest.mark.parametrize("case", TIED)
def test_a_layer_that_holds_the_batch_is_named(case, batch):
    with pytest.raises(InputError, match=r"layer '[yv]' .* made for a batch of 1"):
        load(source(*TIED[case]), shapes={"x": (batch, *SHAPE[1:])})


@batches
@pytest.mark.parametrize("case", FREE)
def test_other_models_take_any_batch(case, batch):
    proto, x = source(*FREE[case]), noise(3, *SHAPE[1:])
    expected = np.concatenate([run_onnxruntime(proto, {"x": one[None]})["y"] for one in x])
    assert_close(load(proto, shapes={"x": (batch, *SHAPE[1:])}).run(x)["y"], expected)


def test_other_sizes_and_the_last_of_more_steps_are_no_change_of_batch():
    assert load(source(*TIED["anchors"]), shapes={"x": (1, 2, 8, 4)}).outputs[0].shape == (1, 16, 4)
    steps = noise(5, *SHAPE[1:])
    model = load(source("y = Gather(x, a)", {"a": -1}), shapes={"x": steps.shape})
    assert_close(model.run(steps)["y"], steps[-1])


def test_an_edit_of_the_input_is_checked_alike():
    with pytest.raises(InputError, match="made for a batch of 1"):
        load(source(*TIED["through rows"])).apply(edits.set_input_shape("x", (3, *SHAPE[1:])))


@batches
def test_tflite(batch):
    file = TFLiteFile()
    data = file.to_bytes(file.op("RESHAPE", [file.input(SHAPE, name="x"), [1, -1, 4]]))
    with pytest.raises(InputError, match=r"\(RESHAPE\) was made for a batch of 1"):
        load_bytes(data, shapes={"x": (batch, *SHAPE[1:])})


@pytest.mark.parametrize("batch", [1, None])
def test_caffe(batch):
    text = declared(data=(10, 6)) + layer("Reshape", "reshape_param { shape { dim: 10 dim: -1 } }")
    with pytest.raises(InputError, match="made for a batch of 10"):
        load_caffe(text, shapes={"data": (batch, 30)})


def test_a_transposed_convolution_is_saved_for_the_new_batch():
    file, x = TFLiteFile(), noise(2, 3, 3, 1)
    operands = [[1, 4, 4, 1], noise(1, 2, 2, 1), file.input((1, 3, 3, 1), name="x")]
    options = {"padding": VALID, "stride_h": 1, "stride_w": 1}
    y = file.op(
        "TRANSPOSE_CONV", operands, file.tensor(name="y"), "TransposeConvOptions", **options
    )
    data = file.to_bytes(y)
    expected = np.concatenate([y["y"] for y in runs(data, [{"x": one[None]} for one in x])])
    assert_crosses(load_bytes(data, shapes={"x": x.shape}), {"x": x}, {"y": expected})


def test_a_published_detector(corpus):
    with pytest.raises(InputError, match="made for a batch of 1"):
        nnkit.load(
            corpus / "tflite/face_detection_front.tflite", shapes={"input": (2, 128, 128, 3)}
        )
