"""Sources for TFLite Micro, held to its own allocator."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.formats.tflite import flatfile
from nnkit.targets import TARGETS
from nnkit.targets.ordering import least_memory, peak_bytes
from tests.support.devices import require, run_on
from tests.support.oracles import assert_all_close
from tests.targets.test_ordering import tangle

SAMPLES = Path(__file__).parents[2] / "sample_models"
pytestmark = pytest.mark.filterwarnings("ignore:for litert")


def array_in(folder):
    numbers = re.findall(r"0x(\w\w),", (folder / "model_data.cpp").read_text())
    return bytes.fromhex("".join(numbers))


def assert_the_arena_fits(model, folder):
    require("micro")
    from tflite_micro import runtime

    footprint = model.codegen(folder, target="micro")
    data = array_in(folder)
    assert len(data) == footprint.flash
    assert f"kArenaSize = {footprint.ram};" in (folder / "model.h").read_text()
    feeds = [np.zeros(x.shape, x.dtype) for x in nnkit.load(written(folder, data)).inputs]
    runtime.Interpreter.from_bytes(data, arena_size=footprint.ram)
    assert not run_on("micro", data, feeds, arena_size=int(footprint.ram / 1.1)).is_whole
    return data


def written(folder, data):
    (path := folder / "array.tflite").write_bytes(data)
    return path


@pytest.mark.parametrize(
    "name", ["digits_inception.onnx", "digits_inception_int8.tflite", "digits_mobilenet.tflite"]
)
def test_the_array_is_the_model_and_its_arena_fits(name, tmp_path):
    model = nnkit.load(SAMPLES / name)
    data = assert_the_arena_fits(model, tmp_path)
    assert b"provenance" not in data
    saved = nnkit.load(written(tmp_path, data))
    nnkit.compare(model, saved, backends=("numpy", "litert:micro")).assert_ok()


@pytest.mark.parametrize(
    "name",
    [
        *("micro_speech_quantized", "person_detect", "okay_nabu", "trained_lstm", "movie_review"),
        *("multi_subgraphs_while", "sdpa_composite", "seanet_conv4", "selfie_segmentation"),
    ],
)
def test_the_arena_fits_published_models(corpus, name, tmp_path):
    assert_the_arena_fits(nnkit.load(corpus / f"tflite/{name}.tflite"), tmp_path)


@given(seed=st.integers(0, 10**6))
def test_the_arena_fits_random_graphs(seed, tmp_path):
    model, x = tangle(seed, 1 + seed % 30), np.ones((1, 4), np.float32)
    outputs = run_on("micro", assert_the_arena_fits(model, tmp_path), [x]).outputs
    expected = model.run(x)
    assert_all_close(dict(zip(expected, outputs, strict=True)), expected)


def test_a_stored_plan_is_smaller_than_micros_own_and_right(corpus, tmp_path):
    model = nnkit.load(corpus / "tflite/mobilenet_v1_0.25_128.tflite")
    data = assert_the_arena_fits(model, tmp_path)
    ram, x = model.codegen(tmp_path, "micro").ram, np.ones(model.inputs[0].shape, np.float32)
    assert not run_on("micro", model.module.path.read_bytes(), [x], arena_size=ram).is_whole
    saved = nnkit.load(written(tmp_path, data))
    nnkit.compare(saved, backends=("numpy", "litert:micro")).assert_ok()


def test_a_better_order_is_not_lost_to_gaps_between_tensors(corpus, tmp_path):
    model = nnkit.load(corpus / "tflite/basic_pitch_nmp.tflite")
    ordered = model.apply(TARGETS["litert:micro"], least_memory)
    assert_the_arena_fits(ordered, tmp_path)
    assert ordered.codegen(tmp_path, "micro").ram < 1.02 * peak_bytes(ordered.graph)


def test_the_resolver_has_only_the_models_operators(tmp_path):
    nnkit.load(SAMPLES / "digits_mobilenet.tflite").codegen(tmp_path, "micro")
    added = re.findall(r"resolver\.Add(\w+)\(\)", (tmp_path / "model.cpp").read_text())
    names = {x.name for x in flatfile.parse(array_in(tmp_path)).subgraphs[0].operators}
    assert {"Conv2D", "DepthwiseConv2D"} < set(added)
    assert sorted(x.upper() for x in added) == sorted(x.replace("_", "") for x in names)
    assert f"MicroMutableOpResolver<{len(names)}>" in (tmp_path / "model.h").read_text()


def test_a_name_stays_text_and_a_users_file_stays(tmp_path):
    b = nnkit.Builder()
    model = b.build(b.op("Relu", b.input("x\n#error\\", (1, 4))))
    model.codegen(tmp_path, "micro")
    assert "\n#error" not in (tmp_path / "model.h").read_text()
    (tmp_path / "model.cpp").write_text("mine")
    with pytest.raises(nnkit.FileError, match="not written by nnkit"):
        model.codegen(tmp_path, "micro")
    with pytest.raises(nnkit.InputError, match="no tiling"):
        model.codegen(tmp_path, "micro", tiling="avx2")
