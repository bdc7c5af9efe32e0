"""`nnkit.deploy`, judged by LiteRT and onnxruntime as a user runs them."""

import html.parser
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import nnkit
from nnkit.deployment import checks, page
from nnkit.quantizing import QuantizedModel
from tests.support.devices import require

SAMPLES = Path(__file__).parents[2] / "sample_models"
IMAGES, LABELS = nnkit.samples.digits()
NOISY = np.tile(IMAGES, (3, 1, 1, 1)) + np.random.default_rng(0).normal(0, 0.5, (60, 1, 8, 8))
NOISY = NOISY.astype("f4")


@pytest.fixture(scope="module")
def model():
    return nnkit.load(SAMPLES / "digits_mobilenet.onnx")


def in_onnxruntime(path, inputs):
    session = onnxruntime.InferenceSession(str(path))
    return np.concatenate([session.run(None, {"image": x[None]})[0] for x in inputs])


def in_litert(path, inputs):
    runtime, rows = Interpreter(model_path=str(path)), []
    runtime.allocate_tensors()
    for x in inputs:
        runtime.set_tensor(runtime.get_input_details()[0]["index"], x[None])
        runtime.invoke()
        rows.append(runtime.get_tensor(runtime.get_output_details()[0]["index"]))
    return np.concatenate(rows)


def results_of(deployment):
    return deployment.checks["result"].tolist()


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_figures_are_those_of_the_file_on_the_runtime(model, tmp_path):
    path = tmp_path / "small.tflite"
    result = nnkit.deploy(model, path, IMAGES, held_out=NOISY, target="litert:xnnpack")
    exact, found = in_onnxruntime(model.module.path, NOISY), in_litert(path, NOISY)
    changed = np.flatnonzero(exact.argmax(1) != found.argmax(1))
    assert len(changed) > 0
    assert result.report.agreement == pytest.approx(1 - len(changed) / len(NOISY))
    assert result.report.error == pytest.approx(
        np.linalg.norm(found - exact) / np.linalg.norm(exact), rel=1e-4
    )
    assert result.changed["input"].tolist() == list(map(str, changed))
    assert result.changed["answer"].tolist() == found.argmax(1)[changed].tolist()
    assert (result.float_bytes, result.file_bytes) == (48_900, path.stat().st_size)
    assert result.seconds > 0 < result.float_seconds
    assert results_of(result)[:2] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("name", "options", "runtime"),
    [
        ("a.tflite", {"target": "litert:micro", "io": True, "provenance": False}, "litert (micro)"),
        ("a.tflite", {"target": "litert:gpu"}, "litert (gpu, float16)"),
        ("a.tflite", {"precision": "dynamic"}, "litert (xnnpack)"),
        ("a.onnx", {"max_error": 0.1}, "onnxruntime"),
    ],
)
def test_a_transformer_passes_on_each_runtime(tmp_path, name, options, runtime):
    require(options.get("target", "").removeprefix("litert:"))
    result = nnkit.deploy(nnkit.samples.digits_vit(), tmp_path / name, IMAGES, **options)
    assert result, result
    assert result.runtime == runtime
    assert ("RAM" in Parsed(result._repr_html_()).text) == ("micro" in runtime)


def test_a_file_that_is_not_the_quantized_model_fails(model, tmp_path, monkeypatch):
    def with_a_negated_filter(graph):
        graph = graph.copy()
        weights = [x for x in graph.values if x.data is not None and x.data.ndim == 4][2]
        data = weights.data.copy()
        data[0] *= -1
        graph.put_value(replace(weights, data=data))
        return graph

    def save(self, path, **options):
        nnkit.Model(self.module.transformed(with_a_negated_filter)).save(path, **options)

    monkeypatch.setattr(QuantizedModel, "save", save)
    result = nnkit.deploy(model, tmp_path / "a.tflite", IMAGES, target="litert:xnnpack")
    assert not result
    assert result.result == results_of(result)[1] == "failed"
    assert len(result.comparison.culprits) == 1


def test_a_file_that_the_target_does_not_take_whole_fails(model, tmp_path, monkeypatch):
    monkeypatch.setattr(QuantizedModel, "save", lambda x, path, **_: nnkit.Model.save(x, path))
    options = {"target": "litert:xnnpack", "precision": "int16"}
    result = nnkit.deploy(model, tmp_path / "a.tflite", IMAGES, **options)
    assert results_of(result) == ["failed", "passed", "passed"]


