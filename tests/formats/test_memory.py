"""Loading holds the weights once, and saving copies only a piece of them at a time."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import nnkit
from nnkit.formats.onnx.reader import split
from tests.support.oracles import LiteRT
from tests.support.tflite_files import noise, unpack

FORMS = [
    "raw",
    "float_data",
    "constant",
    "external",
    "external constant",
    "branch",
    "external branch",
]


def dense(path, weights, form):
    """x @ w + b, with the weights stored in one of the ways that exporters have."""
    tensor = numpy_helper.from_array(weights, "w")
    if form == "float_data":
        tensor = helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Add", ["h", "b"], ["y"]),
    ]
    stored = [numpy_helper.from_array(np.ones(weights.shape[1], "f"), "b")]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])
        for name, size in zip("xy", weights.shape, strict=True)
    )
    if form.endswith("constant"):
        nodes.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    elif form.endswith("branch"):
        made = helper.make_tensor_value_info("h", TensorProto.FLOAT, None)
        branch = helper.make_graph(nodes[:1], "branch", [], [made], [tensor])
        nodes[:1] = [helper.make_node("If", ["c"], ["g"], then_branch=branch, else_branch=branch)]
        nodes[1].input[0] = "g"
        stored.append(numpy_helper.from_array(np.array(True), "c"))
    else:
        stored.append(tensor)
    graph = helper.make_graph(nodes, "dense", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    outside = {"size_threshold": 16384, "convert_attribute": True, "location": "weights"}
    onnx.save(model, path, save_as_external_data=form.startswith("external"), **outside)
    return path


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("form", FORMS)
def test_weights_are_read_however_they_are_stored(tmp_path, form, backend):
    weights, x = noise(33, 1025), noise(1, 33)
    model = nnkit.load(path := dense(tmp_path / "model.onnx", weights, form))
    path.write_bytes(b"gone")
    np.testing.assert_allclose(model.run(x, backend)["y"], x @ weights + 1, atol=1e-4)
    assert all(v.data.flags.aligned for v in model.graph.values if v.data is not None)


PEAK = """
import re, sys, nnkit
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
nnkit.load(sys.argv[1])
before = peak()
nnkit.load(sys.argv[2])
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["raw", "constant"])
def test_loading_onnx_holds_the_weights_once(tmp_path, form):
    small = dense(tmp_path / "small.onnx", noise(2, 2), form)
    large = dense(tmp_path / "large.onnx", np.ones((4096, 2048), "f"), form)
    growth = subprocess.check_output([sys.executable, "-c", PEAK, small, large])
    assert int(growth) < 1.2 * large.stat().st_size


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_saving_copies_no_weight_whole(tmp_path, suffix):
    b, weights, x = nnkit.Builder(), noise(2047, 2049), noise(1, 2047)
    stored = b.op("Transpose", np.ascontiguousarray(weights.T)) if suffix == ".onnx" else weights
    y = b.op("MatMul", b.input("x", x.shape), stored, name="y")
    model, path = b.build(y).apply(nnkit.passes.fold_constants), tmp_path / f"model{suffix}"
    model.save(path)  # with its imports
    tracemalloc.start()
    model.save(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 3
    if suffix == ".onnx":
        [result] = onnxruntime.InferenceSession(path).run(None, {"x": x})
    else:
        [result] = LiteRT(path.read_bytes(), {"x": x}).outputs.values()
    np.testing.assert_allclose(result, x @ weights, atol=1e-3)


def test_only_equal_weights_share_a_buffer(tmp_path):
    first = np.zeros((1, 501), "f")
    second = first.copy()
    second[0, -1] = 1
    b = nnkit.Builder()
    y = b.input("x", first.shape)
    for op, constant in ("Add", first), ("Sub", second), ("Max", first), ("Min", second):
        y = b.op(op, b.op("Sin", y), constant)
    b.build(y).save(path := tmp_path / "model.tflite")
    stored = [bytes(x.data) for x in unpack(path.read_bytes()).buffers if x.data is not None]
    assert (stored.count(first.tobytes()), stored.count(second.tobytes())) == (1, 1)


def test_onnxruntime_leaves_the_weights_that_it_borrows_unchanged(tmp_path):
    """It folds a scale and a normalization into a convolution, and makes int8 weights unsigned."""
    b, channels = nnkit.Builder(), np.abs(noise(1024)) + 1
    y = b.op("Conv", b.input("x", (1, 8, 2, 2)), noise(1024, 8, 1, 1), noise(1024))
    y = b.op("BatchNormalization", y, *(channels + n for n in range(4)))
    y = b.op("Mul", b.op("Add", y, noise(1024, 1, 1)), noise(1024, 1, 1, seed=1))
    y = b.op(
        "DequantizeLinear",
        b.op("QuantizeLinear", b.op("Reshape", y, [1, 4096]), np.float32(0.1), np.int8(0)),
        np.float32(0.1),
        np.int8(0),
    )
    steps = (noise(4096, 4) * 30).astype(np.int8)
    y = b.op("MatMul", y, b.op("DequantizeLinear", steps, np.float32(0.1), np.int8(0)))
    b.build(y).save(tmp_path / "model.onnx")
    model = nnkit.load(tmp_path / "model.onnx")
    before = {v.name: v.data.copy() for v in model.graph.values if v.data is not None}
    model.run(noise(1, 8, 2, 2), "onnxruntime")
    for name, array in before.items():
        np.testing.assert_array_equal(model.graph.value(name).data, array)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    forms = "raw", "float_data", "constant"
    return folder / "damaged.onnx", [
        dense(folder / "x.onnx", noise(1, 1030), x).read_bytes() for x in forms
    ]


def rejoined(contents):
    model = onnx.ModelProto.FromString(contents.data)
    for tensor in tensors_of(model):
        if (array := contents.arrays.get(tensor.SerializeToString())) is not None:
            del tensor.external_data[:]
            tensor.raw_data = array.tobytes()
    return model


def tensors_of(model):
    held = (x.t for node in model.graph.node for x in node.attribute if x.HasField("t"))
    return [*model.graph.initializer, *held]


def outcome(parse):
    try:
        model = parse()
    except Exception as error:
        return type(error)
    for tensor in tensors_of(model):
        tensor.ClearField("data_location")
        if tensor.float_data and not tensor.HasField("raw_data"):
            tensor.raw_data = np.array(tensor.float_data, "f").tobytes()
            del tensor.float_data[:]
    return model.SerializeToString()


@given(st.integers(0, 2**32))
def test_a_damaged_file_is_split_as_protobuf_reads_it(files, seed):
    rng, (path, originals) = np.random.default_rng(seed), files
    for original in originals:
        data = bytearray(original)
        floats = (
            original.index(noise(1, 1030).tobytes()),
            original.index(np.ones(1030, "f").tobytes()),
        )
        structure = [i for i in range(len(data)) if not any(0 <= i - at < 4120 for at in floats)]
        data[rng.choice(structure)] = rng.integers(256)
        path.write_bytes(data := bytes(data[: rng.integers(1, 5 * len(data))]))
        expected = outcome(lambda data=data: onnx.ModelProto.FromString(data))
        assert outcome(lambda: rejoined(split(path))) == expected
