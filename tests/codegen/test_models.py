"""Real models as programs, against their outside oracles."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds
from tests.codegen.programs import Program
from tests.formats.caffe.test_published import recorded, shapes_of
from tests.support.onnx_models import onnxruntime_layers
from tests.support.oracles import LiteRT, assert_all_close, assert_close, run_onnxruntime
from tests.support.tflite_files import TFLiteFile, load_bytes, noise
from tests.test_corpus import inputs_for

SAMPLES = Path(__file__).parents[2] / "sample_models"
targets = pytest.mark.parametrize("target", ["cpp", "opencl"])


def assert_dump_matches(folder, expected, at_least):
    names = json.loads((folder / "names.json").read_text())
    assert len(names) >= at_least
    for file, name in names.items():
        assert_close(np.load(folder / file), expected[name], name)


@targets
@pytest.mark.parametrize(
    ("name", "layers", "sanitized"),
    [("mobilenet_v1_0.25_128", 30, True), ("tf2_mobilenet_v2_1.0_224_ptq", 55, False)],
)
def test_a_trained_mobilenet_on_every_layer(corpus, tmp_path, target, name, layers, sanitized):
    path = corpus / f"tflite/{name}.tflite"
    model, inputs = nnkit.load(path), inputs_for(corpus, path.name)
    program = Program(model, tmp_path, target, sanitized=sanitized)
    litert = LiteRT(path.read_bytes(), inputs)
    assert_all_close(program.run(inputs), litert.outputs)
    assert_all_close(program.run(inputs, "--dump", "dump"), litert.outputs)
    assert_dump_matches(tmp_path / "dump", litert, layers)


@targets
def test_inception(keras_models, tmp_path, target):
    path = keras_models / "inception_v3.tflite"
    model = nnkit.load(path)
    inputs = seeded_feeds(model.graph, 0)
    litert = LiteRT(path.read_bytes(), inputs)
    outputs = Program(model, tmp_path, target).run(inputs, "--dump", "dump")
    assert_all_close(outputs, litert.outputs)
    assert_dump_matches(tmp_path / "dump", litert, 120)


@pytest.mark.parametrize(("target", "tiling"), [("cpp", "arm64"), ("opencl", "gpu")])
def test_an_onnx_model_dumps_in_its_own_layout_for_compare(tmp_path, target, tiling):
    path = SAMPLES / "digits_inception.onnx"
    model = nnkit.load(path)
    inputs = seeded_feeds(model.graph, 0)
    program = Program(model, tmp_path, target, "clang++", sanitized=True, tiling=tiling)
    assert_all_close(program.run(inputs, "--dump", "d"), run_onnxruntime(onnx.load(path), inputs))
    assert_dump_matches(tmp_path / "d", onnxruntime_layers(onnx.load(path), inputs) | inputs, 10)
    assert nnkit.compare(model, tmp_path / "d").ok

    file, name = list(json.loads((tmp_path / "d/names.json").read_text()).items())[-1]
    np.save(tmp_path / "d" / file, np.load(tmp_path / "d" / file) * 1.1)
    assert nnkit.compare(model, tmp_path / "d").culprits == [name]


@targets
def test_a_caffe_model(corpus, tmp_path, target):
    path = corpus / "caffe/cifar10_full_v1.prototxt"
    inputs, expected = recorded(path.with_suffix(".npz"))
    model = nnkit.load(path, shapes=shapes_of(inputs))
    assert_all_close(Program(model, tmp_path, target, sanitized=True).run(inputs), expected)


def test_a_free_batch_has_the_size_that_its_tflite_file_gives(tmp_path):
    def rectifier(shape):
        file = TFLiteFile()
        return file.to_bytes(file.op("RELU", [file.input(shape, name="x")], file.tensor(name="y")))

    data, inputs = rectifier((-1, 3)), {"x": noise(1, 3)}
    program = Program(load_bytes(data), tmp_path, "cpp")
    program.model = load_bytes(data, shapes={"x": (1, 3)})
    assert_all_close(program.run(inputs), LiteRT(data, inputs).outputs)
    for model in load_bytes(rectifier((-1, -1))), load_bytes(data, shapes={"x": (None, 3)}):
        with pytest.raises(nnkit.NNKitError, match="unfixed dims"):
            model.codegen(tmp_path / "other")
