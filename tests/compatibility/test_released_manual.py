"""The examples of the released manual run unchanged."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import nnkit
from nnkit.cli import main
from tests.codegen.programs import Program
from tests.support.oracles import LiteRT, assert_all_close, run_onnxruntime
from tests.test_docs import ROOT, checkout, python_blocks  # noqa: F401

RELEASED = tomllib.loads(Path(__file__).with_name("released_examples.toml").read_text("utf-8"))
SAMPLE = ROOT / "sample_models/digits_mobilenet.tflite"
DIGITS = np.load(ROOT / "sample_models/digits.npz")

CLASSIFY = """
#include <algorithm>
#include <cstring>
#include "model.h"

int classify(const float* image) {
    static nnkit_digits_mobilenet::Model model("model.par");  // allocates and loads once
    const auto& input = model.input(0);                       // or by name
    std::memcpy(input.data, image, input.bytes);
    model.inference();
    const auto* scores = static_cast<const float*>(model.output(0).data);
    return std::max_element(scores, scores + 10) - scores;
}
"""

pytestmark = pytest.mark.usefixtures("checkout")


def has_changed(page):
    """test_docs.py runs the examples of a page that still has them."""
    return not (ROOT / page).exists() or python_blocks(ROOT / page) != RELEASED[page]


def run(command):
    arguments = [str(SAMPLE) if word == "MODEL" else word for word in command.split()[1:]]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("page", list(filter(has_changed, RELEASED)))
def test_python_examples(page, opencl):
    exec("\n".join(RELEASED[page]), {})


def test_demo(opencl):
    run("nnkit demo")
    assert {"report.html", "graph.html"} <= {file.name for file in Path("nnkit-demo").iterdir()}


def test_convert():
    shutil.copy(SAMPLE, "mobilenet.tflite")
    run("nnkit convert mobilenet.tflite mobilenet.onnx -p simplify --opset 17")
    proto = onnx.load("mobilenet.onnx")
    assert proto.opset_import[0].version == 17
    inputs = {proto.graph.input[0].name: DIGITS["images"][:1]}
    assert_all_close(run_onnxruntime(proto, inputs), LiteRT(SAMPLE.read_bytes(), inputs).outputs)


def test_run_on_a_photo():
    """A digit and its classifier stand in for the photo and the model, which need a download."""
    shutil.copy(SAMPLE, "mobilenet_v1_0.25_128.tflite")
    pixels = np.uint8(DIGITS["images"][14, :, :, 0] * 127.5 + 127.5)  # read back as 0 to 1
    Image.fromarray(pixels).save("pizza.jpg", quality=100)
    Path("labels.txt").write_text("".join(f"digit-{digit}\n" for digit in range(10)))
    output = run("nnkit run mobilenet_v1_0.25_128.tflite -i pizza.jpg --labels labels.txt")
    best_class = output.split("digit-")[1][0]
    assert best_class == str(DIGITS["labels"][14])


def test_codegen():
    run("nnkit codegen MODEL --target cpp -o digits")
    assert {"CMakeLists.txt", "model.par"} <= {file.name for file in Path("digits").iterdir()}


def test_the_generated_class(tmp_path):
    image = ", ".join(map(str, DIGITS["images"][14].ravel()))
    main = f"{CLASSIFY}int main() {{ const float x[] = {{{image}}}; return classify(x); }}"
    program = Program(nnkit.load(SAMPLE), tmp_path / "digits", "cpp", main=main)
    assert program.call("build/run_model").returncode == DIGITS["labels"][14]


def test_the_commands_for_the_sample_models():
    assert "CONV_2D" in run("nnkit info sample_models/digits_inception.tflite")
    run("nnkit view sample_models/digits_inception.tflite -o inception.html")
    run("nnkit convert sample_models/digits_inception.tflite inception.onnx")
    assert Path("inception.html").exists() and onnx.load("inception.onnx").graph.node


def test_a_raised_limit():
    assert "float32[1, 10]" in run("nnkit --limit loop_rounds=1000000 run MODEL")
