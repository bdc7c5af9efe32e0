"""What a written file holds besides its layers, and how it is written."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import nnkit
from nnkit import passes
from nnkit.formats.tflite.writer import packing
from tests.support.exports import parsed
from tests.support.graphs import one_op
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, exported
from tests.support.tflite_exports import assert_crosses, operators, runs, versions, written
from tests.support.tflite_files import (
    TFLiteFile,
    load_bytes,
    noise,
    small_network,
    unpack,
    with_wrong_weight,
)

SAMPLES = Path(__file__).parents[4] / "sample_models"
SOURCES = [f"digits_mobilenet.{suffix}" for suffix in ("tflite", "onnx", "prototxt")]


@pytest.mark.parametrize("name", SOURCES)
def test_weights_are_aligned_and_activations_fused(name):
    data = written(nnkit.load(SAMPLES / name).apply(passes.to_nchw))
    model, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    buffers = [model.Buffers(index) for index in range(model.BuffersLength())]
    offsets = [b.DataAsNumpy().ctypes.data - start for b in buffers if b.DataLength()]
    assert len(offsets) > 20 and all(offset % 16 == 0 for offset in offsets)
    assert (data[4:8], model.Version(), buffers[0].DataLength()) == (b"TFL3", 3, 0)
    assert not any(name.startswith("RELU") for name in operators(data))


@pytest.mark.parametrize("name", ["mobilenet", "inception", "mobilenet_int8", "inception_int8"])
def test_operators_and_versions_are_those_of_tensorflows_converter(name):
    path = SAMPLES / f"digits_{name}.tflite"
    data, source = written(load(exported(nnkit.load(path)))), path.read_bytes()
    assert sorted(operators(data)) == sorted(operators(source))
    assert versions(data) == versions(source)


ROW, CUBE = noise(1, 4), noise(1, 4, 4, 4)
LAST = {"channels_last": True}


@pytest.mark.parametrize(
    ("case", "name", "version"),
    [
        (("Conv", CUBE, noise(4, 1, 1, 2), {"group": 2, **LAST}), "CONV_2D", 6),
        (
            ("Conv", CUBE, noise(4, 2, 2, 1), {"group": 4, "dilations": (2, 2), **LAST}),
            "DEPTHWISE_CONV_2D",
            2,
        ),
        (("ConvTranspose", CUBE, noise(4, 2, 2, 3), LAST), "TRANSPOSE_CONV", 3),
        (("MatMul", CUBE, noise(4, 3), {}), "FULLY_CONNECTED", 5),
        (("Resize", CUBE, None, None, [1, 8, 8, 4], {"mode": "linear"}), "RESIZE_BILINEAR", 3),
        (("Transpose", noise(2, 3, 2, 3, 2), {}), "TRANSPOSE", 4),
        (("Add", ROW.astype(np.int64), 1, {}), "ADD", 4),
        (("Expand", ROW, [3, 4], {}), "BROADCAST_TO", 2),
        (("Cast", ROW, {"to": np.float16}), "CAST", 5),
    ],
)
def test_a_feature_raises_the_version_as_in_litert_s_table(case, name, version):
    assert versions(written(one_op(*case[:-1], **case[-1]))) == {name: version}


def test_the_same_model_gives_the_same_bytes_in_another_process(tmp_path):
    code = "import nnkit, sys\nfor n, p in enumerate(sys.argv[1:]): "
    code += "nnkit.load(p).apply(nnkit.passes.to_nchw).save(f'{n}.tflite')"
    paths = [SAMPLES / name for name in SOURCES]
    settings = {"PYTHONHASHSEED": "1", "PYTHONPATH": str(SAMPLES.parent)}
    command = [sys.executable, "-c", code, *paths]
    subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True)
    for n, path in enumerate(paths):
        ours = written(nnkit.load(path).apply(passes.to_nchw))
        assert (tmp_path / f"{n}.tflite").read_bytes() == ours


def test_equal_weights_are_stored_once():
    b = nnkit.Builder()
    y = b.op("Gemm", b.op("Gemm", b.input("x", (1, 100)), noise(100, 100)), noise(100, 100))
    assert len(written(b.build(y))) < 1.1 * noise(100, 100).nbytes


def test_another_format_gets_the_usual_signature_under_its_own_names():
    proto = parsed("(float[n, 4] b, float[n, 4] a) => (z, y) { z = Sub (a, b) y = Neg (a) }")
    litert = Interpreter(model_content=written(load(proto)))
    assert [x["name"] for x in litert.get_input_details()] == ["b", "a"]
    assert [list(y["shape_signature"]) for y in litert.get_output_details()] == [[-1, 4]] * 2
    a, b = noise(3, 4), noise(3, 4, seed=1)
    found = litert.get_signature_runner("serving_default")(a=a, b=b)
    assert_all_close({name: found[name] for name in "zy"}, {"z": a - b, "y": -a})


def test_an_output_may_be_an_input_or_a_constant():
    b = nnkit.Builder()
    model = b.build(b.input("x", (2,)), b.constant(noise(3), "c"))
    assert_crosses(model, {"x": noise(2)}, {"x": noise(2), "c": noise(3)})


def two_signatures():
    file = TFLiteFile()
    file.model.signatureDefs = []
    for key, graph, op in ("negate", file, "NEG"), ("square", file.subgraph(), "SQUARE"):
        x = graph.input((2,), name=f"{key}_x:0")
        graph.returns(y := graph.op(op, [x], graph.tensor((2,), name=f"{key}_y:0")))
        ports = [schema.TensorMapT("x", x)], [schema.TensorMapT("y", y)]
        file.model.signatureDefs.append(schema.SignatureDefT(*ports, key, graph.index))
    return file


@pytest.mark.parametrize("entry", ["negate", "square"])
def test_all_signatures_keep_their_aliases_and_the_chosen_one_comes_first(entry):
    file, x = two_signatures(), noise(2)
    data = written(load_bytes(file.to_bytes(*file.table.outputs), signature=entry))
    litert = Interpreter(model_content=data)
    assert litert.get_input_details()[0]["name"] == f"{entry}_x:0"
    assert_all_close(litert.get_signature_runner("negate")(x=x), {"y": -x})
    assert_all_close(litert.get_signature_runner("square")(x=x), {"y": x * x})


def test_a_file_without_signatures_gets_none():
    assert not unpack(written(load_bytes(small_network()))).signatureDefs


def test_metadata_and_attached_files_are_kept(tmp_path):
    file = TFLiteFile()
    file.model.description = "by hand"
    file.model.metadata = [
        schema.MetadataT(name, file.buffer(b"\0\xff"))
        for name in ("ours", "OfflineMemoryAllocation")
    ]
    source, target = tmp_path / "source.tflite", tmp_path / "target.tflite"
    source.write_bytes(file.to_bytes(file.op("NEG", [file.input((2,), name="x")])))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    nnkit.load(source).save(target)

    model = unpack(target.read_bytes())
    entries = {entry.name: model.buffers[entry.buffer].data.tobytes() for entry in model.metadata}
    assert list(entries) == [b"ours", b"nnkit.provenance"]  # the tensors' numbers have changed
    assert (entries[b"ours"], model.description) == (b"\0\xff", b"by hand")
    assert zipfile.ZipFile(target).read("labels.txt") == b"cat\ndog\n"
    assert_all_close(runs(target.read_bytes(), [{"x": noise(2)}])[0], {"t1": -noise(2)})


@pytest.mark.parametrize("name", SOURCES)
def test_a_reloaded_export_lines_up_with_its_source(name):
    source = nnkit.load(SAMPLES / name)
    data = written(source.apply(passes.to_nchw))
    reloaded = load_bytes(data)
    report = nnkit.compare(source, reloaded)
    layers = reloaded.summary().query("op in ('CONV_2D', 'DEPTHWISE_CONV_2D')")["layer"].tolist()
    assert report.ok and report.table["isolated"].notna().sum() > len(layers)

    [culprit] = nnkit.compare(source, load_bytes(with_wrong_weight(data, layers[3], 4))).culprits
    assert culprit in [origin.tensor for origin in reloaded.graph.value(layers[3]).origins]


def test_a_refusal_lists_every_layer_and_writes_nothing(tmp_path):
    body = "a = Det (x) b = Det (x) c = local.Mystery (x) d = Relu (x)"
    model = load(parsed(f"(float[2, 2] x) => (a, b, float[2] c, d) {{ {body} }}"))
    with pytest.raises(nnkit.NNKitError, match=r"model.onnx(.|\n)*Det.*'a', 'b'\n.*Mystery.*'c'$"):
        model.save(tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_a_network_without_weights_is_refused(tmp_path):
    path = tmp_path / "alone.prototxt"
    path.write_bytes((SAMPLES / "digits_inception.prototxt").read_bytes())
    with pytest.raises(nnkit.NNKitError, match="weights"):
        written(nnkit.load(path))


def test_weights_beyond_a_flatbuffer_are_refused(monkeypatch):
    monkeypatch.setattr(packing, "MAX_BUFFER_BYTES", 1000)
    with pytest.raises(nnkit.NNKitError, match="exceed 2 GB"):
        written(load_bytes(small_network()))


def test_a_failed_save_and_a_save_onto_the_source_change_nothing(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    source, target = tmp_path / "source.tflite", tmp_path / "target.tflite"
    source.write_bytes(small_network())
    target.write_bytes(b"precious")
    with pytest.raises(nnkit.NNKitError, match="was read from it"):
        nnkit.load(source).save(source)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nnkit.NNKitError, match="No space left"):
        nnkit.load(source).save(target)
    assert [p.read_bytes() for p in sorted(tmp_path.iterdir())] == [small_network(), b"precious"]


def test_xnnpack_may_read_16_bytes_past_each_constant():
    data = written(one_op("Add", noise(4, 2, 3), noise(4, 1, 3)))
    model, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    assert len(data) - max(b.ctypes.data + b.size - start for b in buffers) >= 16


@pytest.mark.parametrize("group", [2, 4])
def test_groups_are_read_back_where_only_the_file_knows_the_channels(group):
    b = nnkit.Builder()
    x = b.op("Slice", b.input("x", (1, 4, "H", "W")), [-2], [-(2**63)], [-1], [-2])
    model = b.build(b.op("Conv", x, noise(4, 4 // group, 1, 1), group=group))
    feeds = {"x": noise(1, 4, 6, 6)}
    data = assert_crosses(model, feeds, expected := model.run(feeds))
    assert_all_close(load_bytes(data).run(feeds), expected)
