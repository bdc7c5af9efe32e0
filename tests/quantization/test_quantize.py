"""`quantize` on the sample models, judged by the saved files in outside runtimes."""

import json
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import nnkit
from nnkit.quantization import samples
from tests.support.devices import run_on
from tests.support.saved import SAMPLES, SUFFIXES, run_file

MOBILENET = SAMPLES / "digits_mobilenet.tflite"
FILES = [
    "digits_mobilenet.tflite",
    "digits_inception.tflite",
    "digits_mobilenet.onnx",
    "digits_inception.prototxt",
    "digits_vit.onnx",
]
PRODUCTS = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"]


def laid_out(model, images):
    return images if model.inputs[0].shape[1] == 8 else images.transpose(0, 3, 1, 2).copy()


def results(model, images, path):
    model.save(path)
    return np.concatenate([run_file(path, {model.inputs[0].name: x[None]})[0] for x in images])


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def product_types(path):
    table = nnkit.load(path).summary()
    return Counter(map(str, table["dtype"][table["op"].isin(PRODUCTS)]))


@pytest.fixture(scope="module")
def model():
    return nnkit.load(MOBILENET)


@pytest.fixture(scope="module")
def small(model, digits):
    return nnkit.quantize(model, digits[:100])


@pytest.mark.parametrize("precision", ["int8", "int16", "dynamic", "int8_weights"])
@pytest.mark.parametrize("name", FILES)
def test_the_saved_files_give_the_float_models_results(name, precision, digits, tmp_path):
    model = nnkit.load(SAMPLES / name)
    images = laid_out(model, digits)
    small = nnkit.quantize(model, images[:100], precision=precision)
    assert repr(small.inputs) == repr(model.inputs)
    wanted = results(model, images[100:140], tmp_path / "float.tflite")
    for suffix in SUFFIXES:
        assert 0 < error(results(small, images[100:140], tmp_path / f"q{suffix}"), wanted) < 0.04
    if precision in ("int8", "int16"):
        assert product_types(tmp_path / "q.tflite").keys() == {precision}


@pytest.mark.parametrize("name", ["digits_mobilenet", "digits_inception"])
def test_it_is_nearer_to_float_than_tensorflows_converter(name, digits, tmp_path):
    model, theirs = (nnkit.load(SAMPLES / f"{name}{end}.tflite") for end in ("", "_int8"))
    wanted = results(model, digits[100:], tmp_path / "float.tflite")

    def off(integer):
        steps = integer.inputs[0].quant.quantize(digits[100:])
        found = results(integer, steps, tmp_path / "q.tflite")
        return error(integer.outputs[0].quant.dequantize(found), wanted)

    assert off(nnkit.quantize(model, digits[:100], io=True)) < off(theirs)


@pytest.mark.parametrize("runtime", ["xnnpack", "gpu", "micro"])
@pytest.mark.parametrize("name", ["digits_mobilenet.onnx", "digits_inception.tflite", FILES[-1]])
def test_each_target_takes_it_whole(name, runtime, digits, tmp_path):
    model = nnkit.load(SAMPLES / name)
    images = laid_out(model, digits)
    nnkit.quantize(model, images[:100]).save(
        path := tmp_path / "q.tflite", target=f"litert:{runtime}"
    )
    feeds = {model.inputs[0].name: images[100:101]}
    found = run_on(runtime, path.read_bytes(), feeds.values())
    assert found.is_whole, found.note
    assert error(found.outputs[0], *model.run(feeds).values()) < 0.05
    assert product_types(path).keys() == {"int8"}
    if "vit" not in name:
        assert not nnkit.load(path).summary()["op"].str.startswith("RELU").any()


