"""Edits after `-p`, and what the check of `convert` makes of them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from nnkit import load
from tests.cli.test_commands import folder, nnkit  # noqa: F401
from tests.cli.test_convert import faulty_writer  # noqa: F401
from tests.support.exports import parsed
from tests.support.saved import SAMPLES

WRONG_PASS = """
import nnkit
def halve(graph):
    return nnkit.edits.insert(graph.outputs[0], "Mul", 0.5)(graph)
"""


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("name", ["digits_vit.onnx", "digits_mobilenet_int8.tflite"])
def test_a_model_is_made_ready_to_ship(name, suffix):
    y = load(source := SAMPLES / name).outputs[0].name
    Path("labels.txt").write_text("\n".join(f"digit {n}" for n in range(10)))
    steps = [
        "simplify",
        "add_preprocessing:mean=0.5,std=0.5,layout=nhwc",
        f"set_dtype:tensor={y},dtype=float32",
        "set_metadata:labels=labels.txt,version=1.0",
        f"append:after={y},op=TopK,operands=3,axis=-1,names=scores,classes",
        "set_batch:size=2",
        "simplify",
    ]
    text = nnkit(["convert", str(source), f"out.{suffix}", *(f"-p{x}" for x in steps)]).stdout
    assert text.count("Equal within tolerance") == 2
    written = load(f"out.{suffix}")
    assert written.inputs[0].dtype == np.uint8
    assert [(v.name, v.shape) for v in written.outputs] == [("scores", (2, 3)), ("classes", (2, 3))]
    assert written.labels[3:4] == (["digit 3"] if suffix == "tflite" else [])


def test_inputs_are_added_frozen_and_chained():
    graph = "(float[1, 2] x) => (float[1, 2] y) { n = RandomNormalLike (x) y = Add (x, n) }"
    onnx.save(parsed(graph), "in.onnx")
    onnx.save(parsed("(float[1, 2] a) => (float[1, 2] b) { b = Neg (a) }"), "neg.onnx")
    steps = "-p add_input:tensor=n -p freeze_input:tensor=x,value=[[1,2]] -p chain:second=neg.onnx"
    assert "Equal within tolerance" in nnkit(f"convert in.onnx out.tflite {steps}").stdout
    assert load("out.tflite").run([[10, 20]])["b"].tolist() == [[-11, -22]]


def test_a_faulty_writer_still_fails_the_check(faulty_writer):  # noqa: F811
    nnkit("convert net.tflite out.onnx -p add_preprocessing:range=-1,1", 1)


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (1, 0, 2)])
def test_a_wrong_pass_beside_an_edit_still_fails_the_check(order):
    Path("wrong.py").write_text(WRONG_PASS)
    steps = ["wrong.py:halve", "add_preprocessing:range=-1,1", "set_batch:size=2"]
    nnkit(["convert", "net.tflite", "out.onnx", *(f"-p{steps[at]}" for at in order)], 1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("set_dtype:dtype=int8", "needs the option 'tensor'"),
        ("set_batch:batch=2", "has no option 'batch'"),
        ("add_preprocessing:mean=red", "mean and a positive std"),
        ("set_metadata:labels=missing.txt", "cannot read missing.txt"),
    ],
)
def test_mistakes_write_nothing(spec, message):
    assert message in nnkit(f"convert net.tflite out.onnx -p {spec}", 2).output
    assert not Path("out.onnx").exists()
