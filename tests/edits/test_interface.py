"""Edits of inputs and outputs, judged by onnxruntime and LiteRT."""

import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import edits, passes
from nnkit.data.feeds import seeded_feeds
from tests.support.exports import parsed
from tests.support.oracles import assert_close
from tests.support.saved import SAMPLES, SUFFIXES, run_file, run_saved

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
INT8 = SAMPLES / "digits_mobilenet_int8.tflite"
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def convolution(is_last, pad, first="Conv"):
    b = nnkit.Builder()
    x = b.input("x", (1, 3, 3, 3))  # its sizes do not tell its layout
    x = x if first == "Conv" else b.op(first, x)
    weights = np.random.default_rng(1).standard_normal((2, 3, 3, 3)).astype(np.float32)
    return b.build(b.op("Conv", x, weights, pads=[pad] * 4, channels_last=is_last, name="y"))


@given(
    st.booleans(), st.integers(0, 1), st.sampled_from(["Conv", "Tanh"]), st.booleans(),
    st.sampled_from([None, "nhwc", "nchw"]), st.booleans(), st.sampled_from(SUFFIXES),
)  # fmt: skip
def test_preprocessing_is_right_at_the_borders(is_last, pad, first, bgr, layout, folds, suffix):
    model, pixels = convolution(is_last, pad, first), rng.integers(0, 256, (1, 3, 3, 3), np.uint8)
    x = ((pixels[..., :: -1 if bgr else 1] / 255 - MEAN) / STD).astype(np.float32)
    [expected] = run_saved(model, {"x": x if is_last else x.transpose(0, 3, 1, 2)})
    edit = edits.add_preprocessing(mean=MEAN, std=STD, bgr=bgr, layout=layout)
    edited = model.apply(edit, *[passes.simplify] * folds)
    takes_last = layout == "nhwc" if layout else is_last
    [y] = run_saved(edited, {"x": pixels if takes_last else pixels.transpose(0, 3, 1, 2)}, suffix)
    assert_close(y, expected)


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"mean": 127.5, "std": 127.5}, lambda x: x / 127.5 - 1),
        ({"range": (-1, 1)}, lambda x: x / 127.5 - 1),
        ({"mean": (104, 117, 123)}, lambda x: x - (104, 117, 123)),
        ({"range": (0, 255), "dtype": "float32"}, lambda x: x),
    ],
)
def test_the_usual_ways_to_state_a_normalization(options, function):
    edited = (model := convolution(True, 1)).apply(edits.add_preprocessing(**options))
    pixels = rng.integers(0, 256, (1, 3, 3, 3))
    [expected] = run_saved(model, {"x": function(pixels).astype(np.float32)})
    assert_close(run_saved(edited, {"x": pixels.astype(edited.inputs[0].dtype)})[0], expected)


@pytest.mark.parametrize("is_own_range", [True, False])
def test_preprocessing_a_quantized_model(is_own_range):
    [x] = (model := nnkit.load(INT8)).inputs
    black, white = x.quant.real_range if is_own_range else (0.1, 0.7)
    pixels = rng.integers(0, 256, x.type.one_batch.shape, np.uint8)
    edited = model.apply(edits.add_preprocessing(range=(black, white)))
    stored = np.rint((black + pixels / 255 * (white - black)) / x.quant.scale + x.quant.zero_point)
    probe = edited.apply(passes.cut(outputs=[f"{x.name}/inner"]))
    assert np.abs(run_saved(probe, {x.name: pixels}, ".tflite")[0] - stored).max() <= (
        not is_own_range
    )
    assert any(v.dtype.kind == "f" and v.data is None for v in edited.graph.values) != is_own_range
    if is_own_range:
        assert_close(
            run_saved(edited, {x.name: pixels}, ".tflite")[0],
            run_file(INT8, {x.name: stored.astype(np.int8)})[0],
        )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_dtypes_of_a_quantized_model(suffix):
    model = nnkit.load(INT8)
    [x], [y], feeds = model.inputs, model.outputs, seeded_feeds(model.graph, 0)
    [stored] = run_saved(model, feeds, suffix)
    unsigned = model.apply(edits.set_dtype(x.name, "uint8"), edits.set_dtype(y.name, "uint8"))
    [actual] = run_saved(unsigned, {x.name: feeds[x.name].view(np.uint8) ^ 128}, suffix)
    assert_close(actual, stored.view(np.uint8) ^ 128)
    real = model.apply(edits.set_dtype(x.name, "float32"), edits.set_dtype(y.name, "float32"))
    [actual] = run_saved(real, {x.name: x.quant.dequantize(feeds[x.name])}, suffix)
    assert_close(actual, y.quant.dequantize(stored))
    back = real.apply(edits.set_dtype(x.name, "int8"), edits.set_dtype(y.name, "int8"))
    assert [node.op for node in back.graph.nodes] == [node.op for node in model.graph.nodes]
    assert_close(run_saved(back, feeds, suffix)[0], stored)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_plain_dtypes(suffix):
    b, table = nnkit.Builder(), floats(9, 5)
    rows = b.op("Gather", table, b.input("ids", (4,), "int64"), name="rows")
    model = b.build(rows, b.op("ArgMax", rows, axis=1, keepdims=False, name="best"))
    edited = model.apply(
        edits.set_dtype("ids", "int32"),
        edits.set_dtype("rows", "int8", scale=0.05, zero_point=3),
        edits.set_dtype("best", "uint8"),
    )
    stored, best = run_saved(edited, {"ids": np.arange(4, dtype=np.int32)}, suffix)
    assert_close(stored, (np.rint(table[:4] / 0.05) + 3).astype(np.int8))
    assert_close(best, table[:4].argmax(1).astype(np.uint8))


