"""`nnkit convert`, and what its check finds."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from nnkit import passes
from nnkit.formats.onnx.writer import storage
from tests.cli.test_commands import INPUTS, folder, nnkit  # noqa: F401
from tests.support.exports import opset_of, parsed
from tests.support.oracles import LiteRT, assert_all_close, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise, small_network, with_wrong_weight

SAMPLES = Path(__file__).parents[2] / "sample_models"
INVERSE = "(float[3, 3] x) => (float[3, 3] y) { t = com.microsoft.Inverse (x) y = Mul (t, w) }"


@pytest.fixture
def faulty_writer(monkeypatch):
    """It doubles the last constant that is a matrix or an image."""

    def save(model, *rest, save=storage.save):
        tensor = [t for t in model.graph.initializer if len(t.dims) > 1][-1]
        doubled = onnx.numpy_helper.to_array(tensor) * 2
        tensor.CopyFrom(onnx.numpy_helper.from_array(doubled, tensor.name))
        save(model, *rest)

    monkeypatch.setattr(storage, "save", save)


def convert(graph, options="", status=0, **constants):
    onnx.save(parsed(graph, **constants), "in.onnx")
    return nnkit(f"convert in.onnx out.onnx {options}", status).stdout


def test_each_file_runs_in_its_own_runtime():
    text = nnkit("convert net.tflite net.onnx -p simplify --opset 15 -i x.npy").stdout
    assert "net.onnx on onnxruntime against net.tflite on litert" in text
    assert "the given inputs\nEqual within tolerance (9 of 9 layers" in text
    proto = onnx.load("net.onnx")
    assert opset_of(proto) == 15
    assert_all_close(run_onnxruntime(proto, INPUTS), LiteRT(small_network(), INPUTS).outputs)
    assert "back.tflite on litert" in nnkit("convert net.onnx back.tflite").stdout


def test_a_quantized_model_is_checked_in_steps():
    source = SAMPLES / "digits_mobilenet_int8.tflite"
    text = nnkit(["convert", str(source), "out.onnx"]).stdout
    assert "Equal within" in text


@pytest.mark.parametrize("runtime", ["onnxruntime", "numpy"])
def test_a_wrong_file_is_found_with_or_without_the_runtimes(faulty_writer, monkeypatch, runtime):
    if runtime == "numpy":
        monkeypatch.setattr("nnkit.cli.commands.convert.find_spec", lambda package: None)
    text = nnkit("convert net.tflite net.onnx", 1).stdout
    assert f"net.onnx on {runtime}" in text and "Different at" in text
    assert "Not checked, as asked" in nnkit("convert net.tflite net.onnx --no-check").stdout


def test_the_source_is_compared_as_it_was_before_the_passes(monkeypatch):
    broken = load_bytes(with_wrong_weight(small_network(), "project"))
    monkeypatch.setattr(passes, "simplify", lambda graph: broken.graph)
    assert "Different at 'project'" in nnkit("convert net.tflite net.onnx -p simplify", 1).stdout


def test_named_dims_get_sizes_for_the_check_and_stay_in_the_file():
    text = convert("(float[n, 2, h, w] x) => (y) { y = Conv (x, k) }", k=noise(1, 2, 99, 1))
    assert "Equal within" in text and "[1, 2, 224, 224] and [2, 2, 256, 288]" in text
    assert onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim[2].dim_param == "h"


def test_it_says_how_to_check_what_no_made_up_size_fits():
    graph = "(float[1, k] x) => (y) { y = Reshape (x, shape) }"
    assert "Not checked" in (text := convert(graph, shape=[7])) and "--shape" in text
    assert "Equal within" in convert(graph, "--shape x=1,7", shape=[7])


def test_a_runtime_s_own_op_is_checked_by_the_outputs(request):
    assert "only the outputs" in convert(INVERSE, w=noise(3, 3))
    request.getfixturevalue("faulty_writer")
    assert "the output 'y' is off" in convert(INVERSE, status=1, w=noise(3, 3))


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("(float[3] y) { y = local.Mystery (x) }", "Not checked, as the source cannot be run"),
        ("(float[3] y) { y = RandomNormalLike (x) }", "Not checked, as the source draws random"),
        ("(string[3] y) { y = Cast <to = 8> (x) }", "Equal within"),
        ("(seq(float[3]) y) { y = SequenceConstruct (x, x) }", "Equal within"),
    ],
)
def test_what_numpy_cannot_run(body, finding):
    assert finding in convert(f"(float[3] x) => {body}")


def test_inputs_that_do_not_fit_are_refused_before_anything_is_written():
    np.save("small.npy", noise(2))
    nnkit("convert net.tflite net.onnx -i small.npy", 2)
    assert not Path("net.onnx").exists()


def test_it_names_a_branch_that_the_file_cannot_take():
    graph = """(float[1, 3] x, bool flag) => (y) { y = If (flag) <
        then_branch = yes () => (t) { t = Neg (x) },
        else_branch = no () => (t) { t = Squeeze (x) }> }"""
    assert "stops with an error in 'y/else'" in convert(graph, "--no-check")


@pytest.mark.parametrize("name", ["bert_dynamo", "bert_legacy", "llama_dynamo"])
@pytest.mark.parametrize("options", [[], ["--shape", "input=1,24"]], ids=["free", "fixed"])
def test_a_transformer_passes_its_check(torch_models, name, options):
    text = nnkit(["convert", str(torch_models / f"{name}.onnx"), "out.tflite", *options]).stdout
    assert "Equal within" in text


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_provenance_can_be_left_out(suffix):
    nnkit(f"convert net.tflite with{suffix} --no-check")
    nnkit(f"convert with{suffix} without{suffix} --no-provenance")
    assert b"nnkit.provenance" in Path(f"with{suffix}").read_bytes()
    assert b"nnkit.provenance" not in Path(f"without{suffix}").read_bytes()
