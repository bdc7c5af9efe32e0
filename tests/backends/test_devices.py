"""XNNPACK, LiteRT's GPU and TFLite Micro as backends, and the processes that they run in."""

import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit.backends.external import process
from tests.support.devices import RUNTIMES, require
from tests.support.oracles import LiteRT, assert_layers_match
from tests.support.tflite_files import load_bytes, noise, with_wrong_weight

SAMPLES = Path(__file__).parents[2] / "sample_models"
NETWORK = (SAMPLES / "digits_mobilenet.tflite").read_bytes()
INPUTS = {load_bytes(NETWORK).inputs[0].name: noise(1, 8, 8, 1)}
pytestmark = pytest.mark.filterwarnings("ignore:for litert")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")


@pytest.fixture(params=["litert:xnnpack", "litert:gpu", "litert:micro"])
def side(request):
    require(RUNTIMES[request.param])
    return request.param


@pytest.fixture(scope="module")
def model():
    return load_bytes(NETWORK)


def workers(parent=None):
    files = Path(f"/proc/{parent or os.getpid()}/task").glob("*/children")
    children = [int(pid) for file in files for pid in file.read_text().split()]
    return {x for x in children if b"worker.py" in Path(f"/proc/{x}/cmdline").read_bytes()}


def lookup():
    b = nnkit.Builder()
    tokens = b.input("tokens", ("batch", 3), np.int64)
    scores = b.op("Tanh", b.op("Gather", noise(10, 8), tokens), name="scores")
    return b.build(scores, b.op("ArgMax", scores, axis=2, keepdims=False, name="best"))


def test_a_wrong_layer_is_found_on_the_device(model, side):
    layer = model.summary().query("op == 'CONV_2D'")["layer"].iloc[2]
    broken = load_bytes(with_wrong_weight(NETWORK, layer, 3))
    report = nnkit.compare(model, broken, backends=("numpy", side), inputs=INPUTS)
    assert report.culprits == [layer]
    assert "exported" not in report.sides[1]


@pytest.mark.parametrize("name", ["litert:xnnpack", "litert:gpu,precision=float32", "litert:micro"])
def test_it_shows_the_tensors_that_litert_computes(model, name):
    require(RUNTIMES[name.partition(",")[0]])
    assert_layers_match(model.run(INPUTS, name, keep="all"), LiteRT(NETWORK, INPUTS))


def test_the_gpu_computes_in_float16_and_the_tolerance_follows(model):
    require("gpu")
    sides = ("litert:gpu", "litert:gpu:precision=float32")
    half, single = (nnkit.compare(model, backends=("numpy", x), inputs=INPUTS) for x in sides)
    assert half.ok and single.ok
    assert half.table["isolated"].max() > single.table["tolerance"].max()


def test_a_tensor_that_the_gpu_fuses_away_is_no_culprit():
    require("gpu")
    b = nnkit.Builder()
    padded = b.op("Pad", b.input("x", (1, 4, 4, 4)), np.array([0] * 7 + [4]))
    model = b.build(b.op("Add", b.op("Tanh", b.input("y", (1, 4, 4, 8))), padded))
    nnkit.compare(model, backends=("numpy", "litert:gpu-float32")).assert_ok()


def test_the_gpu_may_skip_roundings_of_a_quantized_model():
    require("gpu")
    model = nnkit.load(SAMPLES / "digits_inception_int8.tflite")
    nnkit.compare(model, backends=("numpy", "litert:gpu-float32")).assert_ok()


def test_another_model_is_saved_for_each_size_and_keeps_its_dtypes(side):
    model, options = lookup(), {"precision": "float32"} if side == "litert:gpu" else {}
    runner = model.compile(side, **options)
    for tokens in np.array([[1, 9, 4]]), np.array([[0, 2, 3], [7, 5, 5]]):
        results, expected = runner.run(tokens), model.run(tokens)
        np.testing.assert_allclose(results["scores"], expected["scores"], atol=1e-5)
        np.testing.assert_array_equal(results["best"], expected["best"], strict=True)
    assert "as exported" in runner.backend.description


def test_a_token_beyond_int32_is_refused():
    require("micro")
    with pytest.raises(nnkit.InputError, match="must fit int32"):
        lookup().run(np.array([[1, 2, 2**32 + 1]]), "litert:micro")


@pytest.mark.parametrize("inputs", [None, np.array([[0, 2, 3], [7, 5, 5]])])
def test_a_file_with_a_fixed_batch_and_int32_ends_equals_its_source(inputs, tmp_path):
    lookup().save(tmp_path / "m.tflite", target="litert:micro")
    saved = nnkit.load(tmp_path / "m.tflite")
    assert saved.outputs[1].type == nnkit.TensorType(np.dtype(np.int32), (1, 3))
    report = nnkit.compare(lookup(), saved, inputs=inputs)
    report.assert_ok()
    assert inputs is None or report.input_count == 2


