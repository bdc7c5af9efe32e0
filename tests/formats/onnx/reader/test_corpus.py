"""Published ONNX models, layer by layer against onnxruntime."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import passes
from tests.support.onnx_models import assert_matches_onnxruntime, steps_from_onnxruntime
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

FOLDER = Path(os.environ.get("NNKIT_CORPUS", ""))
MANIFEST = (
    json.loads((FOLDER / "manifest.json").read_text()) if "NNKIT_CORPUS" in os.environ else []
)
INPUTS = {Path(e["file"]).name: e["inputs"] for e in MANIFEST if e["file"].startswith("onnx/")}
QUANTIZED = ["derived_cls_qdq.onnx", "derived_cls_qoperator.onnx", "derived_cifar_dynquant.onnx"]
# Without the corpus, one case is left to skip and say why.
FLOAT = [name for name in INPUTS if name not in QUANTIZED] or ["unknown"]
# An Erf of large sums and a Log of small ones magnify the rounding of the layers before them.
ILL_CONDITIONED = ["magika_v1.onnx", "basic_pitch.onnx"]
PASSES = (passes.fold_constants, passes.expand_broadcasts, passes.to_nhwc, passes.to_nchw)


def opened(corpus, name):
    rng, path = np.random.default_rng(0), corpus / "onnx" / name
    inputs = {
        spec["name"]: np.asarray(rng.uniform(*spec["range"], spec["shape"]), spec["dtype"])
        for spec in INPUTS[name]
    }
    return onnx.load(path), inputs, nnkit.load(path)


@pytest.mark.parametrize("name", FLOAT)
def test_every_layer_agrees_with_onnxruntime(corpus, name):
    proto, inputs, model = opened(corpus, name)
    assert not any(steps_from_onnxruntime(proto, inputs, model).values())
    if name not in ILL_CONDITIONED:
        assert_matches_onnxruntime(proto, inputs, model)
    changed, expected = model.apply(*PASSES[:3]), run_onnxruntime(proto, inputs)
    assert_all_close(model.run(inputs), expected)
    assert_all_close(changed.run(inputs), expected)
    if name != "silero_vad.onnx":
        assert_all_close(run_onnxruntime(exported(changed), inputs), expected)


@pytest.mark.parametrize("name", QUANTIZED)
def test_every_quantized_layer_agrees_with_onnxruntime_on_equal_inputs(corpus, name):
    proto, inputs, model = opened(corpus, name)
    steps = steps_from_onnxruntime(proto, inputs, model)
    inexact = {"QLinearAdd", "QLinearAveragePool", "QLinearSoftmax"}
    assert steps and all(off <= (op in inexact) for op, off in steps.items()), steps
    changed = model.apply(*PASSES)
    assert nnkit.compare(model, changed, inputs=inputs).ok
    assert max(steps_from_onnxruntime(exported(changed), inputs).values()) == 0


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_both_branches_of_the_voice_detector(corpus, rate, samples, is_fixed):
    rng, path = np.random.default_rng(0), corpus / "onnx/silero_vad.onnx"
    shapes = {"input": (3, samples), "state": (2, 3, 128)}
    inputs = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    model = nnkit.load(path, shapes=shapes if is_fixed else {})
    assert_matches_onnxruntime(onnx.load(path), inputs | {"sr": np.array(rate)}, model)