@pytest.mark.parametrize("name", FILES[:4])
def test_onnxruntime_fuses_every_convolution(name, digits, tmp_path):
    model = nnkit.load(SAMPLES / name)
    nnkit.quantize(model, laid_out(model, digits[:50])).save(path := tmp_path / "q.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    before, after = (Counter(x.op_type for x in onnx.load(y).graph.node) for y in (path, fused))
    assert after["QLinearConv"] == before["Conv"] > 0


def test_the_same_inputs_give_the_same_bytes_however_they_come(model, small, digits, tmp_path):
    small.save(tmp_path / "a.tflite")
    nnkit.quantize(model, (x[None] for x in digits[:100])).save(tmp_path / "b.tflite")
    assert (tmp_path / "a.tflite").read_bytes() == (tmp_path / "b.tflite").read_bytes()


def test_the_report_tells_what_litert_finds_on_the_held_out_inputs(model, digits, tmp_path):
    small = nnkit.quantize(model, digits[:100], held_out=digits[100:])
    wanted = results(model, digits[100:], path := tmp_path / "x.tflite")
    small.save(path)
    found = np.concatenate(
        [run_on("xnnpack", path.read_bytes(), [x[None]]).outputs[0] for x in digits[100:]]
    )
    report = small.report
    assert (report.calibrating_count, report.held_out_count) == (100, 100)
    assert report.error == pytest.approx(error(found, wanted), rel=0.2)
    assert report.agreement == np.mean(found.argmax(1) == wanted.argmax(1))
    assert report.weight_bytes < report.float_bytes / 2


def test_a_ruined_model_comes_with_a_warning(model, digits):
    with pytest.warns(UserWarning, match="ruined"):
        small = nnkit.quantize(model, digits[:50] / 100, held_out=digits[100:])
    assert small.report.is_ruined


def test_it_pickles_with_its_report(small, digits):
    copy = pickle.loads(pickle.dumps(small))
    assert copy.report == small.report
    np.testing.assert_equal(dict(copy.run(digits[:1])), dict(small.run(digits[:1])))


def test_it_compares_equal_with_its_source(model, small, digits):
    assert nnkit.compare(model, small, inputs=digits[100:101]).result == "equal"


@pytest.mark.parametrize("wider", ["float32", "int16"])
def test_a_bound_on_the_error_widens_some_layers_and_its_recipe_repeats_it(wider, digits, tmp_path):
    model = nnkit.load(SAMPLES / "digits_vit.onnx")
    images = laid_out(model, digits[:100])
    bound = 0.75 * nnkit.quantize(model, images).report.error
    small = nnkit.quantize(model, images, max_error=bound, wider=wider)
    assert small.report.error <= bound
    assert "the goal needs it" in set(small.report.wider["reason"])
    small.save(path := tmp_path / "a.tflite")
    assert product_types(path).keys() == {"int8", wider}
    (recipe := tmp_path / "recipe.json").write_text(json.dumps(small.report.recipe))
    nnkit.quantize(model, images, recipe=recipe).save(again := tmp_path / "b.tflite")
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", FILES[2:])
def test_no_layer_spoils_the_model_by_being_wider(name, digits):
    model = nnkit.load(SAMPLES / name)
    images = laid_out(model, digits[:15])
    layers = nnkit.sensitivity(model, images)["layer"]
    judges = laid_out(model, digits[100:140])
    before = nnkit.quantize(model, images, held_out=judges).report.error
    for start in range(4):
        recipe = {"layers": dict.fromkeys(layers[start::4], "int16")}
        assert (
            nnkit.quantize(model, images, held_out=judges, recipe=recipe).report.error < 2 * before
        )


def test_its_onnx_file_converts_to_an_integer_tflite_file(small, digits, tmp_path):
    small.save(tmp_path / "q.onnx")
    again = nnkit.load(tmp_path / "q.onnx").apply(nnkit.passes.qdq_to_quantized)
    found = results(again, digits[:9], path := tmp_path / "q.tflite")
    assert product_types(path).keys() == {"int8"}
    assert error(found, results(small, digits[:9], path)) < 0.02


def test_a_file_of_stacked_inputs_is_as_good_as_the_array(model, small, digits, tmp_path):
    np.save(tmp_path / "x.npy", digits[:100])
    assert nnkit.quantize(model, tmp_path / "x.npy").report == small.report


def test_a_goal_that_is_met_widens_nothing(model, digits):
    assert nnkit.quantize(model, digits[:100], min_agreement=0.5).report.recipe["layers"] == {}


def test_a_users_metric_is_reached(model, digits):
    def closeness(exact, found):
        return -max(np.abs(exact[name] - found[name]).max() for name in exact)

    before = nnkit.quantize(model, digits[:100], metric=closeness).report.metric
    after = nnkit.quantize(model, digits[:100], metric=closeness, min_metric=before / 2).report
    assert before < before / 2 <= after.metric


def test_a_goal_out_of_reach_is_refused(model, digits):
    with pytest.raises(nnkit.InputError, match="does not reach"):
        nnkit.quantize(model, digits[:20], metric=lambda *_: 0, min_metric=1)


def test_a_recipe_of_version_1_names_layers_and_modules(digits, tmp_path):
    model = nnkit.load(SAMPLES / "digits_vit.onnx")
    recipe = SAMPLES.parent / "tests/compatibility/recipe_1.json"
    small = nnkit.quantize(model, laid_out(model, digits[:50]), recipe=recipe)
    assert small.report.recipe == json.loads(recipe.read_text())
    small.save(path := tmp_path / "q.tflite")
    assert product_types(path)["float32"] == 2


def test_a_model_with_state_is_calibrated_on_a_stream(corpus, tmp_path):
    model = nnkit.load(corpus / "tflite/trained_lstm.tflite")
    random = np.random.default_rng(0)
    stream = [
        {x.name: random.normal(size=x.shape).astype("f4") for x in model.inputs} for _ in range(20)
    ]
    assert nnkit.quantize(model, stream).report.error < 0.1


def test_memory_does_not_grow_with_the_inputs(model, digits, monkeypatch):
    monkeypatch.setattr(samples, "_MAX_KEPT", 20)

    def peak(count):
        tracemalloc.start()
        nnkit.quantize(model, (digits[i % 200][None] + i * 1e-5 for i in range(count)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(50) * 1.2 > peak(3000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: None, "need inputs"),
        (lambda x: [], "no inputs"),
        (lambda x: x[:3], "at least 8"),
        (lambda x: np.repeat(x[:1], 50, 0), "only 1"),
        (lambda x: np.where(x > 0.99, np.nan, x), "NaN"),
        (lambda x: np.ones_like(x) * x[:, 3:4, 3:4], "one number throughout"),
        (lambda x: x[:, :5], "shape"),
    ],
)
def test_inputs_that_cannot_calibrate_are_refused(model, digits, change, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.quantize(model, change(digits))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int7"}, "no precision"),
        ({"precision": "dynamic", "io": True}, "no io=True"),
        ({"precision": "dynamic", "max_error": 0.1}, "a goal widens"),
        ({"min_agreement": 97}, "fraction"),
        ({"min_metric": 1}, "needs a metric"),
        ({"wider": "float16"}, "wider must be"),
        ({"recipe": {"layers": {"nowhere": "int16"}}}, "no layer 'nowhere'"),
        ({"recipe": {"version": 2}}, "version 2"),
        ({"recipe": {"layer": {}}}, "no 'layer'"),
    ],
)
def test_bad_options_are_refused(model, digits, options, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.quantize(model, digits, **options)


def test_a_quantized_model_is_refused(small, digits):
    with pytest.raises(nnkit.NNKitError, match="quantized"):
        nnkit.quantize(small, digits)


def test_the_best_scores_are_not_taken_for_a_score_of_each_class(digits):
    """Their first is always the highest, so every answer would seem to agree."""
    b = nnkit.Builder()
    weights = np.random.default_rng(0).normal(size=(64, 10)).astype(np.float32)
    scores = b.op("MatMul", b.input("x", (1, 64)), weights)
    model, rows = b.build(b.op("TopK", scores, [3])[0]), digits.reshape(-1, 64)
    assert nnkit.quantize(model, rows).report.agreement is None
    with pytest.raises(nnkit.InputError, match="no classifier"):
        nnkit.quantize(model, rows, min_agreement=0.9)


def test_a_file_of_labelled_inputs_calibrates_as_its_inputs_do():
    model, path = nnkit.load(MOBILENET), SAMPLES / "digits.npz"
    expected = nnkit.quantize(model, np.load(path)["images"])
    assert nnkit.quantize(model, path).fingerprint == expected.fingerprint