@pytest.mark.parametrize("name", ["xnnpack", "gpu"])
def test_it_says_if_the_file_is_not_taken_whole(corpus, name):
    require(name)
    model = nnkit.load(corpus / "tflite/multi_subgraphs_while.tflite")
    report = nnkit.compare(model, backends=("numpy", f"litert:{name}"))
    assert report.ok and report.sides[1].endswith("not taken whole")


@pytest.mark.parametrize("name", ["xnnpack", "micro"])
def test_state_lasts_until_a_reset(corpus, name):
    require(name)
    model = nnkit.load(corpus / "tflite/trained_lstm.tflite")
    ours, theirs = model.compile(), model.compile(f"litert:{name}")
    x, layer = noise(*model.inputs[0].shape), model.summary()["layer"][0]
    for step in range(4):
        keep = [layer] * (step % 2)
        expected = ours.run(x, keep)
        for key, array in theirs.run(x, keep).items():
            np.testing.assert_allclose(array, expected[key], atol=1e-4)
        for runner in (ours, theirs) if step == 1 else ():
            runner.reset()


@pytest.fixture
def fake_micro(tmp_path, monkeypatch):
    def fake(code):
        (tmp_path / "tflite_micro.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)

    return fake


@on_linux
@pytest.mark.parametrize(
    ("code", "error", "text"),
    [
        ("import os; os.write(2, b'bad op'); os.abort()", "DeviceError", r"Abort.*\n  bad op"),
        ("while True: pass", "DeviceError", "limits.runtime_seconds"),
        ("import no_such_module", "UnsupportedError", "pip install --pre tflite-micro"),
    ],
)
def test_a_failure_is_an_error_and_leaves_no_process(
    model, fake_micro, code, error, text, monkeypatch
):
    before = workers()
    fake_micro(code)
    monkeypatch.setattr(nnkit.limits, "runtime_seconds", 1 if "while" in code else 60)
    with pytest.raises(getattr(nnkit, error), match=text):
        model.run(INPUTS, "litert:micro")
    assert workers() <= before


def test_without_a_driver_the_gpu_is_not_replaced_by_the_cpu(model, monkeypatch, tmp_path):
    require("gpu")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    with pytest.raises(process.MissingRuntime, match="mesa-lavapipe"):
        model.run(INPUTS, "litert:gpu")


@on_linux
def test_processes_end_with_their_comparison_or_runner(model):
    before = workers()
    report = nnkit.compare(model, backends=("numpy", "litert:xnnpack"))
    assert report.ok and workers() <= before
    runner = model.compile("litert:xnnpack")
    assert workers() - before
    del runner
    assert workers() <= before


@on_linux
def test_a_script_needs_no_guard_and_takes_a_hung_runtime_with_it(tmp_path):
    started = tmp_path / "started"
    (tmp_path / "tflite_micro.py").write_text(f"open({str(started)!r}, 'w')\nwhile True: pass")
    (script := tmp_path / "script.py").write_text(
        f"import nnkit; nnkit.load({str(SAMPLES / 'digits_mobilenet.tflite')!r})"
        ".compile('litert:micro')"
    )
    with subprocess.Popen([sys.executable, script]) as parent:
        while not started.exists():
            assert parent.poll() is None
            time.sleep(0.05)
        [worker] = workers(parent.pid)
        ended = os.pidfd_open(worker)
        parent.kill()
    if not select.select([ended], [], [], 20)[0]:
        os.kill(worker, signal.SIGKILL)
        pytest.fail("the worker outlived its parent")
    os.close(ended)


def test_a_gpus_float16_sums_are_no_fault_but_a_wrong_filter_is():
    require(RUNTIMES["litert:gpu"])
    rng = np.random.default_rng(0)
    weights = rng.uniform(-0.5, 1.5, (8, 32, 1, 1)).astype("f4")
    x = rng.uniform(0.85, 1.15, (1, 32, 6, 6)).astype("f4")

    def with_a_bias_that_cancels(factor):
        b = nnkit.Builder()
        bias = -weights.sum((1, 2, 3))
        return b.build(b.op("Conv", b.input("x", x.shape), factor * weights, bias, name="y"))

    right, wrong = map(with_a_bias_that_cancels, (1, 1.02))
    sides = {"backends": ("numpy", "litert:gpu"), "inputs": x}
    report = nnkit.compare(right, **sides)
    assert report.table["isolated"][0] > report.table["tolerance"][0]
    assert report.culprits == []
    assert nnkit.compare(right, wrong, **sides).culprits == ["y"]
