"""`nnkit quantize`."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from nnkit import Builder, load, quantize, sensitivity
from nnkit.quantization import quantizer
from tests.cli.test_commands import folder, nnkit  # noqa: F401

SAMPLES = Path(__file__).parents[2] / "sample_models"
DIGITS = np.load(SAMPLES / "digits.npz")


@pytest.fixture(autouse=True)
def digits(folder):  # noqa: F811
    shutil.copy(SAMPLES / "digits_mobilenet.tflite", "in.tflite")
    np.save("digits.npy", DIGITS["images"])


def answers(path):
    runtime = Interpreter(model_path=path)
    runtime.allocate_tensors()
    found = []
    for x in DIGITS["images"]:
        runtime.set_tensor(runtime.get_input_details()[0]["index"], x[None])
        runtime.invoke()
        found.append(runtime.get_tensor(runtime.get_output_details()[0]["index"]).argmax())
    return found


def test_the_file_answers_in_litert_as_its_source_does():
    text = nnkit(
        "quantize in.tflite out.tflite -i digits.npy --target litert:xnnpack --report out.html"
    ).stdout
    assert "On 4 held-out inputs" in text
    assert text.splitlines()[-1] in Path("out.html").read_text("utf-8")
    assert answers("out.tflite") == answers("in.tflite")
    assert any(x.dtype == np.int8 and x.data is None for x in load("out.tflite").graph.values)


def test_a_folder_of_images_is_preprocessed():
    Path("photos").mkdir()
    for number, x in enumerate(DIGITS["images"]):
        Image.fromarray((255 * x[..., 0]).round().astype("u1")).save(f"photos/{number}.png")
    command = "quantize in.tflite out.tflite -i photos --range 0 1 --io --held-out digits.npy"
    assert "On 20 held-out inputs" in nnkit(command).stdout
    [x] = load("out.tflite").inputs
    assert x.dtype == np.int8
    assert x.quant.scale == pytest.approx(1 / 255, rel=0.05)


def test_a_saved_recipe_gives_the_same_bytes():
    model = load("in.tflite")
    error = quantize(model, DIGITS["images"]).report.error
    start = "quantize in.tflite {} -i digits.npy"
    nnkit(f"{start.format('a.onnx')} --max-error {error / 3} --save-recipe r.json")
    assert "float32" in json.loads(Path("r.json").read_text())["layers"].values()
    nnkit(f"{start.format('b.onnx')} --recipe r.json")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_a_recipe_keeps_its_io_without_the_flag():
    Path("r.json").write_text('{"io": true}')
    nnkit("quantize in.tflite out.tflite -i digits.npy --recipe r.json")
    assert load("out.tflite").inputs[0].dtype == np.int8


def test_the_costliest_layers_are_listed_first():
    command = "quantize in.tflite out.tflite -i digits.npy --sensitivity --target litert:gpu"
    lines = (
        nnkit(command).stdout.split("alone is quantized:\n")[1].split("Wrote")[0].splitlines()[1:]
    )
    errors = [float(next(x for x in line.split() if x.endswith("%"))[:-1]) for line in lines]
    assert len(errors) > 5
    assert errors == sorted(errors, reverse=True)


def test_the_costs_are_of_the_held_out_inputs_and_of_the_one_calibration(monkeypatch):
    np.save("bright.npy", bright := 3 * DIGITS["images"][:4])
    usual, held = (
        f"{sensitivity(load('in.tflite'), DIGITS['images'], held_out=x)['error'][0]:.2%}"
        for x in (None, bright)
    )
    monkeypatch.setattr(quantizer, "calibrated", calibrated := Mock(wraps=quantizer.calibrated))
    text = nnkit(
        "quantize in.tflite out.tflite -i digits.npy --held-out bright.npy --sensitivity", 1
    )
    assert usual != held and held in text.stdout.split("alone is quantized:\n")[1].splitlines()[1]
    assert calibrated.call_count == 1


def test_weights_need_no_inputs():
    assert "not measured" in nnkit("quantize in.tflite out.tflite --precision dynamic").stdout
    assert answers("out.tflite") == answers("in.tflite")


def test_a_ruined_model_exits_with_1():
    b = Builder()
    weights = np.array([[1], [-1]], "f4")
    b.build(b.op("MatMul", b.input("x", (1, 2)), weights)).save("difference.onnx")
    rng = np.random.default_rng(0)
    np.save("x.npy", (rng.normal(0, 1000, (20, 1)) + rng.normal(0, 1, (20, 2))).astype("f4"))
    result = nnkit("quantize difference.onnx out.onnx -i x.npy", 1)
    assert result.output.count("ruined") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("out.tflite", "need inputs"),
        ("out.txt -i digits.npy", "must end in"),
        ("gone/out.onnx -i digits.npy", "no folder"),
        ("in.tflite -i digits.npy", "read from it"),
        ("out.onnx -i digits.npy --target litert:micro", "out.onnx"),
        ("out.tflite -i digits.npy --cpu-fallback", "--target"),
        ("out.tflite -i digits.npy --recipe digits.npy", "cannot read the recipe"),
        ("out.tflite -i digits.npy --min-agreement 97", "min_agreement"),
        ("out.tflite --precision dynamic --sensitivity", "needs inputs"),
        ("out.tflite -i digits.npy --precision dynamic --sensitivity", "int8 and int16"),
        ("out.tflite -i digits.npy --report out.txt", "must end in .html"),
        ("out.tflite -i x.npy", "shape"),
    ],
)
def test_an_error_writes_nothing(words, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in nnkit(f"quantize in.tflite {words} --save-recipe r.json", 2).output
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