def masked():
    b = nnkit.Builder()
    return b.build(b.op("Mul", b.input("x", (1, "n")), b.input("mask", (1, "n")), name="y"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_freezing_to_a_number_keeps_free_dims_and_an_array_fixes_them(suffix, tmp_path):
    x, mask = floats(1, 5), floats(1, 5)
    frozen = masked().apply(edits.freeze_input("mask", 2))
    assert [value.shape for value in frozen.inputs] == [(1, "n")]
    assert_close(run_saved(frozen, {"x": x}, suffix)[0], 2 * x)
    np.save(path := tmp_path / "mask.npy", mask)
    frozen = masked().apply(edits.freeze_input("mask", path))
    assert [value.shape for value in frozen.inputs] == [(1, 5)]
    assert_close(run_saved(frozen, {"x": x}, suffix)[0], mask * x)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_random_layer_becomes_an_input(suffix, tmp_path):
    graph = "(float[1, 4] x) => (float[1, 4] y) { noise = RandomNormalLike (x) y = Add (x, noise) }"
    onnx.save(parsed(graph), path := tmp_path / "random.onnx")
    edited = nnkit.load(path).apply(edits.add_input("noise"))
    feeds = {"x": floats(1, 4), "noise": floats(1, 4)}
    assert [value.name for value in edited.inputs] == list(feeds)
    assert_close(run_saved(edited, feeds, suffix)[0], feeds["x"] + feeds["noise"])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", ["digits_vit.onnx", INT8.name])
def test_appending_top_k(name, suffix):
    model = nnkit.load(SAMPLES / name)
    edit = edits.append(model.outputs[0].name, "TopK", 3, names=["best", "classes"], keep=True)
    scores, best, classes = run_saved(model.apply(edit), seeded_feeds(model.graph, 0), suffix)
    assert_close(best, np.sort(scores)[:, :-4:-1])
    assert_close(np.take_along_axis(scores, classes, 1), best)


def test_appended_results_take_the_place_of_the_output():
    edited = masked().apply(edits.append("y", "Neg", names="z"), edits.append("z", "TopK", 1))
    assert [value.name for value in edited.outputs] == ["z/values", "z/indices"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_chained_to_itself(suffix):
    edited = masked().apply(edits.chain(masked(), connect={"y": "x"}))
    feeds = {"x": floats(1, 5), "mask": floats(1, 5), "second/mask": floats(1, 5)}
    assert [(v.name, v.shape) for v in edited.inputs] == [(name, (1, "n")) for name in feeds]
    assert [value.name for value in edited.outputs] == ["y"]
    assert_close(run_saved(edited, feeds, suffix)[0], np.prod([*feeds.values()], 0))


@pytest.mark.parametrize("name", ["digits_inception.onnx", "digits_mobilenet.tflite", INT8.name])
def test_the_halves_of_a_model_chain_to_the_whole(name, tmp_path):
    model = nnkit.load(path := SAMPLES / name)
    middle = next(node for node in model.graph.nodes if node.op == "Conv").layer_name
    model.apply(passes.cut(inputs=[middle])).save(second := tmp_path / name)
    whole = model.apply(passes.cut(outputs=[middle]), edits.chain(second))
    feeds = seeded_feeds(model.graph, 0)
    assert_close(run_saved(whole, feeds, path.suffix)[0], run_file(path, feeds)[0])
    assert nnkit.compare(model, whole)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (edits.add_preprocessing(), "does not say how"),
        (edits.add_preprocessing(mean=0, std=1), r"add range=\(0, 1\)"),
        (edits.add_preprocessing(mean=120, std=0.017), r"add range=\(0, 1\)"),
        (edits.add_preprocessing(mean=(0.5, 0.5)), "3 channels"),
        (edits.add_preprocessing(std=0, range=(0, 1)), "positive std"),
        (edits.add_preprocessing(range=(0, 1), dtype="int8"), "uint8 or float32"),
        (edits.set_dtype("y", "uint8"), "give scale="),
        (edits.set_dtype("y", "text"), "no dtype"),
        (edits.set_dtype("x", "int8", scale=0), "positive"),
        (edits.freeze_input("x", [1, 2]), r"cannot be \[2\]"),
        (edits.add_input("y"), "already"),
        (edits.append("y", "TopK", 1, names=["one"]), "2 outputs"),
        (edits.chain(masked()), "connect="),
        (edits.chain(convolution(True, 1)), "change a layout"),
    ],
    ids=repr,
)
def test_refusals_say_what_to_do(edit, message):
    with pytest.raises(nnkit.InputError, match=message):
        convolution(True, 1).apply(edit)


def test_preprocessing_cannot_be_added_twice():
    edit = edits.add_preprocessing(range=(0, 1))
    with pytest.raises(nnkit.InputError, match="takes no normalized image"):
        convolution(True, 1).apply(edit, edit)


def test_an_edit_can_be_pickled_and_called_on_a_graph():
    edit = pickle.loads(pickle.dumps(edits.set_dtype("y", "float16")))
    assert edit(masked().graph).value("y").dtype == np.float16


@pytest.mark.parametrize("target", ["litert:xnnpack", "litert:gpu", "litert:micro"])
@pytest.mark.parametrize("name", ["digits_mobilenet.tflite", INT8.name])
def test_each_target_takes_pixels(name, target, tmp_path):
    [x] = (model := nnkit.load(SAMPLES / name).apply(passes.fix_input_shapes)).inputs
    edited = model.apply(edits.add_preprocessing(range=x.quant.real_range if x.quant else (-1, 1)))
    edited.save(path := tmp_path / "model.tflite", target=target)
    feeds = seeded_feeds(edited.graph, 0)
    assert_close(run_file(path, feeds)[0], run_saved(edited, feeds, ".tflite")[0])