def test_a_goal_is_held_to_the_file_on_the_runtime(model, tmp_path):
    """The first calls judge the model on NumPy."""
    scores = iter([1.0] * 4 + [0.0] * 4)
    goal = {"metric": lambda *_: next(scores), "min_metric": 0.5}
    result = nnkit.deploy(model, tmp_path / "a.onnx", IMAGES, **goal)
    assert results_of(result) == ["passed", "passed", "failed"]


@pytest.mark.parametrize(
    ("culprits", "error", "outcome"),
    [([], 0.11, "passed"), ([], 0.14, "failed"), ([], None, "skipped"), (["a"], 0.1, "skipped")],
)
def test_drift_passes_only_if_the_file_is_as_close_to_float(culprits, error, outcome):
    details = SimpleNamespace(explanations=list)
    comparison = SimpleNamespace(
        result="inconclusive", culprits=culprits, input_count=4, sides="ab", verdict=""
    )
    comparison.details = details
    assert checks.same_network(comparison, 0.1, error).result == outcome


def test_without_the_runtime_it_is_incomplete_and_names_the_extra(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = nnkit.deploy(model, tmp_path / "a.onnx", IMAGES)
    assert not result
    assert (result.result, result.seconds) == ("incomplete", None)
    assert "'runtimes' extra" in Parsed(result._repr_html_()).text


def test_the_page_holds_names_as_text_and_no_folder(tmp_path):
    name, rng = '<script>alert("x")</script>', np.random.default_rng(0)
    b = nnkit.Builder(name)
    x = b.op("Conv", b.input(name, (1, 1, 8, 8)), np.ones((1, 1, 1, 1), "f4"))
    near_ties = (1 + rng.normal(0, 1e-3, (64, 9))).astype("f4")
    model = b.build(b.op("MatMul", b.op("Reshape", x, np.array([1, 64])), near_ties))
    (photos := tmp_path / "private").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray((255 * image[0]).astype("u1")).save(photos / f"a&amp;{number}.png")
    result = nnkit.deploy(model, tmp_path / "a.tflite", photos, preprocess={"range": (0, 1)})
    result.save(tmp_path / "a.html")
    text = (tmp_path / "a.html").read_text("utf-8")
    parsed = Parsed(text)
    assert "script" not in parsed.tags
    assert name in parsed.text
    assert "a&amp;" in parsed.text
    assert "range (0, 1)" in parsed.text
    assert "private" not in text
    assert str(tmp_path) not in text


def test_the_interval_is_wilsons():
    assert page._wilson_interval(0.8, 20) == pytest.approx((0.584, 0.919), abs=1e-3)
    assert page._wilson_interval(1.0, 10) == pytest.approx((0.722, 1.0), abs=1e-3)


@pytest.mark.parametrize("name", ["digits_vit.onnx", "digits.npz"])
def test_the_packaged_samples_are_those_that_the_scripts_make(name):
    packaged = Path(nnkit.samples.__file__).with_name(name)
    assert packaged.read_bytes() == (SAMPLES / name).read_bytes()


def test_a_caffe_models_size_includes_its_weights(tmp_path):
    path = SAMPLES / "digits_inception.prototxt"
    result = nnkit.deploy(nnkit.load(path), tmp_path / "a.onnx", precision="int8_weights")
    assert result.float_bytes == 5_764 + 72_748
    assert results_of(result) == ["passed", "passed", "skipped"]


def test_free_dims_are_refused_before_the_inputs_are_read(tmp_path):
    b = nnkit.Builder()
    model = b.build(b.op("MatMul", b.input("x", (1, "length", 4)), np.ones((4, 4), "f4")))
    with pytest.raises(nnkit.InputError, match="needs fixed sizes"):
        nnkit.deploy(model, tmp_path / "a.tflite", tmp_path / "gone", target="litert:micro")


def test_compare_takes_the_same_array_of_inputs(model):
    report = nnkit.compare(model, nnkit.load(SAMPLES / "digits_mobilenet.onnx"), inputs=IMAGES)
    assert (report.result, report.input_count) == ("equal", len(IMAGES))
