"""The check of an export whose tensors are large: it needs little memory, and misses nothing."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import nnkit
from benchmarks.faults import SAMPLES
from nnkit import comparing
from nnkit.backends.external.onnxruntime import OnnxRuntimeBackend
from nnkit.comparison.layerwise import STREAMED
from tests.support.graphs import random_network
from tests.support.tflite_files import noise

RUNTIMES = {".onnx": "onnxruntime", ".tflite": "litert:optimized"}


def checked(source, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparing, "CHECK_BYTES", 0)
        return comparing.check_export(
            source, nnkit.load(path), ("numpy", RUNTIMES[path.suffix]), None
        )


def with_dead_channel():
    b, bias = nnkit.Builder(), np.float32([0, 0, 0, -100])
    y = b.op("Conv", b.input("x", (1, 3, 8, 8)), noise(4, 3, 3, 3), bias, name="first")
    y = b.op("Relu", y, name="relu")
    return b.build(b.op("Conv", y, noise(2, 4, 1, 1), name="second"))


@given(st.integers(0, 10**6), st.sampled_from(list(RUNTIMES)))
def test_it_gives_the_result_of_the_full_comparison(tmp_path_factory, seed, suffix):
    source, path = random_network(seed), tmp_path_factory.mktemp("export") / f"model{suffix}"
    source.save(path)
    full = nnkit.compare(source, nnkit.load(path), backends=("numpy", RUNTIMES[suffix]))
    assert checked(source, path).result == full.result


@pytest.mark.parametrize("suffix", RUNTIMES)
@pytest.mark.parametrize("name", ["digits_mobilenet.tflite", "digits_mobilenet.onnx"])
def test_every_weighted_layer_is_compared(tmp_path, name, suffix):
    source = nnkit.load(SAMPLES / name)
    source.save(path := tmp_path / f"model{suffix}")
    report = checked(source, path)
    assert report.ok and STREAMED.text in report.verdict
    weighted = sum(node.op in ("Conv", "Gemm", "MatMul") for node in source.graph.nodes)
    assert (report.table.status == "ok").sum() >= weighted


@pytest.mark.parametrize(
    ("shape", "index"), [((4, 3, 3, 3), 0), ((4, 3, 3, 3), 3), ((2, 4, 1, 1), (0, 3))]
)
def test_a_wrong_weight_is_found_also_where_no_input_reaches_it(tmp_path, shape, index):
    source = with_dead_channel()
    source.save(path := tmp_path / "model.onnx")
    assert STREAMED.text in checked(source, path).verdict
    proto = onnx.load(path)
    [tensor] = (x for x in proto.graph.initializer if tuple(x.dims) == shape)
    weights = numpy_helper.to_array(tensor).copy()
    weights[index] += 0.1
    tensor.raw_data = weights.tobytes()
    onnx.save(proto, path)
    report = checked(source, path)
    assert report.culprits == ["first" if shape[0] == 4 else "second"]
    assert STREAMED.text not in report.verdict


def test_a_runtime_that_differs_from_numpy_is_blamed(tmp_path, monkeypatch):
    def off(self, feeds, names, is_plain):
        return {
            k: x * 1.01 if k == "second" else x
            for k, x in tensors(self, feeds, names, is_plain).items()
        }

    tensors, source = OnnxRuntimeBackend.tensors, with_dead_channel()
    monkeypatch.setattr(OnnxRuntimeBackend, "tensors", off)
    source.save(path := tmp_path / "model.onnx")
    assert checked(source, path).culprits == ["second"]


def test_a_quantized_model_has_its_layers_compared_on_the_runtime(tmp_path):
    source = nnkit.load(SAMPLES / "digits_mobilenet_int8.tflite")
    source.save(path := tmp_path / "model.onnx")
    assert STREAMED.text not in checked(source, path).verdict


CONVERT = """
import re, sys
from nnkit.cli import main
for name in "small", "large":
    main(["convert", name + sys.argv[1], "written" + sys.argv[2]], standalone_mode=False)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def many_tensors(size):
    b = nnkit.Builder()
    y = b.input("x", (1, 8 * size, 128))
    for _ in range(50):
        y = b.op("Sin", b.op("Mul", y, np.float32(1.01)))
    return b.build(y), 100 * y.type.nbytes


def many_weights(size):
    b, weights = nnkit.Builder(), [noise(4 * size, 4 * size, seed=n) / 32 for n in range(16)]
    y = b.input("x", (1, 4 * size))
    for each in weights:
        y = b.op("Relu", b.op("MatMul", y, each))
    return b.build(y), sum(each.nbytes for each in weights)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("suffixes", [(".onnx", ".tflite"), (".tflite", ".onnx")])
@pytest.mark.parametrize(("make", "most"), [(many_tensors, 1), (many_weights, 3.6)])
def test_the_memory_of_a_checked_conversion(tmp_path, suffixes, make, most):
    for name, size in ("small", 1), ("large", 256):
        model, nbytes = make(size)
        model.save(tmp_path / f"{name}{suffixes[0]}")
    command = [sys.executable, "-c", CONVERT, *suffixes]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.count("Equal within tolerance") == 2
    small, large = map(int, done.stderr.split()[-2:])
    assert 1024 * (large - small) < most * nbytes
