"""Options of passes, and passes and backends from a user's file."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import edits, passes
from nnkit.cli.extensions import pass_named
from nnkit.passes.options import parsed_options
from tests.cli.test_commands import INPUTS, folder, nnkit  # noqa: F401
from tests.support.oracles import LiteRT, assert_close, run_onnxruntime
from tests.support.tflite_files import load_bytes, small_network

MINE = """
import nnkit
from my_gain import GAIN
from tests.backends.test_user_backends import OnnxRuntime, in_litert

board = in_litert(open("net.tflite", "rb").read())
instance = OnnxRuntime(nnkit.load("net.tflite"))


def scale(graph, *, layer: str, by=GAIN):
    return nnkit.edits.insert(layer, "Mul", by)(graph)


@nnkit.rule("Softmax")
def drop_softmax(patch, node):
    return patch.operands(node)[0]
"""


@pytest.fixture(autouse=True)
def own_files(folder, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("mine.py").write_text(MINE)
    Path("my_gain.py").write_text("GAIN = 2.0")
    Path("broken.py").write_text("raise SystemExit(1)")


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("to_nhwc:io=true", {"io": True}),
        ("to_nhwc:io=False", {"io": False}),
        ("to_nhwc:io=x,y", {"io": ("x", "y")}),
        ("to_nhwc:io='true'", {"io": ("true",)}),
        ("cut:outputs=features", {"outputs": ("features",)}),
        ("cut:outputs=123,1e5,None", {"outputs": ("123", "1e5", "None")}),
        ("cut:outputs=[a, b],inputs=c", {"outputs": ("a", "b"), "inputs": ("c",)}),
        (
            "cut:inputs=a/b:0;c,outputs=k=v,x[0,1]",
            {"inputs": ("a/b:0;c",), "outputs": ("k=v", "x[0,1]")},
        ),
        ("cut:outputs='a,b',\"inputs=c\",it's", {"outputs": ("a,b", "inputs=c", "it's")}),
        ("cut:outputs=model.py:0", {"outputs": ("model.py:0",)}),
        ("simplify:max_growth=1_000", {"max_growth": 1000}),
        (
            "fix_input_shapes:shapes={'x:0': (1, 8)},batch=2",
            {"shapes": {"x:0": (1, 8)}, "batch": 2},
        ),
    ],
)
def test_options_are_read_as_their_pass_declares_them(spec, options):
    assert pass_named(spec).options == getattr(passes, spec.partition(":")[0]).options | options


@given(st.lists(st.text(st.sampled_from("a1 ,:=/;'\"[](){}\\\né"), min_size=1), min_size=1))
def test_any_name_can_be_written_in_quotes(names):
    text = f"outputs={','.join(map(repr, names))},inputs=x"
    assert parsed_options("cut", passes.cut, text) == {"outputs": tuple(names), "inputs": ("x",)}


def test_a_cut_and_a_layout_reach_the_written_file():
    name = "net/add;k=v,x:0"
    load_bytes(small_network()).apply(edits.rename("add", name)).save("named.tflite")
    steps = ["-p", f"cut:outputs='{name}'", "-p", "to_nchw:io=true"]
    nnkit(["convert", "named.tflite", "out.onnx", "--no-check", *steps])
    outputs = run_onnxruntime(
        onnx.load("out.onnx"), {"image": INPUTS["image"].transpose(0, 3, 1, 2)}
    )
    assert_close(outputs[name], LiteRT(small_network(), INPUTS)["add"].transpose(0, 3, 1, 2))


def test_passes_and_rules_come_from_a_file():
    for option, factor in ("", 2), (",by=0.5", 0.5):
        steps = f"-p mine.py:drop_softmax -p mine.py:scale:layer=scores{option}"
        nnkit(f"convert net.tflite out.onnx --no-check {steps}")
        scores = run_onnxruntime(onnx.load("out.onnx"), INPUTS)["scores"]
        assert_close(scores, np.float32(factor) * LiteRT(small_network(), INPUTS)["logits"])


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("to_nwhc", "no pass 'to_nwhc'"),
        ("to_nhwc:oi=true", "no option 'oi'; it has io"),
        ("to_nhwc:io", "OPTION=VALUE"),
        ("cut:outputs=", "OPTION=VALUE"),
        ("cut:outputs=add,inputs=", "OPTION=VALUE"),
        ("cut:outputs=a,outputs=b", "given twice"),
        ("cut:outputs=nowhere", "nowhere"),
        ("dequantize:io=1", "true or false"),
        ("simplify:max_growth=1.5", "whole number"),
        ("simplify:max_growth=open('ran','w')", "whole number"),
        ("fix_input_shapes:shapes=open('ran','w')", "give shapes by name"),
        ("absent.py:scale", "cannot run"),
        ("broken.py:scale", "SystemExit"),
        ("mine.py", "FILE.py:NAME"),
        ("mine.py:shift", "defines no 'shift'"),
        ("mine.py:GAIN", "no pass"),
        ("mine.py:scale", "needs the option 'layer'"),
        ("mine.py:scale:layer=add,by=twice", "by must be a number"),
        ("mine.py:drop_softmax:by=2", "it has none"),
    ],
)
def test_a_wrong_pass_is_refused_and_nothing_is_written(spec, cause):
    assert cause in nnkit(["convert", "net.tflite", "out.onnx", "-p", spec], 2).stderr
    assert not Path("out.onnx").exists()
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["board", "instance", "OnnxRuntime"])
def test_a_backend_comes_from_a_file(name):
    assert "only the outputs" in nnkit(f"compare net.tflite --backends numpy mine.py:{name}").stdout
    [scores] = json.loads(nnkit(f"run net.tflite -i x.npy -b mine.py:{name} --json").stdout)[
        "tensors"
    ]
    assert scores["max"] == pytest.approx(LiteRT(small_network(), INPUTS)["scores"].max())


def test_a_backend_takes_options_and_many_inputs():
    Path("many").mkdir()
    for number in range(2):
        np.save(f"many/{number}.npy", number * INPUTS["image"])
    command = "compare net.tflite -i many -o r.html --backends numpy mine.py:OnnxRuntime:gain="
    assert "Different" in nnkit(f"{command}1.1", 1).stdout
    assert "no backend 'cuda'" in nnkit("run net.tflite -b cuda", 2).stderr
